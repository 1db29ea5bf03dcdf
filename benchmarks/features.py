"""Times each feature through each interface, at a typical size and at ten times that size.

python -m benchmarks.features [--openapi FILE]
"""

import argparse
import asyncio
import json
import re
import statistics
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path

import urllib3

from benchmarks import decisions
from benchmarks.harness import Harness, generate_manifest, make_rpc_message, wait_until_embedded
from benchmarks.response_server import ROWS_PER_MEGABYTE
from skillway import Client
from skillway.manifest import loader
from tests.support.processes import ADMIN_KEY

SENTENCE = (
    "I ordered some shoes last week, 订单88120345, and would like to know where my parcel is. "
)
type Operation = Callable[[], object]


class Interfaces:
    """Prepares operations that use one interface, and that raise on an unexpected response."""

    def __init__(self, harness: Harness) -> None:
        self.harness = harness
        self.router = harness.start_router()
        harness.environment["SKILLWAY_ROUTER"] = self.router.address
        self.client = harness.enter_context(Client(self.router.address, ADMIN_KEY))
        self._http = urllib3.PoolManager(retries=False, timeout=300)
        self._console_url = harness.start_service("console").address
        self._cookie = ""
        self._request_page("/sign-in")
        self._request_page("/sign-in", api_key=ADMIN_KEY)

    def prepare_rest_call(
        self, path: str, body: object = None, expected_status: int = 200
    ) -> Operation:
        url = path if "://" in path else self.router.address + path
        body_text = json.dumps(body) if body else None
        method = "POST" if body_text else "GET"

        def send_request() -> None:
            headers = {"Authorization": f"Bearer {ADMIN_KEY}"}
            response = self._http.request(method, url, body=body_text, headers=headers)
            assert response.status == expected_status, response.data[:300]
            if expected_status == 200:
                assert b'"isError"' not in response.data[-100:], response.data[:300]

        return send_request

    def prepare_mcp_call(self, tool: str, **arguments: object) -> Operation:
        return self.prepare_rest_call(
            "/mcp", make_rpc_message("tools/call", name=tool, arguments=arguments)
        )

    def prepare_command(self, *arguments: object) -> Operation:
        return partial(self.harness.run_command, *arguments)

    def prepare_console_request(self, path: str, **form: str) -> Operation:
        self._request_page("/playground")
        return partial(self._request_page, path, **form)

    def _request_page(self, path: str, **form: str) -> None:
        url = self._console_url + path
        headers = {"Cookie": self._cookie}
        if form:
            form_fields = form | {"csrf": self._csrf_token}
            response = self._http.request(
                "POST", url, fields=form_fields, headers=headers, encode_multipart=False
            )
        else:
            response = self._http.request("GET", url, headers=headers)
            self._csrf_token: str = re.findall(
                r'name="csrf" value="(.*?)"', response.data.decode()
            )[0]
        assert response.status < 400, response.data.decode()[-600:]
        self._cookie = response.headers.get("Set-Cookie", self._cookie).partition(";")[0]


def prepare_results(
    interfaces: Interfaces, scale: int, _: argparse.Namespace
) -> dict[str, Operation]:
    arguments = {"rows": ROWS_PER_MEGABYTE * scale}
    return {
        "A 1 MB result, REST": interfaces.prepare_rest_call(
            "/v1/call/executor.large", {"arguments": arguments}
        ),
        "A 1 MB result, MCP": interfaces.prepare_mcp_call("executor_large", **arguments),
        "A 1 MB result, client": partial(interfaces.client.call, "executor.large", arguments),
        "A 1 MB result, CLI": interfaces.prepare_command(
            "call", "executor.large", json.dumps(arguments)
        ),
        "A 1 MB result, paginated": partial(
            interfaces.client.call, "executor.large", arguments, max_output_characters=8000
        ),
        "A 1 MB result, as a job": lambda: interfaces.client.wait(
            interfaces.client.start("executor.large", arguments)
        ),
    }


