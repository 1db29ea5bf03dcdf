"""Tests the CLI commands that a CI pipeline and an operator run during a release."""

import json
import re

import pytest

from tests.support.processes import ADMIN_KEY, Service, run_cli
from tests.support.stack import make_input_schema, make_manifest


def start_registry(directory, admin_key, *flags):
    return Service("registry", f"--data-dir={directory}", *flags, SKILLWAY_ADMIN_KEY=admin_key)


def make_command_runner(registry, api_key, directory):
    def run_command(command_line, expected_exit_code=0):
        """Return the stdout of `command_line`, followed by its stderr if it is expected to fail."""
        variables = {"SKILLWAY_REGISTRY": registry.address, "SKILLWAY_API_KEY": api_key}
        result = run_cli(*command_line.split(), cwd=directory, **variables)
        assert result.returncode == expected_exit_code, result.stderr
        return result.stdout + result.stderr if expected_exit_code else result.stdout

    return run_command


@pytest.fixture
def manifest_directory(tmp_path):
    content_by_stem = {
        "v1": make_manifest("a", "1.0.0", inputSchema=make_input_schema("id")),
        "v1.1": make_manifest("a", "1.1.0", inputSchema=make_input_schema("id", note={})),
        "bad": make_manifest("a", "1.2.0", inputSchema=make_input_schema("ref")),
        "v2": make_manifest(
            "a", "2.0.0", inputSchema=make_input_schema("ref"), compatibility="breaking"
        ),
        "b": [make_manifest("b", "1.0.0"), make_manifest("b", "1.1.0")],
    }
    for stem, content in content_by_stem.items():
        (tmp_path / f"{stem}.json").write_text(json.dumps(content))
    return tmp_path


def test_offline_diff_reports_optional_property_as_additive(manifest_directory):
    result = run_cli("diff", "v1.json", "v1.1.json", "--json", cwd=manifest_directory)
    assert json.loads(result.stdout)["verdict"] == "additive"


def test_offline_diff_check_exits_1_for_removed_property(manifest_directory):
    result = run_cli("diff", "v1.json", "bad.json", "--check", cwd=manifest_directory)
    assert result.returncode == 1
    assert "inputSchema.id is removed" in result.stdout


def test_offline_lint_warning_exits_1_only_with_strict(manifest_directory):
    result = run_cli("lint", "v1.json", cwd=manifest_directory)
    assert result.returncode == 0
    assert "advice: v1.json:1: description is vague" in result.stdout
    assert run_cli("lint", "v1.json", "--strict", cwd=manifest_directory).returncode == 1


def test_export_from_sqlite_restores_release_history_on_etcd(
    manifest_directory, etcd, etcd_settings
):
    with start_registry(manifest_directory, ADMIN_KEY) as sqlite_registry:
        run_as_admin = make_command_runner(sqlite_registry, ADMIN_KEY, manifest_directory)
        ci_key = run_as_admin(
            "keys create ci --role publisher --prefix a --prefix b --expires 90d"
        ).strip()
        run_as_ci = make_command_runner(sqlite_registry, ci_key, manifest_directory)
        run_as_ci("push v1.json --activate")
        run_as_ci("push v1.1.json --canary 10")
        assert "inputSchema.ref is now required" in run_as_ci("push bad.json", expected_exit_code=1)
        run_as_ci("rollback a")
        run_as_ci("disable a@1.1.0")
        run_as_ci("push v2.json --activate")
        run_as_ci("deprecate a@1.0.0 --rename id=ref")
        run_as_ci("push b.json")
        run_as_ci("activate b@1.0.0")
        run_as_ci("rollout b@1.1.0 --percent 5 --group beta")
        run_as_admin("override b --timeout-ms 500 --expires 2h --reason incident")
        listing = run_as_admin("list")
        assert re.search(r"a@2 +2\.0\.0 +active", listing)
        assert re.search(r'b +1\.1\.0 +active 5% beta .*"timeout_ms":500', listing)
        audit_log = run_as_admin("audit")
        assert re.search(r"admin +b +overrides timeout_ms = 500 until .*: incident", audit_log)
        run_as_admin("export --out backup.json")
        exported_documents = json.loads((manifest_directory / "backup.json").read_text())
        assert ci_key not in str(exported_documents)

    new_admin_key = "the-admin-key-of-the-new-registry"
    etcd_flags = [f"--etcd={etcd.url}", f"--etcd-prefix={etcd_settings.prefix}"]
    with start_registry(manifest_directory, new_admin_key, *etcd_flags) as etcd_registry:
        run_as_admin = make_command_runner(etcd_registry, new_admin_key, manifest_directory)
        run_as_ci = make_command_runner(etcd_registry, ci_key, manifest_directory)
        (manifest_directory / "truncated.json").write_text(json.dumps(exported_documents[1:]))
        assert "corrupt" in run_as_admin("push truncated.json", expected_exit_code=1)
        run_as_admin("push backup.json")
        assert run_as_ci("list") == listing
        skill_documents = [
            document
            for document in exported_documents
            if "skill" in document.get("registryState", ["skill"])
        ]
        assert json.loads(run_as_admin("export"))[1 : len(skill_documents) + 1] == skill_documents
        assert run_as_admin("push backup.json") == "Nothing changed.\n"
        run_as_admin("disable a@1.0.0")
        assert "already exists in this registry" in run_as_admin(
            "push backup.json", expected_exit_code=1
        )
