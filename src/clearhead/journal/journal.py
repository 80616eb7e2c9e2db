"""Find where a request's history stands in a store, and write its step there."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any
from urllib.parse import unquote

from clearhead.errors import SettingsError, StoreError
from clearhead.journal.branch import Branch
from clearhead.journal.database import IN_MEMORY
from clearhead.journal.events import Event, Step
from clearhead.journal.memory import MemoryStore
from clearhead.journal.sqlite import SqliteStore
from clearhead.journal.store import Store, Taken
from clearhead.wire.plain import digest

CHILD = "/sub-"
"""A subagent's conversation is named after its parent's, with this between."""
OBSERVED = "-observed"
"""Ends the tenant under which `serve --observe` journals."""
_POSTGRES = ("postgresql://", "postgres://")
# As a file's name, one of these would put a password on the disk and in errors.
_MEANT_FOR_A_SERVER = re.compile(r"://|^postgres(?:ql)?:|(?:^|\s)(?:dbname|password)=")


def open_store(location: str | None) -> Store:
    if location and location.startswith(_POSTGRES):
        try:
            from clearhead.journal.postgres.store import PostgresStore
        except ImportError as error:
            raise SettingsError(
                f'this store needs the extra postgres ({error}): in a clone of Clearhead, pip install ".[postgres]"'
            ) from None
        return PostgresStore(location, without_password(location))
    if location and _MEANT_FOR_A_SERVER.search(location):
        raise SettingsError("bad setting store: expected the path of a SQLite file, or a postgresql:// URL")
    return SqliteStore(location) if location and location != IN_MEMORY else MemoryStore()


def without_password(location: str) -> str:
    """A location that `open_store` accepts, as it may be shown."""
    if not location.startswith(_POSTGRES):
        return location
    address, _, query = location.partition("?")
    kept = [pair for pair in query.split("&") if unquote(pair.partition("=")[0]) in ("host", "port", "dbname", "user")]
    return re.sub(r"^(\w+://[^:@]*):[^@]*@", r"\1@", address) + "?" * bool(kept) + "&".join(kept)


class Journal:
    """The store decides everything. The last branch is kept only to save reading it again."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self._known = Branch()

    def retried(self, conversation: str, chain: Sequence[str], frame: str) -> Branch | None:
        """The branch that ends in this very request, if it came before."""
        step = self.store.step(_key(conversation, chain, frame))
        return self.branch(step) if step else None

    def continued(self, conversation: str, chain: Sequence[str], frame: str) -> Branch:
        """The longest branch that this history extends."""
        tip, first = self._known.tip, 0
        if tip and tip.conversation == conversation and 0 < tip.length < len(chain):
            first = tip.length - 1 if chain[tip.length - 1] == tip.head else 0
        step = self.store.deepest(conversation, chain[first:-1], frame)
        if step is None and first:  # the known branch has been forgotten, and may have been begun again
            step = self.store.deepest(conversation, chain[:first], frame)
        return self.branch(step) if step else Branch()

    def left_behind(self, conversation: str, branch: Branch) -> Branch | None:
        """Where the conversation last went from this branch, if it has gone on from there before."""
        leaf = None
        parent = branch.tip.key if branch.tip else ""
        while child := self.store.newest_child(conversation, parent):
            leaf, parent = child, child.key
        return self.branch(leaf) if leaf else None

    def branch(self, step: Step) -> Branch:
        """A copy that the caller may add to. Whole steps are compared, since a forgotten one's key may come again."""
        tip = self._known.tip
        if tip == step:
            return self._known.extended()
        if tip and tip.conversation == step.conversation and step.number > tip.number:
            steps = self.store.lineage(step, after=tip.number - 1)
            if steps and steps[0][0] == tip:
                return self._checked(self._known.extended(steps[1:]), step)
        return self._checked(Branch().extended(self.store.lineage(step)), step)

    def _checked(self, branch: Branch, step: Step) -> Branch:
        """A step that is gone itself has just been forgotten, which is no damage."""
        is_whole = branch.envelope and (len(branch.steps), len(branch.arrivals)) == (step.number, step.length)
        if not is_whole and self.store.step(step.key):
            raise StoreError(
                f"the store is damaged in {step.conversation}: records up to step {step.number} are missing;"
                " restore a backup, or forget the conversation"
            )
        return branch

    def commit(
        self,
        conversation: str,
        chain: Sequence[str],
        frame: str,
        now: float,
        branch: Branch,
        events: Sequence[Event],
        blobs: Mapping[str, Any],
        taken: Taken | None,
    ) -> bool:
        """Append a step to a branch that has taken its events. False if someone else has written first."""
        parent, number = (branch.tip.key, branch.tip.number + 1) if branch.tip else ("", 1)
        head = chain[-1] if chain else ""
        step = Step(_key(conversation, chain, frame), conversation, parent, number, len(chain), head, frame, now)
        if not self.store.append(step, events, blobs, taken):
            return False
        branch.steps.append(step)
        self._known = branch
        return True


def _key(conversation: str, chain: Sequence[str], frame: str) -> str:
    return digest([conversation, chain[-1:], frame])
