"""Serves a long response in pages, without running its skill again."""

import asyncio
import re
import time
from typing import Any, NamedTuple

from msgspec import UNSET

from router_svc.responses.truncation import iter_chunks, split_value
from router_svc.state.cache import Cache
from skillway.caller import Caller
from skillway.errors import Code, SkillwayError
from skillway.json_codec import compute_digest, encode_canonical
from skillway.messages import Message

PAGE_TTL_SECONDS = 15 * 60
GATEWAY_CHARACTERS = 400
"""The length that a truncated response reserves for `_gateway`."""
MIN_PAGE_CHARACTERS = 100
# The remainder is cached in chunks, so that the cost of a page is independent of the total size.
PAGES_PER_CHUNK = 16
MIN_CHUNK_CHARACTERS = 32_000


class Page(NamedTuple):
    content: dict[str, Any]
    metadata: dict[str, Any]
    """The `_gateway` fields that describe what `content` omits."""
    next_page_token: str | None = None


class Paginator:
    def __init__(self, cache: Cache) -> None:
        self._cache = cache

    async def get_first_page(
        self,
        caller: Caller,
        conversation_id: str | None,
        response: dict[str, Any],
        max_characters: int,
        last_page_metadata: dict[str, Any] | None = None,
    ) -> Page:
        """Return the first page of `response`, and cache the remainder for `caller`."""
        page_length = max(MIN_PAGE_CHARACTERS, max_characters - GATEWAY_CHARACTERS)
        omissions: dict[str, str] = {}

        def split_response() -> tuple[Any, list[Any], str]:
            head, remainder = split_value(response, page_length, omissions)
            # The ID is derived from the content, so that a repeated call caches nothing more.
            time_bucket = int(time.time() // (PAGE_TTL_SECONDS / 2))
            result_id = compute_digest(
                encode_canonical(
                    (response, last_page_metadata, page_length, conversation_id, time_bucket)
                )
            )
            chunk_length = max(MIN_CHUNK_CHARACTERS, PAGES_PER_CHUNK * page_length)
            chunks = [] if remainder is UNSET else list(iter_chunks(remainder, chunk_length))
            return head, chunks, result_id[:16]

        head, chunks, result_id = await asyncio.to_thread(split_response)
        if not chunks:
            return Page(head, {})
        writes = (
            self._cache.put_entry(
                caller,
                f"{result_id}.{chunk_index}",
                [page_length, len(chunks), conversation_id, chunk],
                1.5 * PAGE_TTL_SECONDS,
                metadata=last_page_metadata if chunk_index + 1 == len(chunks) else None,
            )
            for chunk_index, chunk in enumerate(chunks)
        )
        next_token = f"{result_id}.0.0" if all(await asyncio.gather(*writes)) else None
        return _build_truncated_page(head, omissions, next_token)

    async def get_next_page(self, caller: Caller, token: str) -> tuple[Page, str | None]:
        """Return the page for `token`, and the ID of the conversation to charge for it."""
        match = re.fullmatch(r"([0-9a-f]{16})\.([0-9]{1,6})\.([0-9]{1,6})", token)
        entry = await self._cache.get_entry(caller, f"{match[1]}.{match[2]}") if match else None
        if match and entry:
            page_length, chunk_count, conversation_id, remainder = entry.value
            chunk_index = int(match[2])
            page_index = int(match[3])
            for index in range(page_index + 1):
                chunk_omissions: dict[str, str] = {}
                head, remainder = split_value(remainder, page_length, chunk_omissions)
                if remainder is UNSET and index < page_index:
                    break
            else:
                if remainder is not UNSET:
                    next_token = f"{match[1]}.{chunk_index}.{page_index + 1}"
                elif chunk_index + 1 != chunk_count:
                    next_token = f"{match[1]}.{chunk_index + 1}.0"
                else:
                    return Page(head, entry.metadata or {}), conversation_id
                # Counts would cover only this chunk, so report only the truncated strings.
                omissions = {
                    path: "goes on"
                    for path, description in chunk_omissions.items()
                    if description.endswith("characters")
                }
                return _build_truncated_page(head, omissions, next_token), conversation_id
        raise SkillwayError(
            Code.NOT_FOUND,
            Message("result.page_not_found"),
            Message("result.page_not_found_next_step"),
        )


def _build_truncated_page(
    content: dict[str, Any], omissions: dict[str, str], next_token: str | None
) -> Page:
    metadata: dict[str, Any] = (
        {"truncated": True, "left_out": omissions} if omissions else {"truncated": True}
    )
    if next_token is None:
        metadata["next_step"] = "The remaining pages could not be stored. Request less data."
    return Page(content, metadata, next_token)
