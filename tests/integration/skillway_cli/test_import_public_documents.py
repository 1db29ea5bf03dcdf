"""Public OpenAPI documents import, and every skill sends valid requests and loses no response."""

import re

import pytest

from tests.support import providers
from tests.support.openapi.imported_api import find_failures

DOCUMENT_NAMES = """
alertmanager-v2.yaml etcd-rpc.json keycloak-21.0.2.json oai-petstore-expanded.yaml
oai-tictactoe.yaml oai-uspto.yaml openai.yaml qdrant-v1.18.json qdrant-v1.19.json weknora-zh.json
readme-parameters-style.json readme-schema-circular.json readme-server-variables.json
twilio-api-v2010.json
"""

# The document's path has a variable without a parameter object, which OpenAPI forbids.
UNDECLARED_VARIABLE = r"the path parameter \w+ is not declared"
# The importer converts `oneOf` to `anyOf`, so it accepts both of two exclusive fields.
EXCLUSIVE_FIELDS = r"body\.tool_resources\.file_search: the value is valid under each of .*"
# The document has `oneOf: [integer, number]`, which no integer satisfies.
OVERLAPPING_NUMBERS = r"body\.workflow\.state_variables\.\w+: the value is valid under each of .*"
# The document gives an array the style `deepObject`, which OpenAPI defines only for objects.
DEEP_ARRAY = r"body\.array: the value is not of type 'array'|the argument array is not in .*"
# `files` is one file or a list. The generator pairs one file with two names.
SURPLUS_FILE_NAME = r"nothing is sent: files_filename has 2 items, .*"
ARTIFACTS_PATH = "/sessions/{session_id}/messages/{message_id}/artifacts"
EXPECTED_FAILURES = {
    "keycloak-21.0.2.json": {"OPTIONS /admin/{any}": UNDECLARED_VARIABLE},
    "openai.yaml": {
        "POST /assistants": EXCLUSIVE_FIELDS,
        "POST /threads": EXCLUSIVE_FIELDS,
        "POST /chatkit/sessions": OVERLAPPING_NUMBERS,
        "POST /skills": SURPLUS_FILE_NAME,
        "POST /skills/{skill_id}/versions": SURPLUS_FILE_NAME,
    },
    "readme-parameters-style.json": {"POST /anything/form-data/deepObject": DEEP_ARRAY},
    "weknora-zh.json": {
        "GET /organizations/{id}/search-users": UNDECLARED_VARIABLE,
        f"GET {ARTIFACTS_PATH}": UNDECLARED_VARIABLE,
        f"GET {ARTIFACTS_PATH}/{{index}}/download": UNDECLARED_VARIABLE,
    },
}


@pytest.mark.parametrize("file_name", DOCUMENT_NAMES.split())
async def test_imported_skills_conform_to_public_document(
    stack, upstream, datasets_directory, file_name
):
    failures = await find_failures(stack, upstream, datasets_directory / "openapi" / file_name)
    pattern_by_key = EXPECTED_FAILURES.get(file_name, {})
    unexpected_failures = [
        f"{key}: {message}"
        for key, message in failures
        if not (key in pattern_by_key and re.fullmatch(pattern_by_key[key], message))
    ]
    assert not unexpected_failures, "\n".join(unexpected_failures)
    assert pattern_by_key.keys() == {key for key, _ in failures}, "An exception is obsolete."

    skill_count = len(await stack.get_version_states())
    for tool_format in ("openai", "openai&strict=true", "anthropic", "gemini", "mcp"):
        tools = (await stack.get(f"/v1/tools?limit=1000&format={tool_format}")).body["tools"]
        assert len(providers.assert_valid_tools(tool_format, tools)) == skill_count
