"""`clearhead replay`."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from clearhead import settings
from clearhead.cli.common import (
    BudgetOption,
    HtmlOption,
    JsonOption,
    StoreOption,
    SummariserOption,
    UserResultsOption,
    command_line,
    complain,
    opened_store,
    option,
    say,
    say_json,
    store_path,
)
from clearhead.cli.ui import check_target
from clearhead.errors import BudgetError, RequestError, TranscriptError
from clearhead.journal.sqlite_database import IN_MEMORY
from clearhead.journal.store import Store
from clearhead.prompts import counted
from clearhead.text import clipped

if TYPE_CHECKING:
    from clearhead.replay.run import Outcome


def replay(
    files: Annotated[list[Path], typer.Argument(metavar="FILE", help="Agents' logs, or requests as JSON.")],
    budget: BudgetOption = None,
    summariser: SummariserOption = None,
    model: Annotated[str | None, option("NAME", "Count and price as this model.")] = None,
    session: Annotated[str | None, option("ID", "The session in opencode's database. Default: the newest.")] = None,
    user_results: UserResultsOption = False,
    misses: Annotated[bool, typer.Option("--misses", help="List what a call quoted that was out of view.")] = False,
    html: HtmlOption = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Run recorded conversations through Clearhead, and compare with sending everything. No key is needed."""
    from clearhead import transcripts
    from clearhead.replay import run

    user_results = settings.load(budget=budget, summariser=summariser, user_results=user_results or None).user_results
    check_target(html, *files, Path(store_path(store)))
    chosen = {"budget": budget, "summariser": summariser, "user_results": user_results}
    reports, names = [], []
    with opened_store(store) as opened:
        for file in files:
            try:
                transcript, name = transcripts.read(file, session), _free_name(file, opened)
                with _progress(transcript.steps) as advance:
                    outcome = run.replay(transcript, name, model, chosen | {"store": opened}, advance)
            except (TranscriptError, RequestError, BudgetError) as error:
                complain("error", f"{file}: {error}")
                continue
            names.append(name)
            for warning in outcome.warnings:
                complain("warning", f"{file}: {warning}")
            if as_json:
                reports.append(_report(file, outcome, misses))
            else:
                say("\n".join(_summary(file, outcome, misses, store)))
        if html and names:
            from clearhead.inspector.document import export

            export(opened, names, html)
    if as_json:
        say_json(reports)
    elif html and names:
        say(f"Open the page: {html}")
    raise typer.Exit(len(names) < len(files))


def _free_name(file: Path, store: Store) -> str:
    """Return a name that the store has not used, so that no earlier decision is carried into a replay."""
    stem = re.sub(r"[^\w-]+", "-", file.name.lstrip(".").partition(".")[0]).strip("-") or "replay"
    names = (stem if number == 1 else f"{stem}.{number}" for number in itertools.count(1))
    return next(name for name in names if store.newest(name) is None)


@contextlib.contextmanager
def _progress(steps: int) -> Iterator[Callable[[], None]]:
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress

    console = Console(stderr=True)
    columns = ("Replaying", BarColumn(), MofNCompleteColumn(), "steps")
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as progress:
        task = progress.add_task("", total=steps)
        yield lambda: progress.advance(task)


def _report(file: Path, outcome: Outcome, misses: bool) -> dict[str, object]:
    risk = outcome.risk
    figures: dict[str, object] = {
        "steps": risk.steps,
        "steps_in_view": risk.steps_served,
        "quotes": risk.quotes,
        "quotes_in_view": risk.quotes - len(risk.misses),
    }
    if misses:
        figures["misses"] = [miss._asdict() for miss in risk.misses]
    fields = {field.name: getattr(outcome, field.name) for field in dataclasses.fields(outcome)}
    totals = {"clearhead": outcome.clearhead._asdict(), "everything": outcome.everything._asdict()}
    return {"file": str(file), **fields, **totals, "risk": figures}


def _summary(file: Path, outcome: Outcome, misses: bool, store: str | None) -> Iterator[str]:
    ours, theirs, risk = outcome.clearhead, outcome.everything, outcome.risk
    steps = counted(outcome.steps, "step")
    yield f"{file.name}: {outcome.format}, {outcome.model}, {steps}, budget {outcome.budget:,} tokens\n"
    digits = 2 if theirs.dollars >= 1 else 4
    rows = [
        ("", "Clearhead", "Everything"),
        ("Peak context", f"{ours.peak_tokens:,}", f"{theirs.peak_tokens:,}"),
        ("Mean context", f"{ours.mean_tokens:,}", f"{theirs.mean_tokens:,}"),
        ("Cache hits", f"{ours.cache_hits:.0%}", f"{theirs.cache_hits:.0%}"),
        ("Compactions", str(len(outcome.compactions)), "0"),
        ("Shortened results", str(outcome.shortened), "0"),
        ("Bill", f"${ours.dollars:,.{digits}f}", f"${theirs.dollars:,.{digits}f}"),
    ]
    yield from (f"  {name:<18}{first:>11}{second:>12}" for name, first, second in rows)
    saving = 1 - ours.dollars / theirs.dollars if theirs.dollars else 0
    change = f"{abs(saving):.0%} {'lower' if saving > 0 else 'higher'}" if abs(saving) >= 0.005 else "the same"
    yield f"\nThe bill is {change}, with lost cache hits and the replies counted, and no recalls."
    if risk.steps:
        in_view = risk.quotes - len(risk.misses)
        yield (
            f"Risk: what the next call quoted was all in view at {risk.steps_served:,} of the {risk.steps:,} steps "
            f"that quoted anything ({risk.steps_served / risk.steps:.1%}).\n"
            f"That is {in_view:,} of {risk.quotes:,} names and lines."
            + (" --misses lists the others." if risk.misses and not misses else "")
        )
    else:
        yield "Risk: not measured, since no call quoted an earlier name or line."
    if misses:
        yield from (f"  step {miss.step}: {clipped(miss.text, 100)}" for miss in risk.misses)
    yield from outcome.notes
    if store_path(store) != IN_MEMORY:
        step = ["--step", str(outcome.compactions[0])] if outcome.compactions else []
        yield f"See a packet: {command_line('show', outcome.conversation, *step, store=store)}"
    yield ""
