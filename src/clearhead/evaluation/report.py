"""Add the outcomes up. The terminal and the JSON form both show this one report."""

from __future__ import annotations

import math
import statistics
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

import msgspec

from clearhead.evaluation import scores
from clearhead.evaluation.caller import Caller
from clearhead.evaluation.grading import DOUBTED, POINTS
from clearhead.evaluation.model import Charge
from clearhead.evaluation.moments import FULL
from clearhead.evaluation.plan import Plan
from clearhead.evaluation.questions import KINDS
from clearhead.evaluation.run import Outcome
from clearhead.evaluation.scores import Score
from clearhead.journal.journal import CHILD
from clearhead.prompts import counted
from clearhead.text.masking import masked

# With fewer conversations, an interval is too wide to choose a policy by.
_FEW = 8
_DOLLAR_DIGITS = 6


class PolicyScore(msgspec.Struct):
    policy: str
    questions: int
    """Those that were graded."""
    score: Score | None
    difference: Score | None
    """From the first policy, on the questions that were graded for both."""
    kinds: dict[str, float]
    mean_tokens: int | None


class Lost(msgspec.Struct):
    """An answer that did not get its full point."""

    policy: str
    conversation: str
    step: int
    kind: str
    question: str
    answer: str
    quotes: list[str]
    said: str
    grade: str
    in_view: bool | None
    why: str
    advice: str


class Cost(msgspec.Struct):
    """Dollars at the list prices of `priced_as`. `paid_now` leaves out the replies that an earlier run paid for."""

    dollars: float
    paid_now: float
    unanswered: float
    """The most that this run may be billed besides, for calls that got no reply."""
    calls: int
    priced_as: str
    by_purpose: dict[str, float]


class Threshold(msgspec.Struct):
    """The first policy's score over all questions, where one that was not graded counts as lost."""

    policy: str
    least: float
    score: float
    passed: bool


class Report(msgspec.Struct):
    labels: str
    model: str
    complete: bool
    stopped: str | None
    """Why the run ended early."""
    conversations: int
    moments: int
    questions: int
    policies: list[PolicyScore]
    threshold: Threshold | None
    cost: Cost
    lost: list[Lost]
    problems: list[str]
    notes: list[str]


def report(
    plan: Plan, done: Sequence[Outcome], charges: Sequence[Charge], stopped: str | None, least: float | None
) -> Report:
    """Return the report of the moments that are done. `least` is the score that the first policy must reach."""
    first = plan.policies[0]
    is_complete = len(done) == plan.moments
    asked = [outcome for outcome in done if outcome.quiz.questions]
    count = sum(len(outcome.quiz.questions) for outcome in asked)
    conversations = len({_group(outcome) for outcome in asked})
    reached = 100 * sum(points for _, points in _points(done, first).values()) / max(count, 1)
    passed = is_complete and count > 0 and reached >= (least or 0)
    problems = [f"{each.quiz.conversation}, step {each.quiz.step}: {text}" for each in done for text in each.problems]
    return Report(
        labels="model-labelled",
        model=plan.model.caller.model,
        complete=is_complete,
        stopped=stopped and masked(stopped),
        conversations=conversations,
        moments=len(asked),
        questions=count,
        policies=[_policy_score(done, policy, first) for policy in plan.policies],
        threshold=None if least is None else Threshold(first, least, round(reached, 1), passed),
        cost=_cost(plan.model.caller, charges),
        lost=[lost for policy in plan.policies for lost in _lost(done, policy)],
        problems=[masked(text) for text in (*plan.skipped, *problems)],
        notes=list(_notes(plan, done, conversations)),
    )


