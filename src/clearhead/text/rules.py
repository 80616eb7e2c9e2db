"""Rank the sentences of a user's messages by how likely each is to be a standing rule.

Scores are natural logarithms of odds. Each starts from the wording, and is moved by what needs no knowledge of the
language: where the sentence stands in its message, and how like the rest of the conversation it is.
"""

from __future__ import annotations

import bisect
import heapq
import itertools
import math
import re
import statistics
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from clearhead.lazy import lazy
from clearhead.text import rule_model
from clearhead.text.rule_model import Wording
from clearhead.text.sentences import ITEM, Span, is_prose, spans

# The sentences of one message, scored by their wording and their place in it

CONFIDENT = 1.5

_FENCE = re.compile(r'^[ \t]{0,8}(?:```|~~~|""")', re.M)
_NO_DIGITS = bytes.maketrans(b"123456789", b"0" * 9)
_LONGEST = 1500
_MOST_READ = 1000
_EDGE = 2
_SHORT_MESSAGE = 8
_LEANING_WORDS, _FRAGMENT_WORDS = 12, 3
_TOPIC_STEM = 5
_MOST_REMEMBERED = 200_000

# What each sign adds to the logarithm of the odds.
_NOT_PROSE = -4.0
_QUOTED = -1.5
_DEEP_INSIDE = -0.4
_ON_TOPIC = -2.0
_ODD_ONE_OUT = 1.5
_FROM_LEAD_IN = 0.6
_FROM_SIBLINGS = 0.5


class Candidate(NamedTuple):
    """A sentence that may be a rule, with those that it needs, and its score within its message."""

    spans: tuple[Span, ...]
    score: float
    is_confident: bool
    key: int
    """The same for the same words."""
    pairs: tuple[int, ...]
    """Of neighbouring words, hashed, with all numbers alike."""


class _Sentence:
    def __init__(self, text: str) -> None:
        item = ITEM.match(text)
        self.text, self.is_prose = text, is_prose(text)
        self.wording = rule_model.read(text[item.end() :] if item else text)

    @lazy
    def odds(self) -> float:
        return rule_model.odds(self.wording)


# By length and hash, so that no text is held on to. Every checkpoint reads every message again.
_remembered: dict[tuple[int, int], list[Candidate]] = {}
_held = 0


def candidates(text: str) -> list[Candidate]:
    """Score each sentence of a message as a rule, in the order of the text."""
    global _held
    key = len(text), hash(text)
    if (found := _remembered.get(key)) is None:
        found = _Message(text).candidates()
        if (_held := _held + len(found) + 1) > _MOST_REMEMBERED:
            _remembered.clear()
            _held = len(found)
        _remembered[key] = found
    return found


