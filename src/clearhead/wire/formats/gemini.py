"""Gemini's `generateContent`, on the Gemini API, Vertex AI and Code Assist.

Google takes every field's name in camelCase and in snake_case, and its own SDK sends a mix. So both are read here.
"""

from __future__ import annotations

import functools
import itertools
import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal
from urllib.parse import quote

from msgspec.structs import replace

from clearhead import prompts
from clearhead.errors import RequestError
from clearhead.prices import Usage
from clearhead.wire.formats.base import Body, OverflowPhrases, WireFormat
from clearhead.wire.formats.common import field_of, listed, opaque_parts
from clearhead.wire.formats.streams import Decoder, Event, StreamJoiner
from clearhead.wire.media import Kind, Media
from clearhead.wire.message import Call, Change, Definition, HiddenTools, Message, Part, Path, Role
from clearhead.wire.plain import Json, copied, encoded, object_in, objects_in, plain, string

_ENDPOINT = re.compile(r"(?P<model>[^/]*):(?:generate|(?P<stream>streamGenerate))Content/?$")
_ENVELOPE = "codeAssist"
"""The key under which a request keeps the fields that Code Assist has around the usual body."""
_FIELDS = frozenset(
    {"systemInstruction", "tools", "toolConfig", "generationConfig", "safetySettings", "cachedContent", "labels"}
    | {"continuationToken", "serviceTier", "store", "cacheControl", "modelArmorConfig"}
)
# Of the SDK's `config`, these are no part of the body. The first may hold a key.
_SDK_OPTIONS = ("httpOptions", "automaticFunctionCalling", "shouldReturnHttpResponse")
_ROLES: dict[str, Role] = {"user": "user", "model": "assistant", "function": "user", "tool": "user"}
# A response with only one of these keys is a wrapper around what the tool gave. The SDK itself writes `result`.
_WRAPPERS = ("output", "result", "content", "text", "response", "error")
_MEDIA_KINDS: dict[str, Kind] = {"image": "picture", "audio": "sound", "video": "video"}
_SERVER_CALLS = {"executableCode": "codeExecutionResult", "toolCall": "toolResponse"}
# Google lets a client put one of these where it has no signature.
_NO_SIGNATURES = ("skip_thought_signature_validator", "context_engineering_is_the_way_to_go")
_URL_SAFE = str.maketrans("+/", "-_")
_STATUSES = {400: "INVALID_ARGUMENT", 401: "UNAUTHENTICATED", 403: "PERMISSION_DENIED", 413: "INVALID_ARGUMENT"}
_STATUSES |= {408: "DEADLINE_EXCEEDED", 502: "UNAVAILABLE", 503: "UNAVAILABLE", 504: "DEADLINE_EXCEEDED"}
_BETWEEN_ROUNDS = "\n\n"


