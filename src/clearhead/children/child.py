"""`Child`: the context that `Context.child` gives."""

from __future__ import annotations

import secrets
import threading
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import msgspec

from clearhead import guard, own_tools, prices
from clearhead.beliefs.holds import untrusted_values
from clearhead.beliefs.state import claims_of
from clearhead.beliefs.witnesses import witnesses
from clearhead.children import report
from clearhead.children.slices import sliced
from clearhead.context import Arguments, Context
from clearhead.conversation import Conversation
from clearhead.errors import RequestError, SettingsError
from clearhead.journal.asides import PendingEvents
from clearhead.journal.events import Spend
from clearhead.journal.journal import CHILD
from clearhead.packet import Packet
from clearhead.prompts import agent as prompts
from clearhead.wire.formats import FORMATS, detect
from clearhead.wire.formats.base import WireFormat
from clearhead.wire.plain import Json, plain

MOST_DEPTH = 2
_NUMBERS = "subagents"


@dataclass(eq=False)
class Tie:
    """All that binds a child to its parent."""

    parent: Context
    ref: str
    task: str
    rules: list[str]
    tools: frozenset[str] | None
    """None where the parent has declared none, and so the program chooses."""
    options: dict[str, Any]
    is_tainted: bool
    billed: Counter[Spend] = field(default_factory=Counter)
    unspent: tuple[float, float] = (0, 0)
    """The tokens and dollars of its slice that the parent must still keep for it."""
    report: str = ""
    lock: threading.RLock = field(default_factory=threading.RLock)


def spawn(parent: Context, task: str, tools: Iterable[str] | None, share: float) -> Child:
    if not (isinstance(task, str) and task.strip()):
        raise RequestError("a child's task must be text that is not empty")
    if isinstance(tools, str) or not (isinstance(share, int | float) and 0 < share <= 1):
        raise RequestError("tools is a list of names, and share is a number above 0 and at most 1")
    if depth(parent) >= MOST_DEPTH:
        raise RequestError(f"subagents nest only {MOST_DEPTH} deep: do this task in this context")
    with parent._session.now() as conversation:
        if not (name := parent._session.name) or not parent._session.owns_steps:
            raise SettingsError("give this Context an id before you make a child: the child is named after it")
        allowed = _allowed(parent, conversation, tools)
        inherited = parent._tie.rules if isinstance(parent, Child) else []
        promised = [each.unspent for each in parent._ties]
        limits = sliced(parent._settings.limits, guard.spent(conversation), promised, share)
        number, store = _number(parent, name), parent._journal.store
        own = {"id": f"{name.removeprefix(parent._prefix)}{CHILD}{number}", "store": store, "limits": limits}
        tie = Tie(
            parent,
            f"s{number}",
            task,
            list(dict.fromkeys([*inherited, *_rules(conversation)])),
            allowed,
            parent._given | own,
            _is_suspect(parent, {"task": task}),
            unspent=(limits.get("tokens", 0), limits.get("dollars", 0)),
        )
        child = Child(tie)
        parent._ties.append(tie)
        return child


def depth(context: Context) -> int:
    return 1 + depth(context._tie.parent) if isinstance(context, Child) else 0


def refitted(child: Child, settings: Mapping[str, Any]) -> Child:
    """The same child under other settings, such as the window that its server turns out to have."""
    return Child(child._tie, **settings)


