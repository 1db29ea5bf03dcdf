"""Tests `skillway up`, `skillway demo` and their client commands as subprocesses."""

import json
import os
import pty
import re
import signal
import subprocess
from contextlib import contextmanager

import pytest

from tests.support.processes import (
    SKILLWAY_COMMAND,
    Process,
    fetch_url,
    find_free_ports,
    is_listening,
    run_cli,
    wait_for,
)

SKILLS = '''
from skillway import skill

@skill("greet", version="1.0.0", effect="read", examples=["say hello"])
def greet(name: str = "you") -> dict[str, str]:
    """Greet someone."""
    return {"greeting": f"Hello, {name}"}

@skill("forget", version="1.0.0", examples=["erase everything"])
def forget() -> str:
    """Erase everything."""
    return "erased"
'''


class UpProcess(Process):
    """A `skillway up` process that serves `SKILLS` from `directory`."""

    def __init__(self, directory, *flags):
        self.directory = directory
        (directory / "skills.py").write_text(SKILLS)
        command = [
            *SKILLWAY_COMMAND,
            "up",
            "skills.py",
            "--data-dir=data",
            "--port=0",
            "--keywords-only",
        ]
        super().__init__([*command, *flags], cwd=directory)

    def wait_until_ready(self):
        settings_file = self.directory / "data" / "client.json"
        self.client_settings = json.loads(wait_for(settings_file.read_text))

    def run_command(self, *arguments):
        return run_cli(*arguments, cwd=self.directory, SKILLWAY_DATA_DIR="data")


@contextmanager
def start_up_process(directory, *flags):
    with UpProcess(directory, *flags) as process:
        process.wait_until_ready()
        yield process


@pytest.fixture(scope="module")
def up_process(tmp_path_factory):
    with start_up_process(tmp_path_factory.mktemp("up")) as process:
        yield process


def test_client_file_lists_reachable_addresses(up_process):
    settings = up_process.client_settings
    assert {"router", "registry", "api_key", "metrics", "console"} <= set(settings)
    assert fetch_url(settings["metrics"])[0] == 200
    assert "Sign in" in fetch_url(settings["console"])[1]


def test_data_files_have_owner_only_permissions(up_process):
    data_directory = up_process.directory / "data"
    assert (data_directory / "client.json").stat().st_mode & 0o777 == 0o600
    file_stats = [file.stat() for file in data_directory.iterdir()]
    assert all(stat.st_mode & 0o077 == 0 for stat in file_stats if stat.st_size)


def test_list_prints_active_skill(up_process):
    output = up_process.run_command("list").stdout
    assert re.search(r"greet +1\.0\.0 +active +read +1 +0 +0 +Greet someone", output)


def test_show_prints_manifest_with_parameter_default(up_process):
    output = json.loads(up_process.run_command("show", "greet", "--json").stdout)
    assert output["manifest"]["inputSchema"]["properties"]["name"]["default"] == "you"


def test_call_with_non_ascii_argument_prints_result(up_process):
    output = json.loads(up_process.run_command("call", "greet", '{"name": "世界"}').stdout)
    assert output["greeting"] == "Hello, 世界"


def test_route_with_resume_and_confirm_calls_write_skill(up_process):
    resume_token = json.loads(up_process.run_command("route", "erase everything").stdout)["resume"]
    result = up_process.run_command("route", "--resume", resume_token, "--confirm")
    assert json.loads(result.stdout)["outcome"] == "call"


def test_call_of_unknown_skill_exits_1_with_suggestion(up_process):
    result = up_process.run_command("call", "gret", "--json")
    assert result.returncode == 1
    assert json.loads(result.stdout)["error"]["code"] == "SKILL_NOT_FOUND"
    assert "did you mean greet" in result.stderr


def test_usage_error_exits_2(up_process):
    assert up_process.run_command("call", "greet", "{oops").returncode == 2
    assert up_process.run_command("push").returncode == 2


def test_invalid_manifest_is_reported_with_line_and_nothing_is_published(up_process):
    valid_yaml = "skillName: good\nversion: 1.0.0\ndescription: Fine.\ninputSchema: {}\n"
    invalid_yaml = valid_yaml.replace("good", "bad") + "polcy: {}"
    (up_process.directory / "two.yaml").write_text(f"{valid_yaml}---\n{invalid_yaml}")
    expected = "two.yaml:10: polcy is not a known key (did you mean policy?)"
    for command in ("lint", "push"):
        result = up_process.run_command(command, "two.yaml")
        assert result.returncode == 1
        assert expected in result.stdout + result.stderr
    assert "good" not in up_process.run_command("list").stdout


def test_local_admin_key_is_not_sent_to_other_registry_address(up_process):
    result = up_process.run_command("list", "--registry", f"127.0.0.1:{find_free_ports(1)[0]}")
    assert result.returncode == 1
    assert "No API key is set" in result.stderr


