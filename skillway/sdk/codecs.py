"""Converts between a function's types and JSON, with msgspec or, for its types, Pydantic."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import (
    Any,
    NamedTuple,
    NewType,
    TypeAliasType,
    TypeVar,
    get_args,
    get_origin,
    get_type_hints,
)

import msgspec

from skillway.json_codec import encode_subclass
from skillway.json_numbers import ExactFloat, parse_lossless
from skillway.manifest.model import Schema

REQUIRED: Any = msgspec.NODEFAULT
decode_value = msgspec.json.Decoder(float_hook=parse_lossless).decode
decode_object = msgspec.json.Decoder(dict[str, Any], float_hook=parse_lossless).decode
_LONG_NUMBER = re.compile(rb"[:,\[]\s*-?[0-9.]{17}")


class Parameter(NamedTuple):
    name: str
    hint: Any
    default: Any


class ArgumentsCodec(NamedTuple):
    schema: Schema
    decode: Callable[[bytes], dict[str, Any]]
    """Raises ValueError, with a message that names the invalid field."""


class ResultCodec(NamedTuple):
    schema: Schema
    encode: Callable[[Any], bytes]


def build_arguments_codec(
    parameters: Sequence[Parameter], *, forbid_unknown: bool
) -> ArgumentsCodec:
    if _requires_pydantic(
        [
            hint_or_default
            for parameter in parameters
            for hint_or_default in (parameter.hint, parameter.default)
        ]
    ):
        return _build_pydantic_arguments_codec(parameters, forbid_unknown)
    struct = msgspec.defstruct(
        "Arguments", parameters, kw_only=True, forbid_unknown_fields=forbid_unknown
    )
    # Not strict, because JSON Schema counts 1.0 as an integer.
    decoder = msgspec.json.Decoder(struct, strict=False, float_hook=parse_lossless)
    return ArgumentsCodec(
        _inline_root_reference(msgspec.json.schema(struct)),
        lambda text: msgspec.structs.asdict(decoder.decode(text)),
    )


def build_result_codec(hint: Any) -> ResultCodec:
    if not _requires_pydantic([hint]):
        return ResultCodec(
            _inline_root_reference(msgspec.json.schema(hint)),
            msgspec.json.Encoder(enc_hook=encode_custom_type).encode,
        )
    import pydantic

    adapter = pydantic.TypeAdapter(hint)
    return ResultCodec(
        _inline_root_reference(adapter.json_schema(mode="serialization")),
        lambda result: adapter.dump_json(result, by_alias=True, warnings=False),
    )


def iter_nested_hints(hints: Sequence[Any]) -> Iterator[Any]:
    """Yield `hints`, and every type and annotation nested in them."""
    queue = list(hints)
    visited_ids = set()
    for hint in queue:
        if id(hint) not in visited_ids:
            visited_ids.add(id(hint))
            yield hint
            with suppress(NameError):  # msgspec or Pydantic reports an undefined name later.
                queue += _get_child_hints(hint)


def _get_child_hints(hint: Any) -> Iterable[Any]:
    match hint:
        case TypeAliasType():
            return [hint.__value__]
        case NewType():
            return [hint.__supertype__]
        case TypeVar():
            return [hint.__bound__, hint.__default__, *hint.__constraints__]
        case type():
            return get_type_hints(hint, include_extras=True).values()
    return [get_origin(hint), *get_args(hint)]


def resolve_type_alias(hint: Any) -> Any:
    """Resolve `hint` to its value if it is an alias from a `type` statement."""
    alias = get_origin(hint) or hint
    if not isinstance(alias, TypeAliasType):
        return hint
    value = alias.__value__
    type_arguments = dict(zip(alias.__type_params__, get_args(hint), strict=False))
    free_variables = getattr(value, "__parameters__", ()) if type_arguments else ()
    if free_variables:
        value = value[tuple(type_arguments.get(variable, variable) for variable in free_variables)]
    return resolve_type_alias(
        type_arguments.get(value, value) if isinstance(value, TypeVar) else value
    )


def _requires_pydantic(hints: Sequence[Any]) -> bool:
    """Return whether any of `hints` requires Pydantic.

    msgspec would reject Pydantic's classes, and silently ignore its constraints.
    """
    return any(
        hasattr(hint, "__pydantic_validator__")
        or (hint if isinstance(hint, type) else type(hint)).__module__.startswith(
            ("pydantic", "annotated_types")
        )
        for hint in iter_nested_hints(hints)
    )


def _build_pydantic_arguments_codec(
    parameters: Sequence[Parameter], forbid_unknown: bool
) -> ArgumentsCodec:
    import pydantic

    fields: dict[str, Any] = {
        name: (hint, ... if default is REQUIRED else default) for name, hint, default in parameters
    }
    config = pydantic.ConfigDict(extra="forbid" if forbid_unknown else "ignore")
    model = pydantic.create_model("Arguments", __config__=config, **fields)

    def decode_arguments(text: bytes) -> dict[str, Any]:
        try:
            # Pydantic's JSON parser rounds every decimal to a float, even for a Decimal field.
            if _LONG_NUMBER.search(text):
                value = decode_value(text)
                if _has_exact_float(value):
                    return dict(model.model_validate(value, strict=False))
            return dict(model.model_validate_json(text))
        except pydantic.ValidationError as error:
            messages = (
                f"{'.'.join(map(str, detail['loc']))}: {detail['msg']}" for detail in error.errors()
            )
            raise ValueError("; ".join(messages)) from None

    return ArgumentsCodec(_inline_root_reference(model.model_json_schema()), decode_arguments)


def _has_exact_float(value: Any) -> bool:
    if isinstance(value, dict | list):
        return any(map(_has_exact_float, value.values() if isinstance(value, dict) else value))
    return isinstance(value, ExactFloat)


def encode_custom_type(value: Any) -> Any:
    """Encode an ExactFloat, a Message, or a Pydantic model that no type hint declares."""
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json", by_alias=True)
    return encode_subclass(value)


def _inline_root_reference(schema: Schema) -> Schema:
    """Return `schema` with its root `$ref` inlined, because tools expect the type at the root."""
    definitions = schema.pop("$defs", {})
    reference = schema.pop("$ref", None)
    if reference:
        name = reference.rpartition("/")[2]
        schema = definitions[name] | schema
        if msgspec.json.encode(reference) not in msgspec.json.encode(definitions):
            del definitions[name]
    schema.pop("title", None)
    return schema | {"$defs": definitions} if definitions else schema
