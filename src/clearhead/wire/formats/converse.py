"""Amazon Bedrock's Converse. A block has no `type`: its one key names it. A cache marker is a block of its own."""

from __future__ import annotations

import base64
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any
from urllib.parse import quote

from msgspec.structs import replace

from clearhead.errors import RequestError
from clearhead.prices import Usage
from clearhead.text import compact_json
from clearhead.wire.formats.anthropic import mark_sections
from clearhead.wire.formats.base import (
    Body,
    Opening,
    Pin,
    WireFormat,
    longest_lifetime,
    role_of,
    stops_only_at_words,
    with_texts_replaced,
)
from clearhead.wire.formats.citable import is_citable, refilled
from clearhead.wire.formats.frames import FrameDecoder, FrameJoiner, aws_error
from clearhead.wire.formats.streams import Decoder, Event, StreamJoiner, encode
from clearhead.wire.media import Kind, Media
from clearhead.wire.message import Call, Definition, HiddenTools, Message, Part, Path, Role
from clearhead.wire.plain import Json, base64_in, count_in, field_of, listed, object_in, objects_in, plain, string

# Bedrock takes no longer id.
_PATH = re.compile(r"/model/(.{1,2048})/converse(-stream)?$")
_ROLES: dict[str, Role] = {"user": "user", "assistant": "assistant", "system": "system"}
_MARK = "cachePoint"
_MEDIA_KINDS: dict[str, Kind] = {"image": "picture", "document": "file", "video": "file", "audio": "sound"}
_TEXT_FORMATS = ("txt", "md", "csv", "html")
_FINISHED = ("end_turn", "tool_use", "stop_sequence")
# The service's limits for one message.
_MOST_PICTURES, _MOST_DOCUMENTS = 20, 5
# For these models, Bedrock refuses a message that holds both results and text.
_RESULTS_STAND_ALONE = re.compile(r"\b(meta|mistral)\.")


