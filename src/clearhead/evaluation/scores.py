"""Scores with 95% intervals. A conversation's questions rise and fall together, so conversations are the sample."""

from __future__ import annotations

import math
import statistics
from collections import defaultdict
from collections.abc import Sequence

import msgspec

Points = Sequence[tuple[str, float]]
"""For each question, its conversation and its points."""

# Student's t at 97.5%, for one to four degrees of freedom. From five on, `student_t` is within 0.5% of it.
_T = (12.706, 4.303, 3.182, 2.776)


class Score(msgspec.Struct, frozen=True):
    """A mean in points out of 100. One conversation says nothing of how others differ, and so gives no interval."""

    value: float
    low: float | None = None
    high: float | None = None


def score(points: Points) -> Score:
    """Return the mean of points from 0 to 1, with Wilson's interval for the independent questions they are worth."""
    mean, conversations, variance = _spread(points)
    if conversations < 2:
        return _in_points(mean)
    worth = mean * (1 - mean) / variance if variance * len(points) > mean * (1 - mean) > 0 else len(points)
    weight = student_t(conversations - 1) ** 2 / worth
    centre, half = mean + weight / 2, math.sqrt(weight * mean * (1 - mean) + weight**2 / 4)
    return _in_points(mean, (centre - half) / (1 + weight), (centre + half) / (1 + weight))


def difference(points: Points) -> Score:
    """Return the mean of the differences between two policies on the same questions, with Student's interval."""
    mean, conversations, variance = _spread(points)
    if conversations < 2:
        return _in_points(mean)
    # A few conversations may agree by chance. That makes the mean no surer than independent questions would, nor than
    # if one of them had gone the other way.
    least = max(_squares([each for _, each in points]) / (len(points) - 1), 1 / len(points)) / len(points)
    half = student_t(conversations - 1) * math.sqrt(max(variance, least))
    return _in_points(mean, max(mean - half, -1), min(mean + half, 1))


def _spread(points: Points) -> tuple[float, int, float]:
    """Return the mean, the number of conversations, and the mean's variance, found by leaving out each in turn."""
    groups = defaultdict[str, list[float]](list)
    for conversation, each in points:
        groups[conversation].append(each)
    total, count = sum(each for _, each in points), len(points)
    if len(groups) < 2:
        return total / count, len(groups), 0
    without = [(total - sum(group)) / (count - len(group)) for group in groups.values()]
    return total / count, len(groups), _squares(without) * (len(groups) - 1) / len(groups)


def _squares(values: Sequence[float]) -> float:
    """Return the sum of the squared distances from the mean."""
    mean = statistics.fmean(values)
    return sum((each - mean) ** 2 for each in values)


def student_t(freedom: int) -> float:
    """Return how many standard errors a 95% interval reaches to each side."""
    return _T[freedom - 1] if freedom <= len(_T) else 1.96 + 2.4 / freedom + 3 / freedom**2


def _in_points(*shares: float) -> Score:
    return Score(*(round(100 * share, 1) + 0.0 for share in shares))
