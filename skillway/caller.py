"""The verified identity behind a call."""

import msgspec

from skillway.json_codec import compute_digest


class Caller(msgspec.Struct, frozen=True, cache_hash=True):
    """A caller's identity. State is stored per (`issuer`, `client`, `subject`)."""

    issuer: str
    """The issuer of the credential: `skillway` for an API key."""
    client: str
    """The calling program: the API key's name."""
    subject: str
    """The user on whose behalf the client calls. It equals `client` if no user is named."""
    tier: str = ""
    """The credential's tier, which is not part of the caller's identity."""


def derive_private_id(caller: Caller, name: str) -> str:
    """Derive an id from `caller` and `name` that no other caller can produce with any name."""
    return compute_digest(msgspec.json.encode((caller.issuer, caller.client, caller.subject, name)))
