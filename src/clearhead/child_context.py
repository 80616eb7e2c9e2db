"""`Child`: a subagent's context, which `Context.child` makes. `children/` holds what binds it to its parent."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Literal

from clearhead import own_tools
from clearhead.children.link import ParentLink
from clearhead.context import Arguments, Context
from clearhead.errors import RequestError
from clearhead.packet import Packet
from clearhead.wire.formats import FORMATS, detect
from clearhead.wire.plain import plain


class Child(Context):
    """A subagent's context. Send `task` as the first message, run your loop, and give the answer to `finish`."""

    def __init__(self, link: ParentLink, options: Mapping[str, Any]) -> None:
        super().__init__(**options)
        self._link = self._member.link = link
        self.task, self.ref = link.task, link.ref

    def prepare(self, request: Mapping[str, Any]) -> Packet:
        """Return a packet with the parent's rules in its system prompt, and only the tools that this child may use."""
        if self._link.report:
            raise RequestError(f"the child {self.ref} has finished: make another")
        try:
            body = self._link.bound(request, FORMATS[self._settings.wire] if self._settings.wire else detect(request))
        except (AttributeError, KeyError, TypeError):
            self._lookup.reader.read(request)  # it says what is wrong with the request
            raise
        packet = super().prepare(body)
        with self._session.now() as conversation:
            self._link.note_untrusted(conversation)
        return packet

    def observe(self, response: object, seconds: float | None = None, retries: int = 0) -> None:
        """Take a response, and put its usage on the parent's bill too."""
        super().observe(response, seconds, retries)
        with self._session.now() as conversation:
            self._link.note_reply(conversation, plain(response))

    def check(self, name: str, arguments: Arguments) -> Literal["allow", "repeat", "hold"]:
        """Also hold a tool that this child was not given, and a value that is untrusted in any ancestor."""
        tool, given = self._called(name, arguments)
        if self._link.tools is not None and tool not in (*self._link.tools, *own_tools.NAMES):
            return "hold"
        if self._settings.for_tool(tool).sensitive and self._link.parent.is_suspect(given):
            return "hold"
        return super().check(name, arguments)

    def finish(self, answer: str) -> str:
        """Take the child's answer, or its handoff. Return the report, to be sent to the parent as a tool's result."""
        if not isinstance(answer, str):
            raise RequestError(f"a child's answer is text, not a {type(answer).__name__}")
        report = self._link.finish(self._member, answer)
        self.close()
        return report

    def close(self) -> None:
        """Put what is not yet billed on the parent's bill, and give back the rest of the slice."""
        with self._session.now() as conversation:
            self._link.close(conversation)
