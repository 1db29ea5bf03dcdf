"""A request's W3C trace context."""

import msgspec


class Trace(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    id: str
    span_id: str
    """The id of the parent span for the next operation."""
    sampled: bool = False
    state: str = ""

    @property
    def traceparent(self) -> str:
        return f"00-{self.id}-{self.span_id}-0{self.sampled:d}"

    @property
    def headers(self) -> dict[str, str]:
        headers = {"traceparent": self.traceparent}
        return headers | {"tracestate": self.state} if self.state else headers
