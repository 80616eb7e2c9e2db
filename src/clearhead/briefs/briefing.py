"""Decide when a brief is due, have it written, and bring it to a later step.

A written brief waits in the store under the key of the step that asked for it, so only that step's branch finds it.
"""

from __future__ import annotations

import logging
import secrets
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any

import msgspec
from msgspec.structs import replace

from clearhead.briefs import notes, prompts
from clearhead.compaction import readable
from clearhead.conversation import Conversation, Decision, Warn
from clearhead.errors import StoreError
from clearhead.guard import limits
from clearhead.journal.asides import PendingEvents
from clearhead.journal.branch import Branch
from clearhead.journal.claims import Update
from clearhead.journal.events import Brief, Event, Sent, Spend, Tally
from clearhead.journal.rules import NO_BRIEF
from clearhead.journal.store import Store
from clearhead.policies.summariser import Reply, Summariser
from clearhead.prices import Usage
from clearhead.settings import Settings
from clearhead.shaping import Shaping
from clearhead.text import clipped, mend, tokens
from clearhead.text.masking import masked
from clearhead.waiting import outcome, started
from clearhead.wire.formats import usage_of
from clearhead.wire.plain import Json, digest, plain

# In characters. No checkpoint has room for more, and checking it would take long.
_MOST_CHARACTERS = 40_000
# In characters. An error may hold a whole reply, and its cause goes into a warning.
_LONGEST_FAULT = 200
# A small model often goes round in circles, or gives the request back. Notes with less that is new are of no use.
_LEAST_NEW = 0.5

_log = logging.getLogger("clearhead")

# In tokens. Output is dear, and longer notes answered few more questions. Shorter ones cannot hold a task.
_SHARE, _SHORTEST, _LONGEST = 0.05, 200, 2_000
# A model overshoots the length that it is asked for, and a reply that is cut off is lost.
_OF_THE_REPLY_LIMIT = 0.6
# Below this room, asking takes more of it than the notes would.
_LEAST_ROOM = 2_500
# What the message that asks needs of the budget, at the least.
_INSTRUCTION_TOKENS = 360
# A brief takes about as long as this many steps. It is asked for when as much room is left as they lately took.
_STEPS_AHEAD, _STEPS_MEASURED = 6, 24
# Shares of the room. The turns that a brief has not seen stay whole, so asking earlier makes the cut less deep.
_LEAST_AHEAD, _MOST_AHEAD = 0.1, 0.25
# With less history than this since the last checkpoint, there is too little to write about.
_LEAST_HISTORY = 0.25

# A model that failed this often in a row, in any of a tenant's conversations, is not asked again for so many seconds.
_MOST_FAILURES, _REST_SECONDS = 3, 3_600


