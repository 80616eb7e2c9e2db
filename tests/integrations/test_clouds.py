"""Bedrock and Vertex under their real SDKs, with an upstream that checks every signature."""

import asyncio
import contextlib
import datetime
import io
import json
import logging
import os
import threading

import anthropic
import boto3
import botocore.credentials
import botocore.exceptions
import botocore.session
import openai
import pytest
from openai.providers import bedrock, vertex
from support import converse
from support.clients import Agent, endpoint, final_of, strict
from support.clouds import (
    CLAUDE,
    FRAMES,
    REGION,
    SECRETS,
    BotoAgent,
    Cloud,
    aws_error,
    behind_tls,
    boto,
    event,
    exception,
)
from support.programs import eventually
from support.script import extends, history_of, noise, results_of, text_of
from support.servers import proxy
from support.upstream import Raw, Reply, call

from clearhead import BudgetError, SettingsError, wrap
from clearhead.journal.journal import open_store
from clearhead.prompts.briefs import ASKING

KEYS = {"aws_access_key": "AKIADUMMY", "aws_secret_key": SECRETS["AKIADUMMY"], "aws_region": REGION}
OPENAI_KEYS = {"access_key_id": "AKIADUMMY", "secret_access_key": SECRETS["AKIADUMMY"], "region": REGION}
BEARER = {"api_key": "dummy", "aws_region": REGION}
GOOGLE = {"project_id": "p", "region": "us-east5", "access_token": "dummy"}
# The format, the class, its options given the server's URL, and the key that signs.
SDKS = {
    "bedrock": ("anthropic", "AnthropicBedrock", lambda url: KEYS | {"base_url": url}, "AKIADUMMY"),
    "bedrock-key": ("anthropic", "AnthropicBedrock", lambda url: BEARER | {"base_url": url}, None),
    "mantle": ("anthropic", "AnthropicBedrockMantle", lambda url: KEYS | {"base_url": f"{url}/anthropic"}, "AKIADUMMY"),
    "aws": ("anthropic", "AnthropicAWS", lambda url: KEYS | {"base_url": url, "workspace_id": "w"}, "AKIADUMMY"),
    "vertex": ("anthropic", "AnthropicVertex", lambda url: GOOGLE | {"base_url": f"{url}/v1"}, None),
    "google": ("anthropic", "AnthropicGoogleCloud", lambda url: {"base_url": url, "token_provider": lambda: "t"}, None),
    "foundry": ("anthropic", "AnthropicFoundry", lambda url: {"base_url": f"{url}/anthropic", "api_key": "k"}, None),
    "openai": (
        "responses",
        "OpenAI",
        lambda url: {"provider": bedrock(base_url=f"{url}/openai/v1", **OPENAI_KEYS)},
        "AKIADUMMY",
    ),
    "openai-class": (
        "chat",
        "BedrockOpenAI",
        lambda url: {"base_url": f"{url}/openai/v1"} | {f"aws_{key}": each for key, each in OPENAI_KEYS.items()},
        "AKIADUMMY",
    ),
    "openai-vertex": (
        "chat",
        "OpenAI",
        lambda url: {"provider": vertex(base_url=f"{url}/v1", token_provider=lambda: "t")},
        None,
    ),
}
BOTO = ("converse", "invoke")
RECALL = Reply("Let me look. ", [("context_recall", {"query": "totals"})], thinking=True)
BOTH = Reply(calls=[("context_recall", {"ref": "e1"}), ("bash", {"command": "ls"})], thinking=True)
streamed_or_not = pytest.mark.parametrize("stream", [False, True])