class Gemini(WireFormat):
    name = "gemini"
    provider = "gcp.gemini"
    path = "/models/MODEL:generateContent"
    host = "generativelanguage.googleapis.com"
    key_headers = ("authorization", "x-goog-api-key")
    telltale_header = "x-goog-api-client"
    # Vertex AI's words. Those of the Gemini API are with Chat Completions, which it serves too.
    overflow_phrases = OverflowPhrases(
        signs=(r"input token count is \d+ but model only supports",),
        window=(r"only supports up to (\d{3,9})",),
        prompt=(r"input token count is (\d{1,9})",),
    )
    names_results = True
    most_tools = 512

    history_key = "contents"
    content_key = "parts"
    system_key = "systemInstruction"
    prompt_keys = ("systemInstruction", "generationConfig")  # the second holds the reply's schema
    impersonal_keys = frozenset({"model", "stream", "toolConfig", "safetySettings", "serviceTier", "store"})
    server_history_keys = ("cachedContent",)
    output_key = "candidates"
    usage_key = "usageMetadata"
    id_key = "responseId"

    # Requests over HTTP

    def serves(self, path: str) -> bool:
        return bool(_ENDPOINT.search(path))

    def from_http(self, body: Json, path: str) -> Json:
        endpoint = _ENDPOINT.search(path)
        assert endpoint
        added: Json = {"model": endpoint["model"], "stream": bool(endpoint["stream"])}
        if isinstance(inner := body.get("request"), dict):
            around = {key: value for key, value in body.items() if key not in ("model", "request")}
            body, added = inner, added | {"model": body.get("model"), _ENVELOPE: around}
        return _in_camel_case(body) | added

    def to_http(self, request: Json) -> Json:
        body = {key: value for key, value in request.items() if key not in ("model", "stream", _ENVELOPE)}
        return {"model": request["model"], **request[_ENVELOPE], "request": body} if _ENVELOPE in request else body

    def path_for(self, request: Body) -> str:
        return self.path.replace("MODEL", quote(self.model(request), safe="@"))

    def headers(self, key: str) -> dict[str, str]:
        return {"x-goog-api-key": key} if key else {}

    def error(self, message: str, status: int, code: str) -> Json:
        detail = {"@type": "type.googleapis.com/google.rpc.ErrorInfo", "reason": code, "domain": "clearhead"}
        name = _STATUSES.get(status, "INTERNAL")
        return {"error": {"code": status, "message": message, "status": name, "details": [detail]}}

    def is_stream(self, request: Body, content_type: str) -> bool:
        """Without `alt=sse` a stream is a JSON array, which is sent an element at a time."""
        return self.is_streamed(request)

    # Reading a request

    def recognises(self, request: Body) -> bool:
        return "contents" in request

    def fields(self, request: Body) -> Body:
        """Spread the SDK's `config` over the fields that it is sent as."""
        fields = _in_camel_case(request)
        generation = {}
        for key, value in _config(fields.pop("config", None)).items():
            if key in _FIELDS:
                fields[key] = _checked_tools(value) if key == "tools" else value
            elif key not in _SDK_OPTIONS:
                generation[key] = _schema_of(value) if key == "responseSchema" else value
        return fields | {"generationConfig": generation} if generation else fields

    def model(self, request: Body) -> str:
        return super().model(request).rpartition("models/")[2]

    def given_history(self, request: Body) -> object:
        """Read the short forms of one turn. Join the model's turn where a client has kept each chunk of its stream."""
        contents = request.get("contents")
        if isinstance(contents, str | Mapping) or hasattr(contents, "model_dump"):
            contents = [contents]
        if not isinstance(contents, list | tuple) or not contents:
            return contents
        if not _is_content(contents[0]) and not any(map(_is_content, contents)):
            return [{"role": "user", "parts": [{"text": each} if isinstance(each, str) else each for each in contents]}]
        roles = [item.get("role") if type(item) is dict else field_of(item, "role") for item in contents]
        if ("model", "model") not in itertools.pairwise(roles):
            return contents
        runs = itertools.groupby(contents, lambda item: field_of(item, "role") == "model")
        return [item for is_model, run in runs for item in (_one_turn(list(run)) if is_model else run)]

    def reply_tokens(self, request: Body) -> int | None:
        limit = self._generation(request, "maxOutputTokens")
        return limit if isinstance(limit, int) else None

    def is_structured(self, request: Body) -> bool:
        schemas = (self._generation(request, key) for key in ("responseSchema", "responseJsonSchema", "responseFormat"))
        return any(schemas) or self._generation(request, "responseMimeType") not in (None, "text/plain")

    def allows_prose(self, request: Body) -> bool:
        stops, modalities = (listed(self._generation(request, key)) for key in ("stopSequences", "responseModalities"))
        return (
            self._mode(request) != "ANY"
            and all(any(map(str.isalpha, str(stop))) for stop in stops)
            and all(str(each).upper() == "TEXT" for each in modalities)
            and not any(_get(tool, "mcpServers") for tool in self.tools(request))
            and not self.is_resuming(request)
        )

    def is_resuming(self, request: Body) -> bool:
        return bool(self.fields(request).get("continuationToken"))

    def can_hide(self, request: Body) -> bool:
        is_one = self._generation(request, "candidateCount") in (None, 1)
        return is_one and not self._calling(request, "streamFunctionCallArguments")

    def personal(self, fields: Body, request: Body) -> Json:
        """Of Code Assist's fields, only the project. The id of the prompt changes at each turn of the user's."""
        return super().personal(fields, request) | {_ENVELOPE: _get(request.get(_ENVELOPE), "project")}

    def is_server_held(self, request: Body, messages: Sequence[Message]) -> bool:
        """A cache has the system prompt, the tools and the first turns, and we cannot know their size."""
        return bool(self.fields(request).get("cachedContent"))

    def _generation(self, request: Body, key: str) -> Any:
        return _get(self.fields(request).get("generationConfig"), key)

    def _calling(self, request: Body, key: str) -> Any:
        return _get(_get(plain(self.fields(request).get("toolConfig")), "functionCallingConfig"), key)

    def _mode(self, request: Body) -> str:
        return string(self._calling(request, "mode")).upper()

    # Writing a request

    def blank(self, model: str, reply_tokens: int | None) -> Json:
        limit = {"generationConfig": {"maxOutputTokens": reply_tokens}} if reply_tokens else {}
        return {"model": model, "contents": [], **limit}

    def instructed(self, request: Body, text: str) -> Json:
        given = plain(self.fields(request).get(self.system_key))
        content = given if _is_content(given) else {"parts": given}
        parts = [{"text": each} if isinstance(each, str) else each for each in _as_list(content.get("parts"))]
        return _with_field(request, self.system_key, content | {"parts": [*parts, {"text": text}]})

    def extended(self, request: Body, items: Sequence[Json]) -> Json:
        """Join the user's turns, so that roles alternate. A continuation token is good for one history only."""
        history = self.history(request)
        for item in items:
            if history and self.has_user_role(item) and self.has_user_role(last := plain(history[-1])):
                history[-1] = last | {"parts": [*_as_list(last.get("parts")), *item["parts"]]}
            else:
                history.append(item)
        return _with_field(request, "continuationToken", None) | {"contents": history}

    # Reading an item

    def parse(self, raw: Json) -> Message:
        """Give calls and results ids of our own, by name and order. Google's are optional, and clients add more."""
        if not _is_content(raw):
            raise RequestError("a turn must have 'parts'")
        if (role := _ROLES.get(string(raw.get("role")).lower() or "user")) is None:
            raise RequestError(f"the role must be user or model, not {raw['role']!r}")
        if isinstance(raw.get("parts"), dict):
            raw = raw | {"parts": [raw["parts"]]}
        seen = Counter[tuple[str, str]]()
        blocks = enumerate(objects_in(raw, "parts"))
        parts = tuple(part for number, block in blocks for part in _parts(block, ("parts", number), seen))
        return Message("tool" if any(part.kind == "result" for part in parts) else role, parts, raw, self)

    def paired(self, message: Message, previous: Message) -> Message:
        """Go by Google's ids where both sides have them, since results may then come in any order."""
        if message.role != "tool" or not (responses := _all(message.raw, "functionResponse")):
            return message
        calls = [part.call_id for part in previous.parts if part.kind == "call" and not part.server]
        places = iter(_calls_of(responses, _all(previous.raw, "functionCall")))
        parts = tuple(
            replace(part, call_id=calls[place])
            if part.kind == "result" and (place := next(places)) is not None
            else part
            for part in message.parts
        )
        return message if parts == message.parts else Message(message.role, parts, message.raw, self)

    def canonical(self, raw: Json) -> Json:
        """Leave out the spelling of names, the nulls of an SDK's objects and the alphabet of a signature."""
        parts = []
        for block in raw.get("parts") or ():
            part = {key: _spelt(value) if isinstance(value, dict) else value for key, value in _spelt(block).items()}
            parts.append(part | {"thoughtSignature": _signature(block)})
        return _spelt(raw) | {"role": "user" if self.has_user_role(raw) else "model", "parts": parts}

    def has_user_role(self, raw: Json) -> bool:
        return string(raw.get("role")).lower() != "model"

    def binds_thinking(self, model: str) -> bool:
        return False

    def ids(self, raw: Json) -> list[Any]:
        return [*(call.get("id") for call in _all(raw, "functionCall")), *self.seals(raw)]

    def seals(self, raw: Json) -> list[Any]:
        return list(filter(None, map(_signature, objects_in(raw, "parts"))))

    # Writing and changing an item

    def text_block(self, text: str) -> Json:
        return {"text": text}

    def text_message(self, role: Literal["user", "assistant"], text: str) -> Json:
        return {"role": "user" if role == "user" else "model", "parts": [{"text": text}]}

    def rewritten(self, holder: Any, key: str | int, part: Part, text: str) -> object:
        if part.kind == "result" and isinstance(holder[key], dict):
            return _saying(holder[key], text)
        return super().rewritten(holder, key, part, text)

    def change(self, message: Message, changes: tuple[Change, ...]) -> Message:
        """A function's response can have pictures as parts, but no text. What stands for one joins its output."""
        changed = super().change(message, changes)
        if changes and any(map(_texts_within, _all(changed.raw, "functionResponse"))):
            parts = [_with(block, "functionResponse", _without_text_parts) for block in changed.raw["parts"]]
            message.changed = changes, (changed := self.parse(changed.raw | {"parts": parts}))
        return changed

    def detach(self, raw: Json, paths: Sequence[Path]) -> Json:
        gone, parts = {path[1] for path in paths}, []
        for number, block in enumerate(raw["parts"]):
            if number in gone and (response := _get(block, "functionResponse")):
                parts += [{"text": _output(response)}, *objects_in(response, "parts")]
            else:
                parts.append(block)
        return raw | {"role": "user", "parts": parts}

    def takes_bare_reply(self, history: Sequence[Message]) -> bool:
        return True

    # Tools

    def tool(self, name: str, description: str, schema: Json) -> Json:
        return {"name": name, "description": description, "parametersJsonSchema": schema}

    def tool_name(self, tool: Json) -> str:
        return string(tool.get("name")) or self.built_in_type(tool)

    def built_in_type(self, tool: Json) -> str:
        return "" if "name" in tool else _camel(next(iter(tool), ""))

    def definition(self, tool: Json) -> Definition | None:
        schema = _get(tool, "parametersJsonSchema") or _json_schema(tool.get("parameters") or {})
        if not (tool.get("name") and isinstance(schema, dict)):
            return None
        return Definition(string(tool["name"]), string(tool.get("description")), schema)

    def tools(self, request: Body) -> Sequence[Any]:
        tools: list[Any] = []
        for entry in _as_list(self.fields(request).get("tools")):
            if not isinstance(entry := entry if isinstance(entry, dict) else plain(entry), dict):
                raise RequestError("'tools' must be a list of objects")
            for key, value in entry.items():
                if value is not None:
                    tools += _as_list(value) if _camel(key) == "functionDeclarations" else [{key: value}]
        return tools

    def with_tools(self, request: Body, tools: list[Any]) -> Json:
        """Put all functions in one entry, as Vertex AI demands."""
        built_in = [tool for tool in tools if field_of(tool, "name") is None]
        functions = [tool for tool in tools if field_of(tool, "name") is not None]
        return _with_field(request, "tools", [{"functionDeclarations": functions}] * bool(functions) + built_in)

    def without_tools(self, request: Body) -> Json:
        return _with_field(_with_field(request, "tools", None), "toolConfig", None)

    def takes_functions(self, request: Body) -> bool:
        """Most models refuse functions beside Google's own tools, such as search. Some are there, or it takes none."""
        return any("name" in tool for tool in self.tools(request))

    def chosen_tools(self, request: Body) -> Iterable[str]:
        return map(string, listed(self._calling(request, "allowedFunctionNames")))

    def may_call(self, request: Body, name: str) -> bool:
        return self._mode(request) != "NONE" and super().may_call(request, name)

    # Reading a response

    def is_reply(self, response: Json) -> bool:
        """A prompt that was blocked gets feedback and no candidate."""
        body = _body(response)
        is_blocked = "candidates" not in body and _get(_get(body, "promptFeedback"), "blockReason")
        return bool(is_blocked) or (super().is_reply(body) and isinstance(_candidate(body).get("content") or {}, dict))

    def reply_items(self, response: Json) -> list[Json]:
        """Several wrapped calls get ids, if they have none: we may answer one and the client another."""
        parts = list(_parts_of(response))
        calls = enumerate(map(self.call_in, parts))
        wrapped = [number for number, call in calls if call and call.name == prompts.CALL and not call.id]
        for number in wrapped if wrapped[1:] else ():
            parts[number] = _with(parts[number], "functionCall", functools.partial(_with_id, f"call_{number}"))
        return [{"role": "model", "parts": parts}] if parts else []

    def is_cut(self, response: Json) -> bool:
        return _get(_candidate(response), "finishReason") not in (None, "STOP")

    def usage(self, response: Json) -> Usage | None:
        """The prompt's count includes the cached tokens, and the reply's leaves the thinking out."""
        usage = _get(_body(response), "usageMetadata")
        keys = ("promptTokenCount", "cachedContentTokenCount", "candidatesTokenCount", "thoughtsTokenCount")
        prompt, cached, said, thought = (max(n, 0) if isinstance(n := _get(usage, key), int) else 0 for key in keys)
        return Usage(cached, max(prompt - cached, 0), said + thought) if prompt else None

    def open_calls(self, items: Sequence[Json]) -> list[Call]:
        return [call for item in items for block in objects_in(item, "parts") if (call := self.call_in(block))]

    def result_items(self, answers: Sequence[tuple[Call, str]]) -> list[Json]:
        responses = (_with_id(call.id, {"name": call.name, "response": {"output": text}}) for call, text in answers)
        return [{"role": "user", "parts": [{"functionResponse": each} for each in responses]}] if answers else []

    # Hiding the calls to our own tools from a client

    def call_in(self, raw: Json) -> Call | None:
        if not isinstance(call := _get(raw, "functionCall"), dict):
            return None
        return Call(string(call.get("id")), string(call.get("name")), string(call.get("args") or {}))

    def renamed(self, raw: Json, name: str, arguments: Json) -> Json:
        return _with(raw, "functionCall", lambda call: call | {"name": name, "args": arguments})

    def with_calls(self, items: Sequence[Json], change: Callable[[Json], Json]) -> list[Json]:
        return [item | {"parts": list(map(change, objects_in(item, "parts")))} for item in items]

    def merged(self, responses: Sequence[Json], hidden: Sequence[HiddenTools]) -> Json:
        view, parts = _ClientView(self), []
        for response, ours in zip(responses, hidden, strict=True):
            view.begin(ours)
            parts += view.shown(_parts_of(response))
        last = responses[-1]
        return dict(last) if parts == _parts_of(last) else _with_parts(last, parts)

    def joiner(self, request: Body) -> StreamJoiner:
        return _Joiner(self)

    def decoder(self) -> Decoder:
        return _Decoder()

    def as_echoed(self, items: Sequence[Json], echo: Sequence[Json]) -> list[Json]:
        """Take over the ids too. Gemini CLI makes one up for a call that has none, and gives it in the result."""
        if not items:
            return []
        echoed = [call for item in echo for call in _all(item, "functionCall")]
        parts = list(items[-1]["parts"])  # only the last round has calls that the client saw
        numbers = [number for number, block in enumerate(parts) if self.call_in(block)]
        for theirs, place in zip(echoed, _calls_of(echoed, _all(items[-1], "functionCall")), strict=True):
            if place is not None:
                number = numbers[place]
                parts[number] = _with(parts[number], "functionCall", functools.partial(_adopting, theirs))
        return [*items[:-1], items[-1] | {"parts": parts}]

    def joined(self, calls: Sequence[Call], ours: Sequence[Json], theirs: Sequence[Json]) -> list[Json]:
        """Put the results in the order of their calls, and under their names, since that is how Google pairs them."""
        follower = theirs[0] if theirs and self.has_user_role(theirs[0]) else None
        blocks = _as_list(follower.get("parts")) if follower else []
        waiting = [{"id": call.id, "name": call.name, "args": object_in(call.arguments)} for call in calls]
        results: dict[int, Json] = {}
        others = []
        for group in (ours[0]["parts"] if ours else [], blocks):
            free = [place for place in range(len(calls)) if place not in results]
            places = iter(_calls_of(_all({"parts": group}, "functionResponse"), [waiting[place] for place in free]))
            for block in group:
                if isinstance(_get(block, "functionResponse"), dict) and (found := next(places)) is not None:
                    results[free[found]] = _named(block, calls[free[found]].name)
                else:
                    others.append(block)
        parts = [*(results[place] for place in sorted(results)), *others]
        if not results or (follower and parts == blocks):
            return list(theirs)
        return [(follower or {"role": "user"}) | {"parts": parts}, *theirs[bool(follower) :]]


