"""What Chat Completions, Responses and Anthropic Messages have in common: blocks that name their `type`.

Gateways and frameworks mix the three. A chat request may carry Anthropic's cache markers, and an Anthropic one OpenAI's
pictures. So each of them reads the blocks, markers, tools and usage of all three, as this file does.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, ClassVar, Literal

from msgspec.structs import replace

from clearhead.prices import Usage
from clearhead.text import compact_json
from clearhead.wire.formats.base import (
    Body,
    Opening,
    Sdk,
    WireFormat,
    longest_lifetime,
    stops_only_at_words,
    with_texts_replaced,
)
from clearhead.wire.formats.citable import is_citable, refilled
from clearhead.wire.media import Kind, Media
from clearhead.wire.message import Call, Definition, Message, Part, Path
from clearhead.wire.plain import Json, copied, count_in, field_of, listed, objects_in, plain, string

OPENAI_SDK = Sdk("openai", "OpenAIError")

_TEXT_TYPES = ("text", "input_text", "output_text")
_MEDIA_KINDS: dict[str, Kind] = {
    **dict.fromkeys(("image", "image_url", "input_image", "computer_screenshot"), "picture"),
    **dict.fromkeys(("document", "file", "input_file", "video_url", "input_video"), "file"),
    **dict.fromkeys(("input_audio", "audio_url"), "sound"),
}
_ENCRYPTED = ("encrypted_content", "encrypted_index", "encrypted_stdout", "signature", "thought_signature")
_SEALS = ("signature", "data", "encrypted_content", "reasoning_content")
_IDS = ("id", "signature", "data", "encrypted_content")
_MARK_KEYS = ("cache_control", "prompt_cache_breakpoint")
_BLOCK_LISTS = ("content", "output", "tool_calls")
_DONE_BY_THE_PROVIDER = (
    *("server_tool_use", "mcp_tool_use", "compaction", "mcp_call", "mcp_list_tools", "tool_search_output"),
    *("web_search_call", "file_search_call", "code_interpreter_call", "image_generation_call"),
)
_ERROR_TYPES = {
    400: "invalid_request_error",
    401: "authentication_error",
    403: "permission_error",
    413: "request_too_large",
}


class CommonFormat(WireFormat):
    text_type: ClassVar[str] = "text"
    impersonal_keys = frozenset(
        {"model", "stream", "stream_options", "n", "seed", "stop", "stop_sequences", "store", "include", "service_tier"}
        | {"temperature", "top_p", "top_k", "frequency_penalty", "presence_penalty", "logprobs", "top_logprobs"}
        | {"max_tokens", "max_completion_tokens", "max_output_tokens", "tool_choice", "parallel_tool_calls"}
        | {"reasoning", "reasoning_effort", "thinking", "verbosity", "cache_control", "metadata", "client_metadata"}
        | {"resumption", "fallback_credit_token"}
    )

    def error(self, message: str, status: int, code: str) -> Json:
        return {"error": {"message": message, "type": self.error_type(status), "param": None, "code": code}}

    def error_type(self, status: int) -> str:
        return _ERROR_TYPES.get(status, "api_error")

    def is_lead(self, raw: Json) -> bool:
        return raw.get("role") in ("system", "developer")

    def allows_prose(self, request: Body) -> bool:
        choice = request.get("tool_choice") or request.get("function_call") or "auto"
        choice = choice.get("mode") or choice.get("type") if isinstance(choice, dict) else choice
        stops = request.get("stop") or request.get("stop_sequences") or []
        tools = [*self.tools(request), *self.item_tools(self.history(request))]
        is_remote = any(isinstance(tool, dict) and "mcp" in str(tool.get("type")) for tool in tools)
        return (
            choice in ("auto", "none")
            and stops_only_at_words(stops if isinstance(stops, list) else [stops])
            and not (is_remote or request.get("mcp_servers"))
        )

    def personal(self, fields: Body, request: Body) -> Json:
        metadata = request.get("metadata")
        user = metadata.get("user_id") if isinstance(metadata, dict) else None
        return super().personal(fields, request) | {"metadata": user}

    def instructed(self, request: Body, text: str) -> Json:
        return {**request, self.system_key: self.followed_by(request.get(self.system_key), text)}

    def followed_by(self, content: object, text: str) -> object:
        """Return a string or a list of blocks with this text at its end."""
        if isinstance(content, list | tuple):
            return [*content, self.text_block(text)]
        return f"{content}\n\n{text}" if content else text

    def unstreamed(self, request: Body) -> Json:
        return {key: value for key, value in request.items() if key not in ("stream", "stream_options")}

    def as_result(self, message: Message) -> Message:
        return Message("tool", tuple(result_parts(message.raw, ("content",), Part("result"))), message.raw, self)

    def canonical(self, raw: Json) -> Json:
        """Write a lone text block as a string. Clients turn a string into a block to mark it, and back again."""
        canonical = {key: value for key, value in raw.items() if value is not None}
        for key in ("content", "output"):
            if isinstance(value := canonical.get(key), list):
                blocks = [self.canonical(block) if isinstance(block, dict) else {"": block} for block in value]
                is_text = len(blocks) == 1 and blocks[0].keys() == {"type", "text"} and blocks[0]["type"] in _TEXT_TYPES
                canonical[key] = blocks[0]["text"] if is_text else blocks
        return canonical

    def speaker(self, raw: Json) -> object:
        return raw.get("name")

    def ids(self, raw: Json) -> list[Any]:
        blocks = content if isinstance(content := raw.get("content"), list) else []
        holders = [raw, *(each for each in blocks if isinstance(each, dict) and "input" not in each)]
        return [holder.get(key) for holder in holders for key in _IDS]

    def seals(self, raw: Json) -> list[Any]:
        blocks = raw["content"] if isinstance(raw.get("content"), list) else []
        return [holder[key] for holder in (raw, *blocks) for key in _SEALS if holder.get(key)]

    def text_block(self, text: str) -> Json:
        return {"type": self.text_type, "text": text}

    def text_message(self, role: Literal["user", "assistant"], text: str) -> Json:
        return {"role": role, "content": text}

    def rewritten(self, holder: Any, key: str | int, part: Part, text: str) -> object:
        """Keep the cache marker. The text blocks of a result become one, in the place of the first."""
        if part.kind in ("media", "document"):
            block = refilled([_unmarked(holder[key])], text)[0] if part.is_citable else self.text_block(text)
            return block | mark_of(holder[key])
        if not isinstance(content := holder.get(key), list):
            return text
        texts = [number for number, block in enumerate(content) if _readable(block) is not None]
        mark = next((mark for number in reversed(texts) if (mark := mark_of(content[number]))), {})
        blocks = refilled([_unmarked(content[number]) for number in texts], text) if part.is_citable else {}
        blocks = blocks or {0: self.text_block(text)}
        blocks[max(blocks)].update(mark)
        return with_texts_replaced(content, texts, blocks)

    def open_with(self, opening: Opening, users: list[Json]) -> list[Json]:
        """Write a string where no block is needed, since some servers take nothing else."""
        text = "\n\n".join(opening.sections)
        follower = users[0] if users else None
        theirs = follower.get("content") if follower else None
        mark = opening.folded_marks[0] if opening.folded_marks else {}
        content: str | list[Json]
        if mark or opening.later_marks or opening.attachments or isinstance(theirs, list):
            content = [self.text_block(text) | mark, *opening.attachments, *self.as_blocks(theirs)]
        else:
            content = f"{text}\n\n{theirs}" if theirs else text
        return [*opening.pins, (follower or {"role": "user"}) | {"content": content}, *users[1:]]

    def marks_in(self, node: object) -> list[Json]:
        return [mark for holder in _holders(node) if (mark := mark_of(holder))]

    def is_marked(self, node: object) -> bool:
        """A marker that is `null` counts too."""
        return not set(_MARK_KEYS).isdisjoint(itertools.chain(*_holders(node)))

    def unmarked(self, node: object) -> Any:
        return _unmarked(node)

    def automatic_marks(self, request: Body) -> list[Json]:
        return [{"cache_control": copied(control)}] if (control := request.get("cache_control")) else []

    def cache_seconds(self, marks: list[Json]) -> int | None:
        return longest_lifetime(mark["cache_control"] for mark in marks if isinstance(mark.get("cache_control"), dict))

    def tool_name(self, tool: Json) -> str:
        return tool_name(tool)

    def definition(self, tool: Json) -> Definition | None:
        inner = tool["function"] if isinstance(tool.get("function"), dict) else tool
        is_function = tool.get("type") == "function" or (
            "input_schema" in tool and tool.get("type") in (None, "custom")
        )
        schema = inner.get("parameters") or inner.get("input_schema") or {}
        is_direct = inner.get("allowed_callers") in (None, ["direct"])
        if not (is_function and is_direct and tool_name(tool) and isinstance(schema, dict)):
            return None
        return Definition(tool_name(tool), string(inner.get("description")), schema)

    def without_tools(self, request: Body) -> Json:
        needing_tools = ("tools", "tool_choice", "parallel_tool_calls")
        return {key: value for key, value in request.items() if key not in needing_tools}

    def has_tools(self, request: Body, items: Iterable[Message]) -> bool:
        return bool(request.get("tools") or request.get("functions"))

    def chosen_tools(self, request: Body) -> Iterable[str]:
        return _names_in(request.get("tool_choice"))

    def may_call(self, request: Body, name: str) -> bool:
        """Any other choice allows no tool, a built-in one, or only those that it names."""
        choice = request.get("tool_choice") or "auto"
        mode = choice.get("type") if isinstance(choice, dict) else choice
        return mode in ("auto", "any", "required") or name in self.chosen_tools(request)

    def tool_mark(self, tool: Json) -> Json:
        return mark_of(tool)

    def read_only_hint(self, tool: Json) -> bool | None:
        inner = tool["function"] if isinstance(tool.get("function"), dict) else tool
        annotations = inner.get("annotations") or tool.get("annotations")
        hint = annotations.get("readOnlyHint") if isinstance(annotations, dict) else None
        return hint if isinstance(hint, bool) else None

    def built_in_type(self, tool: Json) -> str:
        return "" if (kind := tool.get("type", "custom")) in ("custom", "function") else str(kind)

    def is_deferred(self, tool: Json) -> bool:
        return bool(tool.get("defer_loading"))

    def undeferred(self, tool: Json) -> Json:
        return {key: value for key, value in plain(tool).items() if key != "defer_loading"}

    def is_deferring(self, tools: Sequence[Json]) -> bool:
        nodes = (node for tool in tools for node in _within(tool) if isinstance(node, dict))
        has_search = any(str(tool.get("type")).startswith("tool_search") for tool in tools)
        return has_search or any(map(self.is_deferred, nodes))

    def usage(self, response: Json) -> Usage | None:
        """Anthropic's input figure leaves the cached tokens out, and OpenAI's includes them."""
        usage = response.get("usage")
        if not isinstance(usage, dict) or not usage.keys() & {"input_tokens", "prompt_tokens"}:
            return None
        details = usage.get("prompt_tokens_details") or usage.get("input_tokens_details")
        within = _sum(details, "cached_tokens") or _sum(usage, "prompt_cache_hit_tokens")
        if "prompt_tokens" in usage:
            return Usage(within, max(_sum(usage, "prompt_tokens") - within, 0), _sum(usage, "completion_tokens"))
        new = max(_sum(usage, "input_tokens", "cache_creation_input_tokens") - within, 0)
        return Usage(within + _sum(usage, "cache_read_input_tokens"), new, _sum(usage, "output_tokens"))

    def prompt_tokens(self, response: Json) -> int | None:
        """The usage is a sum over each time that the model was run between the provider's own tools."""
        if iterations := list(listed(field_of(response.get("usage"), "iterations"))):
            is_ours = field_of(iterations[0], "type") == "message"
            return super().prompt_tokens({"usage": iterations[0]}) if is_ours else None
        kinds = [field_of(each, "type") for key in ("content", "output") for each in listed(response.get(key))]
        is_edited = field_of(response.get("context_management"), "applied_edits")
        if is_edited or any(kind in kinds for kind in _DONE_BY_THE_PROVIDER):
            return None
        return super().prompt_tokens(response)

    def as_echoed(self, items: Sequence[Json], echo: Sequence[Json]) -> list[Json]:
        """Take over the cache marker of the client's copy too."""
        adopted = super().as_echoed(items, echo)
        if (marks := self.marks_in(list(echo))) and adopted and adopted[-1].get("content"):
            *first, last = self.as_blocks(adopted[-1]["content"])
            if "thinking" not in str(last.get("type")):
                adopted[-1] = adopted[-1] | {"content": [*first, last | marks[-1]]}
        return adopted


