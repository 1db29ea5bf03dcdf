"""Encodes a multipart body, with named or positional parts."""

import re
import secrets
from collections.abc import Iterator, Sequence
from typing import Any
from urllib.parse import unquote

from router_svc.backends import request_fields, uploads
from router_svc.backends.request_fields import DEFAULT_ENCODING, Field
from router_svc.backends.uploads import Metadata
from skillway import json_codec
from skillway.manifest import media_types

_TEXT_TYPE = "text/plain; charset=utf-8"
_BOUNDARY_PARAMETER = re.compile(r"(?i)\s*;\s*boundary=[^;]*")
# These are the escapes that browsers apply to a name or a file name.
_PARAMETER_ESCAPES = str.maketrans({'"': "%22", "\r": "%0D", "\n": "%0A", "\\": "%5C"})

type _Part = tuple[dict[str, str], bytes]


def encode_fields(
    fields: Sequence[Field], content_type: str, metadata: Metadata
) -> tuple[bytes, str]:
    """Return a body with the named parts of `fields`, and its Content-Type."""
    argument_by_name = {field.name: field.argument for field in fields}
    parts: list[_Part] = []
    # A server that streams an upload must have read the other fields first.
    for field in sorted(fields, key=lambda field: field.encoding.file):
        parts += _iter_named_parts(field, metadata.select_part(field.name), argument_by_name)
    return _join_parts(parts, content_type)


def encode_value(field: Field, content_type: str, metadata: Metadata) -> tuple[bytes, str]:
    """Return a body with a part for each field or item of `field.value`, and its Content-Type."""
    if isinstance(field.value, dict):
        return encode_fields(request_fields.split_object(field), content_type, metadata)
    parts: list[_Part] = []
    is_form = media_types.get_essence(content_type) == media_types.MULTIPART_FORM
    encodings = field.encoding.parts or (DEFAULT_ENCODING,)
    positional_metadata = metadata.select_part(None)
    positional_metadata.check_item_count(len(field.value))
    for index, item in enumerate(field.value):
        if is_form and isinstance(item, dict):  # In an ordered form, an item's key names its part.
            for child in request_fields.split_object(field._replace(value=item)):
                parts += _iter_named_parts(child, metadata.select_part(child.name), {})
        else:
            child = Field(field.argument, encodings[min(index, len(encodings) - 1)], item)
            parts.append(_encode_part(child, None, positional_metadata.select_item(index), None))
    return _join_parts(parts, content_type)


def _iter_named_parts(
    field: Field, metadata: Metadata, argument_by_name: dict[str, str]
) -> Iterator[_Part]:
    encoding = field.encoding
    if (encoding.style or encoding.explode is not None) and not encoding.file:
        for pair in request_fields.encode_field_pairs(field, argument_by_name):
            name, _, text = pair.partition("=")
            text_field = Field(field.argument, DEFAULT_ENCODING, unquote(text))
            yield _encode_part(text_field, unquote(name), metadata, None)
        return
    is_nested = media_types.get_kind(encoding.content_type or "") == "multipart"
    items = field.value if isinstance(field.value, list) and not is_nested else [field.value]
    metadata.check_item_count(len(items))
    for index, item in enumerate(items):
        stem = f"{field.name.removesuffix('[]')}-{index + 1}" if len(items) > 1 else field.name
        if item is not None:
            item_field = field._replace(value=item)
            yield _encode_part(item_field, field.name, metadata.select_item(index), stem)


def _encode_part(field: Field, name: str | None, metadata: Metadata, stem: str | None) -> _Part:
    """Return the part for `field`. A default file name starts with `stem`."""
    encoding = field.encoding
    content = uploads.decode_file(field)
    filename = metadata.get_filename() or encoding.filename
    default_type = media_types.JSON if isinstance(field.value, dict | list) else _TEXT_TYPE
    if content is not None:
        content_type = uploads.select_content_type(
            field, metadata, content=content, default=media_types.OCTET_STREAM
        )
        if stem and not filename:
            filename = stem.removesuffix("[]") + uploads.get_extension(content_type, content)
    else:
        content_type = default_type
        if encoding.file:  # The declared types describe the file alternative.
            filename = None
        elif encoding.content_type:
            content_type = uploads.select_content_type(
                field, metadata, content=None, default=default_type
            )
        content, content_type = _encode_content(field, content_type)
    headers = {}
    if name is not None or filename:
        parameters = [
            f'; {key}="{value.translate(_PARAMETER_ESCAPES)}"'
            for key, value in (("name", name), ("filename", filename))
            if value is not None
        ]
        disposition = "attachment" if name is None else "form-data"
        headers["Content-Disposition"] = disposition + "".join(parameters)
    headers |= {"Content-Type": content_type, **encoding.headers}
    for argument, location in metadata.locations.items():
        value = metadata.get_text(argument) if location.location == "partHeader" else None
        if value is not None:
            headers[location.name or argument] = value
    return headers, content


def _encode_content(field: Field, content_type: str) -> tuple[bytes, str]:
    if media_types.get_kind(content_type) == "multipart" and isinstance(field.value, dict | list):
        return encode_value(field, content_type, Metadata())
    text = field.value
    if not _is_json_document(text):
        text = request_fields.serialize_value(field, content_type)
    return request_fields.encode_text(field.argument, text, content_type), content_type


def _is_json_document(value: Any) -> bool:
    """Return whether `value` is the text of an object or array, which must not be quoted again.

    Documents commonly declare a JSON part as a string.
    """
    if not (isinstance(value, str) and value.lstrip().startswith(("{", "["))):
        return False
    try:
        json_codec.decode(value.encode())
    except json_codec.InvalidJsonError:
        return False
    return True


def _join_parts(parts: Sequence[_Part], content_type: str) -> tuple[bytes, str]:
    boundary = secrets.token_hex(16)
    chunks = []
    for headers, content in parts:
        header_lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
        chunks += [f"--{boundary}\r\n{header_lines}\r\n".encode(), content, b"\r\n"]
    chunks.append(f"--{boundary}--\r\n".encode())
    return b"".join(chunks), f"{_BOUNDARY_PARAMETER.sub('', content_type)}; boundary={boundary}"
