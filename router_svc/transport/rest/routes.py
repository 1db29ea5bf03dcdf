"""The REST API's routes."""

from collections.abc import Awaitable, Callable
from functools import partial

from router_svc.application.administration import PrefixQuery, ReplayRequest
from router_svc.application.catalog_browser import CatalogQuery
from router_svc.application.operations import Operations
from router_svc.application.routing_types import RouteRequest
from router_svc.application.skill_catalog import SkillQuery
from router_svc.application.tool_listing import ToolQuery, list_tools
from router_svc.evaluation.regressions import MAX_PROPOSAL_BYTES, Proposal
from router_svc.pipeline.calls import Call
from router_svc.pipeline.context import RequestContext
from router_svc.pipeline.request import CallRequest
from router_svc.pipeline.results import Accepted
from router_svc.transport.http.messages import HttpRequest, HttpResponse, make_json_response
from router_svc.transport.http.routes import MAX_BODY_BYTES, Route
from router_svc.transport.result_encoder import ResultEncoder
from skillway import json_codec
from skillway.errors import Code, SkillwayError
from skillway.messages import Message
from skillway_common.api_keys import CATALOG_READER_ROLES, Role
from skillway_common.decisions import DecisionFilter
from skillway_common.resources import Emergency

JOB_RETRY_AFTER_SECONDS = 1

ENCODER = ResultEncoder(
    job_next_step="After poll_after_ms, GET /v1/jobs/{job_id}",
)


def build_agent_routes(operations: Operations) -> list[Route]:
    """Return the routes through which agents find and call skills."""
    catalog = operations.skill_catalog
    return [
        Route(
            "POST",
            "/v1/call/{skill}",
            "Call a skill",
            partial(_call_skill, operations),
            input_type=CallRequest,
            decision_kind="call",
            rate_limit="operation",
        ),
        Route(
            "POST",
            "/v1/route",
            "Send a sentence",
            partial(_route_sentence, operations),
            input_type=RouteRequest,
            decision_kind="route",
            rate_limit="operation",
        ),
        _build_route("GET /v1/skills", "List or search skills", catalog.list_skills, SkillQuery),
        Route(
            "GET",
            "/v1/skills/{skill}",
            "Describe a skill",
            partial(_describe_skill, operations),
            rate_limit="exempt",
        ),
        _build_route(
            "GET /v1/tools", "List skills as tools", partial(list_tools, catalog), ToolQuery
        ),
        Route(
            "GET",
            "/v1/results/{page}",
            "Get the next page of a long response",
            partial(_get_page, operations),
        ),
        Route(
            "GET",
            "/v1/jobs/{job_id}",
            "Get a job's progress or outcome",
            partial(_poll_job, operations),
        ),
        Route("DELETE", "/v1/jobs/{job_id}", "Cancel a job", partial(_cancel_job, operations)),
    ]


def build_admin_routes(operations: Operations) -> list[Route]:
    """Return the routes that need a role other than `caller`."""
    admin = operations.administration
    return [
        _build_route(
            "GET /v1/decisions",
            "Read the decision log",
            admin.list_decisions,
            DecisionFilter,
            required_roles=("auditor",),
            is_rate_limited=False,
        ),
        _build_route(
            "GET /v1/suspects",
            "List likely misroutes",
            admin.find_misroutes,
            DecisionFilter,
            required_roles=("auditor",),
            is_rate_limited=False,
        ),
        _build_route(
            "GET /v1/usage",
            "Count each skill's use",
            admin.get_usage,
            PrefixQuery,
            required_roles=(*CATALOG_READER_ROLES, "publisher"),
            is_rate_limited=False,
        ),
        _build_route(
            "GET /v1/catalogue",
            "Browse every skill",
            operations.catalog_browser.browse_skills,
            CatalogQuery,
            required_roles=(*CATALOG_READER_ROLES, "publisher"),
        ),
        _build_route(
            "POST /v1/replay",
            "Route logged sentences again",
            admin.replay_decisions,
            ReplayRequest,
            required_roles=("auditor",),
            is_rate_limited=False,
            max_body_bytes=MAX_PROPOSAL_BYTES,
        ),
        _build_route(
            "POST /v1/evaluate",
            "Try cases on a change",
            admin.find_regressions,
            Proposal,
            required_roles=("publisher", "operator"),
            is_rate_limited=False,
            max_body_bytes=MAX_PROPOSAL_BYTES,
        ),
        _build_route(
            "POST /v1/emergency",
            "Switch this router alone",
            admin.set_emergency,
            Emergency,
            required_roles=("operator",),
            is_rate_limited=False,
        ),
    ]


