"""The proxy as an HTTP server."""

import asyncio
import gzip
import importlib
import json
import logging
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from pathlib import Path

import httpx2
import pytest
from support.clients import Agent, sdk
from support.programs import serve
from support.replies import frame, streamed, whole
from support.script import noise
from support.servers import proxy
from support.upstream import PATHS, Raw, Reply, Upstream, call

from clearhead import Context, SettingsError, forget
from clearhead.journal.journal import open_store
from clearhead.proxy.access import Access, Options
from clearhead.proxy.upstream import origin_of
from clearhead.proxy.workers import Workers
from clearhead.relay.effects import LARGE_BYTES

zstd = importlib.import_module("compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd")
CHAT = PATHS["chat"]


@pytest.fixture(scope="module")
def http():
    with httpx2.Client(trust_env=False, timeout=20) as client:
        yield client


def request(wire="chat", **fields):
    return Agent(wire, None).request() | fields


def posts(upstream):
    return [seen for seen in upstream.seen if seen.method == "POST"]


@pytest.mark.parametrize(("stream", "status"), [(False, 429), (True, 529)])
def test_an_upstream_error_is_relayed_as_it_came(http, wire, stream, status):
    headers = {"retry-after": "7", "x-should-retry": "true", "x-ratelimit-remaining-tokens": "0"}
    with Upstream(lambda _: Raw(status, {"error": {"message": "né"}}, headers)) as upstream, proxy(upstream.url) as url:
        direct, relayed = (http.post(at + PATHS[wire], json=request(wire, stream=stream)) for at in (upstream.url, url))
    assert (relayed.status_code, relayed.content, len(upstream.requests)) == (status, direct.content, 2)
    assert {name: relayed.headers[name] for name in headers} == headers


def test_a_server_tool_in_fragments_and_unknown_blocks_and_events_are_relayed_byte_for_byte(http):
    search = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "context_recall", "input": {"query": "größe"}}
    reply = Reply("Done.", [("bash", {"command": "ls"})], extra=[search, {"type": "hologram", "depth": 3}])
    events = streamed("anthropic", whole("anthropic", reply, request("anthropic"), "a", 9), {})
    events[3:3] = [b": still here\n\n", frame({"type": "novelty"}, "novelty"), b"data: not json\r\n\r\n"]
    sent = b"".join(events)
    pieces = [sent[start : start + 7] for start in range(0, len(sent), 7)]
    with Upstream([Raw(200, pieces)]) as upstream, proxy(upstream.url) as url:
        assert http.post(url + PATHS["anthropic"], json=request("anthropic", stream=True)).content == sent


def test_a_stream_is_relayed_as_it_arrives_and_a_hang_up_cancels_the_upstream_call(http, wire):
    with Upstream([Reply("Early words", gate=threading.Event())]) as upstream, proxy(upstream.url) as url:
        with http.stream("POST", url + PATHS[wire], json=request(wire, stream=True)) as response:
            assert any("Early" in line for line in response.iter_lines())
        assert upstream.hung_up.wait(10)


def test_a_hang_up_before_the_first_byte_cancels_the_upstream_call(http):
    with Upstream([Reply("Late.", gate=threading.Event())]) as upstream, proxy(upstream.url) as url:
        with pytest.raises(httpx2.ReadTimeout):
            http.post(url + CHAT, json=request(), timeout=1.5)
        assert upstream.hung_up.wait(10)


def test_a_stream_that_breaks_upstream_breaks_for_the_client(http):
    with Upstream([Reply("Half of it", breaks=True)]) as upstream, proxy(upstream.url) as url:
        body = request(stream=True)
        with pytest.raises(httpx2.RemoteProtocolError):
            http.post(url + CHAT, json=body)


