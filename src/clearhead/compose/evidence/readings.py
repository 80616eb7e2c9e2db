"""The lines of the folded results that still hold, each where it was last read."""

from __future__ import annotations

import re
from typing import NamedTuple

from clearhead.admit.shapers.logs import is_error
from clearhead.beliefs.calls import files_of, has_failed
from clearhead.compose.evidence.lines import Line, horizon, lines_in
from clearhead.compose.evidence.outdated import Outdated
from clearhead.conversation import Conversation, Piece
from clearhead.retrieval import history

_CONTEXT = 300
_FRAME = re.compile(r'\s+(?:File "|at )')


class Reading(NamedTuple):
    piece: Piece
    line: Line
    order: int


def last_readings(conversation: Conversation, cut: int, outdated: Outdated) -> list[Reading]:
    """The newest result first. Of a failure that is over, only the source lines in its trace are left."""
    latest: dict[tuple[bool, str], Reading] = {}
    for piece in reversed(list(conversation.pieces(horizon(conversation), cut))):
        if piece.part.kind not in ("result", "document") or not history.is_original(conversation, piece):
            continue
        if (is_over := outdated.ran_again(piece)) and not has_failed(piece.part):
            continue
        call, lines, above = conversation.call_of(piece), lines_in(conversation, piece), ""
        is_of_a_file, is_untrusted = call and files_of(call.part), conversation.authority(piece) == "untrusted"
        replaced = outdated.replaced(piece, [line.text for line in lines])
        for order, line in enumerate(lines):
            # A number before a file's line says where it stood. Anywhere else it may be the fact itself.
            same = line.code and (line.code if is_of_a_file else line.text.strip())
            above = same or f"{above[:_CONTEXT]}\n{line.text}"  # one `else:` is not the same as another
            if not replaced[order] and (not is_over or _is_source_in_a_trace(line)):
                latest.setdefault((is_untrusted, above), Reading(piece, line, order))
    return list(latest.values())


def _is_source_in_a_trace(line: Line) -> bool:
    return line.text[:1].isspace() and not is_error(line.text) and not _FRAME.match(line.text)
