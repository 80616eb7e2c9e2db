"""`clearhead.testing`: each assertion passes where it should, and fails with the reason where it should not."""

from pathlib import Path

import pytest
from support.script import Script, noise

from clearhead import Context, RequestError, testing


def folded(wire, context):
    """Run until the first result is folded, and give that step."""
    script = Script(wire)
    context.prepare(script.request())
    context.prepare(script.round("it rained all of that morning").request())
    packets = (context.prepare(script.round(noise(number, 12)).request()) for number in range(50))
    return next(packet.step for packet in packets if packet.checkpoint)


def said(*texts, system="Be brief."):
    turns = [{"role": "assistant" if number % 2 else "user", "content": text} for number, text in enumerate(texts)]
    return {"model": "gpt-4o", "messages": [{"role": "system", "content": system}, *turns]}


def test_a_text_is_seen_at_one_step_and_unseen_at_another(wire):
    context = Context(budget=1500, shares={"evidence": 0, "state": 0.05})
    folded(wire, context)
    testing.assert_seen(context, "rained all", step=2)
    testing.assert_unseen(context, "rained all")
    with pytest.raises(AssertionError, match=r"(?s)'rained all' is not in the packet.*checkpoint 1"):
        testing.assert_seen(context, "rained all")
    with pytest.raises(AssertionError, match="saw this at step 2"):
        testing.assert_unseen(context, "rained all", step=2)


def test_a_text_is_not_called_unseen_where_the_server_holds_the_history():
    context = Context()
    context.prepare({"model": "gpt-4o", "input": "Go on.", "previous_response_id": "resp_1"})
    with pytest.raises(AssertionError, match="cannot tell"):
        testing.assert_unseen(context, "the password")


def test_a_claim_must_exist_and_have_the_status():
    context = Context()
    context.prepare(said("I think it went to 12 Mill Lane."))
    context.beliefs.add("fact", "It was sent to 12 Mill Lane", quote="12 Mill Lane")
    testing.assert_claim(context, "sent to 12 mill lane", "inferred")
    with pytest.raises(AssertionError, match="is inferred: It was sent"):
        testing.assert_claim(context, "sent to 12 Mill Lane", "verified")
    with pytest.raises(AssertionError, match="No current claim"):
        testing.assert_claim(context, "Quay Road", "inferred")
    with pytest.raises(RequestError):
        testing.assert_claim(context, " ", "inferred")


def test_the_prefix_holds_up_to_the_compactions_that_are_allowed(wire):
    context = Context(id="a", store="journal.db", budget=1500)
    step = folded(wire, context)
    context.close()
    with Context(id="a", store="journal.db") as reopened:
        testing.assert_prefix_held(reopened, compactions=1)
        with pytest.raises(AssertionError, match=f"Step {step} is compaction number 1"):
            testing.assert_prefix_held(reopened)


@pytest.mark.parametrize(
    ("third", "reason"),
    [
        (said("Hi", "Hello", "One", "Yes", "Two", system="It is 12:01."), "Step 3 changed the model, the system"),
        (said("Hi", "Hello", "Uno", "Yes", "Two"), "changed its history"),
        (said("Hey", "Hello", "One", "Yes", "Two"), "no step after 1"),
    ],
)
def test_a_broken_prefix_is_told_with_its_cause(third, reason):
    context = Context()
    context.prepare(said("Hi"))
    context.prepare(said("Hi", "Hello", "One"))
    testing.assert_prefix_held(context)
    context.prepare(third)
    with pytest.raises(AssertionError, match=reason):
        testing.assert_prefix_held(context)


def test_a_break_before_since_does_not_count():
    context = Context(id="a")
    for texts in (["Hi"], ["Hi", "Hello", "One"], ["Hi", "Hello", "Uno"], ["Hi", "Hello", "Uno", "Yes", "Two"]):
        context.prepare(said(*texts))
    testing.assert_prefix_held(context, since=2)
    with pytest.raises(AssertionError, match="At step 2"):
        testing.assert_prefix_held(context)


def test_a_scenario_is_asserted_by_path_or_by_name():
    testing.assert_scenario(Path(__file__).parents[1] / "examples" / "allergy.toml", seed=2)
    with pytest.raises(AssertionError, match=r"(?s)small-budget fails under full.*too large for the budget"):
        testing.assert_scenario("small-budget", policy="full")
