"""The options that filter the decision log."""

import time
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, Any

from click import BadParameter

from skillway import Client, validation
from skillway.errors import join_problems
from skillway_cli.options import RegistryOptions, Router, parse_duration_seconds
from skillway_cli.parameters import Option
from skillway_common.clients import decision_log
from skillway_common.decisions import DecisionFilter

TimeBound = Annotated[str | None, Option(help="An age (30m, 12h, 7d), or an ISO 8601 time.")]


@dataclass(frozen=True)
class LogOptions(RegistryOptions):
    router: Router = None

    def run_with_router[T](
        self, operation: Callable[[decision_log.RouterClient], Coroutine[Any, Any, T]]
    ) -> T:
        import asyncio

        with Client(*self.locate_router(self.router), retries=0) as client:
            return asyncio.run(operation(_BlockingRouterClient(client)))


@dataclass(frozen=True)
class _BlockingRouterClient:
    """Adapts the synchronous client to the asynchronous router protocol.

    A command sends one request at a time, and the asynchronous client is slow to import.
    """

    client: Client

    async def request(self, method: str, target: str, body: dict[str, Any] | None = None) -> Any:
        return self.client.request(method, target, body)


@dataclass(frozen=True)
class Filters:
    skill: Annotated[str | None, Option(help="The skill that was called.")] = None
    outcome: Annotated[str | None, Option(help="A routing outcome, such as no_match.")] = None
    error: Annotated[str | None, Option(help="An error code, or `any`.")] = None
    conversation: Annotated[str | None, Option(help="A conversation ID.")] = None
    client: Annotated[str | None, Option(help="An API key's name, or a token's client.")] = None
    subject: Annotated[str | None, Option(help="The user.")] = None
    since: TimeBound = None
    until: TimeBound = None

    def build_selection(self, **extra_fields: Any) -> DecisionFilter:
        fields = vars(self) | extra_fields
        fields["conversation_id"] = fields.pop("conversation")
        fields |= {name: _parse_timestamp(fields[name], f"--{name}") for name in ("since", "until")}
        try:
            return validation.convert_to_struct(fields, DecisionFilter)
        except validation.FieldValidationError as error:
            raise BadParameter(join_problems(error.problems)) from None


def _parse_timestamp(text: str | None, option_name: str) -> float | None:
    if text is None:
        return None
    try:
        return datetime.fromisoformat(text).timestamp()
    except ValueError:
        return time.time() - parse_duration_seconds(text, option_name)
