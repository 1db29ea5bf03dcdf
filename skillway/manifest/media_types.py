"""Classifies the media types of bodies, for the importer, the registry and the router."""

import mimetypes
import re
from email.message import EmailMessage
from email.policy import compat32
from functools import cache, lru_cache
from typing import Literal

Kind = Literal[
    "json", "jsonLines", "jsonSequence", "yaml", "xml", "form", "multipart", "text", "binary"
]

JSON = "application/json"
JSON_PATCH = "application/json-patch+json"
FORM = "application/x-www-form-urlencoded"
MULTIPART_FORM = "multipart/form-data"
OCTET_STREAM = "application/octet-stream"

_TOKEN = r"[\w!#$&^.+*-]+"
_MEDIA_RANGE = re.compile(
    rf'{_TOKEN}/{_TOKEN}( *; *({_TOKEN}=([\w!#$&^.+*/:-]+|"[ !#-\[\]-~]*"))?)*', re.ASCII
)
_LIST_ITEM = re.compile(r'(?:[^,"]|"[^"]*")+')
# The first pattern that matches the type without its parameters applies.
_KIND_PATTERNS: dict[Kind, str] = {
    "jsonLines": r".*[/+](x-)?(ndjson|jsonl|json-?lines|ldjson|json-stream|stream\+json)",
    "jsonSequence": r".*[/+]json-seq",
    "json": r".*[/+](x-)?json|application/x-amz-json-[\d.]+",
    "yaml": r".*[/+](x-)?ya?ml",
    "xml": r".*[/+]xml",
    "form": FORM,
    "multipart": r"multipart/.*",
    "text": r"text/.*|application/(x-)?(text|csv|sql|graphql|(java|ecma)script|toml|jwt|jose|sh"
    r"|pem-file|sdp|sparql-.*|n-triples|n-quads)",
}
_BINARY_TYPE = re.compile(
    r"(image|audio|video|font|model)/.*|.*(octet-stream|binary|pdf|zip2?|[/-]tar|proto(buf)?"
    r"|cbor|msgpack|wasm|parquet|msword)|application/vnd\.(ms-|openxmlformats|oasis).*"
)


def get_essence(media_type: str) -> str:
    """Return `media_type` in lower case, without parameters."""
    return media_type.partition(";")[0].strip().lower()


@lru_cache(1024)
def get_kind(media_type: str) -> Kind:
    """Return the syntax of `media_type`. An unknown type is `binary`."""
    essence = get_essence(media_type)
    kinds = (kind for kind, pattern in _KIND_PATTERNS.items() if re.fullmatch(pattern, essence))
    return next(kinds, "binary")


def is_known_binary(media_type: str) -> bool:
    """Return whether `media_type` is known not to be text."""
    return get_kind(media_type) == "binary" and bool(
        _BINARY_TYPE.fullmatch(get_essence(media_type))
    )


def is_merge_patch(media_type: str) -> bool:
    """Return whether null deletes a field in `media_type`, as in RFC 7396."""
    return get_essence(media_type).endswith("merge-patch+json")


def is_valid_range(media_range: str) -> bool:
    return bool(_MEDIA_RANGE.fullmatch(media_range))


def is_wildcard(media_range: str) -> bool:
    return "*" in get_essence(media_range)


@lru_cache(1024)
def get_charset(media_type: str) -> str:
    """Return the `charset` parameter of `media_type` in lower case, or `utf-8` if it names none."""
    header = EmailMessage(compat32)
    header["Content-Type"] = media_type
    charset = header.get_content_charset() or "utf-8"
    try:
        "a".encode(charset)
    except LookupError, ValueError:  # As with `charset=binary`.
        return "utf-8"
    return charset


def split_ranges(media_ranges: str) -> list[str]:
    """Split a comma-separated list such as `image/png, video/*`."""
    return [item.strip() for item in _LIST_ITEM.findall(media_ranges) if item.strip()]


def is_in_range(media_type: str, media_range: str) -> bool:
    """Return whether `media_range` includes `media_type`. Parameters are ignored."""
    essence = get_essence(media_type)
    prefix, wildcard, suffix = get_essence(media_range).replace("*/*", "*").partition("*")
    if wildcard:
        return essence.startswith(prefix) and essence.endswith(suffix)
    return essence == prefix


def get_extension(media_type: str) -> str:
    """Return the usual file name extension of `media_type`, such as `.png`, or else ""."""
    return _load_type_table().guess_extension(get_essence(media_type), strict=False) or ""


def guess_file_type(filename: str) -> str | None:
    media_type, compression = _load_type_table().guess_file_type(filename)
    return None if compression else media_type


@cache
def _load_type_table() -> mimetypes.MimeTypes:
    """Return Python's own table. The module's functions would add the entries of the host."""
    table = mimetypes.MimeTypes()
    table.add_type("audio/wav", ".wav")
    return table
