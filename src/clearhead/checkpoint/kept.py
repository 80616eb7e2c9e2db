"""What is still sent in its own form after its message has been folded."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from clearhead.checkpoint.section import Section
from clearhead.conversation import Conversation, Piece
from clearhead.journal.events import Checkpoint
from clearhead.prompts import checkpoint as prompts
from clearhead.text import tokens
from clearhead.text.masking import masked
from clearhead.text.sentences import spans
from clearhead.turns import attached, latest_requests, requested
from clearhead.wire.formats.base import Pin
from clearhead.wire.harness import own_words
from clearhead.wire.meter import Size

# For those of earlier requests, which the work may have moved on from.
_ATTACHMENTS_SHARE = 0.3
_MOST_MARKERS = 5
# In characters. What people type is shorter, and the checkpoint quotes the latest of that.
_SHORTEST_PASTE = 2_000
# A longer run of the user's messages is a feed, such as a group's chat, and not one request.
_MOST_MESSAGES = 20

_LEAST_TOKENS = 200
_LONGEST_REPLY = 200
_REPLY_FRAMING = 6


class Pins(NamedTuple):
    """The folded messages that are still sent as messages."""

    places: list[int]
    tokens: int
    markers: Section
    """For those that are not sent."""


class Attachments(NamedTuple):
    """The pictures and files of folded messages that are still sent."""

    pieces: list[Piece]
    tokens: int
    markers: Section
    loses_request: bool
    """Whether one of the current request's is left out, and cannot be recalled."""


def pins(conversation: Conversation, cut: int, allowance: int) -> Pins:
    """Choose the folded messages that are still sent: what the provider needs, system messages and unknown items."""
    wire = conversation.request.wire
    latest = {}
    needed = dict[str, dict[int, Pin]]()
    for place in range(cut):
        if (pin := wire.pin(conversation.messages[place])) and pin.stands_alone:
            latest[pin.key] = place, pin, {place: pin} | needed.get(pin.needs, {})
        elif pin:
            needed[pin.key] = {place: pin}
    requested = {piece.place for piece in conversation.request_before(len(conversation.messages))}
    kept, lost = list[int](), []
    used = 0
    for place, pin, group in sorted(
        latest.values(),
        key=lambda pair: (not any(map(conversation.is_users, conversation.pieces(pair[0], pair[0] + 1))), -pair[0]),
    ):
        size = conversation.meter.messages(wire.parse(each.raw) for each in group.values()).tokens
        if pin.required or place in requested or used + size <= allowance:
            kept += group
            used += size
        else:
            lost.append(place)
    refs = [f"e{conversation.ref(place)}" for place in sorted(lost)]
    warnings = [f"the system message or item {ref} did not fit and was folded" for ref in refs[-_MOST_MARKERS:]]
    return Pins(sorted(set(kept)), used, Section(prompts.messages_omitted(refs) if refs else "", set(), warnings))


class Loaded(NamedTuple):
    names: tuple[str, ...] = ()
    tokens: int = 0
    warnings: Sequence[str] = ()


def loaded(conversation: Conversation, cut: int, allowance: int) -> Loaded:
    """The deferred tools that only folded messages load. Those that were loaded or called last come first."""
    request, meter = conversation.request, conversation.meter
    sizes = {name: meter.scale(size) + 1 for name, size, tool in request.schemas if request.wire.is_deferred(tool)}
    last_use: dict[str, int] = {}
    for place, _, part in conversation.pieces() if sizes else ():
        if place < cut and conversation.messages[place].role != "system":  # which is pinned if it changes the tools
            last_use |= dict.fromkeys(filter(sizes.__contains__, part.loads), place)
        if part.kind == "call" and part.name in last_use:
            last_use[part.name] = place
    kept, lost = [], []
    used = 0
    for name in sorted(last_use, key=last_use.__getitem__, reverse=True):
        if used + sizes[name] <= allowance:
            kept.append(name)
            used += sizes[name]
        else:
            lost.append(name)
    warning = f"{len(lost):,} of the loaded tools did not fit, and the model must search for them again"
    return Loaded(tuple(sorted(kept)), used, [warning] if lost else [])