class Converse(WireFormat):
    name = "converse"
    provider = "aws.bedrock"
    path = "/model/{id}/converse"
    is_versioned = False
    caches_unasked = False
    model_key = "modelId"
    tools_key = "toolConfig"
    system_key = "system"
    prompt_keys = ("system", "outputConfig", "promptVariables")
    impersonal_keys = frozenset(
        {
            "modelId",
            "stream",
            "inferenceConfig",
            "performanceConfig",
            "serviceTier",
            "additionalModelResponseFieldPaths",
        }
    )
    output_key = "output"

    # Requests over HTTP

    def serves(self, path: str) -> bool:
        return bool(_PATH.search(path))

    def takes(self, body: bytes) -> bool:
        """A request for a prompt that Bedrock stores need have no messages."""
        return b'"messages"' in body

    def from_http(self, body: Json, path: str) -> Json:
        [(model, streams)] = _PATH.findall(path)
        return body | {"modelId": model, "stream": bool(streams)}

    def to_http(self, request: Json) -> Json:
        return {key: value for key, value in request.items() if key not in ("modelId", "stream")}

    def path_for(self, request: Body) -> str:
        return self.path.format(id=quote(self.model(request), safe=""))

    def error(self, message: str, status: int, code: str) -> Json:
        return aws_error(message, status)

    # Requests

    def recognises(self, request: Body) -> bool:
        if "messages" not in request or "model" in request:
            return False
        if any(key in request for key in ("modelId", "toolConfig", "inferenceConfig")):
            return True
        blocks = (block for message in listed(request["messages"]) for block in listed(field_of(message, "content")))
        first = next(blocks, None)
        return isinstance(first, dict) and len(first) == 1 and "type" not in first

    def reply_tokens(self, request: Body) -> int | None:
        limit = _within(request, "inferenceConfig").get("maxTokens")
        return limit if isinstance(limit, int) else None

    def is_structured(self, request: Body) -> bool:
        claudes = _within(request, "additionalModelRequestFields", "output_config")
        return bool(_within(request, "outputConfig").get("textFormat") or claudes.get("format"))

    def allows_prose(self, request: Body) -> bool:
        stops = listed(_within(request, "inferenceConfig").get("stopSequences"))
        is_free = _within(request, "toolConfig", "toolChoice").keys() <= {"auto"}
        return is_free and stops_only_at_words(stops)

    def blank(self, model: str, reply_tokens: int | None) -> Json:
        return super().blank(model, None) | ({"inferenceConfig": {"maxTokens": reply_tokens}} if reply_tokens else {})

    def instructed(self, request: Body, text: str) -> Json:
        return {**request, "system": [*listed(request.get("system")), self.text_block(text)]}

    def extended(self, request: Body, items: Sequence[Json]) -> Json:
        """A user's message joins the one before it, since the roles must alternate."""
        history = self.history(request)
        if not (history and items and self.has_user_role(history[-1]) and self.has_user_role(items[0])):
            return super().extended(request, items)
        content, more = list(history[-1]["content"]), items[0]["content"]
        results = [place for place, block in enumerate(content) if "toolResult" in block]
        if results and _RESULTS_STAND_ALONE.search(self.model(request)):
            result = content[results[-1]]["toolResult"]
            text = "\n\n".join(filter(None, map(_readable, [*result["content"], *more])))
            others = [block for block in result["content"] if _readable(block) is None]
            content[results[-1]] = {"toolResult": result | {"content": [*others, self.text_block(text)]}}
        else:
            content += more
        return {**request, "messages": [*history[:-1], history[-1] | {"content": content}, *items[1:]]}

    def unstreamed(self, request: Body) -> Json:
        whole, guardrail = super().unstreamed(request), _within(request, "guardrailConfig")
        if "streamProcessingMode" in guardrail:
            whole["guardrailConfig"] = {key: each for key, each in guardrail.items() if key != "streamProcessingMode"}
        return whole

    # Items

    def parse(self, raw: Json) -> Message:
        role, blocks = role_of(raw, _ROLES), enumerate(objects_in(raw, "content"))
        parts = tuple(part for number, block in blocks for part in _parts(block, ("content", number), role))
        return self.message(role, parts, raw)

    def seals(self, raw: Json) -> list[Any]:
        return [seal for block in objects_in(raw, "content") if (seal := _seal(block))]

    def text_block(self, text: str) -> Json:
        return {"text": text}

    def rewritten(self, holder: Any, key: str | int, part: Part, text: str) -> object:
        """The blocks of a result that are read as text become one, in the place of the first, unless they are cited."""
        if part.kind == "document" and part.is_citable:
            return _untyped(refilled([_typed(holder[key])], text)[0])
        if key != "content":
            return super().rewritten(holder, key, part, text)
        content = holder.get("content") or []
        texts = [number for number, block in enumerate(content) if _readable(block) is not None]
        cited = refilled([_typed(content[number]) for number in texts], text) if part.is_citable else {}
        blocks = {number: _untyped(block) for number, block in cited.items()}
        return with_texts_replaced(content, texts, blocks or {0: self.text_block(text)})

    def detach(self, raw: Json, paths: Sequence[Path]) -> Json:
        gone = {path[1] for path in paths}
        results: list[Json] = []
        rest: list[Json] = []
        for number, block in enumerate(raw["content"]):
            if number in gone:
                rest += block["toolResult"]["content"]
            else:
                (results if "toolResult" in block else rest).append(block)
        return raw | {"content": results + rest}

    # Checkpoints

    def pin(self, message: Message) -> Pin | None:
        pin = super().pin(message)
        return pin and pin._replace(required=any(part.kind != "text" for part in message.parts))

    def takes_together(self, parts: Sequence[Part]) -> bool:
        kinds = [part.media.kind if part.media else part.kind for part in parts]
        documents = kinds.count("file") + kinds.count("document")
        return kinds.count("picture") <= _MOST_PICTURES and documents <= _MOST_DOCUMENTS

    def open_with(self, opening: Opening, users: list[Json]) -> list[Json]:
        sections = [self.text_block(f"{section}\n\n") for section in opening.sections]
        mark_sections(sections, opening)
        ours = [{key: value} for section in sections for key, value in section.items()]
        follower = users[0] if users else {"role": "user"}
        content = [*ours, *opening.attachments, *self.as_blocks(follower.get("content"))]
        # A system message must follow a user's turn and lead to the assistant's.
        return [follower | {"content": content}, *users[1:], *opening.pins]

    # Cache markers

    def marks_in(self, node: object) -> list[Json]:
        if isinstance(node, list | tuple):
            return [mark for each in node for mark in self.marks_in(each)]
        if _is_mark(node):
            return [plain(node)]
        return self.marks_in(node.get("content") or node.get("tools")) if isinstance(node, dict) else []

    def unmarked(self, node: object) -> Any:
        return _unmarked(plain(node))

    def cache_seconds(self, marks: list[Json]) -> int | None:
        return longest_lifetime(_within(mark, _MARK) for mark in marks)

    # Tools

    def tool(self, name: str, description: str, schema: Json) -> Json:
        """An empty description is refused."""
        described = {"description": description} if description else {}
        return {"toolSpec": {"name": name, **described, "inputSchema": {"json": schema}}}

    def tool_name(self, tool: Json) -> str:
        return string((_within(tool, "toolSpec") or _within(tool, "systemTool")).get("name"))

    def definition(self, tool: Json) -> Definition | None:
        if not ((spec := _within(tool, "toolSpec")) and self.tool_name(tool)):
            return None
        return Definition(self.tool_name(tool), string(spec.get("description")), _within(spec, "inputSchema", "json"))

    def tools(self, request: Body) -> Sequence[Any]:
        config = request.get("toolConfig") or {}
        if not (isinstance(config, dict) and isinstance(entries := config.get("tools") or [], list | tuple)):
            raise RequestError("'toolConfig' must be an object with a list of 'tools'")
        return [entry for entry in entries if not _is_mark(entry)]

    def with_tools(self, request: Body, tools: list[Any]) -> Json:
        """Each cache marker stays after its tool. If that is gone, the last marker goes to the end."""
        config = _within(request, "toolConfig")
        name = ""
        marks: dict[str, Json] = {}
        for entry in config.get("tools") or ():
            if _is_mark(entry):
                marks[name] = entry
            else:
                name = self.tool_name(entry)
        last = next(reversed(marks), None)
        entries = [each for tool in tools for each in (tool, marks.pop(self.tool_name(tool), None)) if each is not None]
        if last in marks and entries and not _is_mark(entries[-1]):
            entries.append(marks[last])
        return {**request, "toolConfig": config | {"tools": entries}}

    def chosen_tools(self, request: Body) -> Iterable[str]:
        name = _within(request, "toolConfig", "toolChoice", "tool").get("name")
        return [name] if isinstance(name, str) else []

    def built_in_type(self, tool: Json) -> str:
        return string(_within(tool, "systemTool").get("name"))

    # Responses

    def is_reply(self, response: Json) -> bool:
        content = _within(response, "output", "message").get("content")
        return isinstance(content, list) and all(isinstance(block, dict) for block in content)

    def reply_items(self, response: Json) -> list[Json]:
        content = [block for block in _output(response) if "text" not in block or string(block["text"]).strip()]
        return [{"role": "assistant", "content": content}] if content else []

    def is_cut(self, response: Json) -> bool:
        return (response.get("stopReason") or _FINISHED[0]) not in _FINISHED

    def usage(self, response: Json) -> Usage | None:
        """The input figure leaves out what was read from the cache or written to it. A stream reports in `metadata`."""
        usage = _within(response, "usage") or _within(response, "metadata", "usage")
        if "inputTokens" not in usage:
            return None
        keys = ("cacheReadInputTokens", "cacheWriteInputTokens", "inputTokens", "outputTokens")
        read, written, new, output = (count_in(usage.get(key)) for key in keys)
        return Usage(read, written + new, output)

    def prompt_tokens(self, response: Json) -> int | None:
        """The results of the provider's own tools count as input too."""
        blocks = listed(_within(response, "output", "message").get("content"))
        if any(_is_servers(_within(block, "toolUse")) for block in blocks):
            return None
        return super().prompt_tokens(response)

    def result_items(self, answers: Sequence[tuple[Call, str]]) -> list[Json]:
        """A blank text block is refused, so an empty result has none."""
        results = (
            {"toolUseId": call.id, "content": [{"text": text}] if text.strip() else []} for call, text in answers
        )
        content = [{"toolResult": result} for result in results]
        return [{"role": "user", "content": content}] if content else []

    def call_in(self, raw: Json) -> Call | None:
        if not (use := _within(raw, "toolUse")) or _is_servers(use):
            return None
        return Call(string(use.get("toolUseId")), string(use.get("name")), string(use.get("input")))

    def renamed(self, raw: Json, name: str, arguments: Json) -> Json:
        return {"toolUse": raw["toolUse"] | {"name": name, "input": arguments}}

    def merged(self, responses: Sequence[Json], hidden: Sequence[HiddenTools]) -> Json:
        rounds = zip(responses, hidden, strict=True)
        content = [block for response, ours in rounds for block in self.visible(_output(response), ours)]
        message = _within(responses[-1], "output", "message") | {"content": content}
        return responses[-1] | {"output": {"message": message}}

    def as_echoed(self, items: Sequence[Json], echo: Sequence[Json]) -> list[Json]:
        """Take over the cache marker of the client's copy too. None may follow reasoning."""
        adopted, marks = super().as_echoed(items, echo), self.marks_in(echo)
        if marks and adopted and (content := adopted[-1]["content"]) and "reasoningContent" not in content[-1]:
            adopted[-1] = adopted[-1] | {"content": [*_unmarked(content), marks[-1]]}
        return adopted

    def decoder(self) -> Decoder:
        return FrameDecoder()

    def joiner(self, request: Body) -> StreamJoiner:
        return _FramedJoiner(self)


