"""Reads OpenAPI security schemes, and selects the ones that each operation sends."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from skillway.errors import format_value
from skillway_cli.importers.diagnostics import UnusableError, Warnings
from skillway_cli.importers.operations import Operation, is_required
from skillway_cli.importers.references import References

UNSUPPORTED_SCHEME = "Routers cannot satisfy a security scheme, so calls need a proxy that does"
UNREADABLE_SCHEME = "A security scheme that cannot be read is assumed to take a bearer token"
UNREADABLE_SECURITY = "A `security` that cannot be read is ignored"
CONFLICTING_SCHEMES = "Two required schemes use the same header, so only one of them is sent"

_TOKEN = re.compile(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+")
_SIGNED_SCHEME = re.compile(
    r"digest|negotiate|ntlm|hoba|mutual|scram-.*|dpop|oauth|vapid|gnap|concealed|privatetoken"
    r"|hawk|signature|.*hmac.*"
)
"""The HTTP authentication schemes that need a challenge or a signature, and not a fixed value."""
_GRANT_TYPES = {
    "clientCredentials": "client_credentials",
    "application": "client_credentials",
    "password": "password",
}


@dataclass(frozen=True)
class Scheme:
    """A security scheme, which its `name` identifies."""

    name: str
    credential: dict[str, str] = field(compare=False, default_factory=dict)
    """The router's `credential` without its secret, or empty if routers cannot send it."""
    hint: str = field(compare=False, default="")
    """A description of the secret, if the credential's type does not imply it."""
    requires_login: bool = field(compare=False, default=False)
    """Whether a person must obtain the token, and renew it."""
    is_deprecated: bool = field(compare=False, default=False)

    @property
    def target(self) -> tuple[str, str]:
        """The location in a request, and the lowercase name there."""
        for location, key in (("header", "header"), ("query", "parameter"), ("cookie", "cookie")):
            if key in self.credential:
                return location, self.credential[key].lower()
        return "header", "authorization"


class Requirement(NamedTuple):
    scopes_by_scheme: dict[Scheme, list[str]]
    """The schemes that are sent together. It is empty for an anonymous operation."""
    is_optional: bool = False
    is_declared: bool = True
    """False if neither the operation nor the root has `security`."""

    @property
    def schemes(self) -> frozenset[Scheme]:
        return frozenset(self.scopes_by_scheme)


