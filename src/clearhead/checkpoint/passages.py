"""Cut files and outputs into passages that make sense alone, and find those that a brief names as needed."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from clearhead.conversation import Piece
from clearhead.toolcalls import PlacedCall
from clearhead.toolcalls.files import File, Files, KnownLines

_CLOSERS = ("}", ")", "]", "</", "end", "else", "elif", "except", "finally")
# In characters. A heading or a few imports are no passage, and stay with what follows them.
_SHORTEST = 200
# Text with fewer seams than one in this many passages' length is cut evenly, or deep nesting would take for ever.
_FEWEST_SEAMS = 20

_REF = re.compile(r"\be\d+(?:\.\d+)?\b")
_PATH = re.compile(r"[\w.~@/\\-]{1,300}")
_LINES = re.compile(r"(?:\blines? |:|\bL)~?(\d{1,7})(?: ?[-\u2013] ?(\d{1,7}))?\b")
_WORD = re.compile(r"[^\W\d]\w{2,}")
_SYMBOL = re.compile(r"_|.[A-Z]|\d")
# A long function stands in several passages. After this many it is a class, and the writer should have named a method.
_MOST_FOLLOWING = 3
# Without a file or a ref, a passage must hold this share of the words.
_ENOUGH_WORDS = 0.6


@dataclass(eq=False)
class Excerpt:
    """Consecutive lines of a file as it now stands."""

    lines: list[str]
    file: File
    known: KnownLines


@dataclass(eq=False)
class Output:
    """A result or an attached document, or one part of its JSON."""

    lines: list[str]
    piece: Piece
    made: PlacedCall | None = None
    pointer: str = ""
    changed_by: str = ""
    """The ref of a later call that may have changed the thing that it describes."""


@dataclass(eq=False)
class Passage:
    """Some lines of a file or an output that make sense alone, with the attention that they have had."""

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
    """Cut a text into passages. One of more than `longest` lines is split again where it is least indented."""
    starts = [0]
    for start in _starts(whole.lines, longest):
        if sum(map(len, whole.lines[starts[-1] : start])) >= _SHORTEST:
            starts.append(start)
    return [Passage(whole, range(*ends), weight) for ends in itertools.pairwise([*starts, len(whole.lines)])]


def _starts(lines: list[str], longest: int) -> Iterator[int]:
    """Yield where passages begin: at the least indented lines, and if possible after a blank one."""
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


class Need(NamedTuple):
    """One thing that a brief wants fetched."""

    files: list[File]
    results: list[PlacedCall]
    words: list[str]
    lines: range


def read_needs(texts: tuple[str, ...], files: Files, calls: list[PlacedCall]) -> list[Need]:
    """Return what each line of a brief's needs names: files, results, lines or words."""
    by_ref = {ref: made for made in calls for ref in (made.ref.partition(".")[0], made.ref)}
    return [_read(text, files, by_ref) for text in texts]


def _read(text: str, files: Files, by_ref: dict[str, PlacedCall]) -> Need:
    results = [by_ref[ref] for ref in _REF.findall(text) if ref in by_ref]
    paths = {path: files.named(path.rstrip(".")) for path in _PATH.findall(text)}
    named = [file for found in paths.values() for file in found[:2]]
    named += [file for made in results if made.call.action.view and (file := files.same(made.call.action.view.path))]
    rest = _PATH.sub(lambda match: " " if paths[match[0]] else match[0], _REF.sub(" ", text))
    span = _LINES.search(rest)
    lines = range(int(span[1]), int(span[2] or span[1]) + 1) if span else range(0)
    return Need(named, results, list(dict.fromkeys(_WORD.findall(rest))), lines)


def passages_for(need: Need, found: list[Passage]) -> list[Passage]:
    """Return all passages of the file or result that a need names, or only the part that it asks for."""
    own = [
        each
        for each in found
        if (each.of.file in need.files if isinstance(each.of, Excerpt) else each.of.made in need.results)
    ]
    pool = own if need.files or need.results else found
    symbols = [word for word in need.words if _SYMBOL.search(word) or len(need.words) == 1]
    named = [each for each in own if _is_within(each, need.lines)]
    named += [each for symbol in symbols for each in _definition(symbol, pool)]
    if not named and need.words and pool:
        best = max(reversed(pool), key=lambda each: _held(need.words, each))
        named = [best] if _held(need.words, best) >= _ENOUGH_WORDS * len(need.words) else []
    return list(dict.fromkeys(named)) or own


def _held(words: list[str], passage: Passage) -> int:
    text = passage.text.casefold()
    return sum(word.casefold() in text for word in words)


def _is_within(passage: Passage, lines: range) -> bool:
    first = passage.of.known.first if isinstance(passage.of, Excerpt) else None
    return first is not None and first + passage.lines.start < lines.stop and lines.start < first + passage.lines.stop


def _definition(symbol: str, pool: list[Passage]) -> list[Passage]:
    """Return the passage that defines a symbol, with those that go on inside its block."""
    whole = re.compile(rf"\b{re.escape(symbol)}\b")
    places = [
        (not line.rstrip().endswith(("{", ":", "(", "[", "=")), _indent(line), number)
        for number, each in enumerate(pool)
        if symbol in each.text
        for line in each.text.split("\n")
        if whole.search(line) and not line.lstrip().startswith(("import ", "from "))
    ]
    if not places:
        return []
    is_a_use, indent, number = min(places)
    block = [pool[number]]
    if is_a_use:
        return block
    for each in pool[number + 1 : number + 1 + _MOST_FOLLOWING]:
        if each.of is not block[0].of or _indent(each.text.lstrip("\n")) <= indent:
            break
        block.append(each)
    return block


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())
