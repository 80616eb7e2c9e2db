"""A store that lasts as long as its process."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from clearhead.journal.events import Event, Step


class MemoryStore:
    def __init__(self) -> None:
        self._steps: dict[str, tuple[Step, list[Event]]] = {}
        self._by_head: defaultdict[tuple[str, str], list[Step]] = defaultdict(list)
        self._newest_child: dict[tuple[str, str], Step] = {}
        self._newest: dict[str, Step] = {}
        self._blobs: defaultdict[str, dict[str, Any]] = defaultdict(dict)

    def append(self, step: Step, events: Sequence[Event], blobs: Mapping[str, Any]) -> bool:
        if step.key in self._steps:
            return False
        self._steps[step.key] = step, list(events)
        self._by_head[step.conversation, step.head].append(step)
        self._newest_child[step.conversation, step.parent] = step
        self._newest.pop(step.conversation, None)
        self._newest[step.conversation] = step
        for digest, value in blobs.items():
            self._blobs[step.conversation].setdefault(digest, value)
        return True

    def step(self, key: str) -> Step | None:
        return self._steps[key][0] if key in self._steps else None

    def deepest(self, conversation: str, heads: Sequence[str], frame: str) -> Step | None:
        found = (step for head in heads for step in reversed(self._by_head.get((conversation, head), [])))
        return max(found, key=lambda step: (step.length, step.frame == frame), default=None)

    def newest_child(self, conversation: str, parent: str) -> Step | None:
        return self._newest_child.get((conversation, parent))

    def newest(self, conversation: str | None = None) -> Step | None:
        return next(reversed(self._newest.values()), None) if conversation is None else self._newest.get(conversation)

    def numbered(self, conversation: str, number: int) -> list[Step]:
        return [step for step, _ in self._steps.values() if (step.conversation, step.number) == (conversation, number)]

    def conversations(self) -> list[Step]:
        return list(self._newest.values())

    def lineage(self, step: Step, after: int = 0) -> list[tuple[Step, list[Event]]]:
        line, key = [], step.key
        while key and self._steps[key][0].number > after:
            line.append(self._steps[key])
            key = line[-1][0].parent
        return line[::-1]

    def blobs(self, conversation: str, digests: Sequence[str]) -> dict[str, Any]:
        return {digest: self._blobs[conversation][digest] for digest in digests}

    def close(self) -> None:
        """There is nothing to release."""
