"""Warns about manifest traits that cause models to misuse a tool.

The checks are heuristics over names and words, so they never reject a push.
"""

import re
from collections.abc import Iterator
from typing import Any

from skillway.errors import Problem, format_value
from skillway.manifest.defaults import DEFAULT_PAGE_SIZE
from skillway.manifest.model import EMBEDDING_MODELS, Manifest, Schema
from skillway.manifest.names import is_identifier, is_page_size, split_name_words
from skillway.manifest.user_arguments import is_user_argument

type Path = tuple[str | int, ...]

MAX_DESCRIPTION_CHARACTERS = 1024
MIN_DESCRIPTION_WORDS = 4

_PERSON_WORDS = {"user", "customer", "account", "tenant", "member", "client", "employee"}
_MONEY_WORDS = {
    "amount",
    "price",
    "cost",
    "total",
    "balance",
    "fee",
    "refund",
    "salary",
    "tax",
    "money",
}
_TIME_WORDS = {
    "date",
    "time",
    "datetime",
    "timestamp",
    "at",
    "since",
    "until",
    "deadline",
    "birthday",
}
_FORMAT_KEYWORDS = ("format", "pattern", "enum", "const", "examples", "example", "$ref")

_VAGUE_PATTERN = re.compile(
    r"\b(stuff|things|various|misc|etc|handles?|manages?|helper|todo)\b|各种|等等|相关操作"
)
_RESULT_PATTERN = re.compile(
    r"\b(return|give|answer|yield|respond|report|result|output)|返回|得到|给出|输出"
)
_VERBS = """
add answer apply approve ask assign book calculate call cancel change check close compare compute
convert count create delete describe disable download enable fetch find generate get give greet
issue list look make mark move open pause pay place post publish query read remove rename replace
report request reset retrieve return run save schedule search send set show sign start stop submit
summari track transfer translate update upload validate verify write"""
_ACTION_PATTERN = re.compile(
    rf"\b({'|'.join(verb.removesuffix('e') for verb in _VERBS.split())})"
    "|查|搜|取|列|建|增|加|删|改|更新|发|退|提交|设置|申请|办理|计算|生成|暂停|注销"
)
_WORD_PATTERN = re.compile(r"[\u3400-\u9fff]{1,2}|[^\W_]+")


def find_warnings(manifest: Manifest) -> Iterator[Problem]:
    for warning in _check_description(manifest):
        yield Problem(("description",), warning)
    requested_model = manifest.intent.embedding_model
    if requested_model and not any(
        requested_model.lower() in model.lower() for model in EMBEDDING_MODELS
    ):
        warning = "is not a default model; a router embeds all skills with its configured model"
        yield Problem(("intent", "embeddingModel"), warning)
    yield from _check_examples(manifest)
    annotated_names = {
        name for example in manifest.intent.annotated_examples for name in example.arguments
    }
    for path, schema in _iter_fields(("inputSchema",), manifest.input_schema):
        name = str(path[-1])
        if not (len(path) == 3 and name in manifest.bindings):
            if len(path) == 3 and name in annotated_names:
                schema = schema | {"examples": []}
            warnings = (*_check_argument(name, schema, manifest), *_check_value_type(name, schema))
            yield from (Problem(path, warning) for warning in warnings)
    # The manifest's author cannot change a result that the schema only documents.
    enforced_schema = manifest.output_schema if manifest.output.enforce_schema else None
    for path, schema in _iter_fields(("outputSchema",), enforced_schema):
        yield from (Problem(path, warning) for warning in _check_value_type(str(path[-1]), schema))


def _check_examples(manifest: Manifest) -> Iterator[Problem]:
    for index, example in enumerate(manifest.intent.examples):
        for name, value, span in () if isinstance(example, str) else example.locate_values():
            path = ("intent", "examples", index, "arguments", name)
            schema = manifest.properties.get(name)
            options = schema.get("enum", ()) if isinstance(schema, dict) else ()
            if span is None:
                yield Problem(path, "overlaps another value in text, so it is not learned")
            elif options and split_name_words(value) not in (
                split_name_words(str(option)) for option in options
            ):
                yield Problem(
                    path, f"is {format_value(value)}, which is not spelled as an enum value"
                )


