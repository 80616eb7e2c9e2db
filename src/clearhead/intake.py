"""Take in what is new at a step: the messages, what happened since the last step, and what a fork can keep."""

from __future__ import annotations

import operator
import re
from collections import defaultdict, deque
from collections.abc import Iterator

import msgspec

from clearhead import prompts
from clearhead.conversation import Conversation, Decision, Piece, Warn
from clearhead.journal.branch import Branch
from clearhead.journal.claims import Authority, Update
from clearhead.journal.events import Arrival, Checkpoint, Event, Fork, Label, Spend
from clearhead.journal.journal import Start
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


def assign_refs(conversation: Conversation, abandoned: Branch | None) -> Iterator[Event]:
    """Give each new message its ref. One that an edit elsewhere has only moved keeps it, so its markers stay true."""
    first, arrivals = conversation.first_new, conversation.branch.arrivals
    if abandoned and abandoned.tip:
        yield Fork(abandoned.tip.key)
    earlier = abandoned.arrivals[first:] if abandoned else []
    refs: defaultdict[str, deque[int]] = defaultdict(deque)
    for arrival in earlier:
        refs[arrival.digest].append(arrival.ref)
    digests = [message.digest for message in conversation.messages[first:]]
    kept = [refs[each].popleft() if refs.get(each) else 0 for each in digests]
    taken = {*kept, *(arrival.ref for arrival in arrivals)} if earlier else set()
    last, highest = arrivals[-1].ref if arrivals else 0, max([conversation.branch.last_ref, *kept])
    for ref, hashed in zip(kept, digests, strict=True):
        last = ref or (last + 1 if earlier and last + 1 not in taken else highest + 1)
        highest = max(highest, last)
        taken.add(last)
        yield Arrival(last, hashed)


def inherit(conversation: Conversation, abandoned: Branch | None) -> Iterator[Event]:
    """On a fork, carry over the checkpoint, edits and notes of the abandoned branch that still apply."""
    branch = conversation.branch
    if not (abandoned and abandoned.envelope and branch.envelope):
        return
    if abandoned.envelope.settings != branch.envelope.settings:
        return
    checkpoint = _carried(conversation, abandoned) if abandoned.checkpoint != branch.checkpoint else None
    if checkpoint:
        yield checkpoint
    start, unchanged = checkpoint.start if checkpoint else branch.start, set(abandoned.arrivals)
    for arrival in filter(unchanged.__contains__, branch.arrivals[start:]):
        for part, edit in abandoned.edits.get(arrival.ref, {}).items():
            if (checkpoint or not edit.forced) and branch.edits.get(arrival.ref, {}).get(part) != edit:
                yield edit
    if checkpoint or abandoned.checkpoint == branch.checkpoint:
        yield from _carried_notes(conversation, abandoned, max(conversation.first_new, start))


def _carried_notes(conversation: Conversation, abandoned: Branch, first: int) -> Iterator[Event]:
    """Yield the notes that the model has replied to, unless they quote what is gone. The others are made afresh."""
    arrivals = conversation.branch.arrivals
    unchanged = {arrival.ref for arrival in set(abandoned.arrivals).intersection(arrivals)}
    for arrival in arrivals[first:-1]:
        for note in abandoned.notes.get(arrival.ref, ()):
            if unchanged.issuperset((note.ref, *note.quoted)) and note.kind != "state":
                yield note


def _carried(conversation: Conversation, abandoned: Branch) -> Checkpoint | None:
    """Return the other branch's checkpoint, if all that it quotes is still there and it hides no new instruction."""
    checkpoint = abandoned.checkpoint
    if checkpoint is None:
        return None
    # A ref is unique within a branch only, so compare the messages too.
    theirs = set(abandoned.arrivals)
    places = {arrival.ref: place for place, arrival in enumerate(conversation.branch.arrivals) if arrival in theirs}
    last_folded = abandoned.arrivals[checkpoint.start - 1].ref
    if not {last_folded, checkpoint.newest, *checkpoint.quoted} <= places.keys():
        return None
    start = places[last_folded] + 1
    if conversation.branch.arrivals[: checkpoint.opening] != abandoned.arrivals[: checkpoint.opening]:
        return None
    if conversation.branch.arrivals[: checkpoint.brief_read] != abandoned.arrivals[: checkpoint.brief_read]:
        return None
    if any(places[ref] >= start for ref in checkpoint.quoted):
        return None
    if start < len(conversation.messages) and start not in cuts(conversation, 0):
        return None
    folded = set(abandoned.arrivals[: checkpoint.start])
    for piece in conversation.pieces(0, start):
        instructs = conversation.is_in_users_turn(piece) or conversation.messages[piece.place].role == "system"
        if instructs and conversation.branch.arrivals[piece.place] not in folded:
            return None
    return msgspec.structs.replace(checkpoint, start=start)