def prepare_upstreams(
    interfaces: Interfaces, scale: int, _: argparse.Namespace
) -> dict[str, Operation]:
    harness = interfaces.harness
    url = harness.start_response_server(scale)
    output = {"maxOutputCharacters": 2**24}
    fields_by_name: dict[str, dict[str, object]] = {
        name: {"endpoint": {"method": "GET", "url": f"{url}/{name}"}, "output": output}
        for name in ("image", "list", "lines")
    }
    fields_by_name["fenced"] = fields_by_name["list"] | {
        "output": output | {"untrusted": ["[*].comment"]}
    }
    fields_by_name["stream"] = {
        "mcp": {"tool": "rows", "url": f"{url}/mcp"},
        "policy": {"effect": "read"},
        "output": output,
    }
    common_fields = {"version": "1.0.0", "description": "Returns data.", "inputSchema": {}}
    harness.publish_manifests(
        [{"skillName": name, **common_fields, **fields} for name, fields in fields_by_name.items()]
    )
    operations: dict[str, Operation] = {}
    for name in fields_by_name:
        operations |= {
            f"A 1 MB upstream {name}, REST": interfaces.prepare_rest_call(
                f"/v1/call/{name}", {"arguments": {}}
            ),
            f"A 1 MB upstream {name}, MCP": interfaces.prepare_mcp_call(name),
            f"A 1 MB upstream {name}, client": partial(interfaces.client.call, name),
        }
    return operations


def prepare_sentences(
    interfaces: Interfaces, scale: int, _: argparse.Namespace
) -> dict[str, Operation]:
    text = (SENTENCE * 2000)[: 10_000 * scale]
    if scale > 1:  # The text exceeds the length limit, so this measures the time to reject it.
        return {
            "10,000 characters, REST": interfaces.prepare_rest_call(
                "/v1/route", {"text": text}, 400
            )
        }
    return {
        "10,000 characters, REST": interfaces.prepare_rest_call("/v1/route", {"text": text}),
        "10,000 characters, MCP": interfaces.prepare_mcp_call("skillway_route", text=text),
        "10,000 characters, client": partial(interfaces.client.route, text),
        "10,000 characters, CLI": interfaces.prepare_command("route", text),
        "10,000 characters, console": interfaces.prepare_console_request("/playground", text=text),
    }


def prepare_catalog(
    interfaces: Interfaces, scale: int, _: argparse.Namespace
) -> dict[str, Operation]:
    interfaces.harness.publish_manifests(
        [
            generate_manifest(f"many.{index}", interfaces.harness.upstream_url)
            for index in range(1000 * scale)
        ]
    )
    wait_until_embedded(interfaces.router)
    for index in range(1000 * scale):
        interfaces.client.call(f"many.{index}")
    for index in range(100):
        interfaces.client.route(f"where is my parcel {index}", conversation_id="talk")
    return {
        "1,000 skills, search by REST": interfaces.prepare_rest_call(
            "/v1/skills?query=where+is+my+invoice"
        ),
        "1,000 skills, search by MCP": interfaces.prepare_mcp_call(
            "skillway_search", query="where is my invoice"
        ),
        "1,000 skills, a misspelled name": interfaces.prepare_rest_call(
            "/v1/call/many.x7", {"arguments": {}}, 404
        ),
        "1,000 skills, a page of 128 tools": partial(interfaces.client.tools),
        "1,000 skills, /metrics": interfaces.prepare_rest_call(
            f"{interfaces.router.admin_url}/metrics"
        ),
        "1,000 skills, `list`": interfaces.prepare_command("list"),
        "1,000 skills, `export`": interfaces.prepare_command("export"),
        "1,000 skills, `push` again": interfaces.prepare_command(
            "push", interfaces.harness.directory / "push.json", "--activate"
        ),
        "1,000 skills, `replay` of 100": interfaces.prepare_command("replay", "--limit=100"),
        "1,000 skills, the console's list": interfaces.prepare_console_request("/"),
        "1,000 skills, the console's search": interfaces.prepare_console_request("/?query=invoice"),
        "1,000 skills, the console's skill": interfaces.prepare_console_request("/skills/many.7"),
        "1,000 skills, the console's rollouts": interfaces.prepare_console_request("/rollouts"),
    }


