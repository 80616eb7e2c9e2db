"""Tool definitions and `tool_choice`, in any of the three formats."""

from __future__ import annotations

from collections.abc import Iterator, Sequence, Set
from typing import Any, NamedTuple

from clearhead.wire.formats.base import tool_name
from clearhead.wire.formats.common import string
from clearhead.wire.marks import mark_of
from clearhead.wire.plain import Json, copied


class Definition(NamedTuple):
    name: str
    description: str
    schema: Json


def definition(tool: Json) -> Definition | None:
    """None unless it is a plain function: a built-in, a namespace or a free-form tool has no JSON arguments."""
    inner = tool["function"] if isinstance(tool.get("function"), dict) else tool
    is_function = tool.get("type") == "function" or ("input_schema" in tool and tool.get("type") in (None, "custom"))
    schema = inner.get("parameters") or inner.get("input_schema") or {}
    is_direct = inner.get("allowed_callers") in (None, ["direct"])
    if not (is_function and is_direct and tool_name(tool) and isinstance(schema, dict)):
        return None
    return Definition(tool_name(tool), string(inner.get("description")), schema)


def read_only_hint(tool: Json) -> bool | None:
    inner = tool["function"] if isinstance(tool.get("function"), dict) else tool
    annotations = inner.get("annotations") or tool.get("annotations")
    hint = annotations.get("readOnlyHint") if isinstance(annotations, dict) else None
    return hint if isinstance(hint, bool) else None


def is_deferring(tools: Sequence[Json]) -> bool:
    """Whether the provider is asked to load tools on demand itself."""
    return any(str(tool.get("type")).startswith("tool_search") or any(map(_defers, _within(tool))) for tool in tools)


def named_in(choice: object) -> Iterator[str]:
    """The tools that a `tool_choice` forces or allows."""
    if isinstance(choice, dict) and isinstance(name := choice.get("name"), str):
        yield name
    for child in choice.values() if isinstance(choice, dict) else choice if isinstance(choice, list) else ():
        yield from named_in(child)


def offered(
    theirs: Sequence[Any], read: Sequence[tuple[str, int, Json]], held_back: Set[str], ours: Sequence[Json]
) -> list[Any]:
    """The list to send: the caller's own objects, of which `read` are our copies, and then our tools.

    Clients put their cache marker on the last tool. If that is held back, ours takes the marker over.
    """
    sent = [*(tool for tool, (name, _, _) in zip(theirs, read, strict=True) if name not in held_back), *copied(ours)]
    if held_back and any(name in held_back and mark_of(tool) for name, _, tool in read):
        sent[-1] |= next(mark for _, _, tool in reversed(read) if (mark := mark_of(tool)))
    return sent


def _within(tool: Json) -> list[object]:
    """The tool, and what it holds: a function, a namespace's members, or the settings of an MCP server's tools."""
    members, configs = tool.get("tools"), tool.get("configs")
    return [
        *(tool, tool.get("function"), tool.get("default_config")),
        *(members if isinstance(members, list) else ()),
        *(configs.values() if isinstance(configs, dict) else ()),
    ]


def _defers(node: object) -> bool:
    return isinstance(node, dict) and bool(node.get("defer_loading"))
