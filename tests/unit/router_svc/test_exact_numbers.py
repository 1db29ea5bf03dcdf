"""Tests that the codecs and mappings preserve a number's exact digits."""

from decimal import Decimal
from typing import Any

import msgspec
import pydantic

from skillway import json_codec, skill, testing
from skillway.json_numbers import MAX_VALIDATED_DECIMALS, convert_for_validation
from skillway.manifest import mappings
from skillway.sdk.codecs import decode_value

LONG_DECIMAL = "12345678901234567.89"


def test_validation_converts_bounded_count_of_decimals():
    numbers = json_codec.decode_exact(
        f"[19.90, 1e-1000, {', '.join([LONG_DECIMAL] * 100)}]".encode()
    )
    converted = convert_for_validation(numbers)
    assert [type(number) for number in converted[:3]] == [float, float, Decimal]
    assert sum(isinstance(number, Decimal) for number in converted) == MAX_VALIDATED_DECIMALS


def test_17_digit_double_decodes_to_float():
    assert type(decode_value(b"0.10000000000000001")) is float


def test_pydantic_arguments_preserve_type_and_digits():
    class Payment(pydantic.BaseModel):
        amount: Decimal
        details: dict[str, Any]

    @skill("pay", version="1.0.0", effect="read")
    def get_payment_numbers(payment: Payment) -> dict:
        """Return the payment's numbers."""
        return {"amount": str(payment.amount), "fee": payment.details["fee"]}

    number = msgspec.Raw(LONG_DECIMAL)
    result = testing.call(
        get_payment_numbers, {"payment": {"amount": number, "details": {"fee": number}}}
    )
    assert (
        json_codec.encode(result).decode() == f'{{"amount":"{LONG_DECIMAL}","fee":{LONG_DECIMAL}}}'
    )


def test_to_string_preserves_digits():
    assert (
        mappings.evaluate_mapping("to_string(@)", json_codec.decode_exact(LONG_DECIMAL.encode()))
        == LONG_DECIMAL
    )
