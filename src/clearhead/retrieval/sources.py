"""A source is a callable from a need and a policy to candidates, best first. Here are memory and a user's function."""

from __future__ import annotations

import copy
import itertools
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from clearhead.journal.claims import Authority
from clearhead.journal.store import Entry, SearchIndex
from clearhead.prompts.beliefs import memory_status
from clearhead.retrieval.documents import metadata
from clearhead.retrieval.embedding import CLOSE, Embedder, fused
from clearhead.retrieval.need import Need
from clearhead.retrieval.policy import Candidate, Query, RetrievalPolicy
from clearhead.settings import MEMORY
from clearhead.text import clipped, mend, page
from clearhead.waiting import finished

Results = Iterable[str | Mapping[str, Any]]
SearchFunction = Callable[[Query], Results | Awaitable[Results]]
Source = Callable[[Need, RetrievalPolicy], list[Candidate]]

_CANDIDATES = 20
_DEPTHS = (_CANDIDATES, 200, 5_000)
_MOST_RESULTS = 50
_LONGEST_RESULT = 50_000
_MOST_EMBEDDED = 2_000


@dataclass(frozen=True)
class MemorySource:
    search_index: SearchIndex
    collection: str
    embedder: Embedder | None

    def __call__(self, need: Need, policy: RetrievalPolicy) -> list[Candidate]:
        close: list[tuple[Entry, float]] = []
        if self.embedder:
            entries = self.search_index.entries(self.collection)[-_MOST_EMBEDDED:]
            close += zip(entries, self.embedder.cosines(need.text, [entry.text for entry in entries]), strict=True)
        return shelved(self.search_index, self.collection, need, policy, close, _memory)


def _memory(entry: Entry) -> Candidate:
    status = memory_status(entry.fields.get("status", ""), entry.fields.get("by_user"))
    fields = metadata({key: entry.fields.get(key) for key in ("kind", "date")}) | {"status": [status]}
    authority: Authority = "evidence" if entry.fields.get("status") == "verified" else "metadata"
    return Candidate(MEMORY, entry.document, "", entry.text, fields, authority)


@dataclass(frozen=True)
class FunctionSource:
    name: str
    search: SearchFunction
    embedder: Embedder | None
    authority: Authority

    def __call__(self, need: Need, policy: RetrievalPolicy) -> list[Candidate]:
        results = finished(self.search(copy.deepcopy(policy.query)))
        if isinstance(results, str | Mapping) or not isinstance(results, Iterable):
            raise TypeError(f"it must return a list of results, not a {type(results).__name__}")
        found = [self._candidate(*each) for each in enumerate(itertools.islice(results, _MOST_RESULTS), 1)]
        if not self.embedder:
            return found
        cosines = self.embedder.cosines(need.text, [each.text for each in found])
        return [each._replace(cosine=cosine) for each, cosine in zip(found, cosines, strict=True)]

    def _candidate(self, number: int, result: object) -> Candidate:
        fields = dict(result) if isinstance(result, Mapping) else {"text": result}
        if not isinstance(text := fields.pop("text", None), str):
            raise TypeError('each result must be a string, or a dict with a string under "text"')
        if page.is_page(text):
            text = "\n".join(page.text_lines(page.visible(text)))
        known = metadata(fields)
        document = known.get("url", [f"result {number}"])[0]
        return Candidate(self.name, document, "", mend(clipped(text, _LONGEST_RESULT)), known, self.authority)


def shelved(
    search_index: SearchIndex,
    collection: str,
    need: Need,
    policy: RetrievalPolicy,
    cosines: Sequence[tuple[Entry, float]],
    candidate: Callable[[Entry], Candidate],
) -> list[Candidate]:
    """By words and by meaning. The search goes deeper while the policy refuses what it finds."""
    for depth in _DEPTHS:
        entries = search_index.search(collection, need.keywords, depth)
        by_words, admitted = _sifted(map(candidate, entries), policy)
        if admitted >= policy.query.limit or len(entries) < depth:
            break
    close = sorted((each for each in cosines if each[1] >= CLOSE), key=lambda each: -each[1])[: _DEPTHS[-1]]
    by_meaning, _ = _sifted((candidate(entry)._replace(cosine=cosine) for entry, cosine in close), policy)
    found = by_words | by_meaning
    return [found[key] for key in fused([list(by_words), list(by_meaning)])]


def _sifted(candidates: Iterable[Candidate], policy: RetrievalPolicy) -> tuple[dict[tuple[str, ...], Candidate], int]:
    """The first few that the policy admits, with their number, and for the log the first few that it refuses."""
    kept: dict[tuple[str, ...], Candidate] = {}
    admitted = refused = 0
    for each in candidates:
        is_refused = policy.refusal(each) is not None
        admitted, refused = admitted + (not is_refused), refused + is_refused
        if not is_refused or refused <= _CANDIDATES:
            kept[each.document, each.heading, each.text] = each
        if admitted == _CANDIDATES:
            break
    return kept, admitted