def call_key(name: str, arguments: object) -> str:
    """Return a hash of a call, by which its events are found again."""
    return digest([name, arguments])


def take_pending(conversation: Conversation, past: Start, owns_steps: bool) -> list[Event]:
    """Return what has happened since the last step, and on a fork, what was learned on the abandoned branch.

    `owns_steps` says that no other conversation can share these steps, as those with the same opening and no id do.
    """
    first_new = conversation.first_new
    abandoned, asides = past.abandoned_branch, past.waiting
    if not (asides or abandoned):
        return []
    calls = {
        call_key(piece.part.name, piece.part.arguments)
        for piece in conversation.pieces(first_new)
        if piece.part.kind == "call" and piece.part.name in prompts.OWN_TOOLS
    }
    have = conversation.branch.log
    events: list[Event] = []
    if abandoned:
        learned = abandoned.log[shared_start(operator.ne, have, abandoned.log) :]
        if conversation.request.is_server_held:  # the guard's tally carries the totals on
            learned = [each for each in learned if not isinstance(each, Spend)]
        events += [each for each in learned if owns_steps and isinstance(each, Spend | Update) and not _is_models(each)]
        events += [
            each
            for each in abandoned.passages.values()
            if owns_steps or _is_mentioned(conversation, first_new, each.ref)
        ]
    for aside in asides:
        if aside.call in calls or (owns_steps and not (aside.call and abandoned)):
            events += aside.events
    if not owns_steps:
        events += [each for aside in asides for each in aside.events if isinstance(each, Spend)][-1:]
    taken: list[Event] = []
    for event in events:
        if _still_holds(conversation, event, abandoned) and not (abandoned and (event in have or event in taken)):
            taken.append(event)
    return taken


def _is_models(event: Event) -> bool:
    """Whether an event is a model's update. On a fork it is made again, if its call or messages are still there."""
    return isinstance(event, Update) and event.writer != "program"


def _is_mentioned(conversation: Conversation, first_new: int, ref: str) -> bool:
    return any(ref in piece.part.text for piece in conversation.pieces(first_new) if piece.part.kind == "result")


def _still_holds(conversation: Conversation, event: Event, abandoned: Branch | None) -> bool:
    """Whether an event may be carried over. Text that the caller has removed must not live on in a claim."""
    if not (abandoned and isinstance(event, Update)):
        return True
    gone = {arrival.ref for arrival in set(abandoned.arrivals) - set(conversation.branch.arrivals)}
    return not any(source.message in gone for each in event.revisions for source in each.claim.sources)


def label(conversation: Conversation, settings: Settings, is_child: bool) -> Iterator[Decision]:
    """Give each new result and document its authority, by its channel. A subagent's task is no user's."""
    for piece in conversation.pieces(conversation.first_new):
        if is_child and piece.part.kind == "text" and conversation.is_in_users_turn(piece):
            yield Label(conversation.ref(piece.place), piece.number, "metadata", "a subagent's task")
        elif piece.part.kind in ("result", "document"):
            authority, rule = _by_settings(conversation, piece, settings)
            if authority != "untrusted" and (taints := _REPORT.findall(piece.part.text)):
                # The wording can only lower a text's authority here, so forging it gains nothing.
                authority, rule = "untrusted" if any(taints) else "metadata", "a subagent's report"
            order = _order_in(piece.part.text) if authority in ("evidence", "untrusted") else ""
            if rule or order:
                yield Label(conversation.ref(piece.place), piece.number, authority, rule, order)
            if order:
                said = f"{conversation.label(piece)} holds what looks like an order, and has no right to give one"
                yield Warn(f"{said}: {order!r}")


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
    """Return what looks like an order in a text, for a warning.

    An attacker can reword it, so nothing relies on this.
    """
    start = text[:_SCANNED].lower()
    found = _ORDER.search(start) if any(word in start for word in _ORDER_WORDS) else None
    return clipped(masked(text[found.start() : found.start() + 400]).partition("\n")[0], 80) if found else ""
