"""`clearhead eval`."""

from __future__ import annotations

import contextlib
import signal
import sys
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import msgspec
import typer

from clearhead import prices, settings
from clearhead.cli.common import (
    INTERRUPTED,
    BudgetOption,
    JsonOption,
    KeyOption,
    ReplyOption,
    StoreOption,
    UserResultsOption,
    complain,
    existing_store,
    key_in,
    option,
    say,
    say_json,
)
from clearhead.cli.show import find_step
from clearhead.errors import ClearheadError, SettingsError
from clearhead.prompts import counted
from clearhead.wire.formats import DEFAULT, FORMATS

if TYPE_CHECKING:
    from clearhead.evaluation.plan import Plan
    from clearhead.evaluation.report import Report
    from clearhead.evaluation.run import Outcome
    from clearhead.evaluation.scores import Score

_CAPPED, _BELOW_THRESHOLD = 3, 4
_WIDTH = 110


def evaluate(
    model: Annotated[str, option("NAME", "The model that asks, answers and grades.")],
    base_url: Annotated[str, option("URL", "Its endpoint, as https://HOST/v1. The logs are sent there.")],
    paths: Annotated[list[Path] | None, typer.Argument(metavar="FILE|FOLDER", help="Agents' logs.")] = None,
    stored: Annotated[bool, typer.Option("--stored", help="Test the store's conversations, newest first.")] = False,
    conversation: Annotated[list[str] | None, option("ID", "Test this stored one. May be given several times.")] = None,
    wire: Annotated[str, option("FORMAT", f"The endpoint's: {', '.join(FORMATS)}.")] = DEFAULT.name,
    key_variable: KeyOption = None,
    budget: BudgetOption = None,
    user_results: UserResultsOption = False,
    policy: Annotated[
        list[str] | None, option("NAME", "belief, brief, summary or full. May be given several times. [default: all]")
    ] = None,
    max_conversations: Annotated[int, option("N", "Test at most this many.", min=1)] = 20,
    moments: Annotated[int, option("N", "Test at most this many moments of each.", min=1)] = 2,
    max_dollars: Annotated[float, option("USD", "The most that this run may spend.", min=0)] = 5,
    price_as: Annotated[str | None, option("MODEL", "Use this listed model's prices.")] = None,
    window: Annotated[int | None, option("TOKENS", "The model's context window.", min=1)] = None,
    reply_tokens: ReplyOption = None,
    yes: Annotated[bool, typer.Option("--yes", help="Start without asking.")] = False,
    replies: Annotated[Path, option("FILE", "Keeps the replies, so that none is paid for twice.")] = Path(
        "clearhead-eval.jsonl"
    ),
    save_questions: Annotated[Path | None, option("FILE", "Save the questions.")] = None,
    questions: Annotated[Path | None, option("FILE", "Ask saved questions.")] = None,
    min_score: Annotated[
        float | None, option("N", "Exit with 4 if the first policy scores less.", min=0, max=100)
    ] = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Test whether a model that sees only a packet can say where the work stands, on your own conversations."""
    from clearhead.agent.background import BackgroundLoop
    from clearhead.agent.endpoint import HttpEndpoint
    from clearhead.audit.bill import DEFAULT_MODEL
    from clearhead.evaluation import files, sources
    from clearhead.evaluation.model import Model
    from clearhead.evaluation.moments import POLICIES
    from clearhead.evaluation.plan import Plan
    from clearhead.evaluation.report import report

    if not (paths or stored or conversation):
        raise typer.BadParameter("give logs, --stored or --conversation")
    if {*(policy or ())} - {*POLICIES}:
        raise typer.BadParameter(f"--policy is one of {', '.join(POLICIES)}")
    if wire not in FORMATS:
        raise typer.BadParameter(f"--wire is one of {', '.join(FORMATS)}")
    if not max_dollars >= 0:  # nan passes the flag's own bound, and no sum is ever above it
        raise typer.BadParameter("--max-dollars is a number")
    if price_as and not prices.is_priced(price_as):
        raise SettingsError(f"{price_as} has no listed price: name a model such as {DEFAULT_MODEL}")
    if save_questions:
        _check_target(save_questions, replies)
    chosen = {
        "budget": budget,
        "user_results": settings.load(budget=budget, user_results=user_results or None).user_results,
    }
    key, saved, quizzes = key_in(key_variable), files.Replies(replies), questions and files.load_questions(questions)
    priced_as = price_as or (model if prices.is_priced(model) else DEFAULT_MODEL)

    with contextlib.ExitStack() as stack:
        found = sources.logs(paths or (), [each for each in (replies, questions, save_questions) if each])
        if stored or conversation:
            opened = stack.enter_context(existing_store(store))
            tips = [find_step(opened, name, None, None)[0] for name in conversation or ()]
            found += sources.stored(opened, tips or opened.conversations()[::-1])
        background = stack.enter_context(contextlib.closing(BackgroundLoop()))
        endpoint = stack.enter_context(contextlib.closing(HttpEndpoint(base_url, key, FORMATS[wire], background)))
        asked = Model(model, endpoint, FORMATS[wire], saved, priced_as, max_dollars, window, reply_tokens)
        plan = Plan(list(dict.fromkeys(policy or POLICIES)), chosen, asked)
        plan.follow(found, quizzes) if quizzes else plan.choose(found, max_conversations, moments)
        _show_estimate(plan, endpoint.name, max_dollars, len(saved.saved))
        if not (yes or _is_confirmed()):
            raise ClearheadError("nothing was sent. Answer y, or give --yes")
        saved.check()
        done, code = _run(plan, replies)

    result = report(plan, done, min_score)
    if as_json:
        say_json(msgspec.to_builtins(result))
    elif done:
        say("\n".join(_lines(result)))
    if save_questions and result.complete and result.questions:
        files.save_questions(save_questions, [each.quiz for each in done if each.quiz.questions], model)
    if not code and not any(each.score for each in result.policies):
        raise ClearheadError("no answer could be graded: the report says why")
    raise typer.Exit(code or _BELOW_THRESHOLD * bool(result.threshold and not result.threshold.passed))


def _check_target(path: Path, replies: Path) -> None:
    """Raise `SettingsError` if questions cannot be saved here, or would replace anything but older questions."""
    from clearhead.evaluation.files import load_questions

    if not path.parent.is_dir() or path.resolve() == replies.resolve():
        raise SettingsError(f"cannot save the questions as {path}: name a file of their own, in a folder that exists")
    if path.exists():
        load_questions(path)


def _show_estimate(plan: Plan, address: str, cap: float, saved: int) -> None:
    for cause in plan.skipped:
        complain("skipped", cause)
    if not plan.cases:
        if plan.uncompacted:
            raise ClearheadError("no conversation needs a checkpoint: give longer ones, or a lower --budget")
        raise ClearheadError("there is no conversation to test")
    (calls, dollars), model = plan.estimate(), plan.model
    size = f"{counted(plan.moments, 'moment')} of {counted(len(plan.cases), 'conversation')}"
    complain("plan", f"{size}, under {', '.join(plan.policies)}. Their text goes to {model.name} at {address}.")
    prices_of = f" at {model.priced_as}'s prices (--price-as)" * (model.priced_as != model.name)
    complain(
        "estimate",
        f"about {_dollars(dollars)}{prices_of} for {calls:,} calls, and more if the model reasons at length.",
    )
    complain("cap", f"${cap:g} (--max-dollars)" + ", so this run may stop before the end" * (dollars > cap) + ".")
    if saved:
        complain("saved", f"any of the {saved:,} replies from earlier runs that still applies is free.")


def _is_confirmed() -> bool:
    typer.echo("Go on? [y/N] ", nl=False, err=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")


def _run(plan: Plan, replies: Path) -> tuple[list[Outcome], int]:
    """Return the outcomes, as far as the run came, and the exit code of whatever stopped it."""
    from clearhead.evaluation.model import CapReached
    from clearhead.evaluation.run import outcomes

    done: list[Outcome] = []
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        for outcome in outcomes(plan):
            done.append(outcome)
            place = f"{outcome.quiz.conversation}, step {outcome.quiz.step}"
            complain(f"{len(done)}/{plan.moments}", f"{place}; {_dollars(plan.model.paid)} so far")
        return done, 0
    except KeyboardInterrupt:
        code, level, cause = INTERRUPTED, "stopped", "interrupted"
    except CapReached as error:
        code, level, cause = _CAPPED, "stopped", str(error)
    except ClearheadError as error:
        code, level, cause = 1, "error", str(error)
    finally:
        signal.signal(signal.SIGTERM, before)
    higher = ", with a higher --max-dollars," * (code == _CAPPED and not plan.model.paid)
    complain(
        level, f"{cause}. This run spent {_dollars(plan.model.paid)}. Run it again{higher} to go on from {replies}"
    )
    return done, code


def _lines(report: Report) -> Iterator[str]:
    moments = f"{counted(report.moments, 'moment')} of {counted(report.conversations, 'conversation')}"
    yield f"{counted(report.questions, 'question')} at {moments}, {report.labels} by {report.model}"
    if report.lost:
        yield "\nLost answers:"
    for lost in report.lost:
        yield _wrapped(f"{lost.policy}, {lost.conversation}, step {lost.step} ({lost.kind}): {lost.question}", "- ")
        yield _wrapped(f"Expected: {lost.answer}")
        yield _wrapped(f"Answered ({lost.grade}): {lost.said}")
        yield _wrapped(f"Why: {lost.why}")
    first = report.policies[0].policy
    yield f"\n  {'':<8}{'Score (95% interval)':>22}{f'Beside {first}':>22}{'Questions':>11}{'Tokens':>9}"
    for each in report.policies:
        figures = f"{_figure(each.score, ''):>22}{_figure(each.difference, '+'):>22}"
        yield f"  {each.policy:<8}{figures}{each.questions:>11,}{f'{each.mean_tokens or 0:,}':>9}"
    cost = report.cost
    earlier = f", of which {_dollars(cost.paid_now)} in this run" * (cost.paid_now != cost.dollars)
    yield f"\nCost: {_dollars(cost.dollars)} for {counted(cost.calls, 'call')} at {cost.priced_as}'s prices{earlier}."
    for title, lines in (("Problems", report.problems), ("Notes", report.notes)):
        yield from (f"{title}:", *(_wrapped(line, "- ") for line in lines)) if lines else ()
    if (threshold := report.threshold) and report.complete:
        yield (
            f"{'Passed' if threshold.passed else 'Failed'}: {threshold.policy} scores {threshold.score:g} over all"
            f" questions, and must reach {threshold.least:g}."
        )


def _wrapped(text: str, first: str = "  ") -> str:
    return textwrap.fill(" ".join(text.split()), _WIDTH, initial_indent=first, subsequent_indent="    ")


def _figure(score: Score | None, sign: str) -> str:
    if score is None:
        return "-"
    interval = "" if score.low is None else f" ({score.low:{sign}.0f} to {score.high:{sign}.0f})"
    return f"{score.value:{sign}.0f}{interval}"


def _dollars(amount: float) -> str:
    return f"${amount:,.{2 if amount >= 1 or not amount else 4}f}"
