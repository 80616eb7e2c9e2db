"""Remove a conversation, a customer or a tenant for good, with all that was drawn from them."""

from __future__ import annotations

import contextlib
import hashlib
import itertools
import os
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec.structs import replace

from clearhead.beliefs.memory import COLLECTION
from clearhead.errors import SettingsError, StoreError
from clearhead.journal import asides, names
from clearhead.journal.events import Arrival, Envelope, Event, Passage
from clearhead.journal.journal import (
    CHILD,
    OBSERVED,
    is_by_opening,
    name_by_opening,
    open_existing,
    owner_anchor,
    parent_anchor,
)
from clearhead.journal.store import UNOWNED, Store
from clearhead.settings import MEMORY, Settings, fingerprint, load
from clearhead.wire.formats import FORMATS
from clearhead.wire.plain import digest

# As a limit on rows, the largest that every store takes.
_ALL = 2**31 - 1


@dataclass(frozen=True)
class Erased:
    """What `forget` removed, or in a dry run would remove."""

    conversations: list[str]
    memories: list[str]
    shown_in: list[str] = field(default_factory=list)
    """Conversations that were left, although one of these memories was shown in them."""
    undecided: list[str] = field(default_factory=list)
    """Conversations that were left because version 0.1 stored them, with no sign of whose they are."""


class _Memory(NamedTuple):
    namespace: str
    id: str
    text: str
    conversation: str


def forget(
    store: str | os.PathLike[str] | Store | None = None,
    conversation: str | None = None,
    *,
    namespace: str | None = None,
    tenant: str | None = None,
    dry_run: bool = False,
    **settings: object,
) -> Erased:
    """Erase a `conversation`, all of one customer's `namespace`, or with neither, all of a `tenant`. There is no undo.

    With `tenant`, the other names are as you gave them to `Context` or `wrap`. Raises `StoreError` if nothing matches.
    Your `settings` are needed only to tell whose a conversation is that version 0.1 stored.
    """
    if (conversation and namespace) or not any(given := (conversation, namespace, tenant)) or "" in given:
        raise SettingsError("give forget a conversation, a namespace or a tenant, or a tenant and one of the others")
    chosen, prefix = load(store=None if isinstance(store, Store) else store, **settings), names.prefix_of(tenant)
    with contextlib.ExitStack() as stack:
        if not isinstance(store, Store):
            store = stack.enter_context(contextlib.closing(open_existing(chosen.store)))
        if conversation:
            return _forget_conversation(store, prefix + conversation, dry_run)
        if namespace:
            return _forget_customer(store, prefix + namespace, chosen, dry_run)
        return _forget_tenant(store, str(tenant), dry_run)


def forget_memories(store: Store, namespace: str, id: str | None, dry_run: bool) -> Erased:
    """Erase one memory of a namespace, or all of them. Its conversations stay."""
    memories = [each for each in _memories(store, _with_observed_name(namespace)) if id in (None, each.id)]
    if not memories:
        names.check_whole(namespace, namespaces(store))
        raise StoreError(f"there is no memory {f'{id!r} ' if id else ''}in {namespace!r}")
    if not dry_run:
        _remove(store, memories)
    return Erased([], [each.id for each in memories], sorted(_shown_in(store, memories, ())))


def namespaces(store: Store) -> list[str]:
    """Return the namespaces that hold a memory."""
    return [name.removeprefix(COLLECTION) for name in store.search_index.collections() if name.startswith(COLLECTION)]


def _forget_conversation(store: Store, name: str, dry_run: bool) -> Erased:
    conversations, memories = _erase(store, _with_observed_name(name), (), dry_run)
    if not (conversations or memories):
        names.check_whole(name, store.last_written())
        raise StoreError(f"the store has no conversation {name!r}: clearhead show --list gives the ids")
    return Erased(conversations, [each.id for each in memories], sorted(_shown_in(store, memories, conversations)))


def _forget_customer(store: Store, namespace: str, settings: Settings, dry_run: bool) -> Erased:
    spaces = _with_observed_name(namespace)
    own = _owned(store, spaces) | {each.conversation for each in _memories(store, spaces) if each.conversation}
    verdicts = {name: _is_of(store, name, spaces, settings) for name in _unowned(store, spaces) - own}
    own |= {name for name, verdict in verdicts.items() if verdict}
    own |= _shown_in(store, _memories_to_erase(store, own, spaces), own)
    conversations, memories = _erase(store, own, spaces, dry_run)
    if not (conversations or memories):
        prefixes = {f"{name.partition(':')[0]}:" for name in store.last_written() if ":" in name}
        used = [each + namespace for each in prefixes if store.find([owner_anchor(each + namespace)], 1)]
        names.check_whole(namespace, {*namespaces(store), *used})
        raise StoreError(f"the store has nothing of the namespace {namespace!r}")
    undecided = {name for name, verdict in verdicts.items() if verdict is None} - set(conversations)
    return Erased(conversations, [each.id for each in memories], undecided=sorted(undecided))


