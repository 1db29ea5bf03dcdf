"""Redacts secrets and personal identifiers from a decision, and bounds its size."""

import itertools
import re
from typing import Any

import msgspec
from msgspec.structs import astuple, replace

from router_svc.decisions.builder import REDACT_ALL, DecisionBuilder
from skillway.errors import Code, truncate_text
from skillway.json_codec import describe_json_type, encode, summarize_fields
from skillway.manifest.paths import PathTree, get_subtree
from skillway.secret_detection import names, numbers, pairs
from skillway.secret_detection.budget import Budget
from skillway.secret_detection.text import REDACTION_PLACEHOLDER, is_possibly_sensitive, redact_text
from skillway_common.decisions import Decision

MAX_VALUE_BYTES = 8 * 1024
"""For arguments, a context or a summary. Larger values are truncated."""
MAX_RESULT_BYTES = 1024 * 1024
MAX_TRUNCATED_ITEMS = 20
MAX_TRUNCATED_CHARACTERS = 200
MAX_TRUNCATED_VALUES = 100
MIN_CREDENTIAL_CHARACTERS = 16
MIN_ECHO_CHARACTERS = 6
MAX_ECHO_COUNT = 32
"""How many redacted values of one record are also searched for in its other fields."""
MAX_EMBEDDED_JSON_DEPTH = 3
MAX_COMMAND_ITEMS = 100
MAX_SCREENED_DEPTH = 6
"""Down to this depth a container is screened before it is walked, which rereads its content."""
BYTES_PER_EXTRA_CHECK = 100
"""A value that is stored in full adds to the budget in proportion to its size."""
_PLAIN_NAME = re.compile(r"[A-Za-z_]{1,30}[0-9]?")
_DECISION_FIELD_COUNT = len(Decision.__struct_fields__)
_NUMBER_KEYS = frozenset(("number", "num", "no"))


def redact_and_encode(builder: DecisionBuilder, *, should_log_text: bool) -> tuple[Decision, bytes]:
    """Return the redacted decision and its JSON."""
    decision = Decision(*astuple(builder)[:_DECISION_FIELD_COUNT])
    sensitive_paths = builder.sensitive_paths if should_log_text else REDACT_ALL
    if builder.has_result:
        has_plain_names = sensitive_paths is None or (
            sensitive_paths and "*" not in sensitive_paths
        )
        is_object = has_plain_names and isinstance(builder.result, dict)
        decision.summary = (
            summarize_fields(builder.result, MAX_TRUNCATED_ITEMS)
            if is_object
            else describe_json_type(builder.result)
        )
    if not builder.should_log_result:
        decision.result = None
    credential = builder.credential if len(builder.credential) >= MIN_CREDENTIAL_CHARACTERS else ""
    if not should_log_text:
        decision.message = None
        decision.arguments = None
    if sensitive_paths is None and builder.error and _is_uninterpreted_reply(builder):
        sensitive_paths = REDACT_ALL
    if sensitive_paths is None:
        encoded = encode(decision)
        if len(encoded) <= MAX_VALUE_BYTES and not _needs_redaction(encoded, credential):
            return decision, encoded
    decision = _redact_decision(decision, sensitive_paths, credential)
    return decision, encode(decision)


def _is_uninterpreted_reply(builder: DecisionBuilder) -> bool:
    """Return whether a reply was rejected before its question's sensitivity was checked."""
    is_reply = builder.previous_decision_id is not None or builder.error == Code.RESUME_EXPIRED.name
    return is_reply and bool(builder.text) and builder.routing_inputs is None


def _needs_redaction(encoded: bytes, credential: str) -> bool:
    if credential and credential.encode(errors="replace") in encoded:
        return True
    # The ids and the time that precede `kind` are not user values, and may resemble some.
    return is_possibly_sensitive(encoded[encoded.find(b',"kind":') :])


