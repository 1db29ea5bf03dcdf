"""Decodes an uploaded file, and determines the media type and file name of a body or a part."""

import base64
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from router_svc.backends.parameter_styles import format_text
from router_svc.backends.request_fields import Field, check_header_value
from router_svc.dispatch import NotStartedError
from skillway.errors import Code, format_value, truncate_text
from skillway.manifest import media_types
from skillway.manifest.model import ParameterLocation
from skillway.messages import Message

_SIGNATURES = {
    "image/png": rb"\x89PNG",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"RIFF....WEBP",
    "image/tiff": rb"II\*\x00|MM\x00\*",
    "image/avif": rb"....ftypavif",
    "image/heic": rb"....ftyphei[cx]",
    "audio/wav": rb"RIFF....WAVE",
    "audio/mpeg": rb"ID3|\xff[\xf2\xf3\xfb]",
    "audio/ogg": rb"OggS",
    "audio/flac": rb"fLaC",
    "audio/mp4": rb"....ftypM4A",
    "video/mp4": rb"....ftyp",
    "video/webm": rb"\x1a\x45\xdf\xa3",
    "application/pdf": rb"%PDF-",
    "application/zip": rb"PK\x03\x04",
    "application/gzip": rb"\x1f\x8b",
}


class Metadata(NamedTuple):
    """The arguments that describe a body or a part, and the values that the caller provided."""

    locations: Mapping[str, ParameterLocation] = {}
    values: Mapping[str, Any] = {}

    def select_part(self, part: str | None) -> Metadata:
        locations = {name: item for name, item in self.locations.items() if item.part == part}
        return Metadata(locations, self.values)

    def select_item(self, index: int) -> Metadata:
        """Return the metadata of an array's item. A scalar value applies to every item."""
        values = {name: self.values.get(name) for name in self.locations}
        for name, value in values.items():
            if isinstance(value, list):
                values[name] = value[index] if index < len(value) else None
        return Metadata(self.locations, values)

    def check_item_count(self, item_count: int) -> None:
        """Reject an array of metadata that is longer than `item_count`, the number of parts."""
        for name in self.locations:
            value = self.values.get(name)
            if isinstance(value, list) and len(value) > item_count:
                message = Message(
                    "arguments.surplus_items", name=name, count=len(value), limit=item_count
                )
                raise NotStartedError(Code.INVALID_PARAMETER, message)

    def find_argument(self, location: str) -> str | None:
        names = (name for name, item in self.locations.items() if item.location == location)
        return next(names, None)

    def get_text(self, argument: str | None) -> str | None:
        """Return the value of `argument` for use in a header, or None if it is absent or empty."""
        if argument is None or self.values.get(argument) in (None, ""):
            return None
        text = format_text(self.values[argument])
        check_header_value(argument, text)
        return text

    def get_filename(self) -> str | None:
        """Return the caller's file name as a relative path, without `.` and `..` segments."""
        path = self.get_text(self.find_argument("filename")) or ""
        return (
            "/".join(segment for segment in re.split(r"[/\\]", path) if segment.strip(".")) or None
        )


def decode_file(field: Field) -> bytes | None:
    """Return the bytes of `field`, or None if its value is not a file."""
    if not (field.encoding.file and isinstance(field.value, str)):
        return None
    try:
        # The `base64` command wraps its output.
        return base64.b64decode(field.value.replace("\r", "").replace("\n", ""), validate=True)
    except ValueError:
        if field.encoding.or_text:
            return None
        message = Message("arguments.invalid_base64", name=truncate_text(field.argument))
        raise NotStartedError(Code.INVALID_PARAMETER, message) from None


def select_content_type(
    field: Field, metadata: Metadata, *, content: bytes | None, default: str
) -> str:
    """Return one media type among the types and ranges of `field`, or `default` if it has none.

    The caller's choice takes precedence, then the file name's extension, then the signature of
    `content`, then `default`, and then the first declared type.
    """
    declared_ranges = media_types.split_ranges(field.encoding.content_type or "")
    ranges = declared_ranges or ["*/*"]
    allowed = truncate_text(", ".join(ranges), 300)
    argument = metadata.find_argument("contentType")
    requested_type = metadata.get_text(argument)
    if requested_type:
        content_type = _match_type(requested_type, ranges)
        if content_type:
            return content_type
        message = Message(
            "arguments.invalid_content_type",
            name=argument,
            value=format_value(requested_type),
            allowed=allowed,
        )
        raise NotStartedError(Code.INVALID_PARAMETER, message)
    candidates = (
        media_types.guess_file_type(metadata.get_filename() or ""),
        _detect_type(content) if content and declared_ranges else None,
        default,
        *ranges,
    )
    for candidate in filter(None, candidates):
        content_type = _match_type(candidate, ranges)
        if content_type:
            return content_type
    message = Message(
        "arguments.unknown_content_type",
        name=truncate_text(field.argument),
        argument=argument or "contentType",
        allowed=allowed,
    )
    raise NotStartedError(Code.INVALID_PARAMETER, message)


def get_extension(content_type: str, content: bytes) -> str:
    """Return a file name extension such as `.png`, since servers often check it, or else ""."""
    if media_types.get_essence(content_type) == media_types.OCTET_STREAM:
        return media_types.get_extension(_detect_type(content) or "")
    return media_types.get_extension(content_type)


def _match_type(media_type: str, ranges: Sequence[str]) -> str | None:
    """Return `media_type` as `ranges` spells it, or None if it is not a type that they include."""
    if media_types.is_wildcard(media_type) or not media_types.is_valid_range(media_type):
        return None
    if media_type in ranges:
        return media_type
    for media_range in sorted(ranges, key=media_types.is_wildcard):
        if media_types.is_in_range(media_type, media_range):
            return media_type if media_types.is_wildcard(media_range) else media_range
    return None


def _detect_type(content: bytes) -> str | None:
    types = (name for name, pattern in _SIGNATURES.items() if re.match(pattern, content, re.DOTALL))
    return next(types, None)
