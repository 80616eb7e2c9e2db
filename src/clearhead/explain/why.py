"""`why`, from a store."""

from __future__ import annotations

from collections.abc import Sequence

from clearhead.errors import RequestError
from clearhead.explain import matching, omissions, texts
from clearhead.explain.answer import Explanation, answer
from clearhead.explain.texts import Text
from clearhead.explain.timeline import Change, Timeline, unsent
from clearhead.explain.walk import blobs_of
from clearhead.journal import asides
from clearhead.journal.events import Sent, Step
from clearhead.journal.journal import OBSERVED
from clearhead.journal.searches import Search
from clearhead.journal.shelf import SearchIndex
from clearhead.journal.store import Store
from clearhead.retrieval.folder import looked_up


def why(store: Store, tip: Step, text: str, step: int | None = None) -> Explanation:
    """Only the line of steps that ends in `tip` is read: another fork may be another customer's."""
    if not isinstance(text, str) or not matching.normalised(text):
        raise RequestError("why needs some text to look for")
    number = tip.number if step is None else step
    if not isinstance(number, int) or not 0 < number <= tip.number:
        raise RequestError(f"{tip.conversation} has no step {number!r}: its steps are 1 to {tip.number}")
    line, timeline = store.lineage(tip), Timeline()
    blobs = blobs_of(store, line)
    changes = [timeline.take(each, events, blobs) for each, events in line]
    waiting = [event for aside in asides.read(store, tip.conversation, [tip]) for event in aside.events]
    changes.append(Change(tip.number + 1, [each for each, _ in unsent(waiting)], []))

    sent = next(event for event in line[number - 1][1] if isinstance(event, Sent))
    found = answer(changes, text, number, caveats(tip.conversation, sent))
    sources = {
        name for _, events in line[:number] for each in events if isinstance(each, Search) for name in each.sources
    }
    if found.outcome in ("never", "later") and (indexed := _indexed_matches(store.search_index, sources, text)):
        return answer(_with_indexed_text(indexed, changes, number), text, number, caveats(tip.conversation, sent))
    return found


def caveats(conversation: str, sent: Sent) -> list[str]:
    """Why a step's packet may not be what the model saw."""
    tenant, colon, _ = conversation.partition(":")
    applies = {"observed": colon and tenant.endswith(OBSERVED), "held": sent.unmanaged, "stopped": sent.handoff}
    return [key for key, holds in applies.items() if holds]


def _indexed_matches(search_index: SearchIndex, sources: set[str], text: str) -> dict[Text, str]:
    """The candidates that hold the text, in the folders that were searched, as these stand now."""
    found = {}
    for each in looked_up(search_index, sources, text):
        candidate = texts.text_of_candidate(each.source, each.name)
        if matching.excerpt_around(candidate._replace(text=each.text), matching.normalised(text)):
            found[candidate] = each.text
    return found


def _with_indexed_text(indexed: dict[Text, str], changes: Sequence[Change], step: int) -> list[Change]:
    """The changes up to a step, with the candidates' words in place of their names."""
    filled = [
        change._replace(texts=[each._replace(text=indexed[each]) if each in indexed else each for each in change.texts])
        for change in changes[:step]
    ]
    if not any(each in indexed for change in changes[:step] for each in change.texts):
        candidate, words = next(iter(indexed.items()))
        number = sum(len(change.texts) for change in filled)
        filled.append(Change(step, [candidate._replace(text=words)], [(number, omissions.unsearched(candidate.name))]))
    return filled
