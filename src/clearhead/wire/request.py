"""Read requests. Each repeats the one before, so only what differs is parsed and hashed again."""

from __future__ import annotations

import hashlib
import itertools
import operator
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

from clearhead import tokens
from clearhead.errors import RequestError
from clearhead.text import compact_json
from clearhead.wire.base import Wire, tool_name, tool_text
from clearhead.wire.blocks import objects_in, result_parts
from clearhead.wire.detect import WIRES, detect
from clearhead.wire.marks import mark_of, marks_in, unmarked
from clearhead.wire.message import Message, Part
from clearhead.wire.plain import Json, digest, plain, size_in_bytes
from clearhead.wire.tools import Definition, definition, is_deferring

MAX_MESSAGES = 200_000
# Options of the SDKs' own calls, which are no part of the body. Headers hold keys, and are never stored.
_NOT_SENT = ("extra_headers", "extra_query", "timeout")


class Offer(NamedTuple):
    """The tools as they are sent. A deferred one takes no tokens until a message loads it."""

    tokens: int
    built_in: int
    extra_bytes: int


@dataclass(eq=False)
class Field:
    """A top-level field of a request. The history's field holds only the leading system messages."""

    value: Any
    _offered: tuple[frozenset[str], list[Json], Offer] | None = None

    @cached_property
    def digest(self) -> str:
        return digest(unmarked(self.value))

    @cached_property
    def bytes(self) -> int:
        return size_in_bytes(self.value)

    @cached_property
    def marks(self) -> list[Json]:
        return marks_in(self.value)

    @cached_property
    def tokens(self) -> int:
        return tokens.count(self.value if isinstance(self.value, str) else compact_json(unmarked(self.value)))

    @cached_property
    def schemas(self) -> list[tuple[str, int, Json]]:
        """For the tools' field: each tool's name, tokens and definition."""
        return [(tool_name(tool), tokens.count(tool_text(tool)), tool) for tool in self.value or []]

    @cached_property
    def functions(self) -> dict[str, Definition]:
        """For the tools' field: the plain functions, but none whose name another tool has too."""
        uses = Counter(name for name, _, _ in self.schemas)
        return {name: found for name, _, tool in self.schemas if uses[name] == 1 and (found := definition(tool))}

    @cached_property
    def is_deferring(self) -> bool:
        return is_deferring(self.value or [])

    def offer(self, held_back: frozenset[str], added: list[Json]) -> Offer:
        """For the tools' field. The last answer is kept, since it is asked for several times at every step."""
        if self._offered is None or self._offered[:2] != (held_back, added):
            sent = (each for each in self.schemas if each[0] not in held_back)
            loaded = [(size, tool) for _, size, tool in sent if not tool.get("defer_loading")]
            gone = sum(len(", ") + size_in_bytes(unmarked(tool)) for name, _, tool in self.schemas if name in held_back)
            offer = Offer(
                tokens=sum(size for size, _ in loaded) + sum(tokens.count(tool_text(tool)) for tool in added),
                built_in=sum(tool.get("type", "custom") not in ("custom", "function") for _, tool in loaded),
                extra_bytes=size_in_bytes(added) - gone,
            )
            self._offered = held_back, list(added), offer
        return self._offered[2]


@dataclass(frozen=True)
class Request:
    wire: Wire
    body: Mapping[str, Any]
    """The caller's own dict."""
    fields: dict[str, Field]
    lead: list[Message]
    messages: list[Message]
    items: Sequence[Any]
    """The caller's own objects: those of `lead`, then those of `messages`."""
    chain: list[str]
    """For each message, a hash of the history up to it."""

    @property
    def model(self) -> str:
        return str(self.get("model") or "")

    @cached_property
    def is_server_held(self) -> bool:
        return self.wire.is_server_held(self.body, self.messages)

    @property
    def schemas(self) -> list[tuple[str, int, Json]]:
        return self.fields["tools"].schemas if "tools" in self.fields else []

    @property
    def functions(self) -> dict[str, Definition]:
        return self.fields["tools"].functions if "tools" in self.fields else {}

    @property
    def prompts(self) -> list[Field]:
        return [self.fields[key] for key in self.wire.prompt_keys if self.get(key)]

    @property
    def reply_tokens(self) -> int | None:
        return next((value for key in self.wire.reply_keys if isinstance(value := self.get(key), int)), None)

    @property
    def head_marks(self) -> list[Json]:
        keys = ("tools", "system", self.wire.history_key)
        return [mark for key in keys if key in self.fields for mark in self.fields[key].marks]

    @property
    def marks(self) -> list[Json]:
        """Those that keep the history in the cache."""
        return [mark for message in self.messages for mark in message.marks] + self.automatic_marks

    @property
    def automatic_marks(self) -> list[Json]:
        return [mark] if (mark := mark_of({"cache_control": self.get("cache_control")})) else []

    def get(self, key: str) -> Any:
        return self.fields[key].value if key in self.fields else None


