"""Call a summarising model: a chat endpoint, or the user's function."""

from __future__ import annotations

import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from clearhead import prices
from clearhead.prices import Usage
from clearhead.settings import SummariserSettings
from clearhead.text import tokens
from clearhead.waiting import finished, within
from clearhead.wire.formats import usage_of
from clearhead.wire.plain import Json, plain, string

Function = Callable[[list[dict[str, str]]], object]
"""Takes chat messages. Returns the text or a chat completion, at once or as a coroutine."""

# For a model that is not listed. It errs on the small side, since an overflow loses the call.
_DEFAULT_WINDOW = 16_000
# Its tokenizer may count more than ours.
_MARGIN = 1.25


class Reply(NamedTuple):
    """A model's answer and its usage. `fault` says why it cannot be used, if it cannot."""

    text: str
    usage: Usage
    fault: str


@dataclass(frozen=True)
class Summariser:
    """A separate model that writes briefs and summaries: the user's function, or a chat endpoint."""

    settings: SummariserSettings
    function: Function | None

    @property
    def window(self) -> int:
        """Its context window in our tokens, or 0 if there is no summariser."""
        if not (self.function or self.settings.url):
            return 0
        return int((self.settings.window or prices.window(self.settings.model) or _DEFAULT_WINDOW) / _MARGIN)

    def ask(self, instructions: str, text: str, most: int) -> Reply:
        """Return its reply.

        A call that fails is not tried again: the agent is waiting, and quoting is always possible.
        """
        if not self.window:
            raise ValueError("there is no summariser")
        messages = [{"role": "system", "content": instructions}, {"role": "user", "content": text}]
        response = within(self.settings.timeout, lambda: self._call(messages, most))
        if isinstance(response, str):
            said = response
            ending = "stop"
            usage = None
        else:
            match body := plain(response):
                case {"choices": [{"message": dict(message), "finish_reason": ending}, *_]}:
                    said, usage = string(message.get("content")), usage_of(body)
                case _:
                    raise ValueError("the summariser's answer is no chat completion")
        fault = "its reply is blank" if not said.strip() else "" if ending == "stop" else f"it stopped short ({ending})"
        return Reply(said.strip(), usage or Usage(0, tokens.count(instructions + text), tokens.count(said)), fault)

    def _call(self, messages: list[dict[str, str]], most: int) -> Any:
        if self.function is None:
            return self._post({"model": self.settings.model, "messages": messages, **self._limit(most)})
        return finished(self.function(messages))

    def _limit(self, most: int) -> Json:
        """Return the field that limits the reply's length, if the model takes one.

        OpenAI's reasoning models refuse `max_tokens`, and their limit would also count the reasoning.
        """
        return {} if self.settings.model.startswith(("o1", "o3", "o4", "gpt-5", "gpt-6")) else {"max_tokens": most}

    def _post(self, body: Json) -> Any:
        import urllib.request

        url = f"{str(self.settings.url).rstrip('/')}/chat/completions"
        request = urllib.request.Request(url, json.dumps(body).encode(), {"Content-Type": "application/json"})
        if self.settings.api_key:
            request.add_unredirected_header("Authorization", f"Bearer {self.settings.api_key}")
        try:
            with urllib.request.urlopen(request, timeout=self.settings.timeout) as response:
                return json.load(response)
        except urllib.error.HTTPError as error:
            with error:
                raise ValueError(f"the summariser answered {error.code}") from None
