"""The real call pipeline over an in-memory state, a manual clock and a scripted backend."""

import asyncio
from collections import defaultdict, deque
from contextlib import suppress

import pytest
from msgspec.structs import replace

from router_svc.backends.composite_backend import CompositeBackend
from router_svc.clock import Clock
from router_svc.config import Config
from router_svc.decisions.builder import start_decision
from router_svc.dispatch import NotStartedError
from router_svc.invocations.records import Outcome
from router_svc.pipeline.backend import Backend
from router_svc.pipeline.calls import Call
from router_svc.pipeline.context import create_context, discard_progress
from router_svc.pipeline.request import CallRequest
from router_svc.wiring import CallComponents, build_job_service
from skillway.caller import Caller
from skillway.errors import SkillwayError
from skillway_common.api_keys import Key
from skillway_common.server.channels import Tls
from skillway_common.telemetry import traces
from tests.support.memory_state import MemoryState
from tests.support.snapshots import build_snapshot

DAY_SECONDS = 24 * 60 * 60
START_UNIX_TIME = 20_000 * DAY_SECONDS
"""A UTC midnight."""
EVENT_LOOP_ITERATIONS = 200
"""More than the longest chain of awaits in a test, none of which does I/O."""

AGENT_KEY = Key("agent", "agent-digest", ("caller",), scopes=("*",))
OTHER_KEY = Key("other", "other-digest", ("caller",), scopes=("*",))
ORDERS_ONLY_KEY = Key("orders-only", "orders-only-digest", ("caller",), scopes=("order.*",))


async def run_ready_tasks():
    """Run the event loop until every task waits for the clock or for the test."""
    for _ in range(EVENT_LOOP_ITERATIONS):
        await asyncio.sleep(0)


async def capture_error(awaitable):
    with pytest.raises(SkillwayError) as raised:
        await awaitable
    return raised.value


class ManualClock:
    """A time source that changes only when a test advances it."""

    def __init__(self):
        self.source = Clock(
            monotonic=lambda: self._elapsed_seconds,
            time=lambda: START_UNIX_TIME + self._elapsed_seconds,
            sleep=self.sleep,
        )
        self._elapsed_seconds = 0.0
        self._time_advanced = asyncio.Event()

    def skip_time(self, seconds):
        """Advance without waking any task."""
        self._elapsed_seconds += seconds

    async def advance_time(self, seconds):
        """Advance in one step, so a periodic task runs once however many periods have elapsed."""
        await run_ready_tasks()
        self._elapsed_seconds += seconds
        self._time_advanced.set()
        self._time_advanced.clear()
        await run_ready_tasks()

    async def sleep(self, seconds):
        wake_at = self._elapsed_seconds + seconds
        await asyncio.sleep(0)
        while self._elapsed_seconds < wake_at:
            await self._time_advanced.wait()


class ScriptedBackend(Backend):
    """Responds from each skill's queue. If that is empty, it returns `{"run": call_count}`."""

    def __init__(self):
        self.calls = []
        self._responses = defaultdict(deque)

    def queue_responses(self, skill, *responses):
        """Each of `responses` is a result, an exception to raise, or a future of a result."""
        self._responses[skill].extend(responses)

    def queue_pending_response(self, skill):
        """Return the future that a call to `skill` will wait for."""
        future = asyncio.get_running_loop().create_future()
        self.queue_responses(skill, future)
        return future

    def get_calls(self, skill):
        return [call for call in self.calls if call.version.name == skill]

    def count_calls(self, skill):
        return len(self.get_calls(skill))

    def can_serve(self, version):
        return True

    async def invoke(self, call, emit_progress):
        skill = call.version.name
        self.calls.append(call)
        responses = self._responses[skill]
        response = responses.popleft() if responses else {"run": self.count_calls(skill)}
        call.dispatch.is_sent = not isinstance(response, NotStartedError)
        if isinstance(response, Exception):
            raise response
        if isinstance(response, asyncio.Future):
            response = await response
        return Outcome.from_result(call.version, response)


class ScriptedComponents(CallComponents):
    """The production wiring, with `backend` in place of the backends that do I/O."""

    def __init__(self, backend, **ports):
        self._backend = backend
        super().__init__(**ports)

    def build_backends(self, upstream_sender):
        return (CompositeBackend(self.invoker), self._backend)


class Router:
    """One router's pipeline and background tasks."""

    def __init__(self, cluster, config, components_type):
        self._cluster = cluster
        self._tasks = []
        self._components = components_type(
            cluster.backend,
            router_id=f"router-{len(cluster.routers)}",
            config=config,
            state=cluster.state,
            upstream_sender=None,
            executor_tls=Tls(),
            get_snapshot=lambda: cluster.snapshot,
            record_decision=cluster.decisions.append,
            start_task=self.start_task,
            clock=cluster.clock.source,
        )
        self._job_service = build_job_service(self._components)
        self.start_task(self._components.store.send_heartbeats())

    async def call_skill(self, name, *, key=AGENT_KEY, emit_progress=discard_progress, **fields):
        """Serve a call. `fields` are those of `CallRequest`."""
        context = replace(self._create_context(key), emit_progress=emit_progress)
        call = Call(context, name, CallRequest(**fields))
        return await self._components.pipeline.serve_call(call)

    async def start_call(self, name, **options):
        """Start `call_skill`, and return its task once that is blocked or done."""
        task = self.start_task(self.call_skill(name, **options))
        await run_ready_tasks()
        return task

    async def start_job(self, name, **options):
        """Return the id of a new job once that job is blocked or done."""
        accepted = await self.call_skill(name, asynchronous=True, **options)
        await run_ready_tasks()
        return accepted.job_id

    async def poll_job(self, job_id, *, key=AGENT_KEY):
        await run_ready_tasks()
        return await self._job_service.poll_job(self._create_context(key), job_id)

    async def cancel_job(self, job_id, *, key=AGENT_KEY):
        return await self._job_service.cancel_job(self._create_context(key), job_id)

    def start_task(self, coroutine):
        task = asyncio.create_task(coroutine)
        self._tasks.append(task)
        return task

    async def kill_tasks(self):
        """Stop as a crash does, without storing anything. Raise the error of any failed task."""
        for task in self._tasks:
            task.cancel()
        for task in self._tasks:
            with suppress(asyncio.CancelledError):
                await task

    def _create_context(self, key):
        snapshot = self._cluster.snapshot
        decision = start_decision(
            "call", snapshot.position, *traces.start_server_span({}, 0), self._cluster.clock.source
        )
        decision.caller = Caller("skillway", key.name, key.name, key.tier)
        return create_context(key, decision.caller, snapshot, decision)


class Cluster:
    """The state, catalog, clock and backend that a test's routers share."""

    def __init__(self, clock, backend):
        self.clock = clock
        self.backend = backend
        self.state = MemoryState(clock.source)
        self.routers = []
        self.decisions = []
        """The decisions of child calls and of finished jobs."""
        self._manifests = {}
        self.publish_manifests()

    def publish_manifests(self, *manifests):
        """Add `manifests` to the snapshot. Each replaces the previous version of its skill."""
        self._manifests |= {manifest.skill_name: manifest for manifest in manifests}
        keys = [AGENT_KEY, OTHER_KEY, ORDERS_ONLY_KEY]
        self.snapshot = build_snapshot(self._manifests.values(), keys)

    def add_router(self, components_type=ScriptedComponents, **config_fields):
        router = Router(self, Config(**config_fields), components_type)
        self.routers.append(router)
        return router
