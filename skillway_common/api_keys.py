"""API keys: generated at random, stored as hashes, and limited by roles and scopes."""

import hashlib
import secrets
import time
from collections.abc import Iterable, Mapping
from typing import Literal, get_args

import msgspec

from skillway.errors import Code, SkillwayError, truncate_text
from skillway.messages import Message, join_messages

Role = Literal["caller", "publisher", "operator", "viewer", "auditor", "router", "executor"]
ROLES: tuple[Role, ...] = get_args(Role)
CATALOG_READER_ROLES: tuple[Role, ...] = ("viewer", "auditor", "operator")
"""The roles that can read the entire catalog, regardless of the key's scopes."""
ACT_FOR_USERS = "act-for-users"
"""The scope that lets a credential choose its subject. No wildcard matches it."""


class AccessRequest(msgspec.Struct, frozen=True, omit_defaults=True):
    state: Literal["asked", "granted", "refused"]
    scope: str
    requested_by: str = msgspec.field(name="asked_by")
    reason: str
    updated_at: int = msgspec.field(name="at")
    """The time of the last state change, as a Unix timestamp in seconds."""
    decided_by: str = ""
    decision_reason: str = msgspec.field(default="", name="answer")


class Key(msgspec.Struct, frozen=True, omit_defaults=True):
    name: str
    sha256: str
    roles: tuple[Role, ...]
    scopes: tuple[str, ...] = ()
    """The scope patterns of the skills that a caller can call."""
    prefixes: tuple[str, ...] = ()
    """The skill name prefixes that a publisher can publish or an executor can serve."""
    groups: tuple[str, ...] = ()
    """The groups that a rollout can target."""
    tier: str = ""
    """Selects the caller's limits."""
    expires: int | None = None
    """The expiration time, as a Unix timestamp in seconds."""
    revoked: bool = False
    grants: dict[str, tuple[str, ...]] = {}
    """The scopes that each skill's owner has granted, by skill name. They apply to that skill
    only."""
    requests: dict[str, AccessRequest] = {}
    """The access requests, by skill name."""
    denied_skills: tuple[str, ...] = msgspec.field(default=(), name="barred")
    """The skills that a router's hard rules deny to the current request. This is never stored."""

    @property
    def is_expired(self) -> bool:
        return self.expires is not None and self.expires <= time.time()


def generate_api_key() -> str:
    return "sw_" + secrets.token_urlsafe(32)


def hash_secret(secret: str) -> str:
    # A generated key has 256 random bits, so a slow hash would add no security.
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def authenticate_api_key(authorization: str | None, keys_by_hash: Mapping[str, Key]) -> Key:
    """Return the key for the `authorization` header, or raise if it is not a valid key."""
    scheme, _, secret = (authorization or "").partition(" ")
    if scheme.lower() != "bearer":
        raise SkillwayError(Code.UNAUTHENTICATED, Message("auth.missing_key"))
    key = keys_by_hash.get(hash_secret(secret.strip()))
    if key is None or key.revoked:
        raise SkillwayError(Code.UNAUTHENTICATED, Message("auth.unknown_key"))
    if key.is_expired:
        raise SkillwayError(
            Code.UNAUTHENTICATED,
            Message("auth.expired_key"),
            Message("auth.expired_key_next_step"),
        )
    return key


def require_role(key: Key, *roles: Role) -> None:
    for role in roles:
        if role in key.roles:
            return
    raise SkillwayError(
        Code.FORBIDDEN,
        Message("auth.missing_role", key_name=key.name, roles=join_messages(roles, " or ")),
        Message("auth.missing_role_next_step", role=roles[0]),
    )


def is_skill_owner(key: Key, skill_name: str) -> bool:
    """Return whether `skill_name` has one of the prefixes of `key`. Operators own every skill."""
    return "operator" in key.roles or any(
        skill_name.startswith(prefix.removesuffix("*")) for prefix in key.prefixes
    )


def can_browse_skill(key: Key, skill_name: str) -> bool:
    """Return whether `key` can read the contract, health and usage of `skill_name`."""
    return is_catalog_reader(key) or can_publish_skill(key, skill_name)


def is_catalog_reader(key: Key) -> bool:
    return any(role in key.roles for role in CATALOG_READER_ROLES)


def can_publish_skill(key: Key, skill_name: str) -> bool:
    return ("publisher" in key.roles or "operator" in key.roles) and is_skill_owner(key, skill_name)


def has_scope(key: Key, scope: str, skill_name: str) -> bool:
    return matches_any_pattern(key.scopes, scope) or scope in key.grants.get(skill_name, ())


def require_owner(key: Key, skill_name: str) -> None:
    if not is_skill_owner(key, skill_name):
        raise SkillwayError(
            Code.FORBIDDEN,
            Message(
                "auth.outside_prefixes",
                skill=truncate_text(skill_name),
                key_name=key.name,
                prefixes=", ".join(key.prefixes),
            ),
            Message("auth.outside_prefixes_next_step"),
        )


def matches_any_pattern(patterns: Iterable[str], name: str) -> bool:
    """Return whether `name`, a scope or skill name, matches any of `patterns`.

    A trailing `*` in a pattern matches any suffix.
    """
    for pattern in patterns:
        if pattern == name or (pattern.endswith("*") and name.startswith(pattern[:-1])):
            return True
    return False
