"""Tests of the headers that mirror an MCP tool's name and arguments."""

import pytest

from skillway_common.mcp import headers

REGION = {"type": "string", "x-mcp-header": "Region"}
ENCODINGS = [
    ("us west", "us west"),
    ("", ""),
    ("Hello, 世界", "=?base64?SGVsbG8sIOS4lueVjA==?="),
    (" padded ", "=?base64?IHBhZGRlZCA=?="),
    ("line1\nline2", "=?base64?bGluZTEKbGluZTI=?="),
    ("=?base64?literal?=", "=?base64?PT9iYXNlNjQ/bGl0ZXJhbD89?="),
]


@pytest.mark.parametrize(("text", "encoded"), ENCODINGS)
def test_header_value_is_encoded(text, encoded):
    assert headers.encode_header_value(text) == encoded


@pytest.mark.parametrize(("text", "encoded"), ENCODINGS)
def test_header_value_is_decoded(text, encoded):
    assert headers.decode_header_value(encoded) == text


@pytest.mark.parametrize(
    ("value", "expected"), [(True, "true"), (-7, "-7"), (42.0, "42"), ("a", "a"), (None, None)]
)
def test_nested_argument_is_mirrored(value, expected):
    parameters = headers.find_header_parameters(
        {"properties": {"a": {"properties": {"b": REGION}}}}
    )
    built = headers.build_parameter_headers(parameters, {"a": {"b": value}})
    assert built.get("Mcp-Param-Region") == expected


def test_annotation_name_in_data_or_as_property_is_not_an_annotation():
    schema = {"properties": {"x-mcp-header": {"default": {"x-mcp-header": ""}}}}
    assert headers.find_header_parameters(schema) == {}


@pytest.mark.parametrize(
    "schema",
    [
        REGION,
        {"properties": {"a": REGION | {"x-mcp-header": ""}}},
        {"properties": {"a": REGION | {"x-mcp-header": "A\r\nB"}}},
        {"properties": {"a": REGION | {"type": "number"}}},
        {"properties": {"a": REGION, "b": REGION | {"x-mcp-header": "REGION"}}},
        {"properties": {"a": {"items": REGION}}},
        {"allOf": [{"properties": {"a": REGION}}]},
        {"$defs": {"a": REGION}},
    ],
)
def test_invalid_annotation_is_rejected(schema):
    with pytest.raises(ValueError, match="x-mcp-header"):
        headers.find_header_parameters(schema)
