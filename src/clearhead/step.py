"""Decide one step: the stages from a request to its logged packet."""

from __future__ import annotations

from dataclasses import dataclass

from clearhead.admit import arrivals, authority, between, validity
from clearhead.admit.results import Shaping
from clearhead.compose import appendix, compaction, log
from clearhead.compose import budget as budgets
from clearhead.compose.appendix import Addition
from clearhead.compose.budget import Budget
from clearhead.compose.view import view
from clearhead.conversation import Conversation
from clearhead.journal import asides
from clearhead.journal.journal import Journal
from clearhead.own_tools import declared
from clearhead.settings import Settings
from clearhead.wire.meter import Size
from clearhead.wire.request import Request


@dataclass(frozen=True)
class Stages:
    """What stays the same from step to step."""

    settings: Settings
    settings_digest: str
    journal: Journal
    shaping: Shaping
    alone: bool
    """Whether no other conversation can share this one's steps."""

    def step(self, request: Request, name: str, frame: str, now: float) -> Conversation | None:
        """None if another process has decided this step first."""
        branch = self.journal.continued(name, request.chain, frame)
        left = self.journal.left_behind(name, branch)
        last, known, before = (left or branch).tip, len(branch.arrivals), branch.envelope
        waiting = asides.read(self.journal.store, name, [branch.tip, *([last] if left and self.alone else [])])
        conversation = Conversation(request, branch, [], now)

        arrivals.number(conversation, left)
        between.take_in(conversation, known, left, waiting, self.alone)
        authority.label(conversation, known, self.settings)
        conversation.own_tools = declared(conversation, self.settings)
        log.envelope(conversation, self.settings_digest, self.settings.user_results)
        unsigned = arrivals.inherit(conversation, known, left)
        budget, reason = budgets.plan(conversation, self.settings), ""
        if not request.is_server_held:
            budgets.check_control(conversation, budget, self.settings)
            self.shaping.admit(conversation, known, budget.room.tokens)
            validity.restore(conversation, known, unsigned, before, left)
            reason = compaction.fit(conversation, budget, self.shaping, idle=now - last.time if last else 0)
            reason = self._append(conversation, known, budget, reason)
        log.packet(conversation, budget, reason)

        blobs = log.blobs(conversation, known, before)
        committed = self.journal.commit(name, request.chain, frame, now, branch, conversation.events, blobs)
        return conversation if committed else None

    def _append(self, conversation: Conversation, known: int, budget: Budget, reason: str) -> str:
        """Add our notes, most needed first. If they find no room, that is a reason to compact."""
        additions = self._additions(conversation, known, budget) if appendix.holder(conversation, known) else []
        if not additions:
            return reason
        if not reason and not _fit(conversation, additions, budget):
            reason = compaction.make_room(conversation, budget, self.shaping)
            additions = self._additions(conversation, known, budget) if reason else additions
        for addition in additions:
            if (piece := appendix.holder(conversation, known)) and _fit(conversation, [addition], budget):
                appendix.append(conversation, piece, addition)
            else:
                conversation.warnings.append(f"our {addition.kind} note did not fit: raise the budget")
        return reason

    def _additions(self, conversation: Conversation, known: int, budget: Budget) -> list[Addition]:
        return []


def _fit(conversation: Conversation, additions: list[Addition], budget: Budget) -> bool:
    total: Size = conversation.meter.messages(view(conversation))
    for addition in additions:
        total = total.plus(appendix.size(conversation, addition))
    return total.within(budget.room)
