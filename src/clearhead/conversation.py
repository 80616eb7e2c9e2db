"""A request joined with its branch of the journal: the messages, their refs, and what was decided about them."""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple, Self

from clearhead import prompts
from clearhead.errors import StoreError
from clearhead.journal.branch import Branch
from clearhead.journal.claims import Authority
from clearhead.journal.events import (
    Action,
    Arrival,
    Checkpoint,
    Edit,
    Event,
    Label,
    Note,
    Restore,
    Spend,
    Step,
    Toolset,
)
from clearhead.journal.journal import Journal
from clearhead.lazy import lazy
from clearhead.prompts import RecallAddress
from clearhead.text import mend
from clearhead.wire.formats import FORMATS
from clearhead.wire.formats.base import Opening
from clearhead.wire.harness import own_words
from clearhead.wire.message import Change, Message, Part, marks_of
from clearhead.wire.meter import Meter, Size
from clearhead.wire.plain import Json, copied, plain
from clearhead.wire.request import Reader, Request

_NEAR = 8
_CHANGES_VIEW = Arrival | Edit | Restore | Note | Checkpoint
_CHANGES_METER = Spend | Toolset


class Piece(NamedTuple):
    """A part, with the place of its message in the history and its own place in the message."""

    place: int
    number: int
    part: Part


class Warn(NamedTuple):
    """A warning for the engineer, which the packet will carry."""

    text: str


class OwnTools(NamedTuple):
    """The definitions of our tools that the packet declares."""

    tools: list[Json]


class Compacted(NamedTuple):
    """Earlier content has been rewritten at this step, for this reason."""

    reason: str


Decision = Event | Warn | OwnTools | Compacted
"""What a stage returns. Events are journalled as they are, and the others end up in the packet's own event."""

_NOT_JOURNALLED = Warn | OwnTools | Compacted

Cache = dict[object, Any]
"""What one context has worked out and may use again at later steps. It saves time, and decides nothing."""


