"""Serve one request of a client, from its bytes to the last bytes of its reply."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Mapping
from functools import partial

from clearhead.errors import ClearheadError, RequestError, Stopped
from clearhead.relay.briefs import write_brief
from clearhead.relay.caller import PREFIX, Caller
from clearhead.relay.conversation import Outgoing
from clearhead.relay.effects import LARGE_BYTES, Head, Read, Send, Spawn, Steps, Work, check_size, pass_rest, read_rest
from clearhead.relay.holdout import Ticket
from clearhead.relay.loop import Round, run_rounds
from clearhead.relay.pool import Loan, Pool
from clearhead.relay.report import Report, log
from clearhead.relay.retries import Failure, RetryLimits, pause, send_with_retries
from clearhead.relay.untouched import forward_metered, is_bypassed
from clearhead.text.masking import masked
from clearhead.waiting import started
from clearhead.wire.formats.base import WireFormat
from clearhead.wire.formats.streams import StreamJoiner
from clearhead.wire.message import HiddenTools
from clearhead.wire.overflow import (
    OLLAMA_PAGE,
    Overflow,
    Window,
    error_in,
    is_ollamas,
    is_passing,
    ollama_window,
    overflow_in,
)
from clearhead.wire.plain import Json, decoded, encoded, object_in, size_in_bytes

_TOTAL = "clearhead_total"
"""The key, within a reply's usage, of what all its rounds used together."""
_OVERFLOW_STATUSES = (200, 400, 413, 422, 500)
_RETRY_LIMITS = RetryLimits(overflows=1, retries=2, counts_overflows=True)
_LONGEST_PAUSE = 20
_UNAVAILABLE = 503
# Reading a body, with no other work on it, takes about this share of the time.
_READING_SHARE = 64
_OF_THE_BODY = ("content-length", "content-encoding", "transfer-encoding")


class _Refused(Failure):
    """The upstream gave no reply. The client gets what it did give. `joiner` is set once its stream has begun."""

    def __init__(self, head: Head, body: bytes, joiner: StreamJoiner | None, is_stream: bool = False) -> None:
        self.head = head
        self.body = body
        self.is_stream = is_stream
        self._has_begun = joiner is not None
        has_output = is_stream and joiner and joiner.has_output
        # The first round's error is the client's to handle, as it would be without us.
        self._is_passing = bool(is_stream and joiner and joiner.is_later_round and not has_output and is_passing(body))
        self.overflow = overflow_in(body, head.status) if head.status in _OVERFLOW_STATUSES and not has_output else None

    def pause(self, retries: int) -> float | None:
        """Leave retries to the client, until it has had its 200 and can no longer make them."""
        status = _UNAVAILABLE if self._is_passing else self.head.status
        return pause(status, self.head.get, retries, _LONGEST_PAUSE) if self._has_begun else None


