"""Read a patch, in Codex's format or as a unified diff, into changes."""

from __future__ import annotations

import re
from collections.abc import Iterator

from clearhead.toolcalls.action import Change, Hunk, Remove, Replace, Touch, Write

OPENING = "*** Begin Patch"

_FILE = re.compile(r"^\*\*\* (Add|Update|Delete) File: (.+)\n?", re.M)
_MOVE = re.compile(r"\*\*\* Move to: (.+)\n?")
_DIFF_FILE = re.compile(r"^--- (?:a/)?([^\t\n]++).*+\n\+\+\+ (?:b/)?([^\t\n]++).*\n?", re.M)
_HUNK = re.compile(r"^@@ ?(.*)\n?", re.M)
_LINE_NUMBERS = re.compile(r"-\d[\d,]* \+\d")
_NO_FILE = "/dev/null"


def changes_in(patch: str) -> Iterator[Change]:
    _, *files = _FILE.split(patch)
    for verb, path, body in zip(files[::3], map(str.strip, files[1::3]), files[2::3], strict=True):
        if moved := _MOVE.match(body):
            yield from (Touch(moved[1].strip(), source=path), Remove(path))
            path, body = moved[1].strip(), body[moved.end() :]
        yield from of_file(verb.lower(), path, body)
    _, *files = [""] if files else _DIFF_FILE.split(patch)
    for old, new, body in zip(files[::3], files[1::3], files[2::3], strict=True):
        verb = "add" if old == _NO_FILE else "delete" if new == _NO_FILE else "update"
        yield from of_file(verb, old if new == _NO_FILE else new, body)


def of_file(verb: str, path: str, body: str) -> Iterator[Change]:
    """The changes that one file's part of a patch makes. `verb` is add, create, update or delete."""
    if verb == "delete":
        yield Remove(path)
    elif verb in ("add", "create"):
        yield Write(path, "".join(f"{line[1:]}\n" for line in body.split("\n") if line.startswith("+")))
    else:
        parts, anchors = ["", *_HUNK.split(body.partition("\n*** End Patch")[0])], list[str]()
        for heading, text in zip(parts[::2], parts[1::2], strict=True):
            lines = [line for line in text.rstrip("\n").split("\n") if line[:1] in ("", " ", "+", "-")]
            anchors += [heading] * bool(heading.strip())
            if not text.strip("\n"):
                continue
            old, new = (tuple(line[1:] for line in lines if line[:1] != other) for other in "+-")
            is_diff = bool(_LINE_NUMBERS.match(heading))
            hunk = Hunk(old, new, () if is_diff else tuple(anchors), not is_diff, "\n*** End of File" in text)
            yield Replace(path, "\n".join(old), "\n".join(new), hunk=hunk) if old or not is_diff else Touch(path)
            anchors = []
