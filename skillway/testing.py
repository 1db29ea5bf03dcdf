"""Runs a skill without a server, with the validation that a router and an executor apply."""

import asyncio
import inspect
import secrets
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any

import msgspec

from skillway import json_codec
from skillway.caller import Caller
from skillway.errors import Code, NestedError
from skillway.manifest.contract import Contract
from skillway.sdk.codecs import decode_value, encode_custom_type
from skillway.sdk.context import Context, Intent, Progress
from skillway.sdk.resource import Resource, open_resources
from skillway.sdk.skill import get_handlers
from skillway.trace import Trace


@dataclass
class _StubChannel:
    skills: Mapping[str, Callable[..., Any]]
    progress_reports: list[Progress]
    cancelled: bool = False

    def report(self, progress: Progress) -> None:
        self.progress_reports.append(progress)

    def call(self, skill: str, arguments_json: bytes) -> Future[bytes]:
        if skill not in self.skills:
            raise NestedError(Code.SKILL_NOT_FOUND, f"The test's `skills` has no {skill}.")
        future: Future[bytes] = Future()
        result = self.skills[skill](**decode_value(arguments_json))
        future.set_result(msgspec.json.encode(result, enc_hook=encode_custom_type))
        return future


async def acall(
    function: Callable[..., Any],
    arguments: Mapping[str, Any] | None = None,
    *,
    subject: str = "test-user",
    context: Mapping[str, Any] | None = None,
    intent: Intent | None = None,
    resources: Mapping[Resource[Any], object] | None = None,
    skills: Mapping[str, Callable[..., Any]] | None = None,
    progress: list[Progress] | None = None,
    timeout: float = 10.0,
) -> Any:
    """Call the skill `function` with `arguments`, and return its result as JSON data.

    `resources` maps resources to test doubles; the module's other resources are opened. `skills`
    maps the names of the skills that `function` calls to stub functions. Progress reports are
    appended to `progress`.

    Invalid arguments or an invalid result raise `SkillwayError`. An exception from `function`
    propagates unchanged, so that a test shows its traceback.
    """
    handlers = get_handlers(function)
    if not handlers:
        raise TypeError(f"{function.__name__} has no @skill or @implements")
    handler = handlers[-1]
    caller = Caller("skillway", "test", subject)
    contract = Contract(handler.manifest)
    bound_arguments = contract.bind_arguments(
        decode_value(msgspec.json.encode(dict(arguments or {}), enc_hook=encode_custom_type)),
        caller,
    )
    problems = contract.find_argument_problems(bound_arguments)
    if problems:
        raise contract.build_argument_error(problems)
    call_context = Context(
        caller=caller,
        context=context or {},
        intent=intent,
        invocation_id=secrets.token_hex(16),
        _trace=Trace(secrets.token_hex(16), secrets.token_hex(8)),
        deadline=time.monotonic() + timeout,
        _channel=_StubChannel(skills or {}, [] if progress is None else progress),
    )
    async with open_resources(handler.resources, resources), asyncio.timeout(timeout):
        kwargs = handler.build_kwargs(json_codec.encode(bound_arguments), lambda: call_context)
        if handler.is_async:
            result = function(**kwargs)
        else:
            result = await asyncio.to_thread(function, **kwargs)
        result_json = handler.encode_result(await result if inspect.isawaitable(result) else result)
        return decode_value(json_codec.encode(contract.parse_result(result_json)))


def call(
    function: Callable[..., Any], arguments: Mapping[str, Any] | None = None, **options: Any
) -> Any:
    """Run `acall` in a new event loop, for a synchronous test."""
    return asyncio.run(acall(function, arguments, **options))
