"""`clearhead report`."""

from __future__ import annotations

import re
import time
from datetime import datetime
from pathlib import Path
from typing import Annotated

import typer

from clearhead import settings
from clearhead.cli.common import (
    JsonOption,
    StoreOption,
    UserResultsOption,
    complain,
    existing_store,
    option,
    progress_bar,
    say,
    say_json,
    store_path,
)
from clearhead.cli.ui import check_target
from clearhead.errors import ClearheadError, StoreError

_SECONDS = {"h": 3_600, "d": 86_400, "w": 604_800}
_TRY_LOGS = "For what Clearhead would save your coding agents, try clearhead report --logs."


def report(
    paths: Annotated[list[Path] | None, typer.Argument(metavar="[PATH]...", help="Logs, or folders of them.")] = None,
    logs: Annotated[
        bool, typer.Option("--logs", help="Without a PATH: find the agents' logs on this machine.")
    ] = False,
    budget: Annotated[
        list[int] | None, option("TOKENS", "For logs; may be repeated. [default: 16000, 32000 and the default]")
    ] = None,
    model: Annotated[str | None, option("NAME", "For logs: count and price as this model.")] = None,
    user_results: UserResultsOption = False,
    since: Annotated[str | None, option("WHEN", "A date such as 2026-03-01, or an age such as 12h, 7d or 4w.")] = None,
    jobs: Annotated[int | None, option("N", "Processes to use. [default: one a core]", min=1)] = None,
    html: Annotated[Path | None, option("FILE", "Also write the report as a page.")] = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Add up the saving, the risk and the signs of harm: in a store, or in agents' logs, which it replays."""
    from clearhead.inspector.document import write_private
    from clearhead.report import holdout, replayed, sections, stored, workers
    from clearhead.transcripts import logs as finding

    start, processes, period = _start(since), jobs or workers.cores(), f" since {since}" if since else ""
    if logs or paths:
        if store:
            raise typer.BadParameter("give logs or --store, not both: replays are never added to live runs")
        found, skipped = finding.find(paths or finding.local(), start)
        check_target(html, *(log.path for log in found))
        budgets = list(dict.fromkeys(budget)) if budget else replayed.BUDGETS
        for each in budgets:  # a bad setting is one error, and not one for each log
            settings.load(budget=each)
        options = replayed.Options(budgets, start, model, user_results or None)
        with progress_bar("Replaying") as progress:
            parts = replayed.sections(found, skipped, options, processes, progress)
        where = "there" if paths else f"where the agents keep them ({finding.places()}). Name files or folders"
        nothing = f"found no logs with steps{period} {where}"
    else:
        if budget or model or user_results:
            raise typer.BadParameter("--budget, --model and --user-results are for logs: add --logs, or name some")
        check_target(html, Path(location := store_path(store)))
        try:
            opening = existing_store(store)
        except StoreError as error:
            raise StoreError(f"{error} {_TRY_LOGS}") from None
        with opening as opened, progress_bar("Reading") as progress:
            parts = holdout.sections(opened, start) + stored.sections(opened, location, start, processes, progress)
        nothing = f"the store has no steps{period}. {_TRY_LOGS}"

    if all(each.key == "skipped" for each in parts):
        for line in (line for each in parts for line in each.notes):
            complain("skipped", line)
        raise ClearheadError("everything was skipped" if parts else nothing)
    if as_json:
        say_json(sections.as_json(parts))
    else:
        say(sections.as_text(parts))
    if html:
        write_private(
            html,
            sections.as_html(parts, f"Made on {time.strftime('%Y-%m-%d')}, of the steps{period or ' of all dates'}."),
        )
        complain("the page", str(html))


def _start(since: str | None) -> float:
    """Return the time that `--since` names. A date without a zone is in local time."""
    if age := re.fullmatch(r"(\d{1,6})([hdw])", since or ""):
        return time.time() - int(age[1]) * _SECONDS[age[2]]
    try:
        return datetime.fromisoformat(since).timestamp() if since else 0
    except (ValueError, OverflowError):
        raise typer.BadParameter("--since takes a date such as 2026-03-01, or an age such as 12h, 7d or 4w") from None
