"""Routes text to a real Alertmanager, whose API is imported without manual edits."""

import asyncio
from contextlib import asynccontextmanager

import pytest

from tests.integration.router_svc.test_mcp import connect_mcp_client
from tests.support.processes import Process, find_free_ports, is_listening, wait_for

SILENCE = {
    "matchers": [{"name": "alertname", "value": "Backup", "isRegex": False}],
    "startsAt": "2020-01-01T00:00:00Z",
    "endsAt": "2099-01-01T00:00:00Z",
    "createdBy": "ops",
    "comment": "maintenance",
}


@pytest.fixture
async def gateway(empty_stack, datasets_directory, require_binary, encoder, monkeypatch, tmp_path):
    async def load_encoder():
        return encoder

    monkeypatch.setattr("router_svc.routing.retrieval.model_loader.load_encoder", load_encoder)
    [port] = find_free_ports(1)
    config_file = tmp_path / "alertmanager.yml"
    config_file.write_text("{route: {receiver: nobody}, receivers: [{name: nobody}]}")
    command = [
        require_binary("prometheus-alertmanager"),
        f"--config.file={config_file}",
        f"--storage.path={tmp_path / 'alerts'}",
        f"--web.listen-address=127.0.0.1:{port}",
        "--cluster.listen-address=",
    ]
    empty_stack.enter_context(Process(command))
    await asyncio.to_thread(wait_for, lambda: is_listening(port))
    await empty_stack.add_registry()
    await empty_stack.add_router(keywords_only=False)
    openapi_file = datasets_directory / "openapi" / "alertmanager-v2.yaml"
    flags = [f"--out={tmp_path / 'skills'}", f"--base-url=http://127.0.0.1:{port}/api/v2"]
    await empty_stack.run_cli("import", "openapi", openapi_file, *flags)
    await empty_stack.run_cli("push", tmp_path / "skills", "--activate")
    alerts = [{"labels": {"alertname": name}} for name in ("DiskFull", "HighLatency")]
    await empty_stack.call("postAlerts", {"body": alerts})
    await empty_stack.call("postSilences", SILENCE)
    return empty_stack


@asynccontextmanager
async def open_http_transport(gateway):
    async def route_text(**fields):
        return (await gateway.route(**fields)).body

    yield route_text


@asynccontextmanager
async def open_mcp_transport(gateway):
    async with connect_mcp_client(gateway) as client:

        async def route_text(**fields):
            return (await client.call_tool("skillway_route", fields)).structured_content

        yield route_text


@pytest.mark.parametrize("open_transport", [open_http_transport, open_mcp_transport])
async def test_routed_text_filters_alerts_and_deletes_silence(gateway, open_transport):
    async with open_transport(gateway) as route_text:
        response = await route_text(text='list alerts with filter alertname="DiskFull"')
        alerts = response["result"]["result"]
        assert [alert["labels"] for alert in alerts] == [{"alertname": "DiskFull"}]

        response = await route_text(text='find the silences matching alertname="Backup"')
        [silence] = response["result"]["result"]
        confirmation = await route_text(text=f"delete silence {silence['id']}")
        assert confirmation["outcome"] == "confirm"
        assert confirmation["arguments"] == {"silenceID": silence["id"]}

        await route_text(resume=confirmation["resume"], confirm=True)
        response = await route_text(text=f"show silence {silence['id']}")
        assert response["result"]["status"]["state"] == "expired"
