"""`clearhead run` with a real model, which is too small to finish most tasks."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from support.local_model import local_model

WINDOW = 2048


@pytest.mark.external
def test_a_real_models_run_ends_with_an_answer_or_a_clean_handoff():
    Path("config.txt").write_text("port = 8142\n")
    task = "Read config.txt and tell me the port."
    options = ["--model", "smollm2", "--tools", "read", "--max-steps", "4", "--reply-tokens", "60", "--json"]
    with local_model(WINDOW) as url:
        command = [sys.executable, "-m", "clearhead", "run", task, "--base-url", f"{url}/v1", *options]
        ran = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert ran.returncode in (0, 3) and "Traceback" not in ran.stderr, ran.stderr
    result = json.loads(ran.stdout)
    assert 1 <= result["usage"]["calls"] <= 4 and result["usage"]["output_tokens"] > 0
    assert f"/{WINDOW - 60:,}; used" in ran.stderr, "the budget follows from the server's own window"
    if ran.returncode == 0:
        assert result["answer"].strip() and result["handoff"] is None
    else:
        assert f"## Objective\n{task}" in result["handoff"] and "## To resume" in result["handoff"]
        assert url not in result["handoff"], "it was stopped by the guard, and not by a failing request"
