"""The one call pipeline. Every call to a skill, from any transport or parent, goes through it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

from msgspec.structs import replace

from router_svc.catalog.snapshot import Snapshot, Version
from router_svc.clock import Clock
from router_svc.dispatch import NotStartedError
from router_svc.invocations.effects import add_effects, get_previous_effects
from router_svc.invocations.records import Invocation, Outcome
from router_svc.pipeline.authorization import authorize_call
from router_svc.pipeline.backend import Backend, select_backend
from router_svc.pipeline.calls import Call, ClaimedCall, ResolvedCall
from router_svc.pipeline.claims import InvocationClaimer, skip_claim
from router_svc.pipeline.context import RequestContext
from router_svc.pipeline.duplicates import DuplicateFinder
from router_svc.pipeline.policy import Policy, chain_policies
from router_svc.pipeline.quotas import CallerQuotas
from router_svc.pipeline.resolution import VersionPlan, resolve_and_validate
from router_svc.pipeline.response_builder import ResponseBuilder
from router_svc.pipeline.results import Accepted, Completed, Executed, ExecutionResult, Repeated
from router_svc.pipeline.runner import CallRunner
from router_svc.resilience.statistics import RuntimeStatistics
from skillway.errors import SkillwayError


@dataclass(frozen=True, kw_only=True)
class CallPipeline:
    backends: Sequence[Backend]
    policies: Sequence[Policy]
    duplicate_finder: DuplicateFinder
    claimer: InvocationClaimer
    runner: CallRunner
    response_builder: ResponseBuilder
    quotas: CallerQuotas
    statistics: RuntimeStatistics
    job_timeout_ms: int
    get_snapshot: Callable[[], Snapshot]
    clock: Clock
    _plans: WeakKeyDictionary[Version, VersionPlan] = field(default_factory=WeakKeyDictionary)

    async def serve_call(self, call: Call) -> Completed | Accepted:
        """Execute `call`, build its response, and charge the response to the caller's budgets."""
        result = await self.execute_call(call)
        if isinstance(result, Accepted):
            return result
        context = result.call.context
        request = result.call.request
        name = result.call.name
        response = await self.response_builder.build_response(
            context, request, result.outcome, name=name, version_number=result.version_number
        )
        if isinstance(result, Repeated):
            response.metadata["repeated"] = True
        else:
            _annotate_response(response, result)
            result.call.statistics.record_tokens(response.token_count)
        await self.quotas.charge_tokens(
            context, request.conversation_id, response.token_count, name
        )
        return response

    async def execute_call(self, call: Call) -> ExecutionResult:
        """Run the stages up to the stored outcome. A stage rejects the call by raising."""
        # Authorize first, so that later errors cannot disclose skill metadata.
        authorized_call = authorize_call(call)
        # Find a duplicate before the version, so that a retry across a rollout gets its outcome.
        previous_record = None
        if authorized_call.repeatable_id:
            duplicate = await self.duplicate_finder.find_duplicate(
                authorized_call, authorized_call.repeatable_id
            )
            if isinstance(duplicate, Repeated | Accepted):
                return _record_result(call.context, duplicate)
            previous_record = duplicate
        try:
            # Validate before the policies, so that an invalid call uses no quota.
            resolved_call, run_remaining_stages = resolve_and_validate(
                authorized_call, previous_record, self._get_plan, self.job_timeout_ms
            )
            try:
                return _record_result(call.context, await run_remaining_stages(resolved_call))
            except NotStartedError:
                # The version may have been replaced, and its instances stopped, since the snapshot.
                snapshot = self.get_snapshot()
                is_same_catalog = snapshot.catalog is call.context.snapshot.catalog
                if is_same_catalog or self.clock.monotonic() >= resolved_call.deadline:
                    raise
        except SkillwayError as error:
            raise _add_previous_effects(error, previous_record) from None
        context = replace(call.context, snapshot=snapshot)
        return await self.execute_call(replace(call, context=context))

    async def check_call(self, call: Call) -> None:
        """Raise the error that validation or a precondition would raise, without running `call`."""
        resolved_call, _ = resolve_and_validate(
            authorize_call(call), None, self._get_plan, self.job_timeout_ms
        )
        policies = [
            policy
            for policy in self.policies
            if policy.runs_before_confirmation and policy.is_enabled(resolved_call.version)
        ]
        await chain_policies(policies, _skip_backend)(resolved_call)

    def get_unavailable_reason(self, version: Version) -> str | None:
        """Return why `version` cannot take a call now, if that is known."""
        if self.statistics.is_breaker_open(version, self.clock.monotonic()):
            return "breaker open"
        return select_backend(self.backends, version).get_unavailable_reason(version)

    def _get_plan(self, version: Version) -> VersionPlan:
        plan = self._plans.get(version)
        if plan is None:
            policies = [policy for policy in self.policies if policy.is_enabled(version)]
            plan = VersionPlan(
                backend=select_backend(self.backends, version),
                statistics=self.statistics.add_version(version),
                handler=chain_policies(policies, self._claim_and_run),
            )
            self._plans[version] = plan
        return plan

    async def _claim_and_run(self, call: ResolvedCall) -> ExecutionResult:
        # Select the instance before the claim, which names that instance as the owner.
        instance_id = await call.backend.select_instance(call.version, call.deadline)
        # The claim is the last stage that can reject the call, so a rejection is never stored.
        claimed_call = skip_claim(call, instance_id) or await self.claimer.claim_invocation(
            call, instance_id
        )
        if not isinstance(claimed_call, ClaimedCall):
            return claimed_call
        if call.is_job:
            self.runner.start_job(claimed_call)
            return Accepted(claimed_call.invocation_id, call.name)
        try:
            return Executed(call, await self.runner.run_call(claimed_call))
        except NotStartedError as error:  # The claim may have replaced a concurrent run's record.
            raise _add_previous_effects(error, claimed_call.previous_record) from None


async def _skip_backend(call: ResolvedCall) -> ExecutionResult:
    return Executed(call, Outcome())


def _record_result(context: RequestContext, result: ExecutionResult) -> ExecutionResult:
    if isinstance(result, Accepted):
        context.decision.job_id = result.job_id
    elif not result.outcome.failure:
        context.decision.record_result(result.outcome.result)
    return result


def _annotate_response(response: Completed, result: Executed) -> None:
    if result.is_cached:
        response.metadata["cached"] = True
    default_page_size = result.call.version.page_size_default
    if default_page_size and not default_page_size.keys() & result.call.request.arguments.keys():
        response.metadata["paged_by"] = default_page_size


def _add_previous_effects(
    error: SkillwayError, previous_record: Invocation | None
) -> SkillwayError:
    """Add the effects of the run in `previous_record`, unless `error` already reports effects."""
    if error.steps:
        return error
    return add_effects(error, get_previous_effects(previous_record), is_repeatable=True)
