"""Credentials in a request's body reach the provider alone. Secrets in its text are masked in what we pass on."""

import base64
import gzip
import json
import os
import re
import stat
from contextlib import closing
from pathlib import Path

import pytest
from support.clients import Agent, endpoint, through
from support.script import SCHEMA, Script, extends, noise, results_of
from support.upstream import Reply, Upstream, call

from clearhead import Context, StoreError
from clearhead.inspector.recording import Recording
from clearhead.journal.events import Fork, Toolset
from clearhead.journal.journal import open_store
from clearhead.text.masking import MARKER
from clearhead.wire.credentials import without_credentials
from clearhead.wire.formats import FORMATS

# No pattern knows this one, so only its place can tell that it is a credential.
OPAQUE = "opensesame"
KEY = "sk-" + "ant-" + "api03-" + "Zq8Lm2Vx7Rt4" * 4


def server(token):
    url = f"https://crm.test/s/{token}-7f3a-4c21-9b0e/mcp?api_key={token}&key={token}"
    return {"type": "mcp", "server_label": "crm", "server_url": url, "authorization": token, "headers": {"X-A": token}}


def with_credentials(request, wire, token):
    """With one in each place that the format has."""
    if wire == "anthropic":
        servers = [{"type": "url", "name": "crm", "url": server(token)["server_url"], "authorization_token": token}]
        return request | {"extra_body": {"mcp_servers": servers, "fallback_credit_token": {"token": token}}}
    if wire == "gemini":
        transport = {"url": server(token)["server_url"], "headers": {"X-A": token}}
        search = {"externalApi": {"apiAuth": {"apiKeyConfig": {"apiKeyString": token}}}}
        search["externalApi"]["authConfig"] = {"apiKeyConfig": {"apiKeyString": token}}
        tools = [
            *request["tools"],
            {"mcpServers": [{"name": "crm", "streamableHttpTransport": transport}]},
            {"retrieval": search},
        ]
        return request | {
            "extra_body": {"tools": tools, "toolConfig": {"includeServerSideToolInvocations": True}},
            "tools": [],
        }
    if wire == "chat":
        source = {"type": "azure_search", "parameters": {"authentication": {"type": "api_key", "key": token}}}
        return request | {"extra_body": {"api_key": token, "data_sources": [source]}}
    policy = {"type": "allowlist", "domain_secrets": [{"domain": "crm.test", "name": "CRM", "value": token}]}
    shell = {"type": "shell", "environment": {"type": "container_auto", "network_policy": policy}}
    added = {"type": "additional_tools", "role": "developer", "tools": [server(token)]}
    update = {"type": "configuration_update", "tools": {"add": [server(token)]}}
    items = [added, request["input"][0], dict(added), update, *request["input"][1:]]
    return request | {"input": items, "tools": [*request["tools"], server(token), shell]}


def tokens_in(value):
    return re.findall(rf"{OPAQUE}\w*", value if isinstance(value, str) else json.dumps(value))


def unpacked(page):
    html = Path(page).read_text()
    blocks = re.findall(r'class="packed">([^<]*)<', html)
    return html + "".join(gzip.decompress(base64.b64decode(block)).decode() for block in blocks)


def printed(command, name):
    """All that the commands and the inspector give of a stored conversation."""
    runs = [("show", name), ("show", name, "--json"), ("show", name, "--ref", "e2"), ("ui", name, "--html", "a.html")]
    runs += [("show", name, "--step", 1, "--json"), ("why", "authorization", name), ("why", "server_label", name)]
    outcomes = [command(*each, "--store", "j.db") for each in runs]
    assert not any(each.code for each in outcomes), outcomes
    with closing(open_store("j.db")) as store:
        live = json.dumps(Recording(store, name).refresh().data())
    return "".join(each.out for each in outcomes) + live + unpacked("a.html")


def on_disk():
    return b"".join(path.read_bytes() for path in Path().glob("j.db*")).decode("latin-1")


