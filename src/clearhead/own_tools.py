"""Which of our own tools a packet declares."""

from __future__ import annotations

from clearhead import phrases
from clearhead.conversation import Conversation
from clearhead.settings import Settings
from clearhead.wire.plain import Json


def declared(conversation: Conversation, settings: Settings) -> list[Json]:
    """Only beside the caller's own: an agent without tools has no loop that could answer ours."""
    request = conversation.request
    theirs = [name for name, _, _ in request.schemas]
    if not settings.own_tools or not theirs or phrases.RECALL in theirs or request.is_server_held:
        return []
    return [request.wire.tool(phrases.RECALL, phrases.RECALL_DESCRIPTION, phrases.RECALL_SCHEMA)]
