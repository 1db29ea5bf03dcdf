"""Converts OpenAPI's styles and Encoding Objects to the encodings of a manifest."""

from dataclasses import dataclass, field, replace
from typing import Any

from skillway.errors import format_value
from skillway.manifest import media_types
from skillway.manifest.model import RESERVED_PART_HEADER, Schema
from skillway_cli.importers import keywords, xml_layouts
from skillway_cli.importers.definitions import append_description
from skillway_cli.importers.diagnostics import UnusableError
from skillway_cli.importers.operations import Operation, is_required
from skillway_cli.importers.schemas import Converter

SCALAR_TYPES = {"string", "number", "integer", "boolean", "null"}
FILE_SENTENCE = "The file's bytes, in base64."

_OTHER_FILES_SENTENCE = "Each undeclared field is a file, in base64."
_STYLE_KEYS = ("style", "explode", "allowReserved")
_DEFAULT_STYLES = {"path": "simple", "header": "simple"}


@dataclass(frozen=True)
class MetadataArgument:
    """An argument that describes a body or a part, such as its file name."""

    suffix: str
    schema: Schema
    location: dict[str, Any]
    is_required: bool = False


@dataclass
class Part:
    schema: Schema
    encoding: dict[str, Any]
    metadata: list[MetadataArgument] = field(default_factory=list)


