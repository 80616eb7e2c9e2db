"""Our logger, and a way to keep a lasting fault from filling it."""

from __future__ import annotations

import logging
import time

import clearhead.text.masking  # noqa: F401  It puts the filter that masks secrets on the logger.

log = logging.getLogger("clearhead")

_QUIET_SECONDS = 60


class Repeats:
    def __init__(self) -> None:
        self._logged_at: dict[str, float] = {}

    def is_new(self, kind: str) -> bool:
        """Whether a fault of this kind is to be logged: it has not been within the last minute."""
        now = time.monotonic()
        if is_new := now - self._logged_at.get(kind, float("-inf")) > _QUIET_SECONDS:
            self._logged_at[kind] = now
        return is_new
