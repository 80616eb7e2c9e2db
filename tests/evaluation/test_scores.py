"""The intervals hold the true score, also where a conversation's questions rise and fall together."""

import random

import pytest

from clearhead.evaluation.scores import Score, difference, score

TRIALS = 500


def sample(rng, conversations, together):
    """Points whose true mean is 0.75. The more `together`, the more conversations differ."""
    size = 1 / together - 1
    chances = [rng.betavariate(0.75 * size, 0.25 * size) for _ in range(conversations)]
    return [(str(n), float(rng.random() < p)) for n, p in enumerate(chances) for _ in range(10 * (1 + n % 2))]


def coverage(results, truth):
    return sum(each.low <= truth <= each.high for each in results) / len(results)


@pytest.mark.parametrize("conversations", [4, 12])
def test_the_interval_holds_the_true_score_where_one_over_questions_does_not(conversations):
    rng = random.Random(1)
    samples = [sample(rng, conversations, 0.3) for _ in range(TRIALS)]
    as_if_independent = [score([(str(n), each) for n, (_, each) in enumerate(points)]) for points in samples[:40]]
    assert coverage([score(points) for points in samples], 75) >= 0.92
    assert coverage(as_if_independent, 75) < 0.8


def test_policies_that_do_not_differ_are_seldom_said_to_and_those_that_do_are():
    rng = random.Random(2)
    pairs = [zip(sample(rng, 8, 0.3), sample(rng, 8, 0.3), strict=True) for _ in range(TRIALS)]
    assert coverage([difference([(name, a - b) for (name, a), (_, b) in pair]) for pair in pairs], 0) >= 0.92
    assert difference([(name, 1 - each) for name, each in sample(rng, 20, 0.1)]).low > 10


def test_one_conversation_gives_no_interval_and_agreement_gives_no_certainty():
    assert score([("a", 1), ("a", 0.5)]) == Score(75)
    assert score([(name, 1) for name in "abc" * 10]).low < 80
    assert difference([(name, 0) for name in "abc" * 10]).high > 10
