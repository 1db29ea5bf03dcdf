"""The `eval` command."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import msgspec
from click.exceptions import Exit

from skillway.errors import Code, SkillwayError, format_suggestion, join_problems
from skillway.json_numbers import encode_exact
from skillway_cli import output
from skillway_cli.options import Config, Json, KeywordsOnly
from skillway_cli.parameters import Argument, Option

if TYPE_CHECKING:
    from router_svc.catalog.snapshot import Catalog
    from router_svc.evaluation.predictions import Prediction
    from skillway.manifest.cases import Case

MaxPercent = Annotated[float, Option(help="Exit 1 above this percentage.")]


def evaluate_routing(
    skills: Annotated[str, Argument(help="A manifest file, a directory of them, or a module.")],
    cases: Annotated[Path, Argument(help='Cases such as {"text": ..., "skill": ...}.')],
    predictions: Annotated[Path | None, Option(help="A file for one JSON line per case.")] = None,
    plot: Annotated[Path | None, Option(help="An .svg, .png or .pdf file for the curves.")] = None,
    min_top_1: Annotated[float, Option(help="Exit 1 below this percentage.")] = 0,
    max_wrong: MaxPercent = 100,
    max_harm: MaxPercent = 100,
    max_incorrect: MaxPercent = 100,
    config: Config = None,
    keywords_only: KeywordsOnly = False,
    json: Json = False,
) -> None:
    """Route labeled sentences without a server, and report the metrics."""
    import asyncio

    from router_svc.catalog.snapshot import Catalog
    from router_svc.evaluation.metrics import compute_metrics
    from router_svc.evaluation.predictions import build_candidate_catalog
    from skillway.clients.settings import write_private_file
    from skillway_cli import plots
    from skillway_cli.manifest_loader import load_sources

    lint_result = load_sources([skills])
    labeled_cases = _read_cases(
        cases, {manifest.skill_name for manifest in lint_result.get_valid_manifests()}
    )
    if plot:
        plots.validate_plot_file(plot)
    catalog = build_candidate_catalog(Catalog(), lint_result.manifests, lint_result.routes)
    case_predictions = asyncio.run(_predict_cases(catalog, labeled_cases, config, keywords_only))
    report = compute_metrics(list(zip(labeled_cases, case_predictions, strict=True)), catalog)
    if predictions:
        write_private_file(
            predictions, msgspec.json.Encoder(enc_hook=encode_exact).encode_lines(case_predictions)
        )
    if plot:
        write_private_file(plot, plots.render_plot(report, plot))
    if json:
        output.print_json(report)
    else:
        _print_report(report, plots.format_bar_chart(report))
    exceeds_error_limit = report["wrong"] > max_wrong or report["harm"] > max_harm
    exceeds_error_limit |= (report["incorrect"] or 0) > max_incorrect
    raise Exit(1 if exceeds_error_limit or (report["top_1"] or 0) < min_top_1 else 0)


def _read_cases(file: Path, skill_names: set[str]) -> list[Case]:
    from skillway import validation
    from skillway.manifest import loader
    from skillway.manifest.cases import Case

    cases = []
    errors = []
    for document in loader.load_documents(file):
        try:
            case = validation.convert_to_struct(document.value, Case)
        except validation.FieldValidationError as error:
            errors.append(f"{document.format_location()}: {join_problems(error.problems)}")
        else:
            cases.append(case)
            if case.skill not in (None, *skill_names):
                hint = format_suggestion(case.skill or "", skill_names)
                errors.append(f"{document.format_location()}: no skill is named {case.skill}{hint}")
    if errors or not (cases and skill_names):
        message = join_problems(errors, "\n") or (
            "The source contains no skills." if cases else f"{file} contains no cases."
        )
        raise SkillwayError(Code.INVALID_REQUEST, message, "Correct the files.")
    return cases


async def _predict_cases(
    catalog: Catalog, cases: list[Case], config_file: Path | None, keywords_only: bool
) -> list[Prediction]:
    from router_svc import config
    from router_svc.evaluation.predictions import predict_cases
    from router_svc.routing.arguments.models import ArgumentModels
    from router_svc.routing.embeddings import open_search

    settings = config.load_config(config_file)
    async with open_search(settings, keywords_only=keywords_only) as search:
        return await predict_cases(catalog, cases, search, ArgumentModels(search.vectors), settings)


def _print_report(report: dict[str, Any], bar_chart: str) -> None:
    output.print_table(
        (name, value) for name, value in report.items() if isinstance(value, int | float)
    )
    output.print_text(f"\n{bar_chart}\n")
    confusion_rows = [row | {"meant": row["meant"] or "(none)"} for row in report["confused"]]
    output.print_records(confusion_rows, "meant got count")
