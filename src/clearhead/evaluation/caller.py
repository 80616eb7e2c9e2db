"""Send prompts to the user's model from several threads: under the spending cap, and never twice for the same reply."""

from __future__ import annotations

import contextlib
import itertools
import math
import threading
from collections.abc import Callable
from typing import NamedTuple

from clearhead import prices
from clearhead.agent.background import BackgroundLoop
from clearhead.agent.endpoint import HttpEndpoint, NoReply
from clearhead.errors import ClearheadError
from clearhead.evaluation.replies import Replies, Reply, ReplyFile
from clearhead.prices import Usage
from clearhead.text import mend, tokens
from clearhead.wire.formats import usage_of
from clearhead.wire.formats.base import WireFormat
from clearhead.wire.meter import Meter
from clearhead.wire.overflow import Overflow
from clearhead.wire.plain import Json, digest
from clearhead.wire.request import Reader

FRAMING = 150
"""The tokens for the roles of the messages, and the sentence that asks again."""
_RETRIES = 4
# Providers count their limits by the minute. So many pauses, each twice the last, take more than one and a half.
_RETRIES_AT_A_RATE_LIMIT = 8
_RATE_LIMIT = 429
# The model may have done the work: its reply could not be read, or a gateway lost it or gave up waiting for it.
_PERHAPS_BILLED = (200, 502, 504, 524)


class CapReached(ClearheadError):
    """The next call could take the spending past the cap."""


class Stopped(ClearheadError):
    """The work on a conversation was told to stop."""


class TooLong(Exception):
    """The server refused a prompt for its length."""

    def __init__(self, overflow: Overflow) -> None:
        self.window = overflow.window.tokens if overflow.window else None


class Prompt(NamedTuple):
    instructions: str
    text: str
    tokens: int
    """Of both, by our count."""
    reply_limit: int
    mask: Callable[[str], str]
    """Takes the secrets out of the reply before it is saved."""


class Spending:
    """What one run has spent. A call holds the most that it can cost until it ends, so that the cap covers it."""

    def __init__(self, cap: float) -> None:
        self.cap = cap
        self._paid: list[float] = []
        self._unanswered: list[float] = []
        self._held: list[float] = []
        self._changed = threading.Condition()

    @property
    def paid(self) -> float:
        """The dollars for the replies that came."""
        return math.fsum(self._paid)

    @property
    def unanswered(self) -> float:
        """The most that the provider may bill for calls whose replies never came."""
        return math.fsum(self._unanswered)

    @property
    def left(self) -> float:
        return self.cap - self.paid - self.unanswered

    @property
    def calls_under_way(self) -> int:
        return len(self._held)

    def hold(self, most: float, stop: threading.Event) -> None:
        """Set dollars aside for a call. It waits for calls under way, which mostly cost less than they hold."""
        with self._changed:
            self._changed.wait_for(lambda: stop.is_set() or not self._held or sum(self._held) + most <= self.left)
            if stop.is_set():
                raise Stopped
            if most > self.left:
                raise CapReached(
                    f"the next call could cost ${most:.4f} with the longest reply, and so pass the cap of ${self.cap:g}"
                )
            self._held.append(most)

    def settle(self, held: float, paid: float, unanswered: float) -> None:
        """Replace what a call held by what it cost, or may have cost."""
        with self._changed:
            self._paid.append(paid)
            self._unanswered.append(unanswered)
            self._held.remove(held)
            self._changed.notify_all()


