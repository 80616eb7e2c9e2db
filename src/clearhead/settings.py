"""One typed model for keyword arguments, flags, `CLEARHEAD_*` variables and `clearhead.toml`."""

from __future__ import annotations

import difflib
import fnmatch
import hashlib
import json
import os
import re
import tomllib
from collections.abc import Iterable, Mapping
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, get_args, get_origin

import msgspec

from clearhead.errors import SettingsError
from clearhead.wire.formats import FORMATS

FILE = "clearhead.toml"
PREFIX = "CLEARHEAD_"
ACCESS_TOKEN = "CLEARHEAD_ACCESS_TOKEN"
"""The proxy's secret, and no setting."""
SMALLEST_CAP = 100
WORKING_ALLOWANCE = 48_000
"""The room that the default budget leaves beside the control layer."""
_MOST_SHARED = 0.9
_USUAL_HISTORY = 0.08

CONVERSATION, MEMORY = "conversation", "memory"
"""The names of the two sources that are built in."""

_DOMAIN = re.compile(r"[\w-]{1,63}(?:\.[\w-]{1,63})*\.?")

Count = Annotated[int, msgspec.Meta(gt=0)]
Cap = Annotated[int, msgspec.Meta(ge=SMALLEST_CAP)]
Share = Annotated[float, msgspec.Meta(ge=0, le=1)]
ToolKind = Literal["read", "search", "edit", "write", "run", "plan", "question", "instructions", "delegation"]
if TYPE_CHECKING:
    FormatName = str
else:
    FormatName = Literal[tuple(FORMATS)]
_Amount = Annotated[float, msgspec.Meta(gt=0)]


