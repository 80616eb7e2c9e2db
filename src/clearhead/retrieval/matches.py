"""Judge the sources' candidates by the policy and by how well they meet the need."""

from __future__ import annotations

from dataclasses import dataclass

from clearhead.journal.events import Rejection
from clearhead.retrieval.embedding import CLOSE, fused
from clearhead.retrieval.need import Need
from clearhead.retrieval.paragraphs import LONGEST, joined, paragraphs
from clearhead.retrieval.policy import Candidate, Refusal, RetrievalPolicy
from clearhead.text.terms import terms

_ENOUGH_TERMS = 3
_ENOUGH_OF_THE_NEED = 0.5
_ENOUGH_OF_THE_PASSAGE = 0.2
_SHARE_OF_THE_BEST = 0.5


@dataclass(eq=False)
class Match:
    candidate: Candidate
    date: str
    refusal: Refusal | None
    excerpt: str
    """All the text, or of a long one the part that fits the need best."""
    topic: set[str]
    """The terms of the need that its title or heading holds."""
    held: set[str]
    weight: int
    is_strong: bool

    def rejection(self, reason: str) -> Rejection:
        return Rejection(self.candidate.source, self.candidate.name, reason)


def matches(candidates: dict[str, list[Candidate]], need: Need, policy: RetrievalPolicy) -> list[Match]:
    """Best first. Each source keeps its own order."""
    rankings = []
    for name, found in candidates.items():
        ranking = [_match(candidate, need, policy) for candidate in found]
        best = max((each.weight for each in ranking if not each.refusal or each.refusal.is_stale), default=0)
        for each in ranking:
            stands_out = each.weight >= _SHARE_OF_THE_BEST * best and each.is_strong
            is_taken_on_trust = not policy.settings.for_source(name).check_relevance
            each.is_strong = stands_out or each.candidate.cosine >= CLOSE or is_taken_on_trust
        rankings.append(ranking)
    return fused(sorted(rankings, key=lambda ranking: -max((each.weight for each in ranking), default=0)))


def _match(candidate: Candidate, need: Need, policy: RetrievalPolicy) -> Match:
    """One shared word makes a match only if it is what the passage is about, or much of what was asked."""
    wanted, excerpt = set(need.terms), candidate.text.strip()
    if len(excerpt) > LONGEST:
        parts = [excerpt[start:end] for start, end in joined(paragraphs(excerpt))]
        excerpt = max(parts, key=lambda part: len(wanted.intersection(terms(part))), default="")
    topic = wanted.intersection(terms(" ".join([candidate.heading, *candidate.metadata.get("title", [])])))
    own = set(terms(excerpt))
    held = topic | (wanted & own)
    has_a_word = any(len(term) > 2 or not term.isdigit() for term in held)
    is_strong = bool(has_a_word and excerpt) and (
        bool(topic or held & need.identifiers)
        or len(held) >= min(_ENOUGH_TERMS, _ENOUGH_OF_THE_PASSAGE * len(own))
        or need.coverage(held) >= _ENOUGH_OF_THE_NEED
    )
    weight = len(held) + len(topic) + 2 * len(held & need.identifiers)
    return Match(
        candidate,
        str(policy.date_of(candidate) or ""),
        policy.refusal(candidate),
        excerpt,
        topic,
        held,
        weight,
        is_strong,
    )