def test_a_silent_upstream_is_a_504_and_an_absent_one_a_502(http):
    with Upstream([Reply("Late.", gate=threading.Event())]) as upstream, proxy(upstream.url, timeout=0.2) as url:
        assert http.post(url + CHAT, json=request()).status_code == 504
    with proxy(upstream.url) as url:
        response = http.post(url + CHAT, json=request())
    assert (response.status_code, response.headers["x-should-retry"]) == (502, "true")
    assert "Cannot connect to host 127.0.0.1" in response.json()["error"]["message"]


def test_other_paths_pass_through_and_no_redirect_or_cookie_is_followed(http):
    with Upstream() as elsewhere:
        pages = {"/moved": Raw(307, {}, {"location": elsewhere.url, "set-cookie": "a=b"}), "/v1/files": {"id": "f"}}
        with Upstream(pages=pages) as upstream, proxy(upstream.url.replace("127.0.0.1", "localhost") + "/v1/") as url:
            assert http.get(url + "/moved").headers["location"] == elsewhere.url
            http.cookies.clear()
            assert http.put(url + "/v1/files?a=%2F&b", content=b"\xff\x00").json() == {"id": "f"}
    assert elsewhere.seen == [] and "cookie" not in upstream.seen[1].headers
    assert (upstream.seen[1].method, upstream.seen[1].target, upstream.seen[1].body) == (
        "PUT",
        "/v1/files?a=%2F&b",
        b"\xff\x00",
    )


@pytest.mark.parametrize(("encoding", "compress"), [("gzip", gzip.compress), ("zstd", zstd.compress)])
def test_a_compressed_body_is_read_and_the_clients_headers_and_query_are_forwarded(http, encoding, compress):
    headers = {"anthropic-beta": "a,b", "anthropic-version": "2023-06-01", "x-api-key": "dummy"}
    body = compress(json.dumps(request("anthropic", novelty=[1])).encode())
    with Upstream(["Done."]) as upstream, proxy(upstream.url) as url:
        http.post(f"{url}/v1/messages?beta=true", content=body, headers=headers | {"content-encoding": encoding})
    (seen,) = posts(upstream)
    assert seen.target == "/v1/messages?beta=true" and headers.items() <= seen.headers.items()
    assert upstream.requests[0]["novelty"] == [1]


