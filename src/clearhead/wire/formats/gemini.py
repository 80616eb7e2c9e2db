"""Gemini's `generateContent`, on the Gemini API, Vertex AI and Code Assist.

`gemini_forms.py` reads the many ways in which clients write a request, and `gemini_replies.py` responses and streams.
"""

from __future__ import annotations

import functools
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Literal
from urllib.parse import quote

from msgspec.structs import replace

from clearhead import prompts
from clearhead.errors import RequestError
from clearhead.prices import Usage
from clearhead.wire.formats.base import Body, OverflowPhrases, WireFormat, stops_only_at_words
from clearhead.wire.formats.common import opaque_parts
from clearhead.wire.formats.gemini_forms import (
    as_list,
    body_fields,
    camel,
    get_field,
    in_camel_case,
    in_one_spelling,
    is_content,
    objects_named,
    spelling_of,
    whole_turns,
    with_changed,
    with_field,
)
from clearhead.wire.formats.gemini_replies import (
    GeminiDecoder,
    GeminiJoiner,
    body_of,
    first_candidate,
    merged_rounds,
    parts_of,
)
from clearhead.wire.formats.streams import Decoder, StreamJoiner
from clearhead.wire.media import Kind, Media
from clearhead.wire.message import Call, Change, Definition, HiddenTools, Message, Part, Path, Role
from clearhead.wire.plain import Json, count_in, field_of, listed, object_in, objects_in, plain, string

