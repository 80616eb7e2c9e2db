"""Calls to our own tools are answered inside, hidden from the client, and put back."""

import json

import pytest
from support.clients import API_ERRORS, Agent, endpoint, through
from support.script import extends, history_of, noise, results_of, text_of, without_marks
from support.upstream import Raw, Reply, Upstream, call, prompt_tokens

from clearhead import ClearheadError
from clearhead.journal.journal import open_store
from clearhead.prompts import tools as prompts
from clearhead.relay.loop import MOST_ROUNDS

each_mode = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
each_way = pytest.mark.parametrize("way", ["wrap", "proxy"])

RECALL = ("context_recall", {"query": "zanzibar"})
BASH = ("bash", {"command": "make"})
LOG = f"{noise(1, 100)}\nthe depot is in zanzibar\n{noise(2, 100)}"


def all_extend(requests):
    return all(map(extends, requests[1:], requests))


@each_way
@each_mode
@pytest.mark.also_in("gemini")
def test_a_recall_alone_and_beside_a_clients_tool_is_hidden_and_put_back(wire, stream, way):
    script = [
        Reply(calls=[BASH], thinking=True),
        Reply("Let me look.", [RECALL], thinking=True),
        Reply("Found it.", [BASH], thinking=True),
        Reply(calls=[BASH, RECALL, ("read_file", {"command": "a"})], thinking=True),
        Reply("Done.", thinking=True),
        "Bye.",
    ]
    with Upstream(script) as upstream, through(way, wire, upstream, cap=300) as client:
        agent = Agent(wire, client, stream)
        agent.ask()
        agent.answer(LOG).ask()
        assert agent.text.replace("\n", "") == "Let me look.Found it."
        assert [each[1:] for each in agent.open_calls] == [BASH]
        agent.answer("ok").ask()
        assert [name for _, name, _ in agent.open_calls] == ["bash", "read_file"]
        assert "context_" not in json.dumps(agent.reply) + repr(agent.events)
        agent.answer("ok").ask()
        agent.user("Thanks.").ask()
    assert (agent.text, upstream.refusals) == ("Bye.", [])
    assert "context_" not in json.dumps(agent.history)
    assert "zanzibar" not in text_of(upstream.requests[1])
    assert all_extend(upstream.requests)
    recalled = [result for result in results_of(upstream.requests[-1]).values() if "the depot is in zanzibar" in result]
    assert len(recalled) == 2
    if wire == "anthropic":
        assert json.dumps(upstream.requests[-1]).count('"signature"') == 5


@pytest.mark.also_in("gemini")
def test_a_restart_at_every_step_changes_no_upstream_request(wire, tmp_path):
    def run(restarts):
        script = [call("bash"), Reply(calls=[RECALL], thinking=True), Reply(calls=[RECALL, BASH]), "Done."]
        store, agent = open_store(str(tmp_path / f"{restarts}.db")), Agent(wire, None, stream=True)
        with Upstream(script) as upstream, through("wrap", wire, upstream, store, cap=300) as lasting:
            for result in (LOG, "ok", ""):
                with through("wrap", wire, upstream, store, cap=300) as fresh:
                    agent.client = fresh if restarts else lasting
                    agent.ask()
                    agent.answer(result)
        return upstream.requests

    assert run(restarts=True) == run(restarts=False)


@each_mode
def test_usage_is_the_last_rounds_and_the_total_stands_beside_it(wire, stream):
    with Upstream([Reply(calls=[RECALL]), "Done."]) as upstream, through("proxy", wire, upstream) as client:
        agent = Agent(wire, client, stream)
        agent.ask()
    first, last = map(prompt_tokens, upstream.requests)
    usage = agent.reply["usage"]
    assert usage["prompt_tokens" if wire == "chat" else "input_tokens"] == last
    if wire == "anthropic" and stream:  # the SDK's helper keeps only the counts that it knows
        usage = next(event for event in agent.events if event.type == "message_delta").usage.model_dump()
    total = {"rounds": 2, "input_tokens": first + last, "cached_tokens": 0, "output_tokens": 14}
    assert usage["clearhead_total"] == total


def test_rounds_are_spliced_into_one_stream_with_one_id(wire):
    script = [Reply("One.", [RECALL], thinking=True), Reply(calls=[RECALL]), Reply("Two.", [RECALL, BASH])]
    with Upstream(script) as upstream, through("proxy", wire, upstream) as client:
        events = [e.to_dict() for e in endpoint(wire, client).create(**Agent(wire, None).request(), stream=True)]
    kinds = [event.get("type") for event in events]
    if wire == "chat":
        assert len({event["id"] for event in events}) == 1
        choices = [event["choices"][0] for event in events]
        assert [choice["finish_reason"] for choice in choices if choice["finish_reason"]] == ["tool_calls"]
        assert {each["index"] for choice in choices for each in choice["delta"].get("tool_calls", [])} == {0}
    elif wire == "responses":
        assert len({event["response"]["id"] for event in events if "response" in event}) == 1
        assert [event["sequence_number"] for event in events] == list(range(len(events)))
        done = [event for event in events if event["type"] == "response.output_item.done"]
        assert [(each["output_index"], each["item"]) for each in done] == [*enumerate(events[-1]["response"]["output"])]
        assert kinds.count("response.created") == kinds.count("response.completed") == 1
    else:
        assert [event["index"] for event in events if event["type"] == "content_block_start"] == [0, 1, 2, 3]
        assert kinds.count("message_start") == kinds.count("message_delta") == kinds.count("message_stop") == 1


