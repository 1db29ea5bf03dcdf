"""Fair division of capacity among clients and their subjects."""

import asyncio

import pytest

from skillway.caller import Caller
from skillway_common.fair_shares import FairSemaphore, FairShares


def make_caller(client, subject=None):
    return Caller("skillway", client, subject or client)


def acquire_all_units(shares, caller):
    unit_count = 0
    while shares.try_acquire(caller):
        unit_count += 1
    return unit_count


@pytest.mark.parametrize("capacity", [1, 2, 7, 2048])
def test_single_caller_gets_exactly_the_capacity(capacity):
    assert acquire_all_units(FairShares(capacity), make_caller("a")) == capacity


def test_each_additional_client_gets_half_of_previous_share():
    shares = FairShares(64)
    assert [acquire_all_units(shares, make_caller(name)) for name in "abcd"] == [64, 32, 16, 8]


def test_client_with_many_subjects_does_not_starve_another_client():
    shares = FairShares(300)
    for index in range(1000):
        shares.try_acquire(make_caller("a", f"u{index}"))
    assert acquire_all_units(shares, make_caller("b")) >= 99


def test_subject_does_not_starve_another_subject_of_same_client():
    shares = FairShares(64)
    acquire_all_units(shares, make_caller("a", "u1"))
    assert acquire_all_units(shares, make_caller("a", "u2")) == 16


def test_release_restores_the_capacity():
    shares = FairShares(8)
    shares.try_acquire(make_caller("a"), 8)
    shares.release(make_caller("a"), 8)
    assert acquire_all_units(shares, make_caller("b")) == 8


async def test_waiters_are_served_round_robin_by_client():
    semaphore = FairSemaphore(1)
    service_order = []

    async def acquire_and_release(caller):
        await semaphore.acquire(caller)
        service_order.append(caller.client)
        await asyncio.sleep(0)
        semaphore.release(caller)

    busy_callers = [make_caller(client, f"u{index}") for client in "ab" for index in range(20)]
    await asyncio.gather(*map(acquire_and_release, [*busy_callers, make_caller("c")]))
    assert service_order.index("c") <= 4
    assert semaphore.total_usage == 0


@pytest.mark.parametrize("is_granted_first", [True, False])
async def test_cancelled_waiter_leaks_no_capacity(is_granted_first):
    semaphore = FairSemaphore(1)
    caller = make_caller("a")
    await semaphore.acquire(caller)
    waiter = asyncio.create_task(semaphore.acquire(caller))
    await asyncio.sleep(0)
    steps = [lambda: semaphore.release(caller), waiter.cancel]
    for step in steps if is_granted_first else reversed(steps):
        step()
    await asyncio.wait([waiter])
    assert semaphore.total_usage == 0
