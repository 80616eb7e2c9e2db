"""The texts that a claim can cite."""

from __future__ import annotations

import re
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import NamedTuple

from clearhead.conversation import Conversation, Piece
from clearhead.journal.claims import Authority, Citation
from clearhead.prompts import OWN_TOOLS
from clearhead.prompts import beliefs as prompts
from clearhead.retrieval.refs import REF, text_of
from clearhead.settings import MEMORY
from clearhead.text import strings_in
from clearhead.wire.harness import own_words

SYSTEM = "system"
_OWN_DATE = re.compile(
    r"\b(?:effective|valid from|in force|updated|published|revised|issued|dated|as of)\b[^\n\d]{0,20}(\d{4}-\d\d-\d\d)",
    re.I,
)
# A document gives its date near its start.
_DATED_WITHIN = 2_000
# Fewer words than this may stand in a call and in a result by chance.
_OWN_WORDS = 3


class Witness(NamedTuple):
    ref: str
    author: str
    authority: Authority
    text: str
    day: str
    piece: Piece | None = None

    def citation(self, quote: str) -> Citation:
        dates = {*_OWN_DATE.findall(quote)} or {*_OWN_DATE.findall(self.text[:_DATED_WITHIN])}
        date = dates.pop() if len(dates) == 1 and self.authority != "instruction" else self.day
        return Citation(self.ref, self.author, self.authority, quote, date)

    def call(self, conversation: Conversation) -> Piece | None:
        """The call that it is the result of, if it is one."""
        return conversation.call_of(self.piece) if self.piece and self.piece.part.kind == "result" else None

    def repeats_a_call(self, conversation: Conversation, sentence: str) -> bool:
        """Whether the agent wrote the sentence itself: in this result's call, or earlier, as into a file."""
        if (own := self.call(conversation)) is None:
            return False
        if sentence in " ".join(own.part.written.split()):
            return True
        said = sentence.rpartition('": "')[2].strip('"')
        calls = calls_before(conversation, own.place + 1) if len(said.split()) >= _OWN_WORDS else ()
        return any(said in " ".join(call.part.written.split()) for call in calls)


def calls_before(conversation: Conversation, stop: int) -> Iterator[Piece]:
    """The calls of the caller's tools in the first `stop` messages."""
    return (
        each for each in conversation.pieces(0, stop) if each.part.kind == "call" and each.part.name not in OWN_TOOLS
    )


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
            is_unchecked = passage.source == MEMORY and passage.metadata.get("status") in prompts.UNCHECKED_MEMORY
            author = prompts.USER_IN_MEMORY if is_unchecked else passage.source
            yield Witness(passage.ref, author, passage.authority, passage.text, date)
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
        whole = whole._replace(author=prompts.USERS_PROGRAM, authority="evidence")
    yield whole
