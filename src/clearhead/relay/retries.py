"""Send a request again when that may help: smaller after an overflow, or after a pause. The relay and the agent do."""

from __future__ import annotations

import random
from collections.abc import Callable
from typing import NamedTuple, TypeVar

from clearhead.relay.effects import Pause, Steps, Work
from clearhead.wire.overflow import Overflow

_PASSING_STATUSES = (408, 409, 429)
_FIRST_PAUSE = 0.5
# A refusal of a body's size seldom names the limit, and each smaller packet has about half of the bytes.
_MOST_FOR_BYTES = 4
_T = TypeVar("_T")


class Failure(Exception):
    """An attempt got no reply."""

    overflow: Overflow | None = None
    """Set if the error says that the prompt was too long."""

    def pause(self, retries: int) -> float | None:
        """Return the seconds to wait before sending the same request again. None if that would not help."""
        return None


class RetryLimits(NamedTuple):
    overflows: int
    """How often the packet may be made smaller."""
    retries: int
    """How often it may be sent again after a pause."""
    counts_overflows: bool = False
    """Whether an overflow also uses up one of the retries."""


class Resends(NamedTuple):
    total: int
    overflows: int


def send_with_retries(
    send: Callable[[], Steps[_T]],
    shrink: Callable[[Overflow], Work],
    limits: RetryLimits,
    repair: Callable[[Failure], bool] = lambda _: False,
) -> Steps[tuple[_T, Resends]]:
    """Run `send` until it succeeds, and return its result. Raise its last `Failure` once nothing more can be tried.

    `shrink` gives the work of making a smaller packet, and `repair` may change the request in another way. The result
    of each says whether there is something new to send.
    """
    total = overflows = 0
    while True:
        try:
            return (yield from send()), Resends(total, overflows)
        except Failure as failure:
            most = _MOST_FOR_BYTES if failure.overflow and failure.overflow.is_of_bytes else limits.overflows
            if failure.overflow and overflows < most and (yield shrink(failure.overflow)):
                overflows += 1
            elif not repair(failure):
                retries = total if limits.counts_overflows else total - overflows
                if retries >= limits.retries or (seconds := failure.pause(retries)) is None:
                    raise
                yield Pause(seconds, failure)
            total += 1


def pause(status: int, header: Callable[[str], str | None], retries: int, longest: float) -> float | None:
    """Return the seconds to wait after an HTTP error. None if that would not help, or the server asks for too long."""
    if (status < 500 and status not in _PASSING_STATUSES) or header("x-should-retry") == "false":
        return None
    for name, per_second in (("retry-after-ms", 1000), ("retry-after", 1)):
        if (asked := header(name) or "").isascii() and asked.replace(".", "", 1).isdigit():
            return seconds if (seconds := float(asked) / per_second) <= longest else None
    return float(min(_FIRST_PAUSE * 2**retries, longest) * random.uniform(0.75, 1))
