"""Decodes an upstream's response body as JSON, a JSON sequence, text or a content block."""

import base64
import codecs
import re
from contextlib import suppress
from email.message import Message as HeaderMessage
from email.utils import collapse_rfc2231_value
from functools import lru_cache
from typing import Any
from urllib.parse import quote

from router_svc.backends.response_metadata import get_header
from router_svc.catalog.snapshot import Version
from router_svc.http_client.messages import ResponseHead
from skillway import json_codec
from skillway.errors import Code, SkillwayError, get_exception_text, truncate_text
from skillway.manifest import media_types
from skillway.manifest.model import CONTENT_KEY
from skillway.messages import Message
from skillway.untrusted_text import quote_upstream_text
from skillway.upstream_reasons import summarize_error

MAX_FILE_NAME_CHARACTERS = 255

_MEDIA_TYPE = re.compile(r"[\w.+-]{1,100}/[\w.+-]{1,100}", re.ASCII)


def decode_body(version: Version, response: ResponseHead, content: bytes) -> Any:
    """Return the result in a successful response's `content`, which must not be empty.

    A body that is not text in its declared charset is returned intact, as a content block.
    """
    kind = media_types.get_kind(response.content_type)
    try:
        if kind in ("json", "jsonLines", "jsonSequence"):
            return _decode_json(version, kind, _transcode_body(response, content))
        text = decode_text(response, content)
    except UnicodeError:
        text = None
    if text is None:
        return _build_binary_result(version, response, content)
    if version.expects_json:
        with suppress(json_codec.InvalidJsonError):
            value = json_codec.decode_exact(text.encode())
            if isinstance(value, dict | list):
                return value
    return text


def decode_text(response: ResponseHead, content: bytes, errors: str = "strict") -> str | None:
    """Return `content` in its declared charset, or None if it is binary."""
    if _is_binary_type(response.content_type):
        return None
    text = content.decode(_get_encoding(response.charset), errors).removeprefix("\ufeff")
    return None if "\0" in text else text


def _transcode_body(response: ResponseHead, content: bytes) -> bytes:
    """Return the text `content` as UTF-8 without a byte order mark."""
    encoding = _get_encoding(response.charset)
    if encoding != "utf-8":
        content = content.decode(encoding).encode()
    return content.removeprefix(codecs.BOM_UTF8)


@lru_cache(256)
def _is_binary_type(media_type: str) -> bool:
    """Servers also send text as `application/octet-stream`, or without a type."""
    return media_type != media_types.OCTET_STREAM and media_types.is_known_binary(media_type)


@lru_cache(256)
def _get_encoding(charset: str | None) -> str:
    """Return the codec of `charset`, or UTF-8 if it names no character encoding."""
    try:
        encoding = codecs.lookup(charset or "utf-8").name
        b"    ".decode(encoding, "replace")
    except LookupError, ValueError:
        return "utf-8"
    return "utf-8" if re.search("escape|punycode|utf-7", encoding) else encoding


def _decode_json(version: Version, kind: media_types.Kind, content: bytes) -> Any:
    try:
        if kind != "json":
            return _decode_json_sequence(content)
        return json_codec.decode_exact(content)
    except json_codec.InvalidJsonError as error:
        reason = get_exception_text(error)
    # Some streaming APIs send JSON lines as `application/json`.
    with suppress(json_codec.InvalidJsonError):
        return _decode_json_sequence(content) or {}
    message = Message(
        "upstream.invalid_json",
        skill=version.name,
        reason=reason,
        excerpt=quote_upstream_text(summarize_error(content[:1000].decode(errors="replace"))),
    )
    raise SkillwayError(Code.INVALID_RESULT, message)


def _decode_json_sequence(content: bytes) -> list[Any]:
    """Decode JSON lines, or RFC 7464's records, which may span lines."""
    records = content.split(b"\x1e" if content.startswith(b"\x1e") else b"\n")
    return [json_codec.decode_exact(record) for record in records if record.strip()]


def _build_binary_result(version: Version, response: ResponseHead, content: bytes) -> Any:
    media_type = response.content_type
    if not _MEDIA_TYPE.fullmatch(media_type):
        media_type = media_types.OCTET_STREAM
    result: dict[str, Any] = {"content_type": media_type, "size_bytes": len(content)}
    file_name = get_file_name(response)
    if file_name:
        result["file_name"] = file_name
    encoded = base64.b64encode(content).decode()
    block_type = media_type.partition("/")[0]
    if block_type in ("image", "audio"):
        return result | {
            CONTENT_KEY: [{"type": block_type, "mimeType": media_type, "data": encoded}]
        }
    uri = f"skillway:///{version.name}/{quote(file_name or 'result', safe='')}"
    resource = {"uri": uri, "mimeType": media_type, "blob": encoded}
    return result | {CONTENT_KEY: [{"type": "resource", "resource": resource}]}


def get_file_name(response: ResponseHead) -> str:
    """Return the name in Content-Disposition, or "". `filename*` overrides `filename`."""
    header = get_header(response, "Content-Disposition")
    if not header:
        return ""
    headers = HeaderMessage()
    headers["Content-Disposition"] = header
    try:
        # `get_params` lists the extended parameters last, and without their asterisk.
        parameters = dict(headers.get_params([], "Content-Disposition"))
        file_name = collapse_rfc2231_value(parameters.get("filename", ""))
    except ValueError:  # The charset or a continuation number is malformed.
        return ""
    return truncate_text(file_name, MAX_FILE_NAME_CHARACTERS).encode(errors="replace").decode()
