"""The proxy's figures, for Prometheus. No label comes from a request."""

from __future__ import annotations

from collections.abc import Iterator

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, Metric, generate_latest

from clearhead.audit import harm
from clearhead.journal.events import Brief, Event, Spend
from clearhead.relay.report import Cost, Report

_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5)
_SIDES = ("original", "packet")


class Metrics:
    """Count what one proxy does, and write it in Prometheus's text format."""

    def __init__(self) -> None:
        self.steps = 0
        """How many the requests have added to the journal."""
        self.has_compared = False
        """Whether any request has been answered or observed, and its bill worked out."""
        self._registry = registry = CollectorRegistry()

        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(name, meaning, labels, "clearhead", registry=registry)

        def gauge(name: str, meaning: str) -> Gauge:
            return Gauge(name, meaning, (), "clearhead", registry=registry)

        self._requests = counter(
            "requests", "Requests answered, by format and status. 499 is a client that hung up.", "format", "status"
        )
        self._in_flight = gauge("requests_in_flight", "Requests being served.")
        self._cached = gauge("conversations_cached", "Conversations whose caches are in memory.")
        self._degraded = gauge("store_degraded", "1 while the store is out of use, and nothing is journalled.")
        self._tokens = counter("upstream_tokens", "Tokens that the upstream reported, in all rounds.", "kind")
        self._hidden_rounds = counter("hidden_rounds", "Rounds that only called Clearhead's tools.")
        self._compactions = counter("compactions", "Packets that rewrote earlier content.")
        self._briefs = counter(
            "briefs", "Briefs that the conversations' own models were asked for, by outcome.", "outcome"
        )
        self._brief_tokens = counter("brief_tokens", "Tokens that those used.", "kind")
        self._overflows = counter("overflows", "Packets that the upstream found too long.")
        self._faults = counter(
            "faults", "Requests that Clearhead served without the store, or failed to make a packet for."
        )
        self._bills = {
            name: (
                counter(f"{name}_tokens", f"{when}: input tokens of the originals and of the packets.", "of"),
                counter(f"{name}_dollars", f"{when}: the bill for these, with replies, briefs and recalls.", "of"),
            )
            for name, when in (("billed", "Where packets are sent"), ("observed", "With --observe"))
        }
        self._signs = counter("harm_signs", "Signs that leaving something out has done harm.", "kind")
        for kind in harm.KINDS:  # so that an alert on the first one has a zero to rise from
            self._signs.labels(kind)
        self._seconds = Histogram(
            "clearhead_prepare_seconds",
            "Time spent on making a request's packets.",
            registry=registry,
            buckets=_BUCKETS,
        )

    def count(self, wire: str, status: int, report: Report | None) -> None:
        """Count a request. One that was only passed on, or was refused, has no report."""
        self._requests.labels(wire, status).inc()
        if report is None:
            return
        for kind, tokens in report.usage._asdict().items():
            self._tokens.labels(kind).inc(tokens)
        self._hidden_rounds.inc(max(report.rounds - 1, 0))
        self._compactions.inc(report.compactions)
        self._overflows.inc(report.overflows)
        self._faults.inc(bool(report.fault))
        self.steps += report.steps
        if report.costs and (report.rounds or report.is_observed):
            self.has_compared = True
        for side, cost in zip(_SIDES, report.costs or (), strict=False):
            for series, amount in zip(self._bills["observed" if report.is_observed else "billed"], cost, strict=True):
                series.labels(side).inc(max(amount, 0))  # a retry's usage may correct a step's bill downwards
        for sign, count in report.signs.items():
            self._signs.labels(sign).inc(count)
        self._seconds.observe(report.seconds)

    def count_brief(self, events: list[Event]) -> None:
        """Count a brief that has been written or has failed, by the events that it ended with."""
        for event in events:
            if isinstance(event, Brief):
                self._briefs.labels("failed" if event.fault else "written").inc()
            elif isinstance(event, Spend):
                for kind, tokens in event.usage._asdict().items():
                    self._brief_tokens.labels(kind).inc(tokens)

    def text(self, in_flight: int, cached: int, is_degraded: bool) -> str:
        """Return the page `/metrics`, given the present values of the gauges."""
        self._in_flight.set(in_flight)
        self._cached.set(cached)
        self._degraded.set(is_degraded)
        return generate_latest(self).decode()

    def collect(self) -> Iterator[Metric]:
        """Yield the series that dashboards know: none for the time of creation, and `le="1"` in place of `"1.0"`."""
        for family in self._registry.collect():
            family.samples = [
                each._replace(labels={"le": each.labels["le"].removesuffix(".0")}) if "le" in each.labels else each
                for each in family.samples
                if not each.name.endswith("_created")
            ]
            yield family

    def costs(self) -> tuple[Cost, Cost]:
        """Return the total cost of the requests as they came, and that of their packets."""

        def total(name: str, side: str) -> float:
            series = (f"clearhead_{kind}_{name}_total" for kind in self._bills)
            return sum(self._registry.get_sample_value(each, {"of": side}) or 0 for each in series)

        original, packet = (Cost(round(total("tokens", side)), total("dollars", side)) for side in _SIDES)
        return original, packet

    def savings(self) -> str:
        """Return one line on all that was observed. It is empty if nothing was."""
        originals, packets = self.costs()
        sums = zip(("{:,} input tokens", "${:,.4f}"), originals, packets, strict=True)
        return "; ".join(f"{unit.format(was)} would have been {unit.format(now)}" for unit, was, now in sums if was)
