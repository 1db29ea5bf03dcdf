"""Tests of the grouping of long reports, and of progress lines."""

import pytest

from skillway_cli import summaries

LONG_COUNT = summaries.MAX_DETAIL_LINES + 1


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("a.yaml:3: inputSchema.properties.id is bad", "b/c.yaml:14: endpoint.url is bad"),
        (
            'a.yaml:3: version is "x"; it must be semver',
            'b.yaml:3: version is "y"; it must be semver',
        ),
        ("does not name its object, such as pet", "does not name its object, such as order"),
        ("a.get@1.0.0 remains draft.", "b.list@2.1.0 remains draft."),
    ],
)
def test_messages_that_differ_in_names_and_values_have_same_kind(first, second):
    assert summaries.get_kind(first) == summaries.get_kind(second)


def test_long_list_has_count_and_example_of_each_kind():
    lines = ["a.yaml:1: rare", *(f"{number}.yaml:1: common" for number in range(LONG_COUNT))]
    assert summaries.summarize_lines(lines, is_verbose=False) == [
        f"{LONG_COUNT} like this: 0.yaml:1: common",
        "a.yaml:1: rare",
    ]


@pytest.mark.parametrize(
    ("line_count", "is_verbose"), [(LONG_COUNT - 1, False), (LONG_COUNT, True)]
)
def test_short_or_verbose_list_is_complete(line_count, is_verbose):
    lines = ["same"] * line_count
    assert summaries.summarize_lines(lines, is_verbose=is_verbose) == lines


def test_kinds_beyond_limit_are_counted():
    lines = ["x" * length for length in range(1, 51)]
    assert summaries.summarize_lines(lines, is_verbose=False)[-1] == "30 more, of 30 other kinds"


@pytest.mark.parametrize(("file_count", "expected_count"), [(4, 0), (LONG_COUNT, 2)])
def test_progress_is_printed_at_intervals_for_large_read(capsys, file_count, expected_count):
    progress = summaries.ReadProgress(iter([0.0, 1.0, 2.0, 3.0]).__next__)
    for file_number in range(1, 5):
        progress.report_progress(file_number, file_count, file_number)
    assert len(capsys.readouterr().err.splitlines()) == expected_count
