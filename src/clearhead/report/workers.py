"""Run a report's jobs on all the processor's cores."""

from __future__ import annotations

import multiprocessing
import os
import signal
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from typing import TypeVar

from clearhead.errors import ClearheadError

_J = TypeVar("_J")
_R = TypeVar("_R")

# Each process holds a whole conversation and the token vocabulary, so more would take much memory for little gain.
_MOST_PROCESSES = 8

Progress = Callable[[float], None]
"""Is told the share of the work that is done."""


def cores() -> int:
    """Return how many processes to use, unless the user says."""
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(usable or 1, _MOST_PROCESSES)


def results(work: Callable[[_J], _R], jobs: Sequence[_J], processes: int) -> Iterator[tuple[_J, _R]]:
    """Yield each job with its result, as they end. The jobs are begun in their order."""
    if min(processes, len(jobs)) <= 1:
        yield from ((job, work(job)) for job in jobs)
        return
    # Not by forking, since the progress bar has a thread.
    context = multiprocessing.get_context("spawn")
    pool = ProcessPoolExecutor(min(processes, len(jobs)), context, _start_worker)
    try:
        futures = {pool.submit(work, job): job for job in jobs}
        yield from ((futures.pop(each), each.result()) for each in as_completed(futures))
    except BrokenProcessPool:
        raise ClearheadError("a worker was killed, perhaps for lack of memory: try --jobs 1") from None
    finally:
        pool.shutdown(cancel_futures=True)


def _start_worker() -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # so that Ctrl-C ends it at once, and without a traceback


def fault_in(error: Exception) -> str:
    """Return why a job failed. One conversation that trips us up must not cost the user the whole report."""
    return str(error) if isinstance(error, ClearheadError) else f"Clearhead failed with {error!r}"
