"""The `delegate` tool. Its call only gives the order: the run that gets it starts the subagent."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from clearhead.agent.tools import Tool, ToolFailed, tool
from clearhead.prompts import agent as prompts
from clearhead.waiting import outcome, started

MOST_AT_ONCE = 4


class Delegation(NamedTuple):
    task: str
    names: list[str] | None

    def tools(self, had: Mapping[str, Tool], may_delegate: bool) -> dict[str, Tool]:
        names = self.names
        if names is None:
            names = [name for name, each in had.items() if each.read_only and each is not DELEGATE]
        if others := [name for name in names if name not in had]:
            raise ToolFailed(prompts.not_yours(others))
        return {name: each for name, each in had.items() if name in names and (may_delegate or each is not DELEGATE)}


def _delegation(task: str, tools: list[str] | None = None) -> Delegation:
    return Delegation(task, tools)


# It has no effect of its own. Those of its subagent's calls are noted one by one.
DELEGATE = tool(_delegation, name="delegate", description=prompts.DELEGATE, read_only=True)


def run_in_parallel(jobs: Sequence[Callable[[], None]]) -> None:
    """Not in a pool, whose threads would keep the process alive after Ctrl-C."""
    room = threading.Semaphore(MOST_AT_ONCE)

    def when_there_is_room(job: Callable[[], None]) -> None:
        with room:
            job()

    for future in [started(functools.partial(when_there_is_room, job)) for job in jobs]:
        outcome(future)
