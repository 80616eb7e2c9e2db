"""Leave a long task where it stands, ahead of the checkpoint, so that no compaction pays for it again.

Some providers match their cache only at the end of a message. The assistant's own first sentence stands between the
task and the checkpoint, since some servers demand that the two sides take turns.
"""

from __future__ import annotations

import itertools
from typing import NamedTuple

from clearhead.conversation import Conversation
from clearhead.text import tokens
from clearhead.text.sentences import spans

_LEAST_TOKENS = 200
_LONGEST_REPLY = 200
_REPLY_FRAMING = 6


class Opening(NamedTuple):
    messages: int = 0
    reply: str = ""
    tokens: int = 0
    replied_at: int = 0


def opening(conversation: Conversation, cut: int, most: int) -> Opening:
    """Only while the first messages are all that the user has said, so that nothing can have replaced them."""
    messages, meter, wire = conversation.messages, conversation.meter, conversation.request.wire
    first = list(itertools.takewhile(lambda message: message.role == "user", messages[:cut]))
    size = meter.messages(first).tokens
    if not _LEAST_TOKENS <= size <= most or any(part.kind != "text" for message in first for part in message.parts):
        return Opening()
    if any(map(conversation.is_in_users_turn, conversation.pieces(len(first)))) or not wire.takes_bare_reply(messages):
        return Opening()
    for piece in conversation.pieces(len(first), cut):
        if piece.part.kind == "text" and messages[piece.place].role == "assistant":
            start, end = next(iter(spans(piece.part.text[: 2 * _LONGEST_REPLY])), (0, 0))
            if 0 < end - start <= _LONGEST_REPLY and "```" not in (reply := piece.part.text[start:end]):
                cost = meter.scale(tokens.count(reply)) + _REPLY_FRAMING
                return Opening(len(first), reply, size + cost, piece.place)
    return Opening()
