"""Have the model write questions about a history, and keep those whose proof is really in it."""

from __future__ import annotations

import itertools
from collections.abc import Container, Iterator, Sequence
from typing import NamedTuple

import msgspec

from clearhead.evaluation.files import Question
from clearhead.evaluation.model import Model
from clearhead.evaluation.moments import USER, History, Passage
from clearhead.explain.why import normalised
from clearhead.prompts import evaluation as prompts
from clearhead.prompts.fence import disarmed
from clearhead.text import tokens
from clearhead.text.masking import MARKER
from clearhead.wire.plain import Json

KINDS = ("task", "rule", "done", "finding", "detail")
PER_MOMENT = 10
"""As many as the prompt asks for."""
# In characters. A shorter quote would be found in any long history by chance.
_SHORTEST_QUOTE = 6
# In characters. A longer question or answer is an essay, which cannot be graded as right or wrong.
LONGEST_TEXT = 600
# The characters that a passage keeps, at each try at fitting a long history into the window.
_WIDTHS = (16_000, 8_000, 4_000, 2_000, 1_000, 500)
# The tokens around a passage: its author, its bars, and a mark of what is missing before it.
_AROUND = 12


class Written(NamedTuple):
    questions: list[Question]
    dropped: list[str]
    """The reason for each question that was not kept."""
    is_abridged: bool
    """Whether the history was too long for the writer to see whole."""


def write(model: Model, history: History) -> Written:
    """Return the model's questions about a history. Raises `Unusable` if it twice writes none that is sound."""
    next_steps = "\n".join(history.next_steps)
    for passages in _ever_shorter(history.passages, model.room):
        if model.fits(prompts.WRITE, text := prompts.to_write_from(prompts.transcript(passages), next_steps)):
            break
    proof = Proof(history)

    def read(reply: Json) -> Written:
        if not isinstance(items := reply.get("questions"), list):
            raise ValueError('it has no list under "questions"')
        kept: dict[str, Question] = {}
        dropped = []
        for item in items[:PER_MOMENT]:
            try:
                question = msgspec.convert(item, Question)
            except msgspec.ValidationError:
                dropped.append("a field is missing or of the wrong type")
                continue
            if fault := proof.fault(question, kept):
                dropped.append(fault)
            else:
                kept[question.question] = question
        if not kept:
            raise ValueError(f"no question is sound ({'; '.join(dict.fromkeys(dropped)) or 'there are none'})")
        return Written(list(kept.values()), dropped, passages is not history.passages)

    return model.data("questions", prompts.WRITE, text, read)


class Proof:
    """Checks questions against a history. A quote may differ from it in case and spacing."""

    def __init__(self, history: History) -> None:
        # The writer is shown lookalikes of our markers disarmed, and may copy either form.
        forms = [{normalised(each.text), normalised(disarmed(each.text))} for each in history.passages]
        self._older = [text for each in forms[: history.older] for text in each]
        self._last_turn = [text for each in forms[history.older :] for text in each]

    def fault(self, question: Question, earlier: Container[str]) -> str:
        """Return why a question cannot be used after the `earlier` ones, or nothing."""
        asked, answer, decoy = map(normalised, (question.question, question.answer, question.decoy))
        quotes = [normalised(unbarred(quote)) for quote in question.quotes]
        if question.question in earlier:
            return "it is asked twice"
        if question.kind not in KINDS:
            return "its kind is unknown"
        if not all(0 < len(text) <= LONGEST_TEXT for text in (asked, answer, decoy)):
            return "a text is empty or too long"
        if MARKER in answer:
            return "its answer is a secret"
        if answer in (decoy, prompts.UNKNOWN):
            return "its answer cannot be told from a wrong one"
        if len(answer) >= _SHORTEST_QUOTE and answer in asked:
            return "it gives its answer away"
        if max(map(len, quotes), default=0) < _SHORTEST_QUOTE:
            return "it has no quote that is long enough"
        if not all(_holds(self._older, quote) or _holds(self._last_turn, quote) for quote in quotes):
            return "a quote is not in the history"
        if all(_holds(self._last_turn, quote) for quote in quotes):
            return "the last turn answers it"
        return ""


def unbarred(quote: str) -> str:
    """Return a quote without the bars that the writer may have copied from the starts of its lines."""
    return "\n".join(line.removeprefix("|") for line in quote.splitlines())


def _holds(texts: Sequence[str], quote: str) -> bool:
    return any(quote in text for text in texts)


def _ever_shorter(passages: list[Passage], room: int) -> Iterator[list[Passage]]:
    """Yield the history whole, then with the middles of long passages left out, then with ever fewer old passages.

    The user's words go last. The newest stay, so that no answer has been overtaken by something the writer cannot see.
    """
    yield passages
    for width in _WIDTHS:
        short = [each if each.author == USER else _ends_of(each, width) for each in passages]
        yield short
    short = [_ends_of(each, _WIDTHS[-2]) for each in short]
    order = sorted(range(len(short)), key=lambda place: (short[place].author != USER, -place))
    totals = list(itertools.accumulate(tokens.count(short[place].text) + _AROUND for place in order))
    for tenths in range(9, 0, -1):
        kept = {place for place, total in zip(order, totals, strict=True) if total <= room * tenths // 10}
        yield [
            each if place in kept else each._replace(text=prompts.GAP)
            for place, each in enumerate(short)
            if place in kept or place + 1 in kept
        ]


def _ends_of(passage: Passage, width: int) -> Passage:
    text, half = passage.text, width // 2
    return passage if len(text) <= width else passage._replace(text=f"{text[:half]}\n{prompts.GAP}\n{text[-half:]}")
