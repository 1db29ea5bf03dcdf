"""The key schema of the registry's state in the store.

    live/root              the Root; every change is one compare-and-swap on it
    live/blob/<digest>     a manifest, or a bucket of skills' and keys' records
    live/instance/<id>     an executor, under its lease
    live/replica/<id>      the reports of one replica's routers, under its lease
    outbound/<id>          what one replica's routers may call, under its lease
    audit/<countdown>      the audit entries, newest first

Each replica caches every key under `live/`.
"""

import msgspec

from skillway.json_codec import compute_digest
from skillway_common.resources import Emergency, Position
from skillway_common.server.database import FORMAT_VERSION, check_format

LIVE_PREFIX = "live/"
ROOT_KEY = "live/root"
BLOB_PREFIX = "live/blob/"
REPLICA_PREFIX = "live/replica/"
OUTBOUND_PREFIX = "outbound/"
AUDIT_PREFIX = "audit/"


class Root(msgspec.Struct, frozen=True):
    format: int = FORMAT_VERSION
    """The format version of everything in the store."""
    epoch: int = 0
    revision: int = 0
    buckets: dict[str, str] = {}
    """The blob digest of each of 256 record buckets. A push rewrites only the changed buckets."""
    emergency: Emergency = Emergency()
    recent_operations: dict[str, int] = msgspec.field(default_factory=dict, name="recent")
    """The revision that each recent operation committed, indexed by operation id."""

    @property
    def position(self) -> Position:
        return Position(self.epoch, self.revision)


class RouterReport(msgspec.Struct, frozen=True):
    position: Position
    rejection: str = ""
    """The reason that the router rejected the latest catalog, or empty if it accepted it."""
    busy_versions: tuple[str, ...] = msgspec.field(default=(), name="busy")
    """The draining versions on which the router has calls in flight."""

    def get_sync_state(self, latest_position: Position) -> str:
        return (
            "nack" if self.rejection else "behind" if self.position < latest_position else "current"
        )


class _FormatHeader(msgspec.Struct):
    format: int


def decode_root(text: bytes) -> Root:
    check_format(msgspec.json.decode(text, type=_FormatHeader).format, "The registry's store")
    return msgspec.json.decode(text, type=Root)


def decode_bucket(text: bytes) -> dict[str, msgspec.Raw]:
    return msgspec.json.decode(text, type=dict[str, msgspec.Raw])


def get_bucket_name(resource_name: str) -> str:
    return compute_digest(resource_name.encode())[:2]


def build_audit_key(revision: int) -> str:
    return f"{AUDIT_PREFIX}{10**15 - revision:016}"