@pytest.fixture(autouse=True)
def no_cloud_settings(monkeypatch):
    for name in list(os.environ):
        if name.startswith(("ANTHROPIC_", "OPENAI_", "GOOGLE_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")


def sdk(name, url, asynchronous=False, **more):
    wire, kind, options, _ = SDKS[name]
    package = anthropic if wire == "anthropic" else openai
    return getattr(package, "Async" * asynchronous + kind)(max_retries=0, **options(url) | more)


@contextlib.contextmanager
def agent_on(name, url, stream=False, wrapped=True, **settings):
    with boto(url) if name in BOTO else sdk(name, url) as client:
        client = wrap(client, **settings) if wrapped else client
        if name in BOTO:
            yield BotoAgent("converse" if name == "converse" else "anthropic", client, stream)
        else:
            yield Agent(SDKS[name][0], client, stream)


def assert_rounds_were_hidden_and_put_back(agent, cloud, signer):
    assert (agent.text, cloud.refusals, set(cloud.signers)) == ("Done.", [], {signer})
    assert "context_recall" not in json.dumps(agent.history) and "Let me look." in json.dumps(agent.history)
    assert all(map(extends, cloud.requests[1:], cloud.requests)) and len(results_of(cloud.requests[-1])) == 3


@streamed_or_not
@pytest.mark.parametrize("name", [*SDKS, *BOTO])
def test_every_round_is_rewritten_and_signed(name, stream):
    with Cloud([RECALL, BOTH, "Done."]) as cloud, agent_on(name, cloud.url, stream) as agent:
        agent.ask()
        assert [each[1:] for each in agent.open_calls] == [("bash", {"command": "ls"})]
        agent.answer("ok").ask()
    assert_rounds_were_hidden_and_put_back(agent, cloud, "AKIADUMMY" if name in BOTO else SDKS[name][-1])


@pytest.mark.parametrize(("name", "stream"), [("bedrock", False), *((name, True) for name in SDKS)])
def test_an_async_client_does_the_same(name, stream):
    async def run(url):
        async with wrap(sdk(name, url, asynchronous=True)) as client:
            api = endpoint(agent.wire, client)
            for _ in range(2):
                if stream:
                    async with api.stream(**agent.request()) as events:
                        agent.take(await final_of(agent.wire, events))
                else:
                    agent.take(await api.create(**agent.request()))
                agent.answer("ok") if agent.open_calls else None

    agent = Agent(SDKS[name][0], None)
    agent.extra["tools"] = strict(agent.request()["tools"])
    with Cloud([RECALL, BOTH, "Done."]) as cloud:
        asyncio.run(run(cloud.url))
    assert_rounds_were_hidden_and_put_back(agent, cloud, SDKS[name][-1])


def test_the_upstream_refuses_a_body_that_was_changed_after_it_was_signed():
    def tamper(request, **_):
        request.body = request.body.replace(b"totals", b"prices")

    with Cloud(["Done."]) as cloud, agent_on("converse", cloud.url, wrapped=False) as agent:
        agent.client.meta.events.register("before-send", tamper)
        with pytest.raises(botocore.exceptions.ClientError, match="signature does not match"):
            agent.ask()


@pytest.mark.parametrize(
    ("name", "stream", "model"),
    [
        ("converse", True, CLAUDE),
        ("converse", False, "meta.llama4-scout-17b-instruct-v1:0"),
        ("invoke", False, CLAUDE),
        ("bedrock", True, CLAUDE),
        ("openai", False, "openai.gpt-5.5"),
    ],
)
def test_a_brief_is_signed_too_and_reaches_the_checkpoint(name, stream, model):
    def reply(request):
        if ASKING in text_of({"messages": history_of(request)[-1:]}):
            return "## Found\n- The replica lags."
        return Reply(calls=[("bash", {"command": f"make {len(cloud.requests)}"})], thinking=True)

    settings = {"budget": 6_000, "summariser": "same", "store": (store := open_store(None))}
    with Cloud(reply) as cloud, agent_on(name, cloud.url, stream, **settings) as agent:
        agent.model = model
        while not any("[Checkpoint" in text_of(each) for each in cloud.requests[-1:]):
            agent.ask()
            agent.answer(noise(len(agent.history), 14))
            if store.lineage(step := store.newest(), step.number - 1)[0][1][-1].asks:
                eventually(lambda: store.asides(step.conversation, [f"brief of {step.key}"]))
    assert "The replica lags." in text_of(cloud.requests[-1]) and ASKING not in text_of(agent.request())
    assert (cloud.refusals, set(cloud.signers)) == ([], {"AKIADUMMY"})


@pytest.mark.parametrize(("name", "stream"), [("converse", False), ("invoke", True), ("bedrock", False)])
def test_a_smaller_packet_is_signed_after_an_overflow(name, stream):
    with Cloud(["Done."], window=3_000) as cloud, agent_on(name, cloud.url, stream) as agent:
        for number in range(12):
            agent.round(noise(number, 25))
        agent.ask()
    assert (agent.text, cloud.overflows, cloud.refusals) == ("Done.", 1, [])


def test_a_copy_of_a_wrapped_client_signs_with_its_own_credentials_for_a_tenant_of_its_own():
    store = open_store(None)
    with Cloud([RECALL, "Done."] * 3) as cloud, sdk("bedrock", cloud.url) as client:
        first = wrap(wrap(client), store=store, id="job")
        other = first.with_options(aws_access_key="AKIAOTHER", aws_secret_key=SECRETS["AKIAOTHER"])
        for each in (first, other.with_options(timeout=5), first.with_middleware(lambda asked, send: send(asked))):
            Agent("anthropic", each, stream=True).ask()
    assert cloud.signers == ["AKIADUMMY"] * 2 + ["AKIAOTHER"] * 2 + ["AKIADUMMY"] * 2
    assert len(store.conversations()) == 2


def test_a_conversation_outlasts_the_renewal_of_aws_credentials():
    def renewed():
        soon = datetime.datetime.now(datetime.UTC) + datetime.timedelta(seconds=30)  # so each request renews them
        return {"access_key": key, "secret_key": SECRETS[key], "token": key, "expiry_time": soon.isoformat()}

    key, core = "ASIAFIRST", botocore.session.get_session()
    core._credentials = botocore.credentials.RefreshableCredentials.create_from_metadata(renewed(), renewed, "test")
    with (
        Cloud([RECALL, BOTH, "Done."]) as cloud,
        boto(cloud.url, session=boto3.Session(botocore_session=core)) as client,
    ):
        agent = BotoAgent("converse", wrap(client))
        agent.ask()
        key = "ASIASECOND"
        agent.answer("ok").ask()
    assert cloud.signers == ["ASIAFIRST", "ASIAFIRST", "ASIASECOND"] and len(results_of(cloud.requests[-1])) == 3


def test_a_conversation_outlasts_a_google_token_but_stays_in_its_project():
    store = open_store(None)
    with Cloud([RECALL, BOTH, "Done.", "Hello."]) as cloud, agent_on("vertex", cloud.url, store=store) as agent:
        agent.ask()
        agent.client = agent.client.with_options(access_token="renewed")
        agent.answer("ok").ask()
        assert len(results_of(cloud.requests[-1])) == 3 and len(store.conversations()) == 1
        Agent("anthropic", agent.client.with_options(project_id="another")).ask()
    assert len(store.conversations()) == 2


def test_our_own_headers_name_the_conversation_and_break_no_signature():
    def name_it(params, **_):
        params["headers"]["x-clearhead-conversation"] = "boto"

    store, pages = open_store(None), {"/v1/messages/count_tokens": {"input_tokens": 5}}
    with Cloud(lambda _: "Done.", pages=pages) as cloud:
        with sdk("aws", cloud.url, default_headers={"x-clearhead-conversation": "sdk"}) as client:
            Agent("anthropic", wrapped := wrap(client, store=store, tenant="shop")).ask()
            assert wrapped.messages.count_tokens(model="m", messages=[]).input_tokens == 5
        with agent_on("converse", cloud.url, store=store, tenant="shop") as agent:
            agent.client.meta.events.register("before-call", name_it)
            agent.client.meta.events.register("before-send", lambda request, **_: request.headers.update({"x-a": "b"}))
            agent.ask()
    assert {step.conversation for step in store.conversations()} == {"shop:sdk", "shop:boto"}
    assert not [name for seen in cloud.seen for name in seen.headers if "clearhead" in name]
    assert cloud.refusals == [] and cloud.seen[-1].headers["x-a"] == "b"


def test_a_wrapped_boto_client_is_botos_and_the_original_is_left_alone():
    arn = "arn:aws:bedrock:us-east-1:123456789012:application-inference-profile/a1b2c3"
    with Cloud(lambda _: "Done.") as cloud, boto(cloud.url) as client:
        wrapped = wrap(wrap(client, budget=9_000), budget=8_000)
        for each in (wrapped, client):
            agents = [BotoAgent(wire, each) for wire in ("converse", "anthropic")]
            for agent in agents:
                agent.model = arn
                assert agent.ask()["ResponseMetadata"]["RequestId"]
            assert ("x-clearhead-step" in agents[0].reply["ResponseMetadata"]["HTTPHeaders"]) == (each is wrapped)
    assert type(wrapped) is type(client) and cloud.requests[0]["modelId"] == arn
    assert [json.dumps(each).count('"context_recall"') for each in cloud.requests] == [1, 1, 0, 0]


@pytest.mark.parametrize("given", [str, str.encode, lambda text: io.BytesIO(text.encode())])
def test_a_body_of_any_type_is_taken_and_another_models_passes_through(given):
    titan, theirs = "amazon.titan-embed-text-v2:0", '{"inputText":  "the \\"messages\\""}'
    body = BotoAgent("anthropic", None).request() | {"anthropic_version": "bedrock-2023-05-31"}
    with Cloud(["Done."], pages={f"/model/{titan}/invoke": {"embedding": [1]}}) as cloud, boto(cloud.url) as client:
        wrapped = wrap(client)
        assert json.load(wrapped.invoke_model(modelId=titan, body=given(theirs))["body"]) == {"embedding": [1]}
        reply = wrapped.invoke_model(modelId=body.pop("model"), body=given(json.dumps(body)))
        assert json.loads(b"".join(reply["body"].iter_chunks(7)))["content"][0]["text"] == "Done."
    assert cloud.seen[0].body == theirs.encode() and b"context_recall" in cloud.seen[1].body


def test_errors_and_retries_are_botos_own_and_ours_are_not_retried():
    busy = aws_error(429, "ThrottlingException", "Slow down.")
    with Cloud([busy, "Done.", aws_error(403, "AccessDeniedException", "No.")]) as cloud:
        with boto(cloud.url, attempts=2) as client:
            agent = BotoAgent("converse", wrap(client, budget=2_000))
            assert agent.ask()["ResponseMetadata"]["RetryAttempts"] == 1
            with pytest.raises(client.exceptions.AccessDeniedException, match="No"):
                agent.user("More.").ask()
            with pytest.raises(BudgetError, match="system prompt"):
                BotoAgent("converse", agent.client, system=noise(1, 400)).ask()
        assert len(cloud.seen) == 3
    with agent_on("converse", cloud.url) as agent, pytest.raises(botocore.exceptions.EndpointConnectionError):
        agent.ask()


@pytest.mark.parametrize("name", ["converse", "bedrock"])
@pytest.mark.parametrize(
    ("failure", "said"),
    [
        (
            Raw(200, [exception("validationException", "It is wrong.")], FRAMES),
            "(?=.*validationException).*It is wrong",
        ),
        (aws_error(403, "AccessDeniedException", "No."), "403.*No"),
        (Raw(200, [event("chunk", {})[:-1] + b"?"], FRAMES), "damaged"),
    ],
)
def test_a_later_round_that_fails_ends_the_stream_with_an_exception(name, failure, said):
    with (
        Cloud([RECALL, failure, failure, failure]) as cloud,
        agent_on(name, cloud.url, stream=True) as agent,
        pytest.raises((botocore.exceptions.EventStreamError, anthropic.APIError), match=said),
    ):
        agent.ask()


@pytest.mark.parametrize("name", BOTO)
def test_a_later_round_that_is_throttled_within_its_stream_is_sent_again(name):
    throttled = Raw(200, [exception("throttlingException", "Slow down.")], FRAMES)
    with Cloud([RECALL, throttled, "Done."]) as cloud, agent_on(name, cloud.url, stream=True) as agent:
        agent.ask()
    assert agent.text == "Let me look. Done."


def test_an_overflow_that_gives_no_figures_gets_a_smaller_packet():
    too_long = aws_error(400, "ValidationException", "Input is too long for requested model.")
    with Cloud([too_long, "Done."]) as cloud, agent_on("converse", cloud.url) as agent:
        for number in range(12):
            agent.round(noise(number, 25))
        agent.ask()
    assert agent.text == "Done." and len(cloud.seen[1].body) < len(cloud.seen[0].body)


def test_a_stream_comes_as_it_is_written_and_closing_it_cancels_the_call():
    with Cloud([Reply("A long story", gate=threading.Event())]) as cloud, agent_on("converse", cloud.url) as agent:
        stream = agent.client.converse_stream(**agent.request())["stream"]
        assert next(each for each in stream if "contentBlockDelta" in each)
        stream.close()
        assert cloud.hung_up.wait(10)


@streamed_or_not
def test_a_hidden_round_of_converse_keeps_every_kind_of_block(stream):
    blocks = [
        {"reasoningContent": {"redactedContent": "c2VhbGVk"}},
        {"reasoningContent": {"reasoningText": {"text": "Not signed."}}},
        {"toolUse": {"toolUseId": "s1", "name": "nova_grounding", "type": "server_tool_use", "input": {"q": "a"}}},
        {"toolResult": {"toolUseId": "s1", "status": "success", "content": [{"text": "Found."}]}},
        {"citationsContent": {"content": [{"text": "It says so."}], "citations": [{"title": "Policy"}]}},
    ]
    with Cloud([Reply(calls=RECALL.calls, extra=blocks), "Done."]) as cloud, agent_on("converse", cloud.url) as agent:
        if stream:
            events = list(agent.client.converse_stream(**agent.request())["stream"])
            stops = [each["contentBlockStop"]["contentBlockIndex"] for each in events if "contentBlockStop" in each]
            assert stops == list(range(6)) and [next(iter(each)) for each in events[-2:]] == ["messageStop", "metadata"]
        else:
            assert len(agent.ask()["output"]["message"]["content"]) == 6
    assert cloud.requests[1]["messages"][1]["content"][:-1] == blocks


@streamed_or_not
def test_a_tool_that_is_held_back_is_called_by_its_own_name_in_converse(stream):
    schema = {"json": {"type": "object", "properties": {"n": {"type": "integer"}}}}
    tools = [{"toolSpec": {"name": f"t{n}", "description": noise(n, 4), "inputSchema": schema}} for n in range(100)]
    script = [call("context_call", name="t77", arguments={"n": 1}), "Done."]
    with Cloud(script) as cloud, agent_on("converse", cloud.url, stream, budget=4_000) as agent:
        agent.extra["toolConfig"] = {"tools": [*tools, {"cachePoint": {"type": "default"}}]}
        agent.ask()
        assert [each[1:] for each in agent.open_calls] == [("t77", {"n": 1})]
        agent.answer("ok").ask()
    assert len(converse.tools_of(cloud.requests[0])) < 50 and extends(*cloud.requests[::-1])
    assert json.dumps(cloud.requests[0]["toolConfig"]).count("cachePoint") == 1 and cloud.refusals == []


def test_a_boto_client_of_another_service_is_refused():
    with boto("http://127.0.0.1:1", "bedrock") as client, pytest.raises(SettingsError, match=r"not of bedrock$"):
        wrap(client)


@pytest.fixture
def secured(monkeypatch, tmp_path):
    """Gives an HTTPS URL for a server, since boto3 sends a bearer token to no other."""
    monkeypatch.setenv("AWS_BEARER_TOKEN_BEDROCK", "dummy")
    monkeypatch.setenv("AWS_CA_BUNDLE", str(tmp_path / "tls.pem"))
    return lambda url: behind_tls(url, tmp_path / "tls.pem")


def test_a_boto_client_with_a_bearer_token_is_wrapped_too(secured):
    with Cloud([RECALL, BOTH, "Done."]) as cloud, secured(cloud.url) as url, agent_on("converse", url) as agent:
        agent.ask()
        agent.answer("ok").ask()
    assert_rounds_were_hidden_and_put_back(agent, cloud, None)


@streamed_or_not
@pytest.mark.parametrize("name", ["bedrock-key", "vertex", *BOTO])
def test_the_proxy_manages_a_client_with_a_bearer_token(name, stream, secured):
    with (
        Cloud([RECALL, BOTH, "Done."]) as cloud,
        proxy(cloud.url) as plain,
        secured(plain) if name in BOTO else contextlib.nullcontext(plain) as url,
        agent_on(name, url, stream, wrapped=False) as agent,
    ):
        agent.ask()
        agent.answer("ok").ask()
    assert_rounds_were_hidden_and_put_back(agent, cloud, None)


def test_the_proxys_own_error_is_one_that_boto_knows(secured):
    with (
        Cloud() as cloud,
        proxy(cloud.url, settings={"budget": 500}) as plain,
        secured(plain) as url,
        boto(url) as client,
    ):
        agent = BotoAgent("converse", client, system=noise(1, 200))
        with pytest.raises(client.exceptions.ValidationException, match="system prompt"):
            agent.ask()


def test_the_proxy_passes_signed_requests_through_intact_and_says_so_once(caplog):
    store = open_store(None)
    with Cloud(lambda _: "Done.") as cloud, proxy(cloud.url, store) as url, caplog.at_level(logging.WARNING):
        for name in ("bedrock", "aws", "openai", *BOTO):
            for stream in (False, True):
                with agent_on(name, url, stream, wrapped=False) as agent:
                    agent.headers = {"x-clearhead-conversation": "a"}
                    agent.ask()
                    assert agent.text == "Done."
    assert cloud.signers == ["AKIADUMMY"] * 10 and cloud.refusals == [] and not store.conversations()
    assert "context_recall" not in json.dumps(cloud.requests)
    assert ["signed with AWS credentials" in record.message for record in caplog.records] == [True]
