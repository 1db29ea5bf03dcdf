"""Finds numbers in digits, English words and Chinese numerals, and converts them."""

import re
from decimal import Decimal

from text_to_num import text2num

from router_svc.routing.language.lexicon import CURRENCIES, MEASURE_WORDS, UNITS

DIGITS = r"-?(?:\d{1,3}(?:,\d{3}){1,10}|\d{1,100})(?:\.\d{1,100})?"
CHINESE_NUMERAL = "[零〇一二两三四五六七八九十百千万亿]"

_WORD = (
    "(?:zero|one|two|three|four|five|six|seven|eight|nine|ten|eleven|twelve|hundred|thousand"
    "|million|(?:thir|four|fif|six|seven|eigh|nine)teen|(?:twen|thir|for|fif|six|seven|eigh|nine)ty)"
)
_CHINESE_UNIT = "|".join(
    unit for unit in sorted({*MEASURE_WORDS, *UNITS, *CURRENCIES, *"箱盒瓶包套"}) if unit > "\u3400"
)
PATTERN = (
    rf"\b{_WORD}(?:(?:[ -]|(?<=hundred) and |(?<=thousand) and ){_WORD}){{0,12}}\b(?!-)"
    rf"|\d{{1,12}}(?:\.\d{{1,8}})?[万千亿]|{CHINESE_NUMERAL}{{1,20}}(?={_CHINESE_UNIT})"
)
"""Matches a number that is not written in digits alone."""

_DIGITS = re.compile(DIGITS)


def parse_number(text: str) -> Decimal | None:
    """Return the number that all of `text` spells, or None."""
    if _DIGITS.fullmatch(text):
        return Decimal(text.replace(",", ""))
    try:
        if text.isascii():
            return Decimal(text2num(text.lower(), "en")) if text[:1].isalpha() else None
        import cn2an  # The import takes 0.3 s, and only Chinese numerals need it.

        return Decimal(str(cn2an.cn2an(text, "smart")))
    except ValueError, KeyError, ArithmeticError:
        return None
