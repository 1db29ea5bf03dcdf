"""Pages for rollouts, executor and router status, and the emergency switch."""

from aiohttp import web

from console_svc.request_context import Page, RequestContext
from skillway.registry.v1.lifecycle_pb2 import SetEmergencyRequest
from skillway.registry.v1.registry_pb2 import GetStatusRequest


async def show_rollouts(context: RequestContext) -> web.Response:
    versions = await context.registry.list_skills(is_in_transition=True)
    rollout_versions = [
        version
        for version in versions
        if version.awaited or version.state in ("active", "draining")
    ]
    return context.render_page(
        "rollouts",
        versions=rollout_versions,
        cluster_status=await context.registry.send(GetStatusRequest()),
    )


async def show_emergency(context: RequestContext) -> web.Response:
    mode, _, skill = (await context.registry.send(GetStatusRequest())).emergency.partition(" ")
    return context.render_page("emergency", mode=mode, skill=skill)


async def set_emergency(context: RequestContext) -> web.Response:
    mode = context.get_parameter("mode")
    request = SetEmergencyRequest(
        mode=mode, skill=context.get_parameter("skill") if mode == "skill" else ""
    )
    return context.redirect_with_receipt(
        (await context.registry.send(request)).receipt, "/emergency"
    )


PAGES = [
    Page("GET", "/rollouts", show_rollouts),
    Page("GET", "/emergency", show_emergency),
    Page("POST", "/emergency", set_emergency),
]
