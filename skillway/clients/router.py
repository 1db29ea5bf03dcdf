"""The blocking and asyncio router clients, which perform the I/O for `ClientProtocol`."""

import asyncio
import os
import re
import time
from collections.abc import Iterable, Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, Unpack

from skillway.clients.models import Job, Options, Provider, Routed, SkillSummary
from skillway.clients.protocol import (
    CONNECT_TIMEOUT_SECONDS,
    MAX_RETRIES,
    READ_TIMEOUT_SECONDS,
    ClientProtocol,
    Operation,
    ProgressCallback,
    Request,
    Response,
    TransportFailure,
)
from skillway.clients.settings import resolve_address_and_key
from skillway.errors import Code, SkillwayError

if TYPE_CHECKING:
    import aiohttp
    import urllib3

type Arguments = Mapping[str, Any] | None

MAX_CONNECTIONS = 100
_URL = re.compile(r"(https?://(\[[0-9a-fA-F:]+\]|[^][/@:\s]+)(:[0-9]{1,5})?)(/[^?#\s]*)?")


class _BaseClient:
    def __init__(
        self,
        url: str | None = None,
        api_key: str | None = None,
        *,
        subject: str | None = None,
        retries: int = MAX_RETRIES,
        data_dir: Path | None = None,
    ) -> None:
        """Resolve the router's URL and the credential.

        `url` and `api_key` default to `SKILLWAY_ROUTER` and `SKILLWAY_API_KEY`, and then to the
        values that `skillway up` saved. `api_key` may be a JWT. `subject` is the user on whose
        behalf the client calls.
        """
        data_directory = data_dir or os.environ.get("SKILLWAY_DATA_DIR")
        url, api_key = resolve_address_and_key(
            "router",
            url or os.environ.get("SKILLWAY_ROUTER") or None,
            api_key or os.environ.get("SKILLWAY_API_KEY"),
            Path(data_directory) if data_directory else None,
        )
        match = _URL.fullmatch(url)
        if not match:
            message = "The router's URL must have the form http://host:port."
            raise SkillwayError(Code.INVALID_SETTING, message)
        if not (api_key.isascii() and f"{api_key}{subject or ''}".isprintable()) or subject == "":
            message = "`api_key` must be printable ASCII, and `subject` printable and not empty."
            raise SkillwayError(Code.INVALID_SETTING, message)
        self._url = url.rstrip("/")
        self._headers = {"Authorization": f"Bearer {api_key}", "Content-Type": "application/json"}
        if subject:
            self._headers["Skillway-Subject"] = subject
        self._protocol = ClientProtocol(match[1].partition("//")[2], retries)


class Client(_BaseClient):
    """A blocking, thread-safe client of a router."""

    def call(
        self, skill: str, arguments: Arguments = None, **options: Unpack[Options]
    ) -> dict[str, Any]:
        """Return the result of `skill`, including `_gateway`. If the call becomes a job, wait."""
        return self._run_operation(self._protocol.call_skill(skill, arguments, options))

    def route(
        self,
        text: str = "",
        arguments: Arguments = None,
        *,
        resume: str | None = None,
        dry_run: bool | None = None,
        **options: Unpack[Options],
    ) -> Routed:
        """Route `text`. With `resume`, `text` or `arguments` is the reply to a clarification."""
        fields = {"text": text, "arguments": arguments, "resume": resume, "dry_run": dry_run}
        return self._run_operation(self._protocol.route_text(fields, options))

    def confirm(
        self, shown: Routed | str, agreed: bool = True, **options: Unpack[Options]
    ) -> Routed:
        """Confirm or decline the call in `shown`, a routing response or its `resume` token."""
        return self._run_operation(self._protocol.confirm_call(shown, agreed, options))

    def search(self, query: str = "", limit: int = 50) -> list[SkillSummary]:
        return self._run_operation(self._protocol.search_skills(query, limit))

    def tools(
        self, form: Provider = "openai", query: str = "", limit: int = 128, *, strict: bool = False
    ) -> list[dict[str, Any]]:
        """Return the skills as tool definitions for the API of the provider `form`."""
        return self._run_operation(self._protocol.list_tools(form, query, limit, strict))

    def run_tools(self, calls: Iterable[Any], **options: Unpack[Options]) -> list[dict[str, Any]]:
        """Run the tool calls in `calls` and return the replies in the same provider's format.

        `calls` is OpenAI's `tool_calls` or `output`, Anthropic's content or Gemini's parts.
        For Chat Completions, a user message with any images or PDFs follows the replies.
        """
        return self._run_operation(self._protocol.run_tools(calls, options))

    def start(self, skill: str, arguments: Arguments = None, **options: Unpack[Options]) -> Job:
        """Start a call of `skill` as a job."""
        return self._run_operation(self._protocol.start_job(skill, arguments, options))

    def job(self, job: Job | str) -> Job:
        return self._run_operation(self._protocol.request_job("GET", job))

    def wait(
        self, job: Job | str, timeout: float | None = None, on_progress: ProgressCallback = None
    ) -> dict[str, Any]:
        """Return the result of `job`, or raise its error.

        After `timeout` seconds, raise `OutcomeUnknownError`; the job continues to run.
        """
        return self._run_operation(self._protocol.wait_for_job(job, timeout, on_progress))

    def cancel(self, job: Job | str) -> Job:
        return self._run_operation(self._protocol.request_job("DELETE", job))

    def request(self, method: str, target: str, body: dict[str, Any] | None = None) -> Any:
        """Send a request to any other endpoint of the HTTP API.

        No idempotency key is generated, so include one in the `body` of a write.
        """
        return self._run_operation(self._protocol.request_json(method, target, body))

    def close(self) -> None:
        pool = vars(self).pop("_pool", None)
        if pool:
            pool.clear()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @cached_property
    def _pool(self) -> urllib3.PoolManager:
        import urllib3

        headers = {name: value.encode().decode("latin-1") for name, value in self._headers.items()}
        timeout = urllib3.Timeout(connect=CONNECT_TIMEOUT_SECONDS, read=READ_TIMEOUT_SECONDS)
        return urllib3.PoolManager(
            1, headers, maxsize=MAX_CONNECTIONS, retries=False, timeout=timeout
        )

    def _run_operation[T](self, operation: Operation[T]) -> T:
        try:
            step = next(operation)
            while True:
                if isinstance(step, Request):
                    step = operation.send(self._send_request(step))
                else:
                    time.sleep(step)
                    step = next(operation)
        except StopIteration as stop:
            result: T = stop.value
            return result

    def _send_request(self, request: Request) -> Response | TransportFailure:
        from urllib3.exceptions import ConnectTimeoutError, HTTPError

        try:
            response = self._pool.urlopen(
                request.method, self._url + request.target, redirect=False, body=request.body
            )
        except HTTPError as error:
            return TransportFailure(
                str(error.__cause__ or error), not isinstance(error, ConnectTimeoutError)
            )
        return Response(response.status, response.headers.get("Retry-After", ""), response.data)


