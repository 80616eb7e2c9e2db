"""Small operations on text that several stages share."""

from __future__ import annotations

import itertools
import json
import math
import re
from collections.abc import Iterator
from typing import Any

import regex

_SURROGATE = re.compile("[\ud800-\udfff]")
_ESCAPE_CODE = re.compile(r"\^\[\[[0-9;]*[mK]|\x1b(?:\[[0-9;?]*[A-Za-z]|\][^\x07\x1b\n]*(?:\x07|\x1b\\)|[()][A-Z0-9])")
_GRAPHEME = regex.compile(r"\X")
_LONGEST_GRAPHEME = 64
_CJK = "\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
_WORD = re.compile(rf"[{_CJK}]+|[^\W{_CJK}]{{2,}}")
_NAME = re.compile(r"\w[\w./-]{2,}\w")
_NAME_SIGN = re.compile(r"[A-Za-z]_|_[A-Za-z]|[a-z][A-Z]|[A-Za-z]-?\d|\d[A-Z]|[A-Z]{2}[a-z]")
_FILE_NAME = re.compile(
    r"[A-Za-z]/\w|/[A-Za-z]|\.(?:py|[jt]sx?|json|md|txt|c|h|go|rs|java|sh|toml|ya?ml|csv|png|html)$"
)
_LONGEST_NAME = 160
_COMMON = frozenset(
    re.findall(
        r"\w+",
        """about after all also am an and any are as at be been but by can could did do does for from get had has have
        he her here his how if in into is it its just let like me my need no not now of on one or our out please see
        she should so some than that the their them then there these they this to up us use want was we were what when
        where which who why will with would you your""",
    )
)


def lines_of(text: str) -> list[str]:
    """The lines that markers and recall number: split at newlines only, as `grep -n` and editors do."""
    return text.removesuffix("\n").split("\n")


def mend(text: str) -> str:
    """Replace lone surrogates, which providers refuse, with U+FFFD."""
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)


def without_colour(text: str) -> str:
    """Also in caret notation, as `cat -v` and GitHub's log viewer write it."""
    return _ESCAPE_CODE.sub("", text) if "\x1b" in text or "^[[" in text else text


def boundary(text: str, at: int) -> int:
    """The nearest place at or before `at` where a cut splits no emoji, flag or accented letter."""
    if not 0 < at < len(text):
        return min(max(at, 0), len(text))
    start = max(0, at - _LONGEST_GRAPHEME)
    while start > max(0, at - 16 * _LONGEST_GRAPHEME) and "\U0001f1e6" <= text[start - 1] <= "\U0001f1ff":
        start -= 1  # flags are pairs, counted from the start of their run
    return max(cluster.start() for cluster in _GRAPHEME.finditer(text, start, at + 1))


def clipped(text: str, width: int) -> str:
    return text if len(text) <= width else f"{text[: boundary(text, width)]}…"


def words(text: str) -> list[str]:
    """The lower-cased words that carry meaning; text written without spaces gives pairs of characters."""
    found: list[str] = []
    for word in _WORD.findall(text.lower()):
        if word[0] >= "\u3040" and re.match(f"[{_CJK}]", word):
            found += [a + b for a, b in itertools.pairwise(word)] or [word]
        elif word not in _COMMON:
            found.append(word)
    return found


def file_names(text: str) -> list[str]:
    return [name for name in names(text) if _FILE_NAME.search(name) and "." in name.rpartition("/")[2]]


def names(text: str) -> list[str]:
    """Paths, identifiers and codes: what a model cannot guess and has to copy."""
    found: list[str] = []
    for name in _NAME.findall(text):
        if (name.isalpha() and name.islower()) or len(name) > _LONGEST_NAME:
            continue
        if _FILE_NAME.search(name):
            found.append(name)
        else:
            pieces = name.split(".")
            found += [piece for piece in pieces if len(piece) > 3 and _NAME_SIGN.search(piece)]
            if len(pieces) > 1 and len(pieces[-1]) > 3 and pieces[-1].isalpha() and pieces[-1].islower():
                found.append(".".join(pieces[-2:]))  # a plain word, but a particular thing's attribute
    return found


def as_json(text: str) -> dict[str, Any] | list[Any] | None:
    """The object or array that the text spells, if it does."""
    body = text.lstrip("\ufeff \t\r\n")
    if not body.startswith(("{", "[")):
        return None
    try:
        parsed: dict[str, Any] | list[Any] = _decode(body)
    except (ValueError, RecursionError):
        return None
    return parsed


def _number(literal: str) -> float | str:
    """A number with more digits than a float holds stays as it was written."""
    number = float(literal)
    return number if math.isfinite(number) and (len(literal) <= 15 or repr(number) == literal) else literal


_decode = json.JSONDecoder(strict=False, parse_float=_number).decode
compact_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


def strings_in(value: object) -> Iterator[str]:
    """Every string value of a JSON document, in order."""
    pending = [value]
    while pending:
        node = pending.pop()
        if isinstance(node, str):
            yield node
        elif isinstance(node, dict | list):
            pending += reversed(list(node.values() if isinstance(node, dict) else node))