def attachments(conversation: Conversation, cut: int, room: Size, most: int, extra: int) -> Attachments:
    """Choose the attachments to keep: the current request's within `most` tokens, and some of the last few turns'."""
    messages, wire = conversation.messages, conversation.request.wire
    folded = [piece for piece in attached(conversation, cut) if not wire.pin(messages[piece.place])]
    current, recent = (set(latest_requests(conversation, *turns)) if folded else set() for turns in ([1], []))
    share = Size(*(int(_ATTACHMENTS_SHARE * size) for size in room))
    share = (room if extra else share)._replace(tokens=min(share.tokens + extra, most if extra else most // 2))
    used = Size()
    kept = list[Piece]()
    warnings = []
    loses_request = _splits_the_request(conversation, cut)
    beside = [part for message in messages[cut : cut + 1] if message.role == "user" for part in message.parts]
    for piece in sorted(folded, key=lambda piece: (piece.place not in current, -piece.place)):
        if piece.place not in recent:
            break
        size = used.plus(conversation.meter.part_size(piece.part))
        is_needed = piece.place in current and (piece.part.kind != "document" or not conversation.can_recall)
        is_taken = wire.takes_together([*beside, *(each.part for each in kept), piece.part])
        if is_taken and size.within(room._replace(tokens=most) if is_needed else share):
            kept.append(piece)
            used = size
        else:
            loses_request |= bool(is_needed)
            warnings.append(f"the {_kind(piece)} {conversation.label(piece)} does not fit beside the checkpoint")

    sent = {piece[:2] for piece in kept}
    gone = [piece for piece in folded if piece[:2] not in sent]
    lines = [prompts.attachments_omitted(len(gone) - _MOST_MARKERS)] if len(gone) > _MOST_MARKERS else []
    lines += [conversation.source(piece).omitted(f"attached {_kind(piece)}") for piece in gone[-_MOST_MARKERS:]]
    markers = Section("\n".join(lines), {piece.place for piece in gone[-_MOST_MARKERS:]}, warnings)
    return Attachments(sorted(kept, key=lambda piece: piece[:2]), used.tokens, markers, loses_request)


def cut_pastes(conversation: Conversation, checkpoint: Checkpoint) -> list[str]:
    """Return a warning for each long text of the user's that a checkpoint lacks, and the model is likely to need."""
    last = conversation.request_before(len(conversation.messages))  # the checkpoint has its own warning for these
    shown, warnings = "".join("".join(checkpoint.sections).split()), []
    for piece in requested(conversation, 1) if conversation.can_recall else requested(conversation):
        is_folded = checkpoint.opening <= piece.place < checkpoint.start and piece.part.kind == "text"
        if is_folded and piece.part.path and piece not in last and len(piece.part.text) > _SHORTEST_PASTE:
            text = own_words(piece.part.text).text
            if not any("".join(form(text).split()) in shown for form in (str, masked)):
                warnings.append(
                    f"the user's request {conversation.label(piece)} is too long for the budget and was cut"
                )
    return warnings[-_MOST_MARKERS:]


def _splits_the_request(conversation: Conversation, cut: int) -> bool:
    """Whether some text that has just come would be folded, where it is neither quoted whole nor can be recalled."""
    messages = conversation.messages
    places = [] if conversation.can_recall else latest_requests(conversation, 0)
    if not 0 < len(places) <= _MOST_MESSAGES or places[0] >= cut:
        return False
    quoted = conversation.request_before(len(messages))
    others = (piece for piece in requested(conversation, 0) if piece.part.kind == "text" and piece not in quoted)
    return bool(quoted and quoted[0].place in places) and any(
        piece.place < cut and piece.part.path and len(piece.part.text) > _SHORTEST_PASTE for piece in others
    )


def _kind(piece: Piece) -> str:
    return str(piece.part.media or "document")


class Opening(NamedTuple):
    """The user's first messages, where they stay ahead of the checkpoint."""

    messages: int = 0
    reply: str = ""
    tokens: int = 0
    replied_at: int = 0


def opening(conversation: Conversation, cut: int, most: int) -> Opening:
    """Leave a long first task where it stands, so that it stays cached, while it is all that the user has said."""
    messages, meter, wire = conversation.messages, conversation.meter, conversation.request.wire
    first = list(itertools.takewhile(lambda message: message.role == "user", messages[:cut]))
    size = meter.messages(first).tokens
    if not _LEAST_TOKENS <= size <= most or any(part.kind != "text" for message in first for part in message.parts):
        return Opening()
    if any(map(conversation.is_in_users_turn, conversation.pieces(len(first)))) or not wire.takes_bare_reply(messages):
        return Opening()
    for piece in conversation.pieces(len(first), cut):
        if piece.part.kind == "text" and messages[piece.place].role == "assistant":
            start, end = next(iter(spans(piece.part.text[: 2 * _LONGEST_REPLY])), (0, 0))
            if 0 < end - start <= _LONGEST_REPLY and "```" not in (reply := piece.part.text[start:end]):
                cost = meter.scale(tokens.count(reply)) + _REPLY_FRAMING
                return Opening(len(first), reply, size + cost, piece.place)
    return Opening()
