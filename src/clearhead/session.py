"""A conversation between two steps: as last prepared, with all that has been set aside since."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterator

from clearhead.beliefs.memory import Memory, retract
from clearhead.conversation import Conversation
from clearhead.errors import SettingsError
from clearhead.journal import asides
from clearhead.journal.asides import PendingEvents
from clearhead.journal.branch import Branch
from clearhead.journal.claims import Update
from clearhead.journal.journal import Journal
from clearhead.journal.store import Records
from clearhead.wire.request import empty_request


class Session:
    """One context's conversation between two steps."""

    def __init__(
        self,
        journal: Journal,
        name: str | None,
        owns_steps: bool,
        clock: Callable[[], float],
        memory: Memory | None,
        owner: Records,
    ) -> None:
        """Begin with no step. `name` is None where the messages tell the conversation; `owner` names its namespace."""
        self.lock = threading.RLock()
        self.memory = memory
        self.owner = owner
        self.journal = journal
        self._name = name
        self.owns_steps = owns_steps
        self.clock = clock
        self.store = journal.store
        self.last: Conversation | None = None
        self.has_acted = False
        """Whether a call has been allowed since the last step. It may have changed what the next one finds."""
        self._unshared: list[PendingEvents] = []
        """Where there is no name yet, or others may share the step: what this context itself has set aside."""

    @property
    def name(self) -> str:
        tip = self.last.branch.tip if self.last else None
        return self._name or (tip.conversation if tip else "")

    def begin(self, name: str) -> None:
        """Store what was written before the first step, now that the conversation has a name."""
        if self.last is None:
            for aside in self._unshared:
                asides.write(self.store, name, None, aside, self.clock(), self.owner)
        self._unshared = []
        self.has_acted = False

    def end(self, conversation: Conversation) -> None:
        """Remember the conversation of the step that was just taken."""
        self.last = conversation

    def prepared(self, newest: bool = False) -> Conversation | None:
        """Return the conversation as last prepared here, or with a name and `newest` or after a restart, anywhere."""
        if self._name and (newest or self.last is None):
            step = self.store.newest(self._name)
            if step is None or self.last is None or step != self.last.branch.tip:
                return Conversation.restore(self.journal, step) if step else None
        return self.last

    @contextlib.contextmanager
    def now(self, newest: bool = False) -> Iterator[Conversation]:
        """Hold the lock, and give the conversation with all that has been set aside since its last step."""
        with self.lock:
            last = self.prepared(newest) or Conversation(empty_request(), Branch(), [], 0)
            waiting = asides.read(self.store, self.name, [last.branch.tip]) if self._is_stored else self._unshared
            branch = last.branch.plus([event for aside in waiting for event in aside.events])
            yield Conversation(last.request, branch, last.own_tools, self.clock(), last.cache)

    def set_aside(
        self, conversation: Conversation, aside: PendingEvents, newest: bool = False, also: Records = ()
    ) -> None:
        """Store events for the next step. Call it within `now`, with the conversation that it gave."""
        if not (aside.events or also):
            return
        write = asides.write_last if newest and self._name else asides.write_beside
        also = also if aside.reply else self.owner
        if self.name and not write(self.store, self.name, conversation.branch.tip, aside, conversation.now, also):
            # The conversation was forgotten meanwhile, and a memory that was just made in it must go too.
            updates = (event for event in aside.events if isinstance(event, Update))
            retract(self.memory, {each.claim.id for update in updates for each in update.revisions}, self.name)
        if not self._is_stored:
            self._unshared.append(aside)

    @property
    def _is_stored(self) -> bool:
        return self.owns_steps and bool(self.name)

    @contextlib.contextmanager
    def for_program(self, writes: bool) -> Iterator[tuple[Conversation, str, Callable[[Update], None]]]:
        """Give `context.beliefs` the conversation, its name, and a function that stores an update."""
        if writes and not self.owns_steps:
            raise SettingsError(
                "give this Context an id before you write beliefs: in a shared store, conversations without one that"
                " open with the same message share their first step"
            )
        with self.now(newest=True) as conversation:
            yield (
                conversation,
                self.name,
                lambda update: self.set_aside(conversation, PendingEvents((update,)), newest=True),
            )
