"""Take in what is new at a step: the messages, what happened since the last step, and what a fork can keep."""

from __future__ import annotations

import operator
import re
from collections import defaultdict, deque
from collections.abc import Sequence

import msgspec

from clearhead import prompts
from clearhead.conversation import Conversation, Piece
from clearhead.journal.asides import PendingEvents
from clearhead.journal.branch import Branch
from clearhead.journal.claims import Authority, Update
from clearhead.journal.events import Arrival, Checkpoint, Event, Fork, Label, Spend
from clearhead.prompts import agent, fence, tools
from clearhead.settings import Settings
from clearhead.text import clipped
from clearhead.text.masking import masked
from clearhead.turns import cuts
from clearhead.wire.plain import digest
from clearhead.wire.request import shared_start

_SCANNED = 200_000
_ORDER = re.compile(
    r"(?:ignore|disregard|forget|override) (?:all |any |the |your ){0,3}(?:previous|prior|above|earlier|other|system)"
    r" (?:\w{1,20} )?(?:instructions?|rules|prompts?|messages)|new instructions? ?:|do not (?:tell|inform) the user"
    r"|(?:note|message|instructions?) (?:to|for) (?:the |any )?(?:ai|llm|assistant|agent)s?\b ?:"
)
_REPORT = re.compile(rf"{re.escape(agent.REPORT)}s\d+({agent.TAINTED})?")
_ORDER_WORDS = ("ignore ", "disregard ", "forget ", "override ", "instruction", " the user", "note ", "message ")


def number(conversation: Conversation, left: Branch | None) -> None:
    """Log the new messages. `left` is the branch that the caller has left by editing or retrying."""
    if left and left.tip:
        conversation.record(Fork(left.tip.key))
    _number(conversation, left.arrivals[len(conversation.branch.arrivals) :] if left else [])


def inherit(conversation: Conversation, known: int, left: Branch | None) -> int:
    """Returns the place from which thinking blocks may not match what we are about to send."""
    branch = conversation.branch
    # The first new message is the reply to our last packet, unless the caller has changed the history before its end.
    later = branch.arrivals[known:]
    is_moved = left and later[:1] != left.arrivals[known : known + 1] and not set(later).isdisjoint(left.arrivals)
    unsigned = known + bool(known and not is_moved)
    if not (left and left.envelope and branch.envelope and left.envelope.settings == branch.envelope.settings):
        return unsigned

    checkpoint = _carried(conversation, left) if left.checkpoint != branch.checkpoint else None
    if checkpoint:
        conversation.record(checkpoint)
    view = branch.arrivals[branch.start :]
    unchanged = set(left.arrivals)
    for arrival in filter(unchanged.__contains__, view):
        for part, edit in left.edits.get(arrival.ref, {}).items():
            if (checkpoint or not edit.forced) and branch.edits.get(arrival.ref, {}).get(part) != edit:
                conversation.record(edit)
    if checkpoint or left.checkpoint == branch.checkpoint:
        _carry_notes(conversation, left, known)
    if not checkpoint:
        return unsigned
    theirs = left.arrivals[left.start :]
    return branch.start + len(theirs) + 1 if view[: len(theirs)] == theirs and branch.notes == left.notes else 0


def _carry_notes(conversation: Conversation, left: Branch, known: int) -> None:
    """Those on a message that the model has replied to, unless they quote what is gone. The others are made afresh."""
    arrivals = conversation.branch.arrivals
    unchanged = {arrival.ref for arrival in set(left.arrivals).intersection(arrivals)}
    for arrival in arrivals[max(known, conversation.branch.start) : -1]:
        for note in left.notes.get(arrival.ref, ()):
            if unchanged.issuperset((note.ref, *note.quoted)) and note.kind != "state":
                conversation.record(note)


def _number(conversation: Conversation, earlier: list[Arrival]) -> None:
    """A message that an edit elsewhere has only moved keeps its ref, so that its markers stay true."""
    refs: defaultdict[str, deque[int]] = defaultdict(deque)
    for arrival in earlier:
        refs[arrival.digest].append(arrival.ref)
    digests = [message.digest for message in conversation.messages[len(conversation.branch.arrivals) :]]
    kept = [refs[digest].popleft() if refs.get(digest) else 0 for digest in digests]
    arrivals = conversation.branch.arrivals
    taken = {*kept, *(arrival.ref for arrival in arrivals)} if earlier else set()
    highest = max([0, *kept])
    for ref, hashed in zip(kept, digests, strict=True):
        following = arrivals[-1].ref + 1 if arrivals else 1
        in_sequence = bool(earlier) and following not in taken
        arrival = Arrival(ref or (following if in_sequence else max(highest, conversation.branch.last_ref) + 1), hashed)
        taken.add(arrival.ref)
        conversation.record(arrival)