@each_way
@each_mode
def test_a_model_that_only_ever_recalls_is_told_to_stop_and_then_stopped(stream, way):
    with Upstream(lambda _: Reply(calls=[RECALL])) as upstream, through(way, "chat", upstream) as client:
        agent = Agent("chat", client, stream)
        with pytest.raises(ClearheadError if way == "wrap" else API_ERRORS, match="8 times in a row"):
            agent.ask()
    assert len(upstream.requests) == MOST_ROUNDS
    assert "[No more context_ calls for now: reply, or call another tool.]" in text_of(upstream.requests[-1])
    assert prompts.LAST_ROUND not in text_of(upstream.requests[2])


def test_two_chats_with_the_same_opening_get_nothing_of_each_other(wire):
    def model(request):
        said = text_of(request)
        return Reply(calls=[("context_recall", {"query": "code"})]) if said.endswith("What was it?") else "Noted."

    with Upstream(model) as upstream, through("proxy", wire, upstream) as client:
        agents = {code: Agent(wire, client, task="Hi") for code in ("ALPHA-1", "BRAVO-2")}
        sent = {code: [] for code in agents}
        for words in (None, "My code is {}.", "What was it?", "Thanks."):
            for code, agent in agents.items():
                first = len(upstream.requests)
                (agent.user(words.format(code)) if words else agent).ask()
                sent[code] += upstream.requests[first:]
    for code, other in (("ALPHA-1", "BRAVO-2"), ("BRAVO-2", "ALPHA-1")):
        assert other not in json.dumps(sent[code])
        assert len(results_of(sent[code][-1])) == 1
        assert all_extend(sent[code])


@pytest.mark.parametrize("second", ["First.", "Second."])
def test_a_regenerated_reply_does_not_get_the_rounds_of_the_one_that_it_replaced(wire, second):
    with (
        Upstream([Reply(calls=[RECALL]), "First.", second, "Bye."]) as upstream,
        through("wrap", wire, upstream) as client,
    ):
        agent = Agent(wire, client)
        agent.ask()
        del agent.history[1:]
        agent.ask()
        agent.user("Thanks.").ask()
    assert results_of(upstream.requests[-1]) == {}


def test_a_later_twin_with_the_same_reply_leaves_a_running_chat_as_it_is():
    store, script = open_store(None), ["Hello.", "Sure.", Reply(calls=[RECALL]), "Hello.", "Bye."]
    with Upstream(script) as upstream:
        with through("wrap", "chat", upstream, store) as client:
            agent = Agent("chat", client)
            agent.ask()
            agent.user("Help?").ask()
            Agent("chat", client).ask()
        with through("wrap", "chat", upstream, store) as agent.client:
            agent.user("Thanks.").ask()
    assert extends(upstream.requests[-1], upstream.requests[1])


@pytest.mark.parametrize("clock", ["", " It is later now."])
@pytest.mark.also_in("gemini")
def test_twins_under_different_system_prompts_never_get_each_others_rounds(wire, clock):
    script = ["Hello.", Reply(calls=[("context_recall", {"query": "card 4111"})]), "Hello.", "Bye."]
    with Upstream(script) as upstream, through("wrap", wire, upstream) as client:
        bob, alice = (
            Agent(wire, client, task="Hi", system=f"Customer: {name}.") for name in ("Bob", "Alice, card 4111")
        )
        bob.ask()
        alice.ask()
        bob.system += clock
        bob.user("Thanks.").ask()
    assert "4111" not in json.dumps(upstream.requests[-1])


@pytest.mark.also_in("gemini")
def test_a_request_without_tools_gets_no_hidden_round(wire):
    with (
        Upstream([Reply(calls=[RECALL]), "Found.", "Summed up."]) as upstream,
        through("wrap", wire, upstream) as client,
    ):
        agent = Agent(wire, client)
        agent.ask()
        endpoint(wire, client).create(
            **{key: each for key, each in agent.user("Sum up.").request().items() if key != "tools"}
        )
    assert upstream.refusals == [] and "context_recall" not in json.dumps(upstream.requests[-1])


def test_a_structured_stream_is_given_none_of_our_tools():
    with Upstream(["{}"]) as upstream, through("wrap", "chat", upstream) as client:
        request = Agent("chat", client).request() | {"response_format": {"type": "json_object"}}
        list(client.chat.completions.create(**request, stream=True))
    assert upstream.requests[0]["tools"] == request["tools"]


def test_twins_with_the_same_words_are_told_apart_by_their_thinking():
    hello = Reply("Hello.", thinking=True)
    script = [Reply(calls=[RECALL], thinking=True), hello, hello, "Bye.", "Bye."]
    with Upstream(script) as upstream, through("wrap", "anthropic", upstream) as client:
        agents = [Agent("anthropic", client) for _ in range(2)]
        for agent in agents:
            agent.ask()
        for agent in agents:
            agent.user("Thanks.").ask()
    assert [len(results_of(request)) for request in upstream.requests[-2:]] == [1, 0]


