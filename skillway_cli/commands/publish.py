"""The commands `lint`, `diff` and `push`."""

from typing import TYPE_CHECKING, Annotated

import msgspec
from click import BadParameter
from click.exceptions import Exit

from skillway.errors import MAX_PROBLEMS, Code, SkillwayError
from skillway_cli import output, summaries
from skillway_cli.options import Development, Json, RegistryOptions
from skillway_cli.parameters import Argument, Option
from skillway_cli.regressions import CaseOptions

if TYPE_CHECKING:
    from skillway_cli.manifest_loader import LintResult

Paths = Annotated[list[str], Argument(help="Manifest files or directories, or Python modules.")]
Verbose = Annotated[bool, Option("--verbose", help="List every item of a long report.")]


def lint_sources(
    paths: Paths,
    strict: Annotated[bool, Option("--strict", help="Also fail on warnings.")] = False,
    verbose: Verbose = False,
    json: Json = False,
) -> None:
    """Report errors and warnings in manifests, without a server."""
    lint_result = _load_with_progress(paths)
    errors = lint_result.errors
    advice = lint_result.find_advice()
    if json:
        output.print_json(
            {
                "valid": list(lint_result.documents),
                "errors": errors,
                "advice": list(map(str, advice)),
            }
        )
    else:
        advice_lines = summaries.summarize_items(
            advice,
            format_item=str,
            get_message=lambda item: item.problem.message,
            is_verbose=verbose,
        )
        error_lines = summaries.summarize_lines(errors, is_verbose=verbose)
        lines = [f"advice: {line}" for line in advice_lines]
        lines += [f"error: {line}" for line in error_lines]
        if len(lines) < len(advice) + len(errors):
            lines.append(f"Advice: {len(advice)}. {summaries.VERBOSE_HINT}")
        lines.append(f"Valid manifests: {len(lint_result.manifests)}. Errors: {len(errors)}.")
        output.print_text("\n".join(lines))
    raise Exit(1 if errors or (strict and advice) else 0)


def diff_manifests(
    old_source: Annotated[str, Argument(metavar="OLD", help="A file or module with one manifest.")],
    new_source: Annotated[
        str, Argument(metavar="NEW", help="A file or module with the next version.")
    ],
    check: Annotated[
        bool, Option("--check", help="Exit 1 if the verdict is breaking or undecided.")
    ] = False,
    json: Json = False,
) -> None:
    """Check whether a new version could break existing callers, without a server."""
    from registry_svc.admission import compatibility
    from skillway_cli.manifest_loader import load_sources

    manifests = []
    for source in (old_source, new_source):
        source_manifests = load_sources([source]).get_valid_manifests()
        if len(source_manifests) != 1:
            message = f"{source} has {len(source_manifests)} manifests."
            raise SkillwayError(Code.INVALID_REQUEST, message, "Specify a file with one manifest.")
        manifests += source_manifests
    findings = compatibility.compare_manifests(*manifests)
    verdict = compatibility.get_overall_verdict(findings)
    if json:
        output.print_json({"verdict": verdict, "findings": findings})
    else:
        output.print_text("\n".join([*map(str, findings), f"Verdict: {verdict}"]))
    raise Exit(1 if check and verdict in compatibility.BLOCKING_VERDICTS else 0)


def push_sources(
    paths: Paths,
    options: RegistryOptions,
    cases: CaseOptions,
    activate: Annotated[
        bool,
        Option(
            "--activate",
            help="Send all traffic to the new version, and drain the previous version.",
        ),
    ] = False,
    canary: Annotated[
        int | None,
        Option(
            min=0,
            max=100,
            metavar="PERCENT",
            help="Send this percentage of callers to the new version.",
        ),
    ] = None,
    prune: Annotated[
        str | None,
        Option(metavar="PREFIX", help="Disable skills under PREFIX that the push omits."),
    ] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Show what would change.")] = False,
    verbose: Verbose = False,
    development: Development = None,
    json: Json = False,
) -> None:
    """Publish manifests (as drafts by default), routes and cases. Or restore an export."""
    from skillway.manifest.routes import ROUTES_KEY

    if activate and canary is not None:
        raise BadParameter("specify --activate or --canary, not both")
    lint_result = _load_with_progress(paths, development)
    if len(lint_result.errors) > MAX_PROBLEMS:
        _print_errors(lint_result.errors, is_verbose=verbose)
        raise Exit(1)
    encoded_manifests = lint_result.encode_manifests()
    encoded_cases = list(map(msgspec.json.encode, lint_result.cases))
    if not development:
        cases.check_push(options, lint_result, activate or canary is not None, prune)
    request_fields = {
        "routes_json": [msgspec.json.encode({ROUTES_KEY: lint_result.routes})]
        if lint_result.routes
        else [],
        "activate": activate,
        "canary_percent": canary,
        "prune_prefix": prune,
        "dry_run": dry_run,
        "development": bool(development),
    }
    if len(encoded_manifests) > summaries.MAX_DETAIL_LINES:
        output.print_text(f"Sending {len(encoded_manifests)} manifests.", to_stderr=True)
    receipt = options.run_with_registry(
        lambda registry: registry.push(
            encoded_manifests, lint_result.state_documents, encoded_cases, **request_fields
        )
    )
    try:
        output.print_receipt(receipt, is_verbose=verbose)
    finally:  # The receipt may set an exit status.
        if dry_run:
            output.print_text("This was a dry run: nothing was changed.", to_stderr=True)


def _load_with_progress(paths: list[str], development: str | None = None) -> LintResult:
    from skillway_cli.manifest_loader import load_sources

    return load_sources(paths, development, summaries.ReadProgress().report_progress)


def _print_errors(errors: list[str], *, is_verbose: bool) -> None:
    """Print more lint `errors` than the message of a `SkillwayError` would include."""
    lines = summaries.summarize_lines(errors, is_verbose=is_verbose)
    hint = f" {summaries.VERBOSE_HINT}" if len(lines) < len(errors) else ""
    next_step = f"Errors: {len(errors)}. Nothing was changed.{hint}"
    error = SkillwayError(Code.INVALID_MANIFEST, "\n".join(lines), next_step)
    output.print_error(error, errors=errors)
