"""Each kind of answer that `why` gives, and that the setting which it names does change it."""

import itertools
import json
from pathlib import Path

import pytest
from support.script import SCHEMA, Script, noise, text_of

from clearhead import Context, RequestError
from clearhead.journal.events import Checkpoint, Restore
from clearhead.journal.journal import open_store

NEEDLE = "the spare key is under the mat"
# Among lines like it, since one that stood out would be kept.
PLACES = ["".join(letters) for letters in itertools.product("bcdfmghr", "aeiouy", "bcdfgklmnprstvwxz")]
BURIED = "\n".join(NEEDLE.replace("mat", place) for place in PLACES)


def after(script, rounds=0, **settings):
    context = Context(**settings)
    context.prepare(script.request())
    for number in range(rounds):
        context.prepare(script.round(noise(number, 30)).request())
    return context


@pytest.mark.also_in("gemini", "converse")
def test_seen_text_has_its_layer_and_origin(wire):
    context = after(Script(wire).round("Serial SN-4471"))
    answer = context.why("sn-4471")
    assert (answer.seen, answer.layer, answer.ref) == (True, "history", "e3")
    assert str(answer).splitlines() == [
        "Yes, the model saw this at step 1.",
        "It is among the conversation's messages, in the output of bash (labelled e3 in the inspector).",
        "    Serial SN-4471",
    ]
    assert context.why("careful   engineer").layer == context.why("read_file").layer == "control"


@pytest.mark.also_in("gemini", "converse")
def test_text_is_found_through_escapes_colours_and_quoting_bars(wire):
    script = Script(wire).round(json.dumps({"out": 'naïve "x"\n🙂'}), "\x1b[31mred\x1b[0m alert")
    context = after(script.round("one\ntwo", tool="read_file"), tools={"read_file": {"authority": "untrusted"}})
    assert all(context.why(text).seen for text in ('naïve "x"\n🙂', "red alert", "one\r\ntwo", "call_1"))


def test_spacing_beside_punctuation_is_ignored_and_a_match_keeps_to_word_edges():
    context = after(Script("chat").round('{"total": 14471, "status":"unpaid"}\npaid_by 订单未付款'))
    assert all(context.why(text).seen for text in ('"total":14471', '"status" : "unpaid"', "paid_by", "未付"))
    for text in ("npaid", "4471", "1447"):
        assert not context.why(text).seen and "only inside a longer word" in str(context.why(text))
    assert "never received" in str(context.why("144 71"))


def test_a_cut_names_the_cap_that_would_keep_it(wire):
    script = Script(wire).round(BURIED)
    answer = after(script).why(NEEDLE)
    assert (answer.outcome, answer.ref, answer.setting) == ("cut", "e3", "tools.bash.cap")
    assert f"Clearhead shortened it from {len(BURIED):,} to" in str(answer)
    assert after(script, tools={"bash": {"cap": 20_000}}).why(NEEDLE).seen


def test_a_fold_names_the_checkpoint_and_the_last_step_in_view(wire):
    def context(budget):
        return after(
            Script(wire).round("ok", text=f"{NEEDLE}\n```\nsnippet\n{noise(9, 60)}\n```", command="ls"),
            14,
            budget=budget,
        )

    small = context(3000)
    answer = small.why("snippet")
    assert (answer.outcome, answer.rule, answer.setting) == ("folded", "checkpoint 1", "budget")
    last = max(step for step in range(1, 16) if small.why("snippet", step=step).seen)
    assert f"At step {last + 1}, Clearhead replaced older messages" in str(answer)
    assert f"last in view at step {last}." in str(answer)
    assert small.why("order totals are wrong").layer == "state"
    assert context(50_000).why("snippet").seen


def test_a_fold_says_what_the_checkpoint_keeps_in_its_place():
    script = Script("chat").round(f"{noise(1, 10)}\n{NEEDLE}\n{noise(2, 10)}")
    script.round("ok", text=f"```\nsnippet\n{noise(9, 30)}\n```")
    for number in range(14):
        script.round(noise(number, 30))
    source = "def total(order):\n    return order.net_amount\n"
    script.round(source, tool="read_file", arguments={"path": "totals.py"})
    edit = {"path": "totals.py", "old_string": "order.net_amount", "new_string": "order.gross_amount"}
    script.round("Edited.", tool="edit_file", arguments=edit).round(noise(20, 30)).round(noise(21, 30))
    context = after(script, budget=4000)

    assert context.why("return order.gross_amount").layer == "evidence"
    assert "as they stand after the agent's edits" in str(context.why("return order.net_amount"))
    assert "files and results that are most in use, and this is not among them" in str(context.why(NEEDLE))
    assert "the agent's remarks and calls in short" in str(context.why("snippet"))