def content_parts(holder: Json, key: str = "content") -> Iterator[Part]:
    """Yield the parts of a content that is a string or a list of blocks."""
    if isinstance(holder.get(key), str):
        yield Part("text", holder[key], (key,))
    else:
        for number, block in enumerate(objects_in(holder, key)):
            yield from block_parts(block, (key, number))


def block_parts(block: Json, path: Path) -> Iterator[Part]:
    """Yield the parts of a block that is no call and no result."""
    if block.get("type") in _TEXT_TYPES:
        yield Part("text", string(block.get("text")), (*path, "text"))
    elif (text := _readable(block)) is not None:
        yield Part("document", text, path, is_citable=is_citable(block))
    elif media := _media_of(block):
        yield Part("media", path=path, media=media)
    else:
        unknown, *pictures = opaque_parts(block)
        yield from (replace(unknown, path=path), *pictures)


def result_parts(holder: Json, path: Path, result: Part) -> Iterator[Part]:
    """Yield one part for all the text of a result, then its other blocks. `path` ends in a key of `holder`."""
    content = holder.get(str(path[-1]))
    if not isinstance(content, list):
        yield replace(result, text=string(content), path=path)
        return
    blocks = objects_in(holder, str(path[-1]))
    texts = [_readable(block) for block in blocks]
    if blocks and all(block.get("type") == "tool_reference" for block in blocks):  # no text may stand beside these
        yield from (result, *(part for block in blocks for part in opaque_parts(block)))
        return
    read = {number: text for number, text in enumerate(texts) if text is not None}
    yield replace(result, text="\n".join(read.values()), path=path, is_citable=any(is_citable(blocks[n]) for n in read))
    for number, block in enumerate(blocks):
        if number not in read:
            yield from block_parts(block, (*path, number))