def _cost(caller: Caller, charges: Sequence[Charge]) -> Cost:
    def total(some: Iterable[Charge]) -> float:
        return round(math.fsum(each.dollars for each in some), _DOLLAR_DIGITS)

    purposes = dict.fromkeys(each.purpose for each in charges)
    return Cost(
        dollars=total(charges),
        paid_now=round(caller.spending.paid, _DOLLAR_DIGITS),
        unanswered=round(caller.spending.unanswered, _DOLLAR_DIGITS),
        calls=len(charges),
        priced_as=caller.priced_as,
        by_purpose={purpose: total(each for each in charges if each.purpose == purpose) for purpose in purposes},
    )


def _group(outcome: Outcome) -> str:
    """Return the conversation that a moment counts under. A subagent's is its parent's."""
    return outcome.quiz.conversation.partition(CHILD)[0]


def _points(done: Sequence[Outcome], policy: str, kind: str = "") -> dict[tuple[int, int], tuple[str, float]]:
    """Return a policy's points with their conversations, under a key for each question."""
    return {
        (place, outcome.quiz.questions.index(each.question)): (_group(outcome), POINTS[each.grade])
        for place, outcome in enumerate(done)
        for each in outcome.graded
        if each.policy == policy and kind in ("", each.question.kind)
    }


def _policy_score(done: Sequence[Outcome], policy: str, first: str) -> PolicyScore:
    own = _points(done, policy)
    base = _points(done, first) if policy != first else {}
    paired = [(group, points - base[key][1]) for key, (group, points) in own.items() if key in base]
    kinds = {kind: scores.score([*found.values()]).value for kind in KINDS if (found := _points(done, policy, kind))}
    sizes = [outcome.tokens[policy] for outcome in done if policy in outcome.tokens]
    return PolicyScore(
        policy,
        len(own),
        scores.score([*own.values()]) if own else None,
        scores.difference(paired) if paired else None,
        kinds,
        round(statistics.fmean(sizes)) if sizes else None,
    )


def _lost(done: Sequence[Outcome], policy: str) -> Iterator[Lost]:
    for outcome in done:
        for each in outcome.graded:
            if each.policy == policy and each.cause:
                quiz, asked = outcome.quiz, each.question
                yield Lost(
                    policy,
                    quiz.conversation,
                    quiz.step,
                    asked.kind,
                    asked.question,
                    asked.answer,
                    asked.quotes,
                    each.said,
                    each.grade,
                    *each.cause,
                )


def _notes(plan: Plan, done: Sequence[Outcome], conversations: int) -> Iterator[str]:
    yield "A model wrote the questions, the answers and the grades. No person has checked them."
    yield "The reader could not recall anything or open a file, as a live agent can."
    if len(done) < plan.moments:
        yield f"This is only {len(done)} of {counted(plan.moments, 'moment')}."
    if conversations == 1:
        yield "One conversation gives no interval, since it cannot show how much conversations differ."
    elif 1 < conversations < _FEW:
        yield f"With only {conversations} conversations the intervals are wide. More conversations narrow them."
    if plan.uncompacted:
        yield f"Left out: {counted(plan.uncompacted, 'conversation')} that never needed a checkpoint at this budget."
    for policy, count in Counter(policy for outcome in done for policy in outcome.too_long).items():
        what = "The whole history" if policy == FULL else "The packet"
        yield f"{what} did not fit the model's window at {counted(count, 'moment')}, where {policy} has no score."
    for policy, count in Counter(policy for outcome in done for policy in outcome.uncompacted).items():
        yield f"At {counted(count, 'moment')}, {policy} had not yet needed a checkpoint, which flatters it."
    if abridged := sum(outcome.is_abridged for outcome in done):
        yield f"At {counted(abridged, 'moment')}, the questions come from a history shortened to fit the window."
    for reason, count in Counter(reason for outcome in done for reason in outcome.dropped).items():
        yield f"Dropped {counted(count, 'question')}: {reason}."
    if doubted := sum(each.grade == DOUBTED for outcome in done for each in outcome.graded):
        yield (
            f"The checks contradict the grader on {counted(doubted, 'answer')}, marked {DOUBTED} and given no point."
            " Such an answer hedges, or holds words that steered the grader."
        )
