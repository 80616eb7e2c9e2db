"""What each format must tell about its replies, and the handling that all share."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

from clearhead.errors import RequestError
from clearhead.wire.formats.base import Wire, tool_name
from clearhead.wire.formats.common import objects_in
from clearhead.wire.formats.streams import Event
from clearhead.wire.marks import marks_in
from clearhead.wire.plain import Json, object_in

TOTAL = "clearhead_total"
"""The key, within a reply's usage, of what all its rounds used together."""
_SEALS = ("signature", "data", "encrypted_content", "reasoning_content")


class Call(NamedTuple):
    id: str
    name: str
    arguments: str


class HiddenTools(NamedTuple):
    """The tools that we added to a request. The client sees no call to one, unless it wraps a call to its own."""

    names: frozenset[str] = frozenset()
    unwrap: Callable[[str, str], tuple[str, Json] | None] = lambda name, arguments: None

    def hides(self, call: Call) -> bool:
        return call.name in self.names and self.unwrap(call.name, call.arguments) is None


class Replies(ABC):
    wire: ClassVar[Wire]
    path: ClassVar[str]
    output_key: ClassVar[str]

    @abstractmethod
    def items(self, response: Json) -> list[Json]:
        """A response as the items that stand for it in the next request's history."""

    @abstractmethod
    def results(self, answers: Sequence[tuple[Call, str]]) -> list[Json]:
        """The history items that answer these calls."""

    @abstractmethod
    def is_cut(self, response: Json) -> bool:
        """Whether the model was stopped before it had finished."""

    @abstractmethod
    def merged(self, responses: Sequence[Json], hidden: Sequence[HiddenTools]) -> Json:
        """The last response, with all that the client may see of each."""

    @abstractmethod
    def joiner(self, request: Mapping[str, Any]) -> StreamJoiner: ...

    @abstractmethod
    def is_structured(self, request: Mapping[str, Any]) -> bool:
        """Whether the reply's text must be one JSON document."""

    @abstractmethod
    def call_in(self, raw: Json) -> Call | None:
        """The call to a client's function that an item, block or entry is, if it is one."""

    @abstractmethod
    def renamed(self, raw: Json, name: str, arguments: Json) -> Json: ...

    @abstractmethod
    def with_calls(self, items: Sequence[Json], change: Callable[[Json], Json]) -> list[Json]:
        """The items, with `change` applied at each place where a call can be."""

    def error(self, message: str, kind: str, code: str) -> Json:
        """The body of an error response."""
        return {"error": {"message": message, "type": kind, "param": None, "code": code}}

    def is_reply(self, response: Json) -> bool:
        """Some gateways send an error with the status 200."""
        output = response.get(self.output_key)
        return isinstance(output, list) and all(isinstance(each, dict) for each in output) and not response.get("error")

    def is_held(self, response: Json) -> bool:
        """Whether a later request may go on from this response by its id."""
        return False

    def seals(self, item: Json) -> list[Any]:
        """What tells an item's reasoning from that of another reply with the same words."""
        blocks = item["content"] if isinstance(item.get("content"), list) else []
        return [holder[key] for holder in (item, *blocks) for key in _SEALS if holder.get(key)]

    def can_hide(self, request: Mapping[str, Any]) -> bool:
        """Whether we get to see the one reply to this request, so that the model can be given our tools."""
        return True

    def asking_for_usage(self, request: Json) -> Json:
        """The request, made to report its usage."""
        return request

    def continued_id(self, request: Mapping[str, Any]) -> str:
        """The id of the response, held by the server, that this request goes on from."""
        return ""

    def continuing(self, request: Mapping[str, Any], id: str, results: Sequence[Json]) -> Json:
        """The request, going on from another response and with these results first."""
        return dict(request)

    def history(self, request: Mapping[str, Any]) -> list[Any]:
        items = request.get(self.wire.history_key)
        return list(items) if isinstance(items, list | tuple) else []

    def extended(self, request: Mapping[str, Any], items: Sequence[Json]) -> Json:
        return {**request, self.wire.history_key: [*self.history(request), *items]}

    def calls(self, items: Sequence[Json]) -> list[Call]:
        """Those that the provider does not answer itself."""
        parts = [part for item in items for part in self.wire.parse(item).parts]
        answered = {part.call_id for part in parts if part.kind != "call" and part.call_id}
        open_calls = (part for part in parts if part.kind == "call" and not part.server)
        return [Call(part.call_id, part.name, part.text) for part in open_calls if part.call_id not in answered]

    def text(self, items: Sequence[Json]) -> str:
        return "".join(part.text for item in items for part in self.wire.parse(item).parts if part.kind == "text")

    def added_tools(self, request: Mapping[str, Any], sent: Mapping[str, Any]) -> frozenset[str]:
        theirs, all_sent = ({tool_name(tool) for tool in each.get("tools") or []} for each in (request, sent))
        return frozenset(all_sent - theirs)

    def visible(self, raws: Sequence[Json], hidden: HiddenTools) -> list[Json]:
        """These items, blocks or entries as the client sees them."""
        shown = []
        for raw in raws:
            call = self.call_in(raw)
            if call is None or call.name not in hidden.names:
                shown.append(raw)
            elif real := hidden.unwrap(call.name, call.arguments):
                shown.append(self.renamed(raw, *real))
        return shown

    def visible_output(self, responses: Sequence[Json], hidden: Sequence[HiddenTools]) -> list[Json]:
        rounds = zip(responses, hidden, strict=True)
        return [
            raw for response, hidden in rounds for raw in self.visible(objects_in(response, self.output_key), hidden)
        ]

    def as_echoed(self, items: Sequence[Json], echo: Sequence[Json]) -> list[Json]:
        """The model's own items, with the arguments and the cache marker that the client's copy of them has."""
        theirs: dict[tuple[str, str], Json] = {}

        def note(raw: Json) -> Json:
            if call := self.call_in(raw):
                theirs[call.id, call.name] = raw
            return raw

        def adopt(raw: Json) -> Json:
            call = self.call_in(raw)
            echoed = self.call_in(theirs.get((call.id, call.name), {})) if call else None
            arguments = object_in(echoed.arguments) if echoed else None
            is_changed = call and arguments is not None and arguments != object_in(call.arguments)
            return self.renamed(raw, call.name, arguments or {}) if call and is_changed else raw

        self.with_calls(echo, note)
        adopted = self.with_calls(items, adopt)
        if (marks := marks_in(list(echo))) and adopted and adopted[-1].get("content"):
            *first, last = self.wire.as_blocks(adopted[-1]["content"])
            if "thinking" not in str(last.get("type")):
                adopted[-1] = adopted[-1] | {"content": [*first, last | marks[-1]]}
        return adopted

    def joined(self, calls: Sequence[Call], ours: Sequence[Json], theirs: Sequence[Json]) -> list[Json]:
        """Our results among the items that the client sent next. Some servers pair results with calls by order."""
        order = {call.id: place for place, call in enumerate(calls)}
        items = [*ours, *theirs]
        places = [order.get(item.get("tool_call_id") or item.get("call_id") or "") for item in items]
        count = places.index(None) if None in places else len(places)
        return [items[number] for number in sorted(range(count), key=lambda n: places[n] or 0)] + items[count:]


