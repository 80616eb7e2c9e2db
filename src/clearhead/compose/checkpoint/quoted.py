"""Quote one message of the user's, whole or in part."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from clearhead import phrases, tokens
from clearhead.admit.shapers.logs import is_error, signature
from clearhead.admit.shapers.output import Output
from clearhead.admit.shapers.plain import head_and_tail
from clearhead.conversation import Conversation, Piece
from clearhead.language.rules import POSSIBLE, quote, ranked
from clearhead.language.sentences import Span
from clearhead.wire.harness import own_words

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

    def missing(self, spans: Iterable[Span]) -> tuple[Span, ...]:
        if self.body == self.piece.part.text:
            return ()
        return tuple(span for span in spans if span not in self.spans and self.own[slice(*span)] not in self.body)

    def text(self) -> str:
        return " … ".join(filter(None, [self.body, quote(self.own, self.spans)]))

    def is_whole(self) -> bool:
        return self.text().strip() == self.piece.part.text.strip()

    def line(self, conversation: Conversation) -> str:
        return attributed(conversation, self.piece, self.text(), self.is_whole())


def attributed(conversation: Conversation, piece: Piece, text: str, whole: bool) -> str:
    inserted = phrases.inserted(own_words(piece.part.text).tags, is_all=not conversation.is_users(piece))
    return phrases.said(conversation.label(piece), text, whole, inserted)


def ends_of(conversation: Conversation, piece: Piece, cap: int) -> str:
    return head_and_tail(Output(piece.part.text, cap, conversation.source(piece)))


def shortened(conversation: Conversation, piece: Piece, cap: int) -> str:
    """Both ends, and from the part between them the errors of a pasted log, and what may be rules."""
    own = own_words(piece.part.text).text
    shown, left = Quoted(piece, own, ends_of(conversation, piece, cap * 2 // 3)), cap // 3
    rules = (each.spans for each in ranked([own]) if each.score >= POSSIBLE or each.is_confident)
    for spans in itertools.islice(itertools.chain(_errors(own), rules), max(left, 0)):
        new = shown.missing(spans)
        if (cost := sum(tokens.count(own[start:end]) + GAP_TOKENS for start, end in new)) <= left:
            shown, left = shown._replace(spans=shown.spans + new), left - cost
    return shown.text() if shown.spans else ends_of(conversation, piece, cap)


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
