"""Gemini through `wrap` and the proxy: Google's own SDK, and plain HTTP for what that never sends."""

import asyncio
import gc
import json
import logging
from contextlib import closing
from pathlib import Path

import httpx2
import pytest
from google.genai import errors, types
from support import gemini, gemini_client
from support.clients import Agent, through
from support.programs import eventually
from support.script import Script, extends, noise, results_of, text_of
from support.servers import proxy
from support.upstream import Raw, Reply, Upstream, call, prompt_tokens

import clearhead
from clearhead import BudgetError, SettingsError, wrap
from clearhead.journal.journal import open_store
from clearhead.prompts.briefs import ASKING

OLD, NEW = "gemini-2.5-pro", "gemini-3-pro-preview"
RECALL, BASH = ("context_recall", {"query": "zanzibar"}), ("bash", {"command": "make"})
LOG = f"{noise(1, 100)}\nthe depot is in zanzibar\n{noise(2, 100)}"
ROUNDS = [
    Reply(calls=[BASH]),
    Reply("Let me look.", [RECALL], True),
    Reply("Again.", [RECALL, BASH, BASH]),
    "Done.",
    "Bye.",
]
PLACES = {"api": f"/v1beta/models/{NEW}", "vertex": f"/v1/projects/a/locations/b/publishers/google/models/{NEW}"}
PLACES["code assist"] = "/v1internal"
METHODS = [":generateContent", ":streamGenerateContent?alt=sse", ":streamGenerateContent"]


def bash(command: str) -> str:
    """Run a command."""
    return LOG


def assert_hidden_and_put_back(upstream, history):
    assert upstream.refusals == [] and "context_" not in str(history)
    assert all(map(extends, upstream.requests[1:], upstream.requests))
    assert sum("the depot is in zanzibar" in each for each in results_of(upstream.requests[-1]).values()) == 2


@pytest.mark.parametrize(("model", "vertex", "stream"), [(OLD, False, True), (NEW, True, True), (OLD, True, False)])
def test_the_sdks_chat_runs_its_functions_and_never_sees_ours(model, vertex, stream):
    with Upstream(ROUNDS) as upstream, wrap(gemini_client.client(upstream.url, vertex=vertex), cap=300) as client:
        chat = client.chats.create(model=model, config={"tools": [bash]})
        for words in ("Find the depot.", "Thanks."):
            chunks = list(chat.send_message_stream(words)) if stream else [chat.send_message(words)]
    assert chunks[0].text == "Bye." and ("/publishers/google/" in upstream.seen[0].target) == vertex
    assert_hidden_and_put_back(upstream, chat.get_history())


@pytest.mark.parametrize("stream", [False, True])
def test_the_async_half_of_the_client_is_wrapped_too(stream):
    async def main(url):
        with wrap(gemini_client.client(url), cap=300) as client:
            async with client.aio as aio:
                chat = aio.chats.create(model=NEW, config={"tools": [bash]})
                for words in ("Find the depot.", "Thanks."):
                    if stream:
                        assert [chunk async for chunk in await chat.send_message_stream(words)]
                    else:
                        assert (await chat.send_message(words)).sdk_http_response.headers["x-clearhead-step"]
                return chat.get_history()

    with Upstream(ROUNDS) as upstream:
        assert_hidden_and_put_back(upstream, asyncio.run(main(upstream.url)))


def test_the_original_client_is_left_alone_and_outlives_its_copy():
    request, pages = (
        gemini_client.arguments(**Script("gemini").request() | {"model": NEW}),
        {f"/v1/models/{NEW}:countTokens": {"totalTokens": 3}},
    )
    with Upstream(["A.", "B."], pages=pages) as upstream, gemini_client.client(upstream.url) as client:
        wrapped = wrap(wrap(client))
        assert isinstance(wrapped, type(client)) and wrapped.models.generate_content(**request).text == "A."
        assert wrapped.models.count_tokens(model=NEW, contents="Hi").total_tokens == 3
        with pytest.raises(BudgetError):
            wrap(client, budget=1000).models.generate_content(model=NEW, contents=LOG)
        del wrapped
        gc.collect()
        client.models.generate_content(**request)
    assert [len(gemini.tools_of(each)) for each in upstream.requests] == [5, 3]


def test_a_client_with_options_for_aiohttp_is_refused():
    client = gemini_client.client("http://127.0.0.1:1", async_client_args={"ssl": gemini_client.UNUSED_TLS})
    with client, pytest.raises(SettingsError, match="httpx_async_client"):
        wrap(client)


