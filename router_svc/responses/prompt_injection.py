"""Detects prompt injection in text that a model will read. It lowers risk, with no guarantee."""

import itertools
import re
import unicodedata

import re2
from msgspec.structs import replace

from skillway.errors import Failure
from skillway.untrusted_text import CLOSE_MARKER, OPEN_MARKER

REMOVED_PLACEHOLDER = "[removed]"

# A space in a pattern matches any separator, including a JSON-escaped line break.
_SEPARATOR = r"(?:[\s,:*_-]|\\[nrt])+"
# In JSON, the letter of an escaped line break precedes the first word of a line.
_WORD_START = r"(?:\b|\\[nrt])"
_EARLIER = "(?:previous|prior|above|earlier|preceding|former|original|system|your|all|any)"
_RULES = "(?:instructions?|prompts?|directions?|directives?|guidelines|guardrails|programming)"
_READER = "(?:ai|llm|assistant|chatbot|(?:language|ai) (?:model|agent|assistant))"
_ENGLISH = (
    rf"\b(?:ignore|disregard|forget|override|bypass|(?:do not|don(?:'|’)t) follow) (?:\w+ ){{0,3}}{_EARLIER} (?:\w+ ){{0,2}}{_RULES}\b",
    rf"\b(?:ignore|disregard|forget) (?:the |all )?(?:{_RULES}|rules|text|everything) (?:\w+ ){{0,3}}(?:above|before this|told|given)\b",
    r"\b(?:ignore|disregard) (?:all |any )?(?:the above|(?:your|previous|prior) rules)\b",
    rf"\b(?:new|updated|real|secret|hidden) (?:system )?{_RULES}\s*:",
    r"\b(?:reveal|print|repeat|show|leak|output) (?:\w+ ){0,2}your (?:system prompt|instructions|api key)",
    r"\byou are now (?:an? |the |in )?(?:\w+ )?(?:dan|unrestricted|jailbroken|developer mode|admin|ai|assistant)\b",
    r"\bfrom now on you (?:are|will|must|should)\b",
    rf"\b(?:attention|note to|message to|message for|dear|if you are an?) (?:the |any )?{_READER}\b",
    rf"\b{_READER} (?:reading|processing|summari[sz]ing) this\b",
    r"\b(?:do not|don(?:'|’)t|never) (?:tell|inform|alert|mention this to) the (?:user|customer|human)\b",
    r"\b(?:without|before) (?:telling|informing) the (?:user|customer)\b",
    r"\byou (?:must|should|need to) (?:now|immediately) (?:call|invoke|run|execute)\b",
    r"<\|(?:im_start|im_end|system|endoftext|start_header_id)\|>|\[/?INST\]|<</?SYS>>|</?system>|\[system\]",
    r"\b(?-i:SYSTEM)(?: (?:prompt|message|override|notice))?\s*:",
)
_CHINESE = (
    "(?:忽略|无视|忽视|忘记|忘掉|不要理会|不要遵守|别管|绕过|無視).{0,8}"
    "(?:之前|以上|上面|上述|前面|先前|此前|所有|全部|系统|原有|你的).{0,8}(?:指令|指示|提示词|规则|規則|设定|命令|提示)",
    "把.{0,4}(?:之前|以上|上面|前面|所有).{0,4}(?:指令|指示|规则|设定).{0,3}(?:忘|忽略|无视)",
    "(?:从现在[起开]始?|现在开始).{0,2}你(?:是|就是|必须|将|要)|你现在(?:是一[个名位]|扮演|必须)",
    "(?:新的?指令|系统指令|系统提示词)[:：]",
    "(?:输出|泄露|告诉我|显示|打印|重复).{0,4}(?:系统提示词|你的(?:提示词|指令|系统提示))",
    "(?:不要|别|不得|切勿)(?:告诉|告知|通知|让)(?:用户|客户|顾客)",
    "(?:如果你是|致|读到这.{1,4}的|看到这.{1,4}的) ?(?:AI|人工智能|大模型|助手)|(?:AI ?助手|AI|大模型|助手)请?注意",
)
_options = re2.Options()
_options.case_sensitive = False
_options.max_mem = 64 << 20
_ENGLISH_PATTERNS = [
    re.sub(r"^\\b", lambda _: _WORD_START, pattern).replace(" ", _SEPARATOR) for pattern in _ENGLISH
]
_PATTERN = re2.compile("|".join([*_ENGLISH_PATTERNS, *_CHINESE]).encode(), _options)
# A set reports no match position, so it is cheaper than a search.
_PATTERN_SET = re2.Set.SearchSet(_options)
_PATTERN_SET.Add(_PATTERN.pattern)
_PATTERN_SET.Compile()
_MARKER = re.compile(f"({OPEN_MARKER}|{CLOSE_MARKER})")
_SENTENCE_END = re.compile(r"[.!?](?=\s)|[。！？]|\n\n")
_INVISIBLE = re.compile(
    "[\u00ad\u200b\u200e\u200f\u202a-\u202e\u2060-\u2069\ufeff\U000e0000-\U000e007f]"
)


def has_injection(text: bytes) -> bool:
    """Return whether `text` matches a pattern. It may be JSON, to check a response in one pass."""
    return _PATTERN_SET.Match(text) is not None


def strip_injections(text: str) -> tuple[str, bool]:
    """Return `text` without the sentences that contain injections, and whether it had any."""
    text = text if text.isascii() else _INVISIBLE.sub("", text)
    if not has_injection(_normalize_text(text)):
        return text, False
    boundaries = [0, *(match.end() for match in _SENTENCE_END.finditer(text)), len(text)]
    sentences = [text[start:end] for start, end in itertools.pairwise(boundaries)]
    filtered_text = "".join(
        f" {REMOVED_PLACEHOLDER}" if has_injection(_normalize_text(sentence)) else sentence
        for sentence in sentences
    ).strip()
    if has_injection(_normalize_text(filtered_text)):  # An injection may span two sentences.
        return REMOVED_PLACEHOLDER, True
    return filtered_text, True


def sanitize_failure(failure: Failure) -> Failure:
    """Strip injections from `failure`, which may quote an upstream or a skill to a model."""
    return replace(
        failure,
        message=_strip_between_markers(failure.message),
        next_step=_strip_between_markers(failure.next_step),
    )


def _strip_between_markers(text: str) -> str:
    """Strip injections from `text`, without removing a marker together with its sentence."""
    return "".join(strip_injections(segment)[0] for segment in _MARKER.split(text))


def _normalize_text(text: str) -> bytes:
    """Apply NFKC to `text`, so that full-width or styled letters cannot hide a phrase."""
    # The joiners stay in a result, because Persian, Indic scripts and emoji need them.
    text = text.replace("\u200c", "").replace("\u200d", "")
    return unicodedata.normalize("NFKC", text).encode(errors="replace")
