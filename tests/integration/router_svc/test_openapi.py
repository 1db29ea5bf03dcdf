"""Fuzzes the router with Schemathesis, and checks each response against the OpenAPI document."""

import asyncio
import json
import re
import subprocess
from string import Template
from urllib.parse import urlsplit

import pytest
from aiohttp import web

from tests.support.binaries import provision_schemathesis
from tests.support.processes import ADMIN_KEY
from tests.support.stack import make_input_schema

CHECKS = (
    "not_a_server_error",
    "status_code_conformance",
    "content_type_conformance",
    "response_schema_conformance",
)
FUZZ_TIMEOUT_SECONDS = 540

# Generated path parameters only reach the 404 response, so half are replaced by existing IDs.
# Only an operation that takes `deadline_ms` may return 504: a generated deadline can be 1 ms.
CONFIG_TEMPLATE = Template("""
[dictionaries]
skills = { values = ["thing.get"] }
jobs = { values = ["$job_id"] }
pages = { values = ["$page_token"] }

[parameters]
"path.skill" = { dictionary = "skills", probability = 0.5 }
"path.job_id" = { dictionary = "jobs", probability = 0.5 }
"path.page" = { dictionary = "pages", probability = 0.5 }

[[operations]]
include-path = "/v1/call/{skill}"
parameters = { skill = "thing.get" }
checks.not_a_server_error.expected-statuses = ["2xx", "4xx", "504"]

[[operations]]
include-path = "/v1/route"
checks.not_a_server_error.expected-statuses = ["2xx", "4xx", "504"]

[checks.not_a_server_error]
expected-statuses = ["2xx", "4xx"]
""")


async def create_finished_job(stack):
    """Run a job to completion, and return its ID."""
    job_id = (await stack.call("thing.get", **{"async": True})).body["job_id"]
    await stack.wait_for_job_status(job_id, "succeeded")
    return job_id


async def create_result_page(stack):
    """Call a skill whose result is truncated, and return the token of the second page."""
    upstream = await stack.add_upstream()
    upstream.respond = lambda _: web.json_response("x" * 9000)
    await stack.publish(upstream.make_manifest("text.get"))
    response = await stack.call("text.get", max_output_characters=1200)
    return response.body["_gateway"]["more"].rpartition("/")[2]


def find_operations_without_success(document, har_path):
    """Return the operations in `document` that have no 2xx response in the file `har_path`."""
    successful_requests = {
        f"{entry['request']['method']} {urlsplit(entry['request']['url']).path}"
        for entry in json.loads(har_path.read_bytes())["log"]["entries"]
        if 200 <= entry["response"]["status"] < 300
    }
    operations = [
        f"{method.upper()} {path}"
        for path, methods in document["paths"].items()
        for method in methods
    ]

    def has_successful_request(operation):
        pattern = re.sub(r"\{\w+\}", "[^/]+", operation)
        return any(re.fullmatch(pattern, request) for request in successful_requests)

    return [operation for operation in operations if not has_successful_request(operation)]


@pytest.mark.timeout(FUZZ_TIMEOUT_SECONDS + 30)
async def test_fuzzed_responses_conform_to_openapi_document(stack, upstream, tmp_path):
    schema = make_input_schema(id={"type": "string"}, limit={"type": "integer"})
    await stack.publish(
        upstream.make_manifest(inputSchema=schema), upstream.make_manifest("thing.set", "POST")
    )
    config = CONFIG_TEMPLATE.substitute(
        job_id=await create_finished_job(stack), page_token=await create_result_page(stack)
    )
    (tmp_path / "schemathesis.toml").write_text(config)
    upstream.requests.clear()
    har_path = tmp_path / "requests.har"
    command = [
        *(provision_schemathesis(), "run", f"{stack.router.address}/openapi.json"),
        *("-H", f"Authorization: Bearer {ADMIN_KEY}", "--max-examples=60", "--seed=1"),
        *(f"--checks={','.join(CHECKS)}", "--report=har", f"--report-har-path={har_path}"),
    ]
    process = await asyncio.to_thread(
        subprocess.run,
        command,
        cwd=tmp_path,
        capture_output=True,
        text=True,
        timeout=FUZZ_TIMEOUT_SECONDS,
    )
    assert process.returncode == 0, process.stdout[-16000:] + process.stderr[-1000:]
    assert len(upstream.requests) > 10
    document = (await stack.get("/openapi.json")).body
    assert find_operations_without_success(document, har_path) == []


async def test_schema_names_do_not_follow_class_names(stack):
    schemas = (await stack.get("/openapi.json")).body["components"]["schemas"]
    assert {"Browsing", "Listing", "Place", "Prefix", "Refusal", "Replay", "Selection"} <= set(
        schemas
    )
