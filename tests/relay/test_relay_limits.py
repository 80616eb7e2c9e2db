"""Windows, overflow, long runs and faults, through the relay."""

import contextlib
import json

import httpx2
import pytest
from support.clients import API_ERRORS, WIRES, Agent, endpoint, through
from support.replies import streamed, whole
from support.script import extends, history_of, noise
from support.servers import proxy
from support.upstream import PATHS, Raw, Reply, Upstream, call, prompt_tokens

from clearhead import Context, Stopped
from clearhead.journal.journal import open_store
from clearhead.relay import windows
from clearhead.wire.overflow import overflow_in
from clearhead.wire.plain import encoded

RECALL = call("context_recall", query="order")
WORK = Reply(calls=[("bash", {"command": "make"})], thinking=True)
MARK = {"cache_control": {"type": "ephemeral"}}


def work(agent, steps, lines=20):
    for _ in range(steps):
        agent.ask()
        agent.answer(noise(len(agent.history), lines))


def headers_of(agent):
    raw = endpoint(agent.wire, agent.client).with_raw_response.create(**agent.request())
    agent.take(raw.parse())
    return raw.headers


@pytest.mark.parametrize(("wire", "stream"), [*((wire, True) for wire in WIRES), ("anthropic", False)])
def test_a_run_with_thinking_recalls_and_moving_cache_markers_is_accepted_across_compactions(wire, stream):
    def model(_):
        return Reply("Checking.", RECALL.calls, thinking=True) if len(upstream.requests) % 4 == 0 else WORK

    with Upstream(model, window=4_000) as upstream, through("proxy", wire, upstream, budget=3_500) as client:
        agent = Agent(wire, client, stream, system=[{"type": "text", "text": "Be careful."} | MARK])
        for _ in range(20):
            newest = agent.history[-1]["content"][-1] if wire == "anthropic" and agent.history[1:] else {}
            newest |= MARK
            work(agent, 1)
            newest.pop("cache_control")
    assert (upstream.refusals, upstream.overflows) == ([], 0)
    assert 1 <= list(map(extends, upstream.requests[1:], upstream.requests)).count(False) <= 10


@pytest.mark.parametrize(("wire", "way"), [("chat", "wrap"), ("responses", "proxy"), ("anthropic", "proxy")])
def test_an_overflow_teaches_the_window_and_the_client_never_sees_it(wire, way):
    with Upstream(lambda _: WORK, window=5_000) as upstream, through(way, wire, upstream) as client:
        work(Agent(wire, client, stream=way == "proxy"), 14, lines=40)
        assert upstream.overflows == 1
        if wire != "responses":  # whose error gives no figure, so what we infer holds for that conversation only
            work(Agent(wire, client, task="Another task."), 12, lines=40)
    assert (upstream.refusals, upstream.overflows) == ([], 1)


def test_an_overflow_reported_inside_a_stream_is_retried_in_that_stream():
    error = {"code": "context_length_exceeded", "message": "Your input exceeds the context window of this model."}
    events = [
        {"type": "response.created", "response": {"id": "resp_1", "output": []}},
        {"type": "response.failed", "response": {"id": "resp_1", "output": [], "error": error}},
    ]
    failure = Raw(200, [f"data: {json.dumps(event)}\n\n".encode() for event in events])
    with Upstream([failure, "Done."]) as upstream, through("proxy", "responses", upstream) as client:
        agent = Agent("responses", client, stream=True)
        for number in range(20):
            agent.round(noise(number, 20))
        assert (agent.ask().id, agent.text) == ("resp_1", "Done.")
    assert prompt_tokens(upstream.requests[1]) < 0.75 * prompt_tokens(upstream.requests[0])


def test_a_second_overflow_is_relayed_as_it_came():
    body = {"type": "error", "error": {"type": "invalid_request_error", "message": "prompt is too long"}}
    with Upstream(lambda _: Raw(400, body)) as upstream, through("proxy", "anthropic", upstream) as client:
        agent = Agent("anthropic", client)
        for number in range(20):
            agent.round(noise(number, 20))
        with pytest.raises(API_ERRORS) as caught:
            agent.ask()
    assert (caught.value.body, len(upstream.requests)) == (body, 2)


