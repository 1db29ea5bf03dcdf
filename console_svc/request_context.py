"""The context of a page handler: one user's request, and clients that use that user's API key."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple
from urllib.parse import urlencode

from aiohttp import web

from console_svc.rendering import render_template
from console_svc.sessions import Session
from skillway import AsyncClient
from skillway.errors import join_problems, truncate_text
from skillway.registry.v1.registry_pb2 import Receipt
from skillway_common.api_keys import CATALOG_READER_ROLES
from skillway_common.clients.registry import RegistryConnection

MAX_NOTICE_CHARACTERS = 600


@dataclass
class RequestContext:
    request: web.Request
    session: Session
    notice: str
    parameters: Mapping[str, str]
    """The form fields of a POST request, or the query parameters of a GET request."""
    registry: RegistryConnection
    router: AsyncClient
    router_url: str

    def get_parameter(self, name: str) -> str:
        return self.parameters.get(name, "").strip()

    async def query_router(self, path: str, **query: object) -> Any:
        return await self.router.request("GET", f"{path}?{urlencode(query)}")

    def render_page(self, template_name: str, status: int = 200, **values: object) -> web.Response:
        notice = self.notice
        self.notice = ""
        html = render_template(
            template_name,
            session=self.session,
            is_catalog_reader=any(role in self.session.roles for role in CATALOG_READER_ROLES),
            notice=notice,
            parameters=self.parameters,
            path=self.request.path,
            **values,
        )
        return web.Response(text=html, status=status, content_type="text/html")

    def redirect_with_receipt(self, receipt: Receipt, location: str) -> web.Response:
        """Redirect to `location`, with a notice that summarizes `receipt`."""
        messages = [f"{change.subject} {change.action}." for change in receipt.changes] + list(
            receipt.notes
        )
        if receipt.routers_behind:
            messages.append(
                f"These routers are lagging: {join_problems(receipt.routers_behind, ', ')}."
            )
        self.notice = truncate_text(" ".join(messages), MAX_NOTICE_CHARACTERS) or "Nothing changed."
        return build_redirect(location)


class Page(NamedTuple):
    method: str
    path: str
    handler: Callable[[RequestContext], Awaitable[web.Response]]
    is_public: bool = False


def build_redirect(location: str) -> web.Response:
    return web.Response(status=303, headers={"Location": location})
