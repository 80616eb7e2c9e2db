"""mini-swe-agent, set up as `docs/guides/coding-agents.md` says, finishes a task through the proxy.

The agents that `clearhead launch` starts are in `tests/launch/test_agents.py`.
"""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest
from support.ledgers import TASK, Model, workspace
from support.programs import program, running
from support.servers import proxy
from support.upstream import Reply, Upstream

pytestmark = pytest.mark.external

MANUAL = (Path(__file__).parents[2] / "docs" / "guides" / "coding-agents.md").read_text("utf-8")
BUDGET = 8_000


def test_mini_swe_agent_finishes_a_task_across_two_compactions():
    def shell(command):
        return Reply("Next.", [("bash", {"command": command})])

    model, work, log = Model(shell, shell("echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT")), workspace(), Path("agent.log")
    command = [program("mini"), "--model=openai/gpt-5", "--task", TASK, "--yolo", "--exit-immediately", "-o../run.json"]
    variables = {"PATH": os.environ["PATH"], "HOME": str(Path.cwd()), "LANG": "C.UTF-8", "OPENAI_API_KEY": "dummy"}
    variables |= {"MSWEA_CONFIGURED": "true", "LITELLM_LOCAL_MODEL_COST_MAP": "True"}
    with Upstream(model, window=BUDGET) as upstream, proxy(upstream.url, settings={"budget": BUDGET}) as url:
        section = MANUAL.partition("# mini-swe-agent\n")[2].partition("\n#")[0].replace("http://127.0.0.1:8787", url)
        variables |= dict(re.findall(r"^export (\w+)=(\S+)$", section, re.M))
        assert variables["OPENAI_BASE_URL"] == f"{url}/v1"
        with (
            log.open("w") as output,
            running(command, cwd=work, env=variables, stdout=output, stderr=subprocess.STDOUT) as agent,
        ):
            assert (agent.wait(180), upstream.refusals, upstream.overflows) == (0, [], 0), log.read_text()
    model.check(work)
    assert "context_recall" not in log.read_text()
    assert json.loads(Path("run.json").read_text())["info"]["exit_status"] == "Submitted"
