"""Encodes a request body in the endpoint's media type."""

import re
from collections.abc import Sequence
from urllib.parse import quote, unquote

from router_svc.backends import multipart, request_fields, uploads
from router_svc.backends.request_fields import Field
from skillway import json_codec
from skillway.manifest import media_types
from skillway.manifest.model import METADATA_LOCATIONS, Encoding, Endpoint, ParameterLocation

_NON_ASCII_ESCAPES = re.compile(r"(%[89A-F][0-9A-F])+")


def encode_body(
    endpoint: Endpoint, fields: Sequence[Field], metadata_fields: Sequence[Field]
) -> tuple[bytes, str]:
    """Return the body that encodes `fields`, and its Content-Type.

    `metadata_fields` has the provided arguments at `METADATA_LOCATIONS`.
    """
    content_type = endpoint.content_type
    if content_type is None or content_type == "none":
        content_type = media_types.JSON
    body = next(filter(_is_whole_body, fields), None)
    if body is None and content_type == media_types.JSON:
        return json_codec.encode({field.name: field.value for field in fields}), content_type
    metadata = uploads.Metadata(
        {
            name: location
            for name, location in endpoint.arguments.items()
            if location.location in METADATA_LOCATIONS
        },
        {field.argument: field.value for field in metadata_fields},
    )
    if body:
        return _encode_whole_body(body, endpoint, content_type, metadata)
    kind = media_types.get_kind(content_type)
    non_null_fields = [field for field in fields if field.value is not None]
    if kind == "multipart":
        return multipart.encode_fields(non_null_fields, content_type, metadata)
    if kind in ("form", "text", "binary"):
        form = "&".join(request_fields.encode_pairs(non_null_fields))
        return _transcode_form(form, content_type), content_type
    body = Field("body", Encoding(xml=endpoint.xml), {field.name: field.value for field in fields})
    return _encode_document(body, content_type), content_type


def _is_whole_body(field: Field) -> bool:
    return isinstance(field.encoding, ParameterLocation) and field.encoding.location == "wholeBody"


def _encode_whole_body(
    body: Field, endpoint: Endpoint, content_type: str, metadata: uploads.Metadata
) -> tuple[bytes, str]:
    content = uploads.decode_file(body)
    if body.encoding.content_type:
        is_patch = isinstance(body.value, list) and endpoint.method == "PATCH"
        content_type = uploads.select_content_type(
            body,
            metadata.select_part(None),
            content=content,
            default=media_types.JSON_PATCH if is_patch else content_type,
        )
    if content is not None:
        return content, content_type
    kind = media_types.get_kind(content_type)
    if kind == "multipart" and isinstance(body.value, dict | list):
        return multipart.encode_value(body, content_type, metadata)
    if kind != "json" and body.value is None:
        return b"", content_type
    if kind == "form" and isinstance(body.value, dict):
        form = request_fields.serialize_value(body, content_type)
        return _transcode_form(form, content_type), content_type
    if endpoint.xml:
        body = body._replace(encoding=Encoding(xml=endpoint.xml))
    return _encode_document(body, content_type), content_type


def _encode_document(body: Field, content_type: str) -> bytes:
    if content_type == media_types.JSON:
        return json_codec.encode(body.value)
    text = request_fields.serialize_value(body, content_type)
    return request_fields.encode_text(body.argument, text, content_type)


def _transcode_form(form: str, content_type: str) -> bytes:
    """Return `form`, whose escapes are UTF-8, with escapes in the charset of `content_type`."""

    def transcode_escapes(match: re.Match[str]) -> str:
        return quote(request_fields.encode_text("body", unquote(match[0]), content_type), safe="")

    if media_types.get_charset(content_type) != "utf-8":
        form = _NON_ASCII_ESCAPES.sub(transcode_escapes, form)
    return form.encode()
