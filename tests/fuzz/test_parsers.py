"""Every parser in this project either returns a value or raises SkillwayError for any input.

The inputs are valid samples with one to three mutations. `--long` runs 200 times as many examples.
"""

import asyncio
import copy
import json
import tempfile
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace
from typing import get_args

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

import skillway_shop
from registry_svc.admission import compatibility
from registry_svc.admission.lint import lint_manifest
from registry_svc.admission.lint_warnings import find_warnings
from registry_svc.catalog import routing
from router_svc import config
from router_svc.backends import requests, response_errors, responses
from router_svc.catalog.snapshot import Catalog, Snapshot, Version
from router_svc.catalog.tool_definitions import ToolFormat, get_tool_definition
from router_svc.decisions import builder, redaction
from router_svc.evaluation.predictions import build_candidate_catalog
from router_svc.routing.arguments.models import ArgumentModels
from router_svc.routing.decide import decide_route
from router_svc.routing.dialogue import replies
from router_svc.routing.dialogue.state import Question
from router_svc.routing.inputs import RoutingInputs
from router_svc.routing.language import dates
from router_svc.routing.result import Sentence
from router_svc.routing.retrieval.embedding_cache import EmbeddingCache
from router_svc.routing.retrieval.index import Candidate
from skillway import json_codec
from skillway.caller import Caller
from skillway.errors import SkillwayError
from skillway.manifest import loader, paths, yaml_codec
from skillway.manifest.model import URL_VARIABLE
from skillway_cli.importers import functions, manifest_writer, openapi
from skillway_common.api_keys import Key
from skillway_common.decisions import Decision
from skillway_common.mcp.results import convert_tool_result
from skillway_common.resources import Position
from skillway_common.telemetry import traces

pytestmark = pytest.mark.timeout(3600)

SHOP_MANIFESTS = [document.value for document in loader.load_documents(skillway_shop.MANIFESTS)]
CALLER = Caller("issuer", "client", "user")
SCHEMA = {
    "type": "object",
    "required": ["id"],
    "properties": {
        "id": {"type": "string", "pattern": "^[0-9]+$"},
        "limit": {"type": "integer", "maximum": 50, "default": 5},
        "tags": {"type": "array", "items": {"enum": ["a", "b"]}},
        "who": {"anyOf": [{"$ref": "#/$defs/who"}, {"type": "null"}]},
    },
    "$defs": {
        "who": {"properties": {"pin": {"format": "password"}, "boss": {"$ref": "#/$defs/who"}}}
    },
}
MANIFEST = {
    "skillName": "a.b",
    "version": "1.0.0",
    "description": "Get a thing.",
    "intent": {"extract": {"id": "[0-9]+"}, "examples": ["get it"]},
    "inputSchema": SCHEMA,
    "outputSchema": SCHEMA,
    "endpoint": {
        "url": "http://host/{id}?x=1",
        "arguments": {"tags": {"in": "query", "style": "pipeDelimited"}, "limit": {"in": "header"}},
    },
    "policy": {"effect": "read", "sensitive": ["who.pin"], "logResult": True},
    "output": {"fields": ["tags[*]"], "untrusted": ["who"], "select": "data || @"},
}
PET_SCHEMA = {
    "type": "object",
    "properties": {
        "n": {"type": "integer", "nullable": True},
        "f": {"type": "string", "format": "binary"},
    },
}
OPERATION = {
    "operationId": "putPet",
    "tags": ["pets"],
    "summary": "Put a pet",
    "parameters": [{"$ref": "#/components/parameters/q"}],
    "requestBody": {
        "content": {"multipart/form-data": {"schema": {"$ref": "#/components/schemas/Pet"}}}
    },
}
OPENAPI_DOCUMENT = {
    "openapi": "3.0.3",
    "info": {"title": "Pets"},
    "servers": [{"url": "https://{host}/v1", "variables": {"host": {"default": "pets"}}}],
    "paths": {
        "/pets/{id}": {
            "parameters": [{"name": "id", "in": "path", "schema": {"type": "string"}}],
            "put": OPERATION,
        }
    },
    "components": {
        "schemas": {"Pet": {"allOf": [PET_SCHEMA]}},
        "parameters": {
            "q": {"name": "q", "in": "query", "style": "deepObject", "schema": PET_SCHEMA}
        },
        "securitySchemes": {"key": {"type": "apiKey", "in": "query", "name": "k"}},
    },
}
SWAGGER_DOCUMENT = {
    "swagger": "2.0",
    "host": "pets",
    "basePath": "/v1",
    "paths": {
        "/pets": {
            "post": {
                "consumes": ["application/json"],
                "parameters": [{"name": "b", "in": "body", "schema": PET_SCHEMA}],
            }
        }
    },
}
TOKENS = """
    not don't cancel undo order 88120345 if was will please, ? . 不要 取消 订单 如果 了 吗 明天
    下周一 2月30日 tomorrow next monday 2027-02-30 9999-12-31 march 31st in 9999999999 days ٣٤٥ ²
    1/2 $ref # #/$defs/who #/properties/id type items properties required allOf oneOf enum
    string array object null @ * [*] {id} { " \\ a.b
"""
TEXTS = st.lists(st.sampled_from(TOKENS.split()) | st.text(max_size=4), max_size=10).map(" ".join)
STRINGS = st.sampled_from(TOKENS.split()) | TEXTS
JSON_VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False, allow_infinity=False)
    | STRINGS,
    lambda children: (
        st.lists(children, max_size=3) | st.dictionaries(STRINGS, children, max_size=3)
    ),
    max_leaves=5,
)


