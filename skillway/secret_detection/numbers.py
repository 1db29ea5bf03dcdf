"""Detects identifiers that are JSON numbers, or arrays of digit groups."""

import re
from collections.abc import Sequence
from decimal import Decimal

from skillway.secret_detection import cards

MAX_EXACT_FLOAT = 2**53
_BOUNDED_NUMBER = re.compile(r"-?\d{1,19}(?:\.\d+)?(?:[eE][+-]?\d{1,3})?")
NUMBER_CANDIDATES = (
    r"(?:^|[:,\[])-?[0-9.]+[eE]\+?[0-9]",
    r'\["?[2-9]\d{3}"?,"?\d+"?,"?\d|\["?\d{3}"?,"?\d\d"?,"?\d{4}"?\]|\[(?:"?\d"?,){12}',
)
"""These match the JSON of each number or array that no pattern for text matches."""


def get_integer_digits(literal: str) -> str:
    """Return the digits of a JSON number that is an integer of a card's length, or else ""."""
    if not _BOUNDED_NUMBER.fullmatch(literal):
        return ""
    number = Decimal(literal).copy_abs()
    has_card_length = cards.MIN_DIGITS <= number.adjusted() + 1 <= cards.MAX_DIGITS
    return str(int(number)) if has_card_length and number == int(number) else ""


def is_rounded_card(digits: str) -> bool:
    """Return whether `digits` may be a card number whose last digits a float has rounded."""
    is_round_number = len(digits.rstrip("0")) < cards.MIN_DIGITS
    return cards.has_issuer_prefix(digits) and int(digits) > MAX_EXACT_FLOAT and not is_round_number


def is_split_identifier(items: Sequence[object]) -> bool:
    """Return whether `items` are the digit groups of a card number or an SSN."""
    if not 3 <= len(items) <= cards.MAX_DIGITS:
        return False
    groups = [str(item) for item in items if isinstance(item, str | int)]
    if len(groups) < len(items) or not all(group.isascii() and group.isdigit() for group in groups):
        return False
    layout = tuple(map(len, groups))
    if layout == (3, 2, 4):
        return all(isinstance(item, str) for item in items)
    if len(groups) == 4 and layout[0] == 4 and cards.is_card_number(_pad_groups(groups)):
        return True
    has_layout = cards.is_printed_layout(groups) or max(layout) == 1
    return has_layout and cards.is_card_number("".join(groups))


def _pad_groups(groups: list[str]) -> str:
    """Restore the leading zeros that a group loses as an integer."""
    return "".join(group.zfill(4) for group in groups)
