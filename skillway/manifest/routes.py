"""Routes: the platform team's rules for selecting the skill for a sentence."""

from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from skillway.errors import get_exception_text
from skillway.manifest import conditions
from skillway.manifest.model import Section, Text
from skillway.messages import Message, join_messages

ROUTES_KEY = "routes"


class Condition(Section, frozen=True):
    type: Literal["auth", "context", "semantic", "cel"]
    scope: Text | None = None
    key: Text | None = None
    allowed_values: Annotated[tuple[Any, ...], Meta(max_length=200)] | None = msgspec.field(
        default=None, name="in"
    )
    threshold: Annotated[float, Meta(ge=0, le=1)] | None = None
    intent_model: Text | None = None
    expression: Text | None = None

    def __post_init__(self) -> None:
        field_values = {
            "scope": self.scope,
            "key": self.key,
            "in": self.allowed_values,
            "threshold": self.threshold,
            "expression": self.expression,
        }
        required_fields = {
            "auth": ["scope"],
            "context": ["key", "in"],
            "semantic": ["threshold"],
            "cel": ["expression"],
        }
        if [name for name, value in field_values.items() if value is not None] != required_fields[
            self.type
        ]:
            raise ValueError(
                Message(
                    "route.invalid_condition_fields",
                    type=self.type,
                    fields=join_messages(required_fields[self.type], " and "),
                )
            )
        if self.expression:
            try:
                conditions.compile_condition("route", self.expression)
            except ValueError as error:
                raise ValueError(
                    Message("route.invalid_expression", reason=get_exception_text(error))
                ) from None


class Fallback(Section, frozen=True):
    type: Literal["clarify", "handoff", "skill"]
    message: Text | None = None
    skill: Text | None = None

    def __post_init__(self) -> None:
        if (self.type == "skill") != bool(self.skill) or (
            self.type == "clarify" and not self.message
        ):
            raise ValueError(Message("route.invalid_fallback"))


class Route(Section, frozen=True):
    skill: Text
    priority: int = 50
    conditions: Annotated[tuple[Condition, ...], Meta(max_length=20)] = ()
    fallback: Fallback | None = None


class Routes(Section, frozen=True):
    routes: tuple[Route, ...]
