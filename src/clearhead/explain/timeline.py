"""What each step brought into the model's view and took out of it, and why.

A packet is the texts that have come as `is_sent` and have met no fate since. So a whole run takes about as much room
as its journal, however many steps repeat a text.
"""

from __future__ import annotations

import copy
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from clearhead.conversation import Piece
from clearhead.explain import omissions, texts
from clearhead.explain.omissions import OmissionReason
from clearhead.explain.texts import Text
from clearhead.explain.walk import Blobs, StepReader
from clearhead.journal.claims import Update
from clearhead.journal.events import Checkpoint, Edit, Event, Note, Passage, Step
from clearhead.journal.searches import Search
from clearhead.retrieval.findings import IN_VIEW
from clearhead.settings.retrieval import CONVERSATION


class Change(NamedTuple):
    """Texts are numbered from 0 along a line of steps, in the order in which they come."""

    step: int
    texts: list[Text]
    omissions: list[tuple[int, OmissionReason]]


class _Shown(NamedTuple):
    original: int
    sent: int
    """The same number, unless an edit stands in for it."""
    edit: Edit | None


class Timeline:
    def __init__(self) -> None:
        self.reader = StepReader()
        self._count = 0
        self._control: dict[Text, int] = {}
        self._ours: dict[int, str] = {}
        """The checkpoint and the notes in view, each with its layer."""
        self._parts: dict[tuple[int, int], _Shown] = {}
        self._change = Change(0, [], [])

    def copy(self) -> Timeline:
        other = copy.copy(self)
        vars(other).update(
            {key: value.copy() for key, value in vars(self).items() if isinstance(value, dict | StepReader)}
        )
        return other

    def take(self, step: Step, events: Sequence[Event], blobs: Blobs) -> Change:
        control = self.reader.control
        self.reader.take(step, events, blobs)
        self._change = Change(step.number, [], [])
        conversation, first_new = self.reader.conversation, self.reader.first_new
        start, end = conversation.branch.start, len(conversation.messages)
        if self.reader.control != control:
            self._show_control()
        if any(isinstance(event, Checkpoint) for event in events):
            self._fold()
            places: Iterable[int] = range(start, end)
            notes = [note for each in conversation.branch.notes.values() for note in each]
        else:
            places = [*sorted(self.reader.revisited(events)), *range(first_new, end)]
            notes = [event for event in events if isinstance(event, Note)]
        for place in places:
            for piece in conversation.pieces(place, place + 1):
                self._show(piece)
        for note in notes:
            self._add_ours(texts.text_of_note(note, self.reader.places[note.ref]))
        for text, omission in unsent(events):
            self._omit(self._add(text), omission)
        return self._change

    def _show_control(self) -> None:
        before, self._control = self._control, {}
        now = list(texts.control_texts(self.reader.conversation))
        held_back = {text.name for text in now if not text.is_sent}
        for text in now:
            self._control[text] = before[text] if text in before else self._add(text)
            if text not in before and not text.is_sent:
                self._omit(self._control[text], omissions.held_back(text.name))
        for text, number in before.items():
            if text not in self._control and text.is_sent:
                self._omit(number, omissions.held_back(text.name) if text.name in held_back else omissions.REMOVED)

    def _fold(self) -> None:
        conversation = self.reader.conversation
        start = conversation.branch.start
        for place, number in [key for key in self._parts if key[0] < start]:
            shown = self._parts.pop((place, number))
            omission = omissions.folded(conversation, Piece(place, number, conversation.messages[place].parts[number]))
            for each in {shown.original, shown.sent}:
                self._omit(each, omission)
        for piece in conversation.pieces(self.reader.first_new, start):
            unseen = texts.text_of_piece(conversation, piece)._replace(is_sent=False)
            self._omit(self._add(unseen), omissions.folded(conversation, piece))
        for number, layer in self._ours.items():
            self._omit(number, omissions.replaced(conversation, layer))
        self._ours = {}
        for text in texts.checkpoint_texts(conversation, self.reader.places):
            self._add_ours(text)

    def _show(self, piece: Piece) -> None:
        conversation = self.reader.conversation
        before, edit = self._parts.get(piece[:2]), conversation.edits(piece.place).get(piece.number)
        if before and before.edit == edit:
            return
        whole = texts.text_of_piece(conversation, piece)
        omission = omissions.cut(conversation, piece, edit) if edit else omissions.WITHDRAWN
        if before:
            self._omit(before.sent, omission)
        if edit is None:
            original = sent = self._add(whole)
        else:
            original = before.original if before else self._add(whole._replace(is_sent=False))
            sent = self._add(texts.edited_text(whole, edit, original))
            if not before:
                self._omit(original, omission)
        self._parts[piece[:2]] = _Shown(original, sent, edit)

    def _add(self, text: Text) -> int:
        self._change.texts.append(text)
        self._count += 1
        return self._count - 1

    def _add_ours(self, text: Text) -> None:
        self._ours[self._add(text)] = text.layer

    def _omit(self, number: int, omission: OmissionReason) -> None:
        self._change.omissions.append((number, omission))


def unsent(events: Iterable[Event]) -> Iterator[tuple[Text, OmissionReason]]:
    """What the journal knows beside the history. As much of it as was sent stands in a note or a result too."""
    for event in events:
        if isinstance(event, Passage):
            yield texts.text_of_passage(event), omissions.UNQUOTED
        elif isinstance(event, Update):
            yield from ((texts.text_of_claim(each.claim), omissions.claim_not_sent(each)) for each in event.revisions)
        elif isinstance(event, Search):
            outside = (each for each in event.rejected if each.source != CONVERSATION and each.reason != IN_VIEW)
            for each in outside:
                yield texts.text_of_candidate(each.source, each.candidate), omissions.rejected(event, each)
