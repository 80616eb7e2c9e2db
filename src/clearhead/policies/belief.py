"""Quote, and keep a belief state. A summariser, if there is one, writes a brief: see `briefs/`."""

from __future__ import annotations

from clearhead.policies.fold import Fold


class Belief:
    name = "belief"

    def fold(self, fold: Fold) -> str | None:
        return None
