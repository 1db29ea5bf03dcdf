"""The multipart bodies of imported operations, as the standard library parses them."""

import pytest

from skillway_cli.importers.request_bodies import UNNAMED_FILE
from tests.unit.skillway_cli.imported_requests import (
    JPEG,
    PNG,
    ImportedOperation,
    encode_base64,
    import_body,
    make_component_reference,
    make_object,
)
from tests.unit.skillway_cli.openapi_documents import STRING

BINARY = {"type": "string", "format": "binary"}
PNG_TEXT = encode_base64(PNG)


def import_form(schema, encoding=None, **options):
    media = {"schema": make_object(photo=schema), "encoding": {"photo": encoding or {}}}
    return import_body({"multipart/form-data": media}, schemas={"File": BINARY}, **options)


def summarize_parts(parts):
    return [
        (part.get_filename(), part.get_content_type(), part.get_payload(decode=True))
        for part in parts
    ]


@pytest.mark.parametrize(
    ("schema", "encoding", "expected_type"),
    [
        (BINARY, {}, "application/octet-stream"),
        ({}, {}, "application/octet-stream"),
        ({"allOf": [make_component_reference("File")]}, {}, "application/octet-stream"),
        ({"oneOf": [BINARY, {"type": "object"}]}, {}, "application/octet-stream"),
        (STRING | {"contentMediaType": "image/png"}, {}, "image/png"),
        ({"contentMediaType": "image/gif"}, {"contentType": "image/png"}, "image/png"),
        (STRING, {"contentType": "image/png"}, "image/png"),
        (BINARY, {"contentType": "image/jpeg, image/png"}, "image/png"),
        (BINARY, {"contentType": "image/*"}, "image/png"),
    ],
)
def test_file_part_has_bytes_type_and_extension(schema, encoding, expected_type):
    parts = import_form(schema, encoding).build_parts({"photo": PNG_TEXT})
    assert summarize_parts(parts) == [("photo.png", expected_type, PNG)]


@pytest.mark.parametrize("items", [{}, BINARY])
def test_array_of_files_has_part_for_each(items):
    operation = import_form({"type": "array", "items": items}, {"contentType": "image/*"})
    arguments = {"photo": [PNG_TEXT, encode_base64(JPEG)], "photo_filename": ["cat.png"]}
    assert summarize_parts(operation.build_parts(arguments)) == [
        ("cat.png", "image/png", PNG),
        ("photo-2.jpg", "image/jpeg", JPEG),
    ]


@pytest.mark.parametrize(
    ("filename", "expected"),
    [
        ("报告.csv", "报告.csv"),
        ("/../docs\\a.csv", "docs/a.csv"),
        ('a"; b=".csv', "a%22; b=%22.csv"),
    ],
)
def test_caller_names_file(filename, expected):
    parts = import_form(BINARY).build_parts({"photo": "YQ==", "photo_filename": filename})
    assert summarize_parts(parts) == [(expected, "text/csv", b"a")]


@pytest.mark.parametrize("photo", [PNG_TEXT, [PNG_TEXT]])
def test_surplus_filename_is_rejected(photo):
    operation = import_form({"anyOf": [BINARY, {"type": "array", "items": BINARY}]})
    message = operation.get_error_message({"photo": photo, "photo_filename": ["a.png", "b.png"]})
    assert "photo_filename has 2 items" in message


@pytest.mark.parametrize(
    ("schema", "value"), [(BINARY, PNG_TEXT), ({"type": "array", "items": BINARY}, [PNG_TEXT])]
)
def test_unnamed_file_is_sent_as_part(schema, value):
    operation = import_body({"multipart/form-data": {"schema": schema}})
    parts = operation.build_parts({"file": value})
    assert summarize_parts(parts) == [("file.png", "application/octet-stream", PNG)]
    assert list(operation.warnings) == [UNNAMED_FILE]


