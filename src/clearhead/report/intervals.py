"""Estimates with 95% intervals, from independent conversations that each have a weight."""

from __future__ import annotations

import math
from collections.abc import Sequence

import msgspec

from clearhead.evaluation.scores import student_t

Sample = Sequence[tuple[float, float, bool]]
"""For each conversation: its weight, what it took, and whether it succeeded."""

_Z = 1.96


class Estimate(msgspec.Struct, frozen=True):
    """A value and its interval."""

    value: float
    low: float
    high: float


def rate(sample: Sequence[tuple[float, bool]]) -> Estimate:
    """Return the share that is true, with Wilson's interval."""
    mean = sum(weight for weight, is_true in sample if is_true) / sum(weight for weight, _ in sample)
    pull = _Z**2 / _worth([weight for weight, _ in sample])
    centre, half = mean + pull / 2, math.sqrt(pull * mean * (1 - mean) + pull**2 / 4)
    return Estimate(
        mean, min(max((centre - half) / (1 + pull), 0), mean), max(min((centre + half) / (1 + pull), 1), mean)
    )


def per_success(sample: Sample) -> Estimate | None:
    """Return what all took, divided by the successes. None if they took nothing.

    The interval is the jackknife's for the ratio's logarithm, so it allows for chance in both of its terms.
    """
    taken = sum(weight * value for weight, value, _ in sample)
    won = sum(weight for weight, _, is_success in sample if is_success)
    without = [(taken - weight * value) / (won - weight * is_success) for weight, value, is_success in sample]
    if min(without) <= 0:
        return None
    logs = list(map(math.log, without))
    mean = sum(logs) / len(logs)
    error = math.sqrt(sum((each - mean) ** 2 for each in logs) * (len(logs) - 1) / len(logs))
    factor = math.exp(student_t(max(round(_worth([weight for weight, _, _ in sample])) - 1, 1)) * error)
    return Estimate(taken / won, taken / won / factor, taken / won * factor)


def difference(one: Estimate, other: Estimate) -> Estimate:
    """Return one less the other. The interval joins their own, by Newcombe's method."""
    value = one.value - other.value
    below = math.hypot(one.value - one.low, other.high - other.value)
    return Estimate(value, value - below, value + math.hypot(one.high - one.value, other.value - other.low))


def change(one: Estimate, other: Estimate) -> Estimate:
    """Return by what share one is above the other."""
    logs = (Estimate(*map(math.log, msgspec.structs.astuple(each))) for each in (one, other))
    return Estimate(*map(math.expm1, msgspec.structs.astuple(difference(*logs))))


def _worth(weights: Sequence[float]) -> float:
    """Return how many conversations of equal weight would say as much."""
    return sum(weights) ** 2 / sum(each**2 for each in weights)
