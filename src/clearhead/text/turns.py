"""What the text of a chat's turn says of itself: its date, its speaker, and the question that it ends on."""

from __future__ import annotations

import re
from typing import NamedTuple

from clearhead.text.sentences import spans

QUESTION_MARKS = ("?", "\uff1f", "\u061f")

_BRACKETED = re.compile(r"\A\s*(?:\[([^\[\]\n]{6,70})\]|\(((?:[^()\n]|\(\w+\)){6,70})\))")
_FIRST_LINE = re.compile(r"\s*([^\n?!]{6,70})(?:\n|$)")
# A year with a day and a month: in figures either way round, or with the month's name before or after the day.
_DATE = re.compile(
    r"(?<!\d)(?:(?:19|20)\d\d[-/.\u5e74]\d\d?[-/.\u6708]\d|(?:\d\d?[-/.]\d\d?[-/.]|\d\d?\D{1,18})(?:19|20)\d\d(?!\d))"
)
_NUMBER, _WORD = re.compile(r"\d+"), re.compile(r"[^\W\d_]{2,}")
# A date in words has a weekday, a month, "pm" and a label such as "session of". More words make a remark.
_MOST_WORDS_OF_A_DATE = 6
_SPEAKER = re.compile(r"\s*([^\W\d_][\w.'-]{0,19}(?: [^\W\d_][\w.'-]{0,19})?)(?:: |\uff1a)")
_TIME = re.compile(r"\d\d?:\d\d(?::\d\d(?:\.\d+)?)?(?: ?[ap]m\b)?", re.I)
_NUMERIC_MONTH = re.compile(r"\d{4}[-/.](\d\d?)[-/.]\d")
_MONTHS = "january february march april may june july august september october november december".split()  # noqa: SIM905
# A question this short, such as "What now?", needs the sentence before it.
_BARE_QUESTION = 20


class Label(NamedTuple):
    """The date and speaker that stand before a turn's words."""

    date: str
    speaker: str
    end: int
    """Where the turn's own words begin."""


def label_of(text: str, is_system: bool = False) -> Label:
    """What stands before the words, as in "[8 May 2023] Anna: Hello".

    A date without brackets counts only as a heading, or from the system. Else it may be what the turn is about.
    """
    header = _BRACKETED.match(text) or _FIRST_LINE.match(text)
    date = ""
    end = 0
    if header and _is_a_date(found := header[header.lastindex or 0].strip(" #*-=:")):
        is_heading = header.end() < len(text.rstrip()) and not found.endswith(".")
        if header.re is _BRACKETED or is_heading or is_system:
            date, end = found, header.end()
    speaker = _SPEAKER.match(text, end)
    return Label(date, speaker[1], speaker.end()) if speaker else Label(date, "", end)


def without_time(date: str) -> str:
    return _TIME.sub("", date)


def date_words(text: str) -> set[str]:
    """Return a date's words and numbers, with the English name of a month that is written as a number."""
    months = {_MONTHS[int(number) - 1] for number in _NUMERIC_MONTH.findall(text) if 0 < int(number) <= len(_MONTHS)}
    numbers = _NUMBER.findall(without_time(text))
    return {*_WORD.findall(text.lower()), *(number.lstrip("0") for number in numbers), *months}


def closing_question(text: str) -> str:
    """The end of a turn from its last question on, if that is one of its last two sentences."""
    if not any(mark in text for mark in QUESTION_MARKS):
        return ""
    found = spans(text)
    asking = [number for number, (_, end) in enumerate(found) if text[:end].endswith(QUESTION_MARKS)]
    if not asking or asking[-1] < len(found) - 2:
        return ""
    start, end = found[asking[-1]]
    return text[found[max(asking[-1] - 1, 0)][0] if end - start < _BARE_QUESTION else start :]


def _is_a_date(text: str) -> bool:
    return bool(_DATE.search(text)) and len(_WORD.findall(text)) <= _MOST_WORDS_OF_A_DATE
