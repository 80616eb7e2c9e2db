"""An agent on a real SDK, in any format, and the two ways to put Clearhead under it."""

import contextlib
import json
from types import SimpleNamespace

import anthropic
import openai
from google.genai import errors

from clearhead.integrations.wrap import wrap
from support import clouds, gemini_client
from support.script import Script
from support.servers import proxy

WIRES = ("chat", "responses", "anthropic")
API_ERRORS = (openai.APIError, anthropic.APIError, errors.APIError)


def sdk(wire, url, key="dummy", asynchronous=False, **options):
    if wire == "gemini":
        return gemini_client.client(url, key, **options)
    if wire == "converse":
        return clouds.boto(url)
    options = {"api_key": key, "max_retries": 0} | options
    if wire == "anthropic":
        return (anthropic.AsyncAnthropic if asynchronous else anthropic.Anthropic)(base_url=url, **options)
    return (openai.AsyncOpenAI if asynchronous else openai.OpenAI)(base_url=f"{url}/v1", **options)


def endpoint(wire, client):
    if wire == "gemini":
        return gemini_client.Endpoint(client)
    if wire == "converse":
        return SimpleNamespace(create=lambda extra_headers=None, **request: client.converse(**request))
    return (
        client.messages if wire == "anthropic" else client.responses if wire == "responses" else client.chat.completions
    )


def strict(tools):
    """OpenAI's chat helpers take no others."""
    return [tool | {"function": tool["function"] | {"strict": True}} if "function" in tool else tool for tool in tools]


def final_of(wire, stream):
    kind = {"chat": "completion", "responses": "response", "anthropic": "message"}[wire]
    return getattr(stream, f"get_final_{kind}")()


@contextlib.contextmanager
def through(way, wire, upstream, store=None, **settings):
    """An SDK client that reaches the upstream through `wrap` or through the proxy."""
    with contextlib.ExitStack() as stack:
        url = stack.enter_context(proxy(upstream.url, store, settings=settings)) if way == "proxy" else upstream.url
        client = stack.enter_context(sdk(wire, url))
        yield wrap(client, store=store, **settings) if way == "wrap" else client


class Agent(Script):
    """It echoes each reply as the SDK's own objects dump it, with their nulls."""

    def __init__(self, wire, client, stream=False, **script):
        super().__init__(wire, **script)
        self.client, self.stream = client, stream
        self.model = {"anthropic": "claude-opus-5", "gemini": "gemini-3-pro-preview"}.get(wire, "gpt-5")
        self.headers, self.events = {}, []

    def ask(self):
        """Send the history, add the reply to it, and return the SDK's object."""
        request, api = self.request() | {"extra_headers": self.headers}, endpoint(self.wire, self.client)
        if not self.stream:
            return self.take(api.create(**request))
        if self.wire == "gemini":
            return gemini_client.take(self, api.stream(**request))
        if self.wire == "chat":
            request["tools"] = strict(request["tools"])
            request["stream_options"] = {"include_usage": True}
        with api.stream(**request) as stream:
            self.events = list(stream)
            return self.take(final_of(self.wire, stream))

    def take(self, reply):
        if self.wire == "gemini":
            return gemini_client.take(self, [reply])
        if self.wire == "converse":
            clouds.take(self, reply["output"]["message"]["content"])
            return reply
        self.reply = dumped = reply.model_dump(mode="json", warnings=False)
        if self.wire == "chat":
            message = dumped["choices"][0]["message"]
            self.history.append(message)
            self.text = message["content"] or ""
            calls = [each | each["function"] for each in message["tool_calls"] or []]
        elif self.wire == "responses":
            self.history += dumped["output"]
            self.text = reply.output_text
            calls = [item | {"id": item["call_id"]} for item in dumped["output"] if item["type"] == "function_call"]
        else:
            self.history.append({"role": "assistant", "content": [_filled(block) for block in dumped["content"]]})
            self.text = "".join(block["text"] for block in dumped["content"] if block["type"] == "text")
            calls = [b | {"arguments": json.dumps(b["input"])} for b in dumped["content"] if b["type"] == "tool_use"]
        self.open_calls = [(each["id"], each["name"], json.loads(each["arguments"])) for each in calls]
        return reply

    def answer(self, result):
        if self.wire == "gemini":
            self.history.append(gemini_client.results(self.open_calls, result))
            return self
        pairs = [(id, result) for id, _, _ in self.open_calls]
        turn = getattr(self, f"_{self.wire}")(pairs, "", {}, None, None)
        self.history += turn[len(pairs) if self.wire == "responses" else 1 :]
        return self


def _filled(block):
    return {key: value for key, value in block.items() if value is not None}
