"""What a policy is given at a checkpoint, and what it must give back."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol, runtime_checkable

from clearhead.journal.claims import Authority
from clearhead.lazy import lazy
from clearhead.prompts import summaries
from clearhead.text import boundary, tokens


class Folded(NamedTuple):
    """One part of a message. A large result comes as it was shortened."""

    ref: str
    author: str
    authority: Authority
    text: str


@dataclass(frozen=True)
class Fold:
    """What a policy is given when messages are folded into a checkpoint."""

    previous: str
    """The text that the policy last returned."""
    allowance: int
    """The most tokens that its text may have."""
    window: int
    """The most tokens of a call to the summariser, with its reply; 0 if there is no summariser."""
    ask: Callable[[str, str, int], str]
    """Call the summariser with instructions, a text, and the most tokens to reply with. The cost is logged."""
    believe: Callable[[Mapping[str, object]], str]
    """Put a claim through the gate, with the arguments of `context_update`. Returns how it is held, and why."""
    _read: Callable[[], Sequence[Folded]]

    @lazy
    def messages(self) -> Sequence[Folded]:
        """What is being folded, and what an earlier failure kept the policy from reading."""
        return self._read()

    def chunks(self, most: int) -> Iterator[str]:
        """Yield all the messages as a labelled transcript, in pieces of at most `most` tokens."""
        chunk, used = list[str](), 0
        for part in (part for message in self.messages for part in _parts(message, most)):
            cost = tokens.count(part) + 1
            if chunk and used + cost > most:
                yield "\n".join(chunk)
                chunk, used = [], 0
            chunk.append(part)
            used += cost
        if chunk:
            yield "\n".join(chunk)


@runtime_checkable
class Policy(Protocol):
    """Decides what stands in for the messages that a checkpoint folds."""

    name: str

    def fold(self, fold: Fold) -> str | None:
        """Return the text to send after the user's own words, or None to have the messages quoted as by default."""


def _parts(message: Folded, most: int) -> Iterator[str]:
    text = message.text
    part = summaries.part(message.ref, message.author, message.authority == "untrusted", text)
    if tokens.fits(part, most - 1) or len(text) < 2:
        yield part
    else:
        middle = text.rfind("\n", len(text) // 4, len(text) // 2) + 1 or boundary(text, len(text) // 2) or 1
        yield from _parts(message._replace(text=text[:middle]), most)
        yield from _parts(message._replace(text=text[middle:]), most)


class Written(NamedTuple):
    """What the policy has made of the messages up to the one with the ref `read_to`."""

    text: str = ""
    read_to: int = 0
    section: str = ""
    """The text as it is sent; empty where the messages are to be quoted instead."""
