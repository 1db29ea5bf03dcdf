"""Hashes a text's words, word bigrams and character 4-grams into lexical features."""

import itertools
import re
import unicodedata
import zlib

import numpy as np
from numpy.typing import NDArray

type Features = NDArray[np.int32]
"""Unique feature hashes, in ascending order."""

FEATURE_COUNT = 2**18
MAX_CHARACTERS = 1000
HAN = "\u3400-\u9fff"

_HAN = re.compile(f"[{HAN}]")
_WORD = re.compile(rf"[{HAN}]|[^\W_{HAN}]+")
# Matches a UUID, a hash or a sequence of at least four digits.
_IDENTIFIER = re.compile(r"(?<![A-Za-z\d-])(?=(?:[A-Za-z-]{0,40}\d){6})[A-Za-z\d-]{20,}|\d{4,}")


def has_chinese(text: str) -> bool:
    return bool(_HAN.search(text))


def mask_identifiers(text: str) -> str:
    """Replace each identifier in `text` with spaces, since it names a record and not a skill."""
    return _IDENTIFIER.sub(lambda match: " " * len(match[0]), text)


def normalize_text(text: str) -> str:
    """Return `text` in NFKC form without identifiers, truncated to MAX_CHARACTERS."""
    masked_text = mask_identifiers(unicodedata.normalize("NFKC", text))
    return " ".join(masked_text.split())[:MAX_CHARACTERS]


def split_words(text: str) -> list[str]:
    """Return the lower-case words of `text`. Each Chinese character counts as a word."""
    return _WORD.findall(text.lower())


def hash_features(text: str) -> Features:
    text_words = split_words(text)
    terms = {*text_words, *map(" ".join, itertools.pairwise(text_words))}
    for word in text_words:
        padded = f"<{word}>"
        terms.update(f"#{padded[start : start + 4]}" for start in range(len(padded) - 3))
    hashes = {zlib.crc32(term.encode()) % FEATURE_COUNT for term in terms}
    return np.array(sorted(hashes), np.int32)
