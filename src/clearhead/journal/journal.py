"""Find where a request's history stands in a store, and write its step there."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

from clearhead.errors import SettingsError, StoreError
from clearhead.journal import asides
from clearhead.journal.asides import PendingEvents
from clearhead.journal.branch import Branch
from clearhead.journal.events import Envelope, Event, Step
from clearhead.journal.memory import MemoryStore
from clearhead.journal.sqlite import SqliteStore
from clearhead.journal.sqlite_database import IN_MEMORY
from clearhead.journal.store import Records, Store, TakenAsides
from clearhead.wire.plain import digest

CHILD = "/sub-"
"""A subagent's conversation is named after its parent's, with this between."""
OBSERVED = "-observed"
"""Ends the tenant under which `serve --observe` journals."""
_BY_OPENING = re.compile(r"(?:[^:]*:)?c-[0-9a-f]{12}")
_POSTGRES = ("postgresql://", "postgres://")
# As a file's name, one of these would put a password on the disk and in errors.
_MEANT_FOR_A_SERVER = re.compile(r"://|^postgres(?:ql)?:|(?:^|\s)(?:dbname|password)=")


def open_store(location: str | None, patience: float | None = None) -> Store:
    """Open the store at a file's path or a PostgreSQL URL, or one in memory if there is no location.

    `patience` is the seconds that a SQLite store waits for a lock, where the default is too long.
    """
    if location and is_on_a_server(location):
        try:
            from clearhead.journal.postgres import PostgresStore
        except ImportError as error:
            raise SettingsError(
                f'this store needs the extra postgres ({error}): in a clone of Clearhead, pip install ".[postgres]"'
            ) from None
        return PostgresStore(location, without_password(location))
    if location and _MEANT_FOR_A_SERVER.search(location):
        raise SettingsError("bad setting store: expected the path of a SQLite file, or a postgresql:// URL")
    return SqliteStore(location, patience) if location and location != IN_MEMORY else MemoryStore()


def open_existing(location: str | None) -> Store:
    """Open a store that must exist already, so that a removal does not answer a misspelt path with an empty one."""
    if not location:
        raise SettingsError("name the store: without one, each Context and wrapper has a journal of its own")
    if not (_MEANT_FOR_A_SERVER.search(location) or Path(location).expanduser().exists()):
        raise StoreError(f"there is no store at {location}")
    return open_store(location)


def is_on_a_server(location: str) -> bool:
    return location.startswith(_POSTGRES)


def without_password(location: str) -> str:
    """Return a store's location in a form that may be shown."""
    if not is_on_a_server(location):
        return location
    address, _, query = location.partition("?")
    kept = [pair for pair in query.split("&") if unquote(pair.partition("=")[0]) in ("host", "port", "dbname", "user")]
    address = re.sub(r"^(\w+://[^:@]*):[^@]*@", r"\1@", address)
    return f"{address}?{'&'.join(kept)}" if kept else address


def name_by_opening(first_link: Sequence[str], namespace: str | None) -> str:
    """Return the name of a conversation that has no id, made from the hash of its first message."""
    return f"c-{digest([first_link, namespace])[:12]}"


def is_by_opening(name: str) -> bool:
    """Whether a name was made by `name_by_opening`, so that several conversations may share it."""
    return bool(_BY_OPENING.fullmatch(name))


def parent_anchor(name: str) -> str:
    """Return the anchor of the subagents that a harness started from this conversation, and gave names of their own."""
    return f"subagent of {digest(name)}"


def owner_anchor(namespace: str) -> str:
    """Return the anchor that marks each conversation which has used a namespace, given with its tenant's prefix."""
    return f"namespace:{namespace}"


class Forgotten(StoreError):
    """The conversation was forgotten during a request, which must not write it again."""


class Frame(NamedTuple):
    """Hashes of everything besides the history that decides a step's packet."""

    whole: str
    """Of every other field of the request, and of the settings. With the history, it makes the step's key."""
    sources: str
    """Of where passages come from. Empty if a source may give each user different ones."""
    prompt: str
    """Of the fields that may describe the user, such as the system prompt and the tools."""
    model: str

    @property
    def stored(self) -> str:
        return f"{self.sources}/{self.prompt}/{self.model}"

    def has_sources_of(self, step: Step) -> bool:
        return bool(self.sources) and step.frame.startswith(f"{self.sources}/")

    def has_prompt_of(self, step: Step) -> bool:
        return f"/{self.prompt}/" in step.frame


class Start(NamedTuple):
    """The stored state that a new step builds on, and what must be written with it."""

    conversation: str
    frame: Frame
    branch: Branch
    abandoned_branch: Branch | None
    """The branch that the caller has left by an edit or a retry."""
    waiting: list[PendingEvents]
    counted: Branch | None = None
    """Where the run's totals stand, if that is known to be on another branch."""
    is_past_opening: bool = False
    """Whether that branch is too long for its clock to have been started by another conversation."""
    taken: TakenAsides | None = None
    also: Records = ()
    """Asides to write with the step."""
    owner: Records = ()
    """And those to write if it is the first under its settings."""

    def idle(self, now: float) -> float:
        """Return the seconds since the conversation's last step."""
        last = (self.abandoned_branch or self.branch).tip
        return now - last.time if last else 0


