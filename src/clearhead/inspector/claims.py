"""The claims that each step adds or changes: those that were written, and those that follow from its messages."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace

from msgspec import structs

from clearhead.beliefs.state import claims_of
from clearhead.conversation import Conversation
from clearhead.explain.walk import StepReader
from clearhead.journal.branch import Branch
from clearhead.journal.claims import Claim, Revision, Update
from clearhead.journal.events import Event

_FOLLOWS = "It follows from the messages."
_REPLACED = "The user made a later request."


@dataclass
class DerivedClaims:
    """Only the new messages are read, beside the one that holds the objective, which they may replace."""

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
    branch = Branch(arrivals=[whole.branch.arrivals[place] for place in places], labels=whole.branch.labels)
    request = replace(whole.request, messages=[whole.messages[place] for place in places])
    return claims_of(Conversation(request, branch, [], whole.now))
