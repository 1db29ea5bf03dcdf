"""The request bodies of imported operations, other than multipart ones."""

import json

import pytest
import yaml

from skillway_cli.importers.request_bodies import OPAQUE_BODY
from tests.unit.skillway_cli.imported_requests import (
    JPEG,
    PNG,
    ImportedOperation,
    encode_base64,
    import_body,
    import_json_body,
    make_component_reference,
    make_object,
)
from tests.unit.skillway_cli.openapi_documents import STRING

BINARY = {"type": "string", "format": "binary"}
FORM = "application/x-www-form-urlencoded"
JSON_PATCH = "application/json-patch+json"
MERGE_PATCH = "application/merge-patch+json"
STRATEGIC_PATCH = "application/strategic-merge-patch+json"
APPLY_PATCH = "application/apply-patch+yaml"
PET = make_object(name=STRING, tag=STRING)
OPERATIONS = [{"op": "replace", "path": "/tag", "value": None}]


@pytest.mark.parametrize(
    ("content", "expected_type"),
    [
        ({"image/png": {}}, "image/png"),
        ({"IMAGE/PNG": {"schema": {}}}, "IMAGE/PNG"),
        ({"image/png": {"schema": STRING}}, "image/png"),
        ({"image/png": {"schema": {"contentMediaType": "image/png"}}}, "image/png"),
        ({"image/png": {"schema": {"allOf": [BINARY], "description": "A"}}}, "image/png"),
        ({"image/*": {}}, "image/png"),
        ({"image/*": {"schema": BINARY}}, "image/png"),
        ({"*/*": {}}, "image/png"),
        ({"image/jpeg": {}, "image/png": {}}, "image/png"),
        ({"image/jpeg, image/png": {}}, "image/png"),
        ({"application/octet-stream": {}}, "application/octet-stream"),
        ({"application/vnd.pets.raw": {}}, "application/vnd.pets.raw"),
        ({"text/csv": {"schema": BINARY}}, "text/csv"),
        ({"application/json": {"schema": BINARY}, "image/png": {"schema": BINARY}}, "image/png"),
    ],
)
def test_raw_body_is_sent_as_bytes(content, expected_type):
    request = import_body(content).build_request({"body": encode_base64(PNG)})
    assert request.body == PNG
    assert request.headers["Content-Type"] == expected_type


@pytest.mark.parametrize("schema", [{"type": "file"}, BINARY])
def test_swagger_raw_body_is_sent_as_bytes(schema):
    parameter = {"name": "data", "in": "body", "schema": schema}
    operation = ImportedOperation(
        {"consumes": ["image/png"], "parameters": [parameter]}, version="2.0"
    )
    assert operation.build_request({"body": encode_base64(PNG)}).body == PNG


@pytest.mark.parametrize(
    "schema",
    [
        {"type": "string", "format": "byte"},
        {"type": "string", "contentEncoding": "base64", "contentMediaType": "image/png"},
        {"contentEncoding": "base64url"},
    ],
)
def test_encoded_body_is_sent_as_text(schema):
    request = import_body({"image/png": {"schema": schema}}).build_request({"body": "AAAA"})
    assert request.body == b"AAAA"


def test_encoded_body_under_range_has_its_schema_type():
    schema = {"type": "string", "contentEncoding": "base64", "contentMediaType": "image/png"}
    request = import_body({"image/*": {"schema": schema}}).build_request({"body": "AAAA"})
    assert request.headers["Content-Type"] == "image/png"


def test_wrapped_base64_is_decoded():
    assert import_body({"image/png": {}}).build_request({"body": "AP\n8=\n"}).body == b"\x00\xff"


def test_caller_chooses_type_within_range():
    arguments = {"body": encode_base64(JPEG), "body_content_type": "image/x-raw"}
    request = import_body({"image/*": {}}).build_request(arguments)
    assert request.headers["Content-Type"] == "image/x-raw"