_ENDPOINT = re.compile(r"(?<![^/])(?P<model>[^/]*):(?:generate|(?P<stream>streamGenerate))Content/?$")
_ENVELOPE = "codeAssist"
"""The key under which a request keeps the fields that Code Assist has around the usual body."""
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
        return in_camel_case(body) | added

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
        return body_fields(request)

    def model(self, request: Body) -> str:
        return super().model(request).rpartition("models/")[2]

    def given_history(self, request: Body) -> object:
        return whole_turns(request.get("contents"))

    def reply_tokens(self, request: Body) -> int | None:
        limit = self._generation(request, "maxOutputTokens")
        return limit if isinstance(limit, int) else None

    def is_structured(self, request: Body) -> bool:
        schemas = (self._generation(request, key) for key in ("responseSchema", "responseJsonSchema", "responseFormat"))
        return any(schemas) or self._generation(request, "responseMimeType") not in (None, "text/plain")

    def allows_prose(self, request: Body) -> bool:
        modalities = listed(self._generation(request, "responseModalities"))
        return (
            self._mode(request) != "ANY"
            and stops_only_at_words(listed(self._generation(request, "stopSequences")))
            and all(str(each).upper() == "TEXT" for each in modalities)
            and not any(get_field(tool, "mcpServers") for tool in self.tools(request))
            and not self.is_resuming(request)
        )

    def is_resuming(self, request: Body) -> bool:
        return bool(self.fields(request).get("continuationToken"))

    def can_hide(self, request: Body) -> bool:
        is_one = self._generation(request, "candidateCount") in (None, 1)
        return is_one and not self._calling(request, "streamFunctionCallArguments")

    def personal(self, fields: Body, request: Body) -> Json:
        """Of Code Assist's fields, only the project. The id of the prompt changes at each turn of the user's."""
        return super().personal(fields, request) | {_ENVELOPE: get_field(request.get(_ENVELOPE), "project")}

    def is_server_held(self, request: Body, messages: Sequence[Message]) -> bool:
        """A cache has the system prompt, the tools and the first turns, and we cannot know their size."""
        return bool(self.fields(request).get("cachedContent"))

    def _generation(self, request: Body, key: str) -> Any:
        return get_field(self.fields(request).get("generationConfig"), key)

    def _calling(self, request: Body, key: str) -> Any:
        return get_field(get_field(plain(self.fields(request).get("toolConfig")), "functionCallingConfig"), key)

    def _mode(self, request: Body) -> str:
        return string(self._calling(request, "mode")).upper()

    # Writing a request

    def blank(self, model: str, reply_tokens: int | None) -> Json:
        limit = {"generationConfig": {"maxOutputTokens": reply_tokens}} if reply_tokens else {}
        return {"model": model, "contents": [], **limit}

    def instructed(self, request: Body, text: str) -> Json:
        given = plain(self.fields(request).get(self.system_key))
        content = given if is_content(given) else {"parts": given}
        parts = [{"text": each} if isinstance(each, str) else each for each in as_list(content.get("parts"))]
        return with_field(request, self.system_key, content | {"parts": [*parts, {"text": text}]})

    def extended(self, request: Body, items: Sequence[Json]) -> Json:
        """Join the user's turns, so that roles alternate. A continuation token is good for one history only."""
        history = self.history(request)
        for item in items:
            if history and self.has_user_role(item) and self.has_user_role(last := plain(history[-1])):
                history[-1] = last | {"parts": [*as_list(last.get("parts")), *item["parts"]]}
            else:
                history.append(item)
        return with_field(request, "continuationToken", None) | {"contents": history}

    # Reading an item

    def parse(self, raw: Json) -> Message:
        """Give calls and results ids of our own, by name and order. Google's are optional, and clients add more."""
        if not is_content(raw):
            raise RequestError("a turn must have 'parts'")
        if (role := _ROLES.get(string(raw.get("role")).lower() or "user")) is None:
            raise RequestError(f"the role must be user or model, not {raw['role']!r}")
        if isinstance(raw.get("parts"), dict):
            raw = raw | {"parts": [raw["parts"]]}
        seen = Counter[tuple[str, str]]()
        blocks = enumerate(objects_in(raw, "parts"))
        parts = tuple(part for number, block in blocks for part in _parts(block, ("parts", number), seen))
        return self.message(role, parts, raw)

    def paired(self, message: Message, previous: Message) -> Message:
        """Go by Google's ids where both sides have them, since results may then come in any order."""
        if message.role != "tool" or not (responses := objects_named(message.raw, "functionResponse")):
            return message
        calls = [part.call_id for part in previous.parts if part.kind == "call" and not part.server]
        places = iter(_calls_of(responses, objects_named(previous.raw, "functionCall")))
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
            part = {
                key: in_one_spelling(value) if isinstance(value, dict) else value
                for key, value in in_one_spelling(block).items()
            }
            parts.append(part | {"thoughtSignature": _signature(block)})
        return in_one_spelling(raw) | {"role": "user" if self.has_user_role(raw) else "model", "parts": parts}

    def has_user_role(self, raw: Json) -> bool:
        return string(raw.get("role")).lower() != "model"

    def binds_thinking(self, model: str) -> bool:
        return False

    def ids(self, raw: Json) -> list[Any]:
        return [*(call.get("id") for call in objects_named(raw, "functionCall")), *self.seals(raw)]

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
        if changes and any(map(_texts_within, objects_named(changed.raw, "functionResponse"))):
            parts = [with_changed(block, "functionResponse", _without_text_parts) for block in changed.raw["parts"]]
            changed = self.parse(changed.raw | {"parts": parts})
            message.changed = changes, changed
        return changed

    def detach(self, raw: Json, paths: Sequence[Path]) -> Json:
        gone, parts = {path[1] for path in paths}, []
        for number, block in enumerate(raw["parts"]):
            if number in gone and (response := get_field(block, "functionResponse")):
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
        return "" if "name" in tool else camel(next(iter(tool), ""))

    def definition(self, tool: Json) -> Definition | None:
        schema = get_field(tool, "parametersJsonSchema") or _json_schema(tool.get("parameters") or {})
        if not (tool.get("name") and isinstance(schema, dict)):
            return None
        return Definition(string(tool["name"]), string(tool.get("description")), schema)

    def tools(self, request: Body) -> Sequence[Any]:
        tools: list[Any] = []
        for given in as_list(self.fields(request).get("tools")):
            entry = given if isinstance(given, dict) else plain(given)
            if not isinstance(entry, dict):
                raise RequestError("'tools' must be a list of objects")
            for key, value in entry.items():
                if value is not None:
                    tools += as_list(value) if camel(key) == "functionDeclarations" else [{key: value}]
        return tools

    def with_tools(self, request: Body, tools: list[Any]) -> Json:
        """Put all functions in one entry, as Vertex AI demands."""
        built_in = [tool for tool in tools if field_of(tool, "name") is None]
        functions = [tool for tool in tools if field_of(tool, "name") is not None]
        entries = [{"functionDeclarations": functions}, *built_in] if functions else built_in
        return with_field(request, "tools", entries)

    def without_tools(self, request: Body) -> Json:
        return with_field(with_field(request, "tools", None), "toolConfig", None)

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
        body = body_of(response)
        is_blocked = "candidates" not in body and get_field(get_field(body, "promptFeedback"), "blockReason")
        return bool(is_blocked) or (
            super().is_reply(body) and isinstance(first_candidate(body).get("content") or {}, dict)
        )

    def reply_items(self, response: Json) -> list[Json]:
        """Several wrapped calls get ids, if they have none: we may answer one and the client another."""
        parts = list(parts_of(response))
        calls = enumerate(map(self.call_in, parts))
        wrapped = [number for number, call in calls if call and call.name == prompts.CALL and not call.id]
        if len(wrapped) > 1:
            for number in wrapped:
                parts[number] = with_changed(
                    parts[number], "functionCall", functools.partial(_with_id, f"call_{number}")
                )
        return [{"role": "model", "parts": parts}] if parts else []

    def is_cut(self, response: Json) -> bool:
        return get_field(first_candidate(response), "finishReason") not in (None, "STOP")

    def usage(self, response: Json) -> Usage | None:
        """The prompt's count includes the cached tokens, and the reply's leaves the thinking out."""
        usage = get_field(body_of(response), "usageMetadata")
        keys = ("promptTokenCount", "cachedContentTokenCount", "candidatesTokenCount", "thoughtsTokenCount")
        prompt, cached, said, thought = (count_in(get_field(usage, key)) for key in keys)
        return Usage(cached, max(prompt - cached, 0), said + thought) if prompt else None

    def open_calls(self, items: Sequence[Json]) -> list[Call]:
        return [call for item in items for block in objects_in(item, "parts") if (call := self.call_in(block))]

    def result_items(self, answers: Sequence[tuple[Call, str]]) -> list[Json]:
        responses = (_with_id(call.id, {"name": call.name, "response": {"output": text}}) for call, text in answers)
        return [{"role": "user", "parts": [{"functionResponse": each} for each in responses]}] if answers else []

    # Hiding the calls to our own tools from a client

    def call_in(self, raw: Json) -> Call | None:
        if not isinstance(call := get_field(raw, "functionCall"), dict):
            return None
        return Call(string(call.get("id")), string(call.get("name")), string(call.get("args") or {}))

    def renamed(self, raw: Json, name: str, arguments: Json) -> Json:
        return with_changed(raw, "functionCall", lambda call: call | {"name": name, "args": arguments})

    def merged(self, responses: Sequence[Json], hidden: Sequence[HiddenTools]) -> Json:
        return merged_rounds(self, responses, hidden)

    def joiner(self, request: Body) -> StreamJoiner:
        return GeminiJoiner(self)

    def decoder(self) -> Decoder:
        return GeminiDecoder()

    def as_echoed(self, items: Sequence[Json], echo: Sequence[Json]) -> list[Json]:
        """Take over the ids too. Gemini CLI makes one up for a call that has none, and gives it in the result."""
        if not items:
            return []
        echoed = [call for item in echo for call in objects_named(item, "functionCall")]
        parts = list(items[-1]["parts"])  # only the last round has calls that the client saw
        numbers = [number for number, block in enumerate(parts) if self.call_in(block)]
        for theirs, place in zip(echoed, _calls_of(echoed, objects_named(items[-1], "functionCall")), strict=True):
            if place is not None:
                number = numbers[place]
                parts[number] = with_changed(parts[number], "functionCall", functools.partial(_adopting, theirs))
        return [*items[:-1], items[-1] | {"parts": parts}]

    def joined(self, calls: Sequence[Call], ours: Sequence[Json], theirs: Sequence[Json]) -> list[Json]:
        """Put the results in the order of their calls, and under their names, since that is how Google pairs them."""
        follower = theirs[0] if theirs and self.has_user_role(theirs[0]) else None
        blocks = as_list(follower.get("parts")) if follower else []
        waiting = [{"id": call.id, "name": call.name, "args": object_in(call.arguments)} for call in calls]
        results: dict[int, Json] = {}
        others = []
        for group in (ours[0]["parts"] if ours else [], blocks):
            free = [place for place in range(len(calls)) if place not in results]
            places = iter(
                _calls_of(objects_named({"parts": group}, "functionResponse"), [waiting[place] for place in free])
            )
            for block in group:
                if isinstance(get_field(block, "functionResponse"), dict) and (found := next(places)) is not None:
                    results[free[found]] = _named(block, calls[free[found]].name)
                else:
                    others.append(block)
        parts = [*(results[place] for place in sorted(results)), *others]
        if not results or (follower and parts == blocks):
            return list(theirs)
        if follower:
            return [follower | {"parts": parts}, *theirs[1:]]
        return [{"role": "user", "parts": parts}, *theirs]


