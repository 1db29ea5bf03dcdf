"""Imports MCP's reference servers unedited, and calls every tool through a router."""

import asyncio
import base64
import gzip
import shlex
import subprocess

from tests.support.binaries import provision_npm_package
from tests.support.mcp_imports import publish_http_server, publish_stdio_server
from tests.support.processes import Process, find_free_ports, is_listening, wait_for

SERVER_VERSION = "2026.8.31"
# The everything server has no option for its address, and would listen on every interface.
LOOPBACK_PRELOAD_SOURCE = """
const { Server } = require("node:net");
const listen = Server.prototype.listen;
Server.prototype.listen = function (port, callback) {
  return listen.call(this, port, "127.0.0.1", callback);
};
"""
EVERYTHING_CALLS = {
    "echo": {"message": "你好"},
    "get-annotated-message": {"messageType": "error", "includeImage": True},
    "get-env": {},
    "get-resource-links": {"count": 2},
    "get-resource-reference": {},
    "get-structured-content": {"location": "Chicago"},
    "get-sum": {"a": 1, "b": 2},
    "get-tiny-image": {},
    # Without `data`, this tool fetches a public URL.
    "gzip-file-as-resource": {"data": "data:text/plain,abc", "outputType": "resource"},
    "toggle-simulated-logging": {},
    "toggle-subscriber-updates": {},
    "trigger-long-running-operation": {"duration": 0.1, "steps": 2},
    "simulate-research-query": {"topic": "gateways"},
}


def build_command(name, *arguments, node_options=(), **variables):
    """Return the command of a reference server, whose environment has only `variables`."""
    node, modules = provision_npm_package(f"@modelcontextprotocol/server-{name}", SERVER_VERSION)
    assignments = [f"{key}={value}" for key, value in variables.items()]
    script = modules / ".bin" / f"mcp-server-{name}"
    return ["env", "-i", *assignments, node, *node_options, str(script), *arguments]


async def call_tools(stack, manifests, calls):
    """Make `calls` in order, which must cover `manifests`, and return each result by tool name."""
    assert calls.keys() == manifests.keys()
    results = {}
    for name, arguments in calls.items():
        response = await stack.call(manifests[name].skill_name, arguments, deadline_ms=60_000)
        assert response.status == 200, (name, response.body)
        del response.body["_gateway"]
        results[name] = response.body
    return results


async def test_everything_server_tools_return_results_over_each_transport(stack, tmp_path):
    async def publish_over_http(transport, path, port):
        command = build_command(
            "everything", transport, node_options=["--require", str(preload)], PORT=port
        )
        stack.enter_context(Process(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL))
        await asyncio.to_thread(wait_for, lambda: is_listening(port))
        return await publish_http_server(stack, f"http://127.0.0.1:{port}{path}", transport)

    preload = tmp_path / "loopback.cjs"
    preload.write_text(LOOPBACK_PRELOAD_SOURCE)
    http_port, sse_port = find_free_ports(2)
    # The transports run concurrently, because the research task takes four seconds.
    manifest_sets = await asyncio.gather(
        publish_over_http("streamableHttp", "/mcp", http_port),
        publish_over_http("sse", "/sse", sse_port),
        publish_stdio_server(stack, shlex.join(build_command("everything", "stdio")), "stdio"),
    )
    result_sets = await asyncio.gather(
        *(call_tools(stack, manifests, EVERYTHING_CALLS) for manifests in manifest_sets)
    )
    for results in result_sets:
        assert results["echo"] == {"result": "Echo: 你好"}
        assert results["get-annotated-message"]["_annotations"][0]["priority"] == 1
        assert len(results["get-resource-links"]["_content"]) == 2
        assert results["get-structured-content"].keys() == {"temperature", "conditions", "humidity"}
        assert results["get-tiny-image"]["_content"][0]["mimeType"] == "image/png"
        blob = results["gzip-file-as-resource"]["_content"][0]["resource"]["blob"]
        assert gzip.decompress(base64.b64decode(blob)) == b"abc"
        assert "Research Report: gateways" in results["simulate-research-query"]["result"]


async def test_filesystem_server_tools_return_results(stack, tmp_path):
    root = tmp_path / "files"
    root.mkdir()
    (root / "image.png").write_bytes(b"\x89PNG" * 30_000)
    file = {"path": str(root / "a.txt")}
    directory = {"path": str(root)}
    command = shlex.join(build_command("filesystem", str(root)))
    manifests = await publish_stdio_server(stack, command, "files")
    calls = {
        "write_file": file | {"content": "one"},
        "edit_file": file | {"edits": [{"oldText": "one", "newText": "two"}]},
        "read_file": file,
        "read_text_file": file,
        "read_media_file": {"path": str(root / "image.png")},
        "read_multiple_files": {"paths": [file["path"]]},
        "get_file_info": file,
        "create_directory": {"path": str(root / "new")},
        "move_file": {"source": file["path"], "destination": str(root / "new" / "b.txt")},
        "list_directory": directory,
        "list_directory_with_sizes": directory,
        "directory_tree": directory,
        "search_files": directory | {"pattern": "**/*.txt"},
        "list_allowed_directories": {},
    }
    results = await call_tools(stack, manifests, calls)
    assert results["read_text_file"] == {"content": "⟦untrusted⟧two⟦/untrusted⟧"}
    assert results["read_media_file"]["_content"][0]["data"].startswith("iVBOR")
    assert results["read_media_file"]["content"][0]["data"] == "(see _content)"
    assert (root / "new" / "b.txt").read_text() == "two"
    assert "ENOENT" in (await stack.call("files.read_text_file", file)).error["message"]


async def test_memory_server_tools_return_results(stack, tmp_path):
    command = shlex.join(build_command("memory", MEMORY_FILE_PATH=tmp_path / "memory.jsonl"))
    manifests = await publish_stdio_server(stack, command, "memory")
    entities = [{"name": name, "entityType": "person", "observations": []} for name in ("a", "b")]
    relations = {"relations": [{"from": "a", "to": "b", "relationType": "knows"}]}
    calls = {
        "create_entities": {"entities": entities},
        "create_relations": relations,
        "add_observations": {"observations": [{"entityName": "a", "contents": ["tall"]}]},
        "search_nodes": {"query": "tall"},
        "open_nodes": {"names": ["a"]},
        "delete_observations": {"deletions": [{"entityName": "a", "observations": ["tall"]}]},
        "delete_relations": relations,
        "delete_entities": {"entityNames": ["b"]},
        "read_graph": {},
    }
    results = await call_tools(stack, manifests, calls)
    assert results["create_entities"] == {"entities": entities}
    assert results["read_graph"] == {"entities": entities[:1], "relations": []}
