"""Prints text or JSON: data to stdout, and diagnostics to stderr."""

import re
import sys
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any
from unicodedata import east_asian_width

import msgspec
from click.exceptions import Exit

from skillway import json_codec
from skillway.errors import SkillwayError
from skillway_cli import summaries

if TYPE_CHECKING:
    from google.protobuf.message import Message

    from skillway.registry.v1.registry_pb2 import Receipt

EXIT_ROUTERS_BEHIND = 3
EXIT_UNREACHABLE = 4

is_json_mode = False
"""Whether the command was run with --json."""

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def print_text(text: str, *, to_stderr: bool = False) -> None:
    """Print `text`, which may be untrusted, with control characters replaced by spaces."""
    print(
        _CONTROL_CHARACTERS.sub(" ", text), file=sys.stderr if to_stderr else sys.stdout, flush=True
    )


def print_json(value: object) -> None:
    text = json_codec.encode(value)
    print((text if is_json_mode else msgspec.json.format(text)).decode(), flush=True)


def convert_to_dict(message: Message) -> dict[str, Any]:
    """Convert `message` to a dict. Unlike protobuf's `MessageToDict`, keep integers as numbers."""

    def convert_value(value: Any) -> Any:
        if isinstance(value, str | int | float):
            return value
        return (
            convert_to_dict(value)
            if hasattr(value, "DESCRIPTOR")
            else [convert_value(item) for item in value]
        )

    result = {}
    for name in message.DESCRIPTOR.fields_by_name:
        value = convert_value(getattr(message, name))
        if name.endswith("_json"):
            result[name.removesuffix("_json")] = msgspec.json.decode(value or "null")
        else:
            result[name] = value
    return result


def print_records(entries: Sequence[dict[str, Any]], columns: str) -> None:
    """Print `entries` as a table with a header, omitting the `columns` that are empty."""
    column_names = [name for name in columns.split() if any(entry[name] for entry in entries)]
    cells = [[entry[name] or "" for name in column_names] for entry in entries]
    rows = [[" ".join(cell) if isinstance(cell, list) else cell for cell in row] for row in cells]
    if rows:
        print_table([[name.upper() for name in column_names], *rows])


def print_table(rows: Iterable[Sequence[object]], *, to_stderr: bool = False) -> None:
    cells = [[" ".join(str(cell).split()) for cell in row] for row in rows]
    widths = [max(map(_get_display_width, column)) for column in zip(*cells, strict=True)]
    lines = ("  ".join(map(_pad_to_width, row, widths, strict=True)).rstrip() for row in cells)
    print_text("\n".join(lines), to_stderr=to_stderr)


def _get_display_width(text: str) -> int:
    """Return the width of `text` in terminal columns; a CJK character occupies two."""
    return len(text) + (
        0 if text.isascii() else sum(east_asian_width(character) in "WF" for character in text)
    )


def _pad_to_width(text: str, width: int) -> str:
    return text + " " * (width - _get_display_width(text))


def print_receipt(
    commit_receipt: Receipt,
    *,
    to_stderr: bool = False,
    is_verbose: bool = True,
    **extra_fields: object,
) -> None:
    """Print the changes in `commit_receipt`. Unless `is_verbose`, summarize a long list.

    Exit with status 4 if no router can call a replacement version, or 3 if any router is behind.
    """
    changes = commit_receipt.changes
    has_many_changes = len(changes) > summaries.MAX_DETAIL_LINES
    if is_json_mode:
        print_json(convert_to_dict(commit_receipt) | extra_fields)
    elif has_many_changes and not is_verbose:
        lines = summaries.summarize_items(
            changes,
            format_item=lambda change: f"{change.subject} {change.action}",
            get_message=lambda change: change.action,
            is_verbose=False,
        )
        print_text("\n".join([*lines, f"Changes: {len(changes)}. {summaries.VERBOSE_HINT}"]))
    elif changes:
        print_table(((change.subject, change.action) for change in changes), to_stderr=to_stderr)
    else:
        print_text("Nothing changed.")
    for note in summaries.summarize_lines(commit_receipt.notes, is_verbose=is_verbose):
        print_text(note, to_stderr=True)
    if commit_receipt.routers_behind:
        print_text(
            f"Committed, but these routers are lagging: {', '.join(commit_receipt.routers_behind)}",
            to_stderr=True,
        )
    if any(finding.causes_outage for finding in commit_receipt.unreachable):
        raise Exit(EXIT_UNREACHABLE)
    if commit_receipt.routers_behind:
        raise Exit(EXIT_ROUTERS_BEHIND)


def print_error(error: SkillwayError, **extra_fields: object) -> None:
    if is_json_mode:
        print_json({"success": False, "error": error.failure, **extra_fields})
    print_text(f"{error.message}\n{error.next_step}", to_stderr=True)
