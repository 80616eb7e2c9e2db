"""Keep a running total of what a run has used, and hold it to the user's limits."""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from typing import NamedTuple

from msgspec.structs import replace

from clearhead import prices
from clearhead.conversation import Conversation
from clearhead.errors import SettingsError
from clearhead.journal import asides
from clearhead.journal.branch import Branch
from clearhead.journal.events import Event, Sent, Spend, Step, Tally
from clearhead.journal.journal import Journal, Start
from clearhead.journal.store import Store
from clearhead.prices import Usage
from clearhead.prompts import counted
from clearhead.settings import Limits
from clearhead.wire.message import Message
from clearhead.wire.request import Request

# Beyond this many steps, two conversations are seldom the same word for word.
_OPENING_STEPS = 3


class Spent(NamedTuple):
    """What a run has used so far."""

    steps: int
    tokens: int
    """Input, cached or not, and output."""
    dollars: float | None
    """None if a model has no listed price."""
    seconds: float


class _Last(NamedTuple):
    """A branch's last step, and the calls of a model that have been reported since."""

    step: Step
    tally: Tally
    sent: Sent
    spends: list[Spend]

    @property
    def report(self) -> Spend | None:
        return next((each for each in self.spends if each.purpose == "step" and each.step == self.step.number), None)

    def was_withheld(self, reply: int) -> bool:
        """Whether the packet was stopped and never answered, and so has cost nothing."""
        return self.sent.enforce and not reply and not self.report


def spent(conversation: Conversation) -> Spent:
    """Return what the run has used up to and including its last packet, with any usage recorded since."""
    since = itertools.takewhile(lambda event: not isinstance(event, Sent), reversed(conversation.branch.log))
    if (last := _last(conversation.branch, since)) is None:
        return Spent(0, 0, 0.0, 0.0)
    return as_spent(_closed(last, conversation.request, 0), conversation.now)


def as_spent(tally: Tally, now: float) -> Spent:
    """Return the journal's running totals in the form that users see."""
    return Spent(tally.steps, tally.tokens, tally.dollars if tally.unpriced is None else None, now - tally.since)


def tally(conversation: Conversation, sent: Sent, prior: PriorUsage | None, owns_steps: bool) -> Tally:
    """Return the totals before this step's packet. Without `prior` they follow the request's own branch."""
    request, size = conversation.request, sent.layers.total
    before = prior.branch if prior else conversation.branch
    if (last := _last(before, prior.spends if prior else conversation.events)) is None:
        return _with(Tally(0, 0, 0.0, None, conversation.now, 0, size), _spends(conversation.events), request)

    is_fork = last.step != conversation.branch.tip
    new = [] if request.is_server_held else conversation.messages[last.step.length :]
    if is_fork and not request.is_server_held:
        new = _newest_reply(conversation, before)
    reply = conversation.meter.messages(message for message in new if message.role == "assistant").tokens
    previous = last.tally.cached + (0 if last.was_withheld(reply) else last.tally.new)
    if request.is_server_held:
        previous = report.cached + report.new + report.output if (report := last.report) else previous
        size = max(size, previous + sent.layers.history)
    elif is_fork:
        previous = sent.layers.control
    cached = min(_cached(conversation, sent, previous, conversation.now - last.step.time), size)
    is_retry = is_fork and _is_same_request(conversation, before)
    totals = _with(last.tally, last.spends, request) if is_retry else _closed(last, request, reply)
    since = conversation.now if not owns_steps and _may_be_shared(conversation, last.step) else totals.since
    return replace(totals, since=since, cached=cached, new=size - cached)


def before_retry(conversation: Conversation, prior: PriorUsage) -> Tally | None:
    """Return the totals before a packet is sent again, with all the usage that its earlier sendings have reported."""
    this, last = _last(conversation.branch, ()), _last(prior.branch, prior.spends)
    if this is None or last is None:
        return None
    request = conversation.request
    totals = _with(last.tally, last.spends, request) if last.step == this.step else _closed(last, request, 0)
    return replace(totals, cached=this.tally.cached, new=this.tally.new)


def check_has_id(request: Request, limits: Limits) -> None:
    """Raise `SettingsError` if limits are set, but the server holds the history of a conversation without an id."""
    key = next(filter(request.get, request.wire.server_history_keys), None)
    if key and request.is_server_held and replace(limits, stop=False).any:
        raise SettingsError(
            f"the limits cannot be kept: a request with {key} does not show which conversation it belongs to."
            " Give the conversation an id."
        )


def reached(limits: Limits, totals: Tally, request: Request, now: float) -> str:
    """Return which limit forbids the next request, or "". Its input counts, since that is known before it is sent."""
    model = request.model
    after = (
        plus(totals, model, Usage(totals.cached, totals.new), request) if limits.tokens or limits.dollars else totals
    )
    if limits.dollars and after.unpriced is not None:
        raise SettingsError(
            f"limits.dollars cannot be kept: the model {after.unpriced!r} has no listed price. Use limits.tokens."
        )
    if limits.steps and totals.steps >= limits.steps:
        return f"the run has taken its {counted(limits.steps, 'step')} (limits.steps)"
    if limits.tokens and after.tokens > limits.tokens:
        return f"the next request would take the run to {after.tokens:,} tokens, past {limits.tokens:,} (limits.tokens)"
    if limits.dollars and after.dollars > limits.dollars:
        return (
            f"the next request would take the run to ${after.dollars:,.4f}, past ${limits.dollars:g} (limits.dollars)"
        )
    if limits.seconds and now - totals.since >= limits.seconds:
        return f"the run began {now - totals.since:,.0f} seconds ago, and may take {limits.seconds:g} (limits.seconds)"
    return ""