@pytest.mark.parametrize(
    ("message", "window", "prompt"),
    [
        ("prompt is too long: 210034 tokens > 200000 maximum", (200_000, False), 210_034),
        ("input length and `max_tokens` exceed context limit: 190000 + 32000 > 200000", (200_000, True), 190_000),
        ("maximum context length is 8192 tokens. However, your messages resulted in 9000", (8_192, True), 9_000),
        ("maximum context length is 4096 tokens. You requested 5000 (4000 in the messages", (4_096, True), 4_000),
        ("maximum context length is 4096 tokens and your prompt has at least 4097 input tokens", (4_096, True), None),
        ("input token count (1100000) exceeds the maximum number of tokens allowed (1048576)", (2**20, False), 1100000),
        ('"type":"exceed_context_size_error","n_prompt_tokens":2100,"n_ctx":2048', (2_048, False), 2_100),
        ('"code":"context_length_exceeded"', None, None),
    ],
)
def test_each_servers_overflow_gives_its_figures(message, window, prompt):
    assert overflow_in(json.dumps({"error": {"message": message}}).encode())[:2] == (window, prompt)


@pytest.mark.parametrize(
    "body",
    [
        {"error": {"code": 400, "type": "exceed_context_size_error", "message": "No.", "n_ctx": 2048}},
        {"object": "error", "message": "This model's maximum context length is 2048 tokens."},
        [{"error": {"message": "It exceeds the maximum number of tokens allowed (2048)."}}],
        {
            "error": {
                "message": "No.",
                "metadata": {"raw": json.dumps({"error": "prompt is too long: 9 tokens > 2048"})},
            }
        },
    ],
)
def test_an_overflow_is_found_wherever_a_server_or_a_gateway_puts_its_message(body):
    assert overflow_in(json.dumps(body).encode()).window.tokens == 2_048


ECHOED = "ValueError: This model's maximum context length is 4097 tokens, so\nthe prompt is too long"


def budget_of(agent):
    """What the packet of a long new conversation may hold."""
    other = Agent(agent.wire, agent.client, task="Another task.")
    for number in range(24):
        other.round(noise(number, 30))
    return int(headers_of(other)["x-clearhead-tokens"])


@pytest.mark.parametrize(
    "body",
    [
        {"error": {"message": f"Invalid value for messages[3].content: {ECHOED!r}"}},
        {"error": {"message": ECHOED}},
        {"error": {"message": "Invalid content.", "param": ECHOED, "failed_generation": ECHOED}},
        {"detail": [{"msg": "Invalid content.", "input": ECHOED}]},
        f"Bad request: {ECHOED}",
    ],
)
def test_an_error_that_only_echoes_an_overflow_is_relayed_and_teaches_nothing(body):
    with Upstream([Raw(400, body), "Done."]) as upstream, through("proxy", "chat", upstream) as client:
        agent = Agent("chat", client).round(noise(0, 400)).round(ECHOED)
        with pytest.raises(API_ERRORS):
            agent.ask()
        assert budget_of(agent) > 8_000


def test_a_real_overflow_counts_although_the_agent_has_read_of_one(wire):
    with Upstream(lambda _: WORK, window=4_097) as upstream, through("wrap", wire, upstream) as client:
        work(Agent(wire, client).round(f"{ECHOED}. It exceeds the context window."), 12, lines=50)
    assert upstream.overflows


STATED = Raw(400, {"error": {"message": "This model's maximum context length is 4097 tokens."}})
BLIND = Raw(400, {"error": {"message": "No.", "code": "context_length_exceeded"}})


def overflow_once(client):
    with contextlib.suppress(*API_ERRORS):
        Agent("chat", client).ask()
    return Agent("chat", client)


@pytest.mark.parametrize("way", ["wrap", "proxy"])
def test_a_learned_window_shrinks_what_it_can_refuses_nothing_and_goes_once_it_is_proved_wrong(way):
    with Upstream(lambda _: "Done." if upstream.requests[1:] else STATED) as upstream:  # noqa: SIM117
        with through(way, "chat", upstream) as client:
            agent = overflow_once(client)
            assert budget_of(agent) < 4_097
            Agent("chat", client, system=noise(0, 500)).ask()
            assert budget_of(agent) > 8_000


