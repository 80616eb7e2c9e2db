"""The top-level fields of a request. One that has not changed is the same object, with all that is known of it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from clearhead.errors import RequestError
from clearhead.lazy import lazy
from clearhead.text import compact_json, tokens
from clearhead.wire.base import tool_name, tool_text
from clearhead.wire.blocks import objects_in
from clearhead.wire.credentials import without_credentials
from clearhead.wire.marks import marks_in, unmarked
from clearhead.wire.plain import Json, digest, plain, size_in_bytes
from clearhead.wire.tools import Definition, definition, is_deferring, read_only_hint

# Options of the SDKs' own calls, which are no part of the body. Headers hold keys, and are never stored.
_NOT_SENT = ("extra_headers", "extra_query", "timeout")


class Offer(NamedTuple):
    """The tools as they are sent. A deferred one takes no tokens until a message loads it."""

    tokens: int
    built_in: int
    extra_bytes: int
    added: str
    """The digest of the tools that we add."""


@dataclass(eq=False)
class Field:
    """A top-level field of a request. The history's field holds only the leading system messages."""

    value: Any
    """Without credentials. A packet takes those from the caller's own request."""
    given: Any = field(repr=False)
    """With them: only to be measured, and compared with the next request's."""
    _offered: tuple[frozenset[str], list[Json], Offer] | None = None

    @lazy
    def digest(self) -> str:
        return digest(unmarked(self.value))

    @lazy
    def bytes(self) -> int:
        return size_in_bytes(self.given)

    @lazy
    def marks(self) -> list[Json]:
        return marks_in(self.value)

    @lazy
    def tokens(self) -> int:
        return tokens.count(self.value if isinstance(self.value, str) else compact_json(unmarked(self.value)))

    @lazy
    def schemas(self) -> list[tuple[str, int, Json]]:
        """For the tools' field: each tool's name, tokens and definition."""
        return [(tool_name(tool), tokens.count(tool_text(tool)), tool) for tool in self.value or []]

    @lazy
    def functions(self) -> dict[str, Definition]:
        """For the tools' field: the plain functions, but none whose name another tool has too."""
        uses = Counter(name for name, _, _ in self.schemas)
        return {name: found for name, _, tool in self.schemas if uses[name] == 1 and (found := definition(tool))}

    @lazy
    def read_only(self) -> dict[str, bool]:
        """For the tools' field: whether a tool only reads, for each whose MCP annotations say."""
        hints = ((name, read_only_hint(tool)) for name, _, tool in self.schemas)
        return {name: hint for name, hint in hints if hint is not None}

    @lazy
    def is_deferring(self) -> bool:
        return is_deferring(self.value or [])

    def offer(self, held_back: frozenset[str], added: list[Json]) -> Offer:
        """For the tools' field. The last answer is kept, since it is asked for several times at every step."""
        if (offered := self._offered) is None or offered[0] != held_back or offered[1] != added:
            sent = (each for each in self.schemas if each[0] not in held_back)
            loaded = [(size, tool) for _, size, tool in sent if not tool.get("defer_loading")]
            gone = sum(len(", ") + size_in_bytes(unmarked(tool)) for name, _, tool in self.schemas if name in held_back)
            offer = Offer(
                tokens=sum(size for size, _ in loaded) + sum(tokens.count(tool_text(tool)) for tool in added),
                built_in=sum(tool.get("type", "custom") not in ("custom", "function") for _, tool in loaded),
                extra_bytes=size_in_bytes(added) - gone,
                added=digest(added),
            )
            offered = self._offered = held_back, list(added), offer
        return offered[2]


def fields_of(values: Mapping[str, Any], known: dict[str, Field]) -> dict[str, Field]:
    fields: dict[str, Field] = {}
    for key, value in values.items():
        if key in known and known[key].given == value:
            fields[key] = known[key]
        elif key not in _NOT_SENT and type(value).__name__ not in ("NotGiven", "Omit"):
            try:
                given = plain(value)
            except RequestError as error:
                raise RequestError(f"{key}: {error}") from None
            fields[key] = Field(given if (kept := without_credentials(given, str(key))) == given else kept, given)
    if "tools" in fields and fields["tools"] is not known.get("tools"):
        objects_in({"tools": fields["tools"].value}, "tools")
    return fields
