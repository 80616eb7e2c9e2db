"""What an upstream's errors and its description of itself say about its window."""

from __future__ import annotations

import re
from typing import NamedTuple

from clearhead.text import as_json
from clearhead.wire.plain import Json

WINDOW_PAGES = ("/props", "/v1/models")
_READ = 10_000
_SIGNS = re.compile(
    r"context_length_exceeded|exceed_context_size|prompt is too long|maximum context length|"
    r"exceeds? the (?:available )?context (?:window|size)|exceeds the maximum number of tokens|exceed context limit",
    re.IGNORECASE,
)
_WINDOW = re.compile(
    r'(?:"n_ctx": ?|maximum context length is |\d > |tokens > |tokens allowed \(?|configured limit of )(\d{3,9})'
)
_PROMPT = re.compile(
    r'(?:"n_prompt_tokens": ?|too long: |token count \(|resulted in |context limit: |request has )(\d{1,9})'
    r"|\((\d{1,9}) in the messages"
)
_WITH_REPLY = re.compile(r"maximum context length|exceed context limit")


class Window(NamedTuple):
    tokens: int
    holds_reply: bool
    """Whether the server refuses a request unless the longest reply that it allows fits as well."""


class Overflow(NamedTuple):
    window: Window | None
    prompt: int | None
    """The size of the refused prompt, by the server's count."""


def overflow_in(body: bytes) -> Overflow | None:
    text = body[-_READ:].decode(errors="replace").replace("\\u003e", ">")
    if not _SIGNS.search(text):
        return None
    window, prompt = _WINDOW.search(text), _PROMPT.search(text)
    return Overflow(
        Window(int(window[1]), bool(_WITH_REPLY.search(text))) if window else None,
        int(prompt[1] or prompt[2]) if prompt else None,
    )


def refuses_metering(body: bytes) -> bool:
    return b"stream_options" in body


def error_in(body: bytes) -> Json | None:
    """An error response's body, if it has the usual shape. Gemini wraps it in a list."""
    parsed = as_json(body.decode(errors="replace"))
    first = parsed[0] if isinstance(parsed, list) and parsed else parsed
    return first if isinstance(first, dict) and isinstance(first.get("error"), dict) else None


def windows_in(description: Json) -> dict[str, Window]:
    """By model, from vLLM's `/v1/models`; under "", from llama.cpp's `/props`."""
    settings, models = description.get("default_generation_settings"), description.get("data")
    found = {"": (settings.get("n_ctx"), False)} if isinstance(settings, dict) else {}
    for model in models if isinstance(models, list) else []:
        if isinstance(model, dict):
            found[str(model.get("id"))] = model.get("max_model_len"), True
    return {name: Window(size, holds) for name, (size, holds) in found.items() if isinstance(size, int) and size > 0}
