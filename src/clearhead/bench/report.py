"""Add runs up, and show them as tables, as JSON and as a page."""

from __future__ import annotations

import json
import math
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from importlib import resources
from pathlib import Path
from statistics import fmean
from urllib.parse import urlencode

import jinja2

from clearhead.bench.runs import Plan, RunResult
from clearhead.bench.scenario import ScenarioFile
from clearhead.bench.scripted import STAND_IN_NOTE
from clearhead.errors import SettingsError
from clearhead.inspector.document import Failure, export, write_private
from clearhead.journal.store import Store
from clearhead.prompts import counted
from clearhead.text.masking import masked, masked_json

Table = list[list[str]]

_Z = 1.96
_NOTABLY_LESS = 0.98


@dataclass(frozen=True)
class Score:
    """The figures of some runs under one policy. From `tokens` to `tool_calls`, each is the mean of a run."""

    runs: int
    checks: int
    checks_passed: int
    graded: int
    correct: int
    interval: tuple[float, float] | None
    peak_tokens: int
    tokens: float
    dollars: float | None
    seconds: float
    retries: float
    tool_calls: float
    tokens_per_correct_run: float | None
    dollars_per_correct_run: float | None


def score(runs: Sequence[RunResult]) -> Score:
    """Add up some runs under one policy."""
    graded = [run for run in runs if run.correct is not None]
    correct, is_priced = sum(bool(run.correct) for run in graded), runs[0].dollars is not None
    return Score(
        len(runs),
        sum(len(run.checks) for run in runs),
        sum(not check.fault for run in runs for check in run.checks),
        len(graded),
        correct,
        wilson(correct, len(graded)) if graded else None,
        max(run.peak_tokens for run in runs),
        fmean(run.tokens for run in runs),
        fmean(run.dollars or 0 for run in runs) if is_priced else None,
        fmean(run.seconds for run in runs),
        fmean(run.retries for run in runs),
        fmean(run.tool_calls for run in runs),
        sum(run.tokens for run in graded) / correct if correct else None,
        sum(run.dollars or 0 for run in graded) / correct if correct and is_priced else None,
    )


def wilson(successes: int, trials: int) -> tuple[float, float]:
    """The 95% interval of a rate. Unlike the normal one, it is sound for few trials and at 0% and 100%."""
    middle = successes + _Z**2 / 2
    spread = _Z * math.sqrt(successes * (trials - successes) / trials + _Z**2 / 4)
    return max((middle - spread) / (trials + _Z**2), 0), min((middle + spread) / (trials + _Z**2), 1)


