"""Find what may still be sent when we could not make a packet. This needs no store."""

from __future__ import annotations

from typing import NamedTuple

from clearhead.settings import Settings
from clearhead.wire.formats.base import WireFormat
from clearhead.wire.meter import size_of
from clearhead.wire.plain import Json
from clearhead.wire.request import Reader


class Sent(NamedTuple):
    """A request, and what went upstream for it."""

    request: Json
    """With the true history."""
    packet: Json
    budget: int | None
    tokens: int = 0


def is_extended(wire: WireFormat, last: Sent, request: Json) -> bool:
    """Return whether a request only adds messages to the last one."""
    known, items = wire.history(last.request), wire.history(request)
    has_same_tools = request.get(wire.tools_key) == last.request.get(wire.tools_key)
    return has_same_tools and wire.unmarked(items[: len(known)]) == wire.unmarked(known)


def previous(wire: WireFormat, request: Json) -> Json | None:
    """Return the request that the history's last reply answered. None if it holds no reply."""
    items = wire.history(request)
    is_reply = [wire.parse(item).role == "assistant" for item in items]
    starts = [place for place, each in enumerate(is_reply) if each and place and not is_reply[place - 1]]
    return request | {wire.history_key: items[: starts[-1]]} if starts else None


def substitute(wire: WireFormat, last: Sent | None, request: Json, settings: Settings) -> Sent | None:
    """Return the original if we never altered the conversation, else the last packet with the new messages.

    None if that is above a budget that the user set. The default one is our own choice, and refuses nothing.
    """
    if last is None or last.packet == last.request:
        sent = Sent(request, request, settings.budget)
    else:
        shown, new = wire.history(last.packet), wire.history(request)[len(wire.history(last.request)) :]
        # The client has moved its cache markers, and a request may have only so many.
        changed = {wire.history_key: (wire.unmarked(shown) if wire.marks_in(new) else shown) + new}
        if wire.tools_key in last.packet:
            changed[wire.tools_key] = last.packet[wire.tools_key]
        sent = Sent(request, request | changed, last.budget)
    if sent.budget is None or settings.budget is None:
        return sent
    size = size_of(Reader(wire.name, settings.user_results).read(sent.packet))
    return sent if size.tokens <= sent.budget and size.bytes <= settings.max_bytes else None
