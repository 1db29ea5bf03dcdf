"""One JSON-RPC request, with the context that its handlers need to render a response."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import msgspec

from router_svc.pipeline.context import RequestContext
from router_svc.transport.http.messages import HttpRequest
from router_svc.transport.mcp.advice import reword_message
from router_svc.transport.mcp.listing import Listing, ListingSelector, ToolListQuery
from router_svc.transport.mcp.protocol import Client
from router_svc.transport.result_encoder import ResultEncoder
from skillway.errors import SkillwayError

JOB_NEXT_STEP = "After poll_after_ms, call skillway_job with this job_id."


class McpRequest(msgspec.Struct, frozen=True):
    http: HttpRequest
    context: RequestContext
    """The access rules for a call or a routed sentence are not applied to its key."""
    client: Client
    params: dict[str, Any]
    listing_selector: ListingSelector

    def get_listing(self) -> Listing:
        """Return the listing at this URL. Only `tools/list` rejects an invalid query."""
        query = ToolListQuery()
        with suppress(SkillwayError):
            query = self.http.parse_query(ToolListQuery)
        return self.listing_selector.select_listing(self.context, query)

    def create_encoder(self) -> ResultEncoder:
        return create_encoder(self.get_listing)


def create_encoder(get_listing: Callable[[], Listing]) -> ResultEncoder:
    return ResultEncoder(JOB_NEXT_STEP, "", partial(reword_message, get_listing))
