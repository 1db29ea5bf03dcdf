"""Builds a sample of each response that an operation declares, and finds what a result omits."""

import base64
import json
import re
from typing import NamedTuple

from aiohttp import web
from werkzeug.http import parse_options_header

from tests.support.openapi import decoding
from tests.support.openapi.documents import get_children, get_item_schema, read_keywords
from tests.support.schema_instances import BINARY_CONTENT, InstanceGenerator

REASON = "The quota of zoné 7 is used up"
TEXT = "id,name\n1,Zoë\n"
LOCATION = "/created/7"
TEXT_TYPE = re.compile(r"text/.+|application/(.+\+)?(xml|yaml)|application/sdp")
FENCED_TEXT = re.compile(r"⟦untrusted⟧(.*?)⟦/untrusted⟧", re.DOTALL)
CONCRETE_TYPE_BY_RANGE = {"*/*": "application/json", "image/*": "image/png", "text/*": "text/plain"}


class SampleResponse(NamedTuple):
    status: int
    content_type: str | None = None
    body: bytes = b""
    value: object = None
    """What the caller must receive: bytes for a content block, or else a JSON value."""

    def build_response(self, _request=None):
        headers = {"Content-Type": self.content_type} if self.content_type else {}
        if self.status in (201, 202) or self.status // 100 == 3:
            headers["Location"] = LOCATION
        return web.Response(status=self.status, body=self.body, headers=headers)


def list_sample_responses(document, operation):
    """Return a response for each status and media type that `operation` declares."""
    samples = []
    responses = get_children(operation.definition, "responses")
    for status_key, response in responses.items():
        status = _choose_status(status_key, responses)
        content = get_children(response, "content")
        if not content or status in (204, 304) or operation.method == "HEAD":
            samples.append(SampleResponse(status))
            continue
        for media_type, media in content.items():
            content_type = CONCRETE_TYPE_BY_RANGE.get(media_type, media_type)
            samples.append(_make_sample(document, status, content_type, media))
    return [sample for sample in samples if sample.status >= 200]


def _choose_status(status_key, responses):
    if status_key != "default":
        return int(status_key.upper().replace("XX", "00"))
    return 400 if any(key.startswith("2") for key in responses) else 200


def _make_sample(document, status, content_type, media):
    is_error = status >= 400
    generator = InstanceGenerator(
        document.read_value(),
        is_valid=lambda schema, value: True,
        text=REASON if is_error else None,
    )
    essence, parameters = parse_options_header(content_type)
    schema = media / "schema" if "schema" in media else None
    if decoding.JSON_TYPE.fullmatch(essence):
        value = generator.make_value(read_keywords(schema))
        if is_error and REASON not in json.dumps(value, ensure_ascii=False):
            value = {"message": REASON}
        elif isinstance(value, dict) and not is_error:
            value["undeclared"] = [None, 1.5]  # Real responses deviate from their documents.
        return SampleResponse(status, content_type, json.dumps(value).encode(), value)
    if decoding.LINES_TYPE.fullmatch(essence) or essence == decoding.JSON_SEQUENCE:
        item_schema = media / "itemSchema" if "itemSchema" in media else get_item_schema(schema)
        item_keywords = read_keywords(item_schema) or read_keywords(schema)
        items = [generator.make_value(item_keywords) for _ in range(2)]
        prefix = decoding.RECORD_SEPARATOR if essence == decoding.JSON_SEQUENCE else ""
        text = "".join(f"{prefix}{json.dumps(item)}\n" for item in items)
        return SampleResponse(status, content_type, text.encode(), items)
    if TEXT_TYPE.fullmatch(essence):
        text = REASON if is_error else TEXT
        if essence == "text/event-stream":
            text = f"event: first\ndata: {REASON}\n\ndata: [DONE]\n\n"
        body = text.encode(parameters.get("charset", "utf-8"))
        return SampleResponse(status, content_type, body, text)
    return SampleResponse(status, content_type, BINARY_CONTENT, BINARY_CONTENT)


def find_losses(sample, response):
    """Yield a message for each part of `sample` that is missing from the router's `response`."""
    if sample.status >= 300:
        yield from _find_error_losses(sample, response)
        return
    if response.status != 200:
        yield f"the call fails with {response.error['code']}: {response.error['message']}"
        return
    result = dict(response.body)
    metadata = result.pop("_gateway", {})
    if metadata.get("status", 200) != sample.status:
        yield f"_gateway.status is {metadata.get('status')}"
    if sample.status in (201, 202) and not metadata.get("location", "").endswith(LOCATION):
        yield f"_gateway.location is {metadata.get('location')}"
    if isinstance(sample.value, bytes):
        blocks = [_read_content_block(block) for block in result.get("_content", ())]
        if blocks != [_get_expected_block(sample)]:
            yield f"the content blocks are {blocks}"
    elif not sample.body:
        if any(result.values()):
            yield f"an empty body becomes {result}"
    else:
        expected = sample.value if isinstance(sample.value, dict) else {"result": sample.value}
        if remove_fences(result) != expected:
            yield f"the result is {result}, not {expected}"


def _find_error_losses(sample, response):
    """Yield the losses of a redirect or an error. A binary body has no reason to quote."""
    if sample.status < 400:
        if sample.status != 304 and LOCATION not in json.dumps(response.body):
            yield f"the location is missing from {response.body}"
        return
    is_not_found_result = sample.status == 404 and response.body.get("answerable") is False
    if response.status == 200 and not is_not_found_result:
        yield f"the call succeeds with {response.body}"
    elif sample.body not in (b"", BINARY_CONTENT) and REASON not in get_quoted_text(response.body):
        yield f"the reason is not quoted in {response.body}"


def _get_expected_block(sample):
    media_class = sample.content_type.partition("/")[0]
    block_type = media_class if media_class in ("image", "audio") else "resource"
    return block_type, sample.content_type, sample.value


def _read_content_block(block):
    payload = block.get("resource", block)
    content = base64.b64decode(payload.get("data") or payload.get("blob", ""))
    return block["type"], payload.get("mimeType"), content


def get_quoted_text(value):
    """Return the text between the untrusted markers in all strings of the JSON `value`."""
    escaped_texts = FENCED_TEXT.findall(json.dumps(value, ensure_ascii=False))
    return "\n".join(json.loads(f'"{text}"') for text in escaped_texts)


def remove_fences(value):
    """Return the JSON `value` without the untrusted markers."""
    return json.loads(FENCED_TEXT.sub(r"\1", json.dumps(value, ensure_ascii=False)))
