"""Read the content blocks that the three formats have in common."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from msgspec.structs import replace

from clearhead.errors import RequestError
from clearhead.text import compact_json
from clearhead.wire.marks import unmarked
from clearhead.wire.media import media_of
from clearhead.wire.message import TEXT_TYPES, Part, Path, Role
from clearhead.wire.plain import Json

_ENCRYPTED = ("encrypted_content", "encrypted_index", "encrypted_stdout", "signature", "thought_signature")


def objects_in(holder: Json, key: str) -> list[Json]:
    """The list of objects under a key that may be absent."""
    value = holder.get(key) or []
    if not isinstance(value, list) or not all(isinstance(item, dict) for item in value):
        raise RequestError(f"{key!r} must be a list of objects")
    return value


def role_of(raw: Json, roles: Mapping[str, Role]) -> Role:
    if (role := roles.get(str(raw.get("role")))) is None:
        raise RequestError(f"the role must be one of {', '.join(roles)}, not {raw.get('role')!r}")
    return role


def string(value: object) -> str:
    """A field that should be a string. Some compatible servers take JSON there too."""
    return value if isinstance(value, str) else "" if value is None else compact_json(value)


def content_parts(holder: Json, key: str = "content") -> Iterator[Part]:
    if isinstance(holder.get(key), str):
        yield Part("text", holder[key], (key,))
    else:
        for number, block in enumerate(objects_in(holder, key)):
            yield from block_parts(block, (key, number))


def block_parts(block: Json, path: Path) -> Iterator[Part]:
    if block.get("type") in TEXT_TYPES:
        yield Part("text", string(block.get("text")), (*path, "text"))
    elif (text := readable(block)) is not None:
        yield Part("document", text, path)
    elif media := media_of(block):
        yield Part("media", path=path, media=media)
    else:
        unknown, *pictures = opaque_parts(block)
        yield from (replace(unknown, path=path), *pictures)


def result_parts(holder: Json, path: Path, result: Part) -> Iterator[Part]:
    """One part for all the text of a result, then its other blocks. `path` ends in a key of `holder`."""
    content = holder.get(str(path[-1]))
    if not isinstance(content, list):
        yield replace(result, text=string(content), path=path)
        return
    blocks = objects_in(holder, str(path[-1]))
    texts = [readable(block) for block in blocks]
    yield replace(result, text="\n".join(text for text in texts if text is not None), path=path)
    for number, block in enumerate(blocks):
        if texts[number] is None:
            yield from block_parts(block, (*path, number))


def readable(block: Json) -> str | None:
    """The text of a block that is nothing but text."""
    if block.get("type") in TEXT_TYPES:
        return string(block.get("text"))
    if block.get("type") == "search_result":
        passages = [passage.get("text") for passage in objects_in(block, "content")]
        return "\n".join(map(string, [block.get("title"), block.get("source"), *passages]))
    source = block.get("source")
    if block.get("type") == "document" and isinstance(source, dict) and source.get("type") == "text":
        return string(source.get("data"))
    return None


def opaque_parts(item: Json, call_id: object = None) -> list[Part]:
    """Something that we count and never edit: a provider's own tool, or a type that we do not know."""
    media: list[Part] = []
    encrypted: list[int] = []
    loads: list[str] = []

    def visible(node: Any) -> Any:
        if isinstance(node, list):
            return [visible(child) for child in node]
        if not isinstance(node, dict):
            return node
        if found := media_of(node):
            media.append(Part("media", media=found))
            return None
        if node.get("type") == "tool_reference":
            loads.append(string(node.get("tool_name") or node.get("name")))
        encrypted.extend(len(string(node[key])) for key in _ENCRYPTED if key in node)
        return {key: visible(child) for key, child in node.items() if key not in _ENCRYPTED}

    text = compact_json(visible(unmarked(item)))
    return [Part("other", text, call_id=string(call_id), encrypted=sum(encrypted), loads=tuple(loads)), *media]
