"""Tell, before a call runs, that it only repeats the last one."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from clearhead.conversation import Conversation
from clearhead.guard import signs
from clearhead.guard.loops import Past
from clearhead.guard.rounds import key_of
from clearhead.text import compact_json
from clearhead.toolcalls import ToolCall
from clearhead.wire.message import Part


def is_repeat(conversation: Conversation, name: str, arguments: Mapping[str, Any]) -> bool:
    """Whether the last round made this call, its result is in view, and nothing can have changed it since.

    A call that does more than read may be flaky, so it must first have given the same result twice in a row.
    """
    past = Past(conversation)
    if not past.rounds or past.rounds[-1].said:
        return False
    key = key_of(ToolCall(Part("call", compact_json(arguments), name=name)))
    number, attempts = len(past.rounds) - 1, past.rounds[-1].attempts
    last = next((attempt for attempt in attempts if attempt.key == key), None)
    if last is None or last.results[0].place < conversation.branch.start or past.is_waiting(number, last):
        return False
    if last.drains:
        return False
    if any(not other.looks and other.key != key for other in attempts) or (last.failed and signs.may_pass(last.text)):
        return False
    if last.looks and not signs.watches(last.call) and not last.media and not past.is_shortened(last):
        return True
    return any(at == number - 1 and other.outcome == last.outcome for at, other in past.same_call(number, last))
