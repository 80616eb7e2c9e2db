"""Call the user's function without letting it hold up a step for ever."""

from __future__ import annotations

import contextvars
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future, wait
from typing import TypeVar

_T = TypeVar("_T")
_WAKE_SECONDS = 0.2


def started(function: Callable[[], _T]) -> Future[_T]:
    """Run a function in a thread of its own, which does not keep the process alive."""
    future: Future[_T] = Future()

    def run() -> None:
        try:
            future.set_result(function())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=contextvars.copy_context().run, args=[run], daemon=True).start()
    return future


def outcome(future: Future[_T]) -> _T:
    """Wait for a result, waking often, since Python acts on Ctrl-C only when the main thread wakes."""
    while not future.done():
        wait([future], _WAKE_SECONDS)
    return future.result()


def within(seconds: float, function: Callable[[], _T]) -> _T:
    """Return a function's result within a time limit. One that is late is abandoned."""
    future = started(function)
    if not wait([future], seconds).done:
        raise TimeoutError(f"no answer in {seconds:g} seconds")
    return future.result()


def finished(returned: _T | Awaitable[_T]) -> _T:
    """Return a function's result, run to its end if it is a coroutine. The thread must have no event loop."""
    if not isinstance(returned, Awaitable):
        return returned
    import asyncio

    async def awaited(pending: Awaitable[_T]) -> _T:
        return await pending

    return asyncio.run(awaited(returned))
