"""Where a history may be cut, and where the user's latest requests stand in it."""

from __future__ import annotations

import itertools

from clearhead.conversation import Conversation, Piece
from clearhead.wire.message import Message, Part

REQUESTS_BACK = 3
"""People ask about a paste or an attachment in their next few messages too."""


def cuts(conversation: Conversation, start: int) -> list[int]:
    """Return the places from `start` on at which a packet's history may begin.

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
    """Return the place after the last message that may be folded. A prefill or a closing signal stays last."""
    end = len(conversation.messages)
    while end:
        message = conversation.messages[end - 1]
        is_signal = message.role == "tool" and all(part.kind == "other" and not part.call_id for part in message.parts)
        if not is_signal and message.role != "assistant":
            break
        end -= 1
    return end


def newest_turn(conversation: Conversation, places: list[int]) -> int:
    """Return the last of these cuts that keeps the assistant's latest turn and all that the model has yet to see."""
    end = end_of_input(conversation)
    turns = (place for place in reversed(places) if place < end and conversation.messages[place].role == "assistant")
    return next(turns, conversation.branch.start)


def latest_requests(conversation: Conversation, turns: int = REQUESTS_BACK) -> list[int]:
    """Return the places of the user's messages in their last few turns, and of those that end the history.

    Only turns with words are counted. Of the turns since that hold nothing but attachments, the latest is added.
    """
    messages, stop = conversation.messages, len(conversation.messages)
    found = [_between_replies(conversation, end_of_input(conversation) - 1)]
    while len(found) <= turns and (words := conversation.request_before(stop)):
        found.append(_between_replies(conversation, words[0].place))
        stop = found[-1].start
    start = stop if len(found) > turns else 0
    for place in itertools.takewhile(lambda place: place >= start, reversed(conversation.user_turns)):
        if messages[place].role == "user" and any(part.is_attachment for part in messages[place].parts):
            turn = _between_replies(conversation, place)
            # After results it is a tool's picture, which the chat format has no other place for.
            if all(messages[each].role != "tool" for each in turn):
                found.append(turn)
                break
    return sorted({place for turn in found for place in turn if _own_parts(messages[place])})


def requested(conversation: Conversation, turns: int = REQUESTS_BACK) -> list[Piece]:
    """Return the parts of the user's latest requests, without any results that share a message with them."""
    places, messages = latest_requests(conversation, turns), conversation.messages
    return [Piece(place, number, part) for place in places for number, part in _own_parts(messages[place])]


def attached(conversation: Conversation, stop: int) -> list[Piece]:
    """Return all that the user has attached to the messages before a place."""
    places = itertools.takewhile(lambda place: place < stop, conversation.user_turns)
    messages = conversation.messages
    return [Piece(place, *each) for place in places for each in _own_parts(messages[place]) if each[1].is_attachment]


def _between_replies(conversation: Conversation, place: int) -> range:
    """Return the places around this one, up to the assistant's messages on either side."""
    messages, start, stop = conversation.messages, max(place, 0), place + 1
    while start and messages[start - 1].role != "assistant":
        start -= 1
    while stop < len(messages) and messages[stop].role != "assistant":
        stop += 1
    return range(start, stop)


def _own_parts(message: Message) -> list[tuple[int, Part]]:
    """Return the user's parts, with their numbers. In the Anthropic format they may follow results, in one message."""
    if message.role != "tool":
        return list(enumerate(message.parts)) if message.role == "user" else []
    results = {part.path for part in message.parts if part.kind == "result"}
    return [
        (number, part)
        for number, part in enumerate(message.parts)
        if part.path and not any(part.path[: length + 1] in results for length in range(len(part.path)))
    ]
