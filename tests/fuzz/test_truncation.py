"""Property test of the truncation of JSON values."""

import json

import msgspec
from hypothesis import given, settings
from hypothesis import strategies as st

from router_svc.responses.truncation import get_json_length, iter_chunks, split_value


def collect_leaves(value):
    """Return the sorted characters of the strings in `value`, and its other scalars as JSON."""
    if isinstance(value, dict | list):
        parts = value.values() if isinstance(value, dict) else value
        return sorted(leaf for part in parts for leaf in collect_leaves(part))
    return sorted(value) if isinstance(value, str) else [json.dumps(value)]


VALUES = st.recursive(
    st.text('a"\n订', max_size=300) | st.integers(0, 99) | st.none(),
    lambda parts: (
        st.lists(parts, max_size=12)
        | st.dictionaries(st.text("abc", max_size=3), parts, max_size=12)
    ),
    max_leaves=60,
)


@settings(derandomize=True, deadline=None, max_examples=300)
@given(VALUES, st.integers(150, 600))
def test_truncation_terminates_fits_limit_and_preserves_content(value, max_size):
    remainder = value
    heads = []
    while remainder is not msgspec.UNSET:
        head, remainder = split_value(remainder, max_size, {})
        heads.append(head)
        assert get_json_length(head) <= max_size
    assert collect_leaves(heads) == collect_leaves(list(iter_chunks(value, max_size)))
    assert collect_leaves(list(iter_chunks(value, max_size))) == collect_leaves(value)
