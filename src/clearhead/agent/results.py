"""What a run tells its caller: as it goes, and at its end."""

from __future__ import annotations

from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from clearhead import prices
from clearhead.journal.events import Spend
from clearhead.packet import Packet


class Usage(NamedTuple):
    """What the whole conversation has used, with its subagents and its summariser."""

    input_tokens: int
    cached_tokens: int
    """Those of the input that were read from the provider's cache."""
    output_tokens: int
    dollars: float | None
    """None if a model has no listed price."""
    calls: int
    retries: int
    seconds: float
    """On the wall clock, since `run` or `resume` was called."""

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens


@dataclass(frozen=True)
class Result:
    """How a run ended: with an answer, or with a handoff."""

    id: str
    text: str
    """The model's answer. Empty if the run was stopped."""
    output: Any
    """The answer as the type that was asked for, or else its text. None if the run was stopped."""
    handoff: str
    """Empty unless the run was stopped."""
    usage: Usage
    messages: list[dict[str, Any]] = field(repr=False)
    """The whole history, in the agent's format."""


class Progress(NamedTuple):
    """One thing that has happened in a run, as `watch` gets it."""

    kind: Literal["step", "call", "retry", "warning", "brief"]
    subagent: str
    """Its ref, such as `s1`. Empty for the agent itself."""
    text: str = ""
    packet: Packet | None = None
    """With `usage`, set for a step: what is about to be sent, and what has been used before it."""
    usage: Usage | None = None
    written: Future[object] | None = None
    """For a brief: it is done once the brief has come, or has failed. The run does not wait for it."""


def total_usage(spends: Sequence[Spend], seconds: float) -> Usage:
    """Add up the calls of a conversation's models."""
    used = [(each.model, each.usage) for each in spends]
    cached, new, output = (sum(usage[column] for _, usage in used) for column in range(3))
    is_priced = all(prices.is_priced(model) for model, _ in used)
    dollars = sum((prices.cost(*each) for each in used), 0.0) if is_priced else None
    return Usage(cached + new, cached, output, dollars, len(spends), sum(each.retries for each in spends), seconds)
