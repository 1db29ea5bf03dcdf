"""Enforces the operator's access rules, on calls by name too, independently of any model."""

import ipaddress
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache
from typing import NamedTuple

from msgspec.structs import replace

from router_svc.config import Config, Rule
from skillway_common.api_keys import Key, matches_any_pattern

_parse_network = cache(ipaddress.ip_network)


class RequestOrigin(NamedTuple):
    address: str
    is_tls: bool


def get_request_origin(
    peer_address: str,
    headers: Mapping[str, str],
    forwarded_for: Sequence[str],
    trusted_proxies: Sequence[str],
) -> RequestOrigin:
    """Return the client's address and TLS status, trusting only headers from `trusted_proxies`.

    `forwarded_for` is read from right to left, up to the first address that is not a trusted proxy.
    """
    if not _is_in_networks(peer_address, trusted_proxies):
        return RequestOrigin(peer_address, is_tls=False)
    hops = [hop.strip() for header in forwarded_for for hop in header.split(",")]
    while hops and _is_in_networks(peer_address, trusted_proxies):
        peer_address = hops.pop()
    return RequestOrigin(
        peer_address, headers.get("X-Forwarded-Proto", "").rpartition(",")[2].strip() == "https"
    )


def restrict_key(
    key: Key, config: Config, request_origin: RequestOrigin, method: str | None
) -> Key:
    """Return `key` for one request, denying the skills of each rule that the request violates."""
    violated_rules = (
        rule
        for rule in config.rules
        if not _is_rule_satisfied(rule, key, config, request_origin, method)
    )
    denied_patterns = tuple(pattern for rule in violated_rules for pattern in rule.skills)
    return replace(key, denied_skills=denied_patterns) if denied_patterns else key


def _is_rule_satisfied(
    rule: Rule, key: Key, config: Config, request_origin: RequestOrigin, method: str | None
) -> bool:
    return (
        (rule.networks is None or _is_in_networks(request_origin.address, rule.networks))
        and (request_origin.is_tls or not rule.tls)
        and (rule.methods is None or method is None or method in rule.methods)
        and (rule.zones is None or config.zone in rule.zones)
        and all(matches_any_pattern(key.scopes, scope) for scope in rule.scopes)
    )


def _is_in_networks(address: str, networks: Sequence[str]) -> bool:
    with suppress(ValueError):
        parsed_address = ipaddress.ip_address(address)
        return any(
            (getattr(parsed_address, "ipv4_mapped", None) or parsed_address)
            in _parse_network(network)
            for network in networks
        )
    return False
