"""A property that is worked out once."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Generic, TypeVar

_T = TypeVar("_T")


class lazy(Generic[_T]):
    """A property that is worked out once. Python 3.11's `cached_property` has one lock, which stalls other threads."""

    def __init__(self, function: Callable[[Any], _T]) -> None:
        self._function, self._name, self.__doc__ = function, function.__name__, function.__doc__

    def __get__(self, holder: Any, _: type | None = None) -> _T:
        if holder is None:
            return self  # type: ignore[return-value]
        value = holder.__dict__[self._name] = self._function(holder)
        return value
