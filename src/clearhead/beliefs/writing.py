"""Take proposals from any of the three writers through the gate and into the journal."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import msgspec

from clearhead import prompts as common
from clearhead.beliefs import revise
from clearhead.beliefs.gate import Proposal, Refused
from clearhead.beliefs.memory import Memory, promote, retract
from clearhead.conversation import Conversation, Decision
from clearhead.intake import call_key
from clearhead.journal.claims import Revision, Update, Writer
from clearhead.journal.events import Event
from clearhead.prompts import beliefs as prompts
from clearhead.text import mend

_MOST_CLAIMS = 50


def write(conversation: Conversation, proposal: Proposal, writer: Writer, stop: int, call: str = "") -> Update:
    """Return the update that a proposal makes. Only the first `stop` messages can be cited. Raises `Refused`."""
    return revise.update(conversation, revise.revisions(conversation, proposal, writer, stop), writer, call)


def remember(
    conversation: Conversation, memory: Memory | None, revision: Revision, writer: Writer, name: str
) -> Update:
    """Promote a revision's claim for its reason. Raises `Refused`."""
    claim = revision.claim
    if claim.progress in ("proposed", "failed"):  # a memory has no progress, and would read as a deed
        claim = msgspec.structs.replace(claim, text=prompts.not_done(claim))
    promote(memory, claim, writer, revision.reason, name)
    return revise.update(conversation, [revision], writer)


def withdraw_memories(memory: Memory | None, revisions: Sequence[Revision], name: str) -> None:
    retract(memory, {each.claim.id for each in revisions if each.change in ("superseded", "disputed")}, name)


def answer(
    conversation: Conversation, arguments: Mapping[str, object], memory: Memory | None, name: str
) -> tuple[str, list[Event]]:
    """Return the result of `context_update`, which says how each claim is held and why, and its updates."""
    first = len(conversation.events)
    lines, call = [], call_key(common.UPDATE, arguments)
    for given in _listed(arguments):
        try:
            proposal = proposal_of(given)
            update = write(conversation, proposal, "model", len(conversation.messages), call)
            conversation, revisions = conversation.plus([update]), update.revisions
            lines += [prompts.told(revision.claim, revision.reason) for revision in revisions]
            withdraw_memories(memory, revisions, name)
        except Refused as refusal:
            lines.append(prompts.not_recorded(str(refusal)))
            continue
        try:
            if proposal.remember:
                promotion = Revision(revisions[0].claim, "remembered", proposal.remember)
                conversation = conversation.plus([remember(conversation, memory, promotion, "model", name)])
                lines.append(prompts.REMEMBERED)
        except Refused as refusal:
            lines.append(prompts.not_remembered(str(refusal)))
    if isinstance(claims := arguments.get("claims"), list) and len(claims) > _MOST_CLAIMS:
        lines.append(prompts.not_recorded(prompts.too_many(_MOST_CLAIMS)))
    return "\n".join(lines) or prompts.not_recorded(prompts.NO_CLAIM), conversation.events[first:]


def replay_calls(conversation: Conversation) -> list[Decision]:
    """Return the updates that the new messages' own calls ask for and this branch lacks, as after a fork."""
    new, updated = conversation.pieces(conversation.first_new), conversation
    calls = [each for each in new if each.part.kind == "call" and each.part.name == common.UPDATE]
    made = {update.call for update in conversation.branch.of(Update)} if calls else set()
    for piece in calls:
        if (call := call_key(common.UPDATE, piece.part.arguments)) not in made:
            for given in _listed(piece.part.arguments):
                try:
                    updated = updated.plus([write(updated, proposal_of(given), "model", piece.place, call)])
                except Refused:  # the model was told so when it called
                    continue
    return updated.since(conversation)


def proposal_of(given: object) -> Proposal:
    """Models write `null` for what they leave out, and `status` for `progress`."""
    if not isinstance(given, Mapping):
        raise Refused(prompts.NO_CLAIM)
    fields = {mend(key): _mended(value) for key, value in given.items() if value not in (None, "", False)}
    if fields.get("status") in ("done", "failed"):
        fields.setdefault("progress", fields["status"])
    if fields.get("remember") is True:
        fields["remember"] = prompts.ASKED_TO_REMEMBER
    try:
        return msgspec.convert(fields, Proposal)
    except msgspec.ValidationError as error:
        raise Refused(str(error).replace("`", "").replace("$.", "")[:200]) from None


def _mended(value: object) -> object:
    return mend(value) if isinstance(value, str) else value


def _listed(arguments: Mapping[str, object]) -> Sequence[object]:
    """One claim, or several under `claims`."""
    claims = arguments.get("claims")
    return claims[:_MOST_CLAIMS] if isinstance(claims, list) else [arguments]
