"""`Context`: one conversation's way through Clearhead."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self
from urllib.parse import quote

import msgspec

from clearhead import phrases
from clearhead.admit.between import call_key
from clearhead.admit.results import Shaping
from clearhead.admit.shapers.output import Shaper
from clearhead.compose import budget as budgets
from clearhead.compose import spending
from clearhead.compose.packet import Packet, packet_of
from clearhead.conversation import Conversation
from clearhead.errors import RequestError, SettingsError
from clearhead.journal import asides
from clearhead.journal.database import IN_MEMORY
from clearhead.journal.events import Event
from clearhead.journal.journal import Journal, open_store
from clearhead.journal.store import Store
from clearhead.retrieval.recall import recall
from clearhead.settings import load
from clearhead.step import Stages
from clearhead.text import as_json, mend
from clearhead.wire.base import tool_name
from clearhead.wire.plain import digest, plain
from clearhead.wire.request import Reader, Request
from clearhead.wire.usage import usage_of

_SMALLEST_PAGE = 100


class Context:
    """Turns each request of an agent into the packet to send instead. `docs/settings.md` lists the settings."""

    def __init__(
        self,
        *,
        id: str | None = None,
        budget: int | None = None,
        store: str | os.PathLike[str] | Store | None = None,
        tenant: str | None = None,
        shapers: Sequence[Shaper] = (),
        clock: Callable[[], float] = time.time,
        **settings: object,
    ) -> None:
        for key, value in (("id", id), ("tenant", tenant)):
            if value is not None and not (isinstance(value, str) and value and mend(value) == value):
                raise SettingsError(f"bad setting {key}: expected a string that is not empty, got {value!r}")
        if not isinstance(shapers, Sequence) or not all(map(callable, shapers)):
            raise SettingsError("bad setting shapers: expected a list of functions")
        self._id, self._clock = id, clock
        self._prefix = f"{quote(tenant, safe='')}:" if tenant else ""
        self._is_lent = isinstance(store, Store)
        self._settings = load(budget=budget, store=None if self._is_lent else store, **settings)
        self._reader = Reader(self._settings.wire, self._settings.user_results)
        self._journal = Journal(store if isinstance(store, Store) else open_store(self._settings.store))
        self._stages = Stages(
            self._settings,
            digest(msgspec.to_builtins(msgspec.structs.replace(self._settings, store=None))),
            self._journal,
            Shaping(self._settings, tuple(shapers)),
            alone=bool(id) or (not self._is_lent and self._settings.store in (None, IN_MEMORY)),
        )
        self._lock = threading.RLock()
        self._last: Conversation | None = None

    def prepare(self, request: Mapping[str, Any]) -> Packet:
        """Take the dict that you were about to send, with the whole history. It is not changed."""
        with self._lock:
            read = self._reader.read(request)
            name, fields = self._name(read), {key: field.digest for key, field in read.fields.items()}
            frame = digest([self._stages.settings_digest, read.wire.name, fields])
            conversation = None
            while conversation is None:  # another process may decide this step first, and then its packet stands
                conversation = self._retried(read, name, frame) or self._stages.step(read, name, frame, self._clock())
            self._last = conversation
            return packet_of(conversation)

    def observe(self, response: object, seconds: float | None = None, retries: int = 0) -> None:
        """Take the response to the last packet, as a dict or the SDK's object, to log its usage and learn from it."""
        body = plain(response)
        if not isinstance(body, dict):
            raise RequestError(f"a response is a dict or an SDK's object, not a {type(response).__name__}")
        with self._lock:
            if (conversation := self._current()) is None:
                raise RequestError("there is no packet that this could be the response to: call prepare first")
            if usage := usage_of(body):
                self._set_aside(conversation, [spending.spend(conversation, usage, seconds, retries)])

    def owns(self, name: str) -> bool:
        """Whether the last packet declared this tool as one of ours, which `answer` answers."""
        with self._lock:
            conversation = self._current()
            return conversation is not None and name in map(tool_name, conversation.own_tools)

    def unwrap(self, name: str, arguments: Mapping[str, Any] | str) -> tuple[str, dict[str, Any]] | None:
        """For a sound `context_call`, the name and arguments of your own tool. Run that, and send its result."""
        return None

    def answer(self, name: str, arguments: Mapping[str, Any] | str) -> str:
        """The result of one of our own tools. `arguments` may be the JSON text that the model wrote."""
        if name != phrases.RECALL:
            raise RequestError(f"{name!r} is not one of Clearhead's tools, which are: {phrases.RECALL}")
        parsed = as_json(arguments or "{}") if isinstance(arguments, str) else arguments
        if not isinstance(parsed, Mapping):
            return phrases.cannot_recall("the arguments must be a JSON object")
        with self._lock:
            if (conversation := self._current()) is None:
                return phrases.RECALL_EMPTY
            room, draft = budgets.plan(conversation, self._settings).room.tokens, conversation.draft()
            page = conversation.meter.unscale(min(self._stages.shaping.cap(room), room // 3))
            text = recall(draft, parsed, max(page, _SMALLEST_PAGE))
            self._set_aside(conversation, draft.events, call_key(name, plain(parsed)))
            return text

    def name_of(self, request: Mapping[str, Any]) -> str:
        """The name that the request's conversation has in the store."""
        with self._lock:
            return self._prefix + self._id if self._id else self._name(self._reader.read(request))

    def close(self) -> None:
        """Release the store, unless it was given open. Every step is already written."""
        if not self._is_lent:
            self._journal.store.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _name(self, request: Request) -> str:
        return self._prefix + (self._id or f"c-{digest(request.chain[:1])[:12]}")

    def _retried(self, request: Request, name: str, frame: str) -> Conversation | None:
        branch = self._journal.retried(name, request.chain, frame)
        if branch is None or branch.envelope is None or branch.tip is None:
            return None
        own_tools = branch.envelope.own_tools
        return Conversation(request, branch, self._journal.store.blobs(name, [own_tools])[own_tools], branch.tip.time)

    def _current(self) -> Conversation | None:
        """The conversation as last prepared, here or, if it has an id, before a restart."""
        if self._last is None and self._id and (step := self._journal.store.newest(self._prefix + self._id)):
            self._last = Conversation.restore(self._journal, step)
        return self._last

    def _set_aside(self, conversation: Conversation, events: Sequence[Event], call: str = "") -> None:
        if events and (step := conversation.branch.tip):
            asides.write(self._journal.store, step.conversation, step, asides.Aside(tuple(events), call), self._clock())
