"""Finds the mentions of a skill's action in a sentence, and the grammatical mood of each."""

import difflib
import functools
import itertools
import re
from collections.abc import Sequence
from typing import NamedTuple

from router_svc.routing.language import lexicon, modality
from router_svc.routing.retrieval.lexical import HAN
from skillway.manifest.model import Manifest
from skillway.manifest.names import split_name_words

MAX_MENTIONS = 20
MIN_MISSPELLING_SIMILARITY = 0.8
MIN_MISSPELLING_LETTERS = 5


class Mention(NamedTuple):
    clause: str
    start: int
    end: int
    mood: modality.Mood | None


def get_actions(manifest: Manifest) -> list[str]:
    return _resolve_actions(manifest.intent.actions, manifest.skill_name, manifest.description)


def get_verb_classes(manifest: Manifest) -> frozenset[lexicon.VerbClass]:
    """Return the classes of the generic verbs that request the skill in `manifest`."""
    if manifest.effect == "read":
        return frozenset(["read"])
    stems = (lexicon.get_stem(action) for action in get_actions(manifest))
    return frozenset(filter(None, map(lexicon.get_verb_class, stems)))


@functools.lru_cache(4096)
def _resolve_actions(
    declared_actions: tuple[str, ...], skill_name: str, description: str
) -> list[str]:
    actions = declared_actions or _infer_actions(skill_name, description)
    return list(filter(None, (modality.fold_text(action).strip() for action in actions)))


def _infer_actions(skill_name: str, description: str) -> list[str]:
    """Return the verbs of `skill_name` and `description`, with their common synonyms.

    The verb is first in `deleteSilence` and last in `order.cancel`. A noun must not be classified
    as the verb, or "delete silence 7" would be parsed as undoing the action "silence".
    """
    words = split_name_words(skill_name.rpartition(".")[2])
    leading_words = [word.lower() for word in re.findall(r"^[A-Za-z]+", description)]
    leading_stems = set(map(lexicon.get_stem, leading_words))
    described_verbs = [word for word in words if lexicon.get_stem(word) in leading_stems]
    generic_verbs = [word for word in words if lexicon.get_verb_class(lexicon.get_stem(word))]
    verbs = [*(generic_verbs[:1] or described_verbs[:1] or words[:1]), *leading_words]
    verbs += re.findall(f"[{HAN}]{{2}}", description)[:1]
    if (
        words[:1] in (["post"], ["put"])
        and words[1:]
        and leading_words not in (["post"], ["put"], [])
    ):
        verbs = verbs[1:]  # The name has an HTTP method, and the description has the verb.
    elif words[:1] == ["put"] and words[1:]:
        verbs.append("add")  # PUT also creates, and adds a member.
    verb_classes = {lexicon.get_verb_class(lexicon.get_stem(verb)) for verb in verbs}
    synonyms = (
        verb
        for verb_class in sorted(filter(None, verb_classes))
        for verb in sorted(lexicon.VERBS[verb_class])
    )
    return list(dict.fromkeys([*verbs, *(verb for verb in synonyms if len(verb) > 1)]))


def find_mentions(text: str, actions: Sequence[str]) -> list[Mention]:
    """Return at most MAX_MENTIONS mentions of `actions` in `text`."""
    actions = [action for action in actions if action.partition(" ")[0].removesuffix("e") in text]
    matches = (
        (clause, match)
        for clause in (modality.split_clauses(text) if actions else ())
        for action in actions
        for match in compile_action_pattern(action).finditer(clause)
        # In "the cancelled meeting", the participle is an adjective and not an action.
        if not (match.lastgroup and clause.endswith(("the ", "my "), 0, match.start()))
    )
    all_mentions = [
        Mention(
            clause,
            *match.span(),
            modality.get_mention_mood(
                clause, *match.span(), is_past_form=match.lastgroup == "past"
            ),
        )
        for clause, match in itertools.islice(matches, MAX_MENTIONS)
    ]
    # In 报销别提交, the first word for the action is the object of the second.
    negation_starts = {
        mention.clause: mention.start for mention in all_mentions if mention.mood == "negated"
    }
    return [
        mention
        for mention in all_mentions
        if mention.mood or mention.start > negation_starts.get(mention.clause, -1)
    ]


def find_fuzzy_mentions(text: str, actions: Sequence[str]) -> list[Mention]:
    """Return the exact mentions of `actions` in `text`, or else the approximate mentions.

    An approximate mention is a misspelling, or a one-character abbreviation as in spoken Chinese.
    """
    exact_mentions = find_mentions(text, actions)
    if exact_mentions:
        return exact_mentions
    long_words = re.findall(rf"[a-z]{{{MIN_MISSPELLING_LETTERS},}}", text)
    misspellings = [
        word
        for action in actions
        for word in difflib.get_close_matches(action, long_words, cutoff=MIN_MISSPELLING_SIMILARITY)
        if word[0] == action[0]
    ]
    abbreviations = [
        char for action in actions if len(action) == 2 and not action.isascii() for char in action
    ]
    return find_mentions(text, list(dict.fromkeys([*misspellings, *abbreviations])))


@functools.lru_cache(4096)
def compile_action_pattern(action: str) -> re.Pattern[str]:
    """Compile a pattern for `action`.

    An English verb matches in any regular inflection, with up to two words before its particle.
    """
    if not action.isascii():
        return re.compile(re.escape(action))
    verb, _, particle_text = action.partition(" ")
    stem = re.escape(verb.removesuffix("e") or verb)
    particle_pattern = rf"(?: \w+){{0,2}} {re.escape(particle_text)}" if particle_text else ""
    suffixes = r"e|e?s|\w?(?P<past>ed)|\w?ing|\w?ation|ion|al|ment"
    return re.compile(rf"\b{stem}(?:{suffixes})?{particle_pattern}\b")
