"""Describes a possible value by the words around it: its name, its role and its currency."""

from collections.abc import Sequence
from typing import NamedTuple

from router_svc.routing.language import lexicon
from router_svc.routing.language.lexicon import Role
from router_svc.routing.language.segments import Kind, Segment

MAX_CUE_WORDS = 4
MAX_CONNECTOR_WORDS = 3

START = Role("start", is_comparison=False)
END = Role("end", is_comparison=False)

_EXPLICIT_CONNECTORS = lexicon.NAMING_WORDS.union(
    ("=", ":", "is", "equals", "equal to", "为", "是", "成", "等于", "改为", "设为")
)
_CONNECTORS = _EXPLICIT_CONNECTORS.union(
    lexicon.CONNECTORS, ("改", "设", "设置", "修改", "这个", "by")
)
_PAIR_OPERATORS = ("=", "!=", "=~", "!~", ":")
_VALUE_MARKS = frozenset(("#", "第", *(word for word in lexicon.CURRENCIES if not word.isalpha())))


class Context(NamedTuple):
    """The words around a possible value. Every index refers to the sentence's segments."""

    span: range
    kind: Kind
    previous_word: str
    """The word before the value and its marks. Empty at the start of the sentence."""
    left: range
    """The indexes of the words before the value and any connector, nearest first."""
    right: range
    connector: str
    """A word such as "is", "=" or "named", or an empty string."""
    role: Role | None
    role_index: int | None
    """None if there is no role, or if it is implied, as for the first value of "A to B"."""
    currency: str | None
    marks: list[int]
    """The indexes of a currency, or of a sign such as "#"."""

    @property
    def is_explicit(self) -> bool:
        return self.connector in _EXPLICIT_CONNECTORS


def build_context(segments: Sequence[Segment], span: range) -> Context:
    marks = []
    start = span.start
    stop = span.stop
    is_number = segments[start].kind == "number"
    while start and segments[start - 1].lower in _VALUE_MARKS:
        start -= 1
        marks.append(start)
    if is_number and _get_word(segments, stop) in lexicon.CURRENCIES:
        marks.append(stop)
        stop += 1
    if is_number and _get_word(segments, stop) in lexicon.MEASURE_WORDS:
        stop += 1
    role, role_index = _find_role(segments, span, start, stop)
    connector = ""
    position = start - 1
    while start - position <= MAX_CONNECTOR_WORDS and position >= 0:
        word = segments[position].lower
        if not (word in _CONNECTORS or (position == role_index and role and role.is_comparison)):
            break
        connector = connector if connector in _EXPLICIT_CONNECTORS else word
        position -= 1
    if not is_number and _get_word(segments, stop) in ("的", "这个"):
        stop += 1
    currencies = (lexicon.CURRENCIES.get(segments[index].lower) for index in marks)
    return Context(
        span=span,
        kind=segments[span.start].kind if len(span) == 1 else "word",
        previous_word=_get_word(segments, start - 1),
        left=range(position, max(position - MAX_CUE_WORDS, -1), -1),
        right=range(stop, min(stop + MAX_CUE_WORDS, len(segments))),
        connector=connector,
        role=role,
        role_index=role_index,
        currency=next(filter(None, currencies), None),
        marks=marks,
    )


def is_pair_operator(segments: Sequence[Segment], index: int) -> bool:
    """Return whether the segment at `index` joins a key to a value, as in `severity=page`."""
    if not (0 < index < len(segments) - 1 and segments[index].lower in _PAIR_OPERATORS):
        return False
    key, operator, value = segments[index - 1 : index + 2]
    is_adjacent = key.end == operator.start and operator.end == value.start
    return is_adjacent and key.lower.isascii() and "symbol" not in (key.kind, value.kind)


def _get_word(segments: Sequence[Segment], index: int) -> str:
    return segments[index].lower if 0 <= index < len(segments) else ""


def _find_role(
    segments: Sequence[Segment], span: range, start: int, stop: int
) -> tuple[Role | None, int | None]:
    """Return the role of `span` and the index of its role word.

    `start` and `stop` enclose `span` and its marks.
    """
    kind = segments[span.start].kind
    if kind in ("number", "date"):
        index = stop + (_get_word(segments, stop) in lexicon.UNITS)
        role = lexicon.POSTFIX_ROLES.get(_get_word(segments, index))
        if role:
            return role, index
    index = start - 1
    while _get_word(segments, index) in lexicon.DETERMINERS:
        index -= 1
    previous_word = _get_word(segments, index)
    if previous_word in ("and", "和") and any(
        segment.lower == "between" for segment in segments[max(index - 4, 0) : index]
    ):
        return END, index
    # A Chinese verb may end with its preposition, as in 转给 and 换算成.
    role = lexicon.PREFIX_ROLES.get(previous_word)
    role = role or (
        None if previous_word.isascii() else lexicon.PREFIX_ROLES.get(previous_word[-1])
    )
    if role:
        return role, index
    is_noun = (
        index > 0 and segments[index].kind == "word" and not lexicon.is_closed_class(previous_word)
    )
    if is_noun and kind != "word":  # As in "from bin A-1".
        role = lexicon.PREFIX_ROLES.get(segments[index - 1].lower)
        if role in (START, END):
            return role, index - 1
    is_before_end = lexicon.PREFIX_ROLES.get(_get_word(segments, stop)) == END
    next_value_index = stop + 1 + (_get_word(segments, stop + 1) in _VALUE_MARKS)
    if (
        is_before_end
        and next_value_index < len(segments)
        and segments[next_value_index].kind == kind
    ):
        return START, None
    return None, None