def _build_route[T](
    request_line: str,
    summary: str,
    operation: Callable[[RequestContext, T], Awaitable[object]],
    input_type: type[T],
    *,
    required_roles: tuple[Role, ...] = (),
    is_rate_limited: bool = True,
    max_body_bytes: int = MAX_BODY_BYTES,
) -> Route:
    """Return a route that passes its query or its body to `operation`, and encodes the result."""
    method, path = request_line.split()

    async def handle_request(request: HttpRequest, context: RequestContext) -> HttpResponse:
        if method == "GET":
            operation_input = request.parse_query(input_type)
        else:
            operation_input = await request.read_json(input_type)
        return make_json_response(await operation(context, operation_input))

    return Route(
        method,
        path,
        summary,
        handle_request,
        input_type=input_type,
        required_roles=required_roles,
        rate_limit="middleware" if is_rate_limited else "exempt",
        max_body_bytes=max_body_bytes,
    )


async def _call_skill(
    operations: Operations, request: HttpRequest, context: RequestContext
) -> HttpResponse:
    call_request = await _read_call_request(request, context, CallRequest)
    call = Call(context, request.path_parameter, call_request)
    result = await operations.pipeline.serve_call(call)
    body = ENCODER.encode_call_result(result)
    if isinstance(result, Accepted):
        headers = {
            "Location": f"/v1/jobs/{result.job_id}",
            "Retry-After": str(JOB_RETRY_AFTER_SECONDS),
        }
        return make_json_response(body, 202, headers)
    return make_json_response(body)


async def _route_sentence(
    operations: Operations, request: HttpRequest, context: RequestContext
) -> HttpResponse:
    route_request = await _read_call_request(request, context, RouteRequest)
    response = await operations.sentence_router.route_sentence(context, route_request)
    return make_json_response(ENCODER.encode_routing_response(response, request.language))


async def _describe_skill(
    operations: Operations, request: HttpRequest, context: RequestContext
) -> HttpResponse:
    description = operations.skill_catalog.describe_skill(context, request.path_parameter)
    return make_json_response(description)


async def _get_page(
    operations: Operations, request: HttpRequest, context: RequestContext
) -> HttpResponse:
    page = await operations.result_pages.get_page(context, request.path_parameter)
    return make_json_response(ENCODER.encode_call_result(page))


async def _poll_job(
    operations: Operations, request: HttpRequest, context: RequestContext
) -> HttpResponse:
    state = await operations.jobs.poll_job(context, request.path_parameter)
    return make_json_response(ENCODER.encode_job_state(state, request.language))


async def _cancel_job(
    operations: Operations, request: HttpRequest, context: RequestContext
) -> HttpResponse:
    state = await operations.jobs.cancel_job(context, request.path_parameter)
    return make_json_response(ENCODER.encode_job_state(state, request.language))


async def _read_call_request[R: CallRequest](
    request: HttpRequest, context: RequestContext, request_type: type[R]
) -> R:
    """Read the body, and apply the Idempotency-Key and Prefer headers to it."""
    body = await request.read_json(request_type, json_codec.decode_exact)
    context.decision.conversation_id = body.conversation_id
    header_key = request.headers.get("Idempotency-Key")
    if header_key is not None:
        is_valid = header_key and header_key.isprintable()
        if not is_valid or body.idempotency_key not in (None, header_key):
            raise SkillwayError(Code.INVALID_REQUEST, Message("request.invalid_idempotency_header"))
        body.idempotency_key = header_key
    if "respond-async" in request.headers.get("Prefer", ""):
        body.asynchronous = True
    return body
