"""Checks whether a sentence requests a write skill's action. It never selects a skill."""

import itertools
import re
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

from router_svc.routing.language import modality
from router_svc.routing.language.actions import (
    compile_action_pattern,
    find_fuzzy_mentions,
    find_mentions,
    get_actions,
    get_verb_classes,
)
from router_svc.routing.language.lexicon import get_stem
from router_svc.routing.retrieval.lexical import HAN, split_words
from skillway.manifest.model import Manifest
from skillway.manifest.names import split_name_words

GuardReason = modality.Mood | Literal["undoing"]
MAX_CHARACTERS = 2000

_UNDO = re.compile(
    r"\b(?:undo|restore|revert|reverse|reactivate|reinstate|reopen|recover|resume|unlock|unblock|unsend"
    r"|(?:take|bring|add|put|let|get) (?:it |that |them )?back(?! (?:on|to)\b)|back on$|scratch that)\b"
    r"|恢复|[加放改换救找追开]回|还原|解冻|解锁|重新启用|反悔|后悔"
)
_CANCEL_VERB = re.compile(
    r"\b(?:cancel|stop|abort|remove|delete|drop|withdraw|retract|recall|revoke|end|close|terminate|call (?:\w+ )?off)\b"
    r"|取消|撤[销回掉了下]?|[停终中]止|停[掉一]|解除|删|作废|注销|关[闭掉]|拦"
)
_TERMINATING_ACTION = re.compile(
    rf"{_CANCEL_VERB.pattern}|pause|suspend|freeze|block|disable|leave|quit| out| off|[停退冻关]"
)
_QUOTED = re.compile('"[^"]*"|“[^“”]*”|「[^「」]*」')
_RETRACT = re.compile("撤[回销了掉]")
_NAMED_ACTION = re.compile(r"\b(?:deletion|cancell?ation|removal|closure|termination|withdrawal)\b")
_STOP_WORDS = set(
    split_words(
        "i im me my mine we our you u your it its this that these those them the a an to of for on in at and or"
        " is be can could would will want wanna need like please pls plz now just up off out all one hi hey thanks"
        " 我 你 的 了 吧 啊 呀 吗 把 给 帮 请 要 想 下 一 个 这 那 掉 先 就 能 可 以 麻 烦 谢 直 接 都 它"
    )
)
_AFFIRMATION_WORDS = set(split_words("yes yeah ok okay sure id number 1 2 3 是 对 好 号"))


class WriteFeatures(NamedTuple):
    """Features that raise or lower the confidence in a write that the guard has not rejected."""

    has_reason_clause: bool
    """Whether the request comes with other clauses, which lower the retrieval score."""
    has_request_phrase: bool
    has_unknown_object: bool


def find_guard_reason(
    text: str, manifest: Manifest, neighbors: Sequence[Manifest]
) -> GuardReason | None:
    """Return why `text` is not a request for the skill in `manifest`, or None if it may be.

    `neighbors` are the manifests of the highest-ranked write skills.
    """
    text = _normalize_prefix(text)
    actions = get_actions(manifest)
    if modality.has_conditional_clause(text):
        return "hypothetical"
    if _is_undo_request(text, manifest, neighbors):
        return "undoing"
    clauses = modality.split_clauses(text)
    action_mentions = find_fuzzy_mentions(text, actions)
    if "hypothetical" in map(
        modality.get_clause_mood, clauses[-1:]
    ):  # As in "delete it? not sure".
        return "hypothetical"
    if "read" in get_verb_classes(manifest) and modality.get_clause_mood(text) == "question":
        # A question is a valid request for a search or a count that an API serves by POST.
        return None
    if not action_mentions:
        moods = [
            modality.get_clause_mood(clause) for clause in clauses if _get_topic_terms(clause, ())
        ]
        return moods[0] if moods and all(moods) else None
    if any(mention.mood is None for mention in action_mentions):
        return None
    later_clauses = clauses[clauses.index(action_mentions[-1].clause) + 1 :]
    is_background = action_mentions[-1].mood == "past" and any(
        map(modality.has_request, later_clauses)
    )
    return None if is_background else action_mentions[0].mood


