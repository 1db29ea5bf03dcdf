"""Declares routes, and finds the route for a request's method and path."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Literal, NamedTuple

from router_svc.pipeline.context import RequestContext
from router_svc.transport.http.messages import HttpRequest, HttpResponse
from skillway.errors import Code, SkillwayError, truncate_text
from skillway.messages import Message, join_messages
from skillway_common.api_keys import Role
from skillway_common.decisions import Kind

MAX_BODY_BYTES = 1024 * 1024

type RouteHandler = Callable[[HttpRequest, RequestContext], Awaitable[HttpResponse]]


class Route(NamedTuple):
    method: str
    path: str
    """It may end in one `{parameter}`."""
    summary: str
    handler: RouteHandler
    input_type: type | None = None
    """The type of the body of a POST, or of the query of a GET."""
    decision_kind: Kind = "other"
    required_roles: tuple[Role, ...] = ()
    """The key needs one of these, if any are listed."""
    rate_limit: Literal["middleware", "operation", "exempt"] = "middleware"
    """What applies the caller's rate limit. A call applies it together with the skill's limit."""
    max_body_bytes: int = MAX_BODY_BYTES
    check_headers: Callable[[Mapping[str, str]], None] | None = None
    """Runs before authentication, and raises to reject the request."""


class RouteTable:
    def __init__(self, routes: Sequence[Route]) -> None:
        self._routes = {(route.method, route.path.partition("{")[0]): route for route in routes}

    def find_route(self, method: str, path: str) -> Route | None:
        parent_path = path[: path.rfind("/") + 1]
        return self._routes.get((method, parent_path)) or self._routes.get((method, path))

    def list_methods(self, path: str) -> list[str]:
        parent_path = path[: path.rfind("/") + 1]
        return [method for method, prefix in self._routes if prefix in (parent_path, path)]

    def make_no_route_error(self, method: str, path: str, raw_path: str) -> SkillwayError:
        allowed_methods = self.list_methods(path)
        if allowed_methods:
            message = Message(
                "request.method_not_allowed",
                allowed=join_messages(allowed_methods, " or "),
                method=truncate_text(method),
            )
            return SkillwayError(Code.METHOD_NOT_ALLOWED, message)
        request_line = truncate_text(f"{method} {raw_path}").encode(errors="replace").decode()
        route_lines = ", ".join(f"{route.method} {route.path}" for route in self._routes.values())
        return SkillwayError(
            Code.NOT_FOUND,
            Message("request.no_route", request_line=request_line),
            Message("request.no_route_next_step", routes=route_lines),
        )