class _Message:
    def __init__(self, text: str) -> None:
        self._text, self._spans = text, spans(text)
        self._fences = [fence.start() for fence in _FENCE.finditer(text)]
        self._read: dict[int, _Sentence] = {}
        self._chosen = self._sifted()
        sentences = list(map(self._sentence, self._chosen))
        self._topics = Counter(stem for each in sentences for stem in _stems(each.wording))
        self._prose = sum(each.is_prose for each in sentences) / max(len(self._spans), 1)
        self._personal = sum(each.wording.has("me", "you") for each in sentences) / max(len(self._spans), 1)

    def candidates(self) -> list[Candidate]:
        found = []
        lead_in = None
        previous = -1
        for at in self._chosen:
            sentence = self._sentence(at)
            if at != previous + 1 or not (self._is_listed(at) or self._follows_closely(at, lead_in)):
                lead_in = None
            if sentence.wording.words:
                found.append(self._candidate(at, lead_in))
            if sentence.text.rstrip("*").endswith((":", "\uff1a")) and not (
                lead_in is not None and self._is_listed(at)
            ):
                lead_in = at
            previous = at
        return found

    def _candidate(self, at: int, lead_in: int | None) -> Candidate:
        sentence = self._sentence(at)
        odds, needed = sentence.odds, [at]
        if self._leans_back(at):
            needed.insert(0, at - 1)
            together = rule_model.odds(rule_model.read(f"{self._sentence(at - 1).text} {sentence.text}"))
            odds = max(odds, together - 1)
        if self._is_rider(at + 1):
            needed.append(at + 1)
        # "Never do these:" turns each item into its opposite, so an item is not quoted without it.
        if lead_in is not None and self._sentence(lead_in).wording.has("not", "ban", "always", "if", "rule", "limit"):
            needed.insert(0, lead_in)
            odds = max(odds, odds / 2) + _FROM_LEAD_IN * max(self._sentence(lead_in).odds, 0)
        is_quoted = sentence.text.startswith(">") or bisect.bisect(self._fences, self._spans[at][0]) % 2 == 1
        score = odds + self._standing(at) + (_QUOTED if is_quoted else 0)
        is_errand = "task" in sentence.wording.kinds[0] and not sentence.wording.has("always", "every", "if")
        words = ["", *sentence.wording.words, ""]
        return Candidate(
            spans=tuple(self._spans[each] for each in sorted(set(needed))),
            score=score,
            is_confident=score >= CONFIDENT and not (is_quoted or is_errand) and sentence.is_prose,
            key=hash(tuple(self._sentence(each).text for each in needed)),
            pairs=tuple(map(hash, dict.fromkeys(itertools.pairwise(words)))),
        )

    def _standing(self, at: int) -> float:
        """Return what a sentence's place in its message adds to its score.

        In a long message, the user's own sentences are at its edges, or unlike the paste around them.
        """
        sentence, count = self._sentence(at), len(self._spans)
        if not sentence.is_prose:
            return _NOT_PROSE
        if self._is_listed(at):
            around = [each for each in range(max(at - _EDGE, 0), min(at + _EDGE + 1, count)) if each != at]
            siblings = [self._sentence(each).odds for each in around if self._is_listed(each)]
            if (mean := sum(siblings) / max(len(siblings), 1)) > 0:
                return _FROM_SIBLINGS * min(mean, 2 * CONFIDENT) if sentence.odds < CONFIDENT else 0.0
        if count <= _SHORT_MESSAGE or not _EDGE <= at < count - _EDGE:
            return 0.0
        stems = _stems(sentence.wording)
        on_topic = sum(self._topics[stem] > 1 for stem in stems) / (len(stems) + 1)
        is_odd = self._prose < 1 / 3 or (self._personal < 1 / 5 and sentence.wording.has("me", "you"))
        depth = math.log(min(count, 100) / _SHORT_MESSAGE)
        return _DEEP_INSIDE * depth + _ON_TOPIC * on_topic + (_ODD_ONE_OUT if is_odd else 0)

    def _leans_back(self, at: int) -> bool:
        """Whether the sentence says "it" or "there" of something in the one before, or answers it."""
        if not at or not self._is_beside_last(at):
            return False
        read, before = self._sentence(at).wording, self._sentence(at - 1).wording
        if before.is_question and not read.is_question and len(read.words) <= _LEANING_WORDS:
            return True
        is_short = len(read.words) <= _LEANING_WORDS
        # An order of three words has room for its object.
        is_fragment = len(read.words) + read.has("order") <= _FRAGMENT_WORDS
        return (is_short and read.has("back")) or is_fragment or self._is_rider(at)

    def _is_rider(self, at: int) -> bool:
        """Whether the sentence is an exception or a condition to the one before."""
        if at >= len(self._spans) or not self._is_beside_last(at):
            return False
        return any("rider" in kinds for kinds in self._sentence(at).wording.kinds[:1])

    def _is_beside_last(self, at: int) -> bool:
        (start, end), (following, stop) = self._spans[at - 1], self._spans[at]
        if max(end - start, stop - following) > _LONGEST or self._text.count("\n", end, following) > 1:
            return False
        return not self._is_listed(at) and self._sentence(at - 1).is_prose and self._sentence(at).is_prose

    def _is_listed(self, at: int) -> bool:
        return bool(ITEM.match(self._text, self._spans[at][0]))

    def _follows_closely(self, at: int, lead_in: int | None) -> bool:
        """Whether a sentence is still under a lead-in, within an item or in a short list without bullets."""
        if lead_in is None:
            return False
        breaks = self._text.count("\n", self._spans[at - 1][1], self._spans[at][0])
        return breaks == 0 or (breaks == 1 and at - lead_in <= _SHORT_MESSAGE and not self._is_listed(lead_in + 1))

    def _sentence(self, at: int) -> _Sentence:
        if at not in self._read:
            self._read[at] = _Sentence(self._text[slice(*self._spans[at])])
        return self._read[at]

    def _sifted(self) -> list[int]:
        """The sentences to read closely. Of very many: the edges, and the most promising, one of each form."""
        fitting = [at for at, (start, end) in enumerate(self._spans) if end - start <= _LONGEST]
        if len(fitting) <= _MOST_READ:
            return fitting
        joined = rule_model.folded("\0".join(self._text[slice(*self._spans[at])].replace("\0", "") for at in fitting))
        forms = joined.encode(errors="replace").translate(_NO_DIGITS).split(b"\0")
        distinct = dict(zip(forms, fitting, strict=True))
        best = heapq.nlargest(_MOST_READ, distinct, key=rule_model.rough_odds)
        edge = _MOST_READ // 50
        return sorted({*fitting[:edge], *fitting[-edge:], *map(distinct.__getitem__, best)})


