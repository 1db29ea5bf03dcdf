"""Loading manifest documents from YAML, JSON and JSON Lines files."""

import json

import pytest

from skillway.errors import SkillwayError
from skillway.manifest import loader

FIRST_VALUE = {"a": "订单"}
SECOND_VALUE = {"b": [1, 2]}


@pytest.fixture
def load_content(tmp_path):
    def load_content(name, content):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return loader.load_documents(tmp_path / name)

    return load_content


def convert_to_windows_text(text):
    """Return `text` with a byte order mark and CRLF line endings."""
    return "\ufeff" + text.replace("\n", "\r\n")


@pytest.mark.parametrize("convert_text", [str, convert_to_windows_text])
@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("list.json", json.dumps([FIRST_VALUE, SECOND_VALUE], indent="\t")),
        (
            "lines.jsonl",
            f"{json.dumps(FIRST_VALUE, ensure_ascii=False)}\n\n{json.dumps(SECOND_VALUE)}\n",
        ),
        ("lines.JSON", f"{json.dumps(FIRST_VALUE)}\n{json.dumps(SECOND_VALUE)}"),
        ("documents.yaml", "---\na: 订单\n---\nb: [1, 2]\n---\n"),
        ("list.yml", "# note\n- a: 订单\n- b:\n  - 1\n  - 2\n"),
    ],
)
def test_all_file_formats_decode_to_same_values(load_content, name, text, convert_text):
    assert [document.value for document in load_content(name, convert_text(text))] == [
        FIRST_VALUE,
        SECOND_VALUE,
    ]


def test_ambiguous_yaml_scalars_decode_as_strings(load_content):
    [document] = load_content(
        "a.yaml", "no: no\n200: 2026-01-02\n1.10: 12:30\nis: =\nid: 9223372036854775809"
    )
    expected = {"no": "no", "200": "2026-01-02", "1.10": "12:30", "is": "=", "id": 2**63 + 1}
    assert document.value == expected


def test_yaml_aliases_and_merge_keys_are_resolved(load_content):
    [document] = load_content("a.yaml", "a: &base {x: 1, y: 1}\nb: {<<: *base, y: 2}\n")
    assert document.value["b"] == {"x": 1, "y": 2}


@pytest.mark.parametrize(
    ("name", "text"),
    [("a.yaml", "- x: 1\n- y:\n    z: 1\n"), ("a.json", '[{"x": 1},\n{"y":\n{"z": 1}}]')],
)
def test_field_location_includes_line_number(load_content, name, text):
    second_document = load_content(name, text)[1]
    assert second_document.format_location(["y", "z"]).endswith(f"{name}:3")
    assert second_document.format_location(["absent"]).endswith(f"{name}:2")


EXPONENTIAL_ALIASES = "a0: &a0 [x, x]\n" + "".join(
    f"a{depth + 1}: &a{depth + 1} [*a{depth}, *a{depth}]\n" for depth in range(60)
)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.yaml", "a: 1\nb: [1\nc: 2\n", "a.yaml:3: not valid YAML"),
        ("a.yaml", "a:\n\tb: 1\n", "a.yaml:2: .*not tabs"),
        ("a.yaml", "a: 1\na: 2\n", "a.yaml:2: .*duplicate key"),
        ("a.yaml", "a: 1\nb: .inf\n", "a.yaml:2: JSON cannot represent .inf"),
        ("a.yaml", "a: !!python/object/apply:os.getcwd []\n", "a.yaml:1: JSON cannot represent"),
        ("a.yaml", "a: 1\nb: \x01\n", "a.yaml:2: not valid YAML"),
        ("a.yaml", "a: &loop [*loop]\n", r"a.yaml:1: \*loop refers to an undefined"),
        ("a.yaml", EXPONENTIAL_ALIASES, r"a.yaml:\d+: aliases expand"),
        ("a.yaml", "[" * 100_000, "a.yaml:1: nests deeper than 64"),
        ("a.yaml", "a: 1\nb: 订单\n".encode("gbk"), "a.yaml:2: the file is not UTF-8"),
        ("a.yaml", "a: 1\n".encode("utf-16"), "a.yaml:1: the file is not UTF-8"),
        ("a.json", "```json\n{}\n```", "Markdown fence"),
        ("a.json", '{"a": 1 // one\n}', "JSON has no comments"),
        ("a.json", '{"a": [1,\n]}', "comma"),
        ("a.json", '{"a": 1,\n"b": }', "a.json:2: not valid JSON"),
        ("a.json", '{"a": 1, "a": 2}', 'a.json:1: the key "a" appears twice'),
        ("a.jsonl", '{}\n{"a": NaN}', "a.jsonl:2: NaN is not a number"),
        ("a.json", '{"a": "\\ud800"}', "a.json:1: .*unpaired surrogate"),
        ("a.json", "[" * 100_000, "a.json:1: nests deeper than 64"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_invalid_file_error_includes_line_and_cause(load_content, name, content, message):
    with pytest.raises(SkillwayError, match=message):
        load_content(name, content)


def test_flow_mapping_accepts_unquoted_question_mark_and_url(load_content):
    [document] = load_content("a.yaml", "{message: Which one?, to: [https://a.example/v2]}")
    assert document.value == {"message": "Which one?", "to": ["https://a.example/v2"]}