def _readable(block: Json) -> str | None:
    """Return the text of a block that is nothing but text."""
    if block.get("type") in _TEXT_TYPES:
        return string(block.get("text"))
    if block.get("type") == "search_result":
        passages = [passage.get("text") for passage in objects_in(block, "content")]
        return "\n".join(map(string, [block.get("title"), block.get("source"), *passages]))
    source = block.get("source")
    if block.get("type") == "document" and isinstance(source, dict) and source.get("type") == "text":
        return string(source.get("data"))
    return None


def opaque_parts(item: Json, call_id: object = None) -> list[Part]:
    """Return the parts of what we count and never edit: a provider's own tool, or a type that we do not know."""
    media: list[Part] = []
    encrypted: list[int] = []
    loads: list[str] = []

    def visible(node: Any) -> Any:
        if isinstance(node, list):
            return [visible(child) for child in node]
        if not isinstance(node, dict):
            return node
        if found := _media_of(node):
            media.append(Part("media", media=found))
            return None
        if node.get("type") == "tool_reference":
            loads.append(string(node.get("tool_name") or node.get("name")))
        encrypted.extend(len(string(node[key])) for key in _ENCRYPTED if key in node)
        return {key: visible(child) for key, child in node.items() if key not in _ENCRYPTED}

    text = compact_json(visible(_unmarked(item)))
    return [Part("other", text, call_id=string(call_id), encrypted=sum(encrypted), loads=tuple(loads)), *media]


