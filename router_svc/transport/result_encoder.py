"""Converts typed results to the JSON objects that REST and MCP share."""

from typing import Any

import msgspec
from msgspec.structs import replace

from router_svc.application.jobs import JobFailed, JobState, JobSucceeded
from router_svc.application.routing_types import InputRequired, RoutingResponse
from router_svc.pipeline.results import Accepted, Completed
from router_svc.responses.envelope import GATEWAY_KEY
from router_svc.transport.http.messages import get_retry_after_seconds
from router_svc.transport.localization import render_error
from skillway.errors import Failure, SkillwayError
from skillway.messages import DEFAULT_LANGUAGE, Message, Reword, translate_message

type JsonObject = dict[str, Any]


class ResultEncoder(msgspec.Struct, frozen=True):
    """Each transport has its own instance, with next steps that name its own operations."""

    job_next_step: str
    """It may contain `{job_id}`."""
    page_token_prefix: str = "/v1/results/"
    reword: Reword | None = None
    """Replaces the catalog's templates, which name the operations of the REST API."""

    def encode_call_result(self, result: Completed | Accepted) -> JsonObject:
        if isinstance(result, Accepted):
            return self._encode_running_job(result)
        metadata = result.metadata
        if result.next_page_token:
            metadata = metadata | {
                "more": self.page_token_prefix + result.next_page_token,
                "next_step": self.encode_advice(Message("result.next_page")),
            }
        if "suggestion" in metadata:
            metadata = metadata | {"suggestion": self.encode_advice(metadata["suggestion"])}
        return result.content | {GATEWAY_KEY: metadata}

    def encode_advice(self, advice: str) -> str:
        """Return `advice` in English, as the rest of a successful result is."""
        return translate_message(advice, DEFAULT_LANGUAGE, self.reword)

    def encode_error(self, error: SkillwayError, language: str) -> Failure:
        """Return `error` for a body that has no Retry-After header of its own."""
        failure = render_error(error, language, self.reword)
        return replace(failure, retry_after=get_retry_after_seconds(error))

    def encode_job_state(self, state: JobState, language: str) -> JsonObject:
        if isinstance(state, Accepted):
            return self._encode_running_job(state)
        body: JsonObject = {"job_id": state.job_id, "skill": state.skill}
        match state:
            case JobSucceeded():
                body["status"] = "succeeded"
                body["result"] = self.encode_call_result(state.result)
            case JobFailed():
                body["status"] = state.status
                if state.error:
                    body["error"] = self.encode_error(state.error, language)
                if state.next_step:
                    body["next_step"] = translate_message(state.next_step, language, self.reword)
        return body

    def encode_routing_response(self, response: RoutingResponse, language: str) -> JsonObject:
        summary = response.summary
        body = {
            name: getattr(summary, name)
            for name in summary.__struct_fields__
            if name == "skill" or getattr(summary, name) is not None
        }
        if summary.next_step:  # A failed precondition's error becomes the next step.
            body["next_step"] = translate_message(summary.next_step, language, self.reword)
        if isinstance(response, InputRequired):
            body["resume"] = response.resume_token
        elif response.result:
            body["result"] = self.encode_call_result(response.result)
        return body

    def _encode_running_job(self, job: Accepted) -> JsonObject:
        body: JsonObject = {
            "job_id": job.job_id,
            "skill": job.skill,
            "status": "running",
            "poll_after_ms": job.poll_after_ms,
            "next_step": self.job_next_step.format(job_id=job.job_id),
        }
        if job.progress:
            body["progress"] = job.progress
        return body
