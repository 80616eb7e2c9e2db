"""Replay one transcript."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from clearhead import prices
from clearhead.context import Context
from clearhead.errors import BudgetError, RequestError
from clearhead.hosting import assignment_of, spends_of
from clearhead.journal.events import Spend
from clearhead.prompts import counted
from clearhead.replay.bill import DEFAULT_MODEL, Bill, Totals
from clearhead.replay.risk import Risk
from clearhead.transcripts.transcript import Transcript
from clearhead.wire.meter import Meter
from clearhead.wire.request import Reader


@dataclass(frozen=True)
class Outcome:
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
    """The agent does not react to the packets: it makes the calls that it made when it saw everything."""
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
            shortened |= {left.ref for left in packet.left_out if not left.rule.startswith(("checkpoint", "stale"))}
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
