"""Decodes the parameters and bodies of a request into the values that a schema describes.

openapi-core splits the styles. This module adds what openapi-core 0.23 lacks: exploded objects,
union types, percent-encoded delimiters, typed multipart fields, `+json` and sequential media types.
"""

import email.policy
import json
import re
from contextlib import suppress
from fnmatch import fnmatchcase
from urllib.parse import unquote_plus

from openapi_core.deserializing.styles import style_deserializers
from openapi_core.schema.parameters import get_style_and_explode
from werkzeug.datastructures import MultiDict

from tests.support.openapi.documents import (
    get_children,
    get_item_schema,
    get_properties,
    get_types,
    list_subschemas,
    read_keywords,
)

FORM = "application/x-www-form-urlencoded"
MULTIPART = "multipart/form-data"
JSON_TYPE = re.compile(r"application/(.+\+)?json")
LINES_TYPE = re.compile(r"application/(jsonl|x-ndjson)")
JSON_SEQUENCE = "application/json-seq"
RECORD_SEPARATOR = "\x1e"
STYLE_KEYS = {"style", "explode", "allowReserved"}


class DecodingError(Exception):
    pass


class UntypedText(str):
    """Text from a format without types, which may also represent a number or a boolean."""


class BinaryText(str):
    """Raw bytes as Latin-1 text, which a schema with `type: string` accepts."""

    file_name = None
    media_type = None


class ReservedText(str):
    """The value of a parameter with `allowReserved`, whose percent escapes are sent unchanged."""


class Fields:
    """The name-value pairs of one location, which records the names that have been decoded.

    `unescape` is applied to a value after its delimiters have been split.
    """

    def __init__(self, pairs, unescape=str):
        self.values = MultiDict(pairs)
        self.unescape = unescape
        self.unread_names = set(self.values)
        self.declared_names = set()

    @classmethod
    def parse(cls, text, separator="&", unescape=unquote_plus):
        pairs = [pair.partition("=") for pair in text.split(separator) if pair]
        return cls([(unescape(name), value) for name, _, value in pairs], unescape)

    def read_all(self, name):
        """Return the escaped values of `name`, or raise `KeyError` if it has none."""
        if name not in self.values:
            raise KeyError(name)
        self.unread_names.discard(name)
        return self.values.getlist(name)

    def read_one(self, name):
        values = self.read_all(name)
        if len(values) > 1:
            raise DecodingError(f"{name} is sent {len(values)} times")
        return values[0]


def get_essence(content_type):
    """Return `content_type` without its parameters."""
    return content_type.partition(";")[0].strip().lower()


def matches_media_range(content_type, media_ranges):
    """Return whether `content_type` is in the comma-separated list `media_ranges`."""
    patterns = map(get_essence, media_ranges.split(","))
    return any(fnmatchcase(get_essence(content_type), pattern) for pattern in patterns)


def decode_style(owner, schema, fields, name):
    """Return the value of `name` in `fields`. `owner` is a parameter or an encoding object."""
    style, is_exploded = get_style_and_explode(owner, default_location="query")
    type_names = get_types(schema)
    if style == "cookie":
        style = "form"
        is_exploded = owner.get("explode", True)
    if style == "deepObject":
        keys = [key for key in fields.values if key.startswith(f"{name}[")]
        value = style_deserializers[style](True, name, "object", _read_fields(fields, keys))
    elif style == "form" and is_exploded:
        value = _read_exploded_form(schema, fields, name)
    else:
        type_name = next((item for item in ("array", "object") if item in type_names), "string")
        value = _split_text(fields.read_one(name), name, style, is_exploded, type_name)
    unescape = str if owner.get("style") == "cookie" else fields.unescape
    value = _cast_value(value, schema, unescape)
    return ReservedText(value) if owner.get("allowReserved") and isinstance(value, str) else value


def _read_fields(fields, names):
    return {name: fields.read_one(name) for name in names}


def _read_exploded_form(schema, fields, name):
    type_names = get_types(schema)
    if "object" in type_names and name not in fields.values:
        names = get_properties(schema).keys() or fields.unread_names - fields.declared_names
        value = _read_fields(fields, names & fields.unread_names)
        if not value:
            raise KeyError(name)
        return value
    if type_names == {"array"} or ("array" in type_names and len(fields.read_all(name)) > 1):
        return fields.read_all(name)
    return fields.read_one(name)


def _split_text(text, name, style, is_exploded, type_name):
    if style == "label" and not text.startswith("."):
        raise DecodingError(f"the label {text} has no leading period")
    if style == "pipeDelimited":
        text = text.replace("%7C", "|")
    elif style == "spaceDelimited":
        text = text.replace(" ", "%20")
    # openapi-core finds a label or matrix value under its RFC 6570 expression.
    operator = {"label": ".", "matrix": ";"}.get(style)
    key = f"{operator}{name}{'*' * is_exploded}" if operator else name
    if style.endswith("Delimited") and type_name == "string":
        return text
    return style_deserializers[style](is_exploded, name, type_name, {key: text})


