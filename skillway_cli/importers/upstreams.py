"""Groups operations into named upstreams, and builds the router's configuration for each."""

import re
from collections import defaultdict
from dataclasses import dataclass
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, urlencode, urljoin, urlsplit

import msgspec

from router_svc.config import SecureUrl, Url
from skillway.manifest.names import split_name_words
from skillway_cli.importers.manifest_writer import Listing, sanitize_name
from skillway_cli.importers.security import Requirement, Scheme

PLACEHOLDER_ORIGIN = "https://HOST"
MAX_SUFFIX_WORDS = 6
INCOMPLETE_ADDRESS = (
    "The document does not give the API's full address. Complete `baseUrl`, or repeat the import "
    "with both --upstream and --base-url."
)


class Destination(NamedTuple):
    """The operations that have the same destination share an upstream."""

    base_url: str
    schemes: frozenset[Scheme]


@dataclass(frozen=True)
class UpstreamPlanner:
    """Adds the upstream `name` to `listing` for `main_destination`, and one for each other."""

    listing: Listing
    name: str
    main_destination: Destination

    def assign_upstreams(self, base_urls: list[str], requirements: list[Requirement]) -> None:
        """Set the upstream of each skill, whose base URL and requirement have the same index."""
        destinations = list(map(self._get_destination, base_urls, requirements, strict=True))
        scopes: dict[Scheme, set[str]] = defaultdict(set)
        required_destinations = set()
        for destination, requirement in zip(destinations, requirements, strict=True):
            if not requirement.is_optional:
                required_destinations.add(destination)
            for scheme, scheme_scopes in requirement.scopes_by_scheme.items():
                scopes[scheme].update(scheme_scopes)
        variable_stems = self._build_variable_stems(list(scopes))
        names: dict[Destination, str] = {}
        for destination in dict.fromkeys(destinations):
            name = _make_unique(self._build_name(destination), list(names.values()), "-")
            names[destination] = name
            credentials = [
                self._build_credential(
                    scheme, destination.base_url, variable_stems[scheme], scopes[scheme]
                )
                for scheme in _sort_schemes(destination.schemes)
            ]
            self.listing.upstreams[name] = build_upstream(destination.base_url, credentials)
            if re.search(rf"^{PLACEHOLDER_ORIGIN}\b|[{{}}]", destination.base_url):
                self._add_note(INCOMPLETE_ADDRESS)
            if credentials and destination not in required_destinations:
                self._add_note(f"The credential of {name} is optional, so you may remove it.")
        for skill, destination in zip(self.listing.skills, destinations, strict=True):
            endpoint = skill.manifest["endpoint"]
            skill.manifest["endpoint"] = {"upstream": names[destination], **endpoint}

    def _get_destination(self, base_url: str, requirement: Requirement) -> Destination:
        """Return the destination, which is `main_destination` if `security` is undeclared."""
        is_unknown = not (requirement.schemes or requirement.is_declared)
        if is_unknown and base_url == self.main_destination.base_url:
            return self.main_destination
        return Destination(base_url, requirement.schemes)

    def _build_name(self, destination: Destination) -> str:
        parts = []
        if destination.base_url != self.main_destination.base_url:
            parts.append(destination.base_url.partition("//")[2])
        if destination.schemes != self.main_destination.schemes:
            parts += [scheme.name for scheme in _sort_schemes(destination.schemes)] or ["public"]
        words = _split_words(" ".join(parts)) or ["other"]
        return "-".join([self.name, *words]) if parts else self.name

    def _build_variable_stems(self, schemes: list[Scheme]) -> dict[Scheme, str]:
        """Return the stem of each scheme's variables. The main upstream's has no suffix."""
        prefix = build_variable_stem(self.name)
        stems: dict[Scheme, str] = {}
        for scheme in schemes:
            words = _split_words(scheme.name) or ["other"]
            is_main = self.main_destination.schemes == {scheme}
            stem = prefix if is_main else "_".join([prefix, *words]).upper()
            stems[scheme] = _make_unique(stem, list(stems.values()), "_")
        return stems

    def _build_credential(
        self, scheme: Scheme, base_url: str, variable_stem: str, scopes: set[str]
    ) -> dict[str, str]:
        credential = dict(scheme.credential)
        hint = scheme.hint
        if credential["type"] == "oauth2":
            token_fields = _resolve_token_url(base_url, credential["tokenUrl"])
            if token_fields:
                is_user = "grantType" in credential
                credential |= token_fields
                credential |= {"scope": " ".join(sorted(scopes))} if scopes else {}
                credential["userEnv"] = f"{variable_stem}_{'USER' if is_user else 'CLIENT_ID'}"
            else:
                credential = {"type": "bearer"}
                hint = "an access token, since routers fetch one only from an HTTPS `tokenUrl`"
        elif credential["type"] == "basic":
            credential["userEnv"] = f"{variable_stem}_USER"
        credential["secretEnv"] = f"{variable_stem}_SECRET"
        if hint:
            self._add_note(f"Set {credential['secretEnv']} to {hint}.")
        return credential

    def _add_note(self, note: str) -> None:
        if note not in self.listing.notes:
            self.listing.notes.append(note)


def build_upstream(base_url: str, credentials: list[dict[str, str]]) -> dict[str, Any]:
    """Return an entry of `upstreams`, without `skills`."""
    upstream: dict[str, Any] = {"baseUrl": base_url.rstrip("/")}
    if len(credentials) == 1:
        upstream["credential"] = credentials[0]
    elif credentials:
        upstream["credentials"] = credentials
    return upstream


def build_variable_stem(upstream_name: str) -> str:
    stem = re.sub(r"[.-]", "_", sanitize_name(upstream_name)).upper()
    return stem if stem[:1].isalpha() else f"API_{stem}".rstrip("_")


def resolve_server_url(server: str, document_uri: str) -> str:
    """Return `server` as an absolute URL, with a placeholder if its origin is unknown."""
    is_served = document_uri.startswith(("http://", "https://"))
    try:
        parts = urlsplit(urljoin(document_uri if is_served else PLACEHOLDER_ORIGIN, server or "/"))
    except ValueError:
        return PLACEHOLDER_ORIGIN
    url = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}".rstrip("/")
    return url if _is_valid(url, Url) else PLACEHOLDER_ORIGIN


def _resolve_token_url(base_url: str, token_url: str) -> dict[str, str]:
    """Return `tokenUrl` and any `audience` in its query, or nothing if routers would reject it."""
    try:
        url = urlsplit(urljoin(base_url, token_url))._replace(fragment="")
    except ValueError:
        return {}
    query = dict(parse_qsl(url.query))
    audience = query.pop("audience", None)
    if audience:
        url = url._replace(query=urlencode(query))
    if not _is_valid(url.geturl(), SecureUrl):
        return {}
    return {"tokenUrl": url.geturl()} | ({"audience": audience} if audience else {})


def _is_valid(url: str, url_type: Any) -> bool:
    try:
        msgspec.convert(url, url_type)
    except msgspec.ValidationError:
        return False
    return True


def _sort_schemes(schemes: frozenset[Scheme]) -> list[Scheme]:
    return sorted(schemes, key=lambda scheme: scheme.name)


def _split_words(text: str) -> list[str]:
    return split_name_words(sanitize_name(text))[:MAX_SUFFIX_WORDS]


def _make_unique(name: str, used_names: list[str], separator: str) -> str:
    unique_name = name
    number = 1
    while unique_name in used_names:
        number += 1
        unique_name = f"{name}{separator}{number}"
    return unique_name
