"""Seeded routine work, to make a history long. Its lines hold codes and figures, as the facts among them do."""

from __future__ import annotations

import random
from collections.abc import Iterator

import msgspec

from clearhead.bench.scenario import Entry
from clearhead.text import tokens

FILLER_TOOL = "read_log"

_PAGE = 400
_SMALLEST_PAGE = 150
_TOWNS = ("Leeds", "Ghent", "Porto", "Turin", "Malmo", "Brno", "Graz", "Nantes", "Gdansk", "Cork")
_GOODS = ("kettle", "router", "lamp", "monitor", "drill", "scanner", "heater", "blender", "camera", "speaker")
_LINES = (
    "Order {number} left the {town} depot with {few} parcels.",
    "The {good} with serial number SN-{code} passed its inspection.",
    "Invoice INV-{code} for {many} euros was paid by transfer.",
    "Stock of the {good} in {town} stands at {many} units.",
    "Ticket T-{number} about a noisy {good} was closed after {few} days.",
    "The van to {town} was {few} hours late because of roadworks.",
    "A customer in {town} returned a {good} under reference RMA-{code}.",
    "Shelf {few} was counted again, and {many} labels were replaced.",
    "The supplier raised the price of the {good} to {many} euros.",
    "Pallet PL-{code} was moved to bay {few} in {town}.",
)


def expanded_script(script: tuple[Entry, ...], seed: int, scale: float) -> Iterator[tuple[int, Entry]]:
    """The script with its filler, padding and repeats written out. Each entry has its place in the file."""
    chance, page = random.Random(f"filler {seed}"), 0
    for place, entry in enumerate(script):
        if entry.filler:
            pages = max(round(entry.filler * scale / max(_PAGE * scale, _SMALLEST_PAGE)), 1)
            for _ in range(pages):
                page += 1
                text = "\n".join(_filler_lines(entry.filler * scale / pages, chance))
                yield place, Entry(call=FILLER_TOOL, arguments={"page": page}, result=text)
            continue
        if entry.padding:
            lines = _filler_lines(entry.padding * scale, chance)
            lines.insert(len(lines) // 2, entry.result or "")
            entry = msgspec.structs.replace(entry, result="\n".join(filter(None, lines)))
        yield from [(place, entry)] * (entry.times or 1)


def _filler_lines(size: float, chance: random.Random) -> list[str]:
    lines = []
    while size > 0:
        line = chance.choice(_LINES).format(
            number=chance.randrange(1_000, 10_000),
            code=chance.randrange(1_000, 10_000),
            few=chance.randrange(2, 10),
            many=chance.randrange(100, 1_000),
            town=chance.choice(_TOWNS),
            good=chance.choice(_GOODS),
        )
        lines.append(line)
        size -= tokens.count(line)
    return lines
