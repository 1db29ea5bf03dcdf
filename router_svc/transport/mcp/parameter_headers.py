"""Checks a call's `Mcp-Param-*` headers against the arguments that its tool marks for them."""

import re
from contextlib import suppress
from functools import reduce
from operator import getitem
from weakref import WeakKeyDictionary

from router_svc.application.skill_catalog import resolve_version
from router_svc.catalog.snapshot import Version
from router_svc.catalog.tool_definitions import get_tool_definition
from router_svc.pipeline.context import RequestContext
from router_svc.transport.mcp.protocol import make_header_error, read_encoded_header
from router_svc.transport.mcp.requests import McpRequest
from router_svc.transport.result_encoder import JsonObject
from skillway import json_codec
from skillway.errors import SkillwayError
from skillway_common.mcp import headers

_INTEGRAL_DECIMAL = re.compile(r"(-?[0-9]+)\.0+")
_parameter_cache: WeakKeyDictionary[Version, headers.HeaderParameters] = WeakKeyDictionary()


def check_parameter_headers(
    request: McpRequest, context: RequestContext, tool_name: str, arguments: JsonObject
) -> None:
    """Raise HEADER_MISMATCH unless each marked argument and its header agree or are both absent."""
    catalog = context.snapshot.catalog
    name = catalog.resolve_alias(tool_name)
    skill = catalog.skills.get(name.partition("@")[0])
    if not (skill and any(map(_get_header_parameters, skill.versions.values()))):
        return
    try:
        parameters = _get_header_parameters(resolve_version(context, name))
    except SkillwayError:
        return  # The pipeline rejects the call, without disclosing its schema.
    expected_headers = headers.build_parameter_headers(parameters, arguments)
    for suffix, path in parameters.items():
        header_name = headers.PARAMETER_HEADER_PREFIX + suffix
        actual = read_encoded_header(request.http, header_name)
        expected = expected_headers.get(header_name)
        if actual is None:
            # A client cannot know the headers of a tool that is not in its listing.
            is_valid = expected is None or request.get_listing().find_alias(name) != tool_name
        else:
            is_valid = expected is not None and headers.decode_header_value(expected) == (
                actual if _is_string_argument(arguments, path) else _normalize_integer(actual)
            )
        if not is_valid:
            raise make_header_error(header_name)


def _get_header_parameters(version: Version) -> headers.HeaderParameters:
    """Return the marked arguments of the listed schema, whose keys may be aliases."""
    parameters = _parameter_cache.get(version)
    if parameters is None:
        parameters = {}
        if headers.HEADER_KEYWORD.encode() in json_codec.encode(version.public_schema):
            encoded = get_tool_definition(version.name, version, "mcp-2026-07-28")
            input_schema = json_codec.decode(bytes(encoded))["inputSchema"]
            with suppress(ValueError):  # A client sends no header for an invalid annotation.
                parameters = headers.find_header_parameters(input_schema)
        _parameter_cache[version] = parameters
    return parameters


def _is_string_argument(arguments: JsonObject, path: headers.PropertyPath) -> bool:
    return isinstance(reduce(getitem, path, arguments), str)


def _normalize_integer(text: str) -> str:
    """Return "42" for "42.0", since integers are compared by value."""
    match = _INTEGRAL_DECIMAL.fullmatch(text)
    return match[1] if match else text
