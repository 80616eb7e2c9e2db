"""What may still be sent when we could not make a packet."""

from __future__ import annotations

from typing import NamedTuple

from clearhead.settings import Settings
from clearhead.wire.marks import marks_in, unmarked
from clearhead.wire.meter import size_of
from clearhead.wire.plain import Json
from clearhead.wire.replies.base import Replies
from clearhead.wire.request import Reader


class Sent(NamedTuple):
    request: Json
    """With the true history."""
    packet: Json
    budget: int | None
    tokens: int = 0


def is_extended(replies: Replies, last: Sent, request: Json) -> bool:
    known, items = replies.history(last.request), replies.history(request)
    return request.get("tools") == last.request.get("tools") and unmarked(items[: len(known)]) == unmarked(known)


def previous(replies: Replies, request: Json) -> Json | None:
    """The request that the history's last reply was the answer to. None if it holds no reply."""
    items = replies.history(request)
    is_reply = [replies.wire.parse(item).role == "assistant" for item in items]
    starts = [place for place, each in enumerate(is_reply) if each and place and not is_reply[place - 1]]
    return request | {replies.wire.history_key: items[: starts[-1]]} if starts else None


def substitute(replies: Replies, last: Sent | None, request: Json, settings: Settings) -> Sent | None:
    """The original if we never altered the conversation, else the last packet with the new messages.

    None if that is above a budget that the user set. The default one is our own choice, and refuses nothing.
    """
    if last is None or last.packet == last.request:
        sent = Sent(request, request, settings.budget)
    else:
        shown, new = replies.history(last.packet), replies.history(request)[len(replies.history(last.request)) :]
        # The client has moved its cache markers, and a request may have only so many.
        changed = {replies.wire.history_key: (unmarked(shown) if marks_in(new) else shown) + new}
        changed |= {"tools": last.packet["tools"]} if "tools" in request else {}
        sent = Sent(request, request | changed, last.budget)
    if sent.budget is None or settings.budget is None:
        return sent
    size = size_of(Reader(replies.wire.name, settings.user_results).read(sent.packet))
    return sent if size.tokens <= sent.budget and size.bytes <= settings.max_bytes else None
