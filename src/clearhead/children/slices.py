"""A child's slice of what is left of its parent's limits."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from clearhead.guard import Spent
from clearhead.settings import Limits

_MOST_OF_THE_FREE = 0.5
# A limit must be above zero. With these, the child's first step is a stop.
_LEAST = {"steps": 1, "tokens": 1, "dollars": 1e-9, "seconds": 1e-9}


def sliced(limits: Limits, used: Spent, promised: Sequence[tuple[float, float]], share: float) -> dict[str, Any]:
    """`promised` holds the tokens and dollars that each child may still use. A child takes no steps from its parent."""
    held = {"tokens": sum(each[0] for each in promised), "dollars": sum(each[1] for each in promised)}
    table: dict[str, Any] = {"stop": limits.stop}
    for key, least in _LEAST.items():
        if (limit := getattr(limits, key)) is not None:
            left = limit - (getattr(used, key) or 0)
            amount = min(left * share, (left - held.get(key, 0)) * max(share, _MOST_OF_THE_FREE))
            table[key] = type(least)(max(amount, least))
    return table
