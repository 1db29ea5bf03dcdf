"""The subtypes of an imported body can be sent, and its input schema shows them."""

import pytest

from tests.unit.skillway_cli.imported_requests import (
    ImportedOperation,
    import_json_body,
    make_component_reference,
    make_object,
)
from tests.unit.skillway_cli.openapi_documents import (
    STRING,
    make_document,
    make_post_item,
    read_files,
)

INTEGER = {"type": "integer"}
PET, CAT, DOG = map(make_component_reference, ("Pet", "Cat", "Dog"))


def make_schemas(tag=STRING, parent_keywords=None, **discriminator):
    return {
        "Pet": make_object("kind", kind=tag, friend=PET)
        | {"discriminator": {"propertyName": "kind", **discriminator}}
        | (parent_keywords or {}),
        "Cat": {"allOf": [PET, make_object("lives", lives=INTEGER, size=STRING)]},
        "Dog": {"allOf": [PET, make_object(size=INTEGER)]},
        "Puppy": {"allOf": [DOG], "properties": {"weeks": INTEGER}},
    }


@pytest.mark.parametrize(
    ("schemas", "body"),
    [
        (make_schemas(), {"kind": "Cat", "lives": 9, "size": "big"}),
        (make_schemas(), {"kind": "Puppy", "weeks": 9, "size": 1}),
        (make_schemas(), {"kind": "Pet", "friend": {"kind": "Cat", "lives": 9}}),
        (make_schemas(mapping={"cat": "Cat"}), {"kind": "cat", "lives": 9}),
        (make_schemas(mapping={"cat": CAT["$ref"]}), {"kind": "cat", "lives": 9}),
        (make_schemas(mapping={"cat": "Cat"}), {"kind": "Dog", "size": 1}),
        (make_schemas(STRING | {"enum": ["CAT", "FISH"]}), {"kind": "CAT", "lives": 9}),
        (make_schemas(STRING | {"enum": ["CAT", "FISH"]}), {"kind": "FISH"}),
        (make_schemas(INTEGER, mapping={"1": "Cat", "2": "Dog"}), {"kind": 1, "lives": 9}),
        (make_schemas(defaultMapping="Dog"), {"kind": "wolf", "size": 1}),
        (make_schemas(STRING, {"required": []}, defaultMapping="Dog"), {"size": 1}),
        (make_schemas(STRING, {"additionalProperties": False}), {"kind": "Cat", "lives": 9}),
    ],
)
def test_subtype_is_sent_at_root_and_in_array(schemas, body):
    assert import_json_body(PET, schemas=schemas).build_json(body) == body
    array_operation = import_json_body({"type": "array", "items": PET}, schemas=schemas)
    assert array_operation.build_json({"body": [body]}) == [body]


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ({"kind": "Cat"}, "lives is required"),
        ({"kind": "Dog", "size": "big"}, "size"),
        ({"kind": "Fish"}, '"Cat", "Dog", "Puppy", "Pet"'),
        ({"kind": "Pet", "friend": {"kind": "Cat", "lives": "9"}}, "friend"),
    ],
)
def test_invalid_subtype_is_rejected(body, expected):
    assert expected in import_json_body(PET, schemas=make_schemas()).get_error_message(body)


def test_subtype_field_describes_its_condition():
    properties = import_json_body(PET, schemas=make_schemas()).manifest.properties
    assert properties["lives"]["description"] == 'Only if kind is "Cat". Required for "Cat".'


def test_intermediate_type_has_only_its_descendants():
    properties = import_json_body(DOG, schemas=make_schemas()).manifest.properties
    assert properties["kind"]["enum"] == ["Puppy", "Dog"]


def test_subtype_of_closed_recursive_parent_is_sent_within_subtype():
    schemas = make_schemas(STRING, {"additionalProperties": False})
    body = {"kind": "Cat", "lives": 9, "friend": {"kind": "Dog", "size": 1}}
    assert import_json_body(CAT, schemas=schemas).build_json(body) == body


