"""Read requests. Each repeats the one before, so only what differs is parsed and hashed again."""

from __future__ import annotations

import bisect
import functools
import hashlib
import itertools
import operator
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import msgspec

from clearhead.errors import RequestError
from clearhead.lazy import lazy
from clearhead.text import compact_json, tokens
from clearhead.wire.credentials import without_credentials
from clearhead.wire.formats import DEFAULT, FORMATS, detect
from clearhead.wire.formats.base import Body, WireFormat
from clearhead.wire.message import Definition, Message, marks_of
from clearhead.wire.plain import Json, copied, digest, objects_in, plain, size_in_bytes

_BLOCK = 32
# Long strings compare quickly as they are, and are not worth a second copy.
_LARGEST_BLOCK = 2_000 * _BLOCK


class LastItems:
    """The last request's items, kept to find where the next one differs. Any of them may have been edited in place.

    Our copies lie all over the memory, so a block of them is far quicker to compare when it is packed.
    """

    def __init__(self) -> None:
        self.raws: list[Json] = []
        self._blocks: list[bytes | None] = []

    def shared(self, items: Sequence[Any]) -> int:
        """Return how many of these items start the last request too."""
        for number, block in enumerate([*self._blocks, None]):
            span = slice(number * _BLOCK, (number + 1) * _BLOCK)
            if block and block == _packed(items[span]):
                continue
            if (same := shared_start(operator.ne, items[span], self.raws[span])) < _BLOCK:
                break
        return span.start + same

    def replace(self, start: int, raws: list[Json]) -> None:
        """Replace the items from `start` on."""
        self.raws[start:] = raws
        del self._blocks[start // _BLOCK :]
        for number in range(len(self._blocks), len(self.raws) // _BLOCK):
            block = _packed(self.raws[number * _BLOCK : (number + 1) * _BLOCK])
            self._blocks.append(block if block and len(block) <= _LARGEST_BLOCK else None)


def shared_start(differ: Callable[[Any, Any], bool], new: Sequence[Any], old: Sequence[Any]) -> int:
    """Return the length of the start that two lists have in common, found without a loop in Python."""
    return next(itertools.compress(itertools.count(), map(differ, new, old)), min(len(new), len(old)))


def _packed(items: Sequence[Any]) -> bytes | None:
    """Return the items as bytes. None if they hold an SDK's objects, a lone surrogate or a huge number."""
    try:
        return msgspec.msgpack.encode(items)
    except (TypeError, ValueError, OverflowError, RecursionError):
        return None


# Options of the SDKs' own calls, which are no part of the body. Headers hold keys, and are never stored.
_NOT_SENT = ("extra_headers", "extra_query", "timeout")


class ToolsSize(NamedTuple):
    """The size of the tools as they are sent. A deferred one takes no tokens until a message loads it."""

    tokens: int
    built_in: int
    extra_bytes: int
    added: str
    """The digest of the tools that we add."""


@dataclass(eq=False)
class Field:
    """A top-level field of a request. The history's field holds only the leading system messages.

    A field that has not changed since the last request is the same object, with all that is known of it.
    """

    wire: WireFormat
    value: Any
    """Without credentials. A packet takes those from the caller's own request."""
    given: Any = field(repr=False)
    """With them: only to be measured, and compared with the next request's."""
    _offered: tuple[tuple[frozenset[str], list[Json], ToolsSize], ...] = ()

    @lazy
    def digest(self) -> str:
        return digest(self.wire.unmarked(self.value))

    @lazy
    def bytes(self) -> int:
        return size_in_bytes(self.given)

    @lazy
    def marks(self) -> list[Json]:
        return self.wire.marks_in(self.value)

    @lazy
    def tokens(self) -> int:
        return tokens.count(self.value if isinstance(self.value, str) else compact_json(self.wire.unmarked(self.value)))

    @property
    def _tools(self) -> Sequence[Json]:
        return self.wire.tools({self.wire.tools_key: self.value})

    @lazy
    def schemas(self) -> list[tuple[str, int, Json]]:
        """For the tools' field: each tool's name, tokens and definition."""
        return [(self.wire.tool_name(tool), tokens.count(self.wire.tool_text(tool)), tool) for tool in self._tools]

    @lazy
    def functions(self) -> dict[str, Definition]:
        """For the tools' field: the plain functions, but none whose name another tool has too."""
        uses = Counter(name for name, _, _ in self.schemas)
        return {
            name: found for name, _, tool in self.schemas if uses[name] == 1 and (found := self.wire.definition(tool))
        }

    @lazy
    def read_only(self) -> dict[str, bool]:
        """For the tools' field: whether a tool only reads, for each whose MCP annotations say."""
        hints = ((name, self.wire.read_only_hint(tool)) for name, _, tool in self.schemas)
        return {name: hint for name, hint in hints if hint is not None}

    @lazy
    def is_deferring(self) -> bool:
        return self.wire.is_deferring(self._tools)

    def offer(self, held_back: frozenset[str], added: list[Json]) -> ToolsSize:
        """Return the size of the tools that are sent. A step asks several times, with ours and without."""
        for known_held_back, known_added, known in self._offered:
            if (known_held_back, known_added) == (held_back, added):
                return known
        sent = (each for each in self.schemas if each[0] not in held_back)
        loaded = [(size, tool) for _, size, tool in sent if not self.wire.is_deferred(tool)]
        gone = sum(
            len(", ") + size_in_bytes(self.wire.unmarked(tool)) for name, _, tool in self.schemas if name in held_back
        )
        offer = ToolsSize(
            tokens=sum(size for size, _ in loaded) + sum(tokens.count(self.wire.tool_text(tool)) for tool in added),
            built_in=sum(bool(self.wire.built_in_type(tool)) for _, tool in loaded),
            extra_bytes=size_in_bytes(added) - gone,
            added=digest(added),
        )
        self._offered = (*self._offered[-1:], (held_back, list(added), offer))
        return offer


def _fields_of(wire: WireFormat, values: Mapping[str, Any], known: dict[str, Field]) -> dict[str, Field]:
    fields: dict[str, Field] = {}
    for key, value in values.items():
        if key in known and known[key].given == value:
            fields[key] = known[key]
        elif key not in _NOT_SENT and type(value).__name__ not in ("NotGiven", "Omit"):
            try:
                given = plain(value)
            except RequestError as error:
                raise RequestError(f"{key}: {error}") from None
            fields[key] = Field(wire, given if (kept := without_credentials(given, str(key))) == given else kept, given)
    if (key := wire.tools_key) in fields and fields[key] is not known.get(key):
        objects_in({key: wire.tools({key: fields[key].value})}, key)  # raises unless they are objects
    return fields


MAX_MESSAGES = 200_000


@functools.cache
def _no_tools(wire: WireFormat) -> Field:
    return Field(wire, None, None)


@dataclass(frozen=True)
class Request:
    """A parsed request. `lead` holds the system messages that start its history, and `messages` the rest.

    It holds none of the caller's objects, so it neither follows their changes nor keeps them alive.
    """

    wire: WireFormat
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
        return self.wire.model(self.values)

    @lazy
    def digests(self) -> dict[str, str]:
        return {key: field.digest for key, field in self.fields.items()}

    @lazy
    def values(self) -> Json:
        """The fields as a dict, for the format's methods."""
        return {key: field.value for key, field in self.fields.items()}

    @lazy
    def tools(self) -> Field:
        """The tools' field, which is empty if the request has none."""
        return self.fields.get(self.wire.tools_key) or _no_tools(self.wire)

    @property
    def schemas(self) -> list[tuple[str, int, Json]]:
        return self.tools.schemas

    @property
    def functions(self) -> dict[str, Definition]:
        return self.tools.functions

    @property
    def read_only(self) -> dict[str, bool]:
        return self.tools.read_only

    @lazy
    def tool_names(self) -> list[str]:
        """Of all that the caller declares, in the tools' field or in the history."""
        in_items = self.wire.item_tools(message.raw for message in itertools.chain(self.lead, self.messages))
        return [*(name for name, _, _ in self.schemas), *map(self.wire.tool_name, in_items)]

    @lazy
    def has_tools(self) -> bool:
        return self.wire.has_tools(self.values, itertools.chain(self.lead, self.messages))

    @property
    def prompts(self) -> list[Field]:
        return [self.fields[key] for key in self.wire.prompt_keys if self.get(key)]

    @property
    def reply_tokens(self) -> int | None:
        return self.wire.reply_tokens(self.values)

    @property
    def head_marks(self) -> list[Json]:
        keys = (self.wire.tools_key, self.wire.system_key, self.wire.history_key)
        return [mark for key in keys if key in self.fields for mark in self.fields[key].marks]

    @lazy
    def marks(self) -> list[Json]:
        """Those that keep the history in the cache."""
        return marks_of(self.messages[place] for place in self.marked) + self.automatic_marks

    @property
    def automatic_marks(self) -> list[Json]:
        return self.wire.automatic_marks(self.values)

    @property
    def cache_seconds(self) -> int | None:
        """How long the provider keeps the history in its cache, if the markers say."""
        return self.wire.cache_seconds(self.marks)

    def with_tools(self, body: Body, held_back: frozenset[str], ours: Sequence[Json]) -> Json:
        """Return this request's `body` without the tools that are held back, and with ours after the others.

        Clients put their cache marker on the last tool. If that is held back, ours takes the marker over.
        """
        wire, read = self.wire, self.schemas
        sent = [tool for tool, (name, _, _) in zip(wire.tools(body), read, strict=True) if name not in held_back]
        sent += copied(ours)
        if held_back and any(name in held_back and wire.tool_mark(tool) for name, _, tool in read):
            sent[-1] |= next(mark for _, _, tool in reversed(read) if (mark := wire.tool_mark(tool)))
        return wire.with_tools(body, sent)

    def as_body(self) -> Json:
        """Return it as the caller sent it, without its fields' credentials and the SDK's own options."""
        body = {key: copied(field.value) for key, field in self.fields.items()}
        body[self.wire.history_key] += [copied(message.raw) for message in self.messages]
        return body

    def get(self, key: str) -> Any:
        return self.fields[key].value if key in self.fields else None


class Reader:
    """Read the requests of one conversation, one after another. `wire` is None to detect the format."""

    def __init__(self, wire: str | None, user_results: bool) -> None:
        self._wire = FORMATS[wire] if wire else None
        self._user_results = user_results
        self._last: Request | None = None
        self._parsed: list[Message] = []
        """The last request's `lead` and `messages`."""
        self._last_items = LastItems()

    def read(self, body: Mapping[str, Any]) -> Request:
        """Return the parsed request. Raise `RequestError` if it is malformed."""
        if not isinstance(body, dict | Mapping):
            raise RequestError(f"a request is the dict that you would send, not a {type(body).__name__}")
        wire = self._wire or detect(body)
        if (last := self._last if self._last and self._last.wire is wire else None) is None:
            self._last, self._parsed, self._last_items = None, [], LastItems()
        items = items_of(body, wire)
        same = self._last_items.shared(items)
        new = self._parse(wire, items, same)
        self._last = None  # the lists no longer match it, and the fields may yet be refused
        self._parsed[same:] = new
        self._last_items.replace(same, [message.raw for message in new])
        split = wire.lead_count(self._last_items.raws)
        fields = _fields_of(
            wire, {**wire.fields(body), wire.history_key: self._last_items.raws[:split]}, last.fields if last else {}
        )
        lead, messages, same = self._parsed[:split], self._parsed[split:], max(same - split, 0)
        marked = last.marked[: bisect.bisect_left(last.marked, same)] if last else []
        marked += [place for place, message in enumerate(messages[same:], same) if message.marks]
        is_held = wire.is_server_held(body, messages if last and last.is_server_held else messages[same:])
        self._last = Request(wire, fields, lead, messages, _chain(messages, last, same), marked, is_held)
        return self._last

    def _parse(self, wire: WireFormat, items: Sequence[Any], same: int) -> list[Message]:
        """Parse the items after the first `same`."""
        known, parsed = self._parsed, self._parsed[same - 1 : same] if same else []
        for place, item in enumerate(items[same:], same):
            reusable = place < len(known) and (not place or parsed[-1].role == known[place - 1].role)
            if reusable and item == known[place].raw:
                parsed.append(wire.paired(known[place], parsed[-1]) if parsed else known[place])
                continue
            try:
                raw = plain(item)
                if not isinstance(raw, dict):
                    raise RequestError(f"a message must be an object, not {type(item).__name__}")
                message = known[place] if reusable and raw == known[place].raw else wire.parse(raw)
            except RequestError as error:
                raise RequestError(f"{wire.history_key}[{place}]: {error}") from None
            if self._user_results and message.role == "user" and parsed and parsed[-1].role == "assistant":
                message = wire.as_result(message)
            parsed.append(wire.paired(message, parsed[-1]) if parsed else message)
        return parsed[bool(same) :]


def empty_request() -> Request:
    """Return a request with no history, for a conversation that has had no step yet."""
    return Reader(DEFAULT.name, False).read({DEFAULT.history_key: []})


def items_of(body: Mapping[str, Any], wire: WireFormat) -> Sequence[Any]:
    """Return the caller's own objects: those of a request's `lead`, then those of its `messages`."""
    items = wire.given_history(body)
    if not isinstance(items, list | tuple):
        raise RequestError(f"a request in the {wire.name} format needs a list under {wire.history_key!r}")
    if len(items) > MAX_MESSAGES:
        raise RequestError(f"{len(items):,} messages are past the limit of {MAX_MESSAGES:,}")
    return items


def _chain(messages: list[Message], last: Request | None, same: int) -> list[str]:
    """Return a hash of the history up to each message.

    The first `same` messages are the last request's. Of the others, some may have only lost a cache marker.
    """
    if last and same < len(last.messages):
        same += shared_start(lambda new, old: new.digest != old.digest, messages[same:], last.messages[same:])
    chain = last.chain[:same] if last else []
    for message in messages[len(chain) :]:
        link = (chain[-1] if chain else "") + message.digest
        chain.append(hashlib.sha256(link.encode()).hexdigest()[:32])
    return chain
