"""The agent's `delegate` tool, and going on after an interruption."""

import threading

import pytest
from support.agents import Model, all_text, last_text
from support.replies import Reply, call
from support.script import history_of
from support.searcher import measure
from support.upstream import prompt_tokens

from clearhead.agent import tool
from clearhead.prompts import agent as prompts
from clearhead.wire.formats.common import tool_name


def is_child(request):
    return prompts.SUBAGENT in all_text(request)


def split(parent, child):
    return lambda request: (child if is_child(request) else parent).pop(0)


def names(request):
    return [name for name in map(tool_name, request.get("tools", ())) if not name.startswith("context_")]


class Bank:
    """`pay` has its effect, and is then interrupted once."""

    def __init__(self):
        self.paid, self.looks, self.breaks_at = [], 0, {"bob"}
        self.tools = [self.pay, tool(self.get_balance, read_only=True)]

    def pay(self, to: str) -> str:
        self.paid.append(to)
        self._break(to)
        return f"paid {to}"

    def get_balance(self) -> int:
        self.looks += 1
        self._break("balance")
        return 100 - len(self.paid)

    def _break(self, at):
        if at in self.breaks_at:
            self.breaks_at.remove(at)
            raise KeyboardInterrupt


def interrupted(model, bank, **options):
    """A new agent on the store of one that was interrupted."""
    with model.agent(tools=bank.tools, store="runs.db", **options) as agent, pytest.raises(KeyboardInterrupt):
        agent.run("Pay the bills.", id="bills")
    return model.agent(tools=bank.tools, store="runs.db", **options)


def paying(*people):
    return Reply(calls=[("pay", {"to": each}) for each in people], thinking=True)


def test_a_delegated_search_of_our_source_leaves_the_parent_a_tenth_of_the_tokens():
    direct, delegated = measure("namespace", False), measure("namespace", True)
    assert delegated.answer == direct.answer and "settings.py" in direct.answer
    assert direct.context >= 10 * delegated.context and direct.sent >= 10 * delegated.sent


def test_a_subagent_gets_the_rules_and_the_tools_that_read_and_is_on_the_bill(wire):
    parent = [call("delegate", task="Get the balance."), call("context_recall", ref="s1:e3"), '["100"]']
    model = Model(split(parent, [call("get_balance"), "It is 100."]), wire)
    result = model.agent(tools=Bank().tools, delegate=True, output=list[str]).run("Check the account. Never pay eve.")
    first = model.requests[1]
    assert names(first) == ["get_balance"] and "Never pay eve." in all_text(first) and "JSON" not in all_text(first)
    assert "It is 100." in last_text(model.requests[3]) and model.heard.endswith("100") and result.output == ["100"]
    assert (result.usage.calls, result.usage.input_tokens) == (5, sum(map(prompt_tokens, model.requests)))


def test_subagents_of_one_reply_run_at_the_same_time():
    barrier = threading.Barrier(3)

    def script(request):
        if is_child(request):
            barrier.wait(30)
            return f"Finished {last_text(request)[-5:]}"
        return (
            "Done."
            if len(history_of(request)) > 2
            else Reply(calls=[("delegate", {"task": f"job-{n}"}) for n in range(3)])
        )

    result = Model(script).agent(delegate=True).run("Do three jobs.")
    assert [f"Finished job-{n}" in message["content"] for n, message in enumerate(result.messages[2:5])] == [True] * 3


def test_subagents_nest_two_deep_and_cannot_be_given_more_than_their_parent_has():
    def script(request):
        if len(history_of(request)) > 2:
            return last_text(request)
        wanted = ["delegate"] if "delegate" in names(request) else None
        return call("delegate", task="Go deeper.", tools=wanted) if wanted else "The bottom."

    model, seen = Model(script), set()
    result = model.agent(delegate=True, watch=lambda progress: seen.add(progress.subagent)).run("Go.")
    assert "The bottom." in result.text and seen == {"", "s1", "s1:s1"}
    model = Model([call("delegate", task="Pay.", tools=["pay"]), "No."])
    model.agent(delegate=True).run("Go.")
    assert "no such tool to give: pay" in model.heard


