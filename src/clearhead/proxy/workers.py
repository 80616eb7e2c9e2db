"""Run blocking work on threads, so that large jobs cannot crowd out small ones.

Python runs one thread at a time, and a small job needs its turn hundreds of times. Beside twenty busy threads it would
wait for seconds, so large jobs queue instead. Running more of them at once would not finish them any sooner.
"""

from __future__ import annotations

import asyncio
import heapq
import itertools
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from clearhead.relay.effects import LARGE_BYTES

_THREADS = 16
# Two, so that one very large result does not hold up every other conversation's compaction.
_LARGE_AT_ONCE = 2
# A job lets a smaller one go first that came up to a second later for each so many bytes of difference.
_BYTES_A_SECOND = 20_000
_MOST_SECONDS_YIELDED = 30
# Jobs that use less of a core than this are waiting, for a summariser, a source or the store, and leave room for more.
_IDLE_SHARE, _SAMPLE_SECONDS = 0.02, 0.05


class Workers:
    """Threads for small jobs, and a queue for large ones. Make and use it on the event loop."""

    def __init__(self) -> None:
        self._small, self._large = (ThreadPoolExecutor(_THREADS, f"clearhead-{each}") for each in ("small", "large"))
        self._queue: list[tuple[float, int, asyncio.Future[None]]] = []
        self._running, self._order = 0, itertools.count()
        self._small_seconds = 0.0
        self._watcher: asyncio.Task[None] | None = None

    async def run(self, function: Callable[[], Any], size: int) -> Any:
        """Return the function's result. `size` is about how many bytes of text it works on."""
        loop = asyncio.get_running_loop()
        if size < LARGE_BYTES:
            return await loop.run_in_executor(self._small, self._timed, function)
        turn = loop.create_future()
        due = time.monotonic() + min(size / _BYTES_A_SECOND, _MOST_SECONDS_YIELDED)
        heapq.heappush(self._queue, (due, next(self._order), turn))
        self._admit(_LARGE_AT_ONCE)
        if self._queue and (self._watcher is None or self._watcher.done()):
            self._watcher = asyncio.create_task(self._watch())
        try:
            await turn
        except asyncio.CancelledError:
            if not turn.cancelled():
                self._release()
            raise
        job = loop.run_in_executor(self._large, function)
        job.add_done_callback(self._finished)
        return await asyncio.shield(job)  # after a hang-up the thread still runs, and keeps its place

    def close(self) -> None:
        for each in (self._small, self._large):
            each.shutdown()

    def _timed(self, function: Callable[[], Any]) -> Any:
        started = time.thread_time()
        try:
            return function()
        finally:
            self._small_seconds += time.thread_time() - started

    def _finished(self, job: asyncio.Future[Any]) -> None:
        if not job.cancelled():
            job.exception()  # or asyncio would log one that nobody is left to take
        self._release()

    def _release(self) -> None:
        self._running -= 1
        self._admit(_LARGE_AT_ONCE)

    def _admit(self, most: int) -> None:
        while self._queue and self._running < most:
            if not (turn := heapq.heappop(self._queue)[-1]).cancelled():
                self._running += 1
                turn.set_result(None)

    async def _watch(self) -> None:
        while self._queue:
            before = self._large_seconds()
            await asyncio.sleep(_SAMPLE_SECONDS)
            if self._large_seconds() - before < _IDLE_SHARE * _SAMPLE_SECONDS:
                self._admit(min(self._running + 1, _THREADS))

    def _large_seconds(self) -> float:
        """Return the CPU time of the process, less that of the event loop and of the small jobs."""
        return time.process_time() - time.thread_time() - self._small_seconds
