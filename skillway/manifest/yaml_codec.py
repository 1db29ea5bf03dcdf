"""Parses YAML into JSON's data model with libyaml: the 1.2 core schema with merges and limits.

Keys and dates remain strings, and `no` is a string and not a boolean.
"""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import yaml
from yaml import events

from skillway.errors import truncate_text
from skillway.json_codec import MAX_DEPTH

# The maximum total size of a file's expanded aliases, beyond ten times the size of the file.
MAX_ALIAS_CHARACTERS = 1024 * 1024

_TAG_PREFIX = "tag:yaml.org,2002:"
_LITERALS = {
    **dict.fromkeys(("", "~", "null", "Null", "NULL")),
    **dict.fromkeys(("true", "True", "TRUE"), True),
    **dict.fromkeys(("false", "False", "FALSE"), False),
}
_NUMBER = re.compile(
    r"[-+]?(?:(?P<whole>[0-9][0-9_]*)|(?P<based>0b[01_]+|0o[0-7_]+|0x[0-9a-fA-F_]+)"
    r"|(?:[0-9][0-9_]*\.?[0-9_]*|\.[0-9][0-9_]*)(?:[eE][-+]?[0-9]+)?|\.(?:inf|Inf|INF|nan|NaN|NAN))\Z"
)
_HINTS = {
    "\t": "YAML is indented with spaces, not tabs",
    "\xa0": "replace the no-break space (U+00A0) with an ASCII space",
    "```": "remove the Markdown fence",
}


class DocumentParseError(Exception):
    def __init__(self, line: int, cause: str) -> None:
        self.line = line
        self.cause = cause


def parse_documents(text: str) -> list[Any]:
    """Parse `text`, and return one value for each document."""
    try:
        return list(_Reader(text).iter_documents())
    except yaml.MarkedYAMLError as error:
        cause = ", ".join(filter(None, (error.context, error.problem)))
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        if "nesting depth" in cause:
            raise DocumentParseError(line, f"nests deeper than {MAX_DEPTH} levels") from None
        nearby_text = "".join(text.split("\n")[max(0, line - 2) : line])
        cause += "".join(f" ({hint})" for pattern, hint in _HINTS.items() if pattern in nearby_text)
        raise DocumentParseError(line, f"not valid YAML: {truncate_text(cause, 200)}") from None
    except yaml.YAMLError as error:
        line = text.encode().count(b"\n", 0, getattr(error, "position", 0)) + 1
        raise DocumentParseError(line, f"not valid YAML: {str(error).splitlines()[0]}") from None


def map_line_numbers(text: str) -> dict[tuple[str | int, ...], int]:
    """Map the path of each value in `text` to the line where the value or its key starts.

    A path starts with the index of its document.
    """
    reader = _Reader(text, {})
    list(reader.iter_documents())
    return reader.line_numbers or {}


def serialize_yaml(value: object) -> bytes:
    return yaml.dump(value, Dumper=_Dumper, width=100, allow_unicode=True, sort_keys=False).encode()


