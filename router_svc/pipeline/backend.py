"""The interface between the pipeline and the code or service that implements a skill."""

from abc import abstractmethod
from collections.abc import Awaitable, Sequence
from typing import Protocol

from router_svc.catalog.snapshot import Version
from router_svc.invocations.records import Outcome
from router_svc.pipeline.calls import ClaimedCall
from router_svc.pipeline.context import EmitProgress


class Backend(Protocol):
    """Subclass it to inherit the defaults, which suit a backend without instances."""

    is_resumable: bool = False
    """Whether its child calls have their own records, so that a repeat may run it again."""
    is_access_dependent: bool = True
    """Whether a result may depend on the intent, or on the caller's tier and scopes."""

    @abstractmethod
    def can_serve(self, version: Version) -> bool: ...

    @abstractmethod
    def invoke(self, call: ClaimedCall, emit_progress: EmitProgress) -> Awaitable[Outcome]:
        """Run the skill and return its validated result.

        Raise NotStartedError if the skill provably did not start, NoOutcomeError if it may have
        started and its outcome is unknown, and another SkillwayError if it failed. Set
        `call.dispatch.is_sent` before a write can take effect.
        """

    def get_unavailable_reason(self, version: Version) -> str | None:
        """Return why `version` cannot take a call now, if that is known."""
        return None

    async def select_instance(self, version: Version, deadline: float) -> str | None:
        """Return the id of the instance for a call. That instance owns a write or a job."""
        return None

    def acknowledge_outcome(self, instance_id: str, invocation_id: str) -> None:
        """Tell the instance that owns an invocation that its outcome is stored."""
        return

    async def close(self) -> None:
        """Release what the backend holds on other servers, after the router's last call."""
        return


def select_backend(backends: Sequence[Backend], version: Version) -> Backend:
    """Return the first of `backends` that can serve `version`."""
    for backend in backends:
        if backend.can_serve(version):
            return backend
    raise LookupError(f"No backend can serve {version.ref}.")
