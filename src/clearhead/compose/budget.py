"""How much a packet may hold."""

from __future__ import annotations

import sys
from dataclasses import dataclass

from clearhead import prices
from clearhead.conversation import Conversation
from clearhead.errors import BudgetError
from clearhead.lazy import lazy
from clearhead.settings import Settings
from clearhead.wire.measures import reserve_in
from clearhead.wire.meter import Meter, Size

WORKING_ALLOWANCE = 48_000
_MOST_PICTURES = 100
_MOST_FOR_TOOLS = 12_000
_LARGEST_TOOL_SHARE = 0.75
# A checkpoint keeps a request whole only while it is well within the room.
_REQUEST_FACTOR = 2


@dataclass(frozen=True)
class Budget:
    limit: Size
    control: Size
    origin: str
    """Where the limit on tokens comes from, for error messages."""

    @lazy
    def room(self) -> Size:
        """What the control layer leaves for the other three."""
        return self.limit.minus(self.control)

    def error(self, conversation: Conversation, parts: dict[str, int], advice: str) -> BudgetError:
        meter = conversation.meter
        sizes = {"system prompt and output schema": meter.prompt(), "tool schemas": meter.tools(conversation.own_tools)}
        listed = ", ".join(f"{name} {size:,}" for name, size in (sizes | parts).items() if size)
        return BudgetError(f"what cannot shrink is too large for {self.origin}. In tokens: {listed}. {advice}")


def plan(conversation: Conversation, settings: Settings, meter: Meter | None = None) -> Budget:
    control = (meter or conversation.meter).control(conversation.own_tools)
    tokens = settings.budget or control.tokens + WORKING_ALLOWANCE
    origin = f"the budget of {tokens:,} tokens"
    if (ceiling := _ceiling(conversation, settings)) and ceiling[0] < tokens:
        tokens, origin = ceiling
    return Budget(Size(tokens, settings.max_bytes, _MOST_PICTURES), control, origin)


def is_over_share(budget: Budget, settings: Settings) -> bool:
    """The default budget is made to hold the control layer, so there only the window can be too small."""
    is_default = budget.room.tokens == WORKING_ALLOWANCE and not settings.budget
    return budget.control.tokens > settings.shares.control * budget.limit.tokens and not is_default


def is_crowded(conversation: Conversation, settings: Settings, meter: Meter) -> bool:
    """Whether the tools that this meter counts leave too little of the budget, or pass `tool_budget`."""
    budget, tools = plan(conversation, settings, meter), meter.tools(conversation.own_tools)
    if settings.tool_budget:
        return tools > settings.tool_budget or is_over_share(budget, settings)
    eats_allowance = not settings.budget and budget.room.tokens < WORKING_ALLOWANCE < tools
    return eats_allowance or is_over_share(budget, settings)


def for_tools(conversation: Conversation, settings: Settings) -> int:
    """The tokens that the schemas may take once some are held back, ours included.

    Each further tool is less likely to be needed than the last, so their part falls as the budget grows.
    """
    ceiling, meter = _ceiling(conversation, settings), conversation.meter
    limit = min(settings.budget or sys.maxsize, ceiling[0] if ceiling else sys.maxsize)
    free = max(limit - meter.prompt(), 0)
    asked = sum(meter.part(piece.part) for piece in conversation.request_before(len(conversation.messages)))
    usual = int(free * min(_MOST_FOR_TOOLS / (free + _MOST_FOR_TOOLS), _LARGEST_TOOL_SHARE))
    most = min(int(settings.shares.control * limit) - meter.prompt(), free - min(_REQUEST_FACTOR * asked, free // 2))
    return min(settings.tool_budget or usual, most)


def check_control(conversation: Conversation, budget: Budget, settings: Settings) -> None:
    if is_over_share(budget, settings):
        remedy = "raise the budget" if budget.limit.tokens == settings.budget else "lower the reserve"
        advice = f"These may take {settings.shares.control:.0%} of it (shares.control): shorten them, or {remedy}."
        raise budget.error(conversation, {}, advice + _about_tools(conversation, budget, settings))
    if budget.room.bytes <= 0:
        raise BudgetError(
            f"the request without its history is {budget.control.bytes:,} bytes, "
            f"and max_bytes is {settings.max_bytes:,}: raise that, or shorten the system prompt and the tools"
        )


def _ceiling(conversation: Conversation, settings: Settings) -> tuple[int, str] | None:
    """What the model's window allows, and how to say so."""
    if not (window := settings.window or prices.window(conversation.request.model)):
        return None
    reserves = (settings.reserve, conversation.request.reply_tokens, reserve_in(window))
    reserve = next(value for value in reserves if value is not None)
    return window - reserve, f"the model's window of {window:,} tokens, less {reserve:,} reserved for the reply"


def _about_tools(conversation: Conversation, budget: Budget, settings: Settings) -> str:
    if conversation.branch.held_back:
        return " Tools that are pinned, built in, named by tool_choice or already called cannot be held back."
    prompt_fits = conversation.meter.prompt() < settings.shares.control * budget.limit.tokens
    if prompt_fits and conversation.request.functions and not settings.own_tools and settings.policy != "full":
        return " With own_tools=True, wrap or the proxy, the tools that do not fit are held back behind a search."
    return ""