class Report:
    """The scores of a bench's runs, by scenario and by policy."""

    def __init__(self, plan: Plan, runs: Sequence[RunResult]) -> None:
        self.plan = plan
        self.runs = runs
        self.is_live = bool(plan.base_url)
        self.scores = {
            name: _by_policy([run for run in runs if run.scenario == name])
            for name in dict.fromkeys(run.scenario for run in runs)
        }
        self.totals = _by_policy(runs)

    def heading(self) -> str:
        plan = self.plan
        size = f"{counted(len(self.scores), 'scenario')}, {counted(plan.trials, 'trial')} from seed {plan.seed}"
        what = f"Answers by {plan.model}" if self.is_live else "No model was asked, so only the packets were checked"
        scale = f", at scale {plan.scale:g}" if plan.scale != 1 else ""
        return f"{what}: {size}{scale}."

    def legend(self) -> str:
        if self.is_live:
            return "Correct answers, and the cost per correct run"
        return "Packet checks passed, and the cost of a run"

    def overview(self) -> Table:
        rows = [["", "budget", *self.totals]]
        for name, scores in self.scores.items():
            runs = [run for run in self.runs if run.scenario == name]
            binds_full = any(run.budget and run.policy == "full" for run in runs)
            budget = max(run.budget or 0 for run in runs)
            cells = (self._cell(scores[policy]) if policy in scores else "" for policy in self.totals)
            limit = f"{budget:,}" if budget else "none"
            rows.append([name, f"full too: {limit}" if binds_full else limit, *cells])
        return rows

    def standing(self, scenario: str, policy: str) -> str:
        """Return "failed", "best" or nothing, for a policy in a scenario.

        The best have no failure, and cost about as little as any other without one.
        """
        scores = self.scores[scenario]
        clean = [each for each in scores.values() if (each.checks_passed, each.correct) == (each.checks, each.graded)]
        if policy not in scores or scores[policy] not in clean:
            return "failed" if policy in scores else ""
        is_cheapest = _NOTABLY_LESS * _cost(scores[policy]) <= min(map(_cost, clean))
        return "best" if is_cheapest and len(scores) > 1 else ""

    def failures(self) -> Iterator[Failure]:
        """Yield each failed check and wrong answer, at its step."""
        for run in self.runs:
            for check in (each for each in run.checks if each.fault):
                yield Failure(check.conversation, check.step, f"This check failed: {check.check}", check.fault)
            if run.fault:
                cause = f"{run.fault}\nThe answer was: {run.answer}" if run.answer else run.fault
                yield Failure(run.conversation, run.steps, "The answer was graded wrong", cause)

    def measures(self, scores: dict[str, Score]) -> Table:
        columns = [self._measures(each) for each in scores.values()]
        return [["", *scores], *([title, *(column[title] for column in columns)] for title in columns[0])]

    def wins(self) -> Iterator[str]:
        """Say where a baseline did better than `belief`.

        A lower cost is a win only for a baseline that did no worse, and that got something right.
        """
        for policy in (each for each in self.totals if each != "belief"):
            found: dict[str, list[str]] = {"passed more checks": [], "was right more often": [], "cost less": []}
            for name, scores in self.scores.items():
                theirs, ours = scores.get(policy), scores.get("belief")
                if not (theirs and ours and theirs.runs == ours.runs):
                    continue
                lead = (ours.checks - ours.checks_passed) - (theirs.checks - theirs.checks_passed)
                is_no_worse = theirs.correct >= max(ours.correct, 1) if theirs.graded else lead >= 0
                if lead > 0:
                    found["passed more checks"].append(name)
                if theirs.correct > ours.correct:
                    found["was right more often"].append(name)
                if is_no_worse and _cost(theirs) < _NOTABLY_LESS * _cost(ours):
                    found["cost less"].append(name)
            yield from (f"{policy} {how} in {', '.join(names)}." for how, names in found.items() if names)

    def notes(self) -> Iterator[str]:
        plan = self.plan
        unit = f"Prices are those of {plan.priced_as}."
        if not plan.priced_as:
            unit = f"{plan.model} has no listed price, so costs are in tokens, cached or not: see --price-as."
        yield f"{unit} Every step is billed, scripted or not, with summariser and subagents. The cache is modelled."
        if "full" in self.totals:
            yield "full may fill the model's window, except where the table says that the budget binds it too."
        if {"summary", "brief"} & self.totals.keys() and not self.is_live:
            yield STAND_IN_NOTE
        for policy, writer in (("summary", "The summariser"), ("brief", "The brief")):
            runs = [run for run in self.runs if run.policy == policy]
            if failed := sum(run.failed_summaries for run in runs):
                made = counted(sum(run.compactions for run in runs), "checkpoint")
                yield f"{writer} failed at {failed} of {made}, where {policy} quoted instead."
        if self.is_live and (ungraded := [run.scenario for run in self.runs if run.correct is None]):
            yield f"With no answer to grade, these were only scripted: {', '.join(dict.fromkeys(ungraded))}."

    def as_json(self) -> dict[str, object]:
        plan = self.plan
        return {
            "model": plan.model if self.is_live else None,
            "priced_as": plan.priced_as or None,
            "trials": plan.trials,
            "seed": plan.seed,
            "scale": plan.scale,
            "notes": [self.heading(), *self.notes()],
            "baselines_win": list(self.wins()),
            "policies": {policy: vars(each) for policy, each in self.totals.items()},
            "scenarios": {name: {key: vars(each) for key, each in row.items()} for name, row in self.scores.items()},
            "runs": [vars(run) | {"checks": [check._asdict() for check in run.checks]} for run in self.runs],
        }

    def _cell(self, score: Score) -> str:
        if not self.is_live:
            return f"{score.checks_passed}/{score.checks} {_amount(score.dollars, score.tokens):>8}"
        each = _amount(score.dollars_per_correct_run, score.tokens_per_correct_run)
        return f"{score.correct}/{score.graded} {each:>8}" if score.graded else "not graded"

    def _measures(self, score: Score) -> dict[str, str]:
        figures = {
            "Packet checks passed": f"{score.checks_passed}/{score.checks}",
            "Largest packet": f"{score.peak_tokens:,}",
            "Tokens a run": f"{score.tokens:,.0f}",
        }
        if score.dollars is not None:
            figures["Cost of a run"] = _amount(score.dollars, None)
        if not self.is_live:
            return figures
        unit = "Tokens" if score.dollars is None else "Cost"
        return {
            "Correct": f"{score.correct}/{score.graded}",
            "95% interval": "{:.0%} to {:.0%}".format(*score.interval) if score.interval else "-",
            **figures,
            "Model's seconds a run": f"{score.seconds:,.1f}",
            "Retries a run": f"{score.retries:.1f}",
            "Live tool calls a run": f"{score.tool_calls:.1f}",
            f"{unit} per correct run": _amount(score.dollars_per_correct_run, score.tokens_per_correct_run),
        }


def _by_policy(runs: Sequence[RunResult]) -> dict[str, Score]:
    policies = dict.fromkeys(run.policy for run in runs)
    return {policy: score([run for run in runs if run.policy == policy]) for policy in policies}


def _cost(score: Score) -> float:
    """Return the cost of a run, or of a correct one where answers were graded."""
    cost = score.tokens if score.dollars is None else score.dollars
    return cost if not score.graded else cost / score.correct if score.correct else math.inf


def _amount(dollars: float | None, tokens: float | None) -> str:
    return f"${dollars:,.4f}" if dollars is not None else "-" if tokens is None else f"{tokens:,.0f}"


# Saving a report: a page of successes and failures, the inspector that it links into, and JSON

PAGE, STEPS, RESULTS = "bench.html", "bench-steps.html", "bench.json"


def check_folder(folder: Path) -> None:
    """Create a folder and check that it can be written, so that no run is paid for and then lost."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise SettingsError(f"cannot write to {folder}: {error.strerror}") from None


def save(report: Report, files: Sequence[ScenarioFile], store: Store, folder: Path) -> None:
    """Write the report's page, its inspector and its JSON into a folder."""
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, finalize=_shown
    )
    template = environment.from_string(resources.files("clearhead.bench").joinpath("page.html").read_text("utf-8"))
    html = template.render(report=report, about={file.name: file.template.about for file in files}, link=_link)
    write_private(folder / RESULTS, json.dumps(masked_json(report.as_json()), indent=2))
    write_private(folder / PAGE, html)
    export(store, [run.conversation for run in report.runs if run.steps], folder / STEPS, list(report.failures()))


def _shown(value: object) -> object:
    """Mask a plain string before the template escapes it. A macro's markup has been through here already."""
    return masked(value) if type(value) is str else value


def _link(conversation: str, step: int) -> str:
    return f"{STEPS}#{urlencode({'c': conversation, 's': step})}"
