"""Each real agent, started by `clearhead launch`, works through two compactions. Its own log then replays."""

import json
import os
import re
import sys
from pathlib import Path

import pytest
from support.clouds import Cloud
from support.ledgers import ANSWER, SEAL, TASK, Model, ledger, tool_call, workspace
from support.programs import program, running
from support.script import strings_of
from support.upstream import Reply, Upstream

pytestmark = pytest.mark.external

MARGIN = 300
"""Between budget and window. The upstream also counts each message's random id, and so differs a little from us."""
QUIET_CLAUDE = dict.fromkeys(
    ["CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "DISABLE_AUTOUPDATER", "DISABLE_TELEMETRY"], "1"
)
QUIET_CODEX = """
check_for_update_on_startup = false
web_search = "disabled"
analytics.enabled = false
feedback.enabled = false
otel.metrics_exporter = "none"
features = { apps = false, plugins = false, remote_plugin = false, daemon_auto_start = false, daemon_updates = false }
"""


def write(path, content):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(content if isinstance(content, str) else json.dumps(content))


@pytest.fixture
def work():
    return workspace()


@pytest.fixture
def run(work):
    """Runs a program with none of our variables but PATH. Behind its HTTPS_PROXY is a server that refuses all."""

    def run(words, variables, typed):
        Path("in").write_text(typed)
        own = {name: os.environ[name] for name in ("PATH", "HOME", "XDG_DATA_HOME")} | {"LANG": "C.UTF-8"}
        own |= {"AWS_EC2_METADATA_DISABLED": "true", "METADATA_SERVER_DETECTION": "none"}
        own |= {"HTTPS_PROXY": outside.url, "HTTP_PROXY": outside.url}
        with (
            Path("in").open() as keys,
            Path("out").open("w") as out,
            Path("err").open("w") as err,
            running(words, cwd=work, env=own | variables, stdin=keys, stdout=out, stderr=err) as process,
        ):
            code = process.wait(240)
        said = Path("out").read_text() + "\n" + Path("err").read_text()
        assert code == 0, said[-2000:]
        assert not [seen for seen in outside.seen if "127.0.0.1" in seen.target]
        return said

    with Upstream() as outside:
        yield run


@pytest.fixture
def launch(run, command):
    def launch(upstream, agent, arguments, variables, typed=""):
        program(agent)
        budget = str(upstream.window - MARGIN)
        words = [sys.executable, "-m", "clearhead", "launch", agent, "--budget", budget, "--", *arguments]
        said = run(words, variables, typed)
        assert (upstream.refusals, upstream.overflows) == ([], 0)
        assert "context_recall" not in said
        assert not [name for seen in upstream.seen for name in seen.headers if name.startswith("x-clearhead")]
        sent, asked = re.fullmatch(
            r"Clearhead sent (\S+) input tokens in place of (\S+) .*", said.splitlines()[-1]
        ).groups()
        assert int(sent.replace(",", "")) < int(asked.replace(",", ""))
        assert json.loads(command("why", ANSWER, "--json").out)["seen"]

    return launch


@pytest.fixture
def replays(command):
    def replays(log, steps):
        ran = command("replay", log, "--store", ":memory:")
        assert (ran.code, ran.err) == (0, "")
        assert f" {steps} steps" in ran.out

    return replays


def test_claude_code_with_a_subscription_and_a_base_url_in_its_settings(work, launch, replays):
    model = Model(lambda command: tool_call("Bash", {"command": command}))
    with Upstream(model, window=24_000) as upstream:
        write(".claude/settings.json", settings := {"env": {"ANTHROPIC_BASE_URL": upstream.url}})
        arguments = ["--print", TASK, "--settings", '{"permissions": {"allow": ["Bash"]}}']
        launch(upstream, "claude", arguments, QUIET_CLAUDE | {"CLAUDE_CODE_OAUTH_TOKEN": "dummy"})
    model.check(work)
    assert upstream.seen[-1].headers["authorization"] == "Bearer dummy"
    assert json.loads(Path(".claude/settings.json").read_text()) == settings
    [log] = Path().glob(".claude/projects/*/*.jsonl")
    replays(log, len(model.requests) - 1)


BEDROCK = {"CLAUDE_CODE_USE_BEDROCK": "1", "AWS_BEARER_TOKEN_BEDROCK": "dummy", "AWS_REGION": "us-east-1"}
VERTEX = {"CLAUDE_CODE_USE_VERTEX": "1", "ANTHROPIC_VERTEX_PROJECT_ID": "shop", "CLOUD_ML_REGION": "us-east5"}
VERTEX |= {"CLAUDE_CODE_SKIP_VERTEX_AUTH": "1", "ANTHROPIC_CUSTOM_HEADERS": "Authorization: Bearer dummy"}


@pytest.mark.parametrize("cloud", [BEDROCK, VERTEX], ids=["bedrock", "vertex"])
def test_claude_code_on_a_cloud(cloud, work, launch):
    model = Model(lambda command: tool_call("Bash", {"command": command}))
    with Cloud(model, window=24_000) as upstream:
        urls = {"ANTHROPIC_BEDROCK_BASE_URL": upstream.url, "ANTHROPIC_VERTEX_BASE_URL": f"{upstream.url}/v1"}
        launch(upstream, "claude", ["--print", TASK, "--allowedTools", "Bash"], QUIET_CLAUDE | cloud | urls)
    model.check(work)


def with_functions(command):
    return tool_call("exec_command", {"cmd": command})


def with_code(command):
    """For its newest models Codex declares its tools in an input item, and has them called from JavaScript."""
    code, id = f"text((await tools.exec_command({json.dumps({'cmd': command})})).output)", re.sub(r"\W", "", command)
    item = {"type": "custom_tool_call", "id": f"ctc_{id}", "call_id": f"call_{id}", "name": "exec", "input": code}
    return Reply(extra=[item], thinking=True)


BUILT_IN = 'openai_base_url = "URL/v1"'
OWN_PROVIDER = """model = "gpt-5.5"
model_provider = "office"
model_providers.office = { name = "Office", base_url = "URL/v1", env_key = "CODEX_API_KEY" }
"""


@pytest.mark.parametrize(
    ("shell", "config"), [(with_code, BUILT_IN), (with_functions, OWN_PROVIDER)], ids=["built-in", "own"]
)
def test_codex_with_either_kind_of_provider(shell, config, work, launch, replays):
    model = Model(shell)
    with Upstream(model, window=19_000) as upstream:
        write(".codex/config.toml", QUIET_CODEX + config.replace("URL", upstream.url))
        arguments = ["exec", "--strict-config", "--skip-git-repo-check", "--sandbox=workspace-write", TASK]
        launch(upstream, "codex", arguments, {"CODEX_API_KEY": "dummy"})
    model.check(work)
    assert not [seen for seen in upstream.seen if "openai-project" in seen.headers]
    [log] = Path().glob(".codex/sessions/**/*.jsonl")
    replays(log, len(model.requests) - 1)


def test_opencode_with_two_providers(work, run, launch, replays, command):
    model = Model(lambda command: tool_call("bash", {"command": command, "description": "Run it"}))
    quiet = ["AUTOUPDATE", "MODELS_FETCH", "LSP_DOWNLOAD", "DEFAULT_PLUGINS"]
    variables = {f"OPENCODE_DISABLE_{name}": "1" for name in quiet}
    with Upstream(model, window=16_000) as upstream, Upstream(["Ledgers"]) as small:
        providers = {
            "anthropic": {"options": {"baseURL": f"{upstream.url}/v1", "apiKey": "dummy"}},
            "office": {"api": f"{small.url}/v1", "options": {"apiKey": "other"}, "models": {"tiny": {}}},
        }
        models = {"model": "anthropic/claude-sonnet-4-5", "small_model": "office/tiny"}
        write(".config/opencode/opencode.json", {"provider": providers, "enabled_providers": [*providers]} | models)
        launch(upstream, "opencode", ["run", TASK], variables)
    model.check(work)
    assert small.seen[-1].headers["authorization"] == "Bearer other"
    session = upstream.seen[-1].headers["x-session-id"]
    assert [each["conversation"] for each in json.loads(command("show", "--list", "--json").out)] == [f"me:{session}"]
    replays(Path("data/opencode/opencode.db"), len(model.requests) - 1)


def test_aider_with_a_base_url_in_its_dotenv(work, launch, replays):
    """Aider has no tools, so the model cannot recall. It follows what the user said in the first turn."""
    draft = "# Seals\n" + ledger(39)
    (work / "answer.txt").write_text(draft)
    turns = [f"Always remember that parcel_0_55 left under seal {ANSWER}."]
    turns += [f"What is in ledger {number}?" for number in range(1, 11)] + ["Now write the seal down."]

    def model(request):
        text = "\n".join(strings_of(request))
        if turns[-1] not in text:
            return ledger(len(upstream.requests))
        return f"answer.txt\n```\n{SEAL.search(text)[1]}\n```\n"

    quiet = ["--no-analytics", "--no-check-update", "--no-show-release-notes", "--no-pretty", "--no-fancy-input"]
    with Upstream(model, window=9_000) as upstream:
        write(work / ".env", f"OPENAI_API_BASE={upstream.url}/v1\nOPENAI_API_KEY=dummy\n")
        arguments = [
            *quiet,
            "--no-git",
            "--model=gpt-4.1",
            "--edit-format=whole",
            "--llm-history-file=../llm",
            "answer.txt",
        ]
        launch(upstream, "aider", arguments, {"LITELLM_LOCAL_MODEL_COST_MAP": "True"}, "\n".join(turns) + "\n")
    assert (work / "answer.txt").read_text() == f"{ANSWER}\n"
    openings = {json.dumps(request["messages"][1]) for request in upstream.requests}
    assert sum("[Checkpoint" in each for each in openings) >= 2
    assert len(upstream.requests) == len(turns), "Aider wrote no summary of its own"
    assert all(draft in "".join(strings_of(request)) for request in upstream.requests)
    replays("llm", len(turns))


def test_gemini_cli_with_a_base_url_in_the_environment(work, launch, replays):
    model = Model(lambda command: tool_call("run_shell_command", {"command": command}))
    settings = {
        "security": {"auth": {"selectedType": "gemini-api-key"}},
        "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
        "privacy": {"usageStatisticsEnabled": False},
        "telemetry": {"enabled": False},
    }
    write(".gemini/settings.json", settings)
    with Upstream(model, window=17_000) as upstream:
        variables = {"GEMINI_API_KEY": "dummy", "GOOGLE_GEMINI_BASE_URL": upstream.url}
        launch(upstream, "gemini", ["--skip-trust", "--yolo", "--model=gemini-3-pro-preview", "-p", TASK], variables)
    model.check(work)
    [log] = Path().glob(".gemini/tmp/*/chats/session-*.jsonl")
    replays(log, len(model.requests) - 1)
