"""The commands `log`, `trace` and `wrong`."""

import time
from contextlib import suppress
from typing import Annotated

from click import BadParameter
from msgspec.structs import replace

from skillway.errors import SkillwayError
from skillway_cli import decision_format, output
from skillway_cli.log_filters import Filters, LogOptions
from skillway_cli.options import Json
from skillway_cli.parameters import Argument, Option
from skillway_common.clients import decision_log as log_client
from skillway_common.decisions import Decision, DecisionFilter

POLL_INTERVAL_SECONDS = 0.5
MAX_LOG_DELAY_SECONDS = 3.0
"""How long a decision may reach the log after a newer one, and still be shown by --follow."""
MAX_DECISIONS_PER_POLL = 5000


def show_log(
    options: LogOptions,
    filters: Filters,
    kind: Annotated[str | None, Option(help="call, route, search, job or other.")] = None,
    limit: Annotated[
        int, Option(min=1, max=100_000, help="The maximum number of decisions to show.")
    ] = 20,
    follow: Annotated[bool, Option("--follow", "-f", help="Stream new decisions.")] = False,
    suspect: Annotated[
        bool, Option("--suspect", help="Only likely misroutes; by default those of the last day.")
    ] = False,
    json: Json = False,
) -> None:
    """Show the newest decisions, oldest first."""
    if suspect and (follow or filters.error or kind not in (None, "route")):
        raise BadParameter("--suspect cannot be combined with --follow, --error or --kind")
    selection = filters.build_selection(kind=kind)
    if follow:
        with suppress(KeyboardInterrupt):
            options.run_with_router(lambda client: _follow_log(client, selection, limit))
        return
    page = options.run_with_router(
        lambda client: log_client.fetch_newest(client, selection, limit, suspects=suspect)
    )
    # The log is ordered by end time, so sort by start time.
    page.decisions.sort(key=lambda decision: -decision.started_at)
    if json:
        output.print_json(
            {"suspects": page.suspects[::-1]} if suspect else {"decisions": page.decisions[::-1]}
        )
    elif page.decisions or page.suspects:
        lines = [decision_format.format_line(decision) for decision in page.decisions]
        lines += (
            f"{decision_format.format_line(entry.decision)}\n{'':21}{', '.join(entry.signals)}"
            for entry in page.suspects
        )
        output.print_text("\n".join([decision_format.TABLE_HEADER, *reversed(lines)]))
    else:
        output.print_text("No likely misroutes." if suspect else "No decisions.")
    if suspect and page.next_cursor:
        output.print_text(
            "There may be earlier misroutes. Increase --limit to see them.", to_stderr=True
        )


async def _follow_log(
    client: log_client.RouterClient, selection: DecisionFilter, limit: int
) -> None:
    """Print the newest `limit` decisions, then poll for new ones. Each decision is one line."""
    import asyncio

    def print_decisions(decisions: list[Decision]) -> None:
        for decision in reversed(decisions):
            if output.is_json_mode:
                output.print_json(decision)
            else:
                output.print_text(decision_format.format_line(decision))

    initial_decisions = (await log_client.fetch_newest(client, selection, limit)).decisions
    if not output.is_json_mode:
        output.print_text(decision_format.TABLE_HEADER)
    print_decisions(initial_decisions)
    timestamps_by_id = {decision.id: decision.position / 1e6 for decision in initial_decisions}
    is_disconnected = False
    # If `limit` was reached, older decisions were omitted on purpose and must not be printed later.
    since = (
        min(timestamps_by_id.values()) if len(initial_decisions) == limit else selection.since or 0
    )
    while not (selection.until and time.time() > selection.until + MAX_LOG_DELAY_SECONDS):
        await asyncio.sleep(POLL_INTERVAL_SECONDS)
        latest_timestamp = max(timestamps_by_id.values(), default=0)
        since = max(since, latest_timestamp - MAX_LOG_DELAY_SECONDS)
        try:
            page = await log_client.fetch_newest(
                client, replace(selection, since=since), MAX_DECISIONS_PER_POLL
            )
        except SkillwayError as error:
            if not error.retryable:
                raise
            if not is_disconnected:
                output.print_text(f"{error.message} Retrying.", to_stderr=True)
            is_disconnected = True
            continue
        if page.next_cursor and page.decisions[-1].position / 1e6 > latest_timestamp:
            output.print_text(
                f"More than {MAX_DECISIONS_PER_POLL} decisions arrived in one poll, so some are "
                "omitted. Add a filter.",
                to_stderr=True,
            )
        print_decisions(
            [decision for decision in page.decisions if decision.id not in timestamps_by_id]
        )
        if page.decisions:
            timestamps_by_id = {decision.id: decision.position / 1e6 for decision in page.decisions}
        is_disconnected = False


def show_trace(
    identifier: Annotated[
        str, Argument(metavar="ID", help="A decision, trace or conversation ID.")
    ],
    options: LogOptions,
    client: Annotated[str | None, Option(help="Filter by API key or client.")] = None,
    subject: Annotated[str | None, Option(help="Filter by user.")] = None,
    json: Json = False,
) -> None:
    """Explain how a request was routed, or show a conversation's calls in order."""
    selection = DecisionFilter(client=client, subject=subject)
    page = options.run_with_router(
        lambda router: log_client.fetch_timeline(router, identifier, selection)
    )
    steps = log_client.flatten_call_tree(page.decisions)
    if json:
        output.print_json({"decisions": [step.decision for step in steps]})
    else:
        has_single_root = sum(not step.depth for step in steps) == 1
        if has_single_root:
            output.print_text(decision_format.format_details(steps[0].decision))
        if len(steps) > 1:
            lines = [
                decision_format.TABLE_HEADER,
                *(decision_format.format_line(*step) for step in steps),
            ]
            output.print_text("\n" * has_single_root + "\n".join(lines))
    if page.next_cursor:
        output.print_text(
            f"Showing the latest {len(steps)} decisions. `skillway log` shows more.", to_stderr=True
        )


def mark_wrong(
    identifier: Annotated[str, Argument(metavar="ID", help="A routing decision or trace ID.")],
    options: LogOptions,
    skill: Annotated[str | None, Argument(help="The expected skill.")] = None,
    none: Annotated[bool, Option("--none", help="No skill should match.")] = False,
    undo: Annotated[bool, Option("--undo", help="Remove the regression case.")] = False,
    json: Json = False,
) -> None:
    """Mark a decision wrong, which makes its sentence a regression case."""
    if bool(skill) + none + undo != 1:
        raise BadParameter("specify a skill, --none or --undo")
    request = options.run_with_router(
        lambda client: log_client.build_mark_wrong_request(client, identifier, skill, undo=undo)
    )
    output.print_receipt(options.send_request(request).receipt)
