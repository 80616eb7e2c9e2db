"""The report on a holdout: for each arm, how often conversations succeeded, and what a success took."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import msgspec

from clearhead import prices
from clearhead.audit.bill import DEFAULT_MODEL, cost
from clearhead.audit.figures import money
from clearhead.audit.holdout import ENTERED, METERED, OUTCOME, SHARED, Arm, Entry, Metered, subagent_anchor
from clearhead.briefs.briefing import written_for
from clearhead.errors import StoreError
from clearhead.journal.caching import Caching
from clearhead.journal.events import Spend
from clearhead.journal.names import listed
from clearhead.journal.store import Store
from clearhead.prompts import counted
from clearhead.report import intervals
from clearhead.report.intervals import Estimate, Sample
from clearhead.report.sections import Section, Table
from clearhead.text.masking import masked

# With fewer in an arm, the intervals' normal approximation fails for costs, which have a long tail.
FEWEST_OUTCOMES, FEWEST_SUCCESSES = 30, 10
# If more of an arm's calls than this came without usage, its cost is too far short to be compared.
_MOST_UNREPORTED = 0.05
# As a limit on rows, the largest that every store takes.
_ALL = 2**31 - 1
_ARMS: dict[Arm, str] = {"clearhead": "With Clearhead", "holdout": "Held out"}
_LEFT_OUT = {
    "unassigned": "had no chance of the other arm: under way before the holdout, or begun at a share of 0 or 1",
    "shared": "without an id opened with the same message as another, so outcomes cannot be told apart (each such"
    " message counts once). Give conversations ids",
    "damaged": "could not be read from the store",
}
_PER_SUCCESS = {"steps_per_success": "Steps", "dollars_per_success": "Cost"}


class Case(NamedTuple):
    """One conversation of the holdout, with its subagents."""

    arm: Arm
    share: float
    success: bool | None
    """None if no outcome was reported."""
    steps: int
    dollars: float
    calls: int = 0
    calls_without_usage: int = 0
    was_bypassed: bool = False
    unpriced: frozenset[str] = frozenset()

    @property
    def weight(self) -> float:
        """One over its chance of this arm, so that both arms stand for the same traffic after a change of the share."""
        return 1 / (self.share if self.arm == "holdout" else 1 - self.share)


def sections(store: Store, since: float) -> list[Section]:
    """Return the section on the conversations that began from a time on, or none if the store has no holdout."""
    cases, left_out = read(store, since)
    return [section(cases, left_out)] if cases or left_out else []


def read(store: Store, since: float = 0) -> tuple[list[Case], Counter[str]]:
    """Return the conversations that can be compared, and the number of the others by cause."""
    entries = {each.conversation: each.record for each in store.find([ENTERED], _ALL)[::-1]}
    if not entries:
        return [], Counter()
    journalled = {subagent_anchor(step.conversation): step.conversation for step in store.conversations()}
    subagents = defaultdict[str, list[str]](list)
    for anchor, root in {each.anchor: each.conversation for each in store.find(list(journalled), 1)}.items():
        subagents[root].append(journalled[anchor])
    cases, left_out = [], Counter[str]()
    for name in sorted(entries):
        try:
            if (entry := msgspec.convert(entries[name], Entry)).time < since:
                continue
            if not 0 < entry.share < 1:
                left_out["unassigned"] += 1
            elif store.asides(name, [SHARED]):
                left_out["shared"] += 1
            else:
                cases.append(_case(store, name, entry, subagents[name]))
        except (StoreError, msgspec.ValidationError):
            left_out["damaged"] += 1
    return cases, left_out


def _case(store: Store, name: str, entry: Entry, subagents: list[str]) -> Case:
    requests = [msgspec.convert(record, Metered) for _, record in store.asides(name, [METERED])]
    calls = [(each.model, usage, each.caching) for each in requests for usage in each.rounds]
    # The agent's own model writes a brief from its packet, with the same cache markers.
    markers = {each.model: each.caching for each in requests}
    for spend in (spend for each in (name, *subagents) for spend in _briefs_and_summaries(store, each)):
        calls.append((spend.model, spend.usage, markers.get(spend.model, Caching("nothing"))))
    return Case(
        entry.arm,
        entry.share,
        next((record["success"] for _, record in store.asides(name, [OUTCOME])[::-1]), None),
        sum(each.is_answered for each in requests),
        sum(cost(model, usage, caching) for model, usage, caching in calls if usage),
        len(calls),
        sum(usage is None for _, usage, _ in calls),
        any(each.is_bypassed for each in requests),
        frozenset(masked(model) or "unnamed" for model, _, _ in calls if not prices.is_priced(model)),
    )


def _briefs_and_summaries(store: Store, name: str) -> set[Spend]:
    """Return their usage on every fork, also that of a brief which no step took in. Forks may hold copies."""
    steps = store.steps(name)
    events = [event for step in steps for _, its in store.lineage(step, step.number - 1) for event in its]
    events += written_for(store, name, [step.key for step in steps])
    return {each for each in events if isinstance(each, Spend) and each.purpose == "summariser"}


def compare(cases: Sequence[Case]) -> dict[str, Any]:
    """Return each arm's figures, and Clearhead's difference from the holdout where there are enough conversations."""
    arms = {arm: _figures([each for each in cases if each.arm == arm]) for arm in _ARMS}
    ours, theirs = arms.values()
    difference: dict[str, Estimate | None] = dict.fromkeys(["success_rate", *_PER_SUCCESS])
    if all(each["success_rate"] for each in arms.values()):
        difference["success_rate"] = intervals.difference(ours["success_rate"], theirs["success_rate"])
    for key in _PER_SUCCESS:
        if ours[key] and theirs[key]:
            difference[key] = intervals.change(ours[key], theirs[key])
    return {"arms": arms, "difference": difference}


def _figures(cases: list[Case]) -> dict[str, Any]:
    known = [each for each in cases if each.success is not None]
    successes = sum(bool(each.success) for each in known)
    calls, unreported = sum(each.calls for each in cases), sum(each.calls_without_usage for each in cases)
    has_rate = len(known) >= FEWEST_OUTCOMES
    has_ratios = has_rate and successes >= FEWEST_SUCCESSES

    def sample(value: Callable[[Case], float]) -> Sample:
        return [(each.weight, value(each), bool(each.success)) for each in known]

    is_metered = unreported <= _MOST_UNREPORTED * calls
    return {
        "conversations": len(cases),
        "succeeded": successes,
        "failed": len(known) - successes,
        "without_outcome": len(cases) - len(known),
        "steps": sum(each.steps for each in cases),
        "dollars": sum(each.dollars for each in cases),
        "dollars_without_outcome": sum(each.dollars for each in cases if each.success is None),
        "calls": calls,
        "calls_without_usage": unreported,
        "bypassed": sum(each.was_bypassed for each in cases),
        "success_rate": intervals.rate([(each.weight, bool(each.success)) for each in known]) if has_rate else None,
        "steps_per_success": intervals.per_success(sample(lambda each: each.steps)) if has_ratios else None,
        "dollars_per_success": intervals.per_success(sample(lambda each: each.dollars))
        if has_ratios and is_metered
        else None,
    }


def section(cases: Sequence[Case], left_out: Counter[str]) -> Section:
    """Return the comparison as a section."""
    found = compare(cases)
    arms, difference = list(found["arms"].values()), found["difference"]
    scale = max(each["dollars"] for each in arms)

    def row(title: str, key: str, written: Callable[[float], str] = "{:,}".format) -> list[str]:
        return [title, *(written(each[key]) for each in arms), ""]

    def estimates(title: str, key: str, written: Callable[[float], str], changed: str) -> list[str]:
        return [title, *(_cell(each[key], written) for each in arms), _cell(difference[key], changed.format)]

    rows = [
        ["", *_ARMS.values(), "Difference"],
        row("Conversations", "conversations"),
        row("Succeeded", "succeeded"),
        row("Failed", "failed"),
        row("No outcome", "without_outcome"),
        row("Steps in all", "steps"),
        row("Cost in all", "dollars", lambda dollars: money(dollars, scale)),
        estimates("Success rate", "success_rate", "{:.1%}".format, "{:+.1%}"),
        estimates("Steps per success", "steps_per_success", "{:.1f}".format, "{:+.0%}"),
        estimates("Cost per success", "dollars_per_success", money, "{:+.0%}"),
    ]
    rows[-3][-1] = rows[-3][-1].replace("%", " points", 1).replace("%", "")
    verdict, notes = "\n".join(_verdict(arms, difference)), list(_notes(cases, arms, left_out))
    data = msgspec.to_builtins(found) | {"left_out": dict(left_out), "verdict": verdict, "notes": notes}
    return Section("holdout", "Holdout", data, [verdict, Table(rows)], notes)


def _cell(estimate: Estimate | None, written: Callable[[float], str]) -> str:
    return f"{written(estimate.value)} ({written(estimate.low)} to {written(estimate.high)})" if estimate else "-"


def _verdict(arms: list[dict[str, Any]], difference: dict[str, Estimate | None]) -> Iterator[str]:
    if not (rate := difference["success_rate"]):
        ours, theirs = (each["succeeded"] + each["failed"] for each in arms)
        yield (
            f"There are too few conversations to compare. Each arm needs {FEWEST_OUTCOMES} with an outcome: there are"
            f" {ours:,} with Clearhead and {theirs:,} held out."
        )
        return
    low, high = 100 * rate.low, 100 * rate.high
    if low > 0 or high < 0:
        yield f"Success rate: {abs(100 * rate.value):.1f} points {'higher' if low > 0 else 'lower'} with Clearhead."
    else:
        yield f"Success rate: no difference is shown. It may be {-low:.1f} points lower or {high:.1f} higher."
    if min(each["succeeded"] for each in arms) < FEWEST_SUCCESSES:
        yield f"There are too few successes to compare steps or cost. Each arm needs {FEWEST_SUCCESSES}."
        return
    for key, noun in _PER_SUCCESS.items():
        if not (change := difference[key]):
            yield f"{noun} per success cannot be compared: too many calls came without usage."
        elif change.low > 0 or change.high < 0:
            direction = "higher" if change.low > 0 else "lower"
            yield f"{noun} per success: {abs(change.value):.0%} {direction} with Clearhead."
        else:
            yield f"{noun} per success: no difference is shown."


def _notes(cases: Sequence[Case], arms: list[dict[str, Any]], left_out: Counter[str]) -> Iterator[str]:
    yield (
        "Intervals are 95%. Figures per success include what the failures took. Cost is the usage that the provider"
        " reported, at list prices, with hidden rounds, briefs and subagents. Steps here are replies to the client."
    )
    if any(each["without_outcome"] for each in arms):
        spans = (
            f"{title.lower().replace('clearhead', 'Clearhead')} between {each['succeeded'] / each['conversations']:.0%}"
            f" and {1 - each['failed'] / each['conversations']:.0%}"
            for title, each in zip(_ARMS.values(), arms, strict=True)
            if each["conversations"]
        )
        missing, dollars = (sum(each[key] for each in arms) for key in ("without_outcome", "dollars_without_outcome"))
        yield (
            f"The last three rows leave out {counted(missing, 'conversation')} with no outcome, which cost"
            f" {money(dollars)}. Depending on how those ended, the share that succeeded is {', and '.join(spans)}."
        )
    if all(each["success_rate"] for each in arms):
        known = ([(each.weight, each.success is not None) for each in cases if each.arm == arm] for arm in _ARMS)
        if (gap := intervals.difference(*map(intervals.rate, known))).low > 0 or gap.high < 0:
            yield "One arm lacks outcomes more often than the other, so the comparison may be biased."
    if unreported := sum(each["calls_without_usage"] for each in arms):
        ours = arms[0]["calls_without_usage"]
        yield (
            f"{counted(unreported, 'call')} came without usage or broke off ({ours:,} with Clearhead), and no cost is"
            " counted for them."
        )
    if bypassed := sum(each["bypassed"] for each in arms):
        yield f"The bypass header was sent midway in {counted(bypassed, 'conversation')}. Each counts in its own arm."
    if len({each.share for each in cases}) > 1:
        yield "The share was changed, so the last three rows weigh conversations to give both arms the same traffic."
    if unpriced := sorted({model for each in cases for model in each.unpriced}):
        yield f"Models without a listed price are priced as {DEFAULT_MODEL}: {listed(unpriced)}."
    yield from (
        f"Left out: {counted(count, 'conversation')} that {_LEFT_OUT[cause]}." for cause, count in left_out.items()
    )
