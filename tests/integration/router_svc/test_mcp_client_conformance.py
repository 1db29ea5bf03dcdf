"""Runs the client scenarios of MCP's conformance suite against the importer and a router."""

import asyncio
import json
import shlex
import subprocess

import pytest
from aiohttp import web

from tests.support.binaries import provision_conformance_suite
from tests.support.mcp_imports import publish_http_server

SCENARIOS_BY_REVISION = {
    "2025-11-25": "initialize tools_call sse-retry json-schema-2020-12-preservation",
    "2026-07-28": """tools_call request-metadata sep-2322-client-request-state http-standard-headers
        http-custom-headers http-invalid-tool-headers json-schema-ref-no-deref
        json-schema-2020-12-preservation""",
}
# These checks run only after the client has answered an elicitation, which Skillway does not offer.
ELICITATION_CHECKS = {
    "sep-2322-client-request-state": {
        "sep-2322-client-request-state-echoed",
        "sep-2322-client-jsonrpc-id-different",
        "sep-2322-client-no-state-omitted",
    }
}
# The suite starts its client as a command. This one passes its input to the test's own process.
DRIVER_SOURCE = """
const [driverUrl, serverUrl] = process.argv.slice(2);
const context = JSON.parse(process.env.MCP_CONFORMANCE_CONTEXT ?? "{}");
const scenario = process.env.MCP_CONFORMANCE_SCENARIO;
const body = JSON.stringify({ serverUrl, scenario, context });
const response = await fetch(driverUrl, { method: "POST", body });
process.exit(response.ok ? 0 : 1);
"""
SAMPLE_VALUES = {"string": "a", "number": 2, "integer": 3}


def build_calls(manifests, context):
    """Return the tool name and the arguments of each call that the scenario expects."""
    if "toolCalls" in context:
        return [(call["name"], call["arguments"]) for call in context["toolCalls"]]
    if "json_schema_echo" in manifests:
        schema = manifests["json_schema_2020_12_tool"].input_schema
        return [("json_schema_echo", {"schema": schema})]
    return [
        (name, {key: SAMPLE_VALUES[manifest.properties[key]["type"]] for key in manifest.required})
        for name, manifest in manifests.items()
    ]


@pytest.mark.parametrize("revision", SCENARIOS_BY_REVISION)
async def test_client_scenarios_pass(stack, upstream, tmp_path, revision):
    async def run_client(request):
        inputs = json.loads(await request.read())
        manifests = await publish_http_server(stack, inputs["serverUrl"], inputs["scenario"])
        for name, arguments in build_calls(manifests, inputs["context"]):
            await stack.call(manifests[name].skill_name, arguments)
        completed_scenarios.append(inputs["scenario"])
        return web.Response()

    scenarios = SCENARIOS_BY_REVISION[revision].split()
    completed_scenarios = []
    upstream.respond = run_client
    node, suite = provision_conformance_suite()
    (tmp_path / "driver.mjs").write_text(DRIVER_SOURCE)
    # One process runs all scenarios, because the suite is slow to start. It cannot select several.
    (tmp_path / "driver.sh").write_text(
        f'case "$MCP_CONFORMANCE_SCENARIO" in {"|".join(scenarios)})'
        f' exec {shlex.quote(node)} driver.mjs {upstream.url} "$1";; esac'
    )
    command = [node, suite, "client", "--command", "sh driver.sh", "--suite", "all"]
    command += ["--spec-version", revision, "--output-dir", "results"]
    process = await asyncio.to_thread(
        subprocess.run, command, capture_output=True, text=True, cwd=tmp_path
    )
    output = process.stdout + process.stderr
    assert sorted(completed_scenarios) == sorted(scenarios), output
    for scenario in scenarios:
        [checks_file] = tmp_path.glob(f"results/{scenario}-*/checks.json")
        checks = json.loads(checks_file.read_text())
        failed_ids = {check["id"] for check in checks if check["status"] in ("FAILURE", "WARNING")}
        assert failed_ids == ELICITATION_CHECKS.get(scenario, set()), checks
        assert any(check["status"] == "SUCCESS" for check in checks), checks
