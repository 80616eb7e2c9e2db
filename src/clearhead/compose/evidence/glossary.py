"""One line for each name that the agent uses or a file in hand defines, where the packet would not show it."""

from __future__ import annotations

import heapq
import re
from collections import defaultdict
from collections.abc import Callable

from clearhead.compose.evidence.attention import fading_by_place
from clearhead.compose.evidence.passages import Excerpt, Passage
from clearhead.compose.section import line_cost
from clearhead.conversation import Conversation
from clearhead.prompts import checkpoint as prompts
from clearhead.wire.message import Part

# Paths, and words that are joined by an underscore or a capital: what a model cannot guess, and has to copy.
_NAME = re.compile(r"(?<![\w./-])[\w.-]*+(?:/[\w.-]++)++|\b(?:[A-Za-z]*+_\w{3,}|[A-Z]?[a-z]++[A-Z]\w+)")
_DEFINITION = re.compile(r"\b(?:def|class|function|func|fn|struct|enum|trait|interface) (\w{4,})")
# What a file in hand defines counts as used by the attention to this many characters of its passage.
_NAME_CHARACTERS = 1_500
# These bound the work of a compaction.
_READ_OF_A_PART, _MOST_PASSAGES, _MOST_NAMES = 4_000, 250, 400
_LONGEST_LINE = 160


def glossary(
    conversation: Conversation, passages: list[Passage], in_view: str, title: Callable[[Passage], str], allowance: int
) -> dict[str, list[tuple[Passage, str]]]:
    """The lines under their titles, each with the passage that it is from."""
    fading, use = fading_by_place(conversation), defaultdict[str, float](float)
    holders: defaultdict[str, list[Passage]] = defaultdict(list)
    for each in heapq.nlargest(_MOST_PASSAGES, passages, key=lambda each: each.attention * each.weight):
        for name in dict.fromkeys(_NAME.findall(each.text)):
            holders[name].append(each)
        for name in _DEFINITION.findall(each.text) if isinstance(each.of, Excerpt) else ():
            holders[name].append(each)
            use[name] += _NAME_CHARACTERS * each.attention * each.weight
    for place, message in enumerate(conversation.messages):
        for part in message.parts if message.role == "assistant" else ():
            for name in _names_in(part) & holders.keys():
                use[name] += fading[place]
    groups: dict[str, list[tuple[Passage, str]]] = {}
    allowance -= line_cost(prompts.GLOSSARY)
    for name in heapq.nlargest(_MOST_NAMES, use, key=use.__getitem__):
        if name not in in_view and (found := _best_line(name, holders[name])):
            heading = title(found[0])
            if (
                allowance := allowance - line_cost(found[1]) - 1 - (0 if heading in groups else line_cost(heading))
            ) < 0:
                break
            groups.setdefault(heading, []).append(found)
            in_view += f"\n{found[1]}"
    return groups


def _names_in(part: Part) -> frozenset[str]:
    if _NAME not in part.worked_out:
        part.worked_out[_NAME] = frozenset(_NAME.findall(part.written[:_READ_OF_A_PART]))
    names: frozenset[str] = part.worked_out[_NAME]
    return names


def _best_line(name: str, holders: list[Passage]) -> tuple[Passage, str] | None:
    """The line that defines it, or else one of a file, or else any."""
    lines = [
        (name not in _DEFINITION.findall(line), not isinstance(each.of, Excerpt), each, line)
        for each in holders[:10]
        for line in map(str.strip, each.text.splitlines())
        if name in line and len(line) <= _LONGEST_LINE
    ]
    return min(lines, key=lambda each: each[:2])[2:] if lines else None
