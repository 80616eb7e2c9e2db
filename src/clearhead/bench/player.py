"""The model's side of a run: the script, and then the live model if there is one."""

from __future__ import annotations

import threading
import time
from collections import deque
from collections.abc import Callable, Iterable
from typing import NamedTuple

from clearhead.agent import Progress
from clearhead.agent.endpoint import NoReply
from clearhead.bench import checks, standin
from clearhead.bench.scenario import CHECKS, Entry
from clearhead.bench.world import Crash, ScriptedTools
from clearhead.context import Context
from clearhead.errors import SettingsError, Stopped
from clearhead.journal.journal import CHILD
from clearhead.journal.store import Store
from clearhead.packet import Packet
from clearhead.prompts import OWN_TOOLS, counted
from clearhead.prompts.briefs import ASKING
from clearhead.replay.bill import input_of
from clearhead.text import compact_json, strings_in, tokens
from clearhead.wire.formats import FORMATS, usage_of
from clearhead.wire.plain import Json
from clearhead.wire.request import Reader, Request

_NO_MODEL = "(no model was asked)"
_CHAT = FORMATS["chat"]


class LiveModel(NamedTuple):
    send: Callable[[Json], Json]
    most_calls: int
    window: int | None
    """As its server states it."""


class CheckResult(NamedTuple):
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
    """Is the agent's endpoint, and makes each check as its packet goes out."""

    def __init__(
        self,
        script: Iterable[tuple[int, Entry]],
        scripted_tools: ScriptedTools,
        store: Store,
        id: str,
        policy: str,
        live: LiveModel | None,
    ) -> None:
        self._script, self._scripted_tools, self._store, self._id, self._live = (
            deque(script),
            scripted_tools,
            store,
            id,
            live,
        )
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
        """None if it is the live model's turn."""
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
            self._live.send(request)
            if self._live
            else _response({"content": standin.stand_in_brief(request["messages"])})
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
    """The cached share is modelled for a live call too: its server never saw the scripted steps before it."""
    cached, new, _ = input_of(request, before)
    if reported := usage_of(response):
        read, written = reported.cached + reported.new, reported.output
    else:
        read, written = cached + new, sum(map(tokens.count, strings_in(_CHAT.reply_items(response))))
    details = {"cached_tokens": cached * read // (cached + new)}
    return {"prompt_tokens": read, "completion_tokens": written, "prompt_tokens_details": details}
