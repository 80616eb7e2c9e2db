"""What a call asks for, as far as the call alone shows it."""

from __future__ import annotations

import enum
from typing import NamedTuple

from clearhead.settings import ToolKind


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
    path: str
    old: str
    new: str
    everywhere: bool = False
    hunk: Hunk | None = None


class Write(NamedTuple):
    path: str
    text: str


class Remove(NamedTuple):
    path: str


class Touch(NamedTuple):
    """A change whose outcome the call does not show. The path may be a folder or a pattern."""

    path: str
    is_certain: bool = True
    source: str = ""
    """The file whose text it now has, after a move."""


Change = Replace | Write | Remove | Touch


class Action(NamedTuple):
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
