"""Ask the user's model: within its window, under the spending cap, and never twice for the same reply."""

from __future__ import annotations

import contextlib
import functools
import json
import math
import re
import time
from collections import defaultdict
from collections.abc import Callable
from typing import TypeVar

from clearhead import prices
from clearhead.agent.endpoint import HttpEndpoint, NoReply
from clearhead.errors import ClearheadError
from clearhead.evaluation.files import Replies, Reply
from clearhead.prices import Usage
from clearhead.prompts import evaluation as prompts
from clearhead.text import clipped, mend, tokens
from clearhead.text.masking import masked, masked_json
from clearhead.wire.formats import usage_of
from clearhead.wire.formats.base import WireFormat
from clearhead.wire.meter import Meter
from clearhead.wire.plain import Json, digest
from clearhead.wire.request import Reader

_T = TypeVar("_T")

# Where nobody states the window. If it is smaller, the server's refusal costs nothing and corrects it.
_USUAL_WINDOW = 128_000
# Ten questions take about 1,500 tokens. A reasoning model's thoughts count against the same limit.
_USUAL_REPLY = 8_000
# For the roles of the messages, and the sentence that asks again.
_FRAMING = 150
# The share of a refused prompt that is tried next, where the server gives no figures.
_AFTER_A_REFUSAL = 0.7
# With less room than this, the instructions leave none for a history.
_LEAST_ROOM = 1_000
# No tokenizer needs so few tokens beside ours. The server has dropped a part of the prompt, as Ollama does.
_LEAST_READ = 0.5
_RETRIES = 4
_FAULT_WIDTH = 120
# Only so many braces are tried as the start of a reply's JSON, since each try may read all the rest.
_MOST_STARTS = 50


class CapReached(ClearheadError):
    """The next call could take the spending past the cap."""


class WindowShrank(ClearheadError):
    """The server took less than we thought. The model's `room` is now smaller, and the work can be tried again."""


class Unusable(ValueError):
    """A reply cannot be used, or a prompt cannot be sent. The evaluation goes on without it."""


