"""Make one conversation's packets whatever happens to the store: if need be, on a copy of it in memory."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from clearhead import hosting
from clearhead.compose.packet import Packet
from clearhead.context import Arguments, Context
from clearhead.errors import StoreError
from clearhead.journal.events import Step
from clearhead.journal.journal import Forgotten
from clearhead.journal.memory import MemoryStore
from clearhead.relay.watched import Watched

_T = TypeVar("_T")


class Standby:
    """`options` are keyword arguments of `Context`. The next step that the store takes journals all that it missed."""

    def __init__(self, watched: Watched, options: Mapping[str, Any]) -> None:
        self._watched, self._options = watched, {**options, "store": watched.store}
        self.context = Context(**self._options)
        """The one that made the last packet."""
        self._plain = self.context
        self._other: tuple[object, Context] | None = None
        """One for a learned window or for the copy, with what it was made for."""
        self._copy: MemoryStore | None = None
        self._has_limits = hosting.settings_of(self.context).limits.any
        self.witness: Step | None = None
        """A step of the conversation. Nothing is written once the store has lost it."""
        self.is_forgotten = False

    @property
    def is_on_a_copy(self) -> bool:
        return self._copy is not None

    def prepare(self, request: Mapping[str, Any], fitted: Mapping[str, int], name: str = "") -> Packet:
        """`fitted` has settings for this packet only, and `name` is the conversation's, if the request hides it.

        Limits are counted in the store, so with any set, its fault is raised.
        """
        if not self.is_forgotten and (self._has_limits or not self._watched.is_degraded()):
            try:
                packet = self._prepare(request, fitted, name, None)
            except Forgotten:
                self.is_forgotten, self._copy = True, None
            except StoreError:
                if self._has_limits:
                    raise
            else:
                self._copy, self.witness = None, hosting.tip_of(self.context)
                return packet
        self._copy = self._copy or self._copied(request, name)
        return self._prepare(request, fitted, name, self._copy)

    def answer(self, name: str, arguments: Arguments) -> str:
        return self.ask(lambda context: context.answer(name, arguments))

    def ask(self, question: Callable[[Context], _T]) -> _T:
        """Call the context between two steps, also if the store has failed since it made the packet."""
        try:
            return question(self.context)
        except StoreError:
            last = hosting.last_prepared(self.context)
            if self._has_limits or self._copy or not (last and last.branch.tip):
                raise
        body, conversation = last.request.as_body(), last.branch.tip.conversation
        self._copy = self._copied(body, conversation)
        self._prepare(body, {}, conversation, self._copy)
        return question(self.context)

    def _prepare(
        self, request: Mapping[str, Any], fitted: Mapping[str, int], name: str, copy: MemoryStore | None
    ) -> Packet:
        context = self._plain
        if fitted or copy:
            if self._other is None or self._other[0] != (fitted, copy):
                options = {**self._options, **fitted, "store": copy or self._watched.store}
                self._other = (fitted, copy), Context(**options)
            context = self._other[1]
        hosting.steer(context, name, self.witness.key if self.witness and not copy else "")
        packet = context.prepare(request)
        self.context = context
        self._other = None if context is self._plain else self._other
        return packet

    def _copied(self, request: Mapping[str, Any], name: str) -> MemoryStore:
        """With the last step that we have or can read, so that the next packet extends its packet."""
        copy = MemoryStore()
        with contextlib.suppress(StoreError):
            hosting.steer(self.context, name, "")
            hosting.copy_last_step(self.context, request, copy)
        if not self.is_forgotten:  # memories can often still be read, and one must not seem saved when it is not
            copy.shelf = self._watched.store.shelf
        return copy
