"""Write a checkpoint: the user's words, the claims, what was done, and evidence, each within its share."""

from __future__ import annotations

from clearhead import phrases, tokens
from clearhead.admit.results import Shaping
from clearhead.beliefs import telling
from clearhead.beliefs.calls import describe
from clearhead.compose.checkpoint import kept
from clearhead.compose.checkpoint.actions import actions
from clearhead.compose.checkpoint.notes import notes
from clearhead.compose.checkpoint.opening import opening
from clearhead.compose.checkpoint.requests import current_request, requests
from clearhead.compose.evidence.choice import evidence
from clearhead.compose.evidence.upkeep import Upkeep, growth
from clearhead.compose.folding import Written
from clearhead.compose.section import Section, line_cost
from clearhead.conversation import Conversation
from clearhead.journal.events import Checkpoint
from clearhead.phrases import beliefs
from clearhead.settings import Shares
from clearhead.text import mend
from clearhead.wire.meter import Size

METHOD = "quote/1"

_LARGEST_REQUEST = 0.6
_OPENING = 0.8
_ACTIONS_SHARE = 0.08
_FEWEST_FOR_ACTIONS = 250
_NOTES_SHARE = 0.06
_CLAIMS_SHARE = 0.6
_CONSTRAINTS_SHARE = 0.9
# Of the room that is free after the user's words and the tail, this much is left for appending.
_HEADROOM = 0.4
_FRAMING = 40
_PREAMBLE_TOKENS = 80


