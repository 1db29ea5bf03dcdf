"""The records of a fault-injection run. All timestamps come from `time.monotonic`."""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

import msgspec


class Attempt(msgspec.Struct, gc=False):
    """One request and its response.

    `gc=False` is required: a garbage collection over a million attempts would block the TCP
    proxies, which run in this process, for a second.
    """

    started_at: float
    router: str
    skill: str
    subject: str
    tag: str
    is_first: bool
    error: str | None = None
    version: str | None = None
    """The skill version that the gateway reported."""
    result: tuple[str, str, str | None] | None = None
    """The subject, tag and version that the skill's code reported."""


class Push(NamedTuple):
    group: str
    minor_version: int
    acknowledged_at: float | None


class Observation(NamedTuple):
    """The active versions of the skills in `group`, as the router or registry `source` listed."""

    started_at: float
    source: str
    group: str
    skill_count_by_minor_version: Counter[int]

    @property
    def latest_minor_version(self):
        return max(self.skill_count_by_minor_version, default=-1)


class ConvergenceWait(NamedTuple):
    """The outcome of waiting for a healthy `router` to receive an acknowledged `push`."""

    router: str
    push: Push
    has_converged: bool


class FaultWindow(NamedTuple):
    fault_name: str
    started_at: float
    ended_at: float
    new_router: str | None = None
    """The instance ID of the router that was started during the fault, if any."""


@dataclass
class History:
    group_sizes: dict[str, int]
    """The number of skills in each group. A push publishes a new version of all of them."""
    attempts: list[Attempt] = field(default_factory=list)
    effects: list[tuple[str, str]] = field(default_factory=list)
    """The subject and tag of each write, as the backends recorded them."""
    pushes: list[Push] = field(default_factory=list)
    observations: list[Observation] = field(default_factory=list)
    convergence_waits: list[ConvergenceWait] = field(default_factory=list)
    fault_windows: list[FaultWindow] = field(default_factory=list)
    published_refs: set[str] = field(default_factory=set)
    """Every `name@version` in the registry at the end of the run."""
    final_listings: dict[str, dict[str, str]] = field(default_factory=dict)
    """The active versions at the end of the run, for the registry and for each router."""
    resident_bytes: dict[str, list[int]] = field(default_factory=dict)
    """The resident set size after each fault, for each process that is never restarted."""
    version_counts: list[int] = field(default_factory=list)
    """The cumulative number of pushed versions after each fault."""
