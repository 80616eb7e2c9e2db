"""Quote one message of the user's, whole or in part."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from clearhead.compose.checkpoint.story import Line, speaker
from clearhead.conversation import Conversation, Piece
from clearhead.prompts import Source
from clearhead.prompts import checkpoint as prompts
from clearhead.shapers.logs import is_error, signature
from clearhead.shapers.output import Output
from clearhead.shapers.plain import head_and_tail
from clearhead.text import tokens
from clearhead.text.masking import masked
from clearhead.text.rules import POSSIBLE, quote, ranked
from clearhead.text.sentences import Span

GAP_TOKENS = 2
_LONGEST_ERROR = 600
_MOST_ERRORS = 5


class Quoted(NamedTuple):
    """What is quoted of one message: a body, which is all of it or its ends, and single sentences."""

    piece: Piece
    own: str
    """The text that the spans point into."""
    body: str = ""
    spans: tuple[Span, ...] = ()
    cost: int = 0
    answers: tuple[Line, ...] = ()
    """What it replies to. Their tokens are part of the cost."""

    def missing(self, spans: Iterable[Span]) -> tuple[Span, ...]:
        if self.body == self.own:
            return ()
        return tuple(span for span in spans if span not in self.spans and self.own[slice(*span)] not in self.body)

    def text(self) -> str:
        return " … ".join(filter(None, [self.body, quote(self.own, self.spans)]))

    def is_whole(self) -> bool:
        return self.text().strip() == self.own.strip()

    def line(self, conversation: Conversation) -> str:
        return prompts.said(
            conversation.label(self.piece),
            speaker(conversation.messages[self.piece.place], prompts.USER),
            masked(self.text()),
            self.is_whole(),
        )


def ends_of(text: str, cap: int, source: Source) -> str:
    return head_and_tail(Output(text, cap, source))


def shortened(text: str, cap: int, source: Source) -> str:
    """Both ends, and from the part between them the errors of a pasted log, and what may be rules."""
    ends, chosen, left = ends_of(text, cap * 2 // 3, source), dict[Span, None](), cap // 3
    rules = (each.spans for each in ranked([text]) if each.score >= POSSIBLE or each.is_confident)
    for spans in itertools.islice(itertools.chain(_errors(text), rules), max(left, 0)):
        new = [span for span in spans if span not in chosen and text[slice(*span)] not in ends]
        if (cost := sum(tokens.count(text[start:end]) + GAP_TOKENS for start, end in new)) <= left:
            chosen, left = chosen | dict.fromkeys(new), left - cost
    return f"{ends} … {quote(text, list(chosen))}" if chosen else ends_of(text, cap, source)


def _errors(text: str) -> Iterator[tuple[Span]]:
    """The first line of each of the first few kinds."""
    seen, start = set[str](), 0
    for line in text.split("\n"):
        if len(line) <= _LONGEST_ERROR and is_error(line) and signature(line) not in seen:
            seen.add(signature(line))
            yield ((start + len(line) - len(line.lstrip()), start + len(line.rstrip())),)
        if len(seen) == _MOST_ERRORS:
            return
        start += len(line) + 1
