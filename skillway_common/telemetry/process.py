"""Configures logging and tracing for a process."""

import os
from contextlib import AbstractContextManager, nullcontext

from skillway_common.telemetry.logs import configure_logging

_ENDPOINT_VARIABLES = ("OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")


def configure_telemetry(service: str) -> AbstractContextManager[None]:
    configure_logging(service)
    is_disabled = os.environ.get("OTEL_SDK_DISABLED", "").strip().lower() == "true"
    if is_disabled or not any(map(os.environ.get, _ENDPOINT_VARIABLES)):
        return nullcontext()
    from skillway_common.telemetry.otlp import export_spans  # Slow to import.

    return export_spans(service)
