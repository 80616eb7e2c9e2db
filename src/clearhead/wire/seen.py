"""The one pass over the whole history that a step cannot do without: any message may have been edited in place."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import msgspec

from clearhead.wire.plain import Json

_BLOCK = 32
# Long strings compare quickly as they are, and are not worth a second copy.
_LARGEST_BLOCK = 2_000 * _BLOCK


class Seen:
    """The last request's items. Ours lie all over the memory, so a block is far quicker to compare when packed."""

    def __init__(self) -> None:
        self.raws: list[Json] = []
        self._blocks: list[bytes | None] = []

    def shared(self, items: Sequence[Any]) -> int:
        """How many of these items start the last request too."""
        for number, block in enumerate([*self._blocks, None]):
            span = slice(number * _BLOCK, (number + 1) * _BLOCK)
            if block and block == _packed(items[span]):
                continue
            if (same := shared_start(operator.ne, items[span], self.raws[span])) < _BLOCK:
                break
        return span.start + same

    def replace(self, start: int, raws: list[Json]) -> None:
        self.raws[start:] = raws
        del self._blocks[start // _BLOCK :]
        for number in range(len(self._blocks), len(self.raws) // _BLOCK):
            block = _packed(self.raws[number * _BLOCK : (number + 1) * _BLOCK])
            self._blocks.append(block if block and len(block) <= _LARGEST_BLOCK else None)


def shared_start(differ: Callable[[Any, Any], bool], new: Sequence[Any], old: Sequence[Any]) -> int:
    """The length of the start that two lists have in common, found without a loop in Python."""
    return next(itertools.compress(itertools.count(), map(differ, new, old)), min(len(new), len(old)))


def _packed(items: Sequence[Any]) -> bytes | None:
    """None for an SDK's objects, a lone surrogate or a huge number."""
    try:
        return msgspec.msgpack.encode(items)
    except (TypeError, ValueError, OverflowError, RecursionError):
        return None
