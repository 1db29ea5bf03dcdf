"""Reads the status, the location and the pagination headers of an upstream's response."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any

from yarl import URL

from router_svc.catalog.snapshot import Version
from router_svc.http_client.messages import ResponseHead
from skillway import json_codec
from skillway.errors import truncate_text
from skillway.manifest.model import get_default_location
from skillway.manifest.names import split_name_words
from skillway.untrusted_text import REDACTED_PLACEHOLDER

MAX_HEADER_CHARACTERS = 2000
MAX_PAGE_ARGUMENTS = 10

type Metadata = dict[str, Any]
type RedactSecrets = Callable[[Version, str], str]

_LOCATION_HEADERS = ("location", "operation-location")
_TOTAL_HEADERS = (
    *("x-total-count", "x-total", "total-count", "total", "x-total-results", "x-total-items"),
    *("x-total-records", "x-wp-total", "x-pagination-total-count", "x-pagination-count"),
)
_CONTINUATION_HEADERS = (
    *("x-has-more", "x-hasmore", "x-next-page", "next-page", "x-next-cursor", "x-next-page-token"),
    *("x-next-token", "next-range", "x-continuation-token", "x-ms-continuation"),
)
_PAGINATION_HEADERS = (
    *("content-range", "x-pagination", "x-page-count", "x-total-pages", "x-wp-totalpages"),
    *("x-pagination-page-count", "x-cursor", *_CONTINUATION_HEADERS),
)
_FALSE_HEADER_VALUES = ("", "0", "false", "null", "none")
_KNOWN_HEADERS = frozenset(("link", *_LOCATION_HEADERS, *_TOTAL_HEADERS, *_PAGINATION_HEADERS))
_PAGINATION_WORDS = {
    *("page", "offset", "skip", "start", "cursor", "after", "limit", "marker"),
    *("next", "continue", "continuation"),
}
_LINK = re.compile(r"<([^<>]*)>([^<]*)")
_NEXT_RELATION = re.compile(r"""(?i);\s*rel\s*=\s*(next\b(?!-)|["'][^"']*\bnext[\s"'])""")
_PREVIOUS_RELATION = re.compile(r"""(?i);\s*rel\s*=\s*["']?prev(ious)?\b(?!-)""")


def get_header(response: ResponseHead, name: str) -> str:
    """Return the header `name` as valid Unicode, or "" if it is absent."""
    return response.headers.get(name, "").encode(errors="replace").decode()


def has_metadata(version: Version, response: ResponseHead) -> bool:
    """Return whether `read_metadata` may find anything. It is false for most responses."""
    return bool(
        response.status != 200
        or version.manifest.output.headers
        or not _KNOWN_HEADERS.isdisjoint(map(str.lower, response.headers))
    )


def read_metadata(
    version: Version,
    arguments: dict[str, Any],
    response: ResponseHead,
    redact_secrets: RedactSecrets,
) -> Metadata:
    """Return the fields for `_gateway`. `arguments` are those of the request."""
    headers = _read_headers(version, response, redact_secrets)
    metadata: Metadata = {} if response.status == 200 else {"status": response.status}
    location = next(filter(None, map(headers.get, _LOCATION_HEADERS)), None)
    if location:
        metadata["location"] = truncate_text(location, MAX_HEADER_CHARACTERS)
    total_count = _parse_total_count(headers)
    if total_count is not None:
        metadata["total_count"] = total_count
    next_page = _read_next_page(version, arguments, headers)
    if next_page:
        metadata["next_page"] = next_page
    other_headers = {
        name: truncate_text(headers[name.lower()], MAX_HEADER_CHARACTERS)
        for name in _list_reported_headers(version)
        if headers.get(name.lower())
    }
    if other_headers:
        metadata["headers"] = other_headers
    return metadata


def build_pagination_advice(
    version: Version, response: ResponseHead, metadata: Metadata, result: Any
) -> str | None:
    """Return how to get the other pages, or None if the response indicates none."""
    if "arguments" in metadata.get("next_page", ()):
        return "There are more pages. Call again, with next_page.arguments added to the arguments."
    if not ("next_page" in metadata or _has_other_pages(response, metadata, result)):
        return None
    names = [
        name
        for name in version.manifest.properties
        if _PAGINATION_WORDS.intersection(split_name_words(name))
    ]
    if names:
        return f"This is one page. For the others, call again and set {' or '.join(names[:3])}."
    return "This is one page, and the skill cannot select another. Narrow the request."


