"""`clearhead show`."""

from __future__ import annotations

import time
from collections.abc import Iterator
from typing import Annotated

import msgspec
import typer

from clearhead.beliefs.memory import Memory
from clearhead.cli.beliefs import show_beliefs, show_memory
from clearhead.cli.terminal import JsonOption, StoreOption, existing_store, say, say_json
from clearhead.compose.packet import Packet, packet_of
from clearhead.compose.view import view
from clearhead.conversation import Conversation
from clearhead.errors import StoreError
from clearhead.journal import asides
from clearhead.journal.events import Step
from clearhead.journal.journal import Journal
from clearhead.journal.store import Store
from clearhead.phrases import counted
from clearhead.retrieval.refs import NoSuchText, resolve
from clearhead.text import compact_json
from clearhead.wire.base import tool_name
from clearhead.wire.message import Part


def show(
    conversation: Annotated[str | None, typer.Argument(help="Its id. [default: the latest]")] = None,
    step: Annotated[int | None, typer.Option(metavar="N", help="The step. [default: the last]")] = None,
    fork: Annotated[int | None, typer.Option(metavar="N", help="Which try of the step. [default: the last]")] = None,
    ref: Annotated[str | None, typer.Option(metavar="e41", help="Print this original text instead.")] = None,
    listing: Annotated[bool, typer.Option("--list", help="List the conversations instead.")] = False,
    beliefs: Annotated[bool, typer.Option("--beliefs", help="Print the belief state and each change instead.")] = False,
    memory: Annotated[str | None, typer.Option(metavar="NAMESPACE", help="List long-term memory instead.")] = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Print the packet of one step, with its layers and what it left out."""
    with existing_store(store) as opened:
        if memory is not None:
            show_memory(Memory(opened.shelf, memory, time.time), as_json)
            return
        if listing:
            steps = {last.conversation: last.number for last in opened.conversations()}
            lines = [f"{name}  ({counted(number, 'step')})" for name, number in steps.items()]
            say_json([{"conversation": n, "steps": s} for n, s in steps.items()]) if as_json else say("\n".join(lines))
            return
        found, forks = find_step(opened, conversation, step, fork)
        restored = Conversation.restore(Journal(opened), found)
        if beliefs:
            asides.apply(asides.read(opened, found.conversation, [found]), restored.branch)
    if beliefs:
        show_beliefs(restored, as_json)
    elif ref:
        try:
            text = resolve(restored, ref)
        except NoSuchText as error:
            raise StoreError(f"{found.conversation}: {error}") from None
        say_json({"ref": text.ref, "author": text.author, "text": text.text}) if as_json else say(text.text)
    elif as_json:
        say_json(_report(found, packet_of(restored), forks))
    else:
        say("\n".join([*_summary(found, packet_of(restored), forks), *_content(restored)]))


def find_step(store: Store, conversation: str | None, number: int | None, fork: int | None) -> tuple[Step, int]:
    last = store.newest(conversation)
    if last is None:
        named = f"no conversation {conversation!r}: --list shows the ids" if conversation else "no conversation yet"
        raise StoreError(f"the store has {named}")
    number = last.number if number is None else number
    tries = store.numbered(last.conversation, number) if 0 < number < 2**63 else []
    if not tries:
        raise StoreError(f"{last.conversation} has no step {number}: its steps are 1 to {last.number}")
    if fork is not None and not 0 < fork <= len(tries):
        raise StoreError(f"step {number} of {last.conversation} has no fork {fork}: it has {len(tries)}")
    return tries[(fork or 0) - 1], len(tries)


def _report(step: Step, packet: Packet, forks: int) -> dict[str, object]:
    return {
        "conversation": step.conversation,
        "step": packet.step,
        "forks": forks,
        "verdict": packet.verdict,
        "tokens": packet.tokens,
        "budget": packet.budget,
        "layers": msgspec.structs.asdict(packet.layers),
        "checkpoint": packet.checkpoint,
        "compaction": packet.compaction,
        "left_out": [omission._asdict() for omission in packet.left_out],
        "unmanaged": packet.unmanaged,
        "warnings": packet.warnings,
        "request": packet.request,
    }


def _summary(step: Step, packet: Packet, forks: int) -> Iterator[str]:
    yield f"{step.conversation}, step {packet.step}: {packet.tokens:,} of {packet.budget:,} tokens"
    yield "Layers: " + ", ".join(f"{name} {size:,}" for name, size in msgspec.structs.asdict(packet.layers).items())
    if forks > 1:
        yield f"This step was made {forks} times, after edits or retries; --fork picks one."
    if packet.unmanaged:
        yield "Unmanaged: the server holds this history, so the request passed through."
    if packet.compaction:
        yield f"Compacted at this step: {packet.compaction}"
    yield from (f"Warning: {warning}" for warning in packet.warnings)
    yield "Left out:" if packet.left_out else "Nothing was left out."
    for omission in packet.left_out:
        yield f"  {omission.ref}: {omission.rule}; {counted(omission.characters, 'character')} at first"


def _content(conversation: Conversation) -> Iterator[str]:
    request = conversation.request
    if tools := [name for name, _, _ in request.schemas] + list(map(tool_name, conversation.own_tools)):
        yield f"\n=== tools ===\n{', '.join(tools)}"
    for key in filter(request.get, request.wire.prompt_keys):
        value = request.get(key)
        yield f"\n=== {key} ===\n{value if isinstance(value, str) else compact_json(value)}"
    places = range(conversation.branch.start, len(conversation.messages))
    refs = {id(conversation.shown(place)): f" e{conversation.ref(place)}" for place in places}
    for message in [*request.lead, *view(conversation)]:
        yield f"\n=== {message.role}{refs.get(id(message), '')} ==="
        yield from map(_spelled, message.parts)


def _spelled(part: Part) -> str:
    if part.media:
        return f"[{part.media}]"
    return {"call": f"[call {part.name}] ", "thinking": "[thinking] "}.get(part.kind, "") + part.text