def _within(node: object, *keys: str) -> Json:
    """Return the object at the end of these keys. It is empty if there is none."""
    for key in keys:
        node = field_of(node, key)
    return node if isinstance(node, dict) else {}


def _is_mark(node: object) -> bool:
    return isinstance(node, dict) and _MARK in node


def _is_servers(use: Json) -> bool:
    return use.get("type") == "server_tool_use"


def _unmarked(node: Any) -> Any:
    """Look only in lists of blocks and of tools: a call's arguments may have a marker's key."""
    if isinstance(node, list):
        return [_unmarked(each) for each in node if not _is_mark(each)]
    if isinstance(node, dict):
        return node | {key: _unmarked(node[key]) for key in ("content", "tools") if key in node}
    return node


def _output(response: Json) -> list[Json]:
    return objects_in(_within(response, "output", "message"), "content")


def _seal(block: Json) -> str:
    reasoning = _within(block, "reasoningContent")
    return string(_within(reasoning, "reasoningText").get("signature")) or base64_in(reasoning.get("redactedContent"))


def _parts(block: Json, path: Path, role: Role) -> Iterator[Part]:
    if "text" in block:
        yield Part("text", string(block["text"]), (*path, "text"))
    elif guarded := _within(block, "guardContent", "text"):
        yield Part("text", string(guarded.get("text")), (*path, "guardContent", "text", "text"))
    elif cited := _within(block, "citationsContent"):
        yield Part("text", "".join(string(each.get("text")) for each in objects_in(cited, "content")))
    elif reasoning := _within(block, "reasoningContent"):
        # Reasoning without a signature is bound to nothing, and stays or goes with its turn.
        text, seal = string(_within(reasoning, "reasoningText").get("text")), _seal(block)
        yield Part("thinking", text, path if seal else (), encrypted=len(seal))
    elif use := _within(block, "toolUse"):
        name, call_id = string(use.get("name")), string(use.get("toolUseId"))
        yield Part("call", string(use.get("input")), name=name, call_id=call_id, server=_is_servers(use))
    elif result := _within(block, "toolResult"):
        parts = _result_parts(result, (*path, "toolResult", "content"))
        for part in parts:  # in the assistant's turn it is from one of the provider's own tools
            yield part if role == "user" else replace(part, kind="media" if part.media else "other", path=())
    elif not _is_mark(block):
        yield _attachment(block, path)


