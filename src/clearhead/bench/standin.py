"""The summariser of a bench that has no model."""

from __future__ import annotations

import re
from collections import Counter

from clearhead.text import tokens, words

STAND_IN_NOTE = (
    "Summaries and briefs were by a stand-in, which copies the most unusual lines and is billed like a model. It"
    " never rewords, so it cannot drop a qualifier as a model may; nor can it tell what the task needs, as a model may."
)

_ROUTINE = 4  # a line is routine if each of its words is in this many lines
_TOKENS_PER_WORD = 1.9  # the policy asks for half as many words as it allows tokens


def stand_in_summary(messages: list[dict[str, str]]) -> str:
    instructions, text = (message["content"] for message in messages)
    earlier, _, transcript = text.partition("The transcript:\n")
    new = (line[1:] for line in transcript.splitlines() if line.startswith("|"))
    return _unusual([*earlier.splitlines()[1:], *new], instructions)


def stand_in_brief(messages: list[dict[str, object]]) -> str:
    """Of a checkpoint, it reads only what stands behind a bar, as the last notes do."""
    lines = []
    for text in (str(each.get("content") or "") for each in messages[:-1] if each["role"] != "system"):
        is_checkpoint = text.startswith("[Checkpoint")
        lines += [line.lstrip("|") for line in text.splitlines() if line.startswith("|") or not is_checkpoint]
    return _unusual(lines, str(messages[-1]["content"]))


def _unusual(lines: list[str], instructions: str) -> str:
    """The lines with the rarest words, within the length asked for. It does not pad, since output is dear."""
    left = int(re.findall(r"\d[\d,]*", instructions)[0].replace(",", "")) * _TOKENS_PER_WORD
    worded = {line: set(filter(str.isalpha, words(line))) for line in lines}
    uses = Counter(word for found in worded.values() for word in found)
    kept = set[str]()
    for line in sorted(worded, key=lambda line: -sum(1 / uses[word] for word in worded[line])):
        is_routine = all(uses[word] >= _ROUTINE for word in worded[line])
        if not (is_routine and kept) and (cost := tokens.count(line) + 1) <= left:
            kept.add(line)
            left -= cost
    return "\n".join(line for line in worded if line in kept)
