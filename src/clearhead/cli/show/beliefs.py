"""The belief state and long-term memory, as `clearhead show` prints them."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import UTC, datetime

import msgspec

from clearhead.beliefs.memory import Memory
from clearhead.beliefs.state import claims_of
from clearhead.cli.terminal import say, say_json
from clearhead.conversation import Conversation
from clearhead.journal.claims import Claim, Update
from clearhead.prompts import beliefs as prompts
from clearhead.prompts import counted

_LATEST_ACTIONS = 10


def show_beliefs(conversation: Conversation, as_json: bool) -> None:
    claims, updates = claims_of(conversation), conversation.branch.of(Update)
    if as_json:
        say_json(msgspec.to_builtins({"claims": claims, "updates": updates}))
    else:
        say("\n".join([*_state([claim for claim in claims if claim.current]), *_changes(updates)]))


def show_memory(memory: Memory, as_json: bool) -> None:
    if as_json:
        say_json(msgspec.to_builtins(list(memory)))
    else:
        lines = (
            f"{prompts.memory(each.id, each.status, each.date, each.text, each.by_user)} ({each.reason})"
            for each in memory
        )
        say("\n".join(lines) or "Nothing is remembered in this namespace.")


def _state(claims: list[Claim]) -> Iterator[str]:
    calls = [claim for claim in claims if claim.kind == "action" and claim.writer == "events"]
    older = {claim.id for claim in calls[:-_LATEST_ACTIONS]}
    yield "State"
    yield from (prompts.entry(claim) for claim in claims if claim.id not in older)
    if older:
        yield f"... and {counted(len(older), 'earlier call')}, which --json lists"


def _changes(updates: list[Update]) -> Iterator[str]:
    yield "\nChanges" if updates else "\nNo claim has been written: all of the above follows from the messages."
    for number, update in enumerate(updates, 1):
        yield f"{number}. {datetime.fromtimestamp(update.time, UTC):%Y-%m-%d %H:%M} UTC, by the {update.writer}"
        for revision in update.revisions:
            yield f"   {revision.change}: {prompts.headline(revision.claim)}"
            yield f"   why: {revision.reason}"
            for source in revision.claim.sources if revision.change in ("added", "confirmed", "disputed") else ():
                quote = f': "{source.quote}"' if source.quote else ""
                yield f"   evidence: {source.ref}, {source.author}, {source.date}{quote}"
        yield from (f"   open: {line}" for line in update.open)
        yield from [f"   next: {update.next}"] * bool(update.next)