class StreamJoiner(ABC):
    """Joins the streams of a reply's rounds into one. The events that would end it wait for `pause` or `finish`."""

    def __init__(self, replies: Replies) -> None:
        self.replies = replies
        self.id: str | None = None
        """The first round's, which the client knows the reply by."""
        self._shown = 0
        self.begin(HiddenTools())

    def begin(self, hidden: HiddenTools) -> None:
        """Start on the next upstream stream."""
        self.hidden = hidden
        self.is_later_round = self.id is not None
        self.response: Json | None = None
        """This round, as it would have come without streaming. None until it is complete."""
        self.failure: Event | None = None
        self.has_output = False
        self.is_over = False

    def take(self, event: Event) -> bytes:
        """What the client gets at once. An event that is not as its format says is the client's to judge."""
        try:
            return self.feed(event)
        except (LookupError, TypeError, AttributeError, ValueError, RequestError):
            return event.raw

    @abstractmethod
    def feed(self, event: Event) -> bytes: ...

    def pause(self) -> bytes:
        """End a round that another follows."""
        return b""

    @abstractmethod
    def finish(self, shown: Json | None) -> bytes:
        """End the stream. `shown` is the merged reply, or None if this round is not complete."""

    @abstractmethod
    def fail(self, body: Json) -> bytes:
        """End the stream with an error response's body."""

    def next_place(self) -> int:
        """The index of the next block, item or call that the client sees."""
        self._shown += 1
        return self._shown - 1