class EncodingReader:
    def __init__(self, operation: Operation, converter: Converter) -> None:
        self._operation = operation
        self._converter = converter
        self._definitions = converter.definitions
        self._resolve_object = converter.references.resolve_object

    def read_style(self, owner: dict[str, Any], schema: Schema, location: str) -> dict[str, Any]:
        """Return `style`, `explode` and `allowReserved`, without the gateway's defaults."""
        style = owner.get("style") or _DEFAULT_STYLES.get(location, "form")
        default_explode = style in ("form", "cookie")
        declared_explode = owner.get("explode")
        explode = (
            default_explode
            if declared_explode is None
            else keywords.parse_boolean(declared_explode)
        )
        if explode is None:
            raise UnusableError(f"`explode` is {format_value(declared_explode)}, not a boolean")
        is_reserved = keywords.parse_boolean(owner.get("allowReserved")) and location != "header"
        encoding: dict[str, Any] = {"allowReserved": True} if is_reserved else {}
        types = self._definitions.get_types(schema) or {"any"}
        if style in ("simple", "form") and types <= SCALAR_TYPES:
            return encoding
        is_pair = location not in _DEFAULT_STYLES
        if is_pair and style == "form" and explode and types <= {"array", *SCALAR_TYPES}:
            return encoding
        explode_field = {} if explode == default_explode else {"explode": explode}
        return {"style": style, **explode_field, **encoding}

    def read_content(
        self, media_type: str, media: dict[str, Any], schema: Schema
    ) -> dict[str, Any]:
        """Return the encoding of a value that is sent as text of `media_type`."""
        kind = media_types.get_kind(media_type)
        if kind == "json":
            return {"style": "json"}
        if kind in ("text", "binary") or self._definitions.get_types(schema) <= SCALAR_TYPES:
            return {}
        if kind == "form":
            return {"contentType": media_type} | self.read_form(media, schema)
        return {"contentType": media_type} | self._read_xml(media_type, media.get("schema"))

    def read_form(self, media: dict[str, Any], schema: Schema) -> dict[str, Any]:
        """Return the encoding of a URL-encoded form that is one argument."""
        parts = []
        for name, field_schema in self.collect_fields(schema).items():
            encoding = self.read_form_field(media, name, field_schema)
            parts += [{"name": name, **encoding}] if encoding else []
        return {"parts": parts} if parts else {}

    def read_form_field(self, owner: dict[str, Any], name: str, schema: Schema) -> dict[str, Any]:
        """Return the encoding of the field `name` of a URL-encoded form that `owner` describes."""
        encoding = self.get_field_encoding(owner, name)
        if not encoding.keys().isdisjoint(_STYLE_KEYS):
            return self.read_style(encoding, schema, "body")
        ranges = media_types.split_ranges(str(encoding.get("contentType") or ""))
        if not ranges or media_types.is_wildcard(ranges[0]):
            return {}
        source = self.find_source(owner.get("schema"), name)
        content = self.read_content(ranges[0], encoding | {"schema": source}, schema)
        # Since 3.2, the media type applies to each item of an array.
        if content and self._operation.version >= "3.2" and self._is_array(schema):
            content.pop("style", None)
            return content | {"contentType": ranges[0], "explode": True}
        return content

    def get_field_encoding(self, owner: dict[str, Any], name: str) -> dict[str, Any]:
        encodings = self._resolve_object(owner.get("encoding"), "`encoding`")
        return self._resolve_object(encodings.get(name), f"`encoding` of {name}")

    def read_named_part(
        self, owner: dict[str, Any], name: str, schema: Schema, source: Any
    ) -> Part:
        """Return the multipart part for the field `name`, or for each item if it is an array."""
        encoding = self.get_field_encoding(owner, name)
        has_style = not encoding.keys().isdisjoint(_STYLE_KEYS) and self._operation.version != "3.0"
        if has_style and not self.is_file(schema):
            style = self.read_style(encoding, schema, "body")
            style.pop("allowReserved", None)
            return Part(schema, style)
        is_nested = media_types.get_kind(str(encoding.get("contentType"))) == "multipart"
        if is_nested or not self._is_array(schema):
            return self.read_part(encoding, schema, source, name=name)
        schema = self._definitions.inline_reference(schema)
        if self._definitions.get_types(schema) - {"null"} == {"array"} and "type" in schema:
            items = schema.get("items")
            item_source = self._converter.inheritance.find_keyword(source, "items")
            if not isinstance(items, dict):  # An array without `items` does not declare files.
                items = {"type": sorted(SCALAR_TYPES | {"object"})}
            part = self.read_part(encoding, items, item_source, name=name)
            part.schema = schema | {"items": part.schema} if part.schema != items else schema
        else:
            part = self.read_part(encoding, schema, source, name=name)
        part.metadata = [repeat_metadata(argument) for argument in part.metadata]
        return part

    def read_part(
        self, encoding: dict[str, Any], schema: Schema, source: Any, *, name: str | None
    ) -> Part:
        """Return the multipart part that `encoding` and `schema` describe."""
        branches = self._list_item_branches(schema)
        declared_types = [branch.get("contentMediaType") for branch in branches]
        content_type = encoding.get("contentType") or ", ".join(
            dict.fromkeys(filter(None, declared_types))
        )
        ranges = normalize_ranges(str(content_type))
        part = Part(schema, {"contentType": ", ".join(ranges)} if ranges else {})
        types = self._definitions.get_types(schema)
        is_untyped = not (types or any(branch.keys() & {"enum", "const"} for branch in branches))
        kinds = set(map(media_types.get_kind, ranges))
        if kinds == {"multipart"} and types & {"array", "object"}:
            nested = self.read_multipart(encoding, schema, source)
            return Part(nested.schema, part.encoding | nested.encoding)
        if self.is_file(schema):
            part.encoding["file"] = True
            part.schema = append_description(schema, FILE_SENTENCE)
            if any(map(_is_plain_string, branches)):
                part.encoding["orText"] = True
        elif self._is_raw_part(schema, ranges, is_untyped=is_untyped):
            part.encoding["file"] = True
            part.schema = build_file_schema(schema)
        elif is_untyped and kinds and "json" not in kinds and name:
            # A server recognizes an upload by its file name, even if the content is text.
            part.schema = {"type": "string"} | schema
            part.encoding["filename"] = name + media_types.get_extension(ranges[0])
        elif ranges and types - SCALAR_TYPES:
            part.encoding |= self._read_xml(ranges[0], source)
        if name and part.encoding.keys() & {"file", "filename"}:
            description = f"The file name of {name}."
            filename = {"type": "string", "description": description}
            part.metadata.append(MetadataArgument("filename", filename, {"in": "filename"}))
        # FastAPI declares this default for every file, and expects the file's own type.
        if (
            "file" in part.encoding
            and ranges == [media_types.OCTET_STREAM]
            and "contentType" not in encoding
        ):
            del part.encoding["contentType"]
        part.metadata += build_content_type_arguments(ranges, name or "the part")
        self._read_headers(encoding, part)
        return part

    def read_multipart(self, owner: dict[str, Any], schema: Schema, source: Any) -> Part:
        """Return the encoding of a multipart value that is one argument."""
        if self._is_array(schema):
            return self._read_positional_parts(owner, schema, source)
        other_schema = self._definitions.expand_schema(schema).get("additionalProperties")
        other_schema = other_schema if isinstance(other_schema, dict) else {}
        encoded_names = self._resolve_object(owner.get("encoding"), "`encoding`")
        fields = self.collect_fields(schema)
        fields |= {name: other_schema for name in encoded_names if name not in fields}
        result = self._read_named_parts(owner, schema, fields, source)
        if self.is_file(other_schema):
            parts = {part["name"]: part for part in result.encoding.get("parts", ())}
            named_parts = [parts.get(name, {"name": name}) for name in fields]
            result.encoding["parts"] = [*named_parts, {"file": True}]
            result.schema = append_description(result.schema, _OTHER_FILES_SENTENCE)
        return result

    def read_ordered_form(self, media: dict[str, Any], schema: Schema) -> Part:
        """Return the encoding of form data that is an array of objects with one field each."""
        fields: dict[str, Schema] = {}
        encodings: dict[str, dict[str, Any]] = {}
        for encoding, item_schema, _ in self._list_positions(media, schema, None):
            item_fields = self.collect_fields(item_schema)
            fields |= item_fields
            encodings |= dict.fromkeys(item_fields, encoding)
        return self._read_named_parts({"encoding": encodings}, schema, fields, None)

    def _read_named_parts(
        self, owner: dict[str, Any], schema: Schema, fields: dict[str, Schema], source: Any
    ) -> Part:
        result = Part(schema, {"parts": []})
        for name, field_schema in fields.items():
            part = self.read_named_part(owner, name, field_schema, self.find_source(source, name))
            result.encoding["parts"] += [{"name": name, **part.encoding}] if part.encoding else []
            result.metadata += [assign_to_part(argument, name) for argument in part.metadata]
            if "file" in part.encoding:
                result.schema = append_description(result.schema, f"{name} is a file, in base64.")
        return result if result.encoding["parts"] else replace(result, encoding={})

    def collect_fields(self, schema: Schema) -> dict[str, Schema]:
        """Return the schema of each field that any branch of `schema` declares."""
        variants: dict[str, list[Schema]] = {}
        for branch in self._definitions.iter_branches(schema):
            for name, field_schema in branch.get("properties", {}).items():
                if field_schema not in variants.setdefault(name, []):
                    variants[name].append(field_schema)
        return {
            name: {"anyOf": schemas} if schemas[1:] else schemas[0]
            for name, schemas in variants.items()
        }

    def find_source(self, source: Any, name: str) -> Any:
        """Return the unconverted schema of the property `name` of `source`, or None."""
        return self._converter.inheritance.get_properties(source).get(name, [None])[-1]

    def is_file(self, schema: Schema) -> bool:
        """Return whether any branch of `schema` is raw bytes, or an array of them."""
        return any("contentEncoding" in branch for branch in self._list_item_branches(schema))

    def is_encoded_text(self, schema: Schema) -> bool:
        branches = self._list_item_branches(schema)
        return any(branch.get("format") in keywords.BASE64_FORMATS for branch in branches)

    def _list_item_branches(self, schema: Schema) -> list[Schema]:
        branches = list(self._definitions.iter_branches(schema))
        items = [branch["items"] for branch in branches if isinstance(branch.get("items"), dict)]
        return branches + [
            branch for item in items for branch in self._definitions.iter_branches(item)
        ]

    def _is_array(self, schema: Schema) -> bool:
        return "array" in self._definitions.get_types(schema)

    def _is_raw_part(self, schema: Schema, ranges: list[str], *, is_untyped: bool) -> bool:
        if self.is_encoded_text(schema):
            return False
        if is_untyped:
            if not ranges:
                return self._operation.version >= "3.1"
            return any(media_types.get_kind(name) == "binary" for name in ranges)
        is_string = self._definitions.get_types(schema) - {"null"} == {"string"}
        return is_string and any(map(media_types.is_known_binary, ranges))

    def _list_positions(
        self, owner: dict[str, Any], schema: Schema, source: Any
    ) -> list[tuple[dict[str, Any], Schema, Any]]:
        """Return the encoding, schema and source of each leading item, and then of the others."""
        schema = self._definitions.expand_schema(schema)
        find_keyword = self._converter.inheritance.find_keyword
        encodings = self._converter.references.resolve_array(
            owner.get("prefixEncoding"), "`prefixEncoding`"
        )
        item_encoding = self._resolve_object(owner.get("itemEncoding"), "`itemEncoding`")
        prefix_schemas = schema.get("prefixItems", [])
        item_schema = schema["items"] if isinstance(schema.get("items"), dict) else {}
        prefix_sources = find_keyword(source, "prefixItems") or []
        item_source = owner.get("itemSchema") or find_keyword(source, "items")
        return [
            (
                _get_item(encodings, index, item_encoding),
                _get_item(prefix_schemas, index, item_schema),
                _get_item(prefix_sources, index, item_source),
            )
            for index in range(max(len(encodings), len(prefix_schemas)) + 1)
        ]

    def _read_positional_parts(self, owner: dict[str, Any], schema: Schema, source: Any) -> Part:
        positions = self._list_positions(owner, schema, source)
        parts = [self.read_part(*position, name=None) for position in positions]
        schema = self._definitions.expand_schema(schema)
        if len(parts) > 1:
            schema = schema | {"prefixItems": [part.schema for part in parts[:-1]]}
        if schema.get("items") is not False:
            schema = schema | {"items": parts[-1].schema}
        # The parts share each argument, so the router checks a media type against its own part.
        metadata = {
            argument.suffix: repeat_metadata(argument)
            for part in parts
            for argument in part.metadata
        }
        encoding = {"parts": [part.encoding for part in parts]}
        return Part({"type": "array"} | schema, encoding, list(metadata.values()))

    def _read_xml(self, media_type: str, source: Any) -> dict[str, Any]:
        if media_types.get_kind(media_type) != "xml":
            return {}
        layout = xml_layouts.build_layout(source, self._converter.inheritance)
        return {"xml": layout} if layout else {}

    def _read_headers(self, encoding: dict[str, Any], part: Part) -> None:
        for name, node in self._resolve_object(encoding.get("headers"), "`headers`").items():
            header = self._resolve_object(node, f"the header {name}")
            if RESERVED_PART_HEADER.fullmatch(name) or header.get("schema") is False:
                continue
            location = f"{self._operation.key}: {name}"
            schema = self._converter.convert_schema(header.get("schema", {}), location)
            values = [schema["const"]] if "const" in schema else schema.get("enum", ())
            if len(values) == 1 and isinstance(values[0], str):
                part.encoding.setdefault("headers", {})[name] = values[0]
                continue
            description = self._converter.read_text(header.get("description"), location)
            schema = {"type": "string"} | schema
            schema = append_description(schema, description or f"The part's {name} header.")
            header_location = {"in": "partHeader", "name": name}
            part.metadata.append(
                MetadataArgument(name, schema, header_location, is_required(header, name))
            )


