"""Go through a conversation's steps in the order in which they were taken, and work out the figures of each."""

from __future__ import annotations

import itertools
import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol, Self, TypeVar

import msgspec

from clearhead import prices
from clearhead.audit import harm, observed, origin
from clearhead.audit.bill import DEFAULT_MODEL, Prompts, is_our_round, logged_cost
from clearhead.audit.figures import StepFigures, Totals, billionths
from clearhead.audit.origin import Origin
from clearhead.audit.risk import Needs
from clearhead.briefs import briefing
from clearhead.conversation import Conversation
from clearhead.errors import StoreError
from clearhead.explain.timeline import Blobs, StepReader, blobs_of, control_texts
from clearhead.journal import asides, caching
from clearhead.journal.asides import PendingEvents
from clearhead.journal.caching import Caching
from clearhead.journal.events import Brief, Event, Fork, Spend, Step, Tally
from clearhead.journal.store import Store
from clearhead.lazy import lazy
from clearhead.prices import Usage
from clearhead.prompts import counted
from clearhead.text import clipped
from clearhead.text.masking import masked
from clearhead.wire.harness import own_words
from clearhead.wire.message import Message

_LONGEST_TITLE = 100
# An agent's system prompt names it within so many characters.
_INTRODUCTION = 300
_AGENTS = re.compile(r"\b(?:Claude Code|Codex|Gemini CLI|[Oo]pen[Cc]ode|pi(?=, a coding agent))\b")
# These formats of logs do not say whose they are.
_OF_ANY_AGENT = ("", "request", "requests", "messages", "ATIF")
# Such as /model, which says nothing of the task.
_COMMAND = re.compile(r"/[\w:-]+")


def audit(store: Store, name: str, parsed: Mapping[str, list[Message]] | None = None) -> Auditor:
    """Return the figures of a stored conversation, with all its forks and without its subagents.

    `parsed` saves time, if the caller still holds each step's new messages, by its key.
    """
    steps = store.steps(name)
    if not steps:
        raise StoreError(f"the store has no conversation {name!r}")
    auditor = Auditor(origin.read(store, name))
    for _ in auditor.walk(store, steps, StepReader(parsed)):
        pass
    auditor.read_asides(store, name)
    return auditor


class Reader(Protocol):
    """Rebuilds a conversation step by step, as `StepReader` does."""

    @property
    def conversation(self) -> Conversation: ...

    def take(self, step: Step, events: Sequence[Event], blobs: Blobs) -> object: ...

    def copy(self) -> Self: ...


_R = TypeVar("_R", bound=Reader)


class Position(NamedTuple):
    """What the steps after one need to know of it."""

    figures: StepFigures | None = None
    prompts: Prompts = Prompts()
    folded: int = 0
    reads: harm.FoldedReads = harm.FoldedReads()