class Reader:
    def __init__(self, wire: str | None, user_results: bool) -> None:
        self._wire = WIRES[wire] if wire else None
        self._user_results = user_results
        self._last: Request | None = None

    def read(self, body: Mapping[str, Any]) -> Request:
        if not isinstance(body, Mapping):
            raise RequestError(f"a request is the dict that you would send, not a {type(body).__name__}")
        wire = self._wire or detect(body)
        last = self._last if self._last and self._last.wire is wire else None
        items = _items(body, wire)
        parsed = self._parse(wire, items, [*last.lead, *last.messages] if last else [])
        split = next((place for place, message in enumerate(parsed) if not wire.is_lead(message.raw)), len(parsed))
        lead, messages = parsed[:split], parsed[split:]
        values = {**body, wire.history_key: [message.raw for message in lead]}
        fields = _fields(values, last.fields if last else {})
        self._last = Request(wire, body, fields, lead, messages, items, _chain(messages, last))
        return self._last

    def _parse(self, wire: Wire, items: Sequence[Any], known: list[Message]) -> list[Message]:
        parsed = known[: shared_start(operator.ne, items, [message.raw for message in known])]
        for place, item in enumerate(items[len(parsed) :], len(parsed)):
            reusable = place < len(known) and (not place or parsed[-1].role == known[place - 1].role)
            if reusable and item == known[place].raw:
                parsed.append(known[place])
                continue
            try:
                raw = plain(item)
                if not isinstance(raw, dict):
                    raise RequestError(f"a message must be an object, not {type(item).__name__}")
                message = known[place] if reusable and raw == known[place].raw else wire.parse(raw)
            except RequestError as error:
                raise RequestError(f"{wire.history_key}[{place}]: {error}") from None
            if self._user_results and message.role == "user" and parsed and parsed[-1].role == "assistant":
                message = replace(message, role="tool", parts=tuple(result_parts(raw, ("content",), Part("result"))))
            parsed.append(message)
        return parsed


def _items(body: Mapping[str, Any], wire: Wire) -> Sequence[Any]:
    items = body.get(wire.history_key)
    if wire.name == "responses" and "messages" not in body and not isinstance(items, list | tuple | Mapping):
        return [{"role": "user", "content": items}] if items else []
    if not isinstance(items, list | tuple):
        raise RequestError(f"a request in the {wire.name} format needs a list under {wire.history_key!r}")
    if len(items) > MAX_MESSAGES:
        raise RequestError(f"{len(items):,} messages are past the limit of {MAX_MESSAGES:,}")
    return items


def _fields(values: Mapping[str, Any], known: dict[str, Field]) -> dict[str, Field]:
    fields: dict[str, Field] = {}
    for key, value in values.items():
        if key in known and known[key].value == value:
            fields[key] = known[key]
        elif key not in _NOT_SENT and type(value).__name__ not in ("NotGiven", "Omit"):
            try:
                fields[key] = Field(plain(value))
            except RequestError as error:
                raise RequestError(f"{key}: {error}") from None
    if "tools" in fields:
        objects_in({"tools": fields["tools"].value}, "tools")
    return fields


def shared_start(differ: Callable[[Any, Any], bool], new: Sequence[Any], old: Sequence[Any]) -> int:
    """The length of the start that two lists have in common, found without a loop in Python."""
    return next(itertools.compress(itertools.count(), map(differ, new, old)), min(len(new), len(old)))


def _chain(messages: list[Message], last: Request | None) -> list[str]:
    known = last.messages if last else []
    same = shared_start(operator.is_not, messages, known)
    same += shared_start(lambda new, old: new.digest != old.digest, messages[same:], known[same:])
    chain = last.chain[:same] if last else []
    for message in messages[len(chain) :]:
        link = (chain[-1] if chain else "") + message.digest
        chain.append(hashlib.sha256(link.encode()).hexdigest()[:32])
    return chain
