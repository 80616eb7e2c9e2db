import json

import pytest
from support.guarded import Run
from support.script import noise

from clearhead import Context

POINTER = "[Same call, same output: identical to the earlier result above"


# Pointers


def test_a_repeated_result_is_a_pointer_to_the_first_and_can_be_recalled():
    run, text = Run(own_tools=True), noise(1, 20)
    for _ in range(3):
        run.call("cat a.txt", text)
    assert run.results == [text, f"{POINTER} (e3).]", f"{POINTER} (e3).]"]
    assert [left.ref for left in run.packets[-1].left_out] == ["e5", "e7"]
    assert text in run.context.answer("context_recall", {"ref": "e7"})


@pytest.mark.parametrize(
    ("second", "settings"),
    [
        (("cat b.txt", noise(1, 20)), {}),
        (("cat a.txt", noise(1, 20) + " in 3s"), {}),
        (("cat a.txt", noise(1, 20)), {"policy": "full"}),
        (("cat a.txt", noise(1, 20)), {"tools": {"bash": {"shorten": False}}}),
    ],
)
def test_there_is_no_pointer_for_another_call_or_result_or_where_nothing_may_be_shortened(second, settings):
    run = Run(**settings)
    run.call("cat a.txt", noise(1, 20))
    run.call(*second)
    assert run.results[-1] == second[1]


@pytest.mark.parametrize("budget", range(1_500, 3_000, 250))
def test_no_compaction_leaves_a_pointer_dangling(wire, budget):
    run, pointed = Run(wire, budget=budget, shares={"history": 0.2}), 0
    for n in range(24):
        run.call(f"cat f{n // 3}.txt", noise(n // 3, 12), text=noise(n, 6))
        shown = run.results
        pointed += shown[-1].startswith(POINTER)
        assert run.packets[-1].tokens <= budget
        assert noise(n // 3, 12) in shown
        assert not shown[0].startswith(POINTER)
    assert pointed and run.packets[-1].checkpoint


def test_a_pointer_gives_way_when_the_client_clears_what_it_points_to(tmp_path):
    run, text = Run(id="a", store=tmp_path / "s.db"), noise(1, 20)
    for _ in range(3):
        run.call("cat a.txt", text)
    run.script.history[2]["content"] = "[cleared]"
    run.send()
    assert run.results[:2] == ["[cleared]", text]
    assert run.results[2].startswith(POINTER)
    run.context.close()
    with Context(id="a", store=tmp_path / "s.db") as again:
        assert again.prepare(run.script.request()).request == run.packets[-1].request


# Repeats, before they run


def test_an_immediate_second_look_is_a_repeat_until_something_may_have_changed():
    run = Run()
    assert not run.is_repeat(command="cat a.py")
    run.call("cat a.py", "x = 1")
    assert run.is_repeat(command="cat a.py")
    assert run.context.check("bash", json.dumps({"command": "cat a.py"}, indent=2)) == "repeat"
    assert not run.is_repeat(command="touch a.py")
    assert not run.is_repeat(command="cat a.py"), "the call before it in the same turn has run"
    run.script.user("I have changed it.")
    run.send()
    assert not run.is_repeat(command="cat a.py")
    run.call("cat a.py", "x = 2")
    run.call("./format.sh", "")
    assert not run.is_repeat(command="cat a.py")


def test_a_call_that_may_be_flaky_gets_one_retry_and_a_wait_or_a_passing_fault_any_number():
    for result, expected in (("1 failed", True), ("still running", False), ("Error: 503, try again", False)):
        run = Run()
        run.call("./job", result)
        assert not run.is_repeat(command="./job")
        run.call("./job", result)
        assert run.is_repeat(command="./job") is expected
