"""A strict provider on loopback, in every format, with a scripted model behind it.

    with Upstream([call("bash", command="ls"), Reply("Done.")], window=8_000) as upstream:
        OpenAI(base_url=f"{upstream.url}/v1", api_key="dummy")

It refuses what `validators.py` refuses (pairing, thinking signatures, cache markers), and a prompt past its window.
"""

import asyncio
import contextlib
import functools
import hashlib
import json
import threading
from dataclasses import dataclass, field
from typing import NamedTuple

from aiohttp import web

from clearhead.text import tokens
from support import gemini
from support.replies import Reply, call, pieces, streamed, whole
from support.script import strings_of, without_marks
from support.servers import on_a_thread
from support.validators import Refused, require, validate

__all__ = ["PATHS", "Raw", "Reply", "Upstream", "call", "prompt_tokens"]

PATHS = {"chat": "/v1/chat/completions", "responses": "/v1/responses", "anthropic": "/v1/messages"}
_WIRES = {path: wire for wire, path in PATHS.items()}
_count = functools.lru_cache(4096)(tokens.count)
_TEXT_SIGNS = (b'"text_delta"', b"output_text.delta", b'"delta": {"content"', b'[{"text": ', b'"delta": {"text"')


@dataclass
class Raw:
    """A response as given. A body that is a list of bytes is sent as a stream."""

    status: int
    body: object
    headers: dict = field(default_factory=dict)


class Seen(NamedTuple):
    method: str
    target: str
    headers: dict
    body: bytes


def prompt_tokens(request):
    read = [request.get(key) for key in ("system", "instructions", "tools", "messages", "input")]
    read += [request.get("systemInstruction"), request.get("contents"), request.get("toolConfig")]
    return sum(_count(text) for text in strings_of(without_marks(read)) if not text.startswith("sig:"))


class Upstream:
    """`model` is a list of replies to use up, or a function from a request to one. A string is a reply's text.

    Ids follow from the request, so that two runs can be compared. `pages` holds JSON for other paths.
    """

    def __init__(self, model=(), window=None, pages=None):
        self.model = model if callable(model) else list(model)
        self.window, self.pages = window, pages or {}
        self.seen = []
        """Every request, as it came."""
        self.requests = []
        """The bodies that reached the model."""
        self.refusals = []
        """Why each invalid request was refused."""
        self.overflows = 0
        self.hung_up = threading.Event()
        self._held = {}

    def __enter__(self):
        self._stack = contextlib.ExitStack()
        self.url = self._stack.enter_context(on_a_thread(self._serving()))
        return self

    def __exit__(self, *_):
        self._stack.close()

    @contextlib.asynccontextmanager
    async def _serving(self):
        app = web.Application(client_max_size=2**28)
        app.router.add_route("*", "/{path:.*}", self._handle)
        runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.1)
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 0, backlog=1024).start()
        yield f"http://127.0.0.1:{runner.addresses[0][1]}"
        await runner.cleanup()

    async def _handle(self, http):
        body = await http.read()
        self.seen.append(Seen(http.method, http.raw_path, {k.lower(): v for k, v in http.headers.items()}, body))
        wire = "gemini" if gemini.ENDPOINT.fullmatch(http.path) else _WIRES.get(http.path)
        if not wire or http.method != "POST":
            page = self.pages.get(http.path, Raw(404, {"error": {"message": "no such page"}}))
            return await self._send(http, page if isinstance(page, Raw) else Raw(200, page))
        try:
            request = gemini.posted(http.path, json.loads(body)) if wire == "gemini" else json.loads(body)
            request = self._checked(wire, request)
        except (Refused, KeyError, TypeError, ValueError) as error:
            self.refusals.append(repr(error))
            return await self._send(http, _error(wire, f"refused: {error!r}"))
        prompt = prompt_tokens(request)
        if self.window and prompt > self.window:
            self.overflows += 1
            return await self._send(http, _overflow(wire, prompt, self.window))
        self.requests.append(request)
        reply = self.model(request) if callable(self.model) else self.model.pop(0)
        if isinstance(reply, Raw):
            return await self._send(http, reply)
        reply = Reply(reply) if isinstance(reply, str) else reply
        tag = hashlib.sha256(json.dumps([without_marks(request), reply.text, reply.calls]).encode()).hexdigest()[:10]
        response = whole(wire, reply, request, tag, prompt)
        if wire == "responses" and request.get("store") is not False:
            self._held[response["id"]] = request["input"] + response["output"]
            self._held |= {item.get("id"): item for item in response["output"]}
        if wire == "anthropic" and "thread" in request:
            self._held[response["id"]] = [*request["messages"], {"role": "assistant", "content": response["content"]}]
        if wire == "gemini":
            return await self._send(http, Raw(200, *gemini.answer(http.path, http.query, response, pieces)), reply)
        body = streamed(wire, response, request) if request.get("stream") else response
        return await self._send(
            http, Raw(200, body, {"request-id" if wire == "anthropic" else "x-request-id": f"req_{tag}"}), reply
        )

    def _checked(self, wire, request):
        """A request comes back with its whole history as a list, also the part that is held here."""
        if wire == "responses":
            items, previous = request["input"], request.get("previous_response_id")
            require(not previous or previous in self._held, "no such response")
            items = [{"role": "user", "content": items}] if isinstance(items, str) else items
            items = [self._held[item["id"]] if item.get("type") == "item_reference" else item for item in items]
            request = request | {"input": (self._held[previous] if previous else []) + items}
        elif previous := request.get("thread", {}).get("previous_message_id"):
            request = request | {"messages": self._held[previous] + request["messages"]}
        validate(wire, request)
        return request

    async def _send(self, http, raw, reply=None):
        try:
            if not (isinstance(raw.body, list) and all(isinstance(event, bytes) for event in raw.body)):
                await _wait(reply)
                return web.json_response(raw.body, status=raw.status, headers=raw.headers)
            response = web.StreamResponse(
                status=raw.status, headers={"content-type": "text/event-stream"} | raw.headers
            )
            await response.prepare(http)
            for event in raw.body:
                await response.write(event)
                if reply and any(sign in event for sign in _TEXT_SIGNS):
                    await _wait(reply)
                    if reply.breaks:
                        http.transport.close()
                        break
            return response
        except (asyncio.CancelledError, ConnectionError):
            self.hung_up.set()
            raise asyncio.CancelledError from None


async def _wait(reply):
    while reply and reply.gate and not reply.gate.is_set():
        await asyncio.sleep(0.01)


def _error(wire, message, code=None):
    if wire == "gemini":
        return Raw(400, gemini.error(message))
    error = {"type": "invalid_request_error", "message": message}
    return Raw(400, {"type": "error", "error": error} if wire == "anthropic" else {"error": error | {"code": code}})


def _overflow(wire, prompt, window):
    messages = {
        "anthropic": f"prompt is too long: {prompt} tokens > {window} maximum",
        "chat": f"This model's maximum context length is {window} tokens. Your messages resulted in {prompt} tokens.",
        "gemini": gemini.overflow(prompt, window),
        "responses": "Your input exceeds the context window of this model.",
    }
    return _error(wire, messages[wire], "context_length_exceeded")
