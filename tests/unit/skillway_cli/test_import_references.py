"""`import openapi` follows `$ref`s across files, within the root's directory tree or origin."""

import json
import os

import pytest

from skillway import SkillwayError
from skillway_cli.importers import loader, manifest_writer, openapi
from tests.unit.skillway_cli.openapi_documents import (
    STRING,
    TAG_PARAMETER,
    make_document,
    make_post_item,
    make_reference,
    read_files,
    read_source,
)

FIELDS = {"name": STRING, "size": {"enum": ["s", "l"]}}
PET_SCHEMA = {"type": "object", "required": ["name"], "properties": FIELDS}
OPERATION = {
    "operationId": "addPet",
    "summary": "Add a pet",
    "tags": ["pets"],
    "parameters": [TAG_PARAMETER, {"name": "X-Shop", "in": "header", "schema": STRING}],
    "requestBody": {"content": {"application/json": {"schema": PET_SCHEMA}}},
}
DOCUMENT = {
    "openapi": "3.1.0",
    "info": {"title": "Pet Shop"},
    "servers": [{"url": "https://{host}/v1", "variables": {"host": {"default": "pets.test"}}}],
    "components": {
        "securitySchemes": {"key": {"type": "apiKey", "in": "header", "name": "X-Shop"}}
    },
    "paths": {"/pets": {"post": OPERATION}},
}
POST_KEY_PATH = "paths /pets post"
SCHEMA_KEY_PATH = f"{POST_KEY_PATH} requestBody content application/json schema"


def get_properties(listing):
    assert listing.skipped == {}
    return listing.skills[0].manifest["inputSchema"]["properties"]


@pytest.mark.parametrize("name", ["parts/part.yaml", "parts/part.json"])
@pytest.mark.parametrize(
    "key_path",
    [
        *("info", "servers", "servers 0", "servers 0 variables", "components", "paths"),
        *(
            "components securitySchemes",
            "components securitySchemes key",
            "paths /pets",
            POST_KEY_PATH,
        ),
        *(
            f"{POST_KEY_PATH} {keys}"
            for keys in ("tags", "parameters", "parameters 0", "requestBody")
        ),
        f"{POST_KEY_PATH} parameters 0 schema",
        f"{POST_KEY_PATH} requestBody content",
        f"{POST_KEY_PATH} requestBody content application/json",
        *(
            f"{SCHEMA_KEY_PATH} {keys}"
            for keys in ("", "required", "properties", "properties size")
        ),
        f"{SCHEMA_KEY_PATH} properties size enum",
    ],
)
def test_extracting_fragment_to_file_produces_same_listing(tmp_path, key_path, name):
    document = json.loads(json.dumps(DOCUMENT))
    *parent_keys, last_key = (int(key) if key.isdigit() else key for key in key_path.split())
    parent = document
    for key in parent_keys:
        parent = parent[key]
    fragment = parent[last_key]
    parent[last_key] = make_reference(name)
    listing = read_files(
        tmp_path, {"api.yaml": document, name: fragment}, base_url=None, tags=["pets"]
    )
    expected = openapi.read_document(DOCUMENT, openapi.Selection(), None, None)
    assert listing.skills == expected.skills
    assert listing.notes == expected.notes
    assert listing.warnings.locations == expected.warnings.locations


def test_references_are_relative_to_the_referring_file(tmp_path):
    fields = {
        "local": make_reference("#/Local"),
        "sibling": make_reference("./my%20types.yaml#/a~1b~0%7Bc%7D/1"),
        "root": make_reference("../api.yaml#/components/schemas/Local"),
        "anchor": make_reference("my types.yaml#flag"),
    }
    contents = {
        "api.yaml": make_document(
            {"/pets": make_post_item(make_reference("sub/pet.yaml#/Pet"))},
            components=make_reference("components.yaml"),
        ),
        "components.yaml": {"schemas": {"Local": {"type": "number"}}},
        "sub/pet.yaml": {"Pet": {"properties": fields}, "Local": {"type": "integer"}},
        "sub/my types.yaml": {
            "a/b~{c}": [{}, STRING],
            "$defs": {"x": {"$anchor": "flag", "type": "boolean"}},
        },
    }
    assert get_properties(read_files(tmp_path, contents)) == {
        "local": {"type": "integer"},
        "sibling": STRING,
        "root": {"type": "number"},
        "anchor": {"type": "boolean"},
    }


