"""Where passages may come from, and which of them may be shown."""

from __future__ import annotations

import msgspec


class Retrieval(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    folders: tuple[str, ...] = ()
