"""What a holdout keeps in the store: each conversation's arm, its usage, and how it ended.

All of it is set aside under the name of the conversation, also for its subagents, and so is erased with it.
"""

from __future__ import annotations

import contextlib
import os
import time
from typing import Literal
from urllib.parse import unquote

import msgspec

from clearhead.errors import RequestError, StoreError
from clearhead.journal.caching import Caching
from clearhead.journal.journal import open_existing
from clearhead.journal.names import listed, prefix_of, tenant_of
from clearhead.journal.store import Store
from clearhead.prices import Usage
from clearhead.settings import load
from clearhead.text import mend
from clearhead.wire.plain import digest

Arm = Literal["clearhead", "holdout"]

ENTERED, METERED, SHARED, OUTCOME = "holdout arm", "holdout usage", "holdout shared", "holdout outcome"
"""The anchors of an `Entry`, of each `Metered`, of the mark on a name that several conversations have, and of ends."""
# The tenants that stand for a credential, where the user has named none.
_UNNAMED_TENANTS = ("key-", "cloud-")
_MOST_TENANTS_WITH_AN_ID = 64


class NotMetered(RequestError):
    """An outcome was reported for a conversation that the holdout does not know."""


class Entry(msgspec.Struct, frozen=True):
    """How a conversation entered the holdout. The first that is stored stands."""

    arm: Arm
    share: float
    """Its chance of being held out. It is 0 for one that Clearhead was managing already."""
    time: float
    length: int
    """The items in its first request."""


class Metered(msgspec.Struct, frozen=True):
    """What one request of a client used."""

    model: str
    caching: Caching
    rounds: list[Usage | None]
    """For each call of the model, what the provider reported, if anything."""
    is_answered: bool
    is_bypassed: bool


def entry_of(store: Store, name: str) -> Entry | None:
    found = store.asides(name, [ENTERED])
    try:
        return msgspec.convert(found[0][1], Entry) if found else None
    except msgspec.ValidationError as error:
        raise StoreError(f"the store is damaged in {name}: {error}") from None


def subagent_anchor(name: str) -> str:
    """Return the anchor that says whose subagent a conversation is."""
    return f"holdout subagent {digest(name)}"


def id_anchor(id: str) -> str:
    """Return the anchor that finds a conversation by its id alone."""
    return f"holdout id {digest(id)}"


def record_outcome(
    conversation: str, success: bool, *, tenant: str | None = None, store: str | os.PathLike[str] | Store | None = None
) -> str:
    """Record how a conversation of the holdout ended, in place of any earlier outcome. Return its stored name.

    `conversation` is its id, or the value of the response header `x-clearhead-conversation`. With `tenant`, only that
    tenant's conversations are found. Raises `RequestError` if there is no such conversation.
    """
    if not (isinstance(conversation, str) and conversation and mend(conversation) == conversation):
        raise RequestError("conversation must be its id, or the value of the header x-clearhead-conversation")
    if not isinstance(success, bool):
        raise RequestError(f"success must be true or false, not {success!r:.40}")
    if tenant is not None and not (isinstance(tenant, str) and tenant and mend(tenant) == tenant):
        raise RequestError(f"tenant must be a name or None, not {tenant!r:.40}")
    with contextlib.ExitStack() as stack:
        if not isinstance(store, Store):
            store = stack.enter_context(contextlib.closing(open_existing(load(store=store).store)))
        name = _stored_name(store, conversation, prefix_of(tenant))
        if not store.asides(name, [SHARED]):  # there it would say nothing, and keep the name from expiring
            store.set_aside(name, OUTCOME, {"success": success}, time.time())
        return name


def _stored_name(store: Store, given: str, prefix: str) -> str:
    forms = dict.fromkeys([prefix + given, unquote(given), given])
    names = [each for each in forms if tenant_of(each) == prefix or not prefix]
    if name := next((each for each in names if entry_of(store, each)), None):
        return name
    holders = store.find([id_anchor(given)], _MOST_TENANTS_WITH_AN_ID) if not prefix else []
    unnamed = sorted({each.conversation for each in holders if each.conversation.startswith(_UNNAMED_TENANTS)})
    if unnamed[1:]:
        raise StoreError(f"several API keys have a conversation {given!r}: give one of {listed(unnamed)}")
    if unnamed:
        return unnamed[0]
    if parents := store.find(list(map(subagent_anchor, names)), 1):
        raise RequestError(f"{given!r} is a subagent: report the outcome of {parents[0].conversation!r}")
    raise NotMetered(
        f"the holdout has no conversation {given!r:.300} of this tenant: check its name, the tenant and the store,"
        " and that holdout was set when it ran"
    )
