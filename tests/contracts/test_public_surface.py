"""Compares every name that users depend on with the snapshot in `public_surface.json`.

After an intended change, regenerate the snapshot and review its diff:

    ./run test tests/contracts/test_public_surface.py --update-snapshot
"""

import enum
import importlib
import inspect
import json
import os
from annotationlib import Format, get_annotations
from pathlib import Path
from unittest import mock

import click
import msgspec
import prometheus_client
import pytest
from prometheus_client.parser import text_string_to_metric_families

import skillway
import skillway.testing
from router_svc.config import Config
from skillway.manifest.cases import Case
from skillway.manifest.model import Manifest
from skillway.manifest.routes import Routes
from skillway_cli.main import main
from tests.support.processes import SKILLWAY_COMMAND, Process, fetch_url, wait_for

SNAPSHOT_FILE = Path(__file__).with_name("public_surface.json")
SERVICE_NAMES = ("console", "executor", "registry", "router")
STARTUP_TIMEOUT_SECONDS = 120
SKILLS = '''
from skillway import skill

@skill("greet", version="1.0.0", effect="read")
def greet() -> str:
    """Greet someone."""
    return "Hello"
'''


@pytest.fixture(scope="module")
def data_directory(tmp_path_factory):
    """The data directory of a running `skillway up`, which has one process for each service."""
    directory = tmp_path_factory.mktemp("surface")
    (directory / "skills.py").write_text(SKILLS)
    command = [*SKILLWAY_COMMAND, "up", "skills.py", "--data-dir=.", "--port=0", "--keywords-only"]
    with Process(command, cwd=directory):
        wait_for((directory / "client.json").read_text, STARTUP_TIMEOUT_SECONDS)
        yield directory


@pytest.fixture(scope="module")
def client_settings(data_directory):
    return json.loads((data_directory / "client.json").read_text())


@pytest.fixture
def assert_matches_snapshot(request):
    def assert_matches(section, actual):
        snapshot = json.loads(SNAPSHOT_FILE.read_text())
        if request.config.getoption("update_snapshot"):
            snapshot[section] = actual
            SNAPSHOT_FILE.write_text(json.dumps(snapshot, indent=2, sort_keys=True) + "\n")
        assert actual == snapshot[section], (
            f"Section {section!r} differs from {SNAPSHOT_FILE.name}. "
            "If the change is intended, run this file with --update-snapshot."
        )

    return assert_matches


def list_property_paths(schema, document=None):
    """Return the sorted paths of all properties in `schema`, such as `steps[].id`.

    References are resolved in `document`, which defaults to `schema`, so that the result does not
    depend on class names. `*` stands for any key of a map.
    """

    def walk_schema(node, path, visited_references):
        if not isinstance(node, dict):
            return
        reference = node.get("$ref")
        if reference and reference not in visited_references:
            target = document or schema
            for segment in reference.split("/")[1:]:
                target = target[segment]
            yield from walk_schema(target, path, visited_references | {reference})
        for keyword in ("allOf", "anyOf", "oneOf"):
            for subschema in node.get(keyword, ()):
                yield from walk_schema(subschema, path, visited_references)
        yield from walk_schema(node.get("items"), f"{path}[]", visited_references)
        yield from walk_schema(node.get("additionalProperties"), f"{path}.*", visited_references)
        for key, subschema in node.get("properties", {}).items():
            yield f"{path}.{key}"
            yield from walk_schema(subschema, f"{path}.{key}", visited_references)

    return sorted({path.removeprefix(".") for path in walk_schema(schema, "", frozenset())})


def get_root_command():
    """Return the Click group that the `skillway` entry point builds, without running it."""
    with (
        mock.patch.dict(os.environ),
        mock.patch.object(click.Group, "main", autospec=True) as run_group,
    ):
        main()
    return run_group.call_args.args[0]


def describe_commands(command, command_line):
    """Yield the command line and the parameters of `command`, or of each of its subcommands."""
    if isinstance(command, click.Group):
        for name, subcommand in command.commands.items():
            yield from describe_commands(subcommand, f"{command_line} {name}")
        return
    context = click.Context(command)
    positionals = []
    variable_by_flag = {}
    for parameter in command.params:
        if isinstance(parameter, click.Argument):
            positionals.append(parameter.make_metavar(context))
        else:
            flags = ", ".join([*parameter.opts, *parameter.secondary_opts])
            variable_by_flag[flags] = parameter.envvar
    yield command_line, {"arguments": positionals, "flags": variable_by_flag}


def describe_operation(operation, document):
    """Return the parameter names and body keys of an `operation` in the OpenAPI `document`."""

    def list_body_keys(body):
        schemas = [media_type.get("schema") for media_type in body.get("content", {}).values()]
        return list_property_paths({"anyOf": schemas}, document)

    return {
        "parameters": sorted(
            f"{parameter['name']} in {parameter['in']}"
            for parameter in operation.get("parameters", ())
        ),
        "request": list_body_keys(operation.get("requestBody", {})),
        "responses": {
            status: list_body_keys(response) for status, response in operation["responses"].items()
        },
    }


