"""Messages, calls and tools as the core sees them, whatever their format."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from clearhead.lazy import lazy
from clearhead.text import as_json, compact_json, strings_in, tokens
from clearhead.wire.credentials import item_without_credentials
from clearhead.wire.media import Media
from clearhead.wire.plain import Json, digest

if TYPE_CHECKING:
    from clearhead.wire.formats.base import WireFormat

Role = Literal["system", "user", "assistant", "tool"]
Path = tuple[str | int, ...]

# Encrypted reasoning is base64 of the text that it stands for.
_ENCRYPTED_CHARACTERS_PER_TOKEN = 5


class Part(Struct, frozen=True, dict=True):
    """One piece of a message. `path` leads to it in the raw message, and is empty where it must not be edited."""

    kind: Literal["text", "call", "result", "thinking", "document", "media", "other"]
    text: str = ""
    path: Path = ()
    name: str = ""
    call_id: str = ""
    given_id: str = ""
    """The call's id as the request has it, where `call_id` is one of our making."""
    failed: bool = False
    server: bool = False
    """A call that the provider answers itself."""
    encrypted: int = 0
    media: Media | None = None
    loads: tuple[str, ...] = ()
    """Deferred tools whose schemas this part brings into view."""
    is_citable: bool = False
    """Whether its text comes from blocks that the model is asked to cite."""
    collectable: object = lazy
    """Any object that the garbage collector tracks.

    msgspec hides from the collector a struct whose fields are all plain. What `worked_out` holds points back to the
    part, so the two would never be freed.
    """

    @lazy
    def tokens(self) -> int:
        visible, hidden = tokens.count(self.name + self.text), self.encrypted // _ENCRYPTED_CHARACTERS_PER_TOKEN
        return max(visible, hidden) if self.kind == "thinking" else visible + hidden

    @lazy
    def arguments(self) -> Mapping[str, object]:
        """A call's arguments; free-form input comes under the key `input`."""
        parsed = as_json(self.text)
        return parsed if isinstance(parsed, dict) else {"input": self.text} if self.text else {}

    @lazy
    def worked_out(self) -> dict[object, Any]:
        """What later stages have read from this part, each under a key of its own, so that they read it once."""
        return {}

    @property
    def is_attachment(self) -> bool:
        """Whether it is a picture, a file, a document or a block of an unknown type, and can be sent on its own."""
        return self.kind in ("media", "document", "other") and bool(self.path)

    @lazy
    def written(self) -> str:
        """The text without JSON's quoting: for a call, the values of its arguments."""
        return "\n".join(strings_in(self.arguments)) if self.kind == "call" else self.text


class Change(NamedTuple):
    """What to do to a part: give it new text, drop it, or turn a result whose call is gone into plain text."""

    part: int
    action: Literal["replace", "drop", "detach"]
    text: str = ""
    is_citable: bool = False


class Call(NamedTuple):
    """A call in a reply, with its arguments as JSON text."""

    id: str
    name: str
    arguments: str


class HiddenTools(NamedTuple):
    """The tools that we added to a request. The client sees no call to one, unless it wraps a call to its own."""

    names: frozenset[str] = frozenset()
    unwrap: Callable[[str, str], tuple[str, Json] | None] = lambda name, arguments: None

    def hides(self, call: Call) -> bool:
        """Return whether a call is one for us to answer."""
        return call.name in self.names and self.unwrap(call.name, call.arguments) is None


class Definition(NamedTuple):
    """What a function's declaration says."""

    name: str
    description: str
    schema: Json


@dataclass(eq=False)
class Message:
    """One item of a history, read into parts. A message that holds results has the role `tool`.

    `raw` is our own copy of the item, and is never changed.
    """

    role: Role
    parts: tuple[Part, ...]
    raw: Json
    wire: WireFormat = field(repr=False)
    changed: tuple[tuple[Change, ...], Message] | None = field(default=None, repr=False)
    """The last changes made to it, and their outcome."""
    measured: tuple[object, tuple[int, int, int]] = field(default=(None, (0, 0, 0)), repr=False)
    """How it was last measured, and its size then."""

    def __post_init__(self) -> None:
        self.unmarked: Json = self.wire.unmarked(self.raw) if self.wire.is_marked(self.raw) else self.raw
        self.marks = [] if self.unmarked is self.raw else self.wire.marks_in(self.raw)
        self.stored = item_without_credentials(self.unmarked)
        """As the journal keeps it: without cache markers and credentials."""
        if self.stored is not self.unmarked:
            self.parts = tuple(map(_without_credentials, self.parts))

    @lazy
    def digest(self) -> str:
        """The same for every layout of the same message, whatever its credentials."""
        return digest(self.wire.canonical(self.stored))

    @lazy
    def remarks(self) -> str:
        """Its plain text: for the assistant, what it said beside its calls."""
        return "\n".join(part.text for part in self.parts if part.kind == "text")

    @lazy
    def has_media(self) -> bool:
        return any(part.media for part in self.parts)

    @lazy
    def calls(self) -> dict[str, int]:
        """For each call id, the number of its first part."""
        return {part.call_id: number for number, part in reversed(list(enumerate(self.parts))) if part.kind == "call"}


def marks_of(messages: Iterable[Message]) -> list[Json]:
    """Return the cache markers of these messages, in order."""
    return [mark for message in messages for mark in message.marks]


def _without_credentials(part: Part) -> Part:
    """Mask a part that we only count. Its text is its JSON, which recall, `why` and traces would show."""
    item = as_json(part.text) if part.kind == "other" else None
    return replace(part, text=compact_json(item_without_credentials(item))) if isinstance(item, dict) else part
