"""What a checkpoint says must be true, and enough to go on from."""

import json

import pytest
from support.recall import recalled
from support.script import Script, encoded_picture, noise, text_of
from support.validators import validate

from clearhead import Context


def folded(script, budget=8000, rounds=30):
    for number in range(rounds):
        script.round(noise(number, 25), tool="read_file", arguments={"path": f"part{number}.txt"})
    packet = Context(budget=budget, own_tools=True).prepare(script.request())
    validate(script.wire, packet.request, script.request())
    assert packet.checkpoint
    return text_of(packet.request), packet


def test_the_task_behind_a_greeting_and_a_yes_stays_whole():
    spec = f"Migrate billing to Stripe v3.\n{noise(0, 200)}"
    script = Script("chat", "Hi, can you have a look at this repository?").say("Sure.").user(spec)
    text, packet = folded(script.say("Shall I start with the webhooks?").user("yes"))
    assert spec in text and "Shall I start with the webhooks?" in text and packet.verdict == "go"


def test_a_harnesss_blocks_around_the_users_words_are_named_as_such():
    request = "<system-reminder>a</system-reminder>\nRename foo to bar\n<system-reminder>You must b</system-reminder>"
    text, _ = folded(Script("chat", "Add a discount field.").say("Added.").user(request))
    assert f"may replace it)\n[e3] User (<system-reminder> inserted by the program, not by the user): {request}" in text


def test_a_long_paste_loses_its_middle_before_an_older_rule_is_lost(wire):
    for lines in (90, 110, 130, 2000):
        paste = f"Why?\n{noise(0, lines)}\nERROR: the disk is full\n{noise(1, lines)}"
        script = Script(wire, "Fix it. Never touch vendor/.").say("OK?").user(paste)
        script.model = "claude-sonnet-4-5"
        text = text_of(Context(budget=3500, own_tools=True).prepare(script.request()).request)
        assert "Never touch vendor/." in text and "ERROR: the disk is full" in text


def test_an_attached_document_that_does_not_fit_is_shortened_then_marked_and_warned_of():
    document = {"type": "document", "source": {"type": "text", "media_type": "text/plain", "data": noise(0, 3000)}}
    script, context = (
        Script("anthropic").say("Send it.").user("Summarise.", document),
        Context(budget=8000, own_tools=True),
    )
    packet = context.prepare(script.request())
    assert packet.tokens > 4000 and "document e3.2 does not fit" in packet.warnings[0]
    assert "not the user's words.]\n" + noise(0, 2) in text_of(packet.request)
    assert recalled(context, ref="e3.2") == noise(0, 3000)
    text, packet = folded(script)
    assert '[... attached document omitted: context_recall(ref="e3.2")]' in text and packet.verdict == "warn"


def test_a_picture_outlives_a_short_reply_and_leaves_a_marker_when_the_requests_move_on(wire):
    data = encoded_picture(300, 200)
    script = Script(wire).say("Show me.")
    script.user("Match this mock-up.", script.picture(data)).say("Now?").user("yes")
    assert data in folded(script)[0]
    for number in range(3):
        script.say("Done.").user(f"Now do part {number}.")
    text, _ = folded(script)
    assert data not in text and 'attached 300x200 picture omitted: context_recall(ref="e3.2")' in text


@pytest.mark.parametrize(
    ("command", "result", "line"),
    [
        ("grep -r exit .", "a.md: returns exit code 2\n" * 9, "[e3] bash(grep -r exit .) -> <9 lines>"),
        ("make", "step 1 exit code 0\n" + "ok\n" * 99 + "Exit code: 1", "[e3] bash(make) -> exit 1, <100 lines>"),
        ("make", "<returncode>2</returncode>\n<output>\n</output>", "[e3] bash(make) -> exit 2, no text"),
        ("make", json.dumps({"returncode": 3, "output": "no rule"}), '[e3] bash(make) -> exit 3, "no rule"'),
        ("cat NOTES.md", "note\n" * 30 + "ValueError: an example", "[e3] bash(cat NOTES.md) -> <31 lines>\n"),
        ("cd billing && rm -rf build", "", "[e3] bash(cd billing && rm -rf build) -> no text"),
        ("git push", "To host\n ! [rejected] main\n" + "hint: pull first\n" * 40, '<42 lines> "! [rejected] main"'),
    ],
)
def test_an_outcome_is_what_the_result_says(command, result, line):
    script = Script("chat").round(result, command=command).round("ok", command=noise(0, 900)).round("ok")
    assert line in folded(script, rounds=0)[0]


def test_calls_that_must_not_be_repeated_outlast_newer_ones():
    script = Script("chat")
    script.round(
        json.dumps({"success": False, "id": noise(0, 2), "error": "card expired"}),
        tool="refund",
        arguments={"order": 7},
    )
    script.round("booked", tool="book_flight", arguments={"cabin": "economy"})
    text, _ = folded(script, rounds=60)
    assert '[e3] refund(order=7) -> failed, {"success":false,' in text and '"error":"card expired"}' in text
    assert '[e5] book_flight(cabin=economy) -> "booked"' in text


@pytest.mark.parametrize("fixed", [False, True])
def test_a_failure_is_quoted_until_the_same_command_has_run_again(fixed):
    command = "pytest tests/test_a.py tests/test_b.py"
    script = Script("chat").round("ok", command=noise(0, 900))
    script.round("collected\n" * 30 + "FAILED totals - AssertionError\n1 failed in 2s\nExit code: 1", command=command)
    script.round("2 passed in 1s" if fixed else "ok", command=command if fixed else "ls").round(
        "ok", command=noise(0, 900)
    )
    text, _ = folded(script.round("ok"), rounds=0)
    assert ("e5 from pytest tests/test_a.py tests/test_b.py" in text) != fixed


def test_an_apis_records_are_quoted_whole_and_those_that_the_user_named_first():
    script = Script("chat", "Downgrade JG7FMM.")
    for code in ["JG7FMM", *(f"X{number}BYG" for number in range(60))]:
        record = {"id": code, "cabin": "business", "notes": noise(code, 4)}
        script.round(json.dumps(record), tool="get_reservation", arguments={"id": code})
    text, _ = folded(script, budget=3000, rounds=0)
    first = {"id": "JG7FMM", "cabin": "business", "notes": noise("JG7FMM", 4)}
    assert f"e3 from get_reservation(id=JG7FMM):\n```\n{json.dumps(first)}\n```" in text


def test_a_line_about_a_code_that_the_user_named_is_quoted_though_nothing_has_used_it():
    remark = "Ticket TK-4471 was handed to the night shift."
    script = Script("chat", "Look into ticket TK-4471.").round(f"{noise('a', 20)}\n{remark}\n{noise('b', 20)}")
    assert remark in folded(script, budget=3000, rounds=60)[0]
