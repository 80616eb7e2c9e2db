"""The latest known text of each file, from the reads, edits, patches and writes in a history."""

from __future__ import annotations

import fnmatch
import functools
import itertools
import posixpath
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from clearhead.text import lines_of
from clearhead.toolcalls.action import Change, Hunk, Remove, Replace, Touch, Write
from clearhead.toolcalls.call import PlacedCall
from clearhead.toolcalls.shell import files_written_by, is_certain
from clearhead.toolcalls.views import ShownLines

# Fewer characters than this, such as `}` or `else:`, stand in a file many times and identify no place.
SHORTEST_DISTINCTIVE = 12
# In characters. Two reads that share less may only look alike.
_LEAST_OVERLAP = 40
# Each read is compared with the stretches that are known. Older ones are seldom needed, and can be recalled by ref.
_MOST_STRETCHES = 40
# These bound the work on a file of many equal lines, and on a path of many folders.
_MOST_ALIGNMENTS = 20
_DEEPEST = 20
# In lines. A longer overlap has a distinctive line in it.
_LONGEST_EDGE = 20


@dataclass(eq=False)
class KnownLines:
    """Consecutive lines of a file, as they were last known to be."""

    first: int | None
    """The number of the first, where that is certain."""
    lines: list[str]
    doubt: PlacedCall | None = None
    """The call that may have changed them since, or that showed them to be out of date."""

    def part(self, start: int, stop: int | None = None) -> KnownLines:
        return KnownLines(self.first and self.first + start, self.lines[start:stop], self.doubt)


