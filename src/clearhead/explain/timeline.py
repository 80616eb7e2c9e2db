"""Work out what each step brought into the model's view and took out of it, and why.

A packet is the texts that came as `is_sent` and have not been omitted since. So a whole run takes about as much room as
its journal, however many steps repeat a text.
"""

from __future__ import annotations

import copy
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from clearhead.conversation import Conversation, Piece
from clearhead.explain import omissions
from clearhead.explain.omissions import OmissionReason
from clearhead.journal.branch import Branch
from clearhead.journal.claims import Claim, Update
from clearhead.journal.events import Arrival, Checkpoint, Edit, Envelope, Event, Note, Passage, Search, Step
from clearhead.journal.rules import IN_VIEW
from clearhead.journal.store import Store
from clearhead.prompts import briefs, summaries
from clearhead.prompts.checkpoint import EVIDENCE_OPENINGS
from clearhead.settings import CONVERSATION
from clearhead.text import compact_json
from clearhead.toolcalls import call_behind
from clearhead.wire.credentials import item_without_credentials
from clearhead.wire.formats import FORMATS
from clearhead.wire.message import Message, Part
from clearhead.wire.meter import control_of
from clearhead.wire.plain import Json
from clearhead.wire.request import Reader, empty_request

# Reading the steps

Line = Sequence[tuple[Step, list[Event]]]
Blobs = Mapping[str, Any]


def blobs_of(store: Store, line: Line) -> Blobs:
    """Load the messages and request fields that these steps refer to."""
    digests: set[str] = set()
    for event in (event for _, events in line for event in events):
        if isinstance(event, Arrival):
            digests.add(event.digest)
        elif isinstance(event, Envelope):
            digests |= {*event.fields.values(), event.own_tools}
    return store.blobs(line[0][0].conversation, sorted(digests))


class StepReader:
    """Rebuilds a conversation from its stored steps, one at a time. Each costs only what it added.

    `conversation` is as it stood at the last step taken. The next step changes it in place.
    """

    def __init__(self, parsed: Mapping[str, list[Message]] | None = None) -> None:
        """`parsed` has the new messages of any steps, by key, that need not be parsed and counted again."""
        self._reader, self._known = Reader(None, False), parsed or {}
        self.conversation = Conversation(empty_request(), Branch(), [], 0)
        self.places: dict[int, int] = {}
        """By ref."""
        self.first_new = 0
        """The place of the first message that came with the last step."""

    def copy(self) -> StepReader:
        other, mine = StepReader(self._known), self.conversation
        request = replace(mine.request, messages=mine.messages.copy())
        other.conversation = Conversation(request, mine.branch.extended(), mine.own_tools, mine.now)
        other.places, other._reader = self.places.copy(), self._reader
        return other

    def take(self, step: Step, events: Sequence[Event], blobs: Blobs) -> None:
        branch, request, ours = self.conversation.branch, self.conversation.request, self.conversation.own_tools
        before, messages, self.first_new = branch.envelope, request.messages, len(branch.arrivals)
        branch.steps.append(step)
        for event in events:
            branch.apply(event)
        envelope = branch.envelope
        assert envelope, "a first step always logs its envelope"
        if envelope is not before:
            if not before or (before.wire, before.user_results) != (envelope.wire, envelope.user_results):
                self._reader = _reader(envelope)
                messages[:] = _parsed(envelope, [message.raw for message in messages])
            fields = {key: blobs[digest] for key, digest in envelope.fields.items()}
            request, ours = replace(self._reader.read(fields), messages=messages), blobs[envelope.own_tools]

        arrivals = branch.arrivals[self.first_new :]
        if step.key in self._known:
            messages += self._known[step.key]
        else:
            previous = [message.raw for message in messages[-1:]]  # whether a message is a result depends on it
            arrived = [item_without_credentials(blobs[each.digest]) for each in arrivals]  # version 0.1 stored them
            messages += _parsed(envelope, previous + arrived)[len(previous) :]
        self.places |= {arrival.ref: place for place, arrival in enumerate(arrivals, self.first_new)}
        self.conversation = Conversation(request, branch, ours, step.time)

    @property
    def control(self) -> tuple[object, ...]:
        """A value that is equal for two steps whose packets have the same control layer."""
        request, branch = self.conversation.request, self.conversation.branch
        return (*control_of(request), branch.envelope and branch.envelope.own_tools, branch.held_back)

    def revisited(self, events: Sequence[Event]) -> set[int]:
        """The places of the older messages in view about which the last step's events decide something."""
        places = {self.places.get(getattr(event, "ref", 0), -1) for event in events}
        return {place for place in places if self.conversation.branch.start <= place < self.first_new}


def _reader(envelope: Envelope) -> Reader:
    return Reader(envelope.wire, envelope.user_results)


def _parsed(envelope: Envelope, raws: list[Json]) -> list[Message]:
    request = _reader(envelope).read({FORMATS[envelope.wire].history_key: raws})
    return request.lead + request.messages


