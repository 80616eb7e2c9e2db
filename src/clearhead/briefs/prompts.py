"""Write what the author of a brief is asked, with what it needs from the parts of the journal that it cannot see."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from clearhead.briefs import notes
from clearhead.checkpoint import ledger
from clearhead.checkpoint.story import Story
from clearhead.conversation import Conversation
from clearhead.policies.fold import Folded
from clearhead.prompts import briefs as prompts
from clearhead.prompts import summaries
from clearhead.retrieval import history
from clearhead.text import clipped, tokens, words
from clearhead.text.masking import masked
from clearhead.text.tokens import line_cost
from clearhead.toolcalls import calls_in
from clearhead.toolcalls.files import Files

# Notes are dense with names in code, which take several tokens each.
_WORDS_PER_TOKEN = 0.5
# These are new input, and so paid for in full. Each may take this much, as a share of the brief's own length.
_DROPPED, _FETCHABLE = 0.6, 0.2
# A line of which this share of the words is in one line of the later notes has been carried over.
_CARRIED = 0.6
# Of a summariser's window. Where the history is longer, the rest is for the story of its older part.
_WHOLE = 0.65
# Of the story's tokens. The rest is for the marks of its gaps.
_LINES = 0.9
# Tokens kept for a message's wrapping and headings.
_FRAMING = 40


def for_the_agent(conversation: Conversation, length: int, free: int) -> str:
    """Return the message to append to the packet, in at most `free` tokens."""
    parts = [prompts.ask_the_agent(int(length * _WORDS_PER_TOKEN))]
    free -= tokens.count(parts[0]) + _FRAMING * 2
    calls = calls_in(conversation, 0, conversation.branch.start)
    names = (name for name, made in ledger.recallable(Files(calls), calls, "") if not made.is_untrusted)
    if names_kept := _within(names, min(int(length * _FETCHABLE), free // 3)):
        parts.append(prompts.fetchable(names_kept))
    if lines := _within(_dropped(conversation), min(int(length * _DROPPED), free * 2 // 3)):
        parts.append(prompts.dropped(lines))
    return "\n\n".join(parts)


def for_a_summariser(conversation: Conversation, read: Sequence[Folded], length: int, window: int) -> tuple[str, str]:
    """Return the instructions, and all of the conversation that fits the window.

    Its end whole, and the rest as a story.
    """
    instructions = prompts.ask_a_summariser(int(length * _WORDS_PER_TOKEN))
    room = max(window - tokens.count(instructions) - 2 * length - _FRAMING, window // 4)
    texts = [_part(each, room) for each in reversed(read)]
    if len(newest := _within(texts, room)) == len(texts):
        return instructions, "\n".join([prompts.TRANSCRIPT, *reversed(newest)])
    newest = _within(texts, int(room * _WHOLE))
    first = read[len(read) - len(newest)].ref if newest else f"e{conversation.ref(-1)}"
    cut = conversation.places()[int(first[1:].partition(".")[0])]
    room -= sum(map(line_cost, newest))
    last = _within((prompts.earlier(each.text) for each in [*conversation.branch.briefs().values()][-1:]), room // 2)
    older = _story(conversation, cut, room - sum(map(line_cost, last)))
    return instructions, "\n".join([*last, older, prompts.TRANSCRIPT, *reversed(newest)])


def _part(message: Folded, room: int) -> str:
    """Return a message for the summariser's transcript, clipped so that it cannot take all of the room."""
    text = masked(clipped(message.text, room // 2) if not tokens.fits(message.text, room // 2) else message.text)
    return summaries.part(message.ref, message.author, message.authority == "untrusted", text)


def _story(conversation: Conversation, cut: int, allowance: int) -> str:
    calls = calls_in(conversation, 0, cut)
    story = Story(conversation, cut, calls, Files(calls))
    asked = [each for each in conversation.pieces(0, cut) if conversation.is_users(each)]
    said = (summaries.part(conversation.label(each), "user", False, masked(each.part.text)) for each in asked[::-1])
    users = _within(said, allowance // 3)[::-1]
    worthy, rest = story.others("")
    for lines in ([line for line in worthy + rest if line.paragraph], worthy, rest):
        story.add(lines, (allowance - sum(map(line_cost, users))) * _LINES - story.tokens)
    return "\n".join([prompts.OLDER_STORY, *users, story.section("", 0, cut).text.strip()])


def _dropped(conversation: Conversation) -> Iterator[str]:
    """Return the findings and decisions of earlier briefs that are out of view, the most relevant first."""
    visible = history.visible_text(conversation, conversation.branch.start)
    recent = conversation.shown_from(conversation.branch.start)
    in_hand = set(words("\n".join(part.written for message in recent for part in message.parts)))
    later, scores = list[set[str]](), dict[str, float]()
    for brief in reversed(conversation.branch.briefs().values()):
        lasting = [each.text for each in notes.entries(brief.text) if each.section in ("fact", "decision", notes.DONE)]
        for text, its in ((text, set(words(text))) for text in lasting):
            if its and text not in visible and not any(len(its & other) >= _CARRIED * len(its) for other in later):
                scores[text] = len(its & in_hand) / len(its)
            later.append(its)
    return iter(sorted(scores, key=lambda text: -scores[text]))


def _within(texts: Iterable[str], allowance: int) -> list[str]:
    """Return the first texts, as far as they fit."""
    kept = []
    for text in texts:
        if (allowance := allowance - line_cost(text) - 1) < 0:
            break
        kept.append(text)
    return kept