@pytest.mark.parametrize("then", ["is set", "was set", "has lapsed"])
def test_a_learned_window_gives_way_to_the_setting_and_to_time(then, monkeypatch):
    store, window = open_store(None), {"window": 100_000}
    with Upstream(lambda _: "Done." if upstream.requests[1:] else STATED) as upstream:
        with through("wrap", "chat", upstream, store, **window if then == "was set" else {}) as client:
            overflow_once(client)
        if then == "has lapsed":
            monkeypatch.setattr(windows, "_KEPT_SECONDS", 0)
        with through("wrap", "chat", upstream, store, **{} if then == "has lapsed" else window) as client:
            assert budget_of(Agent("chat", client)) > 8_000


@pytest.mark.parametrize("settings", [{}, {"window": 100_000}])
def test_after_overflows_with_no_figure_the_conversation_recovers_with_its_provider(wire, settings):
    def model(_):
        return BLIND if is_down else WORK

    with Upstream(model) as upstream, through("wrap", wire, upstream, **settings) as client:
        agent, is_down = Agent(wire, client, system=noise(0, 60)), False
        work(agent, 4)
        is_down = True
        for _ in range(5):
            with pytest.raises(API_ERRORS, match="No"):
                agent.ask()
        is_down, first = False, len(upstream.requests)
        work(agent, 8, lines=40)
    later = upstream.requests[first:]
    assert upstream.refusals == [] and all(map(extends, later[1:], later))


def test_a_window_that_is_set_too_large_costs_one_refusal_for_each_compaction(wire):
    with Upstream(lambda _: WORK, window=5_000) as upstream, through("wrap", wire, upstream, window=50_000) as client:
        work(Agent(wire, client), 14, lines=40)
    rewritten = list(map(extends, upstream.requests[1:], upstream.requests)).count(False)
    assert upstream.refusals == [] and 0 < upstream.overflows == rewritten <= 4


def test_a_limit_that_was_inferred_for_one_user_does_not_shrink_another_who_opens_alike():
    with Upstream([BLIND, "Done.", "Done."]) as upstream, through("wrap", "chat", upstream) as client:
        for seed, rounds in ((0, 12), (50, 24)):
            agent = Agent("chat", client)
            for number in range(rounds):
                agent.round(noise(seed + number, 30))
            agent.ask()
    assert history_of(upstream.requests[-1])[1:] == agent.history[:-1]


def test_other_errors_are_no_overflow():
    assert overflow_in(b"max_tokens: 100000 > 64000, which is the maximum allowed number of output tokens") is None


@pytest.mark.parametrize(
    "pages",
    [
        {"/props": {"default_generation_settings": {"n_ctx": 5_000}}},
        {"/v1/models": {"data": [{"id": "other", "max_model_len": 500}, {"id": "gpt-5", "max_model_len": 5_000}]}},
    ],
)
def test_llama_cpp_and_vllm_are_asked_for_their_window_once(pages):
    with Upstream(lambda _: WORK, 5_000, pages) as upstream, through("proxy", "chat", upstream) as client:
        agent = Agent("chat", client)
        agent.extra["max_tokens"] = 32_000 if "/props" in pages else 1_000
        work(agent, 14, lines=40)
    assert upstream.overflows == 0
    assert sorted(seen.target for seen in upstream.seen if seen.method == "GET") == ["/props", "/v1/models"]


@pytest.mark.parametrize(("way", "stream"), [("wrap", False), ("wrap", True), ("proxy", True)])
@pytest.mark.parametrize("loaded", [{"name": "gpt-5:latest", "context_length": 4_096}, {"name": "gpt-5"}])
def test_ollama_never_refuses_and_so_is_asked_for_its_window_after_its_first_reply(way, stream, loaded):
    def model(request):
        response = whole("chat", WORK, request, len(upstream.requests), prompt_tokens(request))
        if not stream:
            return Raw(200, response | {"system_fingerprint": "fp_ollama"})
        signed = b'"system_fingerprint": "fp_ollama", "object"'
        return Raw(200, [event.replace(b'"object"', signed) for event in streamed("chat", response, request)])

    with Upstream(model, pages={"/api/ps": {"models": [loaded]}}) as upstream, through(way, "chat", upstream) as client:
        work(Agent("chat", client, stream), 12, lines=50)
    assert [seen.target for seen in upstream.seen].count("/api/ps") == 1
    assert (max(map(prompt_tokens, upstream.requests)) < 4_096) == ("context_length" in loaded)


