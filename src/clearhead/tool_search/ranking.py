"""How likely a piece of work is to need each tool."""

from __future__ import annotations

import heapq
import itertools
import math
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence

from clearhead.retrieval import embedding
from clearhead.text.terms import query_terms, terms
from clearhead.tool_search import wording
from clearhead.tool_search.index import Catalogue

Scores = dict[int, float]

_LONGEST_REQUEST = 4_000
_CLAUSE_END = re.compile(r"[.!?;:,]\s|[\n\u3002\uff0c\uff1b\uff01\uff1f]|\s(?:and|then)\s")
_MOST_STEPS = 16
_IMPLIED_VOTE, _REST_VOTE, _GENERAL_VOTE = 0.65, 0.35, 0.02
_ALIKE_WEIGHT = 0.4
_UNRELATED_COSINE, _COSINE_WEIGHT = 0.15, 25
_TEMPERATURE, _HYBRID_TEMPERATURE = 0.85, 1.4
_LEADERS, _PASSED_ON = 16, 1.4
_MOST_MATCHES, _WEAKEST_MATCH = 40, 1 / 3


def likely_tools(catalogue: Catalogue, requests: Mapping[str, float], embedder: str | None) -> Scores:
    """A task has several steps, and one strong match must not crowd out the rest: each step has its own vote."""
    likely: defaultdict[int, float] = defaultdict(float)
    for request, importance in requests.items():
        steps = _steps(catalogue, request)
        for vote, scores in zip(steps.values(), _scores(catalogue, list(steps), embedder), strict=True):
            for place, share in _shares(scores, _HYBRID_TEMPERATURE if embedder else _TEMPERATURE).items():
                likely[place] += importance * vote * share
    for place, likelihood in heapq.nlargest(_LEADERS, likely.items(), key=lambda each: each[1]):
        companions = catalogue.companions(place)
        total = 1 + sum(companions.values())
        for other, closeness in companions.items():
            likely[other] += _PASSED_ON * likelihood * closeness / total
    return likely


def best_matches(catalogue: Catalogue, query: str, embedder: str | None) -> list[int]:
    scores = _scores(catalogue, [query], embedder)[0]
    best = heapq.nlargest(_MOST_MATCHES, scores, key=scores.__getitem__)
    return [place for place in best if scores[place] >= _WEAKEST_MATCH * scores[best[0]]]


def _steps(catalogue: Catalogue, request: str) -> dict[str, float]:
    """The request as a whole, its clauses, and what it takes for granted, each with the weight of its vote."""
    if len(request) > _LONGEST_REQUEST:
        request = f"{request[: _LONGEST_REQUEST // 2]}\n{request[-_LONGEST_REQUEST // 2 :]}"
    plain = wording._without_folders(request)
    clauses = list(filter(query_terms, dict.fromkeys(_CLAUSE_END.split(plain))))
    del clauses[_MOST_STEPS // 2 : -_MOST_STEPS // 2]  # around a long paste, the ends say what to do with it
    steps = dict.fromkeys(wording._GENERAL_NEEDS, _GENERAL_VOTE)
    steps |= dict.fromkeys(itertools.islice(dict.fromkeys(wording._implied_steps(request)), _MOST_STEPS), _IMPLIED_VOTE)
    steps |= {clause: 1 / math.sqrt(len(clauses)) for clause in clauses}
    for text, vote in ((plain, 1), (_unexplained(catalogue, plain), _REST_VOTE)):
        steps[text] = steps.get(text, 0) + vote
    return {text: vote for text, vote in steps.items() if text.strip()}


def _unexplained(catalogue: Catalogue, text: str) -> str:
    """What the best match leaves of a text: "slides on the weather" needs two tools."""
    if not (scores := catalogue.match(_weighted(text))):
        return ""
    covered = set(terms(catalogue.headlines[max(scores, key=scores.__getitem__)]))
    covered |= {other for term in covered for other in wording._synonyms(term)}
    return " ".join(word for word in text.split() if covered.isdisjoint(terms(word)))


def _scores(catalogue: Catalogue, texts: Sequence[str], embedder: str | None) -> list[Scores]:
    """For each text, the score of the tools that match it."""
    scores = [catalogue.match(_weighted(text)) for text in texts]
    if embedder:
        embed = embedding.load(embedder)
        for found, cosines in zip(scores, (embed(texts) @ embed(catalogue.headlines).T).tolist(), strict=True):
            for place, cosine in enumerate(cosines):
                if cosine > _UNRELATED_COSINE:
                    found[place] = found.get(place, 0) + _COSINE_WEIGHT * (cosine - _UNRELATED_COSINE)
    return scores


def _weighted(text: str) -> dict[str, float]:
    own = query_terms(f"{text} {wording._initials(text)}")
    return {other: _ALIKE_WEIGHT for term in own for other in wording._synonyms(term)} | dict.fromkeys(own, 1.0)


def _shares(scores: Scores, temperature: float) -> Scores:
    """A softmax, in which "no tool" takes part with a score of 0."""
    best = max(scores.values(), default=0)
    odds = {place: math.exp((score - best) / temperature) for place, score in scores.items()}
    total = sum(odds.values()) + math.exp(-best / temperature)
    return {place: each / total for place, each in odds.items()}
