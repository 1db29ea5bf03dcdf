"""Supplies the argument extractor with encoder outputs: a skill's tagger, and synonyms."""

import asyncio
from collections.abc import Collection
from dataclasses import replace

from cachetools import LRUCache

from router_svc.catalog.snapshot import Version
from router_svc.routing.arguments.extractor import Extraction, ExtractionInputs, extract_arguments
from router_svc.routing.arguments.signature import Signature, get_signature
from router_svc.routing.arguments.synonyms import find_synonyms
from router_svc.routing.arguments.tagger import EncodedText, TaggedValue, Tagger, encode_text
from router_svc.routing.arguments.tagging import TaggerInputs
from router_svc.routing.language.segments import fold_width
from router_svc.routing.retrieval.embedding_cache import EmbeddingCache
from skillway.secret_detection.text import redact_text

MAX_CACHED_TAGGERS = 256
"""At this size, the least recently used tagger is evicted, and is refitted on its next use."""

type _TaggerKey = tuple[Signature, bool]


class ArgumentModels:
    def __init__(self, vectors: EmbeddingCache) -> None:
        self._vectors = vectors
        self._taggers: LRUCache[_TaggerKey, asyncio.Task[Tagger | None]] = LRUCache(
            MAX_CACHED_TAGGERS
        )

    async def extract_arguments(
        self, version: Version, text: str, inputs: ExtractionInputs, *, has_encoder: bool
    ) -> Extraction:
        """Extract the arguments of `version` from `text`.

        `has_encoder` is false in keyword mode.
        """
        signature = get_signature(version)
        if signature.has_tagged_parameters and text.strip():
            tagger_inputs = await self._load_tagger_inputs(signature, text, has_encoder)
            inputs = replace(inputs, tagger_inputs=tagger_inputs)
        extraction = extract_arguments(signature, text, inputs)
        # Skip a text with a secret: a single word cannot be redacted before it is sent to an
        # embeddings API.
        if has_encoder and extraction.unknown_words and redact_text(text) == text:
            synonyms = await find_synonyms(
                self._vectors.word_vectors, extraction.unknown_words, signature
            )
            if synonyms:
                return extract_arguments(signature, text, replace(inputs, synonyms=synonyms))
        return extraction

    async def _load_tagger_inputs(
        self, signature: Signature, text: str, has_encoder: bool
    ) -> TaggerInputs | None:
        """Return the tagger and the encoded `text`, without embeddings if the encoder fails."""
        for should_use_encoder in (True, False) if has_encoder else (False,):
            encoded = await self._encode_texts([text], should_use_encoder)
            if not encoded:
                continue
            tagger = await self._get_tagger((signature, should_use_encoder))
            if tagger:
                return TaggerInputs(tagger, encoded[0])
        return None

    async def _get_tagger(self, key: _TaggerKey) -> Tagger | None:
        """Return the tagger for `key`, fitting it on first use. Concurrent calls share one fit."""
        task = self._taggers.get(key) or asyncio.create_task(self._fit_tagger(*key))
        self._taggers[key] = task
        tagger = await asyncio.shield(task)
        if not tagger:
            self._taggers.pop(key, None)
        return tagger

    async def _fit_tagger(self, signature: Signature, should_use_encoder: bool) -> Tagger | None:
        encoded = await self._encode_texts(
            [text for text, _ in signature.annotated_examples], should_use_encoder
        )
        if not encoded:
            return None
        values = [
            [
                TaggedValue(parameter.name, start, end)
                for parameter, start, end in annotated_values
                if parameter.is_tagged
            ]
            for _, annotated_values in signature.annotated_examples
        ]
        return await asyncio.to_thread(Tagger, list(zip(encoded, values, strict=True)))

    async def _encode_texts(
        self, texts: Collection[str], should_use_encoder: bool
    ) -> list[EncodedText] | None:
        folded = list(map(fold_width, texts))
        if not should_use_encoder:
            return [encode_text(text, ()) for text in folded]
        states = await self._vectors.get_token_states(folded)
        if not states:
            return None
        return [encode_text(*pair) for pair in zip(folded, states, strict=True)]