class Caller:
    """The connection to the one model that an evaluation calls.

    `file` keeps the replies that no store does. `priced_as` is a model with a listed price. `tell` is given a line for
    the user whenever the run has to wait.
    """

    def __init__(
        self,
        model: str,
        url: str,
        key: str,
        wire: WireFormat,
        file: ReplyFile,
        priced_as: str,
        cap: float,
        tell: Callable[[str], None],
    ) -> None:
        self.model = model
        self.file = file
        self.known: dict[str, Reply] = {}
        """By key, the replies that this run need not buy, whichever of its conversations they are kept with."""
        self.priced_as = priced_as
        self.tell = tell
        self.spending = Spending(cap)
        self.meter = Meter(Reader(wire.name, False).read(wire.blank(model, None)))
        self._wire = wire
        self._locks: dict[str, threading.Lock] = {}
        with contextlib.ExitStack() as stack:
            background = stack.enter_context(contextlib.closing(BackgroundLoop()))
            self.endpoint = stack.enter_context(contextlib.closing(HttpEndpoint(url, key, wire, background)))
            self._connections = stack.pop_all()

    def close(self) -> None:
        """Hang up, which ends the calls under way."""
        self._connections.close()

    def cost(self, usage: Usage) -> float:
        return prices.cost(self.priced_as, usage, is_written=self._wire.caches_unasked)

    def price(self, prompt_tokens: int, reply_tokens: int) -> float:
        """Return the dollars for a call whose prompt has so many tokens by our count, none of them cached."""
        return self.cost(Usage(0, self.meter.scale(prompt_tokens + FRAMING), reply_tokens))

    def reply(self, prompt: Prompt, kept: Replies, stop: threading.Event) -> Reply:
        """Return the known reply, or else buy one, and have it `kept`.

        Raises `CapReached`, `Stopped`, `TooLong` or `NoReply`.
        """
        key = digest([self.endpoint.name, self.model, prompt.instructions, prompt.text])
        # Conversations that begin alike ask for the same brief, and must both get the same one.
        with self._locks.setdefault(key, threading.Lock()):
            reply = self.known.get(key)
            if reply is None or 0 < reply.cut_at < prompt.reply_limit:
                reply = self.known[key] = self._buy(key, prompt, stop)
            if kept.saved.get(key) != reply:
                kept.add(reply)
            return reply

    def _buy(self, key: str, prompt: Prompt, stop: threading.Event) -> Reply:
        wire = self._wire
        # No prompt is sent twice, so none is worth the price of a cache write.
        request = wire.instructed(wire.unmarked(wire.blank(self.model, prompt.reply_limit)), mend(prompt.instructions))
        request = wire.extended(request, [wire.text_message("user", mend(prompt.text))])
        retries = itertools.count()
        while True:
            try:
                return self._attempt(key, prompt, request, stop)
            except NoReply as failure:
                if overflow := failure.overflow and failure.overflow.less_echoes(request):
                    raise TooLong(overflow) from None
                seconds = _pause_after(failure, next(retries))
                if seconds is None or stop.is_set():
                    raise
                self.tell(f"{failure}. Trying again in {seconds:.1f} s.")
            stop.wait(seconds)

    def _attempt(self, key: str, prompt: Prompt, request: Json, stop: threading.Event) -> Reply:
        most = self.price(prompt.tokens, prompt.reply_limit)
        paid, unanswered = 0.0, most
        self.spending.hold(most, stop)
        try:
            reply = self._reply_in(self.endpoint.send(request), key, prompt)
            paid, unanswered = self.cost(reply.usage), 0.0
            return reply
        except NoReply as failure:
            if not _may_be_billed(failure):
                unanswered = 0.0
            raise
        finally:
            self.spending.settle(most, paid, unanswered)

    def _reply_in(self, response: Json, key: str, prompt: Prompt) -> Reply:
        said = mend(self._wire.reply_text(self._wire.reply_items(response)))
        usage = usage_of(response)
        if not (usage and usage.cached + usage.new):
            usage = Usage(0, self.meter.scale(prompt.tokens), self.meter.scale(tokens.count(said)))
        return Reply(key, prompt.mask(said), usage, prompt.reply_limit if self._wire.is_cut(response) else 0)


def advice_after(failure: NoReply) -> str:
    """Return what the user can do about a failed call, or nothing."""
    if failure.reason == "timeout":
        return "If the server takes one call at a time, give --jobs 1"
    if failure.status in (401, 403):
        return "Check the key that --key-variable names"
    if failure.status in (200, 404, 405) or failure.reason == "unreachable":
        return "Check --base-url, --wire and --model"
    if failure.status == _RATE_LIMIT:
        return "Check your quota, or give fewer --jobs"
    return ""


def _pause_after(failure: NoReply, retries: int) -> float | None:
    """Return the seconds to wait before a retry, or None to give up."""
    most = _RETRIES_AT_A_RATE_LIMIT if failure.status == _RATE_LIMIT else _RETRIES
    # A second try would most likely take as long, and be billed as well.
    if retries >= most or failure.reason == "timeout":
        return None
    return failure.pause(retries)


def _may_be_billed(failure: NoReply) -> bool:
    if failure.status:
        return failure.status in _PERHAPS_BILLED
    return failure.reason != "unreachable"
