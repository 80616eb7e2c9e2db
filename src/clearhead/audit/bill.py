"""Bill each step's packet, and the whole history in its place, as a provider with a prefix cache would."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from clearhead import prices, prompts
from clearhead.conversation import Conversation
from clearhead.journal.caching import Caching
from clearhead.journal.events import Checkpoint, Edit, Event, Note, Restore
from clearhead.journal.rules import CACHE_EXPIRED
from clearhead.prices import LoggedCall, Usage
from clearhead.text import tokens
from clearhead.wire.message import Message, Part
from clearhead.wire.meter import Meter, control_of
from clearhead.wire.request import Request, shared_start

DEFAULT_MODEL = "gpt-5.1"
"""Stands in for a model that is not named, or has no listed price."""
# Providers cache no shorter prefix.
_SMALLEST_CACHED = 1_024
# In characters. Counting a result that overflows most windows by itself would take seconds, so its start stands for it.
_HUGE, _SAMPLE = 1_000_000, 100_000
_USUAL = Caching("history")


def cost(model: str, usage: Usage, caching: Caching = _USUAL) -> float:
    """Return the dollars for some usage, at the default model's prices if this one has none."""
    return prices.cost(
        model if prices.is_priced(model) else DEFAULT_MODEL,
        usage,
        for_an_hour=caching.seconds == prices.HOUR,
        is_written=caching.reach == "history",
    )


def logged_cost(call: LoggedCall) -> float:
    """Return the dollars for a call in an agent's log, whose new tokens may be of all three prices."""
    plain = cost(call.model, call.usage, Caching("nothing"))
    writes = {None: call.written - call.written_for_an_hour, prices.HOUR: call.written_for_an_hour}
    return plain + sum(
        (cost(call.model, call.usage, Caching("history", seconds)) - plain) * written / call.usage.new
        for seconds, written in writes.items()
        if written
    )


class Prompt(NamedTuple):
    """One request, as a provider's cache sees it."""

    control: tuple[object, ...] = ()
    """Equal for two requests that are alike up to their histories."""
    head: int = 0
    """The tokens up to its history."""
    messages: list[Message] = []  # noqa: RUF012
    sums: list[int] = [0]  # noqa: RUF012
    """The tokens of the history before each message, and of all."""
    time: float = 0
    extends: list[Message] | None = None
    """The very list of an earlier prompt's messages, if its own are known to begin with them."""

    @property
    def tokens(self) -> int:
        return self.head + self.sums[-1]

    def shares(self, before: Prompt, caching: Caching) -> int:
        """Return how many of its tokens the cache holds from an earlier request, by whole messages."""
        is_expired = caching.seconds and before.time and self.time - before.time > caching.seconds
        if self.control != before.control or caching.reach == "nothing" or is_expired:
            return 0
        if caching.reach == "prompt":
            return self.head
        if before.messages is self.extends:  # comparing the whole history at each step would take quadratic time
            return self.head + self.sums[len(before.messages)]
        same = shared_start(operator.is_not, self.messages, before.messages)
        same += shared_start(_differ, self.messages[same:], before.messages[same:])
        return self.head + self.sums[same]

    def usage(self, earlier: Iterable[Prompt], caching: Caching) -> Usage:
        """Split its tokens into cached and new."""
        cached = max((self.shares(each, caching) for each in earlier), default=0)
        cached = cached if cached >= _SMALLEST_CACHED else 0
        return Usage(cached, self.tokens - cached)


def _differ(one: Message, other: Message) -> bool:
    return one.digest != other.digest


