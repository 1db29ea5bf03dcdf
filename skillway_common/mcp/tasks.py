"""Waits for a server's task, in revision 2025-11-25 and in the tasks extension."""

import asyncio

from skillway.errors import Code, SkillwayError
from skillway.messages import Message
from skillway_common.mcp import errors, protocol
from skillway_common.mcp.protocol import JsonObject, Reply
from skillway_common.mcp.session import Client, is_abandoned

DEFAULT_POLL_INTERVAL_MS = 500
MIN_POLL_INTERVAL_MS = 20
MAX_POLL_INTERVAL_MS = 60_000
MAX_CONSECUTIVE_FAILURES = 3
"""After this many consecutive failed polls, the task's outcome is unknown."""

_ACTIVE_STATUSES = ("working", "input_required")


async def wait_for_task(client: Client, task: JsonObject) -> JsonObject:
    """Return the tool result of `task`. The caller must bound the wait, which cancels the task."""
    task_id = task.get("taskId")
    if not isinstance(task_id, str):
        raise errors.make_no_result_error()
    try:
        if client.session.is_stateless:
            return await _wait_for_extension_task(client, task)
        return await _wait_for_core_task(client, task)
    except BaseException as error:
        if is_abandoned(error):
            _cancel_task(client, task_id)
        raise


async def _wait_for_extension_task(client: Client, task: JsonObject) -> JsonObject:
    # A new task has only its status, and `tasks/get` adds the result, error or input requests.
    if task.get("status") != "working" and not task.keys() & {"result", "error"}:
        task = await _fetch_task(client, task)
    while task.get("status") == "working":
        await _sleep_poll_interval(task)
        task = await _fetch_task(client, task)
    match task:
        case {"status": "completed", "result": dict(result)}:
            return result
        case {"status": "input_required"}:
            _cancel_task(client, task["taskId"])
            raise errors.make_input_required_error(task.get("inputRequests"))
    raise _make_task_error(task, protocol.read_error(task))


async def _wait_for_core_task(client: Client, task: JsonObject) -> JsonObject:
    """Wait in `tasks/result`, which blocks. If it fails, the task's status gives the reason."""
    is_finished = False
    while True:
        reply = await _try_request(client, "tasks/result", task)
        if reply.result is not None:
            return reply.result
        if is_finished:
            raise _make_task_error(task, reply.error)
        task = await _fetch_task(client, task)
        is_finished = task.get("status") not in _ACTIVE_STATUSES
        if not is_finished:
            await _sleep_poll_interval(task)


async def _fetch_task(client: Client, task: JsonObject) -> JsonObject:
    for attempt_index in range(MAX_CONSECUTIVE_FAILURES):
        if attempt_index:
            await _sleep_poll_interval(task)
        reply = await _try_request(client, "tasks/get", task)
        if reply.result is not None:
            return reply.result | {"taskId": task["taskId"]}
    raise _make_lost_task_error(errors.convert_failed_reply(reply))


async def _try_request(client: Client, method: str, task: JsonObject) -> Reply:
    """Send a request that is safe to repeat, and return a connection failure as a reply."""
    try:
        return await client.send_request(method, {"taskId": task["taskId"]})
    except SkillwayError as error:
        if error.code is not Code.UNAVAILABLE:
            raise
        return Reply(None, http_error=error)


async def _sleep_poll_interval(task: JsonObject) -> None:
    interval_ms = task.get("pollIntervalMs", task.get("pollInterval"))
    if not isinstance(interval_ms, int | float):
        interval_ms = DEFAULT_POLL_INTERVAL_MS
    await asyncio.sleep(min(max(interval_ms, MIN_POLL_INTERVAL_MS), MAX_POLL_INTERVAL_MS) / 1000)


def _cancel_task(client: Client, task_id: str) -> None:
    request, headers = client.session.build_request("tasks/cancel", {"taskId": task_id})
    client.transport.send_in_background(request, headers)


def _make_lost_task_error(cause: SkillwayError) -> SkillwayError:
    message = Message("mcp_server.task_lost", reason=cause.message)
    return errors.NoResultError(Code.SKILL_FAILED, message)


def _make_task_error(task: JsonObject, rpc_error: JsonObject) -> SkillwayError:
    status = task.get("status")
    if status == "cancelled":
        message: str = Message("mcp_server.task_cancelled")
    elif status != "failed":
        cause = errors.convert_rpc_error(rpc_error) if rpc_error else errors.make_no_result_error()
        return _make_lost_task_error(cause)
    elif rpc_error:
        # A third quotation could exceed the error's size limit, which would cut off its marker.
        details = [item for item in (task.get("statusMessage"), rpc_error.get("data")) if item]
        data = details[0] if len(details) == 1 else details
        return errors.ServerError(errors.convert_rpc_error(rpc_error | {"data": data}).message)
    else:
        message = Message("mcp_server.tool_failed")
    return errors.ServerError(errors.append_details(message, task.get("statusMessage")))
