"""Finds the cases that a candidate catalog would misroute, before it is activated."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any

import msgspec
import re2
import semver
from msgspec.structs import replace

from router_svc.catalog.snapshot import Catalog
from router_svc.catalog.visibility import can_access
from router_svc.config import Config
from router_svc.evaluation.predictions import Prediction, build_candidate_catalog, predict_cases
from router_svc.evaluation.replay import replay_decisions
from router_svc.routing.arguments.models import ArgumentModels
from router_svc.routing.retrieval.search import Search
from skillway.errors import Code, SkillwayError, format_value, get_exception_text, truncate_text
from skillway.manifest.cases import Case, build_routing_manifest
from skillway.manifest.model import Manifest
from skillway.manifest.routes import Route
from skillway.messages import Message
from skillway_common.api_keys import Key, is_skill_owner, require_owner, require_role
from skillway_common.decisions import Decision

MAX_PROPOSAL_BYTES = 16 * 1024 * 1024
EVALUATION_TIMEOUT_SECONDS = 280
MAX_REPORTED_FAILURES = 50


class Proposal(msgspec.Struct, forbid_unknown_fields=True):
    manifests: tuple[Manifest, ...] = ()
    routes: tuple[Route, ...] = ()
    cases: tuple[Case, ...] = ()
    """These replace the stored cases of each skill that they name."""
    disabled_skills: tuple[str, ...] = msgspec.field(default=(), name="without")
    """The skills that would be disabled."""

    def apply_to_catalog(self, live_catalog: Catalog) -> Catalog:
        try:
            for manifest in self.manifests:
                _validate_manifest(manifest)
            return build_candidate_catalog(
                live_catalog, self.manifests, self.routes, self.disabled_skills
            )
        except (ValueError, re2.error) as error:
            detail = truncate_text(get_exception_text(error), 300)
            message = Message("evaluation.invalid_manifests", detail=detail)
            raise SkillwayError(
                Code.INVALID_REQUEST, message, Message("evaluation.invalid_manifests_next_step")
            ) from None


class RegressionChecker:
    def __init__(self, search: Search, models: ArgumentModels, config: Config) -> None:
        self._models = models
        self._search = search
        self._config = config
        self._lock = asyncio.Lock()
        """Serializes evaluations, so that they use at most half of the encoder's threads."""

    async def find_regressions(
        self, key: Key, live_catalog: Catalog, proposal: Proposal
    ) -> dict[str, Any]:
        _authorize_proposal(key, proposal)
        return await self._run_exclusively(
            partial(self._compare_catalogs, key, live_catalog, proposal)
        )

    async def replay_decisions(
        self, live_catalog: Catalog, proposal: Proposal, decisions: Sequence[Decision]
    ) -> dict[str, Any]:
        async def run_replay() -> dict[str, Any]:
            candidate_catalog = await asyncio.to_thread(proposal.apply_to_catalog, live_catalog)
            return await replay_decisions(
                candidate_catalog, decisions, self._search, self._models, self._config
            )

        return await self._run_exclusively(run_replay)

    async def _run_exclusively(
        self, operation: Callable[[], Awaitable[dict[str, Any]]]
    ) -> dict[str, Any]:
        try:
            async with asyncio.timeout(EVALUATION_TIMEOUT_SECONDS), self._lock:
                return await operation()
        except TimeoutError:
            message = Message("evaluation.timed_out", seconds=EVALUATION_TIMEOUT_SECONDS)
            raise SkillwayError(Code.UNAVAILABLE, message) from None

    async def _compare_catalogs(
        self, key: Key, live_catalog: Catalog, proposal: Proposal
    ) -> dict[str, Any]:
        routing_proposal = replace(
            proposal, manifests=tuple(map(build_routing_manifest, proposal.manifests))
        )
        candidate_catalog = await asyncio.to_thread(routing_proposal.apply_to_catalog, live_catalog)
        pushed_cases: dict[str, list[Case]] = defaultdict(list)
        for case in proposal.cases:
            pushed_cases[case.owning_skill].append(case)
        stored_cases = [
            case
            for name in live_catalog.skills.keys() - set(proposal.disabled_skills)
            for case in _get_stored_cases(live_catalog, name)
            if name not in pushed_cases or case.should_retain(pushed_cases[name])
        ]
        cases = [
            case
            for case in (*proposal.cases, *stored_cases)
            if _is_expected_skill_active(candidate_catalog, case)
        ]
        failures = await self._find_failures(candidate_catalog, cases)
        # A stored case that also fails on the live catalog is not a regression.
        existing_cases = [
            case
            for case, _ in failures
            if case in _get_stored_cases(live_catalog, case.owning_skill)
            and _is_expected_skill_active(live_catalog, case)
        ]
        already_failing = [
            case for case, _ in await self._find_failures(live_catalog, existing_cases)
        ]
        regressions = [
            (case, prediction) for case, prediction in failures if case not in already_failing
        ]
        return {
            "cases": len(cases),
            "failing_already": len(already_failing),
            "broken": len(regressions),
            "failures": [
                _format_failure(key, candidate_catalog, case, prediction)
                for case, prediction in regressions[:MAX_REPORTED_FAILURES]
            ],
        }

    async def _find_failures(
        self, catalog: Catalog, cases: Sequence[Case]
    ) -> list[tuple[Case, Prediction]]:
        predictions = (
            await predict_cases(catalog, cases, self._search, self._models, self._config)
            if cases
            else []
        )
        return [
            (case, prediction)
            for case, prediction in zip(cases, predictions, strict=True)
            if not prediction.is_correct_for(case)
        ]


