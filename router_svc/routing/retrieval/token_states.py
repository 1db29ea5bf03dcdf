"""Aligns an encoder's per-token hidden states with the characters of a text."""

import functools
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray


class TokenStates(NamedTuple):
    states: NDArray[np.float32]
    """Shape [token, dimension]."""
    spans: NDArray[np.intp]
    """Shape [token, 2]. The span of a special or unknown token is empty."""

    def pool_states(self, bounds: NDArray[np.intp]) -> NDArray[np.float32]:
        """Return the mean state of the tokens that overlap each row of `bounds`, or zeros."""
        overlaps = (bounds[:, :1] < self.spans[:, 1]) & (self.spans[:, 0] < bounds[:, 1:])
        weights = overlaps / np.maximum(overlaps.sum(axis=1, keepdims=True), 1)
        return np.asarray(weights.astype(np.float32) @ self.states)


def align_pieces(text: str, pieces: Sequence[str]) -> NDArray[np.intp]:
    """Return each piece's span in `text`, since the tokenizer reports no offsets."""
    text = _fold_characters(text)
    spans = []
    position = 0
    for piece in pieces:
        piece = _fold_piece(piece)
        start = text.find(piece, position) if piece else -1
        if start >= 0:
            position = start + len(piece)
        spans.append((start, position) if start >= 0 else (0, 0))
    return np.array(spans)


@functools.lru_cache(20_000)
def _fold_piece(piece: str) -> str:
    return _fold_characters(piece.removeprefix("##").lstrip("▁Ġ"))


def _fold_characters(text: str) -> str:
    """Return `text` without case and accents, as a tokenizer may, preserving its length."""
    if text.isascii():
        return text.lower()
    return "".join(unicodedata.normalize("NFD", char)[0].lower()[0] for char in text)