@dataclass(eq=False)
class File:
    """What the calls of a history have shown of one file."""

    path: str
    known: list[KnownLines] = field(default_factory=list)
    is_whole: bool = False
    is_new: bool = False
    """Whether the first that we know of it is that the agent wrote it, or moved it here."""
    is_removed: bool = False
    calls: list[PlacedCall] = field(default_factory=list)
    """Those that read or changed it."""
    changed_by: list[PlacedCall] = field(default_factory=list)
    was_run: bool = False
    doubted_at: int = -1
    """The place of the last call that changed it or may have."""
    patched_to: tuple[PlacedCall, KnownLines, int] | None = None
    """Where the last hunk ended. The next one of the same patch is looked for from there."""

    @property
    def is_untrusted(self) -> bool:
        return any(each.is_untrusted for each in self.calls)

    def in_order(self) -> list[KnownLines]:
        """Return the known stretches by line number, and those of unknown place last."""
        return sorted(self.known, key=lambda each: (each.first is None, each.first or 0))

    def holds(self, text: str) -> bool:
        """Whether the file is known to have this text now."""
        return any(not each.doubt and text in "\n".join(each.lines) for each in self.known)

    def change(self, change: Change, made: PlacedCall) -> None:
        """Apply a call's change to what is known."""
        self.doubted_at, self.is_removed = made.piece.place, isinstance(change, Remove)
        if self.calls == [made] and not self.changed_by:
            self.is_new = isinstance(change, Write) or (isinstance(change, Touch) and bool(change.source))
        if self.changed_by[-1:] != [made]:
            self.changed_by.append(made)
        match change:
            case Replace(hunk=Hunk() as hunk):
                self._patch(change, hunk, made)
            case Replace():
                self._replace(change, made)
            case Write():
                self.write(lines_of(change.text))
            case Remove():
                self.known, self.is_whole = [], False
            case Touch():
                self.doubt(made)

    def write(self, lines: list[str]) -> None:
        """Set the file's whole text."""
        self.known = [KnownLines(1, lines)]
        self.is_whole = True
        self.is_removed = False

    def doubt(self, made: PlacedCall) -> None:
        """Mark all that is known as perhaps changed by this call."""
        for each in self.known:
            each.doubt = each.doubt or made

    def see(self, stretch: ShownLines, made: PlacedCall) -> None:
        """Take in lines that were just read. Where they differ from what is known, they are right."""
        new, kept = KnownLines(stretch.first, stretch.lines), list[KnownLines]()
        for old in self.known[-_MOST_STRETCHES:]:
            shift = _shift(old, new)
            if shift is None and old.first and new.first and -len(new.lines) < new.first - old.first < len(old.lines):
                shift, old.doubt = new.first - old.first, old.doubt or made
            if shift is None:
                if old.first or "\n".join(old.lines) not in "\n".join(stretch.lines):
                    kept.append(old)
                continue
            before, after = old.part(0, max(shift, 0)), old.part(shift + len(new.lines))
            if old.doubt:
                kept += [each for each in (before, after) if each.lines]
                self.is_whole = False
            else:
                first = new.first - len(before.lines) if new.first else old.first and old.first + min(shift, 0)
                first = old.first if before.lines and old.first else first
                new = KnownLines(first if first and first > 0 else None, before.lines + new.lines + after.lines)
        self.known, self.is_removed = [*kept, new], False
        self.is_whole &= not kept

    def _patch(self, change: Replace, hunk: Hunk, made: PlacedCall) -> None:
        """Follow a hunk as Codex places it. Where we know too little for that, its text must be in one place."""
        for known in self.in_order() if hunk.takes_first else ():
            last = self.patched_to
            start = last[2] if last and last[:2] == (made, known) else 0
            is_placed = self.is_whole or bool(start or hunk.anchors)
            for anchor in hunk.anchors:
                at = _seek(known.lines, (anchor,), start)
                start, is_placed = (start, False) if at is None else (at + 1, is_placed)
            if hunk.is_at_end or not hunk.old:
                start, is_placed = max(len(known.lines) - len(hunk.old), 0), self.is_whole
            if is_placed and (at := _seek(known.lines, hunk.old, start)) is not None:
                known.lines = [*known.lines[:at], *hunk.new, *known.lines[at + len(hunk.old) :]]
                self.patched_to = made, known, at + len(hunk.new)
                self._renumber(known, len(hunk.new) - len(hunk.old))
                self._cut_out(change, [known])
                return
        if hunk.old != hunk.new:
            self._replace(change, made)

    def _replace(self, change: Replace, made: PlacedCall) -> None:
        old, new, hunk = change.old, change.new, change.hunk
        if hunk:
            old, new = ("\n".join(["", *lines, ""]) for lines in (hunk.old, hunk.new))
        # A hunk starts at the start of a line, and any text may reach to the end of the last.
        lead = "\n" if hunk else ""
        texts = [(each, lead + "\n".join(each.lines) + "\n") for each in self.known]
        holders = [(each, text) for each, text in texts if old in text and (not hunk or hunk.old)]
        holders.sort(key=lambda pair: not pair[0].first)
        growth = new.count("\n") - old.count("\n")
        # A stretch whose place is unknown may be a second copy of another.
        places = sum(text.count(old) - (not each.first) for each, text in holders)
        if places + all(not each.first for each, _ in holders) > 1 and not change.everywhere:
            for each, text in texts:  # a patch can say which of them it means, in ways that we do not follow
                if old in text or _changed_ends(each.lines, change.old.split("\n"), change.new.split("\n")):
                    each.doubt = each.doubt or made
            self._renumber(None, growth)
            return
        for each, text in holders:
            each.lines = lines_of(text.replace(old, new)[bool(hunk) :])
        for each in self.known if not holders and change.old.strip() else ():
            # Tools forgive a difference in white space, and then indent the new text in their own ways.
            if self.is_whole or _seek(each.lines, tuple(lines_of(change.old.strip())), 0) is not None:
                each.doubt = each.doubt or made
        self._renumber(holders[0][0] if holders and not change.everywhere else None, growth)
        self._cut_out(change, [each for each, _ in holders])
        if not holders and change.new.strip():
            self.see(ShownLines(None, lines_of(change.new)), made)

    def _renumber(self, changed: KnownLines | None, growth: int) -> None:
        for each in self.known if growth else ():
            if each is not changed and each.first not in (None, 1):
                if changed is None or changed.first is None:
                    each.first = None
                elif each.first and each.first > changed.first:
                    each.first += growth

    def _cut_out(self, change: Replace, holders: list[KnownLines]) -> None:
        """Drop the lines of the old text from the stretches that hold only some of it.

        Where another holds all of it, that can only be at their ends. Any other such line merely reads alike.
        """
        if len(holders) == len(self.known):
            self.is_whole &= bool(holders)
            return
        gone = {line for line in map(str.strip, change.old.split("\n")) if len(line) >= SHORTEST_DISTINCTIVE}
        old, new = change.old.split("\n"), change.new.split("\n")
        reach = change.old.count("\n")
        kept = []
        for each in self.known:
            found = [] if each in holders else [at for at, line in enumerate(each.lines) if line.strip() in gone]
            is_placed = bool(holders and holders[0].first and not holders[0].doubt and each.first)
            found = [
                at for at in found if not holders or (not is_placed and min(at, len(each.lines) - 1 - at) <= reach)
            ]
            if not (is_placed or each in holders):
                found = sorted([*found, *_changed_ends(each.lines, old, new)])
            kept += (
                [each.part(0, found[0]), KnownLines(None, each.lines[found[-1] + 1 :], each.doubt)] if found else [each]
            )
        self.known, self.is_whole = [each for each in kept if each.lines], self.is_whole and bool(holders)


