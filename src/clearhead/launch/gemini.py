"""Point Gemini CLI at the proxy. Each way to log in has a variable, and all are set, since `/auth` can change it."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Any

from clearhead.errors import SettingsError
from clearhead.launch.command import (
    Command,
    bypass,
    is_on,
    region,
    settings_in,
    table,
    upwards,
    variables_in,
    vertex_origin,
)

_API = "GOOGLE_GEMINI_BASE_URL"
_SYSTEM = {"darwin": "/Library/Application Support/GeminiCli", "win32": "C:/ProgramData/gemini-cli"}
_LOCATION = "GOOGLE_CLOUD_LOCATION"


def set_up(command: Command) -> None:
    home = Path(command.variables.get("GEMINI_CLI_HOME") or Path.home())
    user = home / ".gemini/settings.json"
    system = Path(_SYSTEM.get(sys.platform, "/etc/gemini-cli"), "settings.json")
    system = Path(command.variables.get("GEMINI_CLI_SYSTEM_SETTINGS_PATH") or system)
    layers = [settings_in(path) for path in (system.with_name("system-defaults.json"), user)]
    is_trusted = _is_trusted(command, home, layers)
    layers += [settings_in(Path(".gemini/settings.json")) if is_trusted else {}, settings_in(system)]
    variables = _dotenv(command, home, layers, is_trusted) | command.variables
    _check_sandbox(command, variables, layers)
    _check_login(command, variables, layers, user)
    defaults = {
        _API: "https://generativelanguage.googleapis.com",
        "GOOGLE_VERTEX_BASE_URL": _vertex(variables),
        "CODE_ASSIST_ENDPOINT": "https://cloudcode-pa.googleapis.com",
    }
    command.variables |= {name: command.through(variables.get(name) or url, name) for name, url in defaults.items()}
    command.share_network(variables)


def _vertex(variables: dict[str, str]) -> str:
    location = region(variables.get(_LOCATION) or "global", _LOCATION)
    return vertex_origin("global" if variables.get("GOOGLE_API_KEY") and location not in ("us", "eu") else location)


def _check_sandbox(command: Command, variables: dict[str, str], layers: list[dict[str, Any]]) -> None:
    sandbox = variables.get("GEMINI_SANDBOX") or command.flag("-s", "--sandbox") or _last(layers, "tools", "sandbox")
    sandbox = sandbox.get("enabled") if isinstance(sandbox, dict) else sandbox
    is_seatbelt = sys.platform == "darwin" and sandbox not in ("docker", "podman")
    if is_on(sandbox) and not is_seatbelt:
        raise bypass("Gemini CLI would run in a container, away from this machine's ports", "set GEMINI_SANDBOX=false")


def _check_login(command: Command, variables: dict[str, str], layers: list[dict[str, Any]], user: Path) -> None:
    """Gemini CLI takes a base URL beside a key for a login by gateway, which it then refuses unless it can ask."""
    is_chosen = _last(layers, "security", "auth", "selectedType") or _last(layers, "security", "auth", "useExternal")
    is_google = "true" in (variables.get("GOOGLE_GENAI_USE_GCA"), variables.get("GOOGLE_GENAI_USE_VERTEXAI"))
    is_headless = command.flag("-p", "--prompt") or not (sys.stdin.isatty() and sys.stdout.isatty())
    if is_headless and not (is_chosen or is_google or command.flag("-h", "--help", "-v", "--version")):
        raise SettingsError(
            "Gemini CLI uses a proxy only once a way to log in is chosen: run gemini and choose one, or put "
            f'{{"security": {{"auth": {{"selectedType": "gemini-api-key"}}}}}} in {user}'
        )


def _dotenv(command: Command, home: Path, layers: list[dict[str, Any]], is_trusted: bool) -> dict[str, str]:
    """Return what Gemini CLI takes from the nearest `.env`. A folder that is not trusted cannot name an upstream."""
    skips_local = command.flag("--ignore-env") or _last(layers, "advanced", "ignoreLocalEnv")
    paths = []
    for folder in (*upwards(), home):
        if is_trusted:
            paths.append(folder / ".gemini/.env")
        if folder == home or not skips_local:
            paths.append(folder / ".env")
    found = next((variables_in(path) for path in paths if path.exists()), {})
    return {name: value for name, value in found.items() if is_trusted or name in ("GOOGLE_API_KEY", _LOCATION)}


def _is_trusted(command: Command, home: Path, layers: list[dict[str, Any]]) -> bool:
    said = command.variables.get("GEMINI_CLI_TRUST_WORKSPACE")
    if said == "false" or command.variables.get("GEMINI_RESTRICTED_MODE") == "true":
        return False
    if said == "true" or command.flag("--skip-trust") or _last(layers, "security", "folderTrust", "enabled") is False:
        return True
    file = command.variables.get("GEMINI_CLI_TRUSTED_FOLDERS_PATH") or home / ".gemini/trustedFolders.json"
    rules = [
        (len(path), level != "DO_NOT_TRUST")
        for path, level in settings_in(Path(file)).items()
        if Path.cwd().is_relative_to((Path(path).parent if level == "TRUST_PARENT" else Path(path)).resolve())
    ]
    return bool(rules) and max(rules)[1]


def _last(layers: list[dict[str, Any]], *keys: str) -> Any:
    tables = [table(layer, *keys[:-1]) for layer in layers]
    return next((each[keys[-1]] for each in reversed(tables) if keys[-1] in each), None)
