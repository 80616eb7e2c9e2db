"""Decide whether a request that has just come is a question to which a chat's room should go."""

from __future__ import annotations

from typing import NamedTuple

from clearhead.conversation import Conversation
from clearhead.retrieval import history
from clearhead.retrieval.need import Need, requested
from clearhead.settings import Settings
from clearhead.settings.retrieval import CONVERSATION


class Question(NamedTuple):
    looks_back: bool
    """Whether it clearly asks about what was said before. Then sentences that may or may not be rules give way."""


def open_question(conversation: Conversation, cut: int, settings: Settings) -> Question | None:
    """The question that ends a chat, if the checkpoint is to leave its free room to the turns that answer it."""
    request = conversation.request_before(len(conversation.messages))
    if not request or request[0].place < max(len(conversation.messages) - 1, cut):
        return None
    if settings.policy != "belief" or not settings.retrieval.allows(CONVERSATION):
        return None
    need = Need(requested(conversation))
    if not need.wants_an_answer or conversation.branch.steps or not history.is_mostly_talk(conversation):
        return None
    return Question(False)
