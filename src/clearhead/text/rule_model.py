"""How much one sentence, taken alone, sounds like a standing rule: a logistic model over its words and their kinds."""

from __future__ import annotations

import functools
import itertools
import json
import re
import tomllib
import unicodedata
from importlib import resources
from typing import NamedTuple

_CJK = "\u3040-\u30ff\u3400-\u9fff"
_MARKS = re.compile("[\u0300-\u036f'\u2019]")
_WORD = re.compile(rf"(?=([{_CJK}]{{1,2}}))|([^\W_{_CJK}]+)")
_DIGITS = re.compile(r"\d+")
_ASCII_WORDS = bytes(ord(c.lower()) if c.isascii() and c.isalpha() else 32 for c in map(chr, range(256)))
_STEMS, _ENDINGS = range(3, 16), range(2, 6)
_STEM = 5
_LENGTHS = (3, 6, 12, 24)
_CLAUSE_WORDS, _ONLY_A_CLAUSE = 8, -1.5
_PLAIN_ORDER = 2.5
_OPENERS = frozenset({"please", "and", "also", "oh", "but", "so", "just", "prosze", "a", "aha", "si", "te", "rog"})


class Wording(NamedTuple):
    """A sentence's words, with the kinds of cue among them."""

    words: list[str]
    kinds: list[frozenset[str]]
    """For each word, the kinds of cue that begin at it."""
    ending: str

    @property
    def is_question(self) -> bool:
        return self.ending in ("?", "\uff1f")

    def has(self, *kinds: str) -> bool:
        return any(not found.isdisjoint(kinds) for found in self.kinds)


def read(sentence: str) -> Wording:
    """Split a sentence into words, and look up their cues in its language."""
    words = [pair or word for pair, word in _WORD.findall(_DIGITS.sub("0", folded(sentence)))]
    language = _language(words)
    kinds = [_kinds(language, word) for word in words]
    cues = _cues()[language]
    for at, pair in enumerate(map("_".join, itertools.pairwise(words))):
        if pair in cues:
            kinds[at] |= cues[pair]
    return Wording(words, kinds, sentence[-1:])


def folded(text: str) -> str:
    """Return a text as a hurried user types it: in lower case, without diacritics or apostrophes."""
    if text.isascii():
        return text.lower().replace("'", "")
    return unicodedata.normalize("NFC", _MARKS.sub("", unicodedata.normalize("NFD", text.lower()))).replace("ł", "l")


