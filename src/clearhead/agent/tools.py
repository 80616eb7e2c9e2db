"""The agent's tools, made from a typed function or taken from an MCP server."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import inspect
import json
import re
import typing
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Annotated, Any

import msgspec

from clearhead.agent.background import BackgroundLoop
from clearhead.errors import ClearheadError, SettingsError
from clearhead.integrations import require
from clearhead.prompts import agent as prompts
from clearhead.prompts.agent import NO_OUTPUT
from clearhead.text import clipped, compact_json
from clearhead.tool_search.schema import faults
from clearhead.wire.plain import Json, plain

_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")


class ToolFailed(Exception):
    """A tool's own account of why it failed, in words for the model."""


@dataclass(frozen=True)
class Tool:
    """A tool that the agent's model may call."""

    name: str
    description: str
    schema: Json
    bind: Callable[[Json], Callable[[], object]]
    """Checks the arguments, and gives the call ready to be made."""
    read_only: bool = False
    ask: bool = False


def tool(
    function: Callable[..., object],
    *,
    name: str | None = None,
    description: str | None = None,
    read_only: bool = False,
    ask: bool = False,
) -> Tool:
    """Make a tool from a typed function.

    `read_only` says that making a call twice does no harm. With `ask`, every call needs approval.
    """
    if not callable(function):
        raise SettingsError(f"a tool is a function, not {function!r:.80}")
    inner = function.func if isinstance(function, functools.partial) else function
    name = name or getattr(inner, "__name__", "")
    if not _NAME.fullmatch(name):
        raise SettingsError(f"{name!r} cannot name a tool: give tool(function, name=...) up to 64 letters, _ or -")
    arguments = msgspec.defstruct("Arguments", _fields(function, inner, name), kw_only=True, forbid_unknown_fields=True)

    def bind(given: Json) -> Callable[[], object]:
        values = msgspec.structs.asdict(converted(given, arguments))
        return functools.partial(function, **{key: each for key, each in values.items() if each is not msgspec.UNSET})

    schema = schema_of(arguments, f"the tool {name}")
    return Tool(name, description or inspect.getdoc(inner) or "", schema, bind, read_only, ask)


def as_text(returned: object) -> str:
    """Return what a tool returned as text for the model."""
    if returned is None or isinstance(returned, str):
        return returned or NO_OUTPUT
    return compact_json(msgspec.to_builtins(returned, str_keys=True, enc_hook=_plainer))


def _fields(function: Callable[..., object], inner: Callable[..., object], name: str) -> list[Any]:
    """Return a function's parameters as struct fields, without those that a `partial` has bound."""
    try:
        hints = typing.get_type_hints(inner if inspect.isroutine(inner) else type(inner).__call__, include_extras=True)
        parameters = inspect.signature(function).parameters
    except (NameError, ValueError) as error:
        raise SettingsError(f"cannot read the types of the tool {name}: {error}") from None
    fields: list[Any] = []
    for key, parameter in parameters.items():
        if parameter.kind is parameter.POSITIONAL_ONLY:
            raise SettingsError(f"the tool {name} must take {key} by name")
        is_named = parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
        if is_named and key not in getattr(function, "keywords", ()):
            kind, default = _described(hints.get(key, Any)), parameter.default
            shown = default if isinstance(default, str | int | float) else msgspec.UNSET
            fields.append((key, kind) if default is parameter.empty else (key, kind, shown))
    return fields


def _described(kind: Any) -> Any:
    """Turn the string in `Annotated[int, "a year"]` into the parameter's description."""
    texts = [each for each in getattr(kind, "__metadata__", ()) if isinstance(each, str)]
    return Annotated[kind, msgspec.Meta(description=texts[0])] if texts else kind


def _plainer(value: Any) -> object:
    return value.model_dump(mode="json") if hasattr(value, "model_dump") else str(value)


# Python types as JSON schemas, and a model's JSON as values of those types

_FENCED = re.compile(r"^```(?:json)?[ \t]*\r?\n(.*)\n```", re.S | re.M)
_MOST_FENCES = 8
_FAULT_WIDTH = 500


class Mismatch(Exception):
    """A value or an answer does not have the form asked for. The message is for the model."""


def schema_of(kind: Any, what: str) -> Json:
    """Return the JSON schema of `kind`, which is a schema already or a type that msgspec or pydantic can describe."""
    if isinstance(kind, Mapping):
        schema: Json = plain(kind)
        return schema
    definitions: Json = {}

    def pydantic(model: Any) -> Json:
        if not hasattr(model, "model_json_schema"):
            raise NotImplementedError
        own: Json = model.model_json_schema()
        definitions.update(own.pop("$defs", {}))
        return own

    try:
        schema = msgspec.json.schema(kind, schema_hook=pydantic)
    except (TypeError, NameError) as error:
        raise SettingsError(f"{what} has a type that JSON cannot hold: {error}") from None
    definitions |= schema.pop("$defs", {})
    if root := schema.get("$ref"):  # providers want the object itself at the top
        name = root.rpartition("/")[2]
        is_recursive = json.dumps(root) in json.dumps(definitions)
        schema = dict(definitions[name]) if is_recursive else definitions.pop(name)
        schema.pop("title", None)
    return schema | ({"$defs": definitions} if definitions else {})


