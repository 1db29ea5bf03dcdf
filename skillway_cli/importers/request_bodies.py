"""Chooses the media type of a request body, and describes the body as arguments."""

from dataclasses import dataclass, field, replace
from typing import Any

from skillway.manifest import media_types
from skillway.manifest.model import Schema
from skillway_cli.importers import discriminators, encodings, xml_layouts
from skillway_cli.importers.definitions import append_description, is_plain_object
from skillway_cli.importers.encodings import SCALAR_TYPES, EncodingReader, Part
from skillway_cli.importers.operations import Operation
from skillway_cli.importers.schemas import Converter

OPAQUE_BODY = (
    "The gateway cannot build a body of this media type, so the caller provides it encoded"
)
UNNAMED_FILE = "A multipart form does not name its file's part, so the part is named `file`"

_KIND_RANKS = {"json": 0, "form": 1, "multipart": 2}
_MERGE_PATCH_SENTENCE = "A merge patch: an omitted field is kept, and null deletes a field."
_PATCH_OPERATION = {
    "type": "object",
    "required": ["op", "path"],
    "properties": {
        "op": {"type": "string", "enum": ["add", "remove", "replace", "move", "copy", "test"]},
        "path": {"type": "string", "description": "A JSON pointer, such as /tags/0."},
        "from": {"type": "string"},
        "value": {},
    },
}


@dataclass(frozen=True)
class Media:
    """One entry of a request body's `content`."""

    declared_type: str
    definition: dict[str, Any]
    schema: Schema
    types: set[str]
    """The JSON types that `schema` allows, without null. It is empty if `schema` names none."""
    is_raw: bool

    @property
    def source(self) -> Any:
        return self.definition.get("schema")

    @property
    def content_type(self) -> str:
        """The type to send, which is still a range if only the content can determine it."""
        essence = media_types.get_essence(self.declared_type)
        if self.is_raw or "*" not in essence:
            return self.declared_type
        for candidate in (media_types.JSON, media_types.MULTIPART_FORM, "text/plain"):
            if media_types.is_in_range(candidate, essence):
                return candidate
        return essence.replace("*+", "")

    @property
    def kind(self) -> media_types.Kind:
        return media_types.get_kind(self.content_type)

    @property
    def is_json_patch(self) -> bool:
        return media_types.get_essence(self.declared_type) == media_types.JSON_PATCH

    @property
    def is_opaque(self) -> bool:
        """Whether the schema describes a structure that the gateway cannot encode in this type."""
        return self.kind in ("text", "binary") and not self.types <= SCALAR_TYPES


@dataclass
class Body:
    content_type: str
    media: Media
    whole: Part | None = None
    """The body as one argument, unless it is flattened."""
    flat_schema: Schema = field(default_factory=dict)
    conditions: list[Schema] = field(default_factory=list)
    """The constraints of each subtype, as `if` and `then` over the fields of `flat_schema`."""
    xml: dict[str, Any] | None = None


