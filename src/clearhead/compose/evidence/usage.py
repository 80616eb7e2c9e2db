"""Who has used each name, line and word of a conversation, how often and how lately."""

from __future__ import annotations

import itertools
import math
from collections import Counter, defaultdict
from dataclasses import dataclass

from clearhead.compose.evidence.lines import horizon, lines_in
from clearhead.conversation import Conversation

_HALF_LIFE_TURNS = 10
# What was last in sight more turns ago than this was copied from memory, and not from the step before.
_LONG_AGO = 4
_PRIOR_CALLS = 10


@dataclass(slots=True)
class Use:
    count: int = 0
    lately: float = 0
    """The count, with older messages fading."""
    focus: float = 0
    """The same, with a message that holds much else counting for less."""


class Usage:
    """A thing is a name or a whole line. Its words are the parts of its names too: `get_user` has two."""

    def __init__(self, conversation: Conversation) -> None:
        self.ages = ages(conversation)
        self.told: set[str] = set()
        """The things that a tool or the user said first. The agent can make up its own again."""
        self.last_age: dict[str, int] = {}
        self.in_calls: defaultdict[str, Use] = defaultdict(Use)
        self.in_results: Counter[str] = Counter()
        self.agents_words: defaultdict[str, float] = defaultdict(float)
        """Counts, with older messages fading."""
        self.users_words: dict[str, float] = {}
        """1 for those of the current request, and less for older ones."""
        self.calls = 0
        self._results = self._old_names = self._old_lines = 0
        self._results_words: Counter[str] = Counter()
        request = conversation.request_before(len(conversation.messages))
        asked = self.ages[request[0].place] if request else 0
        for piece in conversation.pieces(horizon(conversation)):
            kind, age = piece.part.kind, self.ages[piece.place]
            if kind not in ("text", "call", "result", "document"):
                continue
            lines, is_agents = lines_in(conversation, piece), conversation.messages[piece.place].role == "assistant"
            names, codes = {name for line in lines for name in line.names}, {line.code for line in lines if line.code}
            things, words = names | codes, {word for line in lines for word in line.words}
            fade = math.pow(0.5, age / _HALF_LIFE_TURNS)
            if kind == "call":
                self._add_call(names, codes, age, fade)
            if is_agents:
                for word in words:
                    self.agents_words[word] += fade
            elif kind == "text":
                self.users_words |= dict.fromkeys(words, math.pow(0.5, (age - asked) / _HALF_LIFE_TURNS))
            else:
                self._results += 1
                self._results_words.update(words)
                self.in_results.update(things)
            if not is_agents:
                self.told.update(things.difference(self.last_age))
            self.last_age.update(dict.fromkeys(things, age))

    def rarity(self, word: str) -> float:
        return math.log((self._results + 1) / (self._results_words[word] + 0.5))

    def habit(self, of_lines: bool) -> float:
        """How often this agent's calls have reached far back. Some agents copy much, and some read again instead."""
        return ((self._old_lines if of_lines else self._old_names) + 0.5) / (self.calls + _PRIOR_CALLS)

    def _add_call(self, names: set[str], codes: set[str], age: int, fade: float) -> None:
        self.calls += 1
        self._old_names += any(self.last_age[name] - age > _LONG_AGO for name in names & self.told)
        self._old_lines += any(self.last_age[code] - age > _LONG_AGO for code in codes & self.told)
        for thing in (things := names | codes):
            use = self.in_calls[thing]
            use.count += 1
            use.lately += fade
            use.focus += fade / math.sqrt(len(things))


def ages(conversation: Conversation) -> list[int]:
    """For each message, how many of the assistant's turns have begun since."""
    roles = ["", *(message.role for message in conversation.messages)]
    turns = list(itertools.accumulate(int(now == "assistant" != before) for before, now in itertools.pairwise(roles)))
    return [turns[-1] - turn for turn in turns]
