"""Exports spans to a collector that the standard OTEL_* variables configure."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib.metadata import version
from typing import Any

from opentelemetry import context
from opentelemetry import trace as api
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter
from opentelemetry.sdk.trace.sampling import DEFAULT_ON

from skillway.errors import Code, SkillwayError
from skillway.trace import Trace
from skillway_common.telemetry import traces
from skillway_common.telemetry.traces import Kind

MAX_QUEUED_SPANS = 8192
"""Beyond this count the oldest spans are dropped, so a slow collector never delays a call."""
EXPORT_TIMEOUT_SECONDS = 3.0


class _Span:
    def __init__(self, span: api.Span, state: str) -> None:
        self._span = span
        span_context = span.get_span_context()
        self.trace = Trace(
            f"{span_context.trace_id:032x}", f"{span_context.span_id:016x}", True, state
        )

    def end(self, name: str, attributes: Mapping[str, Any], error: str | None) -> None:
        self._span.update_name(name)
        self._span.set_attributes(
            {key: value for key, value in attributes.items() if value is not None}
        )
        if error:
            self._span.set_attribute("error.type", error)
            self._span.set_status(api.StatusCode.ERROR)
        self._span.end()


class _Exporter:
    def __init__(self, tracer: api.Tracer) -> None:
        self._tracer = tracer

    def start_span(self, parent: Trace | None, kind: Kind) -> _Span:
        parent_context = _build_context(parent) if parent else context.Context()
        span = self._tracer.start_span("skillway", parent_context, api.SpanKind[kind])
        return _Span(span, parent.state if parent else "")

    def make_current(self, trace: Trace) -> None:
        context.attach(_build_context(trace))


def _build_context(trace: Trace) -> context.Context:
    parent = api.SpanContext(
        int(trace.id, 16),
        int(trace.span_id, 16),
        is_remote=True,
        trace_flags=api.TraceFlags(trace.sampled),
        trace_state=api.TraceState.from_header([trace.state]) if trace.state else None,
    )
    return api.set_span_in_context(api.NonRecordingSpan(parent), context.Context())


@contextmanager
def export_spans(service: str) -> Iterator[None]:
    name = os.environ.get("OTEL_SERVICE_NAME") or f"skillway-{service}"
    resource = Resource.create({"service.name": name, "service.version": version("skillway")})
    provider = TracerProvider(DEFAULT_ON, resource, shutdown_on_exit=False)
    provider.add_span_processor(BatchSpanProcessor(_create_span_exporter(), MAX_QUEUED_SPANS))
    # A skill's module may already have installed its own provider.
    if isinstance(api.get_tracer_provider(), api.ProxyTracerProvider):
        api.set_tracer_provider(provider)
    traces.exporter = _Exporter(provider.get_tracer("skillway"))
    try:
        yield
    finally:
        traces.exporter = None
        provider.shutdown()


def _create_span_exporter() -> SpanExporter:
    protocols = (os.environ.get(f"OTEL_EXPORTER_OTLP_{infix}PROTOCOL") for infix in ("TRACES_", ""))
    match next(filter(None, protocols), "http/protobuf"):
        case "grpc":
            from opentelemetry.exporter.otlp.proto.grpc import trace_exporter as grpc_exporter

            return grpc_exporter.OTLPSpanExporter(timeout=EXPORT_TIMEOUT_SECONDS)
        case "http/protobuf":
            from opentelemetry.exporter.otlp.proto.http import trace_exporter as http_exporter

            return http_exporter.OTLPSpanExporter(timeout=EXPORT_TIMEOUT_SECONDS)
    message = "OTEL_EXPORTER_OTLP_PROTOCOL must be http/protobuf or grpc."
    raise SkillwayError(Code.INVALID_SETTING, message)
