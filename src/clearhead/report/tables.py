"""The tables and sentences that the reports on logs and on a store share."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from clearhead.audit.figures import Totals, money
from clearhead.prompts import counted
from clearhead.report.sections import Section, Table
from clearhead.report.summary import GROUPS, Summary
from clearhead.transcripts.logs import Skipped

# So many rows fit a screen beside the rest. The JSON has them all.
_MOST_ROWS, _MOST_RISKY, _MOST_LISTED = 31, 5, 10
_LONGEST_NAME = 40


def table(heading: str, rows: Mapping[str, Totals], beside: Totals, detail: str = "") -> Table:
    """Return a row for each of the totals. Dollars have as many digits as those `beside` them."""
    scale, has_reports = beside.everything.dollars, beside.reported_dollars is not None
    head = [
        heading,
        "Steps",
        "Everything",
        "Clearhead",
        "Saved",
        "",
        "In view",
        "Signs",
        *["Really cost"] * has_reports,
    ]
    cells = [
        [
            name,
            f"{each.steps:,}",
            *(money(amount, scale) for amount in (each.everything.dollars, each.clearhead.dollars, each.saved_dollars)),
            f"{round(100 * each.saving)}%",
            each.risk.share,
            f"{each.signs.total():,}",
            *[_really(each, scale)] * has_reports,
        ]
        for name, each in rows.items()
    ]
    return Table([head, *cells], detail)


def _really(totals: Totals, scale: float) -> str:
    """Return the reported cost, and say so if it covers only some of the row's steps."""
    if totals.reported_dollars is None:
        return "-"
    part = f" for {totals.reported_calls:,} of the steps" * (totals.reported_calls < totals.steps)
    return money(totals.reported_dollars, scale) + part


def headline(summary: Summary, saved: str, cost: str) -> str:
    """Return the saving, the risk and the signs of harm in sentences. `saved` and `cost` are the verbs to use."""
    totals = summary.totals
    scale, verb = totals.everything.dollars, saved if totals.saved_dollars >= 0 else cost
    amount = money(abs(totals.saved_dollars), scale) + (" of" if totals.saved_dollars >= 0 else " more than")
    return (
        f"Clearhead {verb} {amount} the {money(scale)} that sending everything costs, in "
        f"{counted(len(summary.conversations), 'conversation')}. The bill is {totals.change_in_words()}.\n"
        f"{totals.risk.in_words()}\nSigns of harm: {totals.signs_in_words()}."
    )


def breakdown(summary: Summary, detail: str = "") -> Iterator[Table]:
    """Yield a table for each group, and one of the conversations that are most worth a look."""
    totals = summary.totals
    for group in GROUPS:
        if list(rows := summary.by(group)) != ["none"]:
            yield table(group.title(), _shortened(rows, group), totals, detail and f"By {group}, {detail}")
    named = {each.name: each.totals for each in summary.conversations}
    if risky := sorted((name for name in named if _trouble(named[name])), key=lambda name: -_trouble(named[name])):
        rows = {f"{number}. {_short(name)}": named[name] for number, name in enumerate(risky[:_MOST_RISKY], 1)}
        yield table("Most at risk", rows, totals, detail and f"Most at risk, {detail}")


def notes(summary: Summary) -> Iterator[str]:
    """Yield the caveats of the totals, and then those of single conversations."""
    totals = summary.totals
    briefs = money(totals.brief_dollars, totals.everything.dollars)
    yield (
        "Both bills are estimates at list prices, with the replies and lost cache hits."
        + f" Clearhead's includes {briefs} for briefs and summaries." * bool(totals.brief_dollars)
    )
    if totals.reported_calls:
        yield (
            f'"Really cost" is the usage that was reported for {counted(totals.reported_calls, "call")}, at list'
            " prices. It includes what Clearhead could not count, such as a prompt that a log lacks, or a cache miss."
        )
    if totals.steps_beyond_window:
        steps = counted(totals.steps_beyond_window, "step")
        yield f"At {steps}, everything would have overflowed the model's window. No saving is counted there."
    caveats = summary.notes().most_common()
    yield from (f"{counted(count, 'conversation')}: {note}" for note, count in caveats[:_MOST_LISTED])
    if caveats[_MOST_LISTED:]:
        yield f"--json has {counted(len(caveats) - _MOST_LISTED, 'more caveat')}, with the conversations."


def skipped_section(skipped: list[Skipped]) -> Section:
    """Return the section that names what could not be read."""
    skipped = sorted(skipped)
    lines = [f"{name}: {reason}" for name, reason in skipped[:_MOST_LISTED]]
    lines += [f"{len(skipped) - _MOST_LISTED:,} more, which --json lists."] * (len(skipped) > _MOST_LISTED)
    return Section("skipped", "Skipped, and in no total", [each._asdict() for each in skipped], [], lines)


def _trouble(totals: Totals) -> int:
    return totals.risk.steps - totals.risk.steps_in_view + totals.signs.total()


def _short(name: str) -> str:
    return name if len(name) <= _LONGEST_NAME else "..." + name[3 - _LONGEST_NAME :]


def _shortened(rows: dict[str, Totals], group: str) -> dict[str, Totals]:
    """Keep the latest days or the dearest rows, and add up the others, so that the table still has the total."""
    names = list(rows)[::-1] if group == "day" else sorted(rows, key=lambda name: -rows[name].everything.dollars)
    kept = {name: rows[name] for name in names[:_MOST_ROWS]}
    rest = names[_MOST_ROWS:]
    return kept | ({f"{len(rest):,} more": Totals.of(rows[name] for name in rest)} if rest else {})