class Model:
    """The one model that an evaluation calls. `priced_as` is a model with a listed price."""

    def __init__(
        self,
        name: str,
        endpoint: HttpEndpoint,
        wire: WireFormat,
        replies: Replies,
        priced_as: str,
        cap: float,
        window: int | None,
        reply_tokens: int | None,
    ) -> None:
        self.name, self.priced_as = name, priced_as
        self._endpoint, self._wire, self._replies, self._cap = endpoint, wire, replies, cap
        stated = None if window else endpoint.window(name)
        self.window = window or (stated and stated.tokens) or prices.window(name) or _USUAL_WINDOW
        self._reply_tokens = reply_tokens
        self._meter = Meter(Reader(wire.name, False).read(wire.blank(name, None)))
        self.room = self._room_in(self.window)
        """The most that a prompt may hold, by our count."""
        self.paid = 0.0
        """The dollars that this run has spent."""
        self.dollars = defaultdict[str, float](float)
        """By purpose, with the replies that an earlier run paid for."""
        self._used: set[str] = set()
        self._check_room()

    @property
    def calls(self) -> int:
        return len(self._used)

    def fits(self, instructions: str, text: str) -> bool:
        return tokens.fits(text, self.room - tokens.count(instructions))

    def price(self, prompt_tokens: int, reply_tokens: int) -> float:
        """Return the dollars for a call whose prompt has so many tokens by our count, none of them cached."""
        return self._cost(Usage(0, self._meter.scale(prompt_tokens + _FRAMING), reply_tokens))

    def prose(self, purpose: str, instructions: str, text: str) -> str:
        """Return the model's reply, or raise `Unusable`."""
        if not self.fits(instructions, text):
            raise Unusable("the prompt is too long for the model's window")
        return self._ask(purpose, instructions, text, masked)

    def data(self, purpose: str, instructions: str, text: str, read: Callable[[Json], _T]) -> _T:
        """Return what `read` makes of the JSON object in the reply. If it raises `ValueError`, ask once more."""
        if not self.fits(instructions, text):
            raise Unusable("the prompt is too long for the model's window")

        def attempt(prompt: str) -> _T:
            if (found := _object_in(self._ask(purpose, instructions, prompt, _masked_as_json))) is None:
                raise Unusable("it holds no JSON object")
            return read(found)

        try:
            return attempt(text)
        except ValueError as error:
            fault = clipped(str(error), _FAULT_WIDTH)
        try:
            return attempt(prompts.again(text, fault))
        except ValueError as error:
            raise Unusable(f"two replies were of no use: {clipped(str(error), _FAULT_WIDTH)}") from None

    def _cost(self, usage: Usage) -> float:
        return prices.cost(self.priced_as, usage, is_written=self._wire.caches_unasked)

    def _ask(self, purpose: str, instructions: str, text: str, mask: Callable[[str], str]) -> str:
        key = digest([self._endpoint.name, self.name, instructions, text])
        size, limit = tokens.count(instructions) + tokens.count(text), self._reply_limit(self.window)
        reply = self._replies.saved.get(key)
        if reply is None or 0 < reply.cut_at < limit:
            reply = self._buy(key, instructions, text, size, mask)
        if key not in self._used:
            self._used.add(key)
            self.dollars[purpose] += self._cost(reply.usage)
        if 0 < (read := reply.usage.cached + reply.usage.new) < _LEAST_READ * size:
            raise self._shrunk(read, size)
        if reply.cut_at:
            raise Unusable(f"it was cut off at {reply.cut_at:,} tokens (--reply-tokens)")
        return reply.text

    def _buy(self, key: str, instructions: str, text: str, size: int, mask: Callable[[str], str]) -> Reply:
        wire, limit = self._wire, self._reply_limit(self.window)
        if self.paid + self.price(size, limit) > self._cap:
            raise CapReached(f"the next call could pass the cap of ${self._cap:g}")
        # No prompt is sent twice, so none is worth the price of a cache write.
        request = wire.instructed(wire.unmarked(wire.blank(self.name, limit)), mend(instructions))
        response = self._send(wire.extended(request, [wire.text_message("user", mend(text))]), size)
        said = mend(wire.reply_text(wire.reply_items(response)))
        usage = usage_of(response)
        if not (usage and usage.cached + usage.new):
            usage = Usage(0, self._meter.scale(size), self._meter.scale(tokens.count(said)))
        self.paid += self._cost(usage)
        self._replies.add(reply := Reply(key, mask(said), usage, limit * wire.is_cut(response)))
        return reply

    def _send(self, request: Json, size: int, retries: int = 0) -> Json:
        try:
            return self._endpoint.send(request)
        except NoReply as failure:
            if overflow := failure.overflow and failure.overflow.less_echoes(request):
                raise self._shrunk(overflow.window and overflow.window.tokens, size) from None
            if retries == _RETRIES or (seconds := failure.pause(retries)) is None:
                raise
        time.sleep(seconds)
        return self._send(request, size, retries + 1)

    def _shrunk(self, window: int | None, refused: int) -> WindowShrank:
        self.window = min(window or self.window, self.window)
        room = self._room_in(self.window)
        self.room = room if room < min(refused, self.room) else int(min(refused, self.room) * _AFTER_A_REFUSAL)
        self._check_room()
        return WindowShrank()

    def _check_room(self) -> None:
        if self.room < _LEAST_ROOM:
            raise ClearheadError(
                f"the model's window leaves under {_LEAST_ROOM:,} tokens for a prompt, too few to test"
            )

    def _reply_limit(self, window: int) -> int:
        return self._reply_tokens or min(_USUAL_REPLY, math.ceil(window / 4))

    def _room_in(self, window: int) -> int:
        return self._meter.unscale(window - self._reply_limit(window)) - _FRAMING


def _object_in(text: str) -> Json | None:
    """Return the first JSON object in a text. Models put fences, sentences and their thoughts around it."""
    text = text.rpartition("</think>")[2] if text.lstrip().startswith("<think>") else text
    decode = functools.partial(json.JSONDecoder(strict=False).raw_decode, text)
    for start in [match.start() for match in re.finditer(r'\{\s*"', text)][:_MOST_STARTS]:
        with contextlib.suppress(ValueError, RecursionError):
            found: Json = json.loads(mend(json.dumps(decode(start)[0], ensure_ascii=False)))
            return found
    return None


def _masked_as_json(text: str) -> str:
    """Mask a reply string by string, since a mask in its raw text could swallow a closing quote."""
    found = _object_in(text)
    return masked(text) if found is None else json.dumps(masked_json(found), ensure_ascii=False)
