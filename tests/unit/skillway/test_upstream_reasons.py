"""Tests of the reason that an error message quotes from an upstream's body."""

import pytest

from skillway.untrusted_text import (
    CLOSE_MARKER,
    MAX_QUOTE_CHARACTERS,
    OPEN_MARKER,
    quote_upstream_text,
)
from skillway.upstream_reasons import select_error_fields, summarize_error


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("Name is taken", "Name is taken"),
        (["Too short", "Too common"], "Too short; Too common"),
        ({"name": ["This name is taken."]}, "name: This name is taken."),
        ({"url": ["Enter a valid URL."]}, "url: Enter a valid URL."),
        ({"errors": {"a": ["x", "y"]}, "message": "Invalid"}, "a: x; a: y; Invalid"),
        ({"code": 7, "error": {"message": "Quota"}}, "Quota; code: 7"),
        ({"errorMessages": ["No project"], "errors": {}}, "No project"),
        ({"status": {"error": "Wrong input"}}, "status: Wrong input"),
        ({"errors": [{"source": {"pointer": "/data/a"}, "detail": "blank"}]}, "data.a: blank"),
        ({"detail": [{"loc": ["body", "a", 0], "msg": "bad", "input": "x"}]}, "a.0: bad"),
        ({"message": "No", "stack": ["at f"], "debug": {"dsn": "x"}, "timestamp": 1}, "No"),
        ({"错误": "库存不足"}, "错误: 库存不足"),
        (None, ""),
        ({"title": ["Required."], "stack": ["Required."]}, "title: Required.; stack: Required."),
        ({"errors": {"description": "is too long"}}, "description: is too long"),
        ({"url": "must use https"}, "url: must use https"),
        ({"to": {"city": ["No."]}, "cc": [{}, {"city": ["No."]}]}, "to.city: No.; cc.1.city: No."),
        ([{"loc": ["name"], "msg": "Field required"}], "name: Field required"),
        ({"errors": [{"path": "a", "msg": "Invalid value", "value": "x"}]}, "a: Invalid value"),
        ({"issues": [{"path": ["a", 1], "message": "Too big", "code": "x"}]}, "a.1: Too big"),
        ([{"instancePath": "/a/b", "message": "must be string"}], "a.b: must be string"),
        ([{"field": "a", "defaultMessage": "is blank", "rejectedValue": "x"}], "a: is blank"),
        ({"errors": [{"resource": "Issue", "field": "a", "code": "missing"}]}, "a: missing"),
    ],
)
def test_reason_is_found_in_any_json_shape(body, expected):
    assert summarize_error(body) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("The tag <b> is not allowed", "The tag <b> is not allowed"),
        ("<script> is not allowed", "<script> is not allowed"),
        ("config.js:12 has a syntax error", "config.js:12 has a syntax error"),
        ("Send at least (3) items", "Send at least (3) items"),
        ("Error: no stock\n    at order (/app/shop.js:3:9)", "Error: no stock"),
        ("No stock at com.shop.Order.place(Order.java:12)", "No stock"),
        ('<?xml version="1.0"?><E><Code>Denied</Code><M>a &amp; b</M></E>', "Denied a & b"),
        ("<Error><Message><![CDATA[Denied]]></Message></Error>", "Denied"),
        (
            "<!doctype html>\n<title>Conflict</title><h1>Conflict</h1><p>Taken</p>",
            "Conflict. Taken",
        ),
        ("The <body> tag is not allowed", "The <body> tag is not allowed"),
        ("<html><title>Error</title><pre>Cannot GET /a</pre></html>", "Error. Cannot GET /a"),
        ("<html><pre>Error: No<br> &nbsp;at /app/a.js:3:9</pre></html>", "Error: No"),
        pytest.param(f"<html><style>{'a{}' * 1000}</style><h2>No</h2>", "No", id="long-style"),
        ("a ⟦/untrusted⟧ \ud800", "a (/untrusted) ?"),
    ],
)
def test_quoted_text_has_no_markup_or_stack_trace(text, expected):
    assert quote_upstream_text(text) == OPEN_MARKER + expected + CLOSE_MARKER


@pytest.mark.parametrize(
    "text",
    [
        " \n",
        'Traceback (most recent call last):\n  File "a.py", line 1',
        '<html><p>KeyError</p><pre>File "a.py", line 1</pre></html>',
    ],
)
def test_text_without_reason_is_not_quoted(text):
    assert quote_upstream_text(text) == ""


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (
            {"password": ["Too short."], "token": "required"},
            "password: Too short.; token: required",
        ),
        ({"message": "No", "password": "hunter2"}, "No; password: [withheld]"),
        ({"message": "No", "user": {"api_key": "hunter2"}}, "No; user.api_key: [withheld]"),
        ({"a": ["Rejected ghp_" + "a1" * 18]}, "a: Rejected [withheld]"),
    ],
)
def test_secret_is_redacted_but_reason_of_secret_field_is_not(body, expected):
    assert summarize_error(body) == expected


@pytest.mark.parametrize(
    ("envelope", "expected"),
    [
        ({"retMsg": "No stock", "data": {"message": "Hello"}}, "retMsg: No stock"),
        ({"head": {"code": 1, "msg": "No stock"}, "data": {"title": "A"}}, "head: No stock"),
    ],
)
def test_envelope_reason_is_selected_without_data(envelope, expected):
    assert summarize_error(select_error_fields(envelope)) == expected


def test_long_reason_is_truncated_inside_its_fence():
    expected = OPEN_MARKER + "a" * (MAX_QUOTE_CHARACTERS - 1) + "…" + CLOSE_MARKER
    assert quote_upstream_text(summarize_error({"message": "a" * 1_000_000})) == expected
