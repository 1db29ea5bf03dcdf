"""Adds the gateway's own credentials to an upstream's requests, and redacts their echoes."""

import asyncio
import base64
import json
import logging
import re
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from urllib.parse import quote, quote_plus, unquote_plus

import msgspec
from yarl import URL

from router_svc.config import Credential
from router_svc.dispatch import NotStartedError
from router_svc.http_client.client import HttpClient, UnexpectedResponseError
from router_svc.http_client.messages import Request
from skillway.errors import Code, SkillwayError
from skillway.messages import Message
from skillway.untrusted_text import (
    MIN_REDACTED_CHARACTERS,
    REDACTED_PLACEHOLDER,
    quote_upstream_text,
)

log = logging.getLogger(__name__)

DEFAULT_TOKEN_TTL_SECONDS = 300
RENEWAL_LIFETIME_RATIO = 0.8
RETRY_DELAY_SECONDS = 1.0

_OAUTH_ERROR_FIELD = re.compile(r'"error(?:_description)?"\s*:\s*"([^"]*)"')


class _Token(msgspec.Struct):
    access_token: str
    expires_in: float | str | None = None


class CredentialProvider:
    """All the credentials of one upstream, which are sent together."""

    def __init__(self, credentials: Sequence[Credential], http_client: HttpClient) -> None:
        self._sources = [
            _TokenSource(credential, http_client)
            if credential.type == "oauth2"
            else _SecretSource(credential)
            for credential in credentials
        ]

    async def get_values(self) -> list[str]:
        """Return the value of each credential, renewing an OAuth token if it is due."""
        return [await source.get_value() for source in self._sources]

    def add_to_request(self, request: Request, values: Sequence[str]) -> Request:
        """Return `request` with `values`, each of which replaces any argument of the same name."""
        url = request.url
        headers = request.headers
        for source, value in zip(self._sources, values, strict=True):
            location, name = source.target
            if location == "query":
                url = _set_query_parameter(url, name, value)
            elif location == "cookie":
                cookies = _remove_pairs(headers.get("Cookie", "").split("; "), name)
                headers = headers | {"Cookie": "; ".join([*cookies, f"{name}={value}"])}
            else:
                lowercase_name = name.lower()
                headers = {key: headers[key] for key in headers if key.lower() != lowercase_name}
                headers[name] = value
        return request._replace(url=url, headers=headers)

    def redact_secrets(
        self, content: bytes, min_characters: int = MIN_REDACTED_CHARACTERS
    ) -> bytes:
        """Return `content` with the credentials redacted, because some servers echo them."""
        secrets = [secret for source in self._sources for secret in source.list_secrets()]
        return _redact_secrets(content, secrets, min_characters)

    def handle_rejection(self, values: Sequence[str]) -> bool:
        """Record a 401 response to `values`, and return whether new values might succeed."""
        results = [
            source.handle_rejection(value)
            for source, value in zip(self._sources, values, strict=True)
        ]
        return any(results)


class _SecretSource:
    """A credential whose value is derived from its secret."""

    def __init__(self, credential: Credential) -> None:
        self.target = credential.target
        self._credential = credential
        self._user = credential.read_user()
        self._secret = credential.read_secret()
        self._value = self._format_value()
        self._previous_value = ""

    async def get_value(self) -> str:
        return self._value

    def list_secrets(self) -> list[str]:
        """Return the texts to redact. A call in flight may have sent the previous value."""
        return [self._secret, _strip_scheme(self._value), _strip_scheme(self._previous_value)]

    def handle_rejection(self, value: str) -> bool:
        if self._credential.secret_file:  # Kubernetes, for one, rotates a token in its file.
            with suppress(SkillwayError):
                self._secret = self._credential.read_secret()
            self._set_value(self._format_value())
        return value != self._value

    def _set_value(self, value: str) -> None:
        if value != self._value:
            self._previous_value = self._value
            self._value = value

    def _format_value(self) -> str:
        if self._credential.type == "basic":
            return _format_basic_value(self._user, self._secret)
        if self._credential.type == "bearer":
            prefix = f"{self._credential.scheme or 'Bearer'} "
            return prefix + self._secret.removeprefix(prefix)
        return "" if self._credential.type == "oauth2" else self._secret


