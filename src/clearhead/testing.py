"""Assertions on what a model was shown, for pytest or unittest. `docs/guides/missed-something.md` describes them."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator

from clearhead.bench import checks, runs, scenario
from clearhead.context import Context
from clearhead.conversation import Conversation
from clearhead.errors import RequestError
from clearhead.hosting import journal_of, last_prepared
from clearhead.journal.claims import Status
from clearhead.journal.events import Fork, Step
from clearhead.journal.journal import Journal, open_store
from clearhead.packet import Packet, packet_of
from clearhead.wire.request import Reader, Request

__all__ = ["assert_claim", "assert_prefix_held", "assert_scenario", "assert_seen", "assert_unseen"]

__tracebackhide__ = True  # pytest then shows the caller's line, not ours


def assert_seen(context: Context, text: str, *, step: int | None = None) -> None:
    """The text is in the packet of a step, by default the last. A failure says what kept it out."""
    _raise(f"{text!r} is not in the packet.", checks.seen(context, text, step))


def assert_unseen(context: Context, text: str, *, step: int | None = None) -> None:
    """The text is known not to be in the packet of a step, by default the last."""
    _raise(f"{text!r} was to stay out of the packet.", checks.unseen(context, text, step))


def assert_claim(context: Context, text: str, status: Status) -> None:
    """A current claim holds the text, and every one that does has this status."""
    if not text.strip():
        raise RequestError("assert_claim needs some text to look for")
    _raise(f"{text!r} is not held as {status}.", checks.claim(context, text, status))


def assert_prefix_held(context: Context, *, since: int = 1, compactions: int = 0) -> None:
    """Each packet after step `since` extends the one before it, apart from at most so many compactions."""
    conversation, journal = last_prepared(context), journal_of(context)
    tip = conversation.branch.tip if conversation else None
    line = journal.store.lineage(tip) if tip else []
    forks = [step.number for step, events in line if any(isinstance(event, Fork) for event in events)]
    steps = [step for step, _ in line if step.number >= since]
    if forks and forks[-1] > since:
        fault = f"At step {forks[-1]} the caller changed its history, where it could have appended."
    elif len(steps) < 2:
        fault = f"There is no step after {since}. Without an id, a changed first message starts a new conversation."
    else:
        fault = checks.prefix(_sent(journal, steps), compactions)
    _raise("The prefix did not hold.", fault)


def assert_scenario(file: str | os.PathLike[str], *, policy: str = "belief", seed: int = 1) -> None:
    """Every packet check of a scenario passes, with no model. `file` is a path, or a built-in scenario's name."""
    files = scenario.find([os.fspath(file)])
    with contextlib.closing(open_store(None)) as store:
        (run,) = runs.run_all(files, runs.Plan([policy], seed=seed), store)
    faults = (f"{check.check}\n{check.fault}" for check in run.checks if check.fault)
    _raise(f"{run.scenario} fails under {policy}.", "\n\n".join(faults))


def _sent(journal: Journal, steps: list[Step]) -> Iterator[tuple[Packet, Request]]:
    for step in steps:
        conversation = Conversation.restore(journal, step)
        packet = packet_of(conversation)
        yield packet, Reader(conversation.request.wire.name, False).read(packet.request)


def _raise(title: str, fault: str) -> None:
    if fault:
        raise AssertionError(f"{title}\n{fault}")
