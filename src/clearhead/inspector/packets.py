"""Each step's packet as a change to the one before, and its size beside that of the whole transcript."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from clearhead import prompts
from clearhead.conversation import Conversation
from clearhead.explain.walk import StepReader
from clearhead.journal.events import CACHE_EXPIRED, Checkpoint, Event
from clearhead.prices import Usage
from clearhead.replay.bill import SMALLEST_CACHED
from clearhead.view import view
from clearhead.wire.message import Message
from clearhead.wire.meter import Meter, control_of
from clearhead.wire.request import shared_start


class PacketChange(NamedTuple):
    kept: int
    """How many of the last packet's messages open this one."""
    added: list[Message]
    ours: Usage
    everything: Usage
    """Both are estimates. Their output is the reply to the step before, which the journal has only now."""
    is_extra: bool
    """Whether the step only answers calls of our own tools, and would not be made without us."""


class _Prompt(NamedTuple):
    control: tuple[object, ...] = ()
    tokens: int = 0


@dataclass
class PacketHistory:
    _messages: list[Message] = field(default_factory=list)
    _sums: list[int] = field(default_factory=lambda: [0])
    """The tokens before each of them, and of all. Like `_whole`, without the model's margin, which changes."""
    _whole: int = 0
    _ours: _Prompt = field(default_factory=_Prompt)
    _theirs: _Prompt = field(default_factory=_Prompt)

    def copy(self) -> PacketHistory:
        return replace(self, _messages=self._messages.copy(), _sums=self._sums.copy())

    def take(self, reader: StepReader, events: Sequence[Event]) -> PacketChange:
        conversation, sent = reader.conversation, reader.conversation.branch.sent
        assert sent, "every step ends in its packet"
        request, meter, plain = conversation.request, conversation.meter, Meter(conversation.request, 1.0)
        before, arrived = len(self._messages), conversation.messages[reader.first_new :]
        kept, added = self._change(reader, events)
        del self._messages[kept:], self._sums[kept + 1 :]
        for message in added:
            self._messages.append(message)
            self._sums.append(self._sums[-1] + plain.messages([message]).tokens)

        is_extra = _is_our_round(arrived)
        self._whole += 0 if is_extra else plain.messages(arrived).tokens
        tools = Meter(request, meter.margin).tools([]) - meter.tools(conversation.own_tools)
        ours = _Prompt(reader.control, sent.layers.total)
        theirs = _Prompt(control_of(request), ours.tokens + tools + meter.scale(self._whole - self._sums[-1]))
        shared = self._ours.tokens if kept == before else sent.layers.control + meter.scale(self._sums[kept])
        reply = meter.messages(each for each in arrived if reader.first_new and each.role == "assistant").tokens
        is_cold = sent.compaction == CACHE_EXPIRED
        mine = _usage(ours, self._ours._replace(tokens=shared), is_cold, reply)
        other = _usage(theirs, self._theirs, is_cold, reply)
        self._ours, self._theirs = ours, self._theirs if is_extra else theirs
        return PacketChange(kept, added, mine, other, is_extra)

    def _change(self, reader: StepReader, events: Sequence[Event]) -> tuple[int, list[Message]]:
        conversation, start = reader.conversation, reader.conversation.branch.start
        # The first message after a checkpoint may be joined to it.
        is_rewritten = 0 < start >= reader.first_new or any(isinstance(event, Checkpoint) for event in events)
        if not is_rewritten and not reader.revisited(events):
            return len(self._messages), list(
                map(conversation.shown, range(reader.first_new, len(conversation.messages)))
            )
        now = view(conversation)
        kept = shared_start(lambda new, old: new.raw != old.raw, now, self._messages)
        return kept, now[kept:]


def without_history(conversation: Conversation) -> dict[str, Any]:
    """The packet without its history. Under the history's key stand the leading system messages."""
    request = conversation.request
    body = dict(request.values)
    if conversation.own_tools:
        body = request.with_tools(body, conversation.branch.held_back, conversation.own_tools)
    return body


def _usage(now: _Prompt, before: _Prompt, is_cold: bool, reply: int) -> Usage:
    cached = min(before.tokens, now.tokens) if now.control == before.control and not is_cold else 0
    cached = cached if cached >= SMALLEST_CACHED else 0
    return Usage(cached, now.tokens - cached, reply)


def _is_our_round(arrived: Sequence[Message]) -> bool:
    names = [part.name for message in arrived for part in message.parts if part.kind == "call"]
    is_round = all(message.role in ("assistant", "tool") for message in arrived)
    return is_round and bool(names) and all(name in prompts.OWN_TOOLS for name in names)
