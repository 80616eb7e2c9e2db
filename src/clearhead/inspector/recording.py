"""Read a conversation's tree of steps from a store into the records that `page/model.js` shows."""

from __future__ import annotations

import itertools
import math
import secrets
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import msgspec
from msgspec import structs

from clearhead import prices, prompts
from clearhead.beliefs.state import claims_of
from clearhead.conversation import Conversation
from clearhead.errors import StoreError
from clearhead.explain.timeline import Blobs, StepReader, Timeline, blobs_of
from clearhead.explain.why import caveats
from clearhead.journal.asides import PendingEvents, anchor
from clearhead.journal.branch import Branch
from clearhead.journal.claims import Claim, Revision, Update
from clearhead.journal.events import Checkpoint, Envelope, Event, Fork, Search, Spend, Step, Toolset
from clearhead.journal.rules import CACHE_EXPIRED
from clearhead.journal.store import Store
from clearhead.prices import Usage
from clearhead.replay.bill import DEFAULT_MODEL, SMALLEST_CACHED, cost, cost_of
from clearhead.text import compact_json
from clearhead.wire.message import Message
from clearhead.wire.meter import Meter, control_of
from clearhead.wire.plain import Json
from clearhead.wire.request import shared_start

# Each packet as a change to the one before, and its size beside that of the whole transcript


class PacketChange(NamedTuple):
    """How a step's packet differs from the last, and its estimated usage with Clearhead and without."""

    kept: int
    """How many of the last packet's messages open this one."""
    added: list[Message]
    ours: Usage
    everything: Usage
    """Both are estimates. Their output is the reply to the step before, which the journal has only now."""
    is_extra: bool
    """Whether the step only answers calls of our own tools, and would not be made without us."""


class _Prompt(NamedTuple):
    control: tuple[object, ...] = ()
    tokens: int = 0


@dataclass
class PacketHistory:
    """Follows the packets along one branch, step by step."""

    _messages: list[Message] = field(default_factory=list)
    _sums: list[int] = field(default_factory=lambda: [0])
    """The tokens before each of them, and of all. Like `_whole`, without the model's margin, which changes."""
    _whole: int = 0
    _ours: _Prompt = field(default_factory=_Prompt)
    _theirs: _Prompt = field(default_factory=_Prompt)

    def copy(self) -> PacketHistory:
        return replace(self, _messages=self._messages.copy(), _sums=self._sums.copy())

    def take(self, reader: StepReader, events: Sequence[Event]) -> PacketChange:
        conversation, sent = reader.conversation, reader.conversation.branch.sent
        assert sent, "every step ends in its packet"
        request, meter, plain = conversation.request, conversation.meter, Meter(conversation.request, 1.0)
        before, arrived = len(self._messages), conversation.messages[reader.first_new :]
        kept, added = self._change(reader, events)
        del self._messages[kept:], self._sums[kept + 1 :]
        for message in added:
            self._messages.append(message)
            self._sums.append(self._sums[-1] + plain.messages([message]).tokens)

        is_extra = _is_our_round(arrived)
        self._whole += 0 if is_extra else plain.messages(arrived).tokens
        tools = Meter(request, meter.margin).tools([]) - meter.tools(conversation.own_tools)
        ours = _Prompt(reader.control, sent.layers.total)
        theirs = _Prompt(control_of(request), ours.tokens + tools + meter.scale(self._whole - self._sums[-1]))
        shared = self._ours.tokens if kept == before else sent.layers.control + meter.scale(self._sums[kept])
        reply = meter.messages(each for each in arrived if reader.first_new and each.role == "assistant").tokens
        is_cold = sent.compaction == CACHE_EXPIRED
        mine = _usage(ours, self._ours._replace(tokens=shared), is_cold, reply)
        other = _usage(theirs, self._theirs, is_cold, reply)
        self._ours, self._theirs = ours, self._theirs if is_extra else theirs
        return PacketChange(kept, added, mine, other, is_extra)

    def _change(self, reader: StepReader, events: Sequence[Event]) -> tuple[int, list[Message]]:
        conversation, start = reader.conversation, reader.conversation.branch.start
        # The first message after a checkpoint may be joined to it.
        is_rewritten = 0 < start >= reader.first_new or any(isinstance(event, Checkpoint) for event in events)
        if not is_rewritten and not reader.revisited(events):
            return len(self._messages), list(
                map(conversation.shown, range(reader.first_new, len(conversation.messages)))
            )
        now = conversation.view
        kept = shared_start(lambda new, old: new.raw != old.raw, now, self._messages)
        return kept, now[kept:]


def without_history(conversation: Conversation) -> dict[str, Any]:
    """The packet without its history. Under the history's key stand the leading system messages."""
    request = conversation.request
    body = dict(request.values)
    if conversation.own_tools:
        body = request.with_tools(body, conversation.branch.held_back, conversation.own_tools)
    return body


