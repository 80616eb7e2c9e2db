"""Tell which results later calls have overtaken."""

from __future__ import annotations

import functools
from collections.abc import Callable

from clearhead.conversation import Conversation, Piece
from clearhead.toolcalls.call import PlacedCall, calls_in
from clearhead.toolcalls.files import Files


class Outdated:
    """Tells which results later calls have overtaken."""

    def __init__(self) -> None:
        self._files = Files([])
        self._taken: list[PlacedCall] = []
        self._made: dict[tuple[int, int], PlacedCall] = {}
        """By the place of each result."""
        self._latest: dict[str, PlacedCall] = {}

    def after(self, calls: list[PlacedCall]) -> Outdated:
        """Return one that knows these calls. If they only add to its own, it takes in the rest and returns itself."""
        is_start = len(self._taken) <= len(calls) and all(map(_is_same, self._taken, calls))
        outdated = self if is_start else Outdated()
        for made in calls[len(outdated._taken) :]:
            outdated._take(made)
        return outdated

    def _take(self, made: PlacedCall) -> None:
        self._taken.append(made)
        self._files.take(made)
        self._made |= {piece[:2]: made for piece in made.results}
        if made.result:
            self._latest[made.call.identity] = made

    def covers(self, result: Piece, text: str) -> bool:
        """Whether this text of a result may be untrue by now: its file has changed, or its call was made again."""
        if (made := self._made.get(result[:2])) is None:
            return False
        if made.call.action.view and (file := self._files.same(made.call.action.view.path)):
            shown = (
                line for each in made.call.stretches for line in each.lines if line.strip() and line.strip() in text
            )
            return not all(map(file.holds, shown))
        latest = self._latest[made.call.identity]
        is_overtaken = latest is not made and text not in latest.call.result.output
        return is_overtaken or (not made.call.action.effect and self._files.changed_since(made, text))


def outdated_in(conversation: Conversation) -> Callable[[], Outdated]:
    """Return a function that gives `Outdated`. That reads every change to a file, so it is made only when needed."""

    @functools.cache
    def outdated() -> Outdated:
        earlier: Outdated = conversation.cache.pop(Outdated, None) or Outdated()
        found = conversation.cache[Outdated] = earlier.after(calls_in(conversation))
        return found

    return outdated


def _is_same(one: PlacedCall, other: PlacedCall) -> bool:
    return one.call is other.call and (one.piece, one.results) == (other.piece, other.results)
