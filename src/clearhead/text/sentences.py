"""Find the whole sentences of any text, in linear time."""

from __future__ import annotations

import re
from collections.abc import Iterator

from clearhead.text import word_set

Span = tuple[int, int]

_LINE = re.compile(r"[^\s\ufeff](?:[^\n\r\u2028\u2029]*[^\s])?")
_CLOSERS = "\"')]*_\u00bb\u201d\u2019"
_STOP = re.compile(rf"[.!?\u061f\u0964][{re.escape(_CLOSERS)}]{{0,3}}\s+|[\u3002\uff01\uff1f][\u300d\u201d\uff09]?\s*")
_ENDINGS = tuple(".!?:{}\u061f\u0964\u3002\uff01\uff1f")
ITEM = re.compile(r"(?:[-*+\u2022\u2013\u2014]|\(?(?:\d{1,2}|[a-z])[.)])\s")
_NOT_PROSE = re.compile(
    r"[#|$<{}\[@]|```|~~~|//|>>>|\d+[-:/]\d|[A-Z]{4,8}[:\s]+[\[\d]|(?:ERROR|WARN|INFO|DEBUG)|File \""
)
_CODE = re.compile(r"^\S+ = |[{}(]$|\);$|\w=\S{1,40} \w{1,30}=|[^\s.*-](?:\t|   )|^(?:def|class) \w+[(:]")
_LONGEST_ABBREVIATION = 12
_NARROWEST_WRAP = 28
_WIDEST_WRAP = 130
_RAGGED = 8
# More unpunctuated lines than this in a row are a listing, not one wrapped sentence.
_MOST_WRAPPED = 7


_ABBREVIATIONS = word_set(
    """e.g eg i.e ie cf vs viz mr mrs ms dr prof st approx incl excl esp fig dept resp np tzn tj tzw m.in ul godz tys wg
    ww zob mgr inż pkt ds nr dl dna dra str ex aprox pag dvs pt z.b bzw ggf d.h u.a ca sr sra p.ej"""
)
# These may close a sentence too, so only the next word tells.
_CLOSING_ABBREVIATIONS = word_set("etc itd itp usw inc ltd co min max sec mln zł tel art a.m p.m u.s u.k r")
_BEFORE_NUMBERS = word_set("no ok p pp v vol ch")
_DANGLING = word_set(
    """a an the of to for with without from and or but unless if than not never is are my our your any
    w z na do od dla bez przed że nie ani lub albo oraz chyba de la cu în din pe fără să și sau nu decât dacă"""
)


def spans(text: str) -> list[Span]:
    """The offsets of each sentence. Hard-wrapped lines are joined; a line of a log or a list item stands alone."""
    found: list[Span] = []
    for start, end in _passages(text):
        for stop in _STOP.finditer(text, start, end):
            if stop.end() < end and _ends_sentence(text, start, stop):
                found.append((start, stop.start() + len(stop[0].rstrip())))
                start = stop.end()
        found.append((start, end))
    return found


def is_prose(sentence: str) -> bool:
    """Whether it could be someone's words, and not a line of a log, of a table or of code."""
    return not _NOT_PROSE.match(sentence) and not _CODE.search(sentence)


def _passages(text: str) -> Iterator[Span]:
    """Lines, and runs of lines that were wrapped."""
    run: list[Span] = []
    last, unpunctuated = "", 0
    for match in _LINE.finditer(text):
        line = match[0]
        if run and not (_is_next_line(text[run[-1][1] : match.start()]) and _continues(last, line)):
            yield from _joined(run, unpunctuated)
            run, unpunctuated = [], 0
        run.append(match.span())
        if len(run) > 1 and _STOP.search(line):
            yield from _joined(run[:-1], unpunctuated) if unpunctuated > _MOST_WRAPPED else ()
            run, unpunctuated = [(run[-1 if unpunctuated > _MOST_WRAPPED else 0][0], match.end())], 0
        last, unpunctuated = line, unpunctuated + 1
    yield from _joined(run, unpunctuated)


def _joined(run: list[Span], unpunctuated: int) -> list[Span]:
    return [(run[0][0], run[-1][1])] if run and unpunctuated <= _MOST_WRAPPED else run


def _is_next_line(gap: str) -> bool:
    return gap.count("\n") == 1


def _continues(line: str, following: str) -> bool:
    if len(line) > _WIDEST_WRAP or ITEM.match(following) or _NOT_PROSE.match(following) or _NOT_PROSE.match(line):
        return False
    last = line.rpartition(" ")[2].lower()
    if last.rstrip(_CLOSERS).endswith(_ENDINGS):
        is_open = last.endswith(":") and following[0].islower() and len(line) >= _NARROWEST_WRAP
        return (is_open and not _CODE.search(following)) or last.lstrip("(")[:-1] in _ABBREVIATIONS
    if _CODE.search(line) or _CODE.search(following):
        return False
    if last in _DANGLING or (last.endswith(",") and line.count(" ") > 2):
        return True
    word = following.partition(" ")[0]
    is_full = len(line) + 1 + len(word) > max(len(following) - _RAGGED, _NARROWEST_WRAP)
    if word[0].isupper():
        # Without its stop, only a sentence that ends on the next line shows that a capital is a name.
        return is_full and len(line) >= 2 * _NARROWEST_WRAP - len(word) and bool(_STOP.search(f"{following} "))
    return is_full or bool(ITEM.match(line)) or (line[0].isupper() and following.endswith("."))


def _ends_sentence(text: str, start: int, stop: re.Match[str]) -> bool:
    at, following = stop.start(), text[stop.end()]
    if len(stop[0].rstrip()) > 1 and following.islower():
        return False  # a quotation or an aside within the sentence
    if text[at] != ".":
        return True
    before = text[max(start, at - _LONGEST_ABBREVIATION) : at]
    written = before.rsplit(None, 1)[-1].lstrip("(") if before.strip() else ""
    word = written.lower()
    if word in _ABBREVIATIONS or (word.isdigit() and at - start == len(word) <= 2):
        return False
    if word in _CLOSING_ABBREVIATIONS or word.endswith(".."):
        return following.isupper()
    is_initial = len(word) == 1 and word.isalpha() and (at - start == 1 or (written.isupper() and written != "I"))
    return not is_initial and not (word in _BEFORE_NUMBERS and following.isdigit())
