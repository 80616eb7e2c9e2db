"""Write a checkpoint, and divide the room between its sections. They take it in this order:

1. What is still sent as it came: pinned messages, loaded tools, attachments and a long first task.
2. The claims and the user's words.
3. The `PARTS`, such as the project's instructions. The tail, which is the messages after the cut, is fitted next.
4. A policy's own text, and the results that the model has yet to read.
5. What answers a question just asked, the story, the working set and an index.

Callers count in the model's tokens, and sections in those of `o200k_base`. The meter scales between the two.
"""

from __future__ import annotations

import functools
from dataclasses import replace
from typing import NamedTuple

from clearhead.beliefs.state import claims_to_show, render_claims
from clearhead.checkpoint import kept, ledger
from clearhead.checkpoint.attention import just_read
from clearhead.checkpoint.newest import unread_results, what_was_asked
from clearhead.checkpoint.parts import CLAIMS_POSITION, INSTRUCTIONS_SHARE, PARTS, Material
from clearhead.checkpoint.requests import Requests, current_request, requests
from clearhead.checkpoint.section import Section
from clearhead.checkpoint.story import Line, Story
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


class _Aim(NamedTuple):
    """The tokens that the story and the working set are meant to take."""

    together: int
    story: float


class Draft:
    """A checkpoint in the making. What it must hold comes first, so that the tail can be fitted around it."""

    def __init__(self, conversation: Conversation, cut: int, settings: Settings, room: Room, spare: int) -> None:
        """Write what must be kept. `spare` is the most that the tail can leave of the room, in the model's tokens."""
        self._conversation = conversation
        self._cut = cut
        self._settings = settings
        self._spare = spare
        self._for_requests = room.for_requests
        self._room = conversation.meter.unscale(max(room.size.tokens - room.for_requests, room.size.tokens // 4))
        self._state_share = self._room * settings.shares.state
        self._evidence_share = self._room * settings.shares.evidence
        self._calls = calls_in(conversation, 0, cut)
        self._files = Files(self._calls)
        self._story = Story(conversation, cut, self._calls, self._files)
        self._question = open_question(conversation, cut, settings)
        self._preamble = Section(prompts.preamble(conversation.can_recall))
        self.tokens = 0
        """What the checkpoint takes so far, in the model's tokens."""
        self.is_cramped = False
        """Whether the tail leaves the user's words less than they would take."""
        self.loses_words = False
        """Whether some of the user's request or rules is lost for that, or a request is cut that may not be."""

        self._keep_originals(room.size)
        self._write_claims_and_words()
        self._write_parts()

    @property
    def loses_request(self) -> bool:
        """Whether some of the current request is left out that the model cannot recall."""
        is_cut = bool(self._words.current.warnings)
        return self._attachments.loses_request or (is_cut and not self._conversation.can_recall)

    def allowance(self, free: int) -> int:
        """Return the tokens that a policy's own text may take."""
        meter = self._conversation.meter
        unused = max(self._state_share - meter.unscale(self.tokens), 0)
        return int(min(unused + self._evidence_share, meter.unscale(free * (1 - _HEADROOM))))

    def finish(
        self, conversation: Conversation, shaping: Shaping, unseen: int, free: int, method: str, written: Written
    ) -> list[Decision]:
        """Spend the free room, and return the checkpoint with its warnings.

        `conversation` has its tail as it will be sent. Results from place `unseen` on are folded unread.
        """
        self._conversation = conversation
        meter = conversation.meter
        own = Section(masked(written.section), set(range(self._cut)) if written.text else set())
        to_spend = meter.unscale(free * (1 - _HEADROOM)) - own.tokens
        unread = unread_results(conversation, shaping, unseen, self._cut, to_spend)
        asked, in_hand = Section(), Section()
        if not own.text and not self._question:  # a chat's question gets the free room, in a note
            asked, in_hand = self._spend(to_spend - unread.tokens, meter.unscale(free))
        index = Section() if own.text else self._index(in_hand, to_spend)

        sections = [*self._state_sections(own), in_hand, index, asked, unread]
        checkpoint = self._record(sections, [in_hand, asked, unread], method if own.text else rules.QUOTED, written)
        warnings = self._words.warnings + [warning for each in sections for warning in each.warnings]
        warnings += self._loaded.warnings
        warnings += kept.cut_pastes(conversation.plus([checkpoint]), checkpoint)
        return [checkpoint, *map(Warn, warnings)]

    def _keep_originals(self, size: Size) -> None:
        """Choose what is still sent as it came. Each kind takes only a part of what those before it have left."""
        conversation, cut = self._conversation, self._cut
        scale = conversation.meter.scale
        for_pins = min(scale(int(self._room * INSTRUCTIONS_SHARE)), self._spare // 2)
        self._pins = kept.pins(conversation, cut, for_pins)
        self.tokens += self._pins.tokens + scale(self._preamble.tokens + self._pins.markers.tokens + _FRAMING)
        self.tokens += scale(self._effects_left_out().tokens)  # the most that it can take

        for_tools = min(scale(int(self._room * _LOADED_TOOLS)), (self._spare - self.tokens) // 2)
        self._loaded = kept.loaded(conversation, cut, for_tools)
        self.tokens += self._loaded.tokens

        self._attachments = kept.attachments(conversation, cut, size, self._spare - self.tokens, self._for_requests)
        self.tokens += self._attachments.tokens + scale(self._attachments.markers.tokens)

        largest = scale(int(self._room * _LARGEST_REQUEST)) + self._for_requests
        self._opening = kept.opening(conversation, cut, int(min(largest, (self._spare - self.tokens) * _OPENING)))
        self.tokens += self._opening.tokens

    def _write_claims_and_words(self) -> None:
        """Write the claims and the user's words, which have one share between them."""
        share = int(max(self._state_share * _WORDS - _PREAMBLE_TOKENS, 0))
        self._write_claims(share * _CLAIMS, share * _CONSTRAINTS)
        self._write_words(share)
        if self._words.warnings and self._claims.text:  # no fact may push out a user's rule
            self._write_claims(0, share * _CONSTRAINTS)
            self._write_words(share)
        self.tokens += self._conversation.meter.scale(self._words.tokens + self._claims.tokens)
        self._story.add(self._words.earlier)

    def _write_claims(self, for_any: float, for_constraints: float) -> None:
        conversation, cut = self._conversation, self._cut
        allowances = (int(min(each, self._untaken() / 2)) for each in (for_any, for_constraints))
        told = render_claims(conversation, claims_to_show(conversation), beliefs.HEADING, *allowances)
        places = conversation.places() if told.refs else {}
        cited = {places[ref] for ref in told.refs if places.get(ref, cut) < cut}
        self._claims = Section(masked(told.text), cited, told.warnings)

    def _write_words(self, share: int) -> None:
        """Quote the user's words within their share, or within less if the tail leaves less."""
        conversation, cut = self._conversation, self._cut
        if self._opening.messages:
            above = Section(prompts.REQUEST_ABOVE, {*range(self._opening.messages), self._opening.replied_at})
            self._words = Requests(above, [], "", above.tokens, [])
            return
        quote = functools.partial(requests, conversation, self._story, cut, question=self._question)
        may_cut = bool(self._settings.budget) and conversation.can_recall
        available = self._untaken() - self._claims.tokens
        usual = share + conversation.meter.unscale(self._for_requests) - self._claims.tokens // 2
        for_current = self._for_current_request(available, may_cut)

        roomy = quote(usual, for_current, for_current + usual)
        self.is_cramped = roomy.tokens > available
        self._words = quote(min(usual, available), min(for_current, available), available) if self.is_cramped else roomy
        self.loses_words = not set(self._words.warnings) <= set(roomy.warnings)
        self.loses_words |= not may_cut and bool(self._words.current.warnings)

    def _for_current_request(self, available: int, may_cut: bool) -> int:
        """Return the tokens for the current request. With `may_cut`, a long one is cut to leave room for the work."""
        conversation = self._conversation
        current = current_request(conversation, self._cut)
        largest = int(self._room * _LARGEST_REQUEST) + conversation.meter.unscale(self._for_requests)
        # With no tail to make room for, a request that has just come is all that the model has to go on.
        is_newest = any(piece.place == len(conversation.messages) - 1 for piece in current)
        if is_newest or (not may_cut and sum(each.part.tokens for each in current) > largest - _FRAMING):
            return available
        return largest

    def _write_parts(self) -> None:
        """Add what else must not be lost. Each part leaves some of what is free to the next."""
        conversation, story = self._conversation, self._story
        current = self._words.current
        whole = {piece[:2] for piece in current_request(conversation, self._cut) if not current.warnings}
        if self._opening.messages:
            whole |= {piece[:2] for place in current.places for piece in conversation.pieces(place, place + 1)}
        material = Material(conversation, self._cut, self._settings, self._calls, self._files, story, whole)
        self._parts: dict[str, Section] = {}
        for name, part in PARTS.items():
            share = self._settings.shares.state * part.share if part.is_of_state else part.share
            story_before = story.tokens
            section = part.write(material, int(min(self._room * share, self._untaken() * (1 - _HEADROOM))))
            self._parts[name] = replace(section, text=masked(section.text))
            self.tokens += conversation.meter.scale(self._parts[name].tokens + story.tokens - story_before)

    def _spend(self, allowance: int, free: int) -> tuple[Section, Section]:
        """Fill up the story. Returns what answers a question just asked, and the working set."""
        conversation, story = self._conversation, self._story
        in_view = self._in_view()
        for_asked = int(min(self._evidence_share, allowance))
        asked = what_was_asked(conversation, self._cut, self._settings.retrieval, for_asked, in_view)
        most = max(allowance - asked.tokens - int(self._state_share * _INDEX), 0)
        aim = self._aim(most, free, asked.tokens)

        worthy, rest = story.others(f"{asked.text}\n")
        story_before = story.tokens
        if self._parts["brief"].text:
            aim = self._tell_since_brief(worthy, aim)
        story.add((line for line in worthy + rest if line.paragraph), aim.story * _REMARKS)
        story.add(worthy, aim.story - (story.tokens - story_before))
        story.add(rest, aim.story / 2 - (story.tokens - story_before))
        told = story.tokens - story_before

        unspent = aim.together - told
        wanted = max(unspent, unspent // 2 + just_read(conversation, self._calls))
        for_working_set = int(min(wanted, most - told, self._evidence_share - asked.tokens))
        in_hand = self._working_set(f"{in_view}\n{asked.text}", for_working_set)
        if aim.story > 0:
            story.add(worthy, unspent - in_hand.tokens)
        return asked, in_hand

    def _aim(self, most: int, free: int, asked: int) -> _Aim:
        """Return the usual sizes of the story and the working set, less what the rest takes beyond its own share."""
        usual = self._state_share * _STORY + self._evidence_share * _WORKING_SET
        taken = max(self._room * (1 - self._settings.shares.tail) - free, 0) + asked
        together = int(min(max(usual - taken, usual * _LEAST_KEPT), most))
        return _Aim(together, together * self._state_share * _STORY / max(usual, 1))

    def _tell_since_brief(self, lines: list[Line], aim: _Aim) -> _Aim:
        """Add the lines that the brief has not read to the story, and return the aim less what the brief saves."""
        story = self._story
        story_before = story.tokens
        story.add((line for line in lines if line.position[0] >= self._brief_read), aim.story)
        saved = self._parts["brief"].tokens * _BRIEF_SAVES
        least = (aim.together - aim.story) * _LEAST_KEPT + story.tokens - story_before
        return _Aim(int(max(aim.together - saved, least)), aim.story - saved)

    def _working_set(self, in_view: str, allowance: int) -> Section:
        conversation, cut = self._conversation, self._cut
        shown = "\n".join([in_view, *(each.text for each in (self._parts["changed"], *self._told()))])
        visible = history.visible_text(conversation, cut, shown)
        return working_set(conversation, cut, self._calls, self._files, self._story.shows_whole(), visible, allowance)

    def _index(self, in_hand: Section, to_spend: int) -> Section:
        allowance = min(int(self._state_share * _INDEX), max(to_spend // 10, 0))
        naming = (self._parts["instructions"], *self._told(), self._parts["changed"], in_hand)
        named = "\n".join(each.text for each in naming)
        return ledger.index(self._files, self._calls, named, self._conversation.can_recall, allowance)

    def _state_sections(self, own: Section) -> list[Section]:
        """Return the sections that stand before the evidence, in the order in which the model reads them."""
        placed = [(PARTS[name].position, each) for name, each in self._parts.items()]
        placed.append((CLAIMS_POSITION, self._claims))
        placed.sort(key=lambda pair: pair[0])
        before, since = self._told()
        sections = [self._preamble, *(each for position, each in placed if position < 0)]
        sections += [before, self._words.current, self._attachments.markers, self._pins.markers, since, own]
        return [*sections, *(each for position, each in placed if position >= 0), self._effects_left_out()]

    def _record(self, sections: list[Section], evidence: list[Section], method: str, written: Written) -> Checkpoint:
        """Return the journal's event for these sections. `evidence` is those of them that count as that layer."""
        conversation, cut = self._conversation, self._cut
        count = prompts.folded(cut, conversation.ref(0), conversation.ref(cut - 1))
        quoted = {*self._pins.places, *(piece.place for piece in self._attachments.pieces)}
        previous = conversation.branch.checkpoint
        return Checkpoint(
            number=previous.number + 1 if previous else 1,
            method=method,
            start=cut,
            newest=conversation.ref(-1),
            sections=tuple(mend(text) for text in [*(each.text for each in sections), count] if text),
            characters=sum(len(part.text) for message in conversation.messages[:cut] for part in message.parts),
            evidence_tokens=conversation.meter.scale(sum(each.tokens for each in evidence)),
            pins=tuple(map(conversation.ref, self._pins.places)),
            attachments=tuple((conversation.ref(piece.place), piece.number) for piece in self._attachments.pieces),
            quoted=tuple(sorted(map(conversation.ref, quoted.union(*(each.places for each in sections))))),
            opening=self._opening.messages,
            reply=mend(masked(self._opening.reply)),
            carried=written.text,
            read_to=written.read_to,
            promoted={ref: reason for each in evidence for ref, reason in each.reasons.items()},
            brief_read=self._brief_read,
            loaded=self._loaded.names,
        )

    @property
    def _brief_read(self) -> int:
        """How many messages the brief that is shown has read."""
        brief = self._conversation.branch.brief
        return brief.length if brief and self._parts["brief"].text else 0

    def _untaken(self) -> int:
        """Return the most tokens that further sections could take beside the smallest tail."""
        return self._conversation.meter.unscale(max(self._spare - self.tokens, 0))

    def _in_view(self) -> str:
        """Return the text that is sent in any case, and so need not be quoted again."""
        sections = (self._parts["instructions"], self._words.current, self._claims, *self._told())
        opening = self._conversation.pieces(0, self._opening.messages)
        return "\n".join([*(each.text for each in sections), *(piece.part.text for piece in opening)])

    def _effects_left_out(self) -> Section:
        groups = self._story.effects_left_out()
        return Section(prompts.effects_omitted(groups) if groups else "")

    def _told(self) -> tuple[Section, Section]:
        """Return the story before the current request, and after it."""
        story, cut, words = self._story, self._cut, self._words
        request = self._conversation.request_before(len(self._conversation.messages))
        if not request or request[0].place >= cut:
            return story.section(prompts.STORY, 0, cut, words.omitted), Section()
        place = request[0].place
        return story.section(prompts.BEFORE, 0, place + 1, words.omitted), story.section(prompts.SINCE, place + 1, cut)
