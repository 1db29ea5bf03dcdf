"""What a router may call. The router enforces it, and the registry checks a push against it."""

from collections.abc import Sequence
from typing import Literal

import msgspec
from yarl import URL

from skillway_common.server.addresses import is_loopback

MAX_OUTBOUND_POLICY_BYTES = 512 * 1024
"""A router whose encoded `OutboundPolicy` is larger does not report it."""


class EgressPolicy(msgspec.Struct, frozen=True):
    """The absolute URLs that manifests may use. Configured upstreams need no allowlist entry."""

    allowlist: Sequence[str] | None
    default_policy: Literal["any", "loopback", "none"]
    """The policy that applies if `allowlist` is None."""

    def is_url_allowed(self, url_text: str) -> bool:
        url = URL(url_text)
        if self.allowlist is not None:
            return any(_is_url_match(URL(entry), url) for entry in self.allowlist)
        return self.default_policy == "any" or (
            self.default_policy == "loopback" and is_loopback(url.host or "")
        )


class OutboundPolicy(msgspec.Struct, frozen=True):
    """The part of a router's configuration that it reports. It has no upstream's URL or secret."""

    upstreams: dict[str, frozenset[str] | None]
    """The patterns of the skills that may use each upstream. None allows all."""
    egress: EgressPolicy


def _is_url_match(entry: URL, url: URL) -> bool:
    host_pattern = entry.host or ""
    host = url.host or ""
    return (
        (entry.scheme, entry.port) == (url.scheme, url.port)
        and (
            host.endswith(host_pattern[1:])
            if host_pattern.startswith("*.")
            else host == host_pattern
        )
        and f"{url.raw_path}/".startswith(entry.raw_path.rstrip("/") + "/")
    )