def test_inline_extension_of_parent_keeps_subtypes():
    schema = {"allOf": [PET, make_object(note=STRING)]}
    body = {"kind": "Cat", "lives": 9, "note": "a"}
    assert import_json_body(schema, schemas=make_schemas()).build_json(body) == body


def test_swagger_discriminator_is_property_name():
    parent = {"$ref": "#/definitions/Pet"}
    schemas = {
        "Pet": make_object("kind", kind=STRING) | {"discriminator": "kind"},
        "Cat": {"allOf": [parent, make_object(lives=INTEGER)], "x-ms-discriminator-value": "cat"},
    }
    parameters = [{"name": "pet", "in": "body", "schema": parent}]
    operation = ImportedOperation({"parameters": parameters}, version="2.0", schemas=schemas)
    assert operation.build_json({"kind": "cat", "lives": 9}) == {"kind": "cat", "lives": 9}


@pytest.mark.parametrize("root", [PET, make_component_reference("Union")])
def test_one_of_branch_is_selected_by_mapping(root):
    mapping = {"cat": "Cat", "dog": "Dog"}
    schemas = make_schemas(STRING, {"oneOf": [CAT, DOG]}, mapping=mapping)
    schemas["Union"] = {"oneOf": [CAT, DOG], "discriminator": schemas["Pet"]["discriminator"]}
    operation = import_json_body(root, schemas=schemas)
    body = {"kind": "cat", "lives": 9}
    assert operation.build_json({"body": body}) == body
    assert "body" in operation.get_error_message({"body": {"kind": "cat"}})


def import_union(cat_schema, **discriminator):
    schema = {"oneOf": [CAT, DOG], "discriminator": {"propertyName": "kind", **discriminator}}
    schemas = {
        "Cat": cat_schema,
        "Dog": make_object("size", kind=STRING, size=INTEGER),
        "Pet": make_object(kind=STRING),
    }
    return import_json_body(schema, schemas=schemas)


@pytest.mark.parametrize("tag", [STRING, STRING | {"example": "Cat"}])
def test_one_of_enforces_implied_name(tag):
    operation = import_union(make_object(kind=tag))
    assert operation.build_json({"body": {"kind": "Cat"}}) == {"kind": "Cat"}
    assert "body" in operation.get_error_message({"body": {"kind": "Fish"}})


@pytest.mark.parametrize(
    ("cat_schema", "mapping"),
    [
        (make_object(kind=STRING | {"example": "cat"}), {}),
        (make_object(kind=STRING | {"examples": ["cat"]}), {}),
        (make_object(kind=STRING | {"default": "cat"}), {}),
        (make_object(kind=STRING) | {"example": {"kind": "cat"}}, {}),
        (make_object(kind=STRING), {"cat": "Pet"}),
        ({"oneOf": [PET]}, {}),
    ],
)
def test_one_of_ignores_implied_name_that_document_contradicts(cat_schema, mapping):
    operation = import_union(cat_schema, mapping=mapping)
    assert operation.build_json({"body": {"kind": "cat"}}) == {"kind": "cat"}
    assert '"Cat"' not in str(operation.manifest.input_schema)


def test_mapping_is_relative_to_its_file(tmp_path):
    discriminator = {"propertyName": "kind", "mapping": {"cat": "./cat.yaml"}}
    files = {
        "api.yaml": make_document({"/a": make_post_item({"$ref": "schemas/pet.yaml"})}),
        "schemas/pet.yaml": make_object(kind=STRING) | {"discriminator": discriminator},
        "schemas/cat.yaml": {"allOf": [{"$ref": "pet.yaml"}, make_object(lives=INTEGER)]},
    }
    [skill] = read_files(tmp_path, files).skills
    assert list(skill.manifest["inputSchema"]["properties"]) == ["kind", "lives"]
