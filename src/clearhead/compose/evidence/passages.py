"""Cut a file or an output into passages that make sense alone: a function, a paragraph, a record."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field

from clearhead.conversation import Piece
from clearhead.toolcalls import Made
from clearhead.toolcalls.files import File, Known

_CLOSERS = ("}", ")", "]", "</", "end", "else", "elif", "except", "finally")
# In characters. A heading or a few imports are no passage, and stay with what follows them.
_SHORTEST = 200
# Text with fewer seams than one in this many passages' length is cut evenly, or deep nesting would take for ever.
_FEWEST_SEAMS = 20


@dataclass(eq=False)
class Excerpt:
    """Consecutive lines of a file as it now stands."""

    lines: list[str]
    file: File
    known: Known


@dataclass(eq=False)
class Output:
    """A result or an attached document, or one part of its JSON."""

    lines: list[str]
    piece: Piece
    made: Made | None = None
    pointer: str = ""
    changed_by: str = ""
    """The ref of a later call that may have changed the thing that it describes."""


@dataclass(eq=False)
class Passage:
    of: Excerpt | Output
    lines: range
    weight: float = 1
    """What its attention counts for."""
    attention: float = 0
    """For each character."""
    text: str = field(init=False)

    def __post_init__(self) -> None:
        self.text = "\n".join(self.of.lines[self.lines.start : self.lines.stop])


def cut_up(whole: Excerpt | Output, longest: int, weight: float = 1) -> list[Passage]:
    """Passages that cover the text. One of more than `longest` lines is split at its own outermost seams."""
    starts = [0]
    for start in _starts(whole.lines, longest):
        if sum(map(len, whole.lines[starts[-1] : start])) >= _SHORTEST:
            starts.append(start)
    return [Passage(whole, range(*ends), weight) for ends in itertools.pairwise([*starts, len(whole.lines)])]


def _starts(lines: list[str], longest: int) -> Iterator[int]:
    """The seams are the least indented lines after a blank one, or failing those, the least indented lines."""
    bare = list(map(str.lstrip, lines))
    indents = [len(line) - len(rest) for line, rest in zip(lines, bare, strict=True)]
    opens = [bool(rest) and not rest.startswith(_CLOSERS) for rest in bare]
    outermost = [at for at in range(1, len(lines)) if opens[at] and not bare[at - 1] and not indents[at]]
    pending = list(itertools.pairwise([0, *outermost, len(lines)]))[::-1]
    while pending:
        start, stop = pending.pop()
        if stop - start <= longest:
            yield start
            continue
        openers = [at for at in range(start + 1, stop) if opens[at]]
        spaced = [at for at in openers if not bare[at - 1]]
        least = min((indents[at] for at in spaced or openers), default=0)
        seams = [at for at in spaced or openers if indents[at] == least]
        if not spaced:  # every line of a list is a seam, and half the longest passage is a useful size
            seams = seams[:: max(len(seams) * longest // (2 * (stop - start)), 1)]
        if len(seams) <= (stop - start) // (_FEWEST_SEAMS * longest):
            seams = list(range(start + longest, stop, longest))
        pending += list(itertools.pairwise([start, *seams, stop]))[::-1]
