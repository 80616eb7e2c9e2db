"""`clearhead replay`."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator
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
    progress_bar,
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

_ENDINGS = re.compile(r"(?:\.(?:jsonl?|traj|md|db|gz|zst|txt)){1,3}$", re.I)


def replay(
    files: Annotated[list[Path], typer.Argument(metavar="FILE", help="Agents' logs, or requests as JSON.")],
    budget: BudgetOption = None,
    summariser: SummariserOption = None,
    model: Annotated[str | None, option("NAME", "Count and price as this model.")] = None,
    session: Annotated[str | None, option("ID", "The session in opencode's database. Default: the newest.")] = None,
    user_results: UserResultsOption = False,
    misses: Annotated[bool, typer.Option("--misses", help="List what a reply used that was out of view.")] = False,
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
                with progress_bar("Replaying") as progress:
                    outcome = run.replay(transcript, name, model, chosen | {"store": opened}, progress, file.name)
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
    stem = re.sub(r"[^\w.-]+", "-", _ENDINGS.sub("", file.name)).strip("-.") or "replay"
    names = (stem if number == 1 else f"{stem}.{number}" for number in itertools.count(1))
    return next(name for name in names if store.newest(name) is None)


def _report(file: Path, outcome: Outcome, misses: bool) -> dict[str, object]:
    figures, steps = outcome.audit.totals().as_json(), outcome.audit.steps.values()
    if misses:
        figures["risk"]["misses"] = [
            {"step": each.step.number, "kind": need.kind, "text": need.text, "path": need.path, "ref": need.ref}
            for each in steps
            for need in each.lacked
        ]
    return {
        "file": str(file),
        **{name: getattr(outcome, name) for name in ("conversation", "format", "model", "budget", "shortened")},
        **figures,
        "compactions": [each.step.number for each in steps if each.is_compacted],
        "notes": outcome.audit.notes(),
        "warnings": outcome.warnings,
    }


def _summary(file: Path, outcome: Outcome, misses: bool, store: str | None) -> Iterator[str]:
    from clearhead.audit.figures import money

    totals, steps = outcome.audit.totals(), list(outcome.audit.steps.values())
    ours, theirs, length = totals.clearhead, totals.everything, counted(totals.steps, "step")
    yield f"{file.name}: {outcome.format}, {outcome.model}, {length}, budget {outcome.budget:,} tokens\n"
    rows = [
        ("", "Clearhead", "Everything"),
        ("Peak context", f"{ours.peak_tokens:,}", f"{theirs.peak_tokens:,}"),
        ("Mean context", f"{ours.mean_tokens:,}", f"{theirs.mean_tokens:,}"),
        ("Cache hits", f"{ours.cache_hits:.0%}", f"{theirs.cache_hits:.0%}"),
        ("Compactions", str(totals.compactions), "0"),
        ("Shortened results", str(outcome.shortened), "0"),
        ("Bill", money(ours.dollars, theirs.dollars), money(theirs.dollars)),
    ]
    yield from (f"  {name:<18}{first:>11}{second:>12}" for name, first, second in rows)
    yield f"\nThe bill is {totals.change_in_words()}, with lost cache hits and the replies counted, and no recalls."
    if totals.reported_dollars is not None:
        calls = counted(totals.reported_calls, "call")
        yield f"By the usage in the log, the run really cost {money(totals.reported_dollars)} in {calls}."
    lacked = [(each.step.number, need) for each in steps for need in each.lacked]
    yield totals.risk.in_words() + (" --misses lists the others." if lacked and not misses else "")
    for number, need in lacked if misses else ():
        passage = f"the passage of {need.path} that starts " if need.kind == "passage" else ""
        yield f"  step {number}: {passage}{clipped(need.text.strip().splitlines()[0], 100)}"
    if totals.signs.total():
        yield f"Signs of harm: {totals.signs_in_words()}. The agent saw its whole history, so its calls are its own."
    yield from outcome.audit.notes()
    if store_path(store) != IN_MEMORY:
        first = next((each.step.number for each in steps if each.is_compacted), None)
        step = ["--step", str(first)] if first else []
        yield f"See a packet: {command_line('show', outcome.conversation, *step, store=store)}"
    yield ""
