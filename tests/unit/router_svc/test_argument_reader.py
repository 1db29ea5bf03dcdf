"""Tests of the argument reader without an encoder."""

import json
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from router_svc.catalog.snapshot import Version
from router_svc.routing.arguments.extractor import ExtractionInputs
from router_svc.routing.arguments.models import ArgumentModels
from router_svc.routing.retrieval.embedding_cache import EmbeddingCache
from tests.support.stack import make_input_schema, make_manifest

NOW = datetime(2027, 1, 3, 4, tzinfo=ZoneInfo("Asia/Shanghai"))
DATE = {"type": "string", "format": "date"}
TEXT = {"type": "string"}
INTEGER = {"type": "integer"}
NUMBER = {"type": "number"}


def make_skill(name, schema, effect="read", description=None, **intent):
    return make_manifest(
        name,
        description=description or name.replace(".", " "),
        inputSchema=schema,
        intent=intent,
        policy={"effect": effect},
    )


def make_example(text, **values):
    return {"text": text, "arguments": values}


ORDERS = make_skill(
    "orders.list",
    make_input_schema(
        status={"enum": ["paid", "shipped", "in_transit"]},
        dateFrom=DATE,
        dateTo=DATE,
        minAmount=NUMBER,
        gift={"type": "boolean"},
        limit=INTEGER,
    ),
    description="List orders. 查询订单",
)
SINCE = make_skill("transactions.list", make_input_schema(since=DATE))
DAY = make_skill("orders.list", make_input_schema(day=DATE), description="List orders. 查询订单")
ORDER = make_skill("order.get", make_input_schema("orderId"), description="Get an order. 查询订单")
EIGHT_DIGITS = make_skill("order.get", make_input_schema("orderId"), extract={"orderId": r"\d{8}"})
CANCEL = make_skill(
    "order.cancel",
    make_input_schema("orderId", reason=TEXT),
    "write",
    "Cancel an order. 取消订单",
    actions=["cancel", "取消"],
)
REFUND = make_skill(
    "order.refund",
    make_input_schema("orderId", amount=NUMBER),
    "write",
    "Refund an order. 订单退款",
)
CENTS = make_skill("order.refund", make_input_schema("orderId", amountCents=INTEGER), "write")
PLAN = make_skill("plan.change", make_input_schema(plan={"enum": ["basic", "premium"]}), "write")
ACCESS = make_skill("access.grant", make_input_schema(days=INTEGER), "write")
ISSUE = make_skill(
    "issue.update",
    make_input_schema(
        "owner",
        "repo",
        issue_number=INTEGER,
        title=TEXT,
        labels={"type": "array", "items": TEXT},
    ),
    "write",
)
RELEASE = make_skill("release.get", make_input_schema("tag"))
SEARCH = make_skill("repositories.search", make_input_schema(q=TEXT))
ALERTS = make_skill("alerts.list", make_input_schema(filter={"type": "array", "items": TEXT}))
FLIGHTS = make_skill(
    "flights.find",
    make_input_schema("fromCity", "toCity", date=DATE),
    examples=[
        make_example("flights from Boston to Denver", fromCity="Boston", toCity="Denver"),
        make_example("find a flight to Rome from San Diego", fromCity="San Diego", toCity="Rome"),
        make_example("从北京到成都的航班", fromCity="北京", toCity="成都"),
    ],
)
LOGS = make_skill(
    "logs.delete", make_input_schema(before=DATE, level={"enum": ["info", "error"]}), "destructive"
)
BRANCH = make_skill("branch.delete", make_input_schema("owner", "repo", "branch"), "destructive")
ISSUES = make_skill(
    "issues.list",
    make_input_schema(
        state={"enum": ["open", "all"]},
        sort={"enum": ["created", "updated"]},
        creator=TEXT,
        country={"enum": ["US", "IT"]},
    ),
)
BOATS = make_skill("boats.list", {"allOf": [make_input_schema(color={"enum": ["red", "blue"]})]})
CLEAR = make_skill("notifications.clear", make_input_schema(), "destructive")
HELP = make_skill("password.help", make_input_schema(), examples=["I forgot my password"])
OUTAGES = make_skill("outages.list", make_input_schema())


