"""Tell what happened to a request: in its response's headers, in the log and for the metrics."""

from __future__ import annotations

import logging
import time
from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple
from urllib.parse import quote

from clearhead import prices
from clearhead.audit import harm
from clearhead.audit.figures import Totals
from clearhead.packet import Packet
from clearhead.prices import Usage
from clearhead.relay.caller import PREFIX
from clearhead.text.masking import masked
from clearhead.wire.formats import usage_of
from clearhead.wire.plain import Json

log = logging.getLogger("clearhead")

_QUIET_SECONDS = 60


class LogThrottle:
    """Keep a lasting fault from filling the log."""

    def __init__(self) -> None:
        self._logged_at: dict[str, float] = {}

    def is_new(self, kind: str) -> bool:
        """Return whether to log a fault of this kind: it has not been logged within the last minute."""
        now = time.monotonic()
        if is_new := now - self._logged_at.get(kind, float("-inf")) > _QUIET_SECONDS:
            recent = {each: at for each, at in self._logged_at.copy().items() if now - at <= _QUIET_SECONDS}
            self._logged_at = recent | {kind: now}
        return is_new


_during_faults = LogThrottle()


class Cost(NamedTuple):
    """The input tokens and the bill of one way of sending."""

    tokens: int
    dollars: float
    """0 for a model without a price."""


_LONGEST_HEADER = 500
_KEPT_IN_HEADERS = " !\"#$&'()*+,/:;<=>?@[]`{|}"


@dataclass
class Report:
    """What happened to one request."""

    conversation: str = ""
    packet: Packet | None = None
    fault: str = ""
    is_answered: bool = False
    rounds: int = 0
    steps: int = 0
    """How many it added to the journal: one for each round, and none if it repeats an earlier request."""
    compactions: int = 0
    overflows: int = 0
    is_brief_due: bool = False
    brief_tokens: int = 0
    """Of a brief that has come since the last request."""
    seconds: float = 0
    """Spent on making packets."""
    usage: Usage = field(default_factory=Usage)
    reported: list[Usage | None] = field(default_factory=list)
    """The usage of each round, where the provider gave it."""
    arm: str = ""
    metered_as: str = ""
    """In a holdout, the name under which the outcome of a conversation without an id is to be reported."""
    costs: tuple[Cost, Cost] | None = None
    """What it adds to the conversation's bill: without Clearhead, and with it."""
    signs: Counter[harm.Kind] = field(default_factory=Counter)
    """The signs of harm that came to light with it."""
    is_observed: bool = False

    def bill(self, news: Totals, model: str) -> None:
        """Count what one of its rounds has added to the conversation's figures."""
        original, packet = self.costs or (Cost(0, 0), Cost(0, 0))
        theirs, ours = (news.everything.dollars, news.clearhead.dollars) if prices.is_priced(model) else (0, 0)
        self.costs = (
            Cost(original.tokens + news.everything.tokens, original.dollars + theirs),
            Cost(packet.tokens + news.clearhead.tokens + news.brief_tokens, packet.dollars + ours),
        )
        self.steps += news.steps
        self.signs += news.signs

    def note(self, packet: Packet | None, fault: str, seconds: float) -> None:
        """Count a packet that was made, and log its warnings."""
        self.packet, self.fault = packet, fault or self.fault
        self.seconds += seconds
        if self.packet:
            self.compactions += bool(self.packet.compaction)
            self.is_brief_due |= self.packet.wants_brief
            self.brief_tokens += self.packet.brief_tokens
            for warning in self.packet.warnings:
                if not fault or _during_faults.is_new(warning):  # a source that needs the store fails at each request
                    log.warning("%s: %s", self.conversation, warning)

    def add(self, response: Json) -> None:
        """Count a round's response."""
        self.rounds += 1
        self.reported.append(usage := usage_of(response))
        self.usage = Usage(*map(sum, zip(self.usage, usage or Usage(), strict=True)))

    def total(self) -> dict[str, int]:
        """Return what all the rounds used together."""
        cached, new, output = self.usage
        return {"rounds": self.rounds, "input_tokens": cached + new, "cached_tokens": cached, "output_tokens": output}

    def facts(self) -> dict[str, object]:
        """Return what the headers and the log line say, by name."""
        facts: dict[str, object] = {"conversation": self.metered_as or self.conversation}
        facts |= {"arm": self.arm, "fault": self.fault}
        if packet := self.packet:
            facts |= {"step": packet.step, "tokens": packet.tokens, "verdict": packet.verdict}
            facts |= {"compaction": packet.compaction, "warning": "; ".join(packet.warnings)}
            facts |= {"brief": "due" if self.is_brief_due else "", "brief-tokens": self.brief_tokens or ""}
        if self.costs and self.is_observed:
            original, instead = self.costs
            facts["would-save-tokens"] = original.tokens - instead.tokens
            facts["would-save-dollars"] = f"{original.dollars - instead.dollars:.6f}" if original.dollars else ""
        return {name: value for name, value in facts.items() if value != ""}

    def headers(self) -> list[tuple[str, str]]:
        return [(PREFIX + name, printable(str(value))) for name, value in self.facts().items()]


def printable(text: str) -> str:
    """Return one line of ASCII without secrets, with the rest percent-encoded."""
    return quote(masked(text)[:_LONGEST_HEADER], _KEPT_IN_HEADERS, errors="replace").strip()
