"""How likely the agent is to copy a name or a line from a result into one of its next calls.

Two logistic models over what the conversation shows so far. `benchmarks/fit_forecast.py` fits the weights.
"""

from __future__ import annotations

import itertools
import math
import re
from bisect import bisect_left, bisect_right
from collections import defaultdict
from math import log1p
from typing import NamedTuple

from clearhead.beliefs.calls import files_of, has_failed, reads_a_file
from clearhead.compose.evidence.lines import lines_in, words_of
from clearhead.compose.evidence.readings import Reading
from clearhead.compose.evidence.usage import Usage, Use
from clearhead.conversation import Conversation, Piece

Features = dict[str, float]

STEPS_AHEAD = 20
NAME_WEIGHTS: Features = {
    "base": -0.38,
    "calls": -0.92,
    "copied_nearby": -1.25,
    "depth": -0.08,
    "habit": 0.48,
    "is_dunder": 0.49,
    "last_seen": -0.2,
    "line_asked": 0.68,
    "lines": 0.2,
    "names_copied": 0.28,
    "often_copied": 0.85,
    "other_names": -0.41,
    "was_copied": 1.06,
    "words": -0.42,
    "words_asked": -0.46,
    "words_hot": 0.61,
    "words_known": 1.22,
    "words_telling": 0.26,
}
LINE_WEIGHTS: Features = {
    "age": -0.21,
    "base": -0.21,
    "calls": -0.41,
    "copied_alone": 1.09,
    "depth": -0.14,
    "habit": 0.67,
    "has_failed": -0.8,
    "is_file_read": 0.84,
    "is_import": 1.25,
    "is_of_a_file": -0.1,
    "length": -1.22,
    "names_copied": 0.92,
    "often_copied": 0.4,
    "read_again": 0.67,
    "was_copied": 1.28,
    "words_asked": 0.6,
    "words_telling": 0.25,
}

_NEARBY = 5
_PASSAGE = 8
_IMPORT = re.compile(r"(?:import|from|use|#include) ")
_UNUSED = Use()


class _Output(NamedTuple):
    features: Features
    """Those that all its lines share."""
    copied: list[int]
    """A running count of its lines that calls have copied."""


class Forecast:
    def __init__(self, conversation: Conversation, readings: list[Reading]) -> None:
        self.usage = usage = Usage(conversation)
        self._conversation, self._readings = conversation, readings
        self._outputs: dict[tuple[int, int], _Output] = {}
        self._heat = {word: log1p(uses) for word, uses in usage.agents_words.items()}
        self._telling = {word: heat * usage.rarity(word) for word, heat in self._heat.items()}
        self.hosts: defaultdict[str, list[Reading]] = defaultdict(list)
        """The lines in which each name stands."""
        for reading in readings:
            for name in reading.line.names & usage.told:
                self.hosts[name].append(reading)

    def names(self) -> dict[str, float]:
        return {name: _chance(NAME_WEIGHTS, self.name_features(name)) for name in self.hosts}

    def lines(self) -> list[float]:
        """Neighbours share their chances by length. An edit copies a whole passage, and half of one is of no use."""
        chances = []
        for _, output in itertools.groupby(self._readings, key=lambda reading: reading.piece[:2]):
            readings = list(output)
            orders = [reading.order for reading in readings]
            uses = list(itertools.accumulate(map(self._line, readings), initial=0.0))
            sizes = list(itertools.accumulate((reading.line.size for reading in readings), initial=0.0))
            for _, line, order in readings:
                start, stop = bisect_left(orders, order - _PASSAGE), bisect_right(orders, order + _PASSAGE)
                chances.append(line.size * (uses[stop] - uses[start]) / (sizes[stop] - sizes[start]))
        return chances

    def name_features(self, name: str) -> Features:
        hosts, words, usage = self.hosts[name], words_of(name), self.usage
        host = max(hosts, key=lambda reading: _mean(self._heat, reading.line.words))
        copied = self._output(host.piece).copied
        start, stop = max(host.order - _NEARBY, 0), min(host.order + _NEARBY + 1, len(copied) - 1)
        return self._shared(name, words, host, is_line=False) | {
            "words": len(words),
            "words_known": sum(word in self._heat for word in words) / (len(words) + 1),
            "words_hot": _mean(self._heat, words),
            "words_asked": _mean(usage.users_words, words),
            "line_asked": _mean(usage.users_words, host.line.words),
            "lines": log1p(len(hosts)),
            "other_names": log1p(len(host.line.names)),
            "copied_nearby": (copied[stop] - copied[start]) / (stop - start),
            "last_seen": log1p(usage.last_age[name]),
            "is_dunder": name.startswith("__"),
        }

    def line_features(self, reading: Reading) -> Features:
        code = reading.line.code
        return (
            self._shared(code, reading.line.words, reading, is_line=True)
            | self._output(reading.piece).features
            | {
                "length": log1p(len(code)),
                "copied_alone": log1p(10 * self.usage.in_calls.get(code, _UNUSED).focus),
                "words_asked": _mean(self.usage.users_words, reading.line.words),
                "is_import": bool(_IMPORT.match(code)),
            }
        )

    def _line(self, reading: Reading) -> float:
        return _chance(LINE_WEIGHTS, self.line_features(reading)) if reading.line.code in self.usage.told else 0

    def _shared(self, thing: str, words: tuple[str, ...], reading: Reading, is_line: bool) -> Features:
        usage, calls = self.usage, self.usage.in_calls
        copies = calls.get(thing, _UNUSED).count
        return {
            "base": 1,
            "habit": math.log(usage.habit(is_line)),
            "calls": log1p(usage.calls),
            "was_copied": copies > 0,
            "often_copied": log1p(copies),
            "names_copied": log1p(max((calls[name].lately for name in reading.line.names if name in calls), default=0)),
            "words_telling": _mean(self._telling, words),
            "depth": log1p(reading.order),
        }

    def _output(self, piece: Piece) -> _Output:
        if piece[:2] not in self._outputs:
            usage, lines = self.usage, lines_in(self._conversation, piece)
            call = made.part if (made := self._conversation.call_of(piece)) else None
            features = {
                "age": log1p(usage.ages[piece.place]),
                "is_file_read": bool(call and reads_a_file(call)),
                "is_of_a_file": bool(call and files_of(call)),
                "has_failed": has_failed(piece.part),
                "read_again": sum(usage.in_results[line.code] > 1 for line in lines) / len(lines),
            }
            copied = itertools.accumulate((line.code in usage.in_calls for line in lines), initial=0)
            self._outputs[piece[:2]] = _Output(features, list(copied))
        return self._outputs[piece[:2]]


def _mean(values: dict[str, float], words: tuple[str, ...]) -> float:
    """With one word more, so that a single word does not count as much as several."""
    return sum(values.get(word, 0) for word in words) / (len(words) + 1)


def _chance(weights: Features, features: Features) -> float:
    return 1 / (1 + math.exp(-sum(weight * features[name] for name, weight in weights.items())))
