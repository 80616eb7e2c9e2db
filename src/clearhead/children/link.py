"""What binds a subagent to its parent: rules, tools, a slice of the limits, the bill, and untrusted text."""

from __future__ import annotations

import secrets
import threading
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from msgspec.structs import replace

from clearhead import guard, prices
from clearhead.beliefs.citations import citable_texts
from clearhead.beliefs.holds import untrusted_values
from clearhead.beliefs.state import claims_of
from clearhead.children import report
from clearhead.conversation import Conversation
from clearhead.errors import RequestError, SettingsError
from clearhead.guard import Spent
from clearhead.journal.asides import PendingEvents
from clearhead.journal.events import Spend
from clearhead.prompts import agent as prompts
from clearhead.session import Session
from clearhead.settings import Limits, Settings
from clearhead.wire.formats.base import WireFormat
from clearhead.wire.plain import Json, plain

MOST_DEPTH = 2
_NUMBERS = "subagents"

_MOST_OF_THE_FREE = 0.5
# A limit must be above zero. With these, the child's first step is a stop.
_LEAST = {"steps": 1, "tokens": 1, "dollars": 1e-9, "seconds": 1e-9}


@dataclass(eq=False)
class Member:
    """One context, as its parent and its children see it."""

    session: Session
    settings: Settings
    link: ParentLink | None = None
    children: list[ParentLink] = field(default_factory=list)
    """Those that are still at work."""

    @property
    def depth(self) -> int:
        """How many ancestors it has."""
        return 1 + self.link.parent.depth if self.link else 0

    def spawn(self, task: str, tools: Iterable[str] | None, share: float) -> ParentLink:
        """Return the link for a new child, which the caller adds to `children` once the child exists."""
        if not (isinstance(task, str) and task.strip()):
            raise RequestError("a child's task must be text that is not empty")
        if isinstance(tools, str) or not (isinstance(share, int | float) and 0 < share <= 1):
            raise RequestError("tools is a list of names, and share is a number above 0 and at most 1")
        if self.depth >= MOST_DEPTH:
            raise RequestError(f"subagents nest only {MOST_DEPTH} deep: do this task in this context")
        with self.session.now() as conversation:
            if not (self.session.name and self.session.owns_steps):
                raise SettingsError("give this Context an id before you make a child: the child is named after it")
            allowed = self._allowed(conversation, tools)
            rules = dict.fromkeys([*(self.link.rules if self.link else []), *_rules(conversation)])
            promised = [each.unspent for each in self.children]
            limits = sliced(self.settings.limits, guard.spent(conversation), promised, share)
            unspent = limits.get("tokens", 0), limits.get("dollars", 0)
            is_tainted = self.is_suspect({"task": task})
            return ParentLink(self, self._next_number(), task, list(rules), allowed, limits, is_tainted, unspent)

    def is_suspect(self, arguments: Mapping[str, object]) -> bool:
        """Whether untrusted text chose any of a call's arguments, here or in an ancestor."""
        with self.session.now() as conversation:
            if untrusted_values(conversation, arguments):
                return True
        return bool(self.link and self.link.parent.is_suspect(arguments))

    def charge(self, spends: list[Spend]) -> None:
        """Put a child's usage on this bill and every ancestor's at once, so that a crash loses none of it."""
        with self.session.now() as conversation:
            step = conversation.branch.tip.number if conversation.branch.tip else 0
            charged = tuple(replace(spend, purpose="child", step=step, margin=None) for spend in spends)
            self.session.set_aside(conversation, PendingEvents(charged))
            if self.link:
                self.link.bill([*conversation.branch.of(Spend), *charged])

    def _allowed(self, conversation: Conversation, wanted: Iterable[str] | None) -> frozenset[str] | None:
        declared = frozenset(_name(conversation.request.wire, tool) for _, _, tool in conversation.request.schemas)
        has = declared or (self.link.tools if self.link else None)
        if wanted is None:
            return has
        chosen = frozenset(wanted)
        if has is not None and (others := ", ".join(sorted(map(str, chosen - has)))):
            raise RequestError(f"a child gets only tools that its parent has, and the parent has no {others}")
        return chosen

    def _next_number(self) -> int:
        """Number a child by its place in the store, so that no fork, restart or other process gives the same."""
        store = self.session.store
        name = self.session.name
        ticket = {"ticket": secrets.token_hex(8)}
        store.set_aside(name, _NUMBERS, ticket, self.session.clock())
        return [record for _, record in store.asides(name, [_NUMBERS])].index(ticket) + 1


