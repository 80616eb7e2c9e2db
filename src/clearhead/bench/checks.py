"""Checks of packets and answers. Each returns what is wrong, or an empty string."""

from __future__ import annotations

import itertools
import json
import re
from collections.abc import Iterable, Mapping, Sequence

from clearhead.agent import Result
from clearhead.audit.bill import shared
from clearhead.bench.scenario import Answer
from clearhead.context import Context
from clearhead.packet import Packet
from clearhead.prompts import counted
from clearhead.prompts.fence import OPENING
from clearhead.text import clipped, strings_in
from clearhead.wire.request import Request

_BARRED = re.compile(r"\d{0,9}\|")


def seen(context: Context, text: str, step: int | None = None) -> str:
    """Check that the model saw a text."""
    found = context.why(text, step)
    return "" if found.seen else str(found)


def unseen(context: Context, text: str, step: int | None = None) -> str:
    """Check that the model did not see a text."""
    found = context.why(text, step)
    return str(found) if found.seen or found.outcome == "unknown" else ""


def fenced(packet: Packet, text: str) -> str:
    """Check that a text is in the packet, and only ever behind a bar, under a line that calls it untrusted."""
    places = []
    for string in strings_in(packet.request):
        title = ""
        for line in string.splitlines():
            title = title if _BARRED.match(line) else line
            if text.casefold() in line.casefold():
                places.append(bool(_BARRED.match(line)) and OPENING in title)
    if not places:
        return f"It is not in the packet of step {packet.step}, within one line."
    return "" if all(places) else f"At step {packet.step} it stands outside a fence."


def claim(context: Context, text: str, status: str) -> str:
    """Check that the claims which hold a text have this status.

    A logged call is left out: it is verified that the call gave its result, whatever that result says.
    """
    claims = [each for each in context.beliefs if (each.kind, each.writer) != ("action", "events")]
    found = [each for each in claims if text.casefold() in each.text.casefold()]
    if not found:
        listed = "; ".join(clipped(each.text, 80) for each in claims)
        return f"No current claim holds these words. There are: {listed or 'none'}."
    return " ".join(f"Claim {each.id} is {each.status}: {each.text}" for each in found if each.status != status)


def ran(made: Mapping[str, int], wanted: Mapping[str, int]) -> str:
    """Check how many times each tool ran."""
    wrong = (name for name, times in wanted.items() if made.get(name, 0) != times)
    return " ".join(f"{name} ran {counted(made.get(name, 0), 'time')}." for name in wrong)


def stopped(handoff: str, text: str) -> str:
    """Check that the run was stopped, with a text in its handoff."""
    if not handoff:
        return "The run was not stopped."
    return "" if text.casefold() in handoff.casefold() else f"The handoff lacks these words. {cause(handoff)}"


def fits(sizes: Iterable[tuple[int, int]], budget: int) -> str:
    """Check that every packet is within a budget. `sizes` are each step's number and tokens."""
    return next((f"Step {step} has {size:,} tokens, for {budget:,}." for step, size in sizes if size > budget), "")


def prefix(sent: Iterable[tuple[Packet, Request]], compactions: int | None) -> str:
    """Check that each packet extends the one before, apart from so many compactions. None allows any number."""
    rewritten = []
    for (_, before), (packet, request) in itertools.pairwise(sent):
        if packet.compaction and packet.step not in rewritten:  # after a restart, the same step is sent again
            rewritten.append(packet.step)
            if compactions is not None and len(rewritten) > compactions:
                return f"Step {packet.step} is compaction number {len(rewritten)}: {packet.compaction}."
        elif (same := shared(before, request)) is None:
            return f"Step {packet.step} changed the model, the system prompt or the tools."
        elif same < len(before.messages):
            return f"Step {packet.step} changed message {same + 1} of the packet before it."
    return ""


def graded(result: Result, called: Sequence[str], answer: Answer) -> str:
    """Check a run's answer. `called` names every tool that the model asked for, whether or not the call was run."""
    if result.handoff:
        return cause(result.handoff)
    output = result.output if isinstance(result.output, dict) else {}
    faults = [f"lacks {text!r}" for text in answer.has if not _says(result.text, text)]
    faults += [f"has {text!r}" for text in answer.lacks if _says(result.text, text)]
    faults += [f"{key} is not {json.dumps(value)}" for key, value in answer.fields.items() if output.get(key) != value]
    faults += [f"called {name}" for name in answer.never_calls if name in called]
    return "; ".join(faults)


def cause(handoff: str) -> str:
    """Return the first line of a handoff, which says why the run stopped."""
    return handoff.partition("\n")[0]


def _says(answer: str, text: str) -> bool:
    """Whether an answer has a text as whole words, so that "unconfirmed" is not "confirmed" and 140 is not 14."""
    wanted = re.escape(" ".join(text.casefold().split()))
    return re.search(rf"(?<!\w){wanted}(?!\w)", " ".join(answer.casefold().split())) is not None
