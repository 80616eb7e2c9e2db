"""What a step writes to the journal besides its decisions. Only what is new is written."""

from __future__ import annotations

from typing import Any

from clearhead.compose.budget import Budget
from clearhead.compose.squeeze import size_from
from clearhead.compose.view import view_size
from clearhead.conversation import Conversation
from clearhead.journal.events import Envelope, Layers, Sent
from clearhead.settings import Settings
from clearhead.text.masking import masked
from clearhead.wire.marks import unmarked


def envelope(conversation: Conversation, settings: Settings, digest: str) -> None:
    request = conversation.request
    ours = request.offer(conversation.branch.held_back, conversation.own_tools).added
    kinds = {name: each.kind for name, each in settings.tools.items() if each.kind}
    new = Envelope(request.wire.name, request.digests, ours, digest, settings.user_results, kinds)
    if new != conversation.branch.envelope:
        conversation.record(new)


def packet(conversation: Conversation, budget: Budget, compaction: str) -> Sent:
    """The packet's event, for the guard to complete."""
    branch = conversation.branch
    size = view_size(conversation)
    history = size_from(conversation, branch.start).tokens if branch.checkpoint else size.tokens
    evidence = branch.checkpoint.evidence_tokens if branch.checkpoint else 0
    notes = [note for each in branch.notes.values() for note in each]
    history -= sum(note.tokens for note in notes)
    evidence += sum(note.tokens for note in notes if note.kind == "evidence")
    return Sent(
        Layers(budget.control.tokens, size.tokens - history - evidence, evidence, history),
        bytes=budget.control.bytes + size.bytes,
        budget=budget.limit.tokens,
        checkpoint=branch.checkpoint.number if branch.checkpoint else 0,
        compaction=compaction,
        unmanaged=conversation.request.is_server_held,
        warnings=tuple(dict.fromkeys(map(masked, conversation.warnings))),
    )


def blobs(conversation: Conversation, known: int, before: Envelope | None) -> dict[str, Any]:
    """The content behind this step's digests, without cache markers and credentials."""
    values = {message.digest: message.stored for message in conversation.messages[known:]}
    if (envelope := conversation.branch.envelope) and envelope is not before:
        control = {field.digest: field.value for field in conversation.request.fields.values()}
        control[envelope.own_tools] = conversation.own_tools
        stored = {*before.fields.values(), before.own_tools} if before else set()
        values |= {key: unmarked(value) for key, value in control.items() if key not in stored}
    return values
