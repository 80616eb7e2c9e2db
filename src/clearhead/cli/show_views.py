"""What `clearhead show` prints. It is a file of its own so that `clearhead --help` need not import the core."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import UTC, datetime

import msgspec

from clearhead.beliefs.memory import Memory
from clearhead.beliefs.state import claims_of
from clearhead.cli.common import say, say_json
from clearhead.conversation import Conversation
from clearhead.errors import StoreError
from clearhead.journal.claims import Claim, Update
from clearhead.journal.events import Search, Step
from clearhead.packet import Packet, packet_of
from clearhead.prompts import beliefs as prompts
from clearhead.prompts import counted
from clearhead.retrieval.refs import NoSuchText, resolve
from clearhead.text import compact_json
from clearhead.wire.message import Part

# A packet, or an original text

_CAUSES = {"request": "for the user's request", "step": "for the next step", "model": "asked by the model"}


def show_original(conversation: Conversation, step: Step, ref: str, as_json: bool) -> None:
    try:
        text = resolve(conversation, ref)
    except NoSuchText as error:
        raise StoreError(f"{step.conversation}: {error}") from None
    say_json({"ref": text.ref, "author": text.author, "text": text.text}) if as_json else say(text.text)


def show_packet(conversation: Conversation, step: Step, forks: int, searches: list[Search], as_json: bool) -> None:
    packet = packet_of(conversation)
    if as_json:
        say_json(_report(step, packet, forks, searches))
    else:
        lines = [*_summary(step, packet, forks), *(line for search in searches for line in _search_lines(search))]
        say("\n".join([*lines, *_content(conversation)]))


def _report(step: Step, packet: Packet, forks: int, searches: list[Search]) -> dict[str, object]:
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
        "searches": msgspec.to_builtins(searches),
        "unmanaged": packet.unmanaged,
        "warnings": packet.warnings,
        "held_back": packet.held_back,
        "handoff": packet.handoff,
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
    if packet.held_back:
        yield f"{counted(len(packet.held_back), 'tool')} held back."
    if packet.handoff:
        yield f"The verdict is to stop:\n{packet.handoff}"
    yield "Left out:" if packet.left_out else "Nothing was left out."
    for omission in packet.left_out:
        yield f"  {omission.ref}: {omission.rule}; {counted(omission.characters, 'character')} at first"


def _search_lines(search: Search) -> Iterator[str]:
    yield f"Search {_CAUSES[search.cause]}, in {', '.join(search.sources)}: {' '.join(search.query.split())}"
    if search.filters:
        yield f"  filters: {compact_json(search.filters)}"
    yield f"  outcome: {search.outcome}; shown: {', '.join(search.shown) or 'nothing'}"
    for each in search.rejected:
        yield f"  rejected: {', '.join(filter(None, [each.source, each.candidate]))}: {each.reason}"
    yield from (f"  failed: {source}: {cause}" for source, cause in search.failures.items())


def _content(conversation: Conversation) -> Iterator[str]:
    request = conversation.request
    theirs = [name for name, _, _ in request.schemas if name and name not in conversation.branch.held_back]
    if tools := theirs + list(map(conversation.request.wire.tool_name, conversation.own_tools)):
        yield f"\n=== tools ===\n{', '.join(tools)}"
    for key in filter(request.get, request.wire.prompt_keys):
        value = request.get(key)
        yield f"\n=== {key} ===\n{value if isinstance(value, str) else compact_json(value)}"
    places = range(conversation.branch.start, len(conversation.messages))
    refs = {id(conversation.shown(place)): f" e{conversation.ref(place)}" for place in places}
    for message in [*request.lead, *conversation.view]:
        yield f"\n=== {message.role}{refs.get(id(message), '')} ==="
        yield from map(_spelled, message.parts)


def _spelled(part: Part) -> str:
    if part.media:
        return f"[{part.media}]"
    return {"call": f"[call {part.name}] ", "thinking": "[thinking] "}.get(part.kind, "") + part.text


# The belief state and long-term memory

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
        if update.next:
            yield f"   next: {update.next}"
