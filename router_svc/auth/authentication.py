"""Identifies the caller from a request's headers. The request body never affects identity."""

from msgspec.structs import replace

from router_svc.auth.jwt_verifier import JwtVerifier
from router_svc.catalog.snapshot import Snapshot
from skillway.caller import Caller
from skillway.errors import Code, SkillwayError
from skillway.messages import Message
from skillway_common.api_keys import (
    ACT_FOR_USERS,
    CATALOG_READER_ROLES,
    Key,
    authenticate_api_key,
    require_role,
)

API_KEY_ISSUER = "skillway"
MAX_SUBJECT_CHARACTERS = 255


async def identify_caller(
    snapshot: Snapshot, jwt_verifier: JwtVerifier, authorization: str, subject: str | None
) -> tuple[Key, Caller]:
    """Return the key and the caller for the Authorization and Skillway-Subject header values."""
    if authorization.count(".") == 2 and authorization[:9].lower() == "bearer ey":
        key, caller = await jwt_verifier.verify_token(authorization[7:])
    else:
        key = authenticate_api_key(authorization, snapshot.keys_by_hash)
        require_role(
            key, "caller", "publisher", *CATALOG_READER_ROLES
        )  # Other roles use only the registry.
        caller = Caller(API_KEY_ISSUER, key.name, key.name, key.tier)
    if subject is None:
        return key, caller
    if ACT_FOR_USERS not in key.scopes:
        raise SkillwayError(
            Code.FORBIDDEN,
            Message("auth.subject_needs_scope", scope=ACT_FOR_USERS),
            Message("auth.subject_needs_scope_next_step"),
        )
    if not (0 < len(subject) <= MAX_SUBJECT_CHARACTERS and subject.isprintable()):
        message = Message("auth.invalid_subject", max_length=MAX_SUBJECT_CHARACTERS)
        raise SkillwayError(Code.INVALID_REQUEST, message)
    return key, replace(caller, subject=subject)


def refresh_key(key: Key, caller: Caller, snapshot: Snapshot) -> Key:
    """Return the current state of `key` for a child call. It may have been revoked meanwhile."""
    if caller.issuer != API_KEY_ISSUER:
        return key
    current_key = snapshot.keys.get(key.name)
    if not current_key or current_key.revoked or current_key.is_expired:
        raise SkillwayError(Code.UNAUTHENTICATED, Message("auth.key_no_longer_valid"))
    return (
        replace(current_key, denied_skills=key.denied_skills) if key.denied_skills else current_key
    )