class SecurityReader:
    def __init__(
        self,
        document: dict[str, Any],
        definitions: dict[str, dict[str, Any]],
        references: References,
        warnings: Warnings,
    ) -> None:
        """`definitions` has the document's schemes. An unreadable one is an empty object."""
        self._references = references
        self._warnings = warnings
        self._schemes = {
            name: self._convert_scheme(name, definition) for name, definition in definitions.items()
        }
        self._root_requirement = self._read_requirement(document, "the document")

    @property
    def credential_keys(self) -> set[tuple[str, str]]:
        """The locations and lowercase names of the schemes, which must not become arguments."""
        return {scheme.target for scheme in self._schemes.values()}

    def get_default_requirement(self, operations: Iterable[Operation]) -> Requirement:
        """Return the root's requirement, or else that of the first operation that has one.

        If nothing has `security`, each scheme that the document declares is an alternative.
        """
        if self._root_requirement and self._root_requirement.schemes:
            return self._root_requirement
        # Warnings are reported for the selected operations only.
        for operation in operations:
            requirement = self._read_requirement(operation.definition, None)
            if requirement and requirement.schemes:
                return requirement
        alternatives: list[dict[Scheme, list[str]]] = [
            {scheme: []} for scheme in self._schemes.values()
        ]
        return self._root_requirement or self._select_alternative(alternatives, "the document")

    def read_operation(self, operation: Operation) -> Requirement | None:
        """Return the requirement of `operation`, or None if the document does not state one."""
        return self._read_requirement(operation.definition, operation.key) or self._root_requirement

    def add_parameters(
        self, requirement: Requirement, parameters: Sequence[dict[str, Any]], *, is_declared: bool
    ) -> Requirement:
        """Return `requirement` with a scheme for each credential parameter that it must supply.

        An optional one of `parameters` is supplied only if the document names no other credential.
        """
        scopes_by_scheme = dict(requirement.scopes_by_scheme)
        is_optional = requirement.is_optional
        for parameter in sorted(parameters, key=lambda item: not is_required(item, item["name"])):
            scheme = self._get_parameter_scheme(parameter)
            is_parameter_required = is_required(parameter, parameter["name"])
            is_optional &= not is_parameter_required
            is_supplied = any(other.target == scheme.target for other in scopes_by_scheme)
            if not is_supplied and (is_parameter_required or not (is_declared or scopes_by_scheme)):
                scopes_by_scheme[scheme] = []
        return Requirement(scopes_by_scheme, is_optional, is_declared)

    def _get_parameter_scheme(self, parameter: dict[str, Any]) -> Scheme:
        name = parameter["name"]
        target = parameter["in"], name.lower()
        for scheme in self._schemes.values():
            if scheme.credential and scheme.target == target:
                return scheme
        if target == ("header", "authorization"):
            return Scheme("header authorization", {"type": "bearer"})
        return self._convert_scheme(" ".join(target), parameter | {"type": "apiKey"})

    def _read_requirement(self, owner: dict[str, Any], location: str | None) -> Requirement | None:
        """Return the best alternative in `security` of `owner`, or None if it has no such key."""
        if owner.get("security") is None:
            return None
        try:
            security = self._references.resolve_node(owner["security"])
            items = security if isinstance(security, list) else [security]
            alternatives = list(map(self._read_alternative, items))
        except UnusableError as error:
            if location:
                self._warnings.add(UNREADABLE_SECURITY, f"{location} ({error})")
            return None
        return self._select_alternative(alternatives, location)

    def _read_alternative(self, item: Any) -> dict[Scheme, list[str]]:
        if isinstance(item, str):  # A common mistake for `- name: []`.
            item = {item: []}
        requirement = self._references.resolve_object(item, "a security requirement")
        return {
            self._get_scheme(name): list(map(str, scopes)) if isinstance(scopes, list) else []
            for name, scopes in requirement.items()
        }

    def _get_scheme(self, name: str) -> Scheme:
        """Return the scheme that has the component name `name`, or from OpenAPI 3.2 that URI."""
        if name not in self._schemes:
            component_name = name.removeprefix("#/components/securitySchemes/")
            if component_name in self._schemes:
                return self._schemes[component_name]
            try:
                definition = self._references.resolve_object({"$ref": name}, "the scheme")
            except UnusableError:
                definition = {}
            self._schemes[name] = self._convert_scheme(name, definition)
        return self._schemes[name]

    def _select_alternative(
        self, alternatives: list[dict[Scheme, list[str]]], location: str | None
    ) -> Requirement:
        """Return the first alternative that a router can send unattended, or else the closest."""
        is_optional = not all(alternatives)
        selected = min(filter(None, alternatives), key=_rank_alternative, default={})
        if is_optional and not all(scheme.credential for scheme in selected):
            return Requirement({})
        schemes_by_target: dict[tuple[str, str], Scheme] = {}
        for scheme in sorted(selected, key=lambda scheme: scheme.requires_login):
            if not scheme.credential:
                if location:
                    self._warnings.add(UNSUPPORTED_SCHEME, f"{scheme.name} ({scheme.hint})")
            elif schemes_by_target.setdefault(scheme.target, scheme) != scheme and location:
                self._warnings.add(CONFLICTING_SCHEMES, f"{location} (without {scheme.name})")
        scopes_by_scheme = {scheme: selected[scheme] for scheme in schemes_by_target.values()}
        return Requirement(scopes_by_scheme, is_optional)

    def _convert_scheme(self, name: str, definition: dict[str, Any]) -> Scheme:
        scheme_type = str(definition.get("type")).lower()
        is_deprecated = definition.get("deprecated") is True
        try:
            if scheme_type == "apikey":
                credential, hint = _convert_api_key(name, definition)
            elif scheme_type in ("http", "basic", "bearer"):
                credential, hint = _convert_http_scheme(definition.get("scheme") or scheme_type)
            elif scheme_type == "mutualtls":
                credential = {}
                hint = "mutualTLS"
            elif scheme_type in ("oauth2", "openidconnect"):
                credential = self._convert_oauth_flows(definition)
                if not credential:
                    hint = "an access token, which you obtain and renew"
                    return Scheme(name, {"type": "bearer"}, hint, True, is_deprecated)
                hint = ""
            else:
                raise UnusableError("it is not declared, or has no known `type`")
        except UnusableError as error:
            self._warnings.add(UNREADABLE_SCHEME, f"{name} ({error})")
            return Scheme(name, {"type": "bearer"}, requires_login=True)
        return Scheme(name, credential, hint, is_deprecated=is_deprecated)

    def _convert_oauth_flows(self, definition: dict[str, Any]) -> dict[str, str]:
        """Return the credential for a flow that needs no browser, or nothing if there is none."""
        flows = self._references.resolve_object(definition.get("flows"), "`flows`")
        flows = flows or {str(definition.get("flow")): definition}  # Swagger 2.0 has one flow.
        for flow_name, grant_type in _GRANT_TYPES.items():
            flow = self._references.resolve_object(flows.get(flow_name), "the flow")
            if isinstance(flow.get("tokenUrl"), str) and flow["tokenUrl"].strip():
                credential = {"type": "oauth2", "tokenUrl": flow["tokenUrl"].strip()}
                if grant_type == "password":
                    credential["grantType"] = grant_type
                # OpenAPI has no field for the audience, so documents use an extension.
                for owner in (definition, flow):
                    audience = owner.get("x-audience") or owner.get("audience")
                    if audience and isinstance(audience, str):
                        credential["audience"] = audience
                return credential
        return {}


