"""The last stage: projects, sanitizes and paginates an outcome, and adds the gateway's metadata."""

import asyncio
from functools import partial
from typing import Any

from router_svc.catalog import versions
from router_svc.clock import Clock
from router_svc.invocations.records import Outcome
from router_svc.pipeline.context import RequestContext
from router_svc.pipeline.request import CallRequest, min_optional
from router_svc.pipeline.results import Completed
from router_svc.responses import envelope, patches, projection, prompt_injection, sanitizer
from router_svc.responses.pagination import MIN_PAGE_CHARACTERS, Page, Paginator
from router_svc.responses.truncation import get_json_length
from router_svc.state.cache import Cache
from skillway import json_codec
from skillway.manifest.contract import is_unanswerable, split_content
from skillway.manifest.model import CONTENT_KEY
from skillway.manifest.paths import PathTree

DEFAULT_OUTPUT_CHARACTERS = 20_000
TYPICAL_METADATA_CHARACTERS = 200
MAX_INLINE_SANITIZE_BYTES = 64 * 1024
"""A larger result is sanitized in a thread."""

_UNANSWERABLE_FIELDS: PathTree = {"answerable": {}, "hint": {}}
_UNTRUSTED_METADATA: PathTree = {"reason": {}}


class ResponseBuilder:
    def __init__(self, cache: Cache, paginator: Paginator, clock: Clock) -> None:
        self._cache = cache
        self._paginator = paginator
        self._clock = clock

    async def build_response(
        self,
        context: RequestContext,
        request: CallRequest,
        outcome: Outcome,
        *,
        name: str,
        version_number: str,
    ) -> Completed:
        """Return the response for a call to `name`, or raise the failure of `outcome`."""
        if outcome.failure:
            raise outcome.to_error()
        catalog = context.snapshot.catalog
        skill = catalog.skills[name.partition("@")[0]]
        extra_metadata: dict[str, Any] = {}
        advice = versions.get_deprecation_advice(catalog, context.key, skill, version_number)
        if advice:
            extra_metadata |= {"deprecated": True, "suggestion": advice}
        if outcome.steps:
            extra_metadata["steps"] = outcome.steps

        skill_limit = outcome.max_characters
        if skill.record.overrides:
            override = skill.record.get_override(version_number, context.received_at)
            skill_limit = override.max_output_characters or skill_limit
        max_characters = (
            min_optional(skill_limit, request.max_output_characters) or DEFAULT_OUTPUT_CHARACTERS
        )

        result, content_blocks = split_content(outcome.result)
        if outcome.fields and request.view == "concise":
            required_fields = _UNANSWERABLE_FIELDS if is_unanswerable(result) else {}
            result = projection.project_fields(result, outcome.fields | required_fields)
        if content_blocks:
            result, content_blocks = envelope.inline_long_text_blocks(
                result, content_blocks, max_characters
            )
        content = envelope.wrap_result(result)
        encoded = json_codec.encode(content)

        flagged_paths: list[str] = []
        has_injection = prompt_injection.has_injection(encoded)
        if has_injection or outcome.untrusted is not None:
            sanitize_result = partial(
                sanitizer.sanitize_value,
                result,
                outcome.untrusted,
                flagged_paths,
                should_scan=has_injection,
            )
            is_small = len(encoded) <= MAX_INLINE_SANITIZE_BYTES
            result = sanitize_result() if is_small else await asyncio.to_thread(sanitize_result)
            content = envelope.wrap_result(result)
            encoded = json_codec.encode(content)
        metadata_characters = TYPICAL_METADATA_CHARACTERS
        upstream_metadata = None
        if outcome.metadata:
            upstream_metadata = _sanitize_metadata(outcome.metadata, flagged_paths)
            extra_metadata |= upstream_metadata
            metadata_characters += get_json_length(outcome.metadata)

        capacity = max(MIN_PAGE_CHARACTERS, max_characters - metadata_characters)
        page: Page | None = None
        if len(encoded) > capacity and len(encoded.decode()) > capacity:
            page = await self._paginator.get_first_page(
                context.caller,
                request.conversation_id,
                content,
                max_characters + TYPICAL_METADATA_CHARACTERS - metadata_characters,
                # Without it, the last page would look like the end of the upstream's list.
                last_page_metadata=upstream_metadata,
            )
        elif request.base_result_id is not None:
            page = await patches.build_patch_response(
                self._cache, context.caller, content, request.base_result_id
            )
        if page:
            content = page.content
            encoded = json_codec.encode(content)
            extra_metadata |= page.metadata
        if request.explain:
            extra_metadata["inputs"] = request.arguments
            extra_metadata["outputs_summary"] = json_codec.summarize_fields(content)

        token_count = envelope.estimate_tokens(encoded)
        context.decision.tokens = token_count
        # A truncated image is useless, and a model is not charged for it by the byte.
        if content_blocks:
            content_blocks = sanitizer.sanitize_content_blocks(content_blocks, flagged_paths)
            content = content | {CONTENT_KEY: content_blocks}
        if flagged_paths:
            extra_metadata["flagged"] = flagged_paths
        metadata = {
            "skill": name,
            "version": version_number,
            "trace_id": context.trace.id,
            "latency_ms": round((self._clock.monotonic() - context.started_at) * 1000),
            "tokens": token_count,
            **extra_metadata,
        }
        return Completed(content, metadata, token_count, page.next_page_token if page else None)


def _sanitize_metadata(metadata: dict[str, Any], flagged_paths: list[str]) -> dict[str, Any]:
    sanitized: dict[str, Any] = sanitizer.sanitize_value(
        metadata,
        _UNTRUSTED_METADATA,
        flagged_paths,
        (envelope.GATEWAY_KEY,),
        should_scan=prompt_injection.has_injection(json_codec.encode(metadata)),
    )
    return sanitized