class Conversation:
    """A request joined with its branch of the journal. It never changes: `plus` returns a new one."""

    def __init__(
        self, request: Request, branch: Branch, own_tools: list[Json], now: float, cache: Cache | None = None
    ) -> None:
        self.request = request
        self.messages = request.messages
        self.branch = branch
        self.previous = branch
        """The branch as the last step left it."""
        self.first_new = len(branch.arrivals)
        """The place of the first message that came with this step."""
        self.own_tools = own_tools
        self.now = now
        self.cache: Cache = {} if cache is None else cache
        self.meter = self._meter()
        self.decisions: list[Decision] = []
        """Made in this step, and not yet in the store."""
        self.events: list[Event] = []
        """Those of the decisions that are journalled."""
        self.compaction = ""
        """Why this step has compacted, if it has."""
        self._requests: dict[int, list[Piece]] = {}
        """By the number of the user's turns so far: each result of a large turn asks for the same one."""

    @classmethod
    def restore(cls, journal: Journal, step: Step) -> Conversation:
        """Return the conversation as it stood at a step, from the store alone."""
        branch = journal.branch(step)
        envelope = branch.envelope
        if envelope is None:  # a first step always logs one
            raise StoreError(f"{step.conversation} is damaged, or was forgotten while it was being read")
        digests = [arrival.digest for arrival in branch.arrivals]
        blobs = journal.store.blobs(step.conversation, [*digests, *envelope.fields.values(), envelope.own_tools])
        body: dict[str, Any] = {key: blobs[digest] for key, digest in envelope.fields.items()}
        key = FORMATS[envelope.wire].history_key
        body[key] = body[key] + [blobs[digest] for digest in digests]
        request = Reader(envelope.wire, envelope.user_results).read(body)
        return cls(request, branch, blobs[envelope.own_tools], step.time)

    @property
    def can_recall(self) -> bool:
        """Whether the model has our recall tool and may call it, so that markers may name it."""
        wire = self.request.wire
        is_declared = prompts.RECALL in map(wire.tool_name, self.own_tools)
        return is_declared and wire.may_call(self.request.values, prompts.RECALL)

    def with_tools(self, body: Json) -> Json:
        """Return the request's body with the tools as they are sent."""
        wire, checkpoint = self.request.wire, self.branch.checkpoint
        if self.own_tools:
            body = self.request.with_tools(body, self.branch.held_back, self.own_tools)
        if checkpoint and checkpoint.loaded and (tools := wire.tools(body)):
            named = ((wire.tool_name(plain(tool)), tool) for tool in tools)
            body = wire.with_tools(
                body, [wire.undeferred(tool) if name in checkpoint.loaded else tool for name, tool in named]
            )
        return body

    @property
    def has_new_checkpoint(self) -> bool:
        """Whether this step has made a checkpoint, or has taken one over at a fork."""
        return self.branch.checkpoint is not self.previous.checkpoint

    def plus(self, decisions: Iterable[Decision]) -> Self:
        """Return the conversation with these decisions made too."""
        if not (decisions := list(decisions)):
            return self
        events = [each for each in decisions if not isinstance(each, _NOT_JOURNALLED)]
        new = self._with(self.branch.plus(events), keeps_view=not any(isinstance(e, _CHANGES_VIEW) for e in events))
        new.decisions, new.events = self.decisions + decisions, self.events + events
        for each in decisions:
            if isinstance(each, _CHANGES_METER):
                new.meter = new._meter()
                vars(new).pop("view_size", None)
            elif isinstance(each, Label):
                new._requests = {}
            elif isinstance(each, OwnTools):
                new.own_tools = each.tools
            elif isinstance(each, Compacted):
                new.compaction = each.reason
        return new

    def since(self, earlier: Conversation) -> list[Decision]:
        """Return the decisions that lead from an earlier conversation of the same step to this one."""
        return self.decisions[len(earlier.decisions) :]

    def committed(self, branch: Branch) -> Self:
        """Return the conversation on the branch that its step has been added to."""
        return self._with(branch, keeps_view=True)

    def without_notes(self) -> Self:
        """Return the conversation without our notes, as a checkpoint will leave it."""
        return self._with(replace(self.branch, notes={}), keeps_view=False)

    def _with(self, branch: Branch, keeps_view: bool) -> Self:
        new = object.__new__(type(self))
        vars(new).update(vars(self), branch=branch)
        for name in () if keeps_view else ("view", "view_size"):
            vars(new).pop(name, None)
        return new

    def _meter(self) -> Meter:
        return Meter(self.request, self.branch.margins.get(self.request.model), self.branch.held_back)

    def ref(self, place: int) -> int:
        """Return the ref of the message at a place in the history. A ref, unlike a place, survives edits."""
        return self.branch.arrivals[place].ref

    def places(self) -> dict[int, int]:
        """Return the place in the history of each ref."""
        return {arrival.ref: place for place, arrival in enumerate(self.branch.arrivals)}

    def label(self, piece: Piece) -> str:
        """Return the ref as a model writes it: `e41`, or `e41.2` for the second of several parts."""
        several = len(self.messages[piece.place].parts) > 1
        return f"e{self.ref(piece.place)}" + (f".{piece.number + 1}" if several else "")

    def source(self, piece: Piece) -> RecallAddress:
        """Return the address by which a marker lets the model recall a part."""
        return RecallAddress(self.label(piece), self.can_recall)

    def edit_for(self, piece: Piece, action: Action, text: str, rule: str, forced: bool = False) -> list[Edit]:
        """Return the edit that has a part sent in this way, or nothing if it already is or cannot be."""
        edit = Edit(self.ref(piece.place), piece.number, action, mend(text), rule, forced, piece.part.is_citable)
        return [] if not piece.part.path or self.edits(piece.place).get(piece.number) == edit else [edit]

    def edits(self, place: int) -> dict[int, Edit]:
        """Return how the parts of a message are sent, by their numbers, where that is not as they came."""
        return self.branch.edits.get(self.ref(place), {})

    @lazy
    def view(self) -> list[Message]:
        """The history as it is sent: the checkpoint, then the messages after it."""
        checkpoint, tail = self.branch.checkpoint, self.shown_from(self.branch.start)
        return _opened(self, checkpoint, tail) if checkpoint else tail

    @lazy
    def view_size(self) -> Size:
        return self.meter.messages(self.view)

    def size_within(self, limit: Size) -> Size | None:
        """Return the view's size, or None as soon as its tokens are known to be above the limit."""
        # The newest are the ones not yet counted, and the most likely to be huge.
        size = self.meter.messages(reversed(self.view), most=limit.tokens)
        if size.tokens > limit.tokens:
            return None
        vars(self)["view_size"] = size
        return size

    def size_from(self, start: int) -> Size:
        """Return the size of the messages from a place on, as they are sent."""
        return self.meter.messages(self.shown_from(start))

    def shown(self, place: int) -> Message:
        """Return the message as it is sent."""
        message, edits, notes = self.messages[place], self.edits(place), self.branch.notes.get(self.ref(place), ())
        if not edits and not notes:
            return message
        changes = {part: Change(part, edit.action, edit.text, edit.is_citable) for part, edit in edits.items()}
        for note in notes:
            whole = Change(note.part, "replace", message.parts[note.part].text, note.is_citable)
            change = changes.get(note.part, whole)
            changes[note.part] = change._replace(text=f"{change.text}\n\n{note.text}")
        return self.request.wire.change(message, tuple(sorted(changes.values())))

    def shown_from(self, start: int) -> list[Message]:
        """Return the messages from a place on, as they are sent."""
        shown = self.messages[start:]
        for place in self.changed_from(start):
            shown[place - start] = self.shown(place)
        return shown

    def changed_from(self, start: int) -> list[int]:
        """Return the places of the messages that have had an edit, or have a note."""
        edits, notes, arrivals = self.branch.edits, self.branch.notes, self.branch.arrivals[start:]
        return [place for place, each in enumerate(arrivals, start) if each.ref in edits or each.ref in notes]

    def shown_text(self, piece: Piece) -> str:
        """Return a part's text as it is sent, without our notes."""
        edit = self.edits(piece.place).get(piece.number)
        return edit.text if edit else piece.part.text

    def pieces(self, start: int = 0, stop: int | None = None) -> Iterator[Piece]:
        """Yield every part of the messages between two places."""
        for place in range(start, len(self.messages) if stop is None else stop):
            for number, part in enumerate(self.messages[place].parts):
                yield Piece(place, number, part)

    def call_of(self, result: Piece) -> Piece | None:
        """Return the nearest earlier call with the result's id: some servers use the same ids again and again."""
        call_id = result.part.call_id
        for place in self._callers(call_id, result.place) if result.part.kind != "document" else ():
            message = self.messages[place]
            if (number := message.calls.get(call_id)) is not None:
                return Piece(place, number, message.parts[number])
            if message.role == "assistant" and not call_id:
                return _written_call(place, message)
        return None

    def _callers(self, call_id: str, last: int) -> Iterator[int]:
        """Yield the places where a call may be, nearest first. It is nearly always close, which saves an index."""
        yield from range(last, max(last - _NEAR, -1), -1)
        places = self._places_of_calls.get(call_id, []) if last >= _NEAR else []
        if before := bisect.bisect_right(places, last):
            yield places[before - 1]

    @lazy
    def _places_of_calls(self) -> dict[str, list[int]]:
        """The places of each call's id. Any message of the assistant's may hold a written call, which has none."""
        places: dict[str, list[int]] = {}
        for place, message in enumerate(self.messages):
            for call_id in {*message.calls, ""} if message.role == "assistant" else message.calls:
                places.setdefault(call_id, []).append(place)
        return places

    def tool_of(self, result: Piece) -> str:
        """Return the name of the caller's tool, also where the model called it through ours."""
        call = self.call_of(result)
        if call and call.part.name == prompts.CALL:
            return str(call.part.arguments.get("name"))
        return call.part.name if call else ""

    def time(self, place: int) -> float:
        """Return when a message arrived."""
        number = bisect.bisect_right(self.branch.steps, place, key=lambda step: step.length)
        return self.branch.steps[number].time if number < len(self.branch.steps) else self.now

    def authority(self, piece: Piece) -> Authority:
        """Return how far a part may be believed or obeyed. The assistant's own words prove nothing."""
        if label := self.branch.labels.get((self.ref(piece.place), piece.number)):
            return label.authority
        role = self.messages[piece.place].role
        if role == "assistant":
            return "untrusted" if piece.part.kind == "other" and piece.part.call_id else "metadata"
        return "instruction" if role == "system" or self.is_users(piece) else "evidence"

    def is_users(self, piece: Piece) -> bool:
        """Whether the user wrote this, or some of it."""
        return self.is_in_users_turn(piece) and bool(own_words(piece.part.text).text.strip())

    def is_in_users_turn(self, piece: Piece) -> bool:
        """Whether a part is text in the user's turn, or the result of a tool that is set to speak for the user."""
        if not piece.part.text or piece.part.text.isspace():
            return False
        if piece.part.kind == "result":
            label = self.branch.labels.get((self.ref(piece.place), piece.number))
            return label is not None and label.authority == "instruction"
        return piece.part.kind == "text" and self.messages[piece.place].role in ("user", "tool")

    @lazy
    def user_turns(self) -> list[int]:
        """The places of the messages that may hold something of the user's."""
        roles = enumerate(self.messages)
        return [place for place, each in roles if each.role == "user" or (each.role == "tool" and len(each.parts) > 1)]

    def request_before(self, stop: int) -> list[Piece]:
        """Return the user's latest words among the first `stop` messages."""
        turns = bisect.bisect_left(self.user_turns, stop)
        if turns not in self._requests:
            places = (self.user_turns[number] for number in reversed(range(turns)))
            said = (list(filter(self.is_users, self.pieces(place, place + 1))) for place in places)
            self._requests[turns] = next(filter(None, said), [])
        return self._requests[turns].copy()


