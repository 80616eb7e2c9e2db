"""One conversation's caches, and all the work on it that blocks."""

from __future__ import annotations

import contextlib
import logging
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from clearhead.compose.packet import Packet
from clearhead.context import Context
from clearhead.errors import BudgetError, ClearheadError, RequestError, SettingsError, Stopped
from clearhead.journal.store import Store
from clearhead.phrases.relay import UNAVAILABLE
from clearhead.relay import faults
from clearhead.relay.history import History
from clearhead.relay.loop import Round
from clearhead.relay.savings import Savings
from clearhead.relay.windows import Windows
from clearhead.settings import Settings
from clearhead.wire.marks import unmarked
from clearhead.wire.plain import Json, digest
from clearhead.wire.replies.base import Replies, Veil
from clearhead.wire.replies.errors import Overflow, Window

log = logging.getLogger("clearhead")

_USERS_TO_FIX = (BudgetError, RequestError, SettingsError, Stopped)


class Fault(ClearheadError):
    """We failed, and nothing could safely be sent instead. The same request may work later."""


class Outgoing(NamedTuple):
    request: Json
    packet: Packet | None = None
    fault: str = ""
    """Where there is no packet: what is sent instead, and why."""


class Desk:
    """It serves one request at a time."""

    def __init__(
        self,
        replies: Replies,
        store: Store,
        settings: Settings,
        make: Callable[..., Context],
        opening: Json,
        tenant_wide: str,
        upstream: str,
    ) -> None:
        self._replies, self._store, self._settings = replies, store, settings
        self._make, self._tenant_wide = make, tenant_wide
        self._context, self._fitted = make(), dict[str, int]()
        self.name = self._context.name_of(opening)
        self.history = History(replies, store, self.name)
        self._windows = Windows(store, settings, tenant_wide, self.name, upstream)
        self.savings = Savings(replies, settings)
        self.is_metered = True
        """Whether the upstream accepts being asked for a stream's usage."""
        self._last: faults.Sent | None = None

    def restore(self, request: Json) -> Json:
        """The client's request with the true history."""
        replies = self._replies
        try:
            items = replies.history(request)
            wire = replies.wire
            lead = items[: wire.lead_count(items)]
            prompts = [unmarked(each) for each in (list(lead), *map(request.get, wire.prompt_keys))]
            true = self.history.restore(items, digest(prompts))
            # Without tools ours are not declared either, and calls to them would be refused, or copied by the model.
            if isinstance(request.get(wire.history_key), list) and request.get("tools"):
                request = request | {wire.history_key: true}
            if previous := replies.continued_id(request):
                for _, pointer in self._store.asides(self._tenant_wide, [f"response:{previous}"])[-1:]:
                    for _, record in self._store.asides(pointer["conversation"], [f"response:{previous}"])[-1:]:
                        request = replies.continuing(request, record["id"], record["results"])
        except Exception as error:
            raise self._fault(error, "the conversation's hidden rounds cannot be read") from error
        return request

    def prepare(self, request: Json, advertised: Window | None) -> Outgoing:
        try:
            fitted = self._windows.settings(self._replies.wire, request, advertised)
            if fitted != self._fitted:
                self._context, self._fitted = self._make(**fitted), fitted
            packet = self._context.prepare(request)
        except _USERS_TO_FIX:
            raise
        except Exception as error:
            return self._instead(request, error)
        self._last = faults.Sent(request, packet.request, packet.budget)
        if packet.enforce:
            raise Stopped(packet.handoff)
        return Outgoing(packet.request, packet)

    def learn(self, request: Json, overflow: Overflow, counted: int) -> None:
        with self._forgiven("note the window"):
            self._windows.learn(self._replies.wire, request, overflow, counted)

    def veil(self, request: Json, sent: Json) -> Veil:
        """It remembers what it has unwrapped, since the context answers only for its last packet."""
        context, known = self._context, dict[tuple[str, str], Any]()

        def unwrap(name: str, arguments: str) -> Any:
            if (name, arguments) not in known:
                known[name, arguments] = None
                with self._forgiven("unwrap a call"):
                    known[name, arguments] = context.unwrap(name, arguments)
            return known[name, arguments]

        return Veil(self._replies.added_tools(request, sent), unwrap)

    def answer(self, name: str, arguments: str) -> str:
        with self._forgiven(f"answer {name}"):
            return self._context.answer(name, arguments)
        return UNAVAILABLE

    def observe(self, response: Json, seconds: float, retries: int) -> None:
        with self._forgiven("log the usage"):
            self._context.observe(response, seconds=seconds, retries=retries)

    def remember(self, rounds: Sequence[Round], shown: Json) -> None:
        last = rounds[-1]
        with self._forgiven("journal the reply"):
            true = [item for each in rounds[:-1] for item in each.items + each.results] + last.items
            items, could_hide = self._replies.items(shown), any(each.veil.names for each in rounds)
            self.history.remember(items, true if could_hide else items, last.results, could_hide)
            if self._replies.is_held(last.response) and (last.results or shown.get("id") != last.response.get("id")):
                # A request that goes on from this id will have no history to name the conversation by.
                anchor, now = f"response:{shown.get('id')}", time.time()
                self._store.set_aside(self.name, anchor, {"id": last.response.get("id"), "results": last.results}, now)
                self._store.set_aside(self._tenant_wide, anchor, {"conversation": self.name}, now)

    def _instead(self, request: Json, error: Exception) -> Outgoing:
        if self._settings.limits.any:
            raise self._fault(error, "the limits cannot be checked") from error
        replies, last, sent = self._replies, self._last, None
        with contextlib.suppress(Exception):
            if not (last and faults.is_extended(replies, last, request)):
                last = None
                if earlier := faults.previous(replies, request):
                    packet = self._context.prepare(earlier)  # a retry, which the journal answers
                    last = faults.Sent(earlier, packet.request, packet.budget)
            sent = faults.substitute(replies, last, request, self._settings)
        if sent is None:
            raise self._fault(error, "nothing else is known to be safe and to fit") from error
        self._last = sent
        what = "the original" if sent.packet is request else "the last packet and the new messages"
        log.error("%s: sent %s after a fault", self.name, what, exc_info=error)
        return Outgoing(sent.packet, fault=f"sent {what} after {type(error).__name__}")

    def _fault(self, error: Exception, reason: str) -> Fault:
        log.error("%s: sent nothing after a fault", self.name, exc_info=error)
        return Fault(f"Clearhead failed with {type(error).__name__} (see its log) and sent nothing, as {reason}")

    @contextlib.contextmanager
    def _forgiven(self, task: str) -> Iterator[None]:
        """The model has replied, and the client should get that reply."""
        try:
            yield
        except Exception:
            log.exception("%s: could not %s", self.name, task)