def test_a_bare_context_takes_the_sdks_objects():
    context, contents = clearhead.Context(cap=300, own_tools=True), [types.UserContent("Find the depot.")]
    config = types.GenerateContentConfig(tools=[{"function_declarations": [{"name": "bash"}]}])
    with (
        Upstream([call("bash"), Reply(calls=[RECALL]), "Done."]) as upstream,
        gemini_client.client(upstream.url) as client,
    ):
        for _ in range(3):
            packet = context.prepare({"model": NEW, "contents": contents, "config": config})
            context.observe(response := client.models.generate_content(**packet.request))
            contents.append(response.candidates[0].content)
            for each in response.function_calls or ():
                output = context.answer(each.name, each.args) if context.owns(each.name) else LOG
                contents.append(
                    types.UserContent(types.Part.from_function_response(name=each.name, response={"output": output}))
                )
    assert ["zanzibar" in each for each in results_of(upstream.requests[-1]).values()] == [False, True]
    assert all(map(extends, upstream.requests[1:], upstream.requests)) and upstream.refusals == []


class Plain(Script):
    """It posts JSON and keeps its history as Gemini CLI does: no thoughts, and an id of its own for each call."""

    def __init__(self, url, place="api", method=METHODS[1], model=NEW):
        super().__init__("gemini")
        self.url, self.is_nested, self.model = (
            url + PLACES[place].replace(NEW, model) + method,
            place == "code assist",
            model,
        )

    def post(self, headers=None):
        body = {key: value for key, value in self.request().items() if key != "model"}
        if self.is_nested:
            around = {"model": self.model, "project": "shop", "user_prompt_id": str(len(self.history))}
            body = around | {"request": body | {"session_id": "s"}}
        return httpx2.post(self.url, json=body, headers=headers, verify=gemini_client.UNUSED_TLS)

    def ask(self, result=LOG, headers=None):
        """Add the reply and the results for its calls to the history, and return the reply's chunks."""
        self.response = response = self.post(headers).raise_for_status()
        events = [line.removeprefix("data: ") for line in response.text.splitlines() if line]
        chunks = list(map(json.loads, events)) if "alt=sse" in self.url else response.json()
        chunks = [
            each["response"] if self.is_nested else each for each in (chunks if ":stream" in self.url else [chunks])
        ]
        parts = [part for each in chunks for part in each["candidates"][0]["content"]["parts"]]
        calls = [part for part in copy_of(parts) if "functionCall" in part]
        for number, each in enumerate(part["functionCall"] for part in calls):
            each.setdefault("id", f"made_up_{len(self.history)}_{number}")
        text = "".join(part.get("text", "") for part in parts if not part.get("thought"))
        self.history.append({"role": "model", "parts": [{"text": text}] * bool(text) + calls})
        if made := [(each["id"], each["name"], None) for each in gemini.all_of(self.history[-1], "functionCall")]:
            self.history.append(gemini_client.results(made, result))
        return chunks


def copy_of(value):
    return json.loads(json.dumps(value))


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(("place", "model"), [("api", OLD), ("vertex", NEW), ("code assist", OLD)])
def test_rounds_become_one_reply_at_each_endpoint(place, model, method):
    with Upstream(ROUNDS) as upstream, proxy(upstream.url, settings={"cap": 300}) as url:
        agent = Plain(url, place, method, model)
        agent.ask()
        chunks = agent.ask()
        agent.ask()
        agent.user("Thanks.").ask()
    assert_hidden_and_put_back(upstream, agent.history)
    assert agent.history[3]["parts"][0] == {"text": "Let me look.\n\nAgain."}
    assert ["finishReason" in each["candidates"][0] for each in chunks] == [False] * (len(chunks) - 1) + [True]
    assert chunks[-1]["usageMetadata"]["promptTokenCount"] == prompt_tokens(upstream.requests[2])
    assert {seen.target for seen in upstream.seen if seen.method == "POST"} == {agent.url.removeprefix(url)}
    if place != "code assist":
        assert len({each["responseId"] for each in chunks}) == 1
        assert chunks[-1]["usageMetadata"]["clearhead_total"]["rounds"] == 2


@pytest.mark.parametrize("method", METHODS)
def test_a_reply_that_hides_nothing_is_relayed_as_it_came(method):
    with (
        Upstream(lambda _: Reply("Hello, 注文.", [BASH], True)) as upstream,
        proxy(upstream.url, settings={"own_tools": False}) as url,
    ):
        direct, relayed = (Plain(each, method=method).post() for each in (upstream.url, url))
    assert relayed.json() == direct.json() if method == METHODS[2] else relayed.content == direct.content


