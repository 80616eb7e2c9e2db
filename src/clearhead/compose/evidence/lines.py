"""The lines of a history that a checkpoint may quote, read once for each message."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from weakref import WeakKeyDictionary

import regex

from clearhead.admit.shapers.documents import entries
from clearhead.beliefs.calls import files_of, reads_a_file
from clearhead.conversation import Conversation, Piece
from clearhead.phrases import Source
from clearhead.text import as_json, clipped, lines_of, names, without_colour
from clearhead.wire.message import Message

_CHARACTERS_PER_TOKEN = 4
_QUOTE_TOKENS = 3
_LONGEST_TEXT = 60_000
_HORIZON_CHARACTERS = 1_000_000
_WIDTH = 240
# Less than the width, so that a long line is the same with a number before it and without.
_COMPARED = 160
_PARAGRAPH_WIDTH = 3_000
_LINE_NUMBER = re.compile(r"^\s*(?:[\w./-]+[:-])?\d+(?:[:→|\t-])")
_BREAK = re.compile(r"[\r\x0b\x0c\x1c-\x1e\x85\u2028\u2029]")
_MARKUP_ONLY = re.compile(r"</?\w+>(?:\d*</\w+>)?$")
_MEMBER = re.compile(r"(?<![\w./-])[A-Za-z_]\w*+(?:\.\w\w++)++(?![/-])")
_WORD = regex.compile(r"\p{Lu}?\p{Ll}{3,}|\p{Lu}{3,}+(?!\p{Ll})|\p{Han}{2}|\p{Lo}{2,8}")
_SMALLEST_CODE_LINE = 12


@dataclass(frozen=True, slots=True)
class Line:
    pointer: str
    """The way to its string within a JSON result."""
    number: int
    """As recall counts it; 0 where recall cannot find it by number."""
    text: str
    whole: str
    """Clipped less than `text`, for a paragraph that answers a question."""
    names: frozenset[str]
    words: tuple[str, ...]
    code: str
    """The line without its number and indentation, if it is long enough to be worth copying."""

    @property
    def size(self) -> float:
        """About the tokens that quoting it takes."""
        return len(self.text.strip()) / _CHARACTERS_PER_TOKEN + _QUOTE_TOKENS


_read: WeakKeyDictionary[Message, dict[tuple[int, str], list[Line]]] = WeakKeyDictionary()


def lines_in(conversation: Conversation, piece: Piece) -> list[Line]:
    """Of a very long result, only the lines that were sent, or else those at its ends."""
    text, is_output = piece.part.written, piece.part.kind in ("result", "document")
    is_long = len(text) > _LONGEST_TEXT and is_output and conversation.authority(piece) != "untrusted"
    shown = conversation.shown_text(piece) if is_long else text  # what was sent of untrusted text holds our fence
    known = _read.setdefault(conversation.messages[piece.place], {})
    key = piece.number, "" if shown is text else shown
    if key not in known:
        numbered = is_output and len(text) <= _LONGEST_TEXT
        known[key] = [
            _line(pointer, number * numbered, line)
            for pointer, number, line in _split(shown, is_output, is_file(conversation, piece))
            if line.strip() and not _MARKUP_ONLY.match(line)
        ]
    return known[key]


def is_file(conversation: Conversation, piece: Piece) -> bool:
    call = conversation.call_of(piece) if piece.part.kind == "result" else None
    return bool(call and reads_a_file(call.part) and files_of(call.part))


def horizon(conversation: Conversation) -> int:
    """The place of the oldest message that a checkpoint reads, so that its cost does not grow for ever."""
    read = 0
    for place in reversed(range(len(conversation.messages))):
        read += sum(min(len(part.text), _LONGEST_TEXT) for part in conversation.messages[place].parts)
        if read > _HORIZON_CHARACTERS:
            return place
    return 0


def bare(line: str) -> str:
    return _LINE_NUMBER.sub("", line[:_WIDTH]).strip()[:_COMPARED]


def keys(text: str) -> frozenset[str]:
    """A file goes by the end of its path, which is the same from whichever folder it is named."""
    return frozenset([*("/".join(name.rsplit("/", 2)[-2:]) for name in names(text)), *_MEMBER.findall(text)])


def words_of(text: str) -> tuple[str, ...]:
    """Names are taken apart, so that `getUserName` and "the user's name" are about the same."""
    return tuple(dict.fromkeys(sys.intern(word.lower()) for word in _WORD.findall(text)))


def _split(text: str, is_output: bool, is_of_a_file: bool) -> Iterator[tuple[str, int, str]]:
    if len(text) > _LONGEST_TEXT:
        head, tail = text[: _LONGEST_TEXT // 2], text[-_LONGEST_TEXT // 2 :]
        text = "\n".join([head.rpartition("\n")[0] or head, tail.partition("\n")[2]])  # half a line would mislead
    value = as_json(text) if is_output else None
    if value is None or (is_of_a_file and _is_laid_out(text, value)):
        yield from (("", number, line) for number, line in enumerate(lines_of(text), 1))
        return
    members = value.items() if isinstance(value, dict) else enumerate(value)
    for (key, member), entry in zip(members, entries(value), strict=True):
        if isinstance(member, str) and "\n" in member:
            pointer = Source("", False).within(str(key)).ref
            yield from ((pointer, number, line) for number, line in enumerate(lines_of(member), 1))
        else:
            yield "", 0, entry


def _is_laid_out(text: str, value: object) -> bool:
    """A JSON file keeps its own lines, since edits quote them. A shell's envelope around a file does not."""
    is_envelope = not isinstance(value, dict) or any(isinstance(each, str) and "\n" in each for each in value.values())
    return not is_envelope and "\n" in text.strip()


def _line(pointer: str, number: int, raw: str) -> Line:
    whole = clipped(_BREAK.sub(" ", without_colour(raw[: 2 * _PARAGRAPH_WIDTH]).rstrip()), _PARAGRAPH_WIDTH)
    text = clipped(whole, _WIDTH)
    code = bare(text)
    return Line(
        pointer, number, text, whole, keys(text), words_of(text), code if len(code) >= _SMALLEST_CODE_LINE else ""
    )