def _result_parts(result: Json, path: Path) -> Iterator[Part]:
    """Yield one part for all the text of a result, then its other blocks."""
    blocks = objects_in(result, "content")
    texts = list(map(_readable, blocks))
    text, call_id = "\n".join(text for text in texts if text is not None), string(result.get("toolUseId"))
    is_cited = any(_is_cited(block) for block, text in zip(blocks, texts, strict=True) if text is not None)
    yield Part("result", text, path, call_id=call_id, failed=result.get("status") == "error", is_citable=is_cited)
    yield from (_attachment(block, (*path, number)) for number, block in enumerate(blocks) if texts[number] is None)


def _attachment(block: Json, path: Path) -> Part:
    if (text := _readable(block)) is not None:
        return Part("document", text, path, is_citable=_is_cited(block))
    holder = _within(block, "guardContent") or block
    for key, kind in _MEDIA_KINDS.items():
        if key in holder:
            return Part("media", path=path, media=Media(kind, base64_in(_within(holder, key, "source").get("bytes"))))
    return Part("other", compact_json(block), path)


def _readable(block: Json) -> str | None:
    """Return the text of a block that is nothing but text."""
    if "text" in block:
        return string(block["text"])
    if "json" in block:
        return compact_json(block["json"])
    if found := _within(block, "searchResult"):
        passages = [passage.get("text") for passage in objects_in(found, "content")]
        return "\n".join(map(string, [found.get("title"), found.get("source"), *passages]))
    source = _within(block, "document", "source")
    if "text" in source or "content" in source:
        return "\n".join(string(each.get("text")) for each in objects_in(source, "content") or [source])
    if "bytes" in source and block["document"].get("format") in _TEXT_FORMATS:
        try:
            return base64.b64decode(base64_in(source["bytes"])).decode()
        except ValueError:  # in another encoding it is counted as a file
            return None
    return None


