"""A property that is worked out once."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Generic, TypeVar

_T = TypeVar("_T")


class lazy(Generic[_T]):
    """In Python 3.11, `cached_property` holds one lock for all objects: one thread's huge result stalls the rest."""

    def __init__(self, function: Callable[[Any], _T]) -> None:
        self._function, self._name, self.__doc__ = function, function.__name__, function.__doc__

    def __get__(self, holder: Any, _: type | None = None) -> _T:
        if holder is None:
            return self  # type: ignore[return-value]
        value = holder.__dict__[self._name] = self._function(holder)
        return value
