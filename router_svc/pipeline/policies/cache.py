"""Serves a read from the caller's cache. Lint allows `cacheSeconds` only on reads."""

from router_svc.catalog.snapshot import Version
from router_svc.invocations.records import Outcome
from router_svc.pipeline.calls import ResolvedCall
from router_svc.pipeline.policy import CallHandler, Policy
from router_svc.pipeline.results import Executed, ExecutionResult
from router_svc.state.cache import Cache
from skillway.json_codec import compute_digest, encode_canonical


class CachePolicy(Policy):
    def __init__(self, cache: Cache) -> None:
        self._cache = cache

    def is_enabled(self, version: Version) -> bool:
        return bool(version.manifest.policy.cache_seconds)

    async def apply(self, next_handler: CallHandler, call: ResolvedCall) -> ExecutionResult:
        if not _is_cacheable(call):
            return await next_handler(call)
        version = call.version
        caller = call.context.caller
        cache_key = _make_cache_key(call)
        entry = await self._cache.get_entry(caller, cache_key)
        if entry:
            call.context.decision.reused = "cached"
            outcome = Outcome.from_result(version, entry.value, entry.metadata)
            return Executed(call, outcome, is_cached=True)
        result = await next_handler(call)
        if isinstance(result, Executed):
            value = result.outcome.result
            metadata = result.outcome.metadata
            # An entry cannot hold a failure or a composite's steps.
            if result.outcome == Outcome.from_result(version, value, metadata):
                ttl_seconds = version.manifest.policy.cache_seconds or 0
                await self._cache.put_entry(
                    caller, cache_key, value, ttl_seconds, metadata=metadata
                )
        return result


def _is_cacheable(call: ResolvedCall) -> bool:
    """A repeatable call and a job have their own record, and a precondition must be fresh."""
    if call.repeatable_id or call.is_precondition or call.is_job:
        return False
    return call.conversation_tokens >= (call.version.manifest.policy.cache_after_tokens or 0)


def _make_cache_key(call: ResolvedCall) -> str:
    # Users who share an API key may differ only in `context` or `conversation_id`.
    request = call.request
    inputs: list[object] = [
        call.version.ref,
        call.arguments,
        request.context,
        request.conversation_id,
    ]
    if call.backend.is_access_dependent:
        key = call.context.key
        inputs += [call.intent, call.context.caller.tier, key.scopes, key.grants, key.denied_skills]
    return "cache " + compute_digest(encode_canonical(inputs))
