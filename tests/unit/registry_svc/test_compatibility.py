"""Compatibility verdicts for changes between two versions of a manifest."""

import msgspec
import pytest

from registry_svc.admission.compatibility import (
    BLOCKING_VERDICTS,
    compare_manifests,
    get_overall_verdict,
)
from skillway.manifest.model import Manifest
from tests.support.stack import make_input_schema, make_manifest

STRING = {"type": "string"}
INTEGER = {"type": "integer"}
NUMBER = {"type": "number"}
CLOSED = {"additionalProperties": False}


def diff_manifest_fields(old_fields, new_fields):
    old_manifest = msgspec.convert(make_manifest(**old_fields), Manifest)
    new_manifest = msgspec.convert(make_manifest(**new_fields), Manifest)
    return compare_manifests(old_manifest, new_manifest)


def diff_schemas(old_schema, new_schema, field="inputSchema"):
    return diff_manifest_fields({field: old_schema}, {field: new_schema})


def make_tree_schema(value, **properties):
    node = make_input_schema(
        value=value, children={"type": "array", "items": {"$ref": "#/$defs/Node"}}, **properties
    )
    return make_input_schema(root={"$ref": "#/$defs/Node"}) | {"$defs": {"Node": node}}


def make_nullable_schema(schema):
    return make_input_schema(a={"anyOf": [schema, {"type": "null"}]})


@pytest.mark.parametrize(
    ("old", "new", "expected", "path"),
    [
        (
            make_input_schema("a"),
            make_input_schema("a", a=STRING | {"description": "A"}),
            "identical",
            None,
        ),
        ({}, {"type": "object"}, "identical", None),
        (make_input_schema("a"), make_input_schema("a", b=STRING), "additive", "b"),
        (
            make_input_schema("a") | CLOSED,
            make_input_schema("a", b=STRING) | CLOSED,
            "additive",
            "b",
        ),
        ({"type": "object"}, {"allOf": [make_input_schema(b=STRING)]}, "additive", "b"),
        (make_tree_schema(STRING), make_tree_schema(STRING, b=STRING), "additive", "root.b"),
        (make_input_schema("a"), make_input_schema(a=STRING), "widening", "a"),
        (make_tree_schema(INTEGER), make_tree_schema(NUMBER), "widening", "root.value"),
        (
            make_input_schema(a=STRING),
            make_input_schema(a={"type": ["string", "array"]}),
            "widening",
            "a",
        ),
        (
            make_input_schema(a=STRING),
            make_input_schema(a={"type": "array", "items": STRING}),
            "breaking",
            "a",
        ),
        (make_input_schema("a"), make_input_schema("a", "b"), "breaking", "b"),
        (make_input_schema("a") | CLOSED, make_input_schema("a", "b") | CLOSED, "breaking", "b"),
        (make_input_schema("a", b=STRING), make_input_schema("a"), "breaking", "b"),
        (make_tree_schema(STRING, b=STRING), make_tree_schema(STRING), "breaking", "root.b"),
        (make_tree_schema(NUMBER), make_tree_schema(INTEGER), "breaking", "root.value"),
        (
            make_nullable_schema(make_input_schema(b=NUMBER)),
            make_nullable_schema(make_input_schema(b=INTEGER)),
            "breaking",
            "a.b",
        ),
        (make_input_schema("a"), make_input_schema("a") | CLOSED, "breaking", ""),
        ({"required": ["a"]}, make_input_schema("a"), "breaking", None),
        (
            {"additionalProperties": STRING},
            {"additionalProperties": STRING, "properties": {"a": INTEGER}},
            "breaking",
            None,
        ),
        (
            make_input_schema(a=STRING),
            make_input_schema(a=STRING | {"x-meaningChanged": "cents"}),
            "breaking",
            "a",
        ),
        (
            make_input_schema(a={"x-meaningChanged": "c"}),
            make_input_schema(a={"x-meaningChanged": "c"}, b={}),
            "additive",
            "b",
        ),
        (
            make_input_schema(a=STRING | {"format": "hostname"}),
            make_input_schema(a=STRING | {"format": "idn-hostname"}),
            "undecided",
            "a",
        ),
    ],
)
def test_input_schema_change_has_expected_verdict_and_path(old, new, expected, path):
    findings = diff_schemas(old, new)
    assert get_overall_verdict(findings) == expected
    if path is not None:
        assert [finding.path for finding in findings] == [f"inputSchema.{path}".rstrip(".")]


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        (make_input_schema("a"), make_input_schema("a", "b"), "additive"),
        (make_input_schema(a=NUMBER), make_input_schema(a=INTEGER), "widening"),
        (make_input_schema(a=STRING), make_input_schema("a"), "widening"),
        (None, make_input_schema("a"), "widening"),
        (make_input_schema(a=INTEGER), make_input_schema(a=NUMBER), "breaking"),
        (make_input_schema("a"), make_input_schema(a=STRING), "breaking"),
        (make_input_schema("a", b=STRING), make_input_schema("a"), "breaking"),
        (make_input_schema("a") | CLOSED, make_input_schema("a", "b") | CLOSED, "breaking"),
        (make_input_schema("a"), None, "breaking"),
    ],
)
def test_output_schema_change_has_expected_verdict(old, new, expected):
    assert get_overall_verdict(diff_schemas(old, new, "outputSchema")) == expected