def _usage(now: _Prompt, before: _Prompt, is_cold: bool, reply: int) -> Usage:
    cached = min(before.tokens, now.tokens) if now.control == before.control and not is_cold else 0
    cached = cached if cached >= SMALLEST_CACHED else 0
    return Usage(cached, now.tokens - cached, reply)


def _is_our_round(arrived: Sequence[Message]) -> bool:
    names = [part.name for message in arrived for part in message.parts if part.kind == "call"]
    is_round = all(message.role in ("assistant", "tool") for message in arrived)
    return is_round and bool(names) and all(name in prompts.OWN_TOOLS for name in names)


# The claims that each step adds or changes

_FOLLOWS = "It follows from the messages."
_REPLACED = "The user made a later request."


@dataclass
class DerivedClaims:
    """Follows the claims that nobody wrote, but that are derived from the messages.

    Only the new messages are read, beside the one that holds the objective, which they may replace.
    """

    _objective: int | None = None

    def take(self, reader: StepReader) -> list[Revision]:
        whole, earlier = reader.conversation, [] if self._objective is None else [self._objective]
        places = [*earlier, *range(reader.first_new, len(whole.messages))]
        if not any(whole.is_users(piece) for piece in whole.pieces(reader.first_new)):
            places, earlier = places[len(earlier) :], []
        before, now = _claims(whole, earlier), _claims(whole, places)
        ids, known = {claim.id for claim in now}, set(before)
        claims = [structs.replace(claim, current=False) for claim in before if claim.id not in ids]
        claims += [claim for claim in now if claim not in known]
        for claim in claims:
            if claim.kind == "objective" and claim.current:
                self._objective = reader.places[int(claim.sources[0].ref[1:].partition(".")[0])]
        return [
            Revision(claim, "added", _FOLLOWS) if claim.current else Revision(claim, "superseded", _REPLACED)
            for claim in claims
            if claim.id not in whole.branch.claims
        ]


def written_revisions(events: Iterable[Event]) -> list[Revision]:
    return [revision for event in events if isinstance(event, Update) for revision in event.revisions]


def _claims(whole: Conversation, places: list[int]) -> list[Claim]:
    branch = Branch(arrivals=[whole.branch.arrivals[place] for place in places], labels=whole.branch.labels)
    request = replace(whole.request, messages=[whole.messages[place] for place in places])
    return claims_of(Conversation(request, branch, [], whole.now))


# The record of one step


class StringTable:
    """Numbers each distinct text, so that the records hold it only once."""

    def __init__(self) -> None:
        self.all: list[str] = []
        self._numbers: dict[str, int] = {}

    def __call__(self, text: str) -> int:
        if text not in self._numbers:
            self._numbers[text] = len(self.all)
            self.all.append(text)
        return self._numbers[text]


@dataclass
class Cursor:
    """All that is known at one step, from which its children's records follow."""

    timeline: Timeline = field(default_factory=Timeline)
    packets: PacketHistory = field(default_factory=PacketHistory)
    derived: DerivedClaims = field(default_factory=DerivedClaims)

    def copy(self) -> Cursor:
        return Cursor(self.timeline.copy(), self.packets.copy(), replace(self.derived))

    def take(self, step: Step, events: Sequence[Event], blobs: Blobs, strings: StringTable) -> Json:
        change, reader = self.timeline.take(step, events, blobs), self.timeline.reader
        delta, conversation = self.packets.take(reader, events), reader.conversation
        model, sent = conversation.request.model, conversation.branch.sent
        assert sent
        # A fork repeats the spending of the line that it leaves.
        is_fork = any(isinstance(event, Fork) for event in events)
        spends = [each for each in events if isinstance(each, Spend) and each.purpose == "summariser"]
        spends = [each for each in spends if not is_fork or each.step == step.number]
        record: Json = {
            "number": step.number,
            "length": step.length,
            "model": model,
            "sent": msgspec.to_builtins(sent),
            "caveats": caveats(step.conversation, sent),
            "cached": delta.ours.cached,
            "whole": delta.everything.cached + delta.everything.new,
            "dollars": cost(model, delta.ours) + sum(map(cost_of, spends)),
            "wholeDollars": 0 if delta.is_extra else cost(model, delta.everything),
            "texts": [
                {key: value for key, value in text._asdict().items() if value not in ("", None)}
                | {"text": strings(text.text)}
                for text in change.texts
            ],
            "omissions": [[number, *map(strings, omission)] for number, omission in change.omissions],
            "kept": delta.kept,
            "added": [strings(compact_json(message.raw)) for message in delta.added],
            "revisions": msgspec.to_builtins(self.derived.take(reader) + written_revisions(events)),
            "searches": search_records(events),
            "summariser": list(map(spend_record, spends)),
            "folds": any(isinstance(event, Checkpoint) for event in events),
        }
        if any(isinstance(event, Envelope | Toolset) for event in events):
            record["frame"] = [
                [key, strings(compact_json(value))] for key, value in without_history(conversation).items()
            ]
            record["historyKey"] = conversation.request.wire.history_key
        return record


