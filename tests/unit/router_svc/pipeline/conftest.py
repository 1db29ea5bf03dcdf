"""Fixtures for the call pipeline's unit tests, which open no socket and never sleep."""

import pytest

from tests.support.snapshots import make_manifest
from tests.unit.router_svc.pipeline.harness import Cluster, ManualClock, ScriptedBackend


@pytest.fixture
def clock():
    return ManualClock()


@pytest.fixture
def backend():
    return ScriptedBackend()


@pytest.fixture
async def cluster(clock, backend):
    """Yield a cluster with the read `order.get`, the write `order.pay`, and no routers."""
    new_cluster = Cluster(clock, backend)
    new_cluster.publish_manifests(
        make_manifest("order.get", "read"), make_manifest("order.pay", "write")
    )
    yield new_cluster
    for router in new_cluster.routers:
        await router.kill_tasks()


@pytest.fixture
async def router(cluster):
    return cluster.add_router()


@pytest.fixture
async def second_router(cluster):
    return cluster.add_router()
