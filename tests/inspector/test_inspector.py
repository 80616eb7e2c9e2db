"""What the inspector records, saves and serves. `test_page.py` drives the page itself."""

import functools
import json
import os
import signal
import subprocess
import sys
from contextlib import closing
from pathlib import Path
from urllib.parse import urljoin, urlsplit

import httpx2
import pytest
from support.programs import eventually
from support.script import Script, noise
from support.servers import inspector

from clearhead import Context, SettingsError, StoreError
from clearhead.inspector.document import export
from clearhead.inspector.recording import Recording
from clearhead.journal.journal import open_store

get = functools.partial(httpx2.get, trust_env=False)
EXAMPLE = Path(__file__).parents[2] / "examples" / "fix-tests.json"


def drive(context, script, rounds, lines=20):
    for _ in range(rounds):
        context.prepare(script.request())
        script.round(noise(script.calls, lines), command=f"cat {script.calls}")


def without_edition(data):
    return json.loads(json.dumps(data | {"edition": ""}))


def test_the_bill_is_that_of_replay(command):
    ran = command("replay", EXAMPLE, "--budget", 8000, "--store", "j.db", "--json", "--html", "run.html")
    report = json.loads(ran.out)[0]
    with closing(open_store("j.db")) as store:
        data = Recording(store, "fix-tests").refresh().data()
    assert data["summary"]["dollars"] == report["clearhead"]["dollars"]
    assert data["summary"]["wholeDollars"] == report["everything"]["dollars"]
    assert max(step["whole"] for step in data["steps"]) == report["everything"]["peak_tokens"]
    assert [step["number"] for step in data["steps"] if step["folds"]] == report["compactions"]
    assert "fix-tests" in Path("run.html").read_text()


def test_lost_cache_hits_and_our_own_rounds_can_make_the_saving_negative(store):
    def summary(name, **settings):
        context, script = Context(id=name, store=store, **settings), Script("chat", system=noise(0, 20))
        script.model = "gpt-5.1"
        drive(context, script, 12)
        return context, script, Recording(store, name).refresh().summary()

    context, script, untouched = summary("roomy")
    assert untouched["dollars"] == untouched["wholeDollars"] > 0
    # One token short: the last packet is compacted, and no later step earns the lost cache back.
    peak = Recording(store, "roomy").refresh().data()["steps"][-1]["whole"]
    tight = summary("tight", budget=peak - 1)[2]
    assert tight["dollars"] > tight["wholeDollars"] == pytest.approx(untouched["wholeDollars"])

    del script.history[-2:]
    context.prepare(script.round("Nothing.", tool="context_recall").request())
    recalled = Recording(store, "roomy").refresh().summary()
    assert recalled["dollars"] > recalled["wholeDollars"] == untouched["wholeDollars"]


def test_catching_up_gives_what_a_fresh_read_gives_and_sends_only_what_is_new(store):
    context, script, recording = Context(id="a", store=store, budget=2500), Script("anthropic"), Recording(store, "a")
    drive(context, script, 3)
    first = recording.refresh().data()
    drive(context, script, 8)
    context.observe({"usage": {"input_tokens": 900, "output_tokens": 7}}, seconds=1.5, retries=2)
    rest = recording.refresh().data(len(first["steps"]), len(first["strings"]))
    assert (rest["edition"], len(rest["steps"])) == (first["edition"], 8)
    assert [(each["seconds"], each["retries"]) for each in rest["asides"][10]["spends"]] == [(1.5, 2)]
    joined = rest | {key: first[key] + rest[key] for key in ("steps", "strings")}
    assert without_edition(joined) == without_edition(Recording(store, "a").refresh().data())

    del script.history[5:]
    drive(context, script.user("Stop, and do it otherwise."), 2)
    forked = recording.refresh().data()
    assert (forked["edition"] != first["edition"], len(forked["steps"])) == (True, 13)
    store.forget(["a"])
    with pytest.raises(StoreError, match="no conversation"):
        recording.refresh()


def test_the_claims_of_all_steps_add_up_to_the_belief_state(wire):
    store = open_store(None)
    context, script = Context(id="a", store=store), Script(wire, "Hi")
    for said in ("Hello?", "Count the units in the depot. Never guess.", "yes", "Now count the shelves in the depot."):
        drive(context, script.say("Well.").user(said), 2, lines=1)
        context.prepare(script.request())
        steps = Recording(store, "a").refresh().data()["steps"]
        latest = {each["claim"]["id"]: each["claim"] for step in steps for each in step["revisions"]}
        assert {id for id, claim in latest.items() if claim.get("current", True)} == {c.id for c in context.beliefs}


def test_the_file_does_not_grow_with_the_size_of_the_packets():
    """Each packet holds the whole history here, so all packets together grow with the square of the steps."""
    store, script = open_store(None), Script("chat")
    context, sizes = Context(id="a", store=store, budget=100_000), []
    for _ in range(3):
        drive(context, script, 30, lines=5)
        export(store, ["a"], Path("a.html"))
        sizes.append(Path("a.html").stat().st_size)
    assert sizes[2] - sizes[1] < 1.2 * (sizes[1] - sizes[0])


