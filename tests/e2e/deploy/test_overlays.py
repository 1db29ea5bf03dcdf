"""Tests each Kubernetes overlay on a real API server, with its pods as local processes."""

import re
import shutil
import ssl
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.binaries import provision_binary
from tests.support.cluster import UNSHARE_FLAGS
from tests.support.processes import run_cli

ROOT = Path(__file__).parents[3]


@pytest.fixture
def cluster_binaries(user_namespaces):
    """Provision the binaries in advance, because the scenarios run without network access."""
    for name in ("etcd", "valkey-server", "prometheus", "kube-apiserver", "kubectl"):
        provision_binary(name)


def generate_secrets(directory, *flags):
    """Run `skillway secrets`, and return the content of each file in `directory` by name."""
    result = run_cli("secrets", directory, *flags)
    assert result.returncode == 0, result.stderr
    return {file.name: file.read_bytes() for file in directory.iterdir()}


def decode_registry_certificate(files):
    return ssl.PEM_cert_to_DER_cert(files["registry.crt"].decode())


@pytest.mark.timeout(300)
@pytest.mark.parametrize("overlay", ["self-contained", "production"])
def test_overlay_applies_without_warnings_and_routes_text(
    overlay, tmp_path, encoder, cluster_binaries
):
    command = [sys.executable, "-m", "tests.e2e.deploy.scenarios", overlay, tmp_path]
    subprocess.run(["unshare", *UNSHARE_FLAGS, *command], cwd=ROOT, check=True, timeout=280)


@pytest.mark.parametrize(
    "kustomization", ["overlays/self-contained", "overlays/production", "team-template"]
)
def test_kustomize_fails_without_secrets(kustomization, tmp_path):
    shutil.copytree(ROOT / "deploy", tmp_path / "deploy", ignore=shutil.ignore_patterns("secrets"))
    command = [
        provision_binary("kubectl"),
        "kustomize",
        tmp_path / "deploy" / "k8s" / kustomization,
    ]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 1
    assert "secrets" in result.stderr


def test_generated_secrets_are_owner_only_and_omit_admin_key_from_key_list(tmp_path):
    files = generate_secrets(tmp_path / "secrets")
    assert all(path.stat().st_mode & 0o077 == 0 for path in tmp_path.rglob("*"))
    assert files["admin.key"] not in files["keys.json"]


def test_secrets_rerun_regenerates_only_deleted_files_and_their_dependents(tmp_path):
    directory = tmp_path / "secrets"
    original_files = generate_secrets(directory)
    for name in ("router.key", "registry.crt"):
        (directory / name).unlink()
    files = generate_secrets(directory)
    changed_names = {name for name, content in files.items() if content != original_files[name]}
    assert changed_names == {"router.key", "keys.json", "registry.crt", "registry.key"}


def test_docker_context_contains_exactly_the_wheel_inputs():
    ignore_lines = (ROOT / ".dockerignore").read_text().splitlines()
    included_patterns = [line[1:] for line in ignore_lines if line.startswith("!")]
    included_paths = {path for pattern in included_patterns for path in ROOT.glob(pattern)}
    package_list = re.search(r"(?s)packages = \[(.*?)\]", (ROOT / "pyproject.toml").read_text())[1]
    packages = re.findall(r'"(.*?)"', package_list)
    required_names = [*packages, "pyproject.toml", "README.md", "requirements.txt"]
    assert included_paths == {ROOT / name for name in required_names}


def test_secrets_rerun_preserves_omitted_settings_and_host_names(tmp_path):
    (tmp_path / "key.pem").write_text("a key")
    directory = tmp_path / "secrets"
    etcd_flag = "--etcd=https://etcd:2379"
    redis_flag = "--redis=rediss://valkey"
    other_flags = [
        "--etcd-prefix=/prod/",
        "--clickhouse=http://log:8123/a",
        f"--etcd-key={tmp_path}/key.pem",
        "--etcd-password=pw ",
    ]
    assert "requires both" in run_cli("secrets", directory, etcd_flag).stderr

    original_files = generate_secrets(directory, etcd_flag, redis_flag, *other_flags)
    assert generate_secrets(directory) == original_files
    assert generate_secrets(directory, etcd_flag, redis_flag) == original_files
    assert original_files["etcd-key.pem"] == b"a key"
    assert b"/prod/" in original_files["registry.env"]
    assert b"=/skillway/" in generate_secrets(directory, "--etcd-prefix=/skillway/")["registry.env"]

    files = generate_secrets(directory, "--namespace=prod")
    assert b"registry.prod" in decode_registry_certificate(files)
    files_with_host = generate_secrets(directory, "--registry-host=registry.example.com")
    (directory / "registry.crt").unlink()
    for files in (files_with_host, generate_secrets(directory)):
        assert b"registry.example.com" in decode_registry_certificate(files)
        assert b"registry.prod" in decode_registry_certificate(files)

    (directory / "etcd-key.pem").unlink()
    assert "Specify --etcd-key again" in run_cli("secrets", directory).stderr
