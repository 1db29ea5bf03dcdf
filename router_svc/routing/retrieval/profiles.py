"""Defines the two sides of retrieval: the query for a sentence, and the profile of a skill."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from router_svc.routing.retrieval import lexical
from router_svc.routing.retrieval.encoder import Vector, normalize_vectors
from router_svc.routing.retrieval.lexical import Features
from skillway.manifest.model import Manifest
from skillway.manifest.names import split_name_words

NO_VECTOR: Vector = np.empty((0, 0), np.float32)


class Query(NamedTuple):
    features: Features
    vector: Vector = NO_VECTOR
    """Shape [model, dimension], for the models that support the text. Empty in keyword mode."""
    is_chinese: bool = False

    @classmethod
    def from_text(cls, text: str, vector: Vector = NO_VECTOR) -> Self:
        return cls(
            lexical.hash_features(text), vector[vector.any(axis=1)], lexical.has_chinese(text)
        )


@dataclass(frozen=True, eq=False)
class Profile:
    features: Features
    """The concatenated features of the skill's texts, excluding counter-examples."""
    feature_counts: NDArray[np.intp]
    has_examples: bool
    has_only_schema: bool
    has_chinese: bool
    vectors: Vector
    """Shape [text, model, dimension]."""
    counter_vectors: Vector
    centroid: Vector
    model_count: int
    """The number of models that support at least one of the skill's texts."""

    @classmethod
    def from_manifest(cls, manifest: Manifest, encoded: Vector | None) -> Profile:
        """Build the profile of `manifest`. `encoded` has the vectors of `get_profile_texts`."""
        texts = get_profile_texts(manifest)
        positive_count = len(texts) - len(manifest.intent.counter_examples)
        features = [lexical.hash_features(text) for text in texts[:positive_count]]
        vectors = np.empty((len(texts), 0, 0), np.float32) if encoded is None else encoded
        centroid = normalize_vectors(vectors[:positive_count].sum(axis=0))
        return Profile(
            features=np.concatenate(features),
            feature_counts=np.array([len(text_features) for text_features in features]),
            has_examples=bool(manifest.intent.examples),
            has_only_schema=manifest.has_only_schema,
            has_chinese=any(map(lexical.has_chinese, texts[:positive_count])),
            vectors=vectors[:positive_count],
            counter_vectors=vectors[positive_count:],
            centroid=centroid,
            model_count=int(centroid.any(axis=1).sum()),
        )


def get_profile_texts(manifest: Manifest) -> Sequence[str]:
    """Return the normalized description, examples and keywords, then the counter-examples."""
    intent = manifest.intent
    summary = f"{' '.join(split_name_words(manifest.skill_name))}: {manifest.description}"
    keywords = [", ".join(intent.keywords)] if intent.keywords else []
    return list(
        map(
            lexical.normalize_text,
            (summary, *intent.example_texts, *keywords, *intent.counter_examples),
        )
    )