def iterate_locations(value):
    """Yield a (container, key) pair for every value nested in `value`."""
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from iterate_locations(value[key])


@st.composite
def mutate_document(draw, *documents):
    """Draw one of `documents`, and delete, insert or replace one to three nested values."""
    root = [json.loads(json.dumps(draw(st.sampled_from(documents))))]
    for _ in range(draw(st.integers(1, 3))):
        locations = list(iterate_locations(root))
        indexes = st.integers(0, len(locations) - 1)
        container, key = locations[draw(indexes)]
        source_container, source_key = locations[draw(indexes)]
        new_value = draw(JSON_VALUES | st.just(copy.deepcopy(source_container[source_key])))
        match draw(st.integers(0, 3)):
            case 0 if container is not root:
                del container[key]
            case 1 if isinstance(container, dict):
                container[draw(STRINGS)] = new_value
            case _:
                container[key] = new_value
    return root[0]


@st.composite
def mutate_bytes(draw, *samples):
    """Draw one of `samples`, and replace one to three spans with syntax tokens or random bytes."""
    content = draw(st.sampled_from(samples))
    syntax_tokens = [
        b"&a ",
        b"*a",
        b"<<: ",
        b"!!int ",
        b"!!bool ",
        b"? ",
        b"\n---\n",
        b"\r",
        b"[",
        b'"',
        b"\\u",
        b"%YAML 1.3\n",
        b"0o",
        b"1e999",
    ]
    for _ in range(draw(st.integers(1, 3))):
        start = draw(st.integers(0, len(content)))
        replacement = draw(st.sampled_from(syntax_tokens) | st.binary(max_size=3))
        content = content[:start] + replacement + content[start + draw(st.integers(0, 8)) :]
    return content


@given(
    mutate_bytes(
        b"a: &a [1, 2.5, {b: no}]\nc: *a\nd: |\n  e\n", b'{"a": [1, "\\u00e9"]}\n{"b": 2}'
    ),
    st.sampled_from([".yaml", ".json"]),
)
def test_mutated_file_loads_or_raises_skillway_error(content, suffix):
    with tempfile.NamedTemporaryFile(suffix=suffix) as file, suppress(SkillwayError):
        Path(file.name).write_bytes(content)
        for document in loader.load_documents(Path(file.name)):
            assert msgspec.json.encode(document.value)
            assert document.get_line_number(("a", 1)) >= 1


@given(JSON_VALUES, st.from_regex(r"[-+.0-9_eExob~]{1,5}|null|True|no|<<", fullmatch=True))
def test_yaml_encoding_round_trips(value, scalar):
    document = {"value": value, scalar: [scalar]}
    assert yaml_codec.parse_documents(yaml_codec.serialize_yaml(document).decode()) == [document]


