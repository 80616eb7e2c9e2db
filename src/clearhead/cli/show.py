"""`clearhead show`."""

from __future__ import annotations

import time
from typing import Annotated

import typer

from clearhead.cli.common import (
    OTHER_STORES,
    ConversationArgument,
    ForkOption,
    JsonOption,
    StepOption,
    StoreOption,
    existing_store,
    option,
    say,
    say_json,
)
from clearhead.errors import StoreError
from clearhead.journal import asides, names
from clearhead.journal.events import Search, Step
from clearhead.journal.journal import OBSERVED, Journal
from clearhead.journal.store import Store
from clearhead.launch import TENANT
from clearhead.prompts import counted

# An agent makes a side request as soon as the reply before it has come, and that may take a few minutes.
_SIDE_REQUEST_SECONDS = 300
_SIDE_REQUEST_MESSAGES = 2


def show(
    conversation: ConversationArgument = None,
    step: StepOption = None,
    fork: ForkOption = None,
    ref: Annotated[str | None, option("e41", "Print this original text instead.")] = None,
    listing: Annotated[bool, typer.Option("--list", help="List the conversations instead.")] = False,
    beliefs: Annotated[bool, typer.Option("--beliefs", help="Print the belief state and each change instead.")] = False,
    memory: Annotated[str | None, option("NAMESPACE", "List long-term memory instead.")] = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Print the packet of one step, with its layers, its searches and what it left out."""
    from clearhead.beliefs.forgetting import namespaces
    from clearhead.beliefs.memory import Memory
    from clearhead.cli.show_views import show_beliefs, show_memory, show_original, show_packet
    from clearhead.conversation import Conversation

    with existing_store(store) as opened:
        if memory is not None:
            show_memory(Memory(opened.search_index, names.to_read(memory, namespaces(opened)), time.time), as_json)
            return
        if listing:
            steps = {last.conversation: last.number for last in opened.conversations()}
            steps = dict.fromkeys(sorted(opened.last_written().keys() - steps.keys()), 0) | steps
            lines = [f"{name}  ({counted(number, 'step')})" for name, number in steps.items()]
            say_json([{"conversation": n, "steps": s} for n, s in steps.items()]) if as_json else say("\n".join(lines))
            return
        found, forks = find_step(opened, conversation, step, fork)
        restored = Conversation.restore(Journal(opened), found)
        [(_, events)] = opened.lineage(found, after=found.number - 1)
        waiting = asides.read(opened, found.conversation, [found])
        if opened.newest_child(found.conversation, found.key) is None:  # or the next step has taken them in
            events += [event for aside in waiting for event in aside.events]
    if beliefs:
        show_beliefs(restored.plus(event for aside in waiting for event in aside.events), as_json)
    elif ref:
        show_original(restored, found, ref, as_json)
    else:
        show_packet(restored, found, forks, [event for event in events if isinstance(event, Search)], as_json)


def find_step(store: Store, conversation: str | None, number: int | None, fork: int | None) -> tuple[Step, int]:
    """Return the step that a command's arguments name, and how many forks have a step of that number."""
    from clearhead.audit.holdout import entry_of

    last = store.newest(conversation)
    if last is None and conversation:
        last = store.newest(name := names.to_read(conversation, store.last_written()))
        if last is None and (entry := entry_of(store, name)) and entry.arm == "holdout":
            raise StoreError(f"{name} is held out, so none of its steps are stored: clearhead report has its arm")
        if last is None:
            raise StoreError(f"the store has no conversation {conversation!r}: clearhead show --list gives the ids")
    if last is None:
        raise StoreError(f"the store has no conversation yet. {OTHER_STORES}")
    last = last if conversation else _past_side_requests(store, last)
    number = last.number if number is None else number
    tries = store.numbered(last.conversation, number) if 0 < number < 2**63 else []
    if not tries:
        raise StoreError(f"{last.conversation} has no step {number}: its steps are 1 to {last.number}")
    if fork is not None and not 0 < fork <= len(tries):
        raise StoreError(f"step {number} of {last.conversation} has no fork {fork}: it has {len(tries)}")
    return last if fork is None and last in tries else tries[(fork or 0) - 1], len(tries)


def _past_side_requests(store: Store, last: Step) -> Step:
    """Return the last step of a launched agent's work. It may since have asked for a title or a commit message."""
    from clearhead.conversation import Conversation

    def is_aside(step: Step) -> bool:
        if step.number > 1 or step.length > _SIDE_REQUEST_MESSAGES:
            return False
        request = Conversation.restore(Journal(store), step).request
        return not request.wire.tools(request.as_body())

    tenant = names.tenant_of(last.conversation)
    if tenant not in map(names.prefix_of, (TENANT, TENANT + OBSERVED)) or not is_aside(last):
        return last
    steps = [step for step in store.conversations() if step.conversation.startswith(tenant)]
    recent = [step for step in steps + store.steps(last.conversation) if step.time > last.time - _SIDE_REQUEST_SECONDS]
    return next((step for step in sorted(recent, key=lambda step: -step.time) if not is_aside(step)), last)
