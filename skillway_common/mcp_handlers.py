"""Serves imported MCP tools from a stdio server, as an executor's skills."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from typing import Any

from skillway import json_codec
from skillway.errors import Code, SkillError, SkillwayError
from skillway.manifest.model import Manifest
from skillway.messages import Message
from skillway.sdk import codecs
from skillway.sdk.context import Context
from skillway.sdk.handler import Handler, RuntimeOptions, Signature
from skillway.sdk.resource import resource
from skillway_common.clients.stdio import StdioServer, run_server
from skillway_common.mcp import tools
from skillway_common.server.message_batcher import LATE_RESULT_GRACE_SECONDS

_CONTEXT_PARAMETER = "skillway context"


def build_mcp_handlers(command: str, manifests: Sequence[Manifest]) -> list[Handler]:
    async def open_server() -> AsyncIterator[StdioServer]:
        async with run_server(command) as stdio_server:
            yield stdio_server

    server = resource(open_server)

    def build_handler(manifest: Manifest) -> Handler:
        tool = tools.Tool.from_manifest(manifest)

        async def call_tool(**arguments: Any) -> Any:
            context: Context = arguments.pop(_CONTEXT_PARAMETER)
            client = await server.value.ensure_client()  # A restart may exceed the deadline.
            if not context.seconds_left:
                raise SkillError(Message("call.deadline_before_start"), code=Code.UNAVAILABLE)
            # The executor cancels a read at its deadline, but lets a write run for its outcome.
            async with asyncio.timeout(context.seconds_left + LATE_RESULT_GRACE_SECONDS):
                return await tools.call_tool(client, tool, arguments, context.deadline)

        arguments_codec = codecs.ArgumentsCodec(manifest.input_schema, json_codec.decode_exact)
        signature = Signature(arguments_codec, codecs.build_result_codec(Any), _CONTEXT_PARAMETER)
        return Handler(
            manifest=manifest,
            function=call_tool,
            signature=signature,
            runtime_options=RuntimeOptions(),
            resources=(server,),
        )

    handlers = [
        build_handler(manifest) for manifest in manifests if manifest.mcp and not manifest.mcp.url
    ]
    if not handlers:
        message = "None of the manifests specifies a tool of a stdio server."
        raise SkillwayError(Code.INVALID_SETTING, message, "Run `skillway import mcp --command`.")
    return handlers
