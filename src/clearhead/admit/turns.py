"""Where a history may be cut."""

from __future__ import annotations

import itertools

from clearhead.conversation import Conversation

REQUESTS_BACK = 3
"""People ask about a paste or an attachment in their next few messages too."""


def cuts(conversation: Conversation, start: int) -> list[int]:
    """The places from `start` on at which a packet's history may begin.

    Never inside the assistant's turn, which holds its reasoning and its parallel calls; never between that turn
    and its results; and never while a call that the provider answers is open.
    """
    messages = conversation.messages
    blocked: set[int] = set()
    calls: dict[str, int] = {}
    answered_at: dict[int, int] = {}
    open_on_server: dict[str, int] = {}
    turn = start
    for place in range(start, len(messages)):
        role = messages[place].role
        if role == "assistant" and (place == start or messages[place - 1].role != "assistant"):
            turn = place
        elif role in ("assistant", "tool"):
            blocked.add(place)
        elif role == "user":
            open_on_server.clear()
        for part in messages[place].parts:
            if part.kind == "call":
                calls[part.call_id] = place
                if part.server:
                    open_on_server[part.call_id] = place
            elif part.call_id in calls and (part.kind == "other" or (part.call_id and calls[part.call_id] >= turn)):
                if part.call_id:
                    answered_at[calls[part.call_id]] = place
                open_on_server.pop(part.call_id, None)
    answered_at |= dict.fromkeys(open_on_server.values(), len(messages))
    places, busy_until = [], -1
    for place in range(start, len(messages)):
        if place > busy_until and place not in blocked:
            places.append(place)
        busy_until = max(busy_until, answered_at.get(place, -1))
    return places


def end_of_input(conversation: Conversation) -> int:
    """The place after the last message that may be folded. A prefill or a closing signal stays last."""
    end = len(conversation.messages)
    while end:
        message = conversation.messages[end - 1]
        is_signal = message.role == "tool" and all(part.kind == "other" and not part.call_id for part in message.parts)
        if not is_signal and message.role != "assistant":
            break
        end -= 1
    return end


def newest_turn(conversation: Conversation, places: list[int]) -> int:
    """Of these cuts, the last that keeps the assistant's latest turn and all that the model has yet to see."""
    end = end_of_input(conversation)
    turns = (place for place in reversed(places) if place < end and conversation.messages[place].role == "assistant")
    return next(turns, conversation.branch.start)


def latest_requests(conversation: Conversation, turns: int = REQUESTS_BACK) -> list[int]:
    """The places of the user's messages in their last few turns, and of those that end the history."""
    messages, places, end = conversation.messages, set[int](), end_of_input(conversation)
    last, stop = [end - 1], len(messages)
    while len(last) <= turns and (words := conversation.request_before(stop)):
        last.append(stop := words[0].place)
        while stop and messages[stop].role == messages[stop - 1].role == "user":
            stop -= 1
    for middle in last:
        for way in (range(middle, -1, -1), range(middle + 1, len(messages))):
            places.update(itertools.takewhile(lambda place: messages[place].role == "user", way))
    return sorted(places)
