"""JSON numbers that a float would round or reformat, such as `12345678901234567.89` or `19.90`."""

import math
import sys
from decimal import ROUND_05UP, Context, Decimal
from typing import Any

import msgspec

MAX_NUMBER_CHARACTERS = 1000
MAX_EXPONENT = 1000
MAX_VALIDATED_DECIMALS = 32
MAX_VALIDATED_DIGITS = 40
"""Exact validation slows with a number's digits and exponent, and `uniqueItems` with the square of
their count. Beyond these bounds a number is validated as the nearest float."""

_FLOAT_DIGITS = 15
_STICKY_ROUNDING = Context(prec=MAX_VALIDATED_DIGITS, rounding=ROUND_05UP)
"""A number rounded in this context compares with any shorter number as the original does."""

_encode = msgspec.json.Encoder().encode


class ExactFloat(float):
    """A float that keeps its JSON text. Arithmetic and comparisons use the nearest float."""

    __slots__ = ("text",)
    text: str

    def __repr__(self) -> str:
        return self.text

    @property
    def is_rounded(self) -> bool:
        """Whether `text` has digits that the float lacks. `%.17g` of a float has none."""
        if len(self.text) <= _FLOAT_DIGITS and abs(self) >= sys.float_info.min:
            return False
        return Decimal(self.text) not in (Decimal(float.__repr__(self)), Decimal(f"{self:.17g}"))


ExactFloat.__name__ = "float"  # JMESPath's functions check the name of an argument's class.


def parse_exact(text: str) -> float:
    """Parse `text` as an ExactFloat, or as a float if that encodes to `text` again.

    This is a `float_hook` for msgspec.
    """
    value = float(text)
    if _encode(value).decode() == text:
        return value
    exponent = text.lower().partition("e")[2]
    if (
        len(text) > MAX_NUMBER_CHARACTERS
        or math.isinf(value)
        or abs(int(exponent or 0)) > MAX_EXPONENT
    ):
        raise msgspec.ValidationError("Number out of range")
    exact = ExactFloat(value)
    exact.text = text
    return exact


def parse_lossless(text: str) -> float:
    """Parse `text` as a float, or as an ExactFloat if a float would round it.

    This is the `float_hook` for values that reach user code.
    """
    value = parse_exact(text)
    return value if isinstance(value, ExactFloat) and value.is_rounded else float(value)


def encode_exact(value: object) -> msgspec.Raw:
    """Encode the ExactFloat `value` as its original text. This is an `enc_hook` for msgspec."""
    if isinstance(value, ExactFloat):
        return msgspec.Raw(value.text)
    raise TypeError(f"JSON cannot represent a {type(value).__name__}")


def convert_to_floats(value: Any) -> Any:
    """Return the JSON data `value` with a plain float for each ExactFloat."""
    return msgspec.to_builtins(value, enc_hook=float)


def convert_to_normalized(value: Any) -> Any:
    """Return `value` with an ExactFloat only for the numbers that a float would round."""
    encoded = msgspec.json.encode(value, enc_hook=encode_exact)
    return msgspec.json.Decoder(float_hook=parse_lossless).decode(encoded)


def convert_for_validation(value: Any) -> Any:
    """Return `value` with a Decimal for each number that a float would round, within bounds."""
    decimal_count = 0

    def convert_number(number: ExactFloat) -> float | Decimal:
        nonlocal decimal_count
        is_in_range = 10.0**-MAX_VALIDATED_DIGITS < abs(number) < 10.0**MAX_VALIDATED_DIGITS
        if decimal_count < MAX_VALIDATED_DECIMALS and is_in_range and number.is_rounded:
            decimal_count += 1
            return _STICKY_ROUNDING.create_decimal(number.text)
        return float(number)

    return msgspec.to_builtins(value, enc_hook=convert_number, builtin_types=[Decimal])