def test_narrowing_through_shared_definition_is_breaking():
    reference = {"$ref": "#/$defs/S"}
    new = make_input_schema(x=reference, y=reference) | {
        "$defs": {"S": make_input_schema(a=INTEGER)}
    }
    assert (
        get_overall_verdict(
            diff_schemas(
                make_input_schema(x=make_input_schema(a=NUMBER), y=make_input_schema()), new
            )
        )
        == "breaking"
    )


ZIP_CODE_SCHEMA = make_input_schema(zip=STRING)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (
            make_input_schema(a={"$ref": "#z"})
            | {"$defs": {"Z": ZIP_CODE_SCHEMA | {"$anchor": "z"}}},
            make_input_schema(a=make_input_schema(zip=INTEGER)),
        ),
        (
            make_input_schema(a={"$ref": "urn:z"})
            | {"$defs": {"Z": ZIP_CODE_SCHEMA | {"$id": "urn:z"}}},
            make_input_schema(a=make_input_schema(zip=INTEGER)),
        ),
        (
            {"dependentSchemas": {"a": ZIP_CODE_SCHEMA}},
            {"dependentSchemas": {"a": {}}, **make_input_schema(zip=INTEGER)},
        ),
        (
            {"unevaluatedProperties": STRING},
            {"unevaluatedProperties": STRING, **make_input_schema(zip=INTEGER)},
        ),
        (
            make_input_schema(a={"prefixItems": [ZIP_CODE_SCHEMA], "items": False}),
            make_input_schema(a={"items": make_input_schema(zip=INTEGER)}),
        ),
        (
            make_input_schema(a={}, b={}),
            make_input_schema(a={"x-renamedFrom": "b"}, b={"x-renamedFrom": "a"}),
        ),
    ],
)
def test_change_to_indirectly_declared_field_is_rejected(old, new):
    assert get_overall_verdict(diff_schemas(old, new)) in BLOCKING_VERDICTS


def test_new_field_outside_pattern_properties_is_additive():
    extensions = {"patternProperties": {"^x-": STRING}}
    findings = diff_schemas(
        make_input_schema() | extensions, make_input_schema(b=INTEGER) | extensions
    )
    assert get_overall_verdict(findings) == "additive"


def test_lowered_maximum_reports_counterexample():
    old = make_input_schema(n=INTEGER | {"maximum": 100})
    new = make_input_schema(n=INTEGER | {"maximum": 50})
    [finding] = diff_schemas(old, new)
    assert 50 < finding.example <= 100
    assert str(finding).endswith(f"no longer accepts {finding.example} (now: the maximum is 50)")


def test_renamed_field_reports_old_and_new_names():
    findings = diff_schemas(
        make_input_schema(id=STRING), make_input_schema(orderId=STRING | {"x-renamedFrom": "id"})
    )
    assert "breaking: inputSchema.id is renamed orderId" in map(str, findings)


def test_relaxed_policy_and_removed_binding_are_reported():
    fields = {"inputSchema": make_input_schema(user=STRING)}
    old = fields | {"policy": {"effect": "destructive"}, "bindings": {"user": "caller.subject"}}
    new = fields | {"policy": {"effect": "read", "authScope": "public"}}
    findings = diff_manifest_fields(old, new)
    assert get_overall_verdict(findings) == "widening"
    assert {"policy.effect", "policy.authScope", "bindings.user"} <= {
        finding.path for finding in findings
    }
