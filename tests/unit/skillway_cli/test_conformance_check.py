"""The check of imported documents accepts a correct exchange, and detects each kind of fault."""

import base64
from pathlib import Path

import pytest

from tests.support.openapi.documents import list_operations, load_document
from tests.support.openapi.request_validator import RequestValidator
from tests.support.openapi.responses import LOCATION, REASON, SampleResponse, find_losses
from tests.support.stack import HttpResponse, RecordedRequest

DOCUMENT_PATH = Path(__file__).parents[2] / "integration/skillway_cli/documents/openapi-3.0.yaml"
ENCODED_FILE = base64.b64encode(b"\x00\xff").decode()
# Each value has the arguments of a call, and the correct request in HTTP syntax.
EXCHANGE_BY_OPERATION = {
    "GET /query": (
        {"top": 3, "list": ["a,b", "c"], "deep": {"x": 1}, "theme": "a+b"},
        b"GET /query?%24top=3&list=a%2Cb,c&deep%5Bx%5D=1\nAccept: */*\nCookie: theme=a%2Bb\n\n",
    ),
    "POST /vehicles": (
        {"body": {"kind": "truck", "plate": "T", "axles": 3}},
        b"POST /vehicles\nContent-Type: application/json\n\n"
        b'{"kind": "truck", "plate": "T", "axles": 3}',
    ),
    "PATCH /vehicles/{plate}": (
        {"plate": "a+b c", "x": 1},
        b'PATCH /vehicles/a+b%20c\nContent-Type: application/merge-patch+json\n\n{"x": 1}',
    ),
    "POST /forms": (
        {"text": "a&b", "flag": True, "commas": ["c", "d"]},
        b"POST /forms\nContent-Type: application/x-www-form-urlencoded\n\n"
        b"text=a%26b&flag=true&commas=c,d",
    ),
    "POST /photos": (
        {"photo": ENCODED_FILE},
        b"POST /photos\nContent-Type: multipart/form-data; boundary=b\n\n"
        b'--b\r\nContent-Disposition: form-data; name="photo"\r\nContent-Type: image/png\r\n\r\n'
        b"\x00\xff\r\n--b--\r\n",
    ),
}


@pytest.fixture(scope="module")
def find_violations():
    document = load_document(DOCUMENT_PATH)
    operation_by_key = {operation.key: operation for operation in list_operations(document)}

    def find_violations(key, message, arguments):
        head, _, body = message.partition(b"\n\n")
        request_line, *header_lines = head.decode().split("\n")
        headers = dict(line.split(": ") for line in header_lines)
        request = RecordedRequest(*request_line.split(" ", 1), headers, body)
        return RequestValidator(document).find_violations(operation_by_key[key], request, arguments)

    return find_violations


@pytest.mark.parametrize("key", EXCHANGE_BY_OPERATION)
def test_correct_request_has_no_violation(find_violations, key):
    arguments, message = EXCHANGE_BY_OPERATION[key]
    assert find_violations(key, message, arguments) == []


@pytest.mark.parametrize(
    ("key", "original", "replacement", "expected"),
    [
        ("GET /query", b"GET", b"POST", "the method is POST"),
        ("GET /query", b"/query", b"/queries", "does not match the path"),
        ("GET /query", b"%24top=3&", b"", "the query parameter $top is missing"),
        ("GET /query", b"top=3", b"top=x", "$top: the value is not of type 'integer'"),
        ("GET /query", b"top=3", b"top=4", "the argument top is not in the request"),
        ("GET /query", b"top=3", b"top=3&other=1", "the query parameter other is not declared"),
        ("GET /query", b"a%2Cb,c", b"a,b,c", "the argument list is not in the request"),
        ("GET /query", b"a%2Cb,c", b"a%2Cb&list=c", "list is sent 2 times"),
        ("GET /query", b"deep%5Bx%5D", b"x", "the argument deep is not in the request"),
        ("GET /query", b"Cookie: theme=", b"Theme: ", "the header parameter theme is not declared"),
        ("GET /query", b"*/*", b"image/png", "Accept: image/png excludes"),
        ("GET /query", b"\n\n", b"\n\n{}", "the body is not declared"),
        ("POST /vehicles", b"application/json", b"text/json", "text/json is not declared"),
        ("POST /vehicles", b"3", b'"3"', "body.axles: the value is not of type 'integer'"),
        ("POST /vehicles", b"truck", b"boat", "the discriminator kind selects no schema"),
        ("POST /vehicles", b"3}", b'3, "id": 1}', "read-only"),
        ("PATCH /vehicles/{plate}", b"%20", b" ", "is not a valid URI"),
        ("PATCH /vehicles/{plate}", b"%20", b"+", "the argument plate is not in the request"),
        ("PATCH /vehicles/{plate}", b"merge-", b"json-", "a JSON Patch must be an array"),
        ("PATCH /vehicles/{plate}", b"1}", b'1, "y": 2}', "the field y is not declared"),
        ("POST /forms", b"%26", b"&", "the field b is not declared"),
        ("POST /forms", b"true", b"True", "body.flag: the value is not of type 'boolean'"),
        ("POST /photos", b"image/png", b"text/plain", "the part photo is text/plain"),
        ("POST /photos", b"\x00\xff", ENCODED_FILE.encode(), "the argument photo is not in"),
    ],
)
def test_altered_request_has_violation(find_violations, key, original, replacement, expected):
    arguments, message = EXCHANGE_BY_OPERATION[key]
    violations = find_violations(key, message.replace(original, replacement), arguments)
    assert expected in "\n".join(violations)


def make_image_result(data):
    return {"_content": [{"type": "image", "mimeType": "image/png", "data": data}]}


@pytest.mark.parametrize(
    ("sample", "complete_body", "incomplete_body"),
    [
        (SampleResponse(200, "application/json", b"{}", {"a": None}), {"a": None}, {}),
        (
            SampleResponse(200, "application/jsonl", b"1\n2", [1, 2]),
            {"result": [1, 2]},
            {"result": [1]},
        ),
        (SampleResponse(200, "text/plain", b"\xe9", "é"), {"result": "é"}, {"result": "\ufffd"}),
        (
            SampleResponse(200, "image/png", b"\x00\xff", b"\x00\xff"),
            make_image_result(ENCODED_FILE),
            make_image_result("AA=="),
        ),
        (SampleResponse(204), {"_gateway": {"status": 204}}, {}),
        (
            SampleResponse(201),
            {"_gateway": {"status": 201, "location": LOCATION}},
            {"_gateway": {"status": 201}},
        ),
        (
            SampleResponse(403, "text/plain", REASON.encode()),
            {"error": {"message": f"⟦untrusted⟧{REASON}⟦/untrusted⟧"}},
            {"error": {"message": REASON}},
        ),
    ],
)
def test_only_incomplete_result_has_losses(sample, complete_body, incomplete_body):
    status = 200 if sample.status < 400 else 422
    assert not list(find_losses(sample, HttpResponse(status, complete_body, {})))
    assert list(find_losses(sample, HttpResponse(status, incomplete_body, {})))
