"""Point Claude Code at the proxy. Its settings files beat the environment, and `--settings` beats those."""

from __future__ import annotations

import json
import re
import sys
from pathlib import Path
from typing import Any

from clearhead.errors import SettingsError
from clearhead.launch.command import (
    Command,
    bypass,
    git_root,
    is_on,
    parsed,
    region,
    settings_in,
    table,
    upwards,
    vertex_origin,
)
from clearhead.proxy import network

_BASE = "ANTHROPIC_BASE_URL"
_DEFAULT = "https://api.anthropic.com"
_BEDROCK, _VERTEX = "ANTHROPIC_BEDROCK_BASE_URL", "ANTHROPIC_VERTEX_BASE_URL"
_GLOBAL_VERTEX = vertex_origin("global")
_CLOUDS = ("FOUNDRY", "MANTLE", "ANTHROPIC_AWS", "ANTHROPIC_GOOGLE_CLOUD", "GATEWAY")
_OTHER_WAYS = (*(f"CLAUDE_CODE_USE_{cloud}" for cloud in _CLOUDS), "ANTHROPIC_UNIX_SOCKET")
_WHERE_TO = (_BASE, _BEDROCK, _VERTEX, *network.VARIABLES)
_ELSEWHERE = ("--bg", "--background", "--cloud", "--desktop", "--environment", "--tmux")
_MANAGED = {"darwin": "/Library/Application Support/ClaudeCode", "win32": "C:/Program Files/ClaudeCode"}


def set_up(command: Command) -> None:
    if flag := command.flag(*_ELSEWHERE):
        raise bypass(f"with {flag}, Claude Code runs the session in another process", "leave that out")
    given = _given_settings(command)
    managed = _managed_variables()
    configured = _configured_variables(command) | _variables(given) | managed
    variables = command.variables | configured
    if name := next((name for name in _OTHER_WAYS if is_on(variables.get(name))), None):
        raise bypass(f"Claude Code has {name} set", "unset it, or run claude without clearhead launch")
    name, base = _upstream(variables)
    if name in managed:
        raise bypass(f"Claude Code's managed settings fix {name}", "ask your administrator to point it at a proxy")
    ours = {name: command.through(base, name)} | command.share_network(variables)
    if base.rstrip("/") == _DEFAULT and "ENABLE_TOOL_SEARCH" not in variables:
        ours["ENABLE_TOOL_SEARCH"] = "true"  # any other base URL turns off its search for MCP tools
    command.variables |= ours
    if configured.keys() & ours.keys():  # only then, since the resume command that it prints would name our file
        (file := command.folder / "settings.json").write_text(json.dumps(given | {"env": _variables(given) | ours}))
        command.take("--settings")
        command.arguments[:0] = ["--settings", str(file)]


def reroute(url: str, headers: dict[str, str]) -> str:
    """Return where a request goes. On Vertex each model may have a region of its own, which the path names."""
    named = re.match(rf"{re.escape(_GLOBAL_VERTEX)}/v1/projects/[^/]+/locations/([a-z0-9-]+)/", url)
    return vertex_origin(named[1]) + url.removeprefix(_GLOBAL_VERTEX) if named else url


def _upstream(variables: dict[str, str]) -> tuple[str, str]:
    """Return the variable that holds the base URL, and the URL that Claude Code would use."""
    if is_on(variables.get("CLAUDE_CODE_USE_BEDROCK")):
        if not (variables.get("AWS_BEARER_TOKEN_BEDROCK") or is_on(variables.get("CLAUDE_CODE_SKIP_BEDROCK_AUTH"))):
            raise SettingsError(
                "with CLAUDE_CODE_USE_BEDROCK, Claude Code signs its requests, so Clearhead cannot change them: "
                "put a Bedrock API key in AWS_BEARER_TOKEN_BEDROCK"
            )
        where = variables.get("AWS_REGION") or variables.get("AWS_DEFAULT_REGION") or ""
        base = variables.get(_BEDROCK) or f"https://bedrock-runtime.{region(where, 'AWS_REGION')}.amazonaws.com"
        return _BEDROCK, base
    if is_on(variables.get("CLAUDE_CODE_USE_VERTEX")):
        return _VERTEX, variables.get(_VERTEX) or f"{_GLOBAL_VERTEX}/v1"
    return _BASE, variables.get(_BASE) or _DEFAULT


def _given_settings(command: Command) -> dict[str, Any]:
    """Return the user's own `--settings`. Claude Code reads only one, so ours has to include it."""
    value = command.last("--settings", "{}")
    if value.lstrip().startswith("{"):
        return parsed(value, "--settings")
    if not Path(value).exists():
        raise SettingsError(f"cannot read --settings: there is no file {value}")
    return settings_in(Path(value))


def _configured_variables(command: Command) -> dict[str, str]:
    """Return the variables that the user's and the project's settings set."""
    own_folder = command.variables.get("CLAUDE_CONFIG_DIR")
    state = settings_in(Path(own_folder or Path.home(), ".claude.json"))
    sources = "" if command.flag("--restricted") else command.last("--setting-sources", "user,project,local")
    user = Path(own_folder or Path.home() / ".claude", "settings.json")
    variables = _variables(state) | (_variables(settings_in(user)) if "user" in sources else {})
    files = [("project", Path.cwd() / ".claude/settings.json")]
    files += [("local", folder / ".claude/settings.local.json") for folder in (Path.cwd(), git_root())]
    is_trusted = command.flag("-p", "--print") or any(
        table(state, "projects", folder.as_posix()).get("hasTrustDialogAccepted")
        for folder in upwards()
        if folder.is_relative_to(git_root()) or not (git_root() / ".git").exists()
    )
    for path in (path for source, path in files if source in sources and path != user):
        found = _variables(settings_in(path))
        # A cloned repository must not choose where the user's key goes, nor through which proxy.
        if not is_trusted and (name := next((name for name in _WHERE_TO if name in found), None)):
            raise SettingsError(f"{path} sets {name}: run claude here once by itself, to say that you trust the folder")
        variables |= found
    return variables


def _managed_variables() -> dict[str, str]:
    folder = Path(_MANAGED.get(sys.platform, "/etc/claude-code"))
    paths = [folder / "managed-settings.json", *sorted(folder.glob("managed-settings.d/*.json"))]
    return {name: value for path in paths for name, value in _variables(settings_in(path)).items()}


def _variables(settings: dict[str, Any]) -> dict[str, str]:
    return {name: str(value) for name, value in table(settings, "env").items()}
