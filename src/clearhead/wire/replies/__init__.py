"""What comes back from a provider, in each format: responses, streams and errors."""

from __future__ import annotations

from clearhead.wire.replies.anthropic import AnthropicReplies
from clearhead.wire.replies.base import Replies
from clearhead.wire.replies.chat import ChatReplies
from clearhead.wire.replies.responses import ResponsesReplies

REPLIES: dict[str, Replies] = {each.wire.name: each for each in (ChatReplies(), ResponsesReplies(), AnthropicReplies())}


def served_at(path: str) -> Replies | None:
    """The format of an endpoint. Gateways put their own prefixes before it."""
    return next((each for each in REPLIES.values() if path.rstrip("/").endswith(each.path)), None)
