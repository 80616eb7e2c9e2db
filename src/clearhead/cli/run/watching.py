"""What `clearhead run` shows and asks while it works. All of it goes to standard error."""

from __future__ import annotations

import json
import os
import sys
from typing import TYPE_CHECKING, Any

from clearhead.cli.terminal import complain
from clearhead.settings.limits import Limits

if TYPE_CHECKING:
    from clearhead.agent import Progress, Usage


class Watcher:
    def __init__(self, yes: bool) -> None:
        self._yes, self.limits = yes, Limits()

    def watch(self, progress: Progress) -> None:
        packet, who = progress.packet, f"{progress.subagent} " if progress.subagent else ""
        if packet is None or progress.usage is None:
            complain(who + progress.kind, progress.text)
            return
        limits = Limits() if progress.subagent else self.limits
        context = f"context {packet.tokens:,}/{packet.budget:,}" + (" (compacted)" if packet.compaction else "")
        complain(f"{who}step {packet.step}{_of(limits.steps)}", f"{context}; used {used(progress.usage, limits)}")

    def approve(self, name: str, arguments: dict[str, Any], warning: str) -> bool:
        """--yes does not answer a warning. The arguments are shown whole, since all of them will be used."""
        if self._yes and not warning:
            return True
        if not sys.stdin.isatty():
            complain("note", f"there is no terminal to ask on{'' if warning else '; --yes allows edits and commands'}")
            return False
        for key, value in arguments.items():
            for line in (value if isinstance(value, str) else json.dumps(value)).split("\n"):
                complain(f"  {key}", line)
        if warning:
            complain("warning", warning)
        print(f"Allow {name}? [y/N] ", end="", file=sys.stderr, flush=True)
        # Unbuffered, since Python cannot exit while a subagent's thread holds the buffer's lock.
        return os.read(sys.stdin.fileno(), 1024).strip().lower() in (b"y", b"yes")


def used(usage: Usage, limits: Limits) -> str:
    amounts = [f"{usage.tokens:,}{_of(limits.tokens)} tokens"]
    amounts += [f"${usage.dollars:.4f}{_of(limits.dollars)}"] if usage.dollars else []
    return ", ".join([*amounts, f"{usage.seconds:.0f}{_of(limits.seconds)} s"])


def _of(limit: float | None) -> str:
    return "" if limit is None else f"/{limit:,.12g}"
