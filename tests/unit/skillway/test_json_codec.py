"""The nesting depth limit of the JSON decoder."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from skillway import json_codec

DELIMITER_STRINGS = st.text('[]{}"\\a', max_size=6)


@settings(derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.booleans(), DELIMITER_STRINGS), min_size=58, max_size=70))
def test_depth_limit_ignores_brackets_inside_strings(levels):
    value = "end"
    for is_list, text in levels:
        value = [text, value] if is_list else {text: value}
    if len(levels) <= json_codec.MAX_DEPTH:
        assert json_codec.decode(json.dumps(value).encode()) == value
    else:
        with pytest.raises(json_codec.InvalidJsonError, match="nests deeper"):
            json_codec.decode(json.dumps(value).encode())


def test_many_sibling_containers_do_not_exceed_depth_limit():
    assert len(json_codec.decode(json.dumps([{"a": [1]}] * 5000).encode())) == 5000