class Journal:
    """Reads a conversation's branches from a store, and appends steps to it.

    The store is the only truth. The last branch is cached just to save reading it again.
    """

    def __init__(self, store: Store) -> None:
        self.store = store
        self.requires = ""
        """The key of a step. If it is set and the store has lost that step, `commit` raises `Forgotten`."""
        self._cached = Branch()

    def retried(self, conversation: str, chain: Sequence[str], frame: Frame) -> Branch | Frame:
        """Return the branch that ends in this very request if it came before, or else the frame for a new step.

        The next step goes on from a request's newest packet, so an older one under other settings is not sent again.
        """
        if (step := self.store.step(key_of(conversation, chain, frame))) is None:
            return frame
        branch, newest = self.branch(step), self.store.deepest(conversation, [step.head], step.frame)
        if branch.tip is None or branch.envelope is None:
            return frame
        later = self.branch(newest) if newest and newest != step else branch
        if later.envelope == branch.envelope:
            return later
        if later.tip and later.envelope and later.envelope.fields == branch.envelope.fields:
            return frame._replace(whole=digest([frame.whole, later.tip.key]))
        return branch

    def start(self, conversation: str, chain: Sequence[str], frame: Frame) -> Start:
        """Return what a new step builds on, in a conversation whose steps no other can share."""
        branch = self.continued(conversation, chain, frame)
        abandoned_branch = self.abandoned_after(conversation, branch)
        after = [branch.tip, *([abandoned_branch.tip] if abandoned_branch else [])]
        waiting = asides.read(self.store, conversation, after)
        return Start(
            conversation,
            frame,
            branch,
            abandoned_branch,
            waiting,
            taken=TakenAsides([*map(asides.anchor, after)], len(waiting)),
        )

    def reach(self, conversation: str, chain: Sequence[str], frame: Frame) -> int:
        """How many of a history's messages a step is known to hold. A later step may hold more."""
        if first := self._cached_length(conversation, chain):
            return first
        step = self.store.deepest(conversation, chain, frame.stored)
        return step.length if step else 0

    def continued(self, conversation: str, chain: Sequence[str], frame: Frame) -> Branch:
        """The longest branch that this history extends."""
        first = max(self._cached_length(conversation, chain[:-1]) - 1, 0)
        step = self.store.deepest(conversation, chain[first:-1], frame.stored)
        if step is None and first:  # the known branch has been forgotten, and may have been begun again
            step = self.store.deepest(conversation, chain[:first], frame.stored)
        return self.branch(step) if step else Branch()

    def _cached_length(self, conversation: str, chain: Sequence[str]) -> int:
        tip = self._cached.tip
        is_extended = tip and tip.conversation == conversation and tip.head in chain[tip.length - 1 : tip.length]
        return tip.length if tip and is_extended else 0

    def abandoned_after(self, conversation: str, branch: Branch) -> Branch | None:
        """Return the newest branch that went on from this one, if any did. A new step here abandons it."""
        leaf = None
        parent = branch.tip.key if branch.tip else ""
        while child := self.store.newest_child(conversation, parent):
            leaf, parent = child, child.key
        return self.branch(leaf) if leaf else None

    def branch(self, step: Step) -> Branch:
        """Return the branch that ends in a step. Whole steps are compared: a forgotten one's key may come again."""
        tip = self._cached.tip
        if tip == step:
            return self._cached
        if tip and tip.conversation == step.conversation and step.number > tip.number:
            steps = self.store.lineage(step, after=tip.number - 1)
            if steps and steps[0][0] == tip:
                return self._checked(self._cached.extended(steps[1:]), step)
        return self._checked(Branch().extended(self.store.lineage(step)), step)

    def _checked(self, branch: Branch, step: Step) -> Branch:
        """Return the branch, or raise `StoreError` if some of its records are missing.

        If the step itself is gone, it has just been forgotten, which is no damage.
        """
        is_whole = branch.envelope and (len(branch.steps), len(branch.arrivals)) == (step.number, step.length)
        if not is_whole and self.store.step(step.key):
            raise StoreError(
                f"the store is damaged in {step.conversation}: records up to step {step.number} are missing;"
                " restore a backup, or forget the conversation"
            )
        return branch

    def commit(
        self,
        start: Start,
        branch: Branch,
        chain: Sequence[str],
        now: float,
        events: Sequence[Event],
        blobs: Mapping[str, Any],
    ) -> Branch | None:
        """Store a step whose events `branch` has taken. Return the branch with it, or None if another was first."""
        name = start.conversation
        parent, number = (branch.tip.key, branch.tip.number + 1) if branch.tip else ("", 1)
        head = chain[-1] if chain else ""
        step = Step(key_of(name, chain, start.frame), name, parent, number, len(chain), head, start.frame.stored, now)
        also = [*start.also, *(start.owner if any(isinstance(event, Envelope) for event in events) else ())]
        if not self.store.append(step, events, blobs, start.taken, also, self.requires):
            if self.requires and self.store.step(self.requires) is None:
                raise Forgotten(f"{name} was forgotten during this request")
            return None
        self._cached = replace(branch, steps=[*branch.steps, step])
        return self._cached


def key_of(conversation: str, chain: Sequence[str], frame: Frame) -> str:
    """Return a step's key: a hash of the conversation's name, the history and the rest of the request."""
    return digest([conversation, chain[-1:], frame.whole])
