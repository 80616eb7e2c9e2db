"""The texts that a claim can cite, and the whole sentences around a quote."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import NamedTuple

from clearhead.conversation import Conversation, Piece
from clearhead.journal.claims import Authority, Citation
from clearhead.language.hedges import qualifiers
from clearhead.language.sentences import spans
from clearhead.retrieval.refs import REF, text_of
from clearhead.text import as_json, strings_in, words
from clearhead.wire.harness import own_words

SYSTEM = "system"
_OWN_DATE = re.compile(
    r"\b(?:effective|valid from|in force|updated|published|revised|issued|dated|as of)\b[^\n\d]{0,20}(\d{4}-\d\d-\d\d)",
    re.I,
)
_REACH = 2_000
_PROSE = 200
_AFTERTHOUGHT = ("least", "though", "anyway", "well", "really", "wrong", "mistaken")


class Witness(NamedTuple):
    ref: str
    author: str
    authority: Authority
    text: str
    day: str
    piece: Piece | None = None

    def citation(self, quote: str) -> Citation:
        dates = {*_OWN_DATE.findall(quote)} or {*_OWN_DATE.findall(self.text[:_REACH])}
        date = dates.pop() if len(dates) == 1 and self.authority != "instruction" else self.day
        return Citation(self.ref, self.author, self.authority, quote, date)

    def call(self, conversation: Conversation) -> Piece | None:
        """The call that it is the result of, if it is one."""
        return conversation.call_of(self.piece) if self.piece and self.piece.part.kind == "result" else None

    def sentences(self, quote: str) -> str | None:
        """The whole sentences that hold the quote, whatever its spacing and case."""
        pieces = re.findall(r"\w+|\S", quote.strip("\"'\u201c\u201d\u201e.\u2026 "))
        if not pieces or (max(pieces, key=len).isascii() and max(pieces, key=len).lower() not in self.text.lower()):
            return None
        pattern = r"\s*".join(re.sub("['\u2019]", "['\u2019]", re.escape(piece)) for piece in pieces)
        wanted = re.compile(rf"(?<![A-Za-z0-9]){pattern}(?![A-Za-z0-9])", re.I)
        for text in _readings(self.text):
            if found := wanted.search(text):
                offset = max(found.start() - _REACH, 0)
                near = text[offset : found.end() + _REACH]
                held = [(a, b) for a, b in spans(near) if a < found.end() - offset and b > found.start() - offset]
                if not held:
                    return None
                # "It is SN-1. At least I think so."
                after = next(((a, b) for a, b in spans(near) if a >= held[-1][1]), (0, 0))
                end = after[1] if _takes_back(near[after[0] : after[1]]) else held[-1][1]
                return " ".join(near[held[0][0] : end].split()).removesuffix(",")
        return None


def witnesses(conversation: Conversation, stop: int, ref: str = "") -> Iterator[Witness]:
    """Those with a ref, or else all, newest first. Only the first `stop` messages count."""
    passages = conversation.branch.passages
    if not ref:
        for place in reversed(range(stop)):
            for piece in conversation.pieces(place, place + 1):
                yield from _of(conversation, piece)
    elif (match := REF.fullmatch(ref)) and (place := conversation.places().get(int(match[1]), stop)) < stop:
        for piece in conversation.pieces(place, place + 1):
            if not match[2] or int(match[2]) == piece.number + 1:
                yield from _of(conversation, piece)
    for passage in passages.values():
        if ref in ("", passage.ref):
            date = passage.date or day(conversation.now)
            yield Witness(passage.ref, passage.source, passage.authority, passage.text, date)
    if ref in ("", SYSTEM):
        request = conversation.request
        texts = [part.text for message in request.lead for part in message.parts]
        texts += [text for field in request.prompts for text in strings_in(field.value)]
        yield Witness(SYSTEM, "system prompt", "instruction", "\n\n".join(texts), day(conversation.time(0)))


def day(time: float) -> str:
    return datetime.fromtimestamp(time, UTC).date().isoformat()


def _of(conversation: Conversation, piece: Piece) -> Iterator[Witness]:
    if piece.part.kind in ("media", "thinking"):
        return
    ref, author, authority = (
        conversation.label(piece),
        text_of(conversation, piece).author,
        conversation.authority(piece),
    )
    whole = Witness(ref, author, authority, piece.part.text, day(conversation.time(piece.place)), piece)
    if conversation.is_in_users_turn(piece) and (own := own_words(piece.part.text)).tags:
        yield whole._replace(text=own.text)
        whole = whole._replace(author="the user's program", authority="evidence")
    yield whole


def _takes_back(sentence: str) -> bool:
    """A hedge that has no subject of its own is about the sentence before it."""
    hedge = qualifiers(sentence).get("doubt")
    return hedge is not None and set(words(sentence)) <= {*words(hedge), *_AFTERTHOUGHT}


def _readings(text: str) -> Iterator[str]:
    """In JSON a member is a sentence, so that a key is never quoted without its value."""
    value = as_json(text)
    if value is None:
        yield text
        return
    strings = list(strings_in(value))
    yield from (string for string in strings if "\n" in string or len(string) > _PROSE)
    yield json.dumps(value, ensure_ascii=False, indent=0, separators=(",\n", ": "))
    yield from strings
