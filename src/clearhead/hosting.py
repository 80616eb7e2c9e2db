"""What our own ways in need of a `Context` beyond its public methods. None of them reads its attributes itself."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from clearhead.context import Context
from clearhead.conversation import Conversation
from clearhead.guard import handoff
from clearhead.journal.events import Spend
from clearhead.journal.journal import Journal, open_store
from clearhead.journal.store import Store
from clearhead.phrases.agent import RESUME
from clearhead.settings import Settings, load


def store_from(given: object) -> Store:
    """For many contexts to share: the one that was given open, else the one that the settings name."""
    return given if isinstance(given, Store) else open_store(load(store=given).store)


def answering(options: Mapping[str, Any]) -> tuple[Settings, dict[str, Any]]:
    """Check a context's options, and turn our tools on in them, unless the user has turned those off anywhere."""
    settings = settings_of(Context(**options))
    return settings, {**options, "own_tools": settings.own_tools is not False}


def settings_of(context: Context) -> Settings:
    return context._settings


def sources_of(context: Context) -> list[str]:
    return context._library.names


def journal_of(context: Context) -> Journal:
    return context._journal


def last_prepared(context: Context) -> Conversation | None:
    return context._session.prepared()


def spends_of(context: Context) -> list[Spend]:
    with context._session.now() as conversation:
        return conversation.branch.of(Spend)


def handoff_of(context: Context, why: str) -> str:
    """For a run that ends between two steps, and can be resumed."""
    with context._session.now() as conversation:
        return handoff.write(conversation, why, RESUME)