def odds(wording: Wording) -> float:
    """The natural logarithm of the odds that the sentence is a rule, or has one run on inside it."""
    whole, count = _odds(wording), len(wording.words)
    polite = next((at for at, kinds in enumerate(wording.kinds[:_CLAUSE_WORDS]) if "please" in kinds), None)
    if polite is not None and wording.ending != ".":
        # "Could you ...?" only wraps an order.
        order = Wording(wording.words[polite + 1 :], wording.kinds[polite + 1 :], ".")
        whole = max(whole, _odds(order) + _ONLY_A_CLAUSE)
    if count <= _CLAUSE_WORDS or (wording.ending == "." and count <= _LENGTHS[-1]):
        return whole
    starts = {
        *range(0, count - _CLAUSE_WORDS, _CLAUSE_WORDS // 2 + 1),
        count - _CLAUSE_WORDS,
        count - _CLAUSE_WORDS // 2,
    }
    clauses = (slice(start, start + _CLAUSE_WORDS) for start in starts)
    best = max(_odds(Wording(wording.words[each], wording.kinds[each], wording.ending)) for each in clauses)
    return max(whole, best + _ONLY_A_CLAUSE)


def _odds(wording: Wording) -> float:
    weights = _weights()
    found = features(wording)
    total = sum(weights.get(name, 0.0) * value for name, value in found.items())
    # A plain "always" or "must" is the worst kind of rule to lose, whatever else the sentence holds.
    if "^order" in found and "order!" in found:
        return max(total, _PLAIN_ORDER)
    return total if found.keys().isdisjoint(("always!", "must!", "ban!")) else max(total, 0.0)


def rough_odds(sentence: bytes) -> float:
    """A far quicker guess from the single words of a folded sentence, to sift a very long text."""
    words = sentence.translate(_ASCII_WORDS).split()
    return sum(map(_rough_weights().get, words, itertools.repeat(0.0)))


def features(wording: Wording) -> dict[str, float]:
    """Return the model's inputs for a sentence, by name.

    Kinds of cue are shared by all languages. `!` marks one in a plain statement, and `=` a particular word.
    """
    words, kinds = wording.words, wording.kinds
    if not words:
        return {"bias": 1.0}
    first = next((at for at, word in enumerate(words) if word not in _OPENERS), 0)
    # Before a full stop, "what" and "how" ask nothing.
    found = frozenset().union(*kinds) - ({"ask"} if wording.ending == "." else set())
    present = sorted(found)
    general = ["bias", *present, f"length {sum(len(words) > limit for limit in _LENGTHS)}"]
    question = ["?"] if wording.is_question else []
    general += [f"^{kind}" for kind in sorted(kinds[first] & found)] + question
    if not wording.is_question and found.isdisjoint(("past", "they", "ask", "chat")):
        general += [f"{kind}!" for kind in present]
    pairs = [f"{a}+{b}" for a, b in itertools.combinations(present + question, 2)]
    opening = words[first]
    particular = [f"={word[:_STEM]}" for word in words] + [f"=-{word[-3:]}" for word in words if len(word) > 4]
    particular += [f"={a} {b}" for a, b in itertools.pairwise(words)]
    return (
        dict.fromkeys(particular, 2 / len(particular) ** 0.5)
        | dict.fromkeys([f"=^{opening}", f"=^-{opening[-2:]}", f"=^{' '.join(words[first : first + 2])}"], 0.7)
        | dict.fromkeys(pairs, 0.7 / max(len(present), 1) ** 0.5)
        | dict.fromkeys(general, 1.0)
    )


def _language(words: list[str]) -> str:
    """Return the language that knows the most of these words. A tie gives the empty name, which has the cues of all."""
    known = ((len(vocabulary.intersection(words)), name) for name, vocabulary in _vocabularies().items())
    (most, best), (second, _), *_ = sorted(known, reverse=True)
    return best if most > second else ""


@functools.lru_cache(maxsize=1 << 15)
def _kinds(language: str, word: str) -> frozenset[str]:
    cues = _cues()[language]
    entries = [word, *(f"{word[:length]}*" for length in _STEMS if length <= len(word))]
    entries += [f"*{word[-length:]}" for length in _ENDINGS if length + 2 < len(word)]
    return frozenset().union(*(cues[entry] for entry in entries if entry in cues))


@functools.cache
def _tables() -> dict[str, dict[str, str]]:
    return tomllib.loads(_data("rule_cues.toml"))


@functools.cache
def _vocabularies() -> dict[str, frozenset[str]]:
    return {language: frozenset(" ".join(table.values()).split()) for language, table in _tables().items()}


@functools.cache
def _cues() -> dict[str, dict[str, frozenset[str]]]:
    cues: dict[str, dict[str, frozenset[str]]] = {language: {} for language in ["", *_tables()]}
    for language, table in _tables().items():
        for kind in table.keys() - {"common"}:
            for entry, into in itertools.product(table[kind].split(), (cues[language], cues[""])):
                into[entry] = into.get(entry, frozenset()) | {kind}
    return cues


@functools.cache
def _weights() -> dict[str, float]:
    weights: dict[str, float] = json.loads(_data("rule_weights.json"))
    return weights


@functools.cache
def _rough_weights() -> dict[bytes, float]:
    weights = _weights()
    worth = {entry: sum(weights.get(kind, 0.0) for kind in sorted(kinds)) for entry, kinds in _cues()[""].items()}
    return {entry.rstrip("*").encode(): max(value, 0) for entry, value in worth.items()}


def _data(name: str) -> str:
    return (resources.files("clearhead") / "data" / name).read_text(encoding="utf-8")
