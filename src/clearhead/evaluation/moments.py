"""Replay a conversation under a policy, and give its history and its packets as the text that a model reads."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from clearhead.audit.bill import DEFAULT_MODEL
from clearhead.briefs.briefing import Assignment
from clearhead.context import Context
from clearhead.conversation import Conversation
from clearhead.errors import ClearheadError
from clearhead.evaluation.model import Model
from clearhead.evaluation.sources import Source
from clearhead.explain.why import Explanation, why
from clearhead.hosting import assignment_of, tip_of
from clearhead.journal.events import Step
from clearhead.journal.journal import Journal, open_store
from clearhead.journal.rules import NO_BRIEF, fell_back
from clearhead.packet import packet_of
from clearhead.policies.summariser import Reply
from clearhead.prompts import evaluation as prompts
from clearhead.text import clipped, compact_json, mend, without_colour
from clearhead.text.masking import masked
from clearhead.transcripts.transcript import Transcript
from clearhead.wire.message import Message, Part
from clearhead.wire.plain import Json
from clearhead.wire.request import Reader

BELIEF, BRIEF, SUMMARY, FULL = POLICIES = ("belief", "brief", "summary", "full")
USER = "user"
# The writer of the questions is shown so many of the agent's next replies, each cut to so many characters.
_NEXT_STEPS, _NEXT_WIDTH = 8, 300
_NAME_WIDTH = 60
# The endpoint has its own time limit. A call that a context gave up on would still be paid for.
_PATIENCE_SECONDS = 86_400


class Passage(NamedTuple):
    """One part of a message, with its secrets masked."""

    author: str
    text: str


@dataclass
class History:
    """All that had been said at a step."""

    passages: list[Passage]
    older: int
    """How many of the passages come before the last turn, which every policy keeps."""
    fingerprint: str
    next_steps: list[str] = field(default_factory=list)


class View(NamedTuple):
    """What one policy shows at a step."""

    text: str
    why: Callable[[str], Explanation] | None
    """None where nothing is left out."""
    has_checkpoint: bool = False


class Replayed(NamedTuple):
    """One step of a replay."""

    tip: Step
    tokens: int
    """Of the packet's messages."""
    budget: int
    has_compacted: bool
    faults: list[str]
    """Why a brief or a summary was not written."""


def histories(source: Source, steps: Collection[int], settings: Mapping[str, Any]) -> dict[int, History]:
    """Return the history at each of these steps that the conversation has."""
    transcript = source.read()
    found: dict[int, History] = {}
    reader = _reader(transcript, settings)
    for step, exchange in enumerate(transcript.exchanges, 1):
        if step in steps:
            request = reader.read(exchange.request)
            older = len(_passages(request.messages[: _last_turn(request.messages)]))
            found[step] = History(_passages(request.messages), older, "".join(request.chain[-1:]))
        for history in (history for at, history in found.items() if step < at + _NEXT_STEPS):
            said = _passages(map(transcript.wire.parse, exchange.reply))
            history.next_steps.append(clipped(" ".join(each.text for each in said), _NEXT_WIDTH))
        if step >= max(steps) + _NEXT_STEPS:
            break
    return found


