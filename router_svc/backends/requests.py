"""Builds the HTTP request for a call, escaping arguments so that they cannot alter its syntax."""

import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import parse_qsl, quote, unquote

from yarl import URL

from router_svc.backends import parameter_styles, request_bodies
from router_svc.backends.request_fields import (
    Field,
    check_header_value,
    encode_pairs,
    serialize_content,
)
from router_svc.config import Upstream
from router_svc.dispatch import NotStartedError
from router_svc.http_client.egress import make_not_allowed_error
from router_svc.http_client.messages import Request
from skillway.errors import Code, format_value, truncate_text
from skillway.manifest.model import (
    METADATA_LOCATIONS,
    URL_VARIABLE,
    Endpoint,
    ParameterLocation,
    get_default_location,
)
from skillway.messages import Message
from skillway_common.api_keys import matches_any_pattern
from skillway_common.outbound import EgressPolicy

_URL_SYNTAX = "/:?&=%@+,;$!*'()[]{}"
# Visible ASCII without `"`, `;` and `\`. `style: cookie` applies no escaping, so it is checked.
_COOKIE_PAIR = re.compile(r"[!#-:<-\[\]-~]+")
_PLAIN_SEGMENT = re.compile(r"[\w-]+", re.ASCII)

_PATH = ParameterLocation("path")
_QUERY = ParameterLocation("query")
_BODY = ParameterLocation("body")
_LOCATION_GROUPS = {"wholeBody": "body"} | dict.fromkeys(METADATA_LOCATIONS, "metadata")


@dataclass(frozen=True)
class UrlResolver:
    upstreams: Mapping[str, Upstream]
    egress: EgressPolicy

    def build_template(self, skill: str, url: str, upstream_name: str | None) -> list[str]:
        """Resolve `url`, and split it into alternating encoded literals and variable names."""
        if upstream_name:
            upstream = self.upstreams.get(upstream_name)
            if upstream is None or not (
                upstream.skills is None or matches_any_pattern(upstream.skills, skill)
            ):
                raise make_not_allowed_error(
                    Message("egress.unknown_upstream", upstream=upstream_name, skill=skill)
                )
            url = f"{upstream.base_url.rstrip('/')}/{url.lstrip('/')}"
        elif not self.egress.is_url_allowed(url):
            raise make_not_allowed_error(Message("egress.url_not_allowed", skill=skill))
        url_parts = URL_VARIABLE.split(url)
        url_parts[::2] = (quote(text, _URL_SYNTAX) for text in url_parts[::2])
        return url_parts


def build_request(url_parts: list[str], endpoint: Endpoint, arguments: dict[str, Any]) -> Request:
    """Build the request for `endpoint` from its template `url_parts` and `arguments`.

    An argument with no declared location that the URL does not use goes in the query or the body,
    depending on the method.
    """
    url = url_parts[0]
    remaining_arguments = dict(arguments)
    locations = endpoint.arguments
    for name, literal in zip(url_parts[1::2], url_parts[2::2], strict=True):
        field = Field(name, locations.get(name, _PATH), arguments[name])
        if "?" in url:
            url += _format_inline(field) + literal
        else:
            url += _format_path_argument(field, endpoint) + literal
        remaining_arguments.pop(name, None)

    default_location = _QUERY if get_default_location(endpoint.method) == "query" else _BODY
    fields_by_location: dict[str, list[Field]] = defaultdict(list)
    for name, value in remaining_arguments.items():
        location = locations.get(name, default_location)
        location_name = _LOCATION_GROUPS.get(location.location, location.location)
        if value is not None or location_name == "body":
            fields_by_location[location_name].append(Field(name, location, value))
    if "querystring" in fields_by_location and "query" in fields_by_location:
        message = Message(
            "arguments.not_settable", name=truncate_text(fields_by_location["query"][0].argument)
        )
        raise NotStartedError(Code.INVALID_PARAMETER, message)
    if "query" in fields_by_location:
        fixed_parameters = dict(parse_qsl(url.partition("?")[2], True)) if "?" in url else {}
        query = "&".join(encode_pairs(fields_by_location["query"], fixed_parameters))
        if query:
            url += ("&" if "?" in url else "?") + query
    for field in fields_by_location.get("querystring", ()):
        url += "?" + _format_inline(field)
    headers = (
        _build_headers(fields_by_location["header"], fields_by_location["cookie"])
        if locations
        else {}
    )
    body = None
    has_default_body = default_location is _BODY or endpoint.requires_body
    if "body" in fields_by_location or (has_default_body and _is_body_required(endpoint)):
        body, headers["Content-Type"] = request_bodies.encode_body(
            endpoint, fields_by_location["body"], fields_by_location.get("metadata", ())
        )
    return Request(URL(url, encoded=True), headers, body)


def _format_inline(field: Field) -> str:
    return parameter_styles.format_inline(field.name, serialize_content(field), field.encoding)


def _format_path_argument(field: Field, endpoint: Endpoint) -> str:
    """Return the encoded value of `field`. Reject a value that could select another route."""
    if (
        field.encoding is _PATH
        and isinstance(field.value, str)
        and _PLAIN_SEGMENT.fullmatch(field.value)
    ):
        return field.value
    is_multi_segment = endpoint.arguments.get(field.argument, _PATH).multi_segment
    value = serialize_content(field)
    if is_multi_segment and isinstance(value, list):
        value = "/".join(map(parameter_styles.format_text, value))
    encoded_value = parameter_styles.format_path_value(field.name, value, field.encoding)
    # Many servers decode %2F before they route, which turns it into a path separator.
    segments = unquote(encoded_value).replace("\\", "/").split("/")
    # Servlet containers remove a segment's `;` parameters before they resolve dot segments.
    has_dot_segment = any(segment.partition(";")[0] in (".", "..") for segment in segments)
    if not encoded_value or has_dot_segment or (is_multi_segment and "" in segments[:-1]):
        message = Message(
            "arguments.invalid_path_segment", name=field.argument, value=format_value(field.value)
        )
        raise NotStartedError(Code.INVALID_PARAMETER, message)
    if len(segments) > 1 and field.argument not in endpoint.slashes_in:
        message = Message(
            "arguments.slash_in_path", name=field.argument, value=format_value(field.value)
        )
        raise NotStartedError(Code.INVALID_PARAMETER, message)
    return encoded_value.replace("%2F", "/") if is_multi_segment else encoded_value


def _is_body_required(endpoint: Endpoint) -> bool:
    has_whole_body_argument = any(
        location.location == "wholeBody" for location in endpoint.arguments.values()
    )
    return not (has_whole_body_argument or endpoint.content_type == "none")


def _build_headers(fields: list[Field], cookie_fields: list[Field]) -> dict[str, str]:
    headers = {}
    cookies = encode_pairs(cookie_fields)
    for cookie in cookies:
        if not _COOKIE_PAIR.fullmatch(cookie):
            name = truncate_text(cookie.partition("=")[0])
            message = Message("arguments.invalid_cookie", name=name)
            raise NotStartedError(Code.INVALID_PARAMETER, message)
    for field in fields:
        headers[field.name] = parameter_styles.format_inline(
            field.name, serialize_content(field), field.encoding, parameter_styles.format_text
        )
        is_tab_delimited = field.encoding.style == "tabDelimited"
        check_header_value(
            field.argument,
            headers[field.name].replace("\t", " ") if is_tab_delimited else headers[field.name],
        )
    return headers | ({"Cookie": "; ".join(cookies)} if cookies else {})