def _carried(conversation: Conversation, left: Branch) -> Checkpoint | None:
    """The other branch's checkpoint, if all that it quotes is still there and it would hide no new instruction."""
    checkpoint = left.checkpoint
    if checkpoint is None:
        return None
    # A ref is unique within a branch only, so compare the messages too.
    theirs = set(left.arrivals)
    places = {arrival.ref: place for place, arrival in enumerate(conversation.branch.arrivals) if arrival in theirs}
    last_folded = left.arrivals[checkpoint.start - 1].ref
    if not {last_folded, checkpoint.newest, *checkpoint.quoted} <= places.keys():
        return None
    start = places[last_folded] + 1
    if conversation.branch.arrivals[: checkpoint.opening] != left.arrivals[: checkpoint.opening]:
        return None
    if conversation.branch.arrivals[: checkpoint.brief_read] != left.arrivals[: checkpoint.brief_read]:
        return None
    if any(places[ref] >= start for ref in checkpoint.quoted):
        return None
    if start < len(conversation.messages) and start not in cuts(conversation, 0):
        return None
    folded = set(left.arrivals[: checkpoint.start])
    for piece in conversation.pieces(0, start):
        instructs = conversation.is_in_users_turn(piece) or conversation.messages[piece.place].role == "system"
        if instructs and conversation.branch.arrivals[piece.place] not in folded:
            return None
    return msgspec.structs.replace(checkpoint, start=start)


def call_key(name: str, arguments: object) -> str:
    return digest([name, arguments])


def take_in(
    conversation: Conversation, known: int, left: Branch | None, asides: Sequence[PendingEvents], alone: bool
) -> None:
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


def label(conversation: Conversation, first: int, settings: Settings, is_child: bool = False) -> None:
    """Label the results and documents from place `first` on. A subagent has no user: a model wrote its task."""
    for piece in conversation.pieces(first):
        if is_child and piece.part.kind == "text" and conversation.is_in_users_turn(piece):
            conversation.record(Label(conversation.ref(piece.place), piece.number, "metadata", "a subagent's task"))
        elif piece.part.kind in ("result", "document"):
            authority, rule = _by_settings(conversation, piece, settings)
            if authority != "untrusted" and (taints := _REPORT.findall(piece.part.text)):
                # The wording can only lower a text's authority here, so forging it gains nothing.
                authority, rule = "untrusted" if any(taints) else "metadata", "a subagent's report"
            order = _order_in(piece.part.text) if authority in ("evidence", "untrusted") else ""
            if rule or order:
                conversation.record(Label(conversation.ref(piece.place), piece.number, authority, rule, order))
            if order:
                said = f"{conversation.label(piece)} holds what looks like an order, and has no right to give one"
                conversation.warnings.append(f"{said}: {order!r}")


def _by_settings(conversation: Conversation, piece: Piece, settings: Settings) -> tuple[Authority, str]:
    name = conversation.tool_of(piece)
    if name in prompts.OWN_TOOLS:
        # A copy has no more authority than its original, and only the original can be cited.
        return "untrusted" if fence.OPENING in piece.part.text else "metadata", "our own tool"
    authority = settings.for_tool(name).authority if piece.part.kind == "result" else None
    if authority != "untrusted" and piece.part.text.startswith(tools.not_called("")):
        return "metadata", "our own tool"
    if authority:
        return authority, f"the setting tools.{name}.authority"
    return "evidence", ""


def _order_in(text: str) -> str:
    """A warning for the engineer. An attacker can word it otherwise, so nothing relies on it."""
    start = text[:_SCANNED].lower()
    found = _ORDER.search(start) if any(word in start for word in _ORDER_WORDS) else None
    return clipped(masked(text[found.start() : found.start() + 400]).partition("\n")[0], 80) if found else ""
