"""How much a packet may hold, and what a provider's usage reports teach about how its model counts."""

from __future__ import annotations

import re
import sys
from dataclasses import dataclass, replace

from clearhead import prices
from clearhead.conversation import Conversation
from clearhead.errors import BudgetError
from clearhead.journal.events import Spend
from clearhead.lazy import lazy
from clearhead.policies import traits
from clearhead.settings import WORKING_ALLOWANCE, Settings
from clearhead.turns import REQUESTS_BACK, latest_requests, requested
from clearhead.wire.formats import prompt_tokens_of, usage_of
from clearhead.wire.meter import Meter, Size, reserve_in
from clearhead.wire.plain import Json

_MOST_PICTURES = 100
_MOST_FOR_TOOLS = 12_000
_LARGEST_TOOL_SHARE = 0.75
# A checkpoint keeps a request whole only while it is well within the room.
_REQUEST_FACTOR = 2
# Smaller requests fit in the allowance with room to spare.
_LARGE_REQUEST = WORKING_ALLOWANCE // 4
_DEFAULT_BYTES = Settings().max_bytes

# A limit on the reply above this share of a window shows that the window is out of date, or is not shared with it.
_LARGEST_RESERVE = 7 / 8
# From GPT-5 on, OpenAI keeps the longest possible reply free in its large windows, whatever a request asks for.
_KEEPS_REPLY_FREE = re.compile(r"(^|[/:.])gpt-[5-9]", re.IGNORECASE)
_LONGEST_REPLY = 128_000
_LARGE_WINDOW = 400_000

_SMALLEST_SAMPLE = 300
_SAFETY = 1.03
_LARGEST_MARGIN = 3.0
# Outside these ratios a report is of something else: a prompt that the server cut, or its own tools' results.
_BELIEVABLE = (0.5, 2.0)


@dataclass(frozen=True)
class Budget:
    """The most that a packet may hold, and how much of that the system prompt and the tools take."""

    limit: Size
    control: Size
    origin: str
    """Where the limit on tokens comes from, for error messages."""
    for_requests: int = 0
    """The tokens by which the default budget has grown, to hold the user's latest requests whole."""

    @lazy
    def room(self) -> Size:
        """What the control layer leaves for the other three."""
        return self.limit.minus(self.control)

    def error(self, conversation: Conversation, parts: dict[str, int], advice: str) -> BudgetError:
        """Return the error for a packet that cannot fit, with the sizes of its parts."""
        meter = conversation.meter
        sizes = {"system prompt and output schema": meter.prompt(), "tool schemas": meter.tools(conversation.own_tools)}
        listed = ", ".join(f"{name} {size:,}" for name, size in (sizes | parts).items() if size)
        return BudgetError(f"what cannot shrink is too large for {self.origin}. In tokens: {listed}. {advice}")


def plan(conversation: Conversation, settings: Settings, meter: Meter | None = None) -> Budget:
    """Return the budget that the settings and the model's window give, whatever the messages hold."""
    control = (meter or conversation.meter).control(conversation.own_tools)
    tokens = settings.budget or control.tokens + WORKING_ALLOWANCE
    origin = f"the budget of {tokens:,} tokens"
    if (ceiling := _ceiling(conversation, settings)) and ceiling[0] < tokens:
        tokens, origin = ceiling
    return Budget(Size(tokens, settings.max_bytes, _MOST_PICTURES), control, origin)


def for_packet(conversation: Conversation, settings: Settings) -> Budget:
    """Return the budget that the packet is held to.

    The default is our own choice, so it gives way to what the user has sent, up to the model's window.
    """
    budget = plan(conversation, settings)
    if conversation.request.is_server_held:
        return budget
    meter, request = conversation.meter, conversation.request
    recent = size_of_requests(conversation)
    limit = budget.limit._replace(pictures=max(budget.limit.pictures, recent.pictures))
    if settings.max_bytes == _DEFAULT_BYTES and recent.bytes > limit.bytes // 2:
        limit = limit._replace(bytes=limit.bytes + recent.bytes)
    held = recent.tokens if recent.tokens > _LARGE_REQUEST else 0
    has_tools = settings.user_results or request.has_tools
    if settings.budget or (has_tools and not held):
        return budget if limit == budget.limit else replace(budget, limit=limit)
    ceiling, control = _ceiling(conversation, settings), budget.control.tokens
    if has_tools:
        tokens = control + WORKING_ALLOWANCE + held
    else:  # nothing that is folded can be recalled, so nothing is until the model has no room for it
        tokens = ceiling[0] if ceiling else control + _ample(meter.messages(conversation.messages).tokens)
    origin = f"the budget of {tokens:,} tokens"
    if ceiling and ceiling[0] <= tokens:
        # We count a PDF or a linked picture at the most that it can take, and most models' text with a margin. Only
        # the provider knows whether they fit.
        needed = control + recent.tokens
        may_fit = recent.pictures or (held and meter.unscale(needed) <= ceiling[0] < needed)
        is_a_guess = may_fit and not settings.window and needed > ceiling[0] - _LARGE_REQUEST
        tokens, origin = (needed + _LARGE_REQUEST, ceiling[1]) if is_a_guess else ceiling
    return Budget(limit._replace(tokens=tokens), budget.control, origin, held)


