"""Compares single English and Chinese words by embedding similarity."""

from collections.abc import Awaitable, Callable, Collection, Sequence

import numpy as np
from cachetools import LRUCache

from router_svc.routing.retrieval.encoder import Vector

MAX_CACHED_WORDS = 8192


class WordVectors:
    """Encodes each word separately, and stores the vectors in an LRU cache."""

    def __init__(self, encode: Callable[[Sequence[str]], Awaitable[Vector | None]]) -> None:
        self._encode = encode
        self._cache: LRUCache[str, Vector] = LRUCache(MAX_CACHED_WORDS)

    async def compute_cosines(
        self, words: Sequence[str], vocabulary: Sequence[str]
    ) -> Vector | None:
        """Return the cosines with shape [word, vocabulary word].

        Return None if either argument is empty or the encoder is unavailable.
        """
        vectors = await self._load_vectors({*words, *vocabulary}) if words and vocabulary else None
        if not vectors:
            return None
        return np.asarray(
            np.inner([vectors[word] for word in words], [vectors[word] for word in vocabulary])
        )

    async def _load_vectors(self, words: Collection[str]) -> dict[str, Vector] | None:
        vectors = {word: self._cache[word] for word in words if word in self._cache}
        new_words = sorted(word for word in words if word not in vectors)
        if new_words:
            encoded = await self._encode(new_words)
            if encoded is None:
                return None
            vectors.update(zip(new_words, encoded, strict=True))
            self._cache.update(vectors)
        return vectors
