"""What the entry points need of a `Context` beyond its public methods. None of them reads its attributes itself."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from clearhead.briefs.briefing import Assignment, delivered
from clearhead.child_context import Child
from clearhead.children.link import MOST_DEPTH
from clearhead.context import Context
from clearhead.conversation import Conversation
from clearhead.guard import handoff
from clearhead.journal.events import Spend, Step
from clearhead.journal.journal import Journal, open_store, parent_anchor
from clearhead.journal.store import Store
from clearhead.packet import Packet, new_blobs
from clearhead.prompts.agent import RESUME
from clearhead.settings import Settings, load


def store_from(given: object) -> Store:
    """Return a store for many contexts to share: the one that was given open, or the one that the settings name."""
    return given if isinstance(given, Store) else open_store(load(store=given).store)


def open_or_location(given: object) -> Store | str | None:
    """Return the store that was given open, else the location that the settings name, if they name one."""
    return given if isinstance(given, Store) else load(store=given).store


def answering(options: Mapping[str, Any]) -> tuple[Settings, dict[str, Any]]:
    """Check a context's options, and turn our tools on in them, unless the user has turned those off anywhere."""
    settings = settings_of(Context(**options))
    return settings, {**options, "own_tools": settings.own_tools is not False}


def settings_of(context: Context) -> Settings:
    return context._settings


def sources_of(context: Context) -> list[str]:
    return context._source_set.names


def journal_of(context: Context) -> Journal:
    return context._journal


def last_prepared(context: Context) -> Conversation | None:
    return context._session.prepared()


def tip_of(context: Context) -> Step:
    """Return the step of the packet that it has just made."""
    last = last_prepared(context)
    assert last and last.branch.tip
    return last.branch.tip


def scope_of(context: Context) -> str:
    """Return a hash of its tenant, namespace and id."""
    return context._lookup.scope


def reach_of(context: Context) -> str:
    """Return a hash of where its passages come from. Empty if a source may give each user different ones."""
    return context._lookup.sources


def file_under(context: Context, parent: str) -> None:
    """Have its conversation forgotten with the one that has this id in the same tenant."""
    context._session.owner = [*context._session.owner, (parent_anchor(context._prefix + parent), {})]


def steer(context: Context, name: str, requires: str) -> None:
    """Name the conversation of the next requests, and the step whose loss makes them raise `Forgotten`. Or neither."""
    context._lookup.given_name = name
    context._journal.requires = requires


def copy_last_step(context: Context, request: Mapping[str, Any], copy: Store) -> None:
    """Write to another store the line of steps that was last prepared, or else that the request goes on from."""
    journal, last = context._journal, context._session.last
    if last is None:
        read = context._lookup.reader.read(request)
        name = context._lookup.given_name or context.name_of(request)
        if (step := journal.store.deepest(name, read.chain, context._lookup.frame_of(read).stored)) is None:
            return
        last = Conversation.restore(journal, step)
    *earlier, tip = last.branch.steps
    # Only the last step can be gone on from, so it may hold the events of all.
    for step in earlier:
        copy.append(replace(step, head=""), [], {})
    copy.append(tip, [*last.branch.arrivals, *last.branch.log], new_blobs(last, 0, None))


def spends_of(context: Context) -> list[Spend]:
    """Return all the usage that has been reported, with that of briefs which no step has taken in yet."""
    with context._session.now() as conversation:
        late = delivered(context._journal.store, context._session.name, conversation.branch)
        return [*conversation.branch.of(Spend), *(each for each in late if isinstance(each, Spend))]


def assignment_of(context: Context, packet: Packet) -> Assignment | None:
    """Return the job of writing the brief that a packet wants, if it wants one. It is given out once."""
    return context._take_assignment(packet)


def handoff_of(context: Context, why: str) -> str:
    """Return the handoff for a run that ends between two steps, and can be resumed."""
    with context._session.now() as conversation:
        return handoff.write(conversation, why, RESUME)


def may_delegate_further(parent: Context) -> bool:
    """Whether a child of this context may have children of its own."""
    return parent._member.depth + 1 < MOST_DEPTH


def refitted(child: Child, settings: Mapping[str, Any]) -> Child:
    """Return the same child under other settings, such as the window that its server turns out to have."""
    options = {"id": child._id, "store": child._journal.store}
    return Child(child._link, {**child._given, **options, **settings})
