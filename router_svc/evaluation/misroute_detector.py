"""Detects likely misroutes in the decision log."""

import time
from collections.abc import Iterator
from contextlib import aclosing

from msgspec.structs import replace

from router_svc.decisions.log import DecisionLog
from router_svc.decisions.port import DAY_SECONDS
from router_svc.routing.retrieval import lexical
from skillway_common.decisions import Decision, DecisionFilter, Suspect

MIN_SCORE_MARGIN = 0.15
REPHRASE_WINDOW_SECONDS = 30.0
MIN_REPHRASE_JACCARD = 0.3
MIN_SECOND_SCORE_RATIO = 0.5
"""The minimum ratio to the best score at which the second candidate counts as close."""
REPLY_WINDOW_SECONDS = 60.0
"""A question younger than this does not count as unanswered."""
SEARCH_TIMEOUT_SECONDS = 20.0


class MisrouteDetector:
    """Processes decisions newest first, since the evidence of a misroute is in later decisions."""

    def __init__(self, now: float) -> None:
        self._now = now
        self._next_decisions: dict[object, Decision] = {}
        """The following decision of each caller and conversation. The oldest is last."""
        self._reply_kinds: dict[str, str] = {}
        """Maps a question's decision id to its first reply: "no", "new request" or "answer"."""

    def detect_signals(self, decision: Decision) -> list[str]:
        """Return the misroute signals of `decision`, which must be the oldest so far."""
        if decision.dry_run:
            return []
        received_reply_kind = self._reply_kinds.pop(decision.id, None)
        if decision.previous_decision_id and (
            decision.declined or decision.reply or decision.routing_inputs
        ):
            reply_kind = (
                "no" if decision.declined else "answer" if decision.reply else "new request"
            )
            self._reply_kinds[decision.previous_decision_id] = reply_kind
        if not decision.routing_inputs:
            return []
        conversation_key = decision.caller, decision.conversation_id
        next_decision = self._next_decisions.pop(conversation_key, None)
        self._next_decisions[conversation_key] = decision
        return list(self._generate_signals(decision, next_decision, received_reply_kind))

    def evict_outside_window(self, timestamp: float) -> None:
        """Evict the decisions that are more than REPHRASE_WINDOW_SECONDS after `timestamp`."""
        self._next_decisions = {
            conversation_key: decision
            for conversation_key, decision in self._next_decisions.items()
            if decision.started_at < timestamp + REPHRASE_WINDOW_SECONDS
        }

    def _generate_signals(
        self, decision: Decision, next_decision: Decision | None, reply_kind: str | None
    ) -> Iterator[str]:
        scores = [candidate.score for candidate in decision.candidates or ()]
        is_guard_rejection = decision.features and decision.features.guard_reason
        is_selected_by_score = (decision.skill or is_guard_rejection) and not (
            decision.previous_decision_id or decision.rules
        )
        if is_selected_by_score and scores[1:] and scores[0] - scores[1] < MIN_SCORE_MARGIN:
            yield "low margin"
        if decision.outcome == "confirm" and reply_kind in ("no", "new request"):
            yield "refused confirmation"
        elif reply_kind == "no":
            yield "refused question"
        if (
            next_decision
            and next_decision.started_at - decision.started_at <= REPHRASE_WINDOW_SECONDS
            and _is_rephrasing(next_decision, decision)
        ):
            yield "quick rephrasing"
        is_unanswered = (
            reply_kind is None and decision.started_at < self._now - REPLY_WINDOW_SECONDS
        )
        if (decision.outcome == "no_match" and not (decision.skill or is_guard_rejection)) or (
            decision.outcome == "clarify" and not decision.skill and is_unanswered
        ):
            yield "unmet"


def _is_rephrasing(next_decision: Decision, decision: Decision) -> bool:
    if next_decision.reply:
        return False
    best, second = [*(decision.candidates or ()), None, None][:2]
    if best and second and next_decision.skill == second.skill.partition("@")[0] != decision.skill:
        return second.score >= MIN_SECOND_SCORE_RATIO * best.score or _has_similar_text(
            next_decision, decision
        )
    return _has_similar_text(next_decision, decision) and not (
        next_decision.skill == decision.skill and decision.outcome == "call"
    )


def _has_similar_text(first: Decision, second: Decision) -> bool:
    """Return whether the texts of `first` and `second` have similar but not identical words.

    Identical words, such as the same request with another order id, are not a rephrasing.
    """
    first_words, second_words = (
        set(lexical.split_words(lexical.normalize_text(decision.text or "")))
        for decision in (first, second)
    )
    return first_words != second_words and len(
        first_words & second_words
    ) >= MIN_REPHRASE_JACCARD * len(first_words | second_words)


async def find_misroutes(log: DecisionLog, decision_filter: DecisionFilter) -> dict[str, object]:
    """Return the likely misroutes that match `decision_filter`.

    The response includes `next_cursor` if the scan stopped at the limit or at the deadline.
    """
    now = time.time()
    deadline = time.monotonic() + SEARCH_TIMEOUT_SECONDS
    end_time = decision_filter.until or now
    # A reply may have any skill or outcome, so those two filters are applied after the scan.
    scan_filter = DecisionFilter(
        kind="route",
        conversation_id=decision_filter.conversation_id,
        client=decision_filter.client,
        subject=decision_filter.subject,
        since=decision_filter.since or end_time - DAY_SECONDS,
    )
    end_position = decision_filter.cursor or int(end_time * 1e6)
    detector = MisrouteDetector(now)
    misroutes = list[Suspect]()
    async with aclosing(
        log.iter_pages(replace(scan_filter, until=end_position / 1e6 + REPLY_WINDOW_SECONDS))
    ) as pages:
        async for page in pages:
            for decision in page:
                signals = detector.detect_signals(decision)
                if (
                    signals
                    and decision.position < end_position
                    and _matches_skill_and_outcome(decision, decision_filter)
                ):
                    misroutes.append(Suspect(signals, decision))
                if len(misroutes) == decision_filter.limit:
                    return {"suspects": misroutes, "next_cursor": decision.position}
            if page:
                detector.evict_outside_window(page[-1].started_at)
                if time.monotonic() > deadline and page[-1].position < end_position:
                    return {"suspects": misroutes, "next_cursor": page[-1].position}
    return {"suspects": misroutes}


def _matches_skill_and_outcome(decision: Decision, decision_filter: DecisionFilter) -> bool:
    return decision_filter.skill in (None, decision.skill) and decision_filter.outcome in (
        None,
        decision.outcome,
    )
