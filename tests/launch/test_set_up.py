"""What each agent is told, for the settings that its user may have. Nothing is started and no request is sent."""

import json
import os
from pathlib import Path
from unittest import mock

import pytest

from clearhead.errors import SettingsError
from clearhead.launch import claude, codex
from clearhead.launch.command import Command
from clearhead.launch.run import AGENTS

PROXY, TOKEN = "http://127.0.0.1:1", "f00d"
CHOSEN = {".gemini/settings.json": '{"security": {"auth": {"selectedType": "oauth-personal"}}, // a note\n}'}


@pytest.fixture
def set_up(tmp_path, monkeypatch):
    """`files` are named from the home folder, in which `work` is the working folder."""

    def set_up(agent, arguments="", variables=None, files=None, has_budget=False):
        for name, content in ((CHOSEN if agent == "gemini" else {}) | (files or {})).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            text = content if isinstance(content, str) else json.dumps(content)
            (tmp_path / name).write_text(text.replace("WORK", str(Path.cwd())))
        os.environ.update(variables or {})
        command = Command(arguments.split(), dict(os.environ), PROXY, TOKEN, tmp_path / "private", has_budget)
        AGENTS[agent].set_up(command)
        assert TOKEN not in " ".join(command.arguments), "other users can read the arguments"
        return command

    for name in ("work", "private"):
        (tmp_path / name).mkdir()
    monkeypatch.chdir(tmp_path / "work")
    with mock.patch.dict(os.environ, {"HOME": str(tmp_path)}, clear=True):
        yield set_up


def told(command):
    """The variables that the agent ends up with, and for Codex its provider's `base_url`."""
    variables = command.variables | dict(
        each.split("=", 1) for each in json.loads(command.variables.get("AIDER_SET_ENV", "[]"))
    )
    for file in command.values("--settings"):
        variables |= json.loads(Path(file).read_text())["env"]
    for key, _, value in (override.partition("=") for override in command.values("-c")):
        variables |= {"base_url": value.strip('"')} if key.endswith("base_url") else {}
    return variables


def env(**variables):
    return {"env": variables}


