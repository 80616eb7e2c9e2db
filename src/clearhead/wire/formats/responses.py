"""OpenAI Responses."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from clearhead import prompts
from clearhead.text import compact_json
from clearhead.wire.formats.base import Body, Pin, WireFormat, role_of
from clearhead.wire.formats.common import (
    OPENAI_SDK,
    CommonFormat,
    content_parts,
    in_call_order,
    opaque_parts,
    result_parts,
    tool_name,
)
from clearhead.wire.formats.streams import Event, StreamJoiner, encode
from clearhead.wire.media import Media
from clearhead.wire.message import Call, HiddenTools, Message, Part, Role
from clearhead.wire.plain import Json, digest, field_of, listed, objects_in, plain, string

_ROLES: dict[str, Role] = {"system": "system", "developer": "system", "user": "user", "assistant": "assistant"}
_STANDING = ("additional_tools", "configuration_update", "compaction")
# These follow what they belong to, so a packet's history never starts with one.
_TRAILING = ("compaction_trigger", "current_time_reminder", "reasoning_deadline", "mcp_approval_response")
_TEXT_OUTPUTS = (
    "function_call_output",
    "custom_tool_call_output",
    "local_shell_call_output",
    "apply_patch_call_output",
)
# What the model did, besides the types that end in `_call`. Any other type is kept when the history is folded.
_FOLDABLE = ("message", "reasoning", "program", "mcp_approval_request", *_TRAILING)
# The namespace of a function that is declared outside any.
_FUNCTIONS = "functions"
_ARGUMENT_KEYS = ("arguments", "input", "action", "actions", "operation", "code")
_OPENINGS = ("response.created", "response.queued", "response.in_progress")
_ENDINGS = ("response.completed", "response.incomplete")
_ADDED = "response.output_item.added"
_DONE = "response.output_item.done"
_FAILED = "response.failed"
_ARGUMENTS = "response.function_call_arguments"


class Responses(CommonFormat):
    name = "responses"
    provider = "openai"
    path = "/responses"
    host = "api.openai.com"
    key_headers = ("authorization", "api-key")
    sdk = OPENAI_SDK
    history_key = "input"
    text_type = "input_text"
    system_key = "instructions"
    prompt_keys = ("instructions", "text")
    reply_limit_keys = ("max_output_tokens",)
    server_history_keys = ("previous_response_id", "conversation")
    output_key = "output"

    def recognises(self, request: Body) -> bool:
        own_keys = ("input", "instructions", *self.server_history_keys)
        return "messages" not in request and any(key in request for key in own_keys)

    def given_history(self, request: Body) -> object:
        """The input may be only a text, or missing."""
        items = request.get("input")
        if "messages" in request or isinstance(items, list | tuple | Mapping):
            return items
        return [{"role": "user", "content": items}] if items else []

    def parse(self, raw: Json) -> Message:
        kind = _kind(raw)
        if kind == "message":
            role = role_of(raw, _ROLES)
            return Message(role, tuple(content_parts(raw)), raw, self)
        if kind == "agent_message":
            return Message("user", tuple(_from_agent(raw)), raw, self)
        if kind.endswith("_output"):
            return Message("tool", tuple(_output(raw, kind)), raw, self)
        if kind in _STANDING or kind in _TRAILING:
            parts = opaque_parts(raw, raw.get("approval_request_id"))
            return Message("system" if kind in _STANDING else "tool", tuple(parts), raw, self)
        return Message("assistant", tuple(_from_model(raw, kind)), raw, self)

    def tool(self, name: str, description: str, schema: Json) -> Json:
        # Strict mode, the default here, would make every argument required.
        return {"type": "function", "name": name, "description": description, "parameters": schema, "strict": False}

    def is_server_held(self, request: Body, messages: Sequence[Message]) -> bool:
        held = any(map(request.get, self.server_history_keys))
        return held or any(_kind(message.raw) == "item_reference" for message in messages)

    def is_appended(self, request: Body) -> bool:
        return bool(request.get("conversation"))

    def has_tools(self, request: Body, items: Iterable[Message]) -> bool:
        return super().has_tools(request, items) or any(_lists_tools(each.raw) for each in items)

    def item_tools(self, items: Iterable[Any]) -> list[Json]:
        """A namespace stands for its members."""
        tools = (tool for item in filter(_lists_tools, items) for tool in listed(field_of(item, "tools")))
        members = (each for tool in tools for each in listed(field_of(tool, "tools")) or [tool])
        return [each for each in members if isinstance(each, dict)]

    def with_tools(self, request: Body, tools: list[Any]) -> Json:
        """Where only a leading item declares tools, as Codex's does, these join its functions.

        Not if the response is stored: a request that goes on from it would inherit the item, and ours with it.
        """
        items = self.history(request)
        place = next((place for place in range(self.lead_count(items)) if _lists_tools(items[place])), None)
        if place is None or self.tools(request) or request.get("store") is not False:
            return super().with_tools(request, tools)
        item = items[place] = plain(items[place])
        namespaces = (tool for tool in listed(item.get("tools")) if field_of(tool, "type") == "namespace")
        holder: Any = next((each for each in namespaces if field_of(each, "name") == _FUNCTIONS), item)
        holder["tools"] = [*listed(holder.get("tools")), *tools]
        return {**request, "input": items}

    def takes_bare_reply(self, history: Sequence[Message]) -> bool:
        """Say no before a server's own summary, which replaces all that precedes it."""
        return not any(_kind(message.raw) == "compaction" for message in history)

    def pin(self, message: Message) -> Pin | None:
        kind = _kind(message.raw)
        if kind in _STANDING:
            return Pin(kind if kind == "compaction" else message.digest, message.raw)
        if kind in ("tool_search_call", "tool_search_output"):
            return _search_pin(message)
        if kind not in _FOLDABLE and not kind.endswith(("_call", "_output")) and not message.raw.get("call_id"):
            return Pin(message.digest, message.raw, required=False)
        return super().pin(message)

    def reply_items(self, response: Json) -> list[Json]:
        output = objects_in(response, "output")
        return [{key: value for key, value in item.items() if value is not None} for item in output]

    def result_items(self, answers: Sequence[tuple[Call, str]]) -> list[Json]:
        return [{"type": "function_call_output", "call_id": call.id, "output": text} for call, text in answers]

    def is_cut(self, response: Json) -> bool:
        return response.get("status") not in (None, "completed")

    def merged(self, responses: Sequence[Json], hidden: Sequence[HiddenTools]) -> Json:
        return _without_our_tools(responses[-1], hidden[-1]) | {"output": self.visible_output(responses, hidden)}

    def joiner(self, request: Body) -> StreamJoiner:
        return _Joiner(self)

    def is_structured(self, request: Body) -> bool:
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

    def can_hide(self, request: Body) -> bool:
        return not request.get("background")

    def joined(self, calls: Sequence[Call], ours: Sequence[Json], theirs: Sequence[Json]) -> list[Json]:
        return in_call_order(calls, [*ours, *theirs], "call_id")

    def is_held(self, response: Json) -> bool:
        return response.get("store") is not False

    def continued_id(self, request: Body) -> str:
        return string(request.get("previous_response_id"))

    def first_references(self, items: Sequence[Any]) -> dict[int, str]:
        places = (place for place, item in enumerate(items) if isinstance(item, dict) and len(item) <= 2)
        first = next((place for place in places if _kind(items[place]) == "item_reference"), len(items))
        reply = enumerate(itertools.takewhile(_is_from_the_model, items[first:]), first)
        return {place: string(item.get("id")) for place, item in reply if _kind(item) == "item_reference"}

    def continuing(self, request: Body, id: str, results: Sequence[Json]) -> Json:
        return {**request, "previous_response_id": id, "input": [*results, *self.history(request)]}


