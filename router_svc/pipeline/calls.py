"""A call at each stage of the pipeline.

Each type extends the previous one, so a stage cannot receive a call that skipped an earlier stage.
"""

from typing import TYPE_CHECKING, Any

import msgspec

from router_svc.catalog.snapshot import Skill, Version
from router_svc.decisions.builder import Lineage
from router_svc.dispatch import Dispatch
from router_svc.invocations.records import Invocation
from router_svc.invocations.store import Claim
from router_svc.pipeline.context import RequestContext
from router_svc.pipeline.request import CallRequest
from router_svc.resilience.statistics import VersionStatistics
from skillway.caller import Caller
from skillway.manifest.model import Effect
from skillway.sdk.context import Intent
from skillway_common.api_keys import Key
from skillway_common.resources import Override

if TYPE_CHECKING:
    from router_svc.pipeline.backend import Backend


class ParentCall(msgspec.Struct, frozen=True, gc=False):
    """The values that a child call inherits."""

    key: Key
    caller: Caller
    request_context: dict[str, Any]
    """The `context` field of the parent's request."""
    conversation_id: str | None
    effect: Effect
    invocation_id: str
    lineage: Lineage
    deadline: float
    depth: int


class Call(msgspec.Struct, frozen=True, gc=False):
    context: RequestContext
    name: str
    """`name`, `name@major` or `name@version`. Until it is authorized, it may be a tool's alias."""
    request: CallRequest
    repeatable_id: str | None = None
    """The invocation id, if the caller can send the call again under the same id."""
    intent: Intent | None = None
    parent: ParentCall | None = None
    is_precondition: bool = False
    """Whether this is the read that evaluates another call's precondition."""

    @property
    def is_child(self) -> bool:
        return self.parent is not None or self.is_precondition


class AuthorizedCall(Call, frozen=True, kw_only=True):
    skill: Skill


class ResolvedCall(AuthorizedCall, frozen=True, kw_only=True):
    version: Version
    backend: Backend
    statistics: VersionStatistics
    override: Override
    arguments: dict[str, Any]
    """Bound and validated, with their defaults."""
    deadline: float
    """A monotonic time."""
    is_deadline_shortened: bool
    """If True, the caller chose the deadline, so a timeout is not the skill's failure."""
    is_job: bool
    previous_record: Invocation | None
    """The record of an earlier run, which this call replaces."""
    conversation_tokens: int = 0
    """The tokens that the conversation has used, if a policy has read them."""


class ClaimedCall(ResolvedCall, frozen=True, kw_only=True):
    invocation_id: str
    claim: Claim | None
    """None for a read that needs no record."""
    dispatch: Dispatch
