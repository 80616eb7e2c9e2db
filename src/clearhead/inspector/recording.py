"""Read a conversation's tree of steps from a store into the records that `page/model.js` shows."""

from __future__ import annotations

import itertools
import secrets
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import msgspec
from msgspec import structs

from clearhead import prices
from clearhead.audit import harm, origin
from clearhead.audit.auditor import Auditor, Position
from clearhead.audit.bill import DEFAULT_MODEL
from clearhead.audit.figures import StepFigures
from clearhead.audit.origin import Origin
from clearhead.beliefs.state import claims_of
from clearhead.conversation import Conversation
from clearhead.errors import StoreError
from clearhead.explain.timeline import Blobs, StepReader, Timeline
from clearhead.explain.why import caveats
from clearhead.journal.asides import PendingEvents, anchor
from clearhead.journal.branch import Branch
from clearhead.journal.claims import Claim, Revision, Update
from clearhead.journal.events import Checkpoint, Envelope, Event, Search, Spend, Step, Toolset
from clearhead.journal.store import Store
from clearhead.text import compact_json
from clearhead.wire.plain import Json

# The claims that each step adds or changes

_FOLLOWS = "It follows from the messages."
_REPLACED = "The user made a later request."


@dataclass
class DerivedClaims:
    """Follows the claims that nobody wrote, but that are derived from the messages.

    Only the new messages are read, beside the one that holds the objective, which they may replace.
    """

    _objective: int | None = None

    def take(self, reader: StepReader) -> list[Revision]:
        whole, earlier = reader.conversation, [] if self._objective is None else [self._objective]
        places = [*earlier, *range(reader.first_new, len(whole.messages))]
        if not any(whole.is_users(piece) for piece in whole.pieces(reader.first_new)):
            places, earlier = places[len(earlier) :], []
        before, now = _claims(whole, earlier), _claims(whole, places)
        ids, known = {claim.id for claim in now}, set(before)
        claims = [structs.replace(claim, current=False) for claim in before if claim.id not in ids]
        claims += [claim for claim in now if claim not in known]
        for claim in claims:
            if claim.kind == "objective" and claim.current:
                self._objective = reader.places[int(claim.sources[0].ref[1:].partition(".")[0])]
        return [
            Revision(claim, "added", _FOLLOWS) if claim.current else Revision(claim, "superseded", _REPLACED)
            for claim in claims
            if claim.id not in whole.branch.claims
        ]


def written_revisions(events: Iterable[Event]) -> list[Revision]:
    return [revision for event in events if isinstance(event, Update) for revision in event.revisions]


def _claims(whole: Conversation, places: list[int]) -> list[Claim]:
    if not places:
        return []
    branch = Branch(arrivals=[whole.branch.arrivals[place] for place in places], labels=whole.branch.labels)
    request = replace(whole.request, messages=[whole.messages[place] for place in places])
    return claims_of(Conversation(request, branch, [], whole.now))


# The record of one step


