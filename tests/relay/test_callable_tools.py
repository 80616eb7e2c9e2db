"""Our tools reach the model wherever a client declares its own, and are named only where it may call them."""

import copy
import itertools
import json

import pytest
from support.clients import Agent, through
from support.script import Script, extends, noise, results_of, text_of
from support.upstream import Upstream, call
from support.validators import validate

from clearhead import Context
from clearhead.prompts.briefs import ASKING

NAMESPACE = {"type": "namespace", "name": "functions", "description": ""}


class Itemised(Agent):
    """It declares its tools in an item, as Codex does."""

    place, is_nested = 0, True

    def request(self):
        request = super().request()
        tools = [NAMESPACE | {"tools": request.pop("tools")}] if self.is_nested else request.pop("tools")
        request["input"].insert(self.place, {"type": "additional_tools", "role": "developer", "tools": tools})
        return request


@pytest.mark.parametrize(
    ("place", "is_nested", "store", "is_in_the_item"),
    [(0, True, False, True), (0, False, False, True), (0, True, True, False), (1, True, False, False)],
)
def test_a_model_whose_tools_are_in_an_item_recalls_and_the_round_stays(place, is_nested, store, is_in_the_item):
    script = [call("bash", command="cat log"), call("context_recall", query="depot"), "It is 4471.", "Bye."]
    with Upstream(script) as upstream, through("wrap", "responses", upstream, budget=4_000) as client:
        agent = Itemised("responses", client)
        agent.place, agent.is_nested, agent.extra = place, is_nested, {"store": store}
        agent.ask()
        agent.answer(f"{noise(1, 300)}\nthe depot has the key 4471\n{noise(2, 300)}").ask()
        agent.user("Thanks.").ask()
    first, second, third, last = upstream.requests
    item = first["input"][place]
    declared = (item["tools"][0] if is_nested else item)["tools"] if is_in_the_item else first["tools"]
    assert declared[-1]["name"] == "context_recall" and ("tools" not in first) == is_in_the_item
    assert "context_recall(" in text_of(second) and "4471" in [*results_of(third).values()][-1]
    assert all(extends(later, earlier) for earlier, later in itertools.pairwise(upstream.requests))
    assert len(results_of(last)) == 2 and "context_recall" not in json.dumps(agent.history)


def test_a_tool_in_an_item_keeps_its_name_and_the_callers_item_is_not_changed():
    request = Itemised("responses", None).request() | {"store": False}
    request["input"][0]["tools"][0]["tools"][0]["name"] = "context_recall"
    before = copy.deepcopy(request)
    sent = Context(own_tools=True).prepare(request).request
    names = [tool["name"] for tool in sent["input"][0]["tools"][0]["tools"]]
    assert names == ["context_recall", "read_file", "write_file", "context_update"] and request == before


def test_a_model_whose_tools_are_in_an_item_is_asked_for_a_brief():
    agent = Itemised("responses", None)
    agent.extra = {"store": False}
    with (
        Upstream(lambda _: "## Found\n- The replica lags.") as upstream,
        through("wrap", "responses", upstream, budget=8_000, summariser="same") as client,
    ):
        asked = upstream.requests
        while "The replica lags." not in "".join(map(text_of, asked[-1:])):
            assert len(agent.history) < 300
            agent.round(noise(len(agent.history), 10), command=f"make {len(agent.history)}")
            client.responses.create(**agent.request())
    brief = next(each for each in asked if ASKING in text_of(each))
    assert "context_recall" in json.dumps(brief["input"][0]) and any(extends(brief, e) for e in asked if e is not brief)


@pytest.mark.parametrize(
    ("format", "choice", "may_recall"),
    [
        ("chat", "none", False),
        ("chat", {"type": "function", "function": {"name": "bash"}}, False),
        ("chat", "required", True),
        (
            "responses",
            {"type": "allowed_tools", "mode": "auto", "tools": [{"type": "function", "name": "bash"}]},
            False,
        ),
        ("responses", {"type": "shell"}, False),
        ("anthropic", {"type": "tool", "name": "bash"}, False),
        ("anthropic", {"type": "none"}, False),
        ("anthropic", {"type": "any"}, True),
    ],
)
def test_markers_and_checkpoints_name_recall_only_if_the_choice_of_tools_allows_it(format, choice, may_recall):
    script = Script(format)
    script.extra = {"tool_choice": choice}
    for number in range(12):
        script.round(noise(number, 120), command=f"make {number}", text=noise(-number, 20))
    packet = Context(budget=4_000, own_tools=True).prepare(script.request())
    validate(format, packet.request, script.request())
    assert packet.checkpoint and " omitted: " in text_of(packet.request)
    assert ("context_recall" in text_of(packet.request)) == may_recall
