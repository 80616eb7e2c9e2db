"""OpenAI Chat Completions, and the servers that copy it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from msgspec.structs import replace

from clearhead.errors import RequestError
from clearhead.text import compact_json
from clearhead.wire.formats.base import Body, OverflowPhrases, WireFormat, role_of
from clearhead.wire.formats.common import (
    OPENAI_SDK,
    CommonFormat,
    content_parts,
    in_call_order,
    opaque_parts,
    result_parts,
)
from clearhead.wire.formats.streams import Event, StreamJoiner, encode
from clearhead.wire.message import Call, HiddenTools, Message, Part, Role
from clearhead.wire.plain import Json, field_of, listed, objects_in, plain, string

_ROLES: dict[str, Role] = {
    "system": "system",
    "developer": "system",
    "user": "user",
    "assistant": "assistant",
    "tool": "tool",
    "function": "tool",
}
_BETWEEN_ROUNDS = "\n\n"
_TEXTS = ("content", "reasoning_content", "reasoning")
_NEVER_IN_FRAGMENTS = ("role", "id", "type", "format")


class Chat(CommonFormat):
    name = "chat"
    provider = "openai"
    path = "/chat/completions"
    host = "api.openai.com"
    key_headers = ("authorization", "api-key", "x-goog-api-key")  # Azure and Gemini serve this format too
    sdk = OPENAI_SDK
    # Those of OpenAI, and of the servers that copy it. "Too many tokens" is none: Bedrock means a rate limit.
    overflow_phrases = OverflowPhrases(
        signs=(
            "context_length_exceeded|exceed_context_size|maximum context length|exceeds the maximum number of tokens",
            "exceeds? the (?:available )?context (?:window|size)",
            "maximum prompt length is",  # xAI
            "reduce the length of the messages",  # Groq
            r"prompt token count of \d+ exceeds|model_max_prompt_tokens_exceeded",  # Copilot
            "greater than the context length|loaded with context length of only",  # LM Studio
            "context window exceeds limit",  # MiniMax
            "exceeded model token limit",  # Kimi
            "longer than the model's context length",  # Together
            "prompt exceeds max length|range of input length should be",  # Z.ai and Qwen
        ),
        window=(
            r'(?:n_ctx"?: ?|maximum (?:context|prompt) length is |tokens allowed \(?|configured limit of )(\d{3,9})',
            r"(?:\d exceeds the limit of |length of only |model token limit: |context length \()(\d{3,9})",
        ),
        prompt=(
            r'(?:"n_prompt_tokens": ?|token count \(|resulted in |request has )(\d{1,9})',
            r"\((\d{1,9}) in the messages",
            r"(?:request contains |token count of )(\d{1,9})",
        ),
        counts_reply=("maximum context length|exceeded model token limit",),
    )
    most_tools = 128
    prompt_keys = ("functions", "response_format")
    reply_limit_keys = ("max_completion_tokens", "max_tokens")
    output_key = "choices"

    def recognises(self, request: Body) -> bool:
        return "messages" in request

    def instructed(self, request: Body, text: str) -> Json:
        """Add to the first system message, since some servers accept only one."""
        messages = list(request["messages"])
        has_one = messages and isinstance(messages[0], dict) and self.is_lead(messages[0])
        first = messages.pop(0) if has_one else {"role": "system"}
        return {**request, "messages": [first | {"content": self.followed_by(first.get("content"), text)}, *messages]}

    def parse(self, raw: Json) -> Message:
        role = role_of(raw, _ROLES)
        if role == "tool":
            parts = result_parts(raw, ("content",), Part("result", call_id=string(raw.get("tool_call_id"))))
            return Message(role, tuple(parts), raw, self)
        details = list(_details(raw))  # stored edits go by a part's number, so only the first comes before the text
        reasoning = *_reasoning(raw), *details[:1]
        return Message(role, (*reasoning, *content_parts(raw), *_calls(raw), *details[1:]), raw, self)

    def takes_bare_reply(self, history: Sequence[Message]) -> bool:
        """Say no where turns carry reasoning: DeepSeek refuses one that lacks it."""
        return not any("reasoning_content" in message.raw for message in history)

    def tool(self, name: str, description: str, schema: Json) -> Json:
        return {"type": "function", "function": {"name": name, "description": description, "parameters": schema}}

    def reply_items(self, response: Json) -> list[Json]:
        """Leave out the empty fields that servers write and then refuse."""
        message = _choice(response).get("message") or {}
        kept = {key: value for key, value in message.items() if value not in (None, []) and key != "annotations"}
        return [{"role": "assistant", "content": None if "tool_calls" in kept else ""} | kept] if message else []

    def result_items(self, answers: Sequence[tuple[Call, str]]) -> list[Json]:
        return [{"role": "tool", "tool_call_id": call.id, "content": text} for call, text in answers]

    def is_reply(self, response: Json) -> bool:
        return super().is_reply(response) and isinstance(_choice(response).get("message") or {}, dict)

    def is_cut(self, response: Json) -> bool:
        return _choice(response).get("finish_reason") in ("length", "content_filter")

    def merged(self, responses: Sequence[Json], hidden: Sequence[HiddenTools]) -> Json:
        messages = [_choice(response).get("message") or {} for response in responses]
        message = dict(messages[-1])
        for key in _TEXTS:
            if texts := [each[key] for each in messages if each.get(key) and isinstance(each[key], str)]:
                message[key] = _BETWEEN_ROUNDS.join(texts)
        if calls := objects_in(message, "tool_calls"):
            message["tool_calls"] = self.visible(calls, hidden[-1]) or None
        choices = objects_in(responses[-1], "choices")
        return responses[-1] | {"choices": [first | {"message": message} for first in choices[:1]] + choices[1:]}

    def joiner(self, request: Body) -> StreamJoiner:
        return _Joiner(self, shows_usage=_asks_for_usage(request))

    def is_structured(self, request: Body) -> bool:
        return request.get("response_format") not in (None, {"type": "text"})

    def call_in(self, raw: Json) -> Call | None:
        if not isinstance(function := raw.get("function"), dict):
            return None
        return Call(string(raw.get("id")), string(function.get("name")), string(function.get("arguments")))

    def renamed(self, raw: Json, name: str, arguments: Json) -> Json:
        return raw | {"function": raw["function"] | {"name": name, "arguments": compact_json(arguments)}}

    def with_calls(self, items: Sequence[Json], change: Callable[[Json], Json]) -> list[Json]:
        return [
            item | {"tool_calls": list(map(change, item["tool_calls"]))} if item.get("tool_calls") else item
            for item in items
        ]

    def can_hide(self, request: Body) -> bool:
        return request.get("n") in (None, 1)

    def asking_for_usage(self, request: Json) -> Json:
        options = request.get("stream_options") or {}
        if not request.get("stream") or not isinstance(options, dict):
            return request
        return request | {"stream_options": options | {"include_usage": True}}

    def refuses_usage(self, error: bytes) -> bool:
        return b"stream_options" in error

    def joined(self, calls: Sequence[Call], ours: Sequence[Json], theirs: Sequence[Json]) -> list[Json]:
        return in_call_order(calls, [*ours, *theirs], "tool_call_id")


def is_chat_tool(tool: object) -> bool:
    """Return whether only this format has such a tool."""
    return bool(field_of(tool, "function") or field_of(tool, "custom"))


def is_chat_message(message: object, place: int) -> bool:
    """Return whether only this format has such a message at this place."""
    role = field_of(message, "role")
    has_own_role = role in ("tool", "function", "developer") or (place, role) == (0, "system")
    return has_own_role or bool(field_of(message, "tool_calls"))


def is_chat_block(block: object) -> bool:
    """Return whether only this format has such a block."""
    return field_of(block, "type") in ("image_url", "input_audio", "file")


def reporting(prompt: int, completion: int) -> Json:
    """Return a response that holds nothing but this usage."""
    return {"usage": {"prompt_tokens": prompt, "completion_tokens": completion}}


def _reasoning(raw: Json) -> Iterator[Part]:
    """Yield the reasoning. It has no path: DeepSeek and Gemini refuse a call that comes back without it."""
    if text := raw.get("reasoning_content") or raw.get("reasoning"):
        yield Part("thinking", string(text))


def _details(raw: Json) -> Iterator[Part]:
    """Yield a refusal, or the blocks of reasoning that OpenRouter and LiteLLM pass on. Claude's may be dropped."""
    for key in [key for key in ("reasoning_details", "thinking_blocks") if raw.get(key)] or ["refusal"]:
        if details := raw.get(key):
            part = opaque_parts({"": details})[0]
            is_claudes = key == "thinking_blocks" or any(map(_is_claudes, listed(details)))
            yield replace(part, kind="thinking", path=(key,)) if is_claudes else part