@pytest.mark.parametrize("content_type", ["text/html", "image/*", "image/png\r\nA: b", "image/a b"])
def test_type_outside_range_is_rejected(content_type):
    arguments = {"body": encode_base64(PNG), "body_content_type": content_type}
    assert "body_content_type" in import_body({"image/*": {}}).get_error_message(arguments)


def test_unrecognized_content_error_names_type_argument():
    message = import_body({"image/*": {}}).get_error_message({"body": "AAAA"})
    assert "set body_content_type to one media type among image/*" in message


@pytest.mark.parametrize(
    ("media_type", "media", "arguments", "expected"),
    [
        ("text/csv", {}, {"body": "é,1"}, "é,1".encode()),
        ("text/*", {"schema": STRING}, {"body": "a"}, b"a"),
        ("text/plain; charset=ISO-8859-1", {}, {"body": "é"}, b"\xe9"),
        ("application/graphql", {}, {"body": "{a}"}, b"{a}"),
        ("application/xml", {"schema": STRING}, {"body": "<a/>"}, b"<a/>"),
        ("Application/JSON; charset=UTF-8", {"schema": PET}, {"name": "a"}, b'{"name":"a"}'),
        ("application/x-amz-json-1.1", {"schema": PET}, {"name": "a"}, b'{"name":"a"}'),
        (f"{FORM}; charset=gbk", {"schema": PET}, {"name": "订&"}, b"name=%B6%A9%26"),
        (FORM.upper(), {"schema": PET}, {"name": "a b"}, b"name=a%20b"),
        ("application/jsonl", {"itemSchema": PET}, {"body": [{}, {}]}, b"{}\n{}\n"),
        ("application/x-ndjson", {"schema": PET}, {"body": [{}]}, b"{}\n"),
        ("application/x-ndjson", {"schema": {"type": "array"}}, {"body": [1, "a"]}, b'1\n"a"\n'),
        ("application/json-seq", {"itemSchema": {}}, {"body": [1, {}]}, b"\x1e1\n\x1e{}\n"),
    ],
)
def test_body_is_encoded_in_its_media_type(media_type, media, arguments, expected):
    assert import_body({media_type: media}).build_request(arguments).body == expected


def test_character_outside_charset_is_rejected():
    operation = import_body({"text/plain; charset=latin1": {}})
    assert "charset latin1" in operation.get_error_message({"body": "订"})


def test_yaml_body_parses_to_arguments():
    arguments = {"name": "no", "tag": "a: 订\n"}
    request = import_body({"application/yaml": {"schema": PET}}).build_request(arguments)
    assert yaml.safe_load(request.body) == arguments


def test_body_that_gateway_cannot_encode_is_imported_with_warning():
    operation = import_body({"text/csv": {"schema": {"type": "array"}}})
    assert operation.build_request({"body": "a,b"}).body == b"a,b"
    assert list(operation.warnings) == [OPAQUE_BODY]


def import_xml_pet():
    pet = make_object(
        id={"type": "integer", "xml": {"attribute": True}},
        name=STRING | {"xml": {"prefix": "p", "namespace": "urn:p"}},
        tags={"type": "array", "xml": {"wrapped": True}, "items": {"xml": {"name": "tag"}}},
        aliases={"type": "array", "items": STRING},
        note=make_object(text=STRING | {"xml": {"nodeType": "text"}}),
        parent=make_component_reference("Pet"),
    )
    content = {"application/xml": {"schema": make_component_reference("Pet")}}
    return import_body(content, schemas={"Pet": pet})


def test_xml_body_follows_xml_objects_in_declared_order():
    arguments = {
        "parent": {"id": 2},
        "note": {"text": "<&"},
        "aliases": ["a", "b"],
        "tags": [True],
        "name": "Rex",
        "id": 1,
    }
    assert import_xml_pet().build_request(arguments).body.decode() == (
        '<Pet id="1"><p:name xmlns:p="urn:p">Rex</p:name><tags><tag>true</tag></tags>'
        '<aliases>a</aliases><aliases>b</aliases><note>&lt;&amp;</note><parent id="2" /></Pet>'
    )


