"""Handles `/readyz`, `/drainz` and the preStop request, and updates the executor's gauges."""

import asyncio
import hmac
from collections.abc import Callable

from aiohttp import web
from prometheus_client import Gauge

from executor_svc.api.stream import StreamApi
from executor_svc.registration.client import Registration
from executor_svc.runtime.dispatcher import Dispatcher
from skillway_common.server.addresses import is_loopback

TOKEN_HEADER = "Skillway-Drain-Token"

_STATE = Gauge(
    "skillway_executor_state", "1 for the executor's current state, otherwise 0.", ["state"]
)
_IN_FLIGHT = Gauge("skillway_executor_in_flight", "Calls in flight.")
_UNSTORED_OUTCOMES = Gauge(
    "skillway_executor_unstored", "Writes and jobs whose outcomes no router has stored."
)


class Probes:
    def __init__(
        self,
        dispatcher: Dispatcher,
        stream: StreamApi,
        request_shutdown: Callable[[], object],
        drain_token: str | None,
    ) -> None:
        self.registration: Registration | None = None
        self.drained = asyncio.Event()
        self._dispatcher = dispatcher
        self._stream = stream
        self._request_shutdown = request_shutdown
        self._drain_token = drain_token

    def get_not_ready_reason(self) -> str:
        state = self._get_state()
        return (
            ""
            if state == "ready"
            else (self.registration and self.registration.schema_mismatch) or state
        )

    def refresh_gauges(self) -> None:
        _IN_FLIGHT.set(self._dispatcher.in_flight_count)
        _UNSTORED_OUTCOMES.set(len(self._stream.invocation_store.entries))
        for state in ("starting", "ready", "mismatched", "draining", "drained"):
            _STATE.labels(state).set(state == self._get_state())

    async def handle_drainz(self, request: web.Request) -> web.Response:
        """Return the executor's state.

        A preStop request first starts the drain and waits for it to finish.
        """
        if request.method == "POST" or TOKEN_HEADER in request.headers:
            if not self._can_drain(request):
                raise web.HTTPForbidden(
                    text=f"Draining requires a POST from loopback, or {TOKEN_HEADER}.\n"
                )
            self._request_shutdown()
            await self.drained.wait()
        return web.json_response(
            {"state": self._get_state(), "in_flight": self._dispatcher.in_flight_count}
        )

    def _can_drain(self, request: web.Request) -> bool:
        """Return whether `request` has the drain token, or is a non-browser loopback request.

        Metrics scrapers and web pages in a local browser can also reach this port.
        """
        token = request.headers.get(TOKEN_HEADER)
        if token is not None:
            expected_token = (self._drain_token or "").encode()
            return bool(expected_token) and hmac.compare_digest(
                token.encode(errors="replace"), expected_token
            )
        return is_loopback(request.remote or "") and "Origin" not in request.headers

    def _get_state(self) -> str:
        if self._stream.is_draining:
            return "drained" if self.drained.is_set() else "draining"
        if self.registration and self.registration.schema_mismatch:
            return "mismatched"
        return "ready" if self.registration and self.registration.registered_request else "starting"
