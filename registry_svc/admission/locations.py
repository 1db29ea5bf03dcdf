"""Checks the locations and encodings of an endpoint's arguments."""

from collections.abc import Iterator

from skillway.errors import Problem, format_value, truncate_text
from skillway.manifest import media_types
from skillway.manifest.model import (
    HEADER_NAME,
    METADATA_LOCATIONS,
    RESERVED_HEADER,
    RESERVED_PART_HEADER,
    Encoding,
    Endpoint,
    Manifest,
    ParameterLocation,
    get_default_location,
)

_RESERVED_HEADERS = {"header": RESERVED_HEADER, "partHeader": RESERVED_PART_HEADER}


def check_locations(manifest: Manifest) -> Iterator[Problem]:
    endpoint = manifest.endpoint
    if endpoint is None:
        return
    default_location: str = get_default_location(endpoint.method)
    locations = {
        name: default_location for name in manifest.properties if f"{{{name}}}" not in endpoint.url
    }
    locations |= {name: location.location for name, location in endpoint.arguments.items()}
    query_count = sum(location in ("query", "querystring") for location in locations.values())
    for name, location in endpoint.arguments.items():
        messages = [*_check_location(name, location, endpoint), *_check_encoding(location)]
        if name not in manifest.properties:
            messages.insert(0, "is not among inputSchema's properties")
        if location.location == "querystring" and (query_count > 1 or "?" in endpoint.url):
            messages.append("is the entire query string, so no other query parameter is allowed")
        yield from (Problem(("endpoint", "arguments", name), message) for message in messages)


def _check_location(name: str, location: ParameterLocation, endpoint: Endpoint) -> Iterator[str]:
    wire_name = location.name or name
    reserved_header = _RESERVED_HEADERS.get(location.location)
    if reserved_header and (
        reserved_header.fullmatch(wire_name) or not HEADER_NAME.fullmatch(wire_name)
    ):
        yield f"cannot be sent as the header {truncate_text(wire_name)}"
    if location.style == "cookie" and location.location != "cookie":
        yield "has `style: cookie`, which requires `in: cookie`"
    if location.multi_segment and name not in endpoint.slashes_in:
        yield "has `multiSegment`, which requires that `slashesIn` lists it"
    if location.part and location.location not in METADATA_LOCATIONS:
        yield f"has `part`, which requires that `in` is one of {', '.join(METADATA_LOCATIONS)}"


def _check_encoding(encoding: Encoding) -> Iterator[str]:
    for media_range in media_types.split_ranges(encoding.content_type or ""):
        if not media_types.is_valid_range(media_range):
            yield f"has {format_value(media_range)} in `contentType`, which is not a media type"
    for name, value in encoding.headers.items():
        is_allowed = HEADER_NAME.fullmatch(name) and not RESERVED_PART_HEADER.fullmatch(name)
        if not (is_allowed and value.isprintable()):
            yield f"cannot have the part header {format_value(name)}: {format_value(value)}"
    for part in encoding.parts:
        yield from _check_encoding(part)
