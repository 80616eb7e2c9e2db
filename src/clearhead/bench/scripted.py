"""What plays a scenario's script against the agent: its tools, its model, and a stand-in summariser."""

from __future__ import annotations

import functools
import json
import re
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from clearhead.agent import Progress
from clearhead.agent.endpoint import NoReply
from clearhead.agent.run import DELEGATE
from clearhead.agent.tools import Tool
from clearhead.audit.bill import input_of
from clearhead.bench import checks, scenario
from clearhead.bench.scenario import CHECKS, Entry, Scenario
from clearhead.context import Context
from clearhead.errors import SettingsError, Stopped
from clearhead.journal.journal import CHILD
from clearhead.journal.store import Store
from clearhead.packet import Packet
from clearhead.prompts import OWN_TOOLS, counted
from clearhead.prompts.briefs import ASKING
from clearhead.text import compact_json, strings_in, tokens, words
from clearhead.wire.formats import FORMATS, usage_of
from clearhead.wire.plain import Json
from clearhead.wire.request import Reader, Request

# The tools

_TYPES = {bool: "boolean", int: "integer", float: "number", list: "array", dict: "object"}


class Crash(BaseException):
    """Ends a run as a killed process would: only the store is left."""


class ScriptedTools:
    """A scenario's tools, which give the results that its script has."""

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
        """Note the scripted call that is about to be made, if any.

        A live model that repeats it gets the same result.
        """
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


# The model

_NO_MODEL = "(no model was asked)"
_CHAT = FORMATS["chat"]


class LiveModel(NamedTuple):
    """The real model that takes over from the script."""

    send: Callable[[Json], Json]
    most_calls: int
    window: int | None
    """As its server states it."""


class CheckResult(NamedTuple):
    """One check of a run, with what was wrong. `fault` is empty if it passed."""

    check: str
    fault: str
    conversation: str
    step: int


class SentPacket(NamedTuple):
    conversation: str
    packet: Packet
    request: Request
    is_live: bool


class ScriptedModel:
    """The agent's endpoint: it replies from the script, then from the live model, and checks each packet."""

    def __init__(
        self,
        script: Iterable[tuple[int, Entry]],
        scripted_tools: ScriptedTools,
        store: Store,
        id: str,
        policy: str,
        live: LiveModel | None,
    ) -> None:
        self._script = deque(script)
        self._scripted_tools = scripted_tools
        self._store = store
        self._id = id
        self._live = live
        self._keeps_claims = policy in ("belief", "brief")
        self._reader = Reader("chat", False)
        self._prepared: dict[int, tuple[str, Packet]] = {}
        """By thread, since a live model's subagents run at once."""
        self.is_over = False
        """Whether the script has given way to the live model, or has run out."""
        self.sent: list[SentPacket] = []
        self.checked: list[CheckResult] = []
        self.warnings: list[str] = []
        self.called: list[str] = []
        """The tools that the live model asked for."""
        self.seconds, self.live_calls = 0.0, 0
        self.failure: NoReply | None = None
        """Of the last try to reach the live model."""

    def watch(self, progress: Progress) -> None:
        if progress.packet:
            numbers = [ref.removeprefix("s") for ref in progress.subagent.split(":") if ref]
            self._prepared[threading.get_ident()] = CHILD.join([self._id, *numbers]), progress.packet
        elif progress.written:  # scripted steps take no time, and every brief would come too late
            progress.written.result()
        elif progress.kind == "warning":
            self.warnings.append(progress.text)

    def next_request(self) -> str:
        """The user's next message, or nothing at the end."""
        if self.is_over or all(entry.kind in CHECKS for _, entry in self._script):
            return ""
        while self._script[0][1].kind in CHECKS:
            self._check(self._script.popleft()[1], self._last())
        place, entry = self._script.popleft()
        if not entry.user:
            raise SettingsError(f"script[{place}] follows the agent's answer, so it must be a user entry or a check")
        return entry.user

    def __call__(self, request: Json) -> Json:
        if str(request["messages"][-1].get("content")).startswith(ASKING):
            return self._brief(request)
        conversation, packet = self._prepared[threading.get_ident()]
        sent = SentPacket(conversation, packet, self._reader.read(request), self.is_over)
        before = self._steps(conversation).get(packet.step - 1)
        if self.is_over and not (self._live and self.live_calls < self._live.most_calls):
            raise Stopped(f"The model gave no answer in {counted(self.live_calls, 'call')}.")
        self.sent.append(sent)
        response = (None if self.is_over else self._played(sent)) or self._asked(request)
        return response | {"usage": _usage(response, sent.request, before.request if before else None)}

    def finish(self, handoff: str) -> None:
        """Make the checks that are left. If the run was stopped, those that it never reached fail."""
        handoff = "" if self.is_over else handoff  # what follows the script is not its to answer for
        is_reached = not handoff
        for _, entry in self._script:
            is_reached = is_reached or bool(entry.stopped)
            if entry.live and self._live:
                break
            if entry.kind in CHECKS:
                self._check(entry, self._last(), handoff, is_reached)
        fault = "" if is_reached else checks.cause(handoff)
        self.checked.append(CheckResult("the script ran to its end", fault, self._id, len(self._steps(self._id))))

    def _played(self, sent: SentPacket) -> Json | None:
        """Play the script up to its next reply, and return that. None if it is the live model's turn."""
        self._scripted_tools.expect(None)
        declared = set(map(_CHAT.tool_name, _CHAT.tools(sent.packet.request)))
        while self._script:
            place, entry = self._script.popleft()
            if entry.kind in CHECKS:
                self._check(entry, sent)
            elif entry.restart:
                raise Crash
            elif entry.live and self._live:
                self._script.clear()
            elif entry.user:
                raise SettingsError(f"script[{place}] is the user's, but the agent has not answered: put a reply first")
            elif entry.reply:
                return _response({"content": entry.reply})
            elif entry.call and (entry.call in declared or entry.call not in OWN_TOOLS):
                self._scripted_tools.expect(entry)
                function = {"name": entry.call, "arguments": compact_json(entry.arguments or {})}
                call = {"id": f"call_{len(self.sent)}", "type": "function", "function": function}
                return _response({"content": None, "tool_calls": [call]})
        self.is_over = True
        return None if self._live else _response({"content": _NO_MODEL})

    def _asked(self, request: Json) -> Json:
        assert self._live
        started = time.monotonic()
        try:
            response = self._live.send(request)
        except NoReply as failure:
            self.failure = failure
            raise
        finally:
            self.seconds += time.monotonic() - started
        self.failure, self.live_calls = None, self.live_calls + 1
        self.called += [call.name for call in _CHAT.open_calls(_CHAT.reply_items(response))]
        return response

    def _brief(self, request: Json) -> Json:
        response = (
            self._live.send(request) if self._live else _response({"content": stand_in_brief(request["messages"])})
        )
        packet = request | {"messages": request["messages"][:-1]}
        return response | {"usage": _usage(response, *(Reader("chat", False).read(each) for each in (request, packet)))}

    def _steps(self, conversation: str) -> dict[int, SentPacket]:
        return {each.packet.step: each for each in self.sent if each.conversation == conversation}

    def _last(self) -> SentPacket | None:
        return next(reversed(self._steps(self._id).values()), None)

    def _check(self, entry: Entry, sent: SentPacket | None, handoff: str = "", is_reached: bool = True) -> None:
        if entry.claim and not self._keeps_claims:
            return
        given = getattr(entry, entry.kind)
        title = ", ".join(f"{name} ran {counted(times, 'time')}" for name, times in (entry.ran or {}).items())
        if entry.stopped:
            fault = checks.stopped(handoff, entry.stopped)
        elif sent is None or not is_reached:
            fault = "Not reached."
        else:
            fault = self._fault(entry, sent)
        where = (sent.conversation, sent.packet.step) if sent else (self._id, 0)
        self.checked.append(CheckResult(title or f"{entry.status or entry.kind}: {given}", fault, *where))

    def _fault(self, entry: Entry, sent: SentPacket) -> str:
        if entry.ran:
            return checks.ran(self._scripted_tools.made, entry.ran)
        if entry.fenced:
            return checks.fenced(sent.packet, entry.fenced)
        context = Context(id=sent.conversation, store=self._store, policy="belief")
        if entry.claim:
            return checks.claim(context, entry.claim, str(entry.status))
        check = checks.seen if entry.seen else checks.unseen
        return check(context, str(entry.seen or entry.unseen), sent.packet.step)


