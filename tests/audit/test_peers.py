"""The benchmark that sets Clearhead beside its peers holds them all to one bill and one test of risk."""

import runpy
from pathlib import Path

import pytest

from clearhead import transcripts
from clearhead.replay.run import replay

RUNS = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "runs.py"))
BUDGET = 16_000


@pytest.fixture(scope="module")
def outcome():
    return replay(transcripts.read(RUNS["EXAMPLE"]), "log", None, {"budget": BUDGET, "store": ":memory:"})


def totals_of(peer, outcome):
    return RUNS["peer_totals"](peer, RUNS["EXAMPLE"], outcome)


def test_a_peer_that_sends_everything_gets_the_whole_bill_and_misses_nothing(outcome):
    totals = totals_of(lambda messages, meter, room: messages, outcome)
    assert totals.clearhead == totals.everything
    assert totals.risk.steps_in_view == totals.risk.steps == outcome.audit.totals().risk.steps


@pytest.mark.parametrize("peer", [RUNS["Halve"](), RUNS["trim"]], ids=["halve", "trim"])
def test_a_peer_uses_the_budget_and_is_charged_with_what_it_drops(peer, outcome):
    totals = totals_of(peer, outcome)
    assert 0.9 * BUDGET < totals.clearhead.peak_tokens <= BUDGET
    assert 0 < totals.risk.steps_in_view < totals.risk.steps
