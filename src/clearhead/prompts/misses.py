"""Why a call of `context_recall` gets no text, in words that let the model mend it."""

from __future__ import annotations

import json
from collections.abc import Sequence

from clearhead.prompts import counted

BAD_OFFSET = "offset must be a whole number"
BAD_LINES = "lines must look like 81-120"
BAD_DATE = "after must look like 2025-01-31"
BAD_CONDITION = "where must look like region=EU"
NO_SOURCES = "the retrieval policy allows no source to be searched"


def unknown_argument(name: str, known: Sequence[str]) -> str:
    return f"{name[:40]!r} is not one of {', '.join(known)}"


def unknown_source(known: Sequence[str]) -> str:
    return f"source must be one of {', '.join(known)}"


def not_allowed(key: str) -> str:
    return f"the retrieval policy does not allow that {key[:40]}"


def no_ref(ref: str, last: int) -> str:
    return f"there is no ref {json.dumps(ref[:40], ensure_ascii=False)}; the last is e{last}"


def no_part(message: str, part: str) -> str:
    return f"e{message} has no part {part}"


def nothing_at(ref: str, pointer: str) -> str:
    return f"{ref} has nothing at {json.dumps(pointer[:80], ensure_ascii=False)}"


def no_lines(ref: str, total: int, wanted: str) -> str:
    return f"{ref} has {counted(total, 'line')}, and none in {wanted}"


def past_the_text(end: int) -> str:
    return f"the text ends at offset {end}"


def past_the_hits(end: int) -> str:
    return f"the hits end at offset {end}"


LATEST_TEXT = "its reads and edits, as last known"


def several_files(paths: Sequence[str]) -> str:
    return f"that may be any of {', '.join(paths[:9])}; give one of them"


def file_removed(path: str, ref: str) -> str:
    return f"{path} was removed at {ref}"