# Names in either spelling


@functools.lru_cache(maxsize=1024)
def _camel(name: str) -> str:
    return re.sub(r"_([a-z])", lambda letter: letter[1].upper(), name)


@functools.cache
def _snake(name: str) -> str:
    return re.sub(r"[A-Z]", lambda letter: f"_{letter[0].lower()}", name)


def _key(holder: Json, name: str) -> str:
    """Return the spelling under which an object has a field."""
    return _snake(name) if holder.get(name) is None and _snake(name) in holder else name


def _get(holder: object, name: str) -> Any:
    return holder.get(_key(holder, name)) if isinstance(holder, dict) else None


def _with(block: Json, name: str, change: Callable[[Json], Json]) -> Json:
    """Return a block with a change to the object that it has under this name, if it has one."""
    return block | {key: change(block[key])} if isinstance(block.get(key := _key(block, name)), dict) else block


def _spelt(holder: Json) -> Json:
    return {_camel(key): value for key, value in holder.items() if value is not None}


def _all(raw: Json, name: str) -> list[Json]:
    """Return the objects that a turn's parts have under this name."""
    return [found for block in _as_list(raw.get("parts")) if isinstance(found := _get(block, name), dict)]


def _as_list(value: object) -> list[Any]:
    """Return a repeated field as a list. Google takes a lone value in its place."""
    return list(value) if isinstance(value, list | tuple) else [] if value is None else [value]


