"""Lists a server's tools, and runs one call to its final result."""

import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, NamedTuple

from skillway.errors import Code, SkillwayError, format_value
from skillway.manifest.model import Manifest
from skillway.messages import Message
from skillway_common.mcp import errors, protocol
from skillway_common.mcp.headers import (
    HeaderParameters,
    build_parameter_headers,
    find_header_parameters,
)
from skillway_common.mcp.protocol import JsonObject, Reply
from skillway_common.mcp.results import convert_tool_result
from skillway_common.mcp.session import Client, get_result
from skillway_common.mcp.tasks import wait_for_task
from skillway_common.server.tasks import Backoff

MAX_PAGE_COUNT = 1000
MAX_CONTINUATION_COUNT = 20
"""The maximum number of times that one call is sent again with the server's `requestState`."""

type CheckSession = Callable[[Reply], Awaitable[None]]


class Tool(NamedTuple):
    """The fields of a tool's manifest that a call requires."""

    name: str
    is_write: bool
    requires_task: bool
    header_parameters: HeaderParameters

    @staticmethod
    def from_manifest(manifest: Manifest) -> Tool:
        assert manifest.mcp
        return Tool(
            name=manifest.mcp.tool,
            is_write=manifest.effect != "read",
            requires_task=manifest.mcp.requires_task,
            header_parameters=_find_valid_header_parameters(manifest.input_schema),
        )


class ToolList(NamedTuple):
    definitions: list[Any]
    failure: str
    """Why the list is incomplete, or "" if it is complete."""


async def list_tools(client: Client) -> ToolList:
    """Read every page of the server's tools. Only a failure of the first page is raised."""
    cursors: set[str] = set()
    params: JsonObject = {}
    definitions: dict[str, Any] = {}
    failure = f"the list exceeds {MAX_PAGE_COUNT} pages"
    while len(cursors) < MAX_PAGE_COUNT:
        try:
            page = await client.fetch_result("tools/list", params)
        except SkillwayError as error:
            if not cursors:
                raise
            failure = error.message.rstrip(".")
            break
        if not isinstance(page.get("tools"), list):
            failure = f"`tools` is {format_value(page.get('tools'))}, not an array"
            break
        # Pages may overlap, and a repeated definition is not a second tool.
        definitions |= {repr(definition): definition for definition in page["tools"]}
        cursor = page.get("nextCursor")
        if not cursor:
            failure = ""
            break
        if str(cursor) in cursors:
            failure = "a cursor repeats"
            break
        cursors.add(str(cursor))
        params = {"cursor": cursor}
    return ToolList(list(definitions.values()), failure)


async def call_tool(
    client: Client,
    tool: Tool,
    arguments: JsonObject,
    deadline: float,
    *,
    check_session: CheckSession | None = None,
) -> Any:
    """Return the skill result of `tool`. The caller must bound the wait.

    No continuation is sent after `deadline`, a `time.monotonic` value. `check_session` receives the
    reply to the first request if it has no result, and may raise an error in its place.
    """
    try:
        result = await _fetch_final_result(
            client, tool, arguments, deadline=deadline, check_session=check_session
        )
        return convert_tool_result(result)
    except errors.ServerError as error:
        # Servers report a crash in the middle of a tool in the same way as a refusal.
        if tool.is_write and not error.is_rejection:
            error.next_step = Message("mcp_server.write_failed_next_step")
        raise


async def _fetch_final_result(
    client: Client,
    tool: Tool,
    arguments: JsonObject,
    *,
    deadline: float,
    check_session: CheckSession | None,
) -> JsonObject:
    params: JsonObject = {"name": tool.name, "arguments": arguments}
    is_task_call = tool.requires_task and client.session.accepts_task_calls
    if is_task_call:
        params["task"] = {}
    headers = build_parameter_headers(tool.header_parameters, arguments)
    reply = await client.send_request("tools/call", params, headers)
    if reply.result is None:
        if check_session:
            await check_session(reply)
        if reply.error.get("code") == protocol.HEADER_MISMATCH and client.session.is_stateless:
            current_headers = await _fetch_current_headers(client, tool.name, arguments)
            if current_headers not in (None, headers):
                headers = current_headers or {}
                reply = await client.send_request("tools/call", params, headers)
    result = get_result(reply)
    if result.get("resultType") == "input_required":
        result = await _continue_call(client, result, params, headers=headers, deadline=deadline)
    if result.get("resultType") == "task":
        return await wait_for_task(client, result)
    if is_task_call and isinstance(result.get("task"), dict):
        return await wait_for_task(client, result["task"])
    return result


async def _fetch_current_headers(
    client: Client, name: str, arguments: JsonObject
) -> dict[str, str] | None:
    """Return the headers that the server's current definition of the tool `name` requires."""
    with suppress(SkillwayError):
        for definition in (await list_tools(client)).definitions:
            if isinstance(definition, dict) and definition.get("name") == name:
                parameters = _find_valid_header_parameters(definition.get("inputSchema"))
                return build_parameter_headers(parameters, arguments)
    return None


def _find_valid_header_parameters(input_schema: Any) -> HeaderParameters:
    try:
        return find_header_parameters(input_schema)
    except ValueError:  # Only the stateless revision over HTTP defines the annotation.
        return {}


async def _continue_call(
    client: Client,
    result: JsonObject,
    params: JsonObject,
    *,
    headers: dict[str, str],
    deadline: float,
) -> JsonObject:
    """Send the call again with each `requestState`, until the result is not `input_required`."""
    backoff = Backoff()
    for continuation_index in range(MAX_CONTINUATION_COUNT):
        state = result.get("requestState")
        if result.get("inputRequests") or not isinstance(state, str):
            raise errors.make_input_required_error(result.get("inputRequests"))
        if continuation_index:
            await backoff.sleep()
        if time.monotonic() >= deadline:
            break
        reply = await client.send_request("tools/call", params | {"requestState": state}, headers)
        try:
            result = get_result(reply)
        except errors.ServerError as error:
            # This is not a rejection of the call, because an earlier round has already run.
            raise errors.ServerError(error.message) from None
        if result.get("resultType") != "input_required":
            return result
    raise errors.NoResultError(Code.SKILL_FAILED, Message("mcp_server.unfinished"))