class Exchange:
    """Relay one request: make its packets, send them, answer our own tools, and write the client's reply.

    `headers` have their names in lower case. `advertised` holds the windows that the upstream states, by model.
    """

    def __init__(
        self,
        pool: Pool,
        wire: WireFormat,
        caller: Caller,
        upstream: str,
        path: str,
        headers: Mapping[str, str],
        body: bytes,
        advertised: Mapping[str, Window],
    ) -> None:
        self._pool = pool
        self._wire = wire
        self._caller = caller
        self._upstream = upstream
        self._headers = {
            name: value for name, value in headers.items() if name not in _OF_THE_BODY and not name.startswith(PREFIX)
        }
        self._path = path
        self._body = body
        self._advertised = advertised
        self.report = Report()
        self._given_headers = headers
        self._request: Json = {}
        self._restored: Json = {}
        """The request with its hidden rounds put back."""
        self._ticket: Ticket | None = None
        """Set in a holdout, until the request is metered."""
        self._is_awaited = False
        """Whether the model is at work on a reply whose usage has not come yet."""
        self._loan: Loan | None = None
        self._joiner: StreamJoiner | None = None
        """Set once the client's stream has begun."""
        self._sends = 0
        self._outgoing, self._encoded = Outgoing({}), b""
        """The packet that is to be sent, and its bytes."""
        self._ready = False
        """Whether that is the next round's already."""
        self._unlogged: Callable[[], None] | None = None

    def run(self) -> Steps[None]:
        """Yield the effects that the request needs, and the head and bytes of the client's response.

        After a hang-up the conversation is not given back to the pool, since work on it may still be running.
        """
        try:
            if (yield from self._is_left_alone()):
                yield from self._forward()
            elif self._pool.observes:
                yield from self._observe()
            else:
                yield from self._relay()
        except Exception:
            self._give_back()
            raise
        finally:
            if self._ticket and (self.report.reported or self._is_awaited):  # it was cut short, but is paid for
                started(partial(self._meter, None))

    def failure(self, body: Json) -> bytes:
        """Return the end of a stream that has begun, for an error that `run` raised."""
        return self._joiner.fail(body) if self._joiner else b""

    def _is_left_alone(self) -> Steps[bool]:
        """Find the request's arm. Return whether it is held out or bypassed."""
        bypasses = is_bypassed(self._given_headers, self._pool.settings)
        if holdout := self._pool.holdout:

            def admit() -> Ticket | None:
                with contextlib.suppress(RequestError):  # the relay, or else the upstream, says what is wrong
                    return holdout.admit(self._wire, self._caller, self._parsed(), bypasses)
                return None

            self._ticket = yield Work(admit, len(self._body) // _READING_SHARE)
        if ticket := self._ticket:
            self.report.arm, self.report.conversation = ticket.entry.arm, ticket.name
            self.report.metered_as = "" if self._caller.id else ticket.name
        if bypasses:
            self.report.arm = "bypassed"
        return self.report.arm in ("holdout", "bypassed")

    def _forward(self) -> Steps[None]:
        """Send the request as it came, and pass on the response."""

        def meter(response: Json | None) -> Steps[None]:
            if response:
                self._count(response)
            self.report.is_answered = response is not None
            yield Work(partial(self._meter, response))

        if self._ticket:
            yield from forward_metered(
                self._wire, self._request, self._body, self._send, self._head, meter, may_ask=True
            )
        else:
            head = yield from self._send(self._body)
            yield self._head(head)
            yield from pass_rest()

    def _count(self, response: Json) -> None:
        self.report.add(response)
        self._is_awaited = False

    def _meter(self, shown: Json | None) -> None:
        ticket, self._ticket = self._ticket, None
        if ticket and self._pool.holdout:
            rounds = [*self.report.reported, None] if self._is_awaited else self.report.reported
            try:
                self._pool.holdout.meter(ticket, rounds, shown)
            except Exception:  # the reply is paid for, and is not to be lost for this
                log.exception("%s: could not meter a request", ticket.name)

    def _relay(self) -> Steps[None]:
        yield from self._start(self._begin)
        try:
            rounds = yield from run_rounds(self._wire, self._restored, self._ask, self._conversation.answer)
        except _Refused as refused:
            self._give_back()
            yield from self._pass_on(refused)
            return
        shown = yield Work(partial(self._close, rounds))
        self._give_back()
        self.report.is_answered = True
        if self._joiner:
            yield self._joiner.finish(shown)
            while (yield Read()):  # a connection is used again only if it was read to its end
                pass
        else:
            head, body = self._whole
            yield from self._send_whole(head, body if shown == rounds[-1].response else encoded(shown))

    def _start(self, begin: Callable[[], None]) -> Steps[None]:
        """Take the conversation from the pool, then call `begin`. Small work makes only one trip to a thread."""

        def begin_if_small() -> int:
            size = self._open()
            if size < LARGE_BYTES:
                begin()
            return size

        size = yield Work(begin_if_small, len(self._body) // _READING_SHARE)
        if size >= LARGE_BYTES:
            yield Work(begin, size)

    def _begin(self) -> None:
        self._restored = self._conversation.restore(self._request)
        self.report.conversation = self._conversation.name
        self._prepare(self._restored)
        self._ready = True

    def _open(self) -> int:
        """Take the conversation. Return about how many bytes of the request need work."""
        request = self._parsed()
        self._loan = self._pool.take(self._wire, self._caller, self._upstream, request)
        self._conversation = self._loan.conversation
        return self._conversation.bytes_to_process(self._wire.history(request), len(self._body))

    def _parsed(self) -> Json:
        if self._request:
            return self._request
        try:
            request = decoded(self._body)
        except (ValueError, RecursionError) as error:
            raise RequestError(f"the body is not JSON that we can read: {error}") from None
        if not isinstance(request, dict):
            raise RequestError("the body must be a JSON object")
        self._request = self._wire.from_http(request, self._path)
        return self._request

    def _ask(self, request: Json) -> Steps[tuple[Json, HiddenTools]]:
        """Get the model's response to one round's history, and note what it tells about the upstream."""
        if not self._ready:
            may_compact = self._conversation.may_compact(size_in_bytes(self._wire.history(request)[-1:]))
            yield Work(partial(self._prepare, request), len(self._body) if may_compact else 0)
        self._ready = False
        (response, hidden, seconds), resends = yield from send_with_retries(
            partial(self._attempt, request),
            lambda overflow: Work(partial(self._shrink, request, overflow), len(self._body)),
            _RETRY_LIMITS,
            self._stop_asking_for_usage,
        )
        outgoing = self._outgoing
        if resends.overflows or outgoing.is_over_the_window:
            yield Work(partial(self._conversation.review_window, request, bool(resends.overflows)))
        if is_ollamas(response) and self._conversation.lacks_a_window(outgoing):
            yield from self._ask_ollama(request)
        if outgoing.packet:
            self._unlogged = partial(self._log_round, response, seconds, resends.total)
        self._count(response)
        # Only now is the packet in the provider's cache.
        if assignment := self._conversation.assignment(outgoing):
            packet = self._asking_for_usage(outgoing)
            yield Spawn(write_brief(self._pool, assignment, self._wire, packet, self._headers))
        return response, hidden

    def _attempt(self, request: Json) -> Steps[tuple[Json, HiddenTools, float]]:
        """Send the packet once. Return the response, our tools in the packet, and the seconds that it took."""
        hidden = self._conversation.hidden_tools(request, self._outgoing.request)
        started = time.monotonic()
        try:
            response = yield from self._round(self._encoded, hidden)
        except BaseException:  # also a hang-up: the step is in the journal, and this may be its last request
            self._bill()
            raise
        return response, hidden, time.monotonic() - started

    def _stop_asking_for_usage(self, failure: Failure) -> bool:
        """Take our request for the usage out of the packet, if that is what the upstream objects to."""
        if not (isinstance(failure, _Refused) and failure.head.status in (400, 422)):
            return False
        if not (self._conversation.asks_for_usage and self._wire.refuses_usage(failure.body)):
            return False
        self._conversation.asks_for_usage = False
        self._encoded = self._encode(self._outgoing)
        return True

    def _ask_ollama(self, request: Json) -> Steps[None]:
        page = b""
        with contextlib.suppress(Exception):  # each driver has its own errors, and the reply is not to be lost for one
            yield Send(b"", dict(self._headers), OLLAMA_PAGE)
            page = yield from read_rest()
        if window := ollama_window(object_in(page) or {}, self._wire.model(request)):
            yield Work(partial(self._conversation.take_window, request, window))

    def _prepare(self, request: Json) -> None:
        self._log_usage()
        started = time.monotonic()
        advertised = self._advertised.get(self._wire.model(request)) or self._advertised.get("")
        try:
            outgoing = self._conversation.prepare(request, advertised)
        except Stopped:
            self._bill()
            raise
        self.report.conversation = self._conversation.name
        self.report.note(outgoing.packet, outgoing.fault, time.monotonic() - started)
        self._outgoing, self._encoded = outgoing, self._encode(outgoing)

    def _log_usage(self) -> None:
        if self._unlogged:
            self._unlogged()
        self._unlogged = None

    def _log_round(self, response: Json, seconds: float, retries: int) -> None:
        self._conversation.observe(response, seconds, retries)
        self._bill(response)

    def _encode(self, outgoing: Outgoing) -> bytes:
        sent = self._asking_for_usage(outgoing)
        return self._body if sent == self._request else encoded(self._wire.to_http(sent))

    def _asking_for_usage(self, outgoing: Outgoing) -> Json:
        return self._wire.asking_for_usage(outgoing.request) if self._conversation.asks_for_usage else outgoing.request

    def _shrink(self, request: Json, claimed: Overflow) -> bool:
        """Make a smaller packet after an overflow, and return whether that worked. If not, the error stands."""
        refused, body = self._outgoing, self._encoded
        overflow = claimed.less_echoes(refused.request)
        if not overflow or not refused.packet or refused.packet.unmanaged:
            return False
        self.report.overflows += 1
        self._conversation.learn(request, overflow, refused.packet)
        self._prepare(request)
        packet, is_lighter = self._outgoing.packet, len(self._encoded) < len(body)
        if packet and (is_lighter if overflow.is_of_bytes else packet.tokens < refused.packet.tokens):
            return True
        self._outgoing, self._encoded = refused, body
        return False

    def _round(self, body: bytes, hidden: HiddenTools) -> Steps[Json]:
        head = yield from self._send(body)
        if head.status == 200 and self._wire.is_stream(self._request, head.get("content-type")):
            return (yield from self._stream(head, hidden))
        whole = yield from read_rest()
        self._whole = head, whole
        response = object_in(whole) if head.status == 200 and not self._joiner else None
        if response is None or not self._wire.is_reply(response):
            raise _Refused(head, whole, self._joiner)
        return response

    def _stream(self, head: Head, hidden: HiddenTools) -> Steps[Json]:
        if self._joiner is None:
            self._joiner = self._wire.joiner(self._request)
            yield self._head(head)
        elif rest := self._joiner.pause():
            yield rest
        joiner, decoder = self._joiner, self._wire.decoder()
        joiner.begin(hidden)
        size = 0
        while not joiner.is_over:
            chunk = yield Read()
            size += len(chunk)
            check_size(size)
            if shown := b"".join(map(joiner.take, decoder.feed(chunk))):
                yield shown
            if not chunk:
                break
        if joiner.response is None:
            raise _Refused(head, joiner.failure.raw if joiner.failure else b"", joiner, is_stream=True)
        return joiner.response

    def _close(self, rounds: list[Round]) -> Json:
        """Journal the reply, and return it as the client gets it."""
        self._log_usage()
        told = rounds[-1:] if self._wire.is_structured(self._request) and not self._joiner else rounds
        shown = self._wire.merged([each.response for each in told], [each.hidden for each in told])
        if len(rounds) > 1 and isinstance(usage := shown.get(self._wire.usage_key), dict):
            shown[self._wire.usage_key] = usage | {_TOTAL: self.report.total()}
        if self._joiner and self._joiner.id:
            shown[self._wire.id_key] = self._joiner.id
        self._conversation.remember(rounds, shown)
        self._meter(shown)
        return shown

    def _pass_on(self, refused: _Refused) -> Steps[None]:
        """Give the client the upstream's error."""
        if self._joiner is None:
            yield from self._send_whole(refused.head, refused.body)
        elif refused.is_stream:
            yield self._joiner.finish(None)
        else:
            said = masked(refused.body[:10_000].decode(errors="replace"))[:1000]
            message = f"the upstream answered {refused.head.status}: {said}"
            yield self.failure(error_in(refused.body) or self._wire.error(message, 502, "upstream_error"))

    def _observe(self) -> Steps[None]:
        """Forward the request unchanged, and only work out what its packet would have saved."""
        try:
            yield from self._start(self._compare)
        except Exception as error:
            log.warning("could not observe a request: %s", error, exc_info=not isinstance(error, ClearheadError))
            self.report.fault = f"not observed after {type(error).__name__}"
        if self.report.is_observed:
            yield from forward_metered(
                self._wire, self._request, self._body, self._send, self._head, self._meter_original, may_ask=False
            )
            self._give_back()
        else:
            self._give_back()
            yield from self._forward()

    def _compare(self) -> None:
        self._begin()
        self.report.is_observed = True
        self._bill()

    def _meter_original(self, response: Json | None) -> Steps[None]:
        def log_usage() -> None:
            if response and self._outgoing.packet:
                self._conversation.observe_original(response)
                self._bill(response)
            self._give_back()  # before the client has the end of its reply, and can send the next request

        yield Work(log_usage)

    def _bill(self, response: Json | None = None) -> None:
        if news := self._conversation.news(response):
            self.report.bill(news, self._wire.model(self._request))

    def _send(self, body: bytes) -> Steps[Head]:
        headers = dict(self._headers)
        if self._sends and "idempotency-key" in headers:
            headers["idempotency-key"] += f"-{self._sends}"
        self._sends += 1
        self._is_awaited = True
        head: Head = yield Send(body, headers)
        self._is_awaited = head.status == 200
        return head

    def _send_whole(self, head: Head, body: bytes) -> Steps[None]:
        yield self._head(head, len(body))
        yield body

    def _head(self, head: Head, length: int | None = None) -> Head:
        theirs = [(name, value) for name, value in head.headers if name.lower() not in _OF_THE_BODY]
        return Head(head.status, theirs + self.report.headers(), length)

    def _give_back(self) -> None:
        if self._loan:
            self._pool.give_back(self._loan, len(self._body))
        self._loan = None
