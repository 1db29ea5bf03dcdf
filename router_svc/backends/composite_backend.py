"""Runs a composite's steps, each as soon as the steps that it reads have ended."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Sequence
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from jmespath.exceptions import JMESPathError

from router_svc.catalog import versions, visibility
from router_svc.catalog.snapshot import Version
from router_svc.invocations.effects import add_effects, get_previous_effects
from router_svc.invocations.records import Outcome
from router_svc.pipeline.backend import Backend
from router_svc.pipeline.calls import ClaimedCall
from router_svc.pipeline.context import EmitProgress
from router_svc.pipeline.invoker import (
    CallInvoker,
    RejectionNotStoredError,
    hide_forbidden_skill,
    make_parent,
)
from router_svc.responses import sanitizer, taint
from skillway import json_codec
from skillway.errors import Code, SkillwayError, convert_exception, make_cancelled_error
from skillway.manifest import conditions, mappings
from skillway.manifest.contract import is_unanswerable
from skillway.manifest.model import Step
from skillway.manifest.paths import PathTree
from skillway.messages import Message, join_messages
from skillway.sdk.context import Progress
from skillway_common.server.message_batcher import MAX_RESULT_BYTES

_POSSIBLE_EFFECT_CODES = (
    Code.OUTCOME_UNKNOWN,
    Code.SKILL_FAILED,
    Code.INVALID_RESULT,
    Code.CANCELLED,
)


class _StepPlan(NamedTuple):
    """The values of a step that depend only on the manifest."""

    step: Step
    child_key: str
    required_ids: set[str]
    """The steps that must be done before it runs."""
    condition_ids: set[str]
    """The steps that its condition reads."""


def _plan_steps(steps: Sequence[Step]) -> list[_StepPlan]:
    plans = []
    call_counts: Counter[str] = Counter()
    for step in steps:
        call_counts[step.skill] += 1
        # A child key names the skill, so that renaming a step does not repeat its write.
        child_key = f"{step.skill} {call_counts[step.skill]}"
        required_ids = mappings.get_step_dependencies(step)
        condition_ids = mappings.find_steps_in_condition(step.when)
        plans.append(_StepPlan(step, child_key, required_ids, condition_ids))
    return plans


class CompositeBackend(Backend):
    is_resumable = True

    def __init__(self, invoker: CallInvoker) -> None:
        self._invoker = invoker
        self._step_plans: WeakKeyDictionary[Version, list[_StepPlan]] = WeakKeyDictionary()

    def can_serve(self, version: Version) -> bool:
        return bool(version.manifest.steps)

    def invoke(self, call: ClaimedCall, emit_progress: EmitProgress) -> Awaitable[Outcome]:
        plans = self._step_plans.get(call.version)
        if plans is None:
            plans = _plan_steps(call.version.manifest.steps)
            self._step_plans[call.version] = plans
        return _CompositeRun(call, self._invoker, emit_progress).run_steps(plans)


class _CompositeRun:
    """Every step of a write has a record, so a repeat reads the same data as the first run."""

    def __init__(
        self, call: ClaimedCall, invoker: CallInvoker, emit_progress: EmitProgress
    ) -> None:
        self._call = call
        self._invoker = invoker
        self._emit_progress = emit_progress
        self._parent = make_parent(call)
        self._steps = call.version.manifest.steps
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._outcomes: dict[str, Outcome] = {}
        self._statuses: dict[str, str] = {}
        """By step id: "done", "skipped", "failed" or "unknown"."""
        self._effects: dict[str, str] = {}
        self._stop_cause: tuple[Step, SkillwayError | Outcome] | None = None
        """The first required step that failed or was unanswerable."""

    async def run_steps(self, plans: Sequence[_StepPlan]) -> Outcome:
        """Return the result, or raise an error that lists the steps that took effect."""
        write_step_ids, rejection = self._authorize_steps()
        self._effects = get_previous_effects(self._call.previous_record, write_step_ids)
        if rejection:
            step, error = rejection
            raise self._wrap_error(Message("composite.rejected_step", step=step.id), error)
        async with asyncio.TaskGroup() as group:
            for plan in plans:
                is_write = plan.step.id in write_step_ids
                self._tasks[plan.step.id] = group.create_task(
                    self._run_step(plan, is_write=is_write)
                )
        if self._stop_cause:
            step, cause = self._stop_cause
            if isinstance(cause, Outcome):
                if not self._effects:
                    return cause
                cause = SkillwayError(Code.NOT_FOUND, Message("composite.unanswerable_step"))
            raise self._wrap_error(Message("composite.stopped_at_step", step=step.id), cause)
        try:
            return await self._build_outcome()
        except SkillwayError as error:
            raise self._wrap_error(Message("composite.no_result"), error) from None

    def _authorize_steps(self) -> tuple[list[str], tuple[Step, SkillwayError] | None]:
        """Return the ids of the write steps, and a required step that the caller cannot call.

        Checking before the first step runs avoids a partial write.
        """
        context = self._call.context
        catalog = context.snapshot.catalog
        write_step_ids = []
        rejection = None
        for step in self._steps:
            try:
                visibility.find_skill(catalog, context.key, step.skill)
                version = versions.select_version(
                    catalog, step.skill, None, context.key, context.caller
                )
            except SkillwayError as error:
                if not step.optional:
                    rejection = (step, hide_forbidden_skill(error))
            else:
                if version.effect != "read":
                    write_step_ids.append(step.id)
        return write_step_ids, rejection

    async def _run_step(self, plan: _StepPlan, *, is_write: bool) -> None:
        step = plan.step
        for step_id in plan.required_ids | plan.condition_ids:
            await self._tasks[step_id]
        self._statuses[step.id] = "skipped"
        if self._call.dispatch.is_stop_requested and not self._stop_cause:
            error = make_cancelled_error(self._call.name, has_possible_effect=False)
            self._stop_cause = (step, error)
        if self._stop_cause or not self._are_dependencies_met(plan):
            return
        arguments = None
        try:
            arguments = self._build_arguments(plan)
            if arguments is None:
                return
            # Later steps proceed after an optional step's failure, so a repeat must fail too.
            outcome = await self._invoker.invoke_child(
                self._parent,
                step.skill,
                arguments,
                child_key=plan.child_key,
                stored_outcomes="all_with_rejections" if step.optional else "writes_and_reads",
            )
            self._record_success(step, outcome, is_write=is_write)
        except Exception as exception:
            error = convert_exception(exception, self._parent.lineage.trace.id)
            self._record_failure(step, error, is_write=is_write and arguments is not None)

    def _are_dependencies_met(self, plan: _StepPlan) -> bool:
        for step_id in plan.required_ids:
            if self._statuses[step_id] != "done":
                return False
        # The step may be the fallback for a write that did take effect.
        return "unknown" not in map(self._statuses.get, plan.condition_ids)

    def _record_success(self, step: Step, outcome: Outcome, *, is_write: bool) -> None:
        if is_unanswerable(outcome.result):
            self._statuses[step.id] = "failed"
            if not (self._stop_cause or step.optional):
                self._stop_cause = (step, outcome)
            return
        self._outcomes[step.id] = outcome
        self._statuses |= {step.id: "done", **_prefix_step_ids(step, outcome.steps)}
        if is_write:
            self._effects[step.id] = "done"
        self._emit_progress(Progress(100 * len(self._outcomes) / len(self._steps), step.id))

    def _record_failure(self, step: Step, error: SkillwayError, *, is_write: bool) -> None:
        self._statuses[step.id] = "failed"
        if error.steps:
            self._effects |= _prefix_step_ids(step, error.steps)
            self._statuses[step.id] = "unknown"
        elif is_write and (error.code in _POSSIBLE_EFFECT_CODES or error.job_id):
            self._effects[step.id] = "unknown"
            self._statuses[step.id] = "unknown"
        is_fatal = not step.optional or isinstance(error, RejectionNotStoredError)
        if is_fatal and not self._stop_cause:
            self._stop_cause = (step, error)

    def _build_arguments(self, plan: _StepPlan) -> dict[str, Any] | None:
        """Return the non-null arguments of the step, or None if its condition is false."""
        step = plan.step
        scope = self._build_scope(self._get_step_results())
        if step.when:
            step_results = {step_id: scope["steps"][step_id] for step_id in plan.condition_ids}
            is_condition_met = conditions.evaluate_condition(
                "step", step.when, steps=step_results, arguments=scope["arguments"]
            )
            if is_condition_met is None:
                raise SkillwayError(Code.REFUSED, Message("composite.invalid_condition"))
            if not is_condition_met:
                return None
        arguments = _evaluate_mapping(step.arguments, scope)
        return {name: value for name, value in arguments.items() if value is not None}

    def _get_step_results(self) -> dict[str, Any]:
        return {step_id: outcome.result for step_id, outcome in self._outcomes.items()}

    def _build_scope(self, step_results: dict[str, Any]) -> dict[str, Any]:
        steps = {step.id: step_results.get(step.id) for step in self._steps}
        return {"arguments": self._call.arguments, "steps": steps}

    async def _build_outcome(self) -> Outcome:
        version = self._call.version
        encoded = json_codec.encode(self._map_result(self._get_step_results()))
        if len(encoded) > MAX_RESULT_BYTES:
            message = Message("composite.result_too_large", max_mebibytes=MAX_RESULT_BYTES >> 20)
            raise SkillwayError(Code.INVALID_RESULT, message)
        outcome = Outcome.from_result(version, version.parse_result(encoded))
        if any(step_outcome.untrusted is not None for step_outcome in self._outcomes.values()):
            inherited_paths = await asyncio.to_thread(self._find_untrusted_paths, outcome.result)
            outcome.untrusted = taint.merge_trees([outcome.untrusted, inherited_paths])
        outcome.steps = {
            step_id: status for step_id, status in self._statuses.items() if status != "done"
        }
        return outcome

    def _find_untrusted_paths(self, result: Any) -> PathTree | None:
        """Return the paths of `result` that the mapping filled from a step's untrusted text."""
        fenced_results = {
            step_id: sanitizer.sanitize_value(outcome.result, outcome.untrusted, [])
            for step_id, outcome in self._outcomes.items()
        }
        try:
            return taint.find_tainted_paths(result, self._map_result(fenced_results))
        except SkillwayError:
            return {}

    def _map_result(self, step_results: dict[str, Any]) -> Any:
        mapping = self._call.version.manifest.result
        scope = self._build_scope(step_results)
        return scope["steps"] if mapping is None else _evaluate_mapping(mapping, scope)

    def _wrap_error(self, summary: str, cause: SkillwayError) -> SkillwayError:
        """Return the composite's error, which gives `summary`, `cause` and the effects so far."""
        reason = cause.message
        if not reason.endswith("."):
            reason = Message("separator.full_stop", text=reason)
        sentences: list[str] = [
            Message("composite.failed", skill=self._call.name, summary=summary, reason=reason)
        ]
        if not self._effects and self._parent.effect != "read":
            sentences.append(Message("composite.no_effect"))
        # The next step of INVALID_PARAMETER refers to the step's schema, not to the composite's.
        next_step = None if cause.code is Code.INVALID_PARAMETER else cause.next_step
        error = SkillwayError(
            cause.code,
            join_messages(sentences, " "),
            next_step,
            retryable=cause.retryable,
            retry_after=cause.retry_after,
        )
        return add_effects(error, self._effects, is_repeatable=bool(self._call.repeatable_id))


def _prefix_step_ids(step: Step, nested_statuses: dict[str, str]) -> dict[str, str]:
    return {f"{step.id}.{step_id}": status for step_id, status in nested_statuses.items()}


def _evaluate_mapping(mapping: Any, scope: dict[str, Any]) -> Any:
    try:
        return mappings.evaluate_mapping(mapping, scope)
    except JMESPathError, TypeError:
        raise SkillwayError(Code.INVALID_RESULT, Message("composite.mapping_failed")) from None
