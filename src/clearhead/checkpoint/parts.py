"""The parts of a checkpoint that take room before the story and the working set do.

To add a section, write a function like these in a file of its own, and list it in `PARTS`.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from clearhead.checkpoint.brief import brief_section
from clearhead.checkpoint.instructions import instructions, todo_list
from clearhead.checkpoint.ledger import changed_files
from clearhead.checkpoint.section import Section
from clearhead.checkpoint.story import Story
from clearhead.conversation import Conversation
from clearhead.settings import Settings
from clearhead.toolcalls import PlacedCall
from clearhead.toolcalls.files import Files

INSTRUCTIONS_SHARE = 0.45
_MOST_NAMED = 9


class Material(NamedTuple):
    """What a section is written from: the messages before `cut`, and what their calls did."""

    conversation: Conversation
    cut: int
    settings: Settings
    calls: list[PlacedCall]
    files: Files
    story: Story
    sent_whole: set[tuple[int, int]]
    """The parts of messages that the packet shows in any case."""


class Part(NamedTuple):
    """How one part is written, how much room it may take, and where it stands."""

    write: Callable[[Material, int], Section]
    """Returns the section within so many tokens. It may instead add lines to the story."""
    share: float
    """The most that it may take of the room."""
    position: int = 0
    """Lower ones stand first. Negative ones come before the story, and the others after it."""
    is_of_state: bool = False
    """Whether `share` is a share of `shares.state`, and so follows that setting."""


def _answers(material: Material, allowance: int) -> Section:
    story = material.story
    story.add(story.answers() + story.latest_notice(), allowance)
    lost = ", ".join([line.calls[-1].ref for line in story.answers() if line not in story.chosen][:_MOST_NAMED])
    return Section(warnings=[f"the answers or refusals {lost} did not fit: raise the budget"] if lost else [])


def _effects(material: Material, allowance: int) -> Section:
    material.story.add(material.story.effects(), allowance)
    return Section()


def _instructions(material: Material, allowance: int) -> Section:
    conversation, cut, settings, calls, files, _, sent_whole = material
    return instructions(conversation, cut, calls, files, settings, sent_whole, allowance)


CLAIMS_POSITION = 30
"""Where the claims stand. They share their room with the user's words, and so are no part of this list."""

# In the order in which they take room. The work goes wrong without them, so together they may exceed the state share.
PARTS = {
    "answers": Part(_answers, 0.15),
    "todo": Part(lambda material, allowance: todo_list(material.calls, allowance), 0.1, 20),
    "instructions": Part(_instructions, INSTRUCTIONS_SHARE, -10),
    "effects": Part(_effects, 0.12),
    "changed": Part(lambda material, allowance: changed_files(material.files, allowance), 0.12, 40, is_of_state=True),
    "brief": Part(lambda material, allowance: brief_section(material.conversation, material.cut, allowance), 0.25, 10),
}