@pytest.mark.parametrize(
    ("content", "headers", "status", "reason"),
    [
        (b"{", {}, 400, "not JSON"),
        (b"[]", {}, 400, "JSON object"),
        (b"[" * 5_000, {}, 400, "not JSON"),
        (b'{"model": "m"}', {}, 400, "needs a list under 'messages'"),
        (b'{"messages": [1]}', {}, 400, "messages[0]"),
        (b'{"messages": [{"role": "user"}, {"role": "cat"}]}', {}, 400, "messages[1]"),
        (b'{"messages": [{"role": "user"}], "tools": 3}', {}, 400, "'tools'"),
        (b" " * 10_001, {}, 413, "10,000 bytes"),
        (gzip.compress(b" " * 1_000_000), {"content-encoding": "gzip"}, 413, "10,000 bytes"),
        (b"plain", {"content-encoding": "gzip"}, 400, "decode"),
        (b"{}", {"x-clearhead-conversation": "a" * 300}, 400, "256 characters"),
        (b"{}", {"host": "pages.example"}, 403, "loopback"),
        (b"{}", {"origin": "https://pages.example"}, 403, "loopback"),
        (b"{}", {"upgrade": "websocket"}, 426, "WebSockets"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_request_is_refused_with_its_reason(http, content, headers, status, reason):
    with Upstream() as upstream, proxy(upstream.url, max_body=10_000) as url:
        response = http.post(url + CHAT, content=content, headers=headers)
    assert (response.status_code, response.headers["x-should-retry"], posts(upstream)) == (status, "false", [])
    assert reason in response.json()["error"]["message"]


def test_requests_past_the_limit_are_turned_away_while_health_still_answers(http):
    with Upstream([Reply("Early words", gate=threading.Event())]) as upstream:  # noqa: SIM117
        with proxy(upstream.url, max_requests=1) as url, http.stream("POST", url + CHAT, json=request(stream=True)):
            assert http.post(url + CHAT, json=request()).status_code == 503
            assert http.get(url + "/healthz").json() == {"status": "ok"}
            assert "clearhead_requests_in_flight 1.0\n" in http.get(url + "/metrics").text


def test_slow_work_on_one_request_does_not_hold_up_another(http):
    entered, release = threading.Event(), threading.Event()

    def shaper(output):
        entered.set()
        assert release.wait(20)

    huge = Agent("chat", None).round(noise(1, 2_000)).request()
    with Upstream(lambda _: "Done.") as upstream, proxy(upstream.url, settings={"shapers": [shaper]}) as url:
        threads = ThreadPoolExecutor()
        slow = threads.submit(http.post, url + CHAT, json=huge)
        assert entered.wait(20)
        assert "[DONE]" in http.post(url + CHAT, json=request(stream=True)).text and not slow.done()
        release.set()
        assert slow.result().status_code == 200


def test_large_work_waits_its_turn_while_small_work_goes_on_and_work_that_only_waits_makes_room():
    async def run(is_busy):
        with closing(Workers()) as workers:
            over, begun = threading.Event(), []

            def large(number):
                begun.append(number)
                while not over.wait(0 if is_busy else 1):
                    pass

            sizes = [1_000_000] * 4 + [LARGE_BYTES]
            jobs = [asyncio.create_task(workers.run(partial(large, n), size)) for n, size in enumerate(sizes)]
            try:
                while len(begun) < (2 if is_busy else len(jobs)):
                    await asyncio.sleep(0.01)
                jobs.pop(0).cancel()
                seen = await workers.run(begun.copy, LARGE_BYTES - 1)
            finally:
                over.set()
            await asyncio.gather(*jobs)
            return seen

    assert sorted(asyncio.run(asyncio.wait_for(run(True), 60))) == [0, 1]
    assert asyncio.run(asyncio.wait_for(run(False), 60))[2:] == [4, 2, 3]


def test_no_secret_is_in_a_header_an_error_or_a_line_of_the_log(http, caplog):
    def failing(*_, **__):
        raise KeyError(f"Authorization: Bearer {secret}")

    caplog.set_level(logging.INFO, "clearhead")
    secret, store = "sk-proj-" + "Zq8x" * 3 + "R7mN2pLw5Vt9Bc4Hd6Jf", open_store(None)
    script = [call("context_recall"), Raw(400, f"bad key {secret}"), "Done."]
    with Upstream(script) as upstream, proxy(upstream.url, store) as url:
        answers = [http.post(url + CHAT, json=request(stream=True)), http.get(f"{url}/v1/keys/{secret}")]
        answers.append(http.post(url + CHAT, json={"messages": [{"role": secret}]}))
        store.append = failing
        answers.append(http.post(url + CHAT, json=request(temperature=0)))
    assert "bad key" in answers[0].text and answers[2].status_code == 400 and "x-clearhead-fault" in answers[3].headers
    assert secret[8:] not in caplog.text + "".join(each.text + str(each.headers) for each in answers)


def recalled_by(second_key, access, headers=({}, {})):
    """Whether a second key, in a conversation of the same id, goes on from the rounds that the first had."""
    script = [call("context_recall", query="totals"), "Noted.", "Bye."]
    with Upstream(script) as upstream, proxy(upstream.url, access=access) as url:
        agent = Agent("chat", None)
        for key, own in zip(("key-one", second_key), headers, strict=True):
            with sdk("chat", url, key) as agent.client:
                agent.headers = {"x-clearhead-conversation": "same"} | own
                agent.ask()
            agent.user("Thanks.")
    return any(message["role"] == "tool" for message in upstream.requests[-1]["messages"])


def test_a_conversation_belongs_to_its_key_unless_the_operator_names_the_tenant():
    assert recalled_by("key-one", Access())
    assert not recalled_by("key-two", Access(), [{"x-clearhead-tenant": "a"}] * 2)
    assert recalled_by("key-two", Access(tenant="team"))
    assert recalled_by("key-two", Access(tenant_header="X-Team"), [{"x-team": "a"}] * 2)
    assert not recalled_by("key-one", Access(tenant_header="X-Team"), [{"x-team": "a"}, {"x-team": "b"}])


def test_subagents_of_one_session_have_conversations_of_their_own(http):
    session = {"x-claude-code-session-id": "s"}
    with Upstream(lambda _: "Done.") as upstream, proxy(upstream.url, access=Access(tenant="me")) as url:
        replies = [
            http.post(url + PATHS["anthropic"], json=request("anthropic"), headers=session | more)
            for more in ({}, {"x-claude-code-agent-id": "a"}, {"x-clearhead-conversation": "é".encode()})
        ]
    assert [reply.headers["x-clearhead-conversation"] for reply in replies] == ["me:s", "me:s.a", "me:%C3%A9"]


def test_a_harnesss_subagents_are_forgotten_with_their_session(http):
    store, claude = open_store(None), {"x-claude-code-session-id": "s"}
    sessions = [claude, claude | {"x-claude-code-agent-id": "a"}, {"x-claude-code-session-id": "s.other"}]
    sessions += [
        {"thread-id": "t", "x-codex-parent-thread-id": "s"},
        {"thread-id": "u", "x-codex-parent-thread-id": "t"},
    ]
    with Upstream(lambda _: "Done.") as upstream, proxy(upstream.url, store, access=Access(tenant="me")) as url:
        for headers in sessions:
            http.post(url + CHAT, json=request(), headers=headers)
    assert forget(store, "me:s").conversations == ["me:s", "me:s.a", "me:t", "me:u"]
    assert store.newest("me:s.other")


def test_a_key_is_forwarded_and_is_neither_stored_nor_logged(http, tmp_path, caplog):
    caplog.set_level(logging.DEBUG, "clearhead")
    store = open_store(str(tmp_path / "journal.db"))
    with Upstream([call("context_recall"), "Done."]) as upstream, proxy(upstream.url, store) as url:
        http.post(f"{url}{CHAT}?key=dummy-secret", json=request(), headers={"authorization": "Bearer dummy-secret"})
        metrics = http.get(url + "/metrics").text
    assert {seen.headers["authorization"] for seen in upstream.seen} == {"Bearer dummy-secret"}
    stored = b"".join(file.read_bytes() for file in tmp_path.glob("journal.db*"))
    assert b"order totals" in stored and b"dummy-secret" not in stored
    assert f"POST {CHAT} 200" in caplog.text and "dummy-secret" not in caplog.text + metrics
    assert 'clearhead_requests_total{format="chat",status="200"} 1.0\n' in metrics
    assert "clearhead_hidden_rounds_total 1.0\n" in metrics and 'prepare_seconds_bucket{le="+Inf"} 1.0\n' in metrics
    assert 'prepare_seconds_bucket{le="5"} ' in metrics and "_created" not in metrics


def test_past_loopback_a_token_is_demanded_and_never_forwarded(http):
    with pytest.raises(SettingsError, match="CLEARHEAD_ACCESS_TOKEN"):
        Options("http://127.0.0.1:1", host="0.0.0.0")
    tries = [{}, {"x-clearhead-token": "wrong"}, {"x-clearhead-token": "sesame"}, {"authorization": "Bearer sesame"}]
    with Upstream(lambda _: "Done.") as upstream, proxy(upstream.url, access=Access("sesame")) as url:
        assert [http.post(url + CHAT, json=request(), headers=each).status_code for each in tries] == [
            401,
            401,
            200,
            200,
        ]
        assert [http.get(url + path).status_code for path in ("/metrics", "/v1/models", "/healthz")] == [401, 401, 200]
    assert "sesame" not in repr(upstream.seen)


@pytest.mark.parametrize("upstream", ["api.openai.com", "ftp://127.0.0.1", "http://a:b@127.0.0.1", "http://[", ""])
def test_an_upstream_that_is_no_plain_url_is_refused(upstream):
    with pytest.raises(SettingsError, match="bad --upstream"):
        origin_of(upstream)


@pytest.mark.parametrize("path", PATHS.values())
def test_an_upstream_that_names_an_endpoint_is_refused(path):
    with pytest.raises(SettingsError, match="bad --upstream: leave out /"):
        origin_of(f"http://127.0.0.1:1{path}")


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
def test_the_proxy_refuses_to_be_its_own_upstream(command, host):
    with Upstream() as taken:  # so that a proxy that tried to start would fail, and not serve for ever
        port = taken.url.rpartition(":")[2]
        assert (
            "the proxy's own address" in command("serve", "--upstream", f"http://{host}:{port}/v1", "--port", port).err
        )


def test_the_command_logs_the_base_url_for_each_kind_of_client(capfd):
    with Upstream() as upstream, serve(upstream.url) as server:
        server.send_signal(signal.SIGTERM)
        server.wait(20)
    assert f"{server.url}/v1 for OpenAI's clients, and {server.url} for Anthropic's" in capfd.readouterr().err


def test_observing_forwards_every_byte_and_reports_the_saving(http, caplog):
    caplog.set_level(logging.INFO, "clearhead")
    long = json.dumps(Agent("chat", None).round(noise(1, 1_000)).request() | {"stream": True}, indent=1).encode()
    store = open_store(None)
    with Upstream(lambda _: "Done.") as upstream, proxy(upstream.url, store, observe=True) as url:
        direct, relayed = (http.post(at + CHAT, content=long) for at in (upstream.url, url))
        assert "refused" in http.post(url + CHAT, content=b"{").text
        assert 'clearhead_observed_tokens_total{of="packet"}' in http.get(url + "/metrics").text
    assert [seen.body for seen in posts(upstream)] == [long, long, b"{"] and relayed.content == direct.content
    assert int(relayed.headers["x-clearhead-would-save-tokens"]) > 5_000
    assert float(relayed.headers["x-clearhead-would-save-dollars"]) > 0
    assert "input tokens would have been" in caplog.text
    assert all("-observed:" in step.conversation for step in store.conversations())


def test_retention_forgets_idle_conversations_at_the_start():
    store = open_store(None)
    for name, days in (("old", 3), ("new", 1)):
        Context(id=name, store=store, clock=lambda days=days: time.time() - days * 86_400).prepare(request())
    with Upstream() as upstream, proxy(upstream.url, store, settings={"retain": 2}):
        assert [step.conversation for step in store.conversations()] == ["new"]


def test_the_command_serves_and_finishes_its_streams_on_sigterm(http):
    gate = threading.Event()
    with (
        Upstream([Reply("Early words, then the rest.", gate=gate)]) as upstream,
        serve(upstream.url, "--store", "a.db") as server,
    ):
        with http.stream("POST", server.url + CHAT, json=request(stream=True)) as response:
            server.send_signal(signal.SIGTERM)
            assert 503 in (http.get(server.url + "/healthz").status_code for _ in range(5_000))
            assert http.post(server.url + CHAT, json=request()).status_code == 503
            gate.set()
            assert response.read().endswith(b"data: [DONE]\n\n")
        assert server.wait(20) == 0
    assert Path("a.db").exists()


def test_own_tools_can_be_turned_off_in_the_settings_file(http):
    Path("clearhead.toml").write_text("own_tools = false")
    with Upstream(["Done."]) as upstream, proxy(upstream.url) as url:
        http.post(url + CHAT, content=(sent := json.dumps(request(), indent=1).encode()))
    assert posts(upstream)[0].body == sent


def test_a_lone_surrogate_in_a_result_is_mended_on_its_way(http):
    with Upstream(["Done."]) as upstream, proxy(upstream.url) as url:
        response = http.post(url + CHAT, content=json.dumps(Agent("chat", None).round("cut \ud83d").request()))
    assert response.status_code == 200 and upstream.requests[0]["messages"][-1]["content"] == "cut \ufffd"
