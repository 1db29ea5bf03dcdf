"""Tests of the validation of the router's configuration file."""

import json

import pytest

from router_svc import config
from skillway.errors import SkillwayError

ISSUER = "https://issuer.example"


@pytest.mark.parametrize(
    ("document", "expected_message"),
    [
        (
            {
                "upstreams": {
                    "a": {"baseUrl": "http://a", "credential": {"type": "bearer", "secretEnv": "X"}}
                }
            },
            "must list its skills",
        ),
        (
            {
                "issuers": [
                    {"issuer": ISSUER, "audience": "a", "jwksUrl": "http://issuer.example/k"}
                ]
            },
            "jwksUrl",
        ),
        ({"limits": {"dailyToken": 1}}, "did you mean dailyTokens"),
    ],
)
def test_unsafe_or_misspelled_config_is_rejected(tmp_path, document, expected_message):
    (tmp_path / "c.json").write_text(json.dumps(document))
    with pytest.raises(SkillwayError, match=expected_message):
        config.load_config(tmp_path / "c.json")
