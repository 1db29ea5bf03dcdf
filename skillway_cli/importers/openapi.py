"""Builds a manifest for each selected operation of an OpenAPI document."""

import fnmatch
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from skillway.errors import Code, SkillwayError, format_value
from skillway.manifest.names import split_name_words
from skillway_cli.importers.arguments import UNKNOWN_FIELD, Arguments
from skillway_cli.importers.diagnostics import UnusableError, Warnings
from skillway_cli.importers.keywords import find_unknown_keys
from skillway_cli.importers.loader import Loader
from skillway_cli.importers.manifest_writer import ImportedSkill, Listing, sanitize_name
from skillway_cli.importers.operations import (
    EMPTY_PATH_ITEM,
    Operation,
    UnreadableEntry,
    read_operations,
)
from skillway_cli.importers.references import References, is_reference
from skillway_cli.importers.responses import ResponseReader
from skillway_cli.importers.schemas import Converter
from skillway_cli.importers.security import Requirement, Scheme, SecurityReader
from skillway_cli.importers.upstreams import Destination, UpstreamPlanner, resolve_server_url

MAX_DESCRIPTION_CHARACTERS = 600
DEFAULT_TITLE = "api"

UNREADABLE_SECTION = "A section that cannot be read is ignored"
OTHER_SERVER = "An operation has its own server, but is sent to the same base URL as the others"
INBOUND_REQUEST = "Webhooks and callbacks are requests from the API, and are not imported"

_EFFECTS = {
    **dict.fromkeys(("GET", "HEAD", "OPTIONS", "QUERY"), "read"),
    **dict.fromkeys(("POST", "PUT", "PATCH"), "write"),
}
_OPERATION_KEYS = {
    *("tags", "summary", "description", "externalDocs", "operationId", "deprecated"),
    *("parameters", "requestBody", "responses", "callbacks", "security", "servers"),
    *("consumes", "produces", "schemes"),
}


@dataclass(frozen=True)
class Selection:
    """An operation is selected if it matches any pattern, or if there is none."""

    tags: Sequence[str] = ()
    paths: Sequence[str] = ()
    operations: Sequence[str] = ()

    def should_import(self, entry: Operation | UnreadableEntry) -> bool:
        """Return whether `entry` is selected. An unreadable entry is excluded only by its path."""
        if not (self.tags or self.paths or self.operations):
            return True
        if _matches_any([entry.path], self.paths):
            return True
        if isinstance(entry, UnreadableEntry):
            return bool(self.tags or self.operations)
        return _matches_any(entry.tags, self.tags) or _matches_any(
            [entry.operation_id], self.operations
        )


def read_document(
    document: Any,
    selection: Selection,
    base_url: str | None,
    upstream: str | None,
    *,
    loader: Loader | None = None,
) -> Listing:
    """Return a listing of the operations of `document` that match `selection`.

    `loader` supplies the other files that `document` references.
    """
    references = References(document, loader)
    entries = list(read_operations(document, references))
    listing = _create_listing(entries, selection)
    converter = Converter(references, listing.warnings)
    response_reader = ResponseReader(references, listing.warnings)
    title = _read_title(document, converter)
    listing.source = f"openapi {title}"
    if is_reference(document.get("info")):
        listing.previous_source = f"openapi {DEFAULT_TITLE}"
    _report_unimported_sections(document, converter)
    definitions = _read_security_schemes(document, converter)
    security = SecurityReader(document, definitions, references, listing.warnings)
    operations = [entry for entry in entries if isinstance(entry, Operation)]
    default_requirement = security.get_default_requirement(operations)
    requirements = []
    for operation in filter(selection.should_import, operations):
        try:
            declared_requirement = security.read_operation(operation)
            arguments = Arguments(operation, converter, security.credential_keys)
            requirement = security.add_parameters(
                declared_requirement or default_requirement,
                arguments.credentials,
                is_declared=declared_requirement is not None,
            )
            manifest = _build_manifest(operation, arguments, converter)
            manifest |= response_reader.read_responses(operation, manifest["policy"]["effect"])
            server = _read_server(
                operation, listing.warnings, is_required=not (base_url or upstream)
            )
        except UnusableError as error:
            listing.skipped[operation.key] = str(error)
        except RecursionError:
            listing.skipped[operation.key] = (
                "the operation's schemas nest too deeply, or include themselves"
            )
        except (AttributeError, TypeError, LookupError) as error:
            listing.skipped[operation.key] = (
                f"the operation is not valid OpenAPI ({type(error).__name__})"
            )
        else:
            requirements.append(requirement)
            listing.skills.append(
                ImportedSkill(operation.key, _get_skill_name(operation), manifest, server)
            )

    main_server = _get_most_common([skill.server for skill in listing.skills], "")
    for skill in listing.skills:
        if (base_url or upstream) and skill.server != main_server:
            listing.warnings.add(OTHER_SERVER, f"{skill.key} ({format_value(skill.server)})")
    has_credentials = any(requirement.schemes for requirement in requirements)
    has_addresses = all(_is_absolute(skill.server) for skill in listing.skills)
    if not upstream and (base_url or (has_addresses and not has_credentials)):
        _set_absolute_urls(listing, requirements, base_url)
        return listing

    document_uri = loader.root.uri if loader else ""
    main_destination = Destination(
        base_url or _resolve_server(document, main_server, document_uri),
        _select_main_schemes(default_requirement, requirements, is_name_explicit=bool(upstream)),
    )
    base_urls = [
        main_destination.base_url
        if upstream
        else _resolve_server(document, skill.server, document_uri)
        for skill in listing.skills
    ]
    name = upstream or "-".join(split_name_words(sanitize_name(title))[:3]) or DEFAULT_TITLE
    UpstreamPlanner(listing, name, main_destination).assign_upstreams(base_urls, requirements)
    return listing


