"""How much a packet may hold."""

from __future__ import annotations

from dataclasses import dataclass

from clearhead import prices
from clearhead.conversation import Conversation
from clearhead.errors import BudgetError
from clearhead.settings import Settings
from clearhead.wire.meter import Size

WORKING_ALLOWANCE = 48_000
_DEFAULT_RESERVE = 8_192
_MOST_PICTURES = 100


@dataclass(frozen=True)
class Budget:
    limit: Size
    control: Size
    origin: str
    """Where the limit on tokens comes from, for error messages."""

    @property
    def room(self) -> Size:
        """What the control layer leaves for the other three."""
        return self.limit.minus(self.control)

    def error(self, conversation: Conversation, parts: dict[str, int], advice: str) -> BudgetError:
        meter = conversation.meter
        sizes = {"system prompt and output schema": meter.prompt(), "tool schemas": meter.tools(conversation.own_tools)}
        listed = ", ".join(f"{name} {size:,}" for name, size in (sizes | parts).items() if size)
        return BudgetError(f"what cannot shrink is too large for {self.origin}. In tokens: {listed}. {advice}")


def plan(conversation: Conversation, settings: Settings) -> Budget:
    control = conversation.meter.control(conversation.own_tools)
    tokens = settings.budget or control.tokens + WORKING_ALLOWANCE
    origin = f"the budget of {tokens:,} tokens"
    if window := settings.window or prices.window(conversation.request.model):
        reserves = (settings.reserve, conversation.request.reply_tokens, min(_DEFAULT_RESERVE, window // 4))
        reserve = next(value for value in reserves if value is not None)
        if window - reserve < tokens:
            tokens = window - reserve
            origin = f"the model's window of {window:,} tokens, less {reserve:,} reserved for the reply"
    return Budget(Size(tokens, settings.max_bytes, _MOST_PICTURES), control, origin)


def check_control(conversation: Conversation, budget: Budget, settings: Settings) -> None:
    """The default budget is made to hold the control layer, so there only the window can be too small."""
    share = settings.shares.control
    is_default = budget.limit.tokens == budget.control.tokens + WORKING_ALLOWANCE and not settings.budget
    if budget.control.tokens > share * budget.limit.tokens and not is_default:
        remedy = "raise the budget" if budget.limit.tokens == settings.budget else "lower the reserve"
        advice = f"These may take {share:.0%} of it (shares.control): shorten them, or {remedy}."
        raise budget.error(conversation, {}, advice)
    if budget.room.bytes <= 0:
        raise BudgetError(
            f"the request without its history is {budget.control.bytes:,} bytes, "
            f"and max_bytes is {settings.max_bytes:,}: raise that, or shorten the system prompt and the tools"
        )
