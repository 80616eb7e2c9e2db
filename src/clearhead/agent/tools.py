"""A tool of the agent's, and how a typed function becomes one."""

from __future__ import annotations

import functools
import inspect
import re
import typing
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any

import msgspec

from clearhead.agent.schemas import converted, schema_of
from clearhead.errors import SettingsError
from clearhead.prompts.agent import NO_OUTPUT
from clearhead.text import compact_json
from clearhead.wire.plain import Json

_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")


class ToolFailed(Exception):
    """A tool's own account of why it failed, in words for the model."""


@dataclass(frozen=True)
class Tool:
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
    """`read_only` says that making a call twice does no harm. With `ask`, every call needs approval."""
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
    if returned is None or isinstance(returned, str):
        return returned or NO_OUTPUT
    return compact_json(msgspec.to_builtins(returned, str_keys=True, enc_hook=_plainer))


def _fields(function: Callable[..., object], inner: Callable[..., object], name: str) -> list[Any]:
    """What a `partial` has bound is not the model's to change."""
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
    """In `Annotated[int, "a year"]`, the string is the description."""
    texts = [each for each in getattr(kind, "__metadata__", ()) if isinstance(each, str)]
    return Annotated[kind, msgspec.Meta(description=texts[0])] if texts else kind


def _plainer(value: Any) -> object:
    return value.model_dump(mode="json") if hasattr(value, "model_dump") else str(value)
