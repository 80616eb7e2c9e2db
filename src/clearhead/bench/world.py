"""A scenario's tools, which give the results that its script has."""

from __future__ import annotations

import functools
import json
from collections import Counter
from collections.abc import Callable, Sequence

from clearhead.agent.delegation import DELEGATE
from clearhead.agent.tools import Tool
from clearhead.bench import scenario
from clearhead.bench.scenario import Entry, Scenario
from clearhead.prompts import OWN_TOOLS
from clearhead.wire.plain import Json

_TYPES = {bool: "boolean", int: "integer", float: "number", list: "array", dict: "object"}


class Crash(BaseException):
    """Ends a run as a killed process would: only the store is left."""


class ScriptedTools:
    def __init__(self, given: Scenario, script: Sequence[Entry]) -> None:
        calls = [entry for entry in script if entry.call]
        names = dict.fromkeys([*given.tools, *(str(entry.call) for entry in calls)])
        self._tools = {
            name: given.tools.get(name, scenario.ToolSpec())
            for name in names
            if name not in (*OWN_TOOLS, DELEGATE.name)
        }
        self._calls = calls
        self._results = {
            _call_key(entry.call, entry.arguments): entry.result
            for entry in reversed(calls)
            if entry.result is not None
        }
        self._is_doomed = False
        self.delegates = DELEGATE.name in names
        self.made = Counter[str]()

    def tools(self) -> list[Tool]:
        return [
            Tool(name, each.description, self._schema(name), functools.partial(self._bind, name), each.read_only)
            for name, each in self._tools.items()
        ]

    def expect(self, entry: Entry | None) -> None:
        """The scripted call that is about to be made, if any. A live model that repeats it gets the same result."""
        self._is_doomed = bool(entry and entry.crash)
        if entry and entry.result is not None:
            self._results[_call_key(entry.call, entry.arguments)] = entry.result

    def _bind(self, name: str, arguments: Json) -> Callable[[], str]:
        def make() -> str:
            self.made[name] += 1
            if self._is_doomed:
                self._is_doomed = False  # a call that only reads is made again after the restart
                raise Crash
            return self._results.get(_call_key(name, arguments), self._tools[name].result)

        return make

    def _schema(self, name: str) -> Json:
        used = (pair for entry in self._calls if entry.call == name for pair in (entry.arguments or {}).items())
        properties: Json = {key: {"type": _TYPES.get(type(value), "string")} for key, value in used}
        for each in properties.values():
            each |= {"items": {}} if each["type"] == "array" else {}  # OpenAI refuses an array without it
        return {"type": "object", "properties": properties}


def _call_key(name: str | None, arguments: Json | None) -> str:
    return json.dumps([name, arguments or {}], sort_keys=True).casefold()
