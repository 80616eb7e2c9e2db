"""Decide when to compact and where to cut. It is rare and deep, because each one loses the provider's cache."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from clearhead import prompts, repair, turns
from clearhead.beliefs import updates
from clearhead.beliefs.gate import Refused
from clearhead.budget import Budget, size_of_requests
from clearhead.checkpoint.draft import Draft, Room
from clearhead.conversation import Compacted, Conversation, Decision, Piece, Warn
from clearhead.errors import BudgetError
from clearhead.journal import rules
from clearhead.journal.events import Edit, Spend
from clearhead.journal.rules import CACHE_EXPIRED, fell_back
from clearhead.policies import traits
from clearhead.policies.builtin import Full
from clearhead.policies.fold import Fold, Folded, Policy, Written
from clearhead.policies.summariser import Summariser
from clearhead.prompts import beliefs, summaries
from clearhead.retrieval.refs import text_of
from clearhead.shaping import Shaping, fixed_tokens, placeholders, replace_repeats, shorten_results, smallest_size
from clearhead.text import tokens
from clearhead.wire.meter import Size

_COMFORTABLE = 0.75
_MEDIA_KEPT = 0.5
_LARGE_TURN = 1 / 3
_SUMMARY_TAIL = 0.6
# The turns that a brief has not seen stay whole, up to this share of the room. The story tells of any before those.
_UNSEEN_BY_A_BRIEF = 0.45
_TRIES = 8

# The bars and the heading need some of the room, and so may a second try at fitting the packet.
_OFFERED = 0.75
_LEAST_ALLOWANCE = 50


@dataclass
class Compactor:
    """Compacts at one step. It tries cuts on drafts, and runs the policy at most once for each cut."""

    budget: Budget
    shaping: Shaping
    policy: Policy
    summariser: Summariser
    await_brief: Callable[[Conversation], Iterable[Decision]]
    """Called before messages are folded, for a separate summariser's brief."""
    _written: dict[int, Written] = field(default_factory=dict)
    _base: Conversation = field(init=False)
    """What every draft starts from. It holds what stands whichever is taken: a model's cost, claims and brief."""

    def fit(self, conversation: Conversation, idle: float) -> list[Decision]:
        """Return what makes the conversation fit. After `idle` seconds the cache may be lost in any case."""
        self._base, room = conversation, self.budget.room
        size = conversation.size_within(room)
        if size and size.within(room):
            is_worth_it = size.tokens > _COMFORTABLE * room.tokens and _has_expired(conversation, idle)
            draft = self._compacted() if is_worth_it else None
            made = draft.since(self._base) if draft else []
            is_painless = not any(isinstance(each, Warn) or _is_squeeze(each) for each in made)
            return self._taken(conversation, draft if is_painless else None, CACHE_EXPIRED)
        if not traits(self.shaping.settings).leaves_out:
            raise self.budget.error(conversation, {"history": conversation.size_from(0).tokens}, Full.advice)
        if size and (draft := _with_placeholders(conversation, room)):
            return self._taken(conversation, draft, rules.TOO_MUCH_MEDIA)
        if draft := self._compacted():
            return self._taken(conversation, draft, rules.OVER_BUDGET if draft.branch.checkpoint else "")
        raise _diagnosis(self._base, self.budget, self.shaping)

    def make_room(self, conversation: Conversation, wanted: Size) -> list[Decision]:
        """Return a compaction if our notes need more than is free."""
        if conversation.view_size.plus(wanted).within(self.budget.room):
            return []
        self._base = conversation
        return self._taken(conversation, self._compacted(), rules.OVER_BUDGET)

    def _taken(self, given: Conversation, draft: Conversation | None, reason: str) -> list[Decision]:
        if draft is None or len(draft.events) == len(self._base.events):
            return self._base.since(given)
        return [*draft.since(given), Compacted(reason)]

    def _compacted(self) -> Conversation | None:
        """Return the draft of the first cut that fits, if one does."""
        settings, budget, room = self.shaping.settings, self.budget, self.budget.room
        if not traits(settings).leaves_out:
            return None
        places = turns.cuts(self._base, self._base.branch.start)
        newest = turns.newest_turn(self._base, places)
        if _has_older_turns(self._base, newest):
            self._base = self._base.plus(self.await_brief(self._base))
        tail = settings.shares.tail
        if traits(settings).summarises:
            tail += settings.shares.evidence * _SUMMARY_TAIL
        candidates = list(_cuts_to_try(self._base, places, newest, room.tokens - budget.for_requests, tail))
        for cut in candidates:
            # Sizes are added up from pieces, and bytes follow tokens only loosely: measure, and if need be aim lower.
            aim = room.tokens
            for _ in range(_TRIES):
                draft = self._cut_at(
                    cut, newest, Room(room._replace(tokens=aim), budget.for_requests), cut == candidates[-1]
                )
                if draft is None or (size := draft.size_within(Size(2 * room.tokens + 1000))) is None:
                    break
                if size.within(room):
                    return draft
                over = max(size.tokens - room.tokens, 0)
                aim = int(min(aim - over, 0.9 * size.tokens * room.bytes / size.bytes)) - 10
        return None

    def _cut_at(self, cut: int, newest: int, limit: Room, is_last_resort: bool) -> Conversation | None:
        """Return a draft that folds the messages before `cut`, or with a cut of 0, only shortens results."""
        shaping, room = self.shaping, limit.size.tokens
        draft = _with_smallest_tail(self._base.without_notes() if cut else self._base, shaping, cut, newest, limit.size)
        spare = room - smallest_size(draft, shaping, cut, room).tokens
        if spare < 0:
            return None
        if not cut:
            return self._only_shortened(draft, room)

        checkpoint = Draft(draft, cut, shaping.settings, limit, spare)
        if checkpoint.tokens > spare or checkpoint.loses_request:
            return None
        # The user's words count for more than the assistant's turn, and their older rules for more than a long paste.
        has_large_turn = fixed_tokens(draft, shaping, cut) > _LARGE_TURN * room and cut <= newest
        if not is_last_resort and (checkpoint.loses_words or (checkpoint.is_cramped and has_large_turn)):
            return None

        fitted = draft.plus(shorten_results(draft, shaping, cut, room - checkpoint.tokens))
        return self._with_checkpoint(fitted, checkpoint, cut, newest, limit)

    def _only_shortened(self, draft: Conversation, room: int) -> Conversation:
        """Return the draft with its results shortened to fit, and without the thinking that follows an edit."""
        shortened = draft.plus(shorten_results(draft, self.shaping, 0, room))
        places = shortened.places()
        edited = (places[each.ref] for each in shortened.since(self._base) if isinstance(each, Edit))
        return shortened.plus(repair.drop_thinking(shortened, min(edited, default=len(shortened.messages))))

    def _with_checkpoint(
        self, draft: Conversation, checkpoint: Draft, cut: int, newest: int, limit: Room
    ) -> Conversation:
        """Run the policy, and finish the checkpoint in the room that the draft's tail leaves."""
        before_policy, room = self._base, limit.size.tokens
        beside_tail = room - draft.size_from(cut).tokens
        written, warnings = self._write(cut, room, checkpoint.allowance(max(beside_tail - checkpoint.tokens, 0)))
        if self._base is not before_policy:  # it recorded a cost, a warning or claims
            draft = self._base.without_notes().plus(draft.since(before_policy))
            if draft.branch.claims != before_policy.branch.claims:
                checkpoint = Draft(draft, cut, self.shaping.settings, limit, beside_tail)
        free = max(beside_tail - checkpoint.tokens, 0)
        decisions = checkpoint.finish(draft, self.shaping, newest, free, self.policy.name, written)
        folded = draft.plus([*warnings, *decisions])
        return folded.plus(repair.detach_orphans(folded, cut))

    def _write(self, cut: int, room: int, allowance: int) -> tuple[Written, list[Warn]]:
        """Return the policy's text for a cut. Whatever goes wrong in the policy, the messages can still be quoted."""
        if cut not in self._written:
            self._written[cut] = self._run_policy(cut, room, int(allowance * _OFFERED))
        if tokens.fits((written := self._written[cut]).section, max(allowance, 0)):
            return written, []
        cause = f"its text is above the {allowance:,} tokens that are free"
        return written._replace(section=""), [self._fallback(cause)]

    def _run_policy(self, cut: int, room: int, allowance: int) -> Written:
        conversation, last = self._base, self._base.branch.checkpoint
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
            self._base = self._base.plus([self._fallback(str(error) or type(error).__name__)])
            return before
        if text is None:
            return Written("", conversation.ref(cut - 1))
        is_tainted = any(conversation.authority(piece) == "untrusted" for piece in conversation.pieces(0, cut))
        return Written(text, conversation.ref(cut - 1), summaries.section(text, is_tainted))

    def _fallback(self, cause: str) -> Warn:
        return Warn(fell_back(self.policy.name) + cause[:200])

    def _ask(self, instructions: str, text: str, most: int) -> str:
        started = time.monotonic()
        reply = self.summariser.ask(instructions, text, most)
        base, seconds = self._base, round(time.monotonic() - started, 3)
        model, step = self.summariser.settings.model or base.request.model, len(base.branch.steps) + 1
        self._base = base.plus([Spend("summariser", step, model, *reply.usage, seconds)])
        if reply.fault:
            raise ValueError(f"the summariser's reply was not used: {reply.fault}")
        return reply.text

    def _believe(self, claim: Mapping[str, object], cut: int) -> str:
        try:
            update = updates.write(self._base, updates.proposal_of(claim), "summariser", cut)
        except Refused as refusal:
            return beliefs.not_recorded(str(refusal))
        self._base = self._base.plus([update])
        return beliefs.told(update.revisions[0].claim, update.revisions[0].reason)