def test_self_and_id_identify_loaded_documents(tmp_path):
    fields = {
        "a": make_reference("https://pets.test/api#/components/schemas/A"),
        "b": make_reference("b.yaml"),
    }
    contents = {
        "api.yaml": make_document(
            {"/pets": make_post_item({"properties": fields})},
            components={"schemas": {"A": STRING}},
            **{"$self": "https://pets.test/api"},
        ),
        "b.yaml": {"$id": "https://pets.test/schemas/b", "items": make_reference("c.yaml")},
        "c.yaml": STRING,
    }
    assert get_properties(read_files(tmp_path, contents)) == {"a": STRING, "b": {"items": STRING}}


def test_files_with_same_id_stay_distinct(tmp_path):
    fields = {"a": make_reference("v1/pet.yaml"), "b": make_reference("v2/pets.yaml")}
    contents = {
        "api.yaml": make_document({"/pets": make_post_item({"properties": fields})}),
        "v1/pet.yaml": {"$id": "https://pets.test/pet.yaml", "type": "integer"},
        "v2/pet.yaml": {"$id": "https://pets.test/pet.yaml", "type": "string"},
        "v2/pets.yaml": {"$id": "https://pets.test/pets.yaml", "items": make_reference("pet.yaml")},
    }
    assert get_properties(read_files(tmp_path, contents))["b"] == {"items": STRING}


def test_sibling_parameters_of_reference_are_merged_with_target(tmp_path):
    operation = make_reference("delete.yaml") | {"parameters": [TAG_PARAMETER | {"name": "limit"}]}
    contents = {
        "api.yaml": make_document({"/pets": {"delete": operation}}),
        "delete.yaml": {"parameters": [TAG_PARAMETER]},
    }
    assert list(get_properties(read_files(tmp_path, contents))) == ["tag", "limit"]


def test_description_is_read_from_markdown(tmp_path):
    contents = {
        "api.yaml": make_document({"/a": {"get": {"description": make_reference("a.md")}}}),
        "a.md": "Lists pets: all of\r\nthem.\r\n\r\n* More",
    }
    [skill] = read_files(tmp_path, contents).skills
    assert skill.manifest["description"] == "Lists pets: all of them."


def test_property_named_ref_and_literal_values_are_not_references(tmp_path):
    fields = {"$ref": STRING, "kind": {"const": make_reference("missing.yaml")}}
    contents = {"api.yaml": make_document({"/a": make_post_item({"properties": fields})})}
    assert get_properties(read_files(tmp_path, contents)) == {"ref": STRING, "kind": fields["kind"]}


@pytest.mark.parametrize(
    ("uri", "content", "reason"),
    [
        ("missing.yaml", "", "the $ref missing.yaml does not exist"),
        ("part.yaml", "", "has 0 documents"),
        ("part.yaml", "a: 1\n---\nb: 2", "has 2 documents"),
        ("part.yaml", "a: [", "cannot be parsed: part.yaml:2: not valid YAML"),
        ("part.yaml#/b", "a: {}", "has no target"),
        ("part.yaml#/a", "a:", "has no target"),
        ("part.yaml", "text", 'the operation is "text"'),
        ("part.yaml", "delete: {}", "is a path item"),
        ("part.yaml", "$ref: api.yaml#/paths/~1a/delete", "is circular"),
        ("part.yaml", "$ref: '#/a/b'", "is circular"),
        ("part.yaml", "parameters: [$ref: x.yaml]", "the $ref x.yaml in part.yaml does not exist"),
        ("part.yaml", "parameters:\n- $ref: #/a", "quote a value that starts with #"),
        ("part.yaml", "purge: {parameters: []}", "`purge` is not a field"),
        ("part.yaml", "parameters: [$ref: '#/parameters']", "includes itself"),
        ("a\0.yaml", "", "is outside"),
        (".", "", "is not a regular file"),
        ("x" * 300, "", "does not exist"),
    ],
)
def test_unreadable_operation_is_skipped_with_its_reason(tmp_path, uri, content, reason):
    document = make_document({"/a": {"delete": make_reference(uri), "get": {}}})
    listing = read_files(tmp_path, {"api.yaml": document, "part.yaml": content})
    assert [skill.key for skill in listing.skills] == ["GET /a"]
    assert reason in listing.skipped["DELETE /a"]


