"""The command that starts an agent, and readers for the files in which agents keep their settings."""

from __future__ import annotations

import io
import json
import os
import re
import tomllib
import urllib.request
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import dotenv
import yaml

from clearhead.errors import SettingsError
from clearhead.proxy import network
from clearhead.proxy.routes import private_url


@dataclass
class Command:
    """An agent's arguments and environment, which its set-up changes so that it calls the proxy.

    Other users of the machine can read the arguments, so the token goes only into `variables` or a private file.
    """

    arguments: list[str]
    variables: dict[str, str]
    proxy: str
    token: str
    folder: Path
    """Private, and removed when the agent has ended."""
    has_budget: bool = False
    """Whether the user has given a budget, and the proxy enforces it."""

    def through(self, base: str, name: str) -> str:
        """Return the URL that leads to `base` through the proxy. `name` says where `base` was set, for the error."""
        return private_url(self.proxy, self.token, base, name)

    def values(self, *flags: str) -> list[str]:
        """Return the values that the arguments give to a flag, under any of its names."""
        return self._split(flags)[0]

    def last(self, flag: str, default: str) -> str:
        """Return the last value that the arguments give to a flag, or else the default."""
        values = self.values(flag)
        return values[-1] if values else default

    def take(self, *flags: str) -> list[str]:
        """Return a flag's values, and remove it from the arguments."""
        values, self.arguments = self._split(flags)
        return values

    def flag(self, *flags: str) -> str | None:
        """Return the first of these flags that is among the arguments."""
        given = {each.partition("=")[0] for each in self.arguments[: self._end]}
        return next((flag for flag in flags if flag in given), None)

    def share_network(self, configured: Mapping[str, str]) -> dict[str, str]:
        """Take on the proxy and certificates of the agent's own settings, since we now connect in its place.

        Return the variables that keep its calls to us away from that proxy, which are also set.
        """
        os.environ.update({name: configured[name] for name in network.VARIABLES if name in configured})
        if not urllib.request.getproxies():
            return {}
        listed = configured.get("no_proxy") or configured.get("NO_PROXY") or ""
        direct = listed if listed == "*" else f"{listed},127.0.0.1".lstrip(",")
        changed = {"NO_PROXY": direct, "no_proxy": direct}
        self.variables |= changed
        return changed

    @property
    def _end(self) -> int:
        """Where the flags end."""
        return self.arguments.index("--") if "--" in self.arguments else len(self.arguments)

    def _split(self, flags: tuple[str, ...]) -> tuple[list[str], list[str]]:
        values = []
        others = []
        words = iter(self.arguments[: self._end])
        for word in words:
            name, has_value, value = word.partition("=")
            if name in flags and (given := value if has_value else next(words, None)) is not None:
                values.append(given)
            else:
                others.append(word)
        return values, others + self.arguments[self._end :]


def bypass(cause: str, remedy: str) -> SettingsError:
    """Return the error for a set-up under which the agent's requests would not reach the proxy."""
    return SettingsError(f"{cause}, so its requests would bypass Clearhead: {remedy}")


def region(value: str, name: str) -> str:
    """Return a cloud's region, checked, since it becomes part of a host's name."""
    if not re.fullmatch(r"[a-z0-9-]+", value):
        raise SettingsError(f"bad {name}: expected the name of a region")
    return value


def vertex_origin(location: str) -> str:
    if location in ("us", "eu"):
        return f"https://aiplatform.{location}.rep.googleapis.com"
    return f"https://{'' if location == 'global' else f'{location}-'}aiplatform.googleapis.com"


def is_on(value: object) -> bool:
    return str(value or "").strip().lower() not in ("", "0", "false", "no", "off")


def upwards() -> list[Path]:
    """Return the working folder and those above it."""
    return [Path.cwd(), *Path.cwd().parents]


def git_root() -> Path:
    """Return the root of the repository that we are in, or else the working folder."""
    return next((folder for folder in upwards() if (folder / ".git").exists()), Path.cwd())


# Files of settings

_STRING = r'("(?:\\.|[^"\\])*")'
_COMMENT, _TRAILING_COMMA = r"//[^\n]*|/\*.*?\*/", r",(?=\s*[}\]])"


def loose_json(text: str) -> Any:
    """Parse JSON that may have comments and trailing commas."""
    for extra in (_COMMENT, _TRAILING_COMMA):
        text = re.sub(f"{_STRING}|{extra}", r"\1", text, flags=re.S)
    return json.loads(text.strip() or "{}")


def parsed(text: str, name: str, parse: Callable[[str], Any] = loose_json) -> dict[str, Any]:
    """Return the settings in a text. One that cannot be read is an error, since it may name the user's upstream."""
    try:
        settings = parse(text) or {}
    except (ValueError, yaml.YAMLError) as error:
        raise SettingsError(f"cannot read {name}: {str(error).splitlines()[0]}") from None
    if not isinstance(settings, dict):
        raise SettingsError(f"cannot read {name}: expected names with their values")
    return settings


def settings_in(path: Path, parse: Callable[[str], Any] = loose_json) -> dict[str, Any]:
    """Return the settings in a file. There are none if it does not exist."""
    try:
        return parsed(path.read_text("utf-8-sig", "replace"), str(path), parse)
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError):  # `.env` may be a virtual environment
        return {}
    except OSError as error:
        raise SettingsError(f"cannot read {path}: {error.strerror}") from None


def toml_in(path: Path) -> dict[str, Any]:
    return settings_in(path, tomllib.loads)


def variables_in(path: Path) -> dict[str, str]:
    """Return the variables of a `.env` file."""
    found = settings_in(path, lambda text: dotenv.dotenv_values(stream=io.StringIO(text)))
    return {name: value for name, value in found.items() if value is not None}


def table(settings: Mapping[str, Any], *keys: str) -> dict[str, Any]:
    """Return the nested table under these keys. It is empty if there is none."""
    for key in keys:
        settings = found if isinstance(found := settings.get(key), dict) else {}
    return dict(settings)
