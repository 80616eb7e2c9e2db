"""The I/O that the relay yields instead of doing it, and the sync and async drivers that have it done."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Awaitable, Callable, Generator
from dataclasses import dataclass
from typing import Any, TypeVar

from clearhead.errors import ClearheadError

LARGE_BYTES = 16_000
"""Work on this much text takes about ten milliseconds. From here on, the proxy has it wait its turn."""
MOST_REPLY_BYTES = 256 * 2**20

T = TypeVar("T")


@dataclass(frozen=True)
class Head:
    """The start of a response. Yielded, it goes to the client, and so do all bytes yielded after it."""

    status: int
    headers: list[tuple[str, str]]
    length: int | None = None
    """Set where the whole body follows in one piece."""

    def get(self, name: str) -> str:
        return next((value for key, value in self.headers if key.lower() == name), "")


@dataclass(frozen=True)
class Send:
    """Drop any open upstream response and send this request. The answer is a `Head`."""

    body: bytes
    headers: dict[str, str]
    page: str = ""
    """A path on the same server, to `GET` instead."""
    seconds: float | None = None
    """How long the upstream may be silent, if not as long as for the client's own request."""


@dataclass(frozen=True)
class Read:
    """Read on in the upstream response. The answer is its next decoded bytes, and empty at its end."""


@dataclass(frozen=True)
class Work:
    """Call something that may take long, and so must not run on an event loop. The answer is its result."""

    function: Callable[[], Any]
    size: int = 0
    """About how many bytes of text it works on, if that may be many."""


@dataclass(frozen=True)
class Pause:
    """Wait before the next attempt."""

    seconds: float
    cause: Exception


@dataclass(frozen=True)
class Spawn:
    """Start other steps, which have nothing for the client, with a connection of their own. Nobody waits for them."""

    steps: Steps[None]


Effect = Send | Read | Work | Pause | Spawn
Steps = Generator[Effect | Head | bytes, Any, T]


def check_size(size: int) -> None:
    """Raise `ClearheadError` if so many bytes are too many for one reply."""
    if size > MOST_REPLY_BYTES:
        raise ClearheadError(f"the upstream's reply is past the limit of {MOST_REPLY_BYTES:,} bytes")


def read_rest() -> Steps[bytes]:
    """Return all that is left of the upstream's response."""
    body = bytearray()
    while chunk := (yield Read()):
        body += chunk
        check_size(len(body))
    return bytes(body)


def pass_rest() -> Steps[None]:
    """Give the client all that is left of the upstream's response, as it comes."""
    while chunk := (yield Read()):
        yield chunk


def drive(steps: Steps[T], perform: Callable[[Effect], Any]) -> Generator[Head | bytes, None, T]:
    """Run the steps, and yield what they have for the client."""
    resume, answer = steps.send, None
    try:
        while True:
            try:
                step = resume(answer)
            except StopIteration as end:
                return end.value  # type: ignore[no-any-return]
            resume, answer = steps.send, None
            if isinstance(step, Head | bytes):
                yield step
                continue
            try:
                answer = perform(step)
            except Exception as error:
                resume, answer = steps.throw, error
    finally:
        steps.close()


def complete(steps: Steps[T], perform: Callable[[Effect], Any]) -> T:
    """Run steps that have nothing for a client, and return their result."""
    try:
        next(drive(steps, perform))
    except StopIteration as end:
        return end.value  # type: ignore[no-any-return]
    raise AssertionError("there is no client to yield to")


async def drive_async(
    steps: Steps[object], perform: Callable[[Effect], Awaitable[Any]]
) -> AsyncGenerator[Head | bytes, None]:
    """Do as `drive` does, with a `perform` that is awaited."""
    resume, answer = steps.send, None
    try:
        while True:
            try:
                step = resume(answer)
            except StopIteration:
                return
            resume, answer = steps.send, None
            if isinstance(step, Head | bytes):
                yield step
                continue
            try:
                answer = await perform(step)
            except Exception as error:
                resume, answer = steps.throw, error
    finally:
        steps.close()
