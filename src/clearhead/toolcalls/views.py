"""Find the lines of files that a result shows, without line numbers or a tool's notices."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from clearhead.text import lines_of
from clearhead.toolcalls.action import Action, View
from clearhead.toolcalls.results import GAP, Result, outcome_of

GUTTER = re.compile(r" {0,8}L?(\d{1,9})(?:\u2192|\t|[|:](?: |$)| ?\u2502 ?|$)")
"""A line's number as tools write it, before an arrow, a tab, a colon or a bar."""

_SEARCH_GUTTER = re.compile(r"(\d{1,9})[:-]")
# Unnumbered lines that a tool may add to a file's text. With more, the output is something else.
_MOST_NOTICES = 8
# A harness may trim blank lines, so a few less than were asked for do not show that the file has ended.
_MOST_TRIMMED = 3
_CUT_HEADER = re.compile(
    r"\s{0,3}IMPORTANT: [^\n]*\nStatus: Showing lines (\d{1,9})-.{0,600}?--- FILE CONTENT[^\n]*\n", re.S
)
_CUT_FOOTER = re.compile(r"[\[(.].{0,60}(?:more lines|showing lines|truncated|offset=)", re.I)
_NO_TEXT = re.compile(
    r"File (?:is )?unchanged|Wasted call|<path>[^\n]*\n<type>|<file>\n|Cannot display content|Binary content of"
    r"|(?:Image|PDF) read successfully|Here's the files and directories"
)
# In a pipe, the program that reads a file can fail while the command as a whole succeeds.
_COMPLAINT = re.compile(r"(?:/[\w/]{1,40}/)?(?:[efz]?grep|rg|cat|g?sed|g?awk|head|tail|nl|bat|(?:ba|z|da)?sh): \S")
_FILE_HEADING = re.compile(r"^--- ((?:/|[A-Z]:\\)[^\n]{1,500}) ---\n\n", re.M)
_END_OF_FILES = "\n--- End of content ---"


class ShownLines(NamedTuple):
    """Consecutive lines of a file, as one result shows them."""

    first: int | None
    lines: list[str]
    is_whole: bool = False
    """Whether the tool gave all that it was asked for."""


class ShownFile(NamedTuple):
    """What one result shows of one file."""

    path: str
    stretches: list[ShownLines]
    is_whole: bool
    """Whether the one stretch is all of the file."""


def files_seen(action: Action, result: Result) -> Iterator[ShownFile]:
    """Yield what a call that has succeeded shows of each file, as it stands after the call."""
    if result.is_cleared:
        return
    if view := action.view:
        stretches = _stretches(result.output, view)
        is_all = len(stretches) == 1 and stretches[0].is_whole and stretches[0].first == 1
        is_all = is_all and (view.is_whole or len(stretches[0].lines) + _MOST_TRIMMED < view.limit)
        yield ShownFile(view.path, stretches, is_all)
    elif action.steps:
        last = max((at for at, step in enumerate(action.steps) if step.changes), default=-1)
        for at, part in _shares(action.steps, result):
            if at >= last and outcome_of(action.steps[at], part) == "succeeded":
                yield from files_seen(action.steps[at], part)
    elif action.kind == "read" and not action.command and _FILE_HEADING.match(result.output):
        _, *files = _FILE_HEADING.split(result.output.removesuffix(_END_OF_FILES))
        for path, text in zip(files[::2], files[1::2], strict=True):
            if not text.startswith("[WARNING: This file was truncated"):
                stretches = _stretches(text.rstrip("\n"), View(path))
                yield ShownFile(path, stretches, len(stretches) == 1 and stretches[0].is_whole)


