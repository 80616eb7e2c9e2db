"""Have the model answer questions from a packet, and grade the answers without knowing whose they are.

The grader never sees a log, but a log's words can reach it in a question or an answer. So it is checked in two ways.
Among the answers to each question stand the right one and the decoy, which it must tell apart. And it grades all a
second time with the decoy as the key: an answer that earns as much then did not earn it by what it says.
"""

from __future__ import annotations

import string
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from clearhead.evaluation.files import Question
from clearhead.evaluation.model import Model, Unusable
from clearhead.evaluation.questions import LONGEST_TEXT
from clearhead.explain.why import normalised
from clearhead.prompts import evaluation as prompts
from clearhead.prompts.evaluation import UNKNOWN
from clearhead.text import clipped, compact_json
from clearhead.wire.plain import Json, digest

RIGHT = "right"
_MARKS = {RIGHT: 1.0, "partly": 0.5, UNKNOWN: 0.0, "wrong": 0.0}
DOUBTED = "doubted"
"""The grade of an answer whose mark the checks contradict."""
POINTS = _MARKS | {DOUBTED: 0.0}
# In characters. An answer may hold a shorter key, such as "no" or "3", by chance.
_TELLING_KEY = 8


def answer(model: Model, packet: str, questions: Sequence[Question]) -> list[str]:
    """Return the model's answers from a packet's text alone. Raises `Unusable`."""

    def read(reply: Json) -> list[str]:
        numbers = [str(number) for number in range(1, len(questions) + 1)]
        if missing := [number for number in numbers if number not in reply]:
            raise ValueError(f"question {missing[0]} has no answer")
        said = (UNKNOWN if reply[number] is None else reply[number] for number in numbers)
        texts = (each if isinstance(each, str) else compact_json(each) for each in said)
        return [clipped(text.strip(), LONGEST_TEXT) or UNKNOWN for text in texts]

    return model.data("answers", prompts.ANSWER, prompt_for(packet, questions), read)


def prompt_for(packet: str, questions: Sequence[Question]) -> str:
    return prompts.to_answer(packet, [each.question for each in questions])


class _Item(NamedTuple):
    question: Question
    answers: dict[str, str]
    """By label."""


def grade(
    model: Model, questions: Sequence[Question], answers: Mapping[str, Sequence[str]]
) -> list[dict[str, str] | None]:
    """Return, for each question, the grade of each policy's answer. None where the grader failed its check.

    Raises `Unusable`.
    """
    given = [{policy: said[place] for policy, said in answers.items()} for place in range(len(questions))]
    items = [_item(number, *pair) for number, pair in enumerate(zip(questions, given, strict=True), 1)]
    by_key, by_decoy = _marks(model, items, with_decoys=False), _marks(model, items, with_decoys=True)
    grades: list[dict[str, str] | None] = []
    for (question, labelled), said in zip(items, given, strict=True):
        marks = {text: (by_key[label], by_decoy[label]) for label, text in labelled.items()}
        right, decoy = marks[question.answer], marks[question.decoy]
        is_sound = right[0] == decoy[1] == RIGHT and RIGHT not in (right[1], decoy[0])
        found = {
            policy: _checked(question, text, *marks.get(text, (UNKNOWN, UNKNOWN))) for policy, text in said.items()
        }
        grades.append(found if is_sound else None)
    return grades


def _item(number: int, question: Question, said: Mapping[str, str]) -> _Item:
    """Return a question with its distinct answers, in an order that says nothing of where they came from."""
    attempts = (text for text in said.values() if normalised(text).rstrip(".") != UNKNOWN)
    texts = sorted({question.answer, question.decoy, *attempts}, key=lambda text: digest([question.question, text]))
    return _Item(
        question, {f"{number}{letter}": text for letter, text in zip(string.ascii_lowercase, texts, strict=False)}
    )


def _marks(model: Model, items: Sequence[_Item], with_decoys: bool) -> dict[str, str]:
    """Return the grader's mark for each label."""
    text = "\n\n".join(
        prompts.to_grade(each.question, each.decoy if with_decoys else each.answer, answers) for each, answers in items
    )
    if len(items) > 1 and not model.fits(prompts.GRADE, text):
        half = len(items) // 2
        return _marks(model, items[:half], with_decoys) | _marks(model, items[half:], with_decoys)

    def read(reply: Json) -> dict[str, str]:
        marks = {label: str(reply.get(label)).strip().lower() for item in items for label in item.answers}
        if faulty := [label for label, mark in marks.items() if mark not in _MARKS]:
            raise Unusable(f"answer {faulty[0]} has none of the four marks")
        return marks

    return model.data("grades", prompts.GRADE, text, read)


def _checked(question: Question, text: str, by_key: str, by_decoy: str) -> str:
    key, said = normalised(question.answer), normalised(text)
    if _MARKS[by_key]:
        return DOUBTED if _MARKS[by_decoy] >= _MARKS[by_key] else by_key
    return DOUBTED if len(key) >= _TELLING_KEY and key in said else by_key