def normalize_ranges(content_type: str) -> list[str]:
    """Return the valid media ranges in the list `content_type`."""
    return list(filter(media_types.is_valid_range, media_types.split_ranges(content_type)))


def build_file_schema(schema: Schema) -> Schema:
    """Return the schema of a base64 argument, with the annotations of `schema`."""
    annotations = {key: schema[key] for key in ("description", "writeOnly") if key in schema}
    return append_description(keywords.FILE_SCHEMA | annotations, FILE_SENTENCE)


def build_content_type_arguments(ranges: list[str], subject: str) -> list[MetadataArgument]:
    """Return the argument with which a caller chooses among `ranges`, if there is a choice."""
    schema: Schema = {"type": "string", "description": f"The media type of {subject}."}
    if any(map(media_types.is_wildcard, ranges)):
        schema = append_description(schema, f"One type among {', '.join(ranges)}.")
    elif len(ranges) > 1:
        schema["enum"] = ranges
    else:
        return []
    return [MetadataArgument("content_type", schema, {"in": "contentType"})]


def assign_to_part(argument: MetadataArgument, name: str) -> MetadataArgument:
    return MetadataArgument(
        f"{name.removesuffix('[]')}_{argument.suffix}",
        argument.schema,
        argument.location | {"part": name},
        argument.is_required,
    )


def repeat_metadata(argument: MetadataArgument) -> MetadataArgument:
    """Return `argument` for an array of parts."""
    item_schema = {key: value for key, value in argument.schema.items() if key != "enum"}
    description = f"{item_schema.pop('description')} One for each item, in order."
    if "enum" in argument.schema:
        description += f" One of {', '.join(map(str, argument.schema['enum']))}."
    schema = {"type": "array", "items": item_schema, "description": description}
    return MetadataArgument(argument.suffix, schema, argument.location, argument.is_required)


def _get_item(items: list[Any], index: int, default: Any) -> Any:
    return items[index] if index < len(items) else default


def _is_plain_string(schema: Schema) -> bool:
    return "string" in schema.get("type", ()) and "contentEncoding" not in schema
