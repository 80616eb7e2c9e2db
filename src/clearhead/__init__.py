"""Clearhead sends an LLM agent the smallest context that is enough for its next decision."""

from importlib import import_module
from typing import TYPE_CHECKING

from clearhead.errors import BudgetError, ClearheadError, RequestError, SettingsError, Stopped, StoreError
from clearhead.integrations.wrap import wrap

if TYPE_CHECKING:
    from clearhead.agent import Agent
    from clearhead.audit.holdout import record_outcome
    from clearhead.beliefs.forgetting import Erased, forget
    from clearhead.context import Context
    from clearhead.explain.why import Explanation
    from clearhead.journal.claims import Claim
    from clearhead.packet import Packet
    from clearhead.policies.fold import Fold, Policy
    from clearhead.retrieval.policy import Query
    from clearhead.shapers.output import Output

__all__ = [
    "Agent",
    "BudgetError",
    "Claim",
    "ClearheadError",
    "Context",
    "Erased",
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
    "forget",
    "record_outcome",
    "wrap",
]

# Loaded on first use, so that a command pays only for what it runs.
_HOMES = {
    "Agent": "agent",
    "Claim": "journal.claims",
    "Context": "context",
    "Erased": "beliefs.forgetting",
    "Explanation": "explain.why",
    "Fold": "policies.fold",
    "Output": "shapers.output",
    "Packet": "packet",
    "Policy": "policies.fold",
    "Query": "retrieval.policy",
    "forget": "beliefs.forgetting",
    "record_outcome": "audit.holdout",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'clearhead' has no attribute {name!r}")
    return getattr(import_module(f"clearhead.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
