"""The paths, queries and headers of imported operations."""

import pytest

from tests.unit.skillway_cli.imported_requests import ImportedOperation, make_object
from tests.unit.skillway_cli.openapi_documents import STRING, make_parameter


def import_path(path, name, version="3.0.3", **fields):
    operation = {"parameters": [make_parameter(name, "path", **fields)]}
    return ImportedOperation(operation, path=path, method="get", version=version)


def import_query(**fields):
    return ImportedOperation({"parameters": [make_parameter("q", "query", **fields)]}, method="get")


@pytest.mark.parametrize(
    ("name", "fields"),
    [
        *((name, {}) for name in ("path", "filepath", "file_path", "branchName", "ref", "Key")),
        ("id", {"description": "The ID or URL-encoded path of the project."}),
        *((name, {}) for name in ("sourceObject", "revspec", "head")),
        ("name", {"description": "Image name or ID."}),
        ("sha", {"description": "A git ref or commit sha."}),
        ("target", {"description": "A commit or branch."}),
        ("id", {"example": "group/project"}),
        ("id", {"schema": STRING | {"pattern": "^[a-z./]+$"}}),
    ],
)
def test_path_like_parameter_takes_encoded_slash(name, fields):
    operation = import_path(f"/a/{{{name}}}", name, **fields)
    assert operation.build_target({name: "docs/a.md"}) == "/a/docs%2Fa.md"


@pytest.mark.parametrize(
    ("expression", "fields"),
    [
        *((text, {}) for text in ("+v", "v*", "*v", "v+", "v:.*", "v:path", "v=**", "v=docs/*")),
        ("v", {"x-multi-segment": True}),
        ("v", {"x-ms-skip-url-encoding": True}),
        ("v", {"allowReserved": True}),
        ("v", {"schema": STRING | {"pattern": "docs/[^/]+"}}),
    ],
)
def test_multi_segment_parameter_takes_separator(expression, fields):
    operation = import_path(f"/a/{{{expression}}}", "v", **fields)
    assert operation.build_target({"v": "docs/a b?#.md"}) == "/a/docs/a%20b%3F%23.md"


def test_resource_name_after_version_takes_separator():
    operation = import_path("/v1/{topic}:publish", "topic", description="As in `topics/{id}`.")
    assert operation.build_target({"topic": "topics/a"}) == "/v1/topics/a:publish"


def test_grpc_template_constrains_value():
    assert "v " in import_path("/{v=projects/*}:get", "v").get_error_message({"v": "users/1"})


def test_router_constraint_is_removed_from_path():
    assert import_path("/{v:[0-9]{2}}{?page}", "v").build_target({"v": "12"}) == "/12"


@pytest.mark.parametrize(
    ("name", "fields"),
    [
        ("id", {}),
        ("file_id", {}),
        ("orderRef", {}),
        ("id", {"description": "The last segment of `topics/{id}`."}),
        ("name", {"description": "Must not contain slashes."}),
        ("name", {"schema": STRING | {"pattern": "[^/]+"}}),
    ],
)
def test_slash_in_identifier_error_names_setting(name, fields):
    operation = import_path(f"/a/{{{name}}}", name, **fields)
    assert "slashesIn" in operation.get_error_message({name: "1/payment"})


@pytest.mark.parametrize("expression", ["path", "+path"])
@pytest.mark.parametrize("value", ["..", "../a", "a/../b", "a/./b", "a\\..\\b", "a/..;x/b", ""])
def test_traversal_is_rejected(expression, value):
    message = import_path(f"/a/{{{expression}}}", "path").get_error_message({"path": value})
    assert "cannot be a path segment" in message


@pytest.mark.parametrize("value", ["%2e%2E/a", "a%2f..%2fb", "/etc/passwd", "a//b"])
def test_reserved_expansion_rejects_encoded_traversal_and_empty_segment(value):
    message = import_path("/a/{+path}", "path").get_error_message({"path": value})
    assert "cannot be a path segment" in message


def test_allow_reserved_in_3_2_path_keeps_slash_encoded():
    operation = import_path("/a/{v}", "v", "3.2.0", allowReserved=True)
    assert operation.build_target({"v": "a:b@c/d?%20%"}) == "/a/a:b@c%2Fd%3F%20%25"


@pytest.mark.parametrize(
    ("fields", "value", "expected"),
    [
        ({}, "a/b:c,d@e?f=g%20", "q=a/b:c,d@e?f=g%20"),
        ({}, "a&b=1#c;d+e [%]", "q=a%26b=1%23c%3Bd%2Be%20%5B%25%5D"),
        ({"schema": {"type": "array"}, "explode": False}, ["a/b", "c,d"], "q=a/b,c%2Cd"),
        ({"schema": {"type": "object"}}, {"a=b": "c/d"}, "a%3Db=c/d"),
    ],
)
def test_allow_reserved_in_query_cannot_add_parameter(fields, value, expected):
    operation = import_query(allowReserved=True, **fields)
    assert operation.build_target({"q": value}) == f"/a?{expected}"


@pytest.mark.parametrize(
    ("media_type", "schema", "value", "expected"),
    [
        ("text/plain", STRING, "a b", "a%20b"),
        ("application/json", STRING, "a", "%22a%22"),
        (
            "application/xml",
            make_object(a=STRING),
            {"a": "b"},
            "%3Cq%3E%3Ca%3Eb%3C%2Fa%3E%3C%2Fq%3E",
        ),
        ("application/x-www-form-urlencoded", make_object(), {"a": 1, "b": 2}, "a%3D1%26b%3D2"),
    ],
)
def test_parameter_content_is_encoded_in_its_media_type(media_type, schema, value, expected):
    operation = import_query(schema=None, content={media_type: {"schema": schema}})
    assert operation.build_target({"q": value}) == f"/a?q={expected}"


@pytest.mark.parametrize(
    ("style", "expected"),
    [("form", "a=1"), ("deepObject", "q%5Ba%5D=1"), ("pipeDelimited", "q=a%7C1")],
)
def test_null_field_of_object_is_omitted(style, expected):
    operation = import_query(schema={"type": "object"}, style=style)
    assert operation.build_target({"q": {"a": 1, "b": None}}) == f"/a?{expected}"


def test_empty_matrix_value_has_no_equals_sign():
    assert import_path("/a{v}", "v", style="matrix").build_target({"v": ""}) == "/a;v"


def test_swagger_collection_format_applies_to_path_and_header():
    parameters = [
        {"name": location, "in": location, "type": "array", "collectionFormat": "pipes"}
        for location in ("path", "header")
    ]
    operation = ImportedOperation({"parameters": parameters}, path="/{path}", version="2.0")
    request = operation.build_request({"path": [1, 2], "header": [1, 2]})
    assert request.url.raw_path == "/1%7C2"
    assert request.headers["header"] == "1|2"
