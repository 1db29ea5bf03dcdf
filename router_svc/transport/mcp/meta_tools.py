"""The fixed tools that replace a catalog too large to list. Each docstring is a description."""

from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from router_svc.application.routing_types import MAX_TEXT_CHARACTERS
from router_svc.pipeline.request import Name


class MetaToolArguments(msgspec.Struct, forbid_unknown_fields=True):
    pass


class SearchArguments(MetaToolArguments):
    """Find skills for a task. Returns names and descriptions."""

    query: str


class DescribeArguments(MetaToolArguments):
    """Get a skill's input schema, before calling it."""

    skill: str


class CallArguments(MetaToolArguments):
    """Call a skill. To retry a write safely, send the same idempotency_key."""

    skill: str
    arguments: dict[str, Any] = {}
    idempotency_key: Name | None = None


class RouteArguments(MetaToolArguments):
    """Pass on the user's own words, and let the gateway choose the skill. Follow its next_step."""

    text: Annotated[str, Meta(max_length=MAX_TEXT_CHARACTERS)] = ""
    arguments: dict[str, Any] = {}
    context: dict[str, Any] = {}
    resume: Name | None = None
    confirm: bool | None = None


class JobArguments(MetaToolArguments):
    """Get a job's progress or result, or cancel it."""

    job_id: Name
    action: Literal["status", "cancel"] = "status"


class MoreArguments(MetaToolArguments):
    """Get the next page of a truncated answer. Give its `more` as page."""

    page: Name


ARGUMENT_TYPES: dict[str, type[MetaToolArguments]] = {
    "skillway_search": SearchArguments,
    "skillway_describe": DescribeArguments,
    "skillway_call": CallArguments,
    "skillway_route": RouteArguments,
    "skillway_job": JobArguments,
    "skillway_more": MoreArguments,
}


def _build_definition(name: str, argument_type: type) -> dict[str, Any]:
    [schema] = msgspec.json.schema_components([argument_type])[1].values()
    del schema["title"]
    description = schema.pop("description")
    is_read_only = argument_type in (SearchArguments, DescribeArguments, MoreArguments)
    return {
        "name": name,
        "description": description,
        "inputSchema": schema,
        "annotations": {"readOnlyHint": is_read_only},
    }


DEFINITIONS = {
    name: _build_definition(name, argument_type) for name, argument_type in ARGUMENT_TYPES.items()
}
