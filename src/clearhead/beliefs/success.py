"""Whether a result is known to report success. A refusal may be in any language, so unknown words are a doubt."""

from __future__ import annotations

import re
from collections.abc import Iterator

import regex

from clearhead.text import as_json, compact_json
from clearhead.text.hedges import qualifiers
from clearhead.wire.message import Part


def _set(words: str) -> frozenset[str]:
    return frozenset(words.split())


_SUCCESS = _set(
    """ok done success successful successfully succeeded complete completed confirmed created sent saved written wrote
    updated applied processed issued passed true"""
)
_NEUTRAL = _set(
    """the your is was were has have been to for of in at on with and id number status state result message
    reference ticket order amount file bytes lines"""
)
_OUTCOME_KEYS = _set("status state result outcome ok success")
# A code such as R-7 says nothing. Signs other than punctuation may: a cross, for one.
_WORD = regex.compile(r"[A-Za-z#.-]*[0-9][A-Za-z0-9.:-]*|([\p{L}\p{M}]+|[\p{So}?\uff1f\u061f])")
_CAMEL = re.compile(r"(?<=[a-z])(?=[A-Z])")
# The news in a longer result is in the sentence that was quoted for it, and the rest is content.
_SHORT = 600


def is_reported(call: Part, result: Part, sentence: str) -> bool:
    """Whether the result says that the call succeeded, in words that are all known or the call's own."""
    name = _words(call.name)
    done = _SUCCESS | {word + ending for word in name for ending in ("d", "ed", f"{word[-1]}ed")}
    known = done | _NEUTRAL | name | _words(compact_json(call.arguments))
    if (record := as_json(result.text)) is None:
        said = result.text if len(result.text) <= _SHORT or not sentence else sentence
        return _words(said) <= known and not done.isdisjoint(_words(said)) and not qualifiers(said)
    members = list(_members(record))
    outcomes = [value for key, value in members if key.lower() in _OUTCOME_KEYS or key.lower() in done]
    if not all(_words(value) & (done | name) or value in ("200", "201") for value in outcomes):
        return False
    # Beside a plain outcome, other fields are details, unless they are prose or are named after the call.
    telling = [value for key, value in members if " " in value or not value.isascii() or _words(key) & name]
    said = " ".join([sentence, *outcomes, *telling]) if outcomes else compact_json(record)
    has_news = bool(outcomes) or any(re.search("[1-9]", value) or _words(value) & done for _, value in members)
    return has_news and _words(said) <= known and not qualifiers(said)


def is_stated(sentence: str) -> bool:
    """Whether a sentence tells in English of something that has happened, with no qualifier that we know."""
    is_past = any(word in _SUCCESS or re.fullmatch("[a-z]{3,}ed", word) for word in _words(sentence))
    return is_past and not qualifiers(sentence)


def _words(text: str) -> set[str]:
    return {word.lower() for word in _WORD.findall(_CAMEL.sub(" ", text)) if word}


def _members(record: object) -> Iterator[tuple[str, str]]:
    """Each plain value at any depth, as text, with its key."""
    pending = [("", record)]
    while pending:
        key, node = pending.pop()
        if isinstance(node, dict):
            pending += node.items()
        elif isinstance(node, list):
            pending += [(key, each) for each in node]
        else:
            yield key, node if isinstance(node, str) else compact_json(node)
