"""What a run shares with all its subagents."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from clearhead.agent.background import BackgroundLoop
from clearhead.agent.endpoint import FunctionEndpoint, HttpEndpoint
from clearhead.agent.results import Progress
from clearhead.journal.store import Store
from clearhead.wire.formats.base import WireFormat
from clearhead.wire.plain import Json

Approve = Callable[[str, dict[str, Any], str], object]
"""Takes a tool's name, the arguments, and a warning, which is empty if the tool simply always asks. True allows it."""


@dataclass(frozen=True)
class RunResources:
    """The settings, connections and callbacks that a run shares with its subagents."""

    id: str
    wire: WireFormat
    request: Json
    """Without a prompt, tools or history."""
    instructions: str
    endpoint: FunctionEndpoint | HttpEndpoint
    background: BackgroundLoop
    store: Store
    retries: int
    approve: Approve | None
    watch: Callable[[Progress], object] | None
    began: float = field(default_factory=time.monotonic)
    callback_lock: threading.Lock = field(default_factory=threading.Lock)
    """The user's callbacks are called one at a time, so that no line is printed into a question."""

    def tell(self, progress: Progress) -> None:
        """Pass progress to the user's `watch`, if there is one."""
        if self.watch:
            with self.callback_lock:
                self.watch(progress)

    def is_approved(self, name: str, arguments: Json, warning: str) -> bool:
        """Ask the user's `approve` about a call.

        Only True counts: an `approve` that is a coroutine, or returns "no", must not allow a call.
        """
        with self.callback_lock:
            self.background.pause()
            return self.approve is not None and self.approve(name, arguments, warning) is True
