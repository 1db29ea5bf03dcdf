"""Groups a long report by kind, and reports the progress of a long command."""

import re
import sys
import time
from collections.abc import Callable, Sequence

MAX_DETAIL_LINES = 40
"""A longer list is summarized."""
MAX_KIND_COUNT = 20
PROGRESS_INTERVAL_SECONDS = 2.0
VERBOSE_HINT = "Add --verbose to list every item, or --json."

_VARIABLE_TEXT = re.compile(
    r'^.+?:\d+: (?:[\w$]+[.\[]\S* )?|"(?:[^"\\]|\\.)*"|\S+@\d\S*|\d+|\{[^{}]*\}'
    r"|(?<=such as ).*| \(did you mean .*\)|(?<= is also at ).*|(?<=^against )\S+ \S+"
)
"""The locations, field paths, values and names by which messages of one kind differ."""


def get_kind(message: str) -> str:
    return _VARIABLE_TEXT.sub("", message)


def summarize_items[T](
    items: Sequence[T],
    *,
    format_item: Callable[[T], str],
    get_message: Callable[[T], str],
    is_verbose: bool,
) -> list[str]:
    """Return a line for each of `items`, or for a long list a count and an example of each kind.

    `get_message` returns the text that determines an item's kind.
    """
    if is_verbose or len(items) <= MAX_DETAIL_LINES:
        return list(map(format_item, items))
    items_by_kind: dict[str, list[T]] = {}
    for item in items:
        items_by_kind.setdefault(get_kind(get_message(item)), []).append(item)
    groups = sorted(items_by_kind.values(), key=len, reverse=True)
    lines = [
        f"{len(group)} like this: {format_item(group[0])}" if group[1:] else format_item(group[0])
        for group in groups[:MAX_KIND_COUNT]
    ]
    omitted_groups = groups[MAX_KIND_COUNT:]
    if omitted_groups:
        lines.append(f"{sum(map(len, omitted_groups))} more, of {len(omitted_groups)} other kinds")
    return lines


def summarize_lines(lines: Sequence[str], *, is_verbose: bool) -> list[str]:
    return summarize_items(lines, format_item=str, get_message=str, is_verbose=is_verbose)


class ReadProgress:
    """Prints to stderr when a large read starts, and then at intervals."""

    def __init__(self, get_time: Callable[[], float] = time.monotonic) -> None:
        self._get_time = get_time
        self._next_report_at: float | None = None

    def report_progress(self, file_number: int, file_count: int, document_count: int) -> None:
        if max(file_count, document_count) <= MAX_DETAIL_LINES:
            return
        now = self._get_time()
        if self._next_report_at is None or now >= self._next_report_at:
            self._next_report_at = now + PROGRESS_INTERVAL_SECONDS
            text = (
                f"Reading file {file_number} of {file_count}; documents so far: {document_count}."
            )
            print(text, file=sys.stderr, flush=True)
