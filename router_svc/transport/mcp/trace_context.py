"""Continues the W3C trace context that a request carries in `_meta`."""

from typing import Any

from msgspec.structs import replace

from router_svc.pipeline.context import RequestContext
from skillway_common.telemetry import traces


def continue_trace(context: RequestContext, metadata: dict[str, Any]) -> RequestContext:
    """Return `context` in the trace that `metadata` names, which overrides the HTTP headers' trace.

    A value that is not valid is ignored, as in a header.
    """
    decision = context.decision
    carrier = {
        key: value
        for key in ("traceparent", "tracestate")
        if isinstance(value := metadata.get(key), str)
    }
    parent = traces.parse_trace(carrier)
    if parent:
        # The span that this replaces has no child yet. It is never ended, so it is not exported.
        decision.trace, decision.span = traces.start_child_span(parent, "SERVER")
        decision.trace_id = parent.id
        traces.current_trace_id.set(parent.id)
    return replace(context, trace=decision.trace)