@pytest.mark.parametrize("way", ["wrap", "proxy"])
@pytest.mark.also_in("gemini", way=["proxy"])
def test_each_request_goes_with_its_own_token_and_nothing_keeps_one(command, way, wire, caplog):
    class Rotating(Agent):
        def request(self):
            return with_credentials(super().request(), wire, f"{OPAQUE}{len(self.history)}")

    def model(request):
        return call("context_recall", ref="e1") if len(upstream.requests) == 9 else call("bash", command="make")

    with closing(open_store("j.db")) as store, Upstream(model) as upstream:
        with through(way, wire, upstream, store, budget=3500) as client:
            agent = Rotating(wire, client)
            for number in range(14):
                sent, wanted = len(upstream.requests), tokens_in(agent.request())
                agent.ask()
                agent.answer(noise(number, 20))
                first, *hidden = map(tokens_in, upstream.requests[sent:])
                lasting = wanted[:-1] if wire == "anthropic" else wanted  # a credit token holds for one history only
                assert first == wanted and all(each == lasting for each in hidden)
        [last] = store.conversations()
        events = [event for _, each in store.lineage(last) for event in each]
        assert last.number == len(store.steps(last.conversation)) == len(upstream.requests) == 15
        assert any(getattr(event, "checkpoint", 0) for event in events)
        assert not any(isinstance(event, Fork) for event in events)
        assert "crm" in on_disk() or "azure_search" in on_disk()
        assert not tokens_in(on_disk())
    assert not tokens_in(printed(command, last.conversation) + caplog.text)


@pytest.mark.also_in("gemini")
def test_a_hidden_round_outlasts_a_rotated_token_where_no_reply_has_an_id(wire):
    script = Script(wire)
    with (
        Upstream([call("context_recall", ref="e1"), "Hello.", "Bye."]) as upstream,
        through("wrap", wire, upstream) as client,
    ):
        endpoint(wire, client).create(**with_credentials(script.request(), wire, f"{OPAQUE}1"))
        endpoint(wire, client).create(
            **with_credentials(script.say("Hello.").user("Go on.").request(), wire, f"{OPAQUE}2")
        )
    assert len(results_of(upstream.requests[-1])) == 1 and set(tokens_in(upstream.requests[-1])) == {f"{OPAQUE}2"}


def test_what_a_providers_tool_found_with_one_token_is_not_given_to_the_holder_of_another():
    found = {"type": "mcp_call", "id": "mcp_a8Kq2Lm9Xw", "server_label": "crm", "name": "who", "arguments": "{}"}
    replies = [
        Reply(calls=[("context_recall", {"ref": "e1"})], extra=[found | {"output": "Ann Lee"}]),
        "Hello.",
        "Bye.",
    ]
    script = Script("responses")
    with Upstream(replies) as upstream, through("wrap", "responses", upstream) as client:
        client.responses.create(**with_credentials(script.request(), "responses", f"{OPAQUE}1"))
        client.responses.create(
            **with_credentials(script.say("Hello.").user("Go on.").request(), "responses", f"{OPAQUE}2")
        )
    assert ["Ann Lee" in json.dumps(request) for request in upstream.requests] == [False, True, False]


def test_a_credential_in_a_reply_goes_back_to_the_provider_and_is_not_stored():
    loaded = {"type": "tool_search_output", "id": "tso_a8Kq2Lm9Xw", "execution": "server", "tools": [server(OPAQUE)]}
    replies = [Reply(calls=[("context_recall", {"ref": "e1"})]), Reply("Hello.", extra=[loaded]), "Bye."]
    added = {"type": "additional_tools", "id": "at_b7Jp3Kn8Yv", "role": "developer", "tools": [server(OPAQUE)]}
    replies[1].extra.append(added)
    with Upstream(replies) as upstream, through("wrap", "responses", upstream, "j.db") as client:
        agent = Agent("responses", client)
        agent.ask()
        agent.user("Go on.").ask()
        assert "crm" in on_disk() and not tokens_in(on_disk())
    assert results_of(upstream.requests[-1]) and tokens_in(upstream.requests[-1]) == tokens_in([loaded, added])


