"""Replay one transcript, and measure how often what the agent's next call quoted was still in view."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from clearhead import prices
from clearhead.context import Context
from clearhead.errors import BudgetError, RequestError
from clearhead.hosting import assignment_of, spends_of
from clearhead.journal import rules
from clearhead.journal.events import Spend
from clearhead.prompts import counted
from clearhead.replay.bill import DEFAULT_MODEL, Bill, Totals
from clearhead.text import as_json, names, strings_in, without_colour
from clearhead.transcripts.transcript import Transcript
from clearhead.wire.message import Message
from clearhead.wire.meter import Meter
from clearhead.wire.request import Reader, Request

_SHORTEST_LINE, _COMPARED = 20, 160
_LINE_NUMBER = re.compile(r"^\s*(?:[\w./-]+[:-])?\d+(?:[:→|\t-])")


class Miss(NamedTuple):
    """A name or a line that a step's call quoted, and that was out of view."""

    step: int
    text: str


@dataclass
class Risk:
    """Counts how often the names and lines that the agent's next call quoted were still in view.

    Only what a tool or the user said first counts: the agent can make up its own words again.
    """

    steps: int = 0
    """Those whose call quoted anything."""
    steps_served: int = 0
    quotes: int = 0
    misses: list[Miss] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._told: set[str] = set()
        self._said: set[str] = set()
        self._texts: WeakKeyDictionary[Message, str] = WeakKeyDictionary()

    def add(self, step: int, whole: Request, packet: Request, reply: Sequence[Message], is_fenced: bool) -> None:
        for message in whole.messages:
            if message not in self._texts:
                found = _quotable(self._text(message))
                if message.role != "assistant":
                    self._told |= found - self._said
                self._said |= found
        quoted = sorted(_quotable("\n".join(_call_texts(reply, is_fenced))) & self._told)
        missing = [text for text in quoted if not self._shows(packet, text) and self._shows(whole, text)]
        self.steps += bool(quoted)
        self.steps_served += bool(quoted) and not missing
        self.quotes += len(quoted)
        self.misses += [Miss(step, text) for text in missing]

    def _shows(self, request: Request, text: str) -> bool:
        return any(text in self._text(message) for message in reversed([*request.lead, *request.messages]))

    def _text(self, message: Message) -> str:
        if message not in self._texts:
            texts = [part.written for part in message.parts]
            unpacked = (string for text in texts for string in strings_in(as_json(text)))
            self._texts[message] = without_colour("\n".join([*texts, *unpacked]))
        return self._texts[message]


def _call_texts(reply: Sequence[Message], is_fenced: bool) -> Iterable[str]:
    for part in (part for message in reply for part in message.parts):
        if part.kind == "call":
            yield part.written
        elif part.kind == "text" and is_fenced:
            yield from part.text.split("```")[-2:-1]


def _quotable(text: str) -> set[str]:
    lines = (_LINE_NUMBER.sub("", line[: 2 * _COMPARED]).strip()[:_COMPARED] for line in text.splitlines())
    return {*names(text), *(line for line in lines if len(line) >= _SHORTEST_LINE)}


@dataclass(frozen=True)
class Outcome:
    """The figures of one replay."""

    conversation: str
    format: str
    model: str
    steps: int
    budget: int
    compactions: list[int]
    """The steps at which they fell."""
    shortened: int
    clearhead: Totals
    everything: Totals
    risk: Risk
    notes: list[str]
    warnings: list[str]


def replay(
    transcript: Transcript, name: str, model: str | None, settings: Mapping[str, Any], advance: Callable[[], None]
) -> Outcome:
    """Prepare a packet for each request of a transcript, and compare the bill with sending everything.

    The agent does not react to the packets: it makes the calls that it made when it saw everything.
    """
    notes, warnings = list(transcript.notes), list(transcript.warnings)
    if not (model or transcript.model):
        notes.append(f"The file names no model, so it is counted and priced as {DEFAULT_MODEL}; --model changes that.")
    model = str(model or transcript.model or DEFAULT_MODEL)
    if not prices.is_priced(model):
        notes.append(f"{model} has no listed price, so the bills are at {DEFAULT_MODEL}'s; --model changes that.")

    wire, is_fenced = transcript.wire, bool(transcript.user_results or settings.get("user_results"))
    ours, theirs, risk = Bill(), Bill(), Risk()
    whole_reader, packet_reader = Reader(wire.name, is_fenced), Reader(wire.name, is_fenced)
    compactions, shortened, now, briefs = [], set(), 0.0, list[Spend]()
    chosen = {**settings, "own_tools": True, "wire": wire.name, "user_results": is_fenced}
    with Context(id=name, clock=lambda: now, **chosen) as context:
        for request, reply, time, place in transcript.exchanges:
            now, request = time or now, request | {"model": model}
            try:
                packet = context.prepare(request)
            except (BudgetError, RequestError) as error:
                raise type(error)(f"{place}: {error}" if place else error) from None
            whole, sent = whole_reader.read(request), packet_reader.read(packet.request)
            answer = [wire.parse(raw) for raw in reply]
            reply_tokens = Meter(whole).messages(answer).tokens
            theirs.add(whole, reply_tokens, time)
            ours.add(sent, reply_tokens, time)
            risk.add(packet.step, whole, sent, answer, is_fenced)
            compactions += [packet.step] if packet.compaction else []
            shortened |= {left.ref for left in packet.left_out if rules.is_shortening(left.rule)}
            warnings += [warning for warning in packet.warnings if warning not in warnings]
            if assignment := assignment_of(context, packet):
                briefs.append(Spend("summariser", packet.step, model, *assignment.estimate))
            advance()
        summaries = spends_of(context)
    if briefs:
        notes.append(
            f"The bill includes an estimate for {counted(len(briefs), 'brief')}, each read from the cache. None was"
            " written, so the checkpoints are those without one."
        )
    if summaries:
        notes.append(f"The bill includes {counted(len(summaries), 'call')} of the summariser in your settings.")

    if (window := prices.window(model)) and theirs.totals().peak_tokens > window:
        notes.append(f"Sending everything would have overflowed the model's window of {window:,} tokens.")
    totals = ours.totals([*summaries, *briefs]), theirs.totals()
    return Outcome(
        name,
        transcript.format,
        model,
        transcript.steps,
        packet.budget,
        compactions,
        len(shortened),
        *totals,
        risk,
        notes,
        warnings,
    )
