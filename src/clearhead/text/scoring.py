"""The formulas by which every search weighs a term: inverse document frequency (IDF), and BM25.

The stores compute BM25 in SQL, so that they need not send us every entry.
"""

from __future__ import annotations

import math

STORE_SATURATION, STORE_LENGTH_WEIGHT = 1.2, 0.75
"""BM25's k1 and b in a store. They are fixed in SQLite, and PostgreSQL takes the same so that the two rank alike."""

_SATURATION, _LENGTH_WEIGHT = 1.2, 0.6


def idf(holders: float, among: int) -> float:
    """Return the weight of a term that `holders` of `among` texts have. It is positive even if they all have it."""
    return math.log(1 + among / holders)


def rarity(holders: float, among: int) -> float:
    """Return BM25's weight of a term, which falls almost to 0 if all texts have it. No holder counts as one."""
    return math.log(1 + (max(among - holders, 0) + 0.5) / (max(holders, 1) + 0.5))


def saturated(count: int, length: float) -> float:
    """Return BM25's worth of a term's count in a text, whose `length` is 1 if it is average. Once there is worth 1."""
    return count * (_SATURATION + 1) / (count + _SATURATION * (1 - _LENGTH_WEIGHT + _LENGTH_WEIGHT * length))
