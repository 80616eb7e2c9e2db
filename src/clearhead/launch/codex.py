"""Point Codex at the proxy, with `-c`. The token goes in a header, which Codex fills from a variable."""

from __future__ import annotations

import json
import tomllib
from pathlib import Path
from typing import Any

from clearhead.errors import SettingsError
from clearhead.launch.command import Command, bypass, table, toml_in, variables_in
from clearhead.proxy.access import TOKEN_HEADER
from clearhead.proxy.routes import private_url

_API, _CHATGPT = "https://api.openai.com/v1", "https://chatgpt.com/backend-api/codex"
_SYSTEM = Path("/etc/codex")
_TOKEN = "CODEX_CLEARHEAD_TOKEN"
# The built-in provider takes no new header, so the token rides in one that it has. A provider of our own would do, but
# Codex ties each session to its provider, and could not resume it without us.
_PROJECT = "OPENAI_PROJECT"
_PROJECT_HEADER = "openai-project"
_MARK = "clearhead:"


def set_up(command: Command) -> None:
    if flag := command.flag("--remote", "--cloud"):
        raise bypass(f"with {flag}, Codex runs the session on another server", "leave that out")
    home = Path(command.variables.get("CODEX_HOME") or Path.home() / ".codex")
    overrides, dotenv = command.take("-c", "--config"), variables_in(home / ".env")
    layers = _layers(command, home, overrides)
    name = "oss" if command.flag("--oss") else _last(layers, "model_provider") or "openai"
    providers = [table(layer, "model_providers", name) for layer in layers]
    changes: dict[str, object]
    if name == "openai":
        if _PROJECT in dotenv:
            raise SettingsError(f"move {_PROJECT} from {home / '.env'} to your environment: we have to add to it")
        project = command.variables.get(_PROJECT, "")
        command.variables[_PROJECT] = f"{_MARK}{command.token}:{project}"
        changes = {"openai_base_url": _through(command, _last(layers, "openai_base_url"))}
        changes[f"shell_environment_policy.set.{_PROJECT}"] = project  # the commands that it runs get the user's own
    elif _last(providers, "name") or _last(providers, "base_url"):
        command.variables[_TOKEN] = command.token
        changes = {
            f"model_providers.{name}.base_url": _through(command, _last(providers, "base_url")),
            f"model_providers.{name}.env_http_headers.{TOKEN_HEADER}": _TOKEN,
            f"model_providers.{name}.supports_websockets": False,
        }
    else:
        remedy = "give it a name and a base_url of your own under model_providers in config.toml"
        raise bypass(f"Codex has no base URL that can be changed for the provider {name}", remedy)
    overrides += [f"{key}={json.dumps(value)}" for key, value in changes.items()]
    command.arguments[:0] = [word for override in overrides for word in ("-c", override)]
    command.share_network(command.variables | dotenv)


def reroute(url: str, headers: dict[str, str]) -> str:
    """Put the token into its own header, and return where the request goes.

    A ChatGPT login has a server of its own, and may begin while Codex runs.
    """
    if headers.get(_PROJECT_HEADER, "").startswith(_MARK):
        headers[TOKEN_HEADER], _, project = headers.pop(_PROJECT_HEADER).removeprefix(_MARK).partition(":")
        if project:
            headers[_PROJECT_HEADER] = project
    is_chatgpt = "chatgpt-account-id" in headers and url.startswith(f"{_API}/")
    return _CHATGPT + url.removeprefix(_API) if is_chatgpt else url


def _through(command: Command, base: str) -> str:
    return private_url(command.proxy, "-", base or _API, "base URL in Codex's config.toml")


def _layers(command: Command, home: Path, overrides: list[str]) -> list[dict[str, Any]]:
    """Return Codex's settings, with those that win last. A project's own cannot name a provider."""
    if {"model_provider", "model_providers", "openai_base_url"} & toml_in(_SYSTEM / "managed_config.toml").keys():
        raise bypass("Codex's managed settings fix its provider", "ask your administrator to point it at a proxy")
    paths = [_SYSTEM / "config.toml", *([] if command.flag("--ignore-user-config") else [home / "config.toml"])]
    paths += [home / f"{profile}.config.toml" for profile in command.values("-p", "--profile")]
    return [*map(toml_in, paths), *map(_override, overrides)]


def _override(text: str) -> dict[str, Any]:
    """Read `a.b=value` as Codex does: a value that is not TOML is a string."""
    path, _, raw = text.partition("=")
    try:
        value: Any = tomllib.loads(f"value={raw}")["value"]
    except ValueError:
        value = raw.strip()
    for key in reversed(path.strip().split(".")):
        value = {key: value}
    return dict(value)


def _last(layers: list[dict[str, Any]], key: str) -> str:
    return next((str(layer[key]) for layer in reversed(layers) if key in layer), "")