def _select_main_schemes(
    default_requirement: Requirement, requirements: list[Requirement], *, is_name_explicit: bool
) -> frozenset[Scheme]:
    """Return the schemes of the upstream whose name has no suffix.

    A derived name means the same for every selection. An explicit name is always used.
    """
    used_schemes = [requirement.schemes for requirement in requirements if requirement.schemes]
    schemes = default_requirement.schemes
    if schemes and (schemes in used_schemes or not is_name_explicit):
        return schemes
    return _get_most_common(used_schemes, frozenset())


def _set_absolute_urls(
    listing: Listing, requirements: list[Requirement], base_url: str | None
) -> None:
    for skill in listing.skills:
        endpoint = skill.manifest["endpoint"]
        endpoint["url"] = (base_url or skill.server).rstrip("/") + endpoint["url"]
    secured = [requirement for requirement in requirements if requirement.schemes]
    if secured:
        verb = "accepts" if all(requirement.is_optional for requirement in secured) else "requires"
        listing.notes.append(
            f"The API {verb} a credential. To send one, repeat the import with --upstream NAME."
        )


def _get_most_common[T](items: list[T], default: T) -> T:
    return Counter(items).most_common(1)[0][0] if items else default


def _resolve_server(document: dict[str, Any], server: str, document_uri: str) -> str:
    """Return the absolute URL of `server`, with any trailing slash that `document` declares.

    The slash determines how a relative `tokenUrl` is resolved.
    """
    servers = document.get("servers")
    has_slash = isinstance(servers, list) and any(
        isinstance(item, dict) and item.get("url") == f"{server}/" for item in servers
    )
    return resolve_server_url(server, document_uri) + ("/" if has_slash else "")


def _matches_any(names: Sequence[str], patterns: Sequence[str]) -> bool:
    return any(fnmatch.fnmatchcase(name, pattern) for name in names for pattern in patterns)


def _create_listing(entries: list[Operation | UnreadableEntry], selection: Selection) -> Listing:
    """Return a listing that has the unreadable entries as skipped, and no skills yet."""
    operations = [entry for entry in entries if isinstance(entry, Operation)]
    listing = Listing("openapi", {entry.key for entry in entries})
    for entry in entries:
        if isinstance(entry, UnreadableEntry):
            listing.is_complete &= not entry.may_hide_operations
            if not selection.should_import(entry):
                continue
            if entry.reason == EMPTY_PATH_ITEM:  # OpenAPI allows it, and no skill is lost.
                listing.warnings.add(EMPTY_PATH_ITEM, entry.path)
            else:
                listing.skipped[entry.key] = entry.reason
    if operations and not any(map(selection.should_import, operations)):
        tags = sorted({tag for operation in operations for tag in operation.tags})
        message = "No operation of the document matches the selection."
        next_step = (
            f"The document's tags are: {', '.join(tags[:50])}." if tags else "Check the patterns."
        )
        if not listing.skipped:
            raise SkillwayError(Code.INVALID_REQUEST, message, next_step)
        listing.notes.append(f"{message} {next_step}")
    return listing