class StringTable:
    """Numbers each distinct text, so that the records hold it only once."""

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
    derived: DerivedClaims = field(default_factory=DerivedClaims)
    _change: Any = None

    @property
    def conversation(self) -> Conversation:
        return self.timeline.reader.conversation

    def copy(self) -> Cursor:
        return Cursor(self.timeline.copy(), replace(self.derived))

    def take(self, step: Step, events: Sequence[Event], blobs: Blobs) -> None:
        self._change = self.timeline.take(step, events, blobs)

    def record(self, events: Sequence[Event], audited: Position, strings: StringTable) -> Json:
        """Return the record of the step that it has just taken. It never changes: see `Recording.data` for the rest."""
        conversation, figures, prompts = self.conversation, audited.figures, audited.prompts
        sent = conversation.branch.sent
        assert sent and figures
        record: Json = {
            "number": figures.step.number,
            "length": figures.step.length,
            "time": figures.step.time,
            "model": figures.model,
            "sent": msgspec.to_builtins(sent),
            "caveats": caveats(figures.step.conversation, sent),
            "cached": figures.packet.cached,
            "whole": prompts.everything.tokens,
            "isBeyondWindow": figures.is_beyond_window,
            "texts": [
                {key: value for key, value in text._asdict().items() if value not in ("", None)}
                | {"text": strings(text.text)}
                for text in self._change.texts
            ],
            "omissions": [[number, *map(strings, omission)] for number, omission in self._change.omissions],
            "kept": prompts.kept,
            "added": [strings(compact_json(message.raw)) for message in prompts.packet.messages[prompts.kept :]],
            "revisions": msgspec.to_builtins(self.derived.take(self.timeline.reader) + written_revisions(events)),
            "searches": search_records(events),
            "summariser": [spend_record(each, figures) for each in figures.summaries],
            "folds": any(isinstance(event, Checkpoint) for event in events),
        }
        if any(isinstance(event, Envelope | Toolset) for event in events):
            record["frame"] = [
                [key, strings(compact_json(value))] for key, value in without_history(conversation).items()
            ]
            record["historyKey"] = conversation.request.wire.history_key
        return record


def without_history(conversation: Conversation) -> dict[str, Any]:
    """The packet without its history. Under the history's key stand the leading system messages."""
    return conversation.with_tools(dict(conversation.request.values))


def search_records(events: Sequence[Event]) -> Any:
    return msgspec.to_builtins([event for event in events if isinstance(event, Search)])


def spend_record(spend: Spend, figures: StepFigures) -> Json:
    return msgspec.structs.asdict(spend) | {"dollars": figures.cost_of(spend)}


# The whole conversation


