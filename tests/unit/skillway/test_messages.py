"""Tests of message translation, of ids in encoded errors, and of translated validation errors."""

import json
import pickle

import msgspec
import pytest

from router_svc.catalog.snapshot import Catalog
from router_svc.evaluation.regressions import Proposal
from skillway import json_codec
from skillway.errors import (
    Code,
    Failure,
    SkillwayError,
    decode_error,
    encode_error,
    get_exception_text,
    join_problems,
)
from skillway.manifest import schemas
from skillway.messages import Message, join_messages, translate_message
from skillway.validation import FieldValidationError, convert_to_struct
from skillway_common.decisions import DecisionFilter
from skillway_common.resources import Emergency
from tests.support.languages import assert_chinese
from tests.support.stack import make_manifest

DRAFT_7 = {"$schema": "http://json-schema.org/draft-07/schema#"}
STRING_SCHEMA = {"type": "string"}


def make_nested_message():
    suggestion = Message("validation.suggestion", names=join_messages(["a", "b"], " or "))
    return Message("skill.not_found", name="{x}", suggestion=suggestion)


def encode_error_with_reference(reference):
    """Return an encoded error as another release would send it."""
    document = json.loads(encode_error(SkillwayError(Code.REFUSED, "Stored English.")))
    return json.dumps(document | {"message_ids": {"message": reference}}).encode()


def describe_schema_problems(schema, value):
    problems = schemas.find_problems(schemas.compile_schema(schema), value, schema)
    return join_problems([problem.to_message("x") for problem in problems])


def test_message_equals_its_english_text():
    assert make_nested_message() == "No skill is named {x} (did you mean a or b?)."


def test_translation_includes_nested_messages_and_separators():
    expected_text = "没有名为 {x} 的技能（是不是 a 或 b？）。"
    assert translate_message(make_nested_message(), "zh") == expected_text


def test_pickled_message_keeps_its_id():
    assert pickle.loads(pickle.dumps(make_nested_message())).id == "skill.not_found"


def test_json_codec_encodes_message_as_string():
    assert json_codec.encode([Message("request.body")]) == b'["The body"]'


def test_decoded_error_is_translatable():
    error = decode_error(
        SkillwayError, encode_error(SkillwayError(Code.REFUSED, make_nested_message()))
    )
    assert_chinese(translate_message(error.message, "zh"), translate_message(error.next_step, "zh"))


def test_peer_without_message_ids_decodes_english():
    error = SkillwayError(Code.REFUSED, make_nested_message())
    assert msgspec.json.decode(encode_error(error), type=Failure) == error.failure


@pytest.mark.parametrize(
    "reference",
    [
        {"id": "future.message"},
        {"id": "call.cancelled", "parameters": {"renamed_parameter": "x"}},
        {"id": "call.cancelled", "parameters": {"skill": {"id": "future.message"}}},
    ],
)
def test_unknown_id_or_parameter_falls_back_to_stored_english(reference):
    error = decode_error(SkillwayError, encode_error_with_reference(reference))
    assert translate_message(error.message, "zh") == "Stored English."


def test_known_id_overrides_wording_of_other_release():
    reference = {"id": "call.cancelled", "parameters": {"skill": "x"}}
    error = decode_error(SkillwayError, encode_error_with_reference(reference))
    assert error.message == Message("call.cancelled", skill="x")