def compute_write_features(text: str, manifest: Manifest) -> WriteFeatures:
    """Return the features of `text` that adjust the confidence in the write skill `manifest`."""
    text = _normalize_prefix(text)
    actions = get_actions(manifest)
    intent = manifest.intent
    clauses = modality.split_clauses(text)
    request_clauses = [
        mention.clause for mention in find_fuzzy_mentions(text, actions) if mention.mood is None
    ]
    has_request_phrase = any(map(modality.has_request, clauses))
    skill_texts = [*split_name_words(manifest.skill_name), manifest.description, *intent.keywords]
    shared_terms = _get_topic_terms(text, actions) & _get_topic_terms(
        " ".join([*skill_texts, *intent.example_texts]), actions
    )
    # Spoken Chinese shortens a noun to its last character: 这单 for 这个订单.
    last_characters = {keyword[-1] for keyword in intent.keywords if not keyword.isascii()}
    shared_terms |= last_characters & set(re.findall("[这那][个张笔条]?(.)", text))
    return WriteFeatures(
        has_reason_clause=len(clauses) > 1 and bool(request_clauses or has_request_phrase),
        has_request_phrase=has_request_phrase,
        has_unknown_object=not shared_terms
        and bool(_get_topic_terms(" ".join(request_clauses or clauses), actions)),
    )


def is_action_ambiguous(text: str, manifest: Manifest, neighbors: Sequence[Manifest]) -> bool:
    """Return whether `text` exceeds MAX_CHARACTERS, or requests only an action of `neighbors`."""
    if len(modality.fold_text(text)) > MAX_CHARACTERS:
        return True
    action_mentions = find_fuzzy_mentions(_normalize_prefix(text), get_actions(manifest))
    return all(mention.mood for mention in action_mentions) and any(
        has_action_request(text, neighbor) for neighbor in neighbors
    )


def has_action_request(text: str, manifest: Manifest) -> bool:
    """Return whether `text` mentions an action of `manifest` as a request."""
    return any(
        mention.mood is None
        for mention in find_mentions(_normalize_prefix(text), get_actions(manifest))
    )


def is_unqualified_request(text: str, manifest: Manifest, arguments: Mapping[str, Any]) -> bool:
    """Return whether `text` has no word that could qualify its request.

    A list of qualifiers cannot be complete, so every word must be in the skill's vocabulary, in a
    value of `arguments`, or a stop word.
    """
    folded_text = modality.fold_text(text)
    intent = manifest.intent
    if (
        len(folded_text) > MAX_CHARACTERS
        or modality.has_negation(folded_text)
        or find_guard_reason(text, manifest, ())
    ):
        return False
    name_parts = split_name_words("_".join([manifest.skill_name, *manifest.properties]))
    skill_texts = [*name_parts, *get_actions(manifest), *intent.keywords, *intent.example_texts]
    skill_words = split_words(
        modality.fold_text(" ".join([*skill_texts, *map(str, arguments.values())]))
    )
    return set(split_words(folded_text)) <= {*skill_words, *_STOP_WORDS, *_AFFIRMATION_WORDS}


def remove_negated_actions(text: str, manifests: Sequence[Manifest]) -> str | None:
    """Return `text` without its negated actions but with their objects, or None if it has none."""
    text = _normalize_prefix(text)
    actions = [action for manifest in manifests for action in get_actions(manifest)]
    negated_mentions = [
        mention for mention in find_mentions(text, actions) if mention.mood == "negated"
    ]
    for mention in sorted(negated_mentions, key=lambda mention: -mention.end):
        text = text.replace(mention.clause, mention.clause[mention.end :])
    return text if negated_mentions else None


