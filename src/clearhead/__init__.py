"""Clearhead sends an LLM agent the smallest context that is enough for its next decision."""

from clearhead.admit.shapers.output import Output
from clearhead.compose.packet import Packet
from clearhead.context import Context
from clearhead.errors import BudgetError, ClearheadError, RequestError, SettingsError, Stopped, StoreError

__all__ = [
    "BudgetError",
    "ClearheadError",
    "Context",
    "Output",
    "Packet",
    "RequestError",
    "SettingsError",
    "Stopped",
    "StoreError",
]
