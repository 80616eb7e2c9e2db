"""The summariser of a bench that has no model."""

from __future__ import annotations

import re
from collections import Counter

from clearhead import tokens
from clearhead.text import words

LIMITS = (
    "summary had a stand-in for its summariser, which copies the most unusual lines and is billed like a model. It"
    " never rewords, so it cannot drop a qualifier as a model may; nor can it tell what the task needs, as a model may."
)

_ROUTINE = 4  # a line is routine if each of its words is in this many lines
_TOKENS_PER_WORD = 1.9  # the policy asks for half as many words as it allows tokens


def summarise(messages: list[dict[str, str]]) -> str:
    """Keeps the lines with the rarest words, within the length asked for. It does not pad, since output is dear."""
    instructions, text = (message["content"] for message in messages)
    left = int(re.findall(r"\d+", instructions)[0]) * _TOKENS_PER_WORD
    earlier, _, transcript = text.partition("The transcript:\n")
    new = (line[1:] for line in transcript.splitlines() if line.startswith("|"))
    worded = {line: set(filter(str.isalpha, words(line))) for line in [*earlier.splitlines()[1:], *new]}
    uses = Counter(word for found in worded.values() for word in found)
    kept = set[str]()
    for line in sorted(worded, key=lambda line: -sum(1 / uses[word] for word in worded[line])):
        is_routine = all(uses[word] >= _ROUTINE for word in worded[line])
        if not (is_routine and kept) and (cost := tokens.count(line) + 1) <= left:
            kept.add(line)
            left -= cost
    return "\n".join(line for line in worded if line in kept)
