"""The report on logs: what Clearhead would have saved and risked, at each of several budgets."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from clearhead import settings, transcripts
from clearhead.errors import BudgetError
from clearhead.journal.sqlite_database import IN_MEMORY
from clearhead.prompts import counted
from clearhead.replay.run import replay
from clearhead.report import tables, workers
from clearhead.report.sections import Section, Table
from clearhead.report.summary import Audited, Summary
from clearhead.settings import WORKING_ALLOWANCE
from clearhead.transcripts.logs import Log, Skipped

Budget = int | None
"""None is the budget of the user's settings, or else the default."""

BUDGETS: tuple[Budget, ...] = (16_000, 32_000, None)


class Options(NamedTuple):
    """How to replay the logs."""

    budgets: Sequence[Budget] = BUDGETS
    since: float = 0
    model: str | None = None
    user_results: bool | None = None


class _TooSmall(NamedTuple):
    """The budget cannot hold what a log's requests must have, such as their system prompt."""

    reason: str


def sections(
    logs: Sequence[Log], skipped: list[Skipped], options: Options, processes: int, progress: workers.Progress
) -> list[Section]:
    """Replay the logs, and return their section, if any could be read, and one that names the rest."""
    # The largest first, so that no core is left alone with one at the end.
    jobs = [(log, budget) for log in sorted(logs, key=lambda log: -log.size) for budget in options.budgets]
    work = functools.partial(_replayed, options, _without_model_calls() | {"user_results": options.user_results})
    results, done, size = defaultdict[Log, dict[Budget, Any]](dict), 0, sum(log.size + 1 for log, _ in jobs)
    for (log, budget), result in workers.results(work, jobs, processes):
        results[log][budget] = result
        progress((done := done + log.size + 1) / size)

    audited, unfit = defaultdict[Budget, list[Audited]](list), defaultdict[Budget, list[str]](list)
    skipped = skipped.copy()
    for log in logs:
        its = [results[log][budget] for budget in options.budgets]
        read, faults = [each for each in its if isinstance(each, Audited)], [e for e in its if isinstance(e, Skipped)]
        if faults or not read:
            skipped.append(Skipped(log.name, (faults or its)[-1].reason))
            continue
        for budget, result in zip(options.budgets, its, strict=True):
            audited[budget].append(result if isinstance(result, Audited) else read[-1].unchanged())
            if isinstance(result, _TooSmall):
                unfit[budget].append(log.name)
    summaries = {budget: Summary.of("replay", audited[budget]) for budget in options.budgets}
    found = [_section(summaries, unfit)] if summaries[options.budgets[-1]].conversations else []
    return [*found, tables.skipped_section(skipped)] if skipped else found


def _without_model_calls() -> dict[str, Any]:
    """Return the settings that keep a report from paying a separate summariser for each compaction in each log."""
    chosen = settings.load()
    is_separate = chosen.summariser.url
    return {"summariser": "same" if is_separate else None, "policy": "belief" if chosen.policy == "summary" else None}


def _replayed(options: Options, chosen: Mapping[str, Any], job: tuple[Log, Budget]) -> Audited | Skipped | _TooSmall:
    log, budget = job
    try:
        transcript = transcripts.read(log.path, log.session)
        outcome = replay(transcript, "log", options.model, {**chosen, "budget": budget, "store": IN_MEMORY})
        audited = Audited.of(log.name, outcome.audit, options.since)
    except BudgetError as error:
        return _TooSmall(str(error))
    except Exception as error:
        return Skipped(log.name, workers.fault_in(error))
    if transcript.warnings:
        audited.notes.append("A part of the log could not be read. `clearhead replay` says which.")
    return audited


def _section(summaries: Mapping[Budget, Summary], unfit: Mapping[Budget, list[str]]) -> Section:
    *others, (main, summary) = summaries.items()
    blocks: list[str | Table] = [
        f"At {_in_words(main)}, {tables.headline(summary)}",
        tables.table("Budget", {_label(budget): each.totals for budget, each in summaries.items()}, summary),
    ]
    if others:
        blocks.append(f"The tables below are for {_in_words(main)}.")
    blocks += tables.breakdown(summary)
    for budget, each in others:
        blocks += tables.breakdown(each, f"at {_in_words(budget)}")
    notes = [*tables.notes(summary), *_too_small(unfit)]
    if _label(main) == "default":
        notes.append(f"The default budget is {WORKING_ALLOWANCE:,} tokens beside the system prompt and the tools.")
    budgets = [
        {"budget": budget, "too_small_for": unfit[budget], **each.as_json()} for budget, each in summaries.items()
    ]
    return Section("logs", "Replayed logs", {"budgets": budgets, "notes": notes}, blocks, notes)


def _too_small(unfit: Mapping[Budget, list[str]]) -> Iterator[str]:
    for budget, names in unfit.items():
        if names:
            yield (
                f"{_in_words(budget).capitalize()} is too small for {counted(len(names), 'conversation')}, such as "
                f"{names[0]}. Those count there as sent unchanged."
            )


def _label(budget: Budget) -> str:
    budget = budget or settings.load().budget
    return f"{budget:,}" if budget else "default"


def _in_words(budget: Budget) -> str:
    return "the default budget" if _label(budget) == "default" else f"a budget of {_label(budget)} tokens"
