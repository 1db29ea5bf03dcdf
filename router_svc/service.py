"""Opens the router's ports, starts its background tasks, and serves until it is stopped."""

from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from router_svc.application.input_collector import EmergencySwitch
from router_svc.auth.jwt_verifier import JwtVerifier
from router_svc.backends.health import HealthChecker
from router_svc.backends.requests import UrlResolver
from router_svc.backends.upstream_sender import UpstreamSender
from router_svc.catalog.subscription import Subscription
from router_svc.config import Config
from router_svc.decisions.clickhouse import open_clickhouse_sink
from router_svc.decisions.log import DecisionLog
from router_svc.decisions.port import Sink
from router_svc.decisions.recorder import Recorder
from router_svc.decisions.sqlite import open_sqlite_sink
from router_svc.gauges import Gauges
from router_svc.http_client.client import (
    open_http_client,
)
from router_svc.http_client.model_client import ModelClient
from router_svc.resilience.shedding import LoadShedder
from router_svc.routing.arguments.models import ArgumentModels
from router_svc.routing.embeddings import open_encoder
from router_svc.routing.llm_fallback import LlmFallback
from router_svc.routing.retrieval.embedding_cache import EmbeddingCache
from router_svc.routing.retrieval.search import Search
from router_svc.state.port import State
from router_svc.state.snapshot_backup import SnapshotBackup
from router_svc.state.sqlite import open_sqlite_state
from router_svc.transport.http.request_handler import RequestHandler
from router_svc.transport.mcp.endpoint import McpEndpoint
from router_svc.transport.rest import openapi
from router_svc.transport.rest.routes import build_admin_routes, build_agent_routes
from router_svc.wiring import CallComponents, RoutingComponents, build_operations
from skillway_common.clients.registry import connect_to_registry
from skillway_common.outbound import EgressPolicy
from skillway_common.server.addresses import (
    ListenConfig,
    ServiceAddresses,
    generate_process_id,
    is_loopback,
)
from skillway_common.server.channels import Tls
from skillway_common.server.http import serve_admin, serve_http
from skillway_common.server.tasks import run_in_background


@dataclass(frozen=True)
class Settings:
    registry: str
    api_key: str = field(repr=False)
    data_dir: Path
    listen: ListenConfig = field(default_factory=ListenConfig)
    tls: Tls = field(default_factory=Tls)
    redis: str | None = field(default=None, repr=False)
    clickhouse: str | None = field(default=None, repr=False)
    config: Config = field(default_factory=Config)
    keywords_only: bool = False
    drain_seconds: float = 0.0
    executor_name: str | None = None
    is_standalone: bool = False
    """True under `skillway up`, where the publisher is also the operator."""