# A request's fields


def _in_camel_case(request: Body) -> Json:
    return {name if (name := _camel(str(key))) in _FIELDS else key: value for key, value in request.items()}


def _config(config: Any) -> Json:
    """Return the fields that are set in the SDK's `config`, which is a dict or an object."""
    if not (config is None or isinstance(config, Mapping) or hasattr(config, "model_dump")):
        raise RequestError(f"config must be a dict or a GenerateContentConfig, not a {type(config).__name__}")
    return {_camel(str(key)): value for key, value in dict(config or {}).items() if value is not None}


def _checked_tools(tools: object) -> Any:
    if any(map(callable, _as_list(tools))):
        raise RequestError("the SDK would call the functions in config.tools unseen: declare them, or use wrap")
    return plain(tools)


def _schema_of(schema: Any) -> object:
    """Return a reply's schema as JSON, to be counted. The SDK also takes a Python type."""
    if isinstance(schema, Mapping) or (hasattr(schema, "model_dump") and not isinstance(schema, type)):
        return schema
    from pydantic import TypeAdapter  # the SDK depends on it

    return TypeAdapter(schema).json_schema()


def _with_field(request: Body, name: str, value: object) -> Json:
    """Return the request with a field set, or removed for None, in the place where the caller keeps such fields."""
    if (config := request.get("config")) is None:
        key = _key(dict(request), name)
        return {**request, key: value} if value is not None else {k: v for k, v in request.items() if k != key}
    if isinstance(config, Mapping):
        return {**request, "config": _with_field(config, name, value)}
    if value is None and getattr(config, _snake(name), None) is None:
        return dict(request)
    checked = getattr(type(config)(**{_snake(name): value}), _snake(name))
    return {**request, "config": config.model_copy(update={_snake(name): checked})}


