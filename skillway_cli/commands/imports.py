"""The commands `import openapi`, `import functions` and `import mcp`."""

import re
import sys
from dataclasses import dataclass
from operator import itemgetter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from click import BadParameter
from click.exceptions import Exit

from skillway.manifest.model import MAX_TIMEOUT_MS
from skillway_cli import output, summaries
from skillway_cli.options import Json, parse_duration_seconds
from skillway_cli.parameters import Argument, Option

if TYPE_CHECKING:
    from skillway_cli.importers.manifest_writer import Listing, Report

MAX_SKIPPED_LINES = 30
RECURSION_LIMIT = 10_000
"""Schema conversion recurses through `$ref`s, and large documents chain hundreds of them."""

Source = Annotated[str, Argument(metavar="FILE_OR_URL")]
Patterns = list[str] | None
# SKILLWAY_TOKEN may hold an MCP server's token, which must not reach a document's host.
DocumentToken = Annotated[
    str | None,
    Option(envvar="SKILLWAY_DOCUMENT_TOKEN", help="A bearer token, for fetching the URL only."),
]


@dataclass(frozen=True)
class ImportOptions:
    output_directory: Annotated[
        Path, Option("--out", envvar="SKILLWAY_OUT", help="The directory for the manifests.")
    ]
    base_url: Annotated[str | None, Option(help="The base URL that routers call.")] = None
    upstream: Annotated[
        str | None,
        Option(help="Or an upstream name in the router's configuration, which may add a token."),
    ] = None
    prefix: Annotated[str, Option(help="A prefix for skill names, such as `billing`.")] = ""
    timeout: Annotated[
        str | None, Option(metavar="DURATION", help="The timeout of each skill's calls: 30s, 2m.")
    ] = None
    timeout_ms: Annotated[
        int | None, Option(min=1, max=MAX_TIMEOUT_MS, help="Or that timeout in milliseconds.")
    ] = None

    def __post_init__(self) -> None:
        if self.base_url and not re.fullmatch(r"https?://[^/?#@\s]+(/[^?#\s]*)?", self.base_url):
            raise BadParameter("use the format http://host:port/path", param_hint="--base-url")
        if not re.fullmatch(r"(\w[\w.-]{0,39})?", self.prefix, re.ASCII):
            raise BadParameter("use up to 40 letters, digits, _, - and .", param_hint="--prefix")
        self.parse_timeout_ms()  # Reject an invalid value before the source is fetched.

    def parse_timeout_ms(self) -> int | None:
        if self.timeout is None:
            return self.timeout_ms
        if self.timeout_ms:
            raise BadParameter("specify --timeout or --timeout-ms, not both")
        match = re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]+)?)(ms|s)?", self.timeout)
        if match:
            timeout_ms = round(float(match[1]) * (1 if match[2] == "ms" else 1000))
        else:
            timeout_ms = parse_duration_seconds(self.timeout, "--timeout") * 1000
        if not 1 <= timeout_ms <= MAX_TIMEOUT_MS:
            message = f"{self.timeout} is not between 1ms and {MAX_TIMEOUT_MS // 1000}s"
            raise BadParameter(message, param_hint="--timeout")
        return timeout_ms

    def add_upstream(self, listing: Listing, base_url: str, *, has_token: bool = False) -> None:
        """Add the configuration of --upstream to `listing`, if that option is set."""
        from skillway_cli.importers.upstreams import build_upstream, build_variable_stem

        if self.upstream:
            variable = f"{build_variable_stem(self.upstream)}_SECRET"
            credentials = [{"type": "bearer", "secretEnv": variable}] if has_token else []
            listing.upstreams[self.upstream] = build_upstream(base_url, credentials)

    def write_and_report(self, listing: Listing) -> None:
        from skillway_cli.importers.manifest_writer import write_manifests

        report = write_manifests(
            listing, self.output_directory, self.prefix, self.parse_timeout_ms()
        )
        has_skills = bool(report.added or report.changed or report.unchanged)
        if output.is_json_mode:
            output.print_json(report)
        else:
            lines = _format_changes(report)
            lines += _format_skipped(report.skipped)
            categories = ("added", "changed", "unchanged", "removed", "skipped")
            lines.append(
                ", ".join(f"{len(getattr(report, category))} {category}" for category in categories)
            )
            if has_skills:
                lines.append(
                    f"Review the files, then: skillway push {self.output_directory} --activate"
                )
            output.print_text("\n".join(lines))
        for note in report.notes:
            output.print_text(note, to_stderr=True)
        raise Exit(0 if has_skills else 1)


