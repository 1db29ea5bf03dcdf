"""Plots coverage and wrong dispatches against the threshold, as text or as an image."""

import importlib.util
import io
from pathlib import Path
from typing import Any

from skillway.errors import Code, SkillwayError

BAR_WIDTH_CHARACTERS = 25
PLOT_SUFFIXES = (".svg", ".png", ".pdf")
_LABELS = {"coverage": "In-scope cases accepted", "wrong": "All cases routed to a wrong skill"}


def format_bar_chart(report: dict[str, Any]) -> str:
    def format_bar(percent: float | None) -> str:
        return f"{percent or 0:5.1f} {'#' * round(BAR_WIDTH_CHARACTERS * (percent or 0) / 100)}"

    column_width = BAR_WIDTH_CHARACTERS + 8
    lines = [
        f"{point['threshold']:<11}{format_bar(point['coverage']):{column_width}}{format_bar(point['wrong'])}".rstrip()
        for point in report["curve"][::2]
    ]
    return "\n".join([f"{'THRESHOLD':11}{'COVERAGE %':{column_width}}WRONG %", *lines])


def validate_plot_file(file: Path) -> None:
    """Raise if no plot can be rendered for `file`.

    Call this before the evaluation, which may take minutes.
    """
    if file.suffix.lower() not in PLOT_SUFFIXES:
        message = f"--plot must end in one of {', '.join(PLOT_SUFFIXES)}."
        raise SkillwayError(Code.INVALID_SETTING, message, "Use another file extension.")
    if not importlib.util.find_spec("matplotlib"):
        raise SkillwayError(
            Code.INVALID_SETTING, "--plot requires matplotlib.", "Run `pip install matplotlib`."
        )


def render_plot(report: dict[str, Any], file: Path) -> bytes:
    from matplotlib.figure import Figure

    figure = Figure(layout="constrained")
    axes = figure.subplots()
    curve = report["curve"]
    for name, label in _LABELS.items():
        axes.plot(
            [point["threshold"] for point in curve], [point[name] for point in curve], label=label
        )
    suggested_threshold = report["suggested_threshold"]
    if suggested_threshold is not None:
        axes.axvline(
            suggested_threshold,
            color="grey",
            linestyle=":",
            label=f"Suggested: {suggested_threshold}",
        )
    axes.set(xlabel="Confidence threshold", ylabel="%", xlim=(0, 1), ylim=(0, 101))
    axes.grid(alpha=0.3)
    axes.legend()
    buffer = io.BytesIO()
    figure.savefig(buffer, format=file.suffix[1:].lower())
    return buffer.getvalue()