def _json_schema(schema: object) -> object:
    """Return Google's own kind of schema as JSON Schema."""
    if not isinstance(schema, dict):
        return schema
    converted = _spelt(schema)
    for key, value in converted.items():
        if key in ("properties", "defs") and isinstance(value, dict):
            converted[key] = {name: _json_schema(each) for name, each in value.items()}
        elif key in ("items", "anyOf"):
            converted[key] = list(map(_json_schema, value)) if isinstance(value, list) else _json_schema(value)
        elif key.startswith(("min", "max")) and isinstance(value, str) and value.isdecimal():
            converted[key] = int(value)
    if isinstance(kind := converted.get("type"), str):
        converted["type"] = [kind.lower(), "null"] if converted.pop("nullable", False) else kind.lower()
    return converted


# Turns and their parts


def _is_content(item: object) -> bool:
    return "parts" in item or "role" in item if isinstance(item, dict) else hasattr(item, "parts")


def _one_turn(run: list[Any]) -> list[Any]:
    """Return the model's neighbouring items as one, unless they are malformed."""
    if len(run) == 1:
        return run
    items = [item if isinstance(item, dict) else plain(item) for item in run]
    parts = [block for item in items for block in _as_list(item.get("parts"))]
    parts = [plain(block) if hasattr(block, "model_dump") else block for block in parts]
    if not all(isinstance(block, dict) for block in parts):
        return run
    return [items[0] | {"parts": _joined_parts(parts) or parts[:1]}]