class Files:
    """The files that some calls read or changed. Iterating gives the one that was used last first."""

    def __init__(self, calls: Iterable[PlacedCall]) -> None:
        self._by_name: dict[str, list[File]] = {}
        self._folders: set[str] = set()
        self._files_under = Counter[str]()
        for made in calls:
            self.take(made)

    def __iter__(self) -> Iterator[File]:
        files = itertools.chain.from_iterable(self._by_name.values())
        return iter(sorted(files, key=lambda file: -file.calls[-1].piece.place))

    def named(self, path: str) -> list[File]:
        """Return the file with this path, or else all that it could mean."""
        path = _normal(path)
        files = [each for each in self._by_name.get(posixpath.basename(path), ()) if _may_be(each.path, path)]
        return [each for each in files if each.path == path] or files

    def same(self, path: str) -> File | None:
        """Return the one file that a path means, or None.

        A bare name such as README.md is taken for a longer path only in a folder where the agent has worked. That is
        where it ran a command, or one whose subfolders hold at least half of its files.
        """
        path, files = _normal(path), self.named(path)
        if len(files) != 1:
            return None
        if files[0].path == path:
            return files[0]
        short, long = sorted((path, files[0].path), key=len)
        folder = posixpath.dirname(long)
        is_rooted = folder in self._folders or 0 < self._files_under["/"] <= 2 * self._files_under[folder]
        return files[0] if "/" in short or is_rooted else None

    def changed_since(self, made: PlacedCall, text: str) -> bool:
        """Whether a file that a call read or searched, or that this text has a hit in, may have changed."""
        asked = made.call.part.written[:2000]
        changed = (
            name for name, files in self._by_name.items() if any(each.doubted_at > made.piece.place for each in files)
        )
        return any(name in asked or f"{name}:" in text for name in changed)

    def take(self, made: PlacedCall) -> None:
        """Follow one more call."""
        call, action = made.call, made.call.action
        if action.folder:
            self._folders.add(action.folder)
        for change in call.changes:
            self._change(change, made)
        if action.kind == "run" and action.program and (script := self.same(action.program.rpartition(" ")[2])):
            script.was_run = True
            for touch in files_written_by(
                "\n".join(script.known[0].lines) if script.known and script.changed_by else ""
            ):
                self._change(touch, made)
        for seen in call.seen:
            file = self._use(seen.path, made)
            if seen.is_whole:
                file.write(seen.stretches[0].lines)
            for stretch in () if seen.is_whole else seen.stretches:
                file.see(stretch, made)

    def _change(self, change: Change, made: PlacedCall) -> None:
        file = self._use(change.path, made) if is_certain(change) and change.path != "." else None
        for other in self._matching(change.path):
            if other is not file:  # the path may mean this one too, and that errs towards reading it again
                other.doubt(made)
                other.doubted_at = made.piece.place
        if file:
            file.change(change, made)
        if file and isinstance(change, Touch) and change.source and (source := self.same(change.source)):
            file.known, file.is_whole = [each.part(0) for each in source.known], source.is_whole
            file.calls[:0] = [each for each in source.calls if each.is_untrusted]

    def _use(self, path: str, made: PlacedCall) -> File:
        if (file := self.same(path)) is None:
            file = File(_normal(path))
            self._by_name.setdefault(posixpath.basename(file.path), []).append(file)
            parts = file.path.split("/", _DEEPEST) if file.path.startswith("/") else []
            self._files_under.update("/".join(parts[:stop]) or "/" for stop in range(1, len(parts) - 1))
        if _normal(path) != file.path:  # one is the other within a folder, which is then where the agent works
            short, file.path = sorted((_normal(path), file.path), key=len)
            self._folders.add(file.path.removesuffix(f"/{short}"))
        if file.calls[-1:] != [made]:
            file.calls.append(made)
        return file

    def _matching(self, path: str) -> list[File]:
        """Return the files that a path, a folder or a pattern may cover."""
        path = _normal(path)
        name = posixpath.basename(path)
        if name in self._by_name:
            return [each for each in self._by_name[name] if _may_be(each.path, path)]
        everything = list(itertools.chain.from_iterable(self._by_name.values()))
        if name in (".", "..", "{}") or "$" in name or path in self._folders:
            return everything
        if "*" in path or "?" in path:
            return [each for each in everything if fnmatch.fnmatchcase(posixpath.basename(each.path), name[:100])]
        return [each for each in everything if f"/{path.lstrip('/')}/" in f"/{each.path}"]


