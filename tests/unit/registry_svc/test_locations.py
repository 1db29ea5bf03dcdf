"""Admission and compatibility of an endpoint's argument encodings."""

import json

import pytest

from registry_svc.admission.compatibility import compare_manifests, get_overall_verdict
from registry_svc.admission.lint import lint_manifest


def lint_location(location):
    document = {
        "skillName": "a",
        "version": "1.0.0",
        "description": "A",
        "inputSchema": {"properties": {"a": {"type": "string"}}},
        "endpoint": {"url": "http://pets.test/a", "arguments": {"a": location}},
    }
    return lint_manifest(json.dumps(document).encode())


@pytest.mark.parametrize(
    ("location", "message"),
    [
        ({"in": "path", "multiSegment": True}, "slashesIn"),
        ({"in": "body", "part": "b"}, "has `part`"),
        ({"in": "partHeader", "name": "Content-Disposition"}, "cannot be sent"),
        ({"in": "body", "contentType": "png"}, "not a media type"),
        ({"in": "wholeBody", "parts": [{"headers": {"A": "b\r\nC: d"}}]}, "part header"),
    ],
)
def test_invalid_encoding_is_rejected(location, message):
    [error] = lint_location(location).errors
    assert message in error.message


def test_text_argument_that_becomes_file_is_breaking():
    old = lint_location({"in": "wholeBody"}).manifest
    new = lint_location({"in": "wholeBody", "file": True}).manifest
    assert get_overall_verdict(compare_manifests(old, new)) == "breaking"