def _redact_decision(raw: Decision, sensitive_paths: PathTree | None, credential: str) -> Decision:
    redactor = _Redactor(credential)
    decision = _redact_fields(raw, sensitive_paths, redactor)
    if redactor.echoes:  # Any field may repeat a value that was recognized only in a later one.
        redactor.literals += sorted(redactor.echoes, key=len, reverse=True)
        decision = _redact_fields(raw, sensitive_paths, redactor)
    return decision


def _redact_fields(
    raw: Decision, sensitive_paths: PathTree | None, redactor: _Redactor
) -> Decision:
    decision = replace(raw)
    redactor.has_redacted = False
    redactor.budget = Budget()
    decision.arguments = redactor.redact_arguments(raw.arguments, sensitive_paths)
    # An argument may have been read from the text, so a secret in either is one in both.
    if raw.text and (
        sensitive_paths is not None
        or redactor.has_redacted
        or redactor.redact_text(raw.text) != raw.text
    ):
        sensitive_paths = sensitive_paths or REDACT_ALL
        redactor.has_redacted = True
        decision.text = None
        decision.features = raw.features and replace(raw.features, identifiers=[])
        decision.arguments = redactor.redact_arguments(raw.arguments, sensitive_paths)
    routing_inputs = raw.routing_inputs
    if routing_inputs:
        input_paths = None if sensitive_paths is None else REDACT_ALL
        decision.routing_inputs = replace(
            routing_inputs,
            version=routing_inputs.version and redactor.redact_text(routing_inputs.version),
            context=redactor.redact_arguments(routing_inputs.context, input_paths),
            arguments=redactor.redact_arguments(routing_inputs.arguments, input_paths),
            suggestion=redactor.redact_arguments(routing_inputs.suggestion, input_paths),
        )
    decision.altered = redactor.has_redacted or redactor.has_truncated
    # A message may quote a value, unless the gateway wrote it before it looked at any.
    can_quote_value = raw.version is not None or (raw.error or "").startswith("INVALID")
    is_unsafe = can_quote_value and (sensitive_paths is not None or decision.altered)
    decision.message = None if is_unsafe else raw.message and redactor.redact_text(raw.message)
    decision.reason = raw.reason and redactor.redact_text(raw.reason)
    decision.conversation_id = raw.conversation_id and redactor.redact_text(raw.conversation_id)
    if raw.caller:
        decision.caller = replace(
            raw.caller, subject=redact_text(raw.caller.subject, redactor.credential)
        )
    if isinstance(raw.summary, dict):
        decision.summary = {
            truncate_text(redactor.redact_text(name)): kind for name, kind in raw.summary.items()
        }
    if raw.result is not None:
        decision.result = redactor.redact_value(raw.result, sensitive_paths, MAX_RESULT_BYTES)
    return decision


