"""Put the shortened text of search results and documents back into their blocks, for a model to cite."""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from clearhead import prompts
from clearhead.prompts import fence
from clearhead.wire.plain import Json, objects_in, string

# A line that was cut is found by this many characters at one of its ends.
_TELLING = 40
# A reply cites a block by its number, so one with no text left stays, unless such headings take above this share.
_MOST_FOR_HEADINGS = 0.25
_HEADING, _OURS = -1, -2


class _Origin(NamedTuple):
    block: int
    passage: int
    """Its number in the block, or `_HEADING` for the title and the source, or `_OURS` for a marker or a note."""


def is_citable(block: Json) -> bool:
    citations = block.get("citations")
    return isinstance(citations, dict) and bool(citations.get("enabled"))


def refilled(blocks: Sequence[Json], text: str) -> dict[int, Json]:
    """Return the blocks to send by their numbers, each with its own lines of the text. Empty if none has any."""
    is_fenced = text.startswith(fence.OPENING)
    lines = text.split("\n")
    bar = prompts.quote("") if is_fenced else ""
    origins = list(_origins(blocks, [line.removeprefix(bar) for line in lines]))
    kept = {origin.block for origin in origins if origin.passage != _OURS}
    if not kept and len(blocks) > 1:
        return {}
    headings = sum(len("".join(_heading(block))) for number, block in enumerate(blocks) if number not in kept)
    kept = set(range(len(blocks))) if not kept or headings <= _MOST_FOR_HEADINGS * len(text) else kept
    # A fence must open in the first block and close in the last.
    theirs = [place for place, origin in enumerate(origins) if origin.passage != _OURS] or [0]
    origins[: theirs[0]] = [_Origin(min(kept), _OURS)] * theirs[0]
    origins[theirs[-1] + 1 :] = [_Origin(max(kept), _OURS)] * (len(origins) - theirs[-1] - 1)
    passages: dict[int, list[str]] = {number: [] for number in sorted(kept)}
    for origin, run in itertools.groupby(zip(origins, lines, strict=True), lambda pair: pair[0]):
        if origin.passage != _HEADING and (passage := "\n".join(line for _, line in run)).strip():
            passages[origin.block if origin.block in kept else min(kept)].append(passage)
    return {
        number: _filled(blocks[number], each or [prompts.ALL_OMITTED], is_fenced) for number, each in passages.items()
    }


def _origins(blocks: Sequence[Json], lines: Sequence[str]) -> Iterator[_Origin]:
    """Yield where each line comes from. Lines keep their order, so the search goes on from the last one."""
    pieces = [
        (_Origin(number, passage), text)
        for number, block in enumerate(blocks)
        for passage, text in [*((_HEADING, each) for each in _heading(block)), *enumerate(_passages(block))]
    ]
    whole = "".join(f"\n{text}" for _, text in pieces) + "\n"
    starts = list(itertools.accumulate((len(text) + 1 for _, text in pieces), initial=0))
    cursor, last = 0, _Origin(0, _OURS)
    for line in lines:
        probes = [f"\n{line}\n", *([line[:_TELLING], line[-_TELLING:]] if len(line) >= _TELLING else [])]
        found = ((whole.find(probe, start), probe) for start in (cursor, 0) for probe in probes)
        at, probe = next((each for each in found if each[0] >= 0), (-1, "")) if line.strip() else (-1, "")
        origin = pieces[bisect.bisect_right(starts, at) - 1][0] if at >= 0 else None
        if origin and (origin.passage != _HEADING or probe == probes[0]):
            cursor, last = at + len(probe) - 1, origin
        elif line.strip():
            last = last._replace(passage=_OURS)
        yield last


def _heading(block: Json) -> list[str]:
    return [string(block.get(key)) for key in ("title", "source")] if block.get("type") == "search_result" else []


def _passages(block: Json) -> list[str]:
    if block.get("type") == "search_result":
        return [string(passage.get("text")) for passage in objects_in(block, "content")]
    return [string(block["source"].get("data") if block.get("type") == "document" else block.get("text"))]


def _filled(block: Json, passages: list[str], is_fenced: bool) -> Json:
    if is_fenced:  # these stand behind no bar
        labels = (key for key in ("title", "source", "context") if isinstance(block.get(key), str))
        block = block | {key: " ".join(fence.disarmed(block[key]).splitlines()) for key in labels}
    if block.get("type") == "search_result":
        return block | {"content": [{"type": "text", "text": passage} for passage in passages]}
    text = "\n".join(passages)
    return block | ({"source": block["source"] | {"data": text}} if block.get("type") == "document" else {"text": text})
