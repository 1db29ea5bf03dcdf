"""Converts an upstream's HTTP failure into a gateway error that quotes the upstream's reason."""

import math
import time
from collections.abc import Iterator
from email.utils import parsedate_to_datetime
from typing import Any

from router_svc.backends import response_bodies
from router_svc.catalog.snapshot import Version
from router_svc.dispatch import NoOutcomeError, NotStartedError
from router_svc.http_client.messages import ResponseHead
from skillway import json_codec
from skillway.errors import Code, SkillwayError
from skillway.manifest.contract import build_argument_next_step
from skillway.messages import Message
from skillway.untrusted_text import is_html_page, quote_upstream_text
from skillway.upstream_reasons import parse_field_error, summarize_error

MAX_ERROR_BODY_BYTES = 256 * 1024
MAX_RETRY_AFTER_SECONDS = 86_400

_FIELD_ERROR_KEYS = ("detail", "errors", "issues", "invalid-params", "invalid_params")


def get_error(
    version: Version, response: ResponseHead, content: bytes, header_reason: Any = None
) -> SkillwayError:
    """Return the error for an unsuccessful `response`. It quotes `header_reason`, then the body."""
    status = response.status
    body = decode_error_body(response, content)
    message = _build_message(version, status, [header_reason, body])
    retry_after_seconds = _parse_retry_after(response)
    # Servers also redirect after a write. Only 307 and 308 mean that the write was not applied.
    if status < 400 and status not in (307, 308) and version.effect != "read":
        return NoOutcomeError(Code.SKILL_FAILED, message)
    if status < 400 or status in (401, 407):
        message = Message("upstream.misconfigured", detail=message)
        return SkillwayError(
            Code.SKILL_FAILED, message, Message("upstream.misconfigured_next_step")
        )
    if status == 503:
        return NoOutcomeError(Code.UNAVAILABLE, message, retry_after=retry_after_seconds)
    if status >= 500:
        return NoOutcomeError(
            Code.SKILL_FAILED,
            message,
            Code.TIMEOUT.next_step,
            retryable=True,
            retry_after=retry_after_seconds,
        )
    is_rate_limited = status == 403 and response.headers.get("X-RateLimit-Remaining") == "0"
    if status in (408, 425, 429) or is_rate_limited or retry_after_seconds is not None:
        return NotStartedError(Code.UNAVAILABLE, message, retry_after=retry_after_seconds)
    return _build_client_error(version, status, message, body)


def decode_error_body(response: ResponseHead, content: bytes) -> Any:
    """Return `content` as a JSON value or as text, or None if it is binary."""
    text = response_bodies.decode_text(response, content[:MAX_ERROR_BODY_BYTES], "replace")
    if text is None:
        return None
    try:
        return json_codec.decode(text.encode(errors="replace"))
    except json_codec.InvalidJsonError:
        # The page of a 500 may be a debugging page, with source code and settings.
        return None if response.status == 500 and is_html_page(text) else text


def _build_message(version: Version, status: int, body: Any) -> str:
    status_message = Message("upstream.status", skill=version.name, status=status)
    reason = quote_upstream_text(summarize_error(body))
    if reason:
        return Message("upstream.refused", status_message=status_message, reason=reason)
    return Message("separator.full_stop", text=status_message)


def _build_client_error(version: Version, status: int, message: str, body: Any) -> SkillwayError:
    field_names = list(_iter_rejected_fields(version, status, body))
    if field_names and status != 403:
        next_step = build_argument_next_step(field_names, version.name)
        return SkillwayError(Code.INVALID_PARAMETER, message, next_step)
    match status:
        case 400 | 404 | 410 | 422:
            return SkillwayError(Code.REFUSED, message, Message("upstream.refused_next_step"))
        case 409 | 412 | 423:
            return SkillwayError(Code.REFUSED, message, Code.CONFLICT.next_step)
    return SkillwayError(Code.REFUSED, message)


def _iter_rejected_fields(version: Version, status: int, body: Any) -> Iterator[str]:
    """Yield the fields that `body` rejects, by their argument names where they are arguments."""
    if not isinstance(body, dict):
        return
    locations = version.endpoint.arguments if version.endpoint else {}
    argument_by_name = {name: name for name in version.manifest.properties} | {
        location.name: argument for argument, location in locations.items() if location.name
    }
    for name, reasons in body.items():
        is_nested = isinstance(reasons, dict) and status in (400, 422)
        if name in argument_by_name and reasons and (is_nested or isinstance(reasons, list)):
            yield argument_by_name[name]
    for errors in map(body.get, _FIELD_ERROR_KEYS):
        names = []
        if isinstance(errors, dict):
            names = [name for name, reasons in errors.items() if isinstance(reasons, list)]
        elif isinstance(errors, list):
            names = [
                field_error[0] for field_error in map(parse_field_error, errors) if field_error
            ]
        yield from (argument_by_name.get(name, name) for name in names)


def _parse_retry_after(response: ResponseHead) -> int | None:
    text = response.headers.get("Retry-After", "")
    try:
        seconds = (
            int(text) if text.isdecimal() else parsedate_to_datetime(text).timestamp() - time.time()
        )
    except ValueError, OverflowError:
        return None
    return math.ceil(min(seconds, MAX_RETRY_AFTER_SECONDS))