def _is_claudes(detail: object) -> bool:
    format = field_of(detail, "format")
    return (
        bool(field_of(detail, "signature")) if format in (None, "unknown") else string(format).startswith("anthropic")
    )


def _calls(raw: Json) -> Iterator[Part]:
    legacy = [{"function": raw["function_call"]}] if raw.get("function_call") else []
    for call in objects_in(raw, "tool_calls") + legacy:
        body = call.get("function") or call.get("custom")
        if not isinstance(body, dict):
            raise RequestError("a tool call must have a 'function' or 'custom' object")
        arguments = string(body.get("arguments", body.get("input")))
        signature = len(string(call.get("extra_content")))
        yield Part(
            "call", arguments, name=string(body.get("name")), call_id=string(call.get("id")), encrypted=signature
        )


def _asks_for_usage(request: Body) -> bool:
    options = request.get("stream_options")
    return isinstance(options, dict) and bool(options.get("include_usage"))


def _choice(response: Json) -> Json:
    return next((choice for choice in objects_in(response, "choices") if not choice.get("index")), {})


@dataclass
class _Entry:
    """A call as it arrives."""

    index: object
    raw: Json = field(default_factory=dict)
    place: int | None = None
    """Its index for the client; None while it is, or may turn out to be, ours."""


class _Joiner(StreamJoiner):
    def __init__(self, wire: WireFormat, shows_usage: bool) -> None:
        super().__init__(wire)
        self._shows_usage = shows_usage
        self._has_text = False

    def begin(self, hidden: HiddenTools) -> None:
        super().begin(hidden)
        self._whole: Json = {}
        self._message: Json = {}
        self._entries: list[_Entry] = []
        self._reason: str | None = None
        self._held: list[tuple[Event, Json | None]] = []

    def feed(self, event: Event) -> bytes:
        data = event.data
        if event.text.startswith("[DONE]") or (data and data.get("error")):
            self.is_over = True
            self.failure, self.response = (event, None) if data else (None, self._assembled())
            self._held.append((event, None))
            return b""
        if data is None:
            return event.raw
        self.id = self.id or string(data.get("id"))
        self._whole |= {key: value for key, value in data.items() if value is not None}
        chunk = data | {"id": self.id} if self.is_later_round and "id" in data else data
        if choice := _choice(data):
            self._reason = choice.get("finish_reason") or self._reason
            delta = self._delta(choice.get("delta") or {})
            if delta != (choice.get("delta") or {}):
                if not (delta or self._reason):
                    return b""
                chunk = chunk | {"choices": [choice | {"delta": delta}]}
        if self._reason:
            self.response = self._assembled()
        if data.get("usage") and not data.get("choices") and not self._shows_usage:
            return b""
        if self._reason and (self.hidden.names or self.is_later_round):
            self._held.append((event, chunk))
            return b""
        return event.carrying(chunk)

    def pause(self) -> bytes:
        """Send the last of the text, which some servers put into the chunk that finishes."""
        choices = [(chunk, _choice(chunk)) for _, chunk in self._held if chunk]
        return b"".join(
            encode(chunk | {"choices": [choice | {"finish_reason": None}], "usage": None})
            for chunk, choice in choices
            if any((choice.get("delta") or {}).values())
        )

    def finish(self, shown: Json | None) -> bytes:
        usage = {"usage": shown["usage"]} if shown and shown.get("usage") and self.is_later_round else {}
        return b"".join(
            event.raw if chunk is None else event.carrying(chunk | usage if chunk.get("usage") else chunk)
            for event, chunk in self._held
        )

    def fail(self, body: Json) -> bytes:
        return encode(body)

    def _delta(self, delta: Json) -> Json:
        shown = {key: value for key, value in delta.items() if not (self.is_later_round and key == "role")}
        if text := delta.get("content"):
            if self._has_text and not self._message.get("content") and isinstance(text, str):
                shown["content"] = _BETWEEN_ROUNDS + text
            self._has_text = True
        self.has_output |= any(value for key, value in delta.items() if key != "role")
        _accumulate(self._message, {key: value for key, value in delta.items() if key != "tool_calls"})
        fragments = [each for fragment in objects_in(delta, "tool_calls") for each in self._fragment(fragment)]
        if fragments := fragments + (self._released() if self._reason else []):
            shown["tool_calls"] = fragments
        elif delta.get("tool_calls"):
            del shown["tool_calls"]
        return shown

    def _fragment(self, fragment: Json) -> list[Json]:
        """Return what the client gets of a piece of a call. Where calls share an index, a new id starts a new one."""
        index, shown = fragment.get("index"), []
        entry = next((entry for entry in reversed(self._entries) if entry.index == index), None)
        if entry is None or (fragment.get("id") and entry.raw.get("id") not in (None, "", fragment["id"])):
            shown = self._released(only_unwrapped=True)
            self._entries.append(entry := _Entry(index))
        is_first = not entry.raw
        _accumulate(entry.raw, {key: value for key, value in fragment.items() if key != "index"})
        if not self.hidden.names and not self.is_later_round:
            entry.place = 0
            return [fragment]
        if entry.place is not None:
            return [*shown, fragment | {"index": entry.place}]
        call = self.wire.call_in(entry.raw)
        if "custom" not in entry.raw and any(name.startswith(call.name if call else "") for name in self.hidden.names):
            return shown
        return [*shown, self._placed(entry, fragment if is_first else plain(entry.raw))]

    def _released(self, only_unwrapped: bool = False) -> list[Json]:
        """Return the withheld calls that have turned out to be the client's."""
        return [
            self._placed(entry, plain(raw))
            for entry in self._entries
            if entry.place is None
            for raw in self.wire.visible([entry.raw], self.hidden)
            if raw is not entry.raw or not only_unwrapped
        ]

    def _placed(self, entry: _Entry, raw: Json) -> Json:
        entry.place = self.next_place()
        return raw | {"index": entry.place}

    def _assembled(self) -> Json:
        calls = {"tool_calls": [{"type": "function"} | entry.raw for entry in self._entries]} if self._entries else {}
        message = {"role": "assistant"} | self._message | calls
        choice = {"index": 0, "message": message, "finish_reason": self._reason}
        return self._whole | {"object": "chat.completion", "choices": [choice]}


def _accumulate(whole: Json, delta: Json) -> None:
    """Add a chunk's delta to what has arrived so far."""
    for key, value in delta.items():
        known = whole.get(key)
        if isinstance(value, dict):
            _accumulate(whole.setdefault(key, {}), value)
        elif isinstance(value, list):
            _extend(whole.setdefault(key, []), value)
        elif isinstance(known, str) and isinstance(value, str):
            is_repeated = key in _NEVER_IN_FRAGMENTS or (key == "name" and value == known)
            whole[key] = None  # with one reference left, a long text grows in place and is not copied
            known += "" if is_repeated and known else value
            whole[key] = known
        elif value is not None:
            whole[key] = value


def _extend(whole: list[Any], entries: list[Any]) -> None:
    """Append the entries. One with the index and type of the last one continues it."""
    for entry in entries:
        last = whole[-1] if whole and isinstance(whole[-1], dict) and isinstance(entry, dict) else {}
        if "index" in last and all(last.get(key) == entry.get(key) for key in ("index", "type")):
            _accumulate(last, entry)
        else:
            whole.append(plain(entry))
