"""Write steps as the page reads them. `page/model.js` is the other end."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import msgspec

from clearhead.explain.timeline import Timeline
from clearhead.explain.walk import Blobs
from clearhead.explain.why import caveats
from clearhead.inspector import claims
from clearhead.inspector.packets import PacketHistory, without_history
from clearhead.journal.events import Checkpoint, Envelope, Event, Fork, Spend, Step, Toolset
from clearhead.journal.searches import Search
from clearhead.replay.bill import cost, cost_of
from clearhead.text import compact_json
from clearhead.wire.plain import Json


class StringTable:
    """Each distinct text once. Records hold its number."""

    def __init__(self) -> None:
        self.all: list[str] = []
        self._numbers: dict[str, int] = {}

    def __call__(self, text: str) -> int:
        if text not in self._numbers:
            self._numbers[text] = len(self.all)
            self.all.append(text)
        return self._numbers[text]


@dataclass
class Cursor:
    """All that is known at one step, from which its children's records follow."""

    timeline: Timeline = field(default_factory=Timeline)
    packets: PacketHistory = field(default_factory=PacketHistory)
    derived: claims.DerivedClaims = field(default_factory=claims.DerivedClaims)

    def copy(self) -> Cursor:
        return Cursor(self.timeline.copy(), self.packets.copy(), replace(self.derived))

    def take(self, step: Step, events: Sequence[Event], blobs: Blobs, strings: StringTable) -> Json:
        change, reader = self.timeline.take(step, events, blobs), self.timeline.reader
        delta, conversation = self.packets.take(reader, events), reader.conversation
        model, sent = conversation.request.model, conversation.branch.sent
        assert sent
        # A fork repeats the spending of the line that it leaves.
        is_fork = any(isinstance(event, Fork) for event in events)
        spends = [each for each in events if isinstance(each, Spend) and each.purpose == "summariser"]
        spends = [each for each in spends if not is_fork or each.step == step.number]
        record: Json = {
            "number": step.number,
            "length": step.length,
            "model": model,
            "sent": msgspec.to_builtins(sent),
            "caveats": caveats(step.conversation, sent),
            "cached": delta.ours.cached,
            "whole": delta.everything.cached + delta.everything.new,
            "dollars": cost(model, delta.ours) + sum(map(cost_of, spends)),
            "wholeDollars": 0 if delta.is_extra else cost(model, delta.everything),
            "texts": [
                {key: value for key, value in text._asdict().items() if value not in ("", None)}
                | {"text": strings(text.text)}
                for text in change.texts
            ],
            "omissions": [[number, *map(strings, omission)] for number, omission in change.omissions],
            "kept": delta.kept,
            "added": [strings(compact_json(message.raw)) for message in delta.added],
            "revisions": msgspec.to_builtins(self.derived.take(reader) + claims.written_revisions(events)),
            "searches": search_records(events),
            "summariser": list(map(spend_record, spends)),
            "folds": any(isinstance(event, Checkpoint) for event in events),
        }
        if any(isinstance(event, Envelope | Toolset) for event in events):
            record["frame"] = [
                [key, strings(compact_json(value))] for key, value in without_history(conversation).items()
            ]
            record["historyKey"] = conversation.request.wire.history_key
        return record


def search_records(events: Sequence[Event]) -> Any:
    return msgspec.to_builtins([event for event in events if isinstance(event, Search)])


def spend_record(spend: Spend) -> Json:
    return msgspec.structs.asdict(spend) | {"dollars": cost_of(spend)}
