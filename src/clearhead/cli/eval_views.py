"""What `clearhead eval` prints: its plan, its progress and its report."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator

from clearhead.cli.common import complain
from clearhead.evaluation.plan import Plan
from clearhead.evaluation.report import Cost, Report
from clearhead.evaluation.run import Outcome
from clearhead.evaluation.scores import Score
from clearhead.prompts import counted

_WIDTH = 110


def show_plan(plan: Plan) -> None:
    """Say what would be sent where, what that would cost, and where the replies would be kept."""
    caller = plan.model.caller
    size = f"{counted(plan.moments, 'moment')} of {counted(len(plan.cases), 'conversation')}"
    policies = ", ".join(plan.policies)
    complain("plan", f"{size}, under {policies}. Their text goes to {caller.model} at {caller.endpoint.name}.")
    complain("conversations", ", ".join(case.source.name for case in plan.cases))

    calls, dollars = plan.estimate()
    price = _dollars(dollars)
    if caller.priced_as != caller.model:
        price += f" at {caller.priced_as}'s prices (--price-as)"
    complain("estimate", f"about {price} for {calls:,} calls, and more if the model reasons at length.")

    cap = f"${caller.spending.cap:g} (--max-dollars)"
    if dollars > caller.spending.cap:
        cap += ", so this run may stop before the end"
    complain("cap", f"{cap}.")

    in_file = f"kept in {caller.file.path} (--replies), which clearhead forget does not reach."
    in_store = "kept in the store with each conversation, and forgotten with it."
    if caller.file not in plan.replies:
        kept = in_store
    elif any(case.source.replies for case in plan.cases):
        kept = f"{in_store} Those about logs are {in_file}"
    else:
        kept = in_file
    if saved := plan.saved():
        kept += f" Any of the {len(saved):,} from earlier runs that still applies is free."
    complain("replies", kept)


def show_progress(plan: Plan, outcome: Outcome, done: int) -> None:
    spent = _dollars(plan.model.caller.spending.paid)
    complain(f"{done}/{plan.moments}", f"{outcome.quiz.conversation}, step {outcome.quiz.step}; {spent} so far")


def spending(cost: Cost) -> str:
    """Return a sentence on what this run spent."""
    sentence = f"This run spent {_dollars(cost.paid_now)}"
    if cost.unanswered:
        sentence += f", and up to {_dollars(cost.unanswered)} on calls that got no reply"
    return f"{sentence}."


def report_lines(report: Report) -> Iterator[str]:
    moments = f"{counted(report.moments, 'moment')} of {counted(report.conversations, 'conversation')}"
    yield f"{counted(report.questions, 'question')} at {moments}, {report.labels} by {report.model}"
    yield from _lost_answers(report)
    yield from _scores(report)
    cost = report.cost
    yield f"\nCost: {_dollars(cost.dollars)} for {counted(cost.calls, 'call')} at {cost.priced_as}'s prices."
    if cost.paid_now != cost.dollars or cost.unanswered:
        yield spending(cost)
    for title, lines in (("Problems", report.problems), ("Notes", report.notes)):
        if lines:
            yield f"{title}:"
            yield from (_wrapped(line, "- ") for line in lines)
    if (threshold := report.threshold) and report.complete:
        yield (
            f"{'Passed' if threshold.passed else 'Failed'}: {threshold.policy} scores {threshold.score:g} over all"
            f" questions, and must reach {threshold.least:g}."
        )


def _lost_answers(report: Report) -> Iterator[str]:
    if report.lost:
        yield "\nLost answers:"
    for lost in report.lost:
        yield _wrapped(f"{lost.policy}, {lost.conversation}, step {lost.step} ({lost.kind}): {lost.question}", "- ")
        yield _wrapped(f"Expected: {lost.answer}")
        yield _wrapped(f"Answered ({lost.grade}): {lost.said}")
        yield _wrapped(f"Why: {lost.why}")


def _scores(report: Report) -> Iterator[str]:
    first = report.policies[0].policy
    yield f"\n  {'':<8}{'Score (95% interval)':>22}{f'Beside {first}':>22}{'Questions':>11}{'Tokens':>9}"
    for each in report.policies:
        figures = f"{_figure(each.score, ''):>22}{_figure(each.difference, '+'):>22}"
        tokens = "-" if each.mean_tokens is None else f"{each.mean_tokens:,}"
        yield f"  {each.policy:<8}{figures}{each.questions:>11,}{tokens:>9}"


def _wrapped(text: str, first: str = "  ") -> str:
    return textwrap.fill(" ".join(text.split()), _WIDTH, initial_indent=first, subsequent_indent="    ")


def _figure(score: Score | None, sign: str) -> str:
    if score is None:
        return "-"
    interval = "" if score.low is None else f" ({score.low:{sign}.0f} to {score.high:{sign}.0f})"
    return f"{score.value:{sign}.0f}{interval}"


def _dollars(amount: float) -> str:
    digits = 4 if 0 < amount < 1 else 2
    return f"${amount:,.{digits}f}"
