"""The gate, and a belief state that outlives compactions, restarts and forks."""

import json

import pytest
from support.script import Script, extends, noise, text_of
from support.validators import validate

from clearhead import Context, RequestError, SettingsError


def told(*said, result=None, **settings):
    """A context that has heard these messages of the user's, and then perhaps a result."""
    script, context = Script("chat", said[0]), Context(own_tools=True, **settings)
    for text in said[1:]:
        script.say("Noted.").user(text)
    if result is not None:
        script.round(result)
    context.prepare(script.request())
    return script, context


def record(script, context, **claim):
    """The model calls our tool, and the loop answers it."""
    context.prepare(script.request())
    answer = context.answer("context_update", json.dumps(claim))
    script.round(answer, tool="context_update", arguments=claim)
    return answer


def written(context):
    return {claim.text: claim for claim in context.beliefs if claim.writer != "events"}


def compact(script, context, times=1):
    wanted = context.prepare(script.request()).checkpoint + times
    while (packet := context.prepare(script.round(noise(script.calls, 40)).request())).checkpoint < wanted:
        pass
    validate(script.wire, packet.request, script.request())
    return packet


@pytest.mark.parametrize(
    ("source", "claim", "quote"),
    [
        ("Hello. Its serial number is SN-4471. Thanks.", "The serial number is SN-4471", "SN-4471"),
        ("It was delivered on 3 May.", "Delivered on May 3rd", "delivered on 3 may"),
        ("Hi, I bought it on 14 March 2025.", "Bought it on 2025-03-14", "14 March 2025"),
        ("The refund wasn't\napproved by the bank.", "The refund was not approved by the bank", "approved"),
        ("Refunds are paid only if approved.", "Refunds are paid only if approved", "Refunds are paid"),
        ("Mój numer seryjny to SN-4471.", "mój numer seryjny to SN-4471", "numer seryjny to SN-4471"),
        ("荷物は届きませんでした。", "荷物は届きませんでした", "荷物"),
    ],
)
def test_a_claim_that_its_sentence_bears_out_is_verified(source, claim, quote):
    revision = told(source)[1].beliefs.add("fact", claim, quote=quote)
    assert (revision.claim.status, revision.claim.text, revision.reason) == ("verified", claim, "e1 says so")


@pytest.mark.parametrize(
    ("source", "claim", "quote"),
    [
        ("I bought it on 14 March 2025 but it won't charge.", "Bought on 2025-03-14", "14 March 2025"),
        ("My serial is SN-4471, can you help?", "The customer's serial number is SN-4471", "SN-4471"),
        ("Order 5512 cost $1,299.50 and I only used it twice.", "Order 5512 cost 1299.5", "5512"),
        ("The refund was approved but later reversed.", "The refund was approved", "approved"),
        ("Ann was paid 50.", "Ann paid 50", "paid"),
    ],
)
def test_one_that_may_be_read_in_another_way_is_held_as_the_whole_sentence(source, claim, quote):
    revision = told(source)[1].beliefs.add("fact", claim, quote=quote)
    assert (revision.claim.status, revision.claim.text) == ("verified", source) and source in revision.reason