def test_raw_body_is_preferred_to_unnamed_file():
    operation = import_body({"multipart/form-data": {"schema": BINARY}, "image/png": {}})
    assert operation.build_request({"body": PNG_TEXT}).headers == {"Content-Type": "image/png"}
    assert list(operation.manifest.properties) == ["body"]


def test_undeclared_fields_are_files():
    schema = make_object(note=STRING) | {"additionalProperties": BINARY}
    operation = import_body({"multipart/form-data": {"schema": schema}})
    parts = operation.build_parts({"body": {"note": "YQ==", "cat": PNG_TEXT}})
    assert summarize_parts(parts) == [
        (None, "text/plain", b"YQ=="),
        ("cat.png", "application/octet-stream", PNG),
    ]


def test_encoding_applies_without_schema():
    media = {"encoding": {"photo": {"contentType": "image/png"}}}
    parts = import_body({"multipart/form-data": media}).build_parts({"body": {"photo": PNG_TEXT}})
    assert summarize_parts(parts) == [("photo.png", "image/png", PNG)]


def test_filename_cannot_add_header():
    arguments = {"photo": "YQ==", "photo_filename": "a\r\nB: c"}
    assert "photo_filename must not" in import_form(BINARY).get_error_message(arguments)


@pytest.mark.parametrize(
    ("schema", "encoding", "value", "expected"),
    [
        (STRING | {"format": "byte"}, {}, "YQ==", (None, "text/plain", b"YQ==")),
        (
            STRING | {"contentEncoding": "base64"},
            {"contentType": "image/png"},
            "YQ==",
            (None, "image/png", b"YQ=="),
        ),
        ({"oneOf": [BINARY, STRING]}, {}, "http://a", (None, "text/plain", b"http://a")),
        ({"oneOf": [BINARY, {"type": "object"}]}, {}, {}, (None, "application/json", b"{}")),
        ({}, {"contentType": "text/csv"}, "a,b", ("photo.csv", "text/csv", b"a,b")),
        (STRING, {"contentType": "application/json"}, "a", (None, "application/json", b'"a"')),
        (STRING, {"contentType": "application/json"}, "[1]", (None, "application/json", b"[1]")),
        (STRING, {"contentType": "text/html; charset=latin1"}, "é", (None, "text/html", b"\xe9")),
        (
            make_object(a=STRING),
            {"contentType": "application/xml"},
            {"a": "b"},
            (None, "application/xml", b"<photo><a>b</a></photo>"),
        ),
    ],
)
def test_part_that_is_not_raw_is_sent_as_text(schema, encoding, value, expected):
    assert summarize_parts(import_form(schema, encoding).build_parts({"photo": value})) == [
        expected
    ]


def test_untyped_part_is_text_in_openapi_3_0():
    [part] = import_form({}, version="3.0.3").build_parts({"photo": "John"})
    assert part.get_content() == "John"


@pytest.mark.parametrize(
    ("encoding", "value", "expected"),
    [
        ({}, [{"a": 1}, {}], [("photo", b'{"a":1}'), ("photo", b"{}")]),
        ({"explode": False}, ["a b", "%41"], [("photo", b"a b,%41")]),
        ({"style": "pipeDelimited"}, [1, 2], [("photo", b"1|2")]),
        ({"style": "deepObject"}, {"a": 1}, [("photo[a]", b"1")]),
        ({"explode": True}, {"a": 1, "b": 2}, [("a", b"1"), ("b", b"2")]),
    ],
)
def test_compound_part_follows_style(encoding, value, expected):
    operation = import_form({"type": "array" if isinstance(value, list) else "object"}, encoding)
    assert [
        (part.get_param("name", header="Content-Disposition"), part.get_payload(decode=True))
        for part in operation.build_parts({"photo": value})
    ] == expected


