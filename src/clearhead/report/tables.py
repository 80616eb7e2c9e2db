"""The tables and sentences that the reports on logs and on a store share."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from clearhead.audit.figures import Totals, money
from clearhead.audit.origin import MEANINGS
from clearhead.prompts import counted
from clearhead.report.sections import Section, Table
from clearhead.report.summary import GROUPS, Summary
from clearhead.transcripts.logs import Skipped

# So many rows fit a screen beside the rest. The JSON has them all.
_MOST_ROWS, _MOST_RISKY, _MOST_LISTED = 31, 5, 10
_LONGEST_NAME = 40


def table(heading: str, rows: Mapping[str, Totals], beside: Summary, detail: str = "") -> Table:
    """Return a row for each of the totals, with the columns and the digits that suit the summary `beside` them."""
    scale, has_logged_costs = beside.totals.everything.dollars, _has_logged_costs(beside)
    cells = [[heading, "Steps", "Everything", "Clearhead", "Saved", "Saving", "In view", "Signs"]]
    if has_logged_costs:
        cells[0].append("Really cost")
    for name, each in rows.items():
        dollars = (each.everything.dollars, each.clearhead.dollars, each.saved_dollars)
        row = [name, f"{each.steps:,}", *(money(amount, scale) for amount in dollars)]
        row += [f"{round(100 * each.saving)}%", each.risk.share, f"{each.signs.total():,}"]
        cells.append([*row, _logged_cost(each, scale)] if has_logged_costs else row)
    return Table(cells, detail)


def _has_logged_costs(summary: Summary) -> bool:
    """Whether there is usage from the agents' logs. What a provider reports to us is one of the two bills."""
    return summary.kind == "replay" and summary.totals.reported_calls > 0


def _logged_cost(totals: Totals, scale: float) -> str:
    """Return the cost by the logs, and say so if it covers only some of the row's steps."""
    if totals.reported_dollars is None:
        return "-"
    if totals.reported_calls < totals.steps:
        return f"{money(totals.reported_dollars, scale)} in {counted(totals.reported_calls, 'call')}"
    return money(totals.reported_dollars, scale)


def headline(summary: Summary) -> str:
    """Return the saving, the risk and the signs of harm in sentences."""
    totals = summary.totals
    scale, would = totals.everything.dollars, "would have " if summary.is_hypothetical else ""
    amount = money(abs(totals.saved_dollars), scale)
    change = f"saved {amount} of" if totals.saved_dollars >= 0 else f"cost {amount} more than"
    signs = "Signs of harm, though the agent saw everything" if summary.is_hypothetical else "Signs of harm"
    return (
        f"Clearhead {would}{change} the {money(scale)} that sending everything costs, in "
        f"{counted(len(summary.conversations), 'conversation')}. The bill is {totals.change_in_words()}.\n"
        f"{totals.risk.in_words()}\n{signs}: {totals.signs_in_words()}."
    )


def breakdown(summary: Summary, detail: str = "") -> Iterator[Table]:
    """Yield a table for each group, and one of the conversations that are most worth a look."""
    for group in GROUPS:
        if list(rows := summary.by(group)) != ["none"]:
            yield table(group.title(), _shortened(rows, group), summary, detail and f"By {group}, {detail}")

    def trouble(totals: Totals) -> int:
        missed = totals.risk.steps - totals.risk.steps_in_view
        return missed if summary.is_hypothetical else missed + totals.signs.total()

    named = {each.name: each.totals for each in summary.conversations}
    if risky := sorted((name for name in named if trouble(named[name])), key=lambda name: -trouble(named[name])):
        rows = {f"{number}. {_short(name)}": named[name] for number, name in enumerate(risky[:_MOST_RISKY], 1)}
        yield table("Most at risk", rows, summary, detail and f"Most at risk, {detail}")


def notes(summary: Summary) -> Iterator[str]:
    """Yield the caveats of the totals, and then those of single conversations."""
    totals = summary.totals
    yield MEANINGS[summary.kind]
    yield "Both bills are at list prices, with the replies and lost cache hits. Each figure is rounded by itself."
    calls = counted(totals.reported_calls, "call")
    if _has_logged_costs(summary):
        yield (
            f'"Really cost" is what the agents used without Clearhead, by their logs of {calls}. It includes what'
            ' "Everything" cannot count, such as a prompt that a log lacks, or a cache miss.'
        )
    elif totals.reported_calls:
        yield (
            f"The provider's own usage is billed for {calls}. The other bill is our estimate, corrected by how the"
            " provider counted and cached those. Only a holdout measures both."
        )
        if totals.reported_calls < totals.steps:
            yield "Some steps came without usage. Both of their bills are by our own count, and may be far off."
    if totals.brief_dollars:
        briefs = money(totals.brief_dollars, totals.everything.dollars)
        yield f"Clearhead's bill includes {briefs} for briefs and summaries."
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
    if len(skipped) > _MOST_LISTED:
        lines.append(f"{len(skipped) - _MOST_LISTED:,} more, which --json lists.")
    return Section("skipped", "Skipped, and in no total", [each._asdict() for each in skipped], [], lines)


def _short(name: str) -> str:
    return name if len(name) <= _LONGEST_NAME else "..." + name[3 - _LONGEST_NAME :]


def _shortened(rows: dict[str, Totals], group: str) -> dict[str, Totals]:
    """Keep the latest days or the dearest rows, and add up the others, so that the table still has the total."""
    names = list(rows)[::-1] if group == "day" else sorted(rows, key=lambda name: -rows[name].everything.dollars)
    kept = {name: rows[name] for name in names[:_MOST_ROWS]}
    rest = names[_MOST_ROWS:]
    return kept | ({f"{len(rest):,} more": Totals.of(rows[name] for name in rest)} if rest else {})
