"""Extracts the stems of the content words in a name or a description."""

import functools
import re

from router_svc.routing.language import lexicon
from router_svc.routing.language.segments import split_segments
from skillway.manifest.names import split_name_words

MAX_SUMMARY_CHARACTERS = 600

_SENTENCE_END = re.compile(r"\.\s|[。\n]")


def get_content_stems(text: str) -> list[str]:
    return [
        segment.stem
        for segment in split_segments(text)
        if segment.kind in ("word", "code") and segment.lower not in lexicon.FUNCTION_WORDS
    ]


def get_summary(description: str) -> str:
    """Return the first sentence of a description."""
    return _SENTENCE_END.split(description[:MAX_SUMMARY_CHARACTERS], maxsplit=1)[0]


@functools.lru_cache(4096)
def split_name_stems(word: str, word_stem: str) -> frozenset[str]:
    """Return the stems in a compound `word` such as `role-name`, or else only `word_stem`."""
    subwords = split_name_words(word)
    return frozenset(map(lexicon.get_stem, subwords) if subwords[1:] else [word_stem])