class Child(Context):
    """Send `task` as the first message, run your loop as with any context, and give the answer to `finish`."""

    def __init__(self, tie: Tie, **settings: Any) -> None:
        super().__init__(**tie.options | settings)
        self._tie, self.task, self.ref = tie, tie.task, tie.ref

    def prepare(self, request: Mapping[str, Any]) -> Packet:
        """The packet has the parent's rules in its system prompt, and only the tools that this child may use."""
        if self._tie.report:
            raise RequestError(f"the child {self.ref} has finished: make another")
        try:
            body = self._bound(request)
        except (AttributeError, KeyError, TypeError):
            self._reader.read(request)  # it says what is wrong with the request
            raise
        packet = super().prepare(body)
        with self._session.now() as conversation:
            self._note(conversation)
        return packet

    def observe(self, response: object, seconds: float | None = None, retries: int = 0) -> None:
        super().observe(response, seconds, retries)
        with self._session.now() as conversation:
            wire = conversation.request.wire
            parts = (part for item in wire.reply_items(plain(response)) for part in wire.parse(item).parts)
            # A provider's own tools mostly read the web, and the last reply never joins the history.
            self._tie.is_tainted |= any(part.server or (part.kind == "other" and part.call_id) for part in parts)
            self._bill(conversation.branch.of(Spend))

    def check(self, name: str, arguments: Arguments) -> Literal["allow", "repeat", "hold"]:
        """A value is held if it is untrusted here or in any ancestor, and so is a tool that was not given."""
        tool, given = self._called(name, arguments)
        if self._tie.tools is not None and tool not in (*self._tie.tools, *own_tools.NAMES):
            return "hold"
        if self._settings.for_tool(tool).sensitive and _is_suspect(self._tie.parent, given):
            return "hold"
        return super().check(name, arguments)

    def finish(self, answer: str) -> str:
        """Take the child's answer, or its handoff. Returns the report, to be sent to the parent as a tool's result."""
        if not isinstance(answer, str):
            raise RequestError(f"a child's answer is text, not a {type(answer).__name__}")
        tie = self._tie
        with self._session.now() as conversation:
            if not tie.report:
                self._note(conversation)
                with tie.parent._session.now() as parent:
                    tie.report, passages = report.write(
                        conversation,
                        tie.ref,
                        answer,
                        tie.is_tainted,
                        parent.can_recall,
                        lambda arguments: _is_suspect(self, arguments),
                    )
                    tie.parent._session.set_aside(parent, PendingEvents(tuple(passages)))
        self.close()
        return tie.report

    def close(self) -> None:
        """Put what is not yet billed on the parent's bill, and give back the rest of the slice."""
        with self._session.now() as conversation:
            if self._tie not in self._tie.parent._ties:
                return
            self._bill(conversation.branch.of(Spend))
            unreported = guard.spent(conversation).tokens - sum(map(_tokens, self._tie.billed.elements()))
            if unreported > 0:
                _charge(self._tie.parent, [Spend("child", 0, conversation.request.model, 0, unreported, 0)])
            with self._tie.parent._session.lock:
                self._tie.parent._ties.remove(self._tie)

    def _bound(self, request: Mapping[str, Any]) -> Json:
        wire = FORMATS[self._settings.wire] if self._settings.wire else detect(request)
        body = wire.instructed(request, prompts.briefing(self._tie.rules))
        if (tools := wire.tools(body)) and (allowed := self._tie.tools) is not None:
            kept = [each for each in tools if _name(wire, plain(each)) in allowed]
            return wire.with_tools(body, kept) if kept else wire.without_tools(body)
        return body

    def _note(self, conversation: Conversation) -> None:
        """At every step, since a harness may drop from the history what the model has read."""
        heard = witnesses(conversation, len(conversation.messages))
        self._tie.is_tainted = self._tie.is_tainted or any(each.authority == "untrusted" for each in heard)

    def _bill(self, spends: list[Spend]) -> None:
        tie = self._tie
        with tie.lock:
            new = list((Counter(spends) - tie.billed).elements())
            tie.billed.update(new)
            _charge(tie.parent, new)
            priced = (each for each in new if tie.unspent[1] and prices.is_priced(each.model))
            dollars = sum(prices.cost(each.model, each.usage) for each in priced)
            tie.unspent = max(tie.unspent[0] - sum(map(_tokens, new)), 0), max(tie.unspent[1] - dollars, 0)


def _charge(parent: Context, spends: list[Spend]) -> None:
    """At once and all the way up, so that a crash loses nothing from the bill."""
    with parent._session.now() as conversation:
        step = conversation.branch.tip.number if conversation.branch.tip else 0
        charged = tuple(msgspec.structs.replace(spend, purpose="child", step=step, margin=None) for spend in spends)
        parent._session.set_aside(conversation, PendingEvents(charged))
        if isinstance(parent, Child):
            parent._bill([*conversation.branch.of(Spend), *charged])


def _tokens(spend: Spend) -> int:
    return spend.cached + spend.new + spend.output


def _is_suspect(context: Context, arguments: Mapping[str, object]) -> bool:
    with context._session.now() as conversation:
        if untrusted_values(conversation, arguments):
            return True
    return isinstance(context, Child) and _is_suspect(context._tie.parent, arguments)


def _rules(conversation: Conversation) -> list[str]:
    """A sentence of a task that a model wrote may read like a rule, and is none."""
    constraints = (claim for claim in claims_of(conversation) if claim.kind == "constraint" and claim.current)
    return [
        claim.text
        for claim in constraints
        if claim.writer == "program" or any(source.authority == "instruction" for source in claim.sources)
    ]


def _allowed(parent: Context, conversation: Conversation, wanted: Iterable[str] | None) -> frozenset[str] | None:
    declared = frozenset(_name(conversation.request.wire, tool) for _, _, tool in conversation.request.schemas)
    has = declared or (parent._tie.tools if isinstance(parent, Child) else None)
    if wanted is None:
        return has
    chosen = frozenset(wanted)
    if has is not None and (others := sorted(map(str, chosen - has))):
        raise RequestError(f"a child gets only tools that its parent has, and the parent has no {', '.join(others)}")
    return chosen


def _name(wire: WireFormat, tool: Json) -> str:
    """A provider's own tool may have only a type."""
    return wire.tool_name(tool) or str(tool.get("type"))


def _number(parent: Context, name: str) -> int:
    """By its place in the store, so that no fork, restart or other process gives the same number."""
    store, ticket = parent._journal.store, {"ticket": secrets.token_hex(8)}
    store.set_aside(name, _NUMBERS, ticket, parent._clock())
    return [record for _, record in store.asides(name, [_NUMBERS])].index(ticket) + 1