def in_call_order(calls: Sequence[Call], items: Sequence[Json], key: str) -> list[Json]:
    """Return the items, with the results at their start sorted. Some servers pair results with calls by order."""
    order = {call.id: place for place, call in enumerate(calls)}
    places = [order.get(item.get(key) or "") for item in items]
    count = places.index(None) if None in places else len(places)
    return [*(items[number] for number in sorted(range(count), key=lambda n: places[n] or 0)), *items[count:]]


def tool_name(tool: Json) -> str:
    inner = tool.get(str(tool.get("type")))
    return string((inner if isinstance(inner, dict) else tool).get("name"))


def mark_of(block: Json) -> Json:
    """Return the fields of a block that are a cache marker."""
    return {key: plain(block[key]) for key in _MARK_KEYS if block.get(key)}


def _media_of(block: Json) -> Media | None:
    """Return the picture, file or sound that a block holds."""
    name = str(block.get("type"))
    if name not in _MEDIA_KINDS:
        return None
    inner = block.get("source") or block.get(name)
    fields = block | inner if isinstance(inner, dict) else block
    if fields.get("type") in ("text", "content"):
        return None  # a document given as text
    values = (fields.get(key) for key in ("data", "file_data", "url", "image_url"))
    source = next((value for value in values if isinstance(value, str)), "")
    encoded = "" if re.match(r"\w+://", source) else source.rpartition(",")[2]
    return Media(_MEDIA_KINDS[name], encoded, str(fields.get("detail") or "auto"))


def _unmarked(node: object) -> Any:
    copy = plain(node)
    for holder in _holders(copy):
        for key in _MARK_KEYS:
            holder.pop(key, None)
    return copy


def _holders(node: object) -> list[Json]:
    """Return a node's items and blocks, and nothing deeper: a call's arguments may have a marker's key."""
    if isinstance(node, list):
        return [holder for item in node for holder in _holders(item)]
    holders: list[Json] = []
    if isinstance(node, dict):
        for key in _BLOCK_LISTS:
            if isinstance(children := node.get(key), list):
                holders += _holders(children)
        holders.append(node)
    return holders


def _names_in(choice: object) -> Iterator[str]:
    if isinstance(choice, dict) and isinstance(name := choice.get("name"), str):
        yield name
    for child in choice.values() if isinstance(choice, dict) else choice if isinstance(choice, list) else ():
        yield from _names_in(child)


def _within(tool: Json) -> list[object]:
    """Return a tool, and those of its members and settings that may say that they are deferred."""
    members, configs = tool.get("tools"), tool.get("configs")
    return [
        *(tool, tool.get("function"), tool.get("default_config")),
        *(members if isinstance(members, list) else ()),
        *(configs.values() if isinstance(configs, dict) else ()),
    ]


def _sum(holder: Any, *keys: str) -> int:
    return sum(count_in(holder.get(key)) for key in keys) if isinstance(holder, dict) else 0
