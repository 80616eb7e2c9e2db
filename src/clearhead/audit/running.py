"""Audit a conversation while it runs, from the steps that a context holds, without reading the store."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from clearhead.audit.auditor import Auditor, Position
from clearhead.audit.figures import Totals
from clearhead.audit.origin import Origin
from clearhead.conversation import Conversation
from clearhead.journal.caching import caching_of
from clearhead.journal.events import Spend

# A step's reply comes with the next, and its brief within a few more. Older steps no longer change.
_OPEN_STEPS = 64


class RunningAudit:
    """Tells what each step adds to the bill and to the signs of harm. It does not measure the risk, which is slow."""

    def __init__(self, origin: Origin) -> None:
        self._auditor = Auditor(origin, needs=None)
        self._waiting: Conversation | None = None
        self._told: dict[str, tuple[object, Totals]] = {}
        """For each open step, what was known of it when it was last told, and its totals then."""

    def note(self, conversation: Conversation) -> None:
        """Keep a step that has just been prepared. The work on it waits, so that its packet is not held up."""
        self._take_waiting()
        self._waiting = conversation

    def news(self, reported: Sequence[Spend] = ()) -> Totals:
        """Return what has been added since the last call, given the usage that was reported for the last step."""
        self._take_waiting()
        steps = self._auditor.steps
        news = Totals()
        if last := self._auditor.last.figures:
            last.reported += reported
        for key, each in steps.items():
            known = each.is_answered, len(each.reported), len(each.signs), len(each.summaries)
            before, told = self._told.get(key) or (None, Totals())
            if known != before:
                self._told[key] = known, (totals := each.totals())
                news.add(totals)
                news.add(told, times=-1)
        for key in list(steps)[:-_OPEN_STEPS]:
            del steps[key], self._told[key]
        return news

    def _take_waiting(self) -> None:
        conversation, self._waiting = self._waiting, None
        if conversation is None:
            return
        self._drop_all_but(conversation)
        auditor = self._auditor
        parent = auditor.last
        last = parent.figures and parent.figures.step
        if not conversation.events:  # a retry, which the journal counts once too
            auditor.last = parent if last == conversation.branch.tip else self._position(conversation)
            return
        if last != conversation.previous.tip:
            parent = self._position(conversation) if conversation.previous.tip else Position()
        auditor.take(parent, conversation, conversation.events, caching_of(conversation.request))

    def _drop_all_but(self, conversation: Conversation) -> None:
        """Start afresh if the steps so far are another conversation's. The relay lends one context to many in turn."""
        last, tip = self._auditor.last.figures, conversation.branch.tip
        if last and tip and last.step.conversation != tip.conversation:
            self._auditor = Auditor(self._auditor.origin, needs=None)
            self._told = {}

    def _position(self, conversation: Conversation) -> Position:
        """Return the position before the conversation's new messages, after a fork or a step in another process."""
        request, branch = conversation.request, conversation.previous
        assert branch.tip
        marked = [place for place in request.marked if place < conversation.first_new]
        earlier = replace(request, messages=request.messages[: conversation.first_new], marked=marked)
        scratch = Auditor(self._auditor.origin, needs=None)
        at_parent = Conversation(earlier, branch, conversation.own_tools, branch.tip.time)
        figures = scratch.take(Position(), at_parent, [], caching_of(request))
        if branch.tip.key not in self._auditor.steps:  # its bill has been told by whoever took it
            figures.is_answered, self._auditor.steps[branch.tip.key] = True, figures
            self._told[branch.tip.key] = None, figures.totals()
        return scratch.last._replace(figures=self._auditor.steps[branch.tip.key])
