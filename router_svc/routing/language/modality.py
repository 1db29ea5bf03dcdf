"""Classifies the grammatical mood of a clause, from generic English and Chinese function words."""

import re
import unicodedata
from typing import Literal

from router_svc.routing.retrieval.lexical import HAN

Mood = Literal["negated", "hypothetical", "past", "question"]


MAX_NEGATION_DISTANCE = 120
"""The maximum number of characters between a negation and the action that it negates."""


def _compile_alternatives(*patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(patterns))


_CLAUSE_BREAK = _compile_alternatives(
    r"(?:[,.;:!。，；！\n]+(?!\d)|(?<=\?))\s*",
    rf"(?<=[{HAN}]) +|(?<=[a-z\d]) +(?=[{HAN}])",
    r"(?<!not) (?=(?:but|just|only|so(?! (?:many|much|that|it|they)\b)|instead of|rather than)\b)",
    r"(?<!\bdo)(?<!\bif)(?<!\bwill)(?<!\bwould) (?=i (?:want|need|d like|wanna)\b)",
    r"(?=直接|而是|但是|只想|只要|只是)|(?<=.{3})(?<![不别用要没能烦请])(?=我是|我要|我想|帮我|是要)",
)
_CHINESE_PROHIBITION = (
    r"(?<![特区分差级类性告识个])别(?![的人处])|甭|勿|禁止|无需|用不着(?!了)|不[许准必]|不用(?!了)|不需要(?=.)"
    r"|没(?:说|让|打算|同意)|[暂先]不|[可对都]不能"
)
# Each pattern ends where the action word begins.
_NEGATION_BEFORE = _compile_alternatives(
    r"\b(?:do ?n.?t|does ?nt|did ?nt|must ?nt|should ?nt|wo ?n.?t|not|never|neither|no|nobody|no one|without"
    r"|instead of|rather than|under no circumstances|stop trying to|hold off|skip|avoid|refrain from)\b"
    r"(?: (?:you|u|to|of|on|for|a|an|any|be|been|have|need|want|wanna|wish|just|ever|going|gonna|go|ahead|and|please"
    r"|yet|really|actually|dare|even|point|intention|intend|plans?|planning|mean|meant|looking|ready|asking|trying|ask|asked|say|said"
    r"|tell|told|agreed?|should|is|must|may))*(?:(?: \w+){1,4} n?or)? ?$",
    r"\b(?:never (?:\w+ ){1,3}to|against) $",
    rf"(?:{_CHINESE_PROHIBITION}|不要|不想|不是|不能|不得|不[打着急同]|没有?(?:想|要|叫|申请|准备|.{{1,2}}过))[^了是]{{0,9}}$",
    r"(?<![打开用进对好])不再?$|没$",
)
# As in "I don't want the card cancelled".
_NEGATED_DESIRE = re.compile(r"\b(?:do ?n.?t|does ?nt|not|never)\b.* (?:want|need|have|get|be)\b")
_NEGATION_AFTER = _compile_alternatives(
    r"^.{0,4}(?:不用|不要|不需要|先别|别)(?:开|办|弄|做|动)?了?$|^.{0,2}[就先暂]不.?了$",
    r"^ (?:is )?not (?:needed|wanted)",
)
# As in 不用注销退出就好, where the negation applies to the other verb.
_SUFFICIENCY = re.compile(r".{0,4}就(?:行|好|可以|成|够)")
_NEGATION = _compile_alternatives(
    r"\b(?:dont|do not|not|never|no need|isnt|doesnt|mustnt|nobody|instead of|rather than|except)\b",
    r"别|甭|勿|不要|不用|不必|不想|不是|不许|不能|除了",
)
_PROHIBITION = _compile_alternatives(
    r"^(?:\w+ ){0,3}?(?:dont|do not|never|no need to|hold off)\b(?! (?:want|need|use|like|have)\b(?! an? ))",
    r"\b(?:mustnt|must not|not to be|no intention|decided against)\b|\bdont want (?:my|the) .*ed$",
    _CHINESE_PROHIBITION,
)
_CONDITION = _compile_alternatives(
    r"\b(?:if(?! (?:you|u) (?:c[ao]|would|dont mind)| possible| thats (?:ok|poss))|unless|suppos(?:e|ing)|assuming|provided|whether|in case"
    r"|(?:once|when|after|until) (?:i|we)|ill .* (?:once|when|after|as soon as)|hypothetically|(?:one more|another|again) (?:.* )?and i|and (?:ill|im \w+ing)|or (?:i.?m|i.?ll|i will))\b",
    r"^(?:should|were|say|imagine|once) (?:i|we|the|that|my|it|\w+ (?:is|has|\w+s))\b",
    r"如果|要是|假如|假设|万一|若是|的话|不然|否则|再.{1,8}我可?就|^等.{2,}再|哪天.*再|要不要",
)
_UNDECIDED = _compile_alternatives(
    r"\b(?:might|maybe|may(?! (?:i|we|\d+)\b)(?= \w)|perhaps|probably|possibly|(?:think|thinking|thought) (?:about|of)|considering|debating|toying"
    r"|torn|tempted|not sure|unsure|undecided|(?:cant|havent) decided?|wondering(?! if (?:you|u|i could))|should i|some ?day|one day|at some point|eventually)\b",
    r"^(?:then )?(?:id|i would)(?! (?:like|love|be|rather|prefer|appreciate))\b",
    r"可能|也许|或许|说不定|没准|估计|大概|恐怕|考虑|犹豫|纠结|琢磨|没想好|没决定|再说|改天|回头再|到时候|以后再(?!也)|哪天",
)
_REQUEST = _compile_alternatives(
    r"\b(?:(?:can|could|would|will) (?:you|u|ya)|please|pls|plz|kindly|go ahead|would it be possible|help me|let me|lets"
    r"|(?:i|we) (?:want|need|wanna|would like)|id like|(?:can|could|may) (?:i|we) (?:get|have))\b",
    # With a specific record or date.
    r"^(?:can|could|may) (?:i|we) (?!still|even)(?=.*\d)",
    r"帮我|帮忙|替我|麻烦(?!你了)|劳[驾烦]|(?<![申邀])请(?![问假个病事年的了客好])|给我|能(?:不能)?[把帮]|我要|我想(?!问|知道)|我需要",
)
# These patterns request an explanation, even inside a request phrase.
_INQUIRY = _compile_alternatives(
    r"^(?:how|what|when|where|why|who) (?!about)|^谁",
    r"\b(?:tell me|explain|know|understand|ask|curious|check) (?:\w+ )?(?:what|how|why|when|whether|about)\b",
    r"\b(?:do|does|will|would) (?:i|we) (?:need|have to)\b",
    r"请问|问一?下.*[吗么]|想(?:问|知道|了解)|咨询",
)
_QUESTION = _compile_alternatives(
    r"^(?:(?:so|and|hi|hey|also|ok|btw|to|for|by|in|on|at) )?(?:what|whats|how|hows|why|when|where|wheres|who|whos|which)\b",
    r"^(?:is|are|does|did|do (?!not|it|this|that|me|a\b|the|my)\w+|was|were|has|have i|am i|will|would (?!like)|can|could)\b",
    r"^any \w+ (?:for|on|to)|\b(?:rules|difference|(?:ation|return|refund) policy)\b|\?$",
    rf"[吗么嘛呢不没]$(?<!了没)|([{HAN}])[不没]\1|怎么|怎样|如何|为什么|为啥|什么|啥|咋|多[久少长大]|(?<![这那前好])几[天次回个点年]?(?:$|[能会才要前])|[哪谁]|是否|有没有|区别|政策|规则|规定|(?<!^)还是(?!算)",
)
_PAST_BEFORE = _compile_alternatives(
    r"\b(?:i|we|they|he|she|someone)(?: have|ve| had| just) $|\b(?:ive|they|he|she|someone) $",
    r"(?:周.|上个月|早)就|早$|已经?|被|听说|(?:上[周次回]|去年|年初|昨天|前天|之前|那会儿)(?!.*[的那])|谁|老是|总是|一直",
    r"(?:[他她们爸妈弟哥姐妹子人事]|老[公婆])[把就都]",
)
_PAST_AFTER = _compile_alternatives(r"^.{0,4}(?:过[了啦一两几]|过$|错了|完了|好了$)")
_PAST_EVENT = _compile_alternatives(
    r"\b(?:already|keeps? (?:getting|being)|ago|myself (?:earlier|yesterday|this morning))\b",
    r"\b(?:was|were) (?:so |really |such )?\w+$|^(?:i |we )?(?:\w+[^e]ed|sent|paid|bought|made|took) (?:the|my|it|that|a|to|\d)",
    r"^(?:i|we|my \w+) (?!want|need|would|am|have)\w+ (?!.*(?:\bi|\bto) ).*\b(?:earlier|yesterday|last (?:night|week|month|year))\b",
    r"已经.*了|自己.*[过了]|听说",
)
# As in "get me signed out".
_DESIRE = re.compile(r"\b(?:want|need|needs|like|get|have (?:it|my|the|this|that)|be)\b")