def _cast_value(value, schema, unescape=str):
    if isinstance(value, list):
        return [_cast_value(item, get_item_schema(schema), unescape) for item in value]
    if isinstance(value, dict):
        properties = get_properties(schema)
        return {
            unescape(key): _cast_value(item, properties.get(unescape(key)), unescape)
            for key, item in value.items()
        }
    text = unescape(value)
    if get_types(schema) & {"integer", "number", "boolean"}:
        with suppress(ValueError):
            return json.loads(text)
    return UntypedText(text)


def is_binary(schema, media_type):
    """Return whether `schema` describes raw bytes in a body or part of `media_type`."""
    subschemas = [read_keywords(subschema) for subschema in list_subschemas(schema)]
    if any(keywords.get("format") == "binary" for keywords in subschemas):
        return True
    return not get_types(schema) and not media_type.startswith("text/")


def decode_content(content, content_type, media):
    """Return the value of the bytes `content`, which the media type object `media` describes."""
    schema = media / "schema" if "schema" in media else None
    essence = get_essence(content_type)
    if essence == FORM:
        return decode_form(Fields.parse(content.decode("ascii")), media)
    if essence == MULTIPART:
        return _decode_multipart(content, content_type, media)
    return _decode_value(content, essence, schema)


def _decode_value(content, media_type, schema):
    if JSON_TYPE.fullmatch(media_type):
        return json.loads(content)
    if LINES_TYPE.fullmatch(media_type):
        return [json.loads(line) for line in content.splitlines()]
    if media_type == JSON_SEQUENCE:
        prefix, *records = content.decode().split(RECORD_SEPARATOR)
        if prefix or not all(record.endswith("\n") for record in records):
            raise DecodingError("a record is not delimited as RFC 7464 requires")
        return [json.loads(record) for record in records]
    if is_binary(schema, media_type):
        return BinaryText(content.decode("latin-1"))
    return _cast_value(content.decode(), schema)


def decode_form(fields, media):
    """Return the object that the URL-encoded `fields` represent."""

    def decode_field(name, schema, encoding):
        default_type = "application/json" if get_types(schema) == {"object"} else "text/plain"
        media_type = get_essence(encoding.get("contentType", default_type))
        texts = map(fields.unescape, fields.read_all(name))
        return [_decode_value(text.encode(), media_type, schema) for text in texts]

    return _decode_fields(fields, media, decode_field)


def _decode_multipart(content, content_type, media):
    header = f"Content-Type: {content_type}\r\n\r\n".encode()
    message = email.message_from_bytes(header + content, policy=email.policy.HTTP)
    # A form without fields has only the closing delimiter, as in browsers.
    if message.defects and content.strip() != f"--{message.get_boundary()}--".encode():
        raise DecodingError(f"the multipart body has the defects {message.defects}")
    parts = MultiDict(
        (part.get_param("name", header="content-disposition"), part)
        for part in message.iter_parts()
    )
    fields = Fields(
        (name, part.get_payload(decode=True).decode(errors="replace"))
        for name, part in parts.items(multi=True)
    )

    def decode_field(name, schema, encoding):
        fields.read_all(name)
        return [_decode_part(part, name, schema, encoding) for part in parts.getlist(name)]

    return _decode_fields(fields, media, decode_field)


def _decode_part(part, name, schema, encoding):
    media_type = part.get_content_type()
    media_ranges = encoding.get("contentType") or read_keywords(schema).get("contentMediaType")
    if "contentEncoding" in read_keywords(schema):
        media_ranges = encoding.get("contentType")
    if not media_ranges and get_types(schema) == {"object"}:
        media_ranges = "application/json"
    if "*" in media_type or not matches_media_range(media_type, media_ranges or "*/*"):
        raise DecodingError(f"the part {name} is {media_type}, not {media_ranges}")
    value = _decode_value(part.get_payload(decode=True), media_type, schema)
    if isinstance(value, BinaryText):
        value.file_name = part.get_filename()
        value.media_type = media_type
    return value


def _decode_fields(fields, media, decode_field):
    """Return a form's object. `decode_field` returns the values of a field that has no style."""
    properties = get_properties(media / "schema" if "schema" in media else None)
    encodings = get_children(media, "encoding")
    fields.declared_names |= properties.keys()
    form = {}
    for name, schema in properties.items():
        encoding = read_keywords(encodings.get(name))
        type_names = get_types(schema)
        with suppress(KeyError):
            if encoding.keys() & STYLE_KEYS:
                form[name] = decode_style(encodings[name], schema, fields, name)
            elif type_names == {"array"} or (
                "array" in type_names and len(fields.read_all(name)) > 1
            ):
                form[name] = decode_field(name, get_item_schema(schema), encoding)
            else:
                fields.read_one(name)
                [form[name]] = decode_field(name, schema, encoding)
    return form | {
        name: UntypedText(fields.unescape(fields.read_one(name)))
        for name in sorted(fields.unread_names)
    }
