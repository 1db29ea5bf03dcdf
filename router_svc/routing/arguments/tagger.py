"""Learns to tag a skill's free-text values from its annotated examples.

The model is a ridge regression from each token's encoder state and exact context to BIO labels.
It is fitted by one linear solve, and decoded with transitions counted from the examples.
"""

import itertools
import re
from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from router_svc.routing.retrieval.encoder import Vector, normalize_vectors
from router_svc.routing.retrieval.lexical import HAN
from router_svc.routing.retrieval.token_states import TokenStates

type Span = tuple[int, int]
type Scores = NDArray[np.float64]

MAX_TOKENS = 128
MAX_TRAINING_TOKENS = 3000
RIDGE_PENALTY = 0.3
SENTENCE_MEAN_RATIO = 0.4
"""States are centered on this mix of the sentence's mean and the examples' mean."""
NEIGHBOR_WEIGHT = 0.2
FEATURE_WEIGHTS = np.array([0.15, 0.12, 0.12, 0.04, 0.04, 0.2, 0.05, 0.05])
"""The weights of the word, the words within two tokens, and the three nearest word shapes."""
SIBLING_LABEL_RATIO = 0.7
"""The ratio of an argument's B label score that counts for its I label, and vice versa."""
RARE_LABEL_EXPONENT = 0.15
OUTSIDE_BIAS = -0.15
TRANSITION_WEIGHT = 0.03
TRANSITION_SMOOTHING = 0.1
REPEAT_MARGIN_RATIO = 0.5
FORBIDDEN_SCORE = -1e4

_TOKEN = re.compile(rf"[{HAN}]|[^\W_{HAN}]+|\S")


class TaggedValue(NamedTuple):
    name: str
    start: int
    end: int


class Tagging(NamedTuple):
    values: list[TaggedValue]
    margins: list[tuple[Span, float]]
    """For each token, the best path's score minus that of the best path with another label."""


class EncodedText(NamedTuple):
    spans: list[Span]
    features: list[tuple[str, ...]]
    states: Vector
    """Shape [token, model, dimension]. The model axis is empty in keyword mode."""
    means: Vector


def encode_text(text: str, model_states: Sequence[TokenStates | None]) -> EncodedText:
    """Return the tagger's features for `text`.

    `model_states` has an entry for each model, which is None if the model does not support `text`.
    """
    matches = list(itertools.islice(_TOKEN.finditer(text), MAX_TOKENS))
    spans = [match.span() for match in matches]
    words = ["<", "<", *(match[0].lower() for match in matches), ">", ">"]
    shapes = ["<", *(_get_shape(match[0], match.start()) for match in matches), ">"]
    columns = (words[2:], words[1:], words[3:], words, words[4:], shapes[1:], shapes, shapes[2:])
    dimension = next(
        (token_states.states.shape[1] for token_states in model_states if token_states), 0
    )
    states = np.zeros((len(spans), len(model_states), dimension), np.float32)
    bounds = np.array(spans)
    means = np.zeros((len(model_states), dimension), np.float32)
    for index, token_states in enumerate(model_states):
        if token_states and spans:
            states[:, index] = token_states.pool_states(bounds)
            means[index] = token_states.states.sum(axis=0) / len(token_states.states)
    return EncodedText(spans, list(zip(*columns, strict=False)), states, means)


