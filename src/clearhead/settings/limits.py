"""When a run must stop."""

from __future__ import annotations

from typing import Annotated

import msgspec

_Count = Annotated[int, msgspec.Meta(gt=0)]
_Amount = Annotated[float, msgspec.Meta(gt=0)]


class Limits(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    steps: _Count | None = None
    tokens: _Count | None = None
    dollars: _Amount | None = None
    seconds: _Amount | None = None
    stop: bool = False
    """Whether `wrap` and the proxy end a run that the guard finds stuck."""

    @property
    def any(self) -> bool:
        return self != Limits()