def size_of_requests(conversation: Conversation, turns: int = REQUESTS_BACK) -> Size:
    """Return the size of what the user has sent in their last few turns."""
    meter, messages = conversation.meter, [conversation.messages[each] for each in latest_requests(conversation, turns)]
    size = meter.messages(message for message in messages if message.role == "user")
    if any(message.role != "user" for message in messages):
        for place, _, part in requested(conversation, turns):
            if conversation.messages[place].role != "user":
                size = size.plus(meter.part_size(part))
    return size


def _ample(history: int) -> int:
    """Return a room that the history is far from filling. It doubles, so that the budget seldom changes."""
    return WORKING_ALLOWANCE << (2 * history // WORKING_ALLOWANCE).bit_length()


def is_over_share(budget: Budget, settings: Settings) -> bool:
    """Whether the control layer takes too much. Under the default budget, only the window can be too small."""
    is_default = budget.room.tokens >= WORKING_ALLOWANCE and not settings.budget
    return budget.control.tokens > settings.shares.control * budget.limit.tokens and not is_default


def is_crowded(conversation: Conversation, settings: Settings, meter: Meter) -> bool:
    """Whether the tools that this meter counts leave too little of the budget, or pass `tool_budget`."""
    budget, tools = plan(conversation, settings, meter), meter.tools(conversation.own_tools)
    if settings.tool_budget:
        return tools > settings.tool_budget or is_over_share(budget, settings)
    eats_allowance = not settings.budget and budget.room.tokens < WORKING_ALLOWANCE < tools
    return eats_allowance or is_over_share(budget, settings)


def for_tools(conversation: Conversation, settings: Settings) -> int:
    """Return the tokens that the schemas may take once some are held back, ours included.

    Each further tool is less likely to be needed than the last, so their part falls as the budget grows.
    """
    ceiling, meter = _ceiling(conversation, settings), conversation.meter
    limit = min(settings.budget or sys.maxsize, ceiling[0] if ceiling else sys.maxsize)
    free = max(limit - meter.prompt(), 0)
    asked = sum(meter.part(piece.part) for piece in conversation.request_before(len(conversation.messages)))
    usual = int(free * min(_MOST_FOR_TOOLS / (free + _MOST_FOR_TOOLS), _LARGEST_TOOL_SHARE))
    most = min(int(settings.shares.control * limit) - meter.prompt(), free - min(_REQUEST_FACTOR * asked, free // 2))
    return min(settings.tool_budget or usual, most)


def check_control(conversation: Conversation, settings: Settings) -> None:
    """Raise `BudgetError` if the system prompt and the tools leave too little for the messages."""
    budget = plan(conversation, settings)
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
    """Return what the model's window allows, and how to say so."""
    if not (window := settings.window or prices.window(conversation.request.model)):
        return None
    reserve = reserve_for(window, conversation.request.reply_tokens) if settings.reserve is None else settings.reserve
    if not settings.window and window >= _LARGE_WINDOW and _KEEPS_REPLY_FREE.search(conversation.request.model):
        reserve = max(reserve, _LONGEST_REPLY)
    return window - reserve, f"the model's window of {window:,} tokens, less {reserve:,} reserved for the reply"


def reserve_for(window: int, reply_tokens: int | None) -> int:
    """Return the part of a window that is kept for the reply to a request with this limit on it."""
    if reply_tokens is not None and reply_tokens <= _LARGEST_RESERVE * window:
        return reply_tokens
    return reserve_in(window, reply_tokens)


def _about_tools(conversation: Conversation, budget: Budget, settings: Settings) -> str:
    if conversation.branch.held_back:
        return " Tools that are pinned, built in, named by tool_choice or already called cannot be held back."
    prompt_fits = conversation.meter.prompt() < settings.shares.control * budget.limit.tokens
    if prompt_fits and conversation.request.functions and not settings.own_tools and traits(settings).leaves_out:
        return " With own_tools=True, wrap or the proxy, the tools that do not fit are held back behind a search."
    return ""


def spends(conversation: Conversation, response: Json, seconds: float | None, retries: int) -> tuple[Spend, ...]:
    """Return the event for the usage that the response to the last packet reports, if it reports any."""
    if (usage := usage_of(response)) is None:
        return ()
    step = conversation.branch.tip
    assert step, "only a packet gets a response"
    margin = _margin(conversation, reported) if (reported := prompt_tokens_of(response)) else None
    return (Spend("step", step.number, conversation.request.model, *usage, seconds, retries, margin),)


def _margin(conversation: Conversation, reported: int) -> float | None:
    """Return the new multiplier for our count (1 to 3), or None to keep it. It rises at once and falls slowly."""
    sent, used = conversation.branch.sent, conversation.meter.margin
    if sent is None or sent.unmanaged or sent.layers.total < _SMALLEST_SAMPLE:
        return None
    ratio = reported / sent.layers.total
    if not _BELIEVABLE[0] <= ratio <= _BELIEVABLE[1] or 1 / _SAFETY**2 <= ratio <= 1:
        return None
    wanted = used * ratio * _SAFETY
    margin = round(min(max(wanted, (used + wanted) / 2, 1.0), _LARGEST_MARGIN), 3)
    return margin if margin != used else None
