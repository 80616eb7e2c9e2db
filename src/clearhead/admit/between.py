"""Take in what happened since the last step, and on a fork, what was learned on the branch that was left."""

from __future__ import annotations

import operator
from collections.abc import Sequence

from clearhead import prompts
from clearhead.conversation import Conversation
from clearhead.journal.asides import Aside
from clearhead.journal.branch import Branch
from clearhead.journal.claims import Update
from clearhead.journal.events import Event, Spend
from clearhead.wire.plain import digest
from clearhead.wire.request import shared_start


def call_key(name: str, arguments: object) -> str:
    return digest([name, arguments])


def take_in(conversation: Conversation, known: int, left: Branch | None, asides: Sequence[Aside], alone: bool) -> None:
    """`alone` says that no other conversation can share these steps, as those with the same opening and no id do."""
    if not (asides or left):
        return
    calls = {
        call_key(piece.part.name, piece.part.arguments)
        for piece in conversation.pieces(known)
        if piece.part.kind == "call" and piece.part.name in prompts.OWN_TOOLS
    }
    have = conversation.branch.log
    events: list[Event] = []
    if left:
        learned = left.log[shared_start(operator.ne, have, left.log) :]
        if conversation.request.is_server_held:  # the guard's tally carries the totals on
            learned = [each for each in learned if not isinstance(each, Spend)]
        events += [each for each in learned if alone and isinstance(each, Spend | Update) and not _is_models(each)]
        events += [each for each in left.passages.values() if alone or _is_mentioned(conversation, known, each.ref)]
    for aside in asides:
        if aside.call in calls or (alone and not (aside.call and left)):
            events += aside.events
    if not alone:
        events += [each for aside in asides for each in aside.events if isinstance(each, Spend)][-1:]
    for event in events:
        if _still_holds(conversation, event, left) and event not in (have if left else ()):
            conversation.record(event)


def _is_models(event: Event) -> bool:
    """Such an update is made again from its call, and a summariser's from the messages, if they are still there."""
    return isinstance(event, Update) and event.writer != "program"


def _is_mentioned(conversation: Conversation, known: int, ref: str) -> bool:
    return any(ref in piece.part.text for piece in conversation.pieces(known) if piece.part.kind == "result")


def _still_holds(conversation: Conversation, event: Event, left: Branch | None) -> bool:
    """Text that the caller has removed from the history must not live on in a claim."""
    if not (left and isinstance(event, Update)):
        return True
    gone = {arrival.ref for arrival in set(left.arrivals) - set(conversation.branch.arrivals)}
    return not any(source.message in gone for each in event.revisions for source in each.claim.sources)