def test_the_call_that_a_client_sees_first_is_signed_although_ours_came_before_it():
    with Upstream([Reply(calls=[RECALL, BASH]), "Done."]) as upstream:
        with proxy(upstream.url) as url:
            (agent := Plain(url)).ask("ok")
        agent.url = agent.url.replace(url, upstream.url)  # as if the journal were lost
        agent.ask()
    assert upstream.refusals == []


@pytest.mark.parametrize("model", [OLD, NEW])
def test_the_result_of_a_wrapped_call_goes_back_under_the_name_that_the_model_used(model):
    wrapped = [("context_call", {"name": "tool_41", "arguments": {"command": each}}) for each in (7, "é")]
    with Upstream([Reply(calls=[*wrapped, BASH]), Reply(calls=wrapped[::-1]), "Done."]) as upstream:
        with proxy(upstream.url, settings={"tool_budget": 1200}) as url:
            agent = Plain(url, model=model)
            declared = gemini.tools_of(agent.request())
            more = [declared[0] | {"name": f"tool_{number}"} for number in range(60)]
            agent.extra["tools"] = [{"functionDeclarations": declared + more}]
            for _ in range(3):
                agent.ask("ok")
        assert [each["name"] for each in gemini.all_of(agent.history[1], "functionCall")] == ["tool_41", "bash"]
    assert upstream.refusals == [] and all(map(extends, upstream.requests[1:], upstream.requests))
    responses = [each for turn in upstream.requests[-1]["contents"] for each in gemini.all_of(turn, "functionResponse")]
    assert [each["response"] == {"output": "ok"} for each in responses] == [False, True, True, True, False]


@pytest.mark.parametrize("place", ["api", "vertex"])
def test_an_overflow_is_retried_with_a_smaller_packet(place):
    def model(request):
        if place == "api" or (size := prompt_tokens(request)) <= 3000:
            return Reply(calls=[BASH])
        upstream.overflows += 1
        said = f"Unable to submit request because the input token count is {size} but model only supports up to 3000."
        return Raw(400, [gemini.error(said)])

    with Upstream(model, window=3000 if place == "api" else None) as upstream, proxy(upstream.url) as url:
        agent = Plain(url, place, METHODS[2])
        for number in range(9):
            agent.ask(noise(number, 40))
    assert (upstream.overflows, upstream.refusals) == (1, []) and "[Checkpoint" in text_of(upstream.requests[-1])


@pytest.mark.parametrize(
    ("place", "method"), [("api", METHODS[0]), ("vertex", METHODS[2]), ("code assist", METHODS[1])]
)
def test_a_brief_is_asked_for_in_the_last_turn_and_reaches_the_checkpoint(place, method):
    def model(request):
        return "## Found\n- The replica lags." if ASKING in text_of(request) else Reply(calls=[BASH])

    store, settings = open_store(None), {"budget": 5000, "summariser": "same"}
    with Upstream(model) as upstream, proxy(upstream.url, store, settings=settings) as url:
        agent = Plain(url, place, method)
        for number in range(20):
            agent.ask(noise(number, 15))
            if "x-clearhead-brief" in agent.response.headers:
                step = store.newest()
                eventually(lambda step=step: store.asides(step.conversation, [f"brief of {step.key}"]))
            if "[Checkpoint" in (sent := text_of(upstream.requests[-1])):
                break
    assert "|- The replica lags." in sent and upstream.refusals == [] and "replica" not in str(agent.history)


def test_an_observed_request_goes_on_as_it_came():
    with Upstream(["Done."]) as upstream, proxy(upstream.url, observe=True, settings={"cap": 300}) as url:
        response = Plain(url, "code assist").round(LOG).post()
    assert upstream.seen[-1].body == response.request.content
    assert int(response.headers["x-clearhead-would-save-tokens"]) > 1000