def find_last_request_clause(text: str, manifests: Sequence[Manifest]) -> str | None:
    """Return the last clause of `text` that may be a request, since reasons usually precede it.

    Return None if `text` has only one clause, or if no clause may be a request.
    """
    text = _normalize_prefix(text)
    clauses = modality.split_clauses(text)
    action_mentions = find_mentions(
        text, [action for manifest in manifests for action in get_actions(manifest)]
    )
    for clause in reversed(clauses if len(clauses) > 1 else ()):
        moods = {mention.mood for mention in action_mentions if mention.clause == clause}
        if not moods and _get_topic_terms(clause, ()):
            moods = {modality.get_clause_mood(clause)}
        if moods & {None, "question"}:
            return clause
    return None


def _normalize_prefix(text: str) -> str:
    """Return the first MAX_CHARACTERS of `text`, case-folded and with quotations masked.

    Quoted text is an argument value, and does not indicate whether the sentence is a request.
    """
    folded = modality.fold_text(text[:MAX_CHARACTERS])[
        :MAX_CHARACTERS
    ]  # Folding can lengthen a text.
    unquoted = _QUOTED.sub("it", folded)
    return unquoted if len(split_words(unquoted)) > 1 else folded


def _is_undo_request(text: str, manifest: Manifest, neighbors: Sequence[Manifest]) -> bool:
    """Return whether `text` requests the reversal or cancellation of the skill's action."""
    actions = get_actions(manifest)
    action_text = " ".join(actions)
    inverse_actions = [f"un{action}" for action in actions]
    undo_verbs = [*(match[0] for match in _UNDO.finditer(text)), *inverse_actions]
    undo_mentions = find_mentions(text, [verb for verb in undo_verbs if verb not in action_text])
    if any(mention.mood != "negated" for mention in undo_mentions):
        return True
    # In 退学申请撤回, the skill's action is the object of the retraction.
    retraction_clauses = [
        _RETRACT.sub(" ", clause)
        for clause in modality.split_clauses(text)
        if _RETRACT.search(clause)
    ]
    if any(
        compile_action_pattern(action).search(clause)
        for clause in retraction_clauses
        for action in actions
        if len(action) > 1
    ):
        return True
    cancel_verbs = list(dict.fromkeys(match[0] for match in _CANCEL_VERB.finditer(text)))
    cancel_mentions = [
        mention for mention in find_mentions(text, cancel_verbs) if mention.mood is None
    ]
    # For example, "cancel my headset request" for a skill that creates requests.
    if not _TERMINATING_ACTION.search(action_text):
        request_clauses = {
            mention.clause for mention in find_mentions(text, actions) if mention.mood is None
        }
        return bool(cancel_mentions) and request_clauses <= {
            mention.clause for mention in cancel_mentions
        }
    # In "cancel my return", the object is itself an action. The skill's own nouns do not count as
    # actions, even if a neighbor uses them as verbs.
    skill_nouns = set(map(get_stem, split_name_words(manifest.skill_name))) - set(
        map(get_stem, actions)
    )
    all_actions = [
        *actions,
        *(action for neighbor in neighbors for action in get_actions(neighbor)),
    ]
    all_actions = [action for action in all_actions if get_stem(action) not in skill_nouns]
    object_phrases = [
        re.sub(r"^(?: (?:my|the|that|this)\b)* ?", "", mention.clause[mention.end :])
        for mention in cancel_mentions
    ]
    return bool(object_phrases) and all(
        _NAMED_ACTION.search(phrase)
        or any(
            compile_action_pattern(action).match(phrase)
            for action in all_actions
            if len(action) > 1
        )
        for phrase in object_phrases
    )


def _get_topic_terms(text: str, actions: Sequence[str]) -> set[str]:
    """Return the word prefixes and Han bigrams of `text`, without `actions` and stop words."""
    text = modality.fold_text(text)
    for action in actions:
        text = compile_action_pattern(action).sub(" ", text)
    content_words = [
        word
        for word in split_words(text)
        if word not in _STOP_WORDS and not any(map(str.isdigit, word))
    ]
    han_characters = [word for word in content_words if re.match(f"[{HAN}]", word)]
    return {word[:4] for word in content_words if word not in han_characters} | set(
        map("".join, itertools.pairwise(han_characters))
    )
