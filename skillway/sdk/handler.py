"""A skill's function, with the metadata that is needed to publish and call it."""

import functools
import inspect
import operator
from collections.abc import Callable
from dataclasses import dataclass
from types import NoneType
from typing import Annotated, Any, Literal, Self, Union, get_args, get_origin, get_type_hints

import msgspec

from skillway.caller import Caller
from skillway.errors import Code, SkillwayError, truncate_text
from skillway.manifest.model import Manifest
from skillway.messages import Message
from skillway.sdk import codecs
from skillway.sdk.context import Context
from skillway.sdk.resource import Resource

_KEYWORD_PARAMETER_KINDS = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)


class NotAnswerable(msgspec.Struct, frozen=True):
    """A successful result which reports that the requested item does not exist."""

    hint: str
    answerable: Literal[False] = False


@dataclass(frozen=True)
class RuntimeOptions:
    concurrency: int | None = None
    """The maximum concurrent calls per executor. The default depends on where the skill runs."""
    isolation: Literal["process"] | None = None
    memory_mb: int = 512

    def __post_init__(self) -> None:
        if self.isolation not in (None, "process"):
            raise TypeError('isolation must be "process" or None')
        if (self.concurrency is not None and self.concurrency < 1) or self.memory_mb < 64:
            raise TypeError("concurrency must be at least 1, and memory_mb at least 64")


@dataclass(frozen=True)
class Signature:
    arguments: codecs.ArgumentsCodec
    result: codecs.ResultCodec
    context_parameter: str | None

    @classmethod
    def from_function(cls, function: Callable[..., Any], *, forbid_unknown: bool) -> Self:
        """Build the signature of `function` from its type hints.

        If `forbid_unknown` is set, arguments that `function` does not declare are rejected.
        """
        unwrapped = inspect.unwrap(function)
        if inspect.isgeneratorfunction(unwrapped) or inspect.isasyncgenfunction(unwrapped):
            raise TypeError("the function must return its result, not be a generator")
        hints = get_type_hints(function, include_extras=True)
        parameters = []
        context_parameter = None
        for name, parameter in inspect.signature(function).parameters.items():
            if parameter.kind not in _KEYWORD_PARAMETER_KINDS:
                raise TypeError(f"the parameter {name} cannot be passed by name")
            if name not in hints:
                raise TypeError(f"the parameter {name} has no type hint")
            if _is_context_hint(hints[name]) and context_parameter is None:
                context_parameter = name
            elif any(hint is Caller for hint in codecs.iter_nested_hints([hints[name]])):
                raise TypeError(
                    f"{name} would let a caller forge its identity; declare one Context instead"
                )
            else:
                default = (
                    codecs.REQUIRED if parameter.default is parameter.empty else parameter.default
                )
                parameters.append(codecs.Parameter(name, hints[name], default))
        result = codecs.build_result_codec(
            _remove_union_member(NotAnswerable, hints.get("return", Any))
        )
        return cls(
            codecs.build_arguments_codec(parameters, forbid_unknown=forbid_unknown),
            result,
            context_parameter,
        )


@dataclass(frozen=True)
class Handler:
    manifest: Manifest
    function: Callable[..., Any]
    signature: Signature
    runtime_options: RuntimeOptions
    resources: tuple[Resource[Any], ...]
    """The resources of the function's module."""
    source: tuple[str, str, str] = ("", "", "")
    """The module, `name@version` and file digest by which a worker process loads the handler."""

    @functools.cached_property
    def is_async(self) -> bool:
        return any(map(inspect.iscoroutinefunction, (self.function, inspect.unwrap(self.function))))

    def build_kwargs(
        self, arguments_json: bytes, create_context: Callable[[], Context]
    ) -> dict[str, Any]:
        try:
            kwargs = self.signature.arguments.decode(arguments_json)
        except ValueError as error:
            message = Message("arguments.conversion_failed", detail=truncate_text(str(error), 1000))
            raise SkillwayError(Code.INVALID_PARAMETER, message) from None
        if self.signature.context_parameter:
            kwargs[self.signature.context_parameter] = create_context()
        return kwargs

    def encode_result(self, result: object) -> bytes:
        if isinstance(result, NotAnswerable):
            return msgspec.json.encode(result, enc_hook=codecs.encode_custom_type)
        return self.signature.result.encode(result)


def _is_context_hint(hint: Any) -> bool:
    hint = _remove_union_member(NoneType, hint)
    return _is_context_hint(get_args(hint)[0]) if get_origin(hint) is Annotated else hint is Context


def _remove_union_member(excluded_type: type, hint: Any) -> Any:
    """Return `hint` without `excluded_type` if `hint` is a union."""
    hint = codecs.resolve_type_alias(hint)
    if get_origin(hint) is not Union:
        return hint
    members = (_remove_union_member(excluded_type, member) for member in get_args(hint))
    remaining_members = (member for member in members if member is not excluded_type)
    return functools.reduce(operator.or_, remaining_members)
