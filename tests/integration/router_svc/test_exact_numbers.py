"""Tests that numbers keep their exact digits from request to response."""

from decimal import Decimal
from typing import Annotated, Any

import pydantic
import pytest
from aiohttp import web

from skillway import AsyncClient, skill
from tests.support.processes import ADMIN_KEY
from tests.support.stack import make_input_schema, make_manifest, wait_until

LONG_DECIMAL = "12345678901234567.89"
NUMBERS = [
    LONG_DECIMAL,
    "19.90",
    "0.1000000000000000055511",
    "1E3",
    "0.00000001",
    "1e-400",
    "9" * 30,
]
SCHEMA = make_input_schema(amount={"type": "number"})


async def send_raw(stack, path, body=None):
    headers = {"Authorization": f"Bearer {ADMIN_KEY}"}
    method = "POST" if body else "GET"
    async with stack.http.request(
        method, stack.router.address + path, data=body, headers=headers
    ) as response:
        return await response.text()


async def call_raw(stack, name, number, options=""):
    return await send_raw(
        stack, f"/v1/call/{name}", f'{{"arguments":{{"amount":{number}}}{options}}}'
    )


@pytest.fixture
async def echo_upstream(stack, upstream):
    upstream.respond = lambda _: web.Response(
        body=upstream.requests[-1].body or b"{}", content_type="application/json"
    )
    await stack.publish(
        upstream.make_manifest("echo", "POST", inputSchema=SCHEMA, outputSchema=SCHEMA)
    )
    return upstream


@pytest.mark.parametrize("number", NUMBERS)
async def test_digits_are_preserved_in_body_result_and_replay(stack, echo_upstream, number):
    for _ in range(2):
        response_text = await call_raw(stack, "echo", number, ',"idempotency_key":"k"')
        assert f'"amount":{number},' in response_text
    assert [request.body.decode() for request in echo_upstream.requests] == [
        f'{{"amount":{number}}}'
    ]


async def test_digits_are_preserved_in_path_and_query(stack, upstream):
    schema = SCHEMA | {"required": ["amount"]}
    await stack.publish(
        upstream.make_manifest("in.query", inputSchema=schema),
        upstream.make_manifest("in.path", path="/{amount}", inputSchema=schema),
    )
    await call_raw(stack, "in.query", LONG_DECIMAL)
    await call_raw(stack, "in.path", LONG_DECIMAL)
    assert [request.target for request in upstream.requests] == [
        f"/?amount={LONG_DECIMAL}",
        f"/{LONG_DECIMAL}",
    ]


async def test_digits_are_preserved_over_mcp(stack, echo_upstream):
    params = f'{{"name":"echo","arguments":{{"amount":{LONG_DECIMAL}}}}}'
    message = f'{{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{params}}}'
    assert (await send_raw(stack, "/mcp", message)).count(LONG_DECIMAL) == 2


async def test_digits_are_preserved_in_job_and_decision_log(stack, echo_upstream):
    await call_raw(stack, "echo", LONG_DECIMAL, ',"async":true')
    job_id = (await wait_until(stack.get_decisions))[0]["job_id"]
    await stack.wait_for_job_status(job_id, "succeeded")
    assert LONG_DECIMAL in await send_raw(stack, f"/v1/jobs/{job_id}")
    assert LONG_DECIMAL in await send_raw(stack, "/v1/decisions?kind=call")


async def test_digits_are_preserved_in_mappings_and_conditions(stack, echo_upstream):
    step = {
        "id": "echo",
        "skill": "echo",
        "when": "arguments.amount > 1.5",
        "arguments": {"amount": "max([arguments.amount, `1.5`])"},
    }
    await stack.publish(make_manifest("outer", inputSchema=SCHEMA, steps=[step]))
    assert f'"amount":{LONG_DECIMAL}' in await call_raw(stack, "outer", LONG_DECIMAL)


@pytest.mark.parametrize(
    ("rule", "number", "is_valid"),
    [
        ({"maximum": 100}, "100.00000000000000000001", False),
        ({"maximum": 19.9}, "19.90", True),
        ({"enum": [19.9]}, "19.90", True),
        ({"multipleOf": 0.01}, LONG_DECIMAL, True),
        ({"multipleOf": 0.01}, LONG_DECIMAL + "1", False),
        ({"type": "integer"}, "12345678901234567.5", False),
        ({"type": "integer"}, "5.00", True),
    ],
)
async def test_validation_uses_the_exact_value(stack, upstream, rule, number, is_valid):
    await stack.publish(
        upstream.make_manifest("checked", inputSchema=make_input_schema(amount=rule))
    )
    response = await call_raw(stack, "checked", number)
    assert ("INVALID_PARAMETER" not in response) == is_valid
    assert len(upstream.requests) == is_valid


@pytest.mark.parametrize("number", ["1e999", "1e-99999999", "0." + "1" * 2000])
async def test_out_of_range_number_is_rejected(stack, echo_upstream, number):
    assert "Number out of range" in await call_raw(stack, "echo", number)


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [("19.90", "19.9", '"repeated":true'), (LONG_DECIMAL, LONG_DECIMAL[:-1] + "8", "KEY_REUSED")],
)
async def test_idempotency_check_compares_numeric_values(
    stack, echo_upstream, first, second, expected
):
    await call_raw(stack, "echo", first, ',"idempotency_key":"k"')
    assert expected in await call_raw(stack, "echo", second, ',"idempotency_key":"k"')


async def test_digits_are_preserved_in_python_skills(stack):
    @skill("untyped", version="1.0.0", effect="read")
    async def echo_untyped(amount: Any) -> dict:
        """Return the amount."""
        return {"amount": amount}

    @skill("decimal", version="1.0.0", effect="read")
    async def format_decimal(amount: Annotated[Decimal, pydantic.Field(gt=0)]) -> str:
        """Return the amount as text."""
        return str(amount)

    await stack.add_executor(echo_untyped, format_decimal)
    assert f'"amount":{LONG_DECIMAL}' in await call_raw(stack, "untyped", LONG_DECIMAL)
    assert f'"result":"{LONG_DECIMAL}"' in await call_raw(stack, "decimal", LONG_DECIMAL)


async def test_digits_are_preserved_by_client_and_cli(stack, echo_upstream):
    process = await stack.run_cli("call", "echo", f'{{"amount": {LONG_DECIMAL}}}')
    assert LONG_DECIMAL in process.stdout
    function = {"name": "echo", "arguments": f'{{"amount": {LONG_DECIMAL}}}'}
    async with AsyncClient(stack.router.address, ADMIN_KEY) as client:
        [reply] = await client.run_tools([{"id": "1", "function": function}])
    assert LONG_DECIMAL in reply["content"]


async def test_cache_key_distinguishes_number_representations(stack, upstream):
    await stack.publish(upstream.make_manifest(inputSchema=SCHEMA, policy={"cacheSeconds": 60}))
    for number in ("3.10", "3.1", "3.10"):
        await call_raw(stack, "thing.get", number)
    assert [request.target for request in upstream.requests] == ["/?amount=3.10", "/?amount=3.1"]