@pytest.mark.parametrize("arguments", [{"note": {"a><b": 1}}, {"name": "\x00"}])
def test_value_that_xml_cannot_represent_is_rejected(arguments):
    assert "XML" in import_xml_pet().get_error_message(arguments)


@pytest.mark.parametrize(
    ("version", "encoding", "value", "expected"),
    [
        ("3.1.0", {"contentType": "application/json"}, "a", "v=%22a%22"),
        ("3.0.3", {"contentType": "application/json"}, [1, 2], "v=%5B1%2C2%5D"),
        ("3.2.0", {"contentType": "application/json"}, ["a", "b"], "v=%22a%22&v=%22b%22"),
        ("3.1.0", {"contentType": "application/json", "explode": False}, [1, 2], "v=1,2"),
        ("3.1.0", {"allowReserved": True}, "a/b&c", "v=a/b%26c"),
    ],
)
def test_form_field_follows_its_encoding(version, encoding, value, expected):
    schema = make_object(v={"type": "array" if isinstance(value, list) else "string"})
    content = {FORM: {"schema": schema, "encoding": {"v": encoding}}}
    assert (
        import_body(content, version=version).build_request({"v": value}).body.decode() == expected
    )


def test_open_form_keeps_field_encodings():
    schema = make_object(meta={"type": "object"}) | {"additionalProperties": True}
    operation = import_body(
        {FORM: {"schema": schema, "encoding": {"meta": {"style": "deepObject"}}}}
    )
    request = operation.build_request({"body": {"meta": {"a": 1}, "other": 2}})
    assert request.body == b"meta%5Ba%5D=1&other=2"


@pytest.mark.parametrize(
    "schema",
    [
        PET | {"additionalProperties": True},
        {"allOf": [PET, {"additionalProperties": STRING}]},
        PET | {"patternProperties": {"^o": STRING}},
        PET | {"x-kubernetes-preserve-unknown-fields": True},
    ],
)
def test_explicitly_open_body_sends_undeclared_field(schema):
    assert import_json_body(schema).build_json({"body": {"other": "a"}}) == {"other": "a"}


@pytest.mark.parametrize(
    ("media_types", "schema", "arguments", "expected_type"),
    [
        ([JSON_PATCH, MERGE_PATCH], PET, {"name": "a"}, MERGE_PATCH),
        ([JSON_PATCH, STRATEGIC_PATCH, MERGE_PATCH], {"type": "object"}, {"body": {}}, MERGE_PATCH),
        ([JSON_PATCH, "application/*+json", "application/json"], PET, {}, "application/json"),
        ([JSON_PATCH, APPLY_PATCH], PET, {"name": "a"}, APPLY_PATCH),
        ([JSON_PATCH, MERGE_PATCH], {}, {"body": {}}, MERGE_PATCH),
        ([JSON_PATCH, MERGE_PATCH], {}, {"body": OPERATIONS}, JSON_PATCH),
        (
            [MERGE_PATCH, "application/json", JSON_PATCH],
            {"type": "array"},
            {"body": []},
            JSON_PATCH,
        ),
        (["*/*"], PET, {"name": "a"}, "application/json"),
    ],
)
def test_patch_uses_type_that_fits_schema(media_types, schema, arguments, expected_type):
    content = {media_type: {"schema": schema} for media_type in media_types}
    request = import_body(content, method="patch").build_request(arguments)
    assert request.headers["Content-Type"] == expected_type


@pytest.mark.parametrize("schema", [{}, PET, {"type": "array"}, make_object("op", op=STRING)])
def test_sole_json_patch_takes_array(schema):
    operation = import_body({JSON_PATCH: {"schema": schema}}, method="patch")
    assert operation.build_json({"body": OPERATIONS}) == OPERATIONS


