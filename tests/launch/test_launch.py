"""`clearhead launch` around a stand-in for Claude Code: signals, the terminal, and who may use the proxy."""

import contextlib
import json
import os
import pty
import signal
import sys
from pathlib import Path

import httpx2
import pytest
from support.programs import eventually, running
from support.script import Script, noise
from support.upstream import Upstream, call

from clearhead import Context
from clearhead.audit.auditor import audit
from clearhead.cli.common import store_path
from clearhead.journal.journal import open_store

# It writes down its base URL and each signal, and ends once the file `code` exists.
AGENT = """\
import os, pathlib, signal, sys, time
def note(number, _):
    with open("signals", "a") as file:
        print(signal.Signals(number).name, file=file)
for number in (signal.SIGINT, signal.SIGTERM):
    signal.signal(number, note)
pathlib.Path("signals").touch()
pathlib.Path("started").write_text(os.environ["ANTHROPIC_BASE_URL"] + " " + sys.argv[2])
while not (os.path.exists("code") and (code := pathlib.Path("code").read_text())):
    time.sleep(0.02)
sys.exit(int(code))
"""
# Opening a terminal makes it that of a session which has none.
IN_A_TERMINAL = "import os, sys; os.open(os.ttyname(0), os.O_RDWR); os.execv(sys.argv[1], sys.argv[1:])"


@pytest.fixture
def upstream():
    with Upstream(lambda request: "Done.") as upstream:
        yield upstream


@pytest.fixture
def launched(upstream):
    @contextlib.contextmanager
    def launched(*flags, before=(), **options):
        (agent := Path("claude")).write_text(f"#!{sys.executable}\n{AGENT}")
        agent.chmod(0o700)
        Path(".claude.json").write_text(json.dumps({"env": {"ANTHROPIC_BASE_URL": upstream.url}}))
        variables = {name: os.environ[name] for name in ("HOME", "XDG_DATA_HOME")}
        variables |= {"PATH": str(Path.cwd())}
        words = [*before, sys.executable, "-m", "clearhead", "launch", "claude", *flags]
        with Path("said").open("w") as said, running(words, env=variables, stdout=said, stderr=said, **options) as run:
            run.url, run.settings = eventually(lambda: Path("started").exists() and read("started")).split()
            yield run

    return launched


def read(name):
    return Path(name).read_text()


def end(process, code):
    Path("code").write_text(str(code))
    return process.wait(30)


def post(url, request=None, **headers):
    request = request or Script("anthropic").user("Hello.").request()
    return httpx2.post(f"{url}/v1/messages", json=request, headers=headers, trust_env=False, timeout=60)


def test_only_the_agent_can_use_the_proxy_and_a_new_token_keeps_its_conversation(launched, upstream, command):
    session = {"x-claude-code-session-id": "s1"}
    with launched() as process:
        token = process.url.split("/")[3]
        assert [post(process.url.replace(token, other)).status_code for other in ("-", "", token[::-1])] == [401] * 3
        assert Path(process.settings).parent.stat().st_mode & 0o077 == 0
        signature = "AWS4-HMAC-SHA256 Credential=a/1/us-east-1/bedrock/aws4_request, SignedHeaders=host, Signature=0"
        signed = post(process.url, authorization=signature)
        assert (signed.status_code, "signed for AWS" in signed.text, upstream.seen) == (400, True, [])

        script = Script("anthropic").user("Hello.")
        post(process.url, script.request(), authorization="Bearer first", **session)
        post(process.url, script.say("Done.").user("Go on.").request(), authorization="Bearer second", **session)
        assert read("said") == "", "the terminal is the agent's"
        assert end(process, 7) == 7
    assert json.loads(command("show", "--list", "--json").out) == [{"conversation": "me:s1", "steps": 2}]
    assert upstream.seen[-1].headers["authorization"] == "Bearer second"
    assert token not in repr(upstream.seen)
    [line] = read("said").splitlines()
    assert line.startswith("Clearhead sent ") and "over 2 steps" in line
    assert not Path(process.settings).exists()


def test_the_last_line_counts_the_steps_and_tokens_that_the_report_does(launched, upstream, command):
    script = Script("anthropic").user("Look.").round(noise(1, 4000))
    with launched() as process:
        upstream.model = lambda request: "Done." if upstream.requests[2:] else call("context_recall", ref="e1")
        for _ in ("two recalls", "a repeat"):
            assert post(process.url, script.request()).status_code == 200
        assert post(process.url.replace("/http/", "/https/"), script.say("Done.").user("Go on.").request()).is_error
        end(process, 0)
    [name] = (each["conversation"] for each in json.loads(command("show", "--list", "--json").out))
    total = json.loads(command("report", "--json").out)["live"]["total"]
    with contextlib.closing(open_store(store_path(None))) as store:
        sent = audit(store, name).totals().clearhead.tokens
    assert total["steps"] > 3
    assert f"sent {sent:,} input tokens" in read("said") and f"over {total['steps']} steps" in read("said")


def test_ctrl_c_reaches_the_agent_once_and_the_proxy_goes_on_observing(launched, upstream):
    keyboard, terminal = pty.openpty()
    request = Script("anthropic").user("Look.").round(noise(1, 4000)).request()
    with launched("--observe", before=[sys.executable, "-c", IN_A_TERMINAL], stdin=terminal) as process:
        os.write(keyboard, b"\x03")
        eventually(lambda: read("signals"))
        assert post(process.url, request).status_code == 200
        assert (end(process, 0), read("signals")) == (0, "SIGINT\n")
    os.close(keyboard), os.close(terminal)
    assert upstream.requests == [request]
    assert read("said").startswith("Clearhead would have sent ")


def test_signals_to_us_alone_are_passed_on_and_faults_wait_until_the_agent_has_ended(launched, upstream):
    with launched() as process:
        process.send_signal(signal.SIGINT)
        eventually(lambda: read("signals") == "SIGINT\n")
        process.terminate()
        eventually(lambda: read("signals") == "SIGINT\nSIGTERM\n")
        assert post(process.url.replace("/http/", "/https/")).status_code == 502
        assert read("said") == ""
        process.send_signal(signal.SIGHUP)
        assert process.wait(30) == 128 + signal.SIGHUP
    unreachable, unused = read("said").splitlines()
    assert "no reply from the upstream" in unreachable and "managed no request" in unused


def test_an_unknown_or_missing_program_is_named(command, monkeypatch):
    monkeypatch.setenv("PATH", "")
    assert "choose claude, codex, opencode, gemini, aider" in command("launch", "vim").err
    assert command("launch", "codex") == (
        1,
        "",
        "error: codex is not on your PATH: install it with npm install -g @openai/codex\n",
    )


@pytest.mark.parametrize("side", ["work", "apart"])
def test_why_looks_past_a_side_request_but_not_past_a_new_session(side, command):
    def ask(id, request):
        with contextlib.closing(open_store(store_path(None))) as store:
            Context(store=store, tenant="me", id=id).prepare(request)

    ask("work", Script("chat", "Mend the gate.").request())
    ask(side, {"model": "gpt-5", "messages": [{"role": "user", "content": "Write a commit message."}]})
    assert json.loads(command("why", "the gate", "--json").out)["seen"]
    ask("next", Script("chat", "Paint the fence.").request())
    assert json.loads(command("why", "the fence", "--json").out)["seen"]


def test_a_flag_that_is_not_ours_goes_to_the_agent_without_two_dashes_before_it(launched):
    with launched("--budget", "9000", "-p", "hi") as process:
        assert end(process, 7) == 7