def _rank_alternative(schemes: dict[Scheme, list[str]]) -> tuple[bool, ...]:
    return (
        not all(scheme.credential for scheme in schemes),
        any(scheme.is_deprecated for scheme in schemes),
        any(scheme.requires_login for scheme in schemes),
    )


def _convert_api_key(scheme_name: str, definition: dict[str, Any]) -> tuple[dict[str, str], str]:
    location = str(definition.get("in")).lower()
    name = definition.get("name")
    if location not in ("header", "query", "cookie"):
        raise UnusableError(f"`in` is {format_value(definition.get('in'))}")
    if not (name and isinstance(name, str) and (location == "query" or _TOKEN.fullmatch(name))):
        raise UnusableError(f"`name` is {format_value(name)}")
    if location == "query":
        return {"type": "query", "parameter": name}, ""
    if (location, name.lower()) != ("header", "authorization"):
        return {"type": location, location: name}, ""
    # Swagger 2.0 has no bearer scheme, so documents declare an API key described as one.
    if "bearer" in f"{scheme_name} {definition.get('description')}".lower():
        return {"type": "bearer"}, ""
    hint = "the entire Authorization header, with any prefix such as `Token `"
    return {"type": "header", "header": "Authorization"}, hint


def _convert_http_scheme(value: Any) -> tuple[dict[str, str], str]:
    name = str(value)
    if name.lower() in ("basic", "bearer"):
        return {"type": name.lower()}, ""
    if _SIGNED_SCHEME.fullmatch(name.lower()):
        return {}, f"HTTP {name}"
    if name == "http" or not _TOKEN.fullmatch(name):
        raise UnusableError("it has no valid `scheme`")
    return {"type": "bearer", "scheme": name}, ""
