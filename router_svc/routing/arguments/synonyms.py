"""Maps a sentence's unknown words to a skill's own words, by their embeddings."""

import re
from collections.abc import Sequence

import numpy as np

from router_svc.routing.arguments.signature import Signature
from router_svc.routing.language import lexicon
from router_svc.routing.retrieval.encoder import Vector
from router_svc.routing.retrieval.word_vectors import WordVectors

MAX_UNKNOWN_WORDS = 3
MAX_UNKNOWN_CHINESE_WORDS = 6
"""Above these counts, synonyms are unlikely to complete the extraction and are not looked up."""
MAX_VOCABULARY_WORDS = 30
MIN_SYNONYM_COSINE = 0.62
MIN_TRANSLATION_COSINE = 0.55
MIN_OPTION_COSINE = 0.66
MIN_OPTION_MARGIN = 0.08

_NUMERAL = re.compile("[二两三四五六七八九十百千万]")
# Antonyms have similar embeddings, so words with a negative prefix are excluded.
_NEGATIVE_PREFIX = re.compile("[不没未非无别]|un|non|dis|in(?=act|val|com|corr|elig)")


async def find_synonyms(
    word_vectors: WordVectors, unknown_words: Sequence[str], signature: Signature
) -> dict[str, str]:
    """Map each of `unknown_words` to a similar word in the skill's vocabulary, if there is one.

    In a Chinese sentence, a word in Latin letters is a value and has no synonym.
    """
    words = [word for word in dict.fromkeys(unknown_words) if not word.isascii()]
    if len(words) > MAX_UNKNOWN_CHINESE_WORDS or (
        not words and len(unknown_words) > MAX_UNKNOWN_WORDS
    ):
        return {}
    words = [
        word
        for word in words or unknown_words
        if not (
            _NEGATIVE_PREFIX.match(word) or word in lexicon.UNITS or lexicon.is_closed_class(word)
        )
        and not _NUMERAL.search(word)
        and lexicon.get_stem(word) not in lexicon.UNIT_STEMS
    ]
    option_words = signature.option_words[:MAX_VOCABULARY_WORDS]
    intent_words = signature.intent_words[:MAX_VOCABULARY_WORDS]
    # In the same language, a word similar to a parameter's name may name another parameter.
    parameter_words = (
        [] if all(map(str.isascii, words)) else signature.name_words[:MAX_VOCABULARY_WORDS]
    )
    vocabulary = [*option_words, *intent_words, *parameter_words]
    cosines = await word_vectors.compute_cosines(words, vocabulary)
    if cosines is None:
        return {}
    matches = {
        word: _select_match(word, row, vocabulary, len(option_words))
        for word, row in zip(words, cosines, strict=True)
    }
    return {word: match for word, match in matches.items() if match}


def _select_match(
    word: str, cosines: Vector, vocabulary: list[str], option_count: int
) -> str | None:
    """Return the entry of `vocabulary` that matches `word`, or None.

    The first `option_count` entries are enum values, which only a translation can match.
    """
    best_index = int(cosines.argmax())
    is_translation = word.isascii() != vocabulary[best_index].isascii()
    if best_index < option_count:
        margin = cosines[best_index] - np.delete(cosines[:option_count], best_index).max(initial=0)
        is_match = (
            is_translation
            and cosines[best_index] >= MIN_OPTION_COSINE
            and margin >= MIN_OPTION_MARGIN
        )
    else:
        min_cosine = MIN_TRANSLATION_COSINE if is_translation else MIN_SYNONYM_COSINE
        is_near_option = cosines[:option_count].max(initial=0) > min(
            cosines[best_index] - MIN_OPTION_MARGIN, MIN_SYNONYM_COSINE
        )
        is_word = len(word) > 1 or is_translation
        is_match = is_word and cosines[best_index] >= min_cosine and not is_near_option
    return vocabulary[best_index] if is_match else None
