"""Pages for signing in with an API key and for signing out."""

import re

from aiohttp import web

from console_svc.request_context import Page, RequestContext, build_redirect
from console_svc.sessions import Session
from skillway.errors import Code, SkillwayError
from skillway.registry.v1.access_pb2 import GetIdentityRequest
from skillway_common.api_keys import CATALOG_READER_ROLES

MAX_KEY_CHARACTERS = 500
_LOCAL_PATH_PATTERN = re.compile(r"/[a-z][!-\[\]-~]*")


async def show_sign_in(context: RequestContext) -> web.Response:
    return context.render_page("sign_in", error=None)


async def sign_in(context: RequestContext) -> web.Response:
    api_key = context.get_parameter("api_key")[:MAX_KEY_CHARACTERS]
    try:
        key = (await context.registry.copy_with_key(api_key).send(GetIdentityRequest())).key
        if not {"publisher", *CATALOG_READER_ROLES} & set(key.roles):
            raise SkillwayError(
                Code.FORBIDDEN,
                f"The key {key.name} lacks a role with console access, such as viewer.",
                "Ask an operator for `skillway keys create NAME --role viewer`.",
            )
    except SkillwayError as error:
        if error.code is Code.UNAUTHENTICATED:
            error.message = "The API key is unknown, revoked or expired."
            error.next_step = ""
        return context.render_page("sign_in", error.code.status, error=error)
    context.session = Session(api_key, key.name, tuple(key.roles))
    return build_redirect(
        context.get_parameter("next")
        if _LOCAL_PATH_PATTERN.fullmatch(context.get_parameter("next"))
        else "/"
    )


async def sign_out(context: RequestContext) -> web.Response:
    context.session = Session()
    context.notice = "You have signed out."
    return build_redirect("/sign-in")


PAGES = [
    Page("GET", "/sign-in", show_sign_in, is_public=True),
    Page("POST", "/sign-in", sign_in, is_public=True),
    Page("POST", "/sign-out", sign_out),
]
