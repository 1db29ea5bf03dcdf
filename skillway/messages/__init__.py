"""Messages with an id and parameters, and a catalog of templates for each language.

A catalog is the TOML file in this package that is named for its language code. The message id
`skill.not_found` is the key `not_found` of the table `skill`. A transport's replacements for some
templates are in a file such as `mcp.en.toml`.
"""

import functools
import tomllib
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Self

import msgspec

DEFAULT_LANGUAGE = "en"
LANGUAGES = (DEFAULT_LANGUAGE, "zh")

type Reword = Callable[[str, Mapping[str, str], str], str | None]
"""Takes a message's id, its rendered parameters and a language. None keeps the catalog's text."""

_SEPARATOR_IDS = {
    "; ": "separator.clause",
    ", ": "separator.item",
    " and ": "separator.conjunction",
    " or ": "separator.alternative",
    ", or ": "separator.clause_alternative",
    " ": "separator.sentence",
}


class Message(str):
    """English text that keeps its id and parameters, so that it can be translated.

    A parameter may be another `Message`. String operations return a plain `str`, which cannot be
    translated, so combine messages with parameters or with `join_messages`.
    """

    id: str
    parameters: dict[str, object]

    def __new__(cls, message_id: str, /, **parameters: object) -> Self:
        template = load_catalog(DEFAULT_LANGUAGE)[message_id]
        message = super().__new__(cls, template.format_map(parameters))
        message.id = message_id
        message.parameters = parameters
        return message

    def __getnewargs_ex__(self) -> tuple[tuple[str], dict[str, object]]:
        return (self.id,), self.parameters


class MessageReference(msgspec.Struct, omit_defaults=True):
    """The id and the parameters of a `Message`, as they are stored or sent to another process."""

    id: str
    parameters: dict[str, str | MessageReference] = {}

    @staticmethod
    def from_message(message: Message) -> MessageReference:
        parameters = {
            name: MessageReference.from_message(value) if isinstance(value, Message) else str(value)
            for name, value in message.parameters.items()
        }
        return MessageReference(message.id, parameters)

    def to_message(self) -> Message:
        """Raise KeyError if this release's catalog lacks the id or needs another parameter."""
        parameters = {
            name: value if isinstance(value, str) else value.to_message()
            for name, value in self.parameters.items()
        }
        return Message(self.id, **parameters)


@functools.cache
def load_catalog(name: str) -> dict[str, str]:
    """Return the templates of the catalog `name`, such as `zh` or `mcp.zh`, by table and key."""
    text = Path(__file__).with_name(f"{name}.toml").read_text(encoding="utf-8")
    return {
        f"{table_name}.{key}": template
        for table_name, table in tomllib.loads(text).items()
        for key, template in table.items()
    }


def translate_message(text: object, language: str, reword: Reword | None = None) -> str:
    """Return `text` in `language` if it is a `Message`, and otherwise as an unchanged string."""
    if not isinstance(text, Message):
        return str(text)
    parameters = {
        name: translate_message(value, language, reword) for name, value in text.parameters.items()
    }
    reworded = reword(text.id, parameters, language) if reword else None
    return reworded or load_catalog(language)[text.id].format_map(parameters)


def join_messages(parts: Sequence[str], separator: str) -> str:
    """Join `parts` as `str.join` does, keeping each part and the separator translatable."""
    if len(parts) < 2:
        return parts[0] if parts else ""
    separator_id = _SEPARATOR_IDS.get(separator)
    middle_index = len(parts) // 2  # Halving keeps the nesting depth logarithmic.
    return Message(
        "separator.joined",
        first=join_messages(parts[:middle_index], separator),
        separator=Message(separator_id) if separator_id else separator,
        second=join_messages(parts[middle_index:], separator),
    )