def _joined_parts(chunks: Iterable[Json]) -> list[Json]:
    """Return a stream's parts as a whole reply has them. A signature stays on its part, unless it came late."""
    parts: list[Json] = []
    for thought, run in itertools.groupby(chunks, _kind_of_text):
        if thought is None:
            parts += run
        elif text := "".join(block["text"] for block in run):
            parts.append({"text": text} | ({"thought": True} if thought else {}))
    first = next((number for number, block in enumerate(parts) if _get(block, "functionCall")), None)
    if first is not None and not _get(parts[first], "thoughtSignature") and _is_bare_signature(parts[-1]):
        late = _get(parts.pop(), "thoughtSignature")
        parts[first] = parts[first] | {_key(parts[first], "thoughtSignature"): late}
    return parts


def _kind_of_text(block: Json) -> bool | None:
    """Return whether a part is a thought. None if it is more than text, and so cannot be joined to another."""
    is_plain = all(key in ("text", "thought") or value is None for key, value in block.items())
    return bool(block.get("thought")) if is_plain and isinstance(block.get("text"), str) else None


def _is_bare_signature(block: Json) -> bool:
    return {key for key, value in _spelt(block).items() if value} == {"thoughtSignature"}


def _signature(block: Json) -> str:
    """Return a part's signature in one alphabet. Google writes plain base64, and its Python SDK the kind for URLs."""
    signature = string(_get(block, "thoughtSignature"))
    return "" if signature in _NO_SIGNATURES else signature.translate(_URL_SAFE).rstrip("=")


def _parts(block: Json, path: Path, seen: Counter[tuple[str, str]]) -> Iterator[Part]:
    """Yield the parts of a block. Reasoning has no path, as it must go back unchanged."""

    def numbered(kind: str, name: str) -> str:
        seen[kind, name] += 1
        return f"{name}#{seen[kind, name]}"

    fields = _spelt(block)
    sealed = len(string(fields.pop("thoughtSignature", None)))
    if fields.pop("thought", False) and "text" in fields:
        yield Part("thinking", string(fields["text"]), encrypted=sealed)
        return
    if isinstance(call := fields.get("functionCall"), dict):
        name, given = string(call.get("name")), string(call.get("id"))
        yield Part("call", string(call.get("args") or {}), name=name, call_id=numbered("call", name), given_id=given)
    elif isinstance(response := fields.get("functionResponse"), dict):
        path, failed = (*path, _key(block, "functionResponse")), bool(_get(response.get("response"), "error"))
        call_id, given = numbered("result", string(response.get("name"))), string(response.get("id"))
        yield Part("result", _output(response), path, call_id=call_id, given_id=given, failed=failed)
        for number, inner in enumerate(objects_in(response, "parts")):
            media = _media_of(_spelt(inner))
            yield from [Part("media", path=(*path, "parts", number), media=media)] if media else opaque_parts(inner)
    elif media := _media_of(fields):
        yield Part("media", path=path, media=media)
    elif "text" in fields:
        yield Part("text", string(fields["text"]), (*path, "text"))
    elif kind := next(filter(fields.get, _SERVER_CALLS), None):
        call_id = numbered("call", _SERVER_CALLS[kind])
        yield Part("call", string(fields[kind]), name=kind, call_id=call_id, server=True)
    elif kind := next(filter(fields.get, _SERVER_CALLS.values()), None):
        yield from opaque_parts(fields, numbered("result", kind))
    elif fields:
        unknown, *pictures = opaque_parts(fields)
        yield from (replace(unknown, path=path), *pictures)
    if sealed:
        yield Part("thinking", encrypted=sealed)


def _media_of(fields: Json) -> Media | None:
    if not isinstance(source := fields.get("inlineData") or fields.get("fileData"), dict):
        return None
    kind = _MEDIA_KINDS.get(string(_get(source, "mimeType")).partition("/")[0], "file")
    return Media(kind, string(source.get("data")))


