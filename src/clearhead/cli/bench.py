"""`clearhead bench`."""

from __future__ import annotations

import contextlib
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import msgspec
import typer

from clearhead import prices, settings
from clearhead.cli.common import (
    INTERRUPTED,
    JsonOption,
    KeyOption,
    ReplyOption,
    complain,
    key_in,
    option,
    say,
    say_json,
)
from clearhead.errors import ClearheadError, SettingsError
from clearhead.journal.journal import open_store
from clearhead.text import clipped

if TYPE_CHECKING:
    from clearhead.bench.report import Report, Table

_LIVE_TRIALS = 3
_MOST_FAILURES = 12
_WIDTH = 110


def bench(
    scenarios: Annotated[
        list[str] | None, typer.Argument(metavar="NAME|FILE", help="Scenarios. [default: all built in]")
    ] = None,
    model: Annotated[str | None, option("NAME", "Ask this model, and grade its answers.")] = None,
    base_url: Annotated[str | None, option("URL", "Its Chat Completions endpoint, as https://HOST/v1.")] = None,
    key_variable: KeyOption = None,
    trials: Annotated[int | None, option("N", "[default: 1, or 3 with a model]", min=1, max=1000)] = None,
    seed: Annotated[int, option("N", "Of the first trial.", min=0)] = 1,
    scale: Annotated[float, option("FACTOR", "Scale histories and budgets.", min=0.05, max=20)] = 1,
    policy: Annotated[list[str] | None, option("NAME", "Only this policy. May be given several times.")] = None,
    price_as: Annotated[str | None, option("MODEL", "Use this listed model's prices.")] = None,
    reply_tokens: ReplyOption = None,
    max_calls: Annotated[int, option("N", "The model's calls in one run.", min=1)] = 8,
    out: Annotated[Path | None, option("FOLDER", "Write a page, each step's context, and JSON.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Run one agent under the policies full, summary, belief and brief. With no model, only the packets are checked."""
    from clearhead.audit.bill import DEFAULT_MODEL
    from clearhead.bench import runs, scenario
    from clearhead.bench.report import PAGE, Report, check_folder, save

    if bool(model) != bool(base_url) or (key_variable and not model):
        raise typer.BadParameter("give both --base-url and --model: no endpoint is taken from the environment")
    if {*(policy or ())} - {*runs.POLICIES}:
        raise typer.BadParameter(f"--policy is one of {', '.join(runs.POLICIES)}")
    if price_as and not prices.is_priced(price_as):
        raise SettingsError(f"{price_as} has no listed price: name a model such as {DEFAULT_MODEL}")
    key = key_in(key_variable)
    plan = runs.Plan(
        [each for each in runs.POLICIES if not policy or each in policy],
        trials or (_LIVE_TRIALS if model else 1),
        seed,
        scale,
        model or DEFAULT_MODEL,
        base_url or "",
        key,
        price_as or "",
        reply_tokens,
        max_calls,
    )
    files, done, code = scenario.find(scenarios or ()), [], 0
    overridden = (*scenario.SET_BY_THE_BENCH, "limits")
    if own := [name for name in msgspec.to_builtins(settings.load()) if name not in overridden]:
        complain("note", f"these settings of yours apply to every run: {', '.join(own)}")
    if out:
        check_folder(out)
    with contextlib.closing(open_store(None)) as store:
        try:
            for run in runs.run_all(files, plan, store):
                done.append(run)
                if model:
                    outcome = "not graded" if run.correct is None else clipped(run.fault, _WIDTH) or "correct"
                    total = len(files) * len(plan.policies) * plan.trials
                    complain(f"{len(done)}/{total}", f"{run.scenario}, {run.policy}, seed {run.seed}: {outcome}")
        except KeyboardInterrupt:
            code = INTERRUPTED
            complain("interrupted", "only the runs that had ended are reported")
        except ClearheadError as error:  # the runs before it may have been paid for
            code = 1
            complain("error", str(error))
        if done:
            report = Report(plan, done)
            say_json(report.as_json()) if as_json else say("\n".join(_lines(report)))
            if out:
                save(report, files, store, out)
                complain("the page", str(out / PAGE))
    has_failed = any(check.fault for run in done if run.policy == "belief" for check in run.checks)
    raise typer.Exit(code or int(has_failed))


def _lines(report: Report) -> Iterator[str]:
    yield f"{report.heading()}\n\n{report.legend()}:"
    yield from _table(report.overview())
    yield from _table(report.measures(report.totals))
    failures = [
        f"{run.scenario}, {run.policy}, seed {run.seed}: {check.check}. {' '.join(check.fault.split())}"
        for run in sorted(report.runs, key=lambda run: run.policy != "belief")
        for check in run.checks
        if check.fault
    ]
    if len(failures) > _MOST_FAILURES:
        failures[_MOST_FAILURES:] = [f"{len(failures) - _MOST_FAILURES} more: see --out or --json."]
    for title, lines in (
        ("Failed checks", failures),
        ("Where a baseline wins", report.wins()),
        ("Notes", report.notes()),
    ):
        if wrapped := [textwrap.fill(each, _WIDTH, initial_indent="- ", subsequent_indent="  ") for each in lines]:
            yield from (f"{title}:", *wrapped)


def _table(rows: Table) -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for title, *cells in rows:
        yield f"  {title:<{widths[0]}}" + "".join(
            f"{cell:>{width + 4}}" for cell, width in zip(cells, widths[1:], strict=True)
        )
    yield ""