# Each thing that a model may read, with where it came from

CANDIDATE = "candidate"
_TOOLS, _PROMPT, _LEAD, _CHECKPOINT, _HISTORY = range(5)
_SPEAKERS = {
    "user": "the user's message",
    "tool": "the user's message",
    "assistant": "the model's own words",
    "system": "a system message",
}
_KINDS = {"thinking": "the model's reasoning", "document": "an attached document", "other": "an item of the provider's"}
_NOTES = {"state": "a note of changed beliefs", "evidence": "a note of retrieved evidence", "guard": "a guard's note"}
_WRITTEN_BY_A_MODEL = {"brief": briefs.HEADING, "summary": summaries.HEADING}


class Text(NamedTuple):
    """Something that a model may read, with where it came from."""

    text: str
    origin: str
    """In words, such as "the output of bash"."""
    kind: str
    layer: str = ""
    order: tuple[int, ...] = ()
    """Its place in a packet. Among equals, the earlier text comes first."""
    is_sent: bool = True
    """Whether it is in the packet of the step at which it comes."""
    ref: str = ""
    name: str = ""
    """Of a tool, or of a source. For a checkpoint's section that a model wrote, "brief" or "summary"."""
    call: str = ""
    """The id of the call that it makes or answers."""
    is_untrusted: bool = False
    rule: str = ""
    original: int | None = None
    """With `rule`: the number of the text that it stands in for."""
    is_search: bool = False
    """Whether it is the result of a search, which only repeats lines of other texts."""


def control_texts(conversation: Conversation) -> Iterator[Text]:
    """Yield the tools' definitions and the system prompt."""
    request = conversation.request
    for tool in [*(tool for _, _, tool in request.schemas), *conversation.own_tools]:
        name = request.wire.tool_name(tool)
        origin = f"the definition of the tool {name or tool.get('type')}"
        origin += ", which the provider shows only once it is loaded" if request.wire.is_deferred(tool) else ""
        is_sent = name not in conversation.branch.held_back
        yield Text(request.wire.tool_text(tool), origin, "tool", "control", (_TOOLS,), is_sent, name=name)
    for key in filter(request.get, request.wire.prompt_keys):
        value = request.get(key)
        value = value.get(request.wire.content_key, value) if isinstance(value, dict) else value
        origin = "the system prompt" if key == request.wire.system_key else f"the request's {key}"
        for number, block in enumerate(value if isinstance(value, list) else [value]):
            text = block.get("text", block) if isinstance(block, dict) else block
            text = text if isinstance(text, str) else compact_json(text)
            yield Text(text, origin, "system", "control", (_PROMPT, number))
    for number, part in enumerate(part for message in request.lead for part in message.parts):
        yield Text(_content(part), "the system prompt", "system", "control", (_LEAD, number))


def text_of_piece(conversation: Conversation, piece: Piece) -> Text:
    """Return one part of a message as it arrived."""
    part, role = piece.part, conversation.messages[piece.place].role
    name = conversation.tool_of(piece) if part.kind == "result" else part.name
    call = call_behind(conversation, piece)
    if part.kind == "result":
        origin = f"the output of {name or 'a tool'}"
    elif part.kind == "call":
        origin = f"the model's call of {name}"
    else:
        origin = f"a {part.media}" if part.media else _KINDS.get(part.kind) or _SPEAKERS[role]
    return Text(
        _content(part),
        origin,
        part.kind if part.kind != "text" else "user" if role == "tool" else role,
        "history",
        (_HISTORY, piece.place, piece.number),
        ref=conversation.label(piece),
        name=name,
        call=part.given_id or part.call_id,
        is_untrusted=conversation.authority(piece) == "untrusted",
        is_search=call is not None and call.action.kind == "search",
    )


def edited_text(whole: Text, edit: Edit, original: int) -> Text:
    """Return what an edit sends in place of a text, whose number is `original`."""
    if edit.action == "drop":
        return whole._replace(text="", rule=edit.rule, original=original)
    call = "" if edit.action == "detach" else whole.call
    return whole._replace(text=edit.text, call=call, rule=edit.rule, original=original)


