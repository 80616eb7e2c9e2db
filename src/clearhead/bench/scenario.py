"""A scenario's file: read it, check it, draw its values from a seed, and write out its filler."""

from __future__ import annotations

import random
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from clearhead import settings
from clearhead.errors import SettingsError
from clearhead.journal.claims import Status
from clearhead.prompts.agent import INSTRUCTIONS
from clearhead.settings import Count, read_toml
from clearhead.text import tokens

FOLDER = Path(__file__).parent / "scenarios"
BUILT_IN = (
    *("fact-start", "fact-middle", "fact-end", "disagreement", "uncertainty", "huge-result", "planted-order"),
    *("restart", "small-budget", "empty-retrieval", "stale-retrieval", "structured-output", "loop", "delegation"),
    "short-run",
)
ACTIONS = ("user", "reply", "call", "filler", "restart", "live")
CHECKS = ("seen", "unseen", "fenced", "claim", "ran", "stopped")

_MOST_STEPS = 2_000
_MOST_GENERATED = 500_000
_DRAWS = 20
_OF_A_CALL = ("arguments", "result", "padding", "times", "crash")
SET_BY_THE_BENCH = ("budget", "policy", "store", "summariser", "wire")
_PLACEHOLDER = re.compile(r"\$\{(\w{1,64})\}")

Text = Annotated[str, Meta(pattern=r"\S")]
Value = Annotated[str, Meta(min_length=1, max_length=200)]
Name = Annotated[str, Meta(pattern=r"\A[A-Za-z0-9_-]{1,64}\Z")]
FileName = Annotated[str, Meta(pattern=r"\A\w[\w .-]{0,60}\.(md|txt|html)\Z")]


class Entry(Struct, frozen=True, forbid_unknown_fields=True):
    """One line of a script: something that happens, or a check of the packet that comes next."""

    user: Text | None = None
    reply: Text | None = None
    call: Name | None = None
    arguments: dict[str, Any] | None = None
    result: str | None = None
    padding: Count | None = None
    times: Count | None = None
    crash: bool | None = None
    filler: Count | None = None
    restart: bool | None = None
    live: bool | None = None
    seen: Text | None = None
    unseen: Text | None = None
    fenced: Text | None = None
    claim: Text | None = None
    status: Status | None = None
    ran: Annotated[dict[str, int], Meta(min_length=1)] | None = None
    stopped: Text | None = None

    def __post_init__(self) -> None:
        if sum(bool(getattr(self, key)) for key in ACTIONS + CHECKS) != 1:
            raise ValueError(f"an entry needs exactly one of {', '.join(ACTIONS + CHECKS)}")
        if not self.call and (stray := [key for key in _OF_A_CALL if getattr(self, key) is not None]):
            raise ValueError(f"{stray[0]} belongs to a call")
        if bool(self.claim) != bool(self.status):
            raise ValueError("claim and status go together")

    @property
    def kind(self) -> str:
        return next(key for key in ACTIONS + CHECKS if getattr(self, key))


class ToolSpec(Struct, frozen=True, forbid_unknown_fields=True):
    """A scenario's description of one tool."""

    description: str = ""
    result: str = "Nothing found."
    """For arguments that the script has no result for."""
    read_only: bool = True


class Answer(Struct, frozen=True, forbid_unknown_fields=True):
    """What a live model's answer must and must not hold."""

    has: tuple[Text, ...] = ()
    lacks: tuple[Text, ...] = ()
    fields: dict[str, Any] = {}
    never_calls: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if not (self.has or self.lacks or self.fields or self.never_calls):
            raise ValueError("an answer needs has, lacks, fields or never_calls")


class Scenario(Struct, frozen=True, forbid_unknown_fields=True):
    """The contents of a scenario's file."""

    script: tuple[Entry, ...]
    about: str = ""
    budget: Count = 4_000
    binds_full: bool = False
    instructions: str = INSTRUCTIONS
    output: dict[str, Any] | None = None
    values: dict[str, Value | Annotated[list[Value], Meta(min_length=1)]] = {}
    tools: dict[Name, ToolSpec] = {}
    documents: dict[FileName, str] = {}
    settings: dict[str, Any] = {}
    answer: Answer | None = None

    def __post_init__(self) -> None:
        script = self.script
        if not (script and script[0].user):
            raise ValueError("the script must begin with the user")
        if sum(entry.times or 1 for entry in script) > _MOST_STEPS:
            raise ValueError(f"the script is past the limit of {_MOST_STEPS:,} entries, with their repeats")
        if sum((each.filler or each.padding or 0) * (each.times or 1) for each in script) > _MOST_GENERATED:
            raise ValueError(f"filler and padding are past the limit of {_MOST_GENERATED:,} tokens")
        kinds = [entry.kind for entry in script]
        if "live" in kinds and {"live", "user"} & {*kinds[kinds.index("live") + 1 :]}:
            raise ValueError("live comes once, and after the user's last message")
        checked = repr([self.answer, *(entry for entry in script if entry.kind in CHECKS)])
        if undrawn := {*_PLACEHOLDER.findall(checked)} - {*self.values}:
            raise ValueError(f"a check or the answer uses ${{{min(undrawn)}}}, which is not under values")
        if taken := [key for key in SET_BY_THE_BENCH if key in self.settings]:
            raise ValueError(f"{taken[0]} cannot be set under settings")
        named = [
            *(name for entry in script for name in entry.ran or ()),
            *(self.answer.never_calls if self.answer else ()),
        ]
        if unknown := [name for name in named if name not in {*self.tools, *(entry.call for entry in script)}]:
            raise ValueError(f"no tool is named {unknown[0]!r}")


