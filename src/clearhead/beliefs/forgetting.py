"""Remove a conversation for good, with all that was drawn from it."""

from __future__ import annotations

from clearhead.beliefs.memory import COLLECTION
from clearhead.errors import StoreError
from clearhead.journal.journal import CHILD
from clearhead.journal.store import Store


def forget(store: Store, conversation: str) -> tuple[list[str], list[str]]:
    """Returns the conversations and the memories removed. Memories go first, so that a second try can finish."""
    names = [name for name in store.last_written() if name == conversation or name.startswith(conversation + CHILD)]
    memories = []
    for collection in (name for name in store.shelf.collections() if name.startswith(COLLECTION)):
        made_in = [(entry.document, entry.fields["conversation"]) for entry in store.shelf.entries(collection)]
        if ids := [id for id, name in made_in if name == conversation or name in names]:
            store.shelf.remove(collection, ids)
            memories += ids
    if not names and not memories:
        raise StoreError(f"the store has no conversation {conversation!r}: clearhead show --list gives the ids")
    store.forget(names)
    return names, memories
