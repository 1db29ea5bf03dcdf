"""The arguments and options of a call, as every transport accepts them."""

from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from skillway.manifest.model import MAX_TIMEOUT_MS

Name = Annotated[str, Meta(min_length=1, max_length=255)]


class CallRequest(msgspec.Struct, forbid_unknown_fields=True):
    """The arguments and options of a call."""

    arguments: dict[str, Any] = {}
    version: Name | None = None
    context: dict[str, Any] = {}
    conversation_id: Name | None = None
    idempotency_key: Name | None = None
    deadline_ms: Annotated[int, Meta(ge=1, le=MAX_TIMEOUT_MS)] | None = None
    max_output_characters: Annotated[int, Meta(ge=1)] | None = None
    view: Literal["concise", "full"] = "concise"
    base_result_id: Annotated[str, Meta(max_length=64)] | None = msgspec.field(
        default=None, name="holds"
    )
    """The `result_id` of an earlier response, to get a patch against it; empty to get an id."""
    explain: bool = False
    asynchronous: bool = msgspec.field(default=False, name="async")
    key_for_writes: bool = False
    """If True, a read ignores the key, so a client that always sends one gets the cache."""


def min_optional(first: int | None, second: int | None) -> int | None:
    """Return the smaller of `first` and `second`, ignoring None and 0."""
    return min(first, second) if first and second else first or second
