"""The holdout's figures, on seeded traffic whose true figures are known."""

import math
import random
from collections import Counter

import pytest

from clearhead.report import holdout, intervals, sections
from clearhead.report.holdout import Case

TRIALS, KEYS = 200, ("success_rate", "steps_per_success", "dollars_per_success")


def traffic(seed, number, share, success=0.7, effect=0.0, cost=1.0):
    """Lengths have a long tail, and cost grows faster than length. `effect` and `cost` are Clearhead's."""
    chance = random.Random(seed)
    for _ in range(number):
        is_held, steps = chance.random() < share, math.ceil(chance.lognormvariate(2.3, 0.7))
        is_success = chance.random() < success + effect * (not is_held)
        dollars = 0.01 * steps**1.3 * (1 if is_held else cost)
        yield Case("holdout" if is_held else "clearhead", share, is_success, steps, dollars)


def covering(differences, truths):
    """Return, for each figure, the share of the intervals that hold its true value."""
    pairs = zip(KEYS, truths, strict=True)
    return [sum(each[key].low <= true <= each[key].high for each in differences) / TRIALS for key, true in pairs]


def text(cases):
    return " ".join(sections.as_text([holdout.section(list(cases), Counter())]).split())


def test_with_no_effect_one_is_seldom_claimed():
    found = [holdout.compare(list(traffic(seed, 500, 0.12)))["difference"] for seed in range(TRIALS)]
    assert all(0.9 <= each <= 0.99 for each in covering(found, (0, 0, 0)))


def test_a_known_effect_is_found_and_lies_within_the_intervals():
    found = [
        holdout.compare(list(traffic(seed, 600, 0.3, effect=-0.2, cost=0.4)))["difference"] for seed in range(TRIALS)
    ]
    assert all(0.9 <= each <= 0.99 for each in covering(found, (-0.2, 0.7 / 0.5 - 1, 0.4 * 0.7 / 0.5 - 1)))
    assert all(sum(each[key].high < 0 for each in found) > 0.9 * TRIALS for key in (KEYS[0], KEYS[2]))


def test_raising_the_share_as_the_work_gets_harder_shows_no_false_effect():
    cases = [*traffic(1, 2_000, 0.1, success=0.9), *traffic(2, 2_000, 0.5, success=0.4)]
    weighed = holdout.compare(cases)["difference"]["success_rate"]
    pooled = holdout.compare([each._replace(share=0.5) for each in cases])["difference"]["success_rate"]
    assert weighed.low < 0 < weighed.high and pooled.low > 0.1


def test_the_intervals_match_newcombes_worked_example():
    """56 of 70 against 48 of 80."""
    rates = (intervals.rate([(1, number < part) for number in range(whole)]) for part, whole in ((56, 70), (48, 80)))
    found = intervals.difference(*rates)
    assert (found.low, found.high) == pytest.approx((0.0524, 0.3339), abs=1e-4)


def test_the_verdict_is_in_words():
    said = text(traffic(0, 2_000, 0.3, effect=-0.2, cost=0.4))
    assert "points lower with Clearhead" in said and "Cost per success: 4" in said
    assert text(traffic(0, 2_000, 0.3)).count("no difference is shown") == 3


@pytest.mark.parametrize(
    ("cases", "words", "given"),
    [
        ([], "too few conversations", []),
        (list(traffic(0, 200, 0.1)), "too few conversations", []),
        (list(traffic(0, 200, 0.5, success=0.02)), "too few successes", KEYS[:1]),
        (
            [each._replace(calls=10, calls_without_usage=1) for each in traffic(0, 200, 0.5)],
            "too many calls came without usage",
            KEYS[:2],
        ),
    ],
)
def test_what_the_data_cannot_show_is_said_and_gets_no_figure(cases, words, given):
    assert words in text(cases)
    assert [key for key, each in holdout.compare(cases)["difference"].items() if each] == list(given)


def test_conversations_without_an_outcome_are_counted_and_change_no_estimate():
    known = list(traffic(0, 200, 0.5))
    cases = known + [Case("clearhead", 0.5, None, 500, 2.0)] * 100
    assert holdout.compare(cases)["difference"] == holdout.compare(known)["difference"]
    said = text(cases)
    assert "No outcome 100 0" in said and "100 conversations with no outcome, which cost $200.00" in said
    assert "may be biased" in said and "may be biased" not in text(known)