class Tagger:
    """Label 0 is outside any value. Argument `i` has the labels 2i+1 (begin) and 2i+2 (inside)."""

    def __init__(self, examples: Sequence[tuple[EncodedText, Sequence[TaggedValue]]]) -> None:
        token_counts = itertools.accumulate(len(text.spans) for text, _ in examples)
        examples = examples[: sum(count <= MAX_TRAINING_TOKENS for count in token_counts)]
        self.names = sorted({value.name for _, values in examples for value in values})
        label_count = 2 * len(self.names) + 1
        paths = [self._label_tokens(text.spans, values) for text, values in examples]
        transitions = _count_transitions(paths, label_count)
        self._transition_scores = np.stack([transitions[:-1, :-1], transitions[:-1, :-1].T])
        self._boundary_scores = np.stack([transitions[-1, :-1], transitions[:-1, -1]])
        means = np.array([text.means for text, _ in examples])
        encoded_text_counts = np.maximum(means.any(axis=2).sum(axis=0), 1)
        self._center = (means.sum(axis=0) / encoded_text_counts[:, None]).astype(np.float32)

        dense_features = np.vstack(
            [_add_neighbors(self._normalize_states(text)) for text, _ in examples]
        )
        self._feature_rows: dict[tuple[int, str], int] = {}
        rows = np.array(
            [
                [self._feature_rows.setdefault(key, len(self._feature_rows)) for key in keys]
                for text, _ in examples
                for keys in map(enumerate, text.features)
            ]
        )
        kernel = dense_features @ dense_features.T + RIDGE_PENALTY * np.eye(
            len(rows), dtype=np.float32
        )
        for column, weight in zip(rows.T, FEATURE_WEIGHTS, strict=True):
            kernel[column[:, None] == column] += weight
        targets = _build_targets(list(itertools.chain(*paths)), label_count)
        coefficients = np.linalg.solve(kernel, targets)
        self._dense_weights = dense_features.T @ coefficients
        self._feature_weights = np.zeros((len(self._feature_rows) + 1, label_count))
        """The last row is for features that no example has."""
        np.add.at(self._feature_weights, rows, coefficients[:, None] * FEATURE_WEIGHTS[:, None])

    def tag_text(
        self, text: EncodedText, outside_bonus: Sequence[float], excluded_names: Collection[str]
    ) -> Tagging:
        """Tag `text`. `outside_bonus` is added to each token's score for the outside label."""
        find_row = self._feature_rows.get
        rows = [[find_row(key, -1) for key in enumerate(keys)] for keys in text.features]
        scores = self._feature_weights[rows].sum(axis=1)
        scores += _add_neighbors(self._normalize_states(text)) @ self._dense_weights
        scores[:, 0] += np.array(outside_bonus) + OUTSIDE_BIAS
        for index, name in enumerate(self.names):
            if name in excluded_names:
                scores[:, 2 * index + 1] = FORBIDDEN_SCORE
        path, margins = self._decode_labels(scores)
        for _ in self.names:
            if not _forbid_duplicate_values(scores, path):
                break
            path, margins = self._decode_labels(scores)
            margins *= REPEAT_MARGIN_RATIO
        values = [
            TaggedValue(
                self.names[path[token_indexes[0]] // 2],
                text.spans[token_indexes[0]][0],
                text.spans[token_indexes[-1]][1],
            )
            for token_indexes in _group_value_tokens(path)
        ]
        return Tagging(values, list(zip(text.spans, margins.tolist(), strict=True)))

    def _normalize_states(self, text: EncodedText) -> Vector:
        center = SENTENCE_MEAN_RATIO * text.means + (1 - SENTENCE_MEAN_RATIO) * self._center
        has_state = text.states[:, :, :1] != 0
        centered = normalize_vectors((text.states - center) * has_state)
        model_counts = np.maximum(has_state.sum(axis=1, keepdims=True, dtype=np.float32), 1)
        return np.reshape(centered / np.sqrt(model_counts), (len(centered), center.size))

    def _label_tokens(self, spans: Sequence[Span], values: Sequence[TaggedValue]) -> list[int]:
        path = [0] * len(spans)
        for name, start, end in values:
            label = 2 * self.names.index(name) + 1
            covered_indexes = [
                index for index, span in enumerate(spans) if span[0] < end and start < span[1]
            ]
            for index in covered_indexes:
                path[index] = label if index == covered_indexes[0] else label + 1
        return path

    def _decode_labels(self, scores: Scores) -> tuple[list[int], Scores]:
        """Return the best labels and their margins, from a forward and a backward Viterbi pass."""
        # Row 0 runs forward and row 1 backward, so that one step of the loop serves both.
        emissions = np.stack([scores, scores[::-1]], axis=1)
        best_scores = emissions.copy()
        best_scores[0] += self._boundary_scores
        for index in range(1, len(scores)):
            best_scores[index] += np.maximum.reduce(
                best_scores[index - 1, :, :, None] + self._transition_scores, axis=1
            )
        totals = best_scores[:, 0] + best_scores[::-1, 1] - scores
        sorted_totals = np.sort(totals, axis=1)
        return totals.argmax(axis=1).tolist(), sorted_totals[:, -1] - sorted_totals[:, -2]


def _get_shape(word: str, position: int) -> str:
    if word.isdigit():
        return f"digits{min(len(word), 4)}"
    if word[0] >= "\u3400":
        return "han"
    if not word.isalpha():
        return "code" if word.isalnum() else "symbol"
    if word.isupper() and len(word) > 1:
        return "upper"
    return "title" if word[0].isupper() and position else "lower"


def _add_neighbors(states: Vector) -> Vector:
    dimension = states.shape[1]
    concatenated = np.zeros((len(states), 3 * dimension), np.float32)
    concatenated[:, :dimension] = states
    concatenated[1:, dimension : 2 * dimension] = NEIGHBOR_WEIGHT**0.5 * states[:-1]
    concatenated[:-1, 2 * dimension :] = NEIGHBOR_WEIGHT**0.5 * states[1:]
    return concatenated


def _build_targets(labels: list[int], label_count: int) -> Vector:
    """Raise the targets of rare arguments, which a ridge regression would shrink most."""
    begin_counts = np.maximum(np.bincount(labels, minlength=label_count)[1::2], 1)
    targets = np.eye(label_count, dtype=np.float32)
    for index, count in enumerate(begin_counts):
        pair = slice(2 * index + 1, 2 * index + 3)
        block = np.array([[1, SIBLING_LABEL_RATIO], [SIBLING_LABEL_RATIO, 1]])
        targets[pair, pair] = block * (begin_counts.max() / count) ** RARE_LABEL_EXPONENT
    return targets[labels]


def _count_transitions(paths: Sequence[list[int]], label_count: int) -> Scores:
    """Return the weighted log probabilities of the label transitions in `paths`.

    The last row and column represent the start and the end of a text.
    """
    counts = np.full((label_count + 1, label_count + 1), TRANSITION_SMOOTHING)
    for path in paths:
        np.add.at(counts, ([-1, *path], [*path, -1]), 1)
    is_allowed = np.ones(counts.shape, bool)
    for inside_label in range(2, label_count, 2):
        is_allowed[:, inside_label] = False
        is_allowed[inside_label - 1 : inside_label + 1, inside_label] = True
        is_allowed[inside_label - 1 : inside_label + 1, inside_label - 1] = False
    totals = (counts * is_allowed).sum(axis=1, keepdims=True)
    transitions: Scores = np.where(
        is_allowed, TRANSITION_WEIGHT * np.log(counts / totals), FORBIDDEN_SCORE
    )
    return transitions


def _group_value_tokens(path: Sequence[int]) -> list[list[int]]:
    """Return the token indexes of each value."""
    groups: list[list[int]] = []
    for index, label in enumerate(path):
        if label % 2:
            groups.append([index])
        elif label and groups:
            groups[-1].append(index)
    return groups


def _forbid_duplicate_values(scores: Scores, path: Sequence[int]) -> bool:
    """If an argument has several values in `path`, forbid all but the best in `scores`.

    Return whether `scores` was modified.
    """
    groups = _group_value_tokens(path)
    counts = Counter(path[group[0]] for group in groups)
    label = next((label for label, count in counts.items() if count > 1), None)
    if label is None:
        return False
    duplicates = [group for group in groups if path[group[0]] == label]
    duplicates.remove(
        max(duplicates, key=lambda group: scores[group, label : label + 2].max(axis=1).mean())
    )
    scores[list(itertools.chain(*duplicates)), label] = FORBIDDEN_SCORE
    return True
