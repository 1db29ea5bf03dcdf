"""Routes labeled cases with the same function as serving, without calling any skill."""

import time
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

import msgspec
import semver
from msgspec.structs import replace

from router_svc.catalog.snapshot import Catalog, Snapshot
from router_svc.config import Config
from router_svc.routing.arguments.extractor import ExtractionInputs
from router_svc.routing.arguments.models import ArgumentModels
from router_svc.routing.decide import decide_route
from router_svc.routing.inputs import RoutingInputs
from router_svc.routing.result import Sentence
from router_svc.routing.retrieval.index import Candidate, Index
from router_svc.routing.retrieval.query_rewrite import retrieve_candidates
from router_svc.routing.retrieval.search import Search
from skillway.caller import Caller
from skillway.errors import Code, SkillwayError
from skillway.manifest.cases import Case
from skillway.manifest.model import Manifest
from skillway.manifest.routes import Route
from skillway.messages import Message
from skillway_common.api_keys import Key
from skillway_common.resources import MANIFEST_PREFIX, SKILL_PREFIX, Release, SkillRecord

SUBJECT = "eval"
_ALL_SCOPES_KEY = Key("eval", "", ("caller",), ("*",))


class Prediction(msgspec.Struct):
    outcome: str
    skill: str | None
    """The selected skill, or the best candidate if the router abstains."""
    confidence: float
    candidates: list[str]
    is_chosen: bool = msgspec.field(name="chosen")
    """Whether `skill` was selected: for a call, a confirmation or a request for arguments."""
    arguments: dict[str, Any]
    """The arguments extracted for `skill`, whether or not it was selected."""
    missing: Sequence[str]
    unread: Sequence[str]

    def is_correct_for(self, case: Case) -> bool:
        return (self.skill if self.is_chosen else None) == case.skill


def build_candidate_catalog(
    catalog: Catalog,
    manifests: Iterable[Manifest],
    routes: Iterable[Route] = (),
    disabled_skills: Iterable[str] = (),
) -> Catalog:
    """Return `catalog` with `manifests` and `routes` active, and without `disabled_skills`.

    If a skill has several manifests, the highest version is used.
    """
    changes: dict[str, bytes | None] = {SKILL_PREFIX + name: None for name in disabled_skills}
    records = {}
    for manifest in sorted(manifests, key=lambda manifest: semver.Version.parse(manifest.version)):
        current_skill = catalog.skills.get(manifest.skill_name)
        changes[MANIFEST_PREFIX + manifest.ref] = manifest.encode()
        records[manifest.skill_name] = SkillRecord(
            manifest.skill_name,
            {manifest.version: Release(manifest.ref, "active", manifest.scope, activation_order=1)},
            route=current_skill.record.route if current_skill else None,
        )
    for route in routes:
        current_skill = catalog.skills.get(route.skill)
        record = records.get(route.skill, current_skill.record if current_skill else None)
        if record:
            records[route.skill] = replace(record, route=route)
    changes |= {
        SKILL_PREFIX + name: msgspec.json.encode(record) for name, record in records.items()
    }
    return catalog.apply_changes(changes)


async def retrieve_from_index(
    search: Search, index: Index, catalog: Catalog, text: str, by_keywords: bool = False
) -> list[Candidate]:
    """Return the candidates for `text` from `index`.

    Unlike serving, raise SkillwayError if the encoder fails, instead of falling back to keywords.
    """
    rank_skills = partial(search.rank_in_index, index, by_keywords=by_keywords)
    ranking = await retrieve_candidates(rank_skills, catalog, text, search.vectors.word_vectors)
    if ranking and index.has_vectors and ranking[0].is_by_keywords and not by_keywords:
        raise SkillwayError(Code.UNAVAILABLE, Message("routing.embedding_failed"))
    return ranking


async def predict_cases(
    catalog: Catalog,
    cases: Sequence[Case],
    search: Search,
    models: ArgumentModels,
    config: Config,
) -> list[Prediction]:
    """Route `cases` for a caller with all scopes, with all skills available.

    Pins and the chat model are not used.
    """
    snapshot = Snapshot(catalog=catalog)
    index = await search.build_index(catalog)
    now = time.time()
    predictions = []
    for case in cases:
        ranking = await retrieve_from_index(search, index, catalog, case.text)
        caller = Caller("skillway", SUBJECT, SUBJECT, tier=case.tier)
        inputs = RoutingInputs(
            key=_ALL_SCOPES_KEY,
            caller=caller,
            ranking=ranking,
            now=now,
            context=case.context,
            min_confidence=config.min_confidence,
            is_evaluation=True,
        )
        result = await decide_route(snapshot, Sentence(case.text), inputs, models)
        best_skill = result.skill or (ranking[0].skill if ranking else None)
        arguments = result.arguments
        if best_skill and not result.skill:
            extraction_inputs = ExtractionInputs(inputs.get_local_time(case.text))
            version = catalog.listed_versions[best_skill]
            if version.manifest.properties:
                extraction = await models.extract_arguments(
                    version, case.text, extraction_inputs, has_encoder=inputs.has_encoder
                )
                arguments = extraction.values
        candidate_names = [
            ranked_candidate.skill.partition("@")[0] for ranked_candidate in result.candidates
        ]
        predictions.append(
            Prediction(
                outcome=result.outcome,
                skill=best_skill and best_skill.partition("@")[0],
                confidence=result.confidence,
                candidates=candidate_names,
                is_chosen=bool(result.skill),
                arguments=arguments,
                missing=result.missing,
                unread=result.unread,
            )
        )
    return predictions
