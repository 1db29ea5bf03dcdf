"""Collects what an importer could not import, and formats it as a bounded report."""

from collections.abc import Collection
from itertools import islice

from skillway.errors import truncate_text

MAX_EXAMPLE_COUNT = 5
MAX_LOCATION_CHARACTERS = 160


class UnusableError(Exception):
    """The message is the reason why an operation, function or tool cannot become a skill."""


class Warnings:
    """The parts of a source that were omitted or corrected, grouped by cause."""

    def __init__(self) -> None:
        self.locations: dict[str, list[str]] = {}
        self.count = 0

    def add(self, cause: str, location: str) -> None:
        """Record a warning. `cause` must be a constant, so that the number of notes is bounded."""
        self.count += 1
        locations = self.locations.setdefault(cause, [])
        location = truncate_text(location, MAX_LOCATION_CHARACTERS)
        if location not in locations:
            locations.append(location)

    def format_notes(self) -> list[str]:
        return [
            f"{cause}: {format_examples(locations, '; ')}."
            for cause, locations in self.locations.items()
        ]


def format_examples(items: Collection[str], separator: str = ", ") -> str:
    """Join the first `MAX_EXAMPLE_COUNT` of `items`, and count the others."""
    text = separator.join(islice(items, MAX_EXAMPLE_COUNT))
    omitted_count = len(items) - MAX_EXAMPLE_COUNT
    if omitted_count > 0:
        text += f"{separator}and {omitted_count} more (--json lists all)"
    return text
