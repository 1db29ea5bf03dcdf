"""Tests of the importers' --timeout option."""

from pathlib import Path

import pytest
from click import BadParameter

from skillway.manifest.loader import load_documents
from skillway_cli.commands.imports import ImportOptions
from skillway_cli.importers import manifest_writer
from skillway_cli.importers.manifest_writer import ImportedSkill, Listing

ENDPOINT = {"endpoint": {"url": "http://pets.test/a"}}


def import_skill(directory, target, timeout_ms):
    manifest = {"description": "Get a pet.", "inputSchema": {"type": "object"}, **target}
    listing = Listing("test", {"a"}, [ImportedSkill("a", "a", manifest)])
    return manifest_writer.write_manifests(listing, directory, "", timeout_ms)


def read_manifest(directory):
    return load_documents(directory / "a.yaml")[0].value


@pytest.mark.parametrize(
    ("text", "expected"),
    [("30s", 30_000), ("2m", 120_000), ("45", 45_000), ("1.5", 1500), ("250ms", 250)],
)
def test_duration_is_converted_to_milliseconds(text, expected):
    assert ImportOptions(Path(), timeout=text).parse_timeout_ms() == expected


@pytest.mark.parametrize("text", ["0", "301s", "1h", "-1", "soon", ""])
def test_invalid_duration_is_rejected(text):
    with pytest.raises(BadParameter):
        ImportOptions(Path(), timeout=text)


def test_both_timeout_options_are_rejected():
    with pytest.raises(BadParameter, match="not both"):
        ImportOptions(Path(), timeout="1s", timeout_ms=1000)


@pytest.mark.parametrize("target", [ENDPOINT, {"mcp": {"tool": "a"}}])
def test_timeout_is_written_to_endpoint_or_mcp(tmp_path, target):
    import_skill(tmp_path, target, 30_000)
    [key] = target
    assert read_manifest(tmp_path)[key]["timeoutMs"] == 30_000


@pytest.mark.parametrize(("timeout_ms", "expected"), [(None, 30_000), (5000, 5000)])
def test_reimport_retains_timeout_unless_another_is_given(tmp_path, timeout_ms, expected):
    import_skill(tmp_path, ENDPOINT, 30_000)
    import_skill(tmp_path, ENDPOINT, timeout_ms)
    assert read_manifest(tmp_path)["endpoint"]["timeoutMs"] == expected


def test_timeout_for_skill_without_endpoint_is_reported(tmp_path):
    assert import_skill(tmp_path, {}, 30_000).notes == [manifest_writer.TIMEOUT_NOT_APPLIED]