def _response(message: Json) -> Json:
    ending = "tool_calls" if "tool_calls" in message else "stop"
    return {"choices": [{"index": 0, "message": {"role": "assistant", **message}, "finish_reason": ending}]}


def _usage(response: Json, request: Request, before: Request | None) -> Json:
    """Return a response's usage. The cache is modelled for a live call too: its server never saw the scripted steps."""
    cached, new, _ = input_of(request, before)
    if reported := usage_of(response):
        read, written = reported.cached + reported.new, reported.output
    else:
        read, written = cached + new, sum(map(tokens.count, strings_in(_CHAT.reply_items(response))))
    details = {"cached_tokens": cached * read // (cached + new)}
    return {"prompt_tokens": read, "completion_tokens": written, "prompt_tokens_details": details}


# The summariser of a bench that has no model

STAND_IN_NOTE = (
    "Summaries and briefs were by a stand-in, which copies the most unusual lines and is billed like a model. It"
    " never rewords, so it cannot drop a qualifier as a model may; nor can it tell what the task needs, as a model may."
)

_ROUTINE = 4  # a line is routine if each of its words is in this many lines
_TOKENS_PER_WORD = 1.9  # the policy asks for half as many words as it allows tokens


def stand_in_summary(messages: list[dict[str, str]]) -> str:
    """Summarise a transcript by copying its most unusual lines."""
    instructions, text = (message["content"] for message in messages)
    earlier, _, transcript = text.partition("The transcript:\n")
    new = (line[1:] for line in transcript.splitlines() if line.startswith("|"))
    return _unusual([*earlier.splitlines()[1:], *new], instructions)


def stand_in_brief(messages: list[dict[str, object]]) -> str:
    """Write a brief by copying the most unusual lines. Of a checkpoint it reads only the quoted ones."""
    lines = []
    for text in (str(each.get("content") or "") for each in messages[:-1] if each["role"] != "system"):
        is_checkpoint = text.startswith("[Checkpoint")
        lines += [line.lstrip("|") for line in text.splitlines() if line.startswith("|") or not is_checkpoint]
    return _unusual(lines, str(messages[-1]["content"]))


def _unusual(lines: list[str], instructions: str) -> str:
    """The lines with the rarest words, within the length asked for. It does not pad, since output is dear."""
    left = int(re.findall(r"\d[\d,]*", instructions)[0].replace(",", "")) * _TOKENS_PER_WORD
    worded = {line: set(filter(str.isalpha, words(line))) for line in lines}
    uses = Counter(word for found in worded.values() for word in found)
    kept = set[str]()
    for line in sorted(worded, key=lambda line: -sum(1 / uses[word] for word in worded[line])):
        is_routine = all(uses[word] >= _ROUTINE for word in worded[line])
        if not (is_routine and kept) and (cost := tokens.count(line) + 1) <= left:
            kept.add(line)
            left -= cost
    return "\n".join(line for line in worded if line in kept)
