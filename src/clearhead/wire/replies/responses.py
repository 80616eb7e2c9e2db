"""Replies in OpenAI Responses."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from clearhead.text import compact_json
from clearhead.wire.detect import WIRES
from clearhead.wire.formats.base import tool_name
from clearhead.wire.formats.common import objects_in, string
from clearhead.wire.formats.streams import Event, encode
from clearhead.wire.plain import Json
from clearhead.wire.replies.base import Call, HiddenTools, Replies, StreamJoiner

_OPENINGS = ("response.created", "response.queued", "response.in_progress")
_ENDINGS = ("response.completed", "response.incomplete")
_ADDED, _DONE, _FAILED = "response.output_item.added", "response.output_item.done", "response.failed"
_ARGUMENTS = "response.function_call_arguments"


class ResponsesReplies(Replies):
    wire = WIRES["responses"]
    path = "/responses"
    output_key = "output"

    def items(self, response: Json) -> list[Json]:
        output = objects_in(response, "output")
        return [{key: value for key, value in item.items() if value is not None} for item in output]

    def results(self, answers: Sequence[tuple[Call, str]]) -> list[Json]:
        return [{"type": "function_call_output", "call_id": call.id, "output": text} for call, text in answers]

    def is_cut(self, response: Json) -> bool:
        return response.get("status") not in (None, "completed")

    def merged(self, responses: Sequence[Json], hidden: Sequence[HiddenTools]) -> Json:
        return _without_our_tools(responses[-1], hidden[-1]) | {"output": self.visible_output(responses, hidden)}

    def joiner(self, request: Mapping[str, Any]) -> StreamJoiner:
        return _Joiner(self)

    def is_structured(self, request: Mapping[str, Any]) -> bool:
        text = request.get("text")
        return isinstance(text, dict) and text.get("format") not in (None, {"type": "text"})

    def call_in(self, raw: Json) -> Call | None:
        if raw.get("type") != "function_call":
            return None
        return Call(string(raw.get("call_id")), string(raw.get("name")), string(raw.get("arguments")))

    def renamed(self, raw: Json, name: str, arguments: Json) -> Json:
        return raw | {"name": name, "arguments": compact_json(arguments)}

    def with_calls(self, items: Sequence[Json], change: Callable[[Json], Json]) -> list[Json]:
        return list(map(change, items))

    def can_hide(self, request: Mapping[str, Any]) -> bool:
        return not request.get("background")

    def history(self, request: Mapping[str, Any]) -> list[Any]:
        text = request.get("input")
        return [{"role": "user", "content": text}] if text and isinstance(text, str) else super().history(request)

    def is_held(self, response: Json) -> bool:
        return response.get("store") is not False

    def continued_id(self, request: Mapping[str, Any]) -> str:
        return string(request.get("previous_response_id"))

    def continuing(self, request: Mapping[str, Any], id: str, results: Sequence[Json]) -> Json:
        return {**request, "previous_response_id": id, "input": [*results, *self.history(request)]}


def _without_our_tools(response: Json, hidden: HiddenTools) -> Json:
    """A response repeats the tools of its request."""
    tools = objects_in(response, "tools")
    return response | {"tools": [tool for tool in tools if tool_name(tool) not in hidden.names]} if tools else response


class _Joiner(StreamJoiner):
    def __init__(self, replies: Replies) -> None:
        super().__init__(replies)
        self._opening: Json = {}
        self._sequence: int | None = None

    def begin(self, hidden: HiddenTools) -> None:
        super().begin(hidden)
        self._places: dict[object, int | None] = {}
        """By upstream index, the client's. None for a call that is withheld."""
        self._is_withholding = False
        self._done: list[Json] = []
        self._held: Event | None = None

    def feed(self, event: Event) -> bytes:
        data = event.data or {}
        kind = string(data.get("type"))
        if kind in _OPENINGS:
            if self.is_later_round:
                return b""
            self._opening = _without_our_tools(data["response"], self.hidden)
            self.id = string(self._opening.get("id"))
            return self._numbered(event, data | {"response": self._opening})
        if kind in (*_ENDINGS, _FAILED, "error"):
            self.is_over, self._held = True, event
            if kind in _ENDINGS:
                output = objects_in(data["response"], "output")
                self.response = data["response"] | {"output": output if len(output) > len(self._done) else self._done}
            else:
                self.failure = event
            return b""
        if not data:
            return event.raw
        self.has_output |= kind == _ADDED
        return self._of_item(event, data, kind)

    def finish(self, shown: Json | None) -> bytes:
        if self._held is None or (data := self._held.data) is None:
            return b""
        if isinstance(response := data.get("response"), dict):
            is_whole = (
                shown and self.response and shown["output"] == self.response["output"] and not self.is_later_round
            )
            merged = shown if shown and not is_whole else self.replies.merged([response], [self.hidden])
            data = data | {"response": merged | ({"id": self.id} if self.id else {})}
        return self._numbered(self._held, data)

    def fail(self, body: Json) -> bytes:
        """Codex reads only `response.failed`; the SDK raises only for a field named `error`."""
        error = body["error"]
        is_final = error.get("type") == "invalid_request_error" and error.get("code") != "context_length_exceeded"
        failure = {"code": "invalid_prompt" if is_final else error.get("code"), "message": error.get("message")}
        response = self._opening | {"status": "failed", "error": failure}
        return self._made(_FAILED, {"response": response, "error": error})

    def _of_item(self, event: Event, data: Json, kind: str) -> bytes:
        index, item = data.get("output_index"), data.get("item") or {}
        call = self.replies.call_in(item)
        is_ours = bool(call and call.name in self.hidden.names)
        if kind == _DONE:
            self._done.append(item)
            if is_ours:
                return b"".join(map(self._whole, self.replies.visible([item], self.hidden)))
        if kind == _ADDED:
            self._is_withholding = is_ours
        if index is None:  # llama.cpp numbers no items
            is_hidden = is_ours or (self._is_withholding and kind.startswith(_ARGUMENTS))
            return b"" if is_hidden else self._numbered(event, data)
        if index not in self._places:
            self._places[index] = None if is_ours else self.next_place()
        place = self._places[index]
        return b"" if place is None else self._numbered(event, data | {"output_index": place})

    def _whole(self, item: Json) -> bytes:
        place = {"output_index": self.next_place()}
        about = place | {"item_id": item.get("id")}
        return (
            self._made(_ADDED, place | {"item": item | {"arguments": "", "status": "in_progress"}})
            + self._made(f"{_ARGUMENTS}.delta", about | {"delta": item["arguments"]})
            + self._made(f"{_ARGUMENTS}.done", about | {"name": item["name"], "arguments": item["arguments"]})
            + self._made(_DONE, place | {"item": item})
        )

    def _made(self, kind: str, fields: Json) -> bytes:
        return encode({"type": kind, "sequence_number": self._next_number(0)} | fields, kind)

    def _numbered(self, event: Event, data: Json) -> bytes:
        if "response_id" in data and self.id:
            data = data | {"response_id": self.id}
        if isinstance(number := data.get("sequence_number"), int):
            data = data | {"sequence_number": self._next_number(number)}
        return event.carrying(data)

    def _next_number(self, first: int) -> int:
        self._sequence = first if self._sequence is None else self._sequence + 1
        return self._sequence
