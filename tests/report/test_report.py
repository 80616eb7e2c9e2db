"""`clearhead report`, on logs and on a store."""

import json
import os
import re
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from support.script import Script, noise
from support.upstream import Upstream

from clearhead import Context
from clearhead.inspector.recording import Recording
from clearhead.journal.journal import open_store
from clearhead.journal.store import UNOWNED


@pytest.fixture(autouse=True)
def usual_folders(monkeypatch):
    for name in ("CLAUDE_CONFIG_DIR", "CODEX_HOME", "GEMINI_CLI_HOME", "PI_CODING_AGENT_DIR"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def report(command):
    def report(*arguments):
        ran = command("report", *arguments, "--json", "--jobs", 1)
        assert ran.code == 0, ran.err
        return json.loads(ran.out)

    return report


def write(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text, "utf-8")


def request_log(path, rounds=10, **script):
    script = Script("chat", **script).round(noise(0, 20))
    for number in range(1, rounds):
        script.round(noise(number, 20), command=f"grep {noise(0, 20).split()[-1 - 6 * number]}")
    write(path, json.dumps(script.request()))


def pi_log(path, days=(1, 2)):
    rows = [{"type": "session"}]
    for day in days:
        usage = {"input": 1_000, "output": 100}
        answer = {"role": "assistant", "content": "Done.", "model": "claude-sonnet-4-5", "usage": usage}
        for message in ({"role": "user", "content": f"Task {day}."}, answer):
            rows.append({"type": "message", "timestamp": f"2025-03-0{day}T12:00:00", "message": message})
    write(path, "\n".join(map(json.dumps, rows)))


def test_the_terminal_the_page_the_json_replay_and_the_inspector_agree(command, report):
    request_log("logs/a.json")
    pi_log("logs/deep/b.jsonl")
    write("logs/broken.json", "{")
    ran = command("report", "logs", "logs/a.json", "--budget", 3_000, "--html", "r.html", "--jobs", 2)
    data = report("logs", "--budget", 3_000)
    (budget,) = data["logs"]["budgets"]
    total = budget["total"]
    figures = [f"${each:.4f}" for each in (total["everything"]["dollars"], total["clearhead"]["dollars"])]
    figures += [f"{total['risk']['steps_in_view'] / total['risk']['steps']:.1%}", "logs/broken.json: line 1"]
    assert ran.code == 0 and all(each in text for each in figures for text in (ran.out, Path("r.html").read_text()))
    assert [each["name"] for each in data["skipped"]] == ["logs/broken.json"] and total["compactions"]

    replays = json.loads(command("replay", "logs/a.json", "logs/deep/b.jsonl", "--budget", 3_000, "--json").out)
    stored = report()["replay"]
    assert stored["total"] == total
    with closing(open_store("data/clearhead/journal.db")) as store:
        for replay, row in zip(replays, budget["conversations"], strict=True):
            page = Recording(store, replay["conversation"]).refresh().summary()
            assert page["dollars"] == replay["clearhead"]["dollars"] == row["clearhead"]["dollars"]
            assert page["risk"] == replay["risk"] == row["risk"]
    for group in ("day", "model", "agent", "tenant"):
        assert sum(each["saved_dollars"] for each in budget[f"by_{group}"].values()) == pytest.approx(
            total["saved_dollars"]
        )


def test_it_finds_the_agents_logs_and_tries_three_budgets(command, report):
    assert "found no logs" in command("report", "--logs").err
    pi_log(".pi/agent/sessions/project/a.jsonl")
    Path("data/opencode").mkdir(parents=True)
    with closing(sqlite3.connect("data/opencode/opencode.db")) as database, database:
        database.execute("CREATE TABLE session (id, title, parent_id, time_updated)")
        database.execute("CREATE TABLE message (id, session_id, time_created, data)")
        database.execute("CREATE TABLE part (id, message_id, data)")
        for session in ("ses_1", "ses_2"):
            database.execute("INSERT INTO session VALUES (?, '', NULL, 1)", [session])
            for number, role in enumerate(("user", "assistant")):
                info, id = json.dumps({"role": role, "time": {"created": 0}}), f"{session}_{number}"
                database.execute("INSERT INTO message VALUES (?, ?, ?, ?)", [id, session, number, info])
                database.execute("INSERT INTO part VALUES (?, ?, ?)", [id, id, '{"type": "text", "text": "Hi."}'])
    budgets = report("--logs")["logs"]["budgets"]
    assert [each["budget"] for each in budgets] == [16_000, 32_000, None]
    assert {agent: each["steps"] for agent, each in budgets[0]["by_agent"].items()} == {"opencode": 2, "pi": 2}
    assert not Path("data/clearhead").exists()


def test_since_goes_by_each_steps_time_and_for_an_undated_log_by_the_files(command, report):
    pi_log("logs/a.jsonl", days=(1, 2, 3))
    request_log("logs/old.json", 1)
    os.utime("logs/old.json", (0, 0))
    days = report("logs", "--since", "2025-03-02", "--budget", 9_000)["logs"]["budgets"][0]["by_day"]
    assert {day: each["reported_dollars"] for day, each in days.items()} == {"2025-03-02": 0.0045, "2025-03-03": 0.0045}
    assert "no logs with steps since 7d" in command("report", "logs", "--since", "7d", "--jobs", 1).err
    assert command("report", "logs", "--since", "lately").code == 2


def test_a_log_that_a_budget_cannot_hold_counts_there_as_unchanged(report):
    request_log("a.json", 2, system=noise(1, 200))
    small, large = report("a.json", "--budget", 2_000, "--budget", 9_000)["logs"]["budgets"]
    assert (small["too_small_for"], large["too_small_for"]) == (["a.json"], [])
    assert small["total"]["clearhead"] == small["total"]["everything"] == large["total"]["everything"]
    assert small["total"]["risk"]["steps"] == 0


def test_no_summariser_is_paid_for_a_report(report):
    request_log("a.json", 14)
    with Upstream() as upstream:
        write("clearhead.toml", f'policy = "summary"\nsummariser = {{url = "{upstream.url}/v1", model = "gpt-4o"}}')
        total = report("a.json", "--budget", 4_000)["logs"]["budgets"][0]["total"]
    assert total["compactions"] and not upstream.requests


def test_a_store_keeps_each_kind_apart_and_names_what_is_damaged(command, report):
    request = Script("chat", task="<script>Go</script>", system="You are Claude Code, a tool.").request()
    for id, tenant in (("a", "<b>acme"), ("a", "acme-observed"), ("b", None), ("damaged", None), ("old", None)):
        with Context(id=id, tenant=tenant, store="j.db") as context:
            context.prepare(request)
    with closing(open_store("j.db")) as store:
        store.set_aside("old", UNOWNED, {}, 0)
    with closing(sqlite3.connect("j.db")) as database, database:
        database.execute("DELETE FROM blobs WHERE conversation = 'damaged'")
    request_log("gpt-5.1.json", 1)
    command("replay", "gpt-5.1.json", "--store", "j.db")
    data = report("--store", "j.db", "--html", "r.html")
    assert list(data["live"]["by_tenant"]) == ["<b>acme", "none"] and list(data["observed"]["by_tenant"]) == ["acme"]
    assert list(data["live"]["by_agent"]) == ["Claude Code"]
    assert [each["name"] for each in data["replay"]["conversations"]] == ["gpt-5.1", "old"]
    assert [each["name"] for each in data["skipped"]] == ["damaged"]
    page = Path("r.html").read_text()
    assert "not measured" in page and not re.search("<script|<b>", page)
    assert command("report", "gpt-5.1.json", "--store", "j.db").code == 2
    assert "would overwrite" in command("report", "gpt-5.1.json", "--html", "gpt-5.1.json").err


def test_a_real_cost_that_covers_only_some_steps_says_so(command):
    request_log("logs/a.json", 3)
    pi_log("logs/b.jsonl")
    assert " in 2 calls" in command("report", "logs", "--budget", 9_000, "--jobs", 1).out
    assert " for 2 of the steps" not in command("report", "logs/b.jsonl", "--budget", 9_000, "--jobs", 1).out


def test_claude_code_is_named_when_it_runs_headless(report):
    script = Script("anthropic")
    script.system = "You are a Claude agent, built on Anthropic's Claude Agent SDK."
    with Context(id="a", store="j.db") as context:
        context.prepare(script.request())
        context.observe({"usage": {"input_tokens": 50, "output_tokens": 5}})
    assert "Claude Code" in json.dumps(report("--store", "j.db"))
