"""Serves `tools/call`, for a skill's alias or for a meta-tool."""

from dataclasses import dataclass
from typing import Any

import msgspec
from msgspec.structs import replace

from router_svc.application.operations import Operations
from router_svc.application.routing_types import InputRequired, Routed, RouteRequest
from router_svc.application.skill_catalog import SkillList, SkillQuery, resolve_version
from router_svc.config import Config
from router_svc.pipeline.calls import Call
from router_svc.pipeline.context import RequestContext
from router_svc.pipeline.quotas import CallerQuotas
from router_svc.pipeline.request import CallRequest
from router_svc.pipeline.results import Accepted
from router_svc.transport.http.messages import convert_input
from router_svc.transport.mcp import meta_tools, results, tasks
from router_svc.transport.mcp.parameter_headers import check_parameter_headers
from router_svc.transport.mcp.protocol import ProtocolError, make_parameter_error
from router_svc.transport.mcp.requests import McpRequest
from router_svc.transport.result_encoder import JsonObject
from skillway.errors import Code, SkillwayError, convert_exception, format_suggestion, truncate_text
from skillway.messages import Message
from skillway_common.decisions import Kind

SEARCH_RESULT_COUNT = 8
MAX_SUGGESTED_TOOL_COUNT = 3


@dataclass(frozen=True)
class ToolCallHandler:
    operations: Operations
    quotas: CallerQuotas
    config: Config

    async def call_tool(self, request: McpRequest) -> JsonObject:
        """Return the tool's result. A failure is a result too, so that the model can read it.

        Only a malformed request or an unknown tool raises.
        """
        name, arguments = _parse_tool_call(request.params)
        argument_type = meta_tools.ARGUMENT_TYPES.get(name)
        context = request.context
        if argument_type in (None, meta_tools.CallArguments):
            context = self._classify_request(request, "call")
        elif argument_type is meta_tools.RouteArguments:
            context = self._classify_request(request, "route")
        try:
            if argument_type is None:
                if request.client.is_stateless:
                    check_parameter_headers(request, context, name, arguments)
                return await self._call_skill(request, Call(context, name, CallRequest(arguments)))
            match convert_input(arguments, argument_type):
                case meta_tools.CallArguments(skill, skill_arguments, idempotency_key):
                    call_request = CallRequest(skill_arguments, idempotency_key=idempotency_key)
                    return await self._call_skill(request, Call(context, skill, call_request))
                case meta_tools.RouteArguments() as route_arguments:
                    return await self._route_sentence(request, context, route_arguments)
                case lookup_arguments:
                    await self.quotas.enforce_rate_limit(context)
                    value = await self._call_lookup_tool(request, lookup_arguments)
                    return results.build_tool_result(value, request.client.revision)
        except ProtocolError:
            raise
        except Exception as exception:
            error = convert_exception(exception, context.trace.id)
            if argument_type is None and error.code is Code.SKILL_NOT_FOUND:
                _check_tool_exists(request, context, name)
            context.decision.record_error(error)
            return results.build_tool_error(request, error)

    def _classify_request(self, request: McpRequest, kind: Kind) -> RequestContext:
        """Record the request as `kind`, and apply the access rules for that kind."""
        context = request.context
        context.decision.kind = kind
        if not self.config.rules:
            return context
        return replace(context, key=request.http.apply_access_rules(context.key, self.config, kind))

    async def _call_skill(self, request: McpRequest, call: Call) -> JsonObject:
        result = await self.operations.pipeline.serve_call(call)
        if request.client.has_tasks and isinstance(result, Accepted):
            return await tasks.create_task(self.operations.jobs, request, result)
        return results.build_call_result(request, result)

    async def _route_sentence(
        self, request: McpRequest, context: RequestContext, arguments: meta_tools.RouteArguments
    ) -> JsonObject:
        # A retry without the user's reply repeats the original request, which asks again.
        route_request = results.parse_elicitation_reply(request.params) or RouteRequest(
            **msgspec.structs.asdict(arguments)
        )
        response = await self.operations.sentence_router.route_sentence(context, route_request)
        match response:
            case InputRequired() if request.client.can_elicit:
                return results.build_elicitation(response)
            case Routed(result=Accepted() as job) if request.client.has_tasks:
                return await tasks.create_task(self.operations.jobs, request, job)
        value = request.create_encoder().encode_routing_response(response, request.http.language)
        return results.build_tool_result(value, request.client.revision)

    async def _call_lookup_tool(
        self, request: McpRequest, arguments: meta_tools.MetaToolArguments
    ) -> object:
        """Serve a meta-tool that does not enter the call pipeline."""
        operations = self.operations
        context = request.context
        encoder = request.create_encoder()
        match arguments:
            case meta_tools.SearchArguments(query):
                skill_query = SkillQuery(query, SEARCH_RESULT_COUNT)
                matches = await operations.skill_catalog.list_skills(context, skill_query)
                return SkillList(matches.skills)  # The tool takes no cursor.
            case meta_tools.DescribeArguments(skill):
                description = operations.skill_catalog.describe_skill(context, skill)
                if description.suggestion:
                    description.suggestion = encoder.encode_advice(description.suggestion)
                return description
            case meta_tools.JobArguments(job_id, "cancel"):
                state = await operations.jobs.cancel_job(context, job_id)
                return encoder.encode_job_state(state, request.http.language)
            case meta_tools.JobArguments(job_id):
                state = await operations.jobs.poll_job(context, job_id)
                return encoder.encode_job_state(state, request.http.language)
        assert isinstance(arguments, meta_tools.MoreArguments)
        page = await operations.result_pages.get_page(context, arguments.page.rpartition("/")[2])
        return encoder.encode_call_result(page)


def _parse_tool_call(params: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    name = params.get("name")
    arguments = params.get("arguments")
    if not isinstance(name, str):
        raise make_parameter_error("name", Message("type.string"))
    if not (arguments is None or isinstance(arguments, dict)):
        raise make_parameter_error("arguments", Message("type.object"))
    return name, arguments or {}


def _check_tool_exists(request: McpRequest, context: RequestContext, name: str) -> None:
    """Raise SKILL_NOT_FOUND if the missing skill is `name` itself, and not one that it calls."""
    try:
        resolve_version(context, name)
    except SkillwayError as error:
        if not (isinstance(error.message, Message) and error.message.id == "skill.not_found"):
            raise  # The name is that of a draft, or has a version that does not exist.
        tool_names = request.get_listing().iter_tool_names()
        suggestion = format_suggestion(name, tool_names, MAX_SUGGESTED_TOOL_COUNT)
        message = Message("mcp.unknown_tool", name=truncate_text(name), suggestion=suggestion)
        raise SkillwayError(Code.SKILL_NOT_FOUND, message) from None