def _check_description(manifest: Manifest) -> Iterator[str]:
    text = manifest.description.lower()
    if len(text) > MAX_DESCRIPTION_CHARACTERS:
        yield f"exceeds {MAX_DESCRIPTION_CHARACTERS} characters, which costs tokens on every turn"
    if len(_WORD_PATTERN.findall(text)) < MIN_DESCRIPTION_WORDS or _VAGUE_PATTERN.search(text):
        yield "is vague; state the action, the object and the result"
        return
    # Skill names are English, so the object check applies only to ASCII descriptions.
    names = [*split_name_words(manifest.skill_name), *manifest.intent.keywords]
    object_words = (
        [name for name in names if not _ACTION_PATTERN.match(name)] if text.isascii() else []
    )
    if object_words and not _has_any_word(text, object_words):
        yield f"does not name its object, such as {object_words[0]}"
    if not (_ACTION_PATTERN.search(text) or _has_any_word(text, list(manifest.intent.actions))):
        yield "does not name its action; start with a verb"
    optional_names = [
        name
        for name in manifest.properties
        if name not in (*manifest.required, *manifest.bindings)
        and not _is_pagination_argument(name)
    ]
    words = [word for name in optional_names for word in split_name_words(name)]
    if optional_names and not (
        _has_any_word(text, words) or re.search(r"\b(by|filter)|按|筛选|根据", text)
    ):
        yield f"does not mention its filters, such as {optional_names[0]}"
    if not _RESULT_PATTERN.search(text):
        yield "does not describe its result"


def _has_any_word(text: str, words: list[str]) -> bool:
    return any(word.lower().removesuffix("s") in text for word in words)


def _is_pagination_argument(name: str) -> bool:
    return is_page_size(name) or name in ("page", "cursor", "offset")


def _iter_fields(path: Path, schema: Any) -> Iterator[tuple[Path, Schema]]:
    if not isinstance(schema, dict):
        return
    yield from _iter_fields((*path, "items"), schema.get("items"))
    for keyword in ("properties", "$defs", "definitions"):
        subschemas = schema.get(keyword)
        for name, subschema in subschemas.items() if isinstance(subschemas, dict) else ():
            if keyword == "properties" and isinstance(subschema, dict):
                yield (*path, keyword, name), subschema
            yield from _iter_fields((*path, keyword, name), subschema)


def _check_argument(name: str, schema: Schema, manifest: Manifest) -> Iterator[str]:
    words = split_name_words(name)
    is_user = is_user_argument(name)
    is_owner = words[1:] in ([], ["id"]) and bool(_PERSON_WORDS & set(words[:1]))
    if is_user and not manifest.policy.any_user:
        yield (
            "identifies the user, so another user's ID is rejected; "
            "bind it to caller.subject, or set policy.anyUser"
        )
    elif is_owner and not manifest.policy.any_user:
        yield "may identify the user, so a model could specify any user; bind it to caller.subject"
    elif is_identifier(name) and not _has_format_hint(schema) and _has_type(schema, "string"):
        yield "is an identifier with no format, pattern or example, so a model will invent one"
    default = schema.get("default")
    if is_page_size(name) and isinstance(default, int) and default > DEFAULT_PAGE_SIZE:
        yield (
            f"is a page size that defaults to {default}; "
            f"more than {DEFAULT_PAGE_SIZE} uses too many context tokens"
        )


def _check_value_type(name: str, schema: Schema) -> Iterator[str]:
    last_word = "".join(split_name_words(name)[-1:])
    if last_word in _MONEY_WORDS and _has_type(schema, "number"):
        yield "is money as a float; use integer minor units, such as cents, or a decimal string"
    is_rfc_3339 = any(
        alternative.get("format") in ("date-time", "date", "time")
        for alternative in _get_alternatives(schema)
    )
    if (
        last_word in _TIME_WORDS
        and not is_rfc_3339
        and _has_type(schema, "string", "integer", "number")
    ):
        yield "is a time that is not RFC 3339; use a string with format date-time or date"


def _get_alternatives(schema: Schema) -> list[Schema]:
    return [
        schema,
        *(alternative for alternative in schema.get("anyOf", ()) if isinstance(alternative, dict)),
    ]


def _has_type(schema: Schema, *type_names: str) -> bool:
    declared_types = [alternative.get("type") for alternative in _get_alternatives(schema)]
    return any(
        name == declared_type or (isinstance(declared_type, list) and name in declared_type)
        for declared_type in declared_types
        for name in type_names
    )


def _has_format_hint(schema: Schema) -> bool:
    example_match = re.search(
        r"e\.g\.|such as|example|例如|\d{3}", str(schema.get("description", ""))
    )
    return bool(example_match) or any(
        keyword in alternative
        for alternative in _get_alternatives(schema)
        for keyword in _FORMAT_KEYWORDS
    )
