"""People name what they want, and tools name what they do. This bridges the commonest gaps, in English."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterator

from clearhead.text.terms import terms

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
    """A path's folders say where a thing is kept, not what to do with it."""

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
    """Tools go by short names: `lol` for League of Legends."""
    return " ".join("".join(word[0] for word in name.split()) for name in _LONG_NAME.findall(text)).lower()


@functools.cache
def _synonym_table() -> dict[str, list[str]]:
    groups = [terms(group) for group in _SYNONYMS]
    return {term: [other for other in group if other != term] for group in groups for term in group}