class Draft:
    """A checkpoint in the making. What it must hold comes first, so that the tail can be fitted around it."""

    def __init__(self, conversation: Conversation, cut: int, shares: Shares, limit: Size, spare: int) -> None:
        """`limit` is what the shares are shares of; `spare` is the most tokens that the tail can leave of it."""
        room = limit.tokens
        self._conversation, self._cut, self._shares, self._room = conversation, cut, shares, room
        meter = conversation.meter
        self._preamble = Section(phrases.preamble(conversation.can_recall))
        self._pins, pinned = kept.pins(conversation, cut, int(room * shares.state / 2))
        self.tokens = pinned + meter.scale(self._preamble.tokens + _FRAMING)
        self._attachments = kept.attachments(conversation, cut, limit, (spare - self.tokens) // 2)
        self.tokens += self._attachments.tokens + meter.scale(self._attachments.markers.tokens)

        self._opening = opening(conversation, cut, int(min(room * _LARGEST_REQUEST, (spare - self.tokens) * _OPENING)))
        self.tokens += self._opening.tokens

        share = meter.unscale(max(room * shares.state * (1 - _ACTIONS_SHARE - _NOTES_SHARE) - _PREAMBLE_TOKENS, 0))
        self._with_claims(share, meter.unscale(spare - self.tokens), _CLAIMS_SHARE)
        if self._words.warnings and self._claims.text:
            self._with_claims(share, meter.unscale(spare - self.tokens), 0)  # no fact may push out a user's rule
        self.tokens += meter.scale(self._words.tokens + self._claims.tokens)

    def _with_claims(self, share: int, left: int, claims_share: float) -> None:
        conversation, cut, meter, room = self._conversation, self._cut, self._conversation.meter, self._room
        allowances = (int(min(share * part, left / 2)) for part in (claims_share, _CONSTRAINTS_SHARE))
        told = telling.tell(conversation, telling.worth_telling(conversation), beliefs.HEADING, *allowances)
        places = conversation.places() if told.refs else {}
        self._claims = Section(
            told.text, {places[ref] for ref in told.refs if places.get(ref, cut) < cut}, told.warnings
        )
        share, left = share - self._claims.tokens // 2, left - self._claims.tokens
        if self._opening.messages:
            self._words = Section(phrases.REQUEST_ABOVE, {*range(self._opening.messages), self._opening.replied_at})
            self.is_cramped = self.loses_words = False
            return
        # With no tail to make room for, a request that has just come is all that the model has to go on.
        is_newest = any(piece.place == len(conversation.messages) - 1 for piece in current_request(conversation, cut))
        most = left if is_newest else meter.unscale(room * _LARGEST_REQUEST)
        roomy = self._words = requests(conversation, cut, share, most, most + share)
        self.is_cramped = roomy.tokens > left
        if self.is_cramped:
            self._words = requests(conversation, cut, min(share, left), min(most, left), left)
        self.loses_words = not set(self._words.warnings) <= set(roomy.warnings)
        """Whether the tail leaves too little for the user's request or rules."""

    def allowance(self, free: int) -> int:
        """The tokens that a policy's own text may take."""
        shares, meter = self._shares, self._conversation.meter
        unused = max(self._room * shares.state - self.tokens, 0)
        return meter.unscale(min(unused + self._room * shares.evidence, free * (1 - _HEADROOM)))

    def finish(self, shaping: Shaping, unseen: int, free: int, method: str, written: Written) -> Checkpoint:
        """Spend the free room. Results from place `unseen` on are folded before the model has read them."""
        conversation, cut, meter = self._conversation, self._cut, self._conversation.meter
        own = Section(written.section, set(range(cut)) if written.text else set())
        left = meter.unscale(free * (1 - _HEADROOM)) - own.tokens
        newest = _newest(conversation, shaping, unseen, cut, left)
        done, said, found = (
            (own, Section(), Section())
            if own.text
            else self._quotes(left - newest.tokens, meter.unscale(free) - newest.tokens)
        )

        sections = [self._preamble, self._words, self._attachments.markers, self._claims, done, said, found, newest]
        count = phrases.folded(cut, conversation.ref(0), conversation.ref(cut - 1))
        texts = [*(section.text for section in sections), count]
        conversation.warnings += [warning for section in sections for warning in section.warnings]
        quoted = {*self._pins, *(piece.place for piece in self._attachments.pieces)}.union(
            own.places, *(each.places for each in sections)
        )
        previous = conversation.branch.checkpoint
        return Checkpoint(
            number=previous.number + 1 if previous else 1,
            method=method if own.text else METHOD,
            start=cut,
            newest=conversation.ref(-1),
            sections=tuple(mend(text) for text in texts if text),
            characters=sum(len(piece.part.text) for piece in conversation.pieces(0, cut)),
            evidence_tokens=meter.scale(found.tokens + newest.tokens),
            pins=tuple(map(conversation.ref, self._pins)),
            attachments=tuple((conversation.ref(piece.place), piece.number) for piece in self._attachments.pieces),
            quoted=tuple(sorted(map(conversation.ref, quoted))),
            opening=self._opening.messages,
            reply=mend(self._opening.reply),
            carried=written.text,
            read_to=written.read_to,
            promoted=found.reasons,
        )

    def _quotes(self, left: int, free: int) -> tuple[Section, Section, Section]:
        """The calls, the assistant's remarks and the evidence."""
        conversation, cut, meter = self._conversation, self._cut, self._conversation.meter
        state, taken = meter.unscale(self._room * self._shares.state), self._words.tokens + self._claims.tokens
        taken += meter.unscale(self._opening.tokens)
        for_actions = min(max(int(state * _ACTIONS_SHARE), min(_FEWEST_FOR_ACTIONS, state // 8)), left // 3)
        for_notes = min(int(state * _NOTES_SHARE), left // 8)
        unused = min(state - taken - for_actions - for_notes - _PREAMBLE_TOKENS, left // 2)
        done = actions(conversation, cut, for_actions, for_effects=max(unused, 0))
        unused -= max(done.tokens - for_actions, 0)
        said = notes(conversation, cut, for_notes, for_question=min(max(unused, 0), for_notes + _FRAMING))
        allowance = min(meter.unscale(self._room * self._shares.evidence), left - done.tokens - said.tokens)
        task = (piece.part.text for piece in conversation.pieces(0, self._opening.messages))
        in_view = "\n".join([*task, self._words.text, self._claims.text, done.text, said.text])
        room = meter.unscale(self._room - self._opening.tokens)
        upkeep = Upkeep(room, free - done.tokens - said.tokens, growth(conversation), self._shares.evidence)
        return done, said, evidence(conversation, cut, allowance, in_view, upkeep)


def _newest(conversation: Conversation, shaping: Shaping, start: int, cut: int, allowance: int) -> Section:
    results = [piece for piece in conversation.pieces(start, cut) if piece.part.kind == "result"]
    lines, left = [phrases.NEWEST], allowance - line_cost(phrases.NEWEST)
    places: set[int] = set()
    for waiting, piece in enumerate(sorted(results, key=lambda piece: len(piece.part.text))):
        call = conversation.call_of(piece)
        title = phrases.quoted_from(
            conversation.label(piece), describe(call.part) if call else phrases.ORIGINS["result"]
        )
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