def numbered(output: str, gutters: re.Pattern[str] = GUTTER) -> list[ShownLines]:
    """Return the numbered lines, if the output is little else."""
    if not any(map(gutters.match, output.split("\n", _MOST_NOTICES)[:_MOST_NOTICES])):
        return []
    lines, found = lines_of(output), list[ShownLines]()
    # A harness cuts in the middle of a line.
    halves = {at + step for at, line in enumerate(lines) if line == GAP for step in (-1, 1)} if GAP in output else ()
    following, others = 0, 0
    for at, line in enumerate(lines):
        if at in halves:
            following = -1
        elif gutter := gutters.match(line):
            if int(gutter[1]) != following or not found:
                found.append(ShownLines(int(gutter[1]), []))
            found[-1].lines.append(line[gutter.end() :])
            following = int(gutter[1]) + 1
        elif not at and "\t" in line:  # the heading of a table whose first column counts its rows
            return []
        elif line.strip("- \t"):
            others += 1
        elif line.isspace() and found:  # `nl` gives a blank line no number
            found[-1].lines.append("")
    count = len(lines) - others
    if others > min(_MOST_NOTICES, count + 3) or len(found) > 1 + count // 3:
        return []
    is_whole = len(found) == 1 and not halves and not any(map(_CUT_FOOTER.match, lines[-3:]))
    return [each._replace(is_whole=is_whole) for each in found]


def _stretches(output: str, view: View) -> list[ShownLines]:
    if _COMPLAINT.match(output):
        return []
    if view.may_be_numbered and (found := numbered(output, _SEARCH_GUTTER if view.is_found else GUTTER)):
        return found
    if not output.strip() or _NO_TEXT.match(output) or (view.may_be_numbered and view.is_found):
        return []
    lines = lines_of(output)
    first = view.first
    is_whole = True
    if view.is_found:
        groups = itertools.groupby(lines, ("--", GAP).__contains__)
        return [ShownLines(None, list(group)) for is_seam, group in groups if not is_seam]
    if view.may_be_numbered:
        if header := _CUT_HEADER.match(output):
            lines = lines_of(output[header.end() :])
            first = int(header[1])
            is_whole = False
        if len(lines) > 2 and not lines[-2] and _CUT_FOOTER.match(lines[-1]):
            lines, is_whole = lines[:-2], False
    if GAP not in lines:
        return [ShownLines(first, lines, is_whole)]
    start, end = lines.index(GAP), len(lines) - lines[::-1].index(GAP)
    return [
        each
        for each in (ShownLines(first, lines[: max(start - 1, 0)]), ShownLines(None, lines[end + 1 :]))
        if each.lines
    ]


def _shares(steps: Sequence[Action], result: Result) -> Iterator[tuple[int, Result]]:
    """Yield each step's number and its own part of the result, as far as that is certain."""
    if any(step.command for step in steps):  # a script's
        commands = [at for at, step in enumerate(steps) if step.command]
        yield from zip(commands, result.parts, strict=True) if len(commands) == len(result.parts) else ()
        return
    text, waiting = result.output.removesuffix("\n") + "\n", list[int]()
    headings = [step.prints for step in steps if step.prints and not step.prints.isspace()]
    if GAP in text or any(text.count(each) != headings.count(each) for each in set(headings)):
        return
    for at, step in enumerate(steps):
        if step.prints in headings:
            before, _, text = text.partition(step.prints)
            yield from _divided(steps, waiting, before)
            waiting = []
        elif step.prints != "":
            waiting.append(at)
    yield from _divided(steps, waiting, text)


def _divided(steps: Sequence[Action], among: list[int], text: str) -> Iterator[tuple[int, Result]]:
    """Divide text that several steps printed with nothing between: by line numbers, or if each printed its most."""
    lines, views = lines_of(text), [steps[at].view for at in among]
    sizes = [
        view.limit if view else (steps[at].prints or "").count("\n") for at, view in zip(among, views, strict=True)
    ]
    if len(among) == 1:
        sizes = [len(lines)]
    elif all(view and view.may_be_numbered and not view.is_found for view in views):
        sizes = [len(each.lines) for each in numbered(text)]
    if len(sizes) == len(among) and all(sizes) and sum(sizes) == len(lines):
        for at, size, stop in zip(among, sizes, itertools.accumulate(sizes), strict=True):
            yield at, Result("\n".join([*lines[stop - size : stop], ""]))
