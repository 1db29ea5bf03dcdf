"""Calls a real Alertmanager through skills that are imported from its own document, unedited."""

from pathlib import Path

import pytest

from tests.e2e.test_alertmanager import SILENCE
from tests.e2e.test_docs import extract_openapi_document
from tests.support.gateway import Gateway
from tests.support.openapi.responses import get_quoted_text
from tests.support.processes import Process, find_free_ports, is_listening, wait_for


@pytest.fixture(scope="module")
def gateway(require_binary, tmp_path_factory):
    binary = Path(require_binary("prometheus-alertmanager"))
    directory = tmp_path_factory.mktemp("alertmanager")
    (directory / "openapi.json").write_bytes(extract_openapi_document(binary))
    (directory / "config.yml").write_text("{route: {receiver: none}, receivers: [{name: none}]}")
    [port] = find_free_ports(1)
    command = [
        binary,
        f"--config.file={directory / 'config.yml'}",
        f"--storage.path={directory / 'alerts'}",
        f"--web.listen-address=127.0.0.1:{port}",
        "--cluster.listen-address=",
    ]
    with Process(command), Gateway(directory) as gateway:
        gateway.start()
        base_url = f"http://127.0.0.1:{port}/api/v2"
        gateway.import_document(directory / "openapi.json", f"--base-url={base_url}")
        wait_for(lambda: is_listening(port))
        yield gateway


def create_silence(gateway, alert_name):
    matchers = [{"name": "alertname", "value": alert_name, "isRegex": False}]
    return gateway.call_skill("postSilences", **SILENCE | {"matchers": matchers})["silenceID"]


def test_filter_lists_only_matching_silence(gateway):
    silence_id = create_silence(gateway, "disk & café")
    create_silence(gateway, "other")
    silences = gateway.call_skill("getSilences", filter=['alertname="disk & café"'])["result"]
    assert [silence["id"] for silence in silences] == [silence_id]


def test_deleted_silence_is_expired(gateway):
    silence_id = create_silence(gateway, "deleted")
    gateway.call_skill("deleteSilence", silenceID=silence_id)
    assert gateway.call_skill("getSilence", silenceID=silence_id)["status"]["state"] == "expired"


def test_update_with_fenced_comment_stores_no_markers(gateway):
    """An update replaces the silence, so a caller sends back the comment as it was returned."""
    silence_id = create_silence(gateway, "updated")
    _, silence = gateway.post_call("getSilence", {"silenceID": silence_id})
    fields = {name: silence[name] for name in ("id", *SILENCE)}
    gateway.call_skill("postSilences", **fields | {"endsAt": "2098-01-01T00:00:00Z"})
    assert gateway.call_skill("getSilence", silenceID=silence_id)["comment"] == SILENCE["comment"]


def test_two_filters_list_only_alert_that_matches_both(gateway):
    alerts = [
        {"labels": {"alertname": name, "zone": zone}}
        for name, zone in [("DiskFull", "a,b"), ("DiskFull", "c"), ("HighLatency", "a,b")]
    ]
    gateway.call_skill("postAlerts", body=alerts)
    response = gateway.call_skill("getAlerts", filter=['alertname="DiskFull"', 'zone="a,b"'])
    assert [alert["labels"] for alert in response["result"]] == [alerts[0]["labels"]]


def test_refused_silence_quotes_reason(gateway):
    error = gateway.get_call_error("postSilences", **SILENCE | {"endsAt": "2019-01-01T00:00:00Z"})
    assert error["code"] == "REFUSED"
    assert "start time must be before end time" in get_quoted_text(error)


def test_refused_filter_quotes_reason(gateway):
    error = gateway.get_call_error("getAlerts", receiver="(")
    assert "failed to parse receiver param" in get_quoted_text(error)