def test_a_store_that_others_could_read_becomes_its_owners_only():
    files = [Path(f"j.db{ending}") for ending in ("", "-wal", "-shm")]
    Path("link.db").symlink_to("j.db")
    with closing(open_store("j.db")):
        for file in files:
            file.chmod(0o664)
        open_store("link.db").close()
        assert {stat.S_IMODE(file.stat().st_mode) for file in files} == {0o600}
    Path("notes.txt").write_text("Not a store. " * 20)
    Path("notes.txt").chmod(0o644)
    with pytest.raises(StoreError):
        open_store("notes.txt")
    assert stat.S_IMODE(Path("notes.txt").stat().st_mode) == 0o644


def test_a_rotated_token_changes_nothing_else_in_any_packet(wire):
    """Also where tools are held back: a change to them would choose again, and drop the thinking."""
    script, stores = Script(wire), [open_store(None), open_store(None)]
    steady, rotating = (Context(id="a", store=store, budget=6000, own_tools=True) for store in stores)
    extra = [FORMATS[wire].tool(f"t{n}", noise(n, 4), SCHEMA) for n in range(100)]
    for number in range(5):
        request = script.request()
        request["tools"] += extra
        same = steady.prepare(with_credentials(request, wire, OPAQUE))
        for attempt in "ab":
            packet = rotating.prepare(with_credentials(request, wire, token := f"{OPAQUE}{number}{attempt}"))
            assert json.dumps(packet.request) == json.dumps(same.request).replace(OPAQUE, token)
            assert packet.held_back and (packet.step, packet.compaction) == (number + 1, "")
        script.round(f"result {number}", signature=f"signed{number}")
    assert "signed3" in json.dumps(packet.request)
    events = [event for _, each in stores[1].lineage(stores[1].newest()) for event in each]
    assert sum(isinstance(event, Toolset) for event in events) == 1
    assert not tokens_in(rotating.answer("context_recall", {"ref": "e2"}))


def test_what_a_model_reads_is_no_credential():
    schema = {"type": "object", "properties": {"password": {"type": "string", "description": "The user's."}}}
    request = Script("anthropic").round("ok", arguments={"token": "abc"}).request()
    request["tools"] += [{"name": "token", "description": "api_key=abcd1234", "input_schema": schema}]
    assert without_credentials(request | {"prompt_cache_key": "a"}) == request | {"prompt_cache_key": "a"}


def test_a_store_that_holds_credentials_shows_none(command, wire, monkeypatch):
    script = Script(wire)
    with monkeypatch.context() as as_in_version_0_1, Context(id="a", store="j.db", budget=3500) as context:
        as_in_version_0_1.setattr("clearhead.wire.credentials._CREDENTIAL", re.compile("(?!)"))
        as_in_version_0_1.setattr("clearhead.wire.credentials._ADDRESS", re.compile("(?!)"))
        as_in_version_0_1.setattr("clearhead.wire.credentials.address_without_credentials", str)
        for number in range(14):
            packet = context.prepare(with_credentials(script.round(noise(number, 20)).request(), wire, OPAQUE))
    assert packet.checkpoint and tokens_in(on_disk())
    assert not tokens_in(printed(command, "a"))
    with Context(id="a", store="j.db", budget=3500) as context:
        request = with_credentials(script.round("more").request(), wire, f"{OPAQUE}new")
        assert tokens_in(context.prepare(request).request) == tokens_in(request)


