"""One checker for each guarantee in docs/guarantees.md, named `check_` plus its heading.

Each checker yields a message for every violation in a recorded history.
"""

import bisect
from collections import Counter, defaultdict

GRACEFUL_FAULTS = ("restart_registry", "restart_router", "restart_executor", "roll_out_version")


def check_an_acknowledged_push_is_never_lost(history):
    pushes_by_group = defaultdict(list)
    for push in history.pushes:
        if not push.acknowledged_at:
            continue
        pushes_by_group[push.group].append(push)
        skill_count = history.group_sizes[push.group]
        refs = {f"{push.group}.{index}@1.{push.minor_version}.0" for index in range(skill_count)}
        if not refs <= history.published_refs:
            yield f"{push} is missing from the registry."
    for observation in _get_observations(history, "registry"):
        pushes = pushes_by_group[observation.group]
        index = bisect.bisect(pushes, observation.started_at, key=lambda push: push.acknowledged_at)
        if index and observation.latest_minor_version < pushes[index - 1].minor_version:
            yield f"{observation} lacks the previously acknowledged {pushes[index - 1]}."


def check_no_push_is_half_visible(history):
    for observation in history.observations:
        skill_counts = list(observation.skill_count_by_minor_version.values())
        if skill_counts and skill_counts != [history.group_sizes[observation.group]]:
            yield f"{observation} contains a partial push."


def check_routers_converge(history):
    for wait in history.convergence_waits:
        if not wait.has_converged:
            yield f"{wait} timed out."
    for source, listing in history.final_listings.items():
        if listing != history.final_listings["registry"]:
            yield f"The final catalog of {source} differs from the registry's."
    previous_versions = {}
    for observation in _get_observations(history, "router"):
        key = (observation.source, observation.group)
        if observation.latest_minor_version < previous_versions.get(key, -1):
            yield f"{observation} regressed from minor version {previous_versions[key]}."
        previous_versions[key] = observation.latest_minor_version


def check_no_write_runs_twice(history):
    effect_counts = Counter(history.effects)
    for effect, count in effect_counts.items():
        if count > 1:
            yield f"Write {effect} ran {count} times."
    for attempt in history.attempts:
        is_successful_write = attempt.result and attempt.skill.endswith("write")
        if is_successful_write and (attempt.subject, attempt.tag) not in effect_counts:
            yield f"{attempt} succeeded, but no backend recorded its effect."


def check_no_call_reaches_another_versions_code(history):
    for attempt in history.attempts:
        if attempt.result and attempt.skill.startswith("moving."):
            _, _, code_version = attempt.result
            if code_version != attempt.version:
                yield f"{attempt} ran the code of version {code_version}."


def check_a_graceful_restart_fails_no_call(history):
    for window in _get_windows(history, *GRACEFUL_FAULTS):
        yield from _check_first_attempts_succeed(history, window)


def check_calls_go_on_while_the_control_plane_is_down(history):
    for window in _get_windows(history, "stop_control_plane"):
        yield from _check_first_attempts_succeed(history, window)
        attempts = _get_attempts(history, window)
        if window.new_router not in {attempt.router for attempt in attempts if attempt.result}:
            yield f"The new router served no call in {window}."


def check_a_caller_never_sees_anothers_result(history):
    for attempt in history.attempts:
        if attempt.result and attempt.result[:2] != (attempt.subject, attempt.tag):
            yield f"{attempt} received the result of another subject or tag."


def check_no_caller_starves_another(history):
    for window in _get_windows(history, "overload_routers"):
        yield from _check_first_attempts_succeed(history, window)


def _get_observations(history, service_name):
    return [
        observation
        for observation in history.observations
        if observation.source.startswith(service_name)
    ]


def _get_windows(history, *fault_names):
    return [window for window in history.fault_windows if window.fault_name in fault_names]


def _get_attempts(history, window):
    return [
        attempt
        for attempt in history.attempts
        if window.started_at <= attempt.started_at <= window.ended_at
    ]


def _check_first_attempts_succeed(history, window):
    attempts = _get_attempts(history, window)
    if not attempts:
        yield f"No call was attempted in {window}."
    for attempt in attempts:
        if attempt.is_first and attempt.error:
            yield f"{attempt} failed in {window}."


CHECKERS = (
    check_an_acknowledged_push_is_never_lost,
    check_no_push_is_half_visible,
    check_routers_converge,
    check_no_write_runs_twice,
    check_no_call_reaches_another_versions_code,
    check_a_graceful_restart_fails_no_call,
    check_calls_go_on_while_the_control_plane_is_down,
    check_a_caller_never_sees_anothers_result,
    check_no_caller_starves_another,
)
