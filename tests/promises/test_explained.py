"""Explained: for any text and step, `why` says whether the model saw it, and which rule decided."""

import random

import pytest
from support.runs import POLICIES, marks_in, run

from clearhead import settings

pytestmark = [pytest.mark.parametrize("policy", POLICIES), pytest.mark.parametrize("seed", range(2))]


def questions(wire, policy, seed):
    """At some steps: marks that were sent, that have just left, that were kept out, and any others."""
    context, _, requests, packets, _ = run(wire, policy, seed)
    rng, sent = random.Random(seed), [marks_in(packet.request) for packet in packets]
    every = set().union(*sent, *map(marks_in, requests))
    for step in rng.sample(range(1, len(packets) + 1), 4):
        now, before, given = sent[step - 1], set().union(*sent[: step - 1]), marks_in(requests[step - 1])
        for marks in (now, now - given, before - now, given - now - before, every - now):
            for mark in rng.sample(sorted(marks), min(len(marks), 1)):
                yield context.why(mark, step=step), mark, sent[:step], mark in given


@pytest.mark.also_in("gemini", "converse", seed=[0])
def test_the_answer_agrees_with_the_packet_and_names_the_rule(wire, policy, seed):
    outcomes = set()
    for answer, mark, sent, was_given in questions(wire, policy, seed):
        outcomes.add(answer.outcome)
        assert answer.seen == (mark in sent[-1]), f"{mark}: {answer}"
        steps = [number for number, marks in enumerate(sent, 1) if mark in marks]
        if answer.seen:
            assert answer.layer in ("control", "state", "evidence", "history")
        elif steps or was_given:
            assert answer.outcome in ("cut", "folded", "removed"), f"{mark}: {answer}"
            assert answer.rule
            assert (f"last in view at step {steps[-1]}." if steps else "not been in view") in str(answer)
        if answer.setting:
            assert answer.setting.partition(".")[0] in settings.Settings.__struct_fields__
    assert "seen" in outcomes
    assert bool(outcomes & {"cut", "folded"}) == (policy != "full")
