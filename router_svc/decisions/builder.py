"""Collects a decision while its request is served. It holds raw values, and is never stored."""

from typing import Any

import msgspec

from router_svc.clock import SYSTEM_CLOCK, Clock
from skillway.caller import Caller
from skillway.errors import SkillwayError
from skillway.manifest.contract import is_unanswerable
from skillway.manifest.model import Manifest
from skillway.manifest.paths import PathTree
from skillway.secret_detection import is_sensitive_name
from skillway.trace import Trace
from skillway_common.decisions import Decision, Kind
from skillway_common.resources import Position
from skillway_common.telemetry import traces
from skillway_common.telemetry.traces import Span

REDACT_ALL: PathTree = {}


class Lineage(msgspec.Struct, frozen=True):
    """The values that a child decision inherits from its parent."""

    trace: Trace
    decision_id: str
    is_secret: bool


class DecisionBuilder(Decision, kw_only=True):
    """The log's input. No result, limit or charge depends on a value recorded here."""

    trace: Trace
    span: Span | None
    monotonic_start: float
    credential: str = ""
    cost_level: str | None = None
    has_result: bool = False
    should_log_result: bool = False

    # `sensitive_paths` ranks these four values, so that no stage can undo another's classification.
    is_secret: bool = False
    is_text_classified: bool = False
    is_skill_sensitive: bool | None = None
    validated_paths: PathTree | msgspec.UnsetType | None = msgspec.UNSET

    @property
    def sensitive_paths(self) -> PathTree | None:
        """The paths to redact. They are REDACT_ALL until the request has been classified."""
        if self.is_secret:
            return REDACT_ALL
        if self.validated_paths is not msgspec.UNSET:
            return self.validated_paths
        if self.is_skill_sensitive is not None:
            return REDACT_ALL if self.is_skill_sensitive else None
        return None if self.is_text_classified else REDACT_ALL

    def mark_secret(self) -> None:
        """Redact every value, whatever else is recorded."""
        self.is_secret = True

    def mark_text_classified(self) -> None:
        """Record that the text was checked. If it is sensitive, call `mark_secret` as well."""
        self.is_text_classified = True

    def record_validated_paths(self, sensitive_paths: PathTree | None) -> None:
        """Redact only `sensitive_paths`, since the arguments fit the skill's schema."""
        self.validated_paths = sensitive_paths

    def record_call(
        self, skill_name: str | None, arguments: dict[str, Any], *, is_sensitive: bool | None
    ) -> None:
        """Record a call whose `arguments` are not validated yet.

        `skill_name` and `is_sensitive` are None for an unknown skill.
        """
        self.arguments = arguments or None
        self.validated_paths = msgspec.UNSET
        if skill_name:
            self.skill = skill_name
            self.is_skill_sensitive = is_sensitive

    def record_manifest(self, manifest: Manifest) -> None:
        self.version = manifest.version
        self.cost_level = manifest.policy.cost_level
        self.should_log_result = manifest.policy.log_result

    def record_routing_outcome(
        self, outcome: str, skill: str | None, confidence: float, arguments: dict[str, Any]
    ) -> None:
        self.outcome = outcome
        self.confidence = confidence
        self.arguments = arguments or None
        self.skill = skill and skill.partition("@")[0]

    def record_job_result(self, skill: str, version_number: str, job_id: str) -> None:
        """Record that a poll returned the result of the job `job_id`."""
        self.skill = skill.partition("@")[0]
        self.version = version_number
        self.job_id = job_id

    def record_result(self, result: Any) -> None:
        self.result = result
        self.has_result = True
        self.unanswerable = is_unanswerable(result)

    def record_error(self, error: SkillwayError) -> None:
        self.error = error.code.name
        self.message = str(error.message)
        self.job_id = error.job_id or self.job_id

    def get_explanation(self) -> dict[str, Any]:
        """Return the recorded routing layers, for a request that asks to see its log entry."""
        return {
            "rules": self.rules,
            "features": self.features,
            "candidates": self.candidates,
            "reason": self.reason,
        }

    def get_lineage(self) -> Lineage:
        # A skill's code may pass a secret on under a name that no longer identifies it.
        is_secret = self.sensitive_paths is not None or _has_sensitive_name(self.arguments)
        return Lineage(self.trace, self.id, is_secret)

    def start_job_decision(self, job_id: str, conversation_id: str | None) -> DecisionBuilder:
        """Start the decision that records the end of the job that this request started."""
        position = Position(self.epoch, self.revision)
        job = start_child_decision(
            self.get_lineage(), "job", position, self.caller, conversation_id
        )
        job.skill = self.skill
        job.version = self.version
        job.job_id = job_id
        job.credential = self.credential
        job.cost_level = self.cost_level
        job.should_log_result = self.should_log_result
        # The job's decision has no arguments, so only its result needs redaction.
        job.is_secret = False
        job.record_validated_paths(self.sensitive_paths)
        return job

    def start_batch_item_decision(self, request_line: str) -> DecisionBuilder:
        """Start the decision for one message of the batch that this request contains."""
        position = Position(self.epoch, self.revision)
        item = start_decision("other", position, *traces.start_child_span(self.trace, "INTERNAL"))
        item.request = request_line
        item.caller = self.caller
        item.credential = self.credential
        return item


def _has_sensitive_name(value: Any) -> bool:
    if isinstance(value, dict):
        return any(
            is_sensitive_name(key) or _has_sensitive_name(item) for key, item in value.items()
        )
    return isinstance(value, list) and any(map(_has_sensitive_name, value))


def start_decision(
    kind: Kind, position: Position, trace: Trace, span: Span | None, clock: Clock = SYSTEM_CLOCK
) -> DecisionBuilder:
    return DecisionBuilder(
        traces.generate_hex_id(64),
        trace.id,
        clock.time(),
        kind,
        *position,
        trace=trace,
        span=span,
        monotonic_start=clock.monotonic(),
    )


def start_child_decision(
    lineage: Lineage,
    kind: Kind,
    position: Position,
    caller: Caller | None,
    conversation_id: str | None,
    clock: Clock = SYSTEM_CLOCK,
) -> DecisionBuilder:
    child = start_decision(
        kind, position, *traces.start_child_span(lineage.trace, "INTERNAL"), clock
    )
    child.parent = lineage.decision_id
    child.is_secret = lineage.is_secret
    child.caller = caller
    child.conversation_id = conversation_id
    return child
