"""Builds a Click command from a function's annotations.

Typer does the same, but imports Pydantic, which doubles the run time of a short command.
"""

import inspect
import signal
from collections.abc import Callable
from dataclasses import is_dataclass
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, get_args, get_origin

import click

from skillway_cli import output

type Command = Callable[..., None]


class Argument:
    def __init__(self, **settings: Any) -> None:
        self.settings = settings


class Option:
    """An option that is also read from SKILLWAY_<NAME>, or from `envvar` if that is set.

    `min` and `max` bound a number. All other settings are passed to Click.
    """

    def __init__(self, *names: str, **settings: Any) -> None:
        self.names = names
        self.settings = settings


def build_command(name: str, function: Command) -> click.Command:
    """Build the command `name`, which calls `function`.

    A dataclass parameter expands to its fields, so that commands can share a group of options.
    """
    function_parameters = inspect.signature(function).parameters
    group_types: dict[str, Any] = {
        key: parameter.annotation
        for key, parameter in function_parameters.items()
        if is_dataclass(parameter.annotation)
    }
    group_fields = {
        key: inspect.signature(group_type).parameters for key, group_type in group_types.items()
    }
    parameters = [
        parameter for key, parameter in function_parameters.items() if key not in group_types
    ]
    parameters += (parameter for fields in group_fields.values() for parameter in fields.values())

    def run_command(**arguments: Any) -> None:
        output.is_json_mode = arguments.get("json", False)
        arguments = {
            key: list(value) or None if isinstance(value, tuple) else value
            for key, value in arguments.items()
        }
        for key, group_type in group_types.items():
            arguments[key] = group_type(
                **{field: arguments.pop(field) for field in group_fields[key]}
            )
        try:
            function(**arguments)
        except KeyboardInterrupt:  # Click would exit with status 1, which denotes an error here.
            raise SystemExit(128 + signal.SIGINT) from None

    return click.Command(
        name,
        callback=run_command,
        params=list(map(_build_click_parameter, parameters)),
        help=function.__doc__,
    )


def _build_click_parameter(parameter: inspect.Parameter) -> click.Parameter:
    assert get_origin(parameter.annotation) is Annotated
    value_type, marker = get_args(parameter.annotation)
    if isinstance(value_type, UnionType):
        [value_type] = (member for member in get_args(value_type) if member is not NoneType)
    is_list = get_origin(value_type) is list
    if is_list:
        [value_type] = get_args(value_type)
    name = parameter.name
    settings = dict(marker.settings)
    bounds = {key: settings.pop(key) for key in ("min", "max") if key in settings}
    if bounds:
        settings["type"] = (click.IntRange if value_type is int else click.FloatRange)(**bounds)
    settings.setdefault(
        "type", click.Path(path_type=Path, readable=False) if value_type is Path else value_type
    )
    settings["required"] = parameter.default is parameter.empty
    if not (settings["required"] or is_list):
        settings["default"] = parameter.default
    if isinstance(marker, Argument):
        return click.Argument([name], nargs=-1 if is_list else 1, **settings)
    settings.setdefault("envvar", f"SKILLWAY_{name.upper()}")
    return click.Option(
        [*(marker.names or [f"--{name.replace('_', '-')}"]), name],
        show_envvar=True,
        show_default=bool(settings.get("default")),
        multiple=is_list,
        is_flag=value_type is bool or None,
        **settings,
    )
