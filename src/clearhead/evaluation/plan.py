"""Choose the moments to test, and estimate what that will cost. Nothing here calls the model."""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from clearhead.errors import BudgetError, RequestError, SettingsError, StoreError, TranscriptError
from clearhead.evaluation.files import Question, Quiz
from clearhead.evaluation.model import Model
from clearhead.evaluation.moments import BELIEF, BRIEF, FULL, SUMMARY, History, Replay, Replayed, histories
from clearhead.evaluation.questions import KINDS, Proof
from clearhead.evaluation.replies import Replies, Reply
from clearhead.evaluation.sources import Source
from clearhead.prompts import evaluation as prompts
from clearhead.text import clipped, tokens

UNREADABLE = (TranscriptError, RequestError, BudgetError, StoreError)
"""What is wrong with one conversation, and need not stop the others."""
# The tokens to expect: of instructions with questions, of each kind of reply, and of what the grader is given.
_ASKING = 600
_QUESTIONS = 1_500
_ANSWERS = 500
_GRADES = 400
_SHEET = 2_500
# A brief or a summary takes about this share of the budget, up to so many tokens.
_NOTES_SHARE, _LONGEST_NOTES = 0.05, 2_000
_QUESTION_WIDTH = 60


class Moment(NamedTuple):
    """A step to test, with its sizes under `belief`. One without questions may move to another policy's compaction."""

    step: int
    history_tokens: int
    packet_tokens: int
    budget: int
    compactions: int
    """Up to and with this step."""
    questions: list[Question]
    """Empty unless they were saved."""


class Case(NamedTuple):
    source: Source
    moments: list[Moment]


@dataclass
class Plan:
    """What to test. `settings` are the keywords of every context."""

    policies: Sequence[str]
    settings: Mapping[str, Any]
    model: Model
    cases: list[Case] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    """Each conversation that cannot be read, with the cause."""
    uncompacted: int = 0
    """How many conversations stay within the budget, where the policies hardly differ."""

    @property
    def moments(self) -> int:
        return sum(len(case.moments) for case in self.cases)

    @property
    def replies(self) -> list[Replies]:
        """For each case, where its replies are kept."""
        return [case.source.replies or self.model.caller.file for case in self.cases]

    def saved(self) -> dict[str, Reply]:
        """Return the replies that earlier runs have kept in those places, by key."""
        return {key: reply for kept in dict.fromkeys(self.replies) for key, reply in kept.saved.items()}

    def choose(
        self, sources: Sequence[Source], most_conversations: int, most_moments: int, progress: Callable[[float], None]
    ) -> None:
        """Add steps at which `belief` has just compacted, spread evenly over each conversation's compactions.

        `progress` is told the share of the work that is done.
        """
        seen = set[str]()
        for place, source in enumerate(sources):
            if len(self.cases) == most_conversations:
                break
            progress(max(place / len(sources), len(self.cases) / most_conversations))
            try:
                steps = self._steps(source, math.inf)
                compacted = [step for step, each in enumerate(steps, 1) if each.has_compacted]
                count = min(most_moments, len(compacted))
                chosen = [compacted[(2 * number + 1) * len(compacted) // (2 * count)] for number in range(count)]
                found = histories(source, chosen, self.settings) if chosen else {}
            except UNREADABLE as error:
                self.skipped.append(f"{source.name}: {error}")
                continue
            if not chosen:
                self.uncompacted += 1
            # A copy of a conversation would pass for more evidence than there is.
            if new := [_moment(steps, step, each, []) for step, each in found.items() if each.fingerprint not in seen]:
                self.cases.append(Case(source, new))
            seen |= {each.fingerprint for each in found.values()}

    def follow(self, sources: Sequence[Source], quizzes: Sequence[Quiz]) -> None:
        """Add the moments of saved questions. Raises `SettingsError` unless every question still has its proof."""
        named = {source.name: source for source in sources}
        for name in dict.fromkeys(quiz.conversation for quiz in quizzes):
            if name not in named:
                raise SettingsError(f"the saved questions are about {name}, which is not among the conversations given")
            own = [quiz for quiz in quizzes if quiz.conversation == name]
            wanted = [quiz.step for quiz in own]
            try:
                steps = self._steps(named[name], max(wanted))
                found = histories(named[name], wanted, self.settings)
            except UNREADABLE as error:
                raise type(error)(f"{name}: {error}") from None
            for quiz in own:
                _check(quiz, found.get(quiz.step))
            moments = [_moment(steps, quiz.step, found[quiz.step], quiz.questions) for quiz in own]
            self.cases.append(Case(named[name], moments))

    def estimate(self) -> tuple[int, float]:
        """Return the calls and the dollars to expect, if no reply is saved and the model does not reason at length."""
        calls = sum(1 for case in self.cases for _ in self._calls(case))
        return calls, sum(map(self.dollars_for, self.cases))

    def dollars_for(self, case: Case) -> float:
        """Return one conversation's part of the estimate."""
        return sum(self.model.caller.price(min(prompt, self.model.room), reply) for prompt, reply in self._calls(case))

    def _calls(self, case: Case) -> Iterator[tuple[int, int]]:
        """Yield the tokens of each call's prompt and reply."""
        last = max(case.moments, key=lambda moment: moment.step)
        notes = min(int(last.budget * _NOTES_SHARE), _LONGEST_NOTES)
        for policy in self.policies:
            if policy in (BRIEF, SUMMARY):
                yield from itertools.repeat((last.budget, notes), last.compactions)
        for moment in case.moments:
            whole = moment.history_tokens + _ASKING
            if not moment.questions:
                yield whole, _QUESTIONS
            for policy in self.policies:
                if policy != FULL:
                    yield moment.packet_tokens + _ASKING, _ANSWERS
                elif whole <= self.model.room:
                    yield whole, _ANSWERS
            yield _SHEET, _GRADES  # by the key
            yield _SHEET, _GRADES  # by the decoy

    def _steps(self, source: Source, last: float) -> list[Replayed]:
        with contextlib.closing(Replay(source, BELIEF, self.settings, self.model)) as replay:
            replay.reach(last)
            return replay.steps


def _moment(steps: Sequence[Replayed], step: int, history: History, questions: list[Question]) -> Moment:
    whole = tokens.count(prompts.transcript(history.passages))
    compactions = sum(each.has_compacted for each in steps[:step])
    return Moment(step, whole, steps[step - 1].tokens, steps[step - 1].budget, compactions, questions)


def _check(quiz: Quiz, history: History | None) -> None:
    if history is None:
        raise SettingsError(f"the saved questions are about step {quiz.step} of {quiz.conversation}, which has none")
    proof = Proof(history)
    for number, question in enumerate(quiz.questions):
        if fault := proof.fault(question, [each.question for each in quiz.questions[:number]]):
            if question.kind not in KINDS:
                fault = f"its kind is {question.kind!r}, and must be one of {', '.join(KINDS)}"
            place = f"{quiz.conversation}, step {quiz.step}"
            raise SettingsError(f"{place}: cannot ask {clipped(question.question, _QUESTION_WIDTH)!r}: {fault}")
