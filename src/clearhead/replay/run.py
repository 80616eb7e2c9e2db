"""Replay one transcript into a store, and audit what was journalled."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from clearhead.audit import origin
from clearhead.audit.auditor import Auditor, audit
from clearhead.audit.bill import DEFAULT_MODEL
from clearhead.audit.origin import Origin
from clearhead.context import Context
from clearhead.errors import BudgetError, RequestError
from clearhead.hosting import journal_of, last_prepared, tip_of
from clearhead.journal import rules
from clearhead.transcripts.transcript import Transcript
from clearhead.wire.message import Message
from clearhead.wire.plain import Json, plain


@dataclass(frozen=True)
class Outcome:
    """The figures of one replay."""

    conversation: str
    format: str
    model: str
    budget: int
    shortened: int
    audit: Auditor
    warnings: list[str]


def replay(
    transcript: Transcript,
    name: str,
    model: str | None,
    settings: Mapping[str, Any],
    progress: Callable[[float], None] = lambda share: None,
    file: str = "",
) -> Outcome:
    """Prepare a packet for each request of a transcript, and compare the bill with sending everything.

    The agent does not react to the packets: it makes the calls that it made when it saw everything.
    """
    notes, warnings = list(transcript.notes), list(transcript.warnings)
    usual = str(model or transcript.model or DEFAULT_MODEL)
    if not (model or transcript.model):
        notes.append(f"The file names no model, so it is counted and priced as {DEFAULT_MODEL}; --model changes that.")
    source = Origin("replay", transcript.format, file, notes=tuple(notes), logged=tuple(transcript.logged))

    wire, is_fenced = transcript.wire, bool(transcript.user_results or settings.get("user_results"))
    shortened, now, replies = set(), 0.0, dict[str, list[Json]]()
    parsed: dict[str, list[Message]] = {}
    chosen = {**settings, "own_tools": True, "wire": wire.name, "user_results": is_fenced}
    with Context(id=name, clock=lambda: now, **chosen) as context:
        store = journal_of(context).store
        for number, (request, reply, time, place) in enumerate(transcript.exchanges, 1):
            now, request = time or now, request | {"model": model or request.get("model") or usual}
            try:
                packet = context.prepare(request)
            except (BudgetError, RequestError) as error:
                raise type(error)(f"{place}: {error}" if place else error) from None
            step, conversation = tip_of(context), last_prepared(context)
            assert conversation
            if conversation.events:  # a retry brings nothing new
                parsed[step.key] = conversation.messages[conversation.first_new :]
            if not replies:  # so that a replay that fails later is not taken for live traffic
                origin.write(store, step.conversation, source, now)
            replies.pop(step.parent, None)
            replies[step.key] = list(reply)
            shortened |= {left.ref for left in packet.left_out if rules.is_shortening(left.rule)}
            warnings += [warning for warning in packet.warnings if warning not in warnings]
            progress(number / transcript.steps)
        replies = {key: [wire.parse(plain(raw)).stored for raw in reply] for key, reply in replies.items()}
        origin.write(store, step.conversation, replace(source, replies=replies), now)
        audited = audit(store, step.conversation, parsed)
    return Outcome(name, transcript.format, usual, packet.budget, len(shortened), audited, warnings)