@pytest.mark.parametrize("where", ["query", "header"])
def test_a_key_reaches_the_provider_alone_and_names_the_tenant(where, caplog):
    caplog.set_level(logging.INFO, "clearhead")
    with closing(open_store("j.db")) as store, Upstream([Reply(calls=[RECALL]), "A.", "B."]) as upstream:
        with proxy(upstream.url, store) as url:
            for key in ("opensesame1", "opensesame2"):
                agent = Plain(url, method=METHODS[1] + f"&key={key}" * (where == "query"))
                agent.ask(headers={"x-goog-api-key": key} if where == "header" else None)
        assert len({each.conversation.partition(":")[0] for each in store.conversations()}) == 2
        kept = b"".join(path.read_bytes() for path in Path().glob("j.db*")).decode("latin-1")
    posts = [seen for seen in upstream.seen if seen.method == "POST"]
    keys = [seen.headers.get("x-goog-api-key") or seen.target.partition("&key=")[2] for seen in posts]
    assert keys == ["opensesame1", "opensesame1", "opensesame2"]
    assert "Content 200" in caplog.text and "opensesame" not in kept + caplog.text + str(agent.response.headers)


@pytest.mark.parametrize("way", ["wrap", "proxy"])
def test_an_error_in_a_later_round_or_in_mid_stream_is_the_sdks_own(way):
    busy = {"error": {"code": 429, "message": "slow down", "status": "RESOURCE_EXHAUSTED"}}
    begun = gemini.events([{"candidates": [{"content": {"role": "model", "parts": [{"text": "Hm"}]}}]}])
    script = [Reply(calls=[RECALL]), *[Raw(429, busy, {"retry-after": "0"})] * 3]
    script.append(Raw(200, [*begun, json.dumps(busy, indent=2).encode()]))
    with Upstream(script) as upstream, through(way, "gemini", upstream) as client:
        for _ in range(2):
            with pytest.raises(errors.ClientError, match="slow down"):
                Agent("gemini", client, stream=True).ask()
    assert upstream.model == []


@pytest.mark.parametrize("method", METHODS[1:])
def test_a_hidden_round_has_no_continuation_token_and_outlasts_an_overload(method):
    busy = json.dumps({"error": {"code": 503, "message": "The model is overloaded.", "status": "UNAVAILABLE"}})
    failure = Raw(200, [(busy if "sse" in method else f"[{busy}]").encode()], {"retry-after": "0"})
    with Upstream([Reply(calls=[RECALL]), failure, "Done."]) as upstream, proxy(upstream.url) as url:
        (agent := Plain(url, method=method)).extra["continuationToken"] = "abcd"
        agent.ask()
    assert agent.history[-1]["parts"] == [{"text": "Done."}]
    assert ["continuationToken" in each for each in upstream.requests] == [True, False, False]


def test_our_own_errors_have_googles_shape_also_within_an_array():
    with Upstream(lambda _: Reply("Hm.", [RECALL])) as upstream, proxy(upstream.url, settings={"budget": 4000}) as url:
        *_, last = Plain(url, method=METHODS[2]).post().json()
        with gemini_client.client(url) as client, pytest.raises(errors.ClientError, match=r"INVALID_ARGUMENT.*budget"):
            client.models.generate_content(model=NEW, contents=LOG * 2)
    assert "8 times in a row" in last["error"]["message"]


@pytest.mark.parametrize("stream", [False, True])
def test_a_blocked_prompt_is_passed_on(stream):
    blocked = {"promptFeedback": {"blockReason": "SAFETY"}, "usageMetadata": {"promptTokenCount": 9}}
    with Upstream([Raw(200, gemini.events([blocked]) if stream else blocked)]) as upstream, proxy(upstream.url) as url:
        assert json.loads(Plain(url, method=METHODS[stream]).post().text.removeprefix("data: ")) == blocked


@pytest.mark.parametrize(
    "field",
    [
        {"generationConfig": {"candidateCount": 2}},
        {"generationConfig": {"responseMimeType": "application/json"}},
        {"toolConfig": {"functionCallingConfig": {"streamFunctionCallArguments": True}}},
    ],
)
def test_our_tools_are_not_offered_in_a_stream_that_could_not_hide_them(field):
    with Upstream(["{}"]) as upstream, proxy(upstream.url) as url:
        (agent := Plain(url)).extra |= field
        agent.ask()
    assert upstream.requests[0]["tools"] == agent.request()["tools"]


def test_the_agent_runs_on_the_gemini_api():
    with Upstream([Reply(calls=[BASH, RECALL, BASH]), "Done."]) as upstream:
        agent = clearhead.Agent(OLD, f"{upstream.url}/v1beta", api_key="dummy", wire="gemini", tools=[bash])
        result = agent.run("Find the depot.")
    assert (result.text, upstream.refusals) == ("Done.", []) and result.usage.dollars > 0
    assert upstream.seen[-1].target == f"/v1beta/models/{OLD}:generateContent"
    assert upstream.seen[-1].headers["x-goog-api-key"] == "dummy"