def _has_other_pages(response: ResponseHead, metadata: Metadata, result: Any) -> bool:
    """Return whether a `response` that has no link to a next page is still incomplete."""
    headers = response.headers
    values = [headers[name].lower() for name in _CONTINUATION_HEADERS if name in headers]
    if values:
        return any(value not in _FALSE_HEADER_VALUES for value in values)
    if _PREVIOUS_RELATION.search(headers.get("Link", "")):
        return False
    candidates = result.values() if isinstance(result, dict) else [result]
    item_count = max((len(items) for items in candidates if isinstance(items, list)), default=0)
    total_count: int = metadata.get("total_count", 0)
    return 0 < item_count < total_count


def _read_headers(
    version: Version, response: ResponseHead, redact_secrets: RedactSecrets
) -> dict[str, str]:
    """Return the relevant headers by lower-case name, with repeated headers joined."""
    names = _KNOWN_HEADERS.union(map(str.lower, version.manifest.output.headers))
    values: dict[str, list[str]] = {}
    for name, value in response.headers.items():
        if name.lower() in names:
            values.setdefault(name.lower(), []).append(value.encode(errors="replace").decode())
    return {name: redact_secrets(version, ", ".join(lines)) for name, lines in values.items()}


def _list_reported_headers(version: Version) -> list[str]:
    """Return the manifest's headers and the pagination headers, without those that are parsed."""
    names = {
        name.lower(): name for name in (*_PAGINATION_HEADERS, *version.manifest.output.headers)
    }
    return [name for key, name in names.items() if key not in ("link", "location", *_TOTAL_HEADERS)]


def _parse_total_count(headers: Mapping[str, str]) -> int | None:
    candidates = [headers.get(name, "") for name in _TOTAL_HEADERS]
    content_range = headers.get("content-range", "")
    if not content_range.startswith("bytes"):
        candidates.append(content_range.partition("/")[2])
    return next((int(text) for text in candidates if re.fullmatch("[0-9]{1,18}", text)), None)


def _read_next_page(
    version: Version, arguments: dict[str, Any], headers: Mapping[str, str]
) -> Metadata:
    """Return the URL of the next page, and the arguments that a call for it must change."""
    links = _LINK.findall(headers.get("link", ""))
    url = next((url for url, parameters in links if _NEXT_RELATION.search(parameters)), None)
    next_page: Metadata = {}
    query: dict[str, list[str]] = {}
    if url:
        next_page["url"] = truncate_text(url, MAX_HEADER_CHARACTERS)
        if len(url) <= MAX_HEADER_CHARACTERS:
            with suppress(ValueError):
                parameters = URL(url).query
                query = {name: parameters.getall(name) for name in parameters}
    elif re.fullmatch("[0-9]{1,9}", headers.get("x-next-page", "")):
        query = {"page": [headers["x-next-page"]]}
    changes = dict(_iter_changed_arguments(version, arguments, query))
    if 0 < len(changes) <= MAX_PAGE_ARGUMENTS:
        next_page = {"arguments": changes, **next_page}
    return next_page


def _iter_changed_arguments(
    version: Version, arguments: dict[str, Any], query: Mapping[str, list[str]]
) -> Iterator[tuple[str, Any]]:
    """Yield each query argument whose value in `query` differs from that in `arguments`."""
    endpoint = version.endpoint
    assert endpoint
    manifest = version.manifest
    for name in manifest.properties if manifest.declares_arguments else query:
        location = endpoint.arguments.get(name)
        request_part = location.location if location else get_default_location(endpoint.method)
        texts = query.get((location and location.name) or name, ())
        if request_part != "query" or name in manifest.bindings or len(texts) != 1:
            continue
        value = _parse_query_value(version, name, texts[0])
        if value is not None and value != arguments.get(name):
            yield name, value


def _parse_query_value(version: Version, name: str, text: str) -> Any:
    """Return `text` as the scalar that the argument `name` accepts, or None if there is none."""
    if REDACTED_PLACEHOLDER in text:
        return None
    candidates: list[Any] = [text]
    with suppress(json_codec.InvalidJsonError):
        value = json_codec.decode(text.encode())
        if isinstance(value, int | float) and json_codec.encode(value).decode() == text:
            candidates.insert(0, value)
    return next((value for value in candidates if version.is_valid_argument(name, value)), None)
