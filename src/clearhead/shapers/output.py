"""What a shaper is given, and which of its lines the current question is about."""

from __future__ import annotations

import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from clearhead.lazy import lazy
from clearhead.prompts import RecallAddress
from clearhead.text import lines_of, names, scoring, strings_in, without_colour, words

_SAMPLE_LINES = 150
_GOLDEN_RATIO = (1 + 5**0.5) / 2


@dataclass(frozen=True)
class Output:
    """A tool's result that is above its cap."""

    text: str
    cap: int
    """The most tokens that the shaped text may have."""
    source: RecallAddress
    tool: str = ""
    arguments: Mapping[str, object] = field(default_factory=dict)
    question: str = ""
    """The user's latest request."""
    intent: str = ""
    """What the agent said as it made the call."""
    fields: tuple[str, ...] = ()
    is_file: bool = False
    """Whether the call was made to read a file."""
    programs: frozenset[str] = frozenset()
    """The names of the programs that a command ran, or else the words of the tool's name."""

    @lazy
    def lines(self) -> list[str]:
        return lines_of(self.text)

    @lazy
    def command(self) -> str:
        return " ".join(strings_in(dict(self.arguments)))[:1000]

    @lazy
    def sample(self) -> list[str]:
        """Lines from all over the text, to tell its kind by. Even steps would see one line of a repeating block."""
        step = max(1, len(self.lines) // _SAMPLE_LINES)
        starts = enumerate(range(0, len(self.lines) - step + 1, step))
        spread = [self.lines[start + int(turn * _GOLDEN_RATIO % 1 * step)] for turn, start in starts]
        return [without_colour(line[:500]).rstrip() for line in spread if line.strip()]

    def mostly(self, test: Callable[[str], object], share: float = 0.6) -> bool:
        """Whether a share of the sampled lines pass a test."""
        return len(self.sample) >= 3 and sum(1 for line in self.sample if test(line)) >= share * len(self.sample)


Shaper = Callable[[Output], "str | None"]
"""Returns the text to send, or None for an output that is not of its kind."""


# The lines that the question is about

_MOST_TERMS = 50
# A word in more lines than this tells none from another. A name is still worth following to where it is defined.
_MOST_HITS, _MOST_HITS_OF_A_NAME = 60, 300
# A short term may stand inside other words very many times.
_MOST_PLACES = 600
_QUESTION_CHARACTERS = 1500
# A shorter word begins too many others.
_SHORTEST_STEM = 4
_JOINED = re.compile(r"\b\w{1,60}(?:[-./:@]\w{1,60}){1,8}|(?<=[`\"])\w[^`\"\n]{2,60}(?=[`\"])")
# A name counts double, and so does a line that defines what it names. A term that only begins a word counts less.
_NAME_WEIGHT, _DEFINITION_WEIGHT, _PREFIX_WEIGHT = 2.0, 2.0, 0.6


def relevant(output: Output, lines: Sequence[str]) -> list[int]:
    """The lines that the question or the agent's remark names, best first."""
    return list(scored(output, lines))


def scored(output: Output, lines: Sequence[str], defines: Callable[[int], bool] | None = None) -> dict[int, float]:
    """Score the lines that the question or the agent's remark names, best first.

    Each further line with the same terms scores less, so that every term gets its turn.
    """
    text = "\n".join(lines).lower()
    scores, held = defaultdict[int, float](float), defaultdict[int, str](str)
    for term, weight in _terms(f"{output.question[:_QUESTION_CHARACTERS]}\n{output.intent[-_QUESTION_CHARACTERS:]}"):
        most = min(_MOST_HITS_OF_A_NAME if defines and weight > 1 else _MOST_HITS, max(3, len(lines) // 5))
        hits: dict[int, bool] = {}
        for number, is_whole in _lines_with(term, text):
            hits[number] = is_whole or hits.get(number, False)
            if len(hits) > most:
                break
        else:
            for number, is_whole in hits.items():
                scores[number] += weight * (1 if is_whole else _PREFIX_WEIGHT) * scoring.idf(len(hits), len(lines))
                held[number] += f"{term}\n"
    for number in filter(defines, scores) if defines else ():
        scores[number] *= _DEFINITION_WEIGHT
    turns = Counter[str]()
    for number in sorted(scores, key=lambda number: (-scores[number], number)):
        turns[held[number]] += 1
        scores[number] /= math.sqrt(turns[held[number]])
    return dict(sorted(scores.items(), key=lambda pair: (-pair[1], pair[0])))


def _terms(question: str) -> list[tuple[str, float]]:
    weights = dict.fromkeys((name.lower() for name in [*names(question), *_JOINED.findall(question)]), _NAME_WEIGHT)
    for word in words(question):
        weights.setdefault(word, 1.0)
    return list(weights.items())[:_MOST_TERMS]


def _lines_with(term: str, text: str) -> Iterator[tuple[int, bool]]:
    """Each line where a word begins with the term, and whether the term is the whole name there."""
    number = counted = 0
    at = text.find(term)
    for _ in range(_MOST_PLACES):
        if at < 0:
            return
        before, after = text[at - 1 : at], text[at + len(term) : at + len(term) + 1]
        runs_on = after.isdigit() if term[-1].isdigit() else after.isalpha() and len(term) < _SHORTEST_STEM
        if not (term.isascii() and (before.isalnum() or runs_on)):
            number += text.count("\n", counted, at)
            counted = at
            yield number, not (term.isascii() and (after.isalnum() or {before, after} & {"_", "-"}))
        at = text.find(term, at + len(term))
