"""The context of the call that a skill is serving."""

import asyncio
import time
from collections.abc import Mapping
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any, Protocol

import msgspec

from skillway.caller import Caller
from skillway.errors import Code, NestedError, sanitize_error_text
from skillway.messages import Message
from skillway.sdk.codecs import decode_value, encode_custom_type
from skillway.trace import Trace

MAX_PROGRESS_CHARACTERS = 200
MAX_ARGUMENT_BYTES = 1024 * 1024


@dataclass(frozen=True, slots=True)
class Intent:
    """The sentence for which the router selected this skill, and the routing confidence."""

    text: str
    confidence: float


class Progress(msgspec.Struct, frozen=True, omit_defaults=True):
    percent: float | None = None
    message: str = ""

    def __str__(self) -> str:
        return self.message if self.percent is None else f"{self.percent:g}% {self.message}".strip()


class GatewayChannel(Protocol):
    """A call's channel to the gateway. Implementations must be thread-safe."""

    @property
    def cancelled(self) -> bool: ...

    def report(self, progress: Progress) -> None: ...

    def call(self, skill: str, arguments_json: bytes) -> Future[bytes]:
        """Call `skill`. The future resolves to the result's JSON, or raises `NestedError`."""


@dataclass(slots=True)
class Context:
    caller: Caller
    """Verified by the router."""
    context: Mapping[str, Any]
    """The request's `context`, as the caller sent it. It is never proof of identity."""
    intent: Intent | None
    """None for a call by name."""
    invocation_id: str
    """The same for every retry of one call. Forward it to upstreams as an idempotency key."""
    _trace: Trace
    deadline: float
    """The `time.monotonic` value at which the caller stops waiting."""
    _channel: GatewayChannel

    def progress(self, percent: float | None = None, message: str = "") -> None:
        """Report a job's progress. A poll of the job returns the latest `percent` and `message`."""
        clamped_percent = (
            None if percent is None else round(min(100.0, max(0.0, float(percent))), 1)
        )
        self._channel.report(
            Progress(clamped_percent, sanitize_error_text(str(message), MAX_PROGRESS_CHARACTERS))
        )

    def raise_if_cancelled(self) -> None:
        """Raise `asyncio.CancelledError` if the call was cancelled.

        Only a synchronous function needs this. An async function is cancelled at its next `await`.
        """
        if self._channel.cancelled:
            raise asyncio.CancelledError

    async def call(self, skill: str, arguments: Mapping[str, Any] | None = None) -> Any:
        """Call `skill` on behalf of the current caller, and return its full result as JSON data."""
        return decode_value(await asyncio.wrap_future(self._send_call(skill, arguments)))

    def call_sync(self, skill: str, arguments: Mapping[str, Any] | None = None) -> Any:
        """Call `skill` as `call` does, but block, for use in a synchronous function."""
        return decode_value(self._send_call(skill, arguments).result())

    def _send_call(self, skill: str, arguments: Mapping[str, Any] | None) -> Future[bytes]:
        arguments_json = msgspec.json.encode(
            dict(arguments or {}), enc_hook=encode_custom_type, order="sorted"
        )
        if len(arguments_json) > MAX_ARGUMENT_BYTES:
            raise NestedError(
                Code.TOO_LARGE,
                Message("child_call.arguments_too_large", max_bytes=MAX_ARGUMENT_BYTES),
            )
        return self._channel.call(skill, arguments_json)

    @property
    def seconds_left(self) -> float:
        return max(0.0, self.deadline - time.monotonic())

    @property
    def trace_id(self) -> str:
        return self._trace.id

    @property
    def traceparent(self) -> str:
        """The W3C header that continues this call's trace."""
        return self._trace.traceparent

    @property
    def trace_headers(self) -> dict[str, str]:
        """`traceparent`, and any `tracestate`, for a request that the skill sends."""
        return self._trace.headers