async def read_arguments(skill, text, **inputs):
    version = Version(json.dumps(skill).encode())
    models = ArgumentModels(EmbeddingCache(None))
    return await models.extract_arguments(
        version, text, ExtractionInputs(NOW, **inputs), has_encoder=False
    )


def make_range(start_date, end_date):
    return {"dateFrom": start_date, "dateTo": end_date}


@pytest.mark.parametrize(
    ("skill", "text", "expected"),
    [
        (ORDER, "查订单８８１２０３４５", {"orderId": "88120345"}),
        (ORDER, "get order AB-1234, order AB-1234.", {"orderId": "AB-1234"}),
        (ORDER, "get order 00123", {"orderId": "00123"}),
        (make_skill("a.get", make_input_schema(id=INTEGER)), f"#{2**63 + 1}", {"id": 2**63 + 1}),
        (
            make_skill(
                "order.get",
                make_input_schema(
                    orderId={"pattern": "^[0-9]{8}$"}, parcelId={"pattern": "^P-[0-9]+$"}
                ),
            ),
            "P-7001 of 88120345",
            {"orderId": "88120345", "parcelId": "P-7001"},
        ),
        (EIGHT_DIGITS, "get order 88120345", {"orderId": "88120345"}),
        (DAY, "orders from yesterday", {"day": "2027-01-02"}),
        (DAY, "大前天的订单", {"day": "2026-12-31"}),
        (DAY, "orders on March 3rd, 2026", {"day": "2026-03-03"}),
        (ORDERS, "昨天的订单", make_range("2027-01-02", "2027-01-02")),
        (ORDERS, "查一下2025-01-01到2025-01-31的订单", make_range("2025-01-01", "2025-01-31")),
        (ORDERS, "2025年1月1日至2025年1月31日的订单", make_range("2025-01-01", "2025-01-31")),
        (ORDERS, "orders from last month", make_range("2026-12-01", "2026-12-31")),
        (ORDERS, "上个月的订单", make_range("2026-12-01", "2026-12-31")),
        (
            ORDERS,
            "orders between 1 May 2026 and 9 May 2026",
            make_range("2026-05-01", "2026-05-09"),
        ),
        (ORDERS, "orders until 2026-05-09", {"dateTo": "2026-05-09"}),
        (ORDERS, "in transit orders over $1,250.50", {"status": "in_transit", "minAmount": 1250.5}),
        (ORDERS, "五百元以上的订单", {"minAmount": 500}),
        (ORDERS, "show the first twenty-five orders", {"limit": 25}),
        (ORDERS, "gift orders", {"gift": True}),
        (ORDERS, "orders that are not gifts", {"gift": False}),
        (ORDERS, "orders with gift=false", {"gift": False}),
        (SINCE, "transactions since 2026-12-01", {"since": "2026-12-01"}),
        (REFUND, "refund $1,250 on order 11111111", {"amount": 1250, "orderId": "11111111"}),
        (PLAN, "change my plan from basic to premium", {"plan": "premium"}),
        (ACCESS, "grant access for 3 days", {"days": 3}),
        (
            CANCEL,
            "cancel order 11111111 because it is not what I ordered",
            {"orderId": "11111111", "reason": "it is not what I ordered"},
        ),
        (ISSUE, "update issue 12 in a/b", {"owner": "a", "repo": "b", "issue_number": 12}),
        (ISSUE, 'set the title of issue 3 to "Not now"', {"issue_number": 3, "title": "Not now"}),
        (ISSUE, "owner is octo, repo=hello", {"owner": "octo", "repo": "hello"}),
        (ISSUE, "update labels bug, urgent and ui", {"labels": ["bug", "urgent", "ui"]}),
        (RELEASE, "get the release for the tag v2", {"tag": "v2"}),
        (RELEASE, "get the nightly tag", {"tag": "nightly"}),
        (SEARCH, "search for repositories about machine learning", {"q": "machine learning"}),
        (ALERTS, 'alerts with job="api" and env!=dev', {"filter": ['job="api"', "env!=dev"]}),
        (FLIGHTS, "flights to Oslo from Dublin", {"fromCity": "Dublin", "toCity": "Oslo"}),
        (FLIGHTS, "从上海到广州的航班", {"fromCity": "上海", "toCity": "广州"}),
        (LOGS, "delete the info logs", {"level": "info"}),
        (LOGS, "delete the logs before 2026-01-01", {"before": "2026-01-01"}),
        (BRANCH, "delete the x/y branch in a/b", {"owner": "a", "repo": "b", "branch": "x/y"}),
        (ISSUES, "list all open issues in IT", {"state": "open", "country": "IT"}),
        (ISSUES, "issues created by bob", {"creator": "bob"}),
        (BOATS, "list red boats", {"color": "red"}),
        (CANCEL, "I no longer need order 11111111, cancel it right away", {"orderId": "11111111"}),
        (CANCEL, "cancel order 11111111, wrong size", {"orderId": "11111111"}),
        (ISSUE, "title: hello, we are on it", {"title": "hello, we are on it"}),
        (HELP, "I can't remember my password", {}),
        (OUTAGES, "is anything broken today", {}),
    ],
)
async def test_supported_sentence_yields_values_and_no_unread_text(skill, text, expected):
    reading = await read_arguments(skill, text)
    assert reading.values == expected
    assert reading.unread == []


