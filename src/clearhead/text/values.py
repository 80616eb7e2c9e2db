"""The dates, amounts and codes of a text, each in one spelling, so that two texts can be compared."""

from __future__ import annotations

import re

from clearhead.text.hedges import unaccented

_MONTHS = (
    "jan(?:uary)?|stycznia|ianuarie",
    "feb(?:ruary)?|lutego|februarie",
    "mar(?:ch)?|marca|martie",
    "apr(?:il)?|kwietnia|aprilie",
    "may|maja|mai",
    "june?|czerwca|iunie",
    "july?|lipca|iulie",
    "aug(?:ust)?|sierpnia",
    "sep(?:t|tember)?|wrzesnia|septembrie",
    "oct(?:ober)?|pazdziernika|octombrie",
    "nov(?:ember)?|listopada|noiembrie",
    "dec(?:ember)?|grudnia|decembrie",
)
_MONTH = rf"\b({'|'.join(_MONTHS)})\b"
_DAY = r"\b(\d\d?)(?:st|nd|rd|th)?\b"
_ISO_DATE = re.compile(r"\b(\d{4})-(\d\d)-(\d\d)(?:t|\b)")
_NAMED_DATE = re.compile(rf"{_DAY}(?: of)? {_MONTH}|{_MONTH}\.? {_DAY}")
_WHOLE_DATE = re.compile(rf"(?:{_NAMED_DATE.pattern})(?:,? (\d{{4}})\b)?")
_VALUE = re.compile(r"(?<![\w@.,-])(?=[\w.-]{0,200}[\d@])[\w@.-]+(?:,\d+(?:\.\d+)?)*")
_AMOUNT = re.compile(r"(\d+|\d{1,3}(?:,\d{3})+)(?:\.(\d\d?)|,(\d\d?))?")


def split(text: str) -> tuple[set[str], str]:
    """The values, and the text without them. "14 March 2025" and "2025-03-14" both give 2025 and "day-3-14"."""
    plain = _ISO_DATE.sub(lambda date: f" {date[1]} day-{int(date[2])}-{int(date[3])} ", unaccented(text))
    plain = _NAMED_DATE.sub(lambda date: f" day-{_month(date[2] or date[3])}-{int(date[1] or date[4])} ", plain)
    return {amount(value.strip(".-")) for value in _VALUE.findall(plain)}, _VALUE.sub(" ", plain)


def with_iso_dates(text: str) -> str:
    """Lower-case text with "14 march 2025" as "2025-03-14", and "14 march" as "day-03-14"."""
    return _WHOLE_DATE.sub(
        lambda date: f"{date[5] or 'day'}-{_month(date[2] or date[3]):02}-{int(date[1] or date[4]):02}", text
    )


def _month(name: str) -> int:
    return next(number for number, names in enumerate(_MONTHS, 1) if re.fullmatch(names, name))


def amount(value: str) -> str:
    """An amount without its separators and its last zeros. "1.000" stays as it is, since it may be a thousand."""
    if not (number := _AMOUNT.fullmatch(value)):
        return value
    return f"{number[1].replace(',', '')}.{number[2] or number[3] or ''}".rstrip("0").removesuffix(".")
