"""Blocks that agent harnesses put into a user's message. They are not the user's words."""

from __future__ import annotations

import re
from typing import NamedTuple

_OPENING = re.compile(
    r"<(system-reminder|ide_\w{1,30}|environment_context|environment_details|local-command-\w{1,30}|bash-std(?:out|err))>"
)


class OwnWords(NamedTuple):
    text: str
    tags: list[str]
    """Of the blocks that were taken out."""


def own_words(text: str) -> OwnWords:
    kept, tags, at = [], dict[str, None](), 0
    while (block := _OPENING.search(text, at)) and (end := text.find(f"</{block[1]}>", block.end())) >= 0:
        kept.append(text[at : block.start()])
        tags[block[1]], at = None, end + len(f"</{block[1]}>")
    return OwnWords("\n".join([*kept, text[at:]]), list(tags))
