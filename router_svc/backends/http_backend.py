"""Calls a skill's HTTP endpoint."""

from collections.abc import Awaitable

from router_svc.backends import responses
from router_svc.backends.attempts import send_with_retries
from router_svc.backends.upstream_sender import UpstreamSender
from router_svc.catalog.snapshot import Version
from router_svc.invocations.records import Outcome
from router_svc.pipeline.backend import Backend
from router_svc.pipeline.calls import ClaimedCall
from router_svc.pipeline.context import EmitProgress
from router_svc.resilience.retry_budget import RetryBudget


class HttpBackend(Backend):
    is_access_dependent = False

    def __init__(self, sender: UpstreamSender, retry_budget: RetryBudget) -> None:
        self._sender = sender
        self._retry_budget = retry_budget

    def can_serve(self, version: Version) -> bool:
        return version.endpoint is not None and version.manifest.mcp is None

    def get_unavailable_reason(self, version: Version) -> str | None:
        return self._sender.get_unavailable_reason(version)

    def invoke(self, call: ClaimedCall, emit_progress: EmitProgress) -> Awaitable[Outcome]:
        return send_with_retries(self._send_call, call, self._retry_budget)

    async def _send_call(self, call: ClaimedCall) -> Outcome:
        self._sender.check_health(call.version)
        response, content = await self._sender.send_request(call, call.dispatch, call.arguments)
        return responses.parse_response(
            call.version, call.arguments, response, content, self._sender.redact_secrets
        )