def test_caller_chooses_other_patch_type():
    media_types = (JSON_PATCH, MERGE_PATCH, STRATEGIC_PATCH, APPLY_PATCH)
    operation = import_body(
        {name: {"schema": {"type": "object"}} for name in media_types}, method="patch"
    )
    request = operation.build_request({"body": {"a": None}, "body_content_type": STRATEGIC_PATCH})
    assert request.headers["Content-Type"] == STRATEGIC_PATCH
    assert json.loads(request.body) == {"a": None}


def import_merge_patch():
    pet = make_object(
        tag=STRING | {"enum": ["a"]},
        labels={"type": "object", "additionalProperties": STRING},
        names={"type": "array", "items": STRING},
        parent=make_component_reference("Pet"),
    )
    content = {MERGE_PATCH: {"schema": make_component_reference("Pet")}}
    return import_body(content, method="patch", schemas={"Pet": pet})


@pytest.mark.parametrize(
    "patch",
    [{"tag": None}, {"labels": {"a": None}}, {"parent": None}, {"parent": {"names": None}}],
)
def test_merge_patch_sends_null(patch):
    assert import_merge_patch().build_json(patch) == patch


@pytest.mark.parametrize("patch", [{"names": [None]}, {"parent": {"tag": "b"}}])
def test_merge_patch_keeps_other_constraints(patch):
    assert next(iter(patch)) in import_merge_patch().get_error_message(patch)


@pytest.mark.parametrize(("is_required", "expected"), [(True, b"{}"), (False, None)])
def test_delete_without_fields_has_body_only_if_required(is_required, expected):
    request_body = {"required": is_required, "content": {"application/json": {"schema": PET}}}
    operation = ImportedOperation({"requestBody": request_body}, method="delete")
    assert operation.build_request({}).body == expected


def test_int_or_string_accepts_integer():
    schema = make_object(port={"type": "string", "format": "int-or-string"})
    assert import_json_body(schema).build_json({"port": 80}) == {"port": 80}


READ_ONLY = STRING | {"readOnly": True}
PADDING = {f"field{index}": STRING for index in range(60)}
READ_ONLY_SCHEMAS = {
    "Id": READ_ONLY,
    "Base": make_object(id=READ_ONLY),
    "Middle": {"allOf": [make_component_reference("Base")]},
    "Large": make_object("id", **PADDING),
}


@pytest.mark.parametrize(
    "schema",
    [
        {"allOf": [make_component_reference("Middle")], "required": ["id"]},
        {"allOf": [make_component_reference("Middle"), {"allOf": [{"required": ["id"]}]}]},
        {"allOf": [make_component_reference("Middle"), make_component_reference("Large")]},
        make_component_reference("Middle") | {"required": ["id"]},
        make_object("id", id={"allOf": [make_component_reference("Id")]}),
        make_object(id=READ_ONLY) | {"oneOf": [{"required": ["id"]}]},
        {"required": ["id"], "oneOf": [make_component_reference("Middle")]},
    ],
)
def test_read_only_field_is_not_required(schema):
    operation = import_json_body(make_object(pet=schema), schemas=READ_ONLY_SCHEMAS)
    assert operation.build_json({"pet": {}}) == {"pet": {}}


def test_nullable_read_only_field_is_not_required():
    field = {"anyOf": [STRING | {"readOnly": True}, {"type": "null"}]}
    operation = import_json_body(make_object("id", id=field, name=STRING))
    assert operation.build_json({"name": "a"}) == {"name": "a"}


def test_field_with_writable_alternative_is_required():
    field = {"anyOf": [STRING | {"readOnly": True}, {"type": "integer"}]}
    assert "id is required" in import_json_body(make_object("id", id=field)).get_error_message({})


def test_nested_read_only_field_is_not_required_by_sibling():
    parts = [make_object(pet=make_component_reference("Base")), make_object(pet=make_object("id"))]
    operation = import_json_body({"allOf": parts}, schemas=READ_ONLY_SCHEMAS)
    assert operation.build_json({"pet": {}}) == {"pet": {}}
