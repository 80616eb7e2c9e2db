"""The proxy's figures, in Prometheus's text format. No label comes from a request."""

from __future__ import annotations

from collections import defaultdict

from clearhead.relay.report import BriefCounts, Report

_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5, float("inf"))
_FAMILIES = {
    "requests_total": ("counter", "Requests answered, by format and status. 499 is a client that hung up."),
    "requests_in_flight": ("gauge", "Requests being served."),
    "conversations_cached": ("gauge", "Conversations whose caches are in memory."),
    "store_degraded": ("gauge", "1 while the store is out of use, and nothing is journalled."),
    "upstream_tokens_total": ("counter", "Tokens that the upstream reported, in all rounds."),
    "hidden_rounds_total": ("counter", "Rounds that only called Clearhead's tools."),
    "compactions_total": ("counter", "Packets that rewrote earlier content."),
    "briefs_total": ("counter", "Briefs that the conversations' own models were asked for, by outcome."),
    "brief_tokens_total": ("counter", "Tokens that those used."),
    "overflows_total": ("counter", "Packets that the upstream found too long."),
    "faults_total": ("counter", "Requests that Clearhead served without the store, or failed to make a packet for."),
    "observed_tokens_total": ("counter", "With --observe: input tokens of the originals and of the packets."),
    "observed_dollars_total": ("counter", "With --observe: what these cost, with a prefix cache."),
    "prepare_seconds": ("histogram", "Time spent on making a request's packets."),
}


class Metrics:
    def __init__(self) -> None:
        self._values: dict[str, defaultdict[str, float]] = {name: defaultdict(float) for name in _FAMILIES}

    def count(self, wire: str, status: int, report: Report | None) -> None:
        values = self._values
        values["requests_total"][f'{{format="{wire}",status="{status}"}}'] += 1
        if report is None:
            return
        for kind, tokens in report.usage._asdict().items():
            values["upstream_tokens_total"][f'{{kind="{kind}"}}'] += tokens
        values["hidden_rounds_total"][""] += max(report.rounds - 1, 0)
        values["compactions_total"][""] += report.compactions
        values["overflows_total"][""] += report.overflows
        values["faults_total"][""] += bool(report.fault)
        for side, cost in zip(("original", "packet"), report.costs or (), strict=False):
            values["observed_tokens_total"][f'{{of="{side}"}}'] += cost.tokens
            values["observed_dollars_total"][f'{{of="{side}"}}'] += cost.dollars
        for bound in _BUCKETS:
            values["prepare_seconds"][f'_bucket{{le="{bound}"}}'.replace("inf", "+Inf")] += report.seconds <= bound
        values["prepare_seconds"]["_sum"] += report.seconds
        values["prepare_seconds"]["_count"] += 1

    def text(self, briefs: BriefCounts, **gauges: int) -> str:
        self._values["briefs_total"].update({f'{{outcome="{key}"}}': n for key, n in briefs.outcomes.items()})
        self._values["brief_tokens_total"].update({f'{{kind="{key}"}}': n for key, n in briefs.usage.items()})
        lines = []
        for name, (kind, meaning) in _FAMILIES.items():
            lines += [f"# HELP clearhead_{name} {meaning}", f"# TYPE clearhead_{name} {kind}"]
            samples = {"": gauges[name]} if kind == "gauge" else self._values[name]
            lines += [f"clearhead_{name}{labels} {value:.12g}" for labels, value in samples.items()]
        return "\n".join(lines) + "\n"

    def savings(self) -> str:
        """One line on all that was observed; empty if nothing was."""
        parts = []
        for name, unit in (("observed_tokens_total", "{:,.0f} input tokens"), ("observed_dollars_total", "${:,.4f}")):
            original, packet = (self._values[name].get(f'{{of="{side}"}}', 0) for side in ("original", "packet"))
            parts += [f"{unit.format(original)} would have been {unit.format(packet)}"] if original else []
        return "; ".join(parts)
