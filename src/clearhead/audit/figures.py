"""The figures of one step, the totals of many, and the words in which they are shown."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from clearhead.audit import harm
from clearhead.audit.bill import cost
from clearhead.audit.risk import Need
from clearhead.journal.caching import Caching
from clearhead.journal.events import Spend, Step
from clearhead.prices import Usage
from clearhead.prompts import counted

# Each step's dollars are rounded to whole billionths, so that a total is the same in whatever order it is added up.
_BILLION = 1_000_000_000


@dataclass
class StepFigures:
    """What one step cost and risked. Its reply, and what follows from that, is known only later."""

    step: Step
    model: str
    price_as: str
    caching: Caching
    packet: Usage
    everything: Usage
    """Both are inputs by our own count and our model of the cache, so that like is compared with like."""
    is_beyond_window: bool
    """Whether everything could not have been sent. No saving is counted then."""
    is_compacted: bool
    is_unmanaged: bool
    is_observed: bool
    """Whether the original request was sent, and not the packet."""
    is_answered: bool = False
    reply_tokens: int = 0
    is_reply_ours: bool = False
    """Whether the reply only calls our own tools, and so would not have been written without us."""
    needs: list[Need] = field(default_factory=list)
    signs: list[harm.Sign] = field(default_factory=list)
    summaries: list[Spend] = field(default_factory=list)
    """The calls that wrote briefs and summaries."""
    brief_estimate: Usage | None = None
    """For a brief that was due, where packets are not sent and so none is written."""
    reported: list[Spend] = field(default_factory=list)
    """The usage that the provider reported for the request that was sent."""

    @property
    def lacked(self) -> list[Need]:
        """What the reply drew on that the packet did not show."""
        return [need for need in self.needs if not need.is_in_view]

    def cost_of(self, spend: Spend) -> float:
        """Return the dollars for one of its calls. A separate summariser has a cache of its own."""
        caching = self.caching if spend.model == self.model else Caching("history")
        return cost(self.price_as or spend.model, spend.usage, caching)

    def _billed(self) -> tuple[Usage, Usage]:
        """Return the usage to bill for the packet and for everything. What was reported is billed as it was."""
        report = self.reported[-1].usage if self.reported else Usage(0, 0, self.reply_tokens)
        sent = self.everything if self.is_observed else self.packet
        if not (sum(sent) and report.cached + report.new):
            ours, theirs = (each._replace(output=report.output) for each in (self.packet, self.everything))
        elif self.is_unmanaged:  # the server holds a history that we cannot count
            ours = theirs = report
        elif self.is_observed:
            ours, theirs = self._corrected(self.packet, sent, report), report
        else:
            ours, theirs = report, self._corrected(self.everything, sent, report)
        return ours, theirs._replace(output=0) if self.is_reply_ours else theirs

    def _corrected(self, unsent: Usage, sent: Usage, report: Usage) -> Usage:
        """Correct our estimate for the request that was not sent, by how the provider counted and cached the other.

        At a compaction the two have little in common, so the hits of one say nothing of the other's.
        """
        scale = (report.cached + report.new) / sum(sent)
        total, cached, expected = scale * sum(unsent), scale * unsent.cached, scale * sent.cached
        if not self.is_compacted and report.cached < expected:
            cached *= report.cached / expected
        elif not self.is_compacted and sent.new:
            cached = total - unsent.new * report.new / sent.new
        return Usage(round(cached), round(total) - round(cached), report.output)

    def totals(self) -> Totals:
        """Return its figures in the form that can be added up."""
        model = self.price_as or self.model
        summaries = sum(map(self.cost_of, self.summaries))
        briefs = summaries + (cost(model, self.brief_estimate, self.caching) if self.brief_estimate else 0)
        ours, theirs = (cost(model, usage, self.caching) for usage in self._billed())
        ours += briefs
        paid = [*self.reported, *self.summaries] if self.reported else []
        used = [*(each.usage for each in self.summaries), self.brief_estimate or Usage()]
        passages, lacked = [need for need in self.needs if need.kind == "passage"], self.lacked
        passages_lacked = sum(need.kind == "passage" for need in lacked)
        return Totals(
            steps=1,
            compactions=self.is_compacted,
            steps_beyond_window=self.is_beyond_window,
            clearhead=Side.of(self.packet, ours),
            everything=Side.of(self.everything, ours if self.is_beyond_window else theirs),
            brief_billionths=billionths(briefs),
            brief_tokens=sum(each.cached + each.new for each in used),
            reported_billionths=billionths(sum(map(self.cost_of, paid))),
            reported_calls=len(paid),
            risk=Risk(
                steps=bool(self.needs),
                steps_in_view=bool(self.needs) and not lacked,
                quotes=len(self.needs) - len(passages),
                quotes_in_view=len(self.needs) - len(passages) - len(lacked) + passages_lacked,
                passages=len(passages),
                passages_in_view=len(passages) - passages_lacked,
            ),
            signs=Counter(each.kind for each in self.signs),
        )


@dataclass
class Side:
    """The requests and the bill of one way of sending."""

    requests: int = 0
    tokens: int = 0
    cached: int = 0
    peak_tokens: int = 0
    billionths: int = 0

    @classmethod
    def of(cls, usage: Usage, dollars: float) -> Side:
        tokens = usage.cached + usage.new
        return cls(int(bool(tokens)), tokens, usage.cached, tokens, billionths(dollars))

    @property
    def dollars(self) -> float:
        return self.billionths / _BILLION

    @property
    def mean_tokens(self) -> int:
        return round(self.tokens / (self.requests or 1))

    @property
    def cache_hits(self) -> float:
        """The share of all input tokens that were read from the cache."""
        return round(self.cached / (self.tokens or 1), 4)

    def as_json(self) -> dict[str, float]:
        return {name: getattr(self, name) for name in ("peak_tokens", "mean_tokens", "cache_hits", "dollars")}


@dataclass
class Risk:
    """How often all that a reply drew on was in view."""

    steps: int = 0
    """Those whose reply quoted or edited anything from the history."""
    steps_in_view: int = 0
    quotes: int = 0
    quotes_in_view: int = 0
    passages: int = 0
    passages_in_view: int = 0

    @property
    def share(self) -> str:
        """The share of steps with all in view. A miss is never rounded up to 100%."""
        if not self.steps:
            return "not measured"
        return f"{min(self.steps_in_view / self.steps, 1 if self.steps_in_view == self.steps else 0.999):.1%}"

    def as_json(self) -> dict[str, int]:
        return {name: int(value) for name, value in vars(self).items()}

    def in_words(self) -> str:
        if not self.steps:
            return "Risk: not measured, since no reply quoted or edited anything from earlier in its conversation."
        parts = []
        if self.quotes:
            parts.append(f"{self.quotes_in_view:,} of {self.quotes:,} names, figures and lines")
        if self.passages:
            parts.append(f"{self.passages_in_view:,} of {self.passages:,} edited passages")
        return (
            f"Risk: what the reply quoted or edited was all in view at {self.steps_in_view:,} of the "
            f"{counted(self.steps, 'step')} that did so ({self.share}).\nThat is {', and '.join(parts)}."
        )


@dataclass
class Totals:
    """The bill, risk and signs of harm of any number of steps."""

    steps: int = 0
    compactions: int = 0
    steps_beyond_window: int = 0
    clearhead: Side = field(default_factory=Side)
    everything: Side = field(default_factory=Side)
    brief_billionths: int = 0
    """The part of Clearhead's bill that is for briefs and summaries."""
    brief_tokens: int = 0
    """Their input, which is not among Clearhead's tokens."""
    reported_billionths: int = 0
    """What was really spent, by the usage that the provider reported or that a log holds."""
    reported_calls: int = 0
    risk: Risk = field(default_factory=Risk)
    signs: Counter[harm.Kind] = field(default_factory=Counter)

    @classmethod
    def of(cls, parts: Iterable[Totals]) -> Totals:
        total = cls()
        for each in parts:
            total.add(each)
        return total

    def add(self, other: Totals, times: int = 1) -> None:
        _add(self, other, times)

    @property
    def saved_dollars(self) -> float:
        return (self.everything.billionths - self.clearhead.billionths) / _BILLION

    @property
    def saving(self) -> float:
        """The share of the bill that is saved. It is negative if Clearhead costs more."""
        return self.saved_dollars / self.everything.dollars if self.everything.dollars else 0

    @property
    def brief_dollars(self) -> float:
        return self.brief_billionths / _BILLION

    @property
    def reported_dollars(self) -> float | None:
        return self.reported_billionths / _BILLION if self.reported_calls else None

    def as_json(self) -> dict[str, Any]:
        return {
            "steps": self.steps,
            "compactions": int(self.compactions),
            "steps_beyond_window": int(self.steps_beyond_window),
            "clearhead": self.clearhead.as_json(),
            "everything": self.everything.as_json(),
            "saved_dollars": self.saved_dollars,
            "brief_dollars": self.brief_dollars,
            "reported_dollars": self.reported_dollars,
            "reported_calls": self.reported_calls,
            "risk": self.risk.as_json(),
            "signs": {kind: self.signs[kind] for kind in harm.KINDS},
        }

    def change_in_words(self) -> str:
        """Return how the bill compares, such as "59% lower"."""
        percent = f"{abs(self.saving):.0%}"
        return "the same" if percent == "0%" else f"{percent} {'lower' if self.saving > 0 else 'higher'}"

    def signs_in_words(self) -> str:
        found = [counted(self.signs[kind], noun) for kind, noun in harm.KINDS.items() if self.signs[kind]]
        return ", ".join(found) or "none"


def _add(total: Totals | Side | Risk, other: object, times: int) -> None:
    mine = vars(total)
    for name, theirs in vars(other).items():
        if isinstance(theirs, int):
            mine[name] = max(mine[name], theirs) if name == "peak_tokens" else mine[name] + times * theirs
        elif isinstance(theirs, Counter):
            for kind, count in theirs.items():
                mine[name][kind] += times * count
        else:
            _add(mine[name], theirs, times)


def billionths(dollars: float) -> int:
    return round(dollars * _BILLION)


def money(dollars: float, beside: float = 0) -> str:
    """Write dollars to the cent, or to a hundredth of one if they, and the sum `beside` them, are below one."""
    digits = 2 if max(abs(dollars), beside) >= 1 else 4
    sign = "-" if round(dollars, digits) < 0 else ""
    return f"{sign}${abs(dollars):,.{digits}f}"
