"""The report on a store: what was saved, with each kind of conversation apart."""

from __future__ import annotations

import contextlib
import functools
from collections import defaultdict
from collections.abc import Sequence

from clearhead.audit.auditor import audit
from clearhead.audit.origin import Kind
from clearhead.journal.journal import open_store
from clearhead.journal.store import Store
from clearhead.report import tables, workers
from clearhead.report.sections import Section, Table
from clearhead.report.summary import Audited, Summary, tenant_in
from clearhead.transcripts.logs import Skipped

_TITLES: dict[Kind, str] = {
    "live": "Live conversations",
    "observed": "Observed conversations, which were sent unchanged",
    "replay": "Replays in the store",
    "bench": "Runs of the bench",
}
# About a second's work: enough to be worth opening the store, or starting a process.
_STEPS_A_JOB = 1_000


def sections(store: Store, location: str, since: float, processes: int, progress: workers.Progress) -> list[Section]:
    """Return a section for each kind of conversation that has steps from a time on. The last names any damaged ones."""
    jobs, steps = list[list[str]](), _STEPS_A_JOB
    for newest in (each for each in store.conversations() if each.time >= since):
        if steps >= _STEPS_A_JOB:
            jobs.append([])
            steps = 0
        jobs[-1].append(newest.conversation)
        steps += newest.number
    kinds, skipped = defaultdict[Kind, list[Audited]](list), list[Skipped]()
    work = functools.partial(_audited, location, since)
    for done, (_, results) in enumerate(workers.results(work, jobs, processes), 1):
        for each in results:
            if isinstance(each, Skipped):
                skipped.append(each)
            else:
                kinds[each[0]].append(each[1])
        progress(done / len(jobs))
    found = [_section(Summary.of(kind, kinds[kind])) for kind in _TITLES if kinds[kind]]
    return [*found, tables.skipped_section(skipped)] if skipped else found


def _audited(location: str, since: float, names: Sequence[str]) -> list[tuple[Kind, Audited] | Skipped]:
    results: list[tuple[Kind, Audited] | Skipped] = []
    with contextlib.closing(open_store(location)) as store:
        for name in names:
            try:
                auditor = audit(store, name)
                results.append((auditor.origin.kind, Audited.of(name, auditor, since, tenant_in(name))))
            except Exception as error:
                results.append(Skipped(name, workers.fault_in(error)))
    return results


def _section(summary: Summary) -> Section:
    total, notes = tables.table("", {"Total": summary.totals}, summary), list(tables.notes(summary))
    blocks: list[str | Table] = [tables.headline(summary), total, *tables.breakdown(summary)]
    return Section(summary.kind, _TITLES[summary.kind], summary.as_json() | {"notes": notes}, blocks, notes)