def _forget_tenant(store: Store, tenant: str, dry_run: bool) -> Erased:
    tenants = tenant, tenant + OBSERVED
    prefixes = tuple(map(names.prefix_of, tenants))
    own = {name for name in store.last_written() if name.startswith(prefixes)}
    own |= {f"relay-{digest(each)}" for each in tenants}  # where version 0.1 kept what a tenant's conversations shared
    spaces = [name for name in namespaces(store) if name.startswith(prefixes)]
    spaces += [each + name.partition(":")[2] for name in spaces for each in prefixes]
    conversations, memories = _erase(store, own, spaces, dry_run)
    if not (conversations or memories):
        raise StoreError(f"the store has nothing of the tenant {tenant!r}: clearhead show --list gives the names")
    return Erased(conversations, [each.id for each in memories])


def _erase(
    store: Store, roots: Collection[str], spaces: Collection[str], dry_run: bool
) -> tuple[list[str], list[_Memory]]:
    """Erase these conversations with their subagents', and these namespaces' memories. Return what was erased.

    Memories go last: a request in flight may make one until its conversation is gone, and takes back any later.
    """
    roots = _with_subagents(store, roots)
    conversations = sorted(name for name in store.last_written() if _is_under(name, roots))
    try:
        if not dry_run:
            store.forget(conversations)
    finally:
        memories = _memories_to_erase(store, roots, spaces)
        if not dry_run:
            _remove(store, memories)
    return conversations, memories


def _memories_to_erase(store: Store, roots: Collection[str], spaces: Collection[str]) -> list[_Memory]:
    """Return the memories of these namespaces, and those that were made in these conversations or their subagents'."""
    every = _memories(store, namespaces(store))
    return [each for each in every if each.namespace in spaces or _is_under(each.conversation, roots)]


def _with_subagents(store: Store, roots: Collection[str]) -> set[str]:
    """Return these conversations, and at any depth the subagents that a harness named apart from them."""
    found, new = set(roots), set(roots)
    while new := {each.conversation for each in store.find(list(map(parent_anchor, new)), _ALL)} - found:
        found |= new
    return found


def _is_under(name: str, roots: Collection[str]) -> bool:
    return any(each in roots for each in itertools.accumulate(name.split(CHILD), lambda a, b: a + CHILD + b))


def _memories(store: Store, spaces: Iterable[str]) -> list[_Memory]:
    entries = ((space, entry) for space in spaces for entry in store.search_index.entries(COLLECTION + space))
    return [_Memory(space, each.document, each.text, each.fields["conversation"]) for space, each in entries]


def _remove(store: Store, memories: list[_Memory]) -> None:
    for namespace, its in itertools.groupby(memories, lambda each: each.namespace):
        store.search_index.remove(COLLECTION + namespace, [each.id for each in its])


def _with_observed_name(name: str) -> list[str]:
    """Return a conversation's or namespace's name, and the one under which `serve --observe` keeps it."""
    tenant, colon, rest = name.partition(":")
    return [name, f"{tenant}{OBSERVED}:{rest}"] if colon else [name]


def _owned(store: Store, spaces: Iterable[str]) -> set[str]:
    return {found.conversation for found in store.find(list(map(owner_anchor, spaces)), _ALL)}


def _unowned(store: Store, spaces: Collection[str]) -> set[str]:
    """Return the conversations of these namespaces' tenants from before namespaces were journalled."""
    old = {found.conversation for found in store.find([UNOWNED], _ALL)}
    return {name for name in old if any(names.tenant_of(name) in ("", names.tenant_of(each)) for each in spaces)}


def _shown_in(store: Store, memories: list[_Memory], gone: Collection[str]) -> set[str]:
    if not memories:
        return set()
    spaces, copies = {each.namespace for each in memories}, {(each.id, each.text) for each in memories}

    def shows(event: Event) -> bool:
        is_memory = isinstance(event, Passage) and event.source == MEMORY
        return isinstance(event, Passage) and is_memory and (event.metadata.get("document"), event.text) in copies

    others = (_owned(store, spaces) | _unowned(store, spaces)).difference(gone)
    return {name for name in others if any(map(shows, _events(store, name)))}


def _events(store: Store, name: str) -> Iterator[Event]:
    """Yield a conversation's events: those of every fork, and those that no step has taken in."""
    steps = store.steps(name)
    for step in steps:
        yield from (event for _, events in store.lineage(step, step.number - 1) for event in events)
    yield from (event for aside in asides.read(store, name, [None, *steps]) for event in aside.events)


def _is_of(store: Store, name: str, spaces: list[str], settings: Settings) -> bool | None:
    """Whether a conversation of version 0.1 is of this namespace, or None if its hashes do not tell."""
    bare = spaces[0].removeprefix(names.tenant_of(name))
    events = list(_events(store, name))
    first = [hashlib.sha256(each.digest.encode()).hexdigest()[:32] for each in events if isinstance(each, Arrival)][:1]
    used = {each.settings for each in events if isinstance(each, Envelope)}

    def fits(namespace: str | None) -> bool:
        ways = itertools.product((None, *FORMATS), (None, True, False))
        tried = (replace(settings, namespace=namespace, wire=wire, own_tools=own_tools) for wire, own_tools in ways)
        is_its_name = name == names.tenant_of(name) + name_by_opening(first, namespace)
        return is_its_name or any(fingerprint(each, each.policy) in used for each in tried)

    if fits(bare):
        return True
    return False if is_by_opening(name) or fits(None) else None