class Recording:
    """One conversation's records for the page, kept up to date with its store."""

    def __init__(self, store: Store, name: str) -> None:
        self._store, self._name = store, name
        self._asides: dict[int, Json] = {}
        self._start(Origin())

    def _start(self, source: Origin) -> None:
        self.edition = secrets.token_hex(4)
        """Within one edition, records and strings are only appended."""
        self._strings = StringTable()
        self._records: list[Json] = []
        self._places: dict[str, int] = {}
        """Of each step's record, by its key."""
        self._steps: list[Step] = []
        """Oldest first."""
        self._cursor = Cursor()
        """At the newest step."""
        self._auditor = Auditor(source)
        self._replies: dict[str, list[Json]] = {}

    def refresh(self) -> Recording:
        """Read what is new in the store. Steps that extend the newest cost only themselves; a fork reads all again."""
        steps, source = self._store.steps(self._name), origin.read(self._store, self._name)
        if not steps:
            raise StoreError(f"the store has no conversation {self._name!r}")
        known, self._steps = self._steps, []  # so that a read that fails is not built on
        new = steps[len(known) :]
        is_line = all(later.parent == step.key for step, later in itertools.pairwise(known[-1:] + new))
        if not (known and is_line and steps[: len(known)] == known and source == self._auditor.origin):
            self._start(source)
            new = steps
        for cursor, step, events in self._auditor.walk(self._store, new, self._cursor) if new else ():
            self._cursor, record = cursor, cursor.record(events, self._auditor.last, self._strings)
            self._places[step.key] = len(self._records)
            self._records.append(record | {"key": step.key, "parent": self._places.get(step.parent)})
            reply = map(cursor.conversation.request.wire.parse, source.replies.get(step.key, ()))
            self._replies[step.key] = [
                {"kind": part.kind, "name": part.name, "text": part.text} for each in reply for part in each.parts
            ]
        self._steps = steps
        self._read_asides()
        return self

    def data(self, steps: int = 0, strings: int = 0) -> Json:
        """Return what a page lacks that has this many records and strings of this edition already.

        `asides` has, for every step by its record's place, what is known only after it, and is always sent whole:

        - `dollars` and `wholeDollars`: its bill with its reply and briefs, with Clearhead and without.
        - `needs`: how many things its reply quoted or edited. With none, the step's risk is not measured.
        - `lacked`: those of them that its packet did not show. Each has `kind` ("quote" or "passage"), `text`, `path`
          (a passage's file) and `ref` (the message that holds it, if known).
        - `signs`: its signs of harm, each with `kind` (a key of the summary's `signs`) and `text`.
        - `reply`: in a replay, the reply that no later step holds, as parts with `kind`, `name` and `text`.
        - `spends`: the reported usage. `revisions` and `searches`: those that no later step has taken in.
        """
        return {
            "edition": self.edition,
            "steps": self._records[steps:],
            "strings": self._strings.all[strings:],
            "asides": self._asides,
            "age": [self._places[step.key] for step in self._steps],
            "summary": self.summary(),
        }

    def summary(self) -> Json:
        """Return the conversation's figures, which are those of `replay` and `report`.

        - `kind`: "live", "observed", "replay" or "bench". Never add up different kinds. `agent` and `file` say whose
          log a replay is, and `title` is the start of the user's first message.
        - `dollars` and `wholeDollars`: the bill with Clearhead and without, by our count.
        - `reportedDollars`: what was really spent in `reportedSteps` calls, by the provider's or the log's usage.
        - `risk`: counts of `steps`, `quotes` and `passages`, each also with `_in_view`. `riskShare` is a percentage
          or "not measured", and `riskText` says it in sentences.
        - `signs`: the count of each kind of sign of harm. `signsText` lists them, and `signNouns` names one of each.
        - `notes`: the caveats that the terminal prints. `meaning` says what figures of this kind can show.
        """
        auditor, totals = self._auditor, self._auditor.totals()
        source, models = auditor.origin, {each.model for each in auditor.steps.values()}
        return {
            "kind": source.kind,
            "agent": source.agent,
            "file": source.file,
            "title": auditor.title,
            "dollars": totals.clearhead.dollars,
            "wholeDollars": totals.everything.dollars,
            "reportedDollars": totals.reported_dollars or 0,
            "reportedSteps": totals.reported_calls,
            "overflows": bool(totals.steps_beyond_window),
            "pricedAs": source.price_as or ("" if all(map(prices.is_priced, models)) else DEFAULT_MODEL),
            "risk": totals.risk.as_json(),
            "riskShare": totals.risk.share,
            "riskText": totals.risk.in_words(),
            "signs": totals.as_json()["signs"],
            "signsText": totals.signs_in_words(),
            "signNouns": harm.KINDS,
            "notes": auditor.notes(),
            "meaning": origin.MEANINGS[source.kind],
        }

    def _read_asides(self) -> None:
        self._auditor.read_asides(self._store, self._name)
        self._asides = {}
        for key, figures in self._auditor.steps.items():
            totals = figures.totals()
            self._asides[self._places[key]] = {
                "dollars": totals.clearhead.dollars,
                "wholeDollars": totals.everything.dollars,
                "needs": len(figures.needs),
                "lacked": [need._asdict() for need in figures.lacked],
                "signs": [sign._asdict() for sign in figures.signs],
                "reply": self._replies[key],
                "spends": [spend_record(each, figures) for each in figures.reported if not figures.is_observed],
                "revisions": [],
                "searches": [],
            }
        parents = {step.parent for step in self._steps}
        ends = {anchor(step): step for step in self._steps if step.key not in parents}
        for name, record in self._store.asides(self._name, list(ends)):
            events, aside = msgspec.convert(record, PendingEvents).events, self._asides[self._places[ends[name].key]]
            aside["revisions"] += msgspec.to_builtins(written_revisions(events))
            aside["searches"] += search_records(events)


def listing(store: Store) -> list[Json]:
    """The conversations, newest first. `version` changes whenever one is written to."""
    written = store.last_written()
    return [
        {
            "name": step.conversation,
            "steps": step.number,
            "time": step.time,
            "version": f"{step.key} {written.get(step.conversation)}",
        }
        for step in reversed(store.conversations())
    ]