def converted(value: Any, kind: Any) -> Any:
    """Return a JSON value as an instance of `kind`, or raise `Mismatch`."""
    if isinstance(kind, Mapping):
        if found := faults(value, dict(kind)):
            raise Mismatch("; ".join(fault.replace("arguments", "$", 1) for fault in found))
        return value
    try:
        return msgspec.convert(value, kind, strict=False, str_keys=True, dec_hook=_validated)
    except (msgspec.ValidationError, UnicodeError, RecursionError) as error:
        raise Mismatch(clipped(" ".join(str(error).split()), _FAULT_WIDTH)) from None


def answer_in(text: str, kind: Any) -> Any:
    """Parse the model's answer as `kind`, also from inside a code fence, or raise `Mismatch`."""
    fenced = _FENCED.search(text) if text.count("```") <= _MOST_FENCES else None
    try:
        value = json.loads(fenced[1] if fenced else text)
    except (ValueError, RecursionError) as error:
        raise Mismatch(f"it is not JSON ({error})") from None
    return converted(value, kind)


def _validated(model: Any, value: object) -> object:
    return model.model_validate(value)


# The tools of an MCP server

_START_SECONDS = 60
_CALL_SECONDS = 600
_LONGEST_NAME = 64


@contextlib.contextmanager
def mcp_tools(server: object, background: BackgroundLoop) -> Iterator[list[Tool]]:
    """Connect to an MCP server, and yield its tools.

    `server` is an `mcp.Client` that is not yet open, or whatever one takes.
    """
    require("mcp")
    from mcp import Client

    async def hold(opened: asyncio.Future[list[Tool]]) -> None:
        """A client must be opened and closed by one task."""
        given: Any = server
        async with (
            asyncio.timeout(_START_SECONDS) as start,
            given if isinstance(given, Client) else Client(given) as client,
        ):
            opened.set_result([_mcp_tool(client, each) for each in await _list_tools(client)])
            start.reschedule(None)
            await done.wait()

    async def start() -> tuple[asyncio.Task[None], list[Tool]]:
        opened: asyncio.Future[list[Tool]] = asyncio.Future()
        holder = asyncio.create_task(hold(opened))
        either: list[asyncio.Future[Any]] = [opened, holder]
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        if not opened.done():
            raise ClearheadError(f"cannot use the MCP server {_server_name(server)}: {_cause(holder.exception())}")
        return holder, opened.result()

    async def stop() -> None:
        done.set()
        await asyncio.gather(holder, return_exceptions=True)  # a server that died has failed its calls already

    done = asyncio.Event()
    holder, tools = background.wait(start())
    try:
        yield tools
    finally:
        background.wait(stop())


async def _list_tools(client: Any) -> list[Any]:
    pages = [await client.list_tools()]
    while pages[-1].next_cursor:
        pages.append(await client.list_tools(cursor=pages[-1].next_cursor))
    return [each for page in pages for each in page.tools]


def _mcp_tool(client: Any, listed: Any) -> Tool:
    async def call(arguments: Json) -> str:
        result = await client.call_tool(listed.name, arguments, read_timeout_seconds=_CALL_SECONDS)
        text = "\n".join(map(_block_text, result.content))
        if result.is_error:
            raise ToolFailed(text)
        return text or ("" if result.structured_content is None else compact_json(result.structured_content))

    def bind(arguments: Json) -> Callable[[], object]:
        return functools.partial(call, converted(arguments, listed.input_schema))

    name = re.sub(r"[^A-Za-z0-9_-]", "_", listed.name)[:_LONGEST_NAME]
    read_only = bool(listed.annotations and listed.annotations.read_only_hint)
    return Tool(name, listed.description or "", listed.input_schema, bind, read_only)


def _block_text(block: Any) -> str:
    holder = getattr(block, "resource", block)
    text = getattr(holder, "text", getattr(block, "uri", None))
    return prompts.not_shown(block.type) if text is None else str(text)


def _server_name(server: object) -> str:
    """Name a server for an error, without the arguments, variables, query or user that may hold a key."""
    inner = getattr(server, "server", server)
    if isinstance(inner, str):
        return inner.partition("?")[0].rpartition("@")[2]
    return str(getattr(inner, "command", type(inner).__name__))


def _cause(error: BaseException | None) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return str(error) or type(error).__name__
