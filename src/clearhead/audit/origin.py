"""Where a conversation came from: live traffic, `--observe`, a replay or the bench. It is set aside in the store."""

from __future__ import annotations

from typing import Any, Literal

import msgspec

from clearhead.journal.asides import anchor
from clearhead.journal.journal import CHILD, OBSERVED
from clearhead.journal.names import tenant_of
from clearhead.journal.store import UNOWNED, Store
from clearhead.prices import LoggedCall

Kind = Literal["live", "observed", "replay", "bench"]

_UNAWARE = (
    "The agent saw its whole history, so it made no recalls, and its re-reads and failed edits are not Clearhead's"
    " doing. Risk shows what would have been in view, not whether the task would have been solved."
)
_AWARE = (
    "The model saw only the packets, so it could seldom quote what they lacked. The signs of harm say more than the"
    " risk does."
)
MEANINGS: dict[Kind, str] = {"live": _AWARE, "observed": _UNAWARE, "replay": _UNAWARE, "bench": _AWARE}
"""What the risk and the signs of harm can show, for each kind of conversation."""

_ANCHOR = "origin"
_UNMARKED = "Version 0.1 did not mark its replays. This is taken for one, since it has no tenant and no reported usage."


class Origin(msgspec.Struct, frozen=True):
    """What the steps themselves do not say about a conversation."""

    kind: Kind = "live"
    agent: str = ""
    """Whose log it is, such as "Claude Code"."""
    file: str = ""
    price_as: str = ""
    """The model whose prices apply to every call, if not its own."""
    notes: tuple[str, ...] = ()
    """What the log does not hold, and the figures therefore lack."""
    replies: dict[str, list[dict[str, Any]]] = {}
    """By a step's key, the model's reply where no later step holds it."""
    logged: tuple[LoggedCall, ...] = ()
    """The agent's own calls, as far as its log gives their usage."""

    @property
    def is_hypothetical(self) -> bool:
        """Whether the model saw the whole history, and the packets were never sent."""
        return self.kind in ("replay", "observed")


def write(store: Store, name: str, origin: Origin, now: float) -> None:
    """Set a conversation's origin. It holds for its subagents too, and replaces an earlier one."""
    store.set_aside(name, _ANCHOR, msgspec.to_builtins(origin), now)


def read(store: Store, name: str) -> Origin:
    """Return a conversation's origin."""
    if found := store.asides(name.partition(CHILD)[0], [_ANCHOR]):
        return msgspec.convert(found[-1][1], Origin)
    if tenant := tenant_of(name):
        return Origin("observed" if tenant.endswith(f"{OBSERVED}:") else "live")
    is_old = store.asides(name, [UNOWNED])
    if is_old and not store.asides(name, list(map(anchor, store.steps(name)))):
        return Origin("replay", notes=(_UNMARKED,))
    return Origin()
