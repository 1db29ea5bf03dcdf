"""Tests the dashboards, alerts and traces against real Prometheus and Skillway processes."""

import json
import os
import pty
import re
import shutil
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import urlencode

import grpc
import pytest
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as otlp
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2_grpc as otlp_grpc
from opentelemetry.proto.trace.v1.trace_pb2 import Status
from ruamel.yaml import YAML

from skillway import Client, SkillwayError
from tests.support.binaries import provision_binary
from tests.support.processes import (
    SKILLWAY_COMMAND,
    Process,
    fetch_url,
    find_free_ports,
    run_cli,
    wait_for,
)

CONFIG_DIRECTORY = Path(__file__).parents[2] / "deploy" / "observability"
ALERT_RULES = YAML(typ="safe").load(CONFIG_DIRECTORY / "alerts.yml")["groups"][0]["rules"]
DASHBOARD_QUERIES = [
    target["expr"]
    for file in sorted(CONFIG_DIRECTORY.glob("dashboards/*.json"))
    for panel in json.loads(file.read_text())["panels"]
    for target in panel["targets"]
]
DASHBOARD_VARIABLES = {"$__rate_interval": "1m", "$__range": "1m", "$skill": ".*"}


def test_every_alert_fires_in_rule_tests_and_links_to_runbook(require_binary):
    command = [require_binary("promtool"), "test", "rules", "alerts.test.yml"]
    subprocess.run(command, cwd=CONFIG_DIRECTORY, check=True)
    rule_tests = YAML(typ="safe").load(CONFIG_DIRECTORY / "alerts.test.yml")["tests"]
    fired_alerts = [
        case["alertname"]
        for rule_test in rule_tests
        for case in rule_test["alert_rule_test"]
        if case.get("exp_alerts")
    ]
    headings = re.findall(r"(?m)^## (\w+)", (CONFIG_DIRECTORY / "runbook.md").read_text())
    alert_names = [rule["alert"] for rule in ALERT_RULES]
    assert fired_alerts == alert_names
    assert headings == alert_names
    expected_links = [f"runbook.md#{heading.lower()}" for heading in headings]
    assert [rule["annotations"]["runbook"] for rule in ALERT_RULES] == expected_links


@pytest.fixture(scope="module")
def monitored_demo(tmp_path_factory, encoder):
    """Run the demo with a canary, a cache and a failing upstream, scraped by Prometheus."""
    prometheus = provision_binary("prometheus")
    directory = tmp_path_factory.mktemp("monitored")
    prometheus_port, closed_port = find_free_ports(2)

    def push_manifest(manifest, *flags):
        (directory / "push.json").write_text(json.dumps(manifest))
        run_cli("push", directory / "push.json", *flags, "--data-dir", directory).check_returncode()

    with ExitStack() as exit_stack:
        # The demo continues serving only if its stdout is a terminal.
        controller_fd, terminal_fd = pty.openpty()
        exit_stack.callback(os.close, controller_fd)
        exit_stack.callback(os.close, terminal_fd)
        command = [*SKILLWAY_COMMAND, "demo", "--data-dir", directory]
        exit_stack.enter_context(Process(command, stdout=terminal_fd))
        output = b""
        while b"still running" not in output:
            output += os.read(controller_fd, 4096)
        config = (CONFIG_DIRECTORY / "prometheus.yml").read_text().replace("15s", "250ms")
        (directory / "prometheus.yml").write_text(config)
        shutil.copy(CONFIG_DIRECTORY / "alerts.yml", directory)
        flags = [f"--web.listen-address=127.0.0.1:{prometheus_port}", "--log.level=error"]
        exit_stack.enter_context(Process([prometheus, *flags], cwd=directory))

        result = run_cli("show", "coupon.list", "--json", "--data-dir", directory)
        coupon_manifest = json.loads(result.stdout)["manifest"]
        coupon_manifest["policy"]["cacheSeconds"] = 60
        push_manifest(coupon_manifest | {"version": "1.1.0"}, "--canary=50")
        failing_manifest = {
            "skillName": "broken",
            "version": "1.0.0",
            "description": "Broken.",
            "inputSchema": {},
            "endpoint": {"method": "GET", "url": f"http://127.0.0.1:{closed_port}/"},
            "policy": {"circuitBreakerThreshold": 0.5},
        }
        push_manifest(failing_manifest, "--activate")
        yield SimpleNamespace(
            directory=directory,
            console_url=json.loads((directory / "client.json").read_text())["console"],
            prometheus_url=f"http://127.0.0.1:{prometheus_port}",
        )


def generate_traffic(demo, round_number):
    subject = f"user-{round_number % 20}"
    with Client(data_dir=demo.directory, subject=subject, retries=0) as client:
        for text in ("where is order 88120345", "which coupons can I use", "sing me a song"):
            client.route(text)
        client.confirm(client.route("I want to return order 88120344"), agreed=False)
        client.call("order.query", {"order_id": "99999999"})
        for skill_name in ("coupon.list", "order.query", *["broken"] * 5):
            with suppress(SkillwayError):
                client.call(skill_name)
    fetch_url(demo.console_url)


