"""Splits and classifies the names of skills and arguments, and derives their aliases for tools."""

import functools
import itertools
import re
from collections.abc import Collection

from skillway.json_codec import compute_digest

MAX_ALIAS_CHARACTERS = 44

IDENTIFIER_WORDS = {"id", "no", "number", "code", "ref", "reference", "sid", "sku", "uuid"}

_VALID_ARGUMENT_NAME = re.compile(r"[\w.-]{1,64}", re.ASCII)
_MAX_SANITIZED_CHARACTERS = 50
"""Leaves room for a suffix that resolves a collision."""
_WORD_BOUNDARY = re.compile(r"[._-]+|(?<=[a-z0-9])(?=[A-Z])")


def split_name_words(name: str) -> list[str]:
    """Split `name` into lower-case words: `order.cancel` and `orderCancel` give the same two."""
    return _WORD_BOUNDARY.sub(" ", name).lower().split()


def is_identifier(name: str) -> bool:
    return bool(IDENTIFIER_WORDS.intersection(split_name_words(name)[-1:]))


def is_page_size(name: str) -> bool:
    return " ".join(split_name_words(name)) in (
        "limit",
        "page size",
        "per page",
        "max results",
        "top k",
    )


@functools.lru_cache(100_000)
def derive_alias(name: str, *, unique: bool = False) -> str:
    """Derive a tool name from `name` that every model provider accepts.

    The length limit allows for a prefix that a client adds. `unique` forces a hash suffix.
    """
    alias = re.sub(r"^(?=\d)|[^\w-]", "_", name, flags=re.ASCII)
    # An alias that ends like `_v2` could collide with the alias of a later contract.
    if (
        unique
        or len(alias) > MAX_ALIAS_CHARACTERS
        or (alias != name and re.search(r"_v\d+$", alias))
    ):
        return f"{alias[: MAX_ALIAS_CHARACTERS - 7]}_{_hash_name(name)}"
    return alias


def is_valid_argument_name(name: str) -> bool:
    """Return whether every model provider accepts `name` as a key of `properties`."""
    return _VALID_ARGUMENT_NAME.fullmatch(name) is not None


def sanitize_argument_name(name: str) -> str:
    """Return `name` if it is valid, and otherwise a valid name, such as `top` for `$top`.

    Different names may give the same result, so the caller must resolve collisions.
    """
    if is_valid_argument_name(name):
        return name
    sanitized = name.replace("<", "_lt").replace(">", "_gt").removesuffix("[]")
    sanitized = re.sub(r"[^\w.-]+", "_", sanitized, flags=re.ASCII).strip("_")
    return sanitized[:_MAX_SANITIZED_CHARACTERS] or f"value_{_hash_name(name)}"


def derive_argument_aliases(names: Collection[str]) -> dict[str, str]:
    """Return a distinct alias for each invalid name in `names`. No alias is in `names`.

    The result does not depend on the order of `names`.
    """
    if all(map(_VALID_ARGUMENT_NAME.fullmatch, names)):
        return {}
    aliases = {}
    used_names = set(names)
    for name in sorted(itertools.filterfalse(_VALID_ARGUMENT_NAME.fullmatch, names)):
        sanitized = sanitize_argument_name(name)
        alias = sanitized
        while alias in used_names:
            alias = f"{sanitized}_{_hash_name(name + alias)}"
        used_names.add(alias)
        aliases[name] = alias
    return aliases


def _hash_name(name: str) -> str:
    return compute_digest(name.encode(errors="surrogatepass"))[:6]
