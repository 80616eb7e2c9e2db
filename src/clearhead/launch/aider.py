"""Point Aider at the proxy. Each provider has a variable in LiteLLM, and `set-env` beats Aider's `.env` files."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

import yaml

from clearhead.launch.command import Command, bypass, git_root, settings_in, variables_in

_PROVIDERS = {
    "openai": ("https://api.openai.com/v1", "OPENAI_BASE_URL", "OPENAI_API_BASE"),
    "anthropic": ("https://api.anthropic.com", "ANTHROPIC_API_BASE", "ANTHROPIC_BASE_URL"),
    "gemini": ("https://generativelanguage.googleapis.com/v1beta", "GEMINI_API_BASE"),
    "openrouter": ("https://openrouter.ai/api/v1", "OPENROUTER_API_BASE"),
    "deepseek": ("https://api.deepseek.com/beta", "DEEPSEEK_API_BASE"),
    "groq": ("https://api.groq.com/openai/v1", "GROQ_API_BASE"),
    "xai": ("https://api.x.ai/v1", "XAI_API_BASE"),
    "azure": ("", "AZURE_API_BASE"),
    "lm_studio": ("", "LM_STUDIO_API_BASE"),
    "hosted_vllm": ("", "HOSTED_VLLM_API_BASE"),
}
"""By the prefix of a model's name: the default base URL, then the variables that change it. The first one set wins."""
_NEVER = 10**9


def set_up(command: Command) -> None:
    folders = (Path.home(), git_root(), Path.cwd())
    paths = [*map(Path, command.values("-c", "--config"))] or [folder / ".aider.conf.yml" for folder in folders]
    config = {key: value for path in paths for key, value in settings_in(path, yaml.safe_load).items()}
    variables = dict(command.variables)

    def option(name: str) -> Any:
        given = command.values(f"--{name}")
        return given[-1] if given else variables.get(f"AIDER_{name.upper().replace('-', '_')}", config.get(name))

    for path in [*(folder / ".env" for folder in folders), Path(option("env-file") or ".env")]:
        variables |= variables_in(path)
    entries = command.take("--set-env") or _listed(option("set-env"))
    variables |= {name.strip(): value.strip() for name, _, value in (each.partition("=") for each in entries)}
    if base := option("openai-api-base"):
        variables["OPENAI_API_BASE"] = base
    provider, has_prefix, _ = str(option("model") or "").partition("/")
    if has_prefix and provider not in _PROVIDERS:
        raise bypass(f"Aider's model is from {provider}", f"choose one from {', '.join(_PROVIDERS)}")

    ours = command.share_network(variables)
    for default, *names in _PROVIDERS.values():
        name = next((name for name in names if variables.get(name)), names[0])
        if base := variables.get(name) or default:
            ours[names[0]] = command.through(base, name)
    command.variables["AIDER_SET_ENV"] = json.dumps(entries + [f"{name}={value}" for name, value in ours.items()])
    # Aider keeps its history under 8,192 tokens. With no budget, ours could fill the window, and would cost more.
    if command.has_budget and option("max-chat-history-tokens") is None:
        command.variables["AIDER_MAX_CHAT_HISTORY_TOKENS"] = str(_NEVER)


def _listed(value: Any) -> list[str]:
    """Return the entries of an option that may be one, a list, or a list written as a string."""
    value = yaml.safe_load(value) if isinstance(value, str) and value.startswith("[") else value
    return [str(each) for each in (value if isinstance(value, list) else [value]) if each]