def test_a_stuck_subagent_hands_off_to_its_parent_which_goes_on():
    parent = [call("delegate", task="Get the balance."), "It got stuck."]
    model = Model(lambda request: call("get_balance") if is_child(request) else parent.pop(0))
    assert model.agent(tools=Bank().tools, delegate=True).run("Go.").text == "It got stuck."
    assert "Stopped: " in model.heard


def test_a_subagents_call_needs_the_same_approval():
    bank = Bank()
    model = Model(split([call("delegate", task="Pay.", tools=["pay"]), "Done."], [call("pay", to="amy"), "No."]))
    model.agent(tools=[tool(bank.pay, ask=True)], delegate=True).run("Go.")
    assert bank.paid == [] and prompts.DECLINED in last_text(model.requests[2])


def test_resuming_keeps_finished_calls_skips_the_interrupted_one_and_makes_the_rest(wire):
    bank, model = Bank(), Model([call("get_balance"), paying("amy", "bob", "cat"), "Done."], wire)
    with interrupted(model, bank) as agent:
        assert agent.resume("bills").text == "Done."
    told = all_text(model.requests[-1])
    assert bank.paid == ["amy", "bob", "cat"] and "paid amy" in told and "had their effect: pay(to=bob)" in told
    assert history_of(model.requests[2])[: len(history_of(model.requests[1]))] == history_of(model.requests[1])


@pytest.mark.parametrize("is_approved", [False, True])
def test_making_the_interrupted_call_again_needs_approval(is_approved):
    bank, warnings = Bank(), []
    model = Model([paying("bob"), call("get_balance"), paying("bob"), "Done."])
    with interrupted(model, bank, approve=lambda name, arguments, why: warnings.append(why) or is_approved) as agent:
        agent.resume("bills")
    assert bank.paid == ["bob"] * (1 + is_approved) and len(warnings) == 1 and "may already have" in warnings[0]


def test_an_interrupted_call_that_only_reads_is_simply_made_again():
    bank, model = Bank(), Model([call("get_balance"), "Done."])
    bank.breaks_at = {"balance"}
    with interrupted(model, bank) as agent:
        agent.resume("bills")
    assert bank.looks == 2 and model.heard.endswith("100")


def test_an_interrupted_request_is_sent_again_as_it_was():
    model = Model([call("get_balance"), KeyboardInterrupt(), "Done."])
    with interrupted(model, Bank()) as agent:
        assert agent.resume("bills").usage.calls == 2
    assert model.requests[1] == model.requests[2]


@pytest.mark.also_in("gemini")
def test_a_new_message_after_an_interruption_drops_the_calls_that_had_not_begun(wire):
    bank, model = Bank(), Model([paying("bob", "cat"), "Stopped paying."], wire)
    with interrupted(model, bank) as agent:
        agent.run("Pay nobody else.", id="bills")
    assert bank.paid == ["bob"] and prompts.OVERTAKEN in all_text(model.requests[-1])


def test_all_that_an_interrupted_subagent_did_is_in_doubt_for_the_next_one():
    order = call("delegate", task="Pay.", tools=["pay"])
    bank, model = Bank(), Model(split([order, order, "Done."], [paying("amy", "bob"), paying("amy", "cat"), "Paid."]))
    with interrupted(model, bank, delegate=True) as agent:
        agent.resume("bills")
    assert bank.paid == ["amy", "bob", "cat"] and "pay(to=amy); pay(to=bob)" in last_text(model.requests[2])


def test_a_model_that_delegates_the_same_task_for_ever_is_stopped_as_a_loop():
    model = Model(lambda request: "Nothing found." if is_child(request) else call("delegate", task="Find it."))
    result = model.agent(delegate=True).run("Go.")
    assert "nothing new" in result.handoff and result.usage.calls < 30
