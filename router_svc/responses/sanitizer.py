"""Fences untrusted text, and any other text that resembles prompt injection."""

from typing import Any

from router_svc.responses import prompt_injection
from skillway.errors import Problem
from skillway.manifest.model import CONTENT_KEY
from skillway.manifest.paths import PathTree, get_subtree
from skillway.untrusted_text import escape_markers, fence_text

MAX_FLAGS = 10

type JsonPath = tuple[str | int, ...]

_BINARY_FIELDS = ("data", "blob")


def sanitize_value(
    value: Any,
    untrusted_paths: PathTree | None,
    flagged_paths: list[str],
    path: JsonPath = (),
    *,
    should_scan: bool = True,
) -> Any:
    """Return `value` with the text at `untrusted_paths` stripped of injections and fenced.

    Text at other paths is fenced intact if it resembles an injection. The path of any such text is
    appended to `flagged_paths`. A caller that found no injection in the JSON of `value` may clear
    `should_scan`: then only untrusted text that could disguise an injection is scanned again.
    """
    if untrusted_paths is None and not should_scan:
        return value
    if isinstance(value, str):
        # A string is also untrusted where the manifest expects an object with untrusted fields.
        if untrusted_paths is None:
            return _fence_if_flagged(value, flagged_paths, path)
        if should_scan or not (value.isascii() and value.isprintable()):
            value = _strip_injections(value, flagged_paths, path)
        return fence_text(value)
    if isinstance(value, list):
        return [
            sanitize_value(
                item, untrusted_paths, flagged_paths, (*path, index), should_scan=should_scan
            )
            for index, item in enumerate(value)
        ]
    if not isinstance(value, dict):
        return value
    if untrusted_paths and not should_scan and "*" not in untrusted_paths:
        return value | {
            key: sanitize_value(value[key], subtree, flagged_paths, (*path, key), should_scan=False)
            for key, subtree in untrusted_paths.items()
            if key in value
        }
    sanitized: dict[str, Any] = {}
    sanitize_key = _strip_injections if untrusted_paths == {} else _fence_if_flagged
    for key, item in value.items():
        sanitized_key = sanitize_key(key, flagged_paths, path)
        if sanitized_key in sanitized:
            sanitized_key += f" {len(sanitized)}"
        sanitized[sanitized_key] = sanitize_value(
            item,
            get_subtree(untrusted_paths, key),
            flagged_paths,
            # `flagged_paths` is not fenced, so it must not repeat a flagged key.
            (*path, key if key == sanitized_key else "*"),
            should_scan=should_scan,
        )
    return sanitized


def sanitize_content_blocks(blocks: list[Any], flagged_paths: list[str]) -> list[Any]:
    """Return MCP content `blocks` with their flagged text fenced. Base64 data is not scanned."""
    block_flags: list[str] = []

    def sanitize_block(block: dict[str, Any]) -> dict[str, Any]:
        sanitized: dict[str, Any] = {}
        for key, item in block.items():
            if key == "resource" and isinstance(item, dict):
                sanitized[key] = sanitize_block(item)
            elif key in _BINARY_FIELDS and isinstance(item, str) and " " not in item:
                sanitized[key] = item
            else:
                sanitized |= sanitize_value({key: item}, None, block_flags)
        return sanitized

    sanitized_blocks = list(map(sanitize_block, blocks))
    if block_flags:
        flagged_paths.append(CONTENT_KEY)
    return sanitized_blocks


def _fence_if_flagged(text: str, flagged_paths: list[str], path: JsonPath) -> str:
    if not prompt_injection.has_injection(text.encode()):
        return text
    _record_flag(flagged_paths, path)
    return fence_text(text)


def _strip_injections(text: str, flagged_paths: list[str], path: JsonPath) -> str:
    text, is_flagged = prompt_injection.strip_injections(escape_markers(text))
    if is_flagged:
        _record_flag(flagged_paths, path)
    return text


def _record_flag(flagged_paths: list[str], path: JsonPath) -> None:
    if len(flagged_paths) < MAX_FLAGS:
        flagged_paths.append(Problem(path, "").field or "result")
