"""Which tools to declare for the work at hand."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

from clearhead import prompts
from clearhead.conversation import Conversation
from clearhead.tool_search.index import catalogue_of
from clearhead.tool_search.ranking import likely_tools
from clearhead.wire.harness import own_words

_REQUESTS = (1.0, 0.4, 0.2)
"""What the user's latest requests count for, newest first. After "yes, go on", those before it decide."""
_SEARCH, _MOST_SEARCHES = 0.3, 4
_RECENT = 200
_USED = 5.0
_BASE_CHANCE = 1e-4


def choose(
    conversation: Conversation, sizes: Mapping[str, int], room: int, most: int, embedder: str | None
) -> set[str]:
    """At most `most` of the tools in `sizes`, within `room` tokens: those likeliest to be needed for what they cost."""
    if not sizes or room < min(sizes.values()):
        return set()
    catalogue = catalogue_of(conversation.request)
    searches, used = _reached_for(conversation)
    likely = likely_tools(
        catalogue, dict.fromkeys(searches[:_MOST_SEARCHES], _SEARCH) | _requests(conversation), embedder
    )
    bonus = {name: _USED / rank for rank, name in enumerate(used, 1)}

    def worth(name: str) -> float:
        place = catalogue.places[name]
        # A short name marks a general tool: `read_file` is needed more often than `read_file_metadata_batch`.
        generality = 1 / math.sqrt(len(catalogue.name_words[place]) or 1)
        return (bonus.get(name, 0) + (likely.get(place, 0) + _BASE_CHANCE) * generality) / sizes[name]

    chosen: set[str] = set()
    for name in sorted(sizes, key=worth, reverse=True):
        if sizes[name] <= room and len(chosen) < most:
            chosen.add(name)
            room -= sizes[name]
    return chosen


def _requests(conversation: Conversation) -> dict[str, float]:
    requests: dict[str, float] = {}
    stop = len(conversation.messages)
    for weight in _REQUESTS:
        if said := conversation.request_before(stop):
            requests.setdefault("\n".join(own_words(piece.part.text).text for piece in said), weight)
        stop = said[0].place if said else 0
    return requests


def _reached_for(conversation: Conversation) -> tuple[Sequence[str], Sequence[str]]:
    """What the model has lately searched for and called through our tools, newest first."""
    pieces = list(conversation.pieces(max(len(conversation.messages) - _RECENT, 0)))
    calls = [piece.part for piece in reversed(pieces) if piece.part.kind == "call"]

    def given(tool: str, key: str) -> list[str]:
        values = (call.arguments.get(key) for call in calls if call.name == tool)
        return list(dict.fromkeys(value for value in values if isinstance(value, str)))

    return given(prompts.TOOLS, "query"), given(prompts.CALL, "name")
