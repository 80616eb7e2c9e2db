"""Decide when to compact and where to cut. It is rare and deep, because each one loses the provider's cache."""

from __future__ import annotations

from collections.abc import Iterator

from clearhead.admit import pointers, turns, validity
from clearhead.admit.results import Shaping
from clearhead.compose import squeeze
from clearhead.compose.budget import Budget, size_of_requests
from clearhead.compose.checkpoint.draft import Draft, Room
from clearhead.compose.checkpoint.kept import cut_pastes
from clearhead.compose.folding import Folding
from clearhead.compose.view import size_within
from clearhead.conversation import Conversation
from clearhead.errors import BudgetError
from clearhead.journal.events import CACHE_EXPIRED
from clearhead.policies.full import Full
from clearhead.wire import marks
from clearhead.wire.meter import Size

_COMFORTABLE = 0.75
_MEDIA_KEPT = 0.5
_LARGE_TURN = 1 / 3
_SUMMARY_TAIL = 0.6
# The turns that a brief has not seen stay whole, up to this share of the room. The story tells of any before those.
_UNSEEN_BY_A_BRIEF = 0.45
_TRIES = 8
_OVER = "over the budget"


def make_room(conversation: Conversation, budget: Budget, folding: Folding) -> str:
    """Compact a conversation that fits, but leaves no room for our notes. Returns the reason, if it could."""
    draft = None if isinstance(folding.policy, Full) else _compacted(conversation, budget, folding)
    if draft is None or not draft.events:
        return ""
    conversation.adopt(draft)
    return _OVER


def fit(conversation: Conversation, budget: Budget, folding: Folding, idle: float) -> str:
    """Make the conversation fit. Returns why it was compacted, or nothing if it was not."""
    room = budget.room
    size = size_within(conversation, room)
    if isinstance(folding.policy, Full):
        if size and size.within(room):
            return ""
        raise budget.error(conversation, {"history": squeeze.size_from(conversation, 0).tokens}, Full.advice)
    if size and size.within(room):
        if size.tokens <= _COMFORTABLE * room.tokens or not _has_expired(conversation, idle):
            return ""
        draft = _compacted(conversation, budget, folding)
        if draft is None or not draft.events:
            return ""
        if draft.warnings or any(edit.rule.endswith("budget") for edit in draft.new_edits()):
            return ""
        reason = CACHE_EXPIRED
    elif size and (draft := _with_placeholders(conversation, room)):
        reason = "too many bytes or pictures"
    elif draft := _compacted(conversation, budget, folding):
        reason = _OVER if draft.branch.checkpoint else ""
    else:
        raise _diagnosis(conversation, budget, folding.shaping)
    conversation.adopt(draft)
    return reason


def _has_expired(conversation: Conversation, idle: float) -> bool:
    lifetime = marks.lifetime(conversation.request.marks)
    return lifetime is not None and idle > lifetime


def _with_placeholders(conversation: Conversation, room: Size) -> Conversation | None:
    """Old pictures go before any text does. Those that the model has yet to see stay."""
    draft, start = conversation.draft(), conversation.branch.start
    unseen = turns.newest_turn(conversation, turns.cuts(conversation, start))
    target = Size(room.tokens, int(room.bytes * _MEDIA_KEPT), int(room.pictures * _MEDIA_KEPT))
    for piece in squeeze.replace_media(draft, start, unseen):
        validity.drop_thinking(draft, piece.place)
        if squeeze.size_from(draft, start).within(target):
            break
    return draft if _fits(draft, room) else None


def _compacted(conversation: Conversation, budget: Budget, folding: Folding) -> Conversation | None:
    room, places = budget.room, turns.cuts(conversation, conversation.branch.start)
    newest = turns.newest_turn(conversation, places)
    shares = folding.shaping.settings.shares
    if _has_older_turns(conversation, newest):
        folding.await_brief()
    # A summary needs less room than quotes do, and leans on a longer tail.
    tail = shares.tail + shares.evidence * _SUMMARY_TAIL * (folding.policy.name == "summary")
    candidates = list(_cuts_to_try(conversation, places, newest, room.tokens - budget.for_requests, tail))
    for cut in candidates:
        # Sizes are added up from pieces, and bytes follow tokens only loosely: measure, and if need be aim lower.
        aim = room.tokens
        for _ in range(_TRIES):
            limit = Room(room._replace(tokens=aim), budget.for_requests)
            draft = _cut_at(conversation, cut, newest, limit, folding, cut == candidates[-1])
            if draft is None:
                break
            size = size_within(draft, Size(2 * room.tokens + 1000))
            if size is None:
                break
            if size.within(room):
                return draft
            aim = int(min(aim - max(size.tokens - room.tokens, 0), 0.9 * size.tokens * room.bytes / size.bytes)) - 10
    return None


def _has_older_turns(conversation: Conversation, newest: int) -> bool:
    return bool(conversation.branch.checkpoint) or any(
        each.role == "assistant" for each in conversation.messages[:newest]
    )


