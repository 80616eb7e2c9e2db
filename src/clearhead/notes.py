"""Add notes to the newest message, where they stay put: the way to tell the model something and keep the cache."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import reduce
from typing import Literal, NamedTuple

from msgspec.structs import replace

from clearhead import guard
from clearhead.beliefs.state import render_claims
from clearhead.budget import Budget
from clearhead.conversation import Conversation, Decision, Piece, Warn
from clearhead.journal.events import Event, Note, Rejection, Search
from clearhead.journal.rules import NO_ROOM
from clearhead.prompts import beliefs, fence
from clearhead.retrieval.auto_search import AutoSearch, Evidence
from clearhead.retrieval.sources import SourceSet
from clearhead.settings import Settings
from clearhead.text import mend, tokens
from clearhead.wire.meter import Size
from clearhead.wire.plain import size_in_bytes

_SEAM_TOKENS = 3


class Addition(NamedTuple):
    """A note that is yet to be appended."""

    kind: Literal["state", "evidence", "guard"]
    text: str
    quoted: tuple[int, ...] = ()
    """Refs of the messages that the text draws on."""
    events: tuple[Event, ...] = ()
    """To journal if, and only if, it is sent."""
    warnings: Sequence[str] = ()


class Wanted(NamedTuple):
    """The notes that a step calls for, most needed first."""

    additions: Sequence[Addition] = ()
    size: Size = Size()
    evidence: Evidence = Evidence()


def find(
    conversation: Conversation,
    budget: Budget,
    source_set: SourceSet,
    settings: Settings,
    searched: Evidence | None = None,
) -> Wanted:
    """Return the notes about loops, changed claims and evidence.

    `searched` is what this step found before it compacted. Its sources are not asked again.
    """
    if searched is None:
        if not _holder(conversation):
            return Wanted()
        searched = Evidence()
    additions = [Addition("guard", *found)] if (found := guard.note(conversation)) else []
    additions += _changed_claims(conversation, budget, settings)
    framing = _size(conversation, Addition("evidence", "")).tokens
    evidence = AutoSearch(conversation, source_set, settings, framing).find(budget, searched.answers)
    if evidence.text:
        additions.append(Addition("evidence", evidence.text, evidence.quoted, evidence.passages))
    size = reduce(Size.plus, (_size(conversation, each) for each in additions), Size())
    return Wanted(additions, size, evidence._replace(search=evidence.search or searched.search))


def append(conversation: Conversation, wanted: Wanted, budget: Budget) -> list[Decision]:
    """Return the notes that fit, a warning for each that does not, and the log of the search."""
    answers = wanted.evidence.answers
    warnings = [*(text for each in wanted.additions for text in each.warnings), *(answers.warnings if answers else ())]
    noted = conversation.plus(map(Warn, warnings))
    for each in wanted.additions:
        piece, size = _holder(noted), _size(noted, each)
        if piece and noted.view_size.plus(size).within(budget.room):
            at, is_citable = (noted.ref(piece.place), piece.number), piece.part.is_citable
            note = Note(*at, each.kind, _marked(each), size.tokens, each.quoted, is_citable)
            noted = noted.plus([*each.events, note])
        else:
            noted = noted.plus([Warn(f"our {each.kind} note did not fit: raise the budget")])
    search = wanted.evidence.search
    return [*noted.since(conversation), *([_as_sent(noted, search)] if search else [])]


def _changed_claims(conversation: Conversation, budget: Budget, settings: Settings) -> Iterator[Addition]:
    if untold := [conversation.branch.claims[each] for each in dict.fromkeys(conversation.branch.untold)]:
        share = conversation.meter.unscale(budget.room.tokens * settings.shares.state)
        told = render_claims(conversation, untold, beliefs.CHANGED, share // 2, share)
        yield Addition("state", told.text, told.refs, warnings=told.warnings)


def _as_sent(conversation: Conversation, search: Search) -> Search:
    """Return a search's log, with what it found marked as rejected if its note was not sent."""
    if any(isinstance(each, Note) and each.kind == "evidence" for each in conversation.events):
        return search
    return replace(
        search, shown=(), rejected=search.rejected + tuple(Rejection("", ref, NO_ROOM) for ref in search.shown)
    )


def _holder(conversation: Conversation) -> Piece | None:
    """Return the last text that the model has yet to see, and did not write. It must follow all signed thinking."""
    for piece in reversed(list(conversation.pieces(max(conversation.first_new, conversation.branch.start)))):
        role = conversation.messages[piece.place].role
        if piece.part.kind == "thinking":
            break
        if role in ("user", "tool") and piece.part.kind in ("text", "result") and piece.part.path:
            return piece
    return None


def _size(conversation: Conversation, addition: Addition) -> Size:
    text = _marked(addition)
    return Size(conversation.meter.scale(tokens.count(text) + _SEAM_TOKENS), size_in_bytes(f"\n\n{text}"))


def _marked(addition: Addition) -> str:
    return mend(f"{fence.NOTE} {addition.text}")