def prepare_import(
    interfaces: Interfaces, scale: int, options: argparse.Namespace
) -> dict[str, Operation]:
    file = options.openapi
    if not file:
        return {}
    if scale > 1:
        [document] = (loaded_document.value for loaded_document in loader.load_documents(file))
        paths = document["paths"].items()
        document["paths"] = {
            f"/{index}{path}": item for index in range(scale) for path, item in paths
        }
        file = interfaces.harness.directory / "api.json"
        file.write_text(json.dumps(document))
    output_directories: list[str] = []

    def import_document() -> None:
        output_directories.append(tempfile.mkdtemp(dir=interfaces.harness.directory))
        interfaces.harness.run_command(
            "import", "openapi", file, "--out", output_directories[-1], "--upstream=api"
        )

    return {
        "The document, `import`": import_document,
        "The document, `push`": lambda: interfaces.harness.run_command(
            "push", output_directories[-1], "--dry-run"
        ),
    }


def prepare_log(interfaces: Interfaces, scale: int, _: argparse.Namespace) -> dict[str, Operation]:
    oldest_decision = asyncio.run(
        decisions.fill_log(interfaces.harness.directory / "decisions.db", 10**6 * scale)
    )
    return {
        "A million decisions, `log`": interfaces.prepare_command("log"),
        "A million decisions, `log` of one skill": interfaces.prepare_command(
            "log", "--skill=skill.7", "--limit=1000"
        ),
        "A million decisions, `trace` of the oldest": interfaces.prepare_command(
            "trace", oldest_decision.trace_id
        ),
        "A million decisions, the oldest by REST": interfaces.prepare_rest_call(
            f"/v1/decisions?trace_id={oldest_decision.trace_id}"
        ),
        "A million decisions, a timeline in the console": interfaces.prepare_console_request(
            f"/timeline?id={oldest_decision.conversation_id}"
        ),
        "A million decisions, `log --suspect`": interfaces.prepare_command("log", "--suspect"),
    }


def measure_milliseconds(operation: Operation) -> float:
    """Return the median time of five runs of `operation`, or of those that start within 3 s."""
    durations_seconds: list[float] = []
    while len(durations_seconds) < 5 and sum(durations_seconds) < 3:
        started_at = time.perf_counter()
        operation()
        durations_seconds.append(time.perf_counter() - started_at)
    return 1000 * statistics.median(durations_seconds)


def main() -> None:
    benchmarks = {
        "results": prepare_results,
        "upstreams": prepare_upstreams,
        "sentences": prepare_sentences,
        "catalogue": prepare_catalog,
        "importing": prepare_import,
        "log": prepare_log,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=benchmarks, default=benchmarks)
    parser.add_argument("--openapi", type=Path, help="a large OpenAPI document")
    options = parser.parse_args()
    print(f"{'Milliseconds':52}{'1x scale':>9}{'10x scale':>11}")
    for name in options.only:
        timings: dict[str, list[float]] = defaultdict(list)
        for scale in (1, 10):
            with tempfile.TemporaryDirectory() as directory, Harness(Path(directory)) as harness:
                harness.start()
                for label, operation in benchmarks[name](
                    Interfaces(harness), scale, options
                ).items():
                    timings[label].append(measure_milliseconds(operation))
        for label, durations_ms in timings.items():
            print(
                f"{label:50}" + "".join(f"{duration_ms:11,.1f}" for duration_ms in durations_ms),
                flush=True,
            )


if __name__ == "__main__":
    main()
