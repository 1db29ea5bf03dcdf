"""Reads the schema and the headers of an OpenAPI operation's successful responses."""

import re
from typing import Any

from skillway import secret_detection
from skillway.manifest import media_types
from skillway_cli.importers.diagnostics import UnusableError, Warnings
from skillway_cli.importers.operations import Operation
from skillway_cli.importers.output_schemas import UNREADABLE_SCHEMA, OutputDocumenter
from skillway_cli.importers.references import References

MAX_HEADER_COUNT = 20
NOT_FOUND_HINT = "The resource was not found. Check the identifiers, or list the resources."

_DOWNLOAD_REDIRECTS = ("302", "303", "307")
# The headers that describe the transfer, or that a router reports under another name.
_OMITTED_HEADER = re.compile(
    r"(?i)access-control-.*|.*rate-?limit.*|.*request-?id|.*cookie|cache-control|date|expires|vary"
    r"|pragma|server|connection|transfer-encoding|content-(type|length|encoding|disposition)"
    r"|link|location|retry-after|www-authenticate|x-total(-count)?|strict-.*|x-frame-options"
)


class ResponseReader:
    def __init__(self, references: References, warnings: Warnings) -> None:
        self._references = references
        self._warnings = warnings
        self._documenter = OutputDocumenter(references, warnings)

    def read_responses(self, operation: Operation, effect: str) -> dict[str, Any]:
        """Return the manifest keys `outputSchema` and `output`. It never rejects `operation`."""
        resolve_object = self._references.resolve_object
        output: dict[str, Any] = {}
        schemas = []
        try:
            responses = resolve_object(operation.definition.get("responses"), "`responses`")
            if effect == "read" and "404" in responses:
                output["notFoundHint"] = NOT_FOUND_HINT
            statuses = [status for status in responses if str(status).startswith("2")]
            headers: dict[str, Any] = {}
            for status in statuses or responses.keys() & {"default"}:
                response = resolve_object(responses[status], f"the response {status}")
                schemas += self._read_schemas(response)
                headers |= resolve_object(response.get("headers"), "`headers`")
            header_names = list(filter(_is_reported_header, headers))[:MAX_HEADER_COUNT]
            if effect == "read" and not responses.keys().isdisjoint(_DOWNLOAD_REDIRECTS):
                header_names = ["Location", *header_names[: MAX_HEADER_COUNT - 1]]
            if header_names:
                output["headers"] = header_names
        except UnusableError as error:
            self._warnings.add(UNREADABLE_SCHEMA, f"{operation.key} ({error})")
        fields = self._documenter.document_output(schemas, operation.key)
        output |= fields.get("output", {})
        return fields | ({"output": output} if output else {})

    def _read_schemas(self, response: dict[str, Any]) -> list[Any]:
        """Return the schema of the JSON that a router requests, or else that of a JSON sequence."""
        if "schema" in response:
            return [] if self._is_file(response["schema"]) else [response["schema"]]
        content = self._references.resolve_object(response.get("content"), "`content`")
        for media_type in sorted(content, key=lambda name: not name.startswith("application/json")):
            media = self._references.resolve_object(content[media_type], media_type)
            kind = media_types.get_kind(media_type)
            if kind in ("jsonLines", "jsonSequence"):
                return self._read_sequence_schemas(media)
            is_json = kind == "json" or media_types.is_wildcard(media_type)
            if is_json and "schema" in media and not self._is_file(media["schema"]):
                return [media["schema"]]
        return []

    def _read_sequence_schemas(self, media: dict[str, Any]) -> list[Any]:
        """Before OpenAPI 3.2's `itemSchema`, `schema` usually describes one item."""
        source = media.get("itemSchema") or media.get("schema")
        schema = self._references.resolve_node(source)
        if not isinstance(schema, dict) or self._is_file(schema):
            return []
        is_array = "itemSchema" not in media and schema.get("type") == "array"
        return [source if is_array else {"type": "array", "items": source}]

    def _is_file(self, source: Any) -> bool:
        schema = self._references.resolve_node(source)
        return isinstance(schema, dict) and (
            schema.get("type") == "file" or schema.get("format") == "binary"
        )


def _is_reported_header(name: str) -> bool:
    is_valid = re.fullmatch(r"[\w-]{1,100}", name, re.ASCII)
    return bool(is_valid) and not (
        _OMITTED_HEADER.fullmatch(name) or secret_detection.is_secret_name(name)
    )
