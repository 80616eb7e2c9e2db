"""`context_call`: the model's way to a tool that is not declared."""

from __future__ import annotations

import difflib
import json
from collections.abc import Mapping
from typing import Any

from clearhead.conversation import Conversation
from clearhead.errors import RequestError
from clearhead.prompts import tools as prompts
from clearhead.text import clipped, compact_json, mend
from clearhead.wire.plain import Json, plain

_NAME_WIDTH = 100


def unwrap(conversation: Conversation, given: Mapping[str, Any] | str) -> tuple[str, Json] | str:
    """The caller's tool and its checked arguments, else the text that tells the model what is wrong."""
    outcome = _checked(conversation, given)
    return mend(prompts.not_called(outcome)) if isinstance(outcome, str) else outcome


def as_object(given: object) -> Json | None:
    """Models often write an object as a string of JSON. Numbers stay numbers, as in a direct call."""
    try:
        parsed = plain(json.loads(given or "{}", strict=False) if isinstance(given, str) else given)
        json.dumps(parsed, allow_nan=False)
    except (ValueError, RecursionError, RequestError):
        return None
    return parsed if isinstance(parsed, dict) else None


def _checked(conversation: Conversation, given: Mapping[str, Any] | str) -> tuple[str, Json] | str:
    from clearhead.tool_search.schema import faults

    call = as_object(given) or {}
    name, arguments = call.get("name"), {} if call.get("arguments") is None else as_object(call["arguments"])
    if not isinstance(name, str) or arguments is None or call.keys() - {"name", "arguments"}:
        return prompts.BAD_CALL
    request = conversation.request
    names = [each for each, _, _ in request.schemas]
    if name not in names:
        name = clipped(name, _NAME_WIDTH)
        return prompts.unknown(name, difflib.get_close_matches(name, names, n=2))
    # The history can withdraw a tool that it refers to, and only the provider enforces that.
    if name not in request.functions or any(name in piece.part.loads for piece in conversation.pieces()):
        return prompts.direct_only(name)
    schema = request.functions[name].schema
    return (
        prompts.misfit(name, found, compact_json(schema)) if (found := faults(arguments, schema)) else (name, arguments)
    )