def search_records(events: Sequence[Event]) -> Any:
    return msgspec.to_builtins([event for event in events if isinstance(event, Search)])


def spend_record(spend: Spend) -> Json:
    return msgspec.structs.asdict(spend) | {"dollars": cost_of(spend)}


# The whole conversation


class Recording:
    """One conversation's records for the page, kept up to date with its store."""

    def __init__(self, store: Store, name: str) -> None:
        self._store, self._name = store, name
        self._asides: dict[int, Json] = {}
        self._start()

    def _start(self) -> None:
        self.edition = secrets.token_hex(4)
        """Within one edition, records and strings are only appended."""
        self._strings = StringTable()
        self._records: list[Json] = []
        self._places: dict[str, int] = {}
        """Of each step's record, by its key."""
        self._steps: list[Step] = []
        """Oldest first."""
        self._cursor = Cursor()
        """At the newest step."""

    def refresh(self) -> Recording:
        """Read what is new in the store. Steps that extend the newest cost only themselves; a fork reads all again."""
        steps = self._store.steps(self._name)
        if not steps:
            raise StoreError(f"the store has no conversation {self._name!r}")
        known, self._steps = self._steps, []  # so that a read that fails is not built on
        new = steps[len(known) :]
        is_line = all(later.parent == step.key for step, later in itertools.pairwise(known[-1:] + new))
        if not (known and is_line and steps[: len(known)] == known):
            self._start()
            self._read_tree(steps)
        elif new:
            self._read_line(new, self._cursor)
        self._steps = steps
        self._read_asides()
        return self

    def data(self, steps: int = 0, strings: int = 0) -> Json:
        """Return what a page lacks that has this many records and strings of this edition already."""
        return {
            "edition": self.edition,
            "steps": self._records[steps:],
            "strings": self._strings.all[strings:],
            "asides": self._asides,
            "age": [self._places[step.key] for step in self._steps],
            "summary": self.summary(),
        }

    def summary(self) -> Json:
        """Return the conversation's bill, with Clearhead and without."""
        reports = [spend for aside in self._asides.values() for spend in aside["spends"]]
        unpriced = {each["model"] for each in self._records if not prices.is_priced(each["model"])}
        return {
            "dollars": sum(each["dollars"] for each in self._records),
            "wholeDollars": sum(each["wholeDollars"] for each in self._records),
            "reportedDollars": sum(each["dollars"] for each in reports),
            "reportedSteps": sum(bool(aside["spends"]) for aside in self._asides.values()),
            "overflows": any(each["whole"] > (prices.window(each["model"]) or math.inf) for each in self._records),
            "pricedAs": DEFAULT_MODEL if unpriced else "",
        }

    def _read_tree(self, steps: list[Step]) -> None:
        children = defaultdict(list)
        for step in steps:
            children[step.parent].append(step)
        pending = [(step, Cursor()) for step in children[""]]
        while pending:
            step, cursor = pending.pop()
            line = [step]
            while len(children[line[-1].key]) == 1:
                line += children[line[-1].key]
            self._read_line(line, cursor)
            pending += [(child, cursor.copy()) for child in reversed(children[line[-1].key])]
            if line[-1] is steps[-1]:
                self._cursor = cursor

    def _read_line(self, steps: list[Step], cursor: Cursor) -> None:
        line = self._store.lineage(steps[-1], after=steps[0].number - 1)
        if not line:
            raise StoreError(f"{self._name} was forgotten while it was being read")
        blobs = blobs_of(self._store, line)
        for step, events in line:
            record = cursor.take(step, events, blobs, self._strings)
            self._places[step.key] = len(self._records)
            self._records.append(record | {"key": step.key, "parent": self._places.get(step.parent)})

    def _read_asides(self) -> None:
        """Read what happened between steps.

        Reported usage is shown with the step that it answers. The rest is shown only until a later step takes it in.
        """
        steps, parents = {anchor(step): step for step in self._steps}, {step.parent for step in self._steps}
        self._asides = {}
        for name, record in self._store.asides(self._name, list(steps)):
            events, step = msgspec.convert(record, PendingEvents).events, steps[name]
            aside = self._asides.setdefault(self._places[step.key], {"spends": [], "revisions": [], "searches": []})
            aside["spends"] += [spend_record(e) for e in events if isinstance(e, Spend) and e.purpose == "step"]
            if step.key not in parents:
                aside["revisions"] += msgspec.to_builtins(written_revisions(events))
                aside["searches"] += search_records(events)


def listing(store: Store) -> list[Json]:
    """The conversations, newest first. `version` changes whenever one is written to."""
    written = store.last_written()
    return [
        {
            "name": step.conversation,
            "steps": step.number,
            "time": step.time,
            "version": f"{step.key} {written.get(step.conversation)}",
        }
        for step in reversed(store.conversations())
    ]
