"""An index of tool definitions: the terms of each, and which tools belong together."""

from __future__ import annotations

import math
import re
import threading
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Iterator, Mapping, Sequence

from clearhead.lazy import lazy
from clearhead.text import scoring, strings_in, words
from clearhead.text.terms import terms
from clearhead.wire.message import Definition
from clearhead.wire.request import Request

_NAME_WEIGHT, _SUMMARY_WEIGHT, _REST_WEIGHT, _PARAMETERS_WEIGHT = 4.5, 1.5, 0.3, 0.5
_SATURATION, _LENGTH_PENALTY = 1.5, 0.5
_NEIGHBOURS, _FALL_PER_PLACE, _FALL_AT_NEW_STYLE = 20, 0.9, 0.3
_UNLIKE_NEIGHBOUR, _ALIKE_COSINE = 0.3, 0.25
_MENTIONED = 1.25
_LONGEST_TEXT = 4_000
_SUMMARY_END = re.compile(r"(?<=\w{3}[.!?])\s|[\u3002\uff01]|\n\s*\n|\n\s*(?:Args|Parameters):")
_LONGEST_SUMMARY = 300
_CAMEL = re.compile(r"(?<=[a-z])(?=[A-Z])|[\W_]+")
_IDENTIFIER = re.compile(r"[\w-]+")
_KINDS, _SCATTERED = 30, 0.25
_KIND = re.compile(r"[^\W\d]{3,20}")
_NO_KIND = frozenset(
    words(
        """add available check content contents convert create current data delete details fetch find format generate
        info list make manage mcp new read remove search set show start text tool update write"""
    )
)
_MOST_KEPT = 16
_kept: OrderedDict[str, Catalogue] = OrderedDict()
_lock = threading.Lock()


def catalogue_of(request: Request) -> Catalogue:
    """Return the index of a request's tools. Conversations with the same tools share one."""
    key = request.tools.digest
    with _lock:
        _kept[key] = catalogue = _kept.pop(key, None) or Catalogue(list(request.functions.values()))
        if len(_kept) > _MOST_KEPT:
            _kept.popitem(last=False)
    return catalogue