@given(
    mutate_document(MANIFEST, MANIFEST, *SHOP_MANIFESTS),
    mutate_document({"id": "7", "limit": 1, "tags": ["a"], "who": {"pin": "1"}}),
)
def test_manifest_accepted_by_lint_can_be_served(document, arguments):
    report = lint_manifest(msgspec.json.encode(document))
    assert bool(report.manifest) != bool(report.errors)
    manifest = report.manifest
    if manifest:
        list(find_warnings(manifest))
        compatibility.compare_manifests(
            lint_manifest(msgspec.json.encode(MANIFEST)).manifest, manifest
        )
        assert build_candidate_catalog(Catalog(), [manifest]).listed_versions
        version = Version(manifest.encode())
        for tool_format in get_args(ToolFormat):
            assert json.loads(bytes(get_tool_definition("alias", version, tool_format)))
        with suppress(SkillwayError):
            bound_arguments = version.bind_arguments(
                arguments if isinstance(arguments, dict) else {}, CALLER
            )
            if version.endpoint and not version.find_argument_problems(bound_arguments):
                requests.build_request(
                    URL_VARIABLE.split(version.endpoint.url), version.endpoint, bound_arguments
                )
            version.parse_result(msgspec.json.encode(arguments))


def assert_written_manifests_pass_lint(listing):
    with tempfile.TemporaryDirectory() as output_directory:
        for name in manifest_writer.write_manifests(listing, Path(output_directory), "").added:
            [document] = loader.load_documents(Path(output_directory, f"{name}.yaml"))
            assert lint_manifest(msgspec.json.encode(document.value)).errors == []


@given(mutate_document(OPENAPI_DOCUMENT, SWAGGER_DOCUMENT))
def test_mutated_openapi_document_yields_valid_manifests_or_raises_skillway_error(document):
    with suppress(SkillwayError):
        assert_written_manifests_pass_lint(
            openapi.read_document(document, openapi.Selection(), None, None)
        )


@given(
    mutate_document(
        {
            "tools": [
                {
                    "function": {"name": "f", "description": "F", "parameters": SCHEMA},
                    "required": ["id"],
                }
            ]
        }
    )
)
def test_mutated_function_definitions_yield_valid_manifests(document):
    assert_written_manifests_pass_lint(functions.read_functions([document], "http://host", None))


ROUTE = {
    "skill": "a",
    "conditions": [
        {"type": "cel", "expression": "hour > 3"},
        {"type": "context", "key": "a", "in": [1]},
    ],
}
CONFIG = {
    "upstreams": {"a": {"baseUrl": "http://a"}},
    "rules": [{"skills": ["a"], "networks": ["10.0.0.0/8"]}],
    "embeddings": "x",
}


@given(mutate_document({"routes": [ROUTE]}), mutate_document(CONFIG))
def test_mutated_routes_and_router_config_load_or_raise_skillway_error(routes, settings):
    with suppress(SkillwayError):
        routing.parse_routes([msgspec.json.encode(routes)])
    with tempfile.NamedTemporaryFile(suffix=".json") as file, suppress(SkillwayError):
        Path(file.name).write_bytes(msgspec.json.encode(settings))
        assert isinstance(config.load_config(Path(file.name)), config.Config)


CANCEL_MANIFEST = SHOP_MANIFESTS[0] | {
    "endpoint": None,
    "inputSchema": {
        "properties": {
            "order_id": {},
            "user_id": {},
            "day": {"format": "date"},
            "n": {"type": "number"},
        }
    },
}
SNAPSHOT = Snapshot(
    catalog=build_candidate_catalog(
        Catalog(), [lint_manifest(msgspec.json.encode(CANCEL_MANIFEST)).manifest]
    )
)


