"""Serves jobs as tasks of the tasks extension."""

import time
from contextlib import suppress
from datetime import UTC, datetime

from router_svc.application.jobs import JobFailed, JobService, JobState, JobSucceeded
from router_svc.invocations.store import INVOCATION_TTL_SECONDS
from router_svc.pipeline.results import Accepted
from router_svc.transport.mcp import results
from router_svc.transport.mcp.protocol import make_parameter_error
from router_svc.transport.mcp.requests import McpRequest
from router_svc.transport.result_encoder import JsonObject
from skillway.errors import Code, SkillwayError
from skillway.messages import Message


async def create_task(jobs: JobService, request: McpRequest, job: Accepted) -> JsonObject:
    """Return the result of the `tools/call` that started `job`."""
    created_at = time.time()
    with suppress(SkillwayError):  # The job is running, so its caller must get the id.
        created_at = await jobs.get_start_time(request.context, job.job_id)
    return {"resultType": "task", **_build_task(request, job, created_at)}


async def handle_task_method(jobs: JobService, request: McpRequest, method: str) -> JsonObject:
    """Serve `tasks/get`, `tasks/update` or `tasks/cancel`."""
    context = request.context
    job_id = request.params.get("taskId")
    if not isinstance(job_id, str):
        raise make_parameter_error("taskId", Message("type.string"))
    if method == "tasks/cancel":
        await jobs.stop_job(context, job_id)
        return {}
    created_at = await jobs.get_start_time(context, job_id)
    if method == "tasks/get":
        return _build_task(request, await jobs.poll_job(context, job_id), created_at)
    if not isinstance(request.params.get("inputResponses"), dict):
        raise make_parameter_error("inputResponses", Message("type.object"))
    return {}  # A job never requests input, and a response to no request is ignored.


def _build_task(request: McpRequest, state: JobState, created_at: float) -> JsonObject:
    return {
        "taskId": state.job_id,
        "createdAt": datetime.fromtimestamp(created_at, UTC),
        "lastUpdatedAt": datetime.fromtimestamp(max(created_at, time.time()), UTC),
        "ttlMs": INVOCATION_TTL_SECONDS * 1000,
        **_build_status(request, state),
    }


def _build_status(request: McpRequest, state: JobState) -> JsonObject:
    """Return a task's status fields. A failure is a tool error, which completes the task."""
    match state:
        case Accepted():
            fields: JsonObject = {"status": "working", "pollIntervalMs": state.poll_after_ms}
            if state.progress:
                fields["statusMessage"] = str(state.progress)
            return fields
        case JobFailed(status="cancelled", error=SkillwayError() as error):
            next_step = results.render_failure(request, error).next_step
            return {"status": "cancelled", "statusMessage": next_step}
        case JobSucceeded():
            result = results.build_call_result(request, state.result)
        case JobFailed():
            message = Message("invocation.owner_unavailable", invocation_id=state.job_id)
            failure = state.error or SkillwayError(Code.OUTCOME_UNKNOWN, message, state.next_step)
            result = results.build_tool_error(request, failure)
    return {"status": "completed", "result": {"resultType": "complete", **result}}