# Calls and their results


def _wrapper(response: Json) -> str | None:
    """Return the one key of a function's response, if that only holds what the tool gave."""
    given = response.get("response")
    keys = [key for key, value in given.items() if value is not None] if isinstance(given, dict) else []
    return keys[0] if len(keys) == 1 and keys[0] in _WRAPPERS else None


def _output(response: Json) -> str:
    return string(response["response"][key] if (key := _wrapper(response)) else response.get("response"))


def _saying(response: Json, text: str) -> Json:
    return response | {"response": {_wrapper(response) or "output": text}}


def _texts_within(response: Json) -> list[str]:
    return [string(inner["text"]) for inner in objects_in(response, "parts") if "text" in inner]


def _without_text_parts(response: Json) -> Json:
    if not (texts := _texts_within(response)):
        return response
    changed = _saying(response, "\n".join(filter(None, [_output(response), *texts])))
    if not (kept := [inner for inner in changed.pop("parts") if "text" not in inner]):
        return changed
    return changed | {"parts": kept}


def _with_id(id: object, holder: Json) -> Json:
    return holder | {"id": id} if id else holder


def _named(block: Json, name: str) -> Json:
    return _with(block, "functionResponse", lambda response: response | {"name": name})


def _adopting(echoed: Json, call: Json) -> Json:
    """Return a call with the id of the client's copy, and with its arguments unless that was unwrapped."""
    is_changed = echoed.get("name") == call.get("name") and (echoed.get("args") or {}) != (call.get("args") or {})
    return _with_id(echoed.get("id"), call) | ({"args": echoed.get("args") or {}} if is_changed else {})


def _calls_of(answers: Sequence[Json], calls: Sequence[Json]) -> list[int | None]:
    """Return the place of the call that each of these results or echoes belongs to.

    The id decides, else the name and arguments, else the name and order. A client knows a wrapped call unwrapped.
    """
    if all(answer.get("name") != prompts.CALL for answer in answers):
        calls = [_unwrapped(call) if call.get("name") == prompts.CALL else call for call in calls]
    places: dict[int, int] = {}
    free = dict(enumerate(calls))
    for keys in (("id",), ("name", "args"), ("name",)):
        for number, answer in enumerate(answers):
            if number not in places and all(map(answer.get, keys)):
                fitting = (place for place, call in free.items() if all(call.get(key) == answer[key] for key in keys))
                if (place := next(fitting, None)) is not None:
                    places[number] = place
                    del free[place]
    return list(map(places.get, range(len(answers))))


def _unwrapped(call: Json) -> Json:
    return call | {"name": _get(call.get("args"), "name"), "args": _get(call.get("args"), "arguments")}


# Responses, which Code Assist nests under a key


def _body(response: Json) -> Json:
    return inner if isinstance(inner := response.get("response"), dict) else response


def _candidate(response: Json) -> Json:
    """Return the first candidate. A chunk of a stream may hold only another."""
    candidates = (each for each in listed(_body(response).get("candidates")) if isinstance(each, dict))
    return next((each for each in candidates if not each.get("index")), {})


def _parts_of(response: Json) -> list[Json]:
    content = _candidate(response).get("content")
    return objects_in(content, "parts") if isinstance(content, dict) else []


def _with_candidate(response: Json, candidate: Json) -> Json:
    body = _body(response) | {"candidates": [candidate]}
    return body if _body(response) is response else response | {"response": body}


def _with_parts(response: Json, parts: list[Json]) -> Json:
    """Return a response with other parts. It gets an empty text for none, or the SDK's chats would drop the turn."""
    candidate = _candidate(response)
    content = (candidate.get("content") or {}) | {"role": "model", "parts": parts or [{"text": ""}]}
    return _with_candidate(response, candidate | {"content": content})


class _ClientView:
    """Turn the parts of a reply's rounds, as they come, into those that the client sees."""

    def __init__(self, wire: WireFormat) -> None:
        self._wire, self._has_text = wire, False
        self.begin(HiddenTools())

    def begin(self, hidden: HiddenTools) -> None:
        self._hidden, self._needs_gap, self._signature = hidden, self._has_text, None

    def shown(self, parts: Sequence[Json]) -> list[Json]:
        """Only the first of several calls is signed. If we hide that, the next gets its signature."""
        shown: list[Json] = []
        for block in parts:
            if not (visible := self._wire.visible([block], self._hidden)):
                self._signature = self._signature or block.get("thoughtSignature")
            elif self._signature and "functionCall" in block:
                visible, self._signature = [{"thoughtSignature": self._signature} | visible[0]], None
            elif block.get("text") and not block.get("thought"):
                visible = [{"text": _BETWEEN_ROUNDS}] * self._needs_gap + visible
                self._has_text, self._needs_gap = True, False
            shown += visible
        return shown


# Streams

_IN_ARRAY = "array"
"""The name of the events of a stream that is a JSON array."""
_TOKENS = re.compile(rb'[{}]|"(?:[^"\\]++|\\.)*+(")?', re.S)


