"""The relay's work on one conversation that blocks, and the caches that it needs."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from clearhead import budget, hosting
from clearhead.audit import observed
from clearhead.audit.figures import Totals
from clearhead.audit.origin import Origin
from clearhead.audit.running import RunningAudit
from clearhead.briefs.briefing import Assignment
from clearhead.errors import BudgetError, ClearheadError, RequestError, SettingsError, Stopped, StoreError
from clearhead.packet import Packet
from clearhead.prompts.tools import UNAVAILABLE
from clearhead.relay import faults
from clearhead.relay.hidden_rounds import Audience, Continuations, HiddenRounds, hidden_after
from clearhead.relay.loop import Round
from clearhead.relay.outages import FallbackContext, WatchedStore
from clearhead.relay.report import LogThrottle, log
from clearhead.relay.windows import Windows
from clearhead.wire.credentials import without_credentials
from clearhead.wire.formats.base import WireFormat
from clearhead.wire.message import HiddenTools
from clearhead.wire.overflow import Overflow, Window
from clearhead.wire.plain import Json, digest, size_in_bytes

WITHOUT_THE_STORE = "made the packet without the store"

_USERS_TO_FIX = (BudgetError, RequestError, SettingsError, Stopped)
# Dense text, such as digits or Chinese in JSON escapes, has about this many bytes for each token.
_FEWEST_BYTES_A_TOKEN = 2
# A compaction may also come early, when notes find no room or the provider's cache has expired.
_NEARLY_FULL, _SHORTEST_CACHE_SECONDS = 0.9, 300
_throttle = LogThrottle()


class Fault(ClearheadError):
    """We failed, and nothing could safely be sent instead. The same request may work later."""


class Outgoing(NamedTuple):
    """What is to be sent upstream. After a fault it may have no packet."""

    request: Json
    packet: Packet | None = None
    fault: str = ""
    """What was done after a fault, and why."""
    is_over_the_window: bool = False
    """Whether it could not be made to fit the window that we have learned, and so is left to the upstream to judge."""


class RelayConversation:
    """Prepare packets and record replies for one relayed conversation, one request at a time.

    `options` are keyword arguments of `Context`. With an `origin`, its bill and signs of harm are kept. A subagent is
    forgotten with its `parent`.
    """

    def __init__(
        self,
        wire: WireFormat,
        watched: WatchedStore,
        continuations: Continuations,
        options: Mapping[str, Any],
        upstream: str,
        origin: Origin | None = None,
        parent: str | None = None,
    ) -> None:
        self._origin, self._parent = origin, parent
        self._wire = wire
        self._watched = watched
        self._options = options
        self._upstream = upstream
        self._store, self._continuations = watched.store, continuations
        self.asks_for_usage = True
        """Whether the upstream accepts being asked for a stream's usage."""
        self._reset()

    def _reset(self) -> None:
        self._fallback = FallbackContext(self._watched, self._options, self._parent)
        context = self._fallback.context
        self._settings = hosting.settings_of(context)
        self.hidden_rounds = HiddenRounds(self._wire, self._store, hosting.scope_of(context), bool(self._options["id"]))
        self._windows = Windows(self._store, self._settings, self._wire, self._options["tenant"], self._upstream)
        self._audit = RunningAudit(self._origin) if self._origin else None
        self.name = ""
        self._opening: tuple[object, str] = None, ""
        """The last request's first message, and the name that follows from it."""
        self._personal: Json = {}
        """The last request's fields that may describe the user."""
        self._audience = Audience("", "")
        self._last: faults.Sent | None = None
        self._prepared_at = 0.0
        self._is_fitted = False
        self._has_asked = False

    @property
    def is_forgotten(self) -> bool:
        return self._fallback.is_forgotten

    def bytes_to_process(self, items: list[Any], size: int) -> int:
        """Estimate how many of a request's `size` bytes need work: the new ones, or all if a compaction may be due."""
        known = self.hidden_rounds.items
        if self._last is None or self.hidden_rounds.shared(items) < len(known) - 2:  # a cache marker may have moved
            return size
        return size if self.may_compact(new := size_in_bytes(items[len(known) :])) else new

    def may_compact(self, new_bytes: int) -> bool:
        """Guess whether the next packet needs a compaction, once the history has grown by so much."""
        if self._last is None or time.monotonic() - self._prepared_at > _SHORTEST_CACHE_SECONDS:
            return True
        return self._last.tokens + new_bytes // _FEWEST_BYTES_A_TOKEN > _NEARLY_FULL * (self._last.budget or 0)

    def restore(self, request: Json) -> Json:
        """Return the client's request with the hidden rounds put back."""
        wire, items = self._wire, self._wire.history(request)
        with self._best_effort("read the store"):  # what was forgotten must not come back from our caches
            if (last_step := self._fallback.last_step) and self._store.step(last_step.key) != last_step:
                self._reset()
        name, audience = self._name_of(request, items), self._audience_of(request, items)
        true, self.name = items, name
        with self._best_effort("put the hidden rounds back"):
            true = self.hidden_rounds.restore(items, name, audience, wire.is_resuming(request))
            self.name = self.hidden_rounds.name
        # Without tools ours are not declared either, and calls to them would be refused, or copied by the model.
        if isinstance(request.get(wire.history_key), list) and (wire.tools(request) or wire.item_tools(items)):
            request = request | {wire.history_key: true}
        with self._best_effort("read the store"):
            if not (self._fallback.last_step and self._fallback.last_step.conversation == self.name):
                self._fallback.last_step = self._store.newest(self.name)
        for place, id in reversed(wire.first_references(sent := wire.history(request)).items()):
            if record := self._continuations.find(self.name, id):  # reasoning is refused without the call after it
                sent[place + 1 : place + 1] = record["results"]
                request = request | {wire.history_key: sent}
        if (previous := wire.continued_id(request)) and (record := self._continuations.find(self.name, previous)):
            return wire.continuing(request, record["id"], record["results"])
        return request

    def prepare(self, request: Json, advertised: Window | None) -> Outgoing:
        """Return what to send for a restored request: its packet, or after a fault of ours a safe substitute."""
        name = self.name if self.hidden_rounds.has_slid else ""
        is_over = False
        try:
            fitted = self._windows.settings(self.name, request, advertised)
            try:
                packet = self._fallback.prepare(request, fitted, name)
            except BudgetError:
                if not fitted:
                    raise
                packet, is_over = self._fallback.prepare(request, {}, name), True
        except _USERS_TO_FIX:
            raise
        except Exception as error:
            return self._substitute(request, error)
        self._last = faults.Sent(request, packet.request, packet.budget, packet.tokens)
        self._prepared_at, self._is_fitted = time.monotonic(), "window" in fitted
        self.name = self.hidden_rounds.name = hosting.tip_of(self._fallback.context).conversation
        if self._audit and (prepared := hosting.last_prepared(self._fallback.context)):
            with self._best_effort("work out the bill"):
                self._audit.note(prepared)
        if packet.enforce:
            raise Stopped(packet.handoff)
        is_faulty = self._fallback.is_on_a_copy and not self.is_forgotten
        return Outgoing(packet.request, packet, WITHOUT_THE_STORE if is_faulty else "", is_over)

    def assignment(self, taken: Outgoing) -> Assignment | None:
        """Return the job of writing a brief, if the packet wants one and the store can keep it."""
        if not (taken.packet and taken.packet.wants_brief) or self._fallback.is_on_a_copy:
            return None
        return hosting.assignment_of(self._fallback.context, taken.packet)

    def learn(self, request: Json, overflow: Overflow, packet: Packet) -> None:
        """Note that the upstream has refused a packet as too large."""
        self._windows.learn(self.name, request, overflow, packet, self._last_step_key)

    def lacks_a_window(self, taken: Outgoing) -> bool:
        """Return whether to ask the upstream for its window. It is asked again only if that has helped."""
        is_lacking = not (
            self._settings.window or self._has_asked or (self._is_fitted and not taken.is_over_the_window)
        )
        self._has_asked |= is_lacking
        return is_lacking

    def take_window(self, request: Json, window: Window) -> None:
        """Note the window that the upstream has stated."""
        self._has_asked = False
        self._windows.state(self.name, request, window, self._last_step_key)

    def review_window(self, request: Json, has_overflowed: bool) -> None:
        """Note that the upstream took a packet: one shrunk after an overflow, or else one above the learned window."""
        with self._best_effort("note the window"):
            if has_overflowed:
                self._windows.confirm(self.name, request, self._last_step_key)
            else:
                self._windows.refute(self.name, request, self._last_step_key)

    def hidden_tools(self, request: Json, sent: Json) -> HiddenTools:
        """Return the tools that a packet added. Unwrapped calls are kept, as the context knows only its last packet."""
        context, known = self._fallback.context, dict[tuple[str, str], Any]()

        def unwrap(name: str, arguments: str) -> Any:
            if (name, arguments) not in known:
                known[name, arguments] = None
                with self._best_effort("unwrap a call"):
                    known[name, arguments] = context.unwrap(name, arguments)
            return known[name, arguments]

        return HiddenTools(self._wire.added_tools(request, sent), unwrap)

    def answer(self, name: str, arguments: str) -> str:
        """Return the result of a call to one of our tools."""
        with self._best_effort(f"answer {name}"):
            return self._fallback.answer(name, arguments)
        return UNAVAILABLE

    def observe(self, response: Json, seconds: float, retries: int) -> None:
        """Journal a response's usage."""
        with self._best_effort("log the usage"):
            self._fallback.context.observe(response, seconds=seconds, retries=retries)

    def observe_original(self, response: Json) -> None:
        """Keep the usage of a request that was sent as it came, beside the step that has its packet."""
        with self._best_effort("log the usage"):
            last = hosting.last_prepared(self._fallback.context)
            if last and last.branch.tip and not self._fallback.is_on_a_copy:
                for spend in budget.spends(last, response, None, 0):
                    observed.write(self._store, last.branch.tip, spend, time.time())

    def news(self, response: Json | None = None) -> Totals | None:
        """Return what has been added to the bill and the signs of harm, given the response to the last packet."""
        with self._best_effort("work out the bill"):
            if self._audit and (last := hosting.last_prepared(self._fallback.context)):
                return self._audit.news(budget.spends(last, response, None, 0) if response else ())
        return None

    def remember(self, rounds: Sequence[Round], shown: Json) -> None:
        """Journal a reply's rounds, so that they can be put back when the client echoes what it was `shown`."""
        last = rounds[-1]
        with self._best_effort("journal the reply"):
            true = [item for each in rounds[:-1] for item in each.items + each.results] + last.items
            items, could_hide = self._wire.reply_items(shown), any(each.hidden.names for each in rounds)
            self.hidden_rounds.remember(items, true if could_hide else items, last.results, could_hide)
            if not self._fallback.is_on_a_copy:
                self.hidden_rounds.save(self._last_step_key)
            if not self._wire.is_held(last.response):
                return
            shown_id, last_id = shown.get(self._wire.id_key), last.response.get(self._wire.id_key)
            if last.results or shown_id != last_id:
                record = {"id": last_id, "results": last.results}
                self._continuations.keep(self.name, str(shown_id), record, self._last_step_key)
            for id, hidden in hidden_after(self._wire, rounds).items():
                self._continuations.keep(self.name, id, {"id": id, "results": hidden}, self._last_step_key)

    @property
    def _last_step_key(self) -> str:
        return self._fallback.last_step.key if self._fallback.last_step else ""

    def _name_of(self, request: Json, items: list[Any]) -> str:
        wire = self._wire
        lead = wire.lead_count(items)
        if not items or self._opening[0] != items[lead : lead + 1]:
            opening = {wire.history_key: items[: lead + 1]} if items else request
            self._opening = items[lead : lead + 1], self._fallback.context.name_of(opening)
        return self._opening[1]

    def _audience_of(self, request: Json, items: list[Any]) -> Audience:
        wire = self._wire
        lead = items[: wire.lead_count(items)]
        fields = wire.personal(request | {wire.history_key: lead}, request)
        if fields != self._personal:
            read = {key: wire.unmarked(without_credentials(value, key)) for key, value in fields.items()}
            prompt = digest([read[wire.history_key], *map(read.get, wire.prompt_keys)])
            sources = hosting.reach_of(self._fallback.context)
            rest = sources and digest([sources, read])
            if Audience(prompt, rest) != self._audience and not self._options["id"]:
                self._last = None  # it may be another user's
            self._personal, self._audience = fields, Audience(prompt, rest)
        return self._audience

    def _substitute(self, request: Json, error: Exception) -> Outgoing:
        """Return what may be sent after we failed to make a packet. Raise `Fault` if nothing may."""
        if self._settings.limits.any:
            raise self._fault(error, "the limits cannot be checked") from error
        wire = self._wire
        last = self._last
        sent = None
        with contextlib.suppress(Exception):
            is_own = self._options["id"] or self._audience.rest
            if not (last and is_own and faults.is_extended(wire, last, request)):
                last = None
                if earlier := faults.previous(wire, request):
                    packet = self._fallback.prepare(earlier, {})  # a retry, which the journal answers
                    last = faults.Sent(earlier, packet.request, packet.budget)
        with contextlib.suppress(Exception):
            sent = faults.substitute(wire, last, request, self._settings)
        if sent is None:
            raise self._fault(error, "nothing else is known to fit the budget") from error
        self._last = sent
        what = "the original" if sent.packet is request else "the last packet and the new messages"
        self._log(f"sent {what} after a fault", error)
        return Outgoing(sent.packet, fault=f"sent {what} after {type(error).__name__}")

    def _fault(self, error: Exception, reason: str) -> Fault:
        self._log("sent nothing after a fault", error)
        return Fault(f"Clearhead failed with {type(error).__name__} (see its log) and sent nothing, as {reason}")

    def _log(self, what: str, error: Exception) -> None:
        """Log a fault, unless it is a repeat or the store's, which has had its line."""
        is_told = isinstance(error, StoreError) and self._watched.has_failed
        if not is_told and _throttle.is_new(f"{what} {type(error)}"):
            log.error("%s: %s", self.name, what, exc_info=error)

    @contextlib.contextmanager
    def _best_effort(self, task: str) -> Iterator[None]:
        """Log and swallow any error, in work that a request can do without."""
        try:
            yield
        except Exception as error:
            self._log(f"could not {task}", error)
