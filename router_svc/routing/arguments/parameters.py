"""Describes one argument of a skill, from its schema and the annotated examples."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from router_svc.routing.language import lexicon
from router_svc.routing.language.lexicon import Side
from router_svc.routing.language.segments import split_segments
from router_svc.routing.language.stems import get_content_stems
from skillway.manifest.model import Schema
from skillway.manifest.names import IDENTIFIER_WORDS, is_page_size, split_name_words
from skillway.manifest.references import resolve_local_reference

MAX_SCHEMA_DEPTH = 4
MAX_DESCRIPTION_CHARACTERS = 300
DESCRIPTION_HEAD_WORDS = 3
MAX_OPTIONS = 500

_SIDES: dict[str, Side] = {
    **dict.fromkeys(("from", "source", "src", "origin", "old", "start", "starts"), "start"),
    **dict.fromkeys(("since", "after", "min", "minimum", "gt", "gte", "begin"), "start"),
    **dict.fromkeys(("to", "target", "destination", "dest", "new", "end", "ends"), "end"),
    **dict.fromkeys(("until", "before", "max", "maximum", "lt", "lte"), "end"),
}
_DESTINATION_WORDS = {"target", "destination", "dest", "new"}
_GENERIC_WORDS = {*IDENTIFIER_WORDS, "ids", "count", "name", "names"}
_SEARCH_NAMES = {
    "q": 2,
    "query": 3,
    "search": 3,
    "keyword": 3,
    "keywords": 3,
    "term": 3,
    "filter": 1,
}
_PROSE_WORDS = {
    *("title", "summary", "description", "note", "notes", "comment", "message", "body", "text"),
    *("reason", "subject", "content"),
}
_MONEY = re.compile(r"amount|price|cost|salary|fee|budget|total|money|\bpay|金额|价|费|薪")
_URL = re.compile(r"\w+://\S+")
_NAME_PATTERNS = {"email": re.compile(r"[^@\s]+@[^@\s]+"), "url": _URL, "uri": _URL}
_OTHER_DATE_FORMAT = re.compile(r"(?i)epoch|unix|timestamp|milli|\d/\d|[dmy]/[dmy]|yyyymm")
_TOPIC_STEMS = frozenset(map(lexicon.get_stem, ("matching", "containing")))
_OPENER_STEMS = frozenset(map(lexicon.get_stem, (":", "because", "因为")))
_VALIDATED_FORMATS = (
    "date",
    "date-time",
    "time",
    "duration",
    "email",
    "ipv4",
    "ipv6",
    "uri",
    "uuid",
)
_GLOSS = r"{}\W{{0,2}}[(（]([^()（）]{{1,20}})[)）]"


@dataclass(eq=False)
class Parameter:
    name: str
    is_required: bool
    types: set[str]
    """JSON types of the value, or of the items of a list."""
    is_list: bool
    format: str | None
    has_pattern: bool
    name_pattern: re.Pattern[str] | None
    """The pattern that a name such as `email` implies, if the schema has none."""
    options: dict[tuple[str, ...], Any]
    """Maps each phrase that names an enum value or a flag, as lower-case words, to that value."""
    name_stems: frozenset[str]
    """The stems of all words in the name."""
    key_stems: frozenset[str]
    """The words that distinguish the name, such as "order" for `orderId`."""
    description_head: frozenset[str]
    """The first content words of the description, which usually name the value."""
    description_stems: frozenset[str]
    side: Side | None
    is_bound: bool
    """Whether the parameter is a range bound, so that its value needs a word such as "since"."""
    is_identifier: bool
    is_count: bool
    """Whether a name such as `shard_number` may denote a count instead of an identifier."""
    is_page_size: bool
    is_money: bool
    can_take_expressions: bool
    """Whether the value may be a key-value pair such as `severity=page`."""
    search_rank: int
    """Positive for a search term. The highest-ranked parameter receives the sentence's topic."""
    has_extract_pattern: bool = False
    """Whether `intent.extract` has a pattern, which is then the only way to extract the value."""
    example_count: int = 0
    """This and the fields below are filled from the annotated examples."""
    has_word_values: bool = False
    shapes: set[str] = field(default_factory=set)
    left_words: set[str] = field(default_factory=set)
    right_words: set[str] = field(default_factory=set)

    @cached_property
    def cue_stems(self) -> frozenset[str]:
        """Return the stems that may name the parameter in a sentence."""
        stems = self.name_stems | self.key_stems | self.description_head
        return stems | {self.name.lower(), self.verb_stem or self.name.lower()}

    @cached_property
    def verb_stem(self) -> str | None:
        """Return the verb stem of an agent noun, so that "created by" can name `creator`."""
        match = re.fullmatch(r"([a-z]{3,}?)(?:ee|or|er)", self.name)
        return lexicon.get_stem(f"{match[1]}ed") if match else None

    @property
    def is_date(self) -> bool:
        return self.format in ("date", "date-time")

    @property
    def is_flag(self) -> bool:
        return self.types == {"boolean"}

    @cached_property
    def is_text(self) -> bool:
        """Return whether the value is free text."""
        is_constrained = self.options or self.format or self.has_pattern or self.has_extract_pattern
        is_code = self.is_identifier and not self.has_word_values
        return "string" in self.types and not (is_constrained or is_code)

    @cached_property
    def is_tagged(self) -> bool:
        """Return whether the tagger learns this parameter.

        Prose that always follows a colon or "because" does not need the tagger.
        """
        is_always_delimited = self.is_prose and self.left_words <= _OPENER_STEMS
        return self.is_text and self.example_count > 0 and not is_always_delimited

    @cached_property
    def is_prose(self) -> bool:
        """Return whether the value may be an entire clause, such as a note."""
        has_prose_name = not _PROSE_WORDS.isdisjoint(split_name_words(self.name))
        return self.is_text and (has_prose_name or ":" in self.left_words)


