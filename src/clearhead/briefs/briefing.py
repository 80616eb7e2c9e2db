"""One context's briefs: what its steps ask for, and who writes it."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from concurrent.futures import Future
from dataclasses import dataclass

from msgspec.structs import replace

from clearhead.briefs import due, mailbox
from clearhead.briefs.assignment import Assignment
from clearhead.conversation import Conversation, Decision
from clearhead.journal.events import Event, Sent, Spend
from clearhead.journal.store import Store
from clearhead.policies.summariser import Summariser
from clearhead.shaping import Shaping
from clearhead.waiting import outcome, started


@dataclass
class Briefing:
    store: Store
    shaping: Shaping
    summariser: Summariser
    clock: Callable[[], float]
    tenant: str
    is_on: bool
    _writing: tuple[str, Future[list[Event]]] | None = None
    """The key of the step whose brief the summariser was last set to write here, and its result."""

    def take_in(self, conversation: Conversation, name: str) -> Iterable[Decision]:
        """Return the briefs that have been delivered for this branch, with their claims and costs."""
        return mailbox.take_in(conversation, mailbox.waiting(self.store, name, conversation.branch))

    def asking(self, conversation: Conversation, sent: Sent, key: str, is_fork: bool) -> Sent:
        """The packet's event, with what it says of briefs.

        A fork asks for none: a client that rewrites its history at every step would pay for many, and use none.
        """
        spends = (each for each in conversation.events if isinstance(each, Spend) and each.purpose == "summariser")
        if not self.is_on or is_fork:
            return sent
        asks = key if due.is_due(conversation, sent, self.shaping.settings) else ""
        return replace(sent, asks=asks, brief_tokens=sum(sum(each.usage) for each in spends))

    def assignment(self, conversation: Conversation) -> Assignment:
        """For the step that the conversation has just taken."""
        step, sent = conversation.branch.tip, conversation.branch.sent
        assert step and sent
        return self._assignment(conversation, sent.room, step.conversation, step.key, step.number)

    def start_summariser(self, assignment: Assignment) -> None:
        def write() -> list[Event]:
            return assignment.finish(assignment.from_the_summariser) if assignment.claim() else []

        if not (self._writing and self._writing[0] == assignment.key):
            self._writing = assignment.key, started(write)

    def await_summariser(self, conversation: Conversation, room: int, name: str, key: str) -> Iterable[Decision]:
        """Wait for a separate summariser's brief. If no step has asked for one, as after a large result, ask now."""
        branch = conversation.branch
        if not (self.is_on and self.summariser.window):
            return []
        if not branch.asked:
            assignment = self._assignment(conversation, room, name, key, len(branch.steps) + 1)
            if assignment.is_hopeless():
                return []
            events = assignment.events(assignment.from_the_summariser)
            if branch.tip:
                assignment.note_outcome(events, branch.tip.key)
            return mailbox.take_in(conversation, events)
        if self._writing and self._writing[0] == branch.asked and branch.asked in branch.awaited:
            outcome(self._writing[1])
            return self.take_in(conversation, name)
        return []

    def _assignment(self, conversation: Conversation, room: int, name: str, key: str, number: int) -> Assignment:
        shared = self.shaping, self.summariser, self.store, self.clock
        return Assignment(conversation, room, *shared, name, key, number, self.tenant)
