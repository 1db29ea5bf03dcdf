"""Serves the later pages of a truncated response."""

from router_svc.pipeline.context import RequestContext
from router_svc.pipeline.quotas import CallerQuotas
from router_svc.pipeline.results import Completed
from router_svc.responses.envelope import estimate_tokens
from router_svc.responses.pagination import Paginator
from skillway import json_codec


class ResultPages:
    def __init__(self, paginator: Paginator, quotas: CallerQuotas) -> None:
        self._paginator = paginator
        self._quotas = quotas

    async def get_page(self, context: RequestContext, page_token: str) -> Completed:
        page, conversation_id = await self._paginator.get_next_page(context.caller, page_token)
        await self._quotas.enforce_budgets(context, conversation_id)
        token_count = estimate_tokens(json_codec.encode(page.content))
        context.decision.tokens = token_count
        await self._quotas.charge_tokens(context, conversation_id, token_count)
        metadata = {"tokens": token_count, **page.metadata}
        return Completed(page.content, metadata, token_count, page.next_page_token)
