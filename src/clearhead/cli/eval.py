"""`clearhead eval`."""

from __future__ import annotations

import contextlib
import functools
import signal
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NamedTuple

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
    progress_bar,
    say,
    say_json,
)
from clearhead.cli.show import find_step
from clearhead.errors import ClearheadError, SettingsError
from clearhead.wire.formats import DEFAULT, FORMATS

if TYPE_CHECKING:
    from clearhead.evaluation.jobs import Jobs
    from clearhead.evaluation.plan import Plan

_FAILED = 1
_CAPPED = 3
_BELOW_THRESHOLD = 4


class _Stop(NamedTuple):
    """Why a run ended early."""

    exit_code: int
    cause: str
    advice: str = ""


def evaluate(
    model: Annotated[str, option("NAME", "The model that asks, answers and grades.")],
    base_url: Annotated[str, option("URL", "Its endpoint, as https://HOST/v1. The logs are sent there.")],
    paths: Annotated[list[Path] | None, typer.Argument(metavar="FILE|FOLDER", help="Agents' logs.")] = None,
    logs: Annotated[
        bool, typer.Option("--logs", help="Without a FILE: find the agents' logs on this machine.")
    ] = False,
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
    jobs: Annotated[int, option("N", "Test this many conversations at a time.", min=1)] = 4,
    price_as: Annotated[str | None, option("MODEL", "Use this listed model's prices.")] = None,
    window: Annotated[int | None, option("TOKENS", "The model's context window.", min=1)] = None,
    reply_tokens: ReplyOption = None,
    yes: Annotated[bool, typer.Option("--yes", help="Start without asking.")] = False,
    replies: Annotated[
        Path | None,
        option("FILE", "Keep the replies here. [default: with a stored conversation; for logs, in your data folder]"),
    ] = None,
    save_questions: Annotated[Path | None, option("FILE", "Save the questions.")] = None,
    questions: Annotated[Path | None, option("FILE", "Ask saved questions.")] = None,
    min_score: Annotated[
        float | None, option("N", "Exit with 4 if the first policy scores less.", min=0, max=100)
    ] = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Test whether a model that sees only a packet can say where the work stands, on your own conversations."""
    from clearhead.audit.bill import DEFAULT_MODEL
    from clearhead.cli import eval_views as views
    from clearhead.evaluation import files, sources
    from clearhead.evaluation.caller import Caller
    from clearhead.evaluation.jobs import Jobs
    from clearhead.evaluation.model import Model
    from clearhead.evaluation.moments import POLICIES
    from clearhead.evaluation.plan import Plan
    from clearhead.evaluation.replies import ReplyFile, default_file
    from clearhead.evaluation.report import report

    if not (paths or logs or stored or conversation):
        raise typer.BadParameter("give logs, --logs, --stored or --conversation")
    if {*(policy or ())} - {*POLICIES}:
        raise typer.BadParameter(f"--policy is one of {', '.join(POLICIES)}")
    if wire not in FORMATS:
        raise typer.BadParameter(f"--wire is one of {', '.join(FORMATS)}")
    if not max_dollars >= 0:  # nan passes the flag's own bound, and no sum is ever above it
        raise typer.BadParameter("--max-dollars is a number")
    if price_as and not prices.is_priced(price_as):
        raise SettingsError(f"{price_as} has no listed price: name a model such as {DEFAULT_MODEL}")
    reply_path = replies or default_file()
    if save_questions:
        files.check_target(save_questions, reply_path)
    chosen = {
        "budget": budget,
        "user_results": settings.load(budget=budget, user_results=user_results or None).user_results,
    }
    key = key_in(key_variable)
    reply_file = ReplyFile(reply_path)
    quizzes = files.load_questions(questions) if questions else None
    priced_as = price_as or (model if prices.is_priced(model) else DEFAULT_MODEL)
    searches_machine = logs and not paths

    with contextlib.ExitStack() as stack:
        if searches_machine:
            found, skipped = sources.local_logs()
        else:
            ours = [each for each in (reply_path, questions, save_questions) if each]
            found, skipped = sources.logs(paths or (), ours)
        if stored or conversation:
            opened = stack.enter_context(existing_store(store))
            tips = [find_step(opened, name, None, None)[0] for name in conversation or ()]
            found += sources.stored(opened, tips or opened.conversations()[::-1], keeps_replies=replies is None)
        tell = functools.partial(complain, "waiting")
        caller = Caller(model, base_url, key, FORMATS[wire], reply_file, priced_as, max_dollars, tell)
        stack.callback(caller.close)
        plan = Plan(list(dict.fromkeys(policy or POLICIES)), chosen, Model(caller, window, reply_tokens))
        plan.skipped += [f"{each.name}: {each.reason}" for each in skipped]
        try:
            if quizzes:
                plan.follow(found, quizzes)
            else:
                with progress_bar("Planning") as progress:
                    plan.choose(found, max_conversations, moments, progress)
        finally:  # a log that was skipped may be why saved questions cannot be asked
            for cause in plan.skipped:
                complain("skipped", cause)
        _require_cases(plan, searches_machine)
        views.show_plan(plan)
        if not (yes or _is_confirmed()):
            raise ClearheadError("nothing was sent. Answer y, or give --yes")
        for kept in dict.fromkeys(plan.replies):
            kept.check()
        work = Jobs(plan, jobs, functools.partial(views.show_progress, plan))
        stop = _run(work, plan)

    result = report(plan, work.outcomes, work.charges, stop.cause if stop else None, min_score)
    if stop:
        advice = f"{stop.advice}, and run" if stop.advice else "Run"
        message = f"{stop.cause.rstrip('.')}. {views.spending(result.cost)} {advice} it again to go on."
        complain("error" if stop.exit_code == _FAILED else "stopped", message)
    if as_json:
        say_json(msgspec.to_builtins(result))
    elif work.outcomes:
        say("\n".join(views.report_lines(result)))
    if save_questions and result.complete and result.questions:
        files.save_questions(save_questions, [each.quiz for each in work.outcomes if each.quiz.questions], model)
    elif save_questions:
        complain("not saved", f"{save_questions} is written only by a complete run that has questions.")
    if stop:
        raise typer.Exit(stop.exit_code)
    if not any(each.score for each in result.policies):
        raise ClearheadError("no answer could be graded: the report says why")
    if result.threshold and not result.threshold.passed:
        raise typer.Exit(_BELOW_THRESHOLD)


def _require_cases(plan: Plan, searches_machine: bool) -> None:
    from clearhead.transcripts.logs import places

    if plan.cases:
        return
    if plan.uncompacted:
        raise ClearheadError("no conversation needs a checkpoint: give longer ones, or a lower --budget")
    if searches_machine:
        raise ClearheadError(f"found no logs to test where the agents keep them ({places()}). Name files or folders")
    raise ClearheadError("there is no conversation to test")


def _is_confirmed() -> bool:
    typer.echo("Go on? [y/N] ", nl=False, err=True)
    answer = sys.stdin.readline()
    if not (sys.stdin.isatty() and answer.endswith("\n")):  # no terminal has ended the line
        typer.echo(err=True)
    return answer.strip().lower() in ("y", "yes")


def _run(work: Jobs, plan: Plan) -> _Stop | None:
    """Do the work, and return whatever stopped it early."""
    from clearhead.agent.endpoint import NoReply
    from clearhead.evaluation.caller import CapReached, advice_after

    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        work.run()
    except KeyboardInterrupt:
        return _Stop(INTERRUPTED, "interrupted")
    except CapReached as error:
        return _Stop(_CAPPED, str(error), "" if plan.model.caller.spending.paid else "Give a higher --max-dollars")
    except NoReply as error:
        return _Stop(_FAILED, str(error), advice_after(error))
    except ClearheadError as error:
        return _Stop(_FAILED, str(error))
    finally:
        signal.signal(signal.SIGTERM, before)
    return None
