"""Tell, from their wording alone, whether two passages give different answers to the same question."""

from __future__ import annotations

import functools
import re
from typing import NamedTuple

from clearhead.retrieval.need import Need
from clearhead.text.sentences import spans
from clearhead.text.terms import terms

_SAME_SUBJECT = 0.65
_FIGURE = re.compile(r"(?<![\w-])\d+(?:[.,:]\d+)*")
_LIST_NUMBER = re.compile(r"^\d+[.)]\s")
_NEGATION = re.compile(r"\b(?:not?|never|cannot|non|nie|nu|nicht|keine?|pas)\b|n['\u2019]t\b", re.I)
_NEGATION_TERMS = frozenset(terms("never cannot non nie nu nicht kein pas"))


class _Statement(NamedTuple):
    subject: frozenset[str]
    figures: frozenset[str]
    is_negated: bool


def disagree(first: str, second: str, need: Need) -> bool:
    """Each has a sentence that the other lacks, in nearly the same words, with other figures or a negation."""
    if not (_is_definite(first) or _is_definite(second)):
        return False
    ours, theirs = _statements(first), _statements(second)
    asked = set(_FIGURE.findall(need.text))
    return any(_contradict(one, other, asked) for one in ours - theirs for other in theirs - ours)


def _contradict(one: _Statement, other: _Statement, asked: set[str]) -> bool:
    shared = len(one.subject & other.subject)
    if shared < 2 or shared < _SAME_SUBJECT * len(one.subject | other.subject):
        return False
    if one.figures - other.figures and other.figures - one.figures:
        # "Room 12 is on floor 1" and "room 30 is on floor 3" are about different things to one who asks of room 12.
        return not (asked & (one.figures ^ other.figures) and len(one.figures - other.figures) > 1)
    return one.is_negated != other.is_negated


@functools.lru_cache(maxsize=256)
def _is_definite(text: str) -> bool:
    return bool(_FIGURE.search(text) or _NEGATION.search(text))


@functools.lru_cache(maxsize=256)
def _statements(text: str) -> frozenset[_Statement]:
    sentences = (_LIST_NUMBER.sub("", text[start:end]) for start, end in spans(text))
    return frozenset(
        _Statement(
            frozenset(terms(_FIGURE.sub(" ", each))) - _NEGATION_TERMS,
            frozenset(_FIGURE.findall(each)),
            bool(_NEGATION.search(each)),
        )
        for each in sentences
    )