def _with_smallest_tail(draft: Conversation, shaping: Shaping, cut: int, newest: int, room: Size) -> Conversation:
    """Return a draft whose messages from `cut` on are shaped, and hold only as many pictures as fit."""
    if cut:
        draft = draft.plus(replace_repeats(draft, shaping, 0, cut))
    draft = draft.plus(shaping.cap_results(draft, cut, room.tokens))
    if cut:
        draft = draft.plus(repair.drop_thinking(draft, cut))
    tight = Size(int(room.tokens * 0.9), int(room.bytes * 0.9), room.pictures)
    for piece, edits in placeholders(draft, cut, len(draft.messages)):
        if smallest_size(draft, shaping, cut, room.tokens).within(tight):
            break
        unseen = Warn(f"the {piece.part.media} {draft.label(piece)} does not fit and was not sent")
        draft = draft.plus([*edits, unseen] if piece.place >= newest else edits)
    return draft


def _with_placeholders(conversation: Conversation, room: Size) -> Conversation | None:
    """Return a draft that fits by leaving out old pictures alone. Those that the model has yet to see stay."""
    draft, start = conversation, conversation.branch.start
    unseen = turns.newest_turn(conversation, turns.cuts(conversation, start))
    target = Size(room.tokens, int(room.bytes * _MEDIA_KEPT), int(room.pictures * _MEDIA_KEPT))
    for piece, edits in placeholders(conversation, start, unseen):
        draft = draft.plus([*edits, *repair.drop_thinking(draft, piece.place)])
        if draft.size_from(start).within(target):
            break
    size = draft.size_within(room)
    return draft if size and size.within(room) else None


