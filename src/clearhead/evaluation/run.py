"""Test one conversation: at each moment, write the questions, answer them from each policy's packet, and grade."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from clearhead.errors import TranscriptError
from clearhead.evaluation import grading, questions
from clearhead.evaluation.files import Question, Quiz
from clearhead.evaluation.model import Model, Unusable, WindowShrank
from clearhead.evaluation.moments import FULL, History, Replay, View, histories
from clearhead.evaluation.plan import UNREADABLE, Case, Plan
from clearhead.evaluation.sources import Source
from clearhead.explain.why import Explanation
from clearhead.prompts import evaluation as prompts
from clearhead.text import tokens
from clearhead.text.masking import MARKER, masked

# Fewer words of a quote could be found in some other place.
_FEWEST_WORDS = 3


class Cause(NamedTuple):
    """Why an answer may have been lost."""

    in_view: bool | None
    """Whether all of the question's quotes were in the packet. None if that cannot be told."""
    why: str
    advice: str = ""


class Graded(NamedTuple):
    """One policy's answer to one question."""

    policy: str
    question: Question
    said: str
    grade: str
    cause: Cause | None
    """None for an answer that is right."""


@dataclass
class Outcome:
    """What came of one moment."""

    quiz: Quiz
    graded: list[Graded] = field(default_factory=list)
    tokens: dict[str, int] = field(default_factory=dict)
    """Of what each policy showed."""
    dropped: list[str] = field(default_factory=list)
    is_abridged: bool = False
    too_long: list[str] = field(default_factory=list)
    """The policies whose packets do not fit the model's window."""
    uncompacted: list[str] = field(default_factory=list)
    """The policies that could have made a checkpoint, and had not needed one yet."""
    problems: list[str] = field(default_factory=list)


def outcomes(plan: Plan, place: int, model: Model) -> Iterator[Outcome]:
    """Yield the outcome of each moment of the conversation at a place in the plan.

    Raises `CapReached`, `Stopped`, or the endpoint's error.
    """
    source, moments = plan.cases[place]
    earlier = sum(len(case.moments) for case in plan.cases[:place])
    done = 0
    after = 0
    while done < len(moments):
        with contextlib.suppress(WindowShrank):  # all that still fits is then taken from the saved replies
            for outcome in _outcomes(plan, model, Case(source, moments[done:]), earlier + done, after):
                done += 1
                after = outcome.quiz.step
                yield outcome


def _outcomes(plan: Plan, model: Model, case: Case, turn: int, after: int) -> Iterator[Outcome]:
    """Yield the outcomes of a conversation's moments. `turn` moments came before them, the last at the step `after`."""
    with contextlib.ExitStack() as stack:
        replays: dict[str, Replay] = {}
        fault = ""
        try:
            for policy in plan.policies:
                if policy != FULL:
                    replay = Replay(case.source, policy, plan.settings, model)
                    replays[policy] = stack.enter_context(contextlib.closing(replay))
        except UNREADABLE as error:  # an agent may have removed its log since the plan was made
            fault = f"the conversation can no longer be read: {error}"
        for number, moment in enumerate(case.moments, turn):
            outcome = Outcome(Quiz(case.source.name, moment.step, moment.questions))
            try:
                if not (fault or moment.questions):
                    outcome.quiz = Quiz(case.source.name, _step([*replays.values()], moment.step, number, after), [])
                if not fault and (moment.questions or outcome.quiz.step > after):
                    _test(plan, model, case.source, replays, outcome, after)
            except UNREADABLE as error:
                fault = f"the conversation cannot be replayed this far: {error}"
            if fault:
                outcome.problems.append(fault)
            after = max(after, outcome.quiz.step)
            yield outcome


def _step(replays: Sequence[Replay], planned: int, turn: int, after: int) -> int:
    """Return the step to test in place of a planned one.

    Policies compact at different steps, and each is at its worst just then. So they take turns to set the moment, and
    it waits until each has its first checkpoint.
    """
    if not replays:
        return planned
    chosen = replays[turn % len(replays)].compaction_from(max(planned, after + 1)) or planned
    return max(chosen, after, *(each.compaction_from(1) or 0 for each in replays))


def _test(
    plan: Plan, model: Model, source: Source, replays: Mapping[str, Replay], outcome: Outcome, after: int
) -> None:
    step = outcome.quiz.step
    history = histories(source, [step], plan.settings).get(step)
    if history is None:
        raise TranscriptError("its log has become shorter")
    if not outcome.quiz.questions:
        _write(model, history, outcome)
    if not outcome.quiz.questions:
        return
    views = {
        policy: replays[policy].view(step) if policy in replays else View(prompts.transcript(history.passages), None)
        for policy in plan.policies
    }
    for policy, replay in replays.items():
        if not views[policy].has_checkpoint:
            outcome.uncompacted.append(policy)
        faults = (fault for each in replay.steps[after:step] for fault in each.faults)
        outcome.problems += [f"under {policy}, at or before this step, {fault}" for fault in dict.fromkeys(faults)]
    _examine(model, views, outcome)


def _write(model: Model, history: History, outcome: Outcome) -> None:
    try:
        written, outcome.dropped, outcome.is_abridged = questions.write(model, history)
    except Unusable as error:
        outcome.problems.append(f"no questions were written: {error}")
    else:
        outcome.quiz = Quiz(outcome.quiz.conversation, outcome.quiz.step, written)


def _examine(model: Model, views: Mapping[str, View], outcome: Outcome) -> None:
    asked = outcome.quiz.questions
    answers = {}
    for policy, view in views.items():
        if not model.fits(prompts.ANSWER, grading.prompt_for(view.text, asked)):
            outcome.too_long.append(policy)
            continue
        try:
            answers[policy] = grading.answer(model, view.text, asked)
            outcome.tokens[policy] = tokens.count(view.text)
        except Unusable as error:
            outcome.problems.append(f"no answers were given under {policy}: {error}")
    try:
        grades = grading.grade(model, asked, answers) if answers else []
    except Unusable as error:
        outcome.problems.append(f"no answers were graded: {error}")
        return
    for place, (question, by_policy) in enumerate(zip(asked, grades, strict=False)):
        if by_policy is None:
            outcome.problems.append(
                f"the grader did not tell the right answer from a false one, so this is not scored: {question.question}"
            )
        for policy, grade in (by_policy or {}).items():
            cause = None if grade == grading.RIGHT else _cause(views[policy], question)
            outcome.graded.append(Graded(policy, question, answers[policy][place], grade, cause))


def _cause(view: View, question: Question) -> Cause:
    """Return what `why` says of the first of a question's quotes that was out of view."""
    if view.why is None:
        return Cause(True, "The reader had the whole history.")
    found = [told for quote in question.quotes if (told := _looked_up(view.why, quote))]
    if not found:
        return Cause(None, "The quotes are in the history, but not in a form that why can look up.")
    first = next((each for each in found if not each.seen), found[0])
    return Cause(first.seen, masked(" ".join(first.lines)), masked(first.advice))


def _looked_up(why: Callable[[str], Explanation], quote: str) -> Explanation | None:
    """Return what `why` says of a quote, or of as much of it as the journal holds in that form.

    A quote may hold a mask, begin with the name of a call's argument, or begin or end inside a word.
    """
    words = max(questions.unbarred(quote).split(MARKER), key=len).split()
    trimmed = [each for each in (words[1:], words[:-1], words[1:-1]) if len(each) >= _FEWEST_WORDS]
    told = (why(" ".join(each)) for each in (words, *trimmed) if each)
    return next((each for each in told if each.outcome != "never"), None)
