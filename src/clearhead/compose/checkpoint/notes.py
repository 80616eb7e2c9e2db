"""What the assistant last said, for a checkpoint."""

from __future__ import annotations

from clearhead import phrases
from clearhead.compose.section import Section, line_cost
from clearhead.conversation import Conversation

_REMARKS_READ = 30
_SHORTEST_REMARK = 110


def notes(conversation: Conversation, cut: int, allowance: int, for_question: int) -> Section:
    """The assistant's last remarks, where its findings and plans tend to be.

    What the user's current request replies to comes first and has some more allowance, since "yes, the second
    one" means nothing without it.
    """
    request = conversation.request_before(len(conversation.messages))
    remarks: dict[int, str] = {}
    left = allowance - line_cost(phrases.NOTES)
    if request and 0 < (asked := request[0].place) <= cut:
        remarks[asked - 1] = _closing_words(conversation, asked - 1, left + for_question)
        left -= max(line_cost(remarks[asked - 1]) - for_question, 0)
    for place in reversed(range(max(cut - _REMARKS_READ, 0), cut)):
        remark = _closing_words(conversation, place, min(left, allowance // 2))
        if place not in remarks and len(remark) > _SHORTEST_REMARK:
            remarks[place], left = remark, left - line_cost(remark)
    lines = [remarks[place] for place in sorted(remarks) if remarks[place]]
    return Section("\n".join([phrases.NOTES, *lines]), set(remarks)) if lines else Section()


def _closing_words(conversation: Conversation, place: int, allowance: int) -> str:
    """Whole paragraphs, from the end: a sentence alone could lose the doubt that its neighbour expressed."""
    message, ref = conversation.messages[place], f"e{conversation.ref(place)}"
    said = "\n".join(part.text for part in message.parts if part.kind == "text" and message.role == "assistant")
    paragraphs = [" ".join(each.split()) for prose in said.split("```")[::2] for each in prose.split("\n\n")]
    paragraphs, line = list(filter(None, paragraphs)), ""
    for first in reversed(range(len(paragraphs))):
        longer = phrases.said(ref, " ".join(paragraphs[first:]), whole=not first and "```" not in said)
        if line_cost(longer) > allowance:
            break
        line = longer
    return line
