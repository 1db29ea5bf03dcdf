"""Extracts the nouns, verb class and value counts that the reranker compares."""

import functools
import re
from collections.abc import Sequence
from typing import NamedTuple

from router_svc.catalog.snapshot import Version
from router_svc.routing.language import lexicon
from router_svc.routing.language.actions import get_verb_classes
from router_svc.routing.language.segments import Segment
from router_svc.routing.language.stems import get_content_stems, get_summary, split_name_stems
from skillway.manifest.model import URL_VARIABLE
from skillway.manifest.names import is_identifier, split_name_words

MAX_CACHED_SKILLS = 4096
MAX_DESCRIPTION_CHARACTERS = 600
MIN_IDENTIFIER_DIGITS = 2

_QUESTION_OPENERS = frozenset(("what", "which", "who", "how", "is", "are", "does", "do", "has"))
_QUESTION_WORDS = frozenset(("哪些", "什么", "多少", "吗", "有没有"))
_PATH_PARENT = re.compile(r"([\w-]+)/\{")
_CODE_PREFIX = re.compile(r"([a-z]{3,})[-_](?=[a-z]*\d)")


class SkillTerms(NamedTuple):
    noun_words: tuple[str, ...]
    """The nouns of the skill's name, before stemming."""
    nouns: frozenset[str]
    last_noun: str
    summary: frozenset[str]
    parameters: frozenset[str]
    vocabulary: frozenset[str]
    identified_nouns: frozenset[str]
    """The nouns that required arguments identify, such as "user" in `/users/{id}`."""
    required_count: int
    required_identifier_count: int
    verb_classes: frozenset[str]
    is_single_record: bool
    is_write: bool


class SentenceTerms(NamedTuple):
    stems: frozenset[str]
    plural_stems: frozenset[str]
    identified_nouns: frozenset[str]
    """The nouns that an identifier follows."""
    verb_class: str | None
    value_count: int
    identifier_count: int


@functools.lru_cache(MAX_CACHED_SKILLS)
def get_skill_terms(version: Version) -> SkillTerms:
    manifest = version.manifest
    required_names = [name for name in manifest.required if name not in manifest.bindings]
    noun_words = tuple(filter(is_noun, split_name_words(re.sub(r"\d+", " ", manifest.skill_name))))
    nouns = list(map(lexicon.get_stem, noun_words))
    summary = frozenset(filter(is_noun, get_content_stems(get_summary(manifest.description))))
    description_stems = get_content_stems(manifest.description[:MAX_DESCRIPTION_CHARACTERS])
    parameters = _get_name_stems(list(manifest.properties))
    path = version.endpoint.url.partition("?")[0] if version.endpoint else ""
    identified_nouns = _get_name_stems([*required_names, *_PATH_PARENT.findall(path)])
    verb_classes = get_verb_classes(manifest)
    is_plural = bool(noun_words) and noun_words[-1].endswith("s")
    return SkillTerms(
        noun_words=noun_words,
        nouns=frozenset(nouns),
        last_noun=nouns[-1] if nouns else "",
        summary=summary,
        parameters=parameters,
        vocabulary=parameters.union(nouns, summary, description_stems),
        identified_nouns=identified_nouns if path else identified_nouns.union(nouns),
        required_count=len(required_names),
        required_identifier_count=sum(
            is_identifier(name.rstrip("0123456789")) for name in required_names
        ),
        verb_classes=verb_classes,
        is_single_record=bool(URL_VARIABLE.search(path.rpartition("/")[2]))
        or "create" in verb_classes
        or not is_plural,
        is_write=version.effect != "read",
    )


def get_sentence_terms(segments: Sequence[Segment], pool_nouns: frozenset[str]) -> SentenceTerms:
    """Return the terms of the sentence in `segments`.

    `pool_nouns` has the nouns of all candidates' names. Any other noun counts as a possible value.
    """
    stems: set[str] = set()
    plural_stems: set[str] = set()
    identified_nouns: set[str] = set()
    value_count = 0
    identifier_count = 0
    previous_stem = ""
    for segment in segments:
        word = segment.lower
        if word in ("many", "多少"):
            stems.add("count")
        elif segment.kind == "word" and is_noun(word):
            word_stems = split_name_stems(word, segment.stem)
            stems.update(word_stems)
            value_count += not word_stems <= pool_nouns
            if word.endswith("s") and not word.endswith(("ss", "us")):
                plural_stems.update(word_stems)
        elif segment.kind not in ("word", "symbol"):
            value_count += 1
            prefixes = set(map(lexicon.get_stem, _CODE_PREFIX.findall(word))) & pool_nouns
            stems.update(prefixes)
            is_code = (
                segment.kind == "code" and sum(map(str.isdigit, word)) >= MIN_IDENTIFIER_DIGITS
            )
            is_numbered = segment.kind == "number" and previous_stem in pool_nouns
            if (is_code and not re.search("[.:/@]", word)) or is_numbered:
                identifier_count += 1
                identified_nouns.update(prefixes, {previous_stem} & pool_nouns)
        previous_stem = segment.stem if segment.kind != "symbol" else previous_stem
    return SentenceTerms(
        frozenset(stems),
        frozenset(plural_stems),
        frozenset(identified_nouns),
        _find_verb_class(segments),
        value_count,
        identifier_count,
    )


def is_noun(word: str) -> bool:
    """Return whether `word` is neither a closed-class word nor a generic API verb."""
    is_verb = lexicon.get_verb_class(lexicon.get_stem(word)) and word != "count"
    return not (is_verb or lexicon.is_closed_class(word))


def _get_name_stems(names: Sequence[str]) -> frozenset[str]:
    return frozenset(lexicon.get_stem(word) for name in names for word in split_name_words(name))


def _find_verb_class(segments: Sequence[Segment]) -> str | None:
    words = [segment.lower for segment in segments]
    if words and words[0] in _QUESTION_OPENERS:
        return "read"
    if words[:1] == ["new"] or words[:2] == ["set", "up"]:
        return "create"
    verbs = (
        segment
        for segment in segments
        if segment.kind == "word" and not segment.lower.endswith("ed")
    )
    verb_class = next(filter(None, (lexicon.get_verb_class(verb.stem) for verb in verbs)), None)
    return verb_class or (None if _QUESTION_WORDS.isdisjoint(words) else "read")
