"""Checks tool definitions and replies against the providers' SDK types and documented rules."""

import collections.abc
import functools
import re
import types
import typing

import jsonschema_rs
import mcp_types
import msgspec
import typing_extensions
from anthropic.types import ToolParam, ToolResultBlockParam
from google.genai import types as gemini_types
from mcp.shared.inbound import find_invalid_x_mcp_header
from openai.types.chat import ChatCompletionFunctionToolParam, ChatCompletionMessageParam
from openai.types.responses import FunctionToolParam
from openai.types.responses.response_input_item_param import FunctionCallOutput

from skillway.manifest.references import resolve_local_reference

TOOL_FORMATS = (
    "openai",
    "openai&strict=true",
    "openai-responses",
    "openai-responses&strict=true",
    "anthropic",
    "anthropic&strict=true",
    "gemini",
    "mcp",
)
"""Each is a value of `format` for `GET /v1/tools`, with any further query parameter."""

MAX_DEFINITION_BYTES = 160 * 1024
SCHEMA_KEYS = ("parameters", "input_schema", "parametersJsonSchema", "inputSchema")
STRUCTURE_KEYWORDS = {
    *("type", "description", "enum", "items", "properties", "required", "anyOf"),
    *("additionalProperties", "format", "pattern", "minItems"),
}
OPENAI_BOUND_KEYWORDS = {
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
    *("maxItems", "minLength", "maxLength"),
}
STRICT_FORMATS = {
    *("date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid")
}
_TOOL_TYPES = {
    "openai": ChatCompletionFunctionToolParam,
    "openai-responses": FunctionToolParam,
    "anthropic": ToolParam,
}
_REPLY_TYPES = {
    "openai": ChatCompletionMessageParam,
    "openai-responses": FunctionCallOutput,
    "anthropic": ToolResultBlockParam,
}
_META_VALIDATOR = jsonschema_rs.Draft202012Validator(
    {"$ref": "https://json-schema.org/draft/2020-12/schema"}, offline=True
)


def assert_valid_tools(tool_format, tools):
    """Check `tools`, a whole listing, and return its function definitions."""
    if tool_format == "gemini":
        gemini_types.GenerateContentConfig(tools=tools)
        tools = [function for tool in tools for function in tool["functionDeclarations"]]
    for tool in tools:
        assert_valid_tool(tool_format, tool)
    functions = [tool.get("function", tool) for tool in tools]
    assert len({function["name"] for function in functions}) == len(functions)
    if tool_format.startswith("anthropic"):
        _assert_within_anthropic_request_limits(functions)
    return functions


def assert_valid_tool(tool_format, tool):
    provider = tool_format.partition("&")[0]
    if provider == "gemini":
        gemini_types.FunctionDeclaration.model_validate(tool)
    elif provider == "mcp":
        mcp_types.Tool.model_validate(tool)
        assert find_invalid_x_mcp_header(tool["inputSchema"]) is None
    else:
        assert matches_type(tool, _TOOL_TYPES[provider])
    function = tool.get("function", tool)
    assert re.fullmatch(r"[A-Za-z_][A-Za-z0-9_-]{0,63}", function["name"])
    assert 0 < len(function["description"]) <= 1024
    assert len(msgspec.json.encode(tool)) <= MAX_DEFINITION_BYTES
    schema = get_input_schema(tool)
    _assert_portable_schema(msgspec.json.encode(schema))
    if function.get("strict"):
        _assert_strict_schema(provider, schema)
    if provider == "gemini":
        for subschema, depth in walk_schema(schema):
            assert depth < 32
            assert "$ref" not in subschema
            assert set(subschema.get("required", ())) <= set(subschema.get("properties", ()))


def assert_valid_reply(provider, reply):
    if provider == "gemini":
        gemini_types.Part.model_validate(reply)
    else:
        assert matches_type(reply, _REPLY_TYPES[provider])


def get_input_schema(tool):
    function = tool.get("function", tool)
    [schema] = (function[key] for key in SCHEMA_KEYS if key in function)
    return schema


def matches_type(value, annotation):
    """Return whether `value` has the SDK type `annotation`. An unknown key is a mismatch.

    Pydantic is not used, because it ignores unknown keys and validates an `Iterable` lazily.
    """
    origin = typing.get_origin(annotation)
    arguments = typing.get_args(annotation)
    if typing_extensions.is_typeddict(annotation):
        field_types, required_keys = _get_fields(annotation)
        return (
            isinstance(value, dict)
            and required_keys <= value.keys() <= field_types.keys()
            and all(matches_type(item, field_types[key]) for key, item in value.items())
        )
    if origin in (typing.Union, types.UnionType):
        return any(matches_type(value, member) for member in arguments)
    if origin is typing.Literal:
        return value in arguments
    if origin is dict:
        return isinstance(value, dict) and all(
            matches_type(item, arguments[1]) for item in value.values()
        )
    if origin in (list, collections.abc.Iterable, collections.abc.Sequence):
        return isinstance(value, list) and all(matches_type(item, arguments[0]) for item in value)
    return isinstance(value, origin or annotation)