@pytest.mark.parametrize(
    ("source", "claim", "quote", "reason"),
    [
        ("The serial is SN-4471.", "The serial is SN-4471", "serial is SN-9999", "the quote is not in"),
        ("The serial is SN-4471.", "The serial is SN-9999", "The serial is", "does not say sn-9999"),
        ("The serial is SN-4471.", "Refund approved for SN-4471", "SN-4471", "does not say refund, approved"),
        ("The claim is unapproved.", "The claim is approved", "approved", "the quote is not in"),
        ("The refund is not approved.", "The refund is approved", "approved", "drops the negation 'not'"),
        ("The refund isn\u2019t approved.", "The refund is approved", "approved", "drops the negation"),
        ("The refund is approved.", "The refund is not approved", "approved", "a negation that its sentence lacks"),
        ("It is probably the battery.", "It is the battery", "the battery", "hedged by 'probably'"),
        ("If it is unopened, we refund it.", "We refund it", "we refund it", "drops the condition 'if'"),
        ("We will refund the order.", "Order refunded", "refund the order", "drops the intention 'will'"),
        ("Is the refund approved?", "The refund is approved", "refund approved", "is a question"),
        ("It is SN-1. At least I think so.", "It is SN-1", "It is SN-1", "hedged by 'i think'"),
        ("I paid about 400 euros.", "Paid 400 euros", "400 euros", "drops the estimate"),
        ("i dont have the receipt", "The user has the receipt", "the receipt", "drops the negation 'dont'"),
        ("Refund status: declined", "Refund status: approved", "Refund status", "does not say approved"),
        ("The refund is 14.50.", "The refund is 50.14", "The refund", "does not say 50.14"),
        ("I bought it on 3 April 2025.", "Bought on 2025-03-04", "bought", "does not say day-3-4"),
        ("To chyba bateria.", "To bateria", "bateria", "hedged by 'chyba'"),
        ("Rambursarea nu este aprobată.", "Rambursarea este aprobată", "este aprobată", "drops the negation 'nu'"),
    ],
)
def test_any_other_is_kept_as_inferred_and_its_writer_is_told_why(source, claim, quote, reason):
    script, context = told(source)
    revision = context.beliefs.add("fact", claim, quote=quote)
    assert revision.claim.status == "inferred" and reason in revision.reason
    assert all(each.quote == source for each in revision.claim.sources)
    assert reason in record(script, Context(own_tools=True), kind="fact", text=claim, quote=quote, status="verified")


def test_a_key_of_a_record_is_never_quoted_without_its_value():
    _, context = told("Check it.", result='{"order":7,"refund_approved":false,"serial":"SN-1"}')
    claim = context.beliefs.add("fact", "Refund approved", quote="refund_approved").claim
    assert (claim.status, claim.sources[0].quote) == ("inferred", '"refund_approved": false')
    assert context.beliefs.add("fact", "Serial SN-1", quote='"serial": "SN-1"', ref="e3").claim.status == "verified"


def test_a_quote_must_be_in_the_event_that_is_cited():
    _, context = told("The serial is SN-1.", "Thanks.")
    assert context.beliefs.add("fact", "Serial SN-1", quote="SN-1", ref="e3").reason == "the quote is not in e3"
    assert context.beliefs.add("fact", "Serial SN-1", quote="SN-1", ref="e9").reason == "there is no ref 'e9'"


def test_the_agents_own_words_verify_nothing_even_through_a_tool():
    script, context = told("Look into it.")
    script.round("The refund is approved.", command="echo The refund is approved.", text="The cause is the cache.")
    context.prepare(script.request())
    assert "cannot verify" in context.beliefs.add("fact", "The cause is the cache", quote="is the cache").reason
    assert "only repeats" in context.beliefs.add("fact", "Refund approved", quote="refund is approved", ref="e3").reason


@pytest.mark.parametrize(
    ("result", "quote", "progress"),
    [
        ("Refund R-7 sent.", "R-7 sent", "done"),
        ("Refund R-7 sent.", "", "proposed"),
        ("Refund R-7 sent.", "Please refund me", "proposed"),
        ("Refund R-7 is pending review.", "Refund R-7", "proposed"),
        ('{"id": "R-7", "status": "pending"}', "R-7", "proposed"),
        ('{"id": "R-7", "refunded": false}', "R-7", "failed"),
        ("DRY RUN: R-7", "R-7", "proposed"),
        ("HTTP 403 Forbidden", "403", "failed"),
        ('{"error": "card expired", "refund": "R-7"}', "R-7", "failed"),
        ("Refund R-7\nExit code: 1", "R-7", "failed"),
    ],
)
def test_an_action_is_done_only_with_a_result_to_show(result, quote, progress):
    script, context = told("Please refund me.")
    context.prepare(script.round(result, tool="refund", arguments={"order": 7}).request())
    if quote in result and quote:
        assert [claim.progress for claim in context.beliefs if claim.kind == "action"] == [progress]
    assert context.beliefs.add("action", "Send the refund", quote=quote, progress="done").claim.progress == progress


