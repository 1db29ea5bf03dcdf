"""Runs MCP's official conformance suite, with the tools that it expects published as skills."""

import asyncio
import json
import re
import subprocess
from fnmatch import fnmatch

from aiohttp import web

from skillway import SkillError, skill
from tests.support.binaries import provision_conformance_suite
from tests.support.processes import ADMIN_KEY
from tests.support.stack import make_input_schema

SUITE_TIMEOUT_SECONDS = 50
REVISIONS = ("2026-07-28", "2025-11-25")
"""The scenarios of 2025-11-25 include all those of the two earlier revisions."""

INAPPLICABLE_SCENARIOS = {
    "Only tools are offered": "resources-* prompts-* completion-complete sep-2164-* sep-2640-*",
    "No log or progress is sent": "logging-set-level tools-call-with-*",
    "There are no sessions": "server-session-lifecycle server-sse-polling",
    "A skill cannot request input; only skillway_route does": (
        "tools-call-sampling tools-call-elicitation elicitation-* tasks-mrtr-* "
        "input-required-result-[!u]*"
    ),
    "No tool requires tasks, since skillway_job polls any job": "tasks-required-task-error",
    "The suite skips it for every server": "tasks-status-notifications",
}
"""Name patterns, by the reason that the scenarios do not apply."""
INAPPLICABLE_CHECKS = {
    "sep-2549-prompts-list-caching-hints": "Only tools are offered",
    "sep-2549-resources-list-caching-hints": "Only tools are offered",
    "sep-2549-resources-templates-list-caching-hints": "Only tools are offered",
    "sep-2575-server-no-log-without-loglevel": "It needs a tool that logs",
    "sep-2575-server-rejects-undeclared-capability": "It needs a tool that requires sampling",
    "sep-2575-missing-capability-http-400": "It needs a tool that requires sampling",
    "sep-2575-http-server-no-independent-requests-on-stream": "It needs a skill that elicits",
    "tasks-result-type-complete-on-non-task-responses": "It needs a job that elicits",
    "sep-2663-tasks-get-status-failed": "A skill's crash is a tool error, with or without a task",
    "tasks-headers-tolerate-mcp-method-on-tools-call": "It expects plain text, and not JSON",
    "server-sse-multiple-streams-session": "There are no sessions",
}
"""The checks that an applicable scenario cannot pass, with the reason."""

IMAGE = {"type": "image", "mimeType": "image/png", "data": "iVBORw0KGgo="}
AUDIO = {"type": "audio", "mimeType": "audio/wav", "data": "UklGRg=="}
RESOURCE = {
    "type": "resource",
    "resource": {"uri": "test://a", "mimeType": "text/plain", "text": "A"},
}
BLOCKS = {
    "test_simple_text": [],
    "test_image_content": [IMAGE],
    "test_audio_content": [AUDIO],
    "test_embedded_resource": [RESOURCE],
    "test_multiple_content_types": [IMAGE, RESOURCE],
}
SCHEMA = {
    "$schema": "https://json-schema.org/draft/2020-12/schema",
    "type": "object",
    "$defs": {
        "address": {
            "$anchor": "addressDef",
            "type": "object",
            "properties": {"city": {"type": "string"}},
        }
    },
    "properties": {
        "address": {"$ref": "#/$defs/address"},
        "phone": {"type": "string"},
        "email": {"type": "string"},
    },
    "allOf": [{"anyOf": [{"required": ["phone"]}, {"required": ["email"]}]}],
    "if": {"required": ["address"]},
    "then": {"required": ["phone"]},
    "else": {"required": ["email"]},
    "additionalProperties": False,
}


@skill("greet", version="1.0.0", effect="read")
async def greet_user(name: str = "") -> str:
    """Greet `name`."""
    return f"Hello, {name}!"


@skill("slow_compute", version="1.0.0", effect="read", policy={"async": True})
async def sleep_and_return(seconds: float = 0, label: str = "") -> str:
    """Return `label` after `seconds`."""
    await asyncio.sleep(seconds)
    return label


