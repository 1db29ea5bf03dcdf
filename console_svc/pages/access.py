"""Pages that list, create and decide access requests for a skill's scope."""

from aiohttp import web

from console_svc.request_context import Page, RequestContext
from skillway.registry.v1 import access_pb2 as pb


async def show_access_requests(context: RequestContext) -> web.Response:
    return context.render_page(
        "access", requests=(await context.registry.send(pb.ListAccessRequest())).requests
    )


async def request_access(context: RequestContext) -> web.Response:
    skill, key_name, reason = map(context.get_parameter, ("skill", "key", "reason"))
    request = pb.RequestAccessRequest(skill=skill, key=key_name, reason=reason)
    return context.redirect_with_receipt((await context.registry.send(request)).receipt, "/access")


async def decide_access_request(context: RequestContext) -> web.Response:
    skill, key_name, reason, decision = map(
        context.get_parameter, ("skill", "key", "reason", "answer")
    )
    request = pb.AnswerAccessRequest(
        skill=skill, key=key_name, approve=decision == "approve", reason=reason
    )
    return context.redirect_with_receipt((await context.registry.send(request)).receipt, "/access")


PAGES = [
    Page("GET", "/access", show_access_requests),
    Page("POST", "/access/request", request_access),
    Page("POST", "/access/answer", decide_access_request),
]