@asynccontextmanager
async def serve(settings: Settings) -> AsyncIterator[ServiceAddresses]:
    """Run a router. Its public port opens once it has a complete catalog, and closes first."""
    router_id = generate_process_id("router")
    config = settings.config
    public_url = None
    gauges: Gauges | None = None
    async with AsyncExitStack() as stack:
        enter = stack.enter_async_context
        admin_url = await enter(
            serve_admin(
                settings.listen,
                lambda: "" if public_url else "not serving",
                lambda: gauges.update_values() if gauges else None,
            )
        )
        registry = await enter(
            connect_to_registry(settings.registry, settings.api_key, settings.tls)
        )
        state = await enter(_open_state(settings))
        http_client = await enter(open_http_client())
        decision_log = DecisionLog(
            await enter(_open_sink(settings)),
            config.log.keep_days,
            before_flush=lambda: recorder.process_pending(),
        )
        recorder: Recorder = Recorder(decision_log, router_id, should_log_text=config.log.text)
        url_resolver = UrlResolver(config.upstreams, _build_egress_policy(settings))
        health_checker = HealthChecker(http_client, url_resolver)
        upstream_sender = UpstreamSender(http_client, url_resolver, health_checker)
        jwt_verifier = JwtVerifier(config.issuers, http_client)
        encoder = None if settings.keywords_only else await open_encoder(config, http_client)
        search = Search(EmbeddingCache(encoder, state))
        routing = RoutingComponents(
            search=search,
            argument_models=ArgumentModels(search.vectors),
            llm_fallback=LlmFallback(ModelClient(config.chat, http_client))
            if config.chat
            else None,
            emergency_switch=EmergencySwitch(),
        )
        start_task = await enter(run_in_background())
        calls = CallComponents(
            router_id=router_id,
            config=config,
            state=state,
            upstream_sender=upstream_sender,
            executor_tls=replace(settings.tls, peer_name=settings.executor_name),
            get_snapshot=lambda: subscription.snapshot,
            record_decision=recorder.record_decision,
            start_task=start_task,
        )
        subscription: Subscription = Subscription(
            registry,
            router_id,
            SnapshotBackup(state, settings.api_key),
            outbound_policy=config.build_outbound_policy(url_resolver.egress),
            listeners=[
                search.apply_snapshot,
                health_checker.apply_snapshot,
                calls.executor_pool.apply_snapshot,
            ],
            has_calls_in_flight=calls.statistics.has_calls_in_flight,
        )
        await enter(
            run_in_background(
                subscription.run(),
                subscription.run_backups(),
                search.run(),
                decision_log.run(),
                health_checker.run(),
                calls.store.send_heartbeats(),
                calls.storage_quota.run(),
            )
        )
        start_task(jwt_verifier.run())
        start_task(calls.rate_limiter.run())
        await subscription.changed.wait_until(lambda: subscription.is_synced)

        stack.push_async_callback(decision_log.flush)
        stack.push_async_callback(calls.storage_quota.sync_usage)
        for backend in calls.backends:
            stack.push_async_callback(backend.close)
        stack.push_async_callback(calls.runner.wait_for_background_calls)
        operations = build_operations(calls, routing, decision_log)
        rest_routes = [*build_agent_routes(operations), *build_admin_routes(operations)]
        mcp_route = McpEndpoint(operations, calls.quotas, recorder, config).build_route()
        load_shedder = LoadShedder(config.max_in_flight)
        gauges = Gauges(
            calls=calls,
            routing=routing,
            subscription=subscription,
            load_shedder=load_shedder,
            recorder=recorder,
            decision_log=decision_log,
        )
        handler = RequestHandler(
            [*rest_routes, mcp_route],
            {"/openapi.json": openapi.build_document(rest_routes)},
            subscription=subscription,
            jwt_verifier=jwt_verifier,
            load_shedder=load_shedder,
            quotas=calls.quotas,
            recorder=recorder,
            config=config,
        )
        listen = settings.listen
        public_url = await enter(serve_http(handler.handle_request, listen.host, listen.port))
        yield ServiceAddresses(public_url, admin_url)
        public_url = None
        await handler.drain_connections(settings.drain_seconds)


def _build_egress_policy(settings: Settings) -> EgressPolicy:
    if settings.is_standalone:
        return EgressPolicy(settings.config.egress, "any")
    is_in_cluster = settings.tls.mesh or not is_loopback(settings.listen.host)
    return EgressPolicy(settings.config.egress, "none" if is_in_cluster else "loopback")


def _open_sink(settings: Settings) -> AbstractAsyncContextManager[Sink]:
    log_config = settings.config.log
    if settings.clickhouse:
        return open_clickhouse_sink(settings.clickhouse, log_config.keep_days)
    return open_sqlite_sink(
        settings.data_dir / "decisions.db", log_config.keep_days, log_config.max_megabytes << 20
    )


def _open_state(settings: Settings) -> AbstractAsyncContextManager[State]:
    if settings.redis:
        from router_svc.state.redis import open_redis_state  # Imported lazily: it is slow to load.

        return open_redis_state(settings.redis)
    return open_sqlite_state(settings.data_dir / "state.db")
