"""Loads embeddings from shared state or the encoder, with a cooldown after an encoder failure."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress

import numpy as np

from router_svc.catalog.snapshot import Version
from router_svc.routing.retrieval.encoder import Encoder, Vector
from router_svc.routing.retrieval.profiles import NO_VECTOR, get_profile_texts
from router_svc.routing.retrieval.token_states import TokenStates
from router_svc.routing.retrieval.word_vectors import WordVectors
from router_svc.state.port import State
from skillway.errors import SkillwayError
from skillway.json_codec import compute_digest, encode_canonical
from skillway_common.fair_shares import FairSemaphore
from skillway_common.server.database import FORMAT_VERSION

log = logging.getLogger(__name__)


SENTENCE_TIMEOUT_SECONDS = 2.0
COOLDOWN_SECONDS = 5.0
"""How long ranking uses keywords after an encoder failure or timeout."""
EMBEDDING_TTL_SECONDS = 30 * 86_400


class EmbeddingCache:
    def __init__(self, encoder: Encoder | None, state: State | None = None) -> None:
        self.encoder = encoder
        self.word_vectors = WordVectors(self._encode_words)
        self.catalog_failure = ""
        """The reason that skills last failed to be embedded. It never quotes a user's sentence."""
        self._state = state
        self._cooldown_deadline = 0.0
        self._semaphore = FairSemaphore(encoder.models[0].concurrency if encoder else 1)

    def get_cooldown_seconds(self) -> float:
        return max(0.0, self._cooldown_deadline - time.monotonic())

    async def embed_sentence(self, text: str, *, by_keywords: bool) -> Vector:
        encoded = (
            None if by_keywords else await self._encode_texts([text], SENTENCE_TIMEOUT_SECONDS)
        )
        return NO_VECTOR if encoded is None else encoded[0]

    async def _encode_words(self, words: Sequence[str]) -> Vector | None:
        return await self._call_encoder(lambda encoder: encoder.encode_words(words), None)

    async def get_token_states(self, texts: Sequence[str]) -> list[list[TokenStates | None]] | None:
        async def get_all_states(encoder: Encoder) -> list[list[TokenStates | None]]:
            return [await encoder.get_token_states(text) for text in texts]

        return await self._call_encoder(get_all_states, None)

    async def embed_skills(self, versions: Sequence[Version]) -> dict[Version, Vector]:
        """Return the vectors of `versions`, omitting any that are neither cached nor encodable.

        The vectors are cached in shared state, so that a new router does not encode them again.
        """
        encoder = self.encoder
        dimension = await self._call_encoder(
            lambda encoder: encoder.get_dimension(), None, is_for_catalog=True
        )
        if not (encoder and dimension):
            return {}
        texts = {version: get_profile_texts(version.manifest) for version in versions}
        state_keys = {
            version: _build_state_key(encoder.name, dimension, texts[version])
            for version in versions
        }
        packed_vectors: dict[Version, bytes] = {}
        with suppress(SkillwayError):
            stored_values = (
                await self._state.get_many(list(state_keys.values())) if self._state else ()
            )
            packed_vectors = {
                version: value
                for version, value in zip(versions, stored_values, strict=False)
                if value
            }

        uncached = [version for version in versions if version not in packed_vectors]
        encoded = await self._encode_texts(
            [text for version in uncached for text in texts[version]], None, is_for_catalog=True
        )
        if encoded is not None:
            self.catalog_failure = ""
            end_offsets = np.cumsum([len(texts[version]) for version in uncached])
            # Round to float16 as in the cache, so that all routers produce the same ranking.
            serialized = (
                vectors.astype("<f2").tobytes() for vectors in np.split(encoded, end_offsets[:-1])
            )
            packed_vectors |= zip(uncached, serialized, strict=True)
            state = self._state
            if state:
                store_operations = (
                    state.set_if_absent(
                        state_keys[version], packed_vectors[version], EMBEDDING_TTL_SECONDS
                    )
                    for version in uncached
                )
                await asyncio.gather(*store_operations, return_exceptions=True)
        return {
            version: np.frombuffer(buffer, "<f2")
            .astype(np.float32)
            .reshape(len(texts[version]), len(encoder.models), dimension)
            for version, buffer in packed_vectors.items()
        }

    async def _encode_texts(
        self, texts: Sequence[str], timeout_seconds: float | None, *, is_for_catalog: bool = False
    ) -> Vector | None:
        return (
            await self._call_encoder(
                lambda encoder: encoder.encode(texts),
                timeout_seconds,
                is_for_catalog=is_for_catalog,
            )
            if texts
            else None
        )

    async def _call_encoder[T](
        self,
        operation: Callable[[Encoder], Awaitable[T]],
        timeout_seconds: float | None,
        *,
        is_for_catalog: bool = False,
    ) -> T | None:
        """Run `operation` on the encoder. Return None if it is absent, in cooldown, or fails."""
        if not self.encoder or self.get_cooldown_seconds():
            return None
        try:
            # Start the timeout after acquiring the semaphore, since queueing is not a failure.
            async with (
                self._semaphore.acquire_for_current_caller(),
                asyncio.timeout(timeout_seconds),
            ):
                return None if self.get_cooldown_seconds() else await operation(self.encoder)
        except Exception as error:
            reason = str(error) or repr(error)
            if is_for_catalog:
                self.catalog_failure = reason
            if not self.get_cooldown_seconds():
                log.warning(
                    "The encoder failed; routing by keywords for %g s: %s", COOLDOWN_SECONDS, reason
                )
            self._cooldown_deadline = time.monotonic() + COOLDOWN_SECONDS
            return None


def _build_state_key(encoder_name: str, dimension: int, texts: Sequence[str]) -> str:
    digest = compute_digest(encode_canonical((encoder_name, dimension, texts)))
    return f"vectors:{FORMAT_VERSION}:{digest}"
