"""Lint warnings for manifests that are valid but hard for a model to use."""

import msgspec
import pytest

from registry_svc.admission.lint_warnings import find_warnings
from skillway.manifest.model import Manifest
from tests.support.stack import make_input_schema, make_manifest

VALID_DESCRIPTION = "Look up one order; returns its status."


def collect_warning_messages(description=VALID_DESCRIPTION, **fields):
    document = make_manifest("order.get", description=description, **fields)
    return [str(warning) for warning in find_warnings(msgspec.convert(document, Manifest))]


def make_input_fields(name, **schema):
    return {"inputSchema": make_input_schema(name, **{name: schema})}


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        (make_input_fields("orderId", type="string"), "orderId is an identifier with no format"),
        (make_input_fields("user_id", type="string"), "user_id identifies the user"),
        (make_input_fields("unitPrice", type="number"), "unitPrice is money as a float"),
        (
            {"outputSchema": make_input_schema(total={"type": "number"})},
            "total is money as a float",
        ),
        (
            make_input_fields("created_at", type="integer"),
            "created_at is a time that is not RFC 3339",
        ),
        (
            make_input_fields("f", properties={"date": {"type": "string"}}),
            "f.properties.date is a time",
        ),
        (
            make_input_fields("page_size", type="integer", default=50),
            "page size that defaults to 50",
        ),
        ({"description": "Gets data."}, "description is vague"),
        ({"description": "Handles various order operations."}, "description is vague"),
        ({"description": VALID_DESCRIPTION * 40}, "description exceeds 1024 characters"),
        ({"description": "Look one up; returns its status."}, "does not name its object"),
        ({"description": "One order, with a result."}, "does not name its action"),
        (
            {"inputSchema": make_input_schema(region={})},
            "does not mention its filters, such as region",
        ),
        ({"description": "Look up one of the orders."}, "does not describe its result"),
    ],
)
def test_antipattern_produces_exactly_one_warning(fields, expected):
    [message] = collect_warning_messages(**fields)
    assert expected in message


@pytest.mark.parametrize(
    "fields",
    [
        make_input_fields("orderId", type="string", pattern="^[0-9]{8}$"),
        make_input_fields("orderId", type="string", description="Such as 88120345"),
        make_input_fields("user_id", type="string") | {"bindings": {"user_id": "caller.subject"}},
        make_input_fields("price_cents", type="integer"),
        make_input_fields("created_at", type="string", format="date-time"),
        {"inputSchema": make_input_schema(limit={"type": "integer", "default": 10})},
        {"description": "按订单号查询一个订单，返回它的状态。"},
    ],
)
def test_well_formed_manifest_produces_no_warning(fields):
    assert collect_warning_messages(**fields) == []
