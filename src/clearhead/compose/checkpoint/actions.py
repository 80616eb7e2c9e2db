"""What the agent has done, for a checkpoint."""

from __future__ import annotations

from collections.abc import Callable

from clearhead import phrases
from clearhead.beliefs import calls
from clearhead.compose.section import Section, line_cost
from clearhead.conversation import Conversation
from clearhead.wire.message import Part

_RECENT_SHARE = 0.6


def actions(conversation: Conversation, cut: int, allowance: int, for_effects: int) -> Section:
    """The latest calls, and before them those that changed files.

    Calls that reached outside the workspace come first and have an allowance of their own: they must not be repeated.
    """
    results = calls.made(conversation, cut)
    lines: dict[tuple[int, int], str] = {}
    places: set[int] = set()

    def add(wanted: Callable[[Part], bool], left: float) -> int:
        """Newest first, as far as they fit. Returns the tokens used."""
        used = 0
        for key, (call, result) in reversed(results.items()):
            if key not in lines and wanted(call.part):
                ending = (
                    (conversation.label(result), calls.ending(conversation, call, result)) if result else (None, "")
                )
                line = phrases.action(f"e{conversation.ref(call.place)}", calls.describe(call.part), *ending)
                if used + line_cost(line) > left:
                    break
                lines[key], used = line, used + line_cost(line)
                places.update((call.place, (result or call).place))
        return used

    left = allowance - line_cost(phrases.ACTIONS) - line_cost(phrases.actions_omitted(len(results)))
    left -= max(add(calls.reaches_outside, for_effects + left) - for_effects, 0)
    left -= add(lambda _: True, left * _RECENT_SHARE)
    left -= add(calls.changes_files, left)
    add(lambda _: True, left)
    if not lines:
        return Section()
    omitted = [phrases.actions_omitted(len(results) - len(lines))] if len(lines) < len(results) else []
    return Section("\n".join([phrases.ACTIONS, *omitted, *(lines[key] for key in sorted(lines))]), places)
