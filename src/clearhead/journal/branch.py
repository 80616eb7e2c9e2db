"""The state that one line of steps adds up to."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from clearhead.journal.claims import Claim, Update
from clearhead.journal.events import (
    Arrival,
    Brief,
    Checkpoint,
    Edit,
    Envelope,
    Event,
    Label,
    Note,
    Passage,
    Restore,
    Sent,
    Spend,
    Step,
    Toolset,
)

_E = TypeVar("_E")
# A brief that has not come by two later ones never will: its process was killed.
_MOST_AWAITED = 2
# The lists and tables that `apply` changes in place, for the events that change more than the log.
_CHANGED_BY = {
    Arrival: ("arrivals",),
    Edit: ("log", "edits"),
    Restore: ("log", "edits"),
    Label: ("log", "labels"),
    Note: ("log", "notes"),
    Passage: ("log", "passages"),
    Spend: ("log", "margins"),
    Update: ("log", "claims"),
}


@dataclass
class Branch:
    steps: list[Step] = field(default_factory=list)
    envelope: Envelope | None = None
    arrivals: list[Arrival] = field(default_factory=list)
    last_ref: int = 0
    edits: dict[int, dict[int, Edit]] = field(default_factory=dict)
    """By ref, then by part."""
    labels: dict[tuple[int, int], Label] = field(default_factory=dict)
    notes: dict[int, tuple[Note, ...]] = field(default_factory=dict)
    """Those that are still sent, by ref."""
    passages: dict[str, Passage] = field(default_factory=dict)
    claims: dict[str, Claim] = field(default_factory=dict)
    untold: tuple[str, ...] = ()
    """The ids of the claims that have changed without the model's knowing."""
    held_back: frozenset[str] = frozenset()
    margins: dict[str, float] = field(default_factory=dict)
    """By model, as learned from reported usage."""
    checkpoint: Checkpoint | None = None
    asked: str = ""
    """The key of the step that has asked for a brief since the last checkpoint, if one has."""
    brief: Brief | None = None
    """The one that it asked for, once that has come."""
    awaited: tuple[str, ...] = ()
    """The keys of the steps whose briefs have yet to come. A late one is of no use, but has its cost."""
    sent: Sent | None = None
    log: list[Event] = field(default_factory=list)

    @property
    def tip(self) -> Step | None:
        return self.steps[-1] if self.steps else None

    @property
    def start(self) -> int:
        """The place of the first message that is not folded."""
        return self.checkpoint.start if self.checkpoint else 0

    def of(self, kind: type[_E]) -> list[_E]:
        """Every event of one kind but the arrivals, oldest first."""
        return [event for event in self.log if isinstance(event, kind)]

    def briefs(self) -> dict[str, Brief]:
        """Those that were written, by ref."""
        return {f"b{number}": each for number, each in enumerate((each for each in self.of(Brief) if each.text), 1)}

    def plus(self, events: Sequence[Event]) -> Branch:
        """Return a branch that has also taken these events. It shares with this one all that they leave alone."""
        branch = Branch(*vars(self).values())
        for name in {name for event in events for name in _CHANGED_BY.get(type(event), ("log",))}:
            setattr(branch, name, getattr(self, name).copy())
        for event in events:
            branch.apply(event)
        return branch

    def apply(self, event: Event) -> None:
        """Take an event in place. Only for a branch that shares nothing, such as one from `extended`."""
        match event:
            case Arrival():
                self.arrivals.append(event)
                self.last_ref = max(self.last_ref, event.ref)
                return
            case Envelope():
                self.envelope = event
            case Edit():
                self.edits[event.ref] = {**self.edits.get(event.ref, {}), event.part: event}
            case Restore():
                self.edits[event.ref] = {part: e for part, e in self.edits[event.ref].items() if part != event.part}
            case Label():
                self.labels[event.ref, event.part] = event
            case Note():
                self.notes[event.ref] = (*self.notes.get(event.ref, ()), event)
                self.untold = () if event.kind == "state" else self.untold
            case Passage():
                self.passages[event.ref] = event
            case Toolset():
                self.held_back = frozenset(event.held_back)
            case Spend() if event.margin:
                self.margins[event.model] = event.margin
            case Update():
                changed = {revision.claim.id: revision.claim for revision in event.revisions}
                self.claims |= changed
                self.untold += () if event.writer in ("model", "brief") else tuple(changed)
            case Checkpoint():
                self.checkpoint, self.notes, self.untold = event, {}, ()
                self.asked, self.brief = "", None
            case Brief():
                self.asked = self.asked if event.step in self.awaited else event.step
                self.awaited = tuple(key for key in self.awaited if key != event.step)
                self.brief = event if event.text and event.step == self.asked else self.brief
            case Sent():
                self.sent = event
                if event.asks:
                    self.asked, self.awaited = event.asks, (*self.awaited[-_MOST_AWAITED:], event.asks)
        self.log.append(event)

    def extended(self, steps: Iterable[tuple[Step, list[Event]]] = ()) -> Branch:
        """A copy that has also taken these steps."""
        held: list[Any] = [each.copy() if isinstance(each, (list, dict)) else each for each in vars(self).values()]
        branch = Branch(*held)
        for step, events in steps:
            branch.steps.append(step)
            for event in events:
                branch.apply(event)
        return branch
