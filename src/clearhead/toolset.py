"""When to hold some of the caller's tools back, and when that choice may change.

The tools open every prompt, so a change to them loses the whole cache and every thinking signature.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from clearhead import budget as budgets
from clearhead import prompts, repair
from clearhead.budget import Budget
from clearhead.conversation import Conversation, Decision, OwnTools, Warn
from clearhead.errors import RequestError
from clearhead.journal.branch import Branch
from clearhead.journal.events import Envelope, Toolset
from clearhead.own_tools import declared
from clearhead.prompts import tools as wording
from clearhead.settings import Settings
from clearhead.tool_search.calls import search, unwrap
from clearhead.tool_search.index import catalogue_of
from clearhead.tool_search.ranking import choose
from clearhead.wire.formats import FORMATS
from clearhead.wire.meter import Meter
from clearhead.wire.plain import Json

_TOO_LARGE = "the tools no longer fit"
_CHANGED = "the caller changed its tools"
_RESET = "the settings changed which tools are declared"
_SERVER_HELD = "the provider now holds the history"
_NEEDED = "a tool that was held back was called or named"
# Chat Completions takes 128 tools at most, ours among them.
_MOST_DECLARED = 120
# Of the room that a checkpoint has freed. The last choice may have left some of its allowance unused.
_MOST_TAKEN_BACK = 0.1
_PAGE_SHARE, _LARGEST_PAGE = 0.4, 1_500


def choose_tools(conversation: Conversation, settings: Settings, digest: str, sources: list[str]) -> list[Decision]:
    """Declare our tools, hold back those of the caller's that do not fit, and log the request's other fields.

    `digest` is that of the settings, and `sources` are the names that recall may search.
    """
    if (settled := conversation.cache.get(OwnTools)) and settled[0] == _grounds(conversation):
        return [settled[1]]
    ours = declared(conversation, settings, sources)
    chosen = _settled(conversation, ours, settings, digest)
    chosen = chosen.plus(_envelope(chosen, settings, digest))
    # Where the tools are crowded, the choice among them depends on the messages too.
    is_cut_down = len(chosen.own_tools) < len(ours)
    if not (chosen.branch.held_back or is_cut_down or budgets.is_crowded(chosen, settings, chosen.meter)):
        conversation.cache[OwnTools] = _grounds(chosen), OwnTools(chosen.own_tools)
    return chosen.since(conversation)


def why_changed(conversation: Conversation) -> str:
    """Return why this step has changed an earlier list of tools outside a compaction, or nothing."""
    rules = (event.rule for event in conversation.events if isinstance(event, Toolset))
    return next((rule for rule in rules if rule in (_TOO_LARGE, _CHANGED, _RESET, _NEEDED, _SERVER_HELD)), "")


def renew(conversation: Conversation, settings: Settings, budget: Budget, abandoned: Branch | None) -> list[Decision]:
    """After a new checkpoint, choose again for the current request. A fork takes a checkpoint with its tools."""
    if not conversation.has_new_checkpoint:
        return []
    chosen, before = conversation, conversation.branch.held_back
    if before:
        draft = conversation.plus(_renewed(conversation, settings, budget, abandoned))
        fits = draft.view_size.within(budgets.for_packet(draft, settings).room)
        is_new = draft.branch.held_back and draft.branch.held_back != before
        chosen = (
            draft
            if fits and is_new
            else conversation.plus(each for each in draft.since(conversation) if isinstance(each, Warn))
        )
    if abandoned and abandoned.held_back != chosen.branch.held_back:
        chosen = chosen.plus(repair.drop_thinking(chosen, 0))  # a checkpoint of this step's own has dropped it already
    return chosen.since(conversation)


def answer(conversation: Conversation | None, settings: Settings, name: str, arguments: Mapping[str, Any] | str) -> str:
    """Return the result of `context_tools`, or of a `context_call` that is not sound."""
    if conversation is None or not conversation.branch.held_back:
        return wording.NONE_HELD_BACK
    if name == prompts.TOOLS:
        page = min(int(budgets.plan(conversation, settings).room.tokens * _PAGE_SHARE), _LARGEST_PAGE)
        return search(conversation, arguments, conversation.meter.unscale(page), settings.embedder)
    if isinstance(outcome := unwrap(conversation, arguments), str):
        return outcome
    raise RequestError(f"this {name} is sound, and only you can run {outcome[0]}: take its arguments from unwrap")


def _settled(conversation: Conversation, ours: list[Json], settings: Settings, digest: str) -> Conversation:
    """Return the conversation with what must be held back, and with the tools that reach it declared beside `ours`."""
    before, plain = conversation.branch.held_back, conversation.plus([OwnTools(ours)])
    as_it_is = plain.plus([OwnTools(ours + _reaching(plain))]) if before and _may_hold_back(plain) else plain
    if not (reason := _why_choose_again(as_it_is, settings, digest)):
        return as_it_is
    chosen, held_back = plain, frozenset[str]()
    excess = _excess(plain, held_back)
    if excess:  # unless enough can be held back, ours give way, and recall last
        chosen = conversation.plus([OwnTools(ours[excess:])])
    if _may_hold_back(plain) and (excess or budgets.is_crowded(plain, settings, _meter(plain, held_back))):
        reaching = plain.plus([OwnTools(ours + _reaching(plain))])
        fewer = _held_back(reaching, settings, _allowance(reaching, settings))
        saves = _meter(plain, fewer).tools(reaching.own_tools) < _meter(plain, held_back).tools(ours)
        if (saves or excess) and not _excess(reaching, fewer):
            chosen, held_back = reaching, fewer
        chosen = chosen.plus(_over_tool_budget(reaching, settings))
    if held_back == before and not (before and reason == _CHANGED):
        return chosen
    rule = reason if conversation.branch.tip else "the tools do not all fit"
    return chosen.plus([Toolset(tuple(sorted(held_back)), rule)])


def _envelope(conversation: Conversation, settings: Settings, digest: str) -> list[Envelope]:
    """Return the event for the request without its history, if that has changed."""
    request = conversation.request
    ours = request.tools.offer(conversation.branch.held_back, conversation.own_tools).added
    kinds = {name: each.kind for name, each in settings.tools.items() if each.kind}
    new = Envelope(request.wire.name, request.digests, ours, digest, settings.user_results, kinds)
    return [] if new == conversation.branch.envelope else [new]


def _grounds(conversation: Conversation) -> tuple[object, ...]:
    """Return all that the choice follows from, where there is room for every tool."""
    request, branch = conversation.request, conversation.branch
    asked = request.fields, request.tool_names, request.is_server_held
    return *asked, branch.envelope, branch.held_back, conversation.meter.margin


def _renewed(
    conversation: Conversation, settings: Settings, budget: Budget, abandoned: Branch | None
) -> list[Decision]:
    if abandoned and _is_carried(conversation, settings, abandoned):
        return [Toolset(tuple(sorted(abandoned.held_back)), "carried over with its checkpoint")]
    spare = budget.room.tokens - conversation.view_size.tokens
    most = conversation.meter.tools(conversation.own_tools) + int(spare * _MOST_TAKEN_BACK)
    held_back = _held_back(conversation, settings, min(_allowance(conversation, settings), most))
    return [
        Toolset(tuple(sorted(held_back)), "chosen again at a checkpoint"),
        *_over_tool_budget(conversation, settings),
    ]


def _why_choose_again(conversation: Conversation, settings: Settings, settings_digest: str) -> str:
    """Return why the list of tools cannot simply stay as it is, or nothing if it can."""
    branch, key = conversation.branch, conversation.request.wire.tools_key
    if branch.envelope and branch.envelope.fields.get(key) != conversation.request.digests.get(key):
        return _CHANGED
    if branch.envelope and branch.envelope.settings != settings_digest:
        return _RESET
    if not branch.held_back:
        return _TOO_LARGE
    if not _may_hold_back(conversation):
        return _SERVER_HELD
    if branch.held_back & _named(conversation, conversation.first_new):
        return _NEEDED
    return _TOO_LARGE if budgets.is_over_share(budgets.plan(conversation, settings), settings) else ""


def _excess(conversation: Conversation, held_back: frozenset[str]) -> int:
    """Return how many tools the packet has too many. A caller who is past the limit has a server without one."""
    most, theirs = conversation.request.wire.most_tools, len(conversation.request.schemas)
    return max(theirs - len(held_back) + len(conversation.own_tools) - most, 0) if most and theirs <= most else 0


def _allowance(conversation: Conversation, settings: Settings) -> int:
    """Return the tokens that the tools may take. Where only their number is too large, that is all that they need."""
    whole = _meter(conversation, frozenset())
    if _excess(conversation, frozenset()) and not budgets.is_crowded(conversation, settings, whole):
        return whole.tools(conversation.own_tools) + len(conversation.request.schemas)  # for the rounding
    return budgets.for_tools(conversation, settings)


def _may_hold_back(conversation: Conversation) -> bool:
    request = conversation.request
    if not conversation.own_tools or not request.functions or request.tools.is_deferring:
        return False
    return prompts.TOOLS not in request.functions and prompts.CALL not in request.functions


def _reaching(conversation: Conversation) -> list[Json]:
    """Return the two tools that reach the held-back ones. They stay the same whichever those are."""
    catalogue, wire = catalogue_of(conversation.request), conversation.request.wire
    description = wording.search_description(len(catalogue.tools), catalogue.kinds)
    return [
        wire.tool(prompts.TOOLS, description, wording.SEARCH_SCHEMA),
        wire.tool(prompts.CALL, wording.CALL_DESCRIPTION, wording.CALL_SCHEMA),
    ]


def _held_back(conversation: Conversation, settings: Settings, allowance: int) -> frozenset[str]:
    request, optional = conversation.request, _optional(conversation, settings)
    required = _meter(conversation, optional).tools(conversation.own_tools)
    sizes = {name: size for name, size, _ in request.schemas if name in optional}
    room, most = conversation.meter.unscale(allowance - required), _MOST_DECLARED - len(request.schemas) + len(sizes)
    return optional - choose(conversation, sizes, room, most, settings.embedder)


def _over_tool_budget(conversation: Conversation, settings: Settings) -> list[Warn]:
    most = settings.tool_budget
    if (
        not most
        or (least := _meter(conversation, _optional(conversation, settings)).tools(conversation.own_tools)) <= most
    ):
        return []
    return [Warn(f"the tools that cannot be held back take {least:,} tokens, and tool_budget is {most:,}")]


def _optional(conversation: Conversation, settings: Settings) -> frozenset[str]:
    free = conversation.request.functions.keys() - _named(conversation, 0)
    return frozenset(name for name in free if not settings.for_tool(name).pinned)


def _named(conversation: Conversation, first: int) -> set[str]:
    """Return the tools that `tool_choice` names, or that the messages from place `first` on call or refer to."""
    named = set(conversation.request.wire.chosen_tools(conversation.request.values))
    for piece in conversation.pieces(first):
        named.update((piece.part.name,) if piece.part.kind == "call" else piece.part.loads)
    return named


def _is_carried(conversation: Conversation, settings: Settings, abandoned: Branch) -> bool:
    ours, theirs = conversation.branch, abandoned
    if not (ours.checkpoint and theirs.checkpoint and ours.envelope and theirs.envelope and theirs.held_back):
        return False
    key = FORMATS[ours.envelope.wire].tools_key
    same_tools = ours.envelope.fields.get(key) == theirs.envelope.fields.get(key)
    same = same_tools and ours.envelope.settings == theirs.envelope.settings
    is_theirs = ours.checkpoint.sections == theirs.checkpoint.sections
    return same and is_theirs and theirs.held_back <= _optional(conversation, settings)


def _meter(conversation: Conversation, held_back: frozenset[str]) -> Meter:
    return Meter(conversation.request, conversation.meter.margin, held_back)