def _kind(raw: Json) -> str:
    return str(raw.get("type") or ("item_reference" if raw.keys() <= {"id", "type"} and "id" in raw else "message"))


def _search_pin(message: Message) -> Pin:
    """Keep the tools that a search has loaded, with its call. With its id, an item would need its folded reasoning."""
    raw = {key: value for key, value in message.raw.items() if key != "id"}
    call = f"search {raw.get('call_id')}"
    if "tools" not in raw:
        return Pin(call, raw, stands_alone=False)
    return Pin(digest(raw["tools"]), raw, required=False, stands_alone=bool(raw["tools"]), needs=call)


def _is_from_the_model(item: object) -> bool:
    return isinstance(item, dict) and item.get("role") in (None, "assistant") and not _kind(item).endswith("_output")


def _lists_tools(item: object) -> bool:
    return bool((item.get("type") if isinstance(item, dict) else field_of(item, "type")) == "additional_tools")


def _from_agent(raw: Json) -> Iterator[Part]:
    """Yield the parts of another agent's message, which may not be edited. A task is a request; a report is not."""
    if string(raw.get("author")).startswith(string(raw.get("recipient")).rstrip("/") + "/"):
        yield from opaque_parts(raw)
        return
    parts = [replace(part, path=()) for part in content_parts(raw)]
    text = "\n".join(part.text for part in parts if part.kind == "text") or prompts.ENCRYPTED
    yield Part("text", text, encrypted=sum(part.encrypted for part in parts))
    yield from (part for part in parts if part.media)