A, B = "https://a.example/llm", "https://b.example:8443"
CLAUDE, GEMINI, VERTEX = "ANTHROPIC_BASE_URL", "GOOGLE_GEMINI_BASE_URL", "GOOGLE_VERTEX_BASE_URL"
PROJECT = {"work/.claude/settings.json": env(ANTHROPIC_BASE_URL=B)}
TRUSTED = {".claude.json": {"projects": {"WORK": {"hasTrustDialogAccepted": True}}}}
OFFICE = f'model_provider = "office"\n[model_providers.office]\nname = "Office"\nbase_url = "{A}"'
GOOGLE = "https://generativelanguage.googleapis.com"
BEDROCK = {"CLAUDE_CODE_USE_BEDROCK": "1", "AWS_BEARER_TOKEN_BEDROCK": "dummy"}
OHIO = "https://bedrock-runtime.us-east-2.amazonaws.com"
UPSTREAMS = [
    ("claude", "", BEDROCK | {"AWS_REGION": "us-east-2"}, {}, "ANTHROPIC_BEDROCK_BASE_URL", OHIO),
    ("claude", "", {}, {}, CLAUDE, "https://api.anthropic.com"),
    ("claude", "", {CLAUDE: f"{A}/"}, {}, CLAUDE, A),
    ("claude", "", {CLAUDE: A}, {".claude/settings.json": env(ANTHROPIC_BASE_URL=B)}, CLAUDE, B),
    ("claude", "", {CLAUDE: A}, PROJECT | TRUSTED, CLAUDE, B),
    ("claude", "--setting-sources user", {CLAUDE: A}, PROJECT, CLAUDE, A),
    ("claude", "-p --settings=my.json", {}, PROJECT | {"work/my.json": env(ANTHROPIC_BASE_URL=A)}, CLAUDE, A),
    ("codex", "", {}, {}, "base_url", "https://api.openai.com/v1"),
    ("codex", "", {}, {".codex/config.toml": f'openai_base_url = "{A}"'}, "base_url", A),
    ("codex", "", {}, {".codex/config.toml": OFFICE}, "base_url", A),
    ("codex", "exec -p day", {}, {".codex/day.config.toml": OFFICE}, "base_url", A),
    ("codex", f"exec -c model_providers.office.base_url={B}", {}, {".codex/config.toml": OFFICE}, "base_url", B),
    ("gemini", "", {}, {}, GEMINI, GOOGLE),
    ("gemini", "", {}, {}, "CODE_ASSIST_ENDPOINT", "https://cloudcode-pa.googleapis.com"),
    ("gemini", "", {}, {}, VERTEX, "https://aiplatform.googleapis.com"),
    ("gemini", "", {"GOOGLE_CLOUD_LOCATION": "asia-east1"}, {}, VERTEX, "https://asia-east1-aiplatform.googleapis.com"),
    ("gemini", "", {}, {"work/.env": "GOOGLE_CLOUD_LOCATION=eu"}, VERTEX, "https://aiplatform.eu.rep.googleapis.com"),
    ("gemini", "", {}, {"work/.env": f"{GEMINI}={A}"}, GEMINI, GOOGLE),
    ("gemini", "", {}, {".env": f"{GEMINI}={A}", ".gemini/trustedFolders.json": {"WORK": "TRUST_FOLDER"}}, GEMINI, A),
    ("gemini", "--skip-trust", {GEMINI: B}, {"work/.env": f"{GEMINI}={A}"}, GEMINI, B),
    ("aider", "", {}, {"work/.env/pyvenv.cfg": ""}, "OPENAI_BASE_URL", "https://api.openai.com/v1"),
    ("aider", "", {CLAUDE: A}, {}, "ANTHROPIC_API_BASE", A),
    ("aider", "", {"OPENAI_API_BASE": A}, {"work/.env": f"export OPENAI_API_BASE='{B}'"}, "OPENAI_BASE_URL", B),
    ("aider", "", {}, {".aider.conf.yml": f"openai-api-base: {A}"}, "OPENAI_BASE_URL", A),
    ("aider", "", {}, {".aider.conf.yml": f"set-env: [AZURE_API_BASE={A}]"}, "AZURE_API_BASE", A),
    ("aider", f"--set-env GROQ_API_BASE={B}", {"GROQ_API_BASE": A}, {}, "GROQ_API_BASE", B),
]


@pytest.mark.parametrize(("agent", "arguments", "variables", "files", "name", "upstream"), UPSTREAMS)
def test_requests_go_on_to_where_the_agent_would_have_sent_them(
    set_up, agent, arguments, variables, files, name, upstream
):
    url = told(set_up(agent, arguments, variables, files))[name]
    assert url == f"{PROXY}/{'-' if agent == 'codex' else TOKEN}/{upstream.replace('://', '/')}"


@pytest.mark.parametrize(
    ("location", "host"), [("global", "aiplatform"), ("us-east5", "us-east5-aiplatform"), ("eu", "aiplatform.eu.rep")]
)
def test_claude_on_vertex_goes_to_each_models_region(set_up, location, host):
    base = told(set_up("claude", "", {"CLAUDE_CODE_USE_VERTEX": "1"}))["ANTHROPIC_VERTEX_BASE_URL"]
    path = f"/projects/shop/locations/{location}/publishers/anthropic/models/claude:rawPredict"
    url = base.replace(f"{PROXY}/{TOKEN}/https/", "https://") + path
    assert claude.reroute(url, {}) == f"https://{host}.googleapis.com/v1{path}"


def test_a_chatgpt_login_goes_to_its_own_server_unless_the_user_named_one():
    login, url = {"chatgpt-account-id": "1"}, "https://api.openai.com/v1/responses"
    assert codex.reroute(url, login) == "https://chatgpt.com/backend-api/codex/responses"
    assert codex.reroute(url, {}) == url
    assert codex.reroute(f"{A}/responses", login) == f"{A}/responses"


@pytest.mark.parametrize("project", ["", "proj_1"])
def test_codexs_project_reaches_the_provider_without_the_token(set_up, project):
    headers = {"openai-project": set_up("codex", "", {"OPENAI_PROJECT": project}).variables["OPENAI_PROJECT"]}
    codex.reroute(A, headers)
    assert headers == {"x-clearhead-token": TOKEN} | ({"openai-project": project} if project else {})


