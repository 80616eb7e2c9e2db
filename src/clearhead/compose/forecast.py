"""How likely the agent is to copy a name or a line from a result into one of its next calls.

Two small logistic models over what the conversation shows so far. `benchmarks/fit_forecast.py` fits the weights.
"""

from __future__ import annotations

import itertools
import math
import re
from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

from clearhead.admit.shapers.source import is_read
from clearhead.compose.lines import Line, horizon, lines_in
from clearhead.conversation import Conversation, Piece

NAME_WEIGHTS = {
    "base": -3.1,
    "in_asked": 0.6,
    "in_call": 1.4,
    "in_result": -3.1,
    "in_said": 0.2,
    "is_path": 0.5,
    "is_short": -0.4,
    "lately_in_asked": 0.5,
    "lately_in_call": 1.1,
    "lately_in_result": 0.3,
    "lately_in_said": -0.1,
    "often_in_call": 0.3,
    "often_in_result": -0.3,
    "often_in_said": -0.3,
}
LINE_WEIGHTS = {
    "age": -1.3,
    "base": -0.9,
    "copied_nearby": 0.8,
    "in_asked": 0.1,
    "in_call": 0.9,
    "in_result": -0.9,
    "in_said": 0.1,
    "is_comment": -0.2,
    "is_declaration": 0.5,
    "is_file_read": 0.4,
    "is_import": 0.5,
    "is_statement": -0.7,
    "lately_in_call": 1.2,
    "lately_in_result": -1.5,
    "lately_in_said": -0.1,
    "names_in_use": 0.2,
    "often_in_call": 0.7,
    "often_in_result": -0.1,
    "output_length": -0.5,
}

_HALF_LIFE_TURNS = 10
_NEARBY = 4
_VOICES = {"call": "call", "result": "result", "document": "result"}
_DECLARATION = re.compile(r"(?:export |async |pub )?(?:def|class|function|func|fn|import|from|const|interface) ")
_COMMENT = re.compile(r"#|//|\*|/\*|\"\"\"")
_STATEMENT = re.compile(r"[=(){}\[\];:]")


@dataclass
class _Mentions:
    """In how many messages something stood, and the same with older ones fading."""

    count: int = 0
    recent: float = 0

    def add(self, fade: float) -> None:
        self.count += 1
        self.recent += fade


class Reading(NamedTuple):
    """A line, where it was last read."""

    piece: Piece
    lines: list[Line]
    order: int


class Forecast:
    def __init__(self, conversation: Conversation) -> None:
        self.told: set[str] = set()
        """Names and lines that a tool or the user said first. The agent can make up its own again."""
        self._conversation = conversation
        self._ages = _ages(conversation)
        self._mentions: defaultdict[str, defaultdict[str, _Mentions]] = defaultdict(lambda: defaultdict(_Mentions))
        self._chances: dict[str, float] = {}
        self._results: dict[tuple[int, int], tuple[dict[str, float], list[float]]] = {}
        seen: set[str] = set()
        for piece in conversation.pieces(horizon(conversation)):
            kind, role = piece.part.kind, conversation.messages[piece.place].role
            if kind in ("text", "call", "result", "document"):
                lines = lines_in(conversation, piece)
                found = {name for line in lines for name in line.names} | {line.code for line in lines if line.code}
                voice = _VOICES.get(kind) or ("said" if role == "assistant" else "asked")
                mentions, fade = self._mentions[voice], self._fade(piece)
                for each in found:
                    mentions[each].add(fade)
                if role != "assistant":
                    self.told |= found - seen
                seen |= found

    def name(self, name: str) -> float:
        if name not in self._chances:
            self._chances[name] = _chance(NAME_WEIGHTS, self.name_features(name)) if name in self.told else 0
        return self._chances[name]

    def line(self, reading: Reading) -> float:
        told = reading.lines[reading.order].code in self.told
        return _chance(LINE_WEIGHTS, self.line_features(reading)) if told else 0

    def name_features(self, name: str) -> dict[str, float]:
        return self._use(name) | {"is_path": "/" in name, "is_short": len(name) < 8}

    def line_features(self, reading: Reading) -> dict[str, float]:
        piece, lines, order = reading
        result, copied = self._result(piece, lines)
        code, start, stop = lines[order].code, max(order - _NEARBY, 0), min(order + _NEARBY + 1, len(lines))
        return (
            self._use(code)
            | result
            | {
                "is_import": code.startswith(("import ", "from ", "use ", "#include")),
                "names_in_use": self._in_use(lines[order].names),
                "copied_nearby": math.log1p(copied[stop] - copied[start]),
                "is_declaration": bool(_DECLARATION.match(code)),
                "is_comment": bool(_COMMENT.match(code)),
                "is_statement": bool(_STATEMENT.search(code)),
            }
        )

    def _use(self, text: str) -> dict[str, float]:
        features = {"base": 1.0}
        for voice in ("call", "said", "result", "asked"):
            if mentions := self._mentions[voice].get(text):
                features[f"in_{voice}"] = 1.0
                features[f"often_in_{voice}"] = math.log(mentions.count)
                features[f"lately_in_{voice}"] = math.log1p(4 * mentions.recent)
        return features

    def _result(self, piece: Piece, lines: list[Line]) -> tuple[dict[str, float], list[float]]:
        """The features that a result's lines share, and a running count of those that calls have copied."""
        if piece[:2] not in self._results:
            call = self._conversation.call_of(piece)
            command = call.part.written[:300] if call else ""
            shared = {
                "output_length": math.log(len(lines)),
                "is_file_read": bool(call and is_read(call.part.name, command)),
                "age": math.log1p(self._ages[piece.place]),
            }
            self._results[piece[:2]] = (
                shared,
                list(itertools.accumulate((line.code in self._mentions["call"] for line in lines), initial=0.0)),
            )
        return self._results[piece[:2]]

    def _in_use(self, names: frozenset[str]) -> float:
        calls = self._mentions["call"]
        return math.log1p(max((calls[name].recent for name in names if name in calls), default=0))

    def _fade(self, piece: Piece) -> float:
        return math.pow(0.5, self._ages[piece.place] / _HALF_LIFE_TURNS)


def _chance(weights: dict[str, float], features: dict[str, float]) -> float:
    return 1 / (1 + math.exp(-sum(weights.get(name, 0) * value for name, value in features.items())))


def _ages(conversation: Conversation) -> list[int]:
    """For each message, how many of the assistant's turns have begun since."""
    roles = ["", *(message.role for message in conversation.messages)]
    turns = list(itertools.accumulate(int(now == "assistant" != before) for before, now in itertools.pairwise(roles)))
    return [turns[-1] - turn for turn in turns]