def _stems(read: Wording) -> set[str]:
    return {word[:_TOPIC_STEM] for word in read.words if len(word) >= _TOPIC_STEM}


# The ranking over a whole conversation

LIKELY, POSSIBLE = -1.5, -4.5
"""Few rules score under the first. Under the second is little but pasted material and repeated filler."""

_SAMENESS = 1.2
_MOST_NOVELTY = 1.5
_REPEATED = 0.7
_LENGTH = 1.5
_USUAL_CHARACTERS = 80
# Cues pile up in a long sentence, but make it no surer than this.
_SUREST = 4.0
# A document has many sentences that sound like rules. Past the first few of a message, each is worth less.
_CROWDING, _UNCROWDED = 1.2, 2


class Ranked(NamedTuple):
    """A sentence of a conversation, with its score as a rule."""

    score: float
    message: int
    spans: tuple[Span, ...]
    """The sentence, and those that it cannot be understood without."""
    is_confident: bool


def rules_in(text: str) -> list[str]:
    """The sentences of a user's message that are confidently standing rules, each with those that it leans on."""
    rules = (each.spans for each in candidates(text) if each.is_confident)
    quoted = list(dict.fromkeys(rules))
    parts = {(span,) for spans in quoted if len(spans) > 1 for span in spans}
    return list(dict.fromkeys(quote(text, spans) for spans in quoted if spans not in parts))


def ranked(messages: Sequence[str]) -> list[Ranked]:
    """Rank the sentences of the user's messages, best first.

    One that was said again is given where it was last said.
    """
    latest: dict[int, tuple[int, Candidate]] = {}
    times: Counter[int] = Counter()
    for number, message in enumerate(messages):
        for each in candidates(message):
            if each.key not in latest or each.score > latest[each.key][1].score - 1:
                latest[each.key] = number, each
            times[each.key] += 1
    uses = Counter(itertools.chain.from_iterable(each.pairs for _, each in latest.values()))
    logs = {pair: math.log(count) for pair, count in uses.items()}
    sameness = [sum(map(logs.__getitem__, each.pairs)) / len(each.pairs) for _, each in latest.values()]
    usual = min(_SAMENESS * statistics.median(sameness or [0]), _MOST_NOVELTY)
    found = []
    for (number, each), same in zip(latest.values(), sameness, strict=True):
        # Saying a rule again stresses it. Anything else that keeps coming back is a habit of speech.
        repeats = math.log(times[each.key]) * (_REPEATED / 2 if each.score >= CONFIDENT else -_REPEATED)
        size = sum(end - start for start, end in each.spans)
        cost = _LENGTH * math.log(max(size / _USUAL_CHARACTERS, 1))
        score = min(each.score, _SUREST) + usual - _SAMENESS * same + repeats - cost
        found.append(Ranked(score, number, each.spans, each.is_confident))
    return _spread(found)


def _spread(found: list[Ranked]) -> list[Ranked]:
    """Sort by score, with each further sentence of one message worth less."""
    spread, ahead = [], Counter[int]()
    for one in sorted(found, key=_best_first):
        ahead[one.message] += 1
        spread.append(one._replace(score=one.score - _CROWDING * math.log(max(ahead[one.message] / _UNCROWDED, 1))))
    return sorted(spread, key=_best_first)


def _best_first(each: Ranked) -> tuple[float, int]:
    return -round(each.score, 6), -each.message


def quote(text: str, spans: Sequence[Span]) -> str:
    """Join these spans of a text in order. Neighbours keep what stood between them, and a gap is marked."""
    parts, last = [], None
    for start, end in sorted(spans):
        if last is not None:
            if end <= last:
                continue
            start = max(start, last)
            gap = text[last:start] if start - last <= _USUAL_CHARACTERS else "…"
            parts.append(" … " if gap.strip() else gap)
        parts.append(text[start:end])
        last = end
    return "".join(parts)
