"""Formats log lines as JSON or as text, with the trace id of the current request."""

import json
import logging
import sys
from datetime import UTC, datetime

from skillway_common.telemetry.traces import current_trace_id


class LogFormatter(logging.Formatter):
    def __init__(self, service: str, *, as_json: bool) -> None:
        super().__init__()
        self._service = service
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        timestamp = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        fields = {
            "time": timestamp.replace("+00:00", "Z"),
            "level": record.levelname.lower(),
            "service": self._service,
            "logger": record.name,
            "message": record.getMessage(),
            "trace_id": current_trace_id.get(),
            "exception": record.exc_info and self.formatException(record.exc_info),
        }
        if self._as_json:
            return json.dumps(
                {name: value for name, value in fields.items() if value}, ensure_ascii=False
            )
        line = "{time} {service} {level} {message}".format_map(fields)
        line += f" [trace {fields['trace_id']}]" if fields["trace_id"] else ""
        return f"{line}\n{fields['exception']}" if fields["exception"] else line


def configure_logging(service: str) -> None:
    """Log to standard error: as text if it is a terminal, and otherwise as JSON lines."""
    handler = logging.StreamHandler()
    handler.setFormatter(LogFormatter(service, as_json=not sys.stderr.isatty()))
    logging.basicConfig(level=logging.INFO, handlers=[handler], force=True)
    logging.captureWarnings(True)