@pytest.mark.parametrize(("summary", "setting"), [("All is well.", "policy"), (" ", "summariser")])
def test_under_summary_a_fold_is_laid_to_the_policy_or_its_failed_summariser(summary, setting):
    context = after(
        Script("chat").round(f"{noise(1, 20)}\n{NEEDLE}\n{noise(2, 20)}"),
        14,
        budget=4000,
        policy="summary",
        summariser=lambda _: summary,
    )
    answer = context.why(NEEDLE)
    assert (answer.outcome, answer.setting) == ("folded", setting) and "shares." not in answer.advice
    assert ("its reply is blank" in str(answer)) == (setting == "summariser")


def test_our_tools_are_advised_only_where_they_would_be_declared():
    request = Script("chat").round(BURIED).request()
    for tools, is_advised in ((request["tools"], True), ([], False)):
        (context := Context()).prepare(request | {"tools": tools})
        assert ("own_tools" in context.why(NEEDLE).advice) == is_advised


def test_a_long_task_that_stands_before_the_checkpoint_is_seen():
    script = Script("chat", f"{NEEDLE}\n{noise(99, 15)}").round("ok", text="I will look under it. Then I go on.")
    context = after(script, 14, budget=4000)
    first, reply, checkpoint = context.prepare(script.request()).request["messages"][1:4]
    assert (NEEDLE in first["content"], NEEDLE in checkpoint["content"]) == (True, False)
    assert context.why(NEEDLE).layer == context.why(reply["content"]).layer == "state"


def test_a_repeated_result_is_seen_through_the_one_that_it_points_to(wire):
    short, long = (after(Script(wire).round(text).round(text)) for text in (f"{noise(1, 9)} {NEEDLE}", BURIED))
    assert (short.why(NEEDLE).seen, short.why(NEEDLE).ref) == (True, "e3")
    assert (long.why(NEEDLE).outcome, long.why(NEEDLE).setting) == ("cut", "tools.bash.cap")


