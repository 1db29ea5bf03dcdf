"""Synchronizes the index with the catalog and runs queries, both outside the event loop."""

import asyncio
import math
import time
from collections.abc import Mapping
from itertools import batched

from router_svc.catalog.snapshot import Catalog, Snapshot, Version
from router_svc.routing.retrieval import lexical
from router_svc.routing.retrieval.embedding_cache import EmbeddingCache
from router_svc.routing.retrieval.encoder import Vector
from router_svc.routing.retrieval.index import Candidate, Index, SkillFilter
from router_svc.routing.retrieval.profiles import Profile, Query
from router_svc.routing.retrieval.thread_pools import RANKING_POOL
from skillway.errors import Code, SkillwayError
from skillway.messages import Message
from skillway.untrusted_text import quote_upstream_text
from skillway_common.fair_shares import FairSemaphore, FairShares, current_caller
from skillway_common.server.tasks import Signal

EMBED_TIMEOUT_SECONDS = 5.0
"""If embedding a changed catalog takes longer, ranking uses keywords until it completes."""
INDEX_WAIT_TIMEOUT_SECONDS = 15.0
MIN_RETRY_DELAY_SECONDS = 0.1
MAX_WAITING_QUERIES = 512
SKILL_BATCH_SIZE = 50


class Search:
    def __init__(self, vectors: EmbeddingCache) -> None:
        self.vectors = vectors
        self._index = Index({})
        self._profiles: dict[Version, Profile] = {}
        self._target_snapshot = Snapshot()
        self._indexed_snapshot = self._target_snapshot
        self._changed = Signal()
        self._query_limiter = FairShares(MAX_WAITING_QUERIES)
        self._ranking_semaphore = FairSemaphore(1)

    def apply_snapshot(self, snapshot: Snapshot) -> None:
        if snapshot.catalog is not self._target_snapshot.catalog:
            self._target_snapshot = snapshot
            self._changed.notify()

    @property
    def is_degraded(self) -> bool:
        """Return whether ranking uses keywords although an encoder is configured."""
        is_failing = not self._index.has_vectors or self.vectors.get_cooldown_seconds() > 0
        return self.vectors.encoder is not None and is_failing

    async def rank_skills(
        self,
        text: str,
        skill_filter: SkillFilter = None,
        *,
        by_keywords: bool = False,
        for_reranking: bool = False,
    ) -> list[Candidate]:
        """Rank the skills for `text`, after waiting for the index to reach the current snapshot.

        A stale index could route the sentence to a similar skill instead of the intended skill.
        """
        caller = current_caller.get()
        if not self._query_limiter.try_acquire(caller):
            raise SkillwayError(Code.UNAVAILABLE, Message("routing.queue_full"))
        try:
            position = self._target_snapshot.position
            if self._indexed_snapshot.position < position and not await self._changed.wait_until(
                lambda: self._indexed_snapshot.position >= position, INDEX_WAIT_TIMEOUT_SECONDS
            ):
                raise SkillwayError(Code.UNAVAILABLE, Message("routing.indexing"))
            return await self.rank_in_index(
                self._index,
                text,
                skill_filter,
                by_keywords=by_keywords,
                for_reranking=for_reranking,
            )
        finally:
            self._query_limiter.release(caller)

    async def rank_in_index(
        self,
        index: Index,
        text: str,
        skill_filter: SkillFilter = None,
        *,
        by_keywords: bool = False,
        for_reranking: bool = False,
    ) -> list[Candidate]:
        text = lexical.normalize_text(text)
        by_keywords = by_keywords or not index.has_vectors
        vector = await self.vectors.embed_sentence(text, by_keywords=by_keywords)
        async with self._ranking_semaphore.acquire_for_current_caller():
            return await asyncio.get_running_loop().run_in_executor(
                RANKING_POOL,
                lambda: index.rank_skills(
                    Query.from_text(text, vector), skill_filter, for_reranking=for_reranking
                ),
            )

    async def run(self) -> None:
        while True:
            await self._changed.wait_until(
                lambda: self._target_snapshot is not self._indexed_snapshot,
                self._get_retry_delay_seconds(),
            )
            snapshot = self._target_snapshot
            self._index, self._profiles = await self._build_index_and_profiles(
                snapshot.catalog, EMBED_TIMEOUT_SECONDS
            )
            self._indexed_snapshot = snapshot
            self._changed.notify()

    async def wait_until_indexed(self) -> None:
        """Wait until the entire catalog is indexed and embedded."""
        await self._changed.wait_until(
            lambda: (
                self._target_snapshot is self._indexed_snapshot
                and self._get_retry_delay_seconds() is None
            )
        )

    async def build_index(self, catalog: Catalog) -> Index:
        """Build an index for a `catalog` that is not served. Raise if the encoder fails."""
        index, _ = await self._build_index_and_profiles(catalog, math.inf)
        if self.vectors.encoder and not index.has_vectors:
            reason = quote_upstream_text(self.vectors.catalog_failure)
            message = (
                Message("routing.embedding_failed_with_reason", reason=reason)
                if reason
                else Message("routing.embedding_failed")
            )
            raise SkillwayError(Code.UNAVAILABLE, message)
        return index

    def _get_retry_delay_seconds(self) -> float | None:
        is_complete = self._index.has_vectors or not self.vectors.encoder
        return (
            None
            if is_complete
            else max(MIN_RETRY_DELAY_SECONDS, self.vectors.get_cooldown_seconds())
        )

    async def _build_index_and_profiles(
        self, catalog: Catalog, timeout_seconds: float
    ) -> tuple[Index, dict[Version, Profile]]:
        """Index `catalog`.

        Skills not embedded within `timeout_seconds` get only keyword features.
        """
        deadline = time.monotonic() + timeout_seconds
        listed_versions = await asyncio.to_thread(lambda: catalog.listed_versions)
        get_cached_profile = self._profiles.get
        profiles = {
            version: profile
            for version in listed_versions.values()
            if (profile := get_cached_profile(version))
        }
        if self.vectors.encoder:
            unembedded = [
                version
                for version in listed_versions.values()
                if version not in profiles or not profiles[version].model_count
            ]
            for batch in batched(unembedded, SKILL_BATCH_SIZE, strict=False):
                if time.monotonic() > deadline:
                    break
                embedded = await self.vectors.embed_skills(batch)
                profiles |= await asyncio.to_thread(_build_profiles, embedded)

        def create_index() -> Index:
            profiles.update(
                _build_profiles(
                    {
                        version: None
                        for version in listed_versions.values()
                        if version not in profiles
                    }
                )
            )
            return Index(
                {name: profiles[version] for name, version in listed_versions.items()}, self._index
            )

        return await asyncio.to_thread(create_index), profiles


def _build_profiles(embedded: Mapping[Version, Vector | None]) -> dict[Version, Profile]:
    return {
        version: Profile.from_manifest(version.manifest, vectors)
        for version, vectors in embedded.items()
    }