def _last(branch: Branch, since: Iterable[Event]) -> _Last | None:
    totals = next((event for event in reversed(branch.log) if isinstance(event, Tally)), None)
    return _Last(branch.tip, totals, branch.sent, _spends(since)) if branch.tip and totals and branch.sent else None


def _newest_reply(conversation: Conversation, before: Branch) -> list[Message]:
    """Return the model's last message on a fork, if the step before had not seen it."""
    seen = {arrival.digest for arrival in before.arrivals}
    replies = [message for message in conversation.messages if message.role == "assistant"]
    return [message for message in replies[-1:] if message.digest not in seen]


def _is_same_request(conversation: Conversation, before: Branch) -> bool:
    """Whether only our settings differ from the last step's, as when a limit was raised."""
    request = conversation.request
    ours, theirs = conversation.branch.envelope, before.envelope
    is_same_history = before.tip and [before.tip.head] == list(request.chain[-1:])
    return bool(is_same_history and ours and theirs and ours.fields == theirs.fields and not request.is_server_held)


def _may_be_shared(conversation: Conversation, step: Step) -> bool:
    """Whether other conversations may have opened with the same step. None can after a call, which has its own id."""
    return step.number <= _OPENING_STEPS and all(
        piece.part.kind != "call" for piece in conversation.pieces(0, step.length)
    )


def _spends(events: Iterable[Event]) -> list[Spend]:
    return [event for event in events if isinstance(event, Spend)]


def _closed(last: _Last, request: Request, reply: int) -> Tally:
    """Return the totals with that step itself: as reported, or else as estimated."""
    totals = _with(last.tally, last.spends, request)
    if last.was_withheld(reply):
        return totals
    if not last.report:
        totals = plus(totals, request.model, Usage(totals.cached, totals.new, reply), request)
    return replace(totals, steps=totals.steps + 1)


def _cached(conversation: Conversation, sent: Sent, previous: int, idle: float) -> int:
    request = conversation.request
    lifetime = request.cache_seconds
    if not (request.wire.caches_unasked or request.marks) or (lifetime and idle > lifetime):
        return 0
    return sent.layers.control if sent.compaction else previous


def _with(totals: Tally, spends: Iterable[Spend], request: Request) -> Tally:
    for spend in spends:
        totals = plus(totals, spend.model, spend.usage, request)
    return totals


def plus(totals: Tally, model: str, usage: Usage, request: Request) -> Tally:
    """Return the totals with one more call of a model. Cache writes are priced as the run's request asks for them."""
    totals = replace(totals, tokens=totals.tokens + sum(usage))
    if not prices.is_priced(model):
        return replace(totals, unpriced=model)
    for_an_hour = model == request.model and request.cache_seconds == prices.HOUR
    return replace(totals, dollars=totals.dollars + prices.cost(model, usage, for_an_hour=for_an_hour))


class PriorUsage(NamedTuple):
    """The step that a run's totals go on from, on whichever fork it is."""

    branch: Branch
    """It ends in the conversation's newest step."""
    spends: list[Spend]
    """All that has been reported since that step."""

    def plus(self, events: Iterable[Event]) -> PriorUsage:
        """Return this with what the step being decided has itself spent, as on a summariser."""
        return PriorUsage(self.branch, [*self.spends, *(event for event in events if isinstance(event, Spend))])


def prior_usage(journal: Journal, start: Start, owns_steps: bool) -> PriorUsage | None:
    """Return what a new step's totals go on from, or None if they follow its own branch."""
    if start.counted:
        spends = [each for aside in start.waiting for each in aside.events if isinstance(each, Spend)]
        return PriorUsage(start.counted, spends)
    return newest_usage(journal, start.conversation, start.branch, start.abandoned_branch) if owns_steps else None


def newest_usage(journal: Journal, name: str, *at_hand: Branch | None) -> PriorUsage | None:
    """Return the newest step and the usage since. Only for a conversation whose steps no other can share."""
    if (step := journal.store.newest(name)) is None:
        return None
    branch = next((each for each in at_hand if each and each.tip == step), None) or journal.branch(step)
    waiting = asides.read(journal.store, name, [step, _late(step)])
    return PriorUsage(branch, [event for aside in waiting for event in aside.events if isinstance(event, Spend)])


def forward_late_usage(store: Store, tip: Step, spend: Spend, now: float) -> None:
    """Copy usage that is reported for an older step to the newest, where the totals are read."""
    if (step := store.newest(tip.conversation)) and step.key != tip.key:
        asides.write(store, tip.conversation, _late(step), asides.PendingEvents((replace(spend, step=0),)), now)


def _late(step: Step) -> Step:
    """Return an anchor that only the totals read, so that no branch takes the usage in twice."""
    return replace(step, key=f"{step.key}, late")
