"""Linting a manifest sends no network request."""

import json

from registry_svc.admission.lint import lint_manifest
from tests.support.stack import make_manifest


async def test_remote_schema_reference_is_rejected_without_request(upstream):
    for keyword in ("$ref", "$schema"):
        document = make_manifest(inputSchema={keyword: f"{upstream.url}/schema.json"})
        assert lint_manifest(json.dumps(document).encode()).errors
    assert upstream.requests == []