@dataclass
class Briefing:
    """One context's briefs: what its steps ask for, and who writes it."""

    store: Store
    shaping: Shaping
    summariser: Summariser
    clock: Callable[[], float]
    tenant: str
    is_on: bool
    _writing: tuple[str, Future[list[Event]]] | None = None
    """The key of the step whose brief the summariser was last set to write here, and its result."""

    def take_in(self, conversation: Conversation, name: str) -> Iterable[Decision]:
        """Return the briefs that have been delivered for this branch, with their claims and costs."""
        return _decisions_from(conversation, delivered(self.store, name, conversation.branch))

    def asking(self, conversation: Conversation, sent: Sent, key: str, is_fork: bool) -> Sent:
        """Return the packet's event, with what it says of briefs.

        A fork asks for none: a client that rewrites its history at every step would pay for many, and use none.
        """
        spends = (each for each in conversation.events if isinstance(each, Spend) and each.purpose == "summariser")
        if not self.is_on or is_fork:
            return sent
        asks = key if _is_due(conversation, sent, self.shaping.settings) else ""
        return replace(sent, asks=asks, brief_tokens=sum(sum(each.usage) for each in spends))

    def assignment(self, conversation: Conversation) -> Assignment:
        """Return the brief to be written for the step that the conversation has just taken."""
        step, sent = conversation.branch.tip, conversation.branch.sent
        assert step and sent
        return self._assignment(conversation, sent.room, step.conversation, step.key, step.number)

    def start_summariser(self, assignment: Assignment) -> None:
        """Have the summariser write a brief in the background, unless it has been set to already."""

        def write() -> list[Event]:
            return assignment.finish(assignment.from_the_summariser) if assignment.claim() else []

        if not (self._writing and self._writing[0] == assignment.key):
            self._writing = assignment.key, started(write)

    def await_summariser(self, conversation: Conversation, room: int, name: str, key: str) -> Iterable[Decision]:
        """Wait for a separate summariser's brief. If no step has asked for one, as after a large result, ask now."""
        branch = conversation.branch
        if not (self.is_on and self.summariser.window):
            return []
        if not branch.asked:
            assignment = self._assignment(conversation, room, name, key, len(branch.steps) + 1)
            if assignment.is_hopeless():
                return []
            events = assignment.events(assignment.from_the_summariser)
            if branch.tip:
                assignment.note_outcome(events, branch.tip.key)
            return _decisions_from(conversation, events)
        if self._writing and self._writing[0] == branch.asked and branch.asked in branch.awaited:
            outcome(self._writing[1])
            return self.take_in(conversation, name)
        return []

    def _assignment(self, conversation: Conversation, room: int, name: str, key: str, number: int) -> Assignment:
        shared = self.shaping, self.summariser, self.store, self.clock
        return Assignment(conversation, room, *shared, name, key, number, self.tenant)


