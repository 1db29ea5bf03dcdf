"""Tests of the parsing of Redis and Sentinel URLs."""

import pytest

from router_svc.state.redis_url import parse_redis_url
from skillway.errors import SkillwayError


def test_sentinel_url_parses_addresses_service_and_passwords():
    url = parse_redis_url("rediss+sentinel://me:p%40ss@a,[::1]:5/main/2?sentinel_password=s%26")
    assert url.sentinels == (("a", 26379), ("::1", 5))
    assert url.service_name == "main"
    assert url.sentinel_credentials == {"password": "s&"}
    assert {"username": "me", "password": "p@ss", "db": 2}.items() <= url.options.items()


@pytest.mark.parametrize(
    "text",
    [
        "valkey:6379",
        "redis://:hunter2/x@host",
        "redis://:hunter2@host?colour=red",
        "redis+sentinel://:hunter2@host",
        "redis+sentinel://:hunter2@/main",
        "redis+sentinel://:hunter2@host:port/main",
        "redis+sentinel://:hunter2@host/main/first",
    ],
)
def test_invalid_url_is_rejected_without_showing_its_password(text):
    with pytest.raises(SkillwayError, match="--redis is invalid") as raised:
        parse_redis_url(text)
    assert "hunter2" not in raised.value.message