class BodyReader:
    def __init__(self, operation: Operation, converter: Converter, reader: EncodingReader) -> None:
        self._operation = operation
        self._converter = converter
        self._definitions = converter.definitions
        self._reader = reader

    def read_body(self, content: dict[str, dict[str, Any]]) -> Body:
        """Return the body for the most suitable entry of `content`, which has resolved values."""
        candidates = self._read_candidates(content)
        media = min(candidates, key=self._rank_media)
        if self._is_unnamed_file(media):
            self._converter.warnings.add(UNNAMED_FILE, self._operation.key)
            form = {"type": "object", "required": ["file"], "properties": {"file": media.source}}
            media = self._read_media(media.declared_type, media.definition | {"schema": form})
        body = Body(media.content_type, media)
        # ASP.NET lists json-patch+json among the types of any JSON body.
        is_patch = self._operation.method == "PATCH"
        if media.is_opaque:
            self._converter.warnings.add(
                OPAQUE_BODY, f"{self._operation.key} ({media.declared_type})"
            )
        if media.is_raw:
            schema = self._definitions.expand_schema(media.schema)
            body.whole = Part(encodings.build_file_schema(schema), {"file": True})
            raw_types = [
                other.declared_type
                for other in candidates
                if other.is_raw and not self._is_unnamed_file(other)
            ]
            _add_content_type_argument(body, body.whole, raw_types)
        elif media.is_json_patch and (is_patch or "array" in media.types or not media.types):
            body.whole = Part(self._build_json_patch(media), {})
        elif media.kind in ("jsonLines", "jsonSequence") and not media.types <= SCALAR_TYPES:
            is_array = "array" in media.types
            body.whole = Part(
                media.schema if is_array else {"type": "array", "items": media.schema}, {}
            )
        elif media.kind in ("json", "form", "multipart") or not (
            media.types <= SCALAR_TYPES or media.is_opaque
        ):
            self._read_structure(body, candidates)
        else:
            body.whole = Part(_build_text_schema(media), {})
            if media_types.is_wildcard(body.content_type):
                _add_content_type_argument(body, body.whole, [body.content_type])
        return body

    def _read_candidates(self, content: dict[str, dict[str, Any]]) -> list[Media]:
        """Return the entries of `content` that may be chosen."""
        candidates = [
            self._read_media(media_type, definition)
            for media_type, definition in content.items()
            if media_types.get_kind(media_type) == "json"
        ]
        # The other entries need not be readable if a JSON entry fits.
        if candidates and not all(map(self._has_schema_mismatch, candidates)):
            content = {name: content[name] for name in content if "patch" in name.lower()}
        return candidates + [
            self._read_media(media_type, definition)
            for media_type, definition in content.items()
            if media_types.get_kind(media_type) != "json"
        ]

    def _read_media(self, media_type: str, definition: dict[str, Any]) -> Media:
        location = f"{self._operation.key}: body"
        schema = self._converter.convert_schema(definition.get("schema", {}), location)
        if "itemSchema" in definition:
            items = self._converter.convert_schema(definition["itemSchema"], location)
            schema = self._definitions.expand_schema(schema) | {"type": "array", "items": items}
        elif definition.keys() & {"prefixEncoding", "itemEncoding"}:
            schema = {"type": "array"} | schema
        types = self._definitions.get_types(schema) - {"null"}
        return Media(media_type, definition, schema, types, self._is_raw(media_type, schema, types))

    def _is_raw(self, media_type: str, schema: Schema, types: set[str]) -> bool:
        """Return whether the body is bytes that the caller provides in base64."""
        kind = media_types.get_kind(media_type)
        if self._reader.is_file(schema) and "array" not in types:
            return "object" not in types or kind == "binary"
        if kind != "binary" or (types == {"string"} and self._reader.is_encoded_text(schema)):
            return False
        if media_types.is_known_binary(media_type):
            return True
        if media_types.is_wildcard(media_type):
            return not types and self._operation.version >= "3.1"
        return not types

    def _rank_media(self, media: Media) -> tuple[bool | int, ...]:
        """Return a key by which the type that fits its schema, and is most usable, sorts first."""
        expects_json_patch = self._operation.method == "PATCH" and media.types == {"array"}
        return (
            media.is_opaque,
            self._has_schema_mismatch(media),
            self._is_unnamed_file(media),
            _KIND_RANKS.get(media.kind, len(_KIND_RANKS)),
            media_types.is_wildcard(media.declared_type),
            media.is_json_patch != expects_json_patch,
            # Kubernetes' custom resources do not accept this type.
            "strategic" in media.declared_type,
        )

    def _has_schema_mismatch(self, media: Media) -> bool:
        """Return whether the media type cannot represent what its schema describes."""
        is_array = media.types == {"array"}
        return (
            (media.is_json_patch and not is_array)
            or (media_types.is_merge_patch(media.declared_type) and is_array)
            or (media.is_raw and media.kind == "json")
            or (media.kind != "multipart" and self._has_file_field(media.schema))
        )

    def _is_unnamed_file(self, media: Media) -> bool:
        """Return whether `media` is a multipart form whose schema is only a file or files."""
        return (
            media_types.get_essence(media.declared_type) == media_types.MULTIPART_FORM
            and media.source is not None
            and "object" not in media.types
            and self._reader.is_file(media.schema)
        )

    def _has_file_field(self, schema: Schema) -> bool:
        return any(map(self._reader.is_file, self._reader.collect_fields(schema).values()))

    def _build_json_patch(self, media: Media) -> Schema:
        """Return the schema of an RFC 6902 array, although documents often declare an object."""
        if media.types == {"array"}:
            return media.schema
        is_operation = "op" in self._reader.collect_fields(media.schema)
        items = media.schema if is_operation else _PATCH_OPERATION
        return {"type": "array", "items": items, "description": "A JSON Patch (RFC 6902)."}

    def _read_structure(self, body: Body, candidates: list[Media]) -> None:
        media = body.media
        is_merge_patch = media_types.is_merge_patch(body.content_type)
        if media.kind == "xml":
            inheritance = self._converter.inheritance
            body.xml = xml_layouts.build_layout(media.source, inheritance)
        flat_schema, body.conditions = self._flatten_schema(media)
        if flat_schema.get("properties") and is_plain_object(flat_schema):
            body.flat_schema = flat_schema
            if is_merge_patch:
                body.flat_schema = self._definitions.build_merge_patch(flat_schema)
                body.conditions = []
            return
        body.conditions = []
        body.whole = Part(media.schema, {})
        is_form_data = media_types.get_essence(body.content_type) == media_types.MULTIPART_FORM
        if is_form_data and media.types == {"array"}:
            body.whole = self._reader.read_ordered_form(media.definition, media.schema)
        elif media.kind == "multipart":
            body.whole = self._reader.read_multipart(media.definition, media.schema, media.source)
        elif media.kind == "form":
            body.whole.encoding = self._reader.read_form(media.definition, media.schema)
        elif is_merge_patch:
            patch = self._definitions.build_merge_patch(media.schema)
            body.whole.schema = append_description(patch, _MERGE_PATCH_SENTENCE)
            self._add_patch_type_argument(body.whole, media, candidates)

    def _flatten_schema(self, media: Media) -> tuple[Schema, list[Schema]]:
        """Return the schema with its fields exposed, including those of any subtypes."""
        inheritance = self._converter.inheritance
        discriminator = inheritance.read_discriminator(media.source)
        ancestors = inheritance.get_ancestors(media.source).values()
        if discriminator and not any(map(inheritance.get_alternatives, ancestors)):
            subtypes = self._definitions.expand_alternatives(media.schema)
            if len(subtypes) > 1 and all(map(is_plain_object, subtypes)):
                return discriminators.flatten_subtypes(subtypes, discriminator.property_name)
        return self._definitions.expand_schema(media.schema), []

    def _add_patch_type_argument(self, whole: Part, media: Media, candidates: list[Media]) -> None:
        """Let the caller choose another patch format that has the same schema."""
        patch_types = [
            other.declared_type
            for other in candidates
            if "patch" in other.declared_type.lower()
            and other.kind in ("json", "yaml")
            and other.schema == media.schema
            and not (other.is_json_patch and media.types == {"object"})
        ]
        for argument in encodings.build_content_type_arguments(patch_types, "the body"):
            schema = append_description(argument.schema, f"Default: {media.content_type}.")
            whole.metadata.append(replace(argument, schema=schema))
            whole.encoding["contentType"] = ", ".join(patch_types)


def _build_text_schema(media: Media) -> Schema:
    if media.types and not media.is_opaque:
        return media.schema
    sentence = f"The text of the {media_types.get_essence(media.content_type)} document."
    return append_description({"type": "string"} | ({} if media.types else media.schema), sentence)


def _add_content_type_argument(body: Body, whole: Part, declared_types: list[str]) -> None:
    """Let the caller or the content decide among `declared_types`, if there is a choice."""
    ranges = encodings.normalize_ranges(", ".join(declared_types))
    whole.metadata = encodings.build_content_type_arguments(ranges, "the body")
    if whole.metadata:
        whole.encoding["contentType"] = ", ".join(ranges)
    if media_types.is_wildcard(body.content_type):
        hints = encodings.normalize_ranges(body.media.schema.get("contentMediaType", ""))
        concrete_types = (name for name in hints if not media_types.is_wildcard(name))
        body.content_type = next(concrete_types, media_types.OCTET_STREAM)
