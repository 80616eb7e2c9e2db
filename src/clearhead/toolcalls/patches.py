"""Read a patch, in Codex's format or as a unified diff, into changes."""

from __future__ import annotations

import re
from collections.abc import Iterator

from clearhead.toolcalls.action import Change, Remove, Replace, Touch, Write

OPENING = "*** Begin Patch"

_FILE = re.compile(r"^\*\*\* (Add|Update|Delete) File: (.+)\n?", re.M)
_MOVE = re.compile(r"\*\*\* Move to: (.+)")
_DIFF_FILE = re.compile(r"^--- (?:a/)?([^\t\n]+).*\n\+\+\+ (?:b/)?([^\t\n]+).*\n?", re.M)
_NO_FILE = "/dev/null"


def changes_in(patch: str) -> Iterator[Change]:
    _, *files = _FILE.split(patch)
    for verb, path, body in zip(files[::3], map(str.strip, files[1::3]), files[2::3], strict=True):
        yield from of_file(verb.lower(), path, body)
        if moved := _MOVE.match(body):
            yield from (Remove(path), Touch(moved[1].strip()))
    _, *files = [""] if files else _DIFF_FILE.split(patch)
    for old, new, body in zip(files[::3], files[1::3], files[2::3], strict=True):
        verb = "add" if old == _NO_FILE else "delete" if new == _NO_FILE else "update"
        yield from of_file(verb, old if new == _NO_FILE else new, body)


def of_file(verb: str, path: str, body: str) -> Iterator[Change]:
    """The changes that one file's part of a patch makes. `verb` is add, create, update or delete."""
    if verb == "delete":
        yield Remove(path)
    elif verb in ("add", "create"):
        yield Write(path, "\n".join(line[1:] for line in body.split("\n") if line.startswith("+")))
    else:
        for hunk in re.split(r"^@@.*\n?", body.partition("\n*** End Patch")[0], flags=re.M):
            lines = [line for line in hunk.rstrip("\n").split("\n") if line[:1] in ("", " ", "+", "-")]
            old, new = ("\n".join(line[1:] for line in lines if line[:1] != other) for other in "+-")
            if old != new:
                yield Replace(path, old, new) if old.strip() else Touch(path)
