"""Clearhead sends an LLM agent the smallest context that is enough for its next decision."""

from clearhead.admit.shapers.output import Output
from clearhead.compose.packet import Packet
from clearhead.context import Context
from clearhead.errors import BudgetError, ClearheadError, RequestError, SettingsError, Stopped, StoreError
from clearhead.explain.answer import Explanation
from clearhead.integrations.wrap import wrap
from clearhead.journal.claims import Claim
from clearhead.policies.fold import Fold, Policy
from clearhead.retrieval.policy import Query

__all__ = [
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
