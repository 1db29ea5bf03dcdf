"""Enforces a manifest on a call: binds and validates the arguments, and validates the result."""

import re
from dataclasses import replace
from functools import cached_property
from typing import Any

from jmespath.exceptions import JMESPathError
from jsonschema_rs import Validator

from skillway import json_codec
from skillway.caller import Caller
from skillway.errors import (
    Code,
    Problem,
    SkillwayError,
    get_exception_text,
    join_problems,
)
from skillway.manifest import mappings, schemas
from skillway.manifest.defaults import Defaults, collect_defaults, get_page_size_default
from skillway.manifest.model import ANNOTATIONS_KEY, CONTENT_KEY, TEXT_KEY, Manifest, Schema
from skillway.messages import Message
from skillway.untrusted_text import quote_upstream_text
from skillway.upstream_reasons import select_error_fields, summarize_error

CONTENT_BLOCK_TYPES = ("image", "audio", "resource", "resource_link")

_PLAIN_FIELD_PATTERN = re.compile(r"[\w.\[\]-]{1,80}", re.ASCII)


class Contract:
    def __init__(self, manifest: Manifest) -> None:
        self.manifest = manifest
        self.name = manifest.skill_name
        self.public_schema = manifest.public_schema
        self.input_validator = schemas.compile_schema(manifest.input_schema)
        self._validator_by_argument: dict[str, Validator] = {}
        self._output_validator = None
        if manifest.output_schema and manifest.output.enforce_schema:
            # An MCP server's schema follows JSON Schema's default: `format` is an annotation.
            self._output_validator = schemas.compile_schema(
                manifest.output_schema, should_validate_formats=manifest.mcp is None
            )

    @cached_property
    def page_size_default(self) -> dict[str, int]:
        """The page size argument to set when neither the caller nor the schema provides one."""
        arguments = get_page_size_default(self.manifest)
        is_valid = all(
            self.is_valid_value(self.manifest.properties[name], size)
            for name, size in arguments.items()
        )
        return arguments if is_valid else {}

    @cached_property
    def expects_json(self) -> bool:
        """Whether the manifest reads fields of the result, whatever its Content-Type."""
        output = self.manifest.output
        schema = self.manifest.output_schema or {}
        is_structured = schema.get("type") in ("object", "array") or "properties" in schema
        return bool(output.select or output.success_when or is_structured)

    @property
    def requires_json(self) -> bool:
        """Whether a result without the expected fields is rejected."""
        output = self.manifest.output
        return self.expects_json and bool(
            output.enforce_schema or output.select or output.success_when
        )

    @cached_property
    def _defaults(self) -> Defaults:
        defaults = collect_defaults(self.manifest.input_schema, self.is_valid_value)
        return replace(defaults, values=defaults.values | self.page_size_default)

    def fill_defaults(self, arguments: dict[str, Any]) -> dict[str, Any]:
        filled: dict[str, Any] = self._defaults.apply_to(arguments)
        return filled

    def bind_arguments(self, arguments: dict[str, Any], caller: Caller) -> dict[str, Any]:
        """Fill in defaults, and overwrite each bound argument with the value from `caller`."""
        filled = self.fill_defaults(arguments)
        bindings = self.manifest.bindings
        if bindings:
            return filled | {
                name: getattr(caller, binding.removeprefix("caller."))
                for name, binding in bindings.items()
            }
        return filled

    def is_valid_value(self, subschema: Schema, value: object) -> bool:
        """Return whether `value` is valid against `subschema`, a part of the input schema."""
        try:
            return self._compile_subschema(subschema).is_valid(value)
        except ValueError:  # `subschema` references another part of the input schema.
            return False

    def is_valid_argument(self, name: str, value: object) -> bool:
        """Return whether `value` is valid against the schema of `name`, which is compiled once."""
        properties = self.manifest.properties
        if name not in properties:
            return True
        try:
            if name not in self._validator_by_argument:
                self._validator_by_argument[name] = self._compile_subschema(properties[name])
            return self._validator_by_argument[name].is_valid(value)
        except ValueError:  # As in `is_valid_value`.
            return False

    def _compile_subschema(self, subschema: Schema) -> Validator:
        definitions = schemas.extract_definitions(self.manifest.input_schema)
        return schemas.compile_schema(definitions | {"allOf": [subschema]})

    def find_argument_problems(self, arguments: dict[str, Any]) -> list[Problem]:
        return schemas.find_problems(self.input_validator, arguments, self.public_schema)

    def build_argument_error(
        self, problems: list[Problem], call_name: str | None = None
    ) -> SkillwayError:
        return SkillwayError(
            Code.INVALID_PARAMETER,
            join_problems([problem.to_message("arguments") for problem in problems]),
            build_argument_next_step(
                [problem.field for problem in problems], call_name or self.name
            ),
        )

    def parse_result(self, text: bytes) -> Any:
        try:
            result = json_codec.decode_exact(text)
        except json_codec.InvalidJsonError as error:
            raise SkillwayError(
                Code.INVALID_RESULT,
                Message("result.invalid_json", skill=self.name, reason=get_exception_text(error)),
            ) from None
        return self.check_result(result)

    def check_result(self, result: Any) -> Any:
        """Return `result` unwrapped from its envelope, or raise if it violates the manifest."""
        if is_unanswerable(result):
            return result
        if self.manifest.output.select or self.manifest.output.success_when:
            result = self._unwrap_envelope(result)
        if self._output_validator is None:
            return result
        problems = schemas.find_problems(
            self._output_validator, self._get_structured_content(result), {}
        )
        if problems:
            fields = join_problems(
                [problem.field or Message("result.root") for problem in problems], ", "
            )
            message = Message("result.schema_mismatch", skill=self.name, fields=fields)
            raise SkillwayError(Code.INVALID_RESULT, message)
        return result

    def _get_structured_content(self, result: Any) -> Any:
        """Return the part of `result` that the output schema describes."""
        value = split_content(result)[0]
        text_keys = (TEXT_KEY, ANNOTATIONS_KEY)
        if not (self.manifest.mcp and isinstance(value, dict) and value.keys() & text_keys):
            return value
        value = {key: item for key, item in value.items() if key not in text_keys}
        is_object = (self.manifest.output_schema or {}).get("type", "object") == "object"
        return value if is_object else value.get("result", value)

    def _unwrap_envelope(self, envelope: Any) -> Any:
        """Extract the result from `envelope`, which may report a failure despite HTTP success."""
        output = self.manifest.output
        try:
            result = mappings.evaluate_mapping(output.select or "@", envelope)
            succeeded = (
                mappings.evaluate_mapping(output.success_when, envelope)
                if output.success_when
                else (result is not None or self.manifest.effect != "read")
            )
        except JMESPathError, TypeError:
            raise SkillwayError(
                Code.INVALID_RESULT, Message("result.select_failed", skill=self.name)
            ) from None
        if succeeded:
            return result
        if self.manifest.effect != "read" and not _has_explicit_failure(
            output.success_when or "@", envelope
        ):
            raise SkillwayError(
                Code.OUTCOME_UNKNOWN,
                Message("result.missing_success_field", skill=self.name),
            )
        reason = quote_upstream_text(summarize_error(select_error_fields(envelope)))
        if reason:
            message = Message("result.failed_with_reason", skill=self.name, reason=reason)
            raise SkillwayError(Code.REFUSED, message)
        raise SkillwayError(Code.REFUSED, Message("result.failed", skill=self.name))