def _is_squeeze(decision: Decision) -> bool:
    return isinstance(decision, Edit) and rules.is_to_fit_budget(decision.rule)


def _has_expired(conversation: Conversation, idle: float) -> bool:
    lifetime = conversation.request.cache_seconds
    return lifetime is not None and idle > lifetime


def _has_older_turns(conversation: Conversation, newest: int) -> bool:
    return bool(conversation.branch.checkpoint) or any(
        each.role == "assistant" for each in conversation.messages[:newest]
    )


def _cuts_to_try(conversation: Conversation, places: list[int], newest: int, room: int, tail: float) -> Iterator[int]:
    """Yield the places to cut at, from the one that keeps the most to the one that keeps nothing."""
    messages = conversation.messages
    end = turns.end_of_input(conversation)
    share = room * tail
    if not _has_older_turns(conversation, newest):
        yield 0  # there is nothing to fold yet, and shortening the first results may do
    brief = conversation.branch.brief
    unseen = max((place for place in places if place <= brief.length), default=newest) if brief else newest
    kept = 0
    stop = len(messages)
    first = newest
    for place in reversed([place for place in places if conversation.branch.start < place <= newest]):
        kept += conversation.meter.messages(map(conversation.shown, range(place, stop))).tokens
        if kept > (max(share, room * _UNSEEN_BY_A_BRIEF) if place >= unseen and brief else share):
            break
        stop = first = place
    later = [place for place in places if newest < place < end]
    later = later[:1] + later[-2:]  # the first keeps a request of many messages together
    yield from (cut for cut in dict.fromkeys([first, newest, *later, max(end, conversation.branch.start)]) if cut)


def _diagnosis(conversation: Conversation, budget: Budget, shaping: Shaping) -> BudgetError:
    start = conversation.branch.start
    parts = {}
    for piece in conversation.pieces(turns.newest_turn(conversation, turns.cuts(conversation, start))):
        if piece.part.kind == "result" and not shaping.may_shorten(conversation, piece):
            parts[f"result {conversation.label(piece)}, set never to be shortened,"] = conversation.meter.part(
                piece.part
            )
    end = max(turns.end_of_input(conversation), start)
    parts["closing assistant message"] = conversation.size_from(end).tokens
    parts["smallest checkpoint"] = Draft(conversation, end, shaping.settings, Room(Size()), 0).tokens
    advice = f"Raise the budget, or max_bytes ({budget.limit.bytes:,}) if you have lowered that."
    requested = size_of_requests(conversation, 1)
    if not conversation.can_recall or requested.pictures:
        parts["the user's request with its attachments"] = requested.tokens
        advice += " A request is cut only where the model can recall it: in its text, with tools and own_tools."
    return budget.error(conversation, parts, advice)


def readable(conversation: Conversation, shaping: Shaping, room: int, start: int, stop: int) -> list[Folded]:
    """Return the messages between two places for a summariser to read, with large results as they were shaped."""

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
