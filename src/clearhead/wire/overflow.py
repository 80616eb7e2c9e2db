"""Read the size of an upstream's window from its errors and from the pages on which it describes itself."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import NamedTuple

from clearhead.text import as_json, strings_in
from clearhead.wire.formats import FORMATS
from clearhead.wire.plain import Json

WINDOW_PAGES = ("/props", "/v1/models")
OLLAMA_PAGE = "/api/ps"
"""It lists only the models that are loaded, so it is of use only after a reply."""
_READ = 10_000
_TOO_LARGE = 413
_PASSING = re.compile(
    r"overloaded|rate_limit|slow_down|unavailable|(?:api|server|timeout)_error|:(?:408|429|5\d\d)\b"
    r"|(?:throttling|Unavailable|internalServer|modelTimeout|modelStreamError)Exception"
)
_HOLDERS = ("response", "error", "message", "detail", "metadata", "raw")
_CODES = ("code", "type", "n_ctx", "n_prompt_tokens")
# Those of all formats, since a gateway passes on its provider's error whatever the format of the request.
_PHRASES = [wire.overflow_phrases for wire in FORMATS.values()]
_SIGNS = re.compile("|".join(phrase for each in _PHRASES for phrase in each.signs), re.IGNORECASE)
_WINDOW = re.compile("|".join(phrase for each in _PHRASES for phrase in each.window))
_PROMPT = re.compile("|".join(phrase for each in _PHRASES for phrase in each.prompt))
_WITH_REPLY = re.compile("|".join(phrase for each in _PHRASES for phrase in each.counts_reply))


class Window(NamedTuple):
    """The most tokens that a server takes."""

    tokens: int
    holds_reply: bool
    """Whether the server refuses a request unless the longest reply that it allows fits as well."""


class Overflow(NamedTuple):
    """An error which says that a prompt was too long, with the figures that it gives."""

    window: Window | None
    prompt: int | None
    """The size of the refused prompt, by the server's count."""
    message: str = ""
    code: str = ""
    """The error's code, type and figures, which cannot be an echo."""
    is_of_bytes: bool = False
    """Whether it was the body that was too large, whatever its tokens."""

    def less_echoes(self, request: Json) -> Overflow | None:
        """Read it again without the words that it may only have quoted from the request. None if no sign is left."""
        if self.is_of_bytes:
            return self
        sent = _flat(" ".join(strings_in(request))).lower()
        return _overflow(self.message, self.code, lambda phrase: phrase.lower() in sent)


def overflow_in(body: bytes, status: int = 400) -> Overflow | None:
    """Return the overflow that an error's body reports, if it reports one.

    Only its own message and code are read. Its other fields may repeat the request or a model's output.
    """
    overflow = _overflow(*_message_and_code(body), lambda _: False)
    return overflow or (Overflow(None, None, is_of_bytes=True) if status == _TOO_LARGE else None)


def is_passing(body: bytes) -> bool:
    """Return whether an error within a stream, which has no status, is one that may be gone at the next attempt."""
    return bool(_PASSING.search(_message_and_code(body)[1]))


def _message_and_code(body: bytes) -> tuple[str, str]:
    text = body.decode(errors="replace")
    is_event = text.lstrip().startswith(("data:", "event:"))
    parsed = as_json(text.partition("data:")[2] if is_event else text)
    messages, codes = _said(parsed) if isinstance(parsed, dict | list) else ([text], [])
    return _flat(" ".join(messages)[:_READ]), " ".join(codes)


def _said(node: object) -> tuple[list[str], list[str]]:
    """Return an error's messages and codes. Gemini wraps it in a list, and a gateway nests its provider's in `raw`."""
    node = node[0] if isinstance(node, list) and node else node
    if not isinstance(node, dict):
        return [node] if isinstance(node, str) else [], []
    messages: list[str] = []
    codes = [f'"{key}":{node[key]}' for key in _CODES if isinstance(node.get(key), str | int)]
    for key in _HOLDERS:
        if isinstance(inner := node.get(key), dict | str):
            inner_messages, inner_codes = _said((key == "raw" and as_json(str(inner))) or inner)
            messages, codes = messages + inner_messages, codes + inner_codes
    return messages, codes


def _overflow(message: str, code: str, is_echo: Callable[[str], bool]) -> Overflow | None:
    def own(pattern: re.Pattern[str]) -> re.Match[str] | None:
        return pattern.search(code) or next((each for each in pattern.finditer(message) if not is_echo(each[0])), None)

    window, prompt = own(_WINDOW), own(_PROMPT)
    # An agent may well have read of an overflow before it has one. Then the figures of this one differ.
    if not (own(_SIGNS) or (_SIGNS.search(message) and (window or prompt))):
        return None
    return Overflow(
        Window(int(window[window.lastindex or 0]), bool(_WITH_REPLY.search(message))) if window else None,
        int(prompt[prompt.lastindex or 0]) if prompt else None,
        message,
        code,
    )


def _flat(text: str) -> str:
    """Even out the spaces and escapes that an echo may have changed."""
    return " ".join(text.replace("\\u003e", ">").replace("&gt;", ">").replace("\\n", " ").replace("\\", "").split())


def error_in(body: bytes) -> Json | None:
    """Return an error response's body, if it has the usual shape. Gemini wraps it in a list."""
    parsed = as_json(body.decode(errors="replace"))
    first = parsed[0] if isinstance(parsed, list) and parsed else parsed
    return first if isinstance(first, dict) and isinstance(first.get("error"), dict) else None


def is_ollamas(response: Json) -> bool:
    """Return whether a response is from Ollama, which silently drops the oldest messages of a prompt too long."""
    return response.get("system_fingerprint") == "fp_ollama"


def ollama_window(description: Json, model: str) -> Window | None:
    """Return a model's window from the page `OLLAMA_PAGE`."""
    loaded = description.get("models")
    for each in loaded if isinstance(loaded, list) else []:
        is_it = isinstance(each, dict) and each.get("name") in (model, f"{model}:latest")
        if is_it and isinstance(size := each.get("context_length"), int) and size > 0:
            return Window(size, False)
    return None


def windows_in(description: Json) -> dict[str, Window]:
    """Return the windows on a page: by model from vLLM's `/v1/models`, and under "" from llama.cpp's `/props`."""
    settings, models = description.get("default_generation_settings"), description.get("data")
    found = {"": (settings.get("n_ctx"), False)} if isinstance(settings, dict) else {}
    for model in models if isinstance(models, list) else []:
        if isinstance(model, dict):
            found[str(model.get("id"))] = model.get("max_model_len"), True
    return {name: Window(size, holds) for name, (size, holds) in found.items() if isinstance(size, int) and size > 0}