def test_second_up_on_same_directory_fails_and_first_continues(up_process):
    result = up_process.run_command("up", "--port=0")
    assert result.returncode == 1
    assert "Another `skillway up`" in result.stderr
    assert up_process.run_command("call", "greet").returncode == 0


@pytest.mark.parametrize(
    ("stop_signal", "expected_exit_code"), [(signal.SIGTERM, 0), (signal.SIGKILL, -signal.SIGKILL)]
)
def test_skills_keys_and_outcomes_persist_across_restart(tmp_path, stop_signal, expected_exit_code):
    def call_write_skill(process, api_key):
        url = f"{process.client_settings['router']}/v1/call/forget"
        return fetch_url(url, {"idempotency_key": "k"}, api_key)[1]

    def is_port_closed(url):
        try:
            return not is_listening(int(url.rpartition(":")[2]))
        except OSError:
            return True

    with start_up_process(tmp_path) as original:
        (tmp_path / "a.json").write_text(
            '{"skillName": "a", "version": "1.0.0", "description": "A.", "inputSchema": {}}'
        )
        assert original.run_command("push", "a.json").returncode == 0
        result = original.run_command("keys", "create", "k", "--scope", "forget", "--json")
        api_key = json.loads(result.stdout)["api_key"]
        assert call_write_skill(original, api_key)["result"] == "erased"
        assert original.stop(stop_signal) == expected_exit_code
    urls = [original.client_settings["router"], original.client_settings["registry"]]
    wait_for(lambda: all(map(is_port_closed, urls)))
    (tmp_path / "data" / "client.json").unlink(missing_ok=True)
    with start_up_process(tmp_path) as restarted:
        assert restarted.client_settings["api_key"] == original.client_settings["api_key"]
        assert re.search(r"a +1\.0\.0 +draft", restarted.run_command("list").stdout)
        assert call_write_skill(restarted, api_key)["_gateway"]["repeated"]
    assert all(api_key.encode() not in file.read_bytes() for file in (tmp_path / "data").iterdir())


def test_reload_publishes_valid_edit_as_prerelease_and_skips_invalid_edit(tmp_path, capfd):
    def call_greet(process):
        settings = process.client_settings
        status, body = fetch_url(f"{settings['router']}/v1/call/greet", {}, settings["api_key"])
        assert status == 200
        return body

    with start_up_process(tmp_path, "--reload") as process:
        initial_version = call_greet(process)["_gateway"]["version"]
        (tmp_path / "skills.py").write_text("def broken(")
        wait_for(lambda: "The edit was not published" in capfd.readouterr().err)
        (tmp_path / "skills.py").write_text(SKILLS.replace("name", "who").replace("Hello", "Hi"))
        wait_for(lambda: call_greet(process)["greeting"] == "Hi, you")
        assert initial_version < call_greet(process)["_gateway"]["version"] < "1.0.0-dev.A"
    with start_up_process(tmp_path) as process:
        assert call_greet(process)["_gateway"]["version"] == "1.0.0"


def test_up_exits_1_when_child_service_exits(tmp_path):
    with start_up_process(tmp_path) as process:
        child_pids = subprocess.check_output(["pgrep", "-P", str(process.process.pid)]).split()
        os.kill(int(child_pids[-1]), signal.SIGTERM)
        assert process.process.wait(30) == 1


def test_up_with_etcd_and_valkey_uses_sqlite_only_for_decisions(tmp_path, etcd, valkey):
    with start_up_process(tmp_path, "--etcd", etcd.url, "--redis", valkey.url) as process:
        assert json.loads(process.run_command("call", "forget").stdout)["result"] == "erased"
    assert {file.name for file in (tmp_path / "data").glob("*.db")} == {"decisions.db"}


def test_demo_without_model_warns_and_routes_by_keywords(tmp_path):
    empty_cache_variables = dict.fromkeys(("HOME", "XDG_CACHE_HOME", "HF_HOME"), str(tmp_path))
    closed_url = f"http://127.0.0.1:{find_free_ports(1)[0]}"
    result = run_cli("demo", HF_ENDPOINT=closed_url, **empty_cache_variables)
    assert result.returncode == 0, result.stderr
    assert "routed by keywords" in result.stderr
    assert "杭州转运中心" in result.stdout
    assert "refund_cents" in result.stdout


def test_demo_on_terminal_serves_its_printed_curl_command(encoder):
    controller_fd, terminal_fd = pty.openpty()
    with (
        Process([*SKILLWAY_COMMAND, "demo"], stdout=terminal_fd) as demo,
        os.fdopen(controller_fd) as output,
    ):
        os.close(terminal_fd)
        lines = []
        while not (line := output.readline()).startswith("curl"):
            lines.append(line)
        body = json.loads(subprocess.check_output(line.strip(), shell=True, timeout=20))
        assert body["result"]["tracking"]["days_to_go"] == 2
        assert demo.stop(signal.SIGINT) == 0
    assert sum(line.startswith("  call ") for line in lines) == 8