@dataclass
class Auditor:
    """Holds the figures of one conversation's steps, and takes further steps as they come."""

    origin: Origin
    steps: dict[str, StepFigures] = field(default_factory=dict)
    """By key, oldest first."""
    title: str = ""
    """The start of the user's first message, without secrets."""
    agent: str = ""
    """Whose log it is, or else the agent that its system prompt names."""
    last: Position = field(default_factory=Position)
    needs: Needs | None = field(default_factory=Needs)
    """None if the risk is not to be measured."""
    _seen: set[str] = field(default_factory=set)
    """The digests of the messages so far, on any fork."""
    _counted: set[Spend | Brief] = field(default_factory=set)
    _asking: list[str] = field(default_factory=list)
    """The keys of the steps that asked for a brief."""

    def walk(self, store: Store, steps: Sequence[Step], reader: _R) -> Iterator[tuple[_R, Step, list[Event]]]:
        """Take stored steps, oldest first, and yield each with a reader that has just taken it.

        `reader` is new, or stands at the last step taken, from which all of these steps must then descend.
        """
        waiting = Counter(step.parent for step in steps)
        open_ends = {steps[0].parent: (reader, self.last)}
        marked = caching.read(store, steps[0].conversation, [step.key for step in steps])
        for step, events, blobs in _loaded(store, steps):
            waiting[step.parent] -= 1
            reader, parent = open_ends[step.parent] if waiting[step.parent] else open_ends.pop(step.parent)
            reader = reader.copy() if waiting[step.parent] else reader
            reader.take(step, events, blobs)
            self.take(parent, reader.conversation, events, marked.get(step.key))
            if waiting[step.key]:
                open_ends[step.key] = reader, self.last
            yield reader, step, events

    def take(
        self, parent: Position, conversation: Conversation, events: Sequence[Event], marked: Caching | None
    ) -> StepFigures:
        """Take the step at which a conversation stands. `marked` is what its cache markers asked for, if it had any."""
        branch, request = conversation.branch, conversation.request
        step, sent = branch.tip, branch.sent
        assert step and sent, "every step ends in its packet"
        first_new = parent.figures.step.length if parent.figures else 0
        is_fork = any(isinstance(event, Fork) for event in events)
        reads = self._take_messages(parent, conversation, first_new, is_fork)

        asked = marked or _unmarked_caching(conversation, events)
        prompts = parent.prompts.after(conversation, first_new, events)
        ours, everything = prompts.usages(conversation, [parent.prompts, self.last.prompts], asked)
        window = self._window(request.model)
        is_withheld = sent.enforce and not self.origin.is_hypothetical
        figures = self.steps[step.key] = StepFigures(
            step,
            request.model,
            self.origin.price_as,
            asked,
            packet=Usage() if is_withheld else ours,
            everything=Usage() if is_withheld else everything,
            is_beyond_window=prompts.everything.tokens > window,
            is_compacted=bool(sent.compaction),
            is_unmanaged=sent.unmanaged,
            is_observed=self.origin.kind == "observed",
            signs=list(harm.in_packet(sent)),
        )
        if sent.asks:
            self._asking.append(step.key)
            figures.brief_estimate = briefing.estimate(conversation, sent) if self.origin.is_hypothetical else None
        self._take_briefs(figures, events, may_repeat=is_fork)
        self.last = Position(figures, prompts, branch.start, reads)
        if reply := self.origin.replies.get(step.key):
            self._answer(self.last, list(map(request.wire.parse, reply)), conversation)
        return figures

    def _window(self, model: str) -> float:
        """Return the most that could have been sent. There is no limit where the model is known to have taken more."""
        listed = prices.window(model)
        is_outgrown = listed and self._largest_logged.get(model, 0) > listed
        return listed if listed and not is_outgrown and self.origin.kind != "observed" else math.inf

    @lazy
    def _largest_logged(self) -> dict[str, int]:
        return dict(sorted((call.model, call.usage.cached + call.usage.new) for call in self.origin.logged))

    def _take_messages(
        self, parent: Position, conversation: Conversation, first_new: int, is_fork: bool
    ) -> harm.FoldedReads:
        """Credit the reply among a step's new messages, and its signs of harm, to the step that it answers."""
        messages, asker, first, reads = conversation.messages, parent, first_new, parent.reads
        if is_fork:  # older messages may have been edited, so only the newest turn can be a reply that is new
            first = _newest_turn(messages, first_new)
            asker = parent if first == first_new else self.last
        reply = list(itertools.takewhile(lambda each: each.role == "assistant", messages[first:]))
        if asker.figures and reply and not (is_fork and reply[-1].digest in self._seen):
            self._answer(asker, reply, conversation)
            signs, reads = harm.in_calls(conversation, first, min(asker.folded, first), reads)
            asker.figures.signs += signs
        unheard = [each for each in messages[first_new:] if each.digest not in self._seen]
        if self.needs:
            self.needs.hear(unheard if self.steps else [*conversation.request.lead, *unheard])
        self._seen.update(each.digest for each in unheard)
        if not self.agent:
            is_named = self.origin.agent not in _OF_ANY_AGENT
            self.agent = self.origin.agent if is_named else _agent_in(conversation)
        if not self.title:
            titles = (_title(each.part.text) for each in filter(conversation.is_users, conversation.pieces(first_new)))
            self.title = next((each for each in titles if not _COMMAND.fullmatch(each)), "")
        return reads

    def _answer(self, asker: Position, reply: Sequence[Message], conversation: Conversation) -> None:
        figures, prompts = asker.figures, asker.prompts
        if figures and not figures.is_answered:
            figures.is_answered, figures.is_reply_ours = True, is_our_round(reply)
            figures.reply_tokens = conversation.meter.messages(reply).tokens
            if self.needs:
                figures.needs = self.needs.of(reply, conversation, prompts.packet.messages, prompts.everything.messages)

    def _take_briefs(self, figures: StepFigures, events: Sequence[Event], may_repeat: bool) -> None:
        """Count the calls for briefs and summaries, and the failures. A fork repeats those of the line that it left."""
        for event in events:
            if not isinstance(event, Spend | Brief) or (may_repeat and event in self._counted):
                continue
            if isinstance(event, Spend) and event.purpose == "summariser":
                figures.summaries.append(event)
                self._counted.add(event)
            elif isinstance(event, Brief) and event not in self._counted:
                asker = self.steps.get(event.step, figures)
                asker.brief_estimate = None
                if event.fault:
                    asker.signs.append(harm.sign("failed_briefs", event.fault))
                self._counted.add(event)

    def read_asides(self, store: Store, name: str) -> None:
        """Take in the usage that has been reported for the steps, and the briefs that no step has taken in."""
        by_anchor = {asides.anchor(each.step): each for each in self.steps.values()}
        for figures in by_anchor.values():
            figures.reported = []
        for anchor, record in store.asides(name, list(by_anchor)):
            events = msgspec.convert(record, PendingEvents).events
            by_anchor[anchor].reported += [e for e in events if isinstance(e, Spend) and e.purpose == "step"]
        if self.origin.kind == "observed":
            for key, spend in observed.read(store, name, list(self.steps)):
                self.steps[key].reported.append(spend)
        for key in self._asking:
            self._take_briefs(self.steps[key], briefing.written_for(store, name, [key]), may_repeat=True)

    def entries(self) -> Iterator[tuple[float, str, Totals]]:
        """Yield the time, model and figures of each step, and of each call whose usage a replay's log gives."""
        yield from ((each.step.time, each.model, each.totals()) for each in self.steps.values())
        for call in self.origin.logged:
            spent = billionths(logged_cost(call))
            yield call.time or 0, call.model, Totals(reported_billionths=spent, reported_calls=1)

    def totals(self) -> Totals:
        """Return the figures of the whole conversation."""
        return Totals.of(totals for _, _, totals in self.entries())

    def lasting_notes(self) -> list[str]:
        """Return the caveats that still hold when its figures are added to others."""
        steps, notes = self.steps.values(), list(self.origin.notes)
        models = {each.price_as or each.model for each in steps} | {call.model for call in self.origin.logged}
        for model in sorted(model for model in models if not prices.is_priced(model)):
            notes.append(f"{masked(model) or 'The model'} has no listed price, so the bills are at {DEFAULT_MODEL}'s.")
        if any(each.caching.reach == "nothing" for each in steps):
            notes.append("The requests have no cache markers, so neither side gets cache hits.")
        return notes

    def notes(self) -> list[str]:
        """Return all the caveats that go with its figures."""
        steps, notes = self.steps.values(), self.lasting_notes()
        if estimates := sum(bool(each.brief_estimate) for each in steps):
            notes.append(
                f"The bill includes an estimate for {counted(estimates, 'brief')}, each read from the cache. None was"
                " written, so the checkpoints are those without one."
            )
        if calls := sum(len(each.summaries) for each in steps):
            whose = "of the summariser in your settings" if self.origin.is_hypothetical else "for briefs and summaries"
            notes.append(f"The bill includes {counted(calls, 'call')} {whose}.")
        if beyond := [each for each in steps if each.is_beyond_window]:
            notes.append(
                f"Sending everything would have overflowed the model's window of {prices.window(beyond[0].model):,}"
                f" tokens at {counted(len(beyond), 'step')}. No saving is counted there."
            )
        return notes


