"""Read and write a Gemini request in whichever form its client has written it.

Google takes every field's name in camelCase and in snake_case, and its own SDK sends a mix. `Context.prepare` is also
given the SDK's arguments, before the SDK has made a body of them.
"""

from __future__ import annotations

import functools
import itertools
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from clearhead.errors import RequestError
from clearhead.wire.formats.base import Body
from clearhead.wire.plain import Json, field_of, plain

_FIELDS = frozenset(
    {"systemInstruction", "tools", "toolConfig", "generationConfig", "safetySettings", "cachedContent", "labels"}
    | {"continuationToken", "serviceTier", "store", "cacheControl", "modelArmorConfig"}
)
# Of the SDK's `config`, these are no part of the body. The first may hold a key.
_SDK_OPTIONS = ("httpOptions", "automaticFunctionCalling", "shouldReturnHttpResponse")


# Names in either spelling


@functools.lru_cache(maxsize=1024)
def camel(name: str) -> str:
    return re.sub(r"_([a-z])", lambda letter: letter[1].upper(), name)


@functools.cache
def _snake(name: str) -> str:
    return re.sub(r"[A-Z]", lambda letter: f"_{letter[0].lower()}", name)


def spelling_of(holder: Json, name: str) -> str:
    """Return the spelling under which an object has a field."""
    return _snake(name) if holder.get(name) is None and _snake(name) in holder else name


def get_field(holder: object, name: str) -> Any:
    """Return a field in either spelling. None if it is absent, or the holder is no object."""
    return holder.get(spelling_of(holder, name)) if isinstance(holder, dict) else None


def with_changed(block: Json, name: str, change: Callable[[Json], Json]) -> Json:
    """Return a block with a change to the object that it has under this name, if it has one."""
    return block | {key: change(block[key])} if isinstance(block.get(key := spelling_of(block, name)), dict) else block


def in_one_spelling(holder: Json) -> Json:
    """Return the fields that are set, in camelCase."""
    return {camel(key): value for key, value in holder.items() if value is not None}


def objects_named(raw: Json, name: str) -> list[Json]:
    """Return the objects that a turn's parts have under this name."""
    return [found for block in as_list(raw.get("parts")) if isinstance(found := get_field(block, name), dict)]


def as_list(value: object) -> list[Any]:
    """Return a repeated field as a list. Google takes a lone value in its place."""
    if value is None:
        return []
    return list(value) if isinstance(value, list | tuple) else [value]


# A request's fields, which the SDK takes in `config`


def body_fields(request: Body) -> Json:
    """Return a request's fields as its body has them. The SDK's `config` is spread over those that it is sent as."""
    fields = in_camel_case(request)
    generation = {}
    for key, value in _config(fields.pop("config", None)).items():
        if key in _FIELDS:
            fields[key] = _checked_tools(value) if key == "tools" else value
        elif key not in _SDK_OPTIONS:
            generation[key] = _schema_of(value) if key == "responseSchema" else value
    return fields | {"generationConfig": generation} if generation else fields


def in_camel_case(request: Body) -> Json:
    """Return a request with the names that Google defines in camelCase."""
    return {name if (name := camel(str(key))) in _FIELDS else key: value for key, value in request.items()}


def _config(config: Any) -> Json:
    """Return the fields that are set in the SDK's `config`, which is a dict or an object."""
    if not (config is None or isinstance(config, Mapping) or hasattr(config, "model_dump")):
        raise RequestError(f"config must be a dict or a GenerateContentConfig, not a {type(config).__name__}")
    return {camel(str(key)): value for key, value in dict(config or {}).items() if value is not None}


def _checked_tools(tools: object) -> Any:
    if any(map(callable, as_list(tools))):
        raise RequestError("the SDK would call the functions in config.tools unseen: declare them, or use wrap")
    return plain(tools)


def _schema_of(schema: Any) -> object:
    """Return a reply's schema as JSON, to be counted. The SDK also takes a Python type."""
    if isinstance(schema, Mapping) or (hasattr(schema, "model_dump") and not isinstance(schema, type)):
        return schema
    from pydantic import TypeAdapter  # the SDK depends on it

    return TypeAdapter(schema).json_schema()


def with_field(request: Body, name: str, value: object) -> Json:
    """Return the request with a field set, or removed for None, in the place where the caller keeps such fields."""
    if (config := request.get("config")) is None:
        key = spelling_of(dict(request), name)
        return {**request, key: value} if value is not None else {k: v for k, v in request.items() if k != key}
    if isinstance(config, Mapping):
        return {**request, "config": with_field(config, name, value)}
    if value is None and getattr(config, _snake(name), None) is None:
        return dict(request)
    checked = getattr(type(config)(**{_snake(name): value}), _snake(name))
    return {**request, "config": config.model_copy(update={_snake(name): checked})}


# Turns, in their short forms and in chunks


def whole_turns(contents: Any) -> object:
    """Return `contents` as a list of turns. The model's are joined where a client has kept each chunk of its stream."""
    if isinstance(contents, str | Mapping) or hasattr(contents, "model_dump"):
        contents = [contents]
    if not isinstance(contents, list | tuple) or not contents:
        return contents
    if not is_content(contents[0]) and not any(map(is_content, contents)):
        return [{"role": "user", "parts": [{"text": each} if isinstance(each, str) else each for each in contents]}]
    roles = [item.get("role") if type(item) is dict else field_of(item, "role") for item in contents]
    if ("model", "model") not in itertools.pairwise(roles):
        return contents
    runs = itertools.groupby(contents, lambda item: field_of(item, "role") == "model")
    return [item for is_model, run in runs for item in (_one_turn(list(run)) if is_model else run)]


def is_content(item: object) -> bool:
    """Return whether an item is a turn, and not a part or a text."""
    if isinstance(item, dict):
        return "parts" in item or "role" in item
    return hasattr(item, "parts")


def _one_turn(run: list[Any]) -> list[Any]:
    """Return the model's neighbouring items as one, unless they are malformed."""
    if len(run) == 1:
        return run
    items = [item if isinstance(item, dict) else plain(item) for item in run]
    parts = [block for item in items for block in as_list(item.get("parts"))]
    parts = [plain(block) if hasattr(block, "model_dump") else block for block in parts]
    if not all(isinstance(block, dict) for block in parts):
        return run
    return [items[0] | {"parts": joined_parts(parts) or parts[:1]}]


def joined_parts(chunks: Iterable[Json]) -> list[Json]:
    """Return a stream's parts as a whole reply has them. A signature stays on its part, unless it came late."""
    parts: list[Json] = []
    for thought, run in itertools.groupby(chunks, _kind_of_text):
        if thought is None:
            parts += run
        elif text := "".join(block["text"] for block in run):
            parts.append({"text": text} | ({"thought": True} if thought else {}))
    first = next((number for number, block in enumerate(parts) if get_field(block, "functionCall")), None)
    if first is not None and not get_field(parts[first], "thoughtSignature") and _is_bare_signature(parts[-1]):
        late = get_field(parts.pop(), "thoughtSignature")
        parts[first] = parts[first] | {spelling_of(parts[first], "thoughtSignature"): late}
    return parts


def _kind_of_text(block: Json) -> bool | None:
    """Return whether a part is a thought. None if it is more than text, and so cannot be joined to another."""
    is_plain = all(key in ("text", "thought") or value is None for key, value in block.items())
    return bool(block.get("thought")) if is_plain and isinstance(block.get("text"), str) else None


def _is_bare_signature(block: Json) -> bool:
    return {key for key, value in in_one_spelling(block).items() if value} == {"thoughtSignature"}
