"""The shop's order service: a REST API that is independent of Skillway.

It stores its data in memory, and gives each new customer the same three orders.
"""

import json
from collections import defaultdict
from dataclasses import asdict, dataclass, field

from aiohttp import web


@dataclass
class Order:
    order_id: str
    item: str
    total_cents: int
    status: str
    parcel_id: str | None = None


@dataclass
class Customer:
    balance_cents: int = 5230
    orders: list[Order] = field(
        default_factory=lambda: [
            Order("88120344", "Running shoes 跑鞋", 7900, "delivered", "P-7001"),
            Order("88120345", "Tea set 茶具", 4550, "shipped", "P-7002"),
            Order("88120346", "Headphones 耳机", 12990, "paid"),
        ]
    )


COUPONS = [
    {"code": "WELCOME10", "title": "10% off 九折", "minimum_cents": 0},
    {"code": "TEA500", "title": "5.00 off tea 茶叶立减", "minimum_cents": 3000},
]


def create_app() -> web.Application:
    customers: dict[str, Customer] = defaultdict(Customer)

    def get_customer(request: web.Request) -> Customer:
        return customers[request.match_info["user_id"]]

    def find_order(
        request: web.Request, required_status: str | None = None, conflict_hint: str = ""
    ) -> Order:
        for order in get_customer(request).orders:
            if order.order_id == request.match_info["order_id"]:
                if required_status not in (None, order.status):
                    raise _build_error(
                        web.HTTPConflict, f"The order is {order.status}. {conflict_hint}"
                    )
                return order
        raise _build_error(web.HTTPNotFound, "This customer has no such order.")

    async def get_order(request: web.Request) -> web.Response:
        return web.json_response(asdict(find_order(request)))

    async def list_orders(request: web.Request) -> web.Response:
        return web.json_response([asdict(order) for order in get_customer(request).orders])

    async def cancel_order(request: web.Request) -> web.Response:
        order = find_order(request, "paid", "Only an order that has not shipped can be cancelled.")
        order.status = "cancelled"
        get_customer(request).balance_cents += order.total_cents
        return web.json_response(
            {"order_id": order.order_id, "status": order.status, "refund_cents": order.total_cents}
        )

    async def start_return(request: web.Request) -> web.Response:
        order = find_order(request, "delivered", "Only a delivered order can be returned.")
        body = await request.json() if request.body_exists else {}
        order.status = "returning"
        return web.json_response(
            {
                "order_id": order.order_id,
                "status": order.status,
                "label": f"R-{order.order_id}",
                "reason": body.get("reason"),
            }
        )

    async def get_balance(request: web.Request) -> web.Response:
        return web.json_response({"balance_cents": get_customer(request).balance_cents})

    async def list_coupons(_: web.Request) -> web.Response:
        return web.json_response({"coupons": COUPONS})

    app = web.Application()
    app.add_routes(
        [
            web.get("/customers/{user_id}/orders", list_orders),
            web.get("/customers/{user_id}/orders/{order_id}", get_order),
            web.post("/customers/{user_id}/orders/{order_id}/cancel", cancel_order),
            web.post("/customers/{user_id}/orders/{order_id}/return", start_return),
            web.get("/customers/{user_id}/balance", get_balance),
            web.get("/customers/{user_id}/coupons", list_coupons),
        ]
    )
    return app


def _build_error(error_type: type[web.HTTPClientError], detail: str) -> web.HTTPClientError:
    return error_type(text=json.dumps({"detail": detail}), content_type="application/json")
