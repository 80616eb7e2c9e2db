"""Write a checkpoint: instructions, the story, the ledger, the working set and an index, each within its share."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from clearhead.beliefs.state import claims_to_show, render_claims
from clearhead.checkpoint import kept, ledger
from clearhead.checkpoint.attention import just_read
from clearhead.checkpoint.kept import opening
from clearhead.checkpoint.newest import unread_results, what_was_asked
from clearhead.checkpoint.parts import CLAIMS_POSITION, INSTRUCTIONS_SHARE, PARTS, Material
from clearhead.checkpoint.requests import Requests, current_request, requests
from clearhead.checkpoint.section import Section
from clearhead.checkpoint.story import Story
from clearhead.checkpoint.working_set import working_set
from clearhead.conversation import Conversation, Decision, Warn
from clearhead.journal import rules
from clearhead.journal.events import Checkpoint
from clearhead.policies.fold import Written
from clearhead.prompts import beliefs
from clearhead.prompts import checkpoint as prompts
from clearhead.retrieval import history
from clearhead.retrieval.chat import open_question
from clearhead.settings import Settings
from clearhead.shaping import Shaping
from clearhead.text import mend
from clearhead.text.masking import masked
from clearhead.toolcalls import calls_in
from clearhead.toolcalls.files import Files
from clearhead.wire.meter import Size

# The most of the room for the current request, and of what is spare for a first task that stays where it is.
_LARGEST_REQUEST = 0.6
_OPENING = 0.8
# Shares of the state share.
_CLAIMS, _CONSTRAINTS = 0.6, 0.9
_INDEX = 0.05
_WORDS = 0.85  # so that the user's words leave something for the story
# Each token of a checkpoint is paid for at every step, and brings the next compaction nearer. So it usually takes only
# these parts of the state and evidence shares. The rest is for long instructions, and for what a question brings back.
_STORY, _WORKING_SET = 0.5, 0.55
# Of the story, this much goes to the agent's best remarks, however old. Recent calls would crowd out a rare finding.
_REMARKS = 0.4
# Long instructions and a long tail come off those two, down to this part of them.
_LEAST_KEPT = 0.5
# Of the room that is free after the user's words and the tail, this much is left for appending.
_HEADROOM = 0.4
# Each token of a brief takes this many from the story, and then from the working set. That is how it pays for itself.
_BRIEF_SAVES = 3
# Of the room. A tool that is left out costs only another search.
_LOADED_TOOLS = 0.25
_FRAMING = 40
_PREAMBLE_TOKENS = 80


class Room(NamedTuple):
    """The size that a checkpoint and its tail must fit in."""

    size: Size
    for_requests: int = 0
    """The part of it that was added for the user's latest requests. Shares are shares of the rest."""


