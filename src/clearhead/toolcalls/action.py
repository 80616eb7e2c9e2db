"""What a call asks for, as far as the call alone shows it, and how a patch is read into such changes."""

from __future__ import annotations

import enum
import re
from collections.abc import Iterator
from typing import NamedTuple

from clearhead.settings import ToolKind

PATCH_OPENING = "*** Begin Patch"

_FILE = re.compile(r"^\*\*\* (Add|Update|Delete) File: (.+)\n?", re.M)
_MOVE = re.compile(r"\*\*\* Move to: (.+)\n?")
_DIFF_FILE = re.compile(r"^--- (?:a/)?([^\t\n]++).*+\n\+\+\+ (?:b/)?([^\t\n]++).*\n?", re.M)
_HUNK = re.compile(r"^@@ ?(.*)\n?", re.M)
_LINE_NUMBERS = re.compile(r"-\d[\d,]* \+\d")
_NO_FILE = "/dev/null"


class Effect(enum.IntEnum):
    """How much a call may have changed, from least to most."""

    NONE = 0
    ROUTINE = 1
    """A build or a test run, which does no harm when it is repeated."""
    FILES = 2
    UNKNOWN = 3
    OUTSIDE = 4
    """Something that reading the files again would not show: a refund, a push, a commit."""


class View(NamedTuple):
    """The result is the text of this file."""

    path: str
    first: int | None = 1
    """The number of the first line, if the call gives it away."""
    is_whole: bool = False
    may_be_numbered: bool = False
    is_found: bool = False
    """Whether it is what a search found, with the lines around each hit."""
    limit: int = 0
    """The most lines that were asked for, if the call says. Where fewer come, the file has ended."""


class Hunk(NamedTuple):
    """A part of a patch, which replaces whole lines."""

    old: tuple[str, ...]
    new: tuple[str, ...]
    anchors: tuple[str, ...]
    """Lines that it comes after."""
    takes_first: bool
    """Whether it means the first place that fits, after the hunk before it. A unified diff goes by numbers."""
    is_at_end: bool


class Replace(NamedTuple):
    """A change of one text in a file to another."""

    path: str
    old: str
    new: str
    everywhere: bool = False
    hunk: Hunk | None = None


class Write(NamedTuple):
    """A change that gives a file's whole text."""

    path: str
    text: str


class Remove(NamedTuple):
    """The deletion of a file."""

    path: str


class Touch(NamedTuple):
    """A change whose outcome the call does not show. The path may be a folder or a pattern."""

    path: str
    is_certain: bool = True
    source: str = ""
    """The file whose text it now has, after a move."""


Change = Replace | Write | Remove | Touch


class Action(NamedTuple):
    """What a call asks for: its kind, its effect, and the files that it reads and changes."""

    kind: ToolKind
    effect: Effect
    paths: tuple[str, ...] = ()
    """The files that it reads."""
    view: View | None = None
    changes: tuple[Change, ...] = ()
    command: str = ""
    """The shell command, if it is one."""
    program: str = ""
    """What a command mainly runs, such as `git push` or `python mail.py`."""
    folder: str = ""
    """Where a command runs, if the call says so."""
    programs: frozenset[str] = frozenset()
    """The names of all that a command runs, with git's subcommands."""
    steps: tuple[Action, ...] = ()
    """What it does in turn, if it is a script or a plain sequence of commands."""
    prints: str | None = None
    """For a step, its output, where the command alone shows that."""


def changes_in_patch(patch: str) -> Iterator[Change]:
    """Yield the changes of a patch, in Codex's format or as a unified diff."""
    _, *files = _FILE.split(patch)
    for verb, path, body in zip(files[::3], map(str.strip, files[1::3]), files[2::3], strict=True):
        if moved := _MOVE.match(body):
            yield from (Touch(moved[1].strip(), source=path), Remove(path))
            path, body = moved[1].strip(), body[moved.end() :]
        yield from changes_to_file(verb.lower(), path, body)
    _, *files = [""] if files else _DIFF_FILE.split(patch)
    for old, new, body in zip(files[::3], files[1::3], files[2::3], strict=True):
        verb = "add" if old == _NO_FILE else "delete" if new == _NO_FILE else "update"
        yield from changes_to_file(verb, old if new == _NO_FILE else new, body)


def changes_to_file(verb: str, path: str, body: str) -> Iterator[Change]:
    """Yield the changes that one file's part of a patch makes. `verb` is add, create, update or delete."""
    if verb == "delete":
        yield Remove(path)
    elif verb in ("add", "create"):
        yield Write(path, "".join(f"{line[1:]}\n" for line in body.split("\n") if line.startswith("+")))
    else:
        parts, anchors = ["", *_HUNK.split(body.partition("\n*** End Patch")[0])], list[str]()
        for heading, text in zip(parts[::2], parts[1::2], strict=True):
            lines = [line for line in text.rstrip("\n").split("\n") if line[:1] in ("", " ", "+", "-")]
            if heading.strip():
                anchors.append(heading)
            if not text.strip("\n"):
                continue
            old, new = (tuple(line[1:] for line in lines if line[:1] != other) for other in "+-")
            is_diff = bool(_LINE_NUMBERS.match(heading))
            hunk = Hunk(old, new, () if is_diff else tuple(anchors), not is_diff, "\n*** End of File" in text)
            yield Replace(path, "\n".join(old), "\n".join(new), hunk=hunk) if old or not is_diff else Touch(path)
            anchors = []
