"""Constructs the call pipeline and the operations from the router's ports."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from router_svc.application.administration import Administration
from router_svc.application.catalog_browser import CatalogBrowser
from router_svc.application.confirmations import ConfirmationHandler
from router_svc.application.input_collector import EmergencySwitch, InputCollector
from router_svc.application.jobs import JobService
from router_svc.application.operations import Operations
from router_svc.application.result_pages import ResultPages
from router_svc.application.sentence_router import SentenceRouter
from router_svc.application.skill_catalog import SkillCatalog
from router_svc.backends.composite_backend import CompositeBackend
from router_svc.backends.executor.backend import ExecutorBackend
from router_svc.backends.executor.child_calls import ChildCallServer
from router_svc.backends.executor.pool import ExecutorPool
from router_svc.backends.executor.recovery import ExecutorStatusClient, OutcomeCollector
from router_svc.backends.executor.stream import StreamHandlers
from router_svc.backends.http_backend import HttpBackend
from router_svc.backends.mcp_backend import McpBackend
from router_svc.backends.upstream_sender import UpstreamSender
from router_svc.catalog.snapshot import Snapshot
from router_svc.clock import SYSTEM_CLOCK, Clock
from router_svc.config import Config
from router_svc.decisions.builder import DecisionBuilder
from router_svc.decisions.log import DecisionLog
from router_svc.evaluation.regressions import RegressionChecker
from router_svc.invocations.job_limits import JobLimiter
from router_svc.invocations.job_signals import JobSignals
from router_svc.invocations.recovery import InvocationRecovery
from router_svc.invocations.store import InvocationStore
from router_svc.pipeline.backend import Backend
from router_svc.pipeline.call_pipeline import CallPipeline
from router_svc.pipeline.claims import InvocationClaimer
from router_svc.pipeline.duplicates import DuplicateFinder
from router_svc.pipeline.invoker import CallInvoker
from router_svc.pipeline.policies.cache import CachePolicy
from router_svc.pipeline.policies.circuit_breaker import CircuitBreakerPolicy
from router_svc.pipeline.policies.precondition import PreconditionPolicy
from router_svc.pipeline.policies.quota import QuotaPolicy
from router_svc.pipeline.policy import Policy
from router_svc.pipeline.quotas import CallerQuotas
from router_svc.pipeline.response_builder import ResponseBuilder
from router_svc.pipeline.runner import CallRunner
from router_svc.resilience.budgets import TokenBudgets
from router_svc.resilience.rate_limiter import RateLimiter
from router_svc.resilience.retry_budget import RetryBudget
from router_svc.resilience.statistics import RuntimeStatistics
from router_svc.responses.pagination import Paginator
from router_svc.routing.arguments.models import ArgumentModels
from router_svc.routing.dialogue.continuations import ContinuationStore
from router_svc.routing.dialogue.result_store import ResultStore
from router_svc.routing.llm_fallback import LlmFallback
from router_svc.routing.retrieval.search import Search
from router_svc.state.cache import Cache
from router_svc.state.port import State
from router_svc.state.quota import StorageQuota
from skillway_common.server.channels import Tls
from skillway_common.server.tasks import StartTask


class CallComponents:
    """The call pipeline, and the parts of it that operations and background tasks also use."""

    def __init__(
        self,
        *,
        router_id: str,
        config: Config,
        state: State,
        upstream_sender: UpstreamSender,
        executor_tls: Tls,
        get_snapshot: Callable[[], Snapshot],
        record_decision: Callable[[DecisionBuilder], None],
        start_task: StartTask,
        clock: Clock = SYSTEM_CLOCK,
    ) -> None:
        self.config = config
        self.state = state
        self.clock = clock
        self.start_task = start_task
        self.storage_quota = StorageQuota(state)
        self.cache = Cache(state, self.storage_quota)
        self.paginator = Paginator(self.cache)
        self.rate_limiter = RateLimiter(state, clock)
        self.quotas = CallerQuotas(
            config, self.rate_limiter, TokenBudgets(state, self.storage_quota)
        )
        self.statistics = RuntimeStatistics(config.max_in_flight // 2)
        self.store = InvocationStore(state, self.storage_quota, router_id, start_task, clock)
        self.job_signals = JobSignals(state, config.jobs.idle_seconds, clock)
        self.response_builder = ResponseBuilder(self.cache, self.paginator, clock)
        self.invoker = CallInvoker(
            # A child call reenters the pipeline, which is constructed last.
            lambda call: self.pipeline.execute_call(call),
            self.store,
            get_snapshot=get_snapshot,
            record_decision=record_decision,
            clock=clock,
        )
        outcome_collector = OutcomeCollector(self.store, get_snapshot)
        child_call_server = ChildCallServer(self.invoker, self.store)
        stream_handlers = StreamHandlers(
            on_unclaimed_outcome=lambda *args: start_task(outcome_collector.adopt_outcome(*args)),
            on_child_call=lambda *args: start_task(child_call_server.serve_child_call(*args)),
        )
        self.executor_pool = ExecutorPool(start_task, executor_tls, stream_handlers)
        self.recovery = InvocationRecovery(
            self.store, ExecutorStatusClient(self.executor_pool, outcome_collector, clock)
        )
        self.runner = CallRunner(
            self.store,
            self.job_signals,
            start_task=start_task,
            record_decision=record_decision,
            clock=clock,
        )
        duplicate_finder = DuplicateFinder(self.store, self.recovery, self.quotas)
        job_limiter = JobLimiter(state, self.store, self.recovery, config.jobs, clock)
        self.backends = self.build_backends(upstream_sender)
        self.pipeline: CallPipeline = CallPipeline(
            backends=self.backends,
            policies=self.build_policies(),
            duplicate_finder=duplicate_finder,
            claimer=InvocationClaimer(self.store, duplicate_finder, job_limiter, clock),
            runner=self.runner,
            response_builder=self.response_builder,
            quotas=self.quotas,
            statistics=self.statistics,
            job_timeout_ms=config.jobs.max_seconds * 1000,
            get_snapshot=get_snapshot,
            clock=clock,
        )

    def build_backends(self, upstream_sender: UpstreamSender) -> Sequence[Backend]:
        """Return the backends. The first one that can serve a version serves all of its calls."""
        retry_budget = RetryBudget()
        job_idle_seconds = self.config.jobs.idle_seconds
        return (
            CompositeBackend(self.invoker),
            McpBackend(upstream_sender, retry_budget, self.start_task),
            HttpBackend(upstream_sender, retry_budget),
            ExecutorBackend(self.executor_pool, self.store, retry_budget, job_idle_seconds),
        )

    def build_policies(self) -> Sequence[Policy]:
        """Return the policies, in the order in which a call passes through them."""
        return (
            QuotaPolicy(self.quotas),  # First, since a cached response also fills a context.
            CachePolicy(self.cache),
            PreconditionPolicy(self.invoker),  # Late, so that its result is fresh.
            CircuitBreakerPolicy(self.clock),  # After the cache, which can serve while it is open.
        )


@dataclass(frozen=True, kw_only=True)
class RoutingComponents:
    search: Search
    argument_models: ArgumentModels
    llm_fallback: LlmFallback | None
    emergency_switch: EmergencySwitch


def build_operations(
    calls: CallComponents, routing: RoutingComponents, decision_log: DecisionLog
) -> Operations:
    regression_checker = RegressionChecker(routing.search, routing.argument_models, calls.config)
    return Operations(
        pipeline=calls.pipeline,
        sentence_router=_build_sentence_router(calls, routing),
        skill_catalog=SkillCatalog(routing.search, calls.statistics),
        result_pages=ResultPages(calls.paginator, calls.quotas),
        jobs=build_job_service(calls),
        administration=Administration(decision_log, regression_checker, routing.emergency_switch),
        catalog_browser=CatalogBrowser(
            routing.search, decision_log, calls.pipeline, calls.statistics
        ),
    )


def build_job_service(calls: CallComponents) -> JobService:
    return JobService(
        pipeline=calls.pipeline,
        store=calls.store,
        recovery=calls.recovery,
        signals=calls.job_signals,
        response_builder=calls.response_builder,
        quotas=calls.quotas,
        clock=calls.clock,
    )


def _build_sentence_router(calls: CallComponents, routing: RoutingComponents) -> SentenceRouter:
    input_collector = InputCollector(
        search=routing.search,
        pipeline=calls.pipeline,
        quotas=calls.quotas,
        emergency_switch=routing.emergency_switch,
        llm_fallback=routing.llm_fallback,
        config=calls.config,
    )
    continuation_store = ContinuationStore(calls.state, calls.storage_quota)
    return SentenceRouter(
        input_collector=input_collector,
        argument_models=routing.argument_models,
        pipeline=calls.pipeline,
        quotas=calls.quotas,
        confirmations=ConfirmationHandler(
            input_collector, calls.pipeline, calls.store, continuation_store
        ),
        continuation_store=continuation_store,
        result_store=ResultStore(calls.state, calls.storage_quota),
    )
