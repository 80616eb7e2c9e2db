"""Read a client's history as a chain of units, whose hashes stay the same when the client drops its oldest turns."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from clearhead.admit import identity
from clearhead.errors import RequestError
from clearhead.journal.store import Records, Store
from clearhead.wire.message import Message
from clearhead.wire.plain import Json, digest
from clearhead.wire.replies.base import Call, Replies

# A shortened history may start this many units before a reply: at a turn with several results, for instance.
_LINKS_KEPT = 12
_MOST_RIVALS = 8
_IDS_KEPT = 4


@dataclass
class Unit:
    """One message of the client's, or a run of the model's items."""

    start: int
    stop: int
    content: str
    """A hash of it alone."""
    link: str
    """And one of all that came before it."""
    said: str = ""
    """For the model's items: a hash of their words and arguments."""
    signed: str = ""
    """And one of their reasoning, which clients may drop."""
    ids: list[str] = field(default_factory=list)
    proofs: list[str] = field(default_factory=list)
    """Those of its ids that we saw a provider give, to one user only."""
    is_known: bool = False
    """Whether we saw a model give such a reply there, to anyone."""
    record: Json | None = None
    true: tuple[list[Json], list[Call]] | None = None
    """Where the record hides something: the items that go upstream instead, and their calls."""

    @property
    def anchor(self) -> str:
        return digest([self.link, self.content])


def read(replies: Replies, items: Sequence[Any], known: list[Unit]) -> Iterator[Unit]:
    """The units that follow the known ones."""
    wire, place = replies.wire, known[-1].stop if known else replies.wire.lead_count(items)
    if not all(isinstance(item, dict) for item in items[place:]):
        raise RequestError("a message must be an object")
    link = known[-1].anchor + known[-1].said if known else ""
    for is_model, group in itertools.groupby(map(wire.parse, items[place:]), lambda each: each.role == "assistant"):
        for run in [list(group)] if is_model else [[message] for message in group]:
            unit = Unit(place, place + len(run), identity.print_of(run) if is_model else _hash_of(run[0]), link)
            if is_model:
                parts = (part for message in run for part in message.parts)
                calls = {part.call_id: part.arguments for part in parts if part.kind == "call" and not part.server}
                unit.said, unit.ids = digest([identity.words(run), calls]), identity.ids_in(run)[-_IDS_KEPT:]
                unit.signed = digest([seal for message in run for seal in replies.seals(message.raw)])
            place, link = unit.stop, unit.anchor + unit.said
            yield unit


def filed(scope: str, units: list[Unit]) -> Records:
    """The aside by which a history that starts shortly before the last two replies finds its place in the chain."""
    replies = (number for number in reversed(range(1, len(units))) if units[number].said)
    second, first = next(replies, 0), next(replies, 0)
    if not first:
        return []
    links = [unit.link for unit in units[max(first + 1 - _LINKS_KEPT, 0) : first + 1]]
    record = {"links": links, "opening": units[0].content, "anchor": units[second].anchor}
    return [(_anchor(scope, units[first : second + 1]), record)]


def relinked(store: Store, scope: str, units: list[Unit]) -> str:
    """If the units are one known history's, less its oldest, link them as they were there, and give its name."""
    replies = (number for number in range(1, len(units)) if units[number].said)
    first, second = next(replies, 0), next(replies, 0)
    if not second:
        return ""
    fitting: dict[str, tuple[str, int, str]] = {}
    for name, _, record in store.find([_anchor(scope, units[first : second + 1])], _MOST_RIVALS):
        for kept in range(1 + (record["opening"] == units[0].content)):  # the first message may be pinned
            for link in record["links"][::-1][first - kept :][:1]:
                if digest([_links(link, units[kept:second])[-1], units[second].content]) == record["anchor"]:
                    fitting[record["anchor"]] = name, kept, link
    if len(fitting) != 1 or units[second].anchor in fitting:
        return ""
    [(name, kept, link)] = fitting.values()
    for unit, its in zip(units[kept:], _links(link, units[kept:]), strict=False):
        unit.link = its
    return name


def _hash_of(message: Message) -> str:
    """A reply may hold an item that lists tools, and an SDK's copy of that has a null for each field that they lack."""
    return digest(_without_nulls(message.stored)) if "tools" in message.stored else message.digest


def _without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_nulls(each) for key, each in value.items() if each is not None}
    return list(map(_without_nulls, value)) if isinstance(value, list) else value


def _links(first: str, units: list[Unit]) -> list[str]:
    """The link before each of the units, and the one after them."""
    return list(itertools.accumulate(units, lambda link, unit: digest([link, unit.content]) + unit.said, initial=first))


def _anchor(scope: str, units: list[Unit]) -> str:
    return f"turns:{digest([scope, *(unit.content for unit in units)])}"
