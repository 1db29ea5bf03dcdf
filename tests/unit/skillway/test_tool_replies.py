"""Tests of the replies that `run_tools` builds for each provider."""

import base64
import json

import pytest
from anthropic.types import ToolUseBlock
from google.genai import types as gemini_types
from openai.types.chat import ChatCompletionMessageFunctionToolCall
from openai.types.responses import ResponseFunctionToolCall

from skillway.clients.tool_calls import ToolOutcome, build_replies, parse_tool_call
from skillway.untrusted_text import CLOSE_MARKER, OPEN_MARKER
from tests.support import providers

CONTENT = bytes(range(256)) * 1200
DATA = base64.b64encode(CONTENT).decode()
IMAGE = {"type": "image", "mimeType": "image/png", "data": DATA}
PDF = {"type": "resource", "resource": {"uri": "a:b", "mimeType": "application/pdf", "blob": DATA}}
CALLS = {
    "openai": ChatCompletionMessageFunctionToolCall(
        id="1", type="function", function={"name": "a", "arguments": "{}"}
    ),
    "openai-responses": ResponseFunctionToolCall(
        type="function_call", call_id="1", name="a", arguments="{}"
    ),
    "anthropic": ToolUseBlock(type="tool_use", id="1", name="a", input={}),
    "gemini": gemini_types.Part.from_function_call(name="a", args={}),
}


def build_valid_replies(provider, *results, is_error=False):
    call = parse_tool_call(CALLS[provider])
    replies = build_replies(ToolOutcome(call, result, is_error) for result in results)
    for reply in replies:
        providers.assert_valid_reply(provider, reply)
    return replies


@pytest.mark.parametrize("is_error", [False, True])
@pytest.mark.parametrize("provider", CALLS)
def test_plain_result_gives_one_reply(provider, is_error):
    assert len(build_valid_replies(provider, {"a": 1}, is_error=is_error)) == 1


@pytest.mark.parametrize("block", [IMAGE, PDF, IMAGE | {"mimeType": "Image/JPG; a=b"}])
@pytest.mark.parametrize("provider", CALLS)
def test_media_is_sent_once_and_not_as_text(provider, block):
    text = json.dumps(build_valid_replies(provider, {"_content": [block]}))
    assert text.count(f'{DATA}"') == 1
    assert len(text) < len(DATA) + 1000


def test_chat_images_follow_all_tool_messages():
    replies = build_valid_replies("openai", {"_content": [IMAGE]}, {"a": 1})
    assert [reply["role"] for reply in replies] == ["tool", "tool", "user"]
    assert replies[2]["content"][1]["image_url"]["url"] == f"data:image/png;base64,{DATA}"


def test_responses_output_has_image_and_file():
    [reply] = build_valid_replies("openai-responses", {"_content": [IMAGE, PDF]})
    assert [part["type"] for part in reply["output"]] == ["input_text", "input_image", "input_file"]


def test_anthropic_content_has_image_and_document():
    [reply] = build_valid_replies("anthropic", {"_content": [IMAGE, PDF]})
    assert [block["type"] for block in reply["content"]] == ["text", "image", "document"]


def test_gemini_sdk_decodes_image_bytes():
    [reply] = build_valid_replies("gemini", {"_content": [IMAGE]})
    [part] = gemini_types.Part.model_validate(reply).function_response.parts
    assert part.inline_data.data == CONTENT


@pytest.mark.parametrize(
    "blocks",
    [
        [{"type": "audio", "mimeType": "audio/wav", "data": DATA}],
        [IMAGE | {"mimeType": "image/tiff"}],
        [IMAGE | {"data": f"!{DATA}"}],
        [{"type": "resource", "resource": {"uri": "a:b", "blob": DATA}}],
        [{"type": "resource", "resource": {"uri": "a:b", "text": DATA}}] * 3,
        [{"type": "resource_link", "name": "a", "uri": f"data:image/png;base64,{DATA}"}],
        [{"type": "resource_link", "name": "a", "uri": "a:b"}] * 10_000,
    ],
)
@pytest.mark.parametrize("provider", CALLS)
def test_other_blocks_give_short_reply(provider, blocks):
    assert len(json.dumps(build_valid_replies(provider, {"_content": blocks}))) < 21_000


def test_image_over_anthropic_limit_is_reported_as_omitted():
    [reply] = build_valid_replies("anthropic", {"_content": [IMAGE | {"data": DATA * 13}]})
    assert "size" in json.loads(reply["content"])["_content"][0]["omitted"]


def test_embedded_text_is_kept():
    block = {"type": "resource", "resource": {"uri": "a:b", "text": "Text."}}
    [reply] = build_valid_replies("openai", {"_content": [block]})
    assert json.loads(reply["content"])["_content"][0]["text"] == "Text."


@pytest.mark.parametrize(
    ("result", "expected"),
    [
        ({"a": 1}, {"a": 1}),
        ({"error": None, "a": 1}, {"output": {"error": None, "a": 1}}),
        ({"a": {"$ref": "#"}}, {"output": '{"a":{"$ref":"#"}}'}),
    ],
)
def test_gemini_response_escapes_reserved_keys(result, expected):
    [reply] = build_valid_replies("gemini", result)
    assert reply["functionResponse"]["response"] == expected


def test_truncated_text_stays_fenced():
    block = {
        "type": "resource",
        "resource": {"uri": "a:b", "text": OPEN_MARKER + DATA + CLOSE_MARKER},
    }
    [reply] = build_valid_replies("openai", {"_content": [block]})
    assert json.loads(reply["content"])["_content"][0]["text"].endswith(CLOSE_MARKER)
