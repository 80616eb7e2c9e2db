"""The packet: what `Context.prepare` returns, and what a step stores so that it can be made again."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from clearhead.budget import Budget
from clearhead.conversation import Conversation, Warn
from clearhead.journal import rules
from clearhead.journal.events import Envelope, Layers, Sent
from clearhead.journal.rules import FENCED
from clearhead.text.masking import masked
from clearhead.wire.plain import Json, copied, with_bytes
from clearhead.wire.request import items_of


class Omission(NamedTuple):
    """Something that the packet does not show whole, and the rule that decided so."""

    ref: str
    rule: str
    characters: int
    """The length of its original text; for a checkpoint, of all that is folded."""


@dataclass(frozen=True)
class Packet:
    """The request to send at one step, with what was decided about it."""

    request: dict[str, Any] = field(repr=False)
    """The dict to send instead. Messages that we left alone are the caller's own objects."""
    step: int
    tokens: int
    budget: int
    layers: Layers
    checkpoint: int
    """The number of the checkpoint in use; 0 before the first."""
    compaction: str
    """Why earlier content was rewritten at this step; empty if the packet only extends the last."""
    left_out: tuple[Omission, ...] = field(repr=False)
    unmanaged: bool
    warnings: tuple[str, ...]
    handoff: str = field(default="", repr=False)
    """With the verdict `stop`: where the work stands, for a person."""
    enforce: bool = False
    """Whether the user has asked for this stop, by a limit or by `limits.stop`."""
    held_back: tuple[str, ...] = field(default=(), repr=False)
    """The names of the caller's tools that are not declared. The model reaches them through `context_tools`."""
    wants_brief: bool = False
    """Whether the agent's own model should now write a brief: see `Context.brief`."""
    brief_tokens: int = 0
    """What a brief used that has come since the last step."""

    @property
    def verdict(self) -> Literal["go", "warn", "stop"]:
        return "stop" if self.handoff else "warn" if self.warnings else "go"


def packet_of(conversation: Conversation, given: Mapping[str, Any] | None = None) -> Packet:
    """Return the packet of the branch's last step. It follows from the journal alone: nothing is decided here.

    `given` is the caller's own dict, whose objects are sent where we leave them alone. Without it the packet is only
    to be shown, and has no credentials. Secrets are masked here too, since a store of version 0.1 holds them.
    """
    sent, step = conversation.branch.sent, conversation.branch.tip
    assert sent and step, "only a committed step has a packet"
    left_out = tuple(_left_out(conversation))
    body = (
        _write(conversation, conversation.request.as_body(), copied) if given is None else _write(conversation, given)
    )
    return Packet(
        conversation.request.wire.without_credentials(body) if given is None else body,
        step.number,
        sent.layers.total,
        sent.budget,
        sent.layers,
        sent.checkpoint,
        sent.compaction,
        left_out,
        sent.unmanaged,
        tuple(map(masked, sent.warnings)),
        sent.handoff and masked(sent.handoff),
        sent.enforce,
        tuple(sorted(conversation.branch.held_back)),
        bool(sent.asks) and not sent.enforce,
        sent.brief_tokens,
    )


def _write(conversation: Conversation, given: Mapping[str, Any], copy: Callable[[Json], Json] = with_bytes) -> Json:
    request = conversation.request
    body = dict(given)
    key = request.wire.history_key
    items = items_of(given, request.wire)
    lead, start = len(request.lead), conversation.branch.start
    theirs = dict(zip(map(id, request.messages[start:]), items[lead + start :], strict=True))
    shown = conversation.view
    if isinstance(body.get(key), list | tuple) or shown != request.messages:
        body[key] = [*items[:lead], *[theirs.get(id(message)) or copy(message.raw) for message in shown]]
    return conversation.with_tools(body)


def _left_out(conversation: Conversation) -> list[Omission]:
    branch, omissions = conversation.branch, []
    if checkpoint := branch.checkpoint:
        refs = f"e{conversation.ref(0)}-e{conversation.ref(checkpoint.start - 1)}"
        omissions.append(Omission(refs, rules.folded_by(checkpoint.number, checkpoint.method), checkpoint.characters))
    for place in conversation.changed_from(branch.start):
        edits = conversation.edits(place)
        for piece in conversation.pieces(place, place + 1):
            if (edit := edits.get(piece.number)) and edit.rule != FENCED:
                omissions.append(Omission(conversation.label(piece), edit.rule, len(piece.part.text)))
    return omissions


def measure(conversation: Conversation, budget: Budget, retooled: str) -> Sent:
    """Return the packet's event, for the guard to complete. `retooled` is why the tools changed, if they did."""
    branch = conversation.branch
    size = conversation.view_size
    history = conversation.size_from(branch.start).tokens if branch.checkpoint else size.tokens
    evidence = branch.checkpoint.evidence_tokens if branch.checkpoint else 0
    notes = [note for each in branch.notes.values() for note in each]
    history -= sum(note.tokens for note in notes)
    evidence += sum(note.tokens for note in notes if note.kind == "evidence")
    return Sent(
        Layers(budget.control.tokens, size.tokens - history - evidence, evidence, history),
        bytes=budget.control.bytes + size.bytes,
        budget=budget.limit.tokens,
        checkpoint=branch.checkpoint.number if branch.checkpoint else 0,
        compaction=conversation.compaction or retooled,
        unmanaged=conversation.request.is_server_held,
        warnings=tuple(dict.fromkeys(masked(each.text) for each in conversation.decisions if isinstance(each, Warn))),
    )


def new_blobs(conversation: Conversation, known: int, before: Envelope | None) -> dict[str, Any]:
    """Return what the store lacks if it has `known` messages and that envelope, without markers or credentials."""
    values = {message.digest: message.stored for message in conversation.messages[known:]}
    if (log_envelope := conversation.branch.envelope) and log_envelope is not before:
        control = {field.digest: field.value for field in conversation.request.fields.values()}
        control[log_envelope.own_tools] = conversation.own_tools
        stored = {*before.fields.values(), before.own_tools} if before else set()
        values |= {
            key: conversation.request.wire.unmarked(value) for key, value in control.items() if key not in stored
        }
    return values
