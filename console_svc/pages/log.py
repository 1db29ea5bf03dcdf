"""Pages that show the decision log: decisions, likely misroutes, conversations and timelines."""

from collections import defaultdict
from urllib.parse import quote

from aiohttp import web

from console_svc.request_context import Page, RequestContext
from skillway import validation
from skillway.errors import Code, SkillwayError, join_problems
from skillway_common.clients import decision_log
from skillway_common.decisions import MAX_PAGE_SIZE, Decision, DecisionFilter, Suspect

PAGE_SIZE = 50


def _parse_filter(context: RequestContext, limit: int, *parameter_names: str) -> DecisionFilter:
    criteria: dict[str, object] = {
        name: context.get_parameter(name) for name in parameter_names if context.get_parameter(name)
    }
    cursor = context.get_parameter("cursor")
    if cursor.isascii() and cursor.isdecimal():
        criteria["cursor"] = int(cursor[:18])
    try:
        return validation.convert_to_struct(criteria | {"limit": limit}, DecisionFilter)
    except validation.FieldValidationError as error:
        raise SkillwayError(Code.INVALID_REQUEST, join_problems(error.problems)) from None


async def show_decisions(context: RequestContext) -> web.Response:
    decision_filter = _parse_filter(
        context, PAGE_SIZE, "skill", "kind", "outcome", "error", "subject"
    )
    page = await decision_log.fetch_page(
        context.router, decision_filter, suspects=bool(context.get_parameter("suspect"))
    )
    rows = page.suspects or [Suspect([], decision) for decision in page.decisions]
    return context.render_page("decisions", rows=rows, cursor=page.next_cursor)


async def show_conversations(context: RequestContext) -> web.Response:
    page = await decision_log.fetch_page(context.router, _parse_filter(context, MAX_PAGE_SIZE))
    decisions_by_conversation: dict[object, list[Decision]] = defaultdict(list)
    for decision in page.decisions:
        if decision.conversation_id and decision.caller and not decision.parent:
            decisions_by_conversation[decision.conversation_id, decision.caller].insert(0, decision)
    return context.render_page(
        "conversations",
        conversations=list(decisions_by_conversation.values()),
        cursor=page.next_cursor,
    )


async def show_timeline(context: RequestContext) -> web.Response:
    """Show the timeline of a conversation, a trace, or one decision and its follow-up requests."""
    decision_filter = _parse_filter(context, PAGE_SIZE, "client", "subject")
    page = await decision_log.fetch_timeline(
        context.router, context.get_parameter("id"), decision_filter
    )
    return context.render_page(
        "timeline", steps=decision_log.flatten_call_tree(page.decisions), has_more=page.next_cursor
    )


async def mark_decision_wrong(context: RequestContext) -> web.Response:
    request = await decision_log.build_mark_wrong_request(
        context.router, context.get_parameter("id"), context.get_parameter("skill") or None
    )
    receipt = (await context.registry.send(request)).receipt
    return context.redirect_with_receipt(
        receipt, f"/timeline?id={quote(context.get_parameter('id'), safe='')}"
    )


PAGES = [
    Page("GET", "/decisions", show_decisions),
    Page("GET", "/conversations", show_conversations),
    Page("GET", "/timeline", show_timeline),
    Page("POST", "/wrong", mark_decision_wrong),
]
