"""When to hold some of the caller's tools back, and when that choice may change.

The tools open every prompt, so a change to them loses the whole cache and every thinking signature.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from clearhead import budget as budgets
from clearhead import prompts, repair
from clearhead.budget import Budget
from clearhead.conversation import Conversation
from clearhead.errors import RequestError
from clearhead.journal.branch import Branch
from clearhead.journal.events import Checkpoint, Toolset
from clearhead.prompts import tools as wording
from clearhead.settings import Settings
from clearhead.tool_search.calls import search, unwrap
from clearhead.tool_search.index import catalogue_of
from clearhead.tool_search.ranking import choose
from clearhead.view import view, view_size
from clearhead.wire.formats import FORMATS
from clearhead.wire.meter import Meter
from clearhead.wire.plain import Json

_TOO_LARGE = "the tools no longer fit"
_CHANGED = "the caller changed its tools"
_RESET = "the settings changed which tools are declared"
_NEEDED = "a tool that was held back was called or named"
# Chat Completions takes 128 tools at most, ours among them.
_MOST_DECLARED = 120
# Of the room that a checkpoint has freed. The last choice may have left some of its allowance unused.
_MOST_TAKEN_BACK = 0.1
_PAGE_SHARE, _LARGEST_PAGE = 0.4, 1_500


def settle(conversation: Conversation, settings: Settings, settings_digest: str, known: int) -> str:
    """Hold back what must be, and declare the tools that reach it. Returns why an earlier list changed, if it did."""
    before, ours = conversation.branch.held_back, conversation.own_tools
    reaching = _reaching(conversation) if before and _may_hold_back(conversation) else []
    conversation.own_tools = ours + reaching
    if not (reason := _upset(conversation, settings, settings_digest, known)):
        return ""
    conversation.own_tools, held_back = ours, frozenset[str]()
    if _may_hold_back(conversation) and budgets.is_crowded(conversation, settings, _meter(conversation, held_back)):
        conversation.own_tools = ours + _reaching(conversation)
        held_back = _held_back(conversation, settings, budgets.for_tools(conversation, settings))
        if _meter(conversation, held_back).tools(conversation.own_tools) >= _meter(conversation, frozenset()).tools(
            ours
        ):
            conversation.own_tools, held_back = ours, frozenset()
    if held_back == before and not (before and reason == _CHANGED):
        return ""
    is_first = conversation.branch.tip is None
    conversation.record(Toolset(tuple(sorted(held_back)), "the tools do not all fit" if is_first else reason))
    return "" if is_first else reason


def renew(conversation: Conversation, settings: Settings, budget: Budget, left: Branch | None) -> Budget:
    """After a new checkpoint, choose again for the current request. A fork takes a checkpoint with its tools."""
    if not any(isinstance(event, Checkpoint) for event in conversation.events):
        return budget
    if conversation.branch.held_back:
        draft = conversation.draft()
        draft.record(_renewed(conversation, settings, budget, left))
        renewed, held_back = budgets.widened(draft, budgets.plan(draft, settings), settings), draft.branch.held_back
        fits = draft.meter.messages(view(draft)).within(renewed.room)
        if fits and held_back and held_back != conversation.branch.held_back:
            conversation.adopt(draft)
            budget = renewed
    if left and left.held_back != conversation.branch.held_back:
        repair.drop_thinking(conversation, 0)  # a checkpoint of this step's own has dropped it already
    return budget


def answer(conversation: Conversation | None, settings: Settings, name: str, arguments: Mapping[str, Any] | str) -> str:
    """The result of `context_tools`, or of a `context_call` that is not sound."""
    if conversation is None or not conversation.branch.held_back:
        return wording.NONE_HELD_BACK
    if name == prompts.TOOLS:
        page = min(int(budgets.plan(conversation, settings).room.tokens * _PAGE_SHARE), _LARGEST_PAGE)
        return search(conversation, arguments, conversation.meter.unscale(page), settings.embedder)
    if isinstance(outcome := unwrap(conversation, arguments), str):
        return outcome
    raise RequestError(f"this {name} is sound, and only you can run {outcome[0]}: take its arguments from unwrap")


def _renewed(conversation: Conversation, settings: Settings, budget: Budget, left: Branch | None) -> Toolset:
    if left and _is_carried(conversation, settings, left):
        return Toolset(tuple(sorted(left.held_back)), "carried over with its checkpoint")
    meter = conversation.meter
    spare = budget.room.tokens - view_size(conversation).tokens
    most = meter.tools(conversation.own_tools) + int(spare * _MOST_TAKEN_BACK)
    held_back = _held_back(conversation, settings, min(budgets.for_tools(conversation, settings), most))
    return Toolset(tuple(sorted(held_back)), "chosen again at a checkpoint")


def _upset(conversation: Conversation, settings: Settings, settings_digest: str, known: int) -> str:
    """Why the list cannot simply stay as it is."""
    branch, key = conversation.branch, conversation.request.wire.tools_key
    if branch.envelope and branch.envelope.fields.get(key) != conversation.request.digests.get(key):
        return _CHANGED
    if branch.envelope and branch.envelope.settings != settings_digest:
        return _RESET
    if not branch.held_back:
        return _TOO_LARGE
    if not _may_hold_back(conversation):
        return "the provider now holds the history"
    if branch.held_back & _named(conversation, known):
        return _NEEDED
    return _TOO_LARGE if budgets.is_over_share(budgets.plan(conversation, settings), settings) else ""


def _may_hold_back(conversation: Conversation) -> bool:
    request = conversation.request
    if not conversation.own_tools or not request.functions or request.tools.is_deferring:
        return False
    return prompts.TOOLS not in request.functions and prompts.CALL not in request.functions


def _reaching(conversation: Conversation) -> list[Json]:
    """They describe all the tools, so they stay the same whichever are held back."""
    catalogue, wire = catalogue_of(conversation.request), conversation.request.wire
    description = wording.search_description(len(catalogue.tools), catalogue.kinds)
    return [
        wire.tool(prompts.TOOLS, description, wording.SEARCH_SCHEMA),
        wire.tool(prompts.CALL, wording.CALL_DESCRIPTION, wording.CALL_SCHEMA),
    ]


def _held_back(conversation: Conversation, settings: Settings, allowance: int) -> frozenset[str]:
    request, optional = conversation.request, _optional(conversation, settings)
    required = _meter(conversation, optional).tools(conversation.own_tools)
    if settings.tool_budget and required > settings.tool_budget:
        conversation.warnings.append(
            f"the tools that cannot be held back take {required:,} tokens, and tool_budget is {settings.tool_budget:,}"
        )
    sizes = {name: size for name, size, _ in request.schemas if name in optional}
    room, most = conversation.meter.unscale(allowance - required), _MOST_DECLARED - len(request.schemas) + len(sizes)
    return optional - choose(conversation, sizes, room, most, settings.embedder)


def _optional(conversation: Conversation, settings: Settings) -> frozenset[str]:
    free = conversation.request.functions.keys() - _named(conversation, 0)
    return frozenset(name for name in free if not settings.for_tool(name).pinned)


def _named(conversation: Conversation, first: int) -> set[str]:
    """The tools that `tool_choice` names, or that the messages from place `first` on call or refer to."""
    named = set(conversation.request.wire.chosen_tools(conversation.request.values))
    for piece in conversation.pieces(first):
        named.update((piece.part.name,) if piece.part.kind == "call" else piece.part.loads)
    return named


def _is_carried(conversation: Conversation, settings: Settings, left: Branch) -> bool:
    ours, theirs = conversation.branch, left
    if not (ours.checkpoint and theirs.checkpoint and ours.envelope and theirs.envelope and theirs.held_back):
        return False
    key = FORMATS[ours.envelope.wire].tools_key
    same_tools = ours.envelope.fields.get(key) == theirs.envelope.fields.get(key)
    same = same_tools and ours.envelope.settings == theirs.envelope.settings
    is_theirs = ours.checkpoint.sections == theirs.checkpoint.sections
    return same and is_theirs and theirs.held_back <= _optional(conversation, settings)


def _meter(conversation: Conversation, held_back: frozenset[str]) -> Meter:
    return Meter(conversation.request, conversation.meter.margin, held_back)
