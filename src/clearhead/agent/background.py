"""One event loop for a run's connections and coroutines, so that the loop itself can be plain, blocking code."""

from __future__ import annotations

import asyncio
import threading
from collections.abc import Awaitable
from typing import TypeVar

from clearhead.waiting import outcome

_T = TypeVar("_T")


class Abandoned(BaseException):
    """The run is over, and a subagent's thread that is still at work must end."""


class BackgroundLoop:
    """An event loop on a thread of its own, which runs coroutines for blocking code."""

    def __init__(self) -> None:
        self.is_over = threading.Event()
        self._loop = asyncio.new_event_loop()
        self._closing = asyncio.Event()
        self._lock = threading.Lock()
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    def wait(self, pending: Awaitable[_T]) -> _T:
        """Run an awaitable on the loop, and return its result."""

        async def finished() -> _T:
            return await pending

        with self._lock:
            if not self._thread.is_alive():
                raise Abandoned
            future = asyncio.run_coroutine_threadsafe(finished(), self._loop)
        try:
            return outcome(future)
        finally:
            future.cancel()

    def pause(self, seconds: float = 0) -> None:
        """Sleep for a while. Raises `Abandoned` if the run is over."""
        if self.is_over.wait(seconds):
            raise Abandoned

    def close(self) -> None:
        with self._lock:
            self._loop.call_soon_threadsafe(self._closing.set)
            self._thread.join()

    def _serve(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(self._closing.wait())
