"""Runs real services in the test's event loop, connected by gRPC and HTTP over loopback.

Each service is imported when it is first started, because unit tests import this module too.
"""

import asyncio
import json
from collections import Counter
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from typing import NamedTuple, Self

import aiohttp
from aiohttp import web
from prometheus_client.parser import text_string_to_metric_families

from skillway.registry.v1.access_pb2 import CreateKeyRequest
from skillway.sdk.skill import get_handlers
from skillway_common.api_keys import generate_api_key, hash_secret
from skillway_common.clients.registry import connect_to_registry
from skillway_common.server.addresses import ServiceAddresses
from skillway_common.server.channels import Tls
from skillway_common.server.http import serve_http
from tests.support.processes import ADMIN_KEY, DEFAULT_TIMEOUT_SECONDS, run_cli


def make_manifest(name="thing.get", version="1.0.0", **fields):
    return {
        "skillName": name,
        "version": version,
        "description": f"Does {name}.",
        "inputSchema": {"type": "object"},
    } | fields


def make_input_schema(*required, **schemas):
    """Return an object schema with `required` string properties, updated with `schemas`."""
    properties = {name: {"type": "string"} for name in required} | schemas
    return {"type": "object", "required": list(required), "properties": properties}


async def wait_until(condition, timeout_seconds=DEFAULT_TIMEOUT_SECONDS):
    """Poll `condition`, a sync or async function, and return its first truthy result."""
    async with asyncio.timeout(timeout_seconds):
        while True:
            result = condition()
            if asyncio.iscoroutine(result):
                result = await result
            if result:
                return result
            await asyncio.sleep(0.02)


class HttpResponse(NamedTuple):
    status: int
    body: dict
    headers: dict

    @property
    def error(self):
        return self.body["error"]

    @property
    def code(self):
        """The HTTP status and the error code."""
        return self.status, self.error["code"]


class RecordedRequest(NamedTuple):
    method: str
    target: str
    headers: dict
    body: bytes


class Upstream:
    """An HTTP server that records each request and responds with `self.respond(request)`."""

    def __init__(self):
        self.url = ""
        self.requests = []
        self.respond = lambda request: web.json_response({"count": len(self.requests)})

    async def handle_request(self, request):
        body = await request.read()
        self.requests.append(
            RecordedRequest(request.method, request.raw_path, request.headers, body)
        )
        response = self.respond(request)
        return await response if asyncio.iscoroutine(response) else response

    def make_manifest(self, name="thing.get", method="GET", path="/", version="1.0.0", **fields):
        """Return the manifest of a skill whose endpoint is `path` on this server."""
        endpoint = {"method": method, "url": self.url + path}
        return make_manifest(name, version, endpoint=endpoint, **fields)


class HostedService:
    """Runs a service in a separate task, so that a test can stop the service at any point."""

    async def start(self, service: AbstractAsyncContextManager[ServiceAddresses]) -> Self:
        self._stop_event = asyncio.Event()
        ready = asyncio.get_running_loop().create_future()

        async def run_service():
            async with service as addresses:
                ready.set_result(addresses)
                await self._stop_event.wait()

        self._task = asyncio.create_task(run_service())
        try:
            await asyncio.wait([ready, self._task], return_when=asyncio.FIRST_COMPLETED)
        except asyncio.CancelledError:
            self._task.cancel()
            raise
        addresses: ServiceAddresses = ready.result() if ready.done() else self._task.result()
        self.address = addresses.address
        self.admin_url = addresses.admin_url
        return self

    def request_stop(self):
        self._stop_event.set()

    async def stop(self):
        self.request_stop()
        await self._task


