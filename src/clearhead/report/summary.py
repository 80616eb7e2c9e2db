"""Add up audited conversations: in all, and by day, model, agent and tenant."""

from __future__ import annotations

import time
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple
from urllib.parse import unquote

from clearhead.audit.auditor import Auditor
from clearhead.audit.figures import Totals
from clearhead.audit.origin import Kind, Origin
from clearhead.journal.journal import OBSERVED
from clearhead.journal.names import tenant_of
from clearhead.lazy import lazy
from clearhead.text.masking import masked

GROUPS = ("day", "model", "agent", "tenant")


class Audited(NamedTuple):
    """All that a report keeps of one conversation. It is small, and can be sent between processes."""

    name: str
    title: str
    agent: str
    tenant: str
    parts: dict[tuple[str, str], Totals]
    """By day and model."""
    notes: list[str]

    @classmethod
    def of(cls, name: str, auditor: Auditor, since: float, tenant: str = "") -> Audited:
        """Keep the figures of the steps from a time on, and of those without a time."""
        parts = defaultdict[tuple[str, str], Totals](Totals)
        for when, model, totals in auditor.entries():
            if not when or when >= since:
                day = time.strftime("%Y-%m-%d", time.localtime(when)) if when else "undated"
                parts[day, masked(model) or "unnamed"].add(totals)
        return cls(name, auditor.title, auditor.agent, tenant or "none", dict(parts), auditor.lasting_notes())

    @property
    def totals(self) -> Totals:
        return Totals.of(self.parts.values())

    def unchanged(self) -> Audited:
        """Return it as if it had gone past Clearhead: with no saving, and no risk to measure."""
        parts = {
            key: Totals(
                steps=each.steps,
                clearhead=replace(each.everything),
                everything=each.everything,
                reported_billionths=each.reported_billionths,
                reported_calls=each.reported_calls,
            )
            for key, each in self.parts.items()
        }
        return self._replace(parts=parts)


def tenant_in(name: str) -> str:
    """Return the tenant of a stored conversation, as its user wrote it."""
    return unquote(tenant_of(name).removesuffix(":").removesuffix(OBSERVED))


@dataclass
class Summary:
    """The figures of conversations of one kind, at one budget."""

    kind: Kind
    conversations: list[Audited]

    @classmethod
    def of(cls, kind: Kind, conversations: Iterable[Audited]) -> Summary:
        """Take those that have steps in the period, in an order that does not depend on which was read first."""
        return cls(kind, sorted((each for each in conversations if each.totals.steps), key=lambda each: each.name))

    @property
    def is_hypothetical(self) -> bool:
        return Origin(self.kind).is_hypothetical

    @lazy
    def totals(self) -> Totals:
        return Totals.of(each.totals for each in self.conversations)

    def by(self, group: str) -> dict[str, Totals]:
        """Return the totals for each day, model, agent or tenant."""
        found = defaultdict[str, Totals](Totals)
        for each in self.conversations:
            for key, totals in each.parts.items():
                found[(*key, each.agent, each.tenant)[GROUPS.index(group)]].add(totals)
        return dict(sorted(found.items()))

    def notes(self) -> Counter[str]:
        """Return each caveat, with the number of conversations that it is about."""
        return Counter(note for each in self.conversations for note in each.notes)

    def as_json(self) -> dict[str, Any]:
        return {
            "total": self.totals.as_json(),
            **{f"by_{group}": {key: each.as_json() for key, each in self.by(group).items()} for group in GROUPS},
            "conversations": [
                {"name": each.name, "title": each.title, "agent": each.agent, "tenant": each.tenant}
                | each.totals.as_json()
                | {"notes": each.notes}
                for each in self.conversations
            ],
        }