@given(TEXTS, JSON_VALUES)
def test_arbitrary_text_never_executes_write_without_confirmation(text, timezone):
    with suppress(SkillwayError):
        dates.get_local_time(1.8e9, timezone)
    key = Key("k", "", ("caller",), ("*",))
    ranking = [Candidate("order.cancel", 2.0)]
    routing_inputs = RoutingInputs(key, CALLER, ranking, 1.8e9)
    question = Question(
        skills=["order.cancel"],
        version=None,
        text="cancel my order",
        context={},
        confidence=1.0,
        arguments={},
        missing=["n"],
    )
    for sentence in (Sentence(text), Sentence(text, pending_question=question)):
        routing_result = asyncio.run(
            decide_route(SNAPSHOT, sentence, routing_inputs, ArgumentModels(EmbeddingCache(None)))
        )
        assert routing_result.outcome in ("confirm", "clarify", "no_match")
    replies.is_contradiction(text, "cancel 88120345")


CONTENT_TYPES = [
    ("application/json", None),
    ("application/json", "utf-16"),
    ("application/x-ndjson", "latin-1"),
    ("text/plain", "idna"),
    ("image/png", None),
]


def make_response_head(status, content_type, charset=None, headers=()):
    return SimpleNamespace(
        status=status, content_type=content_type, charset=charset, headers=dict(headers)
    )


ERROR_BODIES = [
    {"detail": [{"loc": ["body", "id", 0], "msg": "bad"}]},
    {"errors": {"id": ["bad"]}},
    {"error": {"message": "bad"}},
]
TOOL_RESULT = {
    "content": [{"type": "text", "text": "{}"}, {"type": "image"}],
    "structuredContent": {"a": 1},
    "isError": False,
}


@given(mutate_document(*ERROR_BODIES))
def test_mutated_error_body_gives_bounded_client_error(error_body):
    version = SNAPSHOT.catalog.listed_versions["order.cancel"]
    response = make_response_head(400, "application/json")
    error = response_errors.get_error(version, response, msgspec.json.encode(error_body))
    assert error.code.status == 400
    assert len(error.message) < 600


@given(
    st.sampled_from(CONTENT_TYPES),
    mutate_bytes(b'{"a": 1}\n{"a": "\xc3\xbc"}\n'),
    mutate_bytes(b'</a?page=2&limit=1>; rel="next", <http://[::1]/>; rel=last'),
)
def test_mutated_response_gives_outcome_or_skillway_error(content_type, body, header):
    version = Version(msgspec.json.encode(MANIFEST))
    header_value = header.decode(errors="surrogateescape")
    headers = dict.fromkeys(("Link", "Location", "Content-Disposition"), header_value)
    response = make_response_head(201, *content_type, headers=headers)
    with suppress(SkillwayError):
        outcome = responses.parse_response(version, {}, response, body, lambda _, text: text)
        assert json_codec.encode(outcome)


@given(mutate_document(TOOL_RESULT))
def test_mutated_tool_result_converts_or_raises_skillway_error(result):
    with suppress(SkillwayError):
        assert json_codec.encode(convert_tool_result(result if isinstance(result, dict) else {}))


@given(mutate_bytes(f"00-{'a' * 32}-{'b' * 16}-01".encode()), TEXTS)
def test_mutated_trace_headers_propagate_as_printable_ascii(traceparent, tracestate):
    trace, _ = traces.start_server_span(
        {"traceparent": traceparent.decode(errors="surrogateescape"), "tracestate": tracestate}, 1
    )
    assert len(trace.traceparent) == 55
    for header_value in trace.headers.values():
        assert header_value.isascii()
        assert header_value.isprintable()


@given(
    JSON_VALUES, st.lists(STRINGS, max_size=3), st.sampled_from(["password", "apiKey", "new_pwd"])
)
def test_credential_fields_are_redacted_from_decision_log(value, sensitive_paths, name):
    decision_builder = builder.start_decision("call", Position(), *traces.start_server_span({}, 0))
    decision_builder.arguments = {"x": [{name: ["needle", value]}], "y": value}
    decision_builder.should_log_result = True
    decision_builder.record_result([value, decision_builder.arguments])
    decision_builder.record_validated_paths(paths.build_path_tree(sensitive_paths))
    _, line = redaction.redact_and_encode(decision_builder, should_log_text=True)
    assert b"needle" not in line
    assert msgspec.json.decode(line, type=Decision).id == decision_builder.id
