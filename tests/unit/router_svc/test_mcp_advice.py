"""Walks the message catalogs, so that no message can refer an MCP caller to the REST API."""

import ast
import re
import string
from pathlib import Path
from types import SimpleNamespace

import pytest

import router_svc
from router_svc.pipeline.request import CallRequest
from router_svc.transport.mcp import meta_tools
from router_svc.transport.mcp.advice import reword_message
from skillway.messages import LANGUAGES, load_catalog
from tests.support.languages import find_english_prose

HTTP_ERROR_IDS = {
    "auth.invalid_subject",
    "auth.subject_needs_scope",
    "request.invalid_idempotency_header",
}
"""These reject an HTTP request for a header that it sent, and are never a tool's result."""
MCP_ARGUMENT_NAMES = {
    name for tool in meta_tools.DEFINITIONS.values() for name in tool["inputSchema"]["properties"]
}
# "version" is also an ordinary word, which the catalog uses for a skill's version.
REST_OPTIONS = {*CallRequest.__struct_encode_fields__, "dry_run"} - MCP_ARGUMENT_NAMES - {"version"}
REST_REFERENCE = re.compile(
    r"/v1/|\b(GET|POST|PUT|DELETE)\b|Retry-After|Idempotency-Key|Skillway-[A-Z]"
    rf"|\b({'|'.join(REST_OPTIONS)})\b",
    re.ASCII,
)
TOOL_NAME = re.compile(r"skillway_[a-z]+")
LISTINGS = {
    "meta_tools": SimpleNamespace(has_meta_tools=True),
    "skill_tools": SimpleNamespace(has_meta_tools=False, find_alias=lambda name: "alias"),
    "unlisted_tool": SimpleNamespace(has_meta_tools=False, find_alias=lambda name: None),
}

for_each_language = pytest.mark.parametrize("language", LANGUAGES)


def get_parameter_names(template):
    return {name for _, name, _, _ in string.Formatter().parse(template) if name}


def render_catalog(language, listing_name):
    """Return the text of every message over MCP, with a placeholder for each parameter."""
    texts = {}
    for message_id, template in load_catalog(language).items():
        parameters = dict.fromkeys(get_parameter_names(template), "#")
        reworded = reword_message(lambda: LISTINGS[listing_name], message_id, parameters, language)
        texts[message_id] = reworded or template.format_map(parameters)
    return texts


@for_each_language
@pytest.mark.parametrize("listing_name", LISTINGS)
def test_no_message_refers_mcp_caller_to_rest_api(language, listing_name):
    texts = render_catalog(language, listing_name)
    message_ids = {message_id for message_id, text in texts.items() if REST_REFERENCE.search(text)}
    assert message_ids == HTTP_ERROR_IDS


@for_each_language
@pytest.mark.parametrize(
    ("listing_name", "listed_tools"),
    [
        ("meta_tools", set(meta_tools.DEFINITIONS)),
        ("skill_tools", set()),
    ],
)
def test_messages_name_only_listed_tools(language, listing_name, listed_tools):
    texts = render_catalog(language, listing_name)
    del texts["job.not_a_job_next_step"]  # It responds to a call to the tool that it names.
    text = " ".join(texts.values())
    assert set(TOOL_NAME.findall(text)) <= listed_tools


@for_each_language
def test_rest_catalog_names_no_tool(language):
    assert TOOL_NAME.findall(" ".join(load_catalog(language).values())) == []


@for_each_language
def test_each_replacement_has_id_in_catalog(language):
    replaced_ids = {key.partition(".")[2] for key in load_catalog(f"mcp.{language}")}
    assert replaced_ids <= load_catalog(language).keys()


def test_chinese_replacements_have_ids_and_parameters_of_english_ones():
    def get_signatures(name):
        return {key: get_parameter_names(text) for key, text in load_catalog(name).items()}

    assert get_signatures("mcp.zh") == get_signatures("mcp.en")


def test_chinese_replacements_have_no_english_prose():
    assert list(filter(find_english_prose, load_catalog("mcp.zh").values())) == []


def test_no_text_outside_transports_names_rest_route():
    """Text that has no message id cannot be reworded for a transport."""
    root = Path(router_svc.__file__).parent
    locations = [
        f"{path.relative_to(root)}:{node.lineno}"
        for path in root.rglob("*.py")
        if not path.is_relative_to(root / "transport")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Constant) and re.search(r"\w /v1/", str(node.value))
    ]
    assert locations == []
