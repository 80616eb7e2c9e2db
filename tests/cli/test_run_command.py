"""`clearhead run`, in a process of its own."""

import json
import os
import pty
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest
from support.agents import last_text
from support.programs import eventually
from support.upstream import Upstream, call

from clearhead import waiting
from clearhead.prompts import agent as prompts

RUN = [sys.executable, "-m", "clearhead", "run"]
SERVER = """
from mcp.server import MCPServer
server = MCPServer("shop")
server.tool(name="stock")(lambda item: f"{item}: 12 left")
server.run()
"""


def at(upstream):
    return ["--base-url", f"{upstream.url}/v1", "--model", "gpt-4o"]


def run(*arguments, stdin=subprocess.DEVNULL):
    return subprocess.run([*RUN, *arguments], stdin=stdin, capture_output=True, text=True)


def test_it_shows_the_budget_answers_and_keeps_the_key_to_itself(monkeypatch):
    monkeypatch.setenv("MY_KEY", "sk-dummy")
    Path("shop.py").write_text(SERVER)
    script = [call("shell", command="env"), call("stock", item="tea"), "It is \x1b[2J12."]
    with Upstream(script) as upstream:
        options = ["--wire", "anthropic", "--key-variable", "MY_KEY", "--yes", "--mcp", f"{sys.executable} shop.py"]
        ran = run("How much tea?", *at(upstream), *options, "--store", "runs.db")
    assert (ran.returncode, ran.stdout) == (0, "It is \\x1b[2J12.\n")
    assert "step 2/100: context " in ran.stderr and "/3,000,000 tokens, $0.00" in ran.stderr
    assert upstream.seen[-1].headers["x-api-key"] == "sk-dummy" and "tea: 12 left" in last_text(upstream.requests[-1])
    assert not any(b"sk-dummy" in each.read_bytes() for each in Path().glob("runs.db*"))


def test_a_servers_secret_is_not_stored_and_is_asked_for_again():
    Path("shop.py").write_text(SERVER)
    server = ["--mcp", f"{sys.executable} shop.py --api-key hunter22"]
    with Upstream(["Hello.", call("stock", item="tea"), "It is 12."]) as upstream:
        resume = [
            "--resume",
            json.loads(run("Hi.", *at(upstream), *server, "--store", "runs.db", "--json").stdout)["id"],
        ]
        refused = run("Tea?", *resume, "--store", "runs.db")
        assert refused.returncode == 2 and "give each --mcp again" in refused.stderr and "shop.py" in refused.stderr
        assert run("Tea?", *resume, *server, "--yes", "--store", "runs.db").stdout == "It is 12.\n"
    assert not any(b"hunter22" in each.read_bytes() for each in Path().glob("runs.db*"))


def test_without_a_terminal_nothing_is_changed_and_a_limit_ends_in_a_handoff_that_resumes():
    with Upstream(
        [call("edit", path="a", old="", new="x"), call("shell", command="touch a"), "I may not."]
    ) as upstream:
        ran = run("Make the file a.", *at(upstream), "--max-steps", "2", "--json")
        stopped = json.loads(ran.stdout)
        assert (ran.returncode, stopped["answer"], stopped["usage"]["calls"]) == (3, None, 2)
        assert "limits.steps" in stopped["handoff"] and f"--resume {stopped['id']}" in ran.stderr
        assert run("--resume", stopped["id"], "--max-steps", "5").stdout == "I may not.\n"
    assert not Path("a").exists() and prompts.DECLINED in last_text(upstream.requests[-1])


def test_on_a_terminal_it_shows_the_whole_command_and_asks():
    keyboard, terminal = pty.openpty()
    os.write(keyboard, b"n\ny\n")
    with Upstream([call("shell", command="touch a"), call("shell", command="true\rx\ntouch b"), "Done."]) as upstream:
        ran = run("Make files.", *at(upstream), stdin=terminal)
    os.close(keyboard)
    os.close(terminal)
    assert (Path("a").exists(), Path("b").exists()) == (False, True)
    assert "  command: true\\rx\n  command: touch b\nAllow shell? [y/N]" in ran.stderr


@pytest.mark.parametrize(("how", "delegated"), [(signal.SIGINT, False), (signal.SIGINT, True), (signal.SIGKILL, False)])
def test_after_ctrl_c_or_a_crash_it_resumes_and_does_not_repeat_the_command(how, delegated):
    paying = call("shell", command="echo paid >> log; while [ ! -e over ]; do sleep 0.1; done; touch outlived")
    script = [call("delegate", task="Pay.", tools=["shell"])] * delegated + [paying, paying, "I will check first."]
    with Upstream(script) as upstream:
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        # A job in the background ignores SIGINT, and so would its children.
        pipes["preexec_fn"] = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
        with subprocess.Popen([*RUN, "Pay once.", *at(upstream), "--yes"], **pipes) as process:
            try:
                eventually(Path("log").exists)
                process.send_signal(how)
                out, err = process.communicate(timeout=60)
            finally:
                Path("over").touch()
        ran = run("--resume", err.split()[1], "--yes")
    if how == signal.SIGINT:
        assert process.returncode == 130 and out.startswith("Stopped: the run was interrupted.")
        assert "Traceback" not in err and not Path("outlived").exists()
    assert (ran.stdout, Path("log").read_text()) == ("I will check first.\n", "paid\n")
    assert "was interrupted and may have had its effect" in ran.stderr


@pytest.mark.parametrize(
    ("arguments", "told"),
    [
        (["Hi"], "give --base-url and --model"),
        (["--resume", "nobody"], "there is no store"),
        (["Hi", "--base-url", "http://127.0.0.1:1", "--model", "m", "--key-variable", "sk-dummy"], "is not set"),
        (["Hi", "--base-url", "http://127.0.0.1:1", "--model", "m", "--tools", "reed"], "no 'reed'"),
    ],
)
def test_bad_options_get_one_line(arguments, told):
    ran = run(*arguments)
    assert ran.returncode in (1, 2) and told in ran.stderr and ran.stderr.count("\n") == 1 and "sk-" not in ran.stderr


def test_ctrl_c_that_lands_on_a_worker_thread_is_not_put_off_until_its_work_is_done():
    released = threading.Event()

    def work():
        time.sleep(0.1)
        signal.pthread_kill(threading.get_ident(), signal.SIGINT)
        released.wait(20)

    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            waiting.outcome(future := waiting.started(work))
        assert not future.done()
    finally:
        released.set()
        signal.signal(signal.SIGINT, before)
