"""How often the names and lines that the agent's next call quoted were still in view."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple
from weakref import WeakKeyDictionary

from clearhead.text import as_json, names, strings_in, without_colour
from clearhead.wire.message import Message
from clearhead.wire.request import Request

_SHORTEST_LINE, _COMPARED = 20, 160
_LINE_NUMBER = re.compile(r"^\s*(?:[\w./-]+[:-])?\d+(?:[:→|\t-])")


class Miss(NamedTuple):
    step: int
    text: str


@dataclass
class Risk:
    """Only what a tool or the user said first counts: the agent can make up its own words again."""

    steps: int = 0
    """Those whose call quoted anything."""
    steps_served: int = 0
    quotes: int = 0
    misses: list[Miss] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._told: set[str] = set()
        self._said: set[str] = set()
        self._texts: WeakKeyDictionary[Message, str] = WeakKeyDictionary()

    def add(self, step: int, whole: Request, packet: Request, reply: Sequence[Message], is_fenced: bool) -> None:
        for message in whole.messages:
            if message not in self._texts:
                found = _quotable(self._text(message))
                if message.role != "assistant":
                    self._told |= found - self._said
                self._said |= found
        quoted = sorted(_quotable("\n".join(_call_texts(reply, is_fenced))) & self._told)
        missing = [text for text in quoted if not self._shows(packet, text) and self._shows(whole, text)]
        self.steps += bool(quoted)
        self.steps_served += bool(quoted) and not missing
        self.quotes += len(quoted)
        self.misses += [Miss(step, text) for text in missing]

    def _shows(self, request: Request, text: str) -> bool:
        return any(text in self._text(message) for message in reversed([*request.lead, *request.messages]))

    def _text(self, message: Message) -> str:
        if message not in self._texts:
            texts = [part.written for part in message.parts]
            unpacked = (string for text in texts for string in strings_in(as_json(text)))
            self._texts[message] = without_colour("\n".join([*texts, *unpacked]))
        return self._texts[message]


def _call_texts(reply: Sequence[Message], is_fenced: bool) -> Iterable[str]:
    for part in (part for message in reply for part in message.parts):
        if part.kind == "call":
            yield part.written
        elif part.kind == "text" and is_fenced:
            yield from part.text.split("```")[-2:-1]


def _quotable(text: str) -> set[str]:
    lines = (_LINE_NUMBER.sub("", line[: 2 * _COMPARED]).strip()[:_COMPARED] for line in text.splitlines())
    return {*names(text), *(line for line in lines if len(line) >= _SHORTEST_LINE)}
