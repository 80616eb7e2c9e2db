"""Long-term memory, and forgetting for good."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from support.script import Script, noise, text_of

from clearhead import Context, RequestError, SettingsError

ALLERGY = {"text": "Allergic to zzpeanuts", "quote": "allergic to zzpeanuts", "remember": "matters for every order"}


def clearhead(*arguments):
    ran = subprocess.run([sys.executable, "-m", "clearhead", *arguments], capture_output=True, text=True)
    return ran.stdout + ran.stderr


def customer(id, said="I am allergic to zzpeanuts.", **settings):
    context = Context(**{"id": id, "store": "j.db", "namespace": "ann", "own_tools": True} | settings)
    return context, text_of(context.prepare(Script("chat", said).request()).request)


def stored():
    return b"".join(file.read_bytes() for file in Path().glob("j.db*"))


def test_memory_is_off_without_a_namespace():
    context, _ = customer("first", namespace=None)
    assert "long-term memory is off" in context.answer("context_update", ALLERGY)
    with pytest.raises(SettingsError, match="name a namespace"):
        list(context.memory)


def test_a_memory_reaches_later_conversations_of_its_namespace_and_only_when_relevant():
    assert customer("first")[0].answer("context_update", ALLERGY).endswith("It is in long-term memory.")
    question = "Does the satay have zzpeanuts in it?"
    assert "Allergic to zzpeanuts" in customer("second", question)[1]
    assert "Allergic" not in customer("third", "When do you open on Sundays?")[1]
    assert "Allergic" not in customer("fourth", question, namespace="bob")[1]
    assert "Allergic" not in customer("fifth", question, tenant="other")[1]


def test_each_step_up_records_its_reason():
    context, _ = customer("first")
    context.answer("context_update", ALLERGY)
    steps = [(each.change, each.reason) for update in context.beliefs.updates for each in update.revisions]
    assert steps == [("added", "e1 says so"), ("remembered", "matters for every order")]
    assert [(each.reason, each.conversation, each.ref) for each in context.memory] == [(steps[1][1], "first", "e1")]


def test_the_model_cannot_remember_a_guess_and_the_program_only_as_one():
    context, _ = customer("first")
    assert "Not remembered" in context.answer("context_update", {"text": "Is vegan", "remember": True})
    context.beliefs.remember(context.beliefs.add("fact", "Is vegan").claim.id, "from the profile")
    assert [(each.text, each.status) for each in context.memory] == [("Is vegan", "inferred")]


def test_a_memory_can_be_corrected_and_deleted_and_goes_with_its_claim():
    context, _ = customer("first")
    claim = context.answer("context_update", ALLERGY).split()[0]
    (memory,) = context.memory
    context.memory.correct(memory.id, "Allergic to cashews")
    assert [(each.id, each.text, each.status) for each in context.memory] == [
        (memory.id, "Allergic to cashews", "inferred")
    ]
    context.memory.delete(memory.id)
    with pytest.raises(RequestError, match="there is no memory"):
        context.memory.delete(memory.id)
    context.beliefs.remember(claim, "again")
    context.beliefs.close(claim)
    assert list(context.memory) == []


def test_forgetting_a_conversation_leaves_no_trace_in_the_files_and_spares_the_others():
    context, script = customer("first", budget=2000)[0], Script("chat", "I am allergic to zzpeanuts.")
    context.answer("context_update", ALLERGY)
    for number in range(10):
        context.prepare(script.round(f"zzpeanuts {noise(number, 40)}").request())
    customer("second", "I like zzwalnuts.")
    assert b"zzpeanut" in stored()
    assert clearhead("forget", "first", "--store", "j.db") == "Forgot 1 conversation and 1 memory.\n"
    assert b"zzpeanut" not in stored() and b"zzwalnuts" in stored()
    assert clearhead("forget", "first", "--store", "j.db").startswith("error: the store has no conversation 'first'")
    assert context.prepare(script.request()).step == 1


def test_the_commands_list_and_forget_memories():
    customer("first")[0].answer("context_update", ALLERGY)
    (memory,) = json.loads(clearhead("show", "--memory", "ann", "--store", "j.db", "--json"))
    assert clearhead("forget", "--namespace", "ann", "--store", "j.db").startswith("error: ")
    forgotten = clearhead("forget", memory["id"], "--namespace", "ann", "--store", "j.db", "--json")
    assert json.loads(forgotten) == {"conversations": [], "memories": [memory["id"]]}
    assert clearhead("show", "--memory", "ann", "--store", "j.db") == "Nothing is remembered in this namespace.\n"


def test_the_warranty_example_keeps_every_status_through_a_restart_and_show_prints_each_change():
    example = Path(__file__).parents[2] / "examples" / "warranty.py"
    printed = subprocess.run([sys.executable, example], capture_output=True, text=True, check=True).stdout
    state = clearhead("show", "--beliefs")
    for text in (printed.partition("the model reads")[2], state):
        assert "constraint, set by the program: Promise no refund before approval." in text
        assert "said by the user, not checked: The serial number is SN-4471 [e1, user, " in text
        assert "verified: The purchase date is 2025-03-14 [e9, output of get_order, " in text
        assert "inferred: The address is 12 Mill Lane" in text and "I think the last parcel" in text
        assert "disputed, about battery warranty" in text and "2024-01-10" in text and "2025-06-01" in text
        assert "action, proposed, inferred: Refund the battery" in text
    assert "10. " in state.partition("Changes")[2] and "why: its sentence is hedged by 'i think'" in state


def test_a_new_conversation_without_an_id_is_not_given_what_was_found_for_one_that_opened_alike():
    context, question = customer("first")[0], "Does the satay have zzpeanuts in it?"
    context.answer("context_update", ALLERGY)
    assert "Allergic" in customer(None, question)[1] and "Allergic" not in customer(None, question, namespace="bob")[1]
    context.memory.delete(*(each.id for each in context.memory))
    assert "Allergic" not in customer(None, question)[1]

    Path("kb").mkdir()
    for days, now in ((30, 0), (14, 86_400)):
        Path("kb/returns.md").write_text(f"Laptops can be returned within {days} days.")
        settings = {"retrieval": {"folders": ["kb"]}, "clock": lambda now=now: now}
        assert f"within {days} days" in customer(None, "When can laptops be returned?", **settings)[1]
