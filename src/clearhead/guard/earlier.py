"""Find the step that a run's totals go on from, on whichever fork it is."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from msgspec.structs import replace

from clearhead.journal import asides
from clearhead.journal.branch import Branch
from clearhead.journal.events import Event, Spend, Step
from clearhead.journal.journal import Journal, Start
from clearhead.journal.store import Store


class Earlier(NamedTuple):
    branch: Branch
    """It ends in the conversation's newest step."""
    spends: list[Spend]
    """All that has been reported since that step."""

    def plus(self, events: Iterable[Event]) -> Earlier:
        """With what the step being decided has itself spent, as on a summariser."""
        return Earlier(self.branch, [*self.spends, *(event for event in events if isinstance(event, Spend))])


def before(journal: Journal, start: Start, owns_steps: bool) -> Earlier | None:
    """Return what a new step's totals go on from, or None if they follow its own branch."""
    if start.counted:
        spends = [each for aside in start.waiting for each in aside.events if isinstance(each, Spend)]
        return Earlier(start.counted, spends)
    return newest(journal, start.conversation, start.branch, start.abandoned_branch) if owns_steps else None


def newest(journal: Journal, name: str, *at_hand: Branch | None) -> Earlier | None:
    """Only for a conversation whose steps no other can share."""
    if (step := journal.store.newest(name)) is None:
        return None
    branch = next((each for each in at_hand if each and each.tip == step), None) or journal.branch(step)
    waiting = asides.read(journal.store, name, [step, _late(step)])
    return Earlier(branch, [event for aside in waiting for event in aside.events if isinstance(event, Spend)])


def forward(store: Store, tip: Step, spend: Spend, now: float) -> None:
    """Usage that is reported for an older step must also be found beside the newest."""
    if (step := store.newest(tip.conversation)) and step.key != tip.key:
        asides.write(store, tip.conversation, _late(step), asides.PendingEvents((replace(spend, step=0),)), now)


def _late(step: Step) -> Step:
    """An anchor that only the totals read, so that no branch takes the usage in twice."""
    return replace(step, key=f"{step.key}, late")