def test_unreadable_operation_is_skipped_not_removed_under_tag_filter(tmp_path):
    contents = {
        "api.yaml": make_document({"/a": {"get": make_reference("a.yaml")}}),
        "a.yaml": {"tags": ["a"]},
    }
    manifest_writer.write_manifests(read_files(tmp_path, contents), tmp_path / "out", "")
    (tmp_path / "a.yaml").unlink()
    report = manifest_writer.write_manifests(
        read_source(tmp_path / "api.yaml", tags=["a"]), tmp_path / "out", ""
    )
    assert list(report.skipped) == ["GET /a"]
    assert report.removed == []
    assert report.warnings[manifest_writer.STALE_MANIFEST] == ["get_a"]


@pytest.mark.parametrize(
    "uri",
    [
        *("../api-private/op.yaml", "%2E%2E/api-private/op.yaml", "..\\api-private\\op.yaml"),
        *("{outside}/op.yaml", "file://{outside}/op.yaml", "link.yaml", "linked/op.yaml"),
    ],
)
def test_reference_outside_the_directory_tree_is_not_opened(tmp_path, uri):
    outside_directory = tmp_path / "api-private"
    outside_directory.mkdir()
    os.mkfifo(outside_directory / "op.yaml")  # Opening a FIFO would block until the test times out.
    directory = tmp_path / "api"
    directory.mkdir()
    (directory / "link.yaml").symlink_to(outside_directory / "op.yaml")
    (directory / "linked").symlink_to(outside_directory)
    document = make_document({"/a": {"get": make_reference(uri.format(outside=outside_directory))}})
    listing = read_files(directory, {"api.yaml": document})
    assert "is outside the directory tree" in listing.skipped["GET /a"]


@pytest.mark.parametrize(
    ("limit_name", "value"), [("MAX_FILE_COUNT", 2), ("MAX_TOTAL_BYTES", 2000)]
)
def test_file_over_loader_limit_is_skipped(tmp_path, monkeypatch, limit_name, value):
    monkeypatch.setattr(loader, limit_name, value)
    paths = {
        "/a": {"get": make_reference("a.yaml"), "put": make_reference("./a.yaml")},
        "/b": {"get": make_reference("b.yaml")},
    }
    operation = {"summary": "x" * 1000}
    contents = {"api.yaml": make_document(paths), "a.yaml": operation, "b.yaml": operation}
    listing = read_files(tmp_path, contents)
    assert list(listing.skipped) == ["GET /b"]
    assert f"exceeds the limit of {value}" in listing.skipped["GET /b"]


def test_unreadable_paths_object_raises_error(tmp_path):
    with pytest.raises(SkillwayError, match=r"paths\.yaml does not exist"):
        read_files(tmp_path, {"api.yaml": make_document(make_reference("paths.yaml"))})


def test_unreadable_servers_skip_operation_only_without_base_url(tmp_path):
    contents = {
        "api.yaml": make_document({"/a": {"get": {}}}, servers=make_reference("servers.yaml"))
    }
    assert "--base-url" in read_files(tmp_path, contents, base_url=None).skipped["GET /a"]
    assert list(read_files(tmp_path, contents).warnings.locations) == [openapi.UNREADABLE_SECTION]
