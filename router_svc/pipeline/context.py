"""The values that every operation of one authenticated request shares."""

from collections.abc import Callable

import msgspec

from router_svc.catalog.snapshot import Snapshot
from router_svc.decisions.builder import DecisionBuilder
from skillway.caller import Caller
from skillway.sdk.context import Progress
from skillway.trace import Trace
from skillway_common.api_keys import Key

type EmitProgress = Callable[[Progress], None]


def discard_progress(progress: Progress) -> None:
    """Drop `progress`, for a request whose transport cannot deliver it."""


class RateLimitCharge(msgspec.Struct, gc=False):
    """Makes a request count once against its caller, even if it is first routed and then called."""

    is_applied: bool = False


class RequestContext(msgspec.Struct, frozen=True, gc=False):
    key: Key
    caller: Caller
    snapshot: Snapshot
    """The request is served from this one snapshot throughout."""
    trace: Trace
    started_at: float
    """A monotonic time."""
    received_at: float
    """The same instant as a Unix time."""
    decision: DecisionBuilder
    rate_limit_charge: RateLimitCharge
    emit_progress: EmitProgress = discard_progress


def create_context(
    key: Key, caller: Caller, snapshot: Snapshot, decision: DecisionBuilder
) -> RequestContext:
    """Create the context of the request that `decision` has just been started for."""
    return RequestContext(
        key,
        caller,
        snapshot,
        decision.trace,
        decision.monotonic_start,
        decision.started_at,
        decision,
        RateLimitCharge(),
    )