@functools.lru_cache(4096)
def _normal(path: str) -> str:
    return posixpath.normpath(path.strip().replace("\\", "/"))


def _may_be(first: str, second: str) -> bool:
    return first == second or first.endswith(f"/{second}") or second.endswith(f"/{first}")


def _changed_ends(lines: list[str], old: list[str], new: list[str]) -> list[int]:
    """Return the lines at one end of a stretch that run into the changed part of an edit, however short they are."""
    if len(lines) < len(old) and "\n".join(lines) in "\n".join(old):
        return [0, len(lines) - 1]
    for step in (1, -1):
        ours = lines[::step][-_LONGEST_EDGE:]
        before, after = old[::step], new[::step]
        same = next((at for at, pair in enumerate(zip(before, after, strict=False)) if pair[0] != pair[1]), None)
        same = min(len(old), len(new)) if same is None else same
        for size in range(min(len(ours), len(old)), same, -1):
            if ours[-size:] == before[:size]:
                return [len(lines) - size + same, len(lines) - 1] if step > 0 else [0, size - same - 1]
    return []


def _seek(lines: list[str], wanted: tuple[str, ...], start: int) -> int | None:
    """Return where these lines first stand from `start` on: exactly, or failing that, apart from white space."""
    if not wanted:
        return start
    for bare in (str, str.rstrip, str.strip):
        text, sought = ("\n".join(["", *map(bare, each), ""]) for each in (lines[start:], wanted))
        if (at := text.find(sought)) >= 0:
            return start + text.count("\n", 0, at)
    return None


def _shift(old: KnownLines, new: KnownLines) -> int | None:
    """Return where the new lines begin among the old, if the two agree wherever they overlap.

    Negative if before them.
    """
    expected = new.first - old.first if old.first and new.first else None
    if (
        expected is not None
        and -len(new.lines) <= expected <= len(old.lines)
        and _overlap(old, new, expected) is not None
    ):
        return expected
    within = (number for number, line in enumerate(old.lines) if line == new.lines[0])
    before = (-number for number, line in enumerate(new.lines) if line == old.lines[0])
    shifts = [*itertools.islice(within, _MOST_ALIGNMENTS), *itertools.islice(before, _MOST_ALIGNMENTS)]
    # Tools count from 0 or from 1. Any further apart, these are two places that read alike.
    shifts = [each for each in shifts if expected is None or abs(each - expected) <= 1 or old.doubt]
    fitting = {
        each for each in shifts if len("".join(map(str.strip, _overlap(old, new, each) or ()))) >= _LEAST_OVERLAP
    }
    return fitting.pop() if len(fitting) == 1 else None


def _overlap(old: KnownLines, new: KnownLines, shift: int) -> list[str] | None:
    theirs, ours = old.lines[max(shift, 0) : shift + len(new.lines)], new.lines[max(-shift, 0) : len(old.lines) - shift]
    return ours if ours == theirs else None
