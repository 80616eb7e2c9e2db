"""Rank tools for a search or for the work at hand, and choose which to declare."""

from __future__ import annotations

import functools
import heapq
import itertools
import math
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from clearhead import prompts
from clearhead.conversation import Conversation
from clearhead.retrieval import embedding
from clearhead.text.terms import query_terms, terms
from clearhead.tool_search.index import Catalogue, catalogue_of
from clearhead.wire.harness import own_words

# Which tools to declare

_REQUESTS = (1.0, 0.4, 0.2)
"""What the user's latest requests count for, newest first. After "yes, go on", those before it decide."""
_SEARCH, _MOST_SEARCHES = 0.3, 4
_RECENT = 200
_USED = 5.0
_BASE_CHANCE = 1e-4


def choose(
    conversation: Conversation, sizes: Mapping[str, int], room: int, most: int, embedder: str | None
) -> set[str]:
    """Choose the tools most likely to be needed for their cost: up to `most` of `sizes`, within `room` tokens."""
    if not sizes or room < min(sizes.values()):
        return set()
    catalogue = catalogue_of(conversation.request)
    searches, used = _reached_for(conversation)
    likely = likely_tools(
        catalogue, dict.fromkeys(searches[:_MOST_SEARCHES], _SEARCH) | _requests(conversation), embedder
    )
    bonus = {name: _USED / rank for rank, name in enumerate(used, 1)}

    def worth(name: str) -> float:
        place = catalogue.places[name]
        # A short name marks a general tool: `read_file` is needed more often than `read_file_metadata_batch`.
        generality = 1 / math.sqrt(len(catalogue.name_words[place]) or 1)
        return (bonus.get(name, 0) + (likely.get(place, 0) + _BASE_CHANCE) * generality) / sizes[name]

    chosen: set[str] = set()
    for name in sorted(sizes, key=worth, reverse=True):
        if sizes[name] <= room and len(chosen) < most:
            chosen.add(name)
            room -= sizes[name]
    return chosen


def _requests(conversation: Conversation) -> dict[str, float]:
    requests: dict[str, float] = {}
    stop = len(conversation.messages)
    for weight in _REQUESTS:
        if said := conversation.request_before(stop):
            requests.setdefault("\n".join(own_words(piece.part.text).text for piece in said), weight)
        stop = said[0].place if said else 0
    return requests


def _reached_for(conversation: Conversation) -> tuple[Sequence[str], Sequence[str]]:
    """What the model has lately searched for and called through our tools, newest first."""
    pieces = list(conversation.pieces(max(len(conversation.messages) - _RECENT, 0)))
    calls = [piece.part for piece in reversed(pieces) if piece.part.kind == "call"]

    def given(tool: str, key: str) -> list[str]:
        values = (call.arguments.get(key) for call in calls if call.name == tool)
        return list(dict.fromkeys(value for value in values if isinstance(value, str)))

    return given(prompts.TOOLS, "query"), given(prompts.CALL, "name")


# How likely a piece of work is to need each tool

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
    """Score each tool by how likely these weighted requests are to need it.

    A task has several steps, and one strong match must not crowd out the rest, so each step has its own vote.
    """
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
    """Return the positions of the tools that match a query, best first."""
    scores = _scores(catalogue, [query], embedder)[0]
    best = heapq.nlargest(_MOST_MATCHES, scores, key=scores.__getitem__)
    return [place for place in best if scores[place] >= _WEAKEST_MATCH * scores[best[0]]]