class _Dumper(yaml.CSafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True


# The dumper quotes any string that a resolver matches, and its resolvers cover only YAML 1.1.
_Dumper.add_implicit_resolver(_TAG_PREFIX + "float", _NUMBER, list("-+.0123456789"))


class _Reader:
    def __init__(
        self, text: str, line_numbers: dict[tuple[str | int, ...], int] | None = None
    ) -> None:
        self.line_numbers = line_numbers
        self._next_event: Callable[[], Any] = yaml.CBaseLoader(text).get_event
        self._max_expanded_size = MAX_ALIAS_CHARACTERS + 10 * len(text)
        self._expanded_size = 0
        self._anchors: dict[str, tuple[Any, int]] = {}

    def iter_documents(self) -> Iterator[Any]:
        self._next_event()
        document_index = 0
        while isinstance(self._next_event(), events.DocumentStartEvent):
            yield self._read_value(self._next_event(), (document_index,))
            self._next_event()
            document_index += 1

    def _read_value(self, event: Any, path: tuple[str | int, ...], *, is_key: bool = False) -> Any:
        if self.line_numbers is not None:
            self.line_numbers.setdefault(path, event.start_mark.line + 1)
        if isinstance(event, events.AliasEvent):
            return self._resolve_alias(event)
        size_before = self._expanded_size
        self._anchors.pop(event.anchor, None)
        if isinstance(event, events.ScalarEvent):
            self._expanded_size += len(event.value) + 1
            value = event.value if is_key else _parse_scalar(event)
        elif len(path) > MAX_DEPTH:
            raise _build_parse_error(event, f"nests deeper than {MAX_DEPTH} levels")
        elif event.tag not in (None, "!", _TAG_PREFIX + "seq", _TAG_PREFIX + "map"):
            raise _build_parse_error(event, f"JSON cannot represent {truncate_text(event.tag)}")
        else:
            self._expanded_size += 1
            value = (
                self._read_sequence(path)
                if isinstance(event, events.SequenceStartEvent)
                else self._read_mapping(path)
            )
        if event.anchor:
            self._anchors[event.anchor] = value, self._expanded_size - size_before
        return value

    def _resolve_alias(self, event: Any) -> Any:
        if event.anchor not in self._anchors:
            raise _build_parse_error(
                event, f"*{truncate_text(event.anchor)} refers to an undefined or enclosing anchor"
            )
        value, size = self._anchors[event.anchor]
        self._expanded_size += size
        if self._expanded_size > self._max_expanded_size:
            raise _build_parse_error(
                event, f"aliases expand to more than {self._max_expanded_size} characters"
            )
        return value

    def _read_sequence(self, path: Sequence[str | int]) -> list[Any]:
        items: list[Any] = []
        while not isinstance(event := self._next_event(), events.SequenceEndEvent):
            items.append(self._read_value(event, (*path, len(items))))
        return items

    def _read_mapping(self, path: tuple[str | int, ...]) -> dict[str, Any]:
        explicit: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        while not isinstance(event := self._next_event(), events.MappingEndEvent):
            key = self._read_value(event, path, is_key=True)
            if not isinstance(key, str):
                raise _build_parse_error(event, "a mapping key must be a string")
            if key in explicit:
                raise _build_parse_error(
                    event, f'not valid YAML: found duplicate key "{truncate_text(key)}"'
                )
            if self.line_numbers is not None:
                self.line_numbers[*path, key] = event.start_mark.line + 1
            value = self._read_value(self._next_event(), (*path, key))
            if key != "<<" or getattr(event, "style", True):
                explicit[key] = value
                continue
            for mapping in value if isinstance(value, list) else [value]:
                if not isinstance(mapping, dict):
                    raise _build_parse_error(
                        event, "not valid YAML: << requires a mapping or a list of mappings"
                    )
                merged = mapping | merged
        return merged | explicit if merged else explicit


def _parse_scalar(event: Any) -> Any:
    text = event.value
    tag = event.tag
    if tag in ("!", _TAG_PREFIX + "str", _TAG_PREFIX + "timestamp") or (event.style and not tag):
        return text
    if tag and tag.removeprefix(_TAG_PREFIX) not in ("int", "float", "bool", "null"):
        raise _build_parse_error(event, f"JSON cannot represent {truncate_text(tag)}")
    if text in _LITERALS:
        return _LITERALS[text]
    match = _NUMBER.match(text)
    if not match:
        if tag:
            raise _build_parse_error(
                event, f"not valid YAML: {truncate_text(text)} does not match its tag"
            )
        return text
    try:
        digits = text.replace("_", "")
        if match.lastgroup:
            return int(digits, 10 if match["whole"] else 0)
        number = float(digits)
        if math.isfinite(number):
            return number
    except ValueError:
        pass
    raise _build_parse_error(event, f"JSON cannot represent {truncate_text(text)}; quote it")


def _build_parse_error(event: Any, cause: str) -> DocumentParseError:
    return DocumentParseError(event.start_mark.line + 1, cause)
