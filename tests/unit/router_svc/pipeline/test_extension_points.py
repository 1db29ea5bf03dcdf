"""A new backend or policy is one class and one line of wiring."""

import pytest

from router_svc.invocations.records import Outcome
from router_svc.pipeline.backend import Backend
from router_svc.pipeline.policy import Policy
from router_svc.pipeline.results import Executed
from skillway.errors import Code, SkillwayError
from skillway.sdk.context import Progress
from tests.support.snapshots import make_manifest
from tests.unit.router_svc.pipeline.harness import (
    ScriptedComponents,
    capture_error,
)


class EchoBackend(Backend):
    def can_serve(self, version):
        return version.name.startswith("echo.")

    async def invoke(self, call, emit_progress):
        emit_progress(Progress(message="echoing"))
        return Outcome.from_result(call.version, call.arguments)


class CostLimitPolicy(Policy):
    def is_enabled(self, version):
        return version.manifest.policy.cost_level == "high"

    async def apply(self, next_handler, call):
        """Reject a call without an approval. It does not check the version again."""
        if call.request.context.get("dry_run"):
            return Executed(call, Outcome.from_result(call.version, {"dry_run": True}))
        if not call.request.context.get("approved"):
            raise SkillwayError(Code.REFUSED, "context.approved must be true.")
        return await next_handler(call)


class ExtendedComponents(ScriptedComponents):
    def build_backends(self, upstream_sender):
        return (EchoBackend(), *super().build_backends(upstream_sender))

    def build_policies(self):
        return (*super().build_policies(), CostLimitPolicy())


@pytest.fixture
async def router(cluster):
    cluster.publish_manifests(
        make_manifest("echo.write", "write"),
        make_manifest("order.export", "write", policy={"costLevel": "high"}),
    )
    return cluster.add_router(ExtendedComponents)


async def test_new_backend_serves_its_versions(router):
    response = await router.call_skill("echo.write", arguments={"id": "1"})
    assert response.content == {"id": "1"}


async def test_other_versions_use_next_backend(router):
    response = await router.call_skill("order.get")
    assert response.content == {"run": 1}


async def test_new_backend_gets_idempotency(router):
    await router.call_skill("echo.write", idempotency_key="k")
    repeat = await router.call_skill("echo.write", idempotency_key="k")
    assert repeat.metadata["repeated"]


async def test_new_backend_gets_jobs(router):
    job = await router.poll_job(await router.start_job("echo.write", arguments={"id": "1"}))
    assert job.result.content == {"id": "1"}


async def test_new_backend_emits_progress_to_request(router):
    progress_events = []
    await router.call_skill("echo.write", emit_progress=progress_events.append)
    assert progress_events == [Progress(message="echoing")]


async def test_new_policy_rejects_call(router, backend):
    error = await capture_error(router.call_skill("order.export"))
    assert error.code is Code.REFUSED
    assert backend.calls == []


async def test_new_policy_passes_call_to_backend(router):
    response = await router.call_skill("order.export", context={"approved": True})
    assert response.content == {"run": 1}


async def test_new_policy_returns_result_in_place_of_backend(router):
    response = await router.call_skill("order.export", context={"dry_run": True})
    assert response.content == {"dry_run": True}


async def test_new_policy_applies_to_composite_steps(cluster, router):
    steps = [{"id": "export", "skill": "order.export"}]
    cluster.publish_manifests(make_manifest("order.archive", "write", steps=steps))
    error = await capture_error(router.call_skill("order.archive"))
    assert error.code is Code.REFUSED


async def test_policy_is_not_applied_to_version_that_disables_it(cluster, router):
    await capture_error(router.call_skill("order.export"))
    cluster.publish_manifests(make_manifest("order.export", "write", version="1.1.0"))
    response = await router.call_skill("order.export")
    assert response.content == {"run": 1}
