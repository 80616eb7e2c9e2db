"""Keep the usage of requests that were only observed. It is not their packets', so it stays out of the steps."""

from __future__ import annotations

from collections.abc import Sequence

import msgspec

from clearhead.journal.events import Spend, Step
from clearhead.journal.store import Store


def write(store: Store, step: Step, spend: Spend, now: float) -> None:
    """Set aside what a step's original request used, unless the step has been forgotten."""
    store.set_aside(step.conversation, _anchor(step.key), msgspec.to_builtins(spend), now, requires=step.key)


def read(store: Store, conversation: str, keys: Sequence[str]) -> list[tuple[str, Spend]]:
    """Return what the original requests of these steps used, oldest first, each with its step's key."""
    by_anchor = {_anchor(key): key for key in keys}
    found = store.asides(conversation, list(by_anchor))
    return [(by_anchor[anchor], msgspec.convert(record, Spend)) for anchor, record in found]


def _anchor(key: str) -> str:
    return f"original of {key}"
