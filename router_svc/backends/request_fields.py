"""Serializes the fields of a request as name-value pairs, or as text of a media type."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple
from urllib.parse import unquote

from router_svc.backends import parameter_styles, xml_documents
from router_svc.dispatch import NotStartedError
from skillway import json_codec
from skillway.errors import Code, format_value, truncate_text
from skillway.manifest import media_types
from skillway.manifest.model import Encoding
from skillway.messages import Message

DEFAULT_ENCODING = Encoding()

_RECORD_PREFIXES = {"jsonLines": "", "jsonSequence": "\x1e"}


class Field(NamedTuple):
    argument: str
    encoding: Encoding
    value: Any

    @property
    def name(self) -> str:
        return self.encoding.name or self.argument


def split_object(field: Field) -> list[Field]:
    """Return the non-null fields of the object `field.value`, each with its entry in `parts`.

    An entry without a name applies to the fields that have none.
    """
    encodings = {part.name: part for part in field.encoding.parts}
    default_encoding = encodings.get(None, DEFAULT_ENCODING)
    return [
        Field(name, encodings.get(name, default_encoding), value)
        for name, value in field.value.items()
        if value is not None
    ]


def serialize_value(field: Field, media_type: str) -> str:
    """Return `field.value` as text of `media_type`. Except in JSON, a string is that text."""
    value = field.value
    kind = media_types.get_kind(media_type)
    if kind == "json":
        return json_codec.encode(value).decode()
    if isinstance(value, str):
        return value
    if kind in _RECORD_PREFIXES:
        return "".join(
            f"{_RECORD_PREFIXES[kind]}{json_codec.encode(item).decode()}\n"
            for item in (value if isinstance(value, list) else [value])
        )
    if kind == "xml":
        return xml_documents.serialize_document(field.name, value, field.encoding.xml)
    if kind == "form" and isinstance(value, dict):
        return "&".join(encode_pairs(split_object(field)))
    # JSON is valid YAML, and keeps the digits of a number.
    return parameter_styles.format_text(value)


def serialize_content(field: Field) -> Any:
    """Return the value of a parameter, which is text if the parameter has a `contentType`."""
    content_type = field.encoding.content_type
    return serialize_value(field, content_type) if content_type else field.value


def encode_text(argument: str, text: str, media_type: str) -> bytes:
    """Return `text` in the charset of `media_type`. `argument` identifies it in the error."""
    charset = media_types.get_charset(media_type)
    try:
        return text.encode(charset)
    except UnicodeEncodeError as error:
        message = Message(
            "arguments.invalid_charset",
            name=truncate_text(argument),
            character=format_value(text[error.start]),
            charset=charset,
        )
        raise NotStartedError(Code.INVALID_PARAMETER, message) from None


def encode_pairs(fields: Sequence[Field], fixed_names: Iterable[str] = ()) -> list[str]:
    """Return the `name=value` pairs of `fields` for a query, a form or cookies.

    Reject a pair whose name is in `fixed_names` or belongs to another argument, because a second
    value could override a bound value.
    """
    argument_by_name = {field.name: field.argument for field in fields} | dict.fromkeys(
        fixed_names, ""
    )
    return [pair for field in fields for pair in encode_field_pairs(field, argument_by_name)]


def encode_field_pairs(field: Field, argument_by_name: dict[str, str]) -> list[str]:
    """Return the pairs of `field`. Reject a name that `argument_by_name` gives another argument."""
    value = field.value
    if field.encoding.content_type:
        if isinstance(value, list) and field.encoding.explode:
            value = [serialize_content(field._replace(value=item)) for item in value]
        else:
            value = serialize_content(field)
    pairs = parameter_styles.format_pairs(field.name, value, field.encoding)
    for pair in pairs:
        name = unquote(pair.partition("=")[0])
        if argument_by_name.get(name, field.argument) != field.argument:
            message = Message("arguments.not_settable", name=truncate_text(name))
            raise NotStartedError(Code.INVALID_PARAMETER, message)
    return pairs


def check_header_value(argument: str, value: str) -> None:
    if not value.isprintable():
        message = Message("arguments.invalid_header", name=argument)
        raise NotStartedError(Code.INVALID_PARAMETER, message)
