"""`Context`: one conversation's way through Clearhead."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import msgspec

from clearhead import phrases
from clearhead.admit import arrivals, validity
from clearhead.admit.results import Shaping
from clearhead.admit.shapers.output import Shaper
from clearhead.compose import budget as budgets
from clearhead.compose import compaction, log
from clearhead.compose.packet import Packet, packet_of
from clearhead.conversation import Conversation
from clearhead.errors import RequestError, SettingsError
from clearhead.journal.journal import Journal, open_store
from clearhead.retrieval.recall import recall
from clearhead.settings import load
from clearhead.text import as_json, mend
from clearhead.wire.plain import Json, digest
from clearhead.wire.request import Reader, Request

_SMALLEST_PAGE = 100


class Context:
    """Turns each request of an agent into the packet to send instead. `docs/settings.md` lists the settings."""

    def __init__(
        self,
        *,
        id: str | None = None,
        budget: int | None = None,
        store: str | os.PathLike[str] | None = None,
        shapers: Sequence[Shaper] = (),
        clock: Callable[[], float] = time.time,
        **settings: object,
    ) -> None:
        if id is not None and not (isinstance(id, str) and id and mend(id) == id):
            raise SettingsError(f"bad setting id: expected a string that is not empty, got {id!r}")
        if not isinstance(shapers, Sequence) or not all(map(callable, shapers)):
            raise SettingsError("bad setting shapers: expected a list of functions")
        self._id, self._clock = id, clock
        self._settings = load(budget=budget, store=store, **settings)
        self._settings_digest = digest(msgspec.to_builtins(msgspec.structs.replace(self._settings, store=None)))
        self._shaping = Shaping(self._settings, tuple(shapers))
        self._reader = Reader(self._settings.wire, self._settings.user_results)
        self._journal = Journal(open_store(self._settings.store))
        self._lock = threading.Lock()
        self._last: Conversation | None = None

    def prepare(self, request: Mapping[str, Any]) -> Packet:
        """Take the dict that you were about to send, with the whole history. It is not changed."""
        with self._lock:
            read = self._reader.read(request)
            name = self._id or f"c-{digest(read.chain[:1])[:12]}"
            frame = digest([self._settings_digest, read.wire.name, {key: f.digest for key, f in read.fields.items()}])
            conversation = None
            while conversation is None:  # another process may decide this step first, and then its packet stands
                conversation = self._retried(read, name, frame) or self._step(read, name, frame)
            self._last = conversation
            return packet_of(conversation)

    def answer(self, name: str, arguments: Mapping[str, Any] | str) -> str:
        """The result of one of our own tools. `arguments` may be the JSON text that the model wrote."""
        if name != phrases.RECALL:
            raise RequestError(f"{name!r} is not one of Clearhead's tools, which are: {phrases.RECALL}")
        parsed = as_json(arguments or "{}") if isinstance(arguments, str) else arguments
        if not isinstance(parsed, Mapping):
            return phrases.cannot_recall("the arguments must be a JSON object")
        with self._lock:
            conversation = self._last or self._resumed()
            if conversation is None:
                return phrases.RECALL_EMPTY
            room = budgets.plan(conversation, self._settings).room.tokens
            page = conversation.meter.unscale(min(self._shaping.cap(room), room // 3))
            return recall(conversation, parsed, max(page, _SMALLEST_PAGE))

    def close(self) -> None:
        """Release the store. Every step is already written."""
        self._journal.store.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _step(self, request: Request, name: str, frame: str) -> Conversation | None:
        now = self._clock()
        branch = self._journal.continued(name, request.chain, frame)
        left = self._journal.left_behind(name, branch)
        last = (left or branch).tip
        known, before = len(branch.arrivals), branch.envelope
        conversation = Conversation(request, branch, self._own_tools(request))
        budget = budgets.plan(conversation, self._settings)

        log.envelope(conversation, self._settings_digest, self._settings.user_results)
        unsigned = arrivals.receive(conversation, left)
        reason = ""
        if not request.is_server_held:
            budgets.check_control(conversation, budget, self._settings)
            self._shaping.admit(conversation, known, budget.room.tokens)
            validity.restore(conversation, known, unsigned, before, left)
            reason = compaction.fit(conversation, budget, self._shaping, idle=now - last.time if last else 0)
        log.packet(conversation, budget, reason)

        blobs = log.blobs(conversation, known, before)
        committed = self._journal.commit(name, request.chain, frame, now, branch, conversation.events, blobs)
        return conversation if committed else None

    def _retried(self, request: Request, name: str, frame: str) -> Conversation | None:
        branch = self._journal.retried(name, request.chain, frame)
        if branch is None or branch.envelope is None:
            return None
        own_tools = branch.envelope.own_tools
        return Conversation(request, branch, self._journal.store.blobs(name, [own_tools])[own_tools])

    def _resumed(self) -> Conversation | None:
        step = self._journal.store.newest(self._id) if self._id else None
        return Conversation.restore(self._journal, step) if step else None

    def _own_tools(self, request: Request) -> list[Json]:
        """Only beside the caller's own: an agent without tools has no loop that could answer ours."""
        theirs = [name for name, _, _ in request.schemas]
        if not self._settings.own_tools or not theirs or phrases.RECALL in theirs or request.is_server_held:
            return []
        return [request.wire.tool(phrases.RECALL, phrases.RECALL_DESCRIPTION, phrases.RECALL_SCHEMA)]
