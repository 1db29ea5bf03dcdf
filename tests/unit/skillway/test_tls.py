"""The rule that decides whether a gRPC client uses TLS."""

import pytest

from skillway_common.server.channels import Tls


@pytest.mark.parametrize(
    ("address", "has_mesh", "expected"),
    [
        ("127.0.0.1:1", False, False),
        ("[::1]:1", False, False),
        ("registry.example:1", False, True),
        ("registry.example:1", True, False),
    ],
)
def test_non_loopback_address_requires_tls_without_mesh(address, has_mesh, expected):
    assert Tls(mesh=has_mesh).is_required_for(address) is expected
