"""Decide when to compact and where to cut. It is rare and deep, because each one loses the provider's cache."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field

from clearhead import prompts, repair, turns
from clearhead.beliefs import writing
from clearhead.beliefs.gate import Refused
from clearhead.budget import Budget, size_of_requests
from clearhead.checkpoint.draft import Draft, Room
from clearhead.checkpoint.kept import cut_pastes
from clearhead.conversation import Conversation, Piece
from clearhead.errors import BudgetError
from clearhead.journal.events import Spend
from clearhead.journal.rules import CACHE_EXPIRED, fell_back
from clearhead.policies.fold import Fold, Folded, Policy, Written
from clearhead.policies.full import Full
from clearhead.policies.summariser import Summariser
from clearhead.prompts import beliefs, summaries
from clearhead.retrieval.refs import text_of
from clearhead.shaping import (
    Shaping,
    fixed_tokens,
    replace_media,
    replace_repeats,
    shorten_results,
    size_from,
    smallest_size,
)
from clearhead.text import tokens
from clearhead.view import size_within
from clearhead.wire.meter import Size

_COMFORTABLE = 0.75
_MEDIA_KEPT = 0.5
_LARGE_TURN = 1 / 3
_SUMMARY_TAIL = 0.6
# The turns that a brief has not seen stay whole, up to this share of the room. The story tells of any before those.
_UNSEEN_BY_A_BRIEF = 0.45
_TRIES = 8
_OVER = "over the budget"

# The bars and the heading need some of the room, and so may a second try at fitting the packet.
_OFFERED = 0.75
_LEAST_ALLOWANCE = 50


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
        raise budget.error(conversation, {"history": size_from(conversation, 0).tokens}, Full.advice)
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
    lifetime = conversation.request.cache_seconds
    return lifetime is not None and idle > lifetime


def _with_placeholders(conversation: Conversation, room: Size) -> Conversation | None:
    """Old pictures go before any text does. Those that the model has yet to see stay."""
    draft, start = conversation.draft(), conversation.branch.start
    unseen = turns.newest_turn(conversation, turns.cuts(conversation, start))
    target = Size(room.tokens, int(room.bytes * _MEDIA_KEPT), int(room.pictures * _MEDIA_KEPT))
    for piece in replace_media(draft, start, unseen):
        repair.drop_thinking(draft, piece.place)
        if size_from(draft, start).within(target):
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
        replace_repeats(draft, shaping, 0, cut)
    shaping.admit(draft, cut, room.tokens)
    if cut:
        repair.drop_thinking(draft, cut)
    placeholders = replace_media(draft, cut, len(draft.messages))
    tight = Size(int(room.tokens * 0.9), int(room.bytes * 0.9), room.pictures)
    while not smallest_size(draft, shaping, cut, room.tokens).within(tight) and (piece := next(placeholders, None)):
        if piece.place >= newest:
            draft.warnings.append(f"the {piece.part.media} {draft.label(piece)} does not fit and was not sent")
    spare = room.tokens - smallest_size(draft, shaping, cut, room.tokens).tokens
    if spare < 0:
        return None
    if not cut:
        shorten_results(draft, shaping, cut, room.tokens)
        repair.drop_thinking(draft, min(_edited_places(draft), default=len(draft.messages)))
        return draft

    checkpoint = Draft(draft, cut, shaping.settings, limit, spare)
    # The user's words count for more than the assistant's turn, and their older rules for more than a long paste.
    is_large = fixed_tokens(draft, shaping, cut) > _LARGE_TURN * room.tokens and cut <= newest
    gives_way = checkpoint.loses_words or (checkpoint.is_cramped and is_large)
    if checkpoint.tokens > spare or checkpoint.loses_request or (gives_way and not is_last_resort):
        return None
    shorten_results(draft, shaping, cut, room.tokens - checkpoint.tokens)
    spare, claims = room.tokens - size_from(draft, cut).tokens, draft.branch.claims
    written = folding.write(draft, cut, room.tokens, checkpoint.allowance(max(spare - checkpoint.tokens, 0)))
    if draft.branch.claims != claims:
        checkpoint = Draft(draft, cut, shaping.settings, limit, spare)
    finished = checkpoint.finish(shaping, newest, max(spare - checkpoint.tokens, 0), folding.policy.name, written)
    draft.record(finished)
    draft.warnings += cut_pastes(draft, finished)
    repair.detach_orphans(draft, cut)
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
    parts["closing assistant message"] = size_from(conversation, end).tokens
    parts["smallest checkpoint"] = Draft(conversation.draft(), end, shaping.settings, Room(Size()), 0).tokens
    advice = f"Raise the budget, or max_bytes ({budget.limit.bytes:,}) if you have lowered that."
    requested = size_of_requests(conversation, 1)
    if not conversation.can_recall or requested.pictures:
        parts["the user's request with its attachments"] = requested.tokens
        advice += " A request is cut only where the model can recall it: in its text, with tools and own_tools."
    return budget.error(conversation, parts, advice)


@dataclass
class Folding:
    """For one step. The policy runs once for a cut, however many drafts are tried, and its cost is always logged."""

    conversation: Conversation
    policy: Policy
    summariser: Summariser
    shaping: Shaping
    await_brief: Callable[[], None]
    """Call it before messages are folded. With a separate summariser, it puts that one's brief on the branch."""
    _written: dict[int, Written] = field(default_factory=dict)

    def write(self, draft: Conversation, cut: int, room: int, allowance: int) -> Written:
        if cut not in self._written:
            self._written[cut] = self._run(cut, room, int(allowance * _OFFERED))
        draft.branch.claims = self.conversation.branch.claims.copy()
        written = self._written[cut]
        if not tokens.fits(written.section, max(allowance, 0)):
            draft.warnings.append(self._fallback(f"its text is above the {allowance:,} tokens that are free"))
            return written._replace(section="")
        return written

    def _run(self, cut: int, room: int, allowance: int) -> Written:
        conversation, last = self.conversation, self.conversation.branch.checkpoint
        before = Written(last.carried, last.read_to) if last else Written()
        start = conversation.places().get(before.read_to, -1) + 1
        fold = Fold(
            before.text,
            max(allowance, _LEAST_ALLOWANCE),
            self.summariser.window,
            self._ask,
            lambda claim: self._believe(claim, cut),
            lambda: readable(conversation, self.shaping, room, start, cut),
        )
        try:
            text = self.policy.fold(fold)
            if not (text is None or (isinstance(text, str) and text.strip())):
                raise ValueError(f"it returned {text!r:.40} in place of a text")
        except BudgetError:
            raise
        except Exception as error:  # a fault in a summariser must not stop the user's agent
            conversation.warnings.append(self._fallback(str(error) or type(error).__name__))
            return before
        if text is None:
            return Written("", conversation.ref(cut - 1))
        is_tainted = any(conversation.authority(piece) == "untrusted" for piece in conversation.pieces(0, cut))
        return Written(text, conversation.ref(cut - 1), summaries.section(text, is_tainted))

    def _fallback(self, cause: str) -> str:
        return fell_back(self.policy.name) + cause[:200]

    def _ask(self, instructions: str, text: str, most: int) -> str:
        started = time.monotonic()
        reply = self.summariser.ask(instructions, text, most)
        conversation, seconds = self.conversation, round(time.monotonic() - started, 3)
        model, step = self.summariser.settings.model or conversation.request.model, len(conversation.branch.steps) + 1
        conversation.record(Spend("summariser", step, model, *reply.usage, seconds))
        if reply.fault:
            raise ValueError(f"the summariser's reply was not used: {reply.fault}")
        return reply.text

    def _believe(self, claim: Mapping[str, object], cut: int) -> str:
        try:
            revision = writing.write(self.conversation, writing.proposal_of(claim), "summariser", cut)[0]
        except Refused as refusal:
            return beliefs.not_recorded(str(refusal))
        return beliefs.told(revision.claim, revision.reason)


def readable(conversation: Conversation, shaping: Shaping, room: int, start: int, stop: int) -> list[Folded]:
    """The messages between two places for a summariser to read, with large results as they were shaped."""

    def folded(piece: Piece) -> Folded:
        text, cap = piece.part.text, shaping.cap(room)
        is_large = piece.part.kind == "result" and shaping.may_shorten(conversation, piece)
        if is_large and not tokens.fits(text, conversation.meter.unscale(cap)):
            was_shaped = piece.number in conversation.edits(piece.place)
            text = conversation.shown_text(piece) if was_shaped else shaping.shorten(conversation, piece, cap).text
        author = text_of(conversation, piece).author
        return Folded(conversation.label(piece), author, conversation.authority(piece), text)

    return [folded(each) for each in conversation.pieces(start, stop) if _is_readable(each)]


def _is_readable(piece: Piece) -> bool:
    return piece.part.kind not in ("media", "thinking") and bool(piece.part.text) and piece.part.name != prompts.UPDATE