def build_parameter(
    name: str,
    root_schema: Schema,
    *,
    is_required: bool,
    is_annotated: bool,
    object_words: Iterable[str],
) -> Parameter:
    """Build the parameter `name` from `root_schema`.

    `object_words` name the entity that a parameter called only `id` or `name` refers to.
    """
    subschemas = list(_expand_schema(root_schema["properties"][name], root_schema, 0))
    is_list = any("array" in _get_types(subschema) for subschema in subschemas)
    types = {json_type for subschema in subschemas for json_type in _get_types(subschema)} - {
        "array",
        "null",
    }
    if not types and any(subschema.keys() & {"pattern", "format"} for subschema in subschemas):
        types = {"string"}
    description = next(
        (str(subschema["description"]) for subschema in subschemas if "description" in subschema),
        "",
    )
    description = description[:MAX_DESCRIPTION_CHARACTERS]
    description_stems = get_content_stems(description)
    words = split_name_words(name.rstrip("0123456789")) or [name.lower()]
    side_word = next((word for word in (words[0], words[-1]) if word in _SIDES), None)
    key_words = [word for word in words if word not in _GENERIC_WORDS and word != side_word]
    if not key_words and not side_word:
        key_words = list(object_words)
    value_format = next(
        (subschema["format"] for subschema in subschemas if "format" in subschema), None
    )
    value_format = value_format if value_format in _VALIDATED_FORMATS else None
    if "string" not in types:
        value_format = None
    elif words[-1] == "date" or (words[0] == "date" and side_word):
        is_iso = not (is_annotated or _OTHER_DATE_FORMAT.search(description))
        value_format = value_format or ("date" if is_iso else None)
    is_paging = is_page_size(name) or name.lower() in ("max", "top", "size")
    is_ordered = value_format in ("date", "date-time") or bool(types & {"integer", "number"})
    side = _SIDES.get(side_word or "")
    # For example, `checkIn` and `checkOut`.
    if len(words) == 2 and words[1] in ("in", "out"):
        side = "start" if words[1] == "in" else "end"
    is_search = re.match(r"(?i)(the |a )?(search|keyword)|搜索|关键", description)
    return Parameter(
        name=name,
        is_required=is_required,
        types=types or {"string", "number"},
        is_list=is_list,
        format=value_format if isinstance(value_format, str) else None,
        name_pattern=None if is_annotated else _NAME_PATTERNS.get(words[-1]),
        has_pattern=any("pattern" in subschema for subschema in subschemas),
        options=_get_options(subschemas, description) | _get_flag_phrases(words, types),
        name_stems=frozenset(map(lexicon.get_stem, words)),
        key_stems=frozenset(map(lexicon.get_stem, key_words)),
        description_head=frozenset(description_stems[:DESCRIPTION_HEAD_WORDS]) - _TOPIC_STEMS,
        description_stems=frozenset(description_stems),
        side=None if is_paging else side,
        is_bound=bool(side_word and is_ordered and not is_paging)
        and side_word not in _DESTINATION_WORDS,
        is_identifier=words[-1] in _GENERIC_WORDS - {"count", "name", "names"},
        is_count=words[-1] == "number" and "integer" in types,
        is_page_size=is_paging,
        is_money=bool(_MONEY.search(f"{' '.join(words)} {description.lower()}")),
        can_take_expressions=words[-1] in ("filter", "filters", "q", "query", "selector")
        or bool(re.search(r"\w=[\"']", description)),
        search_rank=_SEARCH_NAMES.get(words[-1], 2 if is_search else 0),
    )


