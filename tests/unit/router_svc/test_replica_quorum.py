"""Tests of how the replica quorum excludes and readmits replicas."""

from router_svc.state.replication import FAILOVER_GRACE_SECONDS, UNSTABLE_SECONDS, ReplicaQuorum


def test_quorum_excludes_an_absent_replica_after_the_grace_period():
    quorum = ReplicaQuorum()
    quorum.record_offsets([5, 5], now=0)
    quorum.record_offsets([5], now=1)
    quorum.record_offsets([5], now=0.9 + FAILOVER_GRACE_SECONDS)
    assert quorum.is_blocked
    quorum.record_offsets([5], now=1 + FAILOVER_GRACE_SECONDS)
    assert not quorum.is_blocked
    assert quorum.required_count == 1


def test_quorum_never_falls_below_its_minimum():
    quorum = ReplicaQuorum()
    quorum.minimum_count = 1
    for now, offsets in enumerate([[5, 5], [], [], []]):
        quorum.record_offsets(offsets, now=100 * now)
    assert quorum.is_blocked
    quorum.record_offsets([5], now=400)
    assert not quorum.is_blocked


def test_quorum_readmits_a_repeatedly_slow_replica_only_after_a_delay():
    quorum = ReplicaQuorum()
    for now in (0, 10):
        quorum.record_offsets([now], now=now)
        assert quorum.required_count == 1
        quorum.record_timeout(primary_offset=now + 1, started_at=now)
        quorum.record_offsets([now], now=now + FAILOVER_GRACE_SECONDS)
    quorum.record_offsets([20], now=20)
    assert quorum.required_count == 0
    quorum.record_offsets([20], now=20 + UNSTABLE_SECONDS)
    assert quorum.required_count == 1
