"""One typed model for keyword arguments, flags, `CLEARHEAD_*` variables and `clearhead.toml`."""

from __future__ import annotations

import difflib
import fnmatch
import json
import os
import re
import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec

from clearhead.errors import SettingsError

FILE = "clearhead.toml"
PREFIX = "CLEARHEAD_"
SMALLEST_CAP = 100
_MOST_SHARED = 0.8

Count = Annotated[int, msgspec.Meta(gt=0)]
Cap = Annotated[int, msgspec.Meta(ge=SMALLEST_CAP)]
Share = Annotated[float, msgspec.Meta(ge=0, le=1)]


class ToolSettings(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """How one tool's results are shaped."""

    cap: Cap | None = None
    fields: tuple[str, ...] = ()
    shorten: bool = True


class Shares(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Control is a share of the budget. The others are shares of what control leaves, at a checkpoint."""

    control: Share = 0.9
    state: Share = 0.25
    evidence: Share = 0.28
    history: Share = 0.04

    def __post_init__(self) -> None:
        if round(self.state + self.evidence + self.history, 6) > _MOST_SHARED:
            raise ValueError(f"state, evidence and history must add up to {_MOST_SHARED} or less, to leave room")


class Settings(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """See `docs/settings.md`."""

    budget: Count | None = None
    window: Count | None = None
    reserve: Annotated[int, msgspec.Meta(ge=0)] | None = None
    max_bytes: Count = 30_000_000
    shares: Shares = Shares()
    cap: Cap | None = None
    tools: dict[str, ToolSettings] = {}
    wire: Literal["chat", "responses", "anthropic"] | None = None
    own_tools: bool = False
    user_results: bool = False
    store: str | None = None

    def for_tool(self, name: str) -> ToolSettings:
        """The entry with the tool's name, else the first pattern that matches it."""
        matches = (entry for pattern, entry in self.tools.items() if fnmatch.fnmatchcase(name, pattern))
        return self.tools.get(name) or next(matches, ToolSettings())


_KEYS = Settings.__struct_fields__
_NESTED_KEYS = {"shares": Shares.__struct_fields__, "tools": ToolSettings.__struct_fields__}


def load(**given: object) -> Settings:
    """Arguments win over variables, and variables over the file. An argument of `None` is one left out."""
    arguments = {key: os.fspath(value) if isinstance(value, os.PathLike) else value for key, value in given.items()}
    _refuse_unknown(arguments, _KEYS, "")
    arguments = {key: value for key, value in arguments.items() if value is not None}
    merged: dict[str, Any] = {}
    for place, values in ((f" in {FILE}", _from_file()), (f" in {PREFIX}*", _from_variables()), ("", arguments)):
        _refuse_unknown(values, _KEYS, place)
        tables = {key: merged[key] | value for key, value in values.items() if _both_tables(merged.get(key), value)}
        merged |= values | tables
        settings = _convert(merged, place)
    return settings


def _both_tables(first: object, second: object) -> bool:
    return isinstance(first, dict) and isinstance(second, dict)


def _from_file() -> dict[str, Any]:
    try:
        data = Path(FILE).read_bytes()
        return tomllib.loads(data.decode(json.detect_encoding(data)))
    except FileNotFoundError:
        return {}
    except (OSError, ValueError, RecursionError) as error:
        raise SettingsError(f"cannot read {FILE}: {error}") from None


def _from_variables() -> dict[str, Any]:
    values: dict[str, Any] = {}
    for name, value in os.environ.items():
        if name.startswith(PREFIX) and value:
            _refuse_unknown([name], [PREFIX + key.upper() for key in _KEYS], "")
            key = name.removeprefix(PREFIX).lower()
            try:
                values[key] = json.loads(value) if key in _NESTED_KEYS else value
            except ValueError as error:
                raise SettingsError(f"{name} must be a JSON object: {error}") from None
    return values


def _convert(values: Mapping[str, Any], place: str) -> Settings:
    try:
        return msgspec.convert(values, Settings, strict=False)
    except msgspec.ValidationError as error:
        problem, _, path = str(error).partition(" - at `$.")
        path = path.rstrip("`")
        if "[...]" in path:
            path = path.replace("[...]", f".{_faulty_tool(values['tools'])}")
        if unknown := re.search(r"unknown field `(.*)`", problem):
            _refuse_unknown([unknown[1]], _NESTED_KEYS[path.partition(".")[0]], f" under {path}{place}")
        if path == "wire":
            problem = "expected chat, responses or anthropic"
        raise SettingsError(f"bad setting {path}{place}: {problem.replace('`', '')}") from None


def _faulty_tool(tools: Mapping[str, Any]) -> str:
    """msgspec's error does not name a table's key."""
    for name, entry in tools.items():
        try:
            msgspec.convert(entry, ToolSettings, strict=False)
        except msgspec.ValidationError:
            return name
    return "*"


def _refuse_unknown(keys: Iterable[str], known: Iterable[str], place: str) -> None:
    choices = list(known)
    for key in keys:
        if key not in choices:
            close = difflib.get_close_matches(key, choices, n=1)
            hint = f"did you mean {close[0]}?" if close else f"the settings are {', '.join(choices)}"
            raise SettingsError(f"unknown setting {key!r}{place}: {hint}")
