"""Clearhead sends an LLM agent the smallest context that is enough for its next decision."""

from typing import TYPE_CHECKING

from clearhead.admit.shapers.output import Output
from clearhead.compose.packet import Packet
from clearhead.context import Context
from clearhead.errors import BudgetError, ClearheadError, RequestError, SettingsError, Stopped, StoreError
from clearhead.explain.answer import Explanation
from clearhead.integrations.wrap import wrap
from clearhead.journal.claims import Claim
from clearhead.policies.fold import Fold, Policy
from clearhead.retrieval.policy import Query

if TYPE_CHECKING:
    from clearhead.agent import Agent

__all__ = [
    "Agent",
    "BudgetError",
    "Claim",
    "ClearheadError",
    "Context",
    "Explanation",
    "Fold",
    "Output",
    "Packet",
    "Policy",
    "Query",
    "RequestError",
    "SettingsError",
    "Stopped",
    "StoreError",
    "wrap",
]


def __getattr__(name: str) -> object:
    """The agent is loaded on first use, since it brings asyncio with it."""
    if name != "Agent":
        raise AttributeError(f"module 'clearhead' has no attribute {name!r}")
    from clearhead.agent import Agent

    return Agent
