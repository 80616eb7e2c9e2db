"""Ask the user's model for prose or for JSON, within its window."""

from __future__ import annotations

import contextlib
import functools
import json
import math
import re
import threading
from collections.abc import Callable
from typing import NamedTuple, TypeVar

from clearhead import prices
from clearhead.errors import ClearheadError
from clearhead.evaluation.caller import FRAMING, Caller, Prompt, Stopped, TooLong
from clearhead.evaluation.replies import Replies
from clearhead.prompts import evaluation as prompts
from clearhead.text import clipped, mend, tokens
from clearhead.text.masking import masked, masked_json
from clearhead.wire.plain import Json

_T = TypeVar("_T")

# Where nobody states the window. If it is smaller, the server's refusal costs nothing and corrects it.
_USUAL_WINDOW = 128_000
# Ten questions take about 1,500 tokens. A reasoning model's thoughts count against the same limit.
_USUAL_REPLY = 8_000
# The share of a refused prompt that is tried next, where the server gives no figures.
_AFTER_A_REFUSAL = 0.7
# With less room than this, the instructions leave none for a history.
_LEAST_ROOM = 1_000
# No tokenizer needs so few tokens beside ours. The server has dropped a part of the prompt, as Ollama does.
_LEAST_READ = 0.5
_FAULT_WIDTH = 120
# Only so many braces are tried as the start of a reply's JSON, since each try may read all the rest.
_MOST_STARTS = 50


class WindowShrank(ClearheadError):
    """The server took less than we thought. The model's `room` is now smaller, and the work can be tried again."""


class Unusable(ValueError):
    """A reply cannot be used, or a prompt cannot be sent. The evaluation goes on without it."""


class Window(NamedTuple):
    tokens: int
    room: int
    """The most that a prompt may hold, by our count."""


class Charge(NamedTuple):
    """What one reply cost, in this run or an earlier one."""

    purpose: str
    dollars: float


class Model:
    """The model as the test of one conversation sees it: what is known of its window, and the replies used."""

    def __init__(self, caller: Caller, window: int | None, reply_tokens: int | None) -> None:
        self.caller = caller
        self._reply_tokens = reply_tokens
        if not window:
            stated = caller.endpoint.window(caller.model)
            window = stated.tokens if stated else prices.window(caller.model) or _USUAL_WINDOW
        self.window = _checked(Window(window, self._room_in(window)))
        self.charges: dict[str, Charge] = {}
        """By the reply's key."""
        self._kept: Replies = caller.file
        self._stop = threading.Event()

    @property
    def room(self) -> int:
        return self.window.room

    def for_next_conversation(self, kept: Replies) -> Model:
        """Return a model that starts with this one's window, has used no reply, and has its replies `kept` there."""
        model = Model(self.caller, self.window.tokens, self._reply_tokens)
        model.window = self.window
        model._kept = kept
        return model

    def stop(self) -> None:
        """Let no further call begin. Any thread may ask this."""
        self._stop.set()

    def raise_if_stopped(self) -> None:
        if self._stop.is_set():
            raise Stopped

    def fits(self, instructions: str, text: str) -> bool:
        return tokens.fits(text, self.room - tokens.count(instructions))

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

    def _ask(self, purpose: str, instructions: str, text: str, mask: Callable[[str], str]) -> str:
        size = tokens.count(instructions) + tokens.count(text)
        prompt = Prompt(instructions, text, size, self._reply_limit(self.window.tokens), mask)
        try:
            reply = self.caller.reply(prompt, self._kept, self._stop)
        except TooLong as refusal:
            self._shrink(refusal.window, size)
            raise WindowShrank from None
        self.charges.setdefault(reply.key, Charge(purpose, self.caller.cost(reply.usage)))
        read = reply.usage.cached + reply.usage.new
        if 0 < read < _LEAST_READ * size:
            self._shrink(read, size)
            raise WindowShrank
        if reply.cut_at:
            raise Unusable(f"it was cut off at {reply.cut_at:,} tokens (--reply-tokens)")
        return reply.text

    def _shrink(self, stated: int | None, refused: int) -> None:
        """Lower the window to what the server stated, and the room to less than the prompt that it did not take."""
        window = min(stated or self.window.tokens, self.window.tokens)
        too_much = min(refused, self.room)
        room = self._room_in(window)
        if room >= too_much:
            room = int(too_much * _AFTER_A_REFUSAL)
        self.window = _checked(Window(window, room))

    def _reply_limit(self, window: int) -> int:
        return self._reply_tokens or min(_USUAL_REPLY, math.ceil(window / 4))

    def _room_in(self, window: int) -> int:
        return self.caller.meter.unscale(window - self._reply_limit(window)) - FRAMING


def _checked(window: Window) -> Window:
    if window.room < _LEAST_ROOM:
        raise ClearheadError(f"the model's window leaves under {_LEAST_ROOM:,} tokens for a prompt, too few to test")
    return window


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