@pytest.mark.parametrize("stream", [False, True])
def test_reported_usage_reaches_the_context_even_if_the_client_did_not_ask_for_it(stream, monkeypatch):
    observed = []
    monkeypatch.setattr(Context, "observe", lambda _, response, **__: observed.append(response["usage"]))
    with Upstream(["Done."]) as upstream, through("wrap", "chat", upstream) as client:
        reply = client.chat.completions.create(**Agent("chat", None).request(), stream=stream)
        assert not stream or all(chunk.choices and not chunk.usage for chunk in list(reply))
    assert [usage["prompt_tokens"] for usage in observed] == [prompt_tokens(upstream.requests[0])]


def test_a_server_that_refuses_to_report_a_streams_usage_is_not_asked_again():
    def model(request):
        return Raw(422, {"detail": "stream_options: not permitted"}) if "stream_options" in request else "Done."

    with Upstream(model) as upstream, through("wrap", "chat", upstream) as client:
        for _ in range(2):
            assert list(client.chat.completions.create(**Agent("chat", None).request(), stream=True))
    assert len(upstream.requests) == 3


def test_a_client_that_compacts_by_reported_usage_fits_for_300_turns_and_then_starts_over():
    def model(_):
        return RECALL if len(upstream.requests) % 50 == 0 else call("bash", command="make")

    def turn():
        """Without the SDK, whose checks of every message would take most of this test's time."""
        reply = http.post(url + PATHS["anthropic"], content=encoded(request), headers=session).json()
        assert reply["usage"]["input_tokens"] == prompt_tokens(upstream.requests[-1])
        result = {"type": "tool_result", "tool_use_id": reply["content"][0]["id"], "content": noise(len(history), 3)}
        history.extend([{"role": "assistant", "content": reply["content"]}, {"role": "user", "content": [result]}])

    request, session = Agent("anthropic", None).request() | {"model": "gpt-5"}, {"x-claude-code-session-id": "one"}
    history = request["messages"]
    with Upstream(model, 3_500) as upstream, proxy(upstream.url, settings={"budget": 3_000}) as url:
        with httpx2.Client(trust_env=False, timeout=60) as http:
            for _ in range(300):
                turn()
            history[:] = [{"role": "user", "content": "Summary: the totals were rounded twice."}]
            first = len(upstream.requests)
            for _ in range(3):
                turn()
        after = upstream.requests[first:]
    assert (upstream.refusals, upstream.overflows) == ([], 0)
    assert history_of(after[0]) == history[:1] and all(map(extends, after[1:], after))


@pytest.mark.parametrize("stream", [False, True])
def test_a_compaction_trigger_stays_last_and_its_reply_is_relayed_whole(stream):
    summary = {"type": "compaction", "id": "cmp_1", "encrypted_content": "sealed"}
    with (
        Upstream([Reply(extra=[summary])]) as upstream,
        through("proxy", "responses", upstream, budget=2_500) as client,
    ):
        agent = Agent("responses", client, stream)
        for number in range(20):
            agent.round(noise(number, 20))
        agent.history.append({"type": "compaction_trigger"})
        assert [item.to_dict() for item in agent.ask().output] == [summary]
    assert upstream.requests[0]["input"][-1] == {"type": "compaction_trigger"}
    assert prompt_tokens(upstream.requests[0]) <= 2_500


def test_the_reported_usage_corrects_the_count_of_later_packets():
    def run(factor):
        def model(request):
            return Raw(200, whole("chat", WORK, request, len(upstream.requests), factor * prompt_tokens(request)))

        with Upstream(model) as upstream, through("wrap", "chat", upstream) as client:
            agent = Agent("chat", client)
            agent.model = "local"
            work(agent, 5, lines=60)
            return int(headers_of(agent)["x-clearhead-tokens"])

    assert run(2) > 1.3 * run(1)


@pytest.mark.parametrize("way", ["wrap", "proxy"])
@pytest.mark.parametrize("stream", [False, True])
def test_a_limit_stops_the_run_once_also_between_hidden_rounds(way, stream):
    with Upstream(lambda _: RECALL) as upstream, through(way, "anthropic", upstream, limits={"steps": 2}) as client:
        agent = Agent("anthropic", client.with_options(max_retries=3), stream)
        with pytest.raises(Stopped if way == "wrap" else API_ERRORS, match="order totals") as caught:
            agent.ask()
    assert len(upstream.requests) == 2
    assert way == "wrap" or caught.value.body["error"]["code"] == "clearhead_stopped"