def _loaded(store: Store, steps: Sequence[Step]) -> Iterator[tuple[Step, list[Event], Blobs]]:
    """Yield the steps with their events and messages. Steps that follow one another are read at once."""
    starts = [place for place, step in enumerate(steps) if not place or step.parent != steps[place - 1].key]
    for start, stop in itertools.pairwise([*starts, len(steps)]):
        line = store.lineage(steps[stop - 1], after=steps[start].number - 1)
        if len(line) != stop - start:
            raise StoreError(f"{steps[0].conversation} is damaged, or was forgotten while it was being read")
        blobs = blobs_of(store, line)
        yield from ((step, events, blobs) for step, events in line)


def _unmarked_caching(conversation: Conversation, events: Sequence[Event]) -> Caching:
    """Return what a step without a record of markers asked for. In an older store, its tally shows if it had any."""
    asked = caching.caching_of(conversation.request)
    had_hits = any(isinstance(event, Tally) and event.cached for event in events)
    return Caching("history") if had_hits and asked.reach == "nothing" else asked


def _newest_turn(messages: Sequence[Message], first: int) -> int:
    """Return where the assistant's last run of messages starts, from a place on."""
    places = [place for place in range(first, len(messages)) if messages[place].role == "assistant"]
    starts = (place for place in reversed(places) if place == first or messages[place - 1].role != "assistant")
    return next(starts, len(messages))


def _agent_in(conversation: Conversation) -> str:
    prompts = (each.text[:_INTRODUCTION] for each in control_texts(conversation) if each.kind == "system")
    prompts = (text.replace("Anthropic's Claude Agent SDK", "Claude Code") for text in prompts)  # when headless
    return next((found[0] for text in prompts if (found := _AGENTS.search(text))), "other")


def _title(text: str) -> str:
    return clipped(" ".join(masked(own_words(text).text).split()), _LONGEST_TITLE)