def _cuts_to_try(conversation: Conversation, places: list[int], newest: int, room: int, tail: float) -> Iterator[int]:
    """From the one that keeps the most to the one that keeps nothing."""
    messages, end, share = conversation.messages, turns.end_of_input(conversation), room * tail
    if not _has_older_turns(conversation, newest):
        yield 0  # there is nothing to fold yet, and shortening the first results may do
    brief = conversation.branch.brief
    unseen = max((place for place in places if place <= brief.length), default=newest) if brief else newest
    kept, stop, first = 0, len(messages), newest
    for place in reversed([place for place in places if conversation.branch.start < place <= newest]):
        kept += conversation.meter.messages(map(conversation.shown, range(place, stop))).tokens
        if kept > (max(share, room * _UNSEEN_BY_A_BRIEF) if place >= unseen and brief else share):
            break
        stop = first = place
    later = [place for place in places if newest < place < end]
    later = later[:1] + later[-2:]  # the first keeps a request of many messages together
    yield from (cut for cut in dict.fromkeys([first, newest, *later, max(end, conversation.branch.start)]) if cut)


def _cut_at(
    conversation: Conversation, cut: int, newest: int, limit: Room, folding: Folding, is_last_resort: bool
) -> Conversation | None:
    draft, shaping, room = conversation.draft(), folding.shaping, limit.size
    if cut:
        draft.branch.notes = {}
        pointers.settle(draft, shaping, 0, cut)
    shaping.admit(draft, cut, room.tokens)
    if cut:
        validity.drop_thinking(draft, cut)
    placeholders = squeeze.replace_media(draft, cut, len(draft.messages))
    tight = Size(int(room.tokens * 0.9), int(room.bytes * 0.9), room.pictures)
    while not squeeze.least(draft, shaping, cut, room.tokens).within(tight) and (piece := next(placeholders, None)):
        if piece.place >= newest:
            draft.warnings.append(f"the {piece.part.media} {draft.label(piece)} does not fit and was not sent")
    spare = room.tokens - squeeze.least(draft, shaping, cut, room.tokens).tokens
    if spare < 0:
        return None
    if not cut:
        squeeze.shorten_results(draft, shaping, cut, room.tokens)
        validity.drop_thinking(draft, min(_edited_places(draft), default=len(draft.messages)))
        return draft

    checkpoint = Draft(draft, cut, shaping.settings, limit, spare)
    # The user's words count for more than the assistant's turn, and their older rules for more than a long paste.
    is_large = squeeze.fixed_tokens(draft, shaping, cut) > _LARGE_TURN * room.tokens and cut <= newest
    gives_way = checkpoint.loses_words or (checkpoint.is_cramped and is_large)
    if checkpoint.tokens > spare or checkpoint.loses_request or (gives_way and not is_last_resort):
        return None
    squeeze.shorten_results(draft, shaping, cut, room.tokens - checkpoint.tokens)
    spare, claims = room.tokens - squeeze.size_from(draft, cut).tokens, draft.branch.claims
    written = folding.write(draft, cut, room.tokens, checkpoint.allowance(max(spare - checkpoint.tokens, 0)))
    if draft.branch.claims != claims:
        checkpoint = Draft(draft, cut, shaping.settings, limit, spare)
    finished = checkpoint.finish(shaping, newest, max(spare - checkpoint.tokens, 0), folding.policy.name, written)
    draft.record(finished)
    draft.warnings += cut_pastes(draft, finished)
    validity.detach_orphans(draft, cut)
    return draft


def _edited_places(draft: Conversation) -> list[int]:
    places = draft.places()
    return [places[edit.ref] for edit in draft.new_edits()]


def _fits(conversation: Conversation, room: Size) -> bool:
    size = size_within(conversation, room)
    return size is not None and size.within(room)


def _diagnosis(conversation: Conversation, budget: Budget, shaping: Shaping) -> BudgetError:
    start = conversation.branch.start
    parts = {}
    for piece in conversation.pieces(turns.newest_turn(conversation, turns.cuts(conversation, start))):
        if piece.part.kind == "result" and not shaping.may_shorten(conversation, piece):
            parts[f"result {conversation.label(piece)}, set never to be shortened,"] = conversation.meter.part(
                piece.part
            )
    end = max(turns.end_of_input(conversation), start)
    parts["closing assistant message"] = squeeze.size_from(conversation, end).tokens
    parts["smallest checkpoint"] = Draft(conversation.draft(), end, shaping.settings, Room(Size()), 0).tokens
    advice = f"Raise the budget, or max_bytes ({budget.limit.bytes:,}) if you have lowered that."
    requested = size_of_requests(conversation, 1)
    if not conversation.can_recall or requested.pictures:
        parts["the user's request with its attachments"] = requested.tokens
        advice += " A request is cut only where the model can recall it: in its text, with tools and own_tools."
    return budget.error(conversation, parts, advice)
