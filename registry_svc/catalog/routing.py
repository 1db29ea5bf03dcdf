"""Plans changes to the routing configuration: routes, regression cases and the emergency switch."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
from msgspec.structs import replace

from registry_svc.catalog.snapshot import Change, Edit, Snapshot
from registry_svc.catalog.state_machine import SkillEditor
from skillway import json_codec, validation
from skillway.errors import Code, SkillwayError, join_problems
from skillway.manifest.cases import Case
from skillway.manifest.routes import Route, Routes
from skillway_common.api_keys import Key, require_owner
from skillway_common.resources import Emergency

MAX_CASE_BYTES_PER_SKILL = 64 * 1024


def parse_routes(texts: Sequence[bytes]) -> list[Route]:
    try:
        return [
            route
            for text in texts
            for route in validation.convert_to_struct(json_codec.decode(text), Routes).routes
        ]
    except (validation.FieldValidationError, json_codec.InvalidJsonError) as error:
        raise SkillwayError(
            Code.INVALID_MANIFEST, f"The routes: {join_problems(error.args)}"
        ) from None


def put_routes(snapshot: Snapshot, edit: Edit, routes: Sequence[Route]) -> None:
    """Replace the route of each skill in `routes`, including skills that `edit` publishes."""
    if len({route.skill for route in routes}) < len(routes):
        raise SkillwayError(Code.INVALID_MANIFEST, "A skill has two routes in the push.")
    for route in routes:
        for name in filter(None, (route.skill, route.fallback.skill if route.fallback else None)):
            if name not in edit.skills:
                snapshot.get_skill(name)
        editor = SkillEditor(snapshot, edit, route.skill)
        if editor.record.route != route:
            editor.update_record(route=route)
            editor.record_change("", "has a new route")


def parse_cases(texts: Sequence[bytes]) -> dict[str, tuple[Case, ...]]:
    """Parse the regression cases in `texts`, and group them by owning skill."""
    cases_by_skill = defaultdict(list)
    for number, text in enumerate(texts, 1):
        try:
            case = validation.convert_to_struct(json_codec.decode(text), Case)
        except (validation.FieldValidationError, json_codec.InvalidJsonError) as error:
            message = f"case {number}: {join_problems(error.args)}"
            raise SkillwayError(Code.INVALID_MANIFEST, message) from None
        if not case.owning_skill:
            raise SkillwayError(
                Code.INVALID_MANIFEST, f"case {number}: skill or keptWith is required"
            )
        cases_by_skill[case.owning_skill].append(case)
    for name, cases in cases_by_skill.items():
        _check_cases_size(name, cases)
    return {name: tuple(cases) for name, cases in cases_by_skill.items()}


def put_cases(
    snapshot: Snapshot, edit: Edit, cases_by_skill: Mapping[str, tuple[Case, ...]]
) -> None:
    for name, pushed_cases in cases_by_skill.items():
        if name not in edit.skills:
            snapshot.get_skill(name)
        editor = SkillEditor(snapshot, edit, name)
        cases = (
            *pushed_cases,
            *(case for case in editor.record.cases if case.should_retain(pushed_cases)),
        )
        if editor.record.cases != cases:
            editor.update_record(cases=cases)
            editor.record_change("", f"has new regression cases: {len(cases)}")


def plan_marked_case(snapshot: Snapshot, key: Key, case: Case, *, undo: bool) -> Edit:
    """Plan to store `case` for a misrouted decision, or to remove it if `undo` is true.

    Marked cases have a separate size limit, so that they never make a push too large.
    """
    if not case.decision:
        raise SkillwayError(Code.INVALID_REQUEST, "The case has no decision ID.")
    edit = Edit()
    case = replace(case, context=_filter_routing_context(snapshot, case.context))
    for name, record in snapshot.skills.items():
        if any(
            stored_case.decision == case.decision and (undo or stored_case != case)
            for stored_case in record.cases
        ):
            require_owner(key, name)
            editor = SkillEditor(snapshot, edit, name)
            editor.update_record(
                cases=tuple(
                    stored_case
                    for stored_case in record.cases
                    if stored_case.decision != case.decision
                )
            )
            editor.record_change("", f"no longer has the case of decision {case.decision}")
    if not undo:
        require_owner(key, case.owning_skill)
        editor = SkillEditor(snapshot, edit, snapshot.get_skill(case.owning_skill).name)
        if any(release.sensitive for release in editor.record.releases.values()):
            message = (
                f"{editor.name} has sensitive values, so a user's sentence for it is not stored."
            )
            raise SkillwayError(
                Code.CONFLICT, message, "Write and push a similar case without sensitive values."
            )
        if case not in editor.record.cases:
            editor.update_record(cases=(*editor.record.cases, case))
            _check_cases_size(
                editor.name,
                [stored_case for stored_case in editor.record.cases if stored_case.decision],
            )
            editor.record_change("", f"has a regression case from decision {case.decision}")
    return edit


def _filter_routing_context(snapshot: Snapshot, context: dict[str, Any]) -> dict[str, Any]:
    """Return only the entries of `context` that routing reads.

    A case is retained longer than the decision log, and more roles can read it.
    """
    conditions = [
        condition
        for skill in snapshot.skills.values()
        if skill.route
        for condition in skill.route.conditions
    ]
    referenced_keys = re.findall(
        r"[\w-]+", " ".join(condition.key or condition.expression or "" for condition in conditions)
    )
    return {
        key: value for key, value in context.items() if key in (*referenced_keys, "recent_actions")
    }


def _check_cases_size(name: str, cases: Sequence[Case]) -> None:
    if len(msgspec.json.encode(cases)) > MAX_CASE_BYTES_PER_SKILL:
        message = f"The cases of {name} exceed {MAX_CASE_BYTES_PER_SKILL} bytes."
        raise SkillwayError(
            Code.TOO_LARGE, message, "Push fewer cases, and run the others with `skillway eval`."
        )


def plan_emergency_switch(snapshot: Snapshot, emergency: Emergency) -> Edit:
    if emergency.skill:
        snapshot.get_skill(emergency.skill)
    if emergency == snapshot.root.emergency:
        return Edit()
    action = f"switched to {emergency.mode} {emergency.skill}".strip()
    return Edit(emergency=emergency, changes=[Change("emergency", action)])
