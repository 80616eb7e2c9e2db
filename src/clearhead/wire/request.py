"""Read requests. Each repeats the one before, so only what differs is parsed and hashed again."""

from __future__ import annotations

import bisect
import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from clearhead.errors import RequestError
from clearhead.lazy import lazy
from clearhead.wire.base import Wire
from clearhead.wire.blocks import result_parts
from clearhead.wire.detect import WIRES, detect
from clearhead.wire.fields import Field, Offer, fields_of
from clearhead.wire.message import Message, Part, marks_of
from clearhead.wire.plain import Json, copied, plain
from clearhead.wire.seen import Seen, shared_start
from clearhead.wire.tools import Definition

MAX_MESSAGES = 200_000
_NO_TOOLS = Field([], [])


@dataclass(frozen=True)
class Request:
    """Our own copy. It holds none of the caller's objects, so it neither follows their changes nor keeps them alive."""

    wire: Wire
    fields: dict[str, Field]
    lead: list[Message]
    messages: list[Message]
    chain: list[str]
    """For each message, a hash of the history up to it."""
    marked: list[int]
    """The places of the messages that have a cache marker."""
    is_server_held: bool

    @lazy
    def model(self) -> str:
        return str(self.get("model") or "")

    @lazy
    def digests(self) -> dict[str, str]:
        return {key: field.digest for key, field in self.fields.items()}

    @property
    def schemas(self) -> list[tuple[str, int, Json]]:
        return self.fields["tools"].schemas if "tools" in self.fields else []

    @property
    def functions(self) -> dict[str, Definition]:
        return self.fields["tools"].functions if "tools" in self.fields else {}

    @property
    def read_only(self) -> dict[str, bool]:
        return self.fields.get("tools", _NO_TOOLS).read_only

    @lazy
    def has_tools(self) -> bool:
        return bool(self.get("tools") or self.get("functions")) or self.wire.holds_tools([*self.lead, *self.messages])

    @property
    def prompts(self) -> list[Field]:
        return [self.fields[key] for key in self.wire.prompt_keys if self.get(key)]

    @property
    def reply_tokens(self) -> int | None:
        return self.wire.reply_tokens(self.get)

    @property
    def head_marks(self) -> list[Json]:
        keys = ("tools", "system", self.wire.history_key)
        return [mark for key in keys if key in self.fields for mark in self.fields[key].marks]

    @lazy
    def marks(self) -> list[Json]:
        """Those that keep the history in the cache."""
        return marks_of(self.messages[place] for place in self.marked) + self.automatic_marks

    @property
    def automatic_marks(self) -> list[Json]:
        return [{"cache_control": copied(control)}] if (control := self.get("cache_control")) else []

    def offer(self, held_back: frozenset[str], added: list[Json]) -> Offer:
        return self.fields.get("tools", _NO_TOOLS).offer(held_back, added)

    def as_body(self) -> Json:
        """As the caller sent it, but for its fields' credentials and what was never part of the body."""
        body = {key: copied(field.value) for key, field in self.fields.items()}
        body[self.wire.history_key] += [copied(message.raw) for message in self.messages]
        return body

    def get(self, key: str) -> Any:
        return self.fields[key].value if key in self.fields else None


class Reader:
    def __init__(self, wire: str | None, user_results: bool) -> None:
        self._wire = WIRES[wire] if wire else None
        self._user_results = user_results
        self._last: Request | None = None
        self._known: list[Message] = []
        """The last request's `lead` and `messages`."""
        self._seen = Seen()

    def read(self, body: Mapping[str, Any]) -> Request:
        if not isinstance(body, dict | Mapping):
            raise RequestError(f"a request is the dict that you would send, not a {type(body).__name__}")
        wire = self._wire or detect(body)
        if (last := self._last if self._last and self._last.wire is wire else None) is None:
            self._last, self._known, self._seen = None, [], Seen()
        items = items_of(body, wire)
        same = self._seen.shared(items)
        new = self._parse(wire, items, same)
        self._last = None  # the lists no longer match it, and the fields may yet be refused
        self._known[same:] = new
        self._seen.replace(same, [message.raw for message in new])
        split = wire.lead_count(self._seen.raws)
        fields = fields_of({**body, wire.history_key: self._seen.raws[:split]}, last.fields if last else {})
        lead, messages, same = self._known[:split], self._known[split:], max(same - split, 0)
        marked = last.marked[: bisect.bisect_left(last.marked, same)] if last else []
        marked += [place for place, message in enumerate(messages[same:], same) if message.marks]
        is_held = wire.is_server_held(body, messages if last and last.is_server_held else messages[same:])
        self._last = Request(wire, fields, lead, messages, _chain(messages, last, same), marked, is_held)
        return self._last

    def _parse(self, wire: Wire, items: Sequence[Any], same: int) -> list[Message]:
        """The items after the first `same`."""
        known, parsed = self._known, self._known[same - 1 : same] if same else []
        for place, item in enumerate(items[same:], same):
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
                message = Message("tool", tuple(result_parts(raw, ("content",), Part("result"))), message.raw)
            parsed.append(message)
        return parsed[bool(same) :]


def items_of(body: Mapping[str, Any], wire: Wire) -> Sequence[Any]:
    """The caller's own objects: those of a request's `lead`, then those of its `messages`."""
    items = body.get(wire.history_key)
    if wire.name == "responses" and "messages" not in body and not isinstance(items, list | tuple | Mapping):
        return [{"role": "user", "content": items}] if items else []
    if not isinstance(items, list | tuple):
        raise RequestError(f"a request in the {wire.name} format needs a list under {wire.history_key!r}")
    if len(items) > MAX_MESSAGES:
        raise RequestError(f"{len(items):,} messages are past the limit of {MAX_MESSAGES:,}")
    return items


def _chain(messages: list[Message], last: Request | None, same: int) -> list[str]:
    """The first `same` messages are the last request's. Of the others, some may have only lost a cache marker."""
    if last and same < len(last.messages):
        same += shared_start(lambda new, old: new.digest != old.digest, messages[same:], last.messages[same:])
    chain = last.chain[:same] if last else []
    for message in messages[len(chain) :]:
        link = (chain[-1] if chain else "") + message.digest
        chain.append(hashlib.sha256(link.encode()).hexdigest()[:32])
    return chain