@dataclass(eq=False)
class ParentLink:
    """All that binds one child to its parent."""

    parent: Member
    number: int
    task: str
    rules: list[str]
    tools: frozenset[str] | None
    """None where the parent has declared none, and so the program chooses."""
    limits: dict[str, Any]
    is_tainted: bool
    unspent: tuple[float, float]
    """The tokens and dollars of its slice that the parent must still keep for it."""
    billed: Counter[Spend] = field(default_factory=Counter)
    report: str = ""
    lock: threading.RLock = field(default_factory=threading.RLock)

    @property
    def ref(self) -> str:
        return f"s{self.number}"

    def bound(self, request: Mapping[str, Any], wire: WireFormat) -> Json:
        """Return a child's request with the parent's rules, and only the tools that it may use."""
        body = wire.instructed(request, prompts.briefing(self.rules))
        if (tools := wire.tools(body)) and self.tools is not None:
            kept = [each for each in tools if _name(wire, plain(each)) in self.tools]
            return wire.with_tools(body, kept) if kept else wire.without_tools(body)
        return body

    def note_untrusted(self, conversation: Conversation) -> None:
        """Remember if the child has read untrusted text. A harness may later drop that from the history."""
        heard = citable_texts(conversation, len(conversation.messages))
        self.is_tainted = self.is_tainted or any(each.authority == "untrusted" for each in heard)

    def note_reply(self, conversation: Conversation, response: Json) -> None:
        """Bill a reply. A provider's own tools mostly read the web, and the last reply never joins the history."""
        wire = conversation.request.wire
        parts = (part for item in wire.reply_items(response) for part in wire.parse(item).parts)
        self.is_tainted |= any(part.server or (part.kind == "other" and part.call_id) for part in parts)
        self.bill(conversation.branch.of(Spend))

    def finish(self, child: Member, answer: str) -> str:
        """Return the report on a child's answer, and give the parent the passages that it cites."""
        with child.session.now() as conversation:
            if not self.report:
                self.note_untrusted(conversation)
                with self.parent.session.now() as parent:
                    self.report, passages = report.write(
                        conversation, self.ref, answer, self.is_tainted, parent.can_recall, child.is_suspect
                    )
                    self.parent.session.set_aside(parent, PendingEvents(tuple(passages)))
        return self.report

    def close(self, conversation: Conversation) -> None:
        """Put what is not yet billed on the parent's bill, and give back the rest of the slice."""
        if self not in self.parent.children:
            return
        self.bill(conversation.branch.of(Spend))
        if (unreported := guard.spent(conversation).tokens - sum(map(_tokens, self.billed.elements()))) > 0:
            self.parent.charge([Spend("child", 0, conversation.request.model, 0, unreported, 0)])
        with self.parent.session.lock:
            self.parent.children.remove(self)

    def bill(self, spends: list[Spend]) -> None:
        """Charge the parent for those of the child's spends that it has not been charged for."""
        with self.lock:
            new = list((Counter(spends) - self.billed).elements())
            self.billed.update(new)
            self.parent.charge(new)
            priced = (each for each in new if self.unspent[1] and prices.is_priced(each.model))
            dollars = sum(prices.cost(each.model, each.usage) for each in priced)
            self.unspent = max(self.unspent[0] - sum(map(_tokens, new)), 0), max(self.unspent[1] - dollars, 0)


def _tokens(spend: Spend) -> int:
    return spend.cached + spend.new + spend.output


def _rules(conversation: Conversation) -> list[str]:
    """Return the rules that a child inherits. A sentence of a task that a model wrote is none."""
    constraints = (claim for claim in claims_of(conversation) if claim.kind == "constraint" and claim.current)
    return [
        claim.text
        for claim in constraints
        if claim.writer == "program" or any(source.authority == "instruction" for source in claim.sources)
    ]


def _name(wire: WireFormat, tool: Json) -> str:
    """Return a tool's name. A provider's own tool may have only a type."""
    return wire.tool_name(tool) or str(tool.get("type"))


def sliced(limits: Limits, used: Spent, promised: Sequence[tuple[float, float]], share: float) -> dict[str, Any]:
    """Return a child's limits. `promised` holds the tokens and dollars that each other child may still use."""
    held = {"tokens": sum(each[0] for each in promised), "dollars": sum(each[1] for each in promised)}
    table: dict[str, Any] = {"stop": limits.stop}
    for key, least in _LEAST.items():
        if (limit := getattr(limits, key)) is not None:
            left = limit - (getattr(used, key) or 0)
            amount = min(left * share, (left - held.get(key, 0)) * max(share, _MOST_OF_THE_FREE))
            table[key] = type(least)(max(amount, least))
    return table