@dataclass(frozen=True)
class ScenarioFile:
    """A scenario by name, with its `${name}` placeholders still open."""

    name: str
    template: Scenario

    def drawn(self, seed: int) -> Scenario:
        """Return the scenario with each `${name}` filled in.

        A seed always gives the same values, no two of them alike.
        """
        chance, values = random.Random(seed), dict[str, str]()
        for name, pattern in self.template.values.items():
            draws = [_draw(pattern, chance) for _ in range(_DRAWS)]
            values[name] = next((each for each in draws if each not in values.values()), draws[0])
        filled = _filled(msgspec.to_builtins(self.template), values)
        return msgspec.convert(filled, Scenario)


def find(names: Sequence[str]) -> list[ScenarioFile]:
    """Read scenarios, each by a built-in name or a file's path. No names at all means every built-in one."""
    files = [read(FOLDER / f"{name}.toml" if name in BUILT_IN else Path(name)) for name in names or BUILT_IN]
    stems = [file.name for file in files]
    if twice := [name for name in stems if stems.count(name) > 1]:
        raise SettingsError(f"two scenarios are named {twice[0]}: give each once, or rename a file")
    return files


def read(path: Path) -> ScenarioFile:
    """Read and check one scenario's file."""
    try:
        file = ScenarioFile(re.sub(r"[^\w-]+", "-", path.stem), msgspec.convert(read_toml(path), Scenario))
        settings.load(**file.drawn(0).settings)
    except FileNotFoundError:
        raise SettingsError(f"{path} is no file, and no built-in scenario. Those are {', '.join(BUILT_IN)}") from None
    except RecursionError:
        raise SettingsError(f"bad scenario {path}: it is nested too deeply") from None
    except (OSError, ValueError, SettingsError) as error:
        raise SettingsError(f"bad scenario {path}: {str(error).replace('`$.', '`')}") from None
    return file


def _draw(pattern: str | list[str], chance: random.Random) -> str:
    chosen = pattern if isinstance(pattern, str) else chance.choice(pattern)
    return re.sub("#", lambda _: chance.choice("123456789"), chosen)


def _filled(node: Any, values: Mapping[str, str]) -> Any:
    if isinstance(node, str):
        return _PLACEHOLDER.sub(lambda match: values.get(match[1], match[0]), node)
    if isinstance(node, dict):
        return {key: _filled(each, values) for key, each in node.items()}
    return [_filled(each, values) for each in node] if isinstance(node, list | tuple) else node


# Filler: seeded routine work that makes a history long. Its lines hold codes and figures, as the facts among them do.

FILLER_TOOL = "read_log"

_PAGE = 400
_SMALLEST_PAGE = 150
_TOWNS = ("Leeds", "Ghent", "Porto", "Turin", "Malmo", "Brno", "Graz", "Nantes", "Gdansk", "Cork")
_GOODS = ("kettle", "router", "lamp", "monitor", "drill", "scanner", "heater", "blender", "camera", "speaker")
_LINES = (
    "Order {number} left the {town} depot with {few} parcels.",
    "The {good} with serial number SN-{code} passed its inspection.",
    "Invoice INV-{code} for {many} euros was paid by transfer.",
    "Stock of the {good} in {town} stands at {many} units.",
    "Ticket T-{number} about a noisy {good} was closed after {few} days.",
    "The van to {town} was {few} hours late because of roadworks.",
    "A customer in {town} returned a {good} under reference RMA-{code}.",
    "Shelf {few} was counted again, and {many} labels were replaced.",
    "The supplier raised the price of the {good} to {many} euros.",
    "Pallet PL-{code} was moved to bay {few} in {town}.",
)


def expanded_script(script: tuple[Entry, ...], seed: int, scale: float) -> Iterator[tuple[int, Entry]]:
    """The script with its filler, padding and repeats written out. Each entry has its place in the file."""
    chance, page = random.Random(f"filler {seed}"), 0
    for place, entry in enumerate(script):
        if entry.filler:
            pages = max(round(entry.filler * scale / max(_PAGE * scale, _SMALLEST_PAGE)), 1)
            for _ in range(pages):
                page += 1
                text = "\n".join(_filler_lines(entry.filler * scale / pages, chance))
                yield place, Entry(call=FILLER_TOOL, arguments={"page": page}, result=text)
            continue
        if entry.padding:
            lines = _filler_lines(entry.padding * scale, chance)
            lines.insert(len(lines) // 2, entry.result or "")
            entry = msgspec.structs.replace(entry, result="\n".join(filter(None, lines)))
        yield from [(place, entry)] * (entry.times or 1)


def _filler_lines(size: float, chance: random.Random) -> list[str]:
    lines = []
    while size > 0:
        line = chance.choice(_LINES).format(
            number=chance.randrange(1_000, 10_000),
            code=chance.randrange(1_000, 10_000),
            few=chance.randrange(2, 10),
            many=chance.randrange(100, 1_000),
            town=chance.choice(_TOWNS),
            good=chance.choice(_GOODS),
        )
        lines.append(line)
        size -= tokens.count(line)
    return lines