def test_a_result_whose_pointer_is_withdrawn_at_a_checkpoint_is_seen_again(wire):
    store, script, restored = open_store(None), Script(wire), 0
    context = Context(store=store, budget=2250, shares={"history": 0.25})
    for number in range(24):
        text = noise(number // 6, 12)
        packet = context.prepare(script.round(text, command="cat", text=noise(-number - 1, 6)).request())
        [(_, events)] = store.lineage(store.newest(), after=packet.step - 1)
        folded = max((each.start for each in events if isinstance(each, Checkpoint)), default=0)
        for event in (each for each in events if isinstance(each, Restore) and each.ref > folded):
            words = context.answer("context_recall", {"ref": f"e{event.ref}"}).splitlines()[-1]
            assert words in text_of(packet.request)
            assert f"messages, in the output of bash (labelled e{event.ref} " in str(context.why(words))
            restored += 1
    assert restored


def test_text_that_came_later_or_never_is_told_apart(wire):
    script = Script(wire)
    context = after(script)
    context.prepare(script.round(NEEDLE).request())
    context.beliefs.add("fact", "The moon is full")
    assert "it comes at step 2" in str(context.why(NEEDLE, step=1))
    assert [context.why(text).outcome for text in ("the moon is full", "the sun is out")] == ["later", "never"]


def test_a_prompt_that_the_caller_changed_is_not_laid_at_our_door(wire):
    script = Script(wire, system=NEEDLE)
    context = after(script)
    script.system = "Be brief."
    context.prepare(script.round("ok").request())
    assert (context.why(NEEDLE).outcome, context.why(NEEDLE, step=1).seen) == ("removed", True)


def test_another_fork_is_not_read(wire):
    context = after(Script(wire).say("Hello.").user(NEEDLE))
    context.prepare(Script(wire).say("Hello.").user("I am someone else.").request())
    answer = context.why(NEEDLE)
    assert (answer.outcome, answer.excerpt) == ("never", "")
    assert "never received" not in str(answer) and "other forks, which were not read" in str(answer)


def test_a_files_read_is_cited_before_a_search_hit_and_each_checkpoint_is_named():
    line, summaries = "return order.net_amount", iter(["It has return order.net_amount."])
    script = Script("chat").round(f"totals.py:2:    {line}", command="grep -rn net_amount .")
    script.round(f"def total(order):\n    {line}\n", tool="read_file", arguments={"path": "totals.py"})
    context = after(script, 24, budget=3000, policy="summary", summariser=lambda _: next(summaries, "All is well."))
    answer = context.why(line)
    assert context.why(line, step=1).ref == answer.ref == "e5"
    assert "it was repeated in the summary in checkpoint 1." in str(answer)
    assert "replaced the summary in checkpoint 1 with a new record of the work, called checkpoint 2" in str(answer)


def test_a_held_back_tool_names_the_pin():
    script = Script("chat")
    functions = [{"name": f"tool_{n}", "description": noise(n, 3), "parameters": SCHEMA} for n in range(150)]
    script.extra = {"tools": [{"type": "function", "function": each} for each in functions]}
    name = Context(budget=4000, own_tools=True).prepare(script.request()).held_back[0]
    words = functions[int(name.removeprefix("tool_"))]["description"]
    answer = after(script, budget=4000, own_tools=True).why(words)
    assert (answer.outcome, answer.setting) == ("held back", f"tools.{name}.pinned")
    assert after(script, budget=4000, own_tools=True, tools={name: {"pinned": True}}).why(words).seen


@pytest.fixture
def asking():
    Path("policies").mkdir()
    for name, region, text in [
        ("eu", "EU", "# Battery warranty\nA battery's warranty lasts 24 months."),
        ("more", "EU", "# Claims\nFor a battery warranty claim, send form B-17."),
        ("us", "US", "# Battery warranty\nA battery's warranty lasts 12 months."),
        ("food", "EU", "# Canteen\nSoup is served on Tuesdays."),
    ]:
        Path(f"policies/{name}.md").write_text(f"---\nregion: {region}\n---\n{text}\n")
    script = Script("chat", "How long does the battery warranty last?")
    return lambda **retrieval: after(script, retrieval={"folders": ["policies"], **retrieval})


def test_a_refused_document_names_its_filter(asking):
    context = asking(filters={"region": "EU"})
    answer = context.why("lasts 12 months")
    assert (answer.outcome, answer.rule, answer.setting) == ("refused", "its region is US", "retrieval.filters")
    assert context.why("us.md").outcome == "refused"
    assert context.why("lasts 24 months").layer == "evidence"
    assert asking().why("lasts 12 months").seen


def test_an_outranked_passage_is_told_from_one_that_no_search_found(asking):
    context = asking(filters={"region": "EU"}, passages=1)
    assert context.why("form B-17").outcome == "outranked"
    assert context.why("form B-17").setting.startswith("retrieval.")
    assert context.why("Soup is served").rule == "not retrieved"


def test_history_that_the_server_holds_is_not_guessed_at():
    context = Context()
    context.prepare({"model": "gpt-4o", "input": "Go on.", "previous_response_id": "resp_1"})
    assert (context.why("go on").seen, context.why(NEEDLE).outcome) == (True, "unknown")


def test_an_observed_conversation_says_that_its_packets_were_not_sent():
    answer = after(Script("chat").round(BURIED), tenant="acme-observed").why(NEEDLE)
    assert "would not have seen" in str(answer)
    assert "only observed" in str(answer)


def test_bad_questions_are_refused():
    with pytest.raises(RequestError, match="call prepare first"):
        Context().why("x")
    context = after(Script("chat"))
    with pytest.raises(RequestError, match="some text"):
        context.why(" \n")
    with pytest.raises(RequestError, match="no step 2: its steps are 1 to 1"):
        context.why("x", step=2)


def test_the_command_answers_from_the_store(command):
    def why(*arguments):
        return command("why", *arguments, "--store", "j.db").out

    script = Script("chat")
    with after(script, id="a", store="j.db") as context:
        context.prepare(script.round(f"{NEEDLE} \x1b[2J").request())
        context.prepare(Script("chat").round("nothing").request())
    assert why(NEEDLE, "--step", "2", "--fork", "1").endswith("mat \\x1b[2J\n\nConversation: a\n")
    assert json.loads(why(NEEDLE, "a", "--json"))["outcome"] == "other fork"
    assert why(NEEDLE).endswith("To ask about that fork, give --step 2 --fork 1.\n")
    assert "never received" in why("no such words")
    with Context(id="a", store="j.db") as restarted:
        assert restarted.why("nothing").seen
