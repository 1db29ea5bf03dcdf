"""Stores the session in an encrypted cookie, so that any replica can serve any request."""

import base64
import hashlib
import hmac
import secrets
from contextlib import suppress
from urllib.parse import urlsplit

import msgspec
from aiohttp import web
from cryptography.fernet import Fernet, InvalidToken

from skillway.errors import Code, SkillwayError

SESSION_TTL_SECONDS = 8 * 3600
MIN_SECRET_CHARACTERS = 24


class Session(msgspec.Struct):
    api_key: str = ""
    """Empty until the user signs in."""
    name: str = ""
    roles: tuple[str, ...] = ()
    """Used only to build the menu. The registry and the router authorize every request."""
    csrf: str = msgspec.field(default_factory=lambda: secrets.token_urlsafe(24))


class Notice(msgspec.Struct):
    """A flash message for the next page.

    It has its own cookie, so that a slow response never overwrites a newer session cookie.
    """

    text: str = ""


class CookieStore:
    def __init__(self, secret: str | None, *, is_local: bool) -> None:
        secret = secret or secrets.token_hex()
        if len(secret) < MIN_SECRET_CHARACTERS:
            raise SkillwayError(
                Code.INVALID_SETTING,
                f"The session secret has fewer than {MIN_SECRET_CHARACTERS} characters.",
                "Use a random secret, such as the output of `openssl rand -hex 32`.",
            )
        self._fernet = Fernet(base64.urlsafe_b64encode(hashlib.sha256(secret.encode()).digest()))
        self._is_local = is_local

    def read_cookie[T](self, request: web.Request, value_type: type[T]) -> T | None:
        with suppress(InvalidToken, ValueError):
            ciphertext = request.cookies.get(_get_cookie_name(request, value_type), "")
            return msgspec.json.decode(
                self._fernet.decrypt(ciphertext, SESSION_TTL_SECONDS), type=value_type
            )
        return None

    def write_cookie(
        self, request: web.Request, response: web.StreamResponse, value: object
    ) -> None:
        """Set the encrypted cookie for `value`. It is Secure unless served over loopback HTTP."""
        response.set_cookie(
            _get_cookie_name(request, type(value)),
            self._fernet.encrypt(msgspec.json.encode(value)).decode(),
            httponly=True,
            # With Strict, a link from an alert would arrive without the session. Lax is safe
            # because no GET request changes data.
            samesite="Lax",
            secure=not self._is_local or request.headers.get("X-Forwarded-Proto") == "https",
        )


def _get_cookie_name(request: web.Request, value_type: type) -> str:
    """Return the cookie name for `value_type`, with the request's port as a suffix.

    Cookies are not isolated by port, and one host may run several consoles.
    """
    port = request.host.rpartition(":")[2]
    port_suffix = port if port.isascii() and port.isdecimal() else ""
    return f"skillway_{value_type.__name__.lower()}{port_suffix}"


def verify_csrf(request: web.Request, session: Session, csrf_token: str) -> None:
    """Raise FORBIDDEN unless `request` is same-origin and `csrf_token` matches the session's.

    Another port of the same host counts as a different origin.
    """
    fetch_site = request.headers.get("Sec-Fetch-Site")
    origin = request.headers.get("Origin")
    is_same_origin = (
        fetch_site == "same-origin"
        if fetch_site
        else not origin or _parse_origin_host(origin) == request.host
    )
    if not (
        is_same_origin
        and hmac.compare_digest(csrf_token.encode(errors="replace"), session.csrf.encode())
    ):
        raise SkillwayError(
            Code.FORBIDDEN,
            "This form has expired, or did not come from the console. Nothing was changed.",
            "Reload the page and try again. The console requires HTTPS, except on localhost.",
        )


def _parse_origin_host(origin: str) -> str:
    with suppress(ValueError):
        return urlsplit(origin).netloc
    return ""