class Stack(AsyncExitStack):
    """Owns a test's services. Requests go to the first registry and router by default."""

    def __init__(self, directory):
        super().__init__()
        self.directory = directory
        self.registry = None
        self.router = None

    async def start_service(self, service) -> HostedService:
        hosted_service = await HostedService().start(service)
        self.push_async_callback(hosted_service.stop)
        return hosted_service

    async def add_registry(self, **options) -> HostedService:
        from registry_svc import service as registry_service

        settings = registry_service.Settings(self.directory, admin_key=ADMIN_KEY, **options)
        registry = await self.start_service(registry_service.serve_registry(settings))
        if self.registry is None:
            self.registry = registry
            self.admin = await self.connect_client(ADMIN_KEY)
            self.http = await self.enter_async_context(aiohttp.ClientSession())
        return registry

    async def add_router(self, registry=None, api_key=ADMIN_KEY, **options) -> HostedService:
        from router_svc import service as router_service

        options.setdefault("keywords_only", True)
        settings = router_service.Settings(
            registry or self.registry.address, api_key, self.directory, **options
        )
        router = await self.start_service(router_service.serve(settings))
        self.router = self.router or router
        return router

    async def add_executor(
        self, *functions, publish=True, api_key=ADMIN_KEY, **options
    ) -> HostedService:
        from executor_svc import service as executor_service

        handlers = [
            handler for function in functions for handler in get_handlers(function) or [function]
        ]
        settings = executor_service.Settings(handlers, self.registry.address, api_key, **options)
        executor = await self.start_service(executor_service.serve_executor(settings))
        if publish:
            encoded_manifests = [handler.manifest.encode() for handler in handlers]
            await self.admin.push(encoded_manifests, activate=True)
        return executor

    async def add_upstream(self) -> Upstream:
        upstream = Upstream()
        app = web.Application()
        app.router.add_route("*", "/{path:(?s:.*)}", upstream.handle_request)
        upstream.url = await self.enter_async_context(serve_http(app, "127.0.0.1", 0))
        return upstream

    async def connect_client(self, key, registry=None):
        """Return a client that authenticates with `key` to the address `registry`."""
        return await self.enter_async_context(
            connect_to_registry(registry or self.registry.address, key, Tls())
        )

    async def publish(self, *manifests, client=None, activate=True, **options):
        encoded_manifests = [json.dumps(document).encode() for document in manifests]
        return await (client or self.admin).push(encoded_manifests, activate=activate, **options)

    async def get_version_states(self, prefix=""):
        """Return the state of each `name@version` whose name starts with `prefix`."""
        summaries = await self.admin.list_skills(prefix)
        return {f"{summary.name}@{summary.version}": summary.state for summary in summaries}

    async def create_key(self, name, *scopes, roles=("caller",), **fields):
        """Create the API key `name`, and return its secret."""
        secret = generate_api_key()
        request = CreateKeyRequest(
            name=name, sha256=hash_secret(secret), roles=roles, scopes=scopes, **fields
        )
        await self.admin.send(request)
        return secret

    async def request(self, method, path, *, key=ADMIN_KEY, headers=(), router=None, **options):
        headers = ({"Authorization": f"Bearer {key}"} if key else {}) | dict(headers)
        url = (router or self.router).address + path
        async with self.http.request(method, url, headers=headers, **options) as response:
            return HttpResponse(response.status, await response.json(), response.headers)

    async def get(self, path, **options):
        return await self.request("GET", path, **options)

    async def post(self, path, body, *, key=ADMIN_KEY, headers=(), router=None):
        return await self.request("POST", path, key=key, headers=headers, router=router, json=body)

    async def get_decisions(self, query="", **options):
        """Return the logged decisions that match the query string `query`, oldest first."""
        response = await self.get(f"/v1/decisions?limit=1000&{query}", **options)
        return response.body["decisions"][::-1]

    async def get_metrics(self, service=None):
        """Return the samples of `service`, keyed by name and sorted labels: `name{a=1,b=2}`."""
        async with self.http.get(f"{(service or self.router).admin_url}/metrics") as response:
            families = text_string_to_metric_families(await response.text())
        samples = Counter()
        for family in families:
            for sample in family.samples:
                labels = ",".join(map("=".join, sorted(sample.labels.items())))
                samples[f"{sample.name}{{{labels}}}"] = sample.value
        return samples

    async def run_cli(self, *cli_arguments, key=ADMIN_KEY):
        variables = {
            "SKILLWAY_REGISTRY": self.registry.address,
            "SKILLWAY_ROUTER": self.router.address,
            "SKILLWAY_API_KEY": key,
        }
        return await asyncio.to_thread(run_cli, *cli_arguments, **variables)

    async def wait_for_job_status(self, job_id, status, **options):
        """Wait until job `job_id` has `status`, and return the response body."""

        async def poll_job():
            body = (await self.get(f"/v1/jobs/{job_id}", **options)).body
            return body.get("status") == status and body

        return await wait_until(poll_job)

    async def call(self, skill, arguments=None, *, key=ADMIN_KEY, headers=(), router=None, **body):
        body["arguments"] = arguments or {}
        return await self.post(f"/v1/call/{skill}", body, key=key, headers=headers, router=router)

    async def route(self, text="", *, key=ADMIN_KEY, headers=(), router=None, **body):
        body["text"] = text
        return await self.post("/v1/route", body, key=key, headers=headers, router=router)
