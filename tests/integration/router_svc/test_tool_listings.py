"""Every listing satisfies the providers' SDKs and the official MCP clients, whatever the skills."""

import asyncio
import json
import subprocess
from contextlib import asynccontextmanager
from pathlib import Path

import httpx2
from aiohttp import web
from mcp import Client as McpClient
from mcp.client.streamable_http import streamable_http_client

from skillway import AsyncClient, Client
from skillway.manifest import loader
from skillway_cli.importers import openapi
from tests.support import providers
from tests.support.binaries import provision_npm_package
from tests.support.processes import ADMIN_KEY
from tests.support.schema_generator import generate_sample
from tests.support.unusual_schemas import TEXT, UNUSUAL_SCHEMAS, make_object

TYPESCRIPT_CLIENTS = {
    "@modelcontextprotocol/client": "2.6.0",
    "@modelcontextprotocol/sdk": "1.32.3",
}
TYPESCRIPT_SCRIPT = Path(providers.__file__).with_name("list_mcp_tools.cjs")
TYPESCRIPT_TIMEOUT_SECONDS = 120
GENERATED_SKILL_COUNT = 60


@asynccontextmanager
async def connect_python_client(stack, mode):
    headers = {"Authorization": f"Bearer {ADMIN_KEY}"}
    async with httpx2.AsyncClient(headers=headers, trust_env=False) as http_client:
        url = f"{stack.router.address}/mcp?tools=all"
        async with McpClient(
            streamable_http_client(url, http_client=http_client), mode=mode
        ) as client:
            yield client


async def list_with_python_client(stack, mode, called_names):
    async with connect_python_client(stack, mode) as client:
        page = await client.list_tools()
        names = [tool.name for tool in page.tools]
        while page.next_cursor:
            page = await client.list_tools(cursor=page.next_cursor)
            names += [tool.name for tool in page.tools]
        for name in called_names:
            assert not (await client.call_tool(name, {})).is_error
    return names


async def list_with_typescript_client(stack, package, called_names=(), tools="all"):
    node, modules = provision_npm_package(package, TYPESCRIPT_CLIENTS[package])
    url = f"{stack.router.address}/mcp?tools={tools}"
    command = [node, TYPESCRIPT_SCRIPT, modules, package, url, ADMIN_KEY, *called_names]
    output = await asyncio.to_thread(
        subprocess.check_output, command, timeout=TYPESCRIPT_TIMEOUT_SECONDS
    )
    return json.loads(output)


async def list_for_provider(stack, tool_format):
    names = []
    cursor = ""
    while cursor is not None:
        page = (await stack.get(f"/v1/tools?limit=1000&cursor={cursor}&format={tool_format}")).body
        names += [tool["name"] for tool in providers.assert_valid_tools(tool_format, page["tools"])]
        cursor = page.get("next_cursor")
    return names


def omit_meta_tools(names):
    return [name for name in names if not name.startswith("skillway_")]


async def assert_all_skills_are_listed(stack, manifests, called_names=()):
    """The MCP clients also call `called_names`, and validate the results against the listing."""
    expected_names = sorted(manifest["skillName"] for manifest in manifests)
    for package in TYPESCRIPT_CLIENTS:
        names = await list_with_typescript_client(stack, package, called_names)
        assert omit_meta_tools(names) == expected_names
    for mode in ("2026-07-28", "legacy"):
        names = await list_with_python_client(stack, mode, called_names)
        assert omit_meta_tools(names) == expected_names
    for tool_format in providers.TOOL_FORMATS:
        assert await list_for_provider(stack, tool_format) == expected_names


async def test_unusual_and_generated_schemas_are_listed(stack, upstream):
    generated = {
        f"seed_{seed}": generate_sample(seed).schema for seed in range(GENERATED_SKILL_COUNT)
    }
    manifests = [
        upstream.make_manifest(name, "POST", inputSchema=schema, outputSchema=schema)
        for name, schema in (UNUSUAL_SCHEMAS | generated).items()
    ]
    documented_fields = {
        "outputSchema": make_object({"count": TEXT}, required=["absent"]),
        "output": {"enforceSchema": False},
    }
    manifests.append(upstream.make_manifest("documented", **documented_fields))
    await stack.publish(*manifests)
    await assert_all_skills_are_listed(stack, manifests, ["documented", "inherited_names"])
    for package in TYPESCRIPT_CLIENTS:
        assert "skillway_call" in await list_with_typescript_client(stack, package, tools="meta")


async def test_skills_of_public_documents_are_listed(stack, upstream, datasets_directory, caplog):
    manifests = []
    for path in sorted((datasets_directory / "openapi").iterdir()):
        if path.suffix in (".json", ".yaml"):
            [document] = loader.load_documents(path)
            listing = openapi.read_document(document.value, openapi.Selection(), upstream.url, None)
            manifests += [skill.manifest for skill in listing.skills]
    manifests = [
        manifest | {"skillName": f"skill_{index}", "version": "1.0.0"}
        for index, manifest in enumerate(manifests)
    ]
    assert manifests
    await stack.publish(*manifests)
    await assert_all_skills_are_listed(stack, manifests)
    assert "without its schemas" not in caplog.text


async def test_aliases_are_mapped_back_through_every_interface(stack, upstream):
    schema = make_object({"$top": TEXT, "密码": TEXT}, additionalProperties=False)
    await stack.publish(upstream.make_manifest("a.b", "POST", inputSchema=schema))
    [tool] = (await stack.get("/v1/tools?format=anthropic")).body["tools"]
    [password_alias] = tool["input_schema"]["properties"].keys() - {"top", "idempotency_key"}
    arguments = {"top": "5", password_alias: "hunter2"}
    await stack.call("a_b", arguments)
    async with connect_python_client(stack, "2026-07-28") as mcp_client:
        await mcp_client.call_tool("a_b", arguments)
    async with AsyncClient(stack.router.address, ADMIN_KEY) as client:
        await client.run_tools([{"functionCall": {"name": "a_b", "args": arguments}}])
    bodies = [json.loads(request.body) for request in upstream.requests]
    assert bodies == [{"$top": "5", "密码": "hunter2"}] * 3
    await stack.call("a_b", arguments | {"密码": "hunter2"})
    await stack.call("a_b", arguments, version="9.0.0")
    decisions = await stack.get_decisions("kind=call")
    assert len(decisions) == 5
    assert "hunter2" not in str(decisions)


async def test_unanswerable_result_with_mistyped_field_passes_client_validation(stack, upstream):
    upstream.respond = lambda request: web.json_response({"answerable": False, "order": None})
    await stack.publish(upstream.make_manifest("find", outputSchema=make_object({"order": TEXT})))
    async with connect_python_client(stack, "2026-07-28") as client:
        result = await client.call_tool("find", {})
    assert result.structured_content["_gateway"]["mistyped_fields"] == {"order": None}


async def test_both_clients_reply_with_image_block(stack, upstream):
    image = {"type": "image", "mimeType": "image/png", "data": "AAAA" * 100_000}
    upstream.respond = lambda request: web.json_response({"_content": [image]})
    await stack.publish(upstream.make_manifest("chart"))
    calls = [{"type": "tool_use", "id": "1", "name": "chart", "input": {}}]
    async with AsyncClient(stack.router.address, ADMIN_KEY) as async_client:
        replies = await async_client.run_tools(calls)
    with Client(stack.router.address, ADMIN_KEY) as client:
        replies += await asyncio.to_thread(client.run_tools, calls)
    assert [reply["content"][1]["source"]["data"] for reply in replies] == [image["data"]] * 2
