"""The section of a checkpoint that holds a model's brief."""

from __future__ import annotations

from clearhead.checkpoint.section import Section
from clearhead.conversation import Conversation
from clearhead.prompts import briefs as prompts
from clearhead.text import clipped
from clearhead.text.tokens import line_cost


def brief_section(conversation: Conversation, cut: int, allowance: int) -> Section:
    """Return the section with the brief that has come since the last checkpoint. A long one loses its middle."""
    if (brief := conversation.branch.brief) is None:
        return Section()
    ref, read_to = [*conversation.branch.briefs()][-1], conversation.ref(brief.length - 1)
    text = prompts.section(ref, read_to, brief.text, brief.is_tainted)
    if line_cost(text) > allowance:
        rest = prompts.rest(ref, conversation.can_recall)
        left = allowance - line_cost(prompts.section(ref, read_to, "", brief.is_tainted)) - line_cost(rest)
        lines, kept = [clipped(line, max(left, 0)) for line in brief.text.splitlines()], set[int]()
        # It begins with the objective, and ends with what comes next.
        for number in sorted(range(len(lines)), key=lambda number: min(number, 2 * (len(lines) - 1 - number))):
            if (left := left - line_cost(lines[number]) - 1) < 0:
                break
            kept.add(number)
        if not kept:
            return Section()
        text = prompts.section(ref, read_to, "\n".join(lines[each] for each in sorted(kept)), brief.is_tainted)
        text += f"\n{rest}"
    return Section(text, set(range(min(brief.length, cut))))
