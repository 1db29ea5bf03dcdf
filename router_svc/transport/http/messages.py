"""The HTTP request and response types that route handlers use in place of the server's own."""

import asyncio
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import suppress
from typing import Any

import msgspec
from aiohttp import web

from router_svc.auth import access_rules
from router_svc.config import Config
from router_svc.resilience.shedding import RequestLease
from router_svc.transport.localization import select_language
from skillway import json_codec, validation
from skillway.errors import Code, SkillwayError, join_problems
from skillway.messages import Message
from skillway_common.api_keys import Key
from skillway_common.decisions import Kind

BODY_TIMEOUT_SECONDS = 10.0
DEFAULT_RETRY_AFTER_SECONDS = 1
JSON_HEADERS: Mapping[str, str] = {"Content-Type": "application/json"}

_UTF8_BOM = b"\xef\xbb\xbf"


class HttpResponse(msgspec.Struct, frozen=True, gc=False):
    body: bytes | AsyncIterator[bytes]
    """The chunks of an iterator are sent as they are produced."""
    status: int = 200
    headers: Mapping[str, str] = msgspec.field(default_factory=dict)


def make_json_response(
    value: object, status: int = 200, extra_headers: Mapping[str, str] | None = None
) -> HttpResponse:
    headers = {**JSON_HEADERS, **extra_headers} if extra_headers else JSON_HEADERS
    return HttpResponse(json_codec.encode(value), status, headers)


def get_retry_after_seconds(error: SkillwayError) -> int | None:
    """Return the delay before a retry. Every retryable error has one."""
    return error.retry_after or (DEFAULT_RETRY_AFTER_SECONDS if error.retryable else None)


class HttpRequest:
    """An authenticated request."""

    __slots__ = ("_lease", "_request", "headers", "path_parameter")

    def __init__(self, request: web.BaseRequest, path_parameter: str, lease: RequestLease) -> None:
        self.headers: Mapping[str, str] = request.headers
        self.path_parameter = path_parameter
        """The last segment of the path."""
        self._request = request
        self._lease = lease

    @property
    def language(self) -> str:
        return select_language(self.headers.get("Accept-Language", ""))

    def get_header_values(self, name: str) -> list[str]:
        """Return the value of each occurrence of the header `name`."""
        return self._request.headers.getall(name, [])

    def apply_access_rules(self, key: Key, config: Config, kind: Kind) -> Key:
        """Return `key` without the skills whose rules this request breaks."""
        request = self._request
        forwarded_for = request.headers.getall("X-Forwarded-For", ())
        origin = access_rules.get_request_origin(
            request.remote or "", request.headers, forwarded_for, config.trusted_proxies
        )
        return access_rules.restrict_key(key, config, origin, None if kind == "other" else kind)

    def parse_query[T](self, query_type: type[T]) -> T:
        query: dict[str, str | float] = dict(self._request.query)
        for name in query.keys() & validation.get_numeric_fields(query_type):
            text = self._request.query[name]
            with suppress(ValueError):  # `convert_input` reports a value that is not a number.
                query[name] = int(text) if text.isdecimal() else float(text)
        return convert_input(query, query_type)

    async def read_json[T](
        self, body_type: type[T], decode_json: Callable[[bytes], Any] = json_codec.decode
    ) -> T:
        stream = self._request.content
        try:
            if stream.is_eof():
                body = stream.read_nowait()
                self._count_body_bytes(len(body))
            else:
                async with asyncio.timeout(BODY_TIMEOUT_SECONDS):
                    self._send_continue()
                    body = await self._read_chunks()
        except web.RequestPayloadError, ConnectionError, TimeoutError:
            raise SkillwayError(Code.INVALID_REQUEST, Message("request.unreadable_body")) from None
        try:
            return convert_input(decode_json(body.removeprefix(_UTF8_BOM) or b"{}"), body_type)
        except json_codec.InvalidJsonError as error:
            message = Message("request.invalid_json", reason=error.args[0])
            raise SkillwayError(Code.INVALID_REQUEST, message) from None

    def _send_continue(self) -> None:
        transport = self._request.transport
        if transport and self.headers.get("Expect", "").lower() == "100-continue":
            transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")

    async def _read_chunks(self) -> bytes:
        stream = self._request.content
        body = bytearray()
        while not stream.at_eof():
            chunk = await stream.readany()
            self._count_body_bytes(len(chunk))
            body += chunk
        return bytes(body)

    def _count_body_bytes(self, byte_count: int) -> None:
        """Count decompressed bytes against the route's limit and the caller's share."""
        lease = self._lease
        if lease.body_bytes + byte_count > lease.max_body_bytes:
            raise make_too_large_error(lease.max_body_bytes)
        if byte_count:
            lease.add_body_bytes(byte_count)


def make_too_large_error(max_bytes: int) -> SkillwayError:
    return SkillwayError(Code.TOO_LARGE, Message("request.body_too_large", max_bytes=max_bytes))


def convert_input[T](value: object, target_type: type[T]) -> T:
    """Convert a caller's `value`, or raise INVALID_REQUEST with every invalid field."""
    try:
        return validation.convert_to_struct(value, target_type)
    except validation.FieldValidationError as error:
        problems = [problem.to_message(Message("request.body")) for problem in error.problems]
        raise SkillwayError(Code.INVALID_REQUEST, join_problems(problems)) from None
