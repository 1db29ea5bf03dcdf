"""Finds payment card numbers, by issuer prefix, length, digit grouping and Luhn checksum."""

import re
from collections.abc import Iterator, Sequence

from skillway.secret_detection.budget import Budget
from skillway.secret_detection.patterns import Span

MIN_DIGITS = 13
MAX_DIGITS = 19
CANDIDATE = (
    r"(?:^|[^0-9a-fA-F]|[g-zG-Z][a-fA-F]+|\b(?i:cc))[2-9](?:[ .+_-]{0,3}[0-9]){12,}"
    r"(?:$|[^0-9a-fA-F]|[a-fA-F]+[g-zG-Z])"
)
"""Matches wherever `find_cards` can find a number."""

_ISSUER = re.compile(
    r"[456]\d{12,18}|3[47]\d{13}|3[0689]\d{12,17}|35\d{14,17}|220[0-4]\d{12,15}"
    r"|(?:222[1-9]|22[3-9]\d|2[3-6]\d\d|27[01]\d|2720|8[12]\d\d|8600|9792)\d{12}|95\d{17}"
)
_DIGIT_RUN = re.compile(r"[0-9]+(?:(?: - | {1,2}|[.+_-])[0-9]+)*")
_GROUP = re.compile(r"[0-9]+")
_HEX_LETTERS = frozenset("abcdefABCDEF")
_UUID = re.compile(r"[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}")
_POSTAL_TRACKING_NUMBER = re.compile(r"9[1-5]\d\d(?: \d{4}){4}(?: \d{2,4}){0,2}")
_PRINTED_LAYOUTS = frozenset(
    (
        *((length,) for length in range(MIN_DIGITS, MAX_DIGITS + 1)),
        *((4, 4, 4, length) for length in range(1, 8)),
        *((4, 4, 4, 4, length) for length in range(1, 4)),
        *((4, 6, 4), (4, 6, 5), (4, 4, 5), (6, 13)),
    )
)
_MAX_PRINTED_GROUPS = 5
_ORDER_NUMBER_LAYOUT = (3, 7, 7)


def has_issuer_prefix(digits: str) -> bool:
    """Return whether a card network issues numbers with this prefix and length."""
    return _ISSUER.fullmatch(digits) is not None


def is_card_number(digits: str) -> bool:
    if not has_issuer_prefix(digits):
        return False
    from stdnum import luhn  # Deferred, because importing stdnum would slow start-up.

    return luhn.is_valid(digits)


def is_printed_layout(groups: Sequence[str]) -> bool:
    return tuple(map(len, groups)) in _PRINTED_LAYOUTS


def find_cards(text: str, budget: Budget) -> Iterator[Span]:
    text = _UUID.sub(lambda match: "u" * len(match[0]), text)
    for run in _DIGIT_RUN.finditer(text):
        if len(run[0]) < MIN_DIGITS or _POSTAL_TRACKING_NUMBER.fullmatch(run[0]):
            continue
        budget.consume_checks(1 + len(run[0]) // MAX_DIGITS)
        if _is_entire_run_card(text, run):
            yield run.span()
        else:
            yield from _find_printed_cards(text, list(_GROUP.finditer(text, *run.span())))


def _is_entire_run_card(text: str, run: re.Match[str]) -> bool:
    """Return whether the digit groups of `run` form one card number, in any layout."""
    groups = _GROUP.findall(run[0])
    layout = tuple(map(len, groups))
    if layout in ((4, 4, 4, 4), (4, 4, 4, 4, 3)) and run[0][0] in "3456":
        return True  # Even with a wrong checksum, since a mistyped number discloses most digits.
    if len(groups) == 1 or "." in run[0] or layout == _ORDER_NUMBER_LAYOUT:
        return False
    is_phone_number = text[run.start() - 1 : run.start()] == "+"
    return not is_phone_number and is_card_number("".join(groups))


def _find_printed_cards(text: str, groups: list[re.Match[str]]) -> Iterator[Span]:
    """Yield the card numbers in `groups` that adjoin other digits, such as an expiry date."""
    for index, first_group in enumerate(groups):
        if len(first_group[0]) not in (4, 6) and len(first_group[0]) < MIN_DIGITS:
            continue
        window = [group[0] for group in groups[index : index + _MAX_PRINTED_GROUPS]]
        for group_count in range(len(window), 0, -1):
            end = groups[index + group_count - 1].end()
            if (
                is_printed_layout(window[:group_count])
                and not _is_part_of_other_value(text, first_group.start(), end)
                and is_card_number("".join(window[:group_count]))
            ):
                yield first_group.start(), end
                break


def _is_part_of_other_value(text: str, start: int, end: int) -> bool:
    """Return whether the digits are a decimal fraction, a phone number or part of a hex string."""
    preceding_text = text[max(0, start - 12) : start]
    following_text = text[end : end + 12]
    if re.search(r"(?<![\d.])\d{1,9}\.$", preceding_text) and text[start:end].isdigit():
        return True
    if preceding_text.endswith("+") and end - start <= 15 and not preceding_text[-2:-1].isalnum():
        return True
    attached = (
        re.findall(r"[A-Za-z0-9]*$", preceding_text)[0]
        + re.findall(r"^[A-Za-z0-9]*", following_text)[0]
    )
    if attached.lower() in ("", "cc"):
        return False
    return not attached.isalpha() or _HEX_LETTERS.issuperset(attached)