class Limits(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """When a run must stop."""

    steps: Count | None = None
    tokens: Count | None = None
    dollars: _Amount | None = None
    seconds: _Amount | None = None
    stop: bool = False
    """Whether `wrap` and the proxy end a run that the guard finds stuck."""

    @property
    def any(self) -> bool:
        return self != Limits()


class SourceSettings(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """How one source of passages is treated."""

    authority: Literal["evidence", "metadata", "untrusted"] | None = None
    rank: int = 0
    unasked: bool = True
    check_relevance: bool = True


class Retrieval(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Where passages may come from, and which of them may be shown."""

    folders: tuple[str, ...] = ()
    sources: dict[str, SourceSettings] = {}
    allow: tuple[str, ...] | None = None
    deny: tuple[str, ...] = ()
    allow_domains: tuple[str, ...] | None = None
    deny_domains: tuple[str, ...] = ()
    filters: dict[str, str | tuple[str, ...]] = {}
    after: date | None = None
    before: date | None = None
    max_age_days: Annotated[int, msgspec.Meta(ge=0, le=100_000)] | None = None
    date_fields: tuple[str, ...] = ("effective", "updated", "modified", "date", "published")
    undated: Literal["flag", "reject"] = "flag"
    show: tuple[str, ...] = ("title", "url", "version")
    passages: Annotated[int, msgspec.Meta(ge=1, le=20)] = 4
    timeout: Annotated[float, msgspec.Meta(gt=0, le=3600)] = 5

    def __post_init__(self) -> None:
        for domain in (*(self.allow_domains or ()), *self.deny_domains):
            if not _DOMAIN.fullmatch(domain):
                raise ValueError(f"{domain[:80]!r} is not a domain such as example.com, which covers its subdomains")
        if self.after and self.before and self.after > self.before:
            raise ValueError(f"no date is both after {self.after} and before {self.before}")

    def for_source(self, name: str) -> SourceSettings:
        return self.sources.get(name, SourceSettings())

    def allows(self, source: str) -> bool:
        return source not in self.deny and (self.allow is None or source in self.allow)


class ToolSettings(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """How one tool, and its results, are treated."""

    cap: Cap | None = None
    fields: tuple[str, ...] = ()
    shorten: bool = True
    authority: Literal["instruction", "evidence", "metadata", "untrusted"] | None = None
    sensitive: bool = False
    pinned: bool = False
    kind: ToolKind | None = None
    keep_latest: bool = False


class Shares(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """How the budget is divided between the layers.

    Control is a share of the budget. The others are shares of what control leaves, at a checkpoint.
    """

    control: Share = 0.9
    state: Share = 0.25
    evidence: Share = 0.4
    history: Share | None = None

    @property
    def tail(self) -> float:
        """The history's share. Unless it is set, it gives way to the other two."""
        usual = min(_USUAL_HISTORY, max(_MOST_SHARED - self.state - self.evidence, 0))
        return usual if self.history is None else self.history

    def __post_init__(self) -> None:
        if round(self.state + self.evidence + self.tail, 6) > _MOST_SHARED:
            given = f"state ({self.state}), evidence ({self.evidence}) and history ({self.tail:g})"
            raise ValueError(f"{given} must add up to {_MOST_SHARED} or less, to leave room")


class SummariserSettings(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The model that writes summaries or briefs. Where that is a function, only `model` and `window` apply."""

    url: Annotated[str, msgspec.Meta(pattern="^https?://")] | None = None
    model: str = ""
    api_key: str = ""
    window: Annotated[int, msgspec.Meta(ge=1000)] | None = None
    timeout: Annotated[float, msgspec.Meta(gt=0)] = 120
    same: bool = False
    """Whether the agent's own model writes the briefs. `summariser = "same"` is short for this."""

    def __post_init__(self) -> None:
        if self.same and self.url:
            raise ValueError("it is either the same model or has a url")


class Settings(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """Every setting, checked and with its default. See `docs/reference/settings.md`."""

    budget: Count | None = None
    window: Count | None = None
    reserve: Annotated[int, msgspec.Meta(ge=0)] | None = None
    max_bytes: Count = 30_000_000
    shares: Shares = Shares()
    cap: Cap | None = None
    tools: dict[str, ToolSettings] = {}
    wire: FormatName | None = None
    own_tools: bool | None = None
    user_results: bool = False
    store: str | None = None
    retain: Annotated[float, msgspec.Meta(gt=0)] | None = None
    namespace: Annotated[str, msgspec.Meta(min_length=1)] | None = None
    policy: Literal["belief", "summary", "full"] = "belief"
    summariser: SummariserSettings = SummariserSettings()
    limits: Limits = Limits()
    retrieval: Retrieval = Retrieval()
    embedder: str | None = None
    tool_budget: Count | None = None
    holdout: Share | None = None

    def for_tool(self, name: str) -> ToolSettings:
        """The entry with the tool's name, else the first pattern that matches it."""
        matches = (entry for pattern, entry in self.tools.items() if fnmatch.fnmatchcase(name, pattern))
        return self.tools.get(name) or next(matches, ToolSettings())


_SUMMARISERS = ("same", "none")
_KEYS = Settings.__struct_fields__
_TABLES = ("shares", "tools", "summariser", "limits", "retrieval")


def load(**given: object) -> Settings:
    """Return the settings in force.

    Arguments win over variables, and variables over the file. An argument of `None` is one left out.
    """
    arguments = {key: _with_text_paths(value) for key, value in given.items()}
    refuse_unknown(arguments, _KEYS, "")
    arguments = {key: value for key, value in arguments.items() if value is not None}
    merged: dict[str, Any] = {}
    for place, values in ((f" in {FILE}", _from_file()), (f" in {PREFIX}*", _from_variables()), ("", arguments)):
        refuse_unknown(values, _KEYS, place)
        values = _with_summariser_table(values, place)
        tables = {key: merged[key] | value for key, value in values.items() if _both_tables(merged.get(key), value)}
        merged |= values | tables
        settings = _convert(merged, place)
    return settings


def fingerprint(settings: Settings, policy: str) -> str:
    """A hash of what can change a packet. A rotated key or another retention must not fork a conversation."""
    summariser = msgspec.structs.replace(settings.summariser, api_key="")
    plainer = msgspec.structs.replace(settings, store=None, retain=None, holdout=None, summariser=summariser)
    return hashlib.sha256(json.dumps([msgspec.to_builtins(plainer), policy], sort_keys=True).encode()).hexdigest()[:32]


def _with_summariser_table(values: dict[str, Any], place: str) -> dict[str, Any]:
    """Turn a choice of summariser into a table that replaces any earlier choice."""
    given = values.get("summariser")
    if isinstance(given, str):
        if given not in _SUMMARISERS:
            raise SettingsError(f"bad setting summariser{place}: expected same, none or a table, got {given!r:.40}")
        return values | {"summariser": {"same": given == "same", "url": None}}
    return values | {"summariser": {"same": False} | given} if isinstance(given, dict) and given.get("url") else values


def _with_text_paths(value: object) -> object:
    if isinstance(value, dict):
        return {key: _with_text_paths(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_with_text_paths, value))
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _both_tables(first: object, second: object) -> bool:
    return isinstance(first, dict) and isinstance(second, dict)


def _from_file() -> dict[str, Any]:
    try:
        return read_toml(Path(FILE))
    except FileNotFoundError:
        return {}
    except (OSError, ValueError) as error:
        raise SettingsError(f"cannot read {FILE}: {error}") from None


def _from_variables() -> dict[str, Any]:
    values: dict[str, Any] = {}
    for name, given in os.environ.items():
        if name.startswith(PREFIX) and name != ACCESS_TOKEN and (value := _unquoted(given)):
            refuse_unknown([name], [PREFIX + key.upper() for key in _KEYS], "")
            key = name.removeprefix(PREFIX).lower()
            try:
                values[key] = json.loads(value) if key in _TABLES and value not in _SUMMARISERS else value
            except (ValueError, RecursionError) as error:
                raise SettingsError(f"{name} must be a JSON object: {error}") from None
    return values


def _unquoted(value: str) -> str:
    """Strip the quotes and spaces that a shell would drop, but Windows' `set` and Docker's `--env-file` keep."""
    value = value.strip()
    return value[1:-1] if len(value) > 1 and value[0] == value[-1] in "\"'" else value


def _convert(values: Mapping[str, Any], place: str) -> Settings:
    try:
        settings = msgspec.convert(values, Settings, strict=False)
    except (msgspec.ValidationError, UnicodeError):
        raise _fault(values, Settings, "", place) from None
    # In TOML and JSON, "C:\temp\new.db" is valid, and holds a tab and a newline.
    for key, paths in (("store", [settings.store or ""]), ("retrieval.folders", settings.retrieval.folders)):
        if any(character < " " for path in paths for character in path):
            raise SettingsError(f"bad setting {key}{place}: it holds a control character; {BACKSLASHES}")
    return settings


def _fault(value: Any, kind: Any, path: str, place: str) -> SettingsError:
    """Return the error for the innermost value that msgspec refuses. Its own names neither the key nor the choices."""
    members = {}
    if isinstance(value, Mapping) and isinstance(kind, type) and issubclass(kind, msgspec.Struct):
        members = {field.encode_name: field.type for field in msgspec.structs.fields(kind)}
        refuse_unknown(value, members, f" under {path}{place}")
    elif isinstance(value, Mapping) and get_origin(kind) is dict:
        members = dict.fromkeys(value, get_args(kind)[1])
    for key in value if members else ():
        if _problem(value[key], members[key]):
            return _fault(value[key], members[key], f"{path}.{key}".lstrip("."), place)
    literal = next((each for each in (kind, *get_args(kind)) if get_origin(each) is Literal), None)
    *first, last = map(str, get_args(literal) or ("",))
    problem = f"expected {', '.join(first)} or {last}, got {value!r}" if first else _problem(value, kind)
    return SettingsError(f"bad setting {path}{place}: {problem}")


def _problem(value: object, kind: Any) -> str:
    try:
        msgspec.convert(value, kind, strict=False)
    except msgspec.ValidationError as error:
        return str(error).partition(" - at `")[0].replace("`", "")
    except UnicodeError:
        return "it is not valid text"
    return ""


def refuse_unknown(keys: Iterable[str], known: Iterable[str], place: str, noun: str = "setting") -> None:
    """Raise `SettingsError` for the first key that is not known, with a suggestion."""
    choices = list(known)
    for key in keys:
        if key not in choices:
            close = difflib.get_close_matches(str(key), choices, n=1)
            hint = f"did you mean {close[0]}?" if close else f"the {noun}s are {', '.join(choices)}"
            raise SettingsError(f"unknown {noun} {key!r}{place}: {hint}")


# Reading TOML

BACKSLASHES = "write a Windows path with / or with each \\ doubled"
_MOST_BYTES = 1_000_000
_TOO_DEEP = "it is nested too deeply"
# tomllib takes quadratic time over the parts of one dotted key.
_DEEP_KEY = re.compile(r"""(?:\.[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+){100}""")


def read_toml(path: Path) -> dict[str, Any]:
    """Read a TOML file in any Unicode encoding. Raises OSError, or a ValueError that names the cause."""
    with path.open("rb") as file:
        data = file.read(_MOST_BYTES + 1)
    if len(data) > _MOST_BYTES:
        raise ValueError(f"it is past the limit of {_MOST_BYTES:,} bytes")
    try:
        text = data.decode(json.detect_encoding(data))
        if _DEEP_KEY.search(text):
            raise ValueError(_TOO_DEEP)
        return tomllib.loads(text)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ValueError(f"line {line} is not {error.encoding} text; save it as UTF-8") from None
    except RecursionError:
        raise ValueError(_TOO_DEEP) from None
    except tomllib.TOMLDecodeError as error:
        hint = f"; {BACKSLASHES}" if re.search("hex value|Unescaped", str(error)) else ""
        raise ValueError(f"{error}{hint}") from None