@pytest.mark.also_in("gemini")
def test_rounds_are_put_back_when_the_client_echoes_a_reply_in_its_own_way(wire):
    script = [Reply("Looking.", [RECALL], thinking=True), Reply("Now.", [BASH], thinking=True), "Done."]
    with Upstream(script) as upstream, through("wrap", wire, upstream) as client:
        agent = Agent(wire, client)
        agent.ask()
        id = agent.open_calls[0][0]
        agent.history[1:] = getattr(agent, f"_{wire}")([(id, "ok")], "bash", {"command": "make", "wait": 1}, None, None)
        agent.ask()
    last = upstream.requests[-1]
    assert extends(last, upstream.requests[1])
    assert "wait" in json.dumps(history_of(last))


def test_a_cache_marker_on_the_echo_stays_at_the_end_of_that_reply():
    script = [Reply("Looking.", [RECALL], thinking=True), Reply("Found.", thinking=True), "Bye."]
    with Upstream(script) as upstream, through("wrap", "anthropic", upstream) as client:
        agent = Agent("anthropic", client)
        agent.ask()
        agent.history[-1]["content"][-1]["cache_control"] = {"type": "ephemeral"}
        agent.user("Thanks.").ask()
    messages = upstream.requests[-1]["messages"]
    assert [message != without_marks(message) for message in messages] == [False, False, False, True, False]


@each_mode
@pytest.mark.parametrize("script", [[Reply(calls=[RECALL]), call("bash")], [Reply(calls=[RECALL, BASH])]])
def test_a_client_may_go_on_from_the_id_of_a_reply_with_hidden_calls(stream, script):
    with Upstream([*script, "Done."]) as upstream, through("proxy", "responses", upstream) as client:
        agent = Agent("responses", client, stream)
        agent.extra["previous_response_id"] = agent.ask().id
        agent.history.clear()
        agent.answer("ok").ask()
    assert (agent.text, len(results_of(upstream.requests[-1]))) == ("Done.", 2)


@each_mode
def test_a_wrapped_call_reaches_the_client_as_its_own_and_goes_back_as_written(wire, stream):
    sound = ("context_call", {"name": "tool_41", "arguments": {"command": "é"}})
    unsound = ("context_call", {"name": "tool_41", "arguments": {"command": 7}})
    script = [
        call("context_tools", query="41"),
        Reply(calls=[unsound]),
        Reply("", [sound, RECALL, BASH], True),
        "Done.",
    ]
    with Upstream(script) as upstream, through("wrap", wire, upstream, tool_budget=1_200) as client:
        agent = Agent(wire, client, stream)
        tools = agent.request()["tools"]
        more = [json.loads(json.dumps(tools[0]).replace("bash", f"tool_{number}")) for number in range(60)]
        agent.extra["tools"] = tools + more
        agent.ask()
        calls = agent.open_calls
        assert "context_" not in json.dumps(agent.reply) + repr(agent.events)
        agent.answer("ok").ask()
    assert [each[1:] for each in calls] == [("tool_41", {"command": "é"}), BASH]
    assert json.dumps(history_of(upstream.requests[-1])).count('"name": "context_call"') == 2
    assert results_of(upstream.requests[-1])[calls[0][0]] == "ok"
    assert all_extend(upstream.requests)


@pytest.mark.also_in("gemini")
def test_a_reply_cut_off_in_one_of_our_calls_ends_there(wire):
    with Upstream([Reply("Hm.", [RECALL], cut=True), "Bye."]) as upstream, through("wrap", wire, upstream) as client:
        agent = Agent(wire, client)
        agent.ask()
        assert (agent.text, agent.open_calls) == ("Hm.", [])
        agent.user("Go on.").ask()
    assert len(results_of(upstream.requests[-1])) == 1


@each_way
def test_a_passing_error_in_a_later_round_of_a_stream_is_retried_and_a_lasting_one_relayed(wire, way):
    busy = Raw(429, {"error": {"type": "rate_limit_error", "message": "slow down"}}, {"retry-after": "0"})
    script = [Reply(calls=[RECALL]), busy, "Done.", Reply(calls=[RECALL]), busy, busy, busy]
    with Upstream(script) as upstream, through(way, wire, upstream) as client:
        agent = Agent(wire, client, stream=True)
        agent.ask()
        assert agent.text == "Done."
        with pytest.raises(API_ERRORS, match="slow down"):
            agent.user("Again.").ask()
    assert upstream.model == []


@pytest.mark.parametrize(("wire", "field"), [("chat", {"n": 2}), ("responses", {"background": True})])
def test_our_tools_are_not_offered_where_we_could_not_answer_them(wire, field):
    with Upstream(["Done."]) as upstream, through("wrap", wire, upstream) as client:
        agent = Agent(wire, client)
        agent.extra |= field
        agent.ask()
    assert upstream.requests[0]["tools"] == agent.request()["tools"]