def _read_section(document: dict[str, Any], converter: Converter, *path: str) -> dict[str, Any]:
    """Return the optional object at `path`, or an empty one with a warning if it is unreadable."""
    section = document
    try:
        for key in path:
            section = converter.references.resolve_object(section.get(key), f"`{key}`")
    except UnusableError as error:
        converter.warnings.add(UNREADABLE_SECTION, f"{'.'.join(path)} ({error})")
        return {}
    return section


def _read_title(document: dict[str, Any], converter: Converter) -> str:
    title = _read_section(document, converter, "info").get("title")
    if is_reference(title):
        title = converter.read_text(title, "info.title")
    return str(title or DEFAULT_TITLE)


def _report_unimported_sections(document: dict[str, Any], converter: Converter) -> None:
    for key in ("webhooks", "x-webhooks"):
        for name in _read_section(document, converter, key):
            converter.warnings.add(INBOUND_REQUEST, name)
    if document.get("x-ms-paths"):
        converter.warnings.add(UNKNOWN_FIELD, "x-ms-paths")


def _read_security_schemes(
    document: dict[str, Any], converter: Converter
) -> dict[str, dict[str, Any]]:
    """Return the security schemes of `document` by name.

    An unreadable scheme is returned as an empty object, because it still implies a credential.
    """
    warning_count = converter.warnings.count
    schemes = _read_section(document, converter, "securityDefinitions") or _read_section(
        document, converter, "components", "securitySchemes"
    )
    if not schemes and converter.warnings.count > warning_count:
        return {"securitySchemes": {}}
    return {name: _read_section(schemes, converter, name) for name in schemes}


def _read_server(operation: Operation, warnings: Warnings, *, is_required: bool) -> str:
    try:
        return operation.get_server_url()
    except UnusableError as error:
        if is_required:
            raise UnusableError(f"{error}; correct the document, or specify --base-url") from None
        warnings.add(UNREADABLE_SECTION, f"servers ({error})")
        return ""


def _get_skill_name(operation: Operation) -> str:
    fallback = f"{operation.method.lower()}_{operation.path.replace('{', 'by_')}"
    return sanitize_name(operation.operation_id) or sanitize_name(fallback)


def _build_manifest(
    operation: Operation, arguments: Arguments, converter: Converter
) -> dict[str, Any]:
    definition = operation.definition
    effect = _EFFECTS.get(operation.method, "destructive")
    for key in find_unknown_keys(definition, _OPERATION_KEYS):
        # A misspelled `parameters`, or a `$ref` to a wrapper, would leave the call unfiltered.
        is_misspelled = re.fullmatch(r"(?i)par\w*m\w*|(request_?)?body", key)
        is_wrapper = definition.keys().isdisjoint(("operationId", "parameters", "responses"))
        if (is_misspelled or is_wrapper) and isinstance(definition[key], dict | list):
            raise UnusableError(f"`{key}` is not a field of an operation")
        converter.warnings.add(UNKNOWN_FIELD, f"{operation.key} ({key})")
    if definition.get("callbacks"):
        converter.warnings.add(INBOUND_REQUEST, f"the callbacks of {operation.key}")
    summary = definition.get("summary") or operation.path_item.get("summary")
    summary = converter.read_text(summary, operation.key).rstrip(".。")
    details = converter.read_text(
        definition.get("description"), operation.key, MAX_DESCRIPTION_CHARACTERS
    )
    description = details if details.startswith(summary) else f"{summary}. {details}".strip()
    schema = {
        "type": "object",
        **({"required": arguments.required} if arguments.required else {}),
        "properties": arguments.properties,
        "additionalProperties": False,
        **({"allOf": arguments.conditions} if arguments.conditions else {}),
    }
    endpoint = {
        "method": operation.method,
        "url": "/" + arguments.url.lstrip("/"),
        "contentType": arguments.content_type,
        "arguments": arguments.locations,
        "slashesIn": arguments.slashes_in,
        "xml": arguments.xml,
        "requiresBody": arguments.requires_body,
    }
    return {
        "description": description or operation.key,
        "inputSchema": converter.attach_definitions(schema),
        "endpoint": {key: value for key, value in endpoint.items() if value},
        "policy": {"effect": effect},
    }


def _is_absolute(server: str) -> bool:
    return bool(re.fullmatch(r"https?://[^{}]+", server))
