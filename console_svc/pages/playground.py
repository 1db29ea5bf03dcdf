"""Shows the three routing layers for an input text, without executing a skill."""

import msgspec
from aiohttp import web

from console_svc.request_context import Page, RequestContext
from skillway import AsyncClient, json_codec
from skillway.errors import Code, SkillwayError
from skillway_common.decisions import Decision


async def show_playground(context: RequestContext) -> web.Response:
    return context.render_page("playground", response=None, error=None)


async def route_text(context: RequestContext) -> web.Response:
    """Route the submitted text as a dry run, and show the explanation.

    The method is POST, so that the text stays out of browser histories and proxy logs.
    """
    try:
        routing_context = json_codec.decode_exact(
            (context.get_parameter("context") or "{}").encode()
        )
        body = {
            "text": context.get_parameter("text"),
            "context": routing_context,
            "dry_run": True,
            "explain": True,
        }
        api_key = context.session.api_key
        subject = context.get_parameter("subject") or None
        async with AsyncClient(context.router_url, api_key, subject=subject, retries=0) as router:
            response = await router.request("POST", "/v1/route", body)
    except json_codec.InvalidJsonError as json_error:
        error = SkillwayError(Code.INVALID_REQUEST, f"The context {json_error}.")
        return context.render_page("playground", 400, response=None, error=error)
    except SkillwayError as error:
        if error.code is Code.UNAUTHENTICATED:
            raise
        return context.render_page("playground", error.code.status, response=None, error=error)
    # A key without a catalog reader role gets no explanation, so its user sees only the skills that
    # the key can call.
    result_fields = {
        name: response[name]
        for name in ("outcome", "skill", "confidence", "arguments", "candidates")
    }
    default_fields = msgspec.to_builtins(Decision("", "", 0, "route", 0, 0))
    decision = msgspec.convert(
        default_fields | result_fields | response.get("explanation", {}), Decision
    )
    return context.render_page("playground", response=response, decision=decision, error=None)


PAGES = [Page("GET", "/playground", show_playground), Page("POST", "/playground", route_text)]
