"""The lines of the folded results that still hold, each where it was last read."""

from __future__ import annotations

import re
from collections import defaultdict
from typing import NamedTuple

from clearhead.admit.shapers.logs import is_error
from clearhead.beliefs.calls import changes_files, files_of, has_failed, reads_a_file
from clearhead.compose.evidence.lines import Line, bare, horizon, keys, lines_in
from clearhead.conversation import Conversation, Piece
from clearhead.retrieval import history
from clearhead.text import strings_in
from clearhead.wire.message import Part

_CONTEXT = 300
_OLD_TEXT = re.compile(r"old_?(?:str|string|text)", re.I)
_FRAME = re.compile(r'\s+(?:File "|at )')
_PATCH = re.compile(r"^(?:\*\*\* Update File:|\+\+\+) (\S+)", re.M)


class Reading(NamedTuple):
    piece: Piece
    line: Line
    order: int


def last_readings(conversation: Conversation, cut: int) -> list[Reading]:
    """Newest first. A read or a failure is stale once its call has run again, and a line once an edit replaced it."""
    latest: dict[str, Reading] = {}
    made_again: set[tuple[str, str]] = set()
    replaced: defaultdict[str, set[str]] = defaultdict(set)
    for piece in reversed(list(conversation.pieces(horizon(conversation)))):
        if piece.part.kind not in ("result", "document"):
            continue
        call, failed = made.part if (made := conversation.call_of(piece)) else None, has_failed(piece.part)
        is_stale = call is not None and (call.name, call.text) in made_again and (failed or reads_a_file(call))
        if piece.place < cut and (failed or not is_stale) and history.is_original(conversation, piece):
            gone, above = {line for name in _files(call) for line in replaced[name]}, ""
            for order, line in enumerate(lines_in(conversation, piece)):
                above = line.code or f"{above[:_CONTEXT]}\n{line.text}"  # one `else:` is not the same as another
                if line.code not in gone and (not is_stale or _is_source_in_a_trace(line)):
                    latest.setdefault(above, Reading(piece, line, order))
        if call:
            made_again.add((call.name, call.text))
            for name, lines in () if failed else _replaced_by(call):
                replaced[name] |= lines
    return list(latest.values())


def _files(call: Part | None) -> frozenset[str]:
    return keys(" ".join(files_of(call) if call else ()))


def _is_source_in_a_trace(line: Line) -> bool:
    return line.text[:1].isspace() and not is_error(line.text) and not _FRAME.match(line.text)


def _replaced_by(call: Part) -> list[tuple[str, set[str]]]:
    """For each file, the lines that an edit took out of it and did not put back."""
    if not changes_files(call):
        return []
    old = [text for key, value in call.arguments.items() if _OLD_TEXT.fullmatch(key) for text in strings_in(value)]
    new = [text for key, value in call.arguments.items() if not _OLD_TEXT.fullmatch(key) for text in strings_in(value)]
    changes = [(_files(call), "\n".join(old).splitlines(), "\n".join(new).splitlines())] if old else []
    _, *patches = _PATCH.split(call.written if call.name.endswith("patch") else "")
    for path, patch in zip(patches[::2], patches[1::2], strict=True):
        removed, kept = (
            [line[1:] for line in patch.splitlines() if line.startswith(sign)] for sign in ("-", ("+", " "))
        )
        changes.append((keys(path), removed, kept))
    return [(name, {*map(bare, out)} - {*map(bare, back), ""}) for names, out, back in changes for name in names]