def has_samples(demo, query):
    for name, value in DASHBOARD_VARIABLES.items():
        query = query.replace(name, value)
    status, body = fetch_url(f"{demo.prometheus_url}/api/v1/query?{urlencode({'query': query})}")
    assert status == 200, body
    return any(sample["value"][1] != "NaN" for sample in body["data"]["result"])


def test_dashboard_queries_and_alert_metrics_have_samples_under_traffic(monitored_demo):
    wait_for(lambda: fetch_url(f"{monitored_demo.prometheus_url}/-/ready")[0] == 200)
    alert_metrics = {
        name for rule in ALERT_RULES for name in re.findall(r"\bskillway_\w+", rule["expr"])
    }
    empty_queries = [*DASHBOARD_QUERIES, *alert_metrics, 'count(up{job="skillway"} == 1) == 4']
    deadline = time.monotonic() + 60
    round_number = 0
    assert len(DASHBOARD_QUERIES) > 40
    while empty_queries and time.monotonic() < deadline:
        for _ in range(5):
            round_number += 1
            generate_traffic(monitored_demo, round_number)
        timeout_flag = f"--timeout-ms={9000 + round_number}"
        run_cli("override", "order.return", timeout_flag, "--data-dir", monitored_demo.directory)
        empty_queries = [query for query in empty_queries if not has_samples(monitored_demo, query)]
    assert empty_queries == []


def test_metrics_of_every_service_pass_promtool_check(monitored_demo, require_binary):
    target_groups = json.loads((monitored_demo.directory / "targets.json").read_text())
    assert len(target_groups) == 4
    for group in target_groups:
        _, exposition = fetch_url(f"http://{group['targets'][0]}/metrics")
        assert "skillway_" in exposition
        command = [require_binary("promtool"), "check", "metrics"]
        subprocess.run(command, input=exposition, text=True, check=True)


SKILLS = '''
import logging, os, urllib.request
from opentelemetry import trace
from skillway import Context, skill

@skill("outer", version="1.0.0", effect="read", examples=["do the outer thing"])
def outer(ctx: Context, secret: str = "") -> dict:
    """Request the upstream directly, and then through another skill."""
    logging.getLogger("outer").warning("Asking\\\\nnow")
    with trace.get_tracer("own").start_as_current_span("own work"):
        pass
    request = urllib.request.Request(os.environ["UPSTREAM"], headers=ctx.trace_headers)
    urllib.request.urlopen(request)
    return ctx.call_sync("inner")

@skill("apart", version="1.0.0", effect="read", isolation="process", concurrency=1)
def apart() -> int:
    """Raise an exception in a worker process."""
    return 1 // 0
'''
SAMPLED_TRACE_ID = "1" * 32
UNSAMPLED_TRACE_ID = "2" * 32
CALLER_SPAN_ID = "c" * 16


class CollectorHandler(BaseHTTPRequestHandler):
    """Serves GET as the skills' upstream, and POST as an OTLP/HTTP endpoint."""

    def do_GET(self):
        self.server.trace_headers.append((self.headers["traceparent"], self.headers["tracestate"]))
        self._send_body(b"{}")

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.server.Export(otlp.ExportTraceServiceRequest.FromString(body))
        self._send_body(b"")

    def _send_body(self, body):
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


