"""Builds the question and the next-step text for outcomes other than `call`."""

from collections.abc import Mapping

from router_svc.catalog.snapshot import Version
from router_svc.routing.result import RoutingResult
from router_svc.routing.retrieval.lexical import has_chinese
from skillway import json_codec
from skillway.errors import format_value, join_problems, truncate_text
from skillway.messages import Message

_NEXT_STEPS = {
    "confirm": "Nothing has run. Ask the user; if they agree, send resume with confirm: true.",
    "clarify": "Ask the user the question, then send their answer as text, with resume.",
    "handoff": "Hand the conversation over to a person.",
    "no_match": Message("routing.no_match_next_step"),
}
_MISSING_ARGUMENTS_NEXT_STEP = (
    "Send resume with the user's answer as text, or with arguments that match input_schema"
    " and cover anything unread."
)
_UNREAD_PARTS_NEXT_STEP = (
    "Nothing has run. Send resume with corrected arguments (null removes one), with the user's"
    " answer as text, or with confirm: true to accept arguments as they are."
)
MAX_ARGUMENTS_CHARACTERS = 300
GUARD_REASON_TEXTS = {
    "negated": "negates the action",
    "hypothetical": "is hypothetical",
    "past": "describes a past event",
    "question": "only asks about the action",
    "undoing": "asks to undo the action",
}


def build_next_step(result: RoutingResult) -> str | None:
    if result.outcome == "handoff" and result.message:
        return result.message
    if result.guard_reason and result.candidates:
        name = result.candidates[0].skill
        explanation = (
            f"The sentence is nearest to {name}, but {GUARD_REASON_TEXTS[result.guard_reason]}."
        )
        return f"{explanation} Answer directly, or ask the user for an explicit request."
    condition = result.failed_condition
    if condition:
        allowed_values = join_problems(
            [format_value(value) for value in condition.allowed_values or ()], ", "
        )
        requirement = f"context.{condition.key} as one of {allowed_values}"
        if result.outcome == "clarify":
            return f"Ask the user the question, then send resume with {requirement}."
        if result.outcome == "no_match":
            return f"The route requires {requirement}. Resend the original text with that context."
    if result.outcome == "clarify" and result.skill:
        return _MISSING_ARGUMENTS_NEXT_STEP if result.missing else _UNREAD_PARTS_NEXT_STEP
    if result.outcome == "clarify" and not result.message:
        return "Ask the user the question, then send the option's number as text, with resume."
    return _NEXT_STEPS.get(result.outcome)


def build_question(
    result: RoutingResult, listed_versions: Mapping[str, Version], text: str
) -> str | None:
    if result.outcome != "clarify":
        return None
    if result.message:
        return result.message
    is_chinese = has_chinese(text)
    if result.version is None:
        options = " ".join(
            f"({number}) {truncate_text(listed_versions[candidate.skill].manifest.description)}"
            for number, candidate in enumerate(result.candidates, 1)
        )
        return f"你指的是哪一项？{options}" if is_chinese else f"Which do you mean? {options}"
    unread = ", ".join(f'"{phrase}"' for phrase in result.unread)
    if not result.missing:
        arguments = truncate_text(
            json_codec.encode(result.arguments).decode(), MAX_ARGUMENTS_CHARACTERS
        )
        if is_chinese:
            return (
                f"{result.skill} 的参数将是 {arguments}，可能没有体现 {unread}。"
                "是否继续？如不对，请给出参数。"
            )
        return (
            f"{result.skill} would run with {arguments}, which may not cover {unread}."
            " Is that right? If not, give the values."
        )
    argument_labels = []
    for name in result.missing:
        schema = result.version.manifest.properties.get(name)
        description = schema.get("description") if isinstance(schema, dict) else None
        argument_labels.append(
            f"{name} ({truncate_text(description).rstrip('.')})" if description else name
        )
    if is_chinese:
        return f"请提供 {'、'.join(argument_labels)}。" + (
            f"未能确定 {unread} 的含义。" if unread else ""
        )
    return f"Please give {' and '.join(argument_labels)}." + (
        f" Not understood: {unread}." if unread else ""
    )
