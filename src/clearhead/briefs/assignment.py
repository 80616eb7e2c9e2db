"""Have one brief written, by the agent's own model or by a summariser, and turn the reply into events."""

from __future__ import annotations

import logging
import time
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from clearhead.briefs import due, mailbox, notes, prompts
from clearhead.compaction import readable
from clearhead.conversation import Conversation
from clearhead.errors import StoreError
from clearhead.journal.events import Brief, Event, Spend
from clearhead.journal.store import Store
from clearhead.policies.summariser import Reply, Summariser
from clearhead.prices import Usage
from clearhead.shaping import Shaping
from clearhead.text import clipped, mend, tokens
from clearhead.text.masking import masked
from clearhead.wire.formats import usage_of
from clearhead.wire.plain import Json, digest, plain

# In characters. No checkpoint has room for more, and checking it would take long.
_LONGEST = 40_000
_LONGEST_FAULT = 200
# A small model often goes round in circles, or gives the request back. Notes with less that is new are of no use.
_LEAST_NEW = 0.5

_log = logging.getLogger("clearhead")


@dataclass
class Assignment:
    """One brief to be written. All of this may run in another thread, while later steps are made."""

    conversation: Conversation
    room: int
    shaping: Shaping
    summariser: Summariser
    store: Store
    clock: Callable[[], float]
    name: str
    key: str
    """Of the step that asks."""
    number: int
    tenant: str
    _started: float = field(default_factory=time.monotonic)
    _asked: str = ""

    @property
    def estimate(self) -> Usage:
        """What the agent's own model would use for it."""
        assert self.conversation.branch.sent
        return due.estimate(self.conversation, self.conversation.branch.sent, self.shaping.settings)

    def claim(self) -> bool:
        """Whether to write it here. Not if another process has begun to, or the model keeps failing."""
        try:
            return not self.is_hopeless() and mailbox.claim(self.store, self.name, self.key, self.clock())
        except StoreError:
            return False

    def is_hopeless(self) -> bool:
        return mailbox.keeps_failing(self.store, self._writer, self.clock())

    def request(self, packet: Mapping[str, Any]) -> Json:
        """For the agent's own model: the packet that was sent, with one more message."""
        conversation, sent = self.conversation, self.conversation.branch.sent
        assert sent
        free = conversation.meter.unscale(sent.budget - sent.layers.total)
        self._asked = prompts.for_the_agent(conversation, self._length, free)
        wire = conversation.request.wire
        return wire.extended(packet, [wire.text_message("user", mend(self._asked))])

    def reply_in(self, response: object) -> Reply:
        """What the agent's own model answered: a response in the request's format, or only its text."""
        wire, sent = self.conversation.request.wire, self.conversation.branch.sent
        body, fault = plain(response), ""
        if isinstance(body, dict) and wire.is_reply(body):
            items, usage = wire.reply_items(body), usage_of(body)
            text = wire.reply_text(items)
            fault = "it was cut off" if wire.is_cut(body) else "it called a tool" if wire.open_calls(items) else ""
        elif isinstance(body, str):
            text, usage = body, None
        else:
            raise ValueError(f"the answer is no response in the {wire.name} format")
        if self.shaping.settings.user_results and text.rstrip().endswith("```") and not text.lstrip().startswith("#"):
            fault = "it wrote a command"
        assert sent
        return Reply(
            text.strip(), usage or Usage(sent.layers.total, tokens.count(self._asked), tokens.count(text)), fault
        )

    def from_the_summariser(self) -> Reply:
        conversation = self.conversation
        read = readable(conversation, self.shaping, self.room, 0, len(conversation.messages))
        self._asked, text = prompts.for_a_summariser(conversation, read, self._length, self.summariser.window)
        return self.summariser.ask(self._asked, text, 2 * self._length)

    def events(self, write: Callable[[], Reply]) -> list[Event]:
        """What came of calling `write`. Whatever goes wrong in it, the checkpoint can do without."""
        conversation, spends = self.conversation, list[Event]()
        try:
            reply = write()
            seconds = round(time.monotonic() - self._started, 3)
            spends.append(Spend("summariser", self.number, self._model, *reply.usage, seconds))
            if fault := reply.fault or _uselessness(reply.text, self._asked):
                raise ValueError(f"the reply was not used: {fault}")
            found = list(notes.entries(masked(mend(clipped(reply.text, _LONGEST)))))
            checked = notes.marked(conversation, found)
            brief = Brief(
                self.key,
                len(conversation.messages),
                "\n".join(each.line for each in checked),
                notes.needs(found),
                _has_read_untrusted(conversation),
            )
            return [*spends, brief, notes.update(conversation, checked, brief.is_tainted)]
        except Exception as error:
            cause = masked(mend(str(error) or type(error).__name__))[:_LONGEST_FAULT]
            return [*spends, Brief(self.key, len(conversation.messages), fault=cause)]

    def finish(self, write: Callable[[], Reply]) -> list[Event]:
        """Leave what came of it in the store, for a later step."""
        events = self.events(write)
        try:
            mailbox.deliver(self.store, self.name, self.key, events, self.clock())
            self.note_outcome(events, self.key)
        except StoreError as error:
            _log.warning("%s: could not store a brief: %s", self.name, error)
        return events

    def note_outcome(self, events: list[Event], requires: str) -> None:
        has_failed = any(isinstance(event, Brief) and event.fault for event in events)
        mailbox.note_outcome(self.store, self.name, self._writer, has_failed, self.clock(), requires)

    @property
    def _length(self) -> int:
        wanted = due.length(self.conversation, self.room, self.shaping.settings)
        return min(wanted, self.summariser.window // 8) if self.summariser.window else wanted

    @property
    def _model(self) -> str:
        return (self.summariser.settings.model if self.summariser.window else "") or self.conversation.request.model

    @property
    def _writer(self) -> str:
        return digest([self.tenant, self._model, self.summariser.settings.url])


def _uselessness(text: str, asked: str) -> str:
    lines = Counter(filter(None, map(str.strip, text.splitlines())))
    said = [line for line in lines if not line.startswith("#")]
    if not said:
        return "it is blank"
    instructions = asked.partition("\n\n")[0]
    new = sum(len(line) for line in said if line not in instructions)
    return (
        "it only repeats itself or the request"
        if new < _LEAST_NEW * sum(len(each) * lines[each] for each in said)
        else ""
    )


def _has_read_untrusted(conversation: Conversation) -> bool:
    passages = conversation.branch.passages.values()
    return any(each.authority == "untrusted" for each in passages) or any(
        conversation.authority(piece) == "untrusted" for piece in conversation.pieces()
    )
