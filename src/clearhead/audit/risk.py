"""Find what a reply drew on in the history, and which of that its packet did not show."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple
from weakref import WeakKeyDictionary

from clearhead import prompts
from clearhead.conversation import Conversation
from clearhead.prompts import checkpoint
from clearhead.text import as_json, names, strings_in, without_colour
from clearhead.toolcalls import ToolCall, read_call
from clearhead.toolcalls.action import Replace
from clearhead.wire.message import Message

# In characters. A shorter line could be guessed, and the start of a long one is enough to find it.
_SHORTEST_LINE, _COMPARED = 20, 160
_GUTTER = r"(?:[\w./-]{1,200}[:-])?\d+[:→|\t-]"
_LINE_NUMBER = re.compile(rf"^\s*{_GUTTER}")
# What tools and our own fences put before a file's lines.
_MARGINS = re.compile(rf"^(?:[ \t|│]*+L?{_GUTTER}){{0,2}}[ \t|│]*+", re.M)
# Amounts, dates and numbers of orders. One of fewer than four characters is in view by chance.
_FIGURE = re.compile(r"(?<![\w.:-])\d[\d.:-]{2,30}\d(?!\w)")


class Need(NamedTuple):
    """Something from the history that a reply drew on."""

    kind: Literal["quote", "passage"]
    """A name, a figure or a line that it repeats, or the whole of a passage that it edits."""
    text: str
    path: str = ""
    """The file of a passage."""
    is_in_view: bool = True
    ref: str = ""
    """If it was not in view: the newest message that holds it, unless the agent has since removed that."""


class Needs:
    """Finds the needs of one conversation's replies.

    Only what a tool or the user said first counts as quoted: the agent can make up its own words again.
    """

    def __init__(self) -> None:
        self._told: set[str] = set()
        self._said: set[str] = set()
        self._texts: WeakKeyDictionary[Message, str] = WeakKeyDictionary()

    def hear(self, messages: Sequence[Message]) -> None:
        """Take in messages that have arrived."""
        for message in messages:
            text = self._text(message)
            found = _quotable(text).union(_FIGURE.findall(text))
            if message.role != "assistant":
                self._told |= found - self._said
            self._said |= found

    def of(
        self, reply: Sequence[Message], conversation: Conversation, packet: Sequence[Message], whole: Sequence[Message]
    ) -> list[Need]:
        """Return what a reply drew on, given the history that it answers, as it was sent and `whole`."""
        parts = [part for message in reply for part in message.parts]
        calls = [
            read_call(conversation, part)
            for part in parts
            if part.kind == "call" and part.name not in prompts.OWN_TOOLS
        ]
        words = "" if any(part.kind == "call" for part in parts) else "\n".join(each.remarks for each in reply)
        envelope = conversation.branch.envelope
        is_command = bool(envelope and envelope.user_results) and words.count("```") > 1
        quoted = _quotable(words.split("```")[-2]) if is_command else {*names(words), *_FIGURE.findall(words)}
        for call in calls:
            quoted |= _quotable(call.part.written)
            is_business = not (call.action.command or call.action.paths or call.action.changes)
            quoted.update(_FIGURE.findall(call.part.text) if is_business else ())
        wanted = [*(Need("quote", text) for text in sorted(quoted & self._told)), *dict.fromkeys(_passages(calls))]

        found, shown = [], [*conversation.request.lead, *packet]
        for need in wanted:
            # A passage that only a checkpoint has put together would be counted at some budgets and not at others.
            if need.kind == "passage" and not self.is_in(need, whole):
                continue
            if self.is_in(need, shown):
                found.append(need)
            elif (place := self._newest_with(need, whole)) is not None:
                arrivals = reversed(conversation.branch.arrivals)
                ref = next((f"e{each.ref}" for each in arrivals if each.digest == whole[place].digest), "")
                found.append(need._replace(is_in_view=False, ref=ref))
        return found

    def is_in(self, need: Need, messages: Sequence[Message]) -> bool:
        """Whether one of these messages holds a need."""
        if self._newest_with(need, messages) is not None:
            return True
        return need.kind == "quote" and any(_shows_relative(need.text, self._text(each)) for each in messages)

    def _newest_with(self, need: Need, messages: Sequence[Message]) -> int | None:
        """Return the place of the last message that holds a need. A passage may differ in margins and white space."""
        is_passage = need.kind == "passage"
        sign = max(map(str.strip, need.text.split("\n")), key=len) if is_passage else need.text
        whole = _bare(need.text) if is_passage else ""
        for place in reversed(range(len(messages))):
            if sign in (text := self._text(messages[place])) and (need.text in text or whole in _bare(text)):
                return place
        return None

    def _text(self, message: Message) -> str:
        if (text := self._texts.get(message)) is None:
            texts = [part.written for part in message.parts]
            unpacked = (string for text in texts for string in strings_in(as_json(text)))
            text = self._texts[message] = without_colour("\n".join([*texts, *unpacked]))
        return text


def _passages(calls: Sequence[ToolCall]) -> Iterator[Need]:
    for change in (change for call in calls for change in call.action.changes):
        if isinstance(change, Replace) and len(change.old.strip()) >= _SHORTEST_LINE:
            yield Need("passage", change.old, change.path)


def _shows_relative(path: str, text: str) -> bool:
    """Whether a text is a checkpoint that names a path's folder once, and has the rest of the path."""
    folder = checkpoint.folder_in(text).removeprefix("/") if "/" in path else ""
    return bool(folder) and path.startswith(f"{folder}/") and path.removeprefix(f"{folder}/") in text


def _bare(text: str) -> str:
    return "".join(_MARGINS.sub("", text).split())


def _quotable(text: str) -> set[str]:
    lines = (_LINE_NUMBER.sub("", line[: 2 * _COMPARED]).strip()[:_COMPARED] for line in text.splitlines())
    found = set(names(" ".join(set(text.split()))))  # each word once, since output repeats most of its words
    # A line that is only a path is among the names already, without its first slash.
    return found | {line for line in lines if len(line) >= _SHORTEST_LINE and line.removeprefix("/") not in found}