class Replay:
    """One conversation under one policy. Briefs and summaries are written by `model`, whatever the settings name."""

    def __init__(self, source: Source, policy: str, settings: Mapping[str, Any], model: Model) -> None:
        self._transcript = source.read()
        self._model = model
        self._reader = _reader(self._transcript, settings)
        self._store = open_store(None)
        self._now = 0.0
        self._error: ClearheadError | None = None
        self.steps: list[Replayed] = []
        """Those that have been replayed so far."""
        self._going = self._go()
        summarisers: dict[str, Any] = {
            BELIEF: "none",
            BRIEF: "same",
            SUMMARY: {"function": self._summarise, "window": model.room, "timeout": _PATIENCE_SECONDS},
        }
        chosen = {**settings, "own_tools": True, "wire": self._transcript.wire.name, "store": self._store}
        chosen |= {"policy": SUMMARY if policy == SUMMARY else BELIEF, "summariser": summarisers[policy]}
        chosen["user_results"] = self._transcript.user_results or settings.get("user_results")
        self._context = Context(id="eval", clock=lambda: self._now, **chosen)

    def reach(self, step: float) -> bool:
        """Replay up to a step, and return whether there is one. It goes no further, since briefs cost money."""
        while len(self.steps) < step and next(self._going, False):
            pass
        return len(self.steps) >= step

    def compaction_from(self, step: int) -> int | None:
        """Return the first step from this one on that makes a checkpoint."""
        while self.reach(step):
            if self.steps[step - 1].has_compacted:
                return step
            step += 1
        return None

    def view(self, step: int) -> View:
        self.reach(step)
        replayed = self.steps[step - 1]
        packet = packet_of(Conversation.restore(Journal(self._store), replayed.tip))
        text = prompts.transcript(_passages(self._reader.read(packet.request).messages))
        return View(text, functools.partial(why, self._store, replayed.tip), bool(packet.checkpoint))

    def close(self) -> None:
        self._store.close()

    def _go(self) -> Iterator[bool]:
        """Make one step at a time. A brief is written at once, so that every replay gives the same packets."""
        model = self._transcript.model or DEFAULT_MODEL
        checkpoint = 0
        for exchange in self._transcript.exchanges:
            self._now = exchange.time or self._now
            packet = self._context.prepare(exchange.request | {"model": model})
            self._raise_error()
            is_new = bool(packet.compaction) and packet.checkpoint > checkpoint
            checkpoint = packet.checkpoint
            faults = [each for each in packet.warnings if each.startswith((NO_BRIEF, fell_back(SUMMARY)))]
            shown = packet.tokens - packet.layers.control
            self.steps.append(Replayed(tip_of(self._context), shown, packet.budget, is_new, faults))
            yield True
            if (assignment := assignment_of(self._context, packet)) and assignment.claim():
                assignment.finish(functools.partial(self._brief, assignment, packet.request))
                self._raise_error()

    def _brief(self, assignment: Assignment, sent: Json) -> Reply:
        """Ask for a brief in plain text, since the model's format need not be the log's."""
        read = self._reader.read(assignment.request(sent))
        *packet, note = _passages([*read.lead, *read.messages])
        text = prompts.to_brief(prompts.transcript(packet), note.text)
        return assignment.reply_in(self._ask("briefs", prompts.BRIEF, text))

    def _summarise(self, messages: list[dict[str, str]]) -> str:
        instructions, text = (message["content"] for message in messages)
        return self._ask("summaries", instructions, masked(text))

    def _ask(self, purpose: str, instructions: str, text: str) -> str:
        self._raise_error()
        try:
            return self._model.prose(purpose, instructions, text)
        except ClearheadError as error:  # a context goes on without its summariser, and would hide the cap or an outage
            self._error = error
            raise

    def _raise_error(self) -> None:
        if self._error:
            raise self._error
        self._model.raise_if_stopped()


def _reader(transcript: Transcript, settings: Mapping[str, Any]) -> Reader:
    return Reader(transcript.wire.name, bool(transcript.user_results or settings.get("user_results")))


def _last_turn(messages: Sequence[Message]) -> int:
    """Return the place at which the assistant's last reply begins."""
    place = max((place for place, each in enumerate(messages) if each.role == "assistant"), default=0)
    while place and messages[place - 1].role == "assistant":
        place -= 1
    return place


def _passages(messages: Iterable[Message]) -> list[Passage]:
    """Return what was said, called and returned. Reasoning and pictures are left out."""
    return [
        Passage(_author(message, part), masked(mend(without_colour(text))))
        for message in messages
        for part in message.parts
        if part.kind not in ("thinking", "media") and (text := _text(part)).strip()
    ]


def _author(message: Message, part: Part) -> str:
    if part.kind == "call":
        return f"assistant calls {clipped(masked(mend(' '.join(part.name.split()))), _NAME_WIDTH)}"
    if part.kind == "result":
        return "result"
    return USER if message.role == "tool" else message.role


def _text(part: Part) -> str:
    if part.kind != "call":
        return part.text
    values = ((key, value if isinstance(value, str) else compact_json(value)) for key, value in part.arguments.items())
    return "\n".join(f"{key}: {value}" for key, value in values) or "{}"