class Draft:
    """A checkpoint in the making. What it must hold comes first, so that the tail can be fitted around it."""

    def __init__(self, conversation: Conversation, cut: int, settings: Settings, room: Room, spare: int) -> None:
        """Write what must be kept. `spare` is the most that the tail can leave of the room, in the model's tokens."""
        self._conversation, self._cut, self._shares, meter = conversation, cut, settings.shares, conversation.meter
        self._room = meter.unscale(max(room.size.tokens - room.for_requests, room.size.tokens // 4))
        self._spare, self._extra = spare, room.for_requests
        self._calls = calls_in(conversation, 0, cut)
        self._files = Files(self._calls)
        self._story = Story(conversation, cut, self._calls, self._files)
        self._retrieval, self._question = settings.retrieval, open_question(conversation, cut, settings)

        self._preamble = Section(prompts.preamble(conversation.can_recall))
        self._pins = kept.pins(conversation, cut, min(meter.scale(int(self._room * INSTRUCTIONS_SHARE)), spare // 2))
        self.tokens = self._pins.tokens + meter.scale(self._preamble.tokens + self._pins.markers.tokens + _FRAMING)
        self.tokens += meter.scale(self._effects_left_out().tokens)  # the most that it can take
        for_tools = min(meter.scale(int(self._room * _LOADED_TOOLS)), (spare - self.tokens) // 2)
        self._loaded = kept.loaded(conversation, cut, for_tools)
        self.tokens += self._loaded.tokens
        self._attachments = kept.attachments(conversation, cut, room.size, spare - self.tokens, self._extra)
        self.tokens += self._attachments.tokens + meter.scale(self._attachments.markers.tokens)
        most = min(meter.scale(int(self._room * _LARGEST_REQUEST)) + self._extra, (spare - self.tokens) * _OPENING)
        self._opening = opening(conversation, cut, int(most))
        self.tokens += self._opening.tokens

        share = int(max(self._room * self._shares.state * _WORDS - _PREAMBLE_TOKENS, 0))
        may_cut = bool(settings.budget) and conversation.can_recall
        self._with_claims(share, _CLAIMS, may_cut)
        if self._words.warnings and self._claims.text:
            self._with_claims(share, 0, may_cut)  # no fact may push out a user's rule
        self.tokens += meter.scale(self._words.tokens + self._claims.tokens)
        self._story.add(self._words.earlier)
        self.loses_request = self._attachments.loses_request or (
            bool(self._words.current.warnings) and not conversation.can_recall
        )
        """Whether some of the current request is left out that the model cannot recall."""
        self._with_parts(settings)

    @property
    def _brief_read(self) -> int:
        brief = self._conversation.branch.brief
        return brief.length if brief and self._parts["brief"].text else 0

    def _left(self) -> int:
        return self._conversation.meter.unscale(max(self._spare - self.tokens, 0))

    def _with_claims(self, share: int, claims_share: float, may_cut: bool) -> None:
        """Write the claims and the user's words. With `may_cut`, a long request is cut to leave room for the work."""
        conversation, cut, left = self._conversation, self._cut, self._left()
        allowances = (int(min(share * part, left / 2)) for part in (claims_share, _CONSTRAINTS))
        told = render_claims(conversation, claims_to_show(conversation), beliefs.HEADING, *allowances)
        places = conversation.places() if told.refs else {}
        cited = {places[ref] for ref in told.refs if places.get(ref, cut) < cut}
        self._claims = Section(masked(told.text), cited, told.warnings)
        extra = conversation.meter.unscale(self._extra)
        share, left = share + extra - self._claims.tokens // 2, left - self._claims.tokens
        self.is_cramped = self.loses_words = False
        """Whether the tail leaves too little for the user's request or rules."""
        if self._opening.messages:
            above = Section(prompts.REQUEST_ABOVE, {*range(self._opening.messages), self._opening.replied_at})
            self._words = Requests(above, [], "", above.tokens, [])
            return
        # With no tail to make room for, a request that has just come is all that the model has to go on.
        current = current_request(conversation, cut)
        is_newest = any(piece.place == len(conversation.messages) - 1 for piece in current)
        most = int(self._room * _LARGEST_REQUEST) + extra
        most = (
            left if is_newest or (not may_cut and sum(each.part.tokens for each in current) > most - _FRAMING) else most
        )
        roomy = self._words = requests(conversation, self._story, cut, share, most, most + share, self._question)
        self.is_cramped = roomy.tokens > left
        if self.is_cramped:
            share, most = min(share, left), min(most, left)
            self._words = requests(conversation, self._story, cut, share, most, left, self._question)
        self.loses_words = not set(self._words.warnings) <= set(roomy.warnings)
        self.loses_words |= not may_cut and bool(self._words.current.warnings)

    def _with_parts(self, settings: Settings) -> None:
        """Add what else must not be lost. Each part leaves some of what is free to the next."""
        conversation, story, current = self._conversation, self._story, self._words.current
        whole = {piece[:2] for piece in current_request(conversation, self._cut) if not current.warnings}
        places = current.places if self._opening.messages else ()
        whole |= {piece[:2] for place in places for piece in conversation.pieces(place, place + 1)}
        material = Material(conversation, self._cut, settings, self._calls, self._files, story, whole)
        self._parts: dict[str, Section] = {}
        for name, part in PARTS.items():
            share, before = self._shares.state * part.share if part.is_of_state else part.share, story.tokens
            section = part.write(material, int(min(self._room * share, self._left() * (1 - _HEADROOM))))
            self._parts[name] = replace(section, text=masked(section.text))
            self.tokens += conversation.meter.scale(self._parts[name].tokens + story.tokens - before)

    def _effects_left_out(self) -> Section:
        groups = self._story.effects_left_out()
        return Section(prompts.effects_omitted(groups) if groups else "")

    def allowance(self, free: int) -> int:
        """Return the tokens that a policy's own text may take."""
        meter = self._conversation.meter
        unused = max(self._room * self._shares.state - meter.unscale(self.tokens), 0)
        return int(min(unused + self._room * self._shares.evidence, meter.unscale(free * (1 - _HEADROOM))))

    def finish(
        self, conversation: Conversation, shaping: Shaping, unseen: int, free: int, method: str, written: Written
    ) -> list[Decision]:
        """Spend the free room, and return the checkpoint with its warnings.

        `conversation` has its tail as it will be sent. Results from place `unseen` on are folded unread.
        """
        self._conversation, cut, meter = conversation, self._cut, conversation.meter
        own = Section(masked(written.section), set(range(cut)) if written.text else set())
        left = meter.unscale(free * (1 - _HEADROOM)) - own.tokens
        newest = unread_results(conversation, shaping, unseen, cut, left)
        asked, in_hand = Section(), Section()
        if not own.text and not self._question:  # a chat's question gets the free room, in a note
            asked, in_hand = self._spend(left - newest.tokens, meter.unscale(free))
        before, since = self._told()
        placed = [
            *((PARTS[name].position, each) for name, each in self._parts.items()),
            (CLAIMS_POSITION, self._claims),
        ]
        placed.sort(key=lambda pair: pair[0])
        sections = [self._preamble, *(each for position, each in placed if position < 0)]
        sections += [before, self._words.current, self._attachments.markers, self._pins.markers, since, own]
        sections += [*(each for position, each in placed if position >= 0), self._effects_left_out(), in_hand]
        if not own.text:
            most = min(int(self._room * self._shares.state * _INDEX), max(left // 10, 0))
            named = "\n".join(
                each.text for each in (self._parts["instructions"], before, since, self._parts["changed"], in_hand)
            )
            sections.append(ledger.index(self._files, self._calls, named, conversation.can_recall, most))
        sections += [asked, newest]

        count = prompts.folded(cut, conversation.ref(0), conversation.ref(cut - 1))
        warnings = self._words.warnings + [warning for each in sections for warning in each.warnings]
        warnings += self._loaded.warnings
        quoted = {*self._pins.places, *(piece.place for piece in self._attachments.pieces)}
        previous = conversation.branch.checkpoint
        checkpoint = Checkpoint(
            number=previous.number + 1 if previous else 1,
            method=method if own.text else rules.QUOTED,
            start=cut,
            newest=conversation.ref(-1),
            sections=tuple(mend(text) for text in [*(each.text for each in sections), count] if text),
            characters=sum(len(part.text) for message in conversation.messages[:cut] for part in message.parts),
            evidence_tokens=meter.scale(in_hand.tokens + asked.tokens + newest.tokens),
            pins=tuple(map(conversation.ref, self._pins.places)),
            attachments=tuple((conversation.ref(piece.place), piece.number) for piece in self._attachments.pieces),
            quoted=tuple(sorted(map(conversation.ref, quoted.union(*(each.places for each in sections))))),
            opening=self._opening.messages,
            reply=mend(masked(self._opening.reply)),
            carried=written.text,
            read_to=written.read_to,
            promoted=in_hand.reasons | asked.reasons,
            brief_read=self._brief_read,
            loaded=self._loaded.names,
        )
        return [checkpoint, *map(Warn, warnings + kept.cut_pastes(conversation.plus([checkpoint]), checkpoint))]

    def _spend(self, left: int, free: int) -> tuple[Section, Section]:
        """Fill up the story. Returns what answers a question just asked, and the working set."""
        conversation, story, shares = self._conversation, self._story, self._shares
        state, evidence = self._room * shares.state, self._room * shares.evidence
        in_view = [
            self._parts["instructions"].text,
            self._words.current.text,
            self._claims.text,
            *(each.text for each in self._told()),
        ]
        in_view += [piece.part.text for piece in conversation.pieces(0, self._opening.messages)]
        asked = what_was_asked(conversation, self._cut, self._retrieval, int(min(evidence, left)), "\n".join(in_view))
        left -= asked.tokens + int(state * _INDEX)
        usual = state * _STORY + evidence * _WORKING_SET
        taken = max(self._room * (1 - shares.tail) - free, 0) + asked.tokens
        most, left = max(left, 0), int(min(max(usual - taken, usual * _LEAST_KEPT), max(left, 0)))
        (worthy, rest), before, for_story = (
            story.others(f"{asked.text}\n"),
            story.tokens,
            left * state * _STORY / max(usual, 1),
        )
        if self._parts["brief"].text:
            unread = [line for line in worthy if line.position[0] >= self._brief_read]
            story.add(unread, for_story)
            saved = self._parts["brief"].tokens * _BRIEF_SAVES
            left = int(max(left - saved, (left - for_story) * _LEAST_KEPT + story.tokens - before))
            for_story -= saved
        story.add((line for line in worthy + rest if line.paragraph), for_story * _REMARKS)
        story.add(worthy, for_story - (story.tokens - before))
        story.add(rest, for_story / 2 - (story.tokens - before))
        left -= story.tokens - before
        wanted = max(left, left // 2 + just_read(conversation, self._calls))
        most = int(min(wanted, most - (story.tokens - before), evidence - asked.tokens))
        visible = history.visible_text(
            conversation,
            self._cut,
            "\n".join([*in_view, asked.text, self._parts["changed"].text, *(each.text for each in self._told())]),
        )
        in_hand = working_set(conversation, self._cut, self._calls, self._files, story.shows_whole(), visible, most)
        story.add(worthy, min(left - in_hand.tokens, left if for_story > 0 else 0))
        return asked, in_hand

    def _told(self) -> tuple[Section, Section]:
        """Return the story before the current request, and after it."""
        story, cut, words = self._story, self._cut, self._words
        request = self._conversation.request_before(len(self._conversation.messages))
        if not request or request[0].place >= cut:
            return story.section(prompts.STORY, 0, cut, words.omitted), Section()
        place = request[0].place
        return story.section(prompts.BEFORE, 0, place + 1, words.omitted), story.section(prompts.SINCE, place + 1, cut)
