"""Importers derive `policy.anyUser` and `policy.sensitive`, and preserve local edits of them."""

import json

import pytest
import yaml

from skillway.manifest import paths
from skillway_cli.importers import functions, manifest_writer, openapi, sensitive_paths
from skillway_cli.manifest_loader import load_sources

STRING = {"type": "string"}
BINDINGS = {"userId": "caller.subject"}


class OutputDirectory:
    """An output directory with one skill, which is imported from a function named `f`."""

    def __init__(self, path):
        self.path = path
        self.manifest_path = path / "f.yaml"

    def import_schema(self, schema):
        listing = functions.read_functions([{"name": "f", "parameters": schema}], None, None)
        report = manifest_writer.write_manifests(listing, self.path, "")
        assert report.skipped == {}
        return report

    def import_fields(self, *names):
        return self.import_schema({"properties": dict.fromkeys(names, STRING)})

    def write_previous_release(self, *names):
        """Write the files of a release whose importers derived no policy."""
        schema = {"properties": dict.fromkeys(names, STRING)}
        document = {"skillName": "f", "version": "1.0.0", "description": "f", "inputSchema": schema}
        entry = {"source": "functions", "key": "f", "manifest": document}
        self.manifest_path.write_text(yaml.safe_dump(document))
        (self.path / manifest_writer.RECORD_FILE_NAME).write_text(
            json.dumps({"skills": {"f": entry}, "format": 1})
        )

    def edit_manifest(self, **fields):
        self.manifest_path.write_text(
            yaml.safe_dump(yaml.safe_load(self.manifest_path.read_text()) | fields)
        )

    def read_policy(self):
        [manifest] = load_sources([str(self.path)]).get_valid_manifests()
        return manifest.policy


@pytest.fixture
def directory(tmp_path):
    return OutputDirectory(tmp_path)


def test_user_argument_sets_any_user_and_is_reported_once(directory):
    report = directory.import_fields("userId")
    assert directory.read_policy().any_user
    assert "caller.subject" in report.notes[-1]
    assert report.any_user == ["f"]
    assert directory.import_fields("userId").any_user == []


def test_non_user_argument_adds_no_policy(directory):
    directory.import_fields("orderId")
    assert "policy" not in directory.manifest_path.read_text()


def test_removal_of_any_user_survives_source_changes(directory):
    directory.import_fields("userId")
    directory.edit_manifest(policy={"effect": "read"})
    assert directory.import_fields("userId").unchanged == ["f"]
    report = directory.import_fields("userId", "customerId")
    assert not directory.read_policy().any_user
    assert "the new argument customerId identifies a user" in report.notes[-1]


def test_previous_release_manifest_gains_policy_and_retains_edits(directory):
    directory.write_previous_release("userId", "password", "note")
    directory.edit_manifest(policy={"effect": "read", "sensitive": ["note"]})
    report = directory.import_fields("userId", "password", "note")
    policy = directory.read_policy()
    assert report.any_user == ["f"]
    assert policy.any_user
    assert policy.effect == "read"
    assert policy.sensitive == ("note", "password")


def test_any_user_is_set_only_for_unbound_user_argument(directory):
    directory.write_previous_release("userId")
    directory.edit_manifest(bindings=BINDINGS)
    assert directory.import_fields("userId").unchanged == ["f"]
    assert not directory.read_policy().any_user
    assert directory.import_fields("userId", "customerId").any_user == ["f"]


def test_any_user_is_cleared_when_last_user_argument_is_removed(directory):
    directory.import_fields("userId")
    directory.edit_manifest(policy={"anyUser": True, "effect": "read"})
    directory.import_fields("orderId")
    assert not directory.read_policy().any_user


def test_removed_sensitive_path_stays_removed(directory):
    directory.import_fields("password")
    directory.edit_manifest(policy={})
    directory.import_fields("password", "apiKey")
    assert directory.read_policy().sensitive == ("apiKey",)


@pytest.mark.parametrize(
    ("properties", "expected"),
    [
        ({"a": {"properties": {"password": STRING, "b": STRING}}}, ("a.password",)),
        ({"a": {"items": {"anyOf": [{"properties": {"apiKey": STRING}}]}}}, ("a[*].apiKey",)),
        ({"a": {"additionalProperties": {"properties": {"apiKey": STRING}}}}, ("a.*.apiKey",)),
        ({"a": {"items": {"format": "password"}}, "b": {"writeOnly": True}}, ("a", "b")),
        ({"db.password": STRING}, ('"db.password"',)),
        ({"result": {"writeOnly": True}}, ('"result"',)),
        ({"a": {"properties": {'"password"': STRING}}}, ("a.*",)),
        ({"password": STRING, "children": {"items": {"$ref": "#"}}}, ("children", "password")),
        ({"children": {"items": {"$ref": "#"}}}, ()),
        ({"resetPassword": {"type": "boolean"}}, ()),
        ({"a": {"$id": "urn:a", "properties": {"password": STRING}}}, ("*",)),
    ],
)
def test_credential_properties_become_sensitive_paths(directory, properties, expected):
    directory.import_schema({"properties": properties})
    assert tuple(sorted(directory.read_policy().sensitive)) == expected


def test_exponentially_many_paths_are_shortened(directory):
    definitions = {"n30": {"properties": {"password": STRING}}}
    for depth in range(30):
        definitions[f"n{depth}"] = {
            "properties": {name: {"$ref": f"#/$defs/n{depth + 1}"} for name in "ab"}
        }
    directory.import_schema({"$ref": "#/$defs/n0", "$defs": definitions})
    sensitive = directory.read_policy().sensitive
    assert len(sensitive) <= sensitive_paths.MAX_PATH_COUNT
    assert paths.has_path(paths.build_path_tree(sensitive), "a.b." * 15 + "password")


def test_openapi_annotations_and_renamed_arguments_are_sensitive(directory):
    fields = {
        "phrase": {"format": "password"},
        "answer": {"$ref": "#/components/schemas/Answer"},
        "owner": {"properties": {"client_secret": STRING, "userId": STRING}},
        "refresh_token": STRING,
    }
    operation = {
        "parameters": [{"name": "refresh_token", "in": "query", "schema": STRING}],
        "requestBody": {"content": {"application/json": {"schema": {"properties": fields}}}},
    }
    document = {
        "openapi": "3.0.3",
        "paths": {"/a": {"post": operation}},
        "components": {"schemas": {"Answer": {"type": "string", "writeOnly": True}}},
    }
    manifest_writer.write_manifests(
        openapi.read_document(document, openapi.Selection(), None, "pets"), directory.path, ""
    )
    policy = directory.read_policy()
    expected = {"phrase", "answer", "owner.client_secret", "refresh_token", "refresh_token_body"}
    assert set(policy.sensitive) == expected
    assert policy.any_user