def _written_call(place: int, message: Message) -> Piece | None:
    """Return the command of an agent without tool calls: the last fenced block of the assistant's text."""
    for number, part in reversed(list(enumerate(message.parts))):
        if part.kind == "text" and len(fenced := part.text.split("```")) >= 3:
            language, newline, command = fenced[-2].partition("\n")
            name = language.strip() if newline and language.strip() else "command"
            return Piece(place, number, Part("call", (command if newline else language).strip(), name=name))
    return None


def _opened(conversation: Conversation, checkpoint: Checkpoint, tail: list[Message]) -> list[Message]:
    """Return the checkpoint's messages, followed by the tail."""
    wire, rendered = conversation.request.wire, conversation.cache.get(Opening, [])
    first = conversation.messages[: checkpoint.opening]
    users = list(itertools.takewhile(lambda message: wire.has_user_role(message.raw), tail))
    raws = [each.unmarked if each.marks else each.raw for each in first]  # their markers move to the checkpoint's end
    raws += [wire.text_message("assistant", checkpoint.reply)] if first else []
    raws += wire.open_with(_opening(conversation, checkpoint, tail), [message.raw for message in users])
    theirs = {id(message.raw): message for message in first + users}
    opening = conversation.cache[Opening] = [
        theirs.get(id(raw)) or _known(rendered, raw) or wire.parse(raw) for raw in raws
    ]
    if checkpoint.loaded:  # they are counted with the checkpoint, as they were with the messages that loaded them
        head, loading = opening[0], Part("other", loads=checkpoint.loaded)
        opening = [Message(head.role, (*head.parts, loading), head.raw, wire), *opening[1:]]
    return opening + tail[len(users) :]


def _opening(conversation: Conversation, checkpoint: Checkpoint, tail: list[Message]) -> Opening:
    request, wire, messages = conversation.request, conversation.request.wire, conversation.messages
    places = conversation.places() if checkpoint.pins or checkpoint.attachments else {}
    attachments = [wire.attachment(messages[places[ref]], part) for ref, part in checkpoint.attachments]
    kept = [pin for ref in checkpoint.pins if (pin := wire.pin(messages[places[ref]]))]
    attachments += [block for pin in kept if pin.joins for block in wire.as_blocks(pin.raw[wire.content_key])]
    pins = [pin.raw for pin in kept if not pin.joins]
    if not request.marks:
        return Opening(checkpoint.sections, attachments, pins)
    return Opening(
        checkpoint.sections,
        attachments,
        pins,
        folded_marks=copied(marks_of(messages[place] for place in request.marked if place < checkpoint.start)),
        head_marks=request.head_marks,
        later_marks=marks_of(tail) + request.automatic_marks,
    )


def _known(rendered: list[Message], raw: Json) -> Message | None:
    """Return the equal message from the last step, if there is one, since counting it again is slow."""
    return next((message for message in rendered if message.raw == raw), None)
