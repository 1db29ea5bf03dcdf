"""Imports modules and finds the skills in them."""

import importlib
import importlib.util
import inspect
import re
import sys
import traceback
from collections.abc import Iterable
from contextlib import redirect_stdout
from dataclasses import replace
from pathlib import Path
from types import ModuleType

import msgspec

from skillway.errors import Code, SkillwayError
from skillway.json_codec import compute_digest
from skillway.manifest.model import DEVELOPMENT_MARKER, Manifest
from skillway.sdk.handler import Handler
from skillway.sdk.resource import Resource
from skillway.sdk.skill import get_handlers


def load_handlers(modules: Iterable[str], development_tag: str | None = None) -> list[Handler]:
    """Import `modules`, each a dotted name or a `.py` path, and return their handlers.

    With `development_tag`, each manifest's version becomes a pre-release with that tag.
    """
    handlers: dict[str, Handler] = {}
    for module in modules:
        members = list(vars(_load_module(module)).values())
        module_handlers = [handler for member in members for handler in get_handlers(member)]
        if not module_handlers:
            raise _build_module_error(f"{module} has no function with @skill.")
        resources = tuple(member for member in members if isinstance(member, Resource))
        for handler in module_handlers:
            manifest = handler.manifest
            loaded_handler = replace(
                handler,
                manifest=_build_pre_release(manifest, development_tag)
                if development_tag
                else manifest,
                resources=(*handler.resources, *resources),
                source=(module, manifest.ref, _compute_source_digest(handler)),
            )
            if handlers.setdefault(manifest.ref, loaded_handler).function is not handler.function:
                raise _build_module_error(f"Two functions implement {manifest.ref}.")
    return list(handlers.values())


def _compute_source_digest(handler: Handler) -> str:
    if not handler.runtime_options.isolation:
        return ""
    return compute_digest(Path(inspect.getfile(inspect.unwrap(handler.function))).read_bytes())


def _build_pre_release(manifest: Manifest, tag: str) -> Manifest:
    release = re.split("[-+]", manifest.version)[0]
    return msgspec.structs.replace(manifest, version=f"{release}{DEVELOPMENT_MARKER}{tag}")


def _load_module(module: str) -> ModuleType:
    try:
        with redirect_stdout(sys.stderr):  # Standard output may contain a command's JSON.
            if module.endswith(".py"):
                return _load_file(Path(module).resolve())
            if "" not in sys.path:
                sys.path.append("")
            return importlib.import_module(module)
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        module_frames = [frame for frame in frames if frame.name == "<module>"]
        location = (
            f" ({module_frames[-1].filename}:{module_frames[-1].lineno})" if module_frames else ""
        )
        raise _build_module_error(
            f"Cannot import {module}: {type(error).__name__}: {error}{location}"
        ) from error


def _load_file(path: Path) -> ModuleType:
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))
    # A file may share its name with another module, such as `calendar.py` or a second `skills.py`.
    default_spec = path.stem.isidentifier() and importlib.util.find_spec(path.stem)
    if default_spec and default_spec.origin == str(path):
        return importlib.import_module(path.stem)
    name = f"skills_{compute_digest(bytes(path))[:8]}"
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, path)
        assert spec is not None
        assert spec.loader is not None
        sys.modules[name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[name])
    return sys.modules[name]


def _build_module_error(message: str) -> SkillwayError:
    return SkillwayError(Code.INVALID_MANIFEST, message, "Correct the module and try again.")