def get_phrase(text: str) -> tuple[str, ...]:
    """Return the key of `text` in `Parameter.options`."""
    return tuple(segment.lower for segment in split_segments(text) if segment.kind != "symbol")


def get_shape(text: str) -> str:
    """Return the shape of the code in `text`, such as "inv-99999" for INV-20417."""
    prefix = re.match(r"[^\W\d]{1,6}[-_]?(?=\d+$)", text)
    suffix = text[prefix.end() :] if prefix else text
    return (prefix[0].lower() if prefix else "") + re.sub(r"[^\W_]", "9", suffix)


def _expand_schema(schema: Any, root_schema: Schema, depth: int) -> Iterator[Schema]:
    """Yield a schema with its references, branches and items."""
    if not isinstance(schema, dict) or depth > MAX_SCHEMA_DEPTH:
        return
    yield schema
    branches = [branch for key in ("anyOf", "oneOf", "allOf") for branch in schema.get(key, ())]
    for subschema in (
        resolve_local_reference(root_schema, schema.get("$ref")),
        schema.get("items"),
        *branches,
    ):
        yield from _expand_schema(subschema, root_schema, depth + 1)


def _get_types(schema: Schema) -> list[str]:
    declared_type = schema.get("type", [])
    return declared_type if isinstance(declared_type, list) else [declared_type]


def _get_options(subschemas: list[Schema], description: str) -> dict[tuple[str, ...], Any]:
    values = [
        value
        for subschema in subschemas
        for value in subschema.get("enum", [subschema.get("const")])
        if isinstance(value, str)
    ]
    options = {}
    for value in values[:MAX_OPTIONS]:
        glosses = re.findall(_GLOSS.format(re.escape(value)), description) if description else []
        synonyms = [word for word, code in lexicon.CURRENCIES.items() if code == value.upper()]
        for text in (*glosses, *synonyms, " ".join(split_name_words(value)), value):
            options[get_phrase(text) or (text,)] = value
    return options


def _get_flag_phrases(words: list[str], types: set[str]) -> dict[tuple[str, ...], Any]:
    if types != {"boolean"}:
        return {}
    unprefixed_words = (
        words[1:] if words[0] in ("is", "has", "with", "include") and words[1:] else words
    )
    return dict.fromkeys(
        [
            tuple(words),
            tuple(unprefixed_words),
            ("including", *unprefixed_words),
            ("".join(words),),
        ],
        True,
    )
