"""Check the model's tool calls, and make those that are allowed."""

from __future__ import annotations

import difflib
import inspect
from collections.abc import Callable, Mapping
from typing import NamedTuple

from clearhead.agent.resources import RunResources
from clearhead.agent.results import Progress
from clearhead.agent.run_log import RunLog
from clearhead.agent.tools import Mismatch, Tool, ToolFailed, as_text
from clearhead.beliefs.holds import untrusted_values
from clearhead.context import Context
from clearhead.guard.rounds import essential_arguments
from clearhead.hosting import last_prepared
from clearhead.intake import call_key
from clearhead.prompts import agent as prompts
from clearhead.text import as_json, clipped, compact_json
from clearhead.toolcalls import ToolCall, describe
from clearhead.wire.message import Call, Part
from clearhead.wire.plain import Json

HELD = "a value in this call comes from untrusted text"
DOUBTED = "this very call was interrupted before, and may already have had its effect"
_MOST_NAMED, _VALUE_WIDTH = 3, 80

RecordEffect = Callable[[str, str], None]
"""Notes for good, by its key and description, that a call with an effect is about to be made."""


class BoundCall(NamedTuple):
    """A call whose arguments fit its tool, ready to be made."""

    tool: Tool
    arguments: Json
    function: Callable[[], object]
    key: str
    description: str


class CallRunner:
    """Checks and makes the calls of one reply, in order."""

    def __init__(
        self,
        resources: RunResources,
        run_log: RunLog,
        context: Context,
        tools: Mapping[str, Tool],
        ref: str,
        is_stale: bool,
    ) -> None:
        self._resources = resources
        self._run_log = run_log
        self._context = context
        self._tools = tools
        self._ref = ref
        self._is_stale = is_stale
        """Whether anything may have changed since the last results came."""
        self._made: set[str] = set()

    def bind(self, call: Call) -> BoundCall | str:
        """The call, ready to be made, or what to tell the model instead."""
        unwrapped = self._context.unwrap(call.name, call.arguments)
        name, arguments = unwrapped or (call.name, as_json(call.arguments or "{}"))
        written = call.arguments if arguments is None else compact_json(arguments)
        description = describe(ToolCall(Part("call", written, name=name)))
        self._resources.tell(Progress("call", self._ref, description))
        if name not in self._tools:
            return prompts.no_such_tool(name[:80], difflib.get_close_matches(name[:80], self._tools, 2))
        if not isinstance(arguments, dict):
            return prompts.error(prompts.NOT_AN_OBJECT)
        try:
            function = self._tools[name].bind(arguments)
        except Mismatch as mismatch:
            return prompts.error(str(mismatch))
        bound = BoundCall(self._tools[name], arguments, function, _key(self._tools[name], arguments), description)
        return self._refusal(bound) or bound

    def make(self, bound: BoundCall, began: RecordEffect) -> str:
        """Make a call, and return its result or its error as text for the model."""
        self._resources.background.pause()
        if bound.tool.read_only:
            self._made.add(bound.key)
        else:
            self.note(began, bound.key, bound.description)
        try:
            returned = bound.function()
            return as_text(self._resources.background.wait(returned) if inspect.isawaitable(returned) else returned)
        except ToolFailed as failure:
            return prompts.error(str(failure))
        except Exception as error:  # the model may find another way
            return prompts.error(f"{type(error).__name__}: {error}")

    def note(self, began: RecordEffect, key: str, description: str) -> None:
        """Record that a call with an effect is about to be made, by this agent or by a subagent."""
        self._is_stale, self._made = True, set()
        began(key, description)

    def _refusal(self, bound: BoundCall) -> str:
        """Return what to tell the model if a call is a repeat or is not approved, or else an empty string."""
        tool, arguments = bound.tool, bound.arguments
        verdict = self._context.check(tool.name, arguments)
        is_doubted = not tool.read_only and self._run_log.is_doubted(bound.key)
        if bound.key in self._made or (
            verdict == "repeat" and not self._is_stale and not is_doubted and _only_looks(bound)
        ):
            self._resources.tell(Progress("warning", self._ref, f"refused to repeat {bound.description}"))
            return prompts.REPEAT
        reasons = [self._why_held(arguments)] if verdict == "hold" else []
        if is_doubted:
            reasons.append(DOUBTED)
        warning = "; ".join(reasons)
        if (warning or tool.ask) and not self._resources.is_approved(tool.name, arguments, warning):
            said = f"not approved: {bound.description}" + (f" ({warning})" if warning else "")
            self._resources.tell(Progress("warning", self._ref, said))
            return prompts.DECLINED
        if is_doubted:
            self._run_log.doubt(bound.key, is_open=False)
        return ""

    def _why_held(self, arguments: Json) -> str:
        """Word a hold for the user. It quotes untrusted values, so the model must not be shown it."""
        conversation = last_prepared(self._context)
        values = untrusted_values(conversation, arguments) if conversation else []
        named = ", ".join(repr(clipped(value, _VALUE_WIDTH)) for value in values[:_MOST_NAMED])
        return f"{HELD}: {named}" if named else HELD


def _key(tool: Tool, arguments: Json) -> str:
    """Return one key for all calls with the same effect, whatever their time limits, remarks or explicit defaults."""
    if tool.read_only:
        return call_key(tool.name, arguments)
    schemas = tool.schema.get("properties", {})
    defaults = {key: each.get("default") for key, each in schemas.items() if isinstance(each, dict)}
    given = sorted(essential_arguments(ToolCall(Part("call", compact_json(arguments), name=tool.name))).items())
    return call_key(
        tool.name, [each for each in given if "timeout" not in each[0].lower() and each[1] != defaults.get(each[0])]
    )


def _only_looks(bound: BoundCall) -> bool:
    """Whether a call only reads. Any other may have a new effect, though its answer is the same."""
    call = Part("call", compact_json(bound.arguments), name=bound.tool.name)
    return bound.tool.read_only or ("command" in bound.arguments and ToolCall(call).only_looks)
