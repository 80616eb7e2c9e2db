"""Answer the model's calls of `context_call` and `context_tools`, by which it reaches the tools that are held back."""

from __future__ import annotations

import difflib
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from clearhead.conversation import Conversation
from clearhead.errors import RequestError
from clearhead.prompts import tools as prompts
from clearhead.text import clipped, compact_json, mend, tokens
from clearhead.tool_search.index import Catalogue, catalogue_of, is_plain_word
from clearhead.tool_search.ranking import best_matches
from clearhead.wire.message import Definition
from clearhead.wire.plain import Json, plain

# `context_call`

_NAME_WIDTH = 100


def unwrap(conversation: Conversation, given: Mapping[str, Any] | str) -> tuple[str, Json] | str:
    """Return the tool and checked arguments of a `context_call`, or else a text that says what is wrong."""
    outcome = _checked(conversation, given)
    return mend(prompts.not_called(outcome)) if isinstance(outcome, str) else outcome


def as_object(given: object) -> Json | None:
    """Return arguments as a JSON object, or None. Models often write one as a string of JSON."""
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


# `context_tools`

_LONGEST_QUERY = 2_000
_NAME = re.compile(r"[\w.:/-]+")
_MOST_WHOLE, _MOST_NAMED, _MOST_DECLARED = 4, 8, 3
_FRAMING = 40
_WHOLE_SHARE = 0.75


def search(conversation: Conversation, given: Mapping[str, Any] | str, page: int, embedder: str | None) -> str:
    """Answer `context_tools` in about `page` tokens. The best match's definition is whole, however long it is."""
    arguments = as_object(given)
    query, offset = (arguments.get("query") or "", str(arguments.get("offset") or 0)) if arguments else ("", "0")
    if arguments is None or not isinstance(query, str) or not re.fullmatch(r"[0-9]{1,9}", offset):
        return prompts.BAD_SEARCH
    held_back = conversation.branch.held_back
    catalogue, first, room = catalogue_of(conversation.request), int(offset), page - _FRAMING
    if not query.strip():
        names = [tool.name for tool in catalogue.tools if tool.name in held_back][first:]
        shown = _fitting((f"{name}, " for name in names), room)
        return mend("\n".join([", ".join(names[:shown]) or prompts.NO_MATCH, *_rest(names, shown, first)]))

    ranked = _ranked(catalogue, query[:_LONGEST_QUERY], embedder)
    at_hand = [name for name in ranked[:_MOST_DECLARED] if name not in held_back]
    lines = [prompts.declared(at_hand)] if at_hand and not first else []
    names = [name for name in ranked if name in held_back][first:]
    if not names:
        return mend("\n".join(lines or [prompts.NO_MATCH]))
    definitions = [_spelled(catalogue.tools[catalogue.places[name]]) for name in names[:_MOST_WHOLE]]
    whole = _fitting(definitions, int(room * _WHOLE_SHARE))
    others = names[whole : whole + _MOST_NAMED]
    lines += [prompts.FOUND, *definitions[:whole], *([prompts.also(others)] if others else [])]
    return mend("\n".join([*lines, *_rest(names, whole + len(others), first)]))


def _ranked(catalogue: Catalogue, query: str, embedder: str | None) -> list[str]:
    """Return the names of the tools that match a query, best first.

    A query of nothing but names asks for just those. A name that is a plain word is searched for as well.
    """
    asked = list(dict.fromkeys(_NAME.findall(query)))
    exact = asked if all(name in catalogue.places for name in asked) else []
    if exact and not all(map(is_plain_word, exact)):
        return exact
    return list(dict.fromkeys(exact + [catalogue.tools[p].name for p in best_matches(catalogue, query, embedder)]))


def _spelled(tool: Definition) -> str:
    return compact_json({"name": tool.name, "description": tool.description, "parameters": tool.schema})


def _fitting(texts: Iterable[str], room: int) -> int:
    """How many fit, and at least one."""
    number = 0
    for text in texts:
        if (room := room - tokens.count(text)) < 0 and number:
            break
        number += 1
    return number


def _rest(names: Sequence[str], shown: int, first: int) -> list[str]:
    return [prompts.more(len(names) - shown, first + shown)] if shown < len(names) else []