@pytest.mark.parametrize(
    ("skill", "text", "expected", "unread_part"),
    [
        (ORDERS, "orders that haven't shipped", {}, "shipped"),
        (ORDERS, "orders excluding paid", {}, "paid"),
        (ORDERS, "unpaid orders", {}, "unpaid"),
        (ORDERS, "paid or shipped orders", {}, "shipped"),
        (ORDERS, "international orders", {}, "international"),
        (ORDERS, "orders under $500", {}, "500"),
        (ORDERS, "orders over €500", {}, "500"),
        (ORDERS, "orders on 01/02/2026", {}, "01/02/2026"),
        (ORDERS, "orders since 2026-13-01", {}, "2026-13-01"),
        (ORDERS, "orders before 2026-05-09", {"dateTo": "2026-05-09"}, "before"),
        (SINCE, "transactions before 2026-12-01", {}, "2026-12-01"),
        (SINCE, "transactions on 2026-12-01", {}, "2026-12-01"),
        (DAY, "orders today or 2026年5月1日", {}, "today"),
        (DAY, "orders a week from tomorrow", {}, "tomorrow"),
        (DAY, "orders last month", {}, "last month"),
        (DAY, "any day, but not tomorrow", {}, "tomorrow"),
        (
            make_skill("a", make_input_schema(checkIn=DATE, checkOut=DATE)),
            "tomorrow",
            {},
            "tomorrow",
        ),
        (ORDER, "88120345 or 88120346", {}, "88120346"),
        (ORDER, "my order for 2026", {}, "2026"),
        (ORDER, "my 2 orders", {}, "2"),
        (make_skill("a", make_input_schema("orderId", "parcelId")), "88120345", {}, "88120345"),
        (make_skill("a", make_input_schema("userId", "x")), "I am user 12345", {}, "12345"),
        (EIGHT_DIGITS, "order 881203456", {}, "881203456"),
        (EIGHT_DIGITS, "any order except 88120345", {}, "88120345"),
        (CANCEL, "cancel all my orders except 11111111 and 22222222", {}, "22222222"),
        (CANCEL, "保留订单11111111，取消另一个订单", {}, "11111111"),
        (CANCEL, "cancel order 11111111 tomorrow", {"orderId": "11111111"}, "tomorrow"),
        (CANCEL, "cancel the warranty on order 11111111", {"orderId": "11111111"}, "warranty"),
        (REFUND, "refund half of order 11111111", {"orderId": "11111111"}, "half"),
        (CENTS, "refund $12 on order 11111111", {"orderId": "11111111"}, "12"),
        (PLAN, "change my plan from premium", {}, "premium"),
        (ACCESS, "grant access for two weeks", {}, "weeks"),
        (SEARCH, "search repositories about payments except stripe", {"q": "payments"}, "stripe"),
        (LOGS, "delete yesterday's logs", {}, "yesterday"),
        (LOGS, "delete the logs, I still use the error ones", {}, "error"),
        (ORDERS, "orders from January 1 to 15", {"dateFrom": "2027-01-01"}, "15"),
        (ORDERS, "orders from May", {}, "May"),
        (ORDERS, "上个月以前的订单", {"dateTo": "2026-12-31"}, "上个月"),
        (SINCE, "transactions since December 20", {"since": "2027-12-20"}, "December 20"),
        (ISSUES, "issues that I created", {}, "created"),
        (CANCEL, "I still use 11111111, cancel my order", {"orderId": "11111111"}, "11111111"),
        (CANCEL, "cancel order 11111111, on Friday", {"orderId": "11111111"}, "Friday"),
        (CANCEL, "取消订单11111111，赠品除外", {"orderId": "11111111"}, "除外"),
        (ORDERS, "前三到五个订单", {}, "三"),
        (
            make_skill(
                "room.book",
                make_input_schema(people=INTEGER) | {"required": ["people"]},
                "write",
                "Book",
            ),
            "room 7",
            {},
            "7",
        ),
        (
            make_skill("books.find", make_input_schema(availableOnly={"type": "boolean"})),
            "available books",
            {},
            "available",
        ),
        (CLEAR, "clear notification 12", {}, "12"),
        (CLEAR, "clear the notifications from bob", {}, "bob"),
        (OUTAGES, "outages except the network's", {}, "network"),
        (ORDER, "get order 88120345 " + "please " * 400 + "no", {"orderId": "88120345"}, "please"),
    ],
)
async def test_unsupported_constraint_is_reported_as_unread(skill, text, expected, unread_part):
    reading = await read_arguments(skill, text)
    assert reading.values == expected
    assert unread_part in " ".join(reading.unread)


