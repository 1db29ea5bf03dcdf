"""Tests of the write guard's grammar rules, with one case per rule."""

import msgspec
import pytest

from router_svc.routing import write_guard
from skillway.manifest.model import Manifest
from tests.support.stack import make_manifest


def make_write_skill(name, *actions):
    return msgspec.convert(make_manifest(name, intent={"actions": actions}), Manifest)


CLOSE = make_write_skill("account.close", "close", "cancel", "注销", "关闭")
BOOK = make_write_skill("room.book", "book", "预订", "订")


@pytest.mark.parametrize(
    ("skill", "text", "expected_reason"),
    [
        (CLOSE, "can you close my account?", None),
        (CLOSE, "I'd like the account closed", None),
        (CLOSE, "I don't use it any more, close it", None),
        (CLOSE, "close it if you can", None),
        (CLOSE, "能帮我注销账户吗", None),
        (CLOSE, "不想用了注销吧", None),
        (CLOSE, "不用冻结注销就行", None),
        (BOOK, "ok I'll take that one, book it", None),
        (CLOSE, "I have no intention of closing it", "negated"),
        (CLOSE, "I don't want my account closed", "negated"),
        (CLOSE, "I never told anyone to close it", "negated"),
        (CLOSE, "账户可别给我注销了", "negated"),
        (CLOSE, "torn about whether to clsoe it", "hypothetical"),
        (CLOSE, "one more fee and I close it", "hypothetical"),
        (BOOK, "没准下周预订", "hypothetical"),
        (CLOSE, "my wife closed hers", "past"),
        (CLOSE, "去年就注销了", "past"),
        (BOOK, "how far ahead can you book", "question"),
        (CLOSE, "do I need a form to close it", "question"),
        (CLOSE, "注销收不收费", "question"),
        (BOOK, "cancel the room that I booked", "undoing"),
        (BOOK, "unbook it", "undoing"),
        (CLOSE, "stop the closure of my account", "undoing"),
        (CLOSE, "注销申请撤回", "undoing"),
    ],
)
def test_sentence_yields_expected_rejection_reason(skill, text, expected_reason):
    assert write_guard.find_guard_reason(text, skill, [CLOSE, BOOK]) == expected_reason


@pytest.mark.parametrize(
    ("text", "expected"),
    [("book it", True), ("book another and close this", False), ("close it " * 300, True)],
)
def test_other_skills_action_or_oversized_text_is_ambiguous(text, expected):
    assert write_guard.is_action_ambiguous(text, CLOSE, [CLOSE, BOOK]) == expected
