"""The shop's skills that need code: one joins two services, and one is a job."""

import asyncio
import os
from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Annotated
from urllib.parse import quote

import aiohttp
from msgspec import Meta, convert

from skillway import Context, NotAnswerable, resource, skill

OrderId = Annotated[str, Meta(pattern="^[0-9]{8}$", description="The 8-digit order number")]
DELAY_PER_ORDER_SECONDS = 0.3
"""Simulates the latency of a real report."""


@dataclass
class Tracking:
    status: str
    last_seen: str
    days_to_go: int


@dataclass
class Order:
    order_id: str
    item: str
    status: str
    tracking: Tracking | None


@dataclass
class Statement:
    spent_cents: int
    orders: list[Order]


@resource
async def http_session() -> AsyncIterator[aiohttp.ClientSession]:
    async with aiohttp.ClientSession() as session:
        yield session


@skill(
    "order.query",
    version="1.0.1",
    effect="read",
    owner="orders-team",
    auth_scope="shop.order.read",
    keywords=["order", "parcel", "tracking", "delivery", "订单", "快递", "物流"],
    examples=[
        "where is my parcel",
        {"text": "what is the status of order 88120001", "arguments": {"order_id": "88120001"}},
        "has my order been sent out",
        "when should my delivery get here",
        "track the package for me",
        "我的包裹到哪里了",
        {"text": "帮我看看订单88120001的状态", "arguments": {"order_id": "88120001"}},
        "这单发货了没有",
        "快递还要几天能到",
        "查物流",
    ],
)
async def query_order(ctx: Context, order_id: OrderId) -> Order | NotAnswerable:
    """Look up the customer's order; returns its status and tracking. 查询订单状态和物流。"""
    async with http_session.value.get(
        f"{_build_orders_url(ctx)}/{order_id}", headers=ctx.trace_headers
    ) as response:
        if response.status == 404:
            return NotAnswerable("There is no such order. Ask the user to check the number.")
        response.raise_for_status()
        order = await response.json()
    tracking = None
    if order["parcel_id"]:
        parcel_url = f"{os.environ['SHOP_PARCELS_URL']}/parcels/{order['parcel_id']}"
        async with http_session.value.get(
            parcel_url, headers=ctx.trace_headers, raise_for_status=True
        ) as response:
            tracking = Tracking(**await response.json())
    return Order(order_id, order["item"], order["status"], tracking)


@skill(
    "account.statement",
    version="1.0.0",
    effect="read",
    auth_scope="shop.order.read",
    owner="accounts-team",
    policy={"async": True, "costLevel": "high"},
    keywords=["statement", "report", "history", "对账单", "消费记录"],
    examples=[
        "make a statement of everything I have bought",
        "I need a report of all my purchases",
        "how much have I spent here in total",
        "给我出一份对账单",
        "统计一下我一共花了多少钱",
    ],
)
async def make_statement(ctx: Context) -> Statement:
    """Make a statement of the customer's orders; returns them and the total. 生成对账单。"""
    async with http_session.value.get(
        _build_orders_url(ctx), headers=ctx.trace_headers, raise_for_status=True
    ) as response:
        order_records = await response.json()
    orders = []
    for index, record in enumerate(order_records):
        ctx.progress(100 * index / len(order_records), f"Reading order {record['order_id']}")
        await asyncio.sleep(DELAY_PER_ORDER_SECONDS)
        result = await ctx.call("order.query", {"order_id": record["order_id"]})
        orders.append(convert(result, Order))
    spent_cents = sum(
        record["total_cents"] for record in order_records if record["status"] != "cancelled"
    )
    return Statement(spent_cents, orders)


def _build_orders_url(ctx: Context) -> str:
    return f"{os.environ['SHOP_ORDERS_URL']}/customers/{quote(ctx.caller.subject, safe='')}/orders"
