"""Write a checkpoint: the user's words, what was done, and evidence, each within its share."""

from __future__ import annotations

from clearhead import phrases, tokens
from clearhead.admit.results import Shaping
from clearhead.compose.actions import actions, describe, notes
from clearhead.compose.evidence import evidence
from clearhead.compose.requests import current_request, requests
from clearhead.compose.section import Section, line_cost
from clearhead.conversation import Conversation, Piece
from clearhead.journal.events import Checkpoint
from clearhead.settings import Shares
from clearhead.text import mend
from clearhead.wire.meter import Size

METHOD = "quote/1"

_LARGEST_REQUEST = 0.6
_ACTIONS_SHARE = 0.12
_NOTES_SHARE = 0.07
_ATTACHMENTS_SHARE = 0.3
# Of the room that is free after the user's words and the tail, this much is left for appending.
_HEADROOM = 0.4
_FRAMING = 40


class Draft:
    """A checkpoint in the making. What it must hold comes first, so that the tail can be fitted around it."""

    def __init__(self, conversation: Conversation, cut: int, shares: Shares, limit: Size, spare: int) -> None:
        """`limit` is what the shares are shares of; `spare` is the most tokens that the tail can leave of it."""
        room = limit.tokens
        self._conversation, self._cut, self._shares, self._room = conversation, cut, shares, room
        meter = conversation.meter
        self._preamble = Section(phrases.preamble(conversation.can_recall))
        self._pins, pinned = self._pinned(int(room * shares.state / 2))
        self.tokens = pinned + meter.scale(self._preamble.tokens + _FRAMING)

        share = meter.unscale(max(room * shares.state * (1 - _ACTIONS_SHARE - _NOTES_SHARE) - self.tokens, 0))
        left = meter.unscale(spare - self.tokens)
        # With no tail to make room for, the request is all that the model has to go on.
        most = (
            left if cut == len(conversation.messages) and self._is_newest() else meter.unscale(room * _LARGEST_REQUEST)
        )
        self._words = requests(conversation, cut, share, most, most + share)
        self.is_cramped = self._words.tokens > left
        self.cuts_request = False
        if self.is_cramped:
            roomy, self._words = self._words, requests(conversation, cut, min(share, left), min(most, left), left)
            self.cuts_request = roomy.is_whole and not self._words.is_whole
        self.tokens += meter.scale(self._words.tokens)
        self._attachments = self._attached(min(spare - self.tokens, int(room * _ATTACHMENTS_SHARE)), limit)

    def finish(self, shaping: Shaping, unseen: int, free: int) -> Checkpoint:
        """Spend the free room. Results from place `unseen` on are folded before the model has read them."""
        conversation, cut, meter = self._conversation, self._cut, self._conversation.meter
        newest = _newest(conversation, shaping, unseen, cut, meter.unscale(free * (1 - _HEADROOM)))
        left = meter.unscale(free * (1 - _HEADROOM)) - newest.tokens
        state = meter.unscale(self._room * self._shares.state)
        done = actions(conversation, cut, min(int(state * _ACTIONS_SHARE), left // 3))
        for_notes = min(int(state * _NOTES_SHARE), left // 8)
        unused = state - self._words.tokens - done.tokens - for_notes - self._preamble.tokens - _FRAMING
        said = notes(conversation, cut, for_notes, for_question=min(unused, 2 * for_notes + _FRAMING))
        allowance = min(meter.unscale(self._room * self._shares.evidence), left - done.tokens - said.tokens)
        found = evidence(conversation, cut, allowance, "\n".join([self._words.text, done.text, said.text]))

        sections = [self._preamble, self._words, done, said, found, newest]
        count = phrases.folded(cut, conversation.ref(0), conversation.ref(cut - 1))
        texts = [*(section.text for section in sections), count]
        conversation.warnings += self._words.warnings
        quoted = {*self._pins, *(piece.place for piece in self._attachments)}.union(*(each.places for each in sections))
        previous = conversation.branch.checkpoint
        return Checkpoint(
            number=previous.number + 1 if previous else 1,
            method=METHOD,
            start=cut,
            newest=conversation.ref(-1),
            sections=tuple(mend(text) for text in texts if text),
            characters=sum(len(piece.part.text) for piece in conversation.pieces(0, cut)),
            evidence_tokens=meter.scale(found.tokens + newest.tokens),
            pins=tuple(map(conversation.ref, self._pins)),
            attachments=tuple((conversation.ref(piece.place), piece.number) for piece in self._attachments),
            quoted=tuple(sorted(map(conversation.ref, quoted))),
        )

    def _is_newest(self) -> bool:
        return any(piece.place == self._cut - 1 for piece in current_request(self._conversation, self._cut))

    def _pinned(self, allowance: int) -> tuple[list[int], int]:
        """Folded messages that are still sent: all that the provider needs, and the latest system messages."""
        conversation, wire = self._conversation, self._conversation.request.wire
        pins = {}
        for place in range(self._cut):
            if pin := wire.pin(conversation.messages[place]):
                pins[pin.key] = place, pin
        kept, used = [], 0
        for place, pin in sorted(pins.values(), key=lambda pair: -pair[0]):
            size = conversation.meter.messages([wire.parse(pin.raw)]).tokens
            if pin.required or used + size <= allowance:
                kept.append(place)
                used += size
            else:
                conversation.warnings.append(
                    f"the system message e{conversation.ref(place)} did not fit and was folded"
                )
        return kept[::-1], used

    def _attached(self, allowance: int, limit: Size) -> list[Piece]:
        """The pictures and files of the current request stay with it while they fit."""
        conversation = self._conversation
        asking = [place for place, message in enumerate(conversation.messages) if message.role == "user"][-1:]
        kept = []
        for place in (place for place in asking if place < self._cut):
            whole = conversation.meter.messages([conversation.messages[place]])
            if max(whole.bytes / max(limit.bytes, 1), whole.pictures / max(limit.pictures, 1)) > _ATTACHMENTS_SHARE:
                break
            for piece in conversation.pieces(place, place + 1):
                size = conversation.meter.part(piece.part) if piece.part.media else 0
                if size and piece.part.path and size <= allowance and piece.number not in conversation.edits(place):
                    kept.append(piece)
                    allowance -= size
                    self.tokens += size
        return kept


def _newest(conversation: Conversation, shaping: Shaping, start: int, cut: int, allowance: int) -> Section:
    results = [piece for piece in conversation.pieces(start, cut) if piece.part.kind == "result"]
    lines, left = [phrases.NEWEST], allowance - line_cost(phrases.NEWEST)
    places: set[int] = set()
    for waiting, piece in enumerate(sorted(results, key=lambda piece: len(piece.part.text))):
        call = conversation.call_of(piece)
        title = phrases.quoted_from(conversation.label(piece), describe(call.part) if call else "")
        cap, text = left // (len(results) - waiting) - line_cost(title), conversation.shown_text(piece)
        if not tokens.fits(_quoted(text), cap) and shaping.may_shorten(conversation, piece):
            text = shaping.shorten(conversation, piece, conversation.meter.scale(cap * 3 // 4)).text
        if tokens.fits(_quoted(text), cap) or not shaping.may_shorten(conversation, piece):
            lines += [title, _quoted(text)]
            left -= line_cost(title) + line_cost(_quoted(text))
            places |= {piece.place, (call or piece).place}
    return Section("\n".join(lines), places) if places else Section()


def _quoted(text: str) -> str:
    return "\n".join(phrases.quote(line) for line in text.splitlines())
