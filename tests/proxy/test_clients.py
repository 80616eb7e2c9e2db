"""Real agents, unmodified and set up as `docs/guides/coding-agents.md` says, finish a task through the proxy."""

import itertools
import json
import os
import re
import subprocess
from pathlib import Path

import pytest
from support.programs import program, running
from support.script import as_read, extends, history_of, strings_of
from support.servers import proxy
from support.upstream import Raw, Reply, Upstream, prompt_tokens

pytestmark = pytest.mark.external

MANUAL = (Path(__file__).parents[2] / "docs" / "guides" / "coding-agents.md").read_text("utf-8")
TASK = "Read the ledgers, then write the number of the depot's key to answer.txt."
LEDGERS = 40
QUIET_CODEX = """
check_for_update_on_startup = false
web_search = "disabled"
analytics.enabled = false
feedback.enabled = false
otel.metrics_exporter = "none"
features = { apps = false, plugins = false, remote_plugin = false, daemon_auto_start = false, daemon_updates = false }
"""


class Model:
    """It learns the key only from what the proxy sends it."""

    def __init__(self, shell, last):
        self._replies = self._script(shell, last)
        next(self._replies)

    def __call__(self, request):
        try:
            return self._replies.send(request)
        except Exception as error:  # agents would retry a 500 for minutes
            return Raw(400, {"error": {"message": f"the script cannot go on: {error!r:.300}"}})

    def _script(self, shell, last):
        request = yield
        for number in range(LEDGERS):
            has_compacted = "[Checkpoint" in json.dumps(request)
            request = yield shell(f"cat ledger{number}.txt")
            if has_compacted:
                break
        request = yield Reply(calls=[("context_recall", {"query": "depot key"})], thinking=True)
        key = re.search(r"key is number (\d+)", "".join(strings_of(history_of(request)[-2:])))[1]
        yield shell(f"echo {key} > answer.txt")
        yield last


def manual(heading, url):
    """The section's variables, and its TOML."""
    section = MANUAL.partition(f"## {heading}\n")[2].partition("\n## ")[0].replace("http://127.0.0.1:8787", url)
    return dict(re.findall(r"^export (\w+)=(\S+)$", section, re.M)), "".join(
        re.findall(r"toml\n(.*?)```", section, re.S)
    )


def finish(model, budget, command, set_up):
    """`set_up` takes the proxy's URL, and returns the agent's variables. It sees none of ours but PATH."""
    (work := Path("work")).mkdir()
    for number in range(LEDGERS):
        lines = [f"order {number}-{line} left bay {line % 7} with {line * 37 % 100} parcels\n" for line in range(45)]
        lines.insert(35, "the depot key is number 4471\n" * (number == 0))
        (work / f"ledger{number}.txt").write_text("".join(lines))
    log = Path("agent.log")
    with Upstream(model, window=budget) as upstream, proxy(upstream.url, settings={"budget": budget}) as url:
        variables = {"PATH": os.environ["PATH"], "HOME": str(Path.cwd()), "LANG": "C.UTF-8"} | set_up(url)
        with (
            log.open("w") as output,
            running(command, cwd=work, env=variables, stdout=output, stderr=subprocess.STDOUT) as agent,
        ):
            assert (agent.wait(180), upstream.refusals) == (0, []), log.read_text()
    requests = upstream.requests
    assert (work / "answer.txt").read_text() == "4471\n"
    assert upstream.overflows == 0
    assert all(TASK in "".join(strings_of(request)) for request in requests)
    [(after, before)] = [(new, old) for old, new in itertools.pairwise(requests) if not extends(new, old, as_read)]
    assert prompt_tokens(after) < prompt_tokens(before) and "[Checkpoint" not in json.dumps(before)
    assert "context_recall" not in log.read_text()


def test_mini_swe_agent_finishes_a_task_across_a_compaction():
    def shell(command):
        return Reply("Next.", [("bash", {"command": command})])

    def set_up(url):
        quiet = {"MSWEA_CONFIGURED": "true", "LITELLM_LOCAL_MODEL_COST_MAP": "True"}
        return manual("mini-swe-agent", url)[0] | quiet | {"OPENAI_API_KEY": "dummy"}

    command = [program("mini"), "--model=openai/gpt-5", "--task", TASK, "--yolo", "--exit-immediately", "-o../run.json"]
    finish(Model(shell, shell("echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT")), 8_000, command, set_up)
    assert json.loads(Path("run.json").read_text())["info"]["exit_status"] == "Submitted"


def with_functions(command):
    return Reply(calls=[("exec_command", {"cmd": command})], thinking=True)


def with_code(command):
    """For its newest models Codex declares its tools in an input item, and has them called from JavaScript."""
    code, id = f"text((await tools.exec_command({json.dumps({'cmd': command})})).output)", re.sub(r"\W", "", command)
    item = {"type": "custom_tool_call", "id": f"ctc_{id}", "call_id": f"call_{id}", "name": "exec", "input": code}
    return Reply(extra=[item], thinking=True)


@pytest.mark.parametrize(
    ("model", "shell", "budget"), [("gpt-5.5", with_functions, 16_000), ("gpt-6.3-astra", with_code, 18_000)]
)
def test_codex_finishes_a_task_across_a_compaction(model, shell, budget):
    def set_up(url):
        Path(".codex").mkdir()
        Path(".codex/config.toml").write_text(QUIET_CODEX + manual("Codex CLI", url)[1])
        return {"OPENAI_API_KEY": "dummy"}

    flags = ["--strict-config", "--skip-git-repo-check", "--sandbox=workspace-write", f"--model={model}"]
    finish(Model(shell, "Written."), budget, [program("codex"), "exec", *flags, TASK], set_up)


def test_claude_code_finishes_a_task_across_a_compaction():
    def shell(command):
        return Reply(calls=[("Bash", {"command": command})], thinking=True)

    def set_up(url):
        quiet = ["CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "DISABLE_AUTOUPDATER", "DISABLE_TELEMETRY"]
        return manual("Claude Code", url)[0] | dict.fromkeys(quiet, "1") | {"ANTHROPIC_API_KEY": "dummy"}

    finish(Model(shell, "Written."), 22_000, [program("claude"), "--print", TASK, "--allowedTools", "Bash"], set_up)
