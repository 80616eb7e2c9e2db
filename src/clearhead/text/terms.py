"""The terms by which a text is indexed and searched. Stores keep them, so a change here needs a migration."""

from __future__ import annotations

import functools
import itertools
import unicodedata

import regex

from clearhead.text import words

MOST_QUERY_TERMS = 64

_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\u30fc\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_LETTER = rf"[[\p{{L}}\p{{N}}\p{{M}}]--[{_UNSPACED}]]"
_TOKEN = regex.compile(rf"[{_UNSPACED}]+|{_LETTER}++(?:[_./'\u2019-]{{1,2}}{_LETTER}++)*+", regex.V1)
_IS_UNSPACED = regex.compile(f"[{_UNSPACED}]")
_HAN = regex.compile(r"\p{Han}")
_PART = regex.compile(r"\p{N}+|\p{Lu}+?(?=\p{Lu}\p{Ll}{2})|\p{Lu}*[^\p{Lu}\p{N}_-]*")
_SEGMENT = regex.compile(r"[^./]+")
_CLITIC = regex.compile(r"(?:n['\u2019]t|['\u2019](?:s|d|m|ll|re|ve))$|['\u2019]", regex.I)
_NOT_A_LETTER = regex.compile(r"[^\p{L}\p{N}\p{M}]")
_ACCENT = regex.compile(r"[\u0300-\u036f\u064b-\u0652]")
# Unicode does not take these apart into a letter and its accent.
_PLAIN = str.maketrans({"ł": "l", "ø": "o", "đ": "d", "\u0131": "i", "æ": "ae", "œ": "oe"})
_INFLECTION = regex.compile(r"(?<=.{3})(?:(?<![su])s|(?<!e)ed|ings?)$")
_DERIVATION = regex.compile(r"(?<=.{4})(?:ly|ment|ion)$")
_LAST_VOWELS = regex.compile(r"(?<=.{3})(?:[aeiouy]{1,2}|[аеиоуыьюя]{1,2})$")
_LONGEST_TOKEN = 200


def terms(text: str) -> list[str]:
    """Return the search terms of a text, with repeats.

    An identifier gives itself and its parts, a word its stem without accents, and unspaced text pairs of characters. A
    term holds only letters, digits and marks, so it is syntax in no query language.
    """
    found: list[str] = []
    for token in _TOKEN.findall(unicodedata.normalize("NFKC", text)):
        found += _pairs(token) if token >= "\u0e00" and _IS_UNSPACED.match(token) else _of(token[:_LONGEST_TOKEN])
    return found


def query_terms(query: str) -> list[str]:
    """Return the distinct terms of a query, up to a limit."""
    return list(dict.fromkeys(terms(query)))[:MOST_QUERY_TERMS]


def folded(text: str) -> str:
    """Return a text without case or accents."""
    if text.isascii():
        return text.lower()
    plain = unicodedata.normalize("NFKD", text).casefold().translate(_PLAIN)
    return unicodedata.normalize("NFC", _ACCENT.sub("", plain))


def _pairs(run: str) -> list[str]:
    """Return the pairs of characters in unspaced text, and each Han character, which is often a word by itself."""
    run = _NOT_A_LETTER.sub("", run)
    pairs = [first + second for first, second in itertools.pairwise(run)]
    return pairs + _HAN.findall(run) if pairs else list(run)


@functools.lru_cache(maxsize=100_000)
def _of(token: str) -> tuple[str, ...]:
    if token.isascii() and token.isalpha() and token[1:].islower():  # a plain word, as most are
        return tuple(map(_stem, words(token)))
    token = _CLITIC.sub("", token)
    segments = _SEGMENT.findall(token)
    parts = [plain for segment in segments for part in _PART.findall(segment) if (plain := _plain(part))]
    wholes = [whole for each in (token, *segments) if (whole := _plain(each)) and whole not in parts]
    telling = [part for part in parts if part.isdigit() or not part.isascii() or words(part)]
    return tuple(dict.fromkeys(map(_stem, wholes + telling)))


def _plain(text: str) -> str:
    return _NOT_A_LETTER.sub("", folded(text))


def _stem(word: str) -> str:
    """Strip English endings, and then the last vowels, which are most of the inflection in many other languages."""
    if not word.isalpha():
        return word
    stem = _LAST_VOWELS.sub("", _DERIVATION.sub("", _INFLECTION.sub("", word)))
    return stem[:-1] if len(stem) > 3 and stem[-1] == stem[-2] else stem


# Irregular verbs, which no stemming brings together: a question says "did buy", and its answer "bought"

_IRREGULAR = """become became, begin began begun, bite bitten, blow blew blown, break broke broken, bring brought,
    build built, buy bought, catch caught, choose chose chosen, come came, deal dealt, dig dug, draw drew drawn,
    drink drank drunk, drive drove driven, eat ate eaten, fall fell fallen, feed fed, feel felt, fight fought,
    find found, fly flew flown, forget forgot forgotten, freeze froze frozen, give gave given, grow grew grown,
    hang hung, hear heard, hide hid hidden, hold held, keep kept, lead led, leave left, lend lent, lose lost, make made,
    mean meant, meet met, pay paid, ride rode ridden, rise risen, run ran, seek sought, sell sold, send sent,
    shoot shot, sing sang sung, sit sat, sleep slept, speak spoke spoken, spend spent, stand stood, steal stole stolen,
    swim swam swum, take took taken, teach taught, throw threw thrown, understand understood, wake woke woken,
    wear wore worn, win won, write wrote written"""
_FORMS = {form: forms for verb in _IRREGULAR.split(",") for forms in [tuple(terms(verb))] for form in forms}


def forms_of(term: str) -> tuple[str, ...]:
    """The search terms for the same verb, this one included."""
    return _FORMS.get(term, (term,))
