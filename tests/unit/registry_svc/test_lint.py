"""Lint errors that reject a manifest, and the default effect."""

import json

import pytest

from registry_svc.admission.lint import lint_manifest
from tests.support.stack import make_input_schema, make_manifest


def lint_fields(**fields):
    return lint_manifest(json.dumps(make_manifest(**fields)).encode())


def make_endpoint_fields(url, **endpoint_fields):
    return {"endpoint": {"url": url, **endpoint_fields}, "inputSchema": make_input_schema("id")}


def make_example_fields(**values):
    example = {"text": "weather in Oslo", "arguments": values}
    return {"intent": {"examples": [example]}, "inputSchema": make_input_schema("city")}


@pytest.mark.parametrize(
    ("fields", "expected_message"),
    [
        ({"skilName": "x"}, "skilName is not a known key (did you mean skillName?)"),
        (make_example_fields(city="Rome"), 'city is "Rome", which is not a substring of text'),
        (make_example_fields(citty="Oslo"), "properties (did you mean city?)"),
        (make_example_fields(city=1.5), "city is 1.5; it must be a string; quote the value"),
        (
            make_example_fields(city="Oslo") | {"bindings": {"city": "caller.tier"}},
            "bound to the caller",
        ),
        ({"examples": ["hi"]}, "examples is not a known key (expected under intent)"),
        ({"policy": {"efect": "read"}}, "policy.efect is not a known key (did you mean effect?)"),
        ({"policy": {"effect": "safe"}}, "it must be one of destructive, read, write"),
        ({"policy": {"rateLimit": 0}}, "policy.rateLimit is 0; the minimum is 0.001"),
        ({"output": {"select": "a..b"}}, "output.select is not JMESPath"),
        ({"output": {"untrusted": ["a[0].b"]}}, "output.untrusted[0] must be a path"),
        ({"policy": {"cacheAfterTokens": 5}}, "policy.cacheAfterTokens requires cacheSeconds"),
        ({"policy": {"confirm": False}}, "policy.confirm can be false only"),
        ({"policy": {"cacheSeconds": 5}}, "policy.cacheSeconds is allowed only"),
        (
            {"intent": {"keywords": ["a", 404]}},
            "intent.keywords[1] is 404; it must be a string; quote",
        ),
        (
            {"intent": {"extract": {"id": "("}}, **make_endpoint_fields("http://a/")},
            "intent.extract.id is not an RE2",
        ),
        ({"name": "a b"}, 'skillName is "a b"'),
        ({"name": ".."}, 'skillName is ".."'),
        ({"name": "a\n"}, 'skillName is "a\\n"'),
        ({"name": "a" * 129}, "skillName has 129 characters; the maximum is 128"),
        ({"version": 1.1}, "version was read as a number"),
        ({"version": "v1"}, 'version is "v1"; use semver'),
        ({"description": " "}, "description is empty"),
        ({"description": "x" * 2**20}, "the maximum is 1048576"),
        ({"inputSchema": {"type": "array"}}, "inputSchema.type must be object"),
        (
            {"inputSchema": make_input_schema(a={"type": "strin"})},
            'inputSchema.properties.a.type is "strin"',
        ),
        ({"inputSchema": make_input_schema(a={"pattern": "(?=a)"})}, "without look-around"),
        (
            {"outputSchema": {"$ref": "other.json"}},
            "outputSchema has a reference that does not resolve",
        ),
        (
            {"bindings": {"Id": "caller.subject"}, **make_endpoint_fields("http://a/")},
            "(did you mean id?)",
        ),
        (
            {"bindings": {"id": "context.user"}, **make_endpoint_fields("http://a/")},
            'bindings.id is "context.user"',
        ),
        (make_endpoint_fields("/orders"), "endpoint.url must start with http"),
        (make_endpoint_fields("file:///notes.txt"), "endpoint.url must start with http"),
        (make_endpoint_fields("http://a/", upstream="a"), "endpoint.url must be a path"),
        (make_endpoint_fields("/a/%2e%2e/b", upstream="a"), "must not contain . or .."),
        (make_endpoint_fields("http://{id}/a"), "must not take its host from an argument"),
        (make_endpoint_fields("http://a:b@c/"), "must not contain a credential"),
        (make_endpoint_fields("http://a:port/"), "is not a URL"),
        (
            make_endpoint_fields("http://a/{ids}"),
            "uses {ids}, which inputSchema does not require (did you mean id?)",
        ),
    ],
    ids=lambda value: value[:40] if isinstance(value, str) else "",
)
def test_invalid_manifest_error_names_field(fields, expected_message):
    report = lint_fields(**fields)
    assert report.manifest is None
    assert expected_message in "\n".join(map(str, report.errors))


def test_all_structural_errors_are_reported_together():
    report = lint_manifest(b'{"version": "1.0.0", "owner": 3}')
    assert {error.field for error in report.errors} == {
        "owner",
        "skillName",
        "description",
        "inputSchema",
    }


@pytest.mark.parametrize(
    ("method", "policy", "expected"),
    [
        ("GET", {}, "read"),
        ("POST", {}, "destructive"),
        ("POST", {"authScope": "a.read"}, "read"),
        ("DELETE", {"authScope": "a.read"}, "destructive"),
        (None, {"authScope": "a.read"}, "read"),
        (None, {}, "destructive"),
        ("GET", {"effect": "write"}, "write"),
    ],
)
def test_effect_defaults_to_destructive_unless_method_or_scope_is_read(method, policy, expected):
    endpoint = make_endpoint_fields("http://a/", method=method) if method else {}
    assert lint_fields(policy=policy, **endpoint).manifest.effect == expected


def lint_sensitive_path(path):
    return lint_fields(inputSchema=make_input_schema("card_id"), policy={"sensitive": [path]})


def test_misspelled_sensitive_path_is_rejected_with_suggestion():
    assert "did you mean card_id" in str(lint_sensitive_path("cardId").errors[0])


@pytest.mark.parametrize("path", ["card_id", "result.cardId", "iban", "@"])
def test_sensitive_path_without_misspelling_is_accepted(path):
    assert not lint_sensitive_path(path).errors
