"""The whole belief state: what was written, and what follows from the events with no writer at all."""

from __future__ import annotations

from collections.abc import Iterator

from clearhead.beliefs.gate import LONGEST_TEXT, claim_id
from clearhead.beliefs.witnesses import day
from clearhead.conversation import Conversation, Piece
from clearhead.journal.claims import Citation, Claim, Kind, Progress
from clearhead.retrieval.refs import text_of
from clearhead.text import clipped, words
from clearhead.text.masking import masked
from clearhead.text.rules import rules_in
from clearhead.toolcalls import calls_in, describe, ending
from clearhead.wire.harness import own_words

_ASSENT = frozenset(words("yes ok okay sure fine good great thanks thank continue go ahead proceed tak da dalej"))
_PROGRESS: dict[str, Progress] = {"succeeded": "done", "failed": "failed", "denied": "failed"}
_LOOKED_AT = 200


def claims_of(conversation: Conversation) -> list[Claim]:
    """Superseded ones too. A written claim stands in place of one from the events that says the same."""
    found = {claim.id: claim for claim in (*_instructions(conversation), *_actions(conversation))}
    return list((found | conversation.branch.claims).values())


def _instructions(conversation: Conversation) -> Iterator[Claim]:
    """The objective is the latest request that is more than a "yes"; those before it are superseded."""
    said = [
        (piece, own_words(piece.part.text).text.strip())
        for piece in filter(conversation.is_users, conversation.pieces())
    ]
    requests = [pair for pair in said if not _ASSENT.issuperset(words(pair[1][:_LOOKED_AT]))] or said[-1:]
    for piece, text in requests:
        yield _from(
            conversation, piece, "objective", clipped(masked(text), LONGEST_TEXT), current=piece is requests[-1][0]
        )
    for piece, text in said:
        yield from (_from(conversation, piece, "constraint", " ".join(rule.split())) for rule in rules_in(text))


def _from(conversation: Conversation, piece: Piece, kind: Kind, text: str, current: bool = True) -> Claim:
    time, source = conversation.time(piece.place), _citation(conversation, piece, text)
    return Claim(claim_id(kind, text), kind, text, "verified", "events", time, (source,), current=current)


def _actions(conversation: Conversation) -> Iterator[Claim]:
    """The text quotes what the call returned. One whose outcome is unknown is neither done nor verified."""
    for made in calls_in(conversation):
        call, text, shown_by = made.piece, describe(made.call), made.result or made.piece
        text += f" -> {ending(made)}" if made.result else ""
        progress = _PROGRESS.get(made.call.outcome, "proposed")
        is_shown = conversation.authority(shown_by) in ("instruction", "evidence") and made.call.outcome != "unknown"
        yield Claim(
            claim_id("action", text, conversation.label(call)),
            "action",
            text,
            "verified" if is_shown else "inferred",
            "events",
            conversation.time(shown_by.place),
            (_citation(conversation, shown_by, ""),),
            progress=progress,
        )


def _citation(conversation: Conversation, piece: Piece, quote: str) -> Citation:
    author, time = text_of(conversation, piece).author, conversation.time(piece.place)
    return Citation(conversation.label(piece), author, conversation.authority(piece), quote, day(time))