class _TokenSource(_SecretSource):
    """A credential whose value is an OAuth access token."""

    def __init__(self, credential: Credential, http_client: HttpClient) -> None:
        super().__init__(credential)
        self._http_client = http_client
        self._basic_value = _format_basic_value(quote_plus(self._user), quote_plus(self._secret))
        self._fetch_lock = asyncio.Lock()
        self._client_authentication = credential.client_authentication
        self._renew_at = 0.0
        self._failure = Message("upstream.token_unavailable")

    async def get_value(self) -> str:
        if time.monotonic() >= self._renew_at:
            async with self._fetch_lock:
                if time.monotonic() >= self._renew_at:
                    await self._renew_token()
        if not self._value:
            raise NotStartedError(Code.UNAVAILABLE, self._failure)
        return self._value

    def list_secrets(self) -> list[str]:
        return [*super().list_secrets(), _strip_scheme(self._basic_value)]

    def handle_rejection(self, value: str) -> bool:
        if value == self._value:
            self._renew_at = 0.0
        return True

    async def _renew_token(self) -> None:
        try:
            token = await self._fetch_token()
            ttl_seconds = float(
                DEFAULT_TOKEN_TTL_SECONDS if token.expires_in is None else token.expires_in
            )
        except (OSError, ValueError) as error:
            self._record_failure(error)
        else:
            self._set_value(f"Bearer {token.access_token}")
            self._renew_at = time.monotonic() + ttl_seconds * RENEWAL_LIFETIME_RATIO

    def _record_failure(self, error: Exception) -> None:
        self._renew_at = time.monotonic() + RETRY_DELAY_SECONDS
        self._failure = Message("upstream.token_unavailable")
        reason = str(error)
        if isinstance(error, UnexpectedResponseError):
            excerpt = error.excerpt
            if error.status < 300:
                # Only the error fields are quoted, since another field may have the token.
                excerpt = "; ".join(_OAUTH_ERROR_FIELD.findall(excerpt))
                reason = f"status {error.status} without a JSON `access_token`. {excerpt}"
            if excerpt:
                excerpt = quote_upstream_text(excerpt)
                self._failure = Message(
                    "upstream.token_refused", status=error.status, reason=excerpt
                )
        log.warning("Failed to fetch a token from %s: %s", self._credential.token_url, reason)

    async def _fetch_token(self) -> _Token:
        """Fetch a token. No API document states how a client authenticates, so try both methods."""
        method = self._client_authentication or "basic"
        try:
            token = await self._request_token(method)
        except UnexpectedResponseError as error:
            is_client_rejected = error.status == 401 or "client" in error.excerpt.lower()
            can_choose = (
                not self._client_authentication and self._credential.grant_type != "password"
            )
            if not (can_choose and is_client_rejected):
                raise
            method = "body"
            token = await self._request_token(method)
        self._client_authentication = method
        return token

    async def _request_token(self, client_authentication: str) -> _Token:
        credential = self._credential
        form = {
            "grant_type": credential.grant_type,
            "scope": credential.scope,
            "audience": credential.audience,
            **credential.token_parameters,
        }
        headers = {"Accept": "application/json"}
        if credential.grant_type == "password":
            form |= {"username": self._user, "password": self._secret}
        elif client_authentication == "body":
            form |= {"client_id": self._user, "client_secret": self._secret}
        else:
            headers["Authorization"] = self._basic_value
        token: _Token = await self._http_client.fetch_json(
            "POST",
            credential.token_url or "",
            response_type=_Token,
            redact_secrets=lambda body: _redact_secrets(body, self.list_secrets(), 1),
            data={name: value for name, value in form.items() if value},
            headers=headers,
        )
        return token


def _set_query_parameter(url: URL, name: str, value: str) -> URL:
    """Return `url` with query parameter `name` set to `value`, and the others byte-identical."""
    pairs = _remove_pairs(url.raw_query_string.split("&"), name)
    pairs.append(f"{quote(name, safe='')}={quote(value, safe='')}")
    return URL(f"{str(url).partition('?')[0]}?{'&'.join(pairs)}", encoded=True)


def _remove_pairs(pairs: list[str], name: str) -> list[str]:
    """Return the `name=value` `pairs`, except those that a server could decode as `name`."""
    return [
        pair
        for pair in pairs
        if pair and unquote_plus(pair.partition("=")[0]).lower() != name.lower()
    ]


def _redact_secrets(content: bytes, secrets: list[str], min_characters: int) -> bytes:
    # Longest first, since one secret may contain another.
    for secret in sorted(set(secrets), key=len, reverse=True):
        if len(secret) >= min_characters:
            for encoding in _list_encodings(secret):
                content = content.replace(encoding, REDACTED_PLACEHOLDER.encode())
    return content


@lru_cache(256)
def _list_encodings(secret: str) -> set[bytes]:
    """Return the raw, JSON-escaped, percent-encoded and UTF-16 forms of `secret`."""
    json_escaped = json.dumps(secret)[1:-1]
    json_forms = (json_escaped, json_escaped.replace("/", "\\/"))
    url_forms = (quote(secret, safe=""), quote_plus(secret))
    encodings = {form.encode() for form in (secret, *json_forms, *url_forms)}
    return encodings | {secret.encode("utf-16-le"), secret.encode("utf-16-be")}


def _strip_scheme(value: str) -> str:
    return value.rpartition(" ")[2]


def _format_basic_value(user: str, password: str) -> str:
    return "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()