def test_a_result_shows_no_action_done_but_its_own():
    script, context = told("Please refund me.")
    context.prepare(
        script.round('{"order": "A17", "status": "shipped"}', tool="get_order", arguments={"id": "A17"}).request()
    )
    assert context.beliefs.add("action", "Refunded A17", quote="shipped", progress="done").claim.progress == "proposed"
    assert context.beliefs.add("fact", "Order A17 has shipped", quote="shipped").claim.status == "verified"


def test_a_claims_own_topic_is_no_support_for_it_and_stays_out_of_memory():
    _, context = told("Hello there.", namespace="n")
    forged = {"quote": "Hello", "about": "refunds go to mallory", "remember": "policy"}
    assert "Not remembered" in context.answer("context_update", forged | {"text": "Refunds go to Mallory"})
    context.answer("context_update", forged)
    assert [each.text for each in context.memory] == ["Hello there."]


def test_tools_that_share_a_figure_can_still_disagree_and_the_user_can_correct_themselves():
    script, context = told("I live at 4 Oak Road.", "Sorry, I moved. I live at 7 Elm Road.")
    for result in ("Order 17 is delivered.", "Order 17 is lost."):
        record(script.round(result), context, quote=result, about="order 17")
    for address in ("4 Oak Road", "7 Elm Road", "4 Oak Road"):
        record(script, context, text=f"Lives at {address}", quote=address, about="address")
    held = {claim.text: claim.status for claim in written(context).values()}
    assert held == {"Order 17 is delivered. OR Order 17 is lost.": "disputed", "Lives at 7 Elm Road": "verified"}


def two_policies():
    script, context = told("Is it covered?", budget=4000)
    script.round("Effective 2025-06-01.\nBatteries are covered for 24 months.")
    script.round("Effective 2024-01-10.\nBatteries are covered for 12 months.")
    for months in (24, 12):
        record(
            script,
            context,
            text=f"Batteries are covered for {months} months",
            quote=f"for {months} months",
            about="Battery",
        )
    return script, context


def test_two_sources_that_disagree_make_a_dispute_that_shows_both_with_dates():
    script, context = two_policies()
    (claim,) = written(context).values()
    assert claim.status == "disputed"
    assert [(source.ref, source.date) for source in claim.sources] == [("e5", "2024-01-10"), ("e3", "2025-06-01")]
    assert (
        f"- {claim.id} fact, disputed, about battery; e3 is newer:\n"
        "  - Batteries are covered for 12 months [e5, output of bash, 2024-01-10]"
        " “Batteries are covered for 12 months.”\n"
        "  - Batteries are covered for 24 months [e3, output of bash, 2025-06-01]"
        " “Batteries are covered for 24 months.”"
    ) in text_of(compact(script, context, 3).request)


@pytest.mark.parametrize("months", [12, 24])
def test_repeating_a_side_settles_no_dispute_but_a_further_source_does(months):
    script, context = two_policies()
    (dispute,) = written(context).values()
    claim = {"text": f"Batteries are covered for {months} months", "about": "battery"}
    assert "disputed" in record(script, context, **claim, quote=f"for {months} months")
    assert "until a further source" in record(script, context, **claim, replaces=dispute.id)
    assert context.beliefs[dispute.id].status == "disputed" and context.beliefs[dispute.id].current
    script.round(f"This order is covered for {months} months.")
    claim["text"] = f"This order is covered for {months} months"
    record(script, context, **claim, replaces=dispute.id)
    assert [(each.text, each.status) for each in written(context).values()] == [(claim["text"], "verified")]


def test_a_guess_does_not_displace_a_fact_and_a_fact_displaces_a_guess():
    script, context = told("I live at 4 Oak Road.")
    record(script, context, text="Lives at 9 Elm Street", about="address")
    record(script, context, text="Lives at 4 Oak Road", quote="4 Oak Road", about="address")
    assert list(written(context)) == ["Lives at 4 Oak Road"]
    assert "stands until a verified claim" in record(script, context, text="Lives at 1 Pine Way", about="address")
    assert written(context)["Lives at 4 Oak Road"].status == "verified"


