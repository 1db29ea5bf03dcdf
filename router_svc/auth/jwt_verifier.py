"""Verifies JWTs against their issuers' published keys."""

import asyncio
import logging
import time
from collections.abc import Sequence
from typing import Any

import jwt
from cachetools import FIFOCache

from router_svc.config import Issuer
from router_svc.http_client.client import (
    HttpClient,
)
from skillway.caller import Caller
from skillway.errors import Code, SkillwayError, get_exception_text
from skillway.messages import Message
from skillway_common.api_keys import Key

log = logging.getLogger(__name__)

# HMAC algorithms are excluded, because an attacker could use a public key as the secret.
ALGORITHMS = (
    "RS256",
    "RS384",
    "RS512",
    "PS256",
    "PS384",
    "PS512",
    "ES256",
    "ES384",
    "ES512",
    "EdDSA",
)
CLOCK_SKEW_SECONDS = 30
REFRESH_INTERVAL_SECONDS = 300.0
MIN_FETCH_INTERVAL_SECONDS = 1.0
"""The minimum time between two fetches of a key set, however many tokens name unknown keys."""
MAX_CACHED_TOKENS = 10_000


class _KeySet:
    def __init__(self, issuer: Issuer, http_client: HttpClient) -> None:
        self.issuer = issuer
        self.keys: dict[str | None, jwt.PyJWK] = {}
        self.is_reachable = False
        self._http_client = http_client
        self._fetched_at = -MIN_FETCH_INTERVAL_SECONDS
        self._fetch_lock = asyncio.Lock()

    async def refresh_keys(self) -> bool:
        """Fetch the keys, and return whether any previous key was removed or replaced.

        Skip the fetch if another fetch started after this call did.
        """
        requested_at = time.monotonic()
        async with self._fetch_lock:
            if self._fetched_at >= requested_at:
                return False
            await asyncio.sleep(self._fetched_at + MIN_FETCH_INTERVAL_SECONDS - time.monotonic())
            self._fetched_at = time.monotonic()
            previous_keys = self.keys
            try:
                jwk_set = jwt.PyJWKSet.from_dict(
                    await self._http_client.fetch_json("GET", self.issuer.jwks_url)
                )
            except (OSError, jwt.PyJWTError, AttributeError) as error:
                log.warning(
                    "Failed to fetch the keys of %s; using the cached keys: %r",
                    self.issuer.issuer,
                    error,
                )
                self.is_reachable = False
                return False
            signing_keys = (key for key in jwk_set.keys if key.public_key_use in (None, "sig"))
            self.keys = {
                key.key_id: key for key in signing_keys if key.algorithm_name in ALGORITHMS
            }
            self.is_reachable = True
            return any(
                key_id not in self.keys or self.keys[key_id].key != key.key
                for key_id, key in previous_keys.items()
            )


class JwtVerifier:
    def __init__(self, issuers: Sequence[Issuer], http_client: HttpClient) -> None:
        self._key_sets = {issuer.issuer: _KeySet(issuer, http_client) for issuer in issuers}
        self._identity_cache: FIFOCache[str, tuple[Key, Caller]] = FIFOCache(MAX_CACHED_TOKENS)

    async def verify_token(self, token: str) -> tuple[Key, Caller]:
        """Verify `token`, and return its permissions as a `Key`, and its caller."""
        identity = self._identity_cache.get(token)
        if identity is None:
            try:
                identity = await self._decode_token(token)
            except (jwt.PyJWTError, ValueError, TypeError, OverflowError) as error:
                raise SkillwayError(
                    Code.UNAUTHENTICATED,
                    Message("token.refused", reason=_describe_token_error(error)),
                    Message("token.refused_next_step"),
                ) from None
            self._identity_cache[token] = identity
        if identity[0].is_expired:
            raise SkillwayError(Code.TOKEN_EXPIRED, Message("token.expired"))
        return identity

    async def run(self) -> None:
        while True:
            await asyncio.sleep(REFRESH_INTERVAL_SECONDS)
            for key_set in self._key_sets.values():
                await self._refresh_key_set(key_set)

    async def _refresh_key_set(self, key_set: _KeySet) -> None:
        if await key_set.refresh_keys():
            self._identity_cache.clear()

    async def _decode_token(self, token: str) -> tuple[Key, Caller]:
        unverified = jwt.decode_complete(token, options={"verify_signature": False})
        key_set = self._key_sets.get(unverified["payload"].get("iss"))
        if key_set is None:
            raise jwt.InvalidIssuerError(Message("token.untrusted_issuer"))
        key_id = unverified["header"].get("kid")
        if key_id not in key_set.keys:
            await self._refresh_key_set(key_set)
        if key_id not in key_set.keys and not key_set.is_reachable:
            raise SkillwayError(Code.UNAVAILABLE, Message("token.keys_unavailable"))
        if key_id not in key_set.keys:
            raise jwt.InvalidTokenError(Message("token.unknown_signing_key"))
        claims = jwt.decode(
            token,
            key_set.keys[key_id],
            ALGORITHMS,
            audience=key_set.issuer.audience,
            issuer=key_set.issuer.issuer,
            leeway=CLOCK_SKEW_SECONDS,
            options={"require": ["exp"], "verify_exp": False},  # Expiry is checked at every use.
        )
        return _build_identity(key_set.issuer, claims)


def _describe_token_error(error: Exception) -> str:
    match error:
        case jwt.MissingRequiredClaimError():
            return Message("token.missing_claim", claim=error.claim)
        case jwt.InvalidSignatureError():
            return Message("token.invalid_signature")
        case jwt.InvalidAlgorithmError():
            return Message("token.invalid_algorithm")
        case jwt.InvalidAudienceError():
            return Message("token.wrong_audience")
        case jwt.ImmatureSignatureError():
            return Message("token.not_yet_valid")
        case jwt.InvalidIssuedAtError():
            return Message("token.invalid_claim", claim="iat")
        case jwt.exceptions.InvalidSubjectError():
            return Message("token.invalid_claim", claim="sub")
        case jwt.exceptions.InvalidJTIError():
            return Message("token.invalid_claim", claim="jti")
    text = get_exception_text(error)
    return text if isinstance(text, Message) else Message("token.malformed")


def _build_identity(issuer: Issuer, claims: dict[str, Any]) -> tuple[Key, Caller]:
    def get_claim_values(name: str | None) -> tuple[str, ...]:
        value = claims.get(name or "", ())
        return tuple(value.split() if isinstance(value, str) else map(str, value))

    claim_names = issuer.claims
    subject = claims.get(claim_names.subject)
    tier = str(claims.get(claim_names.tier or "", ""))
    client = str(claims.get(claim_names.client) or claims.get("azp") or "")
    if not (isinstance(subject, str) and subject and f"{subject}{client}{tier}".isprintable()):
        raise jwt.MissingRequiredClaimError(claim_names.subject)
    key = Key(
        name=f"{client} of {issuer.issuer}",  # No API key can have such a name.
        sha256="",
        roles=("caller",),
        scopes=get_claim_values(claim_names.scopes),
        groups=get_claim_values(claim_names.groups),
        tier=tier,
        expires=int(claims["exp"]),
    )
    return key, Caller(issuer.issuer, client, subject, tier)