def _validate_manifest(manifest: Manifest) -> None:
    """Raise ValueError if the version or an extraction pattern of `manifest` does not parse."""
    if not semver.Version.is_valid(manifest.version):
        raise ValueError(
            Message("evaluation.invalid_version", version=format_value(manifest.version))
        )
    for pattern in manifest.intent.extract.values():
        try:
            re2.compile(pattern)
        except re2.error:
            raise ValueError(
                Message("evaluation.invalid_pattern", pattern=format_value(pattern))
            ) from None


def _authorize_proposal(key: Key, proposal: Proposal) -> None:
    if proposal.routes:
        require_role(key, "operator")
    for name in (
        *proposal.disabled_skills,
        *(case.owning_skill for case in proposal.cases if case.owning_skill),
    ):
        require_owner(key, name)
    for manifest in proposal.manifests:
        require_owner(key, manifest.skill_name)


def _get_stored_cases(catalog: Catalog, name: str) -> Sequence[Case]:
    return catalog.skills[name].record.cases if name in catalog.skills else ()


def _is_expected_skill_active(catalog: Catalog, case: Case) -> bool:
    skill = catalog.skills.get(case.skill or "")
    return case.skill is None or bool(skill and skill.stable)


def _format_failure(
    key: Key, catalog: Catalog, case: Case, prediction: Prediction
) -> dict[str, Any]:
    """Return the report entry for a failed `case`.

    A skill that `key` can neither publish nor call is identified only by its owner.
    """

    def get_redacted_name(name: str | None) -> str | None:
        skill = catalog.skills.get(name or "")
        if (
            not skill
            or is_skill_owner(key, skill.record.name)
            or (skill.stable and can_access(key, skill.stable))
        ):
            return None
        return f"a skill of {(skill.stable and skill.stable.manifest.owner) or 'another team'}"

    is_owner = not case.owning_skill or is_skill_owner(key, case.owning_skill)
    return {
        "text": case.text if is_owner or not get_redacted_name(case.owning_skill) else None,
        "meant": get_redacted_name(case.skill) or case.skill,
        "outcome": prediction.outcome,
        "got": get_redacted_name(prediction.skill) or prediction.skill,
        "chosen": prediction.is_chosen,
    }
