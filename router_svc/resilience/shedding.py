"""Rejects a request whose caller exceeds its fair share of in-flight requests or body bytes."""

from router_svc.resilience.metrics import count_rejection
from skillway.caller import Caller
from skillway.errors import Code, SkillwayError
from skillway.messages import Message
from skillway_common.fair_shares import FairShares

BODY_CAPACITY_BYTES = 64 * 1024 * 1024


class LoadShedder:
    def __init__(self, max_in_flight: int) -> None:
        self.requests = FairShares(max_in_flight)
        self.body_bytes = FairShares(BODY_CAPACITY_BYTES)


class RequestLease:
    """One request's usage of its caller's fair shares. The lease's owner must call `release`."""

    __slots__ = ("_caller", "_shedder", "body_bytes", "max_body_bytes")

    def __init__(self, shedder: LoadShedder, caller: Caller, max_body_bytes: int) -> None:
        if not shedder.requests.try_acquire(caller):
            raise _make_overload_error()
        self._shedder = shedder
        self._caller = caller
        self.body_bytes = 0
        self.max_body_bytes = max_body_bytes

    def add_body_bytes(self, byte_count: int) -> None:
        if not self._shedder.body_bytes.try_acquire(self._caller, byte_count):
            raise _make_overload_error()
        self.body_bytes += byte_count

    def release(self) -> None:
        self._shedder.requests.release(self._caller)
        if self.body_bytes:
            self._shedder.body_bytes.release(self._caller, self.body_bytes)


def _make_overload_error() -> SkillwayError:
    count_rejection("overload")
    return SkillwayError(Code.UNAVAILABLE, Message("limit.overloaded"))
