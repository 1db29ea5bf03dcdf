"""Reads the variables of a path, and decides which of them may contain a slash."""

import re
from dataclasses import dataclass
from typing import Any, Literal

from skillway.manifest.model import Schema
from skillway.manifest.names import split_name_words

type SlashMode = Literal["rejected", "encoded", "separator"]

# A variable may have a regular expression with its own braces, as in `{id:[0-9]{4}}`.
VARIABLE = re.compile(r"\{((?:[^{}]|\{[\d,]+\})+)\}")
QUERY_EXPRESSION = re.compile(r"\{[?&][^{}]*\}")

_VARIABLE_PARTS = re.compile(r"(\+|\*{1,2})?([^=:*+]+)(?:([*+]|\*\*)|=(.+)|:(.+))?")
_MULTI_SEGMENT_EXTENSIONS = ("x-multi-segment", "x-multiSegment", "x-ms-skip-url-encoding")
_SLASH_NAME = re.compile(
    r"(.* )?(\w*path|file|filename|dir|directory|folder|branch|url|uri|arn|doi|cidr|re[fv]spec)"
    r"( name)?|(git |commit |base |head )?(ref|tag|rev|revision)( name)?|base|head|basehead|prefix"
    r"|(source |destination )?(object|blob)( name| key)?|key"
)
_SLASH_COLLECTION = re.compile(
    r"/(branch(es)?|refs?|tags|files|contents|blobs?|objects|raw|tree)/$"
)
_SLASH_DESCRIPTION = re.compile(
    r"(?i)\b(ur[il][- ]?encode|(file|directory|folder|full|relative) ?path|path (of|to)"
    r"|(branch|image) name|name of (the|a) branch|branch or|or (a )?branch|git ref"
    r"|(contain|include|with)s? (forward )?slash)"
)
_NEGATION = re.compile(r"(?i)(not|n't|never) (contain|include)|without|\bno slash")
# Google's resource names, as in "Format: projects/{project}".
_RESOURCE_NAME = re.compile(r"(?<![\w/.])[a-z]\w+s/(\{\w+\}|\*)|/apis/design/resource_names")
_VERSION_PREFIX = re.compile(r"/v\d\w*/")


@dataclass(frozen=True)
class Variable:
    name: str
    is_multi_segment: bool = False
    is_reserved: bool = False
    pattern: str | None = None


def parse_variable(expression: str) -> Variable:
    """Parse the text between braces, in the syntax of RFC 6570 or of a common router."""
    match = _VARIABLE_PARTS.fullmatch(expression)
    if not match:
        return Variable(expression)
    prefix, name, suffix, template, constraint = match.groups()
    if template:  # gRPC transcoding, as in `{name=projects/*}`.
        segments = [
            {"*": "[^/]+", "**": ".+"}.get(segment) or re.sub(r"([.+])", r"\\\1", segment)
            for segment in template.split("/")
        ]
        return Variable(name, template != "*", pattern=f"^{'/'.join(segments)}$")
    is_greedy = constraint in ("path", ".*", ".+", "*", "**")
    return Variable(name, bool(prefix or suffix or is_greedy), is_reserved=prefix == "+")


def get_slash_mode(
    variable: Variable, parameter: dict[str, Any], schema: Schema, *, prefix: str, version: str
) -> SlashMode:
    """Return how to send a slash in `variable`, which follows the text `prefix` in its path.

    OpenAPI requires `%2F`, so a slash is a separator only if the document has a convention for it.
    """
    types = schema.get("type", "string")
    if "string" not in types and types != "array":
        return "rejected"
    pattern = str(schema.get("pattern", ""))
    description = str(schema.get("description", ""))
    can_name_resource = variable.name.endswith(("name", "parent")) or _VERSION_PREFIX.fullmatch(
        prefix
    )
    if (
        variable.is_multi_segment
        or any(parameter.get(key) is True for key in _MULTI_SEGMENT_EXTENSIONS)
        # Before 3.2, `allowReserved` has no other meaning in a path.
        or (parameter.get("allowReserved") is True and version < "3.2")
        or "/[^/]" in pattern
        or (can_name_resource and _RESOURCE_NAME.search(description))
    ):
        return "separator"
    if schema.get("format") in ("uuid", "date", "date-time", "int32", "int64"):
        return "rejected"
    words = " ".join(split_name_words(variable.name))
    has_slash = (
        parameter.get("allowReserved") is True
        or schema.get("format") in ("uri", "uri-reference", "url", "path")
        or _SLASH_NAME.fullmatch(words)
        or (words == "name" and _SLASH_COLLECTION.search(prefix))
        or (_SLASH_DESCRIPTION.search(description) and not _NEGATION.search(description))
        or "/" in re.sub(r"\[\^[^\]]*\]", "", pattern)
        or any(
            isinstance(value, str) and "/" in value for value in _list_examples(parameter, schema)
        )
    )
    return "encoded" if has_slash else "rejected"


def _list_examples(parameter: dict[str, Any], schema: Schema) -> list[Any]:
    values = [*schema.get("enum", ()), schema.get("const")]
    for owner in (parameter, parameter.get("schema")):
        if not isinstance(owner, dict):
            continue
        values += [owner.get(key) for key in ("example", "x-example", "default")]
        examples = owner.get("examples")
        if isinstance(examples, list):
            values += examples
        for example in examples.values() if isinstance(examples, dict) else ():
            values += map(example.get, ("value", "dataValue")) if isinstance(example, dict) else ()
    return values
