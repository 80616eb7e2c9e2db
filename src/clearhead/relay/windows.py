"""Learn the window that an upstream really has, from its own word or from its refusals.

Whatever we learn is a guess that lapses. Learning it again costs one refused request, which the client never sees.
"""

from __future__ import annotations

import contextlib
import time
from collections import deque
from collections.abc import Mapping, Sequence
from typing import Any

from clearhead.budget import reserve_for
from clearhead.errors import StoreError
from clearhead.journal.store import Store
from clearhead.packet import Packet
from clearhead.settings import Settings
from clearhead.wire.credentials import item_without_credentials
from clearhead.wire.formats.base import WireFormat
from clearhead.wire.meter import reserve_in
from clearhead.wire.overflow import Overflow, Window
from clearhead.wire.plain import Json, digest, size_in_bytes

_KEPT_SECONDS = 3600
_KEPT_ITEMS = 40
"""An inferred limit lapses once the history has grown by so many."""
# So many items, with the system prompt while the history is shorter, tell a conversation from those that open alike.
_TELLING_ITEMS = 8
_MOST_RECORDS = 4
_MARGIN = 0.95
_BLIND_CUT = 0.75


class Windows:
    """Record what is learned about an upstream's window, and turn it into settings.

    What a server states holds for all of a tenant's conversations; what we infer, for the one that it is from.
    The setting `window` beats both. Then only the very request that was refused is made smaller.
    """

    def __init__(self, store: Store, settings: Settings, wire: WireFormat, tenant: str, upstream: str) -> None:
        self._store = store
        self._settings = settings
        self._wire = wire
        self._scope = tenant, upstream, settings.window
        self._learned: deque[tuple[str, Json]] = deque(maxlen=_MOST_RECORDS)
        """Our own last records, for while the store is down."""

    def settings(self, name: str, request: Json, advertised: Window | None) -> dict[str, int]:
        """Return what to give the `Context` for this request, beyond the user's settings."""
        stated, inferred = self._records(name, request)
        most = inferred.get("bytes", self._settings.max_bytes)
        fitted = {"max_bytes": most} if most < self._settings.max_bytes else {}
        windows = [Window(*record["window"]) for record in (stated, inferred) if record.get("window")]
        if advertised and not self._settings.window:
            windows.append(advertised)
        window = min(windows, default=None)
        if window is None or (self._settings.window and window.tokens >= self._settings.window):
            return fitted
        reserve, asked = self._reserve(window, request), self._wire.reply_tokens(request)
        is_usual = reserve == asked == reserve_for(window.tokens, asked)
        return fitted | {"window": window.tokens} | ({} if is_usual else {"reserve": reserve})

    def _records(self, name: str, request: Json) -> tuple[Json, Json]:
        """Return what holds for this request of what was stated, and of what we inferred. Either may be empty."""
        stated, inferred = self._anchor(request), self._anchor(request, name)
        saved = list(self._learned)
        with contextlib.suppress(StoreError):
            saved += [(anchor, record) for _, anchor, record in self._store.find([stated, inferred], _MOST_RECORDS)]
        fresh = sorted((each for each in saved if each[1]["time"] > time.time() - _KEPT_SECONDS), key=_time)
        marks = self._marks(request) if any(anchor == inferred for anchor, _ in fresh) else []
        theirs = (each for anchor, each in reversed(fresh) if anchor == stated)
        ours = (
            each for anchor, each in reversed(fresh) if anchor == inferred and each["mark"] in marks[: each["reach"]]
        )
        return next(theirs, {}), next(ours, {})

    def learn(self, name: str, request: Json, overflow: Overflow, packet: Packet, requires: str = "") -> None:
        """Note the refusal of a packet. What we infer holds for this request, until `confirm`."""
        if overflow.is_of_bytes:  # a compaction goes well below the limit, so this need only force one
            self._infer(name, request, {"bytes": int(size_in_bytes(packet.request) * _MARGIN)}, requires)
            return
        counted = packet.tokens
        window, fitting = overflow.window, int(counted * _BLIND_CUT)
        if window:
            room = window.tokens - self._reserve(window, request)
            is_explained = room < counted and (overflow.prompt or 0) <= counted
            if not self._settings.window:
                self.state(name, request, window, requires)
                if is_explained:
                    return
            if overflow.prompt and overflow.prompt > room:
                fitting = int(min(counted * room / overflow.prompt * _MARGIN, room))
            if is_explained:
                fitting = room
        # The window that leaves this much once the reply's reserve has come off it.
        holds_reply = bool(window and window.holds_reply)
        reserve = self._reserve(Window(fitting * 4 // 3, holds_reply), request)
        self._infer(name, request, {"window": [max(fitting + reserve, 1), holds_reply]}, requires)

    def _infer(self, name: str, request: Json, limit: Json, requires: str) -> None:
        record = {"window": None} | self._records(name, request)[1] | limit
        self._note(name, self._anchor(request, name), record | {"mark": self._marks(request)[0], "reach": 1}, requires)

    def state(self, name: str, request: Json, window: Window, requires: str = "") -> None:
        """Note the window that the upstream has stated."""
        self._note(name, self._anchor(request), {"window": list(window)}, requires)

    def confirm(self, name: str, request: Json, requires: str = "") -> None:
        """Make an inferred window last, since the upstream took the smaller packet right after refusing the larger."""
        anchor, record = self._learned[-1]
        if anchor == self._anchor(request, name):
            self._note(name, anchor, _lasting(record | {"window": None} if self._settings.window else record), requires)

    def refute(self, name: str, request: Json, requires: str = "") -> None:
        """Drop what we have learned, since the upstream took a packet that it could not hold."""
        if self.settings(name, request, None):
            cleared = {"window": None, "mark": self._marks(request)[0]}
            self._note(name, self._anchor(request), cleared, requires)
            self._note(name, self._anchor(request, name), _lasting(cleared), requires)

    def _reserve(self, window: Window, request: Mapping[str, Any]) -> int:
        """Return the tokens to keep for the reply. Clients may allow more than a small model's whole window."""
        reply = self._wire.reply_tokens(request)
        if self._settings.reserve is not None:
            return self._settings.reserve
        return reply if reply and window.holds_reply else reserve_in(window.tokens, reply)

    def _marks(self, request: Json) -> Sequence[str]:
        """Return a hash of the history's end, then of the end that it had one item earlier, and so on."""
        prompt = [request.get(key) for key in self._wire.prompt_keys]
        items = [prompt, *self._wire.history(request)][-(_KEPT_ITEMS + _TELLING_ITEMS) :]
        hashes = [digest(self._wire.unmarked(item_without_credentials(item))) for item in items]
        return [digest(hashes[max(end - _TELLING_ITEMS, 0) : end]) for end in range(len(hashes), 0, -1)]

    def _note(self, name: str, anchor: str, record: Json, requires: str) -> None:
        record = record | {"time": time.time()}
        self._learned.append((anchor, record))
        with contextlib.suppress(StoreError):
            self._store.set_aside(name, anchor, record, record["time"], None, (), requires)

    def _anchor(self, request: Json, name: str = "") -> str:
        return f"window:{digest([*self._scope, request.get(self._wire.model_key), name])}"


def _lasting(record: Json) -> Json:
    return record | {"reach": _KEPT_ITEMS}


def _time(saved: tuple[str, Json]) -> float:
    return float(saved[1]["time"])
