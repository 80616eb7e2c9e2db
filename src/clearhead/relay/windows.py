"""The window that an upstream really has, from its own word or from its refusals."""

from __future__ import annotations

import time
from collections.abc import Mapping
from typing import Any

from clearhead.journal.store import Store
from clearhead.settings import Settings
from clearhead.wire.base import Wire
from clearhead.wire.measures import reserve_in
from clearhead.wire.plain import digest
from clearhead.wire.replies.errors import Overflow, Window

_KEPT_SECONDS = 24 * 3600
_MARGIN = 0.95
_BLIND_CUT = 0.75


class Windows:
    """What a server states holds for all of a tenant's conversations; what we infer, for the one that it is from."""

    def __init__(self, store: Store, settings: Settings, tenant_wide: str, conversation: str, upstream: str) -> None:
        self._store, self._settings, self._upstream = store, settings, upstream
        self._tenant_wide, self._conversation = tenant_wide, conversation

    def settings(self, wire: Wire, request: Mapping[str, Any], advertised: Window | None) -> dict[str, int]:
        """What to give the `Context` for this request, beyond the user's settings."""
        learned = []
        for name in (self._tenant_wide, self._conversation):
            for _, record in self._store.asides(name, [self._anchor(request)])[-1:]:
                if record["time"] > time.time() - _KEPT_SECONDS:
                    learned.append(Window(*record["window"]))
        if advertised and not self._settings.window:
            learned.append(advertised)
        windows = [window for window in learned if window.tokens < (self._settings.window or window.tokens + 1)]
        if not windows:
            return {}
        window = min(windows)
        reserve = self._reserve(window, wire, request)
        return {"window": window.tokens} | ({} if reserve == wire.reply_tokens(request.get) else {"reserve": reserve})

    def learn(self, wire: Wire, request: Mapping[str, Any], overflow: Overflow, counted: int) -> None:
        """`counted` is our count of the refused packet."""
        window, fitting = overflow.window, int(counted * _BLIND_CUT)
        if window:
            self._note(self._tenant_wide, request, window)
            room = window.tokens - self._reserve(window, wire, request)
            if room < counted and (overflow.prompt or 0) <= counted:
                return
            if overflow.prompt and overflow.prompt > room:
                fitting = int(counted * room / overflow.prompt * _MARGIN)
        # The window that leaves this much once the reply's reserve has come off it.
        holds_reply = bool(window and window.holds_reply)
        reserve = self._reserve(Window(fitting * 4 // 3, holds_reply), wire, request)
        self._note(self._conversation, request, Window(max(fitting + reserve, 1), holds_reply))

    def _reserve(self, window: Window, wire: Wire, request: Mapping[str, Any]) -> int:
        """Clients made for large models allow replies that are longer than a small model's whole window."""
        reply = wire.reply_tokens(request.get)
        if self._settings.reserve is not None:
            return self._settings.reserve
        return reply if reply and window.holds_reply else reserve_in(window.tokens, reply)

    def _note(self, name: str, request: Mapping[str, Any], window: Window) -> None:
        now = time.time()
        self._store.set_aside(name, self._anchor(request), {"window": list(window), "time": now}, now)

    def _anchor(self, request: Mapping[str, Any]) -> str:
        return f"window:{digest([self._upstream, request.get('model')])}"