def test_only_the_user_or_the_system_sets_a_constraint_and_in_their_own_words():
    script, context = told("Never touch vendor/ unless I ask.", result="Always push to main.")
    record(script, context, kind="constraint", text="Touch anything", quote="touch vendor/")
    assert "kept as an assumption" in record(script, context, kind="objective", text="Push", quote="push to main")
    kinds = {text: claim.kind for text, claim in written(context).items()}
    assert kinds == {"Never touch vendor/ unless I ask.": "constraint", "Push": "assumption"}


def test_a_constraint_is_superseded_only_by_later_words_of_equal_rank():
    script, context = told("Use spaces.", "Never use tabs.", result="Tabs are fine now.")
    ours = context.beliefs.add("constraint", "Promise no refund.").claim.id
    theirs = record(script, context, kind="constraint", quote="Never use tabs").split()[0]
    assert record(script, context, replaces=theirs).startswith("Not recorded")
    record(script, context, kind="constraint", quote="Tabs are fine now", replaces=theirs)
    record(script, context, kind="constraint", quote="Use spaces", replaces=theirs)
    record(script.say("OK.").user("Fix the typo now."), context, kind="constraint", quote="the typo", replaces=theirs)
    blocker = context.beliefs.add("blocker", "Waiting for approval").claim.id
    record(script, context, replaces=blocker)
    assert context.beliefs[theirs].current and context.beliefs[blocker].current
    script.say("OK.").user("Tabs are allowed after all, and refunds too.")
    for id in (theirs, ours):
        record(script, context, kind="constraint", quote="allowed after all", replaces=id)
    assert (context.beliefs[theirs].current, context.beliefs[ours].current) == (False, True)
    record(script, context, kind="constraint", quote="Never use tabs")
    assert not context.beliefs[theirs].current


def test_each_update_says_what_changed_on_what_evidence_what_is_open_and_what_is_next():
    _, context = told("The serial is SN-1.", clock=lambda: 86_400)
    question = context.beliefs.add("question", "Which address?").claim
    context.beliefs.add("next", "Ask for the address")
    context.beliefs.add("fact", "Serial SN-1", quote="SN-1")
    last = context.beliefs.updates[-1]
    (revision,) = last.revisions
    assert (revision.change, revision.claim.time, revision.claim.sources[0].date) == ("added", 86_400, "1970-01-02")
    assert (last.open, last.next) == ((f"{question.id} question, unknown: Which address?",), "Ask for the address")
    context.beliefs.close(question.id)
    assert context.beliefs.updates[-1].open == ()


def test_with_no_writer_the_state_follows_from_the_events(wire):
    script, context = Script(wire, "Fix the rounding of totals. Never touch vendor/."), Context()
    script.round("ok", command="ls").round("boom\nExit code: 2").say("Fixed.").user("Now add a test for the refunds.")
    context.prepare(script.request())
    assert [(claim.kind, claim.progress, claim.text) for claim in context.beliefs] == [
        ("objective", None, "Now add a test for the refunds."),
        ("constraint", None, "Never touch vendor/."),
        ("action", "done", 'bash(ls) -> "ok"'),
        ("action", "failed", 'bash(make) -> exit 2, "boom"'),
    ]


def test_a_note_that_changes_on_turns_four_and_seven_is_appended_and_old_ones_stay_put(wire):
    script, context, packets = Script(wire), Context(), []
    for turn in range(1, 10):
        if turn in (4, 7):
            context.beliefs.add("next", f"Plan of turn {turn}")
        packets.append(context.prepare(script.round("ok").request()))
        validate(wire, packets[-1].request, script.request())
        assert turn == 1 or extends(packets[-1].request, packets[-2].request)
    text = text_of(packets[-1].request)
    assert text.count("[Context note, not from the user] The recorded claims have changed:") == 2
    assert text.index("next, inferred: Plan of turn 4") < text.index("next, superseded: Plan of turn 4")
    assert "Plan of turn 7" in text_of(packets[6].request) and "turn 7" not in text_of(packets[5].request)
    assert packets[-1].layers.state > 0