def get_label_names_by_metric():
    """Return the label names that each metric declares.

    `/metrics` shows no labels for a metric that has no sample yet, so they are read from the
    collectors that the services register on import.
    """
    for service_name in SERVICE_NAMES:
        importlib.import_module(f"{service_name}_svc.service")
    collectors = prometheus_client.REGISTRY._names_to_collectors
    return {
        name: sorted(getattr(collector, "_labelnames", ()))
        for name, collector in collectors.items()
    }


def describe_metrics(exposition, label_names_by_metric):
    """Return a line such as `counter name{label}` for each Skillway metric in `exposition`."""
    return sorted(
        f"{family.type} {family.name}{{{','.join(label_names_by_metric[family.name])}}}"
        for family in text_string_to_metric_families(exposition)
        if family.name.startswith("skillway_") and not family.name.endswith("_created")
    )


def format_parameters(function):
    """Return the public parameters of `function`, without annotations and with `...` defaults."""
    signature = inspect.signature(function, annotation_format=Format.STRING)
    parameters = [
        parameter.replace(
            annotation=parameter.empty,
            default=parameter.empty if parameter.default is parameter.empty else ...,
        )
        for parameter in signature.parameters.values()
        if not parameter.name.startswith("_")
    ]
    return str(inspect.Signature(parameters)).replace("=Ellipsis", "=...")


def describe_class(cls):
    """Return the public attributes and methods of `cls`, including those of Skillway's bases."""
    members = {}
    for base in reversed(cls.__mro__):
        if not base.__module__.startswith("skillway"):
            continue
        for name in (*get_annotations(base, format=Format.STRING), *vars(base)):
            if name.startswith("_") and name != "__init__":
                continue
            member = getattr(base, name, None)
            is_method = inspect.isfunction(member) or inspect.ismethod(member)
            members[name] = format_parameters(member) if is_method else "attribute"
    return members


def describe_export(export):
    if isinstance(export, enum.EnumType):
        return "enum"
    return describe_class(export) if inspect.isclass(export) else format_parameters(export)


def test_cli_commands_match_snapshot(assert_matches_snapshot):
    assert_matches_snapshot("cli", dict(describe_commands(get_root_command(), "skillway")))


def test_openapi_operations_match_snapshot(client_settings, assert_matches_snapshot):
    _, document = fetch_url(f"{client_settings['router']}/openapi.json")
    operations = {
        f"{method.upper()} {path}": describe_operation(operation, document)
        for path, path_item in document["paths"].items()
        for method, operation in path_item.items()
    }
    assert_matches_snapshot("http", operations)


def test_mcp_meta_tools_match_snapshot(client_settings, assert_matches_snapshot):
    request = {"jsonrpc": "2.0", "id": 1, "method": "tools/list"}
    url = f"{client_settings['router']}/mcp?tools=meta"
    _, body = fetch_url(
        url, request, client_settings["api_key"], {"Content-Type": "application/json"}
    )
    argument_keys_by_tool = {
        tool["name"]: list_property_paths(tool["inputSchema"]) for tool in body["result"]["tools"]
    }
    assert_matches_snapshot("mcp", argument_keys_by_tool)


def test_metrics_of_every_service_match_snapshot(data_directory, assert_matches_snapshot):
    label_names_by_metric = get_label_names_by_metric()
    metrics_by_service = {}
    for group in json.loads((data_directory / "targets.json").read_text()):
        _, exposition = fetch_url(f"http://{group['targets'][0]}/metrics")
        service_name = group["labels"]["service"]
        metrics_by_service[service_name] = describe_metrics(exposition, label_names_by_metric)
    assert_matches_snapshot("metrics", metrics_by_service)


@pytest.mark.parametrize(
    ("section", "document_type"),
    [
        ("router_config", Config),
        ("manifest", Manifest),
        ("routes", Routes),
        ("regression_case", Case),
    ],
)
def test_document_keys_match_snapshot(section, document_type, assert_matches_snapshot):
    assert_matches_snapshot(section, list_property_paths(msgspec.json.schema(document_type)))


def test_error_codes_match_snapshot(assert_matches_snapshot):
    error_codes = {
        name: f"{code.status}, {'retryable' if code.retryable else 'not retryable'}"
        for name, code in skillway.Code.__members__.items()
    }
    assert_matches_snapshot("error_codes", error_codes)


def test_package_exports_match_snapshot(assert_matches_snapshot):
    exports = {name: describe_export(getattr(skillway, name)) for name in skillway.__all__}
    assert_matches_snapshot("skillway", exports)


def test_testing_module_exports_match_snapshot(assert_matches_snapshot):
    exports = {
        name: describe_export(export)
        for name, export in vars(skillway.testing).items()
        if not name.startswith("_") and inspect.getmodule(export) is skillway.testing
    }
    assert_matches_snapshot("skillway.testing", exports)
