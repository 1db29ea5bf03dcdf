"""Tests of the snapshot backup from which a router starts while the registry is unavailable."""

import signal

import pytest

from router_svc.state.redis import open_redis_state
from router_svc.state.snapshot_backup import SnapshotBackup
from tests.support.processes import ADMIN_KEY, Valkey
from tests.support.stack import wait_until


@pytest.mark.parametrize("is_pushed_again", [False, True])
async def test_backup_is_updated_after_shared_state_recovers(
    empty_stack, tmp_path, caplog, is_pushed_again
):
    async def is_skill_in_backup(name):
        snapshot = await backup.load_record()
        return snapshot and any(name in resource for resource in snapshot.resources)

    valkey = empty_stack.enter_context(Valkey(tmp_path))
    backup = SnapshotBackup(
        await empty_stack.enter_async_context(open_redis_state(valkey.url)), ADMIN_KEY
    )
    await empty_stack.add_registry()
    await empty_stack.add_router(redis=valkey.url)
    upstream = await empty_stack.add_upstream()
    await empty_stack.publish(upstream.make_manifest("before"))
    await wait_until(lambda: is_skill_in_backup("before"))

    valkey.process.send_signal(signal.SIGSTOP)
    latest_skill = "during"
    await empty_stack.publish(upstream.make_manifest(latest_skill))
    await wait_until(lambda: "The shared state is failing" in caplog.text)
    valkey.process.send_signal(signal.SIGCONT)
    if is_pushed_again:
        latest_skill = "after"
        await empty_stack.publish(upstream.make_manifest(latest_skill))
    await wait_until(lambda: is_skill_in_backup(latest_skill), 10)

    await empty_stack.registry.stop()
    new_router = await empty_stack.add_router(redis=valkey.url)
    assert (await empty_stack.call(latest_skill, router=new_router)).status == 200
