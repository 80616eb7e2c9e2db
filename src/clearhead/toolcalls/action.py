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


class Replace(NamedTuple):
    path: str
    old: str
    new: str
    everywhere: bool = False


class Write(NamedTuple):
    path: str
    text: str


class Remove(NamedTuple):
    path: str


class Touch(NamedTuple):
    """A change whose outcome the call does not show. The path may be a folder or a pattern."""

    path: str
    is_certain: bool = True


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