@dataclass
class Assignment:
    """One brief to be written. All of this may run in another thread, while later steps are made."""

    conversation: Conversation
    room: int
    shaping: Shaping
    summariser: Summariser
    store: Store
    clock: Callable[[], float]
    name: str
    key: str
    """Of the step that asks."""
    number: int
    tenant: str
    _started: float = field(default_factory=time.monotonic)
    _asked: str = ""

    def claim(self) -> bool:
        """Whether to write it here. Not if another process has begun to, or the model keeps failing."""
        try:
            return not self.is_hopeless() and _reserve(self.store, self.name, self.key, self.clock())
        except StoreError:
            return False

    def is_hopeless(self) -> bool:
        """Whether the model has lately failed too often to be asked again."""
        return _keeps_failing(self.store, self._writer, self.clock())

    def request(self, packet: Mapping[str, Any]) -> Json:
        """Return the request for the agent's own model: the packet that was sent, with one more message."""
        conversation, sent = self.conversation, self.conversation.branch.sent
        assert sent
        free = conversation.meter.unscale(sent.budget - sent.layers.total)
        self._asked = prompts.for_the_agent(conversation, self._length, free)
        wire = conversation.request.wire
        return wire.extended(packet, [wire.text_message("user", mend(self._asked))])

    def reply_in(self, response: object) -> Reply:
        """Read the answer of the agent's own model: a response in the request's format, or only its text."""
        wire, sent = self.conversation.request.wire, self.conversation.branch.sent
        body, fault = plain(response), ""
        if isinstance(body, dict) and wire.is_reply(body):
            items, usage = wire.reply_items(body), usage_of(body)
            text = wire.reply_text(items)
            fault = "it was cut off" if wire.is_cut(body) else "it called a tool" if wire.open_calls(items) else ""
        elif isinstance(body, str):
            text, usage = body, None
        else:
            raise ValueError(f"the answer is no response in the {wire.name} format")
        if self.shaping.settings.user_results and text.rstrip().endswith("```") and not text.lstrip().startswith("#"):
            fault = "it wrote a command"
        assert sent
        return Reply(
            text.strip(), usage or Usage(sent.layers.total, tokens.count(self._asked), tokens.count(text)), fault
        )

    def from_the_summariser(self) -> Reply:
        """Ask the summariser for the brief, and return its reply."""
        conversation = self.conversation
        read = readable(conversation, self.shaping, self.room, 0, len(conversation.messages))
        self._asked, text = prompts.for_a_summariser(conversation, read, self._length, self.summariser.window)
        return self.summariser.ask(self._asked, text, 2 * self._length)

    def events(self, write: Callable[[], Reply]) -> list[Event]:
        """Call `write`, and return the events of its brief or of its failure. The checkpoint can do without a brief."""
        conversation, spends = self.conversation, list[Event]()
        try:
            reply = write()
            seconds = round(time.monotonic() - self._started, 3)
            spends.append(Spend("summariser", self.number, self._model, *reply.usage, seconds))
            if fault := reply.fault or _uselessness(reply.text, self._asked):
                raise ValueError(f"the reply was not used: {fault}")
            found = list(notes.entries(masked(mend(clipped(reply.text, _MOST_CHARACTERS)))))
            checked = notes.marked(conversation, found)
            brief = Brief(
                self.key,
                len(conversation.messages),
                "\n".join(each.line for each in checked),
                notes.needs(found),
                _has_read_untrusted(conversation),
            )
            return [*spends, brief, notes.update(conversation, checked, brief.is_tainted)]
        except Exception as error:
            cause = masked(mend(str(error) or type(error).__name__))[:_LONGEST_FAULT]
            return [*spends, Brief(self.key, len(conversation.messages), fault=cause)]

    def finish(self, write: Callable[[], Reply]) -> list[Event]:
        """Call `write`, and leave its events in the store for a later step."""
        events = self.events(write)
        try:
            _deliver(self.store, self.name, self.key, events, self.clock())
            self.note_outcome(events, self.key)
        except StoreError as error:
            _log.warning("%s: could not store a brief: %s", self.name, error)
        return events

    def note_outcome(self, events: list[Event], requires: str) -> None:
        """Record whether the model failed, for `is_hopeless`."""
        has_failed = any(isinstance(event, Brief) and event.fault for event in events)
        _record_outcome(self.store, self.name, self._writer, has_failed, self.clock(), requires)

    @property
    def _length(self) -> int:
        wanted = _tokens_to_ask_for(self.conversation, self.room, self.shaping.settings.summariser.same)
        return min(wanted, self.summariser.window // 8) if self.summariser.window else wanted

    @property
    def _model(self) -> str:
        return (self.summariser.settings.model if self.summariser.window else "") or self.conversation.request.model

    @property
    def _writer(self) -> str:
        return digest([self.tenant, self._model, self.summariser.settings.url])


def _uselessness(text: str, asked: str) -> str:
    lines = Counter(filter(None, map(str.strip, text.splitlines())))
    said = [line for line in lines if not line.startswith("#")]
    if not said:
        return "it is blank"
    instructions = asked.partition("\n\n")[0]
    new = sum(len(line) for line in said if line not in instructions)
    return (
        "it only repeats itself or the request"
        if new < _LEAST_NEW * sum(len(each) * lines[each] for each in said)
        else ""
    )


def _has_read_untrusted(conversation: Conversation) -> bool:
    passages = conversation.branch.passages.values()
    return any(each.authority == "untrusted" for each in passages) or any(
        conversation.authority(piece) == "untrusted" for piece in conversation.pieces()
    )


def _tokens_to_ask_for(conversation: Conversation, room: int, is_same_model: bool) -> int:
    """Return the tokens to ask for."""
    wanted = min(max(int(room * _SHARE), _SHORTEST), _LONGEST)
    limit = conversation.request.reply_tokens if is_same_model else None
    return min(wanted, int(limit * _OF_THE_REPLY_LIMIT)) if limit else wanted


def estimate(conversation: Conversation, sent: Sent, is_same_model: bool = True) -> Usage:
    """Return what the agent's own model would use for a brief of this packet."""
    return Usage(sent.layers.total, _INSTRUCTION_TOKENS, _tokens_to_ask_for(conversation, sent.room, is_same_model))


def _is_due(conversation: Conversation, sent: Sent, settings: Settings) -> bool:
    """Whether this step, whose packet is `sent`, is the one to ask at. There is one between two compactions."""
    free, room = sent.budget - sent.layers.total - conversation.meter.scale(_INSTRUCTION_TOKENS), sent.room
    if conversation.branch.asked or free > room * _MOST_AHEAD or sent.layers.history < room * _LEAST_HISTORY:
        return False
    if sent.compaction or sent.unmanaged or sent.handoff:
        return False
    if free > max(room * _LEAST_AHEAD, _growth(conversation, sent)):
        return False
    if settings.summariser.same and not (free >= 0 and _can_ask(conversation, sent, settings)):
        return False
    totals = next(event for event in reversed(conversation.events) if isinstance(event, Tally))
    model = conversation.request.model
    totals = limits.plus(totals, model, estimate(conversation, sent, settings.summariser.same), conversation.request)
    return not limits.reached(settings.limits, totals, conversation.request, conversation.now)


def _growth(conversation: Conversation, sent: Sent) -> float:
    """Return the tokens that the next steps are likely to add."""
    recent = [each for each in conversation.branch.of(Sent)[-_STEPS_MEASURED:] if each.checkpoint == sent.checkpoint]
    return _STEPS_AHEAD * (sent.layers.total - recent[0].layers.total) / len(recent) if recent else sent.room


def _can_ask(conversation: Conversation, sent: Sent, settings: Settings) -> bool:
    """Whether the packet with one more message is likely to get notes."""
    request = conversation.request
    fields, wire = request.values, request.wire
    return (
        sent.room >= _LEAST_ROOM
        and _tokens_to_ask_for(conversation, sent.room, is_same_model=True) >= _SHORTEST
        and conversation.messages[-1].role != "assistant"
        and wire.can_hide(fields)
        and not wire.is_structured(fields)
        and wire.allows_prose(fields)
    )


def _reserve(store: Store, name: str, step: str, now: float) -> bool:
    """Whether the caller is the first, in any process, to offer to write the step's brief."""
    anchor, record = f"brief by {step}", {"step": step, "token": secrets.token_hex(8)}
    is_written = store.set_aside(name, anchor, record, now, requires=step)
    return is_written and store.asides(name, [anchor])[:1] == [(anchor, record)]


def _deliver(store: Store, name: str, step: str, events: Sequence[Event], now: float) -> None:
    """Store a brief's events for a later step, unless the conversation has been forgotten meanwhile."""
    store.set_aside(name, _anchor(step), msgspec.to_builtins(PendingEvents(tuple(events))), now, requires=step)


def delivered(store: Store, name: str, branch: Branch) -> list[Event]:
    """Return what has been delivered for the branch, and is not on it yet.

    A fork may have taken over the cost already.
    """
    events = written_for(store, name, branch.awaited)
    return [event for event in events if not (isinstance(event, Spend) and event in branch.log)]


def written_for(store: Store, name: str, steps: Sequence[str]) -> list[Event]:
    """Return the events of the briefs that the steps with these keys asked for, as far as those have come."""
    found = store.asides(name, list(map(_anchor, steps))) if steps else []
    return [event for _, record in found for event in msgspec.convert(record, PendingEvents).events]


def _decisions_from(conversation: Conversation, events: Sequence[Event]) -> Iterator[Decision]:
    """Yield what a step takes of the delivered events, with a warning for a brief that failed."""
    claims = conversation.branch.claims
    for event in events:
        if isinstance(event, Update):  # what someone else has written since stands
            own = (each for each in event.revisions if claims.get(each.claim.id, each.claim).writer == "brief")
            event = msgspec.structs.replace(event, revisions=tuple(own))
        elif isinstance(event, Brief) and event.fault:
            yield Warn(f"{NO_BRIEF}{event.fault}")
        yield event


def _record_outcome(store: Store, name: str, writer: str, has_failed: bool, now: float, requires: str) -> None:
    """Store whether a brief failed. `writer` stands for one model of one tenant."""
    store.set_aside(name, f"briefs of {writer}", {"failed": has_failed, "time": now}, now, requires=requires)


def _keeps_failing(store: Store, writer: str, now: float) -> bool:
    latest = [found.record for found in store.find([f"briefs of {writer}"], _MOST_FAILURES)]
    return sum(each["failed"] for each in latest) == _MOST_FAILURES and now - latest[-1]["time"] < _REST_SECONDS


def _anchor(step: str) -> str:
    return f"brief of {step}"