class TraceCollector(ThreadingHTTPServer):
    """Records exported spans, and the trace headers of upstream requests."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), CollectorHandler)
        self.spans = []
        """Pairs of service name and span."""
        self.trace_headers = []

    def Export(self, request, _=None):
        for resource_spans in request.resource_spans:
            [service_name] = (
                attribute.value.string_value
                for attribute in resource_spans.resource.attributes
                if attribute.key == "service.name"
            )
            for scope in resource_spans.scope_spans:
                self.spans += [(service_name, span) for span in scope.spans]
        return otlp.ExportTraceServiceResponse()

    def find_span(self, name):
        [span] = (span for _, span in self.spans if span.name == name)
        return span

    def get_ancestry(self, span_id):
        """Return a label for each span from the root down to `span_id`.

        The first element is the parent ID of the topmost span that was exported.
        """
        for service_name, span in self.spans:
            if span.span_id.hex() == span_id:
                label = f"{service_name.removeprefix('skillway-')}: {span.name}"
                return [*self.get_ancestry(span.parent_span_id.hex()), label]
        return [span_id]


@pytest.fixture
def collector():
    """Yield a `TraceCollector` that accepts OTLP on each port in its `port_by_protocol`."""
    with ExitStack() as exit_stack:
        collector = exit_stack.enter_context(TraceCollector())
        threading.Thread(target=collector.serve_forever, args=[0.05]).start()
        exit_stack.callback(collector.shutdown)
        grpc_server = grpc.server(exit_stack.enter_context(ThreadPoolExecutor(2)))
        otlp_grpc.add_TraceServiceServicer_to_server(collector, grpc_server)
        collector.port_by_protocol = {
            "grpc": grpc_server.add_insecure_port("127.0.0.1:0"),
            "http/protobuf": collector.server_port,
        }
        grpc_server.start()
        exit_stack.callback(grpc_server.stop, 0)
        yield collector


def send_traced_requests(directory, collector, protocol):
    """Send a sampled, an unsampled and a failing request to `skillway up`, and then stop it.

    Return the failing request's error. The services' log is the file `log` in `directory`.
    """
    upstream_url = f"http://127.0.0.1:{collector.server_port}/"
    (directory / "skills.py").write_text(SKILLS)
    inner_manifest = {
        "skillName": "inner",
        "version": "1.0.0",
        "description": "Inner.",
        "inputSchema": {},
        "endpoint": {"method": "GET", "url": upstream_url},
    }
    (directory / "inner.json").write_text(json.dumps(inner_manifest))
    variables = {
        "UPSTREAM": upstream_url,
        "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{collector.port_by_protocol[protocol]}",
        "OTEL_EXPORTER_OTLP_PROTOCOL": protocol,
    }
    command = [*SKILLWAY_COMMAND, "up", "skills.py", "--data-dir=.", "--port=0", "--keywords-only"]
    with (
        (directory / "log").open("w") as log_file,
        Process(command, variables, cwd=directory, stderr=log_file),
    ):
        client_settings = json.loads(wait_for((directory / "client.json").read_text))
        router_url = client_settings["router"]
        api_key = client_settings["api_key"]
        run_cli(
            "push", "inner.json", "--activate", "--data-dir=.", cwd=directory
        ).check_returncode()
        for trace_id, flags in ((SAMPLED_TRACE_ID, "01"), (UNSAMPLED_TRACE_ID, "00")):
            headers = {
                "traceparent": f"00-{trace_id}-{CALLER_SPAN_ID}-{flags}",
                "tracestate": "a=b",
            }
            body = {"text": "do the outer thing", "arguments": {"secret": "hunter2"}}
            assert fetch_url(f"{router_url}/v1/route", body, api_key, headers)[0] == 200
        return fetch_url(f"{router_url}/v1/call/apart", {}, api_key)[1]["error"]


@pytest.mark.parametrize("protocol", ["http/protobuf", "grpc"])
def test_trace_context_reaches_executor_upstream_and_logs(tmp_path, collector, protocol):
    error = send_traced_requests(tmp_path, collector, protocol)

    direct_headers, nested_headers, *unsampled_headers = collector.trace_headers
    direct_traceparent, direct_tracestate = direct_headers
    nested_traceparent, _ = nested_headers
    _, direct_trace_id, direct_span_id, direct_flags = direct_traceparent.split("-")
    _, _, nested_span_id, _ = nested_traceparent.split("-")
    common_ancestry = [CALLER_SPAN_ID, "router: route outer"]
    expected_ancestry = [*common_ancestry, "router: send outer", "executor: run outer"]
    assert collector.get_ancestry(direct_span_id) == expected_ancestry
    expected_ancestry = [*common_ancestry, "router: call inner", "router: send inner"]
    assert collector.get_ancestry(nested_span_id) == expected_ancestry
    assert collector.find_span("own work").parent_span_id.hex() == direct_span_id
    assert direct_trace_id == SAMPLED_TRACE_ID
    assert direct_flags == "01"
    assert direct_tracestate == "a=b"
    assert unsampled_headers == [(f"00-{UNSAMPLED_TRACE_ID}-{CALLER_SPAN_ID}-00", "a=b")] * 2
    assert "hunter2" not in str(collector.spans)

    failed_span = collector.find_span("run apart")
    failed_trace_id = failed_span.trace_id.hex()
    expected_ancestry = ["", "router: call apart", "router: send apart", "executor: run apart"]
    assert collector.get_ancestry(failed_span.span_id.hex()) == expected_ancestry
    assert failed_span.status.code == Status.STATUS_CODE_ERROR
    assert failed_trace_id in error["message"]
    exported_trace_ids = {span.trace_id.hex() for _, span in collector.spans}
    assert exported_trace_ids == {SAMPLED_TRACE_ID, failed_trace_id}

    records = [json.loads(line) for line in (tmp_path / "log").read_text().splitlines()]
    skill_trace_ids = [record["trace_id"] for record in records if record["logger"] == "outer"]
    assert skill_trace_ids == [SAMPLED_TRACE_ID, UNSAMPLED_TRACE_ID]
    exception_trace_ids = [
        record["trace_id"]
        for record in records
        if "ZeroDivisionError" in record.get("exception", "")
    ]
    assert exception_trace_ids == [failed_trace_id]