class _Redactor:
    """Redacts and truncates the values of one decision."""

    def __init__(self, credential: str) -> None:
        self.has_redacted = False
        self.has_truncated = False
        self.budget = Budget()
        self.credential = credential
        self.literals = [credential] if credential else []
        """Strings that are redacted wherever they occur."""
        self.echoes: set[str] = set()
        """Values that were redacted for their names, and that other fields may repeat."""
        self._remaining_values: int | None = None
        """How many more nested values may be kept while an oversized value is truncated."""
        self._depth = 0
        self._embedding_depth = 0

    def redact_text(self, text: str) -> str:
        redacted = text
        for literal in self.literals:
            redacted = redacted.replace(literal, REDACTION_PLACEHOLDER)
        redacted = redact_text(redacted, budget=self.budget)
        self.has_redacted |= redacted != text
        return redacted

    def redact_arguments(
        self, arguments: dict[str, Any] | None, sensitive_paths: PathTree | None
    ) -> Any:
        """Redact `arguments`. Under REDACT_ALL, keep only the names that cannot be values."""
        if arguments and sensitive_paths == REDACT_ALL:
            self.has_redacted = True
            plain_names = itertools.islice(
                filter(_PLAIN_NAME.fullmatch, arguments), MAX_TRUNCATED_ITEMS
            )
            return dict.fromkeys(map(self.redact_text, plain_names), REDACTION_PLACEHOLDER)
        return arguments and self.redact_value(arguments, sensitive_paths, MAX_VALUE_BYTES)

    def redact_value(self, value: Any, sensitive_paths: PathTree | None, max_bytes: int) -> Any:
        encoded = encode(value)
        is_too_large = len(encoded) > max_bytes
        self._remaining_values = MAX_TRUNCATED_VALUES if is_too_large else None
        self.has_truncated |= is_too_large
        if not is_too_large:
            self.budget.remaining_checks += len(encoded) // BYTES_PER_EXTRA_CHECK
        if is_too_large or sensitive_paths is not None or self._needs_walk(encoded):
            return self._walk_value(value, sensitive_paths)
        return value

    def _needs_walk(self, encoded: bytes) -> bool:
        if is_possibly_sensitive(encoded):
            return True
        return any(literal.encode(errors="replace") in encoded for literal in self.literals)

    def _walk_value(self, value: Any, sensitive_paths: PathTree | None, name: str = "") -> Any:
        """Redact `value`. `name` is its key, or the name of its name-value pair."""
        if self._remaining_values is not None:
            self._remaining_values -= 1
            if self._remaining_values < 0:
                return "…"
        is_container = isinstance(value, dict | list)
        # A scalar where the manifest declared an object with sensitive fields is redacted too.
        if sensitive_paths == REDACT_ALL or (sensitive_paths and not is_container):
            return self._replace_with_placeholder(value)
        if value is None or isinstance(value, bool):
            return value
        if is_container:
            return self._walk_container(value, sensitive_paths, name)
        literal = value if isinstance(value, str) else encode(value).decode()
        if names.is_sensitive_field(name, literal):
            return self._replace_with_placeholder(literal)
        if isinstance(value, str):
            return self._redact_string(value)
        return (
            self._replace_with_placeholder(literal)
            if self._is_sensitive_number(value, literal)
            else value
        )

    def _walk_container(self, value: Any, sensitive_paths: PathTree | None, name: str) -> Any:
        if names.is_sensitive_name(name):
            return self._replace_with_placeholder(value)
        can_skip = (
            sensitive_paths is None
            and self._remaining_values is None
            and 0 < self._depth <= MAX_SCREENED_DEPTH
            and names.classify_name(name) is None
        )
        if can_skip and not self._needs_walk(encode(value)):
            return value
        walk = self._walk_object if isinstance(value, dict) else self._walk_array
        self._depth += 1
        try:
            return walk(value, sensitive_paths, name)
        finally:
            self._depth -= 1

    def _walk_object(
        self, fields: dict[str, Any], sensitive_paths: PathTree | None, name: str
    ) -> Any:
        paired_names = pairs.find_paired_names(fields)
        is_number_holder = names.classify_name(name) == "possible_identifier"
        header = next((fields[key] for key in pairs.HEADER_KEYS if key in fields), None)
        columns = pairs.find_sensitive_columns(header)
        redacted = {}
        for key, item in itertools.islice(fields.items(), self._get_item_limit()):
            if columns and isinstance(item, list):
                is_single_row = key in ("values", "row") and list not in map(type, item)
                rows = self._redact_columns([item] if is_single_row else item, columns)
                item = rows[0] if is_single_row else rows
            label = key if names.is_sensitive_name(key) else paired_names.get(key, key)
            if is_number_holder and key.lower() in _NUMBER_KEYS:
                label = f"{name} number"
            redacted[self._redact_string(key)] = self._walk_value(
                item, get_subtree(sensitive_paths, key), label
            )
        return redacted

    def _walk_array(self, items: list[Any], sensitive_paths: PathTree | None, name: str) -> Any:
        if numbers.is_split_identifier(items):
            return self._replace_with_placeholder(items)
        retained_count = min(len(items), self._get_item_limit() or len(items))
        columns = pairs.find_sensitive_columns(items[0]) if items else set()
        # A first row of two items may be a name-value pair, a header, or either.
        if columns == {0} and len(items[0]) == 2 and not pairs.is_possible_field_name(items[0][1]):
            columns = set()
        items = [*self._redact_command(items[:retained_count]), *items[retained_count:]]
        redacted = [
            self._walk_value(
                items[index], sensitive_paths, pairs.get_preceding_name(items, index) or name
            )
            for index in range(retained_count)
        ]
        if columns:  # After the walk, which needs the names of any pairs.
            redacted[1:] = self._redact_columns(redacted[1:], columns)
        if retained_count < len(items):
            redacted.append(f"… {len(items) - retained_count} more")
        return redacted

    def _redact_columns(self, rows: list[Any], columns: set[int]) -> list[Any]:
        return [
            [
                self._replace_with_placeholder(cell) if index in columns else cell
                for index, cell in enumerate(row)
            ]
            if isinstance(row, list)
            else row
            for row in rows
        ]

    def _redact_command(self, items: list[Any]) -> list[Any]:
        """Redact an argument vector, in which `-p` means a password only to some programs."""
        if len(items) > MAX_COMMAND_ITEMS or not all(isinstance(item, str) for item in items):
            return items
        command = " ".join(items)
        if " -" not in command or len(command) > MAX_VALUE_BYTES:
            return items
        retained_words = set(self.redact_text(command).split())
        return [
            item if retained_words.issuperset(item.split()) else REDACTION_PLACEHOLDER
            for item in items
        ]

    def _get_item_limit(self) -> int | None:
        return None if self._remaining_values is None else MAX_TRUNCATED_ITEMS

    def _replace_with_placeholder(self, value: Any) -> str:
        self.has_redacted = True
        is_distinctive = isinstance(value, str) and len(value) >= MIN_ECHO_CHARACTERS
        # A lower-case word, such as "password", would also match names and ordinary text.
        if (
            is_distinctive
            and len(self.echoes) < MAX_ECHO_COUNT
            and value not in REDACTION_PLACEHOLDER
            and not _is_plain_word(value)
        ):
            self.echoes.add(value)
        return REDACTION_PLACEHOLDER

    def _is_sensitive_number(self, value: Any, literal: str) -> bool:
        if literal in self.literals:
            return True
        digits = isinstance(value, int | float) and numbers.get_integer_digits(literal)
        if not digits:
            return False
        is_rounded_card = isinstance(value, float) and numbers.is_rounded_card(digits)
        return is_rounded_card or redact_text(digits) != digits

    def _redact_string(self, text: str) -> str:
        if self._remaining_values is None:
            return self.redact_text(self._redact_embedded_json(text))
        # With a margin, so that a credential is not cut into a piece that has no known shape.
        prefix = self._redact_embedded_json(text[: 10 * MAX_TRUNCATED_CHARACTERS])
        return truncate_text(self.redact_text(prefix), MAX_TRUNCATED_CHARACTERS)

    def _redact_embedded_json(self, text: str) -> str:
        if not text.lstrip().startswith(("{", "[")):
            return text
        if self._embedding_depth >= MAX_EMBEDDED_JSON_DEPTH:
            return self._replace_with_placeholder(None)
        remaining_values = self._remaining_values
        self._remaining_values = None
        self._embedding_depth += 1
        try:
            value = msgspec.json.decode(text)
            redacted = self._walk_value(value, None)
            return text if redacted == value else encode(redacted).decode()
        except ValueError, msgspec.DecodeError:
            return text
        except RecursionError:
            return self._replace_with_placeholder(None)
        finally:
            self._remaining_values = remaining_values
            self._embedding_depth -= 1


def _is_plain_word(text: str) -> bool:
    return text.isascii() and text.isalpha() and text.islower()