async def test_negated_option_is_not_mistaken_for_another_skills_action():
    reading = await read_arguments(
        ORDERS, "list my orders excluding shipped", other_actions={"ship"}
    )
    assert reading.values == {}


async def test_value_after_an_unseen_preposition_is_unread():
    assert (await read_arguments(FLIGHTS, "flights out of Oslo")).unread == ["Oslo"]


async def test_second_tagged_value_of_one_argument_is_unread():
    example = make_example('send "parking is full" to the guests', message="parking is full")
    skill = make_skill("notice.send", make_input_schema("message"), "write", examples=[example])
    reading = await read_arguments(skill, 'send "bring a coat" to the guests tomorrow at 8 am')
    assert "tomorrow" in " ".join(reading.unread)


async def test_provided_value_is_not_reported_as_unread():
    reading = await read_arguments(SEARCH, "popular repositories", provided={"q": "popular"})
    assert reading.unread == []


@pytest.mark.parametrize(
    ("text", "quote", "expected"),
    [
        ("settled orders", "settled", {"status": "paid"}),
        ("settled orders", "refunded", {}),
        ("orders that are not settled", "settled", {}),
    ],
)
async def test_suggestion_requires_non_negated_quote_from_text(text, quote, expected):
    reading = await read_arguments(
        ORDERS, text, suggested={"status": "paid"}, quotes={"status": quote}
    )
    assert reading.values == expected


async def test_suggested_value_absent_from_text_is_ignored():
    reading = await read_arguments(
        ISSUES, "issues for bob", suggested={"creator": "eve"}, quotes={"creator": "bob"}
    )
    assert reading.values == {}


async def test_suggested_start_date_is_ignored_for_upper_bound():
    reading = await read_arguments(
        SINCE, "transactions before 2026-12-01", suggested={"since": "2026-12-01"}
    )
    assert reading.values == {}