REFUSED = [
    ("claude", "", {"CLAUDE_CODE_USE_BEDROCK": "1"}, {}, "AWS_BEARER_TOKEN_BEDROCK"),
    ("claude", "", BEDROCK, {}, "bad AWS_REGION"),
    ("claude", "", {}, {".claude/settings.json": env(CLAUDE_CODE_USE_FOUNDRY=1)}, "CLAUDE_CODE_USE_FOUNDRY"),
    ("claude", "--bg", {}, {}, "--bg"),
    ("claude", "", {}, PROJECT, "trust the folder"),
    ("claude", "", {}, {"work/.claude/settings.json": env(HTTPS_PROXY=A)}, "trust the folder"),
    ("claude", "", {}, {".claude/settings.json": "{oops"}, "cannot read .*settings.json"),
    ("claude", "--settings none.json", {}, {}, "no file none.json"),
    ("claude", "", {CLAUDE: "a.example"}, {}, f"bad {CLAUDE}"),
    ("codex", "-c model_provider=amazon-bedrock", {}, {}, "amazon-bedrock"),
    ("codex", "--oss", {}, {}, "bypass"),
    ("codex", "--remote ws://a.example", {}, {}, "--remote"),
    ("opencode", "run --pure", {}, {}, "--pure"),
    ("opencode", f"attach {A}", {}, {}, "attach"),
    ("gemini", "--sandbox", {"GEMINI_SANDBOX": "docker"}, {}, "container"),
    ("gemini", "-p hi", {"GEMINI_API_KEY": "dummy"}, {".gemini/settings.json": {}}, "selectedType"),
    ("gemini", "", {}, {"work/.env": "GOOGLE_CLOUD_LOCATION=a.example/"}, "bad GOOGLE_CLOUD_LOCATION"),
    ("aider", "--model bedrock/claude", {}, {}, "from bedrock"),
    ("aider", "", {}, {"work/.aider.conf.yml": "model: ollama_chat/qwen"}, "from ollama_chat"),
]


@pytest.mark.parametrize(("agent", "arguments", "variables", "files", "message"), REFUSED)
def test_a_set_up_that_cannot_work_is_named(set_up, agent, arguments, variables, files, message):
    with pytest.raises(SettingsError, match=message):
        set_up(agent, arguments, variables, files)


@pytest.mark.parametrize("agent", AGENTS)
def test_the_agent_does_not_call_us_through_a_company_proxy(set_up, agent):
    variables = told(set_up(agent, "", {"HTTP_PROXY": A, "NO_PROXY": "b.example"}))
    assert (variables["HTTP_PROXY"], variables["NO_PROXY"]) == (A, "b.example,127.0.0.1")


def test_a_company_proxy_in_the_agents_settings_becomes_ours(set_up):
    command = set_up("claude", files={".claude/settings.json": env(HTTPS_PROXY=A)})
    assert (os.environ["HTTPS_PROXY"], told(command)["no_proxy"]) == (A, "127.0.0.1")


def test_the_users_own_choices_stay(set_up):
    assert told(set_up("claude"))["ENABLE_TOOL_SEARCH"] == "true"
    assert told(set_up("claude", "", {"ENABLE_TOOL_SEARCH": "false"}))["ENABLE_TOOL_SEARCH"] == "false"
    assert set_up("claude", "--settings {} -p -- --bg").arguments == ["--settings", "{}", "-p", "--", "--bg"]
    assert told(set_up("aider", "--set-env COLOUR=red"))["COLOUR"] == "red"
    own = {"OPENCODE_CONFIG_CONTENT": '{"plugin": ["mine"], "model": "a/b"}'}
    config = json.loads(set_up("opencode", "", own).variables["OPENCODE_CONFIG_CONTENT"])
    assert (config["model"], config["plugin"][:-1]) == ("a/b", ["mine"])


def test_aider_stops_summarising_only_under_a_budget(set_up):
    name = "AIDER_MAX_CHAT_HISTORY_TOKENS"
    assert name in set_up("aider", has_budget=True).variables
    assert name not in set_up("aider").variables
    assert name not in set_up("aider", "", {}, {".aider.conf.yml": "max-chat-history-tokens: 9"}, True).variables