def checkpoint_texts(conversation: Conversation, places: Mapping[int, int]) -> Iterator[Text]:
    """Yield the checkpoint's sections, and what is still sent of the folded messages."""
    checkpoint, wire, messages = conversation.branch.checkpoint, conversation.request.wire, conversation.messages
    assert checkpoint
    origin, order = f"checkpoint {checkpoint.number}", (_CHECKPOINT,)
    for piece in conversation.pieces(0, checkpoint.opening):
        yield text_of_piece(conversation, piece)._replace(layer="state", order=order)
    if checkpoint.opening:
        yield Text(checkpoint.reply, "the model's first sentence", "assistant", "state", order)
    for ref in checkpoint.pins:
        pin = wire.pin(messages[places[ref]])
        for part in wire.parse(pin.raw).parts if pin else ():
            yield Text(_content(part), f"a message kept beside {origin}", "system", "state", order, ref=f"e{ref}")
    for section in checkpoint.sections:
        layer = "evidence" if section.startswith(EVIDENCE_OPENINGS) else "state"
        name = next((name for name, heading in _WRITTEN_BY_A_MODEL.items() if section.startswith(heading)), "")
        yield Text(section, f"the {name} in {origin}" if name else origin, "checkpoint", layer, order, name=name)
    for ref, number in checkpoint.attachments:
        piece = Piece(places[ref], number, messages[places[ref]].parts[number])
        yield text_of_piece(conversation, piece)._replace(layer="state", order=order)


def text_of_note(note: Note, place: int) -> Text:
    layer = "evidence" if note.kind == "evidence" else "state"
    return Text(note.text, _NOTES[note.kind], "note", layer, (_HISTORY, place, note.part, 1), name=note.kind)


def text_of_passage(passage: Passage) -> Text:
    origin, is_untrusted = f"a passage from {passage.source}", passage.authority == "untrusted"
    return Text(passage.text, origin, "passage", is_sent=False, ref=passage.ref, is_untrusted=is_untrusted)


def text_of_claim(claim: Claim) -> Text:
    return Text(claim.text, f"a belief that the {claim.writer} wrote", "claim", is_sent=False)


def text_of_candidate(source: str, candidate: str) -> Text:
    """Return a stand-in for something that a search did not show. The journal keeps only its name."""
    return Text(candidate, f'"{candidate}", from {source or "a source"}', CANDIDATE, is_sent=False, name=source)


def _content(part: Part) -> str:
    return "" if part.media else part.text


# The timeline


class Change(NamedTuple):
    """The texts that came at one step, and those that were omitted at it.

    Texts are numbered from 0 along a branch, in the order in which they come.
    """

    step: int
    texts: list[Text]
    omissions: list[tuple[int, OmissionReason]]


class _Shown(NamedTuple):
    original: int
    sent: int
    """The same number, unless an edit stands in for it."""
    edit: Edit | None


class Timeline:
    """Turns each step of a branch into a `Change`."""

    def __init__(self) -> None:
        self.reader = StepReader()
        self._count = 0
        self._control: dict[Text, int] = {}
        self._ours: dict[int, Text] = {}
        """The checkpoint and the notes in view, by number."""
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
            self._add_ours(text_of_note(note, self.reader.places[note.ref]))
        for text, omission in unsent(events):
            self._omit(self._add(text), omission)
        return self._change

    def _show_control(self) -> None:
        before, self._control = self._control, {}
        now = list(control_texts(self.reader.conversation))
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
            unseen = text_of_piece(conversation, piece)._replace(is_sent=False)
            self._omit(self._add(unseen), omissions.folded(conversation, piece))
        for number, text in self._ours.items():
            self._omit(number, omissions.replaced(conversation, text.origin, text.layer))
        self._ours = {}
        for text in checkpoint_texts(conversation, self.reader.places):
            self._add_ours(text)

    def _show(self, piece: Piece) -> None:
        conversation = self.reader.conversation
        before, edit = self._parts.get(piece[:2]), conversation.edits(piece.place).get(piece.number)
        if before and before.edit == edit:
            return
        whole = text_of_piece(conversation, piece)
        omission = omissions.cut(conversation, piece, edit) if edit else omissions.WITHDRAWN
        if before:
            self._omit(before.sent, omission)
        if edit is None:
            original = sent = self._add(whole)
        else:
            original = before.original if before else self._add(whole._replace(is_sent=False))
            sent = self._add(edited_text(whole, edit, original))
            if not before:
                self._omit(original, omission)
        self._parts[piece[:2]] = _Shown(original, sent, edit)

    def _add(self, text: Text) -> int:
        self._change.texts.append(text)
        self._count += 1
        return self._count - 1

    def _add_ours(self, text: Text) -> None:
        self._ours[self._add(text)] = text

    def _omit(self, number: int, omission: OmissionReason) -> None:
        self._change.omissions.append((number, omission))


def unsent(events: Iterable[Event]) -> Iterator[tuple[Text, OmissionReason]]:
    """Yield the passages, claims and rejected candidates among some events, each with why it was not sent whole.

    As much of one as was sent also stands in a note or a result.
    """
    for event in events:
        if isinstance(event, Passage):
            yield text_of_passage(event), omissions.UNQUOTED
        elif isinstance(event, Update):
            yield from ((text_of_claim(each.claim), omissions.claim_not_sent(each)) for each in event.revisions)
        elif isinstance(event, Search):
            outside = (each for each in event.rejected if each.source != CONVERSATION and each.reason != IN_VIEW)
            for each in outside:
                yield text_of_candidate(each.source, each.candidate), omissions.rejected(event, each)
