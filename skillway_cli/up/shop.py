"""Runs the example shop on a local stack, and sends it the demo's sentences."""

import shlex
import sys
import tempfile
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from typing import NamedTuple

import msgspec

import skillway_shop
from skillway import AsyncClient, Routed
from skillway.clients.settings import ClientFile
from skillway_cli.output import print_text
from skillway_cli.up.stack import StackConfig, run_stack
from skillway_common.server.addresses import LOOPBACK
from skillway_common.server.http import serve_http
from skillway_shop import orders, parcels

SENTENCES = (
    "Where has order 88120345 got to?",
    "订单88120345到哪了",
    "How much money is left in my account?",
    "我还有什么优惠券能用",
    "Give me an overview of my balance and coupons",
    "Prepare a statement of all my orders",
    "Please don't cancel order 88120346",
    "Please cancel my order",
    "Return order 88120344 because the shoes are too small",
    "What will the weather be like on Mars?",
)
CLARIFICATION_REPLY = "It's 88120346"
"""The reply for the only sentence in `SENTENCES` that lacks an argument."""


class Shop(NamedTuple):
    client: ClientFile
    data_dir: Path


@asynccontextmanager
async def run_shop(data_dir: Path | None, port: int, keywords_only: bool) -> AsyncIterator[Shop]:
    async with AsyncExitStack() as stack:
        temp_directory = Path(
            stack.enter_context(tempfile.TemporaryDirectory(prefix="skillway-demo-"))
        )
        orders_url = await stack.enter_async_context(serve_http(orders.create_app(), LOOPBACK, 0))
        parcels_url = await stack.enter_async_context(serve_http(parcels.create_app(), LOOPBACK, 0))
        config_file = temp_directory / "router.json"
        config_file.write_bytes(
            msgspec.json.encode({"upstreams": {"orders": {"baseUrl": orders_url}}})
        )
        stack_config = StackConfig(
            data_dir=data_dir or temp_directory,
            port=port,
            modules=["skillway_shop.skills"],
            manifests=[str(skillway_shop.MANIFESTS)],
            environment={
                "SHOP_ORDERS_URL": orders_url,
                "SHOP_PARCELS_URL": parcels_url,
                "SKILLWAY_CONFIG": str(config_file),
                "SKILLWAY_KEYWORDS_ONLY": str(keywords_only),
                # The demo must not write to stores that the inherited environment configures.
                "SKILLWAY_ETCD": "",
                "SKILLWAY_REDIS": "",
                "SKILLWAY_CLICKHOUSE": "",
            },
        )
        yield Shop(await stack.enter_async_context(run_stack(stack_config)), stack_config.data_dir)


async def run_demo_requests(shop: Shop) -> bool:
    """Route `SENTENCES`, print each response, and return whether to keep serving."""
    url = f"{shop.client.router}/v1/route"
    key = shop.client.api_key
    async with AsyncClient(shop.client.router, key, subject="demo-customer") as client:
        for sentence in SENTENCES:
            print_text(f"\n> {sentence}")
            response = await client.route(sentence, conversation_id="tour")
            await _print_response(client, response)
            if response.missing:
                print_text(f"> {CLARIFICATION_REPLY}")
                response = await client.route(
                    CLARIFICATION_REPLY, resume=response.resume, conversation_id="tour"
                )
                await _print_response(client, response)
            if response.outcome == "confirm":
                print_text("> (the customer says yes)")
                await _print_response(
                    client, await client.confirm(response, conversation_id="tour")
                )
    if not sys.stdout.isatty():
        return False
    print_text(
        "\nThe shop is still running; Ctrl-C stops it. Try this in another terminal:\n\n"
        f"curl -s {url} -H 'Authorization: Bearer {key}' -d '{{\"text\": \"{SENTENCES[0]}\"}}'\n\n"
        f"The console is at {shop.client.console}; sign in with the same key.\n"
        f"For the other commands, first: export SKILLWAY_DATA_DIR={shlex.quote(str(shop.data_dir))}"
    )
    return True


async def _print_response(client: AsyncClient, response: Routed) -> None:
    if response.skill is None:
        return print_text(f"  {response.outcome}: {response.next_step}")
    print_text(f"  {response.outcome} {response.skill} {_format_json(response.arguments)}")
    result = response.result
    if result is None:
        return print_text(f"  {response.question or response.next_step}")
    if response.job_id:
        print_text(f"  job {response.job_id}")
        result = await client.wait(
            response.job_id, on_progress=lambda progress: print_text(f"  {progress}")
        )
    del result["_gateway"]
    return print_text(f"  {_format_json(result)}")


def _format_json(value: object) -> str:
    return msgspec.json.format(msgspec.json.encode(value), indent=0).decode()
