"""Measure a request as its model's provider would, erring high."""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Iterable
from typing import NamedTuple

from clearhead.wire.message import Message, Part
from clearhead.wire.plain import Json, size_in_bytes
from clearhead.wire.request import Request, ToolsSize


class Profile(NamedTuple):
    """How a family of models counts. `docs/how-it-works.md` says where the figures come from."""

    margin: float
    per_call: int
    per_tool_list: int = 0
    per_built_in_tool: int = 0


_OPENAI = Profile(1.0, 3)
_CLAUDE = Profile(1.25, 20, 350, 700)
_DENSE_CLAUDE = _CLAUDE._replace(margin=1.6)
_OTHER = Profile(1.2, 15)
_PROFILES = (
    (re.compile(r"claude-(3|\w+-4([-.][0-6](?!\d)|-\d{8}|@|$)|4)"), _CLAUDE),
    (re.compile(r"claude"), _DENSE_CLAUDE),
    (re.compile(r"(^|[/:.])((chat)?gpt-(4o|4\.|[5-9]|oss)|o\d)"), _OPENAI),
)
_PER_MESSAGE = 4
_PER_REQUEST = 3
# Room for the cache markers that a checkpoint may gain.
_SPARE_BYTES = 200


class Size(NamedTuple):
    """An amount of each thing that a provider limits."""

    tokens: int = 0
    bytes: int = 0
    pictures: int = 0

    def plus(self, other: Size) -> Size:
        return Size(self.tokens + other.tokens, self.bytes + other.bytes, self.pictures + other.pictures)

    def minus(self, other: Size) -> Size:
        return Size(self.tokens - other.tokens, self.bytes - other.bytes, self.pictures - other.pictures)

    def within(self, limit: Size) -> bool:
        return self.tokens <= limit.tokens and self.bytes <= limit.bytes and self.pictures <= limit.pictures


@functools.lru_cache(maxsize=256)
def _profile(model: str) -> Profile:
    return next((profile for pattern, profile in _PROFILES if pattern.search(model)), _OTHER)


class Meter:
    """Count the parts of one request in its model's tokens."""

    def __init__(self, request: Request, margin: float | None = None, held_back: frozenset[str] = frozenset()) -> None:
        """`margin` replaces that of the model's family. The tools that are `held_back` are not counted."""
        self._request, self._held_back = request, held_back
        self._model = request.model.lower()
        self._profile = _profile(self._model)
        self.margin = margin or self._profile.margin
        self._method = self._model, self.margin

    def scale(self, counted: int) -> int:
        """Convert `o200k_base` tokens to this model's."""
        return math.ceil(counted * self.margin)

    def unscale(self, allowance: float) -> int:
        """Return the most `o200k_base` tokens that stay within an allowance of this model's."""
        return math.floor(int(allowance) / self.margin)

    def part(self, part: Part) -> int:
        """Return the tokens of a part, with those of the tools that it loads."""
        if part.media:
            return part.media.tokens(self._model, dense=self._profile is _DENSE_CLAUDE)
        loaded = sum(size for name, size, _ in self._request.schemas if name in part.loads) if part.loads else 0
        return self.scale(part.tokens + loaded) + (self._profile.per_call if part.call_id else 1)

    def part_size(self, part: Part) -> Size:
        """Return the size of a part without its message."""
        return Size(self.part(part), len(part.media.encoded if part.media else part.text), part.kind == "media")

    def messages(self, messages: Iterable[Message], most: float = math.inf) -> Size:
        """Return the size of these messages. It stops counting once the tokens are above `most`."""
        tokens = weight = pictures = 0
        for message in messages:
            way, size = message.measured
            if way != self._method:
                size = self._measure(message)
            tokens, weight, pictures = tokens + size[0], weight + size[1], pictures + size[2]
            if tokens > most:
                break
        return Size(tokens, weight, pictures)

    def _measure(self, message: Message) -> tuple[int, int, int]:
        tokens, pictures, is_lasting = _PER_MESSAGE, 0, True
        for part in message.parts:
            tokens += self.part(part)
            pictures += part.kind == "media"
            is_lasting &= not part.loads  # what those load depends on the request's tools
        size = tokens, message.measured[1][1] or size_in_bytes(message.raw) + len(", "), pictures
        message.measured = self._method if is_lasting else None, size
        return size

    def prompt(self) -> int:
        """Return the tokens of the system prompt and of the other fields that the model reads."""
        fields = sum(self.scale(field.tokens) for field in self._request.prompts)
        return _PER_REQUEST + fields + self.messages(self._request.lead).tokens

    def tools(self, added: list[Json]) -> int:
        """Return the tokens of the tools that are sent, with those that we add."""
        return self._tools(self._request.tools.offer(self._held_back, added))

    def control(self, added: list[Json]) -> Size:
        """Return the size of all but the history."""
        offer = self._request.tools.offer(self._held_back, added)
        weight = sum(len(key) + len('"": , ') + field.bytes for key, field in self._request.fields.items())
        return Size(self.prompt() + self._tools(offer), weight + offer.extra_bytes + _SPARE_BYTES)

    def _tools(self, offer: ToolsSize) -> int:
        if not offer.tokens:
            return 0
        return self.scale(offer.tokens) + self._profile.per_tool_list + offer.built_in * self._profile.per_built_in_tool


_USUAL_REPLY = 8_192


def size_of(request: Request) -> Size:
    """Return the size of a whole request."""
    meter = Meter(request)
    return meter.control([]).plus(meter.messages(request.messages))


def control_of(request: Request) -> tuple[str, ...]:
    """Return hashes that are equal for two requests which a provider's cache reads alike up to their histories."""
    wire = request.wire
    keys = (wire.model_key, wire.tools_key, wire.history_key, *wire.prompt_keys)
    return tuple(request.fields[key].digest for key in keys if key in request.fields)


def reserve_in(window: int, reply_tokens: int | None = None) -> int:
    """Return the part of a window that is kept for the reply, where the server does not insist on more."""
    return min(reply_tokens or _USUAL_REPLY, window // 4)
