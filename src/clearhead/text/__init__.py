"""Everything that reads plain text.

This file has the small operations that many stages share: lines, words and JSON.
"""

from __future__ import annotations

import contextlib
import itertools
import json
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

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
_JSON_START = re.compile(r"""(?:^\ufeff?[ \t]*|: |>)(?=\{\s*["}]|\[\s*[]\[{"\dtfnNI-])""", re.M)
_SPACE = re.compile(r"[ \t\r\n]*")
# Room for a shell's exit code and notices, or a response's headers, on either side of a document.
_LONGEST_ENVELOPE = 3000
# Past this length it pays to leave whole numbers to Python, which writes all but `-0` as it found them.
_HUGE, _MINUS_ZERO = 1_000_000, re.compile(r"-0(?![\d.eE])")
# A false start may read the whole text before it fails.
_MOST_STARTS = 5
# No string that is decoded from mended text holds this: the decoder joins an escaped pair into one character.
_UNQUOTE = chr(0xD800) + chr(0xDC00)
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
    """Strip terminal colour codes, also in caret notation, as `cat -v` and GitHub's log viewer write them."""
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
    """Cut a text to a width, and mark the cut with an ellipsis."""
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
    """Return the `names` in a text that look like files."""
    return [name for name in names(text) if _FILE_NAME.search(name) and "." in name.rpartition("/")[2]]


def names(text: str) -> list[str]:
    """Return the paths, identifiers and codes in a text: what a model cannot guess and has to copy."""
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
    """Parse a JSON number. One with more digits than a float holds stays the string that was written."""
    number = float(literal)
    return number if math.isfinite(number) and (len(literal) <= 15 or repr(number) == literal) else literal


_decode = json.JSONDecoder(strict=False, parse_float=_number).decode
compact_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


@dataclass(frozen=True, slots=True)
class Numeral:
    """A JSON number that Python would write in another way, such as `1.10`, `1e3` or `-0`."""

    text: str

    def __str__(self) -> str:
        return self.text


class Document(NamedTuple):
    """JSON as it was found in a text."""

    value: Any
    is_series: bool = False
    """Whether `value` lists several documents that follow one another, as in JSON Lines."""
    before: str = ""
    after: str = ""


def find_json(text: str) -> Document | None:
    """The JSON that makes up most of a text, with its numbers as written. `exact_json` writes it again."""
    if text.startswith('"') and (found := _document_at(text, 0)) and not found.after.strip():
        return found
    for start in itertools.islice(_JSON_START.finditer(text, 0, _LONGEST_ENVELOPE), _MOST_STARTS):
        found = _document_at(text, start.end())
        if found and len(found.after) <= _LONGEST_ENVELOPE and 2 * len(found.before + found.after) < len(text):
            return found
    return None


def _document_at(text: str, start: int) -> Document | None:
    values = []
    at = start
    end = start
    is_plain = len(text) > _HUGE and not _MINUS_ZERO.search(text)
    decode = _decode_with_plain_ints if is_plain else _decode_exactly
    with contextlib.suppress(ValueError, RecursionError):
        while at == start or text.startswith(("{", "["), at):
            value, end = decode(text, at)
            values.append(value)
            at = _SPACE.match(text, end).end()  # type: ignore[union-attr]
    if not values:
        return None
    if 2 * (end - start) > len(text) and mend(text) != text:
        return _document_at(mend(text), start)
    return Document(values if len(values) > 1 else values[0], len(values) > 1, text[:start], text[end:])


def exact_json(value: object) -> str:
    """Compact JSON, in which each `Numeral` stands as it was written."""
    return _unquoted(_encode_flagged(value))


def exact_members(items: list[Any]) -> list[str]:
    """`exact_json` of each item. One call with breaks between them is several times faster than a call for each."""
    if {dict, list}.isdisjoint(map(type, items)):
        return _unquoted(_encode_on_lines(items))[1:-1].split("\n") if items else []
    broken: list[Any] = [_UNQUOTE] * (2 * len(items) + 1)
    broken[:-1:2] = items
    return _unquoted(_encode_flagged(broken).replace(f',"{_UNQUOTE}",', "\n"))[1:].split("\n")[:-1]


def _flagged(numeral: Numeral) -> str:
    return f"{_UNQUOTE}{numeral.text}{_UNQUOTE}"


def _unquoted(encoded: str) -> str:
    return encoded.replace(f'"{_UNQUOTE}', "").replace(f'{_UNQUOTE}"', "")


_encode_flagged = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), default=_flagged).encode
_encode_on_lines = json.JSONEncoder(ensure_ascii=False, separators=("\n", ":"), default=_flagged).encode


def _exact_float(literal: str) -> float | Numeral:
    return number if repr(number := float(literal)) == literal else Numeral(literal)


def _exact_int(literal: str) -> int | Numeral:
    return int(literal) if len(literal) < 20 and literal != "-0" else Numeral(literal)


_decode_exactly = json.JSONDecoder(strict=False, parse_float=_exact_float, parse_int=_exact_int).raw_decode
_decode_with_plain_ints = json.JSONDecoder(strict=False, parse_float=_exact_float).raw_decode


def strings_in(value: object) -> Iterator[str]:
    """Every string value of a JSON document, in order."""
    pending = [value]
    while pending:
        node = pending.pop()
        if isinstance(node, str):
            yield node
        elif isinstance(node, dict | list):
            pending += reversed(list(node.values() if isinstance(node, dict) else node))


def word_set(text: str) -> frozenset[str]:
    """Return the words of a list that is written with spaces between them."""
    return frozenset(text.split())


def one_line(text: str) -> str:
    """Return the text with each run of white space made one space."""
    return " ".join(text.split())