@pytest.mark.parametrize(
    ("schema", "value", "expected_text"),
    [
        ({"type": ["string", "null"]}, 1, "of type null or string"),
        ({"enum": [1, 2]}, 3, "one of 1, 2"),
        ({"const": 1}, 3, "must be 1"),
        ({"maximum": 1}, 3, "the maximum is 1"),
        ({"minimum": 5}, 3, "the minimum is 5"),
        ({"exclusiveMaximum": 3}, 3, "less than 3"),
        ({"exclusiveMinimum": 3}, 3, "greater than 3"),
        ({"multipleOf": 2}, 3, "a multiple of 2"),
        ({"maxLength": 1}, "ab", "1 or less"),
        ({"minLength": 3}, "ab", "3 or more"),
        ({"pattern": "^x"}, "ab", "match ^x"),
        ({"format": "date"}, "ab", "valid date"),
        ({"format": "regex"}, "(", "regular expression"),
        (DRAFT_7 | {"contentEncoding": "base64"}, "!", "encoded as base64"),
        (DRAFT_7 | {"contentMediaType": "application/json"}, "{", "valid application/json"),
        (DRAFT_7 | {"items": [{}], "additionalItems": False}, [1, 2], "1 or less"),
        ({"maxItems": 1}, [1, 2], "1 or less"),
        ({"minItems": 3}, [1, 2], "3 or more"),
        ({"uniqueItems": True}, [1, 1], "unique"),
        ({"unevaluatedItems": False}, [1], "does not allow"),
        ({"contains": STRING_SCHEMA}, [1], "at least 1"),
        ({"contains": STRING_SCHEMA, "minContains": 2}, ["a"], "at least 2"),
        ({"contains": STRING_SCHEMA, "maxContains": 1}, ["a", "b"], "at most 1"),
        ({"minProperties": 1}, {}, "fields must be 1 or more"),
        ({"maxProperties": 0}, {"a": 1}, "fields must be 0 or less"),
        ({"propertyNames": {"maxLength": 1}}, {"ab": 1}, 'field name "ab"'),
        ({"required": ["name"]}, {}, "name is required"),
        ({"required": ["name"]}, {"nme": 1}, "(you sent nme)"),
        ({"properties": {"name": {}}, "additionalProperties": False}, {"nme": 1}, "mean name"),
        ({"unevaluatedProperties": False}, {"a": 1}, "a is not a known field"),
        ({"properties": {"a": False}}, {"a": 1}, "no value is allowed"),
        ({"not": {"const": 1}}, 1, "must not match"),
        ({"oneOf": [{"minimum": 0}, {"maximum": 5}]}, 1, "only one"),
        ({"oneOf": [{"required": ["a"]}, {"required": ["b"]}]}, {}, '"a", or it must have'),
        ({"anyOf": [{"additionalProperties": False}, STRING_SCHEMA]}, {"a": 1}, 'omit "a"'),
        ({"anyOf": [{"items": {"const": 0}}, STRING_SCHEMA]}, [1], "at [0] it must be 0"),
        ({"anyOf": [{"const": number} for number in range(100)]}, -1, ", or …"),
    ],
)
def test_schema_violation_is_described_in_each_language(schema, value, expected_text):
    message = describe_schema_problems(schema, value)
    assert expected_text in message
    assert_chinese(translate_message(message, "zh"))


@pytest.mark.parametrize(
    "text",
    [
        *(b"{", b"x", b"-x", b"1 1", b"[1,]", b'{"a":1,}', b"{1:1}", b"[1 1]", b'{"a":1 1}'),
        *(
            b'{"a" 1}',
            b'"\\x"',
            b'"\\ud800\\u0041"',
            b'"\\uZZZZ"',
            b'"\xff"',
            b"1e999",
            b"9" * 5000,
        ),
        b"[" * 100 + b"]" * 100,
    ],
    ids=lambda text: repr(text[:20]),
)
def test_json_syntax_error_is_translatable(text):
    with pytest.raises(json_codec.InvalidJsonError) as raised:
        json_codec.decode(text)
    assert_chinese(translate_message(get_exception_text(raised.value), "zh"))


@pytest.mark.parametrize(
    ("value", "target_type"),
    [
        ({"error": "TIMEOT"}, DecisionFilter),
        ({"mode": "skill"}, Emergency),
        ({"limit": 0, "cursor": 10**17, "kind": "x", "skill": 1, "zzz": 1}, DecisionFilter),
        ({"routes": [{"skill": "a", "conditions": [{"type": "context"}]}]}, Proposal),
        ({"routes": [{"skill": "a", "fallback": {"type": "skill"}}]}, Proposal),
        (
            {"routes": [{"skill": "a", "conditions": [{"type": "cel", "expression": "1"}]}]},
            Proposal,
        ),
        ({"routes": [{"skill": ""}, {}, 1], "cases": 1}, Proposal),
    ],
)
def test_struct_conversion_error_is_translatable(value, target_type):
    with pytest.raises(FieldValidationError) as raised:
        convert_to_struct(value, target_type)
    assert_chinese(translate_message(join_problems(raised.value.problems), "zh"))


@pytest.mark.parametrize("fields", [{"version": "1"}, {"intent": {"extract": {"id": "("}}}])
def test_invalid_proposal_error_is_translatable(fields):
    proposal = convert_to_struct({"manifests": [make_manifest(**fields)]}, Proposal)
    with pytest.raises(SkillwayError) as raised:
        proposal.apply_to_catalog(Catalog())
    assert_chinese(translate_message(raised.value.message, "zh"))


def test_null_for_non_nullable_union_is_reported_with_its_path():
    with pytest.raises(FieldValidationError) as raised:
        convert_to_struct({"id": None}, dict[str, str | int])
    assert join_problems(raised.value.problems) == "id is null; it must be a string"
