"""Tests of the egress policy's address check and URL allowlist."""

import pytest

from router_svc.http_client import egress
from router_svc.service import Settings, _build_egress_policy
from skillway_common.outbound import EgressPolicy
from skillway_common.server.addresses import ListenConfig


@pytest.mark.parametrize(
    ("address", "expected"),
    [
        *[
            (address, True)
            for address in ("169.254.0.1", "fe80::1%eth0", "::ffff:169.254.0.1", "64:ff9b::a9fe:1")
        ],
        *[(address, False) for address in ("127.0.0.1", "10.0.0.1", "169.253.255.255", "::1")],
    ],
)
def test_link_local_addresses_are_forbidden(address, expected):
    assert egress.is_forbidden_address(address) is expected


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("https://api.example/v1/orders/{id}", True),
        ("https://API.example:443/v1", True),
        ("https://a.b.shop.example/", True),
        ("https://api.example/v10", False),
        ("http://api.example/v1", False),
        ("https://api.example:8443/v1", False),
        ("https://api.example.other.example/v1", False),
        ("https://notshop.example/", False),
    ],
)
def test_egress_allowlist_matches_scheme_host_port_and_path(url, expected):
    policy = EgressPolicy(["https://api.example/v1", "https://*.shop.example"], "any")
    assert policy.is_url_allowed(url) is expected


def test_cluster_mode_denies_absolute_urls_by_default(tmp_path):
    def check_urls(**settings):
        policy = _build_egress_policy(Settings("", "", tmp_path, **settings))
        return [
            policy.is_url_allowed(url) for url in ("http://127.0.0.1:1/", "https://api.example/")
        ]

    assert check_urls(listen=ListenConfig("0.0.0.0")) == [False, False]
    assert check_urls() == [True, False]
    assert check_urls(is_standalone=True) == [True, True]