def test_a_file_holds_only_the_named_conversations_and_their_subagents():
    store = open_store(None)
    for name in ("ticket", "ticket/sub-1", "ticket-of-another"):
        drive(Context(id=name, store=store), Script("chat"), 1)
    export(store, ["ticket"], Path("a.html"))
    assert "ticket/sub-1" in Path("a.html").read_text()
    assert "of-another" not in Path("a.html").read_text().partition('id="given"')[2].partition("</script>")[0]
    with pytest.raises(StoreError, match="no conversation 'nobody'"):
        export(store, ["nobody"], Path("a.html"))
    with pytest.raises(SettingsError, match="cannot write"):
        export(store, ["ticket"], Path("no/folder.html"))


def test_the_page_never_overwrites_what_the_command_reads(command):
    Path("run.json").write_text(before := json.dumps(Script("chat").say("Done.").request()))
    for target in ("run.json", "j.db"):
        code, _, said = command("replay", "run.json", "--store", "j.db", "--html", target)
        assert (code, "would overwrite" in said) == (1, True)
    assert Path("run.json").read_text() == before
    assert command("replay", "run.json", "--store", ":memory:", "--html", "run.html").code == 0
    assert Path("run.html").exists()


def test_ui_saves_a_stored_conversation(command):
    assert "there is no store" in command("ui", "--store", "j.db").err
    with Context(id="a", store="j.db") as context:
        drive(context, Script("chat"), 1)
    assert "no conversation 'b'" in command("ui", "b", "--store", "j.db").err
    assert command("ui", "--store", "j.db", "--html", "a.html") == (0, "Wrote a to a.html\n", "")


def test_the_server_answers_only_to_a_loopback_host_and_origin():
    with inspector(open_store(None)) as url:
        assert url.startswith("http://127.0.0.1:")
        assert "default-src 'none'" in get(url).headers["Content-Security-Policy"]
        assert get(url, headers={"Host": "localhost:1"}).status_code == 200
        for headers in ({"Host": "evil.example"}, {"Host": "localhost.evil.example"}, {"Origin": "https://a.example"}):
            for path in ("", "api/conversations"):
                assert get(url + path, headers=headers).status_code == 403


def test_nothing_is_served_without_the_token_of_this_run():
    drive(Context(id="a", store=(store := open_store(None))), Script("chat"), 1)
    with inspector(store) as url, inspector(store) as other:
        reply, token = get(f"{url}api/conversations"), urlsplit(url).path
        assert reply.json()[0]["name"] == "a" and "set-cookie" not in reply.headers
        assert get(url.removesuffix("/"), follow_redirects=True).url == url
        for start in ("/", "/é/", urlsplit(other).path, f"{token[:-2]}/", f"{token[:-1]}a/"):
            for path in ("", "api/conversations", "api/conversation?name=a", "api/summary?name=a", "api/why"):
                refusal = get(urljoin(url, start) + path)
                assert refusal.status_code == 403 and token[1:-1] not in refusal.text


def test_ui_opens_the_address_that_it_prints_and_no_argument_holds_the_token():
    with Context(id="a", store="j.db") as context:
        drive(context, Script("chat"), 1)
    (browser := Path("browser").resolve()).write_text(
        '#!/bin/sh\necho "$@" > arguments.new; mv arguments.new arguments'
    )
    browser.chmod(0o700)
    line = [sys.executable, "-m", "clearhead", "ui", "a", "--store", "j.db", "--port", "0"]
    with subprocess.Popen(line, stdout=subprocess.PIPE, text=True, env=os.environ | {"BROWSER": str(browser)}) as ui:
        try:
            address = ui.stdout.readline().split()[4]
            assert address.endswith("/#c=a") and get(address).status_code == 200
            eventually(Path("arguments").exists)
            arguments = Path("arguments").read_text().strip()
            opened = Path(urlsplit(arguments).path)
            assert urlsplit(address).path not in arguments and address in opened.read_text()
            assert opened.stat().st_mode & 0o077 == 0
        finally:
            ui.send_signal(signal.SIGINT)
    assert not opened.exists()


def test_the_server_names_what_is_wrong_with_a_question_or_a_port():
    store = open_store(None)
    drive(Context(id="a", store=store), Script("chat"), 1)
    with inspector(store) as url:
        tip = store.newest().key
        assert get(f"{url}api/why?tip={tip}&step=1&text=totals").json()["layer"] == "history"
        for query, error in [
            ("conversation?name=b", "no conversation 'b'"),
            (f"why?tip={tip}&step=-1&text=a", "step must be a whole number"),
            (f"why?tip={tip}&step=1", "needs some text"),
        ]:
            reply = get(f"{url}api/{query}")
            assert (reply.status_code, error in reply.text) == (400, True)
        with pytest.raises(SettingsError, match="choose another --port"), inspector(store, urlsplit(url).port):
            pass
