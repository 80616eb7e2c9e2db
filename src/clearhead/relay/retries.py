"""When a failed request is sent again: the relay's and the agent's rule."""

from __future__ import annotations

import random
from collections.abc import Callable

_PASSING_STATUSES = (408, 409, 429)
_FIRST_PAUSE = 0.5


def pause(status: int, header: Callable[[str], str | None], retries: int, longest: float) -> float | None:
    """Seconds to wait before another try. None if that would not help, or the server asks for too long."""
    if (status < 500 and status not in _PASSING_STATUSES) or header("x-should-retry") == "false":
        return None
    asked = header("retry-after") or ""
    if asked.isascii() and asked.replace(".", "", 1).isdigit():
        return float(asked) if float(asked) <= longest else None
    return float(min(_FIRST_PAUSE * 2**retries, longest) * random.uniform(0.75, 1))