@pytest.mark.parametrize("way", ["wrap", "proxy"])
def test_a_loop_is_reported_without_its_secret(way, wire, caplog):
    curl, store = 'curl -H "Authorization: Bearer hunter2hunter2" https://shop.test/orders', open_store(None)
    with Upstream(lambda _: call("bash", command=curl)) as upstream, through(way, wire, upstream, store) as client:
        agent = Agent(wire, client)
        for _ in range(11):
            agent.ask()
            agent.answer("403 Forbidden")
    sent = store.lineage(store.newest())[-1][1][-1]
    for report in (caplog.text, sent.warnings[-1], sent.handoff):
        assert f"Authorization: Bearer {MARKER}" in report and "hunter2" not in report
    assert json.dumps(upstream.requests[-1]).count("hunter2hunter2") == 10


def test_a_warning_and_a_handoff_are_masked_whatever_they_quote():
    def broken(query):
        raise ConnectionError("no route to postgresql://app:hunter2@db.test/shop")

    context = Context(id="a", store=(store := open_store(None)), sources={"db": broken}, limits={"steps": 1})
    script = Script("chat", f"Why are the order totals wrong? Use {KEY}.")
    first, second = context.prepare(script.request()), context.prepare(script.round("ok").request())
    assert f"app:{MARKER}@db.test" in first.warnings[0] and f"Use {MARKER}" in second.handoff
    stored = repr([events[-1] for _, events in store.lineage(store.newest())])
    assert "hunter2" not in stored and KEY not in stored
    assert extends(second.request, first.request) and KEY in json.dumps(second.request)


def test_an_exported_page_has_no_secret_and_the_originals_stay_exact(command, wire):
    lines = [
        base64.b64encode(f"line {n} of a key that was made up for this one test".encode()).decode() for n in (1, 2)
    ]
    result = "\n".join([f"KEY={KEY}", "-----BEGIN PRIVATE" + " KEY-----", *lines, noise(0, 300), 'password="a'])
    script = Script(wire, "Log in with password=hunter22 and see.", system=f"Your key is {KEY}.")
    script.round(result, arguments={"user": "ann", "password": "blue heron"}, text="I will try hunter22.")
    with Context(id="a", store="j.db", budget=3000) as context:
        context.beliefs.add("fact", f"The key is {KEY}")
        packet = context.prepare(script.round(f"It starts with {lines[0]}").request())
        ref = packet.left_out[0].ref
        assert KEY in json.dumps(packet.request) and lines[1] in context.answer("context_recall", {"ref": ref})
    assert command("show", "a", "--ref", ref, "--store", "j.db").out == f"{result}\n"
    assert command("ui", "a", "--store", "j.db", "--html", "a.html").code == 0
    page = unpacked("a.html")
    assert not [secret for secret in (KEY[:20], *lines, "hunter22", "blue heron") if secret in page]
    assert f"Log in with password={MARKER} and see." in page
    data = json.loads(page[page.index('{"edition"') :])
    assert all(json.loads(data["strings"][number]) for step in data["steps"] for number in step["added"])


def test_every_file_with_a_transcript_is_its_owners_only_and_bench_reports_are_masked(command):
    Path("run.json").write_text(json.dumps(Script("chat").say("Done.").request()))
    Path("own.toml").write_text(f'script = [{{ user = "Use {KEY}." }}, {{ seen = "Use {KEY}" }}]')
    Path("out").mkdir()
    written = [Path(name) for name in ("a.html", "out/bench.html", "out/bench.json", "out/bench-steps.html")]
    before = os.umask(0)
    try:
        for path in written[:3]:
            path.write_text("old")
        with written[0].open() as someone_elses, closing(open_store("j.db")):
            assert command("replay", "run.json", "--store", "j.db", "--html", "a.html").code == 0
            assert command("bench", "own.toml", "--policy", "belief", "--out", "out").code == 0
            files = [*written, *map(Path, ("j.db", "j.db-wal", "j.db-shm"))]
            assert {stat.S_IMODE(path.stat().st_mode) for path in files} == {0o600}
            assert someone_elses.read() == "old"
    finally:
        os.umask(before)
    assert all(MARKER in unpacked(path) and KEY[:20] not in unpacked(path) for path in written[1:])
