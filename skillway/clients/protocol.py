"""The client logic without I/O: each operation yields a request to send or a delay in seconds."""

import random
import secrets
import time
from collections.abc import Callable, Generator, Iterable, Mapping
from typing import Any, NamedTuple
from urllib.parse import quote, urlencode

import msgspec
from msgspec.structs import replace

from skillway.clients import tool_calls
from skillway.clients.exceptions import (
    OutcomeUnknownError,
    RequestError,
    UnavailableError,
    convert_failure,
)
from skillway.clients.models import Job, Options, Provider, Routed, SkillSummary
from skillway.errors import Code, Failure, SkillwayError
from skillway.manifest.model import MAX_TIMEOUT_MS
from skillway.sdk.codecs import decode_object, encode_custom_type
from skillway.sdk.context import Progress

MAX_RETRIES = 3
INITIAL_RETRY_DELAY_SECONDS = 0.25
MAX_RETRY_DELAY_SECONDS = 30
"""An error with a longer Retry-After is raised without a retry."""
CONNECT_TIMEOUT_SECONDS = 10.0
READ_TIMEOUT_SECONDS = MAX_TIMEOUT_MS / 1000 + 10


class Request(NamedTuple):
    method: str
    target: str
    body: bytes | None


class Response(NamedTuple):
    status: int
    retry_after: str
    body: bytes


class TransportFailure(NamedTuple):
    """A request that received no response."""

    reason: str
    may_have_arrived: bool


type Operation[T] = Generator[Request | float, Response | TransportFailure | None, T]
type ProgressCallback = Callable[[Progress], object] | None