def _is_cited(block: Json) -> bool:
    return is_citable(_within(block, "searchResult") or _within(block, "document"))


def _typed(block: Json) -> Json:
    """Return a block that is read as text in the shape that Anthropic gives it, which `refilled` takes."""
    if found := _within(block, "searchResult"):
        return found | {"type": "search_result"}
    if document := _within(block, "document"):
        return document | {"type": "document", "source": {"data": _readable(block)}}
    return {"type": "text", "text": _readable(block)}


def _untyped(block: Json) -> Json:
    """Return such a block in this format again."""
    fields = {key: value for key, value in block.items() if key != "type"}
    if block["type"] == "search_result":
        return {"searchResult": fields | {"content": [{"text": passage["text"]} for passage in block["content"]]}}
    if block["type"] == "document":
        return {"document": fields | {"format": "txt", "source": {"text": block["source"]["data"]}}}
    return fields


class _Joiner(StreamJoiner):
    """Only a call or a picture has an event for its start. The usage comes last, after `messageStop`."""

    def begin(self, hidden: HiddenTools) -> None:
        super().begin(hidden)
        self._starts: dict[int, Json] = {}
        self._deltas: dict[int, list[Json]] = {}
        self._places: dict[int, int] = {}
        self._held: list[Event] = []

    def feed(self, event: Event) -> bytes:
        data = event.data or {}
        if event.name == "messageStart":
            self.id = ""  # a reply has none
            return b"" if self.is_later_round else event.raw
        if event.name in ("contentBlockStart", "contentBlockDelta", "contentBlockStop"):
            self.has_output = True
            return self._block(event, data)
        if event.name == "messageStop":
            message = {"role": "assistant", "content": [block for each in self._starts if (block := self._built(each))]}
            self.response = (self.response or {}) | data | {"output": {"message": message}}
        elif event.name == "metadata" and self.response:
            self.response, self.is_over = data | self.response, True
        elif event.name == "error":
            self.break_off(event)
        else:
            return event.raw
        self._held.append(event)
        return b""

    def finish(self, shown: Json | None) -> bytes:
        usage = {"usage": shown["usage"]} if shown and "usage" in shown else {}
        return b"".join(
            event.carrying((event.data or {}) | usage) if event.name == "metadata" else event.raw
            for event in self._held
        )

    def fail(self, body: Json) -> bytes:
        return encode(body, "error")

    def _block(self, event: Event, data: Json) -> bytes:
        index = data["contentBlockIndex"]
        if index not in self._starts:
            self._starts[index], self._deltas[index] = dict(data.get("start") or {}), []
            call = self.wire.call_in(self._starts[index])
            if not (call and call.name in self.hidden.names):
                self._places[index] = self.next_place()
        if event.name == "contentBlockDelta":
            self._deltas[index].append(dict(data["delta"]))
        if index in self._places:
            return event.carrying(data | {"contentBlockIndex": self._places[index]})
        if event.name == "contentBlockStop":
            return b"".join(map(self._whole, self.wire.visible([self._built(index)], self.hidden)))
        return b""

    def _built(self, index: int) -> Json:
        """Return a block as it would have come without streaming. It is empty if nothing came for it."""
        start, deltas = self._starts[index], self._deltas[index]

        def pieces(*keys: str) -> list[Any]:
            return [holder[keys[-1]] for delta in deltas if keys[-1] in (holder := _within(delta, *keys[:-1]))]

        def blob(*keys: str) -> str:
            return base64.b64encode(b"".join(map(base64.b64decode, pieces(*keys)))).decode()

        if "toolUse" in start:
            return {"toolUse": start["toolUse"] | {"input": object_in("".join(pieces("toolUse", "input"))) or {}}}
        if "toolResult" in start:
            return {"toolResult": start["toolResult"] | {"content": [b for each in pieces("toolResult") for b in each]}}
        if "image" in start:
            source = next((each for each in pieces("image", "source") if "bytes" not in each), None)
            return {"image": start["image"] | {"source": source or {"bytes": blob("image", "source", "bytes")}}}
        if redacted := blob("reasoningContent", "redactedContent"):
            return {"reasoningContent": {"redactedContent": redacted}}
        if pieces("reasoningContent"):
            text, signature = ("".join(pieces("reasoningContent", key)) for key in ("text", "signature"))
            return {
                "reasoningContent": {"reasoningText": {"text": text} | ({"signature": signature} if signature else {})}
            }
        said = {"text": "".join(pieces("text"))}
        if citations := pieces("citation"):
            return {"citationsContent": {"content": [said], "citations": citations}}
        return said if deltas else {}

    def _whole(self, block: Json) -> bytes:
        use, place = block["toolUse"], {"contentBlockIndex": self.next_place()}
        events: dict[str, Json] = {
            "contentBlockStart": {"start": {"toolUse": {key: each for key, each in use.items() if key != "input"}}},
            "contentBlockDelta": {"delta": {"toolUse": {"input": compact_json(use["input"])}}},
            "contentBlockStop": {},
        }
        return b"".join(encode(place | rest, name) for name, rest in events.items())


class _FramedJoiner(FrameJoiner, _Joiner):
    pass
