"""Splits a sentence into words, punctuation and literals, with their positions."""

import bisect
import functools
import itertools
import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from operator import attrgetter
from typing import Literal, NamedTuple

from router_svc.routing.language import dates, lexicon, numbers
from router_svc.routing.retrieval.lexical import HAN

type Kind = Literal["word", "symbol", "quoted", "date", "number", "code", "json"]

MAX_SEGMENTS = 300
LITERAL_KINDS = frozenset(("quoted", "date", "number", "code", "json"))

_PROPER_NOUN_TAGS = ("nr", "ns", "nt", "nrt", "nrfg")
_ALPHANUMERIC = rf"[^\W{HAN}]"
_PHRASE = "|".join(
    rf"{phrase}\b" if phrase.isascii() else phrase
    for phrase in sorted(lexicon.PHRASES, key=lambda phrase: (-len(phrase), phrase))
)
_ALTERNATIVES = "|".join(
    (
        r"""(?P<quoted>"[^"\n]{1,2000}"|“[^“”\n]{1,2000}”|「[^「」\n]{1,2000}」|`[^`\n]{1,2000}`"""
        r"""|《[^《》\n]{1,2000}》|(?<![a-z\d])['‘][^'‘’\n]{1,2000}['’](?![a-z\d]))""",
        r"(?P<json>\[[^\[\]]{0,2000}\]|\{[^{}]{0,2000}\})",
        rf"(?P<date>{dates.PATTERN})",
        rf"(?P<number>{numbers.PATTERN}"
        rf"|(?<!{_ALPHANUMERIC}){numbers.DIGITS}(?![-.:/@]?{_ALPHANUMERIC}|,\d{{3}}))",
        rf"(?P<word>{_PHRASE}|[a-z]+n['’]t\b|(?<=\w['’])(?:s|d|m|ll|ve|re)\b)",
        rf"(?P<code>[a-z]{{2,10}}://[^\s{HAN}]*[^\s{HAN},.;:!?)。、])",
        # A colon or an equals sign after a word ends the word, since that may be a name.
        rf"(?P<token>[a-z]+(?=:)|[+@/]?{_ALPHANUMERIC}+(?:[-.:/@+]{_ALPHANUMERIC}+)*)",
        rf"(?P<han>[{HAN}])",
        r"(?P<symbol>[<>!]=|[=!]~|\S|\n)",
    )
)
_SCANNER = re.compile(rf"(?=[\S\n])(?:{_ALTERNATIVES})")
_get_start = attrgetter("start")
_get_end = attrgetter("end")
_WORD = re.compile(r"[^\W\d_]+(?:-[^\W\d_]+)*")


class Segment(NamedTuple):
    kind: Kind
    start: int
    end: int
    lower: str
    """The width-folded, lower-case text."""
    stem: str
    """The form that is compared with a skill's vocabulary."""
    is_proper_noun: bool = False


def fold_width(text: str) -> str:
    """Apply NFKC to each character that maps to a single character, preserving all offsets."""
    if unicodedata.is_normalized("NFKC", text):
        return text
    folded = (unicodedata.normalize("NFKC", char) for char in text)
    return "".join(
        normalized if len(normalized) == 1 else original
        for original, normalized in zip(text, folded, strict=True)
    )


@functools.lru_cache(16)
def split_segments(text: str) -> tuple[Segment, ...]:
    """Return at most MAX_SEGMENTS segments. The last is a literal for any text that remains."""
    segments = list(itertools.islice(_scan_segments(fold_width(text)), MAX_SEGMENTS + 1))
    if len(segments) > MAX_SEGMENTS:
        segments[-2:] = [Segment("json", segments[-2].start, len(text), "", "")]
    return tuple(segments)


def find_overlapping(segments: Sequence[Segment], start: int, end: int) -> range:
    """Return the indexes of the segments that overlap the characters from `start` to `end`."""
    return range(
        bisect.bisect_right(segments, start, key=_get_end),
        bisect.bisect_left(segments, end, key=_get_start),
    )


def substitute_synonyms(
    segments: Sequence[Segment], synonyms: Mapping[str, str]
) -> Sequence[Segment]:
    """Replace each word that is a key of `synonyms`, preserving its offsets in the text."""
    if not synonyms:
        return segments
    return [
        segment._replace(lower=word, stem=lexicon.get_stem(word), is_proper_noun=False)
        if (word := synonyms.get(segment.lower))
        else segment
        for segment in segments
    ]


def find_identifiers(text: str) -> list[str]:
    """Return the codes and integers in `text` with at least four characters and three digits."""
    folded = fold_width(text)
    tokens = (
        folded[segment.start : segment.end]
        for segment in split_segments(text)
        if segment.kind in ("code", "number") and not re.search("[,.:/]", segment.lower)
    )
    unique_tokens = dict.fromkeys(tokens)
    return [
        token for token in unique_tokens if len(token) >= 4 and sum(map(str.isdigit, token)) >= 3
    ]


def _scan_segments(text: str) -> Iterator[Segment]:
    is_clause_start = True
    # U+0130 is the only character whose lower case is longer.
    matches = _SCANNER.finditer(text.replace("İ", "I").lower())
    for group, group_matches in itertools.groupby(matches, lambda match: match.lastgroup):
        if group == "han":
            characters = list(group_matches)
            yield from _split_chinese(text, characters[0].start(), characters[-1].end())
            is_clause_start = False
            continue
        for match in group_matches:
            lower = match[0]
            kind: Kind = group  # The groups are named after the kinds.
            if group == "token":
                kind = "word" if _WORD.fullmatch(lower) else "code"
            if kind == "word" and lower.endswith(("n't", "n’t")):
                lower = "not"
            stem = lexicon.get_stem(lower) if kind == "word" else lexicon.UNITS.get(lower, lower)
            is_capitalized = (
                kind == "word" and text[match.start()].isupper() and not is_clause_start
            )
            yield Segment(kind, *match.span(), lower, stem, is_capitalized and lower != "i")
            is_clause_start = lower in ".!?\n"


def _split_chinese(text: str, start: int, end: int) -> Iterator[Segment]:
    import rjieba  # The dictionary takes 30 MB, and only Chinese text needs it.

    for word, tag in rjieba.tag(text[start:end]):
        subwords = [word] if tag in _PROPER_NOUN_TAGS else _split_function_words(word)
        for subword in () if word.isspace() else subwords:
            stem = lexicon.get_stem(lexicon.UNITS.get(subword, subword))
            is_proper_noun = tag in _PROPER_NOUN_TAGS and len(word) > 1
            position = text.index(subword, start)
            yield Segment("word", position, position + len(subword), subword, stem, is_proper_noun)
            start = position + len(subword)


_CLOSED_CLASS = sorted(
    (word for word in lexicon.FUNCTION_WORDS.union(*lexicon.VERBS.values()) if not word.isascii()),
    key=lambda word: (-len(word), word),
)
_CLOSED_CLASS_WORD = re.compile("|".join(_CLOSED_CLASS))
_INDIVISIBLE_WORDS = lexicon.NEGATIONS.union(
    lexicon.PREFIX_ROLES, lexicon.POSTFIX_ROLES, lexicon.QUALIFIERS
)


@functools.lru_cache(4096)
def _split_function_words(word: str) -> list[str]:
    """Split a compound that the segmenter made of closed-class words only, such as 我查."""
    subwords = _CLOSED_CLASS_WORD.findall(word)
    return subwords if "".join(subwords) == word and word not in _INDIVISIBLE_WORDS else [word]