class ClientProtocol:
    def __init__(self, address: str, max_retries: int) -> None:
        self._address = address
        self._max_retries = max(0, min(max_retries, MAX_RETRIES))

    def call_skill(
        self, skill: str, arguments: Mapping[str, Any] | None, options: Options
    ) -> Operation[dict[str, Any]]:
        body = _add_idempotency_key({"arguments": dict(arguments or {}), **options})
        status, response = yield from self._send_call(skill, body)
        try:
            return (
                (yield from self.wait_for_job(response["job_id"], None, None))
                if status == 202
                else response
            )
        except SkillwayError as error:
            raise _build_final_error(error, body, may_have_run=False) from None

    def start_job(
        self, skill: str, arguments: Mapping[str, Any] | None, options: Options
    ) -> Operation[Job]:
        body = _add_idempotency_key({"arguments": dict(arguments or {}), **options, "async": True})
        status, response = yield from self._send_call(skill, body)
        if status != 202:
            message = "`idempotency_key` was already used for a synchronous call."
            raise RequestError(Code.KEY_REUSED, message, "Repeat that call to get its outcome.")
        return msgspec.convert(response, Job)

    def route_text(self, fields: dict[str, Any], options: Options) -> Operation[Routed]:
        provided_fields = {name: value for name, value in fields.items() if value is not None}
        _, response = yield from self._send_with_retries(
            "POST", "/v1/route", _add_idempotency_key({**provided_fields, **options})
        )
        return msgspec.convert(response, Routed)

    def confirm_call(
        self, routed: Routed | str, is_confirmed: bool, options: Options
    ) -> Operation[Routed]:
        """Confirm or decline a call. The resume token runs it once, so no key is needed."""
        resume_token = routed if isinstance(routed, str) else routed.resume
        if not resume_token:
            raise RequestError(
                Code.INVALID_REQUEST, "The response has no `resume` token to confirm."
            )
        body = {"resume": resume_token, "confirm": is_confirmed, **options}
        _, response = yield from self._send_with_retries("POST", "/v1/route", body)
        return msgspec.convert(response, Routed)

    def search_skills(self, query: str, limit: int) -> Operation[list[SkillSummary]]:
        response = yield from self.request_json(
            "GET", f"/v1/skills?{urlencode({'query': query, 'limit': limit})}"
        )
        return msgspec.convert(response["skills"], list[SkillSummary])

    def list_tools(
        self, provider: Provider, query: str, limit: int, strict: bool
    ) -> Operation[list[dict[str, Any]]]:
        params = {"format": provider, "query": query, "limit": limit, "strict": str(strict).lower()}
        return list(
            (yield from self.request_json("GET", f"/v1/tools?{urlencode(params)}"))["tools"]
        )

    def run_tools(self, calls: Iterable[Any], options: Options) -> Operation[list[dict[str, Any]]]:
        """Run `calls` sequentially, in order. Return an error as a reply instead of raising it."""
        outcomes = []
        for tool_call in filter(None, map(tool_calls.parse_tool_call, calls)):
            try:
                result = yield from self.call_skill(
                    tool_call.name, tool_call.parse_arguments(), options
                )
                outcomes.append(tool_calls.ToolOutcome(tool_call, result, is_error=False))
            except SkillwayError as error:
                error_body = {"error": msgspec.to_builtins(error.failure)}
                outcomes.append(tool_calls.ToolOutcome(tool_call, error_body, is_error=True))
        return tool_calls.build_replies(outcomes)

    def request_job(self, method: str, job: Job | str) -> Operation[Job]:
        job_id = quote(job if isinstance(job, str) else job.job_id, safe="")
        return msgspec.convert((yield from self.request_json(method, f"/v1/jobs/{job_id}")), Job)

    def wait_for_job(
        self, job: Job | str, timeout_seconds: float | None, on_progress: ProgressCallback
    ) -> Operation[dict[str, Any]]:
        deadline = None if timeout_seconds is None else time.monotonic() + timeout_seconds
        last_progress = None
        while (job := (yield from self._poll_job(job))).status == "running":
            if on_progress and job.progress and job.progress != last_progress:
                last_progress = job.progress
                on_progress(last_progress)
            delay_seconds = job.poll_after_ms / 1000
            if deadline is not None:
                delay_seconds = min(delay_seconds, deadline - time.monotonic())
                if delay_seconds <= 0:
                    raise OutcomeUnknownError(
                        Code.IN_PROGRESS,
                        f"{job.skill} is still running.",
                        "Wait again, or cancel the job.",
                        job_id=job.job_id,
                    )
            yield delay_seconds
        if job.result is not None:
            return job.result
        if job.error:
            raise convert_failure(job.error)
        message = f"The process that ran {job.skill} is unavailable; the job's outcome is unknown."
        raise OutcomeUnknownError(Code.OUTCOME_UNKNOWN, message, job.next_step, job_id=job.job_id)

    def request_json(
        self, method: str, target: str, body: dict[str, Any] | None = None
    ) -> Operation[Any]:
        return (yield from self._send_with_retries(method, target, body))[1]

    def _send_call(self, skill: str, body: dict[str, Any]) -> Operation[tuple[int, Any]]:
        return self._send_with_retries("POST", f"/v1/call/{quote(skill, safe='@')}", body)

    def _poll_job(self, job: Job | str) -> Operation[Job]:
        try:
            return (yield from self.request_job("GET", job))
        except SkillwayError as error:
            if not error.retryable:
                raise
            job_id = job if isinstance(job, str) else job.job_id
            next_step = f"The job may still be running. Wait for {job_id} again."
            raise OutcomeUnknownError(
                error.code, error.message, next_step, retryable=False, job_id=job_id
            ) from None

    def _send_with_retries(
        self, method: str, target: str, body: dict[str, Any] | None
    ) -> Operation[tuple[int, Any]]:
        encoded_body = (
            None if body is None else msgspec.json.encode(body, enc_hook=encode_custom_type)
        )
        may_have_run = False
        steps: dict[str, str] = {}
        for attempt in range(self._max_retries + 1):
            response = yield Request(method, target, encoded_body)
            assert response
            try:
                return self._parse_response(response)
            except SkillwayError as response_error:
                error = response_error
            steps = error.steps or steps
            error.steps = steps
            may_have_run |= isinstance(error, _NoResponseError) and error.may_have_arrived
            may_have_run |= error.code is Code.IN_PROGRESS
            delay_seconds = error.retry_after or INITIAL_RETRY_DELAY_SECONDS * 2**attempt
            if (
                not error.retryable
                or attempt == self._max_retries
                or delay_seconds > MAX_RETRY_DELAY_SECONDS
            ):
                break
            yield delay_seconds * random.uniform(1, 1.25)
        raise _build_final_error(error, body or {}, may_have_run=may_have_run)

    def _parse_response(self, response: Response | TransportFailure) -> tuple[int, Any]:
        if isinstance(response, TransportFailure):
            raise self._build_no_response_error(response.reason, response.may_have_arrived)
        try:
            body = decode_object(response.body)
            if response.status < 300:
                return response.status, body
            error = convert_failure(msgspec.convert(body.get("error"), Failure))
        except msgspec.DecodeError:  # Such as a proxy's error page.
            error = self._build_no_response_error(f"HTTP {response.status}", response.status >= 500)
            error.retryable = response.status == 429 or response.status >= 500
        if response.retry_after.isdecimal():
            error.retry_after = int(response.retry_after)
        raise error

    def _build_no_response_error(self, reason: str, may_have_arrived: bool) -> SkillwayError:
        message = f"No response from a router at {self._address}: {reason}"
        error = _NoResponseError(
            Code.UNAVAILABLE, message, "Check the URL and that the router is running."
        )
        error.may_have_arrived = may_have_arrived
        return error


class _NoResponseError(UnavailableError):
    may_have_arrived = False


def _add_idempotency_key(body: dict[str, Any]) -> dict[str, Any]:
    """Return `body` with an idempotency key, which makes the client's retries safe.

    A generated key applies only to writes, because reads need no key and are cheaper without one.
    """
    if body.get("idempotency_key"):
        return body
    return body | {"idempotency_key": secrets.token_hex(16), "key_for_writes": True}


def _build_final_error(
    error: SkillwayError, body: dict[str, Any], *, may_have_run: bool
) -> SkillwayError:
    """Return `error`, or an `OutcomeUnknownError` with the idempotency key if a write may have run.

    A new call would generate a new key, and could run the write a second time.
    """
    key = body.get("idempotency_key")
    has_unknown_step = "unknown" in error.steps.values()
    if not (key and (has_unknown_step or (error.retryable and (may_have_run or error.steps)))):
        return error
    next_step = f'Call again only with idempotency_key="{key}", which prevents a duplicate run.'
    return OutcomeUnknownError.of(replace(error.failure, next_step=next_step, retryable=False))
