"""Propagates W3C trace context. A span is created only if it will be exported."""

import random
import re
from collections.abc import Mapping
from contextvars import ContextVar
from typing import Any, Literal, Protocol

from skillway.trace import Trace

Kind = Literal["SERVER", "CLIENT", "INTERNAL"]

current_trace_id: ContextVar[str] = ContextVar("trace_id", default="")
"""The trace id of the current request, for log lines."""

_TRACEPARENT = re.compile(
    r"(?!ff)[0-9a-f]{2}-(?!0{32})([0-9a-f]{32})-(?!0{16})([0-9a-f]{16})-([0-9a-f]{2})"
)
_TRACESTATE = re.compile(r"[ -~]{1,512}")


class Span(Protocol):
    trace: Trace

    def end(self, name: str, attributes: Mapping[str, Any], error: str | None) -> None: ...


class Exporter(Protocol):
    def start_span(self, parent: Trace | None, kind: Kind) -> Span: ...

    def make_current(self, trace: Trace) -> None:
        """Make `trace` current, so that code instrumented with OpenTelemetry continues it."""


exporter: Exporter | None = None
"""Set once per process, if a collector is configured."""


def generate_hex_id(bit_count: int) -> str:
    return random.getrandbits(bit_count).to_bytes(bit_count // 8).hex()


def parse_trace(headers: Mapping[str, str]) -> Trace | None:
    """Return the trace that `traceparent` and `tracestate` in `headers` name, if it is valid."""
    traceparent = headers.get("traceparent")
    match = _TRACEPARENT.match(traceparent) if traceparent else None
    if not match:
        return None
    state = headers.get("tracestate", "")
    is_sampled = bool(int(match[3], 16) & 1)
    return Trace(match[1], match[2], is_sampled, state if _TRACESTATE.fullmatch(state) else "")


def start_server_span(headers: Mapping[str, str], sample_ratio: float) -> tuple[Trace, Span | None]:
    """Continue the trace in `headers`, or start a trace that is sampled at `sample_ratio`.

    A continued trace keeps the caller's sampling decision.
    """
    parent = parse_trace(headers) if "traceparent" in headers else None
    if parent:
        return start_child_span(parent, "SERVER")
    if exporter and random.random() < sample_ratio:
        span = exporter.start_span(None, "SERVER")
        return span.trace, span
    random_hex = generate_hex_id(192)
    return Trace(random_hex[:32], random_hex[32:]), None


def start_child_span(parent: Trace, kind: Kind) -> tuple[Trace, Span | None]:
    """Start a child span of `parent` if it will be exported.

    Otherwise return `parent` itself and no span, so that the trace has no gap.
    """
    if exporter and parent.sampled:
        span = exporter.start_span(parent, kind)
        return span.trace, span
    return parent, None
