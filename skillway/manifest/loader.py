"""Loads JSON and YAML files as plain data, within limits, with the line number of each value."""

import json
import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

import msgspec
from yaml import YAMLError

from skillway.errors import Code, SkillwayError, truncate_text
from skillway.json_codec import MAX_DEPTH
from skillway.manifest import yaml_codec
from skillway.manifest.yaml_codec import DocumentParseError

JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
SUFFIXES = (*JSON_SUFFIXES, ".yaml", ".yml")
MAX_FILE_BYTES = 256 * 1024 * 1024

_NOT_SPACE = re.compile(r"\S")


@dataclass(frozen=True)
class Document:
    """One value from a file, such as a manifest."""

    value: Any
    file: Path
    get_line_number: Callable[[Sequence[str | int]], int]

    def format_location(self, path: Sequence[str | int] = ()) -> str:
        return f"{self.file}:{self.get_line_number(path)}"


def load_documents(file: Path) -> list[Document]:
    """Return the documents in `file`. A document that is a list becomes one document per item."""
    try:
        if file.stat().st_size > MAX_FILE_BYTES:
            raise DocumentParseError(1, f"the file exceeds {MAX_FILE_BYTES >> 20} MiB; split it")
        text = file.read_text(encoding="utf-8-sig")
        parse = (
            _parse_json_documents if file.suffix.lower() in JSON_SUFFIXES else _parse_yaml_documents
        )
        return [item for document in parse(file, text) for item in _split_list_document(document)]
    except OSError as error:
        message = f"{file}: {error.strerror}"
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        message = f"{file}:{line}: the file is not UTF-8; save it as UTF-8"
    except DocumentParseError as error:
        message = f"{file}:{error.line}: {error.cause}"
    raise SkillwayError(Code.INVALID_MANIFEST, message, "Correct the file and try again.")


def _split_list_document(document: Document) -> Iterator[Document]:
    def get_item_line_number(index: int, path: Sequence[str | int]) -> int:
        return document.get_line_number((index, *path))

    if isinstance(document.value, list):
        for index, value in enumerate(document.value):
            yield Document(value, document.file, partial(get_item_line_number, index))
    elif document.value is not None:
        yield document


def _find_line_number(
    line_numbers: Mapping[tuple[str | int, ...], int], path: tuple[str | int, ...]
) -> int:
    """Return the line number of the longest prefix of `path` that is in `line_numbers`, or 1."""
    return next(
        (
            line_numbers[path[:length]]
            for length in range(len(path), 0, -1)
            if path[:length] in line_numbers
        ),
        1,
    )


def _parse_json_documents(file: Path, text: str) -> Iterator[Document]:
    decoder = json.JSONDecoder(
        object_pairs_hook=_build_unique_key_dict,
        parse_constant=_parse_finite_float,
        parse_float=_parse_finite_float,
    )
    line = 1
    previous_start = 0
    end = 0
    while match := _NOT_SPACE.search(text, end):
        start = match.start()
        line += text.count("\n", previous_start, start)
        previous_start = start
        try:
            value, end = decoder.raw_decode(text, start)
            msgspec.json.encode(value)
        except UnicodeEncodeError:
            raise DocumentParseError(line, "a \\u escape is an unpaired surrogate") from None
        except json.JSONDecodeError as error:
            message = f"not valid JSON: {error.msg}{_get_json_syntax_hint(text, error.pos)}"
            raise DocumentParseError(error.lineno, message) from None
        except RecursionError:
            raise DocumentParseError(line, f"nests deeper than {MAX_DEPTH} levels") from None
        except ValueError as error:
            raise DocumentParseError(line, str(error)) from None
        yield Document(value, file, _build_json_line_lookup(text[start:end], line))


def _build_json_line_lookup(text: str, first_line: int) -> Callable[[Sequence[str | int]], int]:
    # Python's JSON parser reports no positions, but nearly all JSON is also valid YAML.
    @cache
    def get_line_numbers() -> Mapping[tuple[str | int, ...], int]:
        with suppress(YAMLError, DocumentParseError):
            return yaml_codec.map_line_numbers(text) if "\n" in text else {}
        return {}

    return lambda path: first_line - 1 + _find_line_number(get_line_numbers(), (0, *path))


def _get_json_syntax_hint(text: str, position: int) -> str:
    """Return a hint if `text` has a common JSON syntax mistake at `position`, or else ""."""
    if text.startswith("```", position):
        return " (remove the Markdown fence)"
    if text.startswith(("//", "/*", "#"), position):
        return " (JSON has no comments)"
    if text.startswith(("}", "]"), position) and text[:position].rstrip().endswith(","):
        return " (remove the comma after the last item)"
    return ""


def _build_unique_key_dict(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping: dict[str, Any] = {}
    for key, value in pairs:
        if key in mapping:
            raise ValueError(f'the key "{truncate_text(key)}" appears twice in one object')
        mapping[key] = value
    return mapping


def _parse_finite_float(text: str) -> float:
    number = float(text)
    if not math.isfinite(number):
        raise ValueError(f"{truncate_text(text)} is not a number that JSON can represent")
    return number


def _parse_yaml_documents(file: Path, text: str) -> Iterator[Document]:
    get_line_numbers = cache(lambda: yaml_codec.map_line_numbers(text))  # Only messages need them.

    def get_document_line_number(document_index: int, path: Sequence[str | int]) -> int:
        return _find_line_number(get_line_numbers(), (document_index, *path))

    for document_index, value in enumerate(yaml_codec.parse_documents(text)):
        yield Document(value, file, partial(get_document_line_number, document_index))