# Tools


def _json_schema(schema: object) -> object:
    """Return Google's own kind of schema as JSON Schema."""
    if not isinstance(schema, dict):
        return schema
    converted = in_one_spelling(schema)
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


def _signature(block: Json) -> str:
    """Return a part's signature in one alphabet. Google writes plain base64, and its Python SDK the kind for URLs."""
    signature = string(get_field(block, "thoughtSignature"))
    return "" if signature in _NO_SIGNATURES else signature.translate(_URL_SAFE).rstrip("=")


def _parts(block: Json, path: Path, seen: Counter[tuple[str, str]]) -> Iterator[Part]:
    """Yield the parts of a block. Reasoning has no path, as it must go back unchanged."""

    def numbered(kind: str, name: str) -> str:
        seen[kind, name] += 1
        return f"{name}#{seen[kind, name]}"

    fields = in_one_spelling(block)
    sealed = len(string(fields.pop("thoughtSignature", None)))
    if fields.pop("thought", False) and "text" in fields:
        yield Part("thinking", string(fields["text"]), encrypted=sealed)
        return
    if isinstance(call := fields.get("functionCall"), dict):
        name, given = string(call.get("name")), string(call.get("id"))
        yield Part("call", string(call.get("args") or {}), name=name, call_id=numbered("call", name), given_id=given)
    elif isinstance(response := fields.get("functionResponse"), dict):
        path, failed = (
            (*path, spelling_of(block, "functionResponse")),
            bool(get_field(response.get("response"), "error")),
        )
        call_id, given = numbered("result", string(response.get("name"))), string(response.get("id"))
        yield Part("result", _output(response), path, call_id=call_id, given_id=given, failed=failed)
        for number, inner in enumerate(objects_in(response, "parts")):
            media = _media_of(in_one_spelling(inner))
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
    kind = _MEDIA_KINDS.get(string(get_field(source, "mimeType")).partition("/")[0], "file")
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
    return with_changed(block, "functionResponse", lambda response: response | {"name": name})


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
    return call | {"name": get_field(call.get("args"), "name"), "args": get_field(call.get("args"), "arguments")}