class _Decoder(Decoder):
    """Split server-sent events, or a JSON array into its elements. An empty event stands for the array's start."""

    def __init__(self) -> None:
        super().__init__()
        self._is_array: bool | None = None
        self._depth = self._read = 0

    def feed(self, chunk: bytes) -> list[Event]:
        start = []
        if self._is_array is None and chunk.strip():
            self._is_array = chunk.lstrip().startswith(b"[")
            start = [Event(b"", _IN_ARRAY)] * self._is_array
        if self._is_array:
            return [*start, *self._elements(chunk)]
        # An error in the midst of a stream is bare JSON.
        return [event if event.data else event._replace(data=object_in(event.raw)) for event in super().feed(chunk)]

    def _elements(self, chunk: bytes) -> list[Event]:
        self._buffer += chunk
        if b"}" not in chunk:  # so that a large picture is not scanned again for each chunk
            return []
        buffer, events, start = bytes(self._buffer), [], 0
        for token in _TOKENS.finditer(buffer, self._read):
            if token[0].startswith(b'"') and not token[1]:
                break
            self._read = token.end()
            self._depth += (token[0] == b"{") - (token[0] == b"}")
            if token[0] == b"}" and not self._depth:
                raw, start = buffer[buffer.index(b"{", start) : self._read], self._read
                events.append(Event(raw, _IN_ARRAY, data=object_in(raw)))
        del self._buffer[:start]
        self._read -= start
        return events


class _Joiner(StreamJoiner):
    """Each event is shaped like a response. No event ends a stream, so it is read until it closes."""

    def __init__(self, wire: WireFormat) -> None:
        self._view, self._is_array, self._has_elements = _ClientView(wire), False, False
        super().__init__(wire)

    def begin(self, hidden: HiddenTools) -> None:
        super().begin(hidden)
        self._view.begin(hidden)
        self._whole: Json = {}
        self._chunks: list[Json] = []
        self._held: list[tuple[Event, Json, list[Json]]] = []
        """From the one that gives a reason for finishing: each event, its data and the parts to show."""

    def take(self, event: Event) -> bytes:
        self._is_array |= event.name == _IN_ARRAY
        try:
            return self.feed(event)
        except (TypeError, RequestError):
            return self._framed(event.raw)

    def feed(self, event: Event) -> bytes:
        if (data := event.data) is None:
            return self._framed(event.raw)
        if data.get("error"):
            self.failure, self.response, self.is_over = event, None, True
            return b""
        body, candidate, parts = _body(data), _candidate(data), _parts_of(data)
        self.id = string(body.get("responseId")) if self.id is None else self.id
        self.has_output |= bool(parts)
        self._chunks += copied(parts)
        self._whole = _with_candidate(_body(self._whole) | body, _candidate(self._whole) | candidate)
        shown = self._view.shown(parts)
        if self._held or candidate.get("finishReason") or _get(body.get("promptFeedback"), "blockReason"):
            self.response = _with_parts(self._whole, _joined_parts(self._chunks)) if self._chunks else self._whole
            self._held.append((event, data, shown))
            return b""
        return self._written(event, data, shown) if shown or not parts else b""

    def pause(self) -> bytes:
        written = []
        for event, data, shown in self._held:
            going_on = {key: value for key, value in _candidate(data).items() if not key.startswith("finish")}
            if any(map(_says_something, shown)):
                written.append(self._written(event, _with_candidate(data, going_on), shown))
        self._held = []
        return b"".join(written)

    def finish(self, shown: Json | None) -> bytes:
        if self.failure:
            return self.pause() + self._framed(self.failure.raw) + self._end()
        usage = shown.get("usageMetadata") if shown and self.is_later_round else None
        written = []
        for event, data, parts in self._held:
            counted = data | {"usageMetadata": usage} if usage and "usageMetadata" in data else data
            written.append(self._written(event, counted, parts))
        return b"".join(written) + self._end()

    def fail(self, body: Json) -> bytes:
        """Write bare JSON, as Google does. Its JavaScript SDK would take an event for a reply."""
        return self._framed(json.dumps(body).encode() + b"\n") + self._end()

    def _written(self, event: Event, data: Json, parts: list[Json]) -> bytes:
        if parts != _parts_of(data):
            data = _with_parts(data, parts)
        if self.is_later_round and self.id and "responseId" in data:
            data = data | {"responseId": self.id}
        return self._framed(encoded(data) if self._is_array and data != event.data else event.carrying(data))

    def _framed(self, raw: bytes) -> bytes:
        if not (self._is_array and raw):
            return raw
        lead, self._has_elements = b",\r\n" if self._has_elements else b"[", True
        return lead + raw

    def _end(self) -> bytes:
        return b"" if not self._is_array else b"]" if self._has_elements else b"[]"


def _says_something(block: Json) -> bool:
    return any(value for key, value in block.items() if key != "thoughtSignature")