def _steps(catalogue: Catalogue, request: str) -> dict[str, float]:
    """The request as a whole, its clauses, and what it takes for granted, each with the weight of its vote."""
    if len(request) > _LONGEST_REQUEST:
        request = f"{request[: _LONGEST_REQUEST // 2]}\n{request[-_LONGEST_REQUEST // 2 :]}"
    plain = _without_folders(request)
    clauses = list(filter(query_terms, dict.fromkeys(_CLAUSE_END.split(plain))))
    del clauses[_MOST_STEPS // 2 : -_MOST_STEPS // 2]  # around a long paste, the ends say what to do with it
    steps = dict.fromkeys(_GENERAL_NEEDS, _GENERAL_VOTE)
    steps |= dict.fromkeys(itertools.islice(dict.fromkeys(_implied_steps(request)), _MOST_STEPS), _IMPLIED_VOTE)
    steps |= {clause: 1 / math.sqrt(len(clauses)) for clause in clauses}
    for text, vote in ((plain, 1), (_unexplained(catalogue, plain), _REST_VOTE)):
        steps[text] = steps.get(text, 0) + vote
    return {text: vote for text, vote in steps.items() if text.strip()}


def _unexplained(catalogue: Catalogue, text: str) -> str:
    """Return the words of a text that its best tool does not cover: "slides on the weather" needs two tools."""
    if not (scores := catalogue.match(_weighted(text))):
        return ""
    covered = set(terms(catalogue.headlines[max(scores, key=scores.__getitem__)]))
    covered |= {other for term in covered for other in _synonyms(term)}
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
    own = query_terms(f"{text} {_initials(text)}")
    return {other: _ALIKE_WEIGHT for term in own for other in _synonyms(term)} | dict.fromkeys(own, 1.0)


def _shares(scores: Scores, temperature: float) -> Scores:
    """A softmax, in which "no tool" takes part with a score of 0."""
    best = max(scores.values(), default=0)
    odds = {place: math.exp((score - best) / temperature) for place, score in scores.items()}
    total = sum(odds.values()) + math.exp(-best / temperature)
    return {place: each / total for place, each in odds.items()}


# Wording. People name what they want, and tools name what they do. This bridges the commonest gaps, in English.

_GENERAL_NEEDS = ("web search", "fetch url", "browser navigate url", "read file", "write file", "current time date")
"""What any task may come to need."""
_SYNONYMS = (
    "search find lookup query look",
    "create make generate build draft produce new",
    "write save store export",
    "read open load view contents",
    "delete remove erase clear drop",
    "update edit modify change replace",
    "send post notify message",
    "run execute launch start",
    "stop kill terminate cancel",
    "list enumerate",
    "diff difference compare changes",
    "merge combine join",
    "convert transform",
    "folder directory",
    "image picture photo screenshot",
    "chart graph plot diagram visualize visualization",
    "presentation slide deck powerpoint ppt pptx",
    "spreadsheet excel sheet workbook xlsx",
    "document doc docx word",
    "website site webpage page browser url web",
    "email mail inbox",
    "calendar meeting event appointment schedule",
    "issue ticket bug",
    "task todo",
    "repository repo git",
    "database sql db table",
    "paper article research publication literature",
    "news headlines",
    "trending popular hot trends rank",
    "price cost quote worth",
    "stock shares ticker equity investment",
    "crypto cryptocurrency bitcoin btc ethereum eth coin",
    "currency exchange usd eur dollar euro",
    "weather forecast temperature rain",
    "route directions commute travel",
    "address location place coordinates geocode nearby near",
    "hotel accommodation lodging listing stay",
    "recipe meal dish cook eat food dinner lunch",
    "audio sound music song",
    "user person contact member profile",
    "customer client",
    "package library dependency",
    "container docker",
    "remember memory note",
)
_FORMATS = {
    "presentation powerpoint": "ppt pptx key odp",
    "excel sheet": "xls xlsx xlsm ods",
    "word document": "doc docx odt",
    "pdf document": "pdf",
    "image": "png jpg jpeg gif webp bmp",
    "audio": "wav mp3 flac ogg m4a",
    "video": "mp4 mov mkv avi",
}
_FORMAT_OF = {ending: kind for kind, endings in _FORMATS.items() for ending in endings.split()}
_NAMED = {"ppt": "ppt powerpoint slides", "xls": "excel spreadsheet", "doc": "docx word", "pdf": "pdf"}
_FORMAT_NAMED = {name: _FORMAT_OF[ending] for ending, names in _NAMED.items() for name in names.split()}
_TEXT_FORMATS = ("markdown", "csv", "txt")
_LONG_NAME = re.compile(r"\b[A-Z][a-z]{1,20}(?: (?:of|[A-Z][a-z]{1,20})){2,4}\b")
_CHUNK = re.compile(r"[\w~:/\\.%?=&#@+-]+", re.ASCII)
_HOST = re.compile(r"https?://|www\.|[\w.-]{1,80}\.(?:com|org|net|io|edu|gov|dev|ai|co)(?:/|$)")
_ENDING = re.compile(r"\w\.([a-z][a-z\d]{1,4})$")
_PATH = re.compile(r"(?:~|\.{1,2})?/[\w.]|[A-Za-z]:\\")
_RELATIVE_TIME = re.compile(
    r"\b(?:today|tomorrow|yesterday|tonight|ago\b"
    r"|(?:this|next|last|past) (?:\w{1,9} )?(?:\d{1,3}h|hour|week|month|year|\w{0,6}day))",
    re.I,
)
_ARITHMETIC = re.compile(r"\b(?:how much|total|sum|average|percent|estimate|calculat|comput|worth)", re.I)


def _synonyms(term: str) -> list[str]:
    return _synonym_table().get(term, [])


def _without_folders(text: str) -> str:
    """Cut each path to its last part. Its folders say where a thing is kept, not what to do with it."""

    def plain(chunk: re.Match[str]) -> str:
        return re.split(r"[/\\]", chunk[0].rstrip("/"))[-1] if _PATH.match(chunk[0]) else chunk[0]

    return _CHUNK.sub(plain, text)


def _implied_steps(text: str) -> Iterator[str]:
    """The steps that a request takes for granted, worded as a tool would."""
    for chunk in _CHUNK.findall(text):
        ending = _ENDING.search(chunk := chunk.rstrip(".:?"))
        if _HOST.match(chunk):
            yield from ("fetch url", "browser navigate url")
        elif kind := _FORMAT_OF.get(ending[1] if ending else "") or _FORMAT_NAMED.get(chunk.lower()):
            yield from (f"{verb} {kind}" for verb in ("create", "save write", "read load", "add"))
        elif ending or chunk.lower() in _TEXT_FORMATS:
            yield from ("write file", "read file")
        elif _PATH.match(chunk):
            yield from ("list directory", "write file")
    if _RELATIVE_TIME.search(text):
        yield "current time date"
    if _ARITHMETIC.search(text) and any(map(str.isdigit, text)):
        yield "calculate"


def _initials(text: str) -> str:
    """Return the initials of each long name, since tools go by short ones: `lol` for League of Legends."""
    return " ".join("".join(word[0] for word in name.split()) for name in _LONG_NAME.findall(text)).lower()


@functools.cache
def _synonym_table() -> dict[str, list[str]]:
    groups = [terms(group) for group in _SYNONYMS]
    return {term: [other for other in group if other != term] for group in groups for term in group}
