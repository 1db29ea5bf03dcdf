"""Reads the decision log through a router, for the CLI and the console."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol
from urllib.parse import urlencode

import msgspec
from msgspec.structs import asdict, replace

from skillway import json_codec
from skillway.errors import Code, SkillwayError, truncate_text
from skillway.manifest.cases import Case
from skillway_common.decisions import MAX_PAGE_SIZE, Decision, DecisionFilter, Suspect

if TYPE_CHECKING:
    from skillway.registry.v1.lifecycle_pb2 import MarkWrongRequest

MAX_TIMELINE_DECISIONS = 1000


class RouterClient(Protocol):
    async def request(
        self, method: str, target: str, body: dict[str, Any] | None = None
    ) -> Any: ...


class Page(msgspec.Struct):
    decisions: list[Decision] = []
    suspects: list[Suspect] = []
    next_cursor: int | None = None


class TimelineEntry(NamedTuple):
    decision: Decision
    depth: int
    """The nesting depth below the caller's original request."""


async def fetch_page(
    client: RouterClient, decision_filter: DecisionFilter, *, suspects: bool = False
) -> Page:
    query = urlencode(_build_query_parameters(decision_filter), errors="replace")
    response = await client.request("GET", f"/v1/{'suspects' if suspects else 'decisions'}?{query}")
    return msgspec.convert(response, Page)


def _build_query_parameters(decision_filter: DecisionFilter) -> dict[str, object]:
    return {name: value for name, value in asdict(decision_filter).items() if value is not None}


async def fetch_newest(
    client: RouterClient, decision_filter: DecisionFilter, limit: int, *, suspects: bool = False
) -> Page:
    """Fetch and merge the newest pages, until they have `limit` records or the log ends."""
    merged = Page(next_cursor=decision_filter.cursor)
    while remaining_count := limit - len(merged.decisions) - len(merged.suspects):
        page_filter = replace(
            decision_filter, cursor=merged.next_cursor, limit=min(remaining_count, MAX_PAGE_SIZE)
        )
        next_page = await fetch_page(client, page_filter, suspects=suspects)
        merged = Page(
            merged.decisions + next_page.decisions,
            merged.suspects + next_page.suspects,
            next_page.next_cursor,
        )
        if not next_page.next_cursor:
            break
    return merged


async def fetch_timeline(
    client: RouterClient, identifier: str, base_filter: DecisionFilter
) -> Page:
    """Fetch the decisions for `identifier`, which is a decision, trace or conversation id."""
    filters = [replace(base_filter, conversation_id=identifier)]
    if re.fullmatch(r"[0-9a-f]{32}", identifier):
        filters.insert(0, replace(base_filter, trace_id=identifier))
    elif re.fullmatch(r"[0-9a-f]{16}", identifier):
        decisions = await _fetch_with_descendants(client, identifier)
        if decisions:
            return Page(decisions)
    for decision_filter in filters if identifier else ():
        timeline = await fetch_newest(client, decision_filter, MAX_TIMELINE_DECISIONS)
        if timeline.decisions:
            return timeline
    raise SkillwayError(
        Code.NOT_FOUND,
        f"The log has no decision, trace or conversation {truncate_text(identifier)}.",
        "Use an id from `skillway log`. Without a shared log, a router has only its own records.",
    )


async def _fetch_with_descendants(client: RouterClient, decision_id: str) -> list[Decision]:
    decisions = (await fetch_page(client, DecisionFilter(id=decision_id, limit=1))).decisions
    if not decisions:
        return []
    [root] = decisions
    included_ids = {decision_id}
    trace = await fetch_newest(
        client,
        DecisionFilter(trace_id=root.trace_id, since=root.started_at),
        MAX_TIMELINE_DECISIONS,
    )
    for decision in sorted(trace.decisions, key=_get_start_time):
        if decision.parent in included_ids:
            included_ids.add(decision.id)
            decisions.append(decision)
    return decisions


def _get_start_time(decision: Decision) -> float:
    return decision.started_at


def flatten_call_tree(decisions: Iterable[Decision]) -> list[TimelineEntry]:
    """Order `decisions` by start time, with each decision directly followed by its child calls."""
    sorted_decisions = sorted(decisions, key=_get_start_time)
    decision_ids = {decision.id for decision in sorted_decisions}
    children_by_parent = defaultdict(list)
    for decision in sorted_decisions:
        parent_id = decision.parent if decision.parent in decision_ids else None
        children_by_parent[parent_id].append(decision)

    def iter_subtree(parent_id: str | None, depth: int) -> Iterator[TimelineEntry]:
        for child in children_by_parent[parent_id]:
            yield TimelineEntry(child, depth)
            yield from iter_subtree(child.id, depth + 1)

    return list(iter_subtree(None, 0))


async def build_mark_wrong_request(
    client: RouterClient, identifier: str, expected_skill: str | None, *, undo: bool = False
) -> MarkWrongRequest:
    """Build the request that marks a routing decision as wrong.

    `identifier` is a decision id, or the id of a trace with one routed sentence. `expected_skill`
    is None if the sentence should match no skill.
    """
    from skillway.registry.v1.lifecycle_pb2 import MarkWrongRequest

    decisions = (await fetch_timeline(client, identifier, DecisionFilter())).decisions
    routed_decisions = [
        decision for decision in decisions if decision.routing_inputs or decision.reply
    ]
    if len(routed_decisions) != 1:
        raise SkillwayError(
            Code.INVALID_REQUEST,
            f"{truncate_text(identifier)} has {len(routed_decisions)} routed sentences; "
            "a case requires 1.",
            "Specify an id from `skillway log --kind route`.",
        )
    [decision] = routed_decisions
    if decision.reply and decision.previous_decision_id:
        # For a reply, the misrouted sentence is in the previous decision.
        return await build_mark_wrong_request(
            client, decision.previous_decision_id, expected_skill, undo=undo
        )
    if not (decision.text and decision.routing_inputs and decision.caller):
        message = f"The sentence of decision {decision.id} was redacted from the log."
        raise SkillwayError(Code.CONFLICT, message, "Write the case manually, and push it.")
    candidate_skills = (candidate.skill for candidate in decision.candidates or ())
    nearest_skill = decision.skill or next(candidate_skills, "")
    if not (expected_skill or nearest_skill or undo):
        message = f"Decision {decision.id} has no selected skill and no candidates."
        raise SkillwayError(Code.CONFLICT, message, "Specify the expected skill.")
    case = Case(
        decision.text,
        expected_skill and expected_skill.partition("@")[0],
        context=decision.routing_inputs.context or {},
        tier=decision.caller.tier,
        kept_with=None if expected_skill else nearest_skill.partition("@")[0] or decision.id,
        decision=decision.id,
    )
    return MarkWrongRequest(case_json=json_codec.encode(case).decode(), undo=undo)