def test_exploded_part_cannot_repeat_other_field():
    schema = make_object(user=STRING, meta={"type": "object"})
    media = {"schema": schema, "encoding": {"meta": {"explode": True}}}
    message = import_body({"multipart/form-data": media}).get_error_message(
        {"user": "a", "meta": {"user": "b"}}
    )
    assert message == "user cannot be set; omit it"


def test_part_has_constant_and_provided_headers():
    headers = {"X-Kind": {"schema": {"const": "pet"}}, "X-Rank": {"schema": {"type": "integer"}}}
    operation = import_form(BINARY, {"headers": headers})
    [part] = operation.build_parts({"photo": PNG_TEXT, "photo_X-Rank": 2})
    assert (part["X-Kind"], part["X-Rank"]) == ("pet", "2")


def test_file_in_alternative_bodies_is_sent_after_fields():
    schema = {"oneOf": [make_object("url", url=STRING), make_object(photo=BINARY, note=STRING)]}
    operation = import_body({"multipart/form-data": {"schema": schema}})
    arguments = {"body": {"photo": PNG_TEXT, "note": "a"}, "photo_filename": "b.png"}
    assert summarize_parts(operation.build_parts(arguments)) == [
        (None, "text/plain", b"a"),
        ("b.png", "image/png", PNG),
    ]


@pytest.mark.parametrize("other_type", ["application/json", "application/x-www-form-urlencoded"])
def test_multipart_is_preferred_for_file_field(other_type):
    media = {"schema": make_object(photo=BINARY)}
    operation = import_body({other_type: media, "multipart/form-data": media})
    assert operation.manifest.endpoint.content_type == "multipart/form-data"


def test_swagger_form_sends_files_and_collection_format():
    parameters = [
        {"name": "ids", "in": "formData", "type": "array", "items": STRING},
        {"name": "photos", "in": "formData", "type": "array", "items": {"type": "file"}},
    ]
    operation = ImportedOperation({"parameters": parameters}, version="2.0")
    parts = operation.build_parts({"ids": ["a", "b"], "photos": [PNG_TEXT]})
    assert [part.get_payload(decode=True) for part in parts] == [b"a,b", PNG]


def test_positional_parts_follow_prefix_and_item_encodings():
    media = {
        "schema": {"type": "array", "prefixItems": [{"type": "object"}]},
        "prefixEncoding": [{}],
        "itemEncoding": {"contentType": "image/*", "headers": {"Content-Location": {}}},
    }
    operation = import_body({"multipart/related; type=application/json": media}, version="3.2.0")
    arguments = {"body": [{}, PNG_TEXT, encode_base64(JPEG)], "body_Content-Location": ["", "a"]}
    parts = operation.build_parts(arguments)
    assert summarize_parts(parts) == [
        (None, "application/json", b"{}"),
        (None, "image/png", PNG),
        (None, "image/jpeg", JPEG),
    ]
    assert [part["Content-Location"] for part in parts] == [None, "a", None]


def test_nested_multipart_is_encoded():
    media = {
        "itemSchema": {"type": "array", "prefixItems": [STRING, {}]},
        "itemEncoding": {
            "contentType": "multipart/mixed",
            "prefixEncoding": [{}, {"contentType": "image/png"}],
        },
    }
    operation = import_body({"multipart/mixed": media}, version="3.2.0")
    [part] = operation.build_parts({"body": [["a", PNG_TEXT]]})
    assert summarize_parts(part.iter_parts()) == [
        (None, "text/plain", b"a"),
        (None, "image/png", PNG),
    ]


def test_ordered_form_names_parts_by_key():
    schema = {"type": "array", "prefixItems": [make_object(photo=BINARY), make_object(note=STRING)]}
    operation = import_body({"multipart/form-data": {"schema": schema}}, version="3.2.0")
    assert summarize_parts(
        operation.build_parts({"body": [{"photo": PNG_TEXT}, {"note": "a"}]})
    ) == [
        ("photo.png", "application/octet-stream", PNG),
        (None, "text/plain", b"a"),
    ]