@skill("failing_job", version="1.0.0", effect="read", policy={"async": True})
async def reject_call() -> str:
    """Reject every call."""
    raise SkillError("The job failed.")


@skill("protocol_error_job", version="1.0.0", effect="read", policy={"async": True})
async def raise_exception() -> str:
    """Crash on every call."""
    raise RuntimeError


async def publish_fixture_tools(stack, upstream):
    def handle_request(request):
        blocks = BLOCKS.get(request.path[1:])
        return web.json_response({"_content": blocks}, status=400 if blocks is None else 200)

    upstream.respond = handle_request
    header_schema = make_input_schema(region={"type": "string", "x-mcp-header": "Region"})
    await stack.publish(
        *(
            upstream.make_manifest(name, path=f"/{name}")
            for name in (*BLOCKS, "test_error_handling")
        ),
        upstream.make_manifest("json_schema_2020_12_tool", inputSchema=SCHEMA),
        upstream.make_manifest("test_custom_headers", inputSchema=header_schema),
    )
    await stack.add_executor(greet_user, sleep_and_return, reject_call, raise_exception)


async def start_authenticating_proxy(stack):
    """Return the URL of a proxy that adds an API key, which the suite cannot send."""

    async def forward_request(request):
        headers = dict(request.headers) | {"Authorization": f"Bearer {ADMIN_KEY}"}
        url = stack.router.address + request.path
        body = await request.read()
        async with stack.http.request(request.method, url, data=body, headers=headers) as response:
            return web.Response(
                status=response.status,
                body=await response.read(),
                content_type=response.content_type,
            )

    proxy = await stack.add_upstream()
    proxy.respond = forward_request
    return f"{proxy.url}/mcp"


async def run_suite(*arguments, directory):
    command = [*provision_conformance_suite(), *arguments]
    process = await asyncio.to_thread(
        subprocess.run,
        command,
        capture_output=True,
        text=True,
        cwd=directory,
        timeout=SUITE_TIMEOUT_SECONDS,
    )
    return process.stdout


async def run_scenarios(url, revision, directory):
    """Return the checks of each scenario that the suite runs for `revision`, by scenario name."""
    arguments = ("server", "--url", url, "--requirements", revision, "--output-dir", revision)
    await run_suite(*arguments, directory=directory)
    return {
        re.fullmatch(r"server-(.+)-\d{4}-\d\d-\d\dT.+", path.parent.name)[1]: json.loads(
            path.read_text()
        )
        for path in (directory / revision).glob("*/checks.json")
    }


def is_applicable(scenario):
    patterns = " ".join(INAPPLICABLE_SCENARIOS.values()).split()
    return not any(fnmatch(scenario, pattern) for pattern in patterns)


async def test_every_applicable_conformance_check_passes(stack, upstream, tmp_path):
    await publish_fixture_tools(stack, upstream)
    url = await start_authenticating_proxy(stack)
    scenario_list, *reports = await asyncio.gather(
        run_suite("list", "--server", directory=tmp_path),
        *(run_scenarios(url, revision, tmp_path) for revision in REVISIONS),
    )
    # A scenario that does not apply still validates each response against the revision's schema.
    failures = {
        check["id"]: (scenario, check.get("errorMessage"))
        for report in reports
        for scenario, checks in report.items()
        for check in checks
        if check["status"] in ("FAILURE", "WARNING")
        and (is_applicable(scenario) or check["id"] == "wire-schema-valid")
    }
    assert {key: value for key, value in failures.items() if key not in INAPPLICABLE_CHECKS} == {}
    assert failures.keys() == INAPPLICABLE_CHECKS.keys()
    applicable_scenarios = set(filter(is_applicable, re.findall(r"- (\S+) \[", scenario_list)))
    assert applicable_scenarios == {
        scenario for report in reports for scenario in report if is_applicable(scenario)
    }