def import_openapi(
    source: Source,
    options: ImportOptions,
    tag: Annotated[Patterns, Option(help="Only this tag. Repeat for more; * matches all.")] = None,
    path: Annotated[Patterns, Option(help="Or this path, such as '/pets/*'.")] = None,
    operation: Annotated[Patterns, Option(help="Or this operationId.")] = None,
    token: DocumentToken = None,
    json: Json = False,
) -> None:
    """Write a manifest for each operation of a Swagger 2.0 or OpenAPI 3.0 to 3.2 document."""
    from skillway_cli.importers.loader import Loader
    from skillway_cli.importers.openapi import Selection, read_document

    selection = Selection(tag or (), path or (), operation or ())
    sys.setrecursionlimit(RECURSION_LIMIT)
    loader = Loader(source, _parse_token(token))
    document, *other_documents = loader.get_root_items() or [None]
    listing = read_document(document, selection, options.base_url, options.upstream, loader=loader)
    for document_number in range(2, len(other_documents) + 2):
        listing.skipped[f"document {document_number}"] = (
            "only the first document of a file is imported"
        )
    options.write_and_report(listing)


def import_functions(
    source: Source, options: ImportOptions, token: DocumentToken = None, json: Json = False
) -> None:
    """Write a manifest for each OpenAI-style function definition."""
    from skillway_cli.importers.functions import read_functions
    from skillway_cli.importers.loader import Loader

    loader = Loader(source, _parse_token(token))
    listing = read_functions(loader.get_root_items(), options.base_url, options.upstream)
    if options.base_url:
        options.add_upstream(listing, options.base_url)
    options.write_and_report(listing)


def import_mcp(
    options: ImportOptions,
    url: Annotated[str | None, Argument(help="A Streamable HTTP server.")] = None,
    command: Annotated[str | None, Option(help="Or the command of a stdio server.")] = None,
    token: Annotated[str | None, Option(help="A bearer token, for the listing only.")] = None,
    json: Json = False,
) -> None:
    """Write a manifest for each tool of an MCP server."""
    import asyncio

    from skillway_cli.importers.mcp import read_tools_from_command, read_tools_from_url
    from skillway_cli.importers.upstreams import resolve_server_url

    if bool(url) == bool(command):
        raise BadParameter("specify either a URL or --command")
    listing_coroutine = (
        read_tools_from_url(url, _parse_token(token), options.base_url, options.upstream)
        if url
        else read_tools_from_command(command or "")
    )
    listing = asyncio.run(listing_coroutine)
    if url:
        origin = resolve_server_url("/", options.base_url or url)
        options.add_upstream(listing, origin, has_token=bool(token))
    options.write_and_report(listing)


def _parse_token(token: str | None) -> str:
    """Return `token` without its scheme. The HTTP client's error for a bad one would quote it."""
    token = (token or "").strip().removeprefix("Bearer ")
    if not (token.isascii() and token.isprintable()):
        raise BadParameter("use one line of printable ASCII", param_hint="--token")
    return token


def _format_changes(report: Report) -> list[str]:
    """Return a line for each changed or removed skill, or a summary by verdict of a long list."""
    changes = [
        (f"changed: {name}, {change}", change.rpartition(" ")[2])
        for name, change in report.changed.items()
    ]
    changes += ((f"removed from the source: {name}", "removed") for name in report.removed)
    lines = summaries.summarize_items(
        changes, format_item=itemgetter(0), get_message=itemgetter(1), is_verbose=False
    )
    return [*lines, "--json lists every change."] if len(lines) < len(changes) else lines


def _format_skipped(skipped: dict[str, str]) -> list[str]:
    """Return at most `MAX_SKIPPED_LINES` entries, preferring the first with each reason."""
    first_keys: dict[str, str] = {}
    for key, reason in skipped.items():
        first_keys.setdefault(reason, key)
    keys = list(dict.fromkeys([*first_keys.values(), *skipped]))
    lines = [f"skipped: {key}: {skipped[key]}" for key in keys[:MAX_SKIPPED_LINES]]
    if len(keys) > MAX_SKIPPED_LINES:
        lines.append(f"skipped: {len(keys) - MAX_SKIPPED_LINES} more (--json lists all)")
    return lines