def build_argument_next_step(field_names: list[str], skill_name: str) -> Message:
    # An unusual field name may be untrusted upstream text, so omit it from the next step.
    plain_names = dict.fromkeys(
        name if _PLAIN_FIELD_PATTERN.fullmatch(name) else "arguments" for name in field_names
    )
    fields = join_problems(list(plain_names), ", ")
    return Message("arguments.invalid_next_step", fields=fields, skill=skill_name)


def _has_explicit_failure(success_when: str, envelope: Any) -> bool:
    has_error = isinstance(envelope, dict) and (envelope.get("error") or envelope.get("errors"))
    return bool(has_error) or mappings.has_operand(success_when, envelope)


def split_content(result: Any) -> tuple[Any, list[Any]]:
    """Return `result` without its MCP content blocks, and the list of those blocks.

    A job's state and a routing response have their blocks in the call's response, under `result`.
    """
    if isinstance(result, dict):
        blocks = result.get(CONTENT_KEY, ())
        if _is_content_block_list(blocks):
            return {key: value for key, value in result.items() if key != CONTENT_KEY}, blocks
        response = result.get("result")
        if isinstance(response, dict) and "_gateway" in response:
            content, blocks = split_content(response)
            return result | {"result": content}, blocks
    return result, []


def _is_content_block_list(value: Any) -> bool:
    return isinstance(value, list) and all(
        isinstance(block, dict) and block.get("type") in CONTENT_BLOCK_TYPES for block in value
    )


def is_unanswerable(result: Any) -> bool:
    return isinstance(result, dict) and result.get("answerable") is False
