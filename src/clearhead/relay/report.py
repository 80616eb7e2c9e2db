"""What happened to one request, for its response's headers, the log and the metrics."""

from __future__ import annotations

from dataclasses import dataclass, field
from urllib.parse import quote

from clearhead.compose.packet import Packet
from clearhead.errors import StoreError
from clearhead.prices import Usage
from clearhead.relay.caller import PREFIX
from clearhead.relay.desk import Outgoing
from clearhead.relay.logs import log
from clearhead.relay.savings import Cost
from clearhead.text.masking import masked
from clearhead.wire.plain import Json
from clearhead.wire.usage import usage_of

_LONGEST_HEADER = 500
_KEPT_IN_HEADERS = " !\"#$&'()*+,/:;<=>?@[]`{|}"


@dataclass
class Report:
    conversation: str = ""
    packet: Packet | None = None
    fault: str = ""
    is_answered: bool = False
    rounds: int = 0
    compactions: int = 0
    overflows: int = 0
    is_brief_due: bool = False
    brief_tokens: int = 0
    """Of a brief that has come since the last request."""
    seconds: float = 0
    """Spent on making packets."""
    usage: Usage = field(default_factory=Usage)
    costs: tuple[Cost, Cost] | None = None
    """Of an observed request, and of the packet that would have been sent."""

    def note(self, outgoing: Outgoing, seconds: float) -> None:
        self.packet, self.fault = outgoing.packet, outgoing.fault or self.fault
        self.seconds += seconds
        if self.packet:
            self.compactions += bool(self.packet.compaction)
            self.is_brief_due |= self.packet.wants_brief
            self.brief_tokens += self.packet.brief_tokens
            for warning in self.packet.warnings:
                if not (outgoing.fault and StoreError.__name__ in warning):  # the store's fault has had its line
                    log.warning("%s: %s", self.conversation, warning)

    def add(self, response: Json) -> None:
        self.rounds += 1
        self.usage = Usage(*map(sum, zip(self.usage, usage_of(response) or Usage(), strict=True)))

    def total(self) -> dict[str, int]:
        cached, new, output = self.usage
        return {"rounds": self.rounds, "input_tokens": cached + new, "cached_tokens": cached, "output_tokens": output}

    def facts(self) -> dict[str, object]:
        facts: dict[str, object] = {"conversation": self.conversation, "fault": self.fault}
        if packet := self.packet:
            facts |= {"step": packet.step, "tokens": packet.tokens, "verdict": packet.verdict}
            facts |= {"compaction": packet.compaction, "warning": "; ".join(packet.warnings)}
            facts |= {"brief": "due" * self.is_brief_due, "brief-tokens": self.brief_tokens or ""}
        if self.costs:
            original, instead = self.costs
            facts["would-save-tokens"] = original.tokens - instead.tokens
            facts["would-save-dollars"] = f"{original.dollars - instead.dollars:.6f}" if original.dollars else ""
        return {name: value for name, value in facts.items() if value != ""}

    def headers(self) -> list[tuple[str, str]]:
        return [(PREFIX + name, printable(str(value))) for name, value in self.facts().items()]


def printable(text: str) -> str:
    """One line of ASCII without secrets, with the rest percent-encoded."""
    return quote(masked(text)[:_LONGEST_HEADER], _KEPT_IN_HEADERS, errors="replace").strip()