@dataclass(frozen=True)
class Prompts:
    """A step's packet, and the request that would have been sent without Clearhead."""

    packet: Prompt = field(default_factory=Prompt)
    everything: Prompt = field(default_factory=Prompt)
    kept: int = 0
    """How many of the last packet's messages open this one."""
    is_extra: bool = False
    """Whether the step only answers calls of our own tools. `everything` is then that of the step before."""
    method: tuple[str, float] = ("", 0)
    """The model and the margin by which the tokens were counted."""

    def after(self, conversation: Conversation, first_new: int, events: Sequence[Event]) -> Prompts:
        """Return the prompts of the next step on this line, which brought the messages from `first_new` on."""
        branch, request, meter = conversation.branch, conversation.request, conversation.meter
        assert branch.sent and branch.envelope, "every step ends in its packet"
        wire, fields = request.wire, branch.envelope.fields
        control = tuple(map(fields.get, (wire.model_key, wire.tools_key, wire.history_key, *wire.prompt_keys)))
        is_recounted = self.method != (method := (request.model, meter.margin))

        kept, added = self._change(conversation, first_new, events)
        messages, counted = self.packet.messages[:kept] + added, 0 if is_recounted else kept
        sums = _summed(self.packet.sums, counted, (meter.messages([each]).tokens for each in messages[counted:]))
        ours = (*control, branch.envelope.own_tools, branch.held_back)
        packet = Prompt(ours, branch.sent.layers.control, messages, sums, conversation.now)
        if first_new and is_our_round(conversation.messages[first_new:]):
            return replace(self, packet=packet, kept=kept, is_extra=True)

        counted = 0 if is_recounted else len(self.everything.messages)
        sizes = (_without_ours(conversation, place) for place in range(counted, len(conversation.messages)))
        head = packet.head + Meter(request, meter.margin).tools([]) - meter.tools(conversation.own_tools)
        sums = _summed(self.everything.sums, counted, sizes)
        everything = Prompt(
            control, head, conversation.messages.copy(), sums, conversation.now, self.everything.messages
        )
        return Prompts(packet, everything, kept, False, method)

    def usages(self, conversation: Conversation, earlier: Sequence[Prompts], caching: Caching) -> tuple[Usage, Usage]:
        """Return the input of the packet and of everything, given the steps whose requests the cache may hold."""
        assert conversation.branch.sent
        earlier = () if conversation.branch.sent.compaction == CACHE_EXPIRED else earlier
        ours = self.packet.usage((each.packet for each in earlier), caching)
        return ours, Usage() if self.is_extra else self.everything.usage((each.everything for each in earlier), caching)

    def _change(self, conversation: Conversation, first_new: int, events: Sequence[Event]) -> tuple[int, list[Message]]:
        branch = conversation.branch
        new = {arrival.ref for arrival in branch.arrivals[first_new:]}
        # The first message after a checkpoint may be joined to it.
        is_rewritten = 0 < branch.start >= first_new or any(
            isinstance(each, Checkpoint) or (isinstance(each, Edit | Restore | Note) and each.ref not in new)
            for each in events
        )
        if not is_rewritten:
            return len(self.packet.messages), conversation.shown_from(first_new)
        kept = shared_start(_differ, conversation.view, self.packet.messages)
        return kept, conversation.view[kept:]


def _summed(sums: list[int], counted: int, sizes: Iterable[int]) -> list[int]:
    """Return the running totals of so many `counted` messages, followed by those of further sizes."""
    extended = sums[:counted]
    extended += itertools.accumulate(sizes, initial=sums[counted])
    return extended


def _without_ours(conversation: Conversation, place: int) -> int:
    """Return a message's tokens, less our own tools' calls and results, which would not be there without us."""
    message, meter = conversation.messages[place], conversation.meter
    if any(len(part.text) > _HUGE for part in message.parts):
        return sum(meter.part(part) if len(part.text) <= _HUGE else _sampled(meter, part) for part in message.parts)
    ours = [
        piece.part
        for piece in conversation.pieces(place, place + 1)
        if (conversation.tool_of(piece) if piece.part.kind == "result" else piece.part.name) in prompts.OWN_TOOLS
    ]
    if ours and len(ours) == len(message.parts):
        return 0
    return meter.messages([message]).tokens - sum(map(meter.part, ours))


def _sampled(meter: Meter, part: Part) -> int:
    return meter.scale(tokens.count(part.text[:_SAMPLE]) * len(part.text) // _SAMPLE)


def is_our_round(messages: Sequence[Message]) -> bool:
    """Whether these messages are only calls of our own tools, and their results."""
    names = [part.name for message in messages for part in message.parts if part.kind == "call"]
    is_round = all(message.role in ("assistant", "tool") for message in messages)
    return is_round and bool(names) and all(name in prompts.OWN_TOOLS for name in names)


# For requests that are in no journal, such as those that the bench's scripted model gets


def input_of(request: Request, before: Request | None) -> Usage:
    """Split a request's tokens into cached and new, if the cache holds the request before."""
    return _prompt(request).usage([_prompt(before)] if before else [], _USUAL)


def _prompt(request: Request) -> Prompt:
    meter = Meter(request)
    sums = _summed([0], 0, (meter.messages([each]).tokens for each in request.messages))
    return Prompt(control_of(request), meter.control([]).tokens, request.messages, sums)


def shared(before: Request, after: Request) -> int | None:
    """How many messages two requests begin with in common. None if they differ ahead of their messages."""
    if control_of(before) != control_of(after):
        return None
    return shared_start(operator.ne, before.chain, after.chain)