def fold_text(text: str) -> str:
    """Return `text` in lower-case NFKC form, without apostrophes."""
    return re.sub("['’]", "", unicodedata.normalize("NFKC", text).lower())


def split_clauses(text: str) -> list[str]:
    return [clause.strip() for clause in _CLAUSE_BREAK.split(text) if clause and clause.strip()]


def has_negation(text: str) -> bool:
    return bool(_NEGATION.search(text))


def has_request(text: str) -> bool:
    return bool(_REQUEST.search(text))


def has_conditional_clause(text: str) -> bool:
    """Return whether any clause of `text` has a condition, which applies to the entire sentence."""
    return any(_CONDITION.search(clause) for clause in (text, *split_clauses(text)))


def get_clause_mood(clause: str) -> Mood | None:
    """Return the mood of a `clause` without a known action word, or None for a request."""
    return "negated" if _PROHIBITION.search(clause) else _classify_clause_form(clause)


def get_mention_mood(clause: str, start: int, end: int, *, is_past_form: bool) -> Mood | None:
    """Return the mood of the action word at `clause[start:end]`, or None for a request."""
    prefix = clause[:start]
    suffix = clause[end:]
    if prefix[-2:] == f"{clause[start]}不":  # As in 删不删.
        return "question"
    is_negated = _NEGATION_BEFORE.search(prefix[-MAX_NEGATION_DISTANCE:]) or _NEGATION_AFTER.search(
        suffix
    )
    if is_negated and not (
        _SUFFICIENCY.match(suffix) and not re.search(f"(?:{_CHINESE_PROHIBITION})$", prefix)
    ):
        return "negated"
    if is_past_form and _NEGATED_DESIRE.search(prefix):
        return "negated"
    clause_mood = _classify_clause_form(clause)
    if clause_mood:
        return clause_mood
    if is_past_form:
        return None if _DESIRE.search(prefix) else "past"
    is_past_event = _PAST_BEFORE.search(prefix) or _PAST_AFTER.search(suffix)
    return "past" if is_past_event and not has_request(clause) else None


def _classify_clause_form(clause: str) -> Mood | None:
    """Return the mood from the form of `clause`. A request phrase overrides a question form."""
    if _INQUIRY.search(clause):
        return "question"
    if _UNDECIDED.search(clause):
        return "hypothetical"
    if _REQUEST.search(clause):
        return None
    return (
        "question" if _QUESTION.search(clause) else "past" if _PAST_EVENT.search(clause) else None
    )
