"""Decide one step: the stages from a request to its logged packet."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from clearhead import appendix, compaction, guard, intake, repair, toolset
from clearhead import budget as budgets
from clearhead.appendix import Addition
from clearhead.beliefs import telling, writing
from clearhead.briefs.briefing import Briefing
from clearhead.budget import Budget
from clearhead.compaction import Folding
from clearhead.conversation import Conversation
from clearhead.journal.events import Spend
from clearhead.journal.journal import CHILD, Journal, Start, key_of
from clearhead.notes import Unasked
from clearhead.own_tools import declared
from clearhead.packet import log_envelope, measure, new_blobs
from clearhead.policies.fold import Policy
from clearhead.prompts import beliefs
from clearhead.retrieval.library import Library
from clearhead.settings import Settings
from clearhead.shaping import Shaping, replace_repeats
from clearhead.view import view_size
from clearhead.wire.plain import Json
from clearhead.wire.request import Request


class _Control(NamedTuple):
    """A control layer with room for all the caller's tools, and all that it follows from."""

    grounds: tuple[object, ...]
    own_tools: list[Json]
    budget: Budget


@dataclass
class Stages:
    """What stays the same from step to step."""

    settings: Settings
    settings_digest: str
    journal: Journal
    shaping: Shaping
    library: Library
    policy: Policy
    briefing: Briefing
    alone: bool
    """Whether no other conversation can share this one's steps."""
    _settled: _Control | None = None

    def step(self, request: Request, start: Start, now: float) -> Conversation | None:
        """None if another process has decided this step first, or has set something aside for it meanwhile."""
        name, branch, left = start.conversation, start.branch, start.abandoned_branch
        last, known, before = (left or branch).tip, len(branch.arrivals), branch.envelope
        earlier = guard.earlier.newest(self.journal, name, branch, left) if self.alone else None
        if start.counted:
            spends = [each for aside in start.waiting for each in aside.events if isinstance(each, Spend)]
            earlier = guard.earlier.Earlier(start.counted, spends)
        conversation = Conversation(request, branch, [], now)

        intake.number(conversation, left)
        intake.take_in(conversation, known, left, start.waiting, self.alone)
        taken, key = len(conversation.events), key_of(name, request.chain, start.frame)
        self.briefing.take_in(conversation, name)
        intake.label(conversation, known, self.settings, is_child=CHILD in name)
        writing.replay_calls(conversation, known)
        budget, retooled = self._control(conversation, known)
        unsigned, reason = intake.inherit(conversation, known, left), ""
        if not request.is_server_held:
            budgets.check_control(conversation, budget, self.settings)
            budget = budgets.widened(conversation, budget, self.settings)
            replace_repeats(conversation, self.shaping, 0 if left else known, conversation.branch.start)
            self.shaping.admit(conversation, known, budget.room.tokens)
            repair.restore(conversation, known, unsigned, before, left)
            await_brief = partial(self.briefing.await_summariser, conversation, budget.room.tokens, name, key)
            folding = Folding(conversation, self.policy, self.briefing.summariser, self.shaping, await_brief)
            reason = compaction.fit(conversation, budget, folding, idle=now - last.time if last else 0)
            reason = self._append(conversation, known, budget, folding, reason)
            budget = toolset.renew(conversation, self.settings, budget, left)
        sent = measure(conversation, budget, reason or retooled)
        earlier = earlier and earlier.plus(conversation.events[taken:])
        is_own = self.alone or start.is_past_opening
        sent = guard.verdict(conversation, sent, self.settings.limits, earlier, is_own)
        conversation.record(self.briefing.asking(conversation, sent, key, is_fork=left is not None))

        blobs = new_blobs(conversation, known, before)
        committed = self.journal.commit(start, request.chain, now, conversation.events, blobs)
        return conversation if committed else None

    def _control(self, conversation: Conversation, known: int) -> tuple[Budget, str]:
        """Settle the tools and the budget. Also returns why an earlier list of tools changed, if it did."""
        if self._settled and self._settled.grounds == _grounds(conversation):
            conversation.own_tools = self._settled.own_tools
            return self._settled.budget, ""
        conversation.own_tools = declared(conversation, self.settings, self.library.names)
        retooled = toolset.settle(conversation, self.settings, self.settings_digest, known)
        log_envelope(conversation, self.settings, self.settings_digest)
        budget = budgets.plan(conversation, self.settings)
        # Where the tools are crowded, the choice among them depends on the messages too.
        if not (conversation.branch.held_back or budgets.is_crowded(conversation, self.settings, conversation.meter)):
            self._settled = _Control(_grounds(conversation), conversation.own_tools, budget)
        return budget, retooled

    def _append(self, conversation: Conversation, known: int, budget: Budget, folding: Folding, reason: str) -> str:
        """Add our notes, most needed first. If they find no room, that is a reason to compact."""
        if not appendix.holder(conversation, known):
            return reason
        unasked = Unasked(conversation, known, self.library, self.settings)
        additions = self._additions(conversation, budget, unasked)
        if additions and not reason and not _fit(conversation, additions, budget):
            reason = compaction.make_room(conversation, budget, folding)
            additions = self._additions(conversation, budget, unasked) if reason else additions
        for addition in additions:
            if (piece := appendix.holder(conversation, known)) and _fit(conversation, [addition], budget):
                appendix.append(conversation, piece, addition)
            else:
                conversation.warnings.append(f"our {addition.kind} note did not fit: raise the budget")
        unasked.log()
        return reason

    def _additions(self, conversation: Conversation, budget: Budget, unasked: Unasked) -> list[Addition]:
        return [*guard.notes(conversation), *self._state_changes(conversation, budget), *unasked.additions(budget)]

    def _state_changes(self, conversation: Conversation, budget: Budget) -> Iterator[Addition]:
        if untold := [conversation.branch.claims[each] for each in dict.fromkeys(conversation.branch.untold)]:
            share = conversation.meter.unscale(budget.room.tokens * self.settings.shares.state)
            told = telling.tell(conversation, untold, beliefs.CHANGED, share // 2, share)
            conversation.warnings += told.warnings
            yield Addition("state", told.text, told.refs)


def _grounds(conversation: Conversation) -> tuple[object, ...]:
    request, branch = conversation.request, conversation.branch
    return request.fields, request.is_server_held, branch.envelope, branch.held_back, conversation.meter.margin


def _fit(conversation: Conversation, additions: list[Addition], budget: Budget) -> bool:
    total = view_size(conversation)
    for addition in additions:
        total = total.plus(appendix.size(conversation, addition))
    return total.within(budget.room)