def _from_model(raw: Json, kind: str) -> Iterator[Part]:
    if kind == "reasoning":
        texts = (string(block.get("text")) for block in objects_in(raw, "summary") + objects_in(raw, "content"))
        yield Part("thinking", "\n".join(texts), encrypted=len(string(raw.get("encrypted_content"))))
    elif kind == "image_generation_call":
        yield from opaque_parts({**raw, "result": None})
        yield Part("media", media=Media("picture", string(raw.get("result"))))
    elif call_id := raw.get("call_id") or (kind == "mcp_approval_request" and raw.get("id")):
        arguments = string(next((raw[key] for key in _ARGUMENT_KEYS if key in raw), None))
        name = string(raw.get("name") or kind.removesuffix("_call"))
        yield Part("call", arguments, name=name, call_id=string(call_id), server=kind == "program")
    else:
        yield from opaque_parts(raw, raw.get("approval_request_id"))


def _output(raw: Json, kind: str) -> Iterator[Part]:
    call_id = string(raw.get("call_id") or (raw.get("id") if kind == "local_shell_call_output" else None))
    if kind in _TEXT_OUTPUTS:
        yield from result_parts(raw, ("output",), Part("result", call_id=call_id, failed=raw.get("status") == "failed"))
    elif kind == "shell_call_output" and raw.get("output"):
        for number, command in enumerate(objects_in(raw, "output")):
            for stream in ("stdout", "stderr"):
                yield Part("result", string(command.get(stream)), ("output", number, stream), call_id=call_id)
    else:
        yield from opaque_parts(raw, call_id)


def _without_our_tools(response: Json, hidden: HiddenTools) -> Json:
    """Return the response without our tools in its copy of the request's."""
    tools = objects_in(response, "tools")
    return response | {"tools": [tool for tool in tools if tool_name(tool) not in hidden.names]} if tools else response


class _Joiner(StreamJoiner):
    def __init__(self, wire: WireFormat) -> None:
        super().__init__(wire)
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
            merged = shown if shown and not is_whole else self.wire.merged([response], [self.hidden])
            data = data | {"response": merged | ({"id": self.id} if self.id else {})}
        return self._numbered(self._held, data)

    def fail(self, body: Json) -> bytes:
        """Write the error twice. Codex reads only `response.failed`; the SDK raises only for a field named `error`."""
        error = body["error"]
        is_final = error.get("type") == "invalid_request_error" and error.get("code") != "context_length_exceeded"
        failure = {"code": "invalid_prompt" if is_final else error.get("code"), "message": error.get("message")}
        response = self._opening | {"status": "failed", "error": failure}
        return self._made(_FAILED, {"response": response, "error": error})

    def _of_item(self, event: Event, data: Json, kind: str) -> bytes:
        index, item = data.get("output_index"), data.get("item") or {}
        call = self.wire.call_in(item)
        is_ours = bool(call and call.name in self.hidden.names)
        if kind == _DONE:
            self._done.append(item)
            if is_ours:
                return b"".join(map(self._whole, self.wire.visible([item], self.hidden)))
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
