"""Responds with a JSON Patch against a base result that the caller already has."""

import asyncio
from typing import Any

from router_svc.responses.pagination import PAGE_TTL_SECONDS, Page
from router_svc.responses.truncation import get_json_length
from router_svc.state.cache import Cache
from skillway.caller import Caller
from skillway.json_codec import compute_digest, encode_canonical

MAX_CHARACTERS = 100_000
"""Computing a patch takes superlinear time, so a longer response is sent in full."""


async def build_patch_response(
    cache: Cache, caller: Caller, response: dict[str, Any], base_result_id: str
) -> Page:
    """Return `response` as a patch against the result with `base_result_id`.

    Return the full `response` if the base result is not cached or the patch is not shorter.
    """
    if get_json_length(response) > MAX_CHARACTERS:
        return Page(response, {})
    result_id = compute_digest(encode_canonical(response))[:16]
    base_entry = (
        await cache.get_entry(caller, f"result {base_result_id}") if base_result_id else None
    )
    await cache.put_entry(caller, f"result {result_id}", response, PAGE_TTL_SECONDS)
    if base_entry:
        patch = await asyncio.to_thread(_compute_patch, base_entry.value, response)
        if patch is not None:
            return Page({"patch": patch}, {"result_id": result_id, "patches": base_result_id})
    return Page(response, {"result_id": result_id})


def _compute_patch(source: Any, target: Any) -> Any:
    import jsonpatch  # The import takes 2 MB, and few callers request patches.

    try:
        patch = jsonpatch.make_patch(source, target)
        # jsonpatch uses Python's equality, under which 1 equals True.
        is_exact = encode_canonical(patch.apply(source)) == encode_canonical(target)
    except jsonpatch.JsonPatchException, jsonpatch.JsonPointerException, TypeError:
        return None
    return (
        patch.patch
        if is_exact and get_json_length({"patch": patch.patch}) < get_json_length(target)
        else None
    )