class Catalogue:
    """A searchable index of the caller's tools. Each is known by its position in the caller's list."""

    def __init__(self, tools: Sequence[Definition]) -> None:
        self.tools = tools
        self.places = {tool.name: place for place, tool in enumerate(tools)}

    @lazy
    def name_words(self) -> list[list[str]]:
        return [words(_CAMEL.sub(" ", tool.name)) for tool in self.tools]

    @lazy
    def _summaries(self) -> list[str]:
        """The first sentence of each description, which says what the tool is for. The rest is about how to call it."""
        return [_SUMMARY_END.split(tool.description.strip()[:_LONGEST_SUMMARY], 1)[0] for tool in self.tools]

    @lazy
    def headlines(self) -> list[str]:
        return [f"{' '.join(name)}: {summary}" for name, summary in zip(self.name_words, self._summaries, strict=True)]

    @lazy
    def _postings(self) -> dict[str, dict[int, float]]:
        """For each term, how much it says of each tool, from 0 to 1: BM25F without the term's rarity."""
        counts: defaultdict[str, dict[int, float]] = defaultdict(dict)
        pairs = list(zip(self.tools, self._summaries, strict=True))
        fields = (
            (_NAME_WEIGHT, [tool.name for tool in self.tools]),
            (_SUMMARY_WEIGHT, self._summaries),
            (_REST_WEIGHT, [tool.description.strip()[len(summary) :] for tool, summary in pairs]),
            (_PARAMETERS_WEIGHT, [" ".join(_said_in(tool.schema)) for tool in self.tools]),
        )
        for weight, texts in fields:
            analysed = [terms(text[:_LONGEST_TEXT]) for text in texts]
            usual = sum(map(len, analysed)) / max(sum(map(bool, analysed)), 1) or 1
            for place, found in enumerate(analysed):
                each = weight / (1 - _LENGTH_PENALTY + _LENGTH_PENALTY * len(found) / usual)
                for term, times in Counter(found).items():
                    counts[term][place] = counts[term].get(place, 0) + each * math.sqrt(times)
        return {term: {place: n / (n + _SATURATION) for place, n in each.items()} for term, each in counts.items()}

    def _rarity(self, strengths: Mapping[int, float]) -> float:
        return scoring.idf(1 + sum(strengths.values()), len(self.tools))

    def match(self, query: Mapping[str, float]) -> dict[int, float]:
        """The score of each tool that has any of these weighted terms."""
        scores: defaultdict[int, float] = defaultdict(float)
        for term, weight in query.items():
            strengths = self._postings.get(term, {})
            worth = weight * self._rarity(strengths)
            for place, strength in strengths.items():
                scores[place] += worth * strength
        return scores

    def companions(self, place: int) -> dict[int, float]:
        """How likely other tools are to be used along with this one.

        Those of one server stand together in the list, have schemas of one style, and name each other.
        """
        found, tool, vector = {}, self.tools[place], self._vectors[place]
        for step in (-1, 1):
            closeness = 1.0
            for other in range(place + step, min(max(place + step * _NEIGHBOURS, -1), len(self.tools)), step):
                same_style = _style(self.tools[other]) == _style(self.tools[other - step])
                closeness *= _FALL_PER_PLACE * (1 if same_style else _FALL_AT_NEW_STYLE)
                cosine = sum(weight * self._vectors[other].get(term, 0) for term, weight in vector.items())
                found[other] = closeness * min(_UNLIKE_NEIGHBOUR + cosine / _ALIKE_COSINE, 1)
        for name in dict.fromkeys(_IDENTIFIER.findall(" ".join([tool.description, *strings_in(tool.schema)]))):
            if name in self.places and name != tool.name and not is_plain_word(name):
                found[self.places[name]] = found.get(self.places[name], 0) + _MENTIONED
        return found

    @lazy
    def kinds(self) -> list[str]:
        """A few words of the tools' names that between them cover as many tools as they can."""
        having: dict[str, set[int]] = {}
        for place, found in enumerate(self.name_words):
            for word in found:
                if _KIND.fullmatch(word) and word not in _NO_KIND:
                    having.setdefault(word, set()).add(place)
        kinds: list[str] = []
        while having and len(kinds) < _KINDS:
            kinds.append(max(having, key=lambda word: _breadth(having[word])))
            covered = having[kinds[-1]]
            having = {word: rest for word, each in having.items() if (rest := each - covered)}
        return kinds

    @lazy
    def _vectors(self) -> list[dict[str, float]]:
        vectors: list[dict[str, float]] = [{} for _ in self.tools]
        for term, strengths in self._postings.items():
            rarity = self._rarity(strengths)
            for place, strength in strengths.items():
                vectors[place][term] = rarity * strength
        for vector in vectors:
            length = math.hypot(*vector.values())
            vector.update({term: value / length for term, value in vector.items()})
        return vectors


def is_plain_word(name: str) -> bool:
    """Whether a text may hold this name without meaning the tool."""
    return name.isalpha() and name.islower()


def _breadth(places: set[int]) -> float:
    """Score a word by the tools that have it. A subject's tools stand together, while a verb is scattered."""
    return sum(1 if place + 1 in places else _SCATTERED for place in places)


def _style(tool: Definition) -> set[str]:
    """Return the keys of a tool's schema, which tell one server's framework from another's."""
    return tool.schema.keys() - {"required", "$defs", "description"}


def _said_in(node: object) -> Iterator[str]:
    """The names, descriptions and choices of the parameters."""
    if isinstance(node, dict):
        yield from node["properties"] if isinstance(node.get("properties"), dict) else ()
        yield from strings_in([node.get("enum"), isinstance(node.get("description"), str) and node["description"]])
    for child in node.values() if isinstance(node, dict) else node if isinstance(node, list) else ():
        yield from _said_in(child)