class AsyncClient(_BaseClient):
    """The asyncio equivalent of `Client`, for use on one event loop."""

    async def call(
        self, skill: str, arguments: Arguments = None, **options: Unpack[Options]
    ) -> dict[str, Any]:
        return await self._run_operation(self._protocol.call_skill(skill, arguments, options))

    async def route(
        self,
        text: str = "",
        arguments: Arguments = None,
        *,
        resume: str | None = None,
        dry_run: bool | None = None,
        **options: Unpack[Options],
    ) -> Routed:
        fields = {"text": text, "arguments": arguments, "resume": resume, "dry_run": dry_run}
        return await self._run_operation(self._protocol.route_text(fields, options))

    async def confirm(
        self, shown: Routed | str, agreed: bool = True, **options: Unpack[Options]
    ) -> Routed:
        return await self._run_operation(self._protocol.confirm_call(shown, agreed, options))

    async def search(self, query: str = "", limit: int = 50) -> list[SkillSummary]:
        return await self._run_operation(self._protocol.search_skills(query, limit))

    async def tools(
        self, form: Provider = "openai", query: str = "", limit: int = 128, *, strict: bool = False
    ) -> list[dict[str, Any]]:
        return await self._run_operation(self._protocol.list_tools(form, query, limit, strict))

    async def run_tools(
        self, calls: Iterable[Any], **options: Unpack[Options]
    ) -> list[dict[str, Any]]:
        return await self._run_operation(self._protocol.run_tools(calls, options))

    async def start(
        self, skill: str, arguments: Arguments = None, **options: Unpack[Options]
    ) -> Job:
        return await self._run_operation(self._protocol.start_job(skill, arguments, options))

    async def job(self, job: Job | str) -> Job:
        return await self._run_operation(self._protocol.request_job("GET", job))

    async def wait(
        self, job: Job | str, timeout: float | None = None, on_progress: ProgressCallback = None
    ) -> dict[str, Any]:
        return await self._run_operation(self._protocol.wait_for_job(job, timeout, on_progress))

    async def cancel(self, job: Job | str) -> Job:
        return await self._run_operation(self._protocol.request_job("DELETE", job))

    async def request(self, method: str, target: str, body: dict[str, Any] | None = None) -> Any:
        return await self._run_operation(self._protocol.request_json(method, target, body))

    async def close(self) -> None:
        session = vars(self).pop("_session", None)
        if session:
            await session.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    @cached_property
    def _session(self) -> aiohttp.ClientSession:
        import aiohttp

        timeout = aiohttp.ClientTimeout(
            sock_connect=CONNECT_TIMEOUT_SECONDS, sock_read=READ_TIMEOUT_SECONDS
        )
        connector = aiohttp.TCPConnector(limit=MAX_CONNECTIONS)
        return aiohttp.ClientSession(connector=connector, headers=self._headers, timeout=timeout)

    async def _run_operation[T](self, operation: Operation[T]) -> T:
        try:
            step = next(operation)
            while True:
                awaitable = (
                    self._send_request(step) if isinstance(step, Request) else asyncio.sleep(step)
                )
                step = operation.send(await awaitable)
        except StopIteration as stop:
            result: T = stop.value
            return result

    async def _send_request(self, request: Request) -> Response | TransportFailure:
        from aiohttp import ClientConnectorError, ClientError, ConnectionTimeoutError

        try:
            async with self._session.request(
                request.method, self._url + request.target, data=request.body, allow_redirects=False
            ) as response:
                return Response(
                    response.status, response.headers.get("Retry-After", ""), await response.read()
                )
        except (ClientError, TimeoutError) as error:
            is_unsent = isinstance(error, ClientConnectorError | ConnectionTimeoutError)
            return TransportFailure(str(error) or type(error).__name__, not is_unsent)