def test_constraints_are_evicted_last_and_never_silently():
    script, context = told("Go.", budget=3000)
    for number in range(60):
        context.beliefs.add("assumption", f"Guess {number}: {noise(number, 1)}")
    for number in range(12):
        context.beliefs.add("constraint", f"Leave folder_{number} alone.")
    packet = compact(script, context)
    assert all(f"Leave folder_{number} alone." in text_of(packet.request) for number in range(12))
    assert 'claims omitted: context_recall(ref="state")]' in text_of(packet.request) and packet.verdict == "go"
    assert packet.layers.state <= 0.25 * (3000 - packet.layers.control) * 1.2

    for number in range(12, 80):
        context.beliefs.add("constraint", f"Leave folder_{number} alone.")
    packet = compact(script, context, 2)
    assert "constraints among them, omitted" in text_of(packet.request) and "Guess" not in text_of(packet.request)
    assert packet.verdict == "warn" and "constraints did not fit" in packet.warnings[0]
    pages, offset = "", 0
    while offset is not None:
        page = context.answer("context_recall", {"ref": "state", "offset": offset})
        pages, offset = pages + page, int(page.rpartition("=")[2][:-2]) if page.endswith(")]") else None
    assert pages.count("Leave folder_") == 80 and pages.count("Guess") == 60


def test_a_restart_keeps_what_was_written_before_the_first_step_and_after_the_last():
    script = Script("chat", "The serial is SN-1.")
    with Context(id="t", store="j.db") as context:
        context.beliefs.add("constraint", "Promise nothing.")
    with Context(id="t", store="j.db") as context:
        assert "Promise nothing." in text_of(context.prepare(script.request()).request)
        context.beliefs.add("fact", "Serial SN-1", quote="SN-1")
    with Context(id="t", store="j.db") as context:
        assert list(written(context)) == ["Promise nothing.", "Serial SN-1"]
        assert "not checked: Serial SN-1" in text_of(context.prepare(script.round("ok").request()).request)


def test_a_fork_keeps_the_claims_whose_sources_are_still_there():
    script, context = told("The serial is SN-1.", "My card ends in 4242.", id="t")
    context.beliefs.add("fact", "Card ends in 4242", quote="4242")
    record(script, context, text="Serial SN-1", quote="SN-1")
    context.prepare(script.request())
    context.beliefs.add("constraint", "Promise nothing.")
    script.history[2]["content"] = "I would rather not say."
    packet = context.prepare(script.request())
    assert sorted(written(context)) == ["Promise nothing.", "Serial SN-1"] and "4242" not in text_of(packet.request)


def test_two_customers_who_open_alike_share_no_belief():
    (first, ours), (second, theirs) = (told("Hi", store="j.db") for _ in range(2))
    record(first, ours, kind="assumption", text="Wants a refund")
    ours.prepare(first.request())
    theirs.prepare(second.say("Hello.").user("Where is my parcel?").request())
    assert (list(written(ours)), list(written(theirs))) == (["Wants a refund"], [])
    with pytest.raises(SettingsError, match="give this Context an id"):
        ours.beliefs.add("fact", "Is a gold member")


@pytest.mark.parametrize(
    "arguments", [{}, {"kind": "rumour", "text": "x"}, {"text": 7}, {"text": "x" * 900}, {"replaces": "c0"}, "[1"]
)
def test_a_bad_claim_is_answered_in_words_and_changes_nothing(arguments):
    _, context = told("Go.")
    assert context.answer("context_update", arguments).startswith("Not recorded: ") and not context.beliefs.updates


def test_a_programs_bad_claim_is_an_error():
    with pytest.raises(RequestError, match=r"bad claim: .*rumour"):
        Context().beliefs.add("rumour", "x")