def walk_schema(schema, depth=0):
    """Yield `schema` and each nested schema that is an object, with its depth."""
    if not isinstance(schema, dict):
        return
    yield schema, depth
    for keyword, value in schema.items():
        children = []
        if keyword in ("properties", "patternProperties", "$defs", "dependentSchemas"):
            children = value.values()
        elif keyword in ("anyOf", "oneOf", "allOf", "prefixItems"):
            children = value
        elif keyword in ("items", "contains", "not", "if", "then", "else", "propertyNames") or (
            keyword in ("additionalProperties", "unevaluatedProperties")
        ):
            children = [value]
        for child in children:
            yield from walk_schema(child, depth + 1)


@functools.cache
def _get_fields(typed_dict):
    hints = typing.get_type_hints(typed_dict, include_extras=True)
    required_keys = {key for key in hints if typing.get_origin(hints[key]) is typing.Required}
    return typing.get_type_hints(typed_dict), required_keys


@functools.lru_cache(4096)  # Most formats share one schema.
def _assert_portable_schema(encoded_schema):
    schema = msgspec.json.decode(encoded_schema)
    _META_VALIDATOR.validate(schema)
    assert schema["type"] == "object"
    assert not schema.keys() & {"anyOf", "oneOf", "allOf", "not", "enum", "const", "$ref"}
    for subschema, _ in walk_schema(schema):
        assert not subschema.keys() & {"$id", "$dynamicRef", "definitions", "dependencies"}
        assert "items" in subschema or "array" not in subschema.get("type", "")
        if "$ref" in subschema:
            assert isinstance(resolve_local_reference(schema, subschema["$ref"]), dict)
        for name, child in subschema.get("properties", {}).items():
            assert re.fullmatch(r"[a-zA-Z0-9_.-]{1,64}", name)
            assert isinstance(child, dict)
        for pattern in (subschema.get("pattern", ""), *subschema.get("patternProperties", ())):
            re.compile(pattern)  # OpenAI compiles it with Python.


def _assert_strict_schema(provider, schema):
    is_anthropic = provider == "anthropic"
    keywords = STRUCTURE_KEYWORDS if is_anthropic else STRUCTURE_KEYWORDS | OPENAI_BOUND_KEYWORDS
    formats = STRICT_FORMATS | {"uri"} if is_anthropic else STRICT_FORMATS
    names = []
    enum_values = []
    for subschema, _ in walk_schema(schema):
        assert subschema.keys() <= keywords
        assert ("type" in subschema) != ("anyOf" in subschema)
        assert subschema.get("format", "date") in formats
        if "object" in subschema.get("type", ""):
            assert subschema["additionalProperties"] is False
            assert is_anthropic or subschema["required"] == list(subschema["properties"])
        if is_anthropic:
            assert subschema.get("minItems", 0) <= 1
        texts = [value for value in subschema.get("enum", ()) if isinstance(value, str)]
        assert len(texts) <= 250 or len("".join(texts)) <= 15_000
        assert not re.search('["\n]', "".join(texts))
        names += subschema.get("properties", ())
        enum_values += subschema.get("enum", ())
    assert not any(isinstance(value, dict | list) for value in enum_values)
    assert len(names) <= 5000
    assert len(enum_values) <= 1000
    assert sum(len(text) for text in (*names, *enum_values) if isinstance(text, str)) <= 120_000
    assert _count_nesting_levels(schema) <= 10


def _count_nesting_levels(schema):
    children = [*schema.get("properties", {}).values(), *filter(None, [schema.get("items")])]
    levels = [1 + _count_nesting_levels(child) for child in children]
    return max([*levels, *map(_count_nesting_levels, schema.get("anyOf", ()))], default=0)


def _assert_within_anthropic_request_limits(functions):
    schemas = [function["input_schema"] for function in functions if function.get("strict")]
    subschemas = [subschema for schema in schemas for subschema, _ in walk_schema(schema)]
    optional_count = sum(
        len(subschema.get("properties", ())) - len(subschema.get("required", ()))
        for subschema in subschemas
    )
    union_count = sum(
        "anyOf" in subschema or isinstance(subschema["type"], list) for subschema in subschemas
    )
    assert len(schemas) <= 20
    assert optional_count <= 24
    assert union_count <= 16
