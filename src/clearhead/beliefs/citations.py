"""The texts that a claim can cite, and the whole sentences in them that hold a quote."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import NamedTuple

from clearhead.conversation import Conversation, Piece
from clearhead.journal.claims import Authority, Citation
from clearhead.prompts import OWN_TOOLS
from clearhead.prompts import beliefs as prompts
from clearhead.retrieval.refs import REF, text_of
from clearhead.settings import MEMORY
from clearhead.text import as_json, one_line, strings_in, words
from clearhead.text.hedges import qualifiers
from clearhead.text.sentences import ITEM, Span, spans
from clearhead.wire.harness import own_words

SYSTEM = "system"
_OWN_DATE = re.compile(
    r"\b(?:effective|valid from|in force|updated|published|revised|issued|dated|as of)\b[^\n\d]{0,20}(\d{4}-\d\d-\d\d)",
    re.I,
)
# A document gives its date near its start.
_DATED_WITHIN = 2_000
# Fewer words than this may stand in a call and in a result by chance.
_OWN_WORDS = 3

# Well beyond the longest excerpt that a claim may have, so that a sentence cut here is refused as too long.
_REACH = 2_000
# A longer string in JSON is a text of its own, and not a field's value.
_PROSE = 200
# "Just kidding." and "Glaube ich." are this short, and have no subject but the sentence before them.
_AFTERTHOUGHT_WORDS, _AFTERTHOUGHT_CHARACTERS = 4, 30
_AFTERTHOUGHT = ("least", "though", "anyway", "well", "really", "wrong", "mistaken")
_COURTESY = re.compile(r"(?:thanks?|please|cheers|help|can you|could you)\b", re.I)
_ENGLISH = re.compile(r"\b(?:the|this|that|it|you|with|and|have|my|please|hi|ok)\b", re.I)
_ABBREVIATION = re.compile(r"(?<![\w-])(?:\w\w?|[A-Z]\w\w|[b-df-hj-np-tv-xz]{3,4})\.$")
_STOPS = (".", "!", "?", "\u3002", "\uff01", "\uff1f", "\u061f", "\u0964")
_COLONS = (":", "\uff1a")
_QUOTATION = re.compile(
    '"[^"]*"|[\u201c\u201e][^\u201c-\u201e]*[\u201c\u201d]|\u00ab[^\u00ab\u00bb]*\u00bb|\u300c[^\u300c\u300d]*\u300d'
)


class CitableText(NamedTuple):
    """A text that a claim can cite: a part of a message, a passage from a source, or the system prompt."""

    ref: str
    author: str
    authority: Authority
    text: str
    day: str
    piece: Piece | None = None

    def citation(self, quote: str) -> Citation:
        """Return a citation of the quote, dated as the text dates itself, or else by when it arrived."""
        dates = {*_OWN_DATE.findall(quote)} or {*_OWN_DATE.findall(self.text[:_DATED_WITHIN])}
        date = dates.pop() if len(dates) == 1 and self.authority != "instruction" else self.day
        return Citation(self.ref, self.author, self.authority, quote, date)

    def call(self, conversation: Conversation) -> Piece | None:
        """Return the call that this text is the result of, if it is a result."""
        return conversation.call_of(self.piece) if self.piece and self.piece.part.kind == "result" else None

    def repeats_a_call(self, conversation: Conversation, sentence: str) -> bool:
        """Whether the agent wrote the sentence itself: in this result's call, or earlier, as into a file."""
        if (own := self.call(conversation)) is None:
            return False
        if sentence in " ".join(own.part.written.split()):
            return True
        said = sentence.rpartition('": "')[2].strip('"')
        calls = calls_before(conversation, own.place + 1) if len(said.split()) >= _OWN_WORDS else ()
        return any(said in " ".join(call.part.written.split()) for call in calls)


def calls_before(conversation: Conversation, stop: int) -> Iterator[Piece]:
    """Return the calls of the caller's tools in the first `stop` messages."""
    return (
        each for each in conversation.pieces(0, stop) if each.part.kind == "call" and each.part.name not in OWN_TOOLS
    )


def citable_texts(conversation: Conversation, stop: int, ref: str = "") -> Iterator[CitableText]:
    """Yield the texts with this ref, or else all of them, newest first. Only the first `stop` messages count."""
    passages = conversation.branch.passages
    if not ref:
        for place in reversed(range(stop)):
            for piece in conversation.pieces(place, place + 1):
                yield from _of(conversation, piece)
    elif (match := REF.fullmatch(ref)) and (place := conversation.places().get(int(match[1]), stop)) < stop:
        for piece in conversation.pieces(place, place + 1):
            if not match[2] or int(match[2]) == piece.number + 1:
                yield from _of(conversation, piece)
    for passage in passages.values():
        if ref in ("", passage.ref):
            date = passage.date or day(conversation.now)
            is_unchecked = passage.source == MEMORY and passage.metadata.get("status") in prompts.UNCHECKED_MEMORY
            author = prompts.USER_IN_MEMORY if is_unchecked else passage.source
            yield CitableText(passage.ref, author, passage.authority, passage.text, date)
    if ref in ("", SYSTEM):
        request = conversation.request
        texts = [part.text for message in request.lead for part in message.parts]
        texts += [text for field in request.prompts for text in strings_in(field.value)]
        yield CitableText(SYSTEM, "system prompt", "instruction", "\n\n".join(texts), day(conversation.time(0)))


def day(time: float) -> str:
    """Return a timestamp's date in UTC, in ISO form."""
    return datetime.fromtimestamp(time, UTC).date().isoformat()


def _of(conversation: Conversation, piece: Piece) -> Iterator[CitableText]:
    if piece.part.kind in ("media", "thinking"):
        return
    ref = conversation.label(piece)
    author = text_of(conversation, piece).author
    authority = conversation.authority(piece)
    whole = CitableText(ref, author, authority, piece.part.text, day(conversation.time(piece.place)), piece)
    if conversation.is_in_users_turn(piece) and (own := own_words(piece.part.text)).tags:
        yield whole._replace(text=own.text)
        whole = whole._replace(author=prompts.USERS_PROGRAM, authority="evidence")
    yield whole


class Excerpt(NamedTuple):
    """The sentences that hold a quote, with the words around them that may change what they mean."""

    sentence: str
    before: str = ""
    """What introduces it: a list's heading, a quotation's start, or the keys that enclose a member of JSON."""
    after: str = ""

    @property
    def whole(self) -> str:
        return " ".join(filter(None, [self.before, self.sentence, self.after]))


def excerpt(source: str, quote: str) -> Excerpt | None:
    """Return the first place that holds the quote, whatever its spacing and case."""
    pieces = re.findall(r"\w+|\S", quote.strip("\"'\u201c\u201d\u201e.\u2026 "))
    if not pieces or (max(pieces, key=len).isascii() and max(pieces, key=len).lower() not in source.lower()):
        return None
    pattern = r"\s*".join(re.sub("['\u2019]", "['\u2019]", re.escape(piece)) for piece in pieces)
    wanted = re.compile(rf"(?<![A-Za-z0-9]){pattern}(?![A-Za-z0-9])", re.I)
    for text, is_record in _readings(source):
        if found := wanted.search(text):
            return _members(text, *found.span()) if is_record else _sentences(text, *found.span())
    return None


def _readings(text: str) -> Iterator[tuple[str, bool]]:
    """Yield each form of a text in which to look for a quote, and whether it is JSON, with one member to a line."""
    value = as_json(text)
    if value is None:
        yield text, False
        return
    strings = list(strings_in(value))
    yield from ((string, False) for string in strings if "\n" in string or len(string) > _PROSE)
    yield json.dumps(value, ensure_ascii=False, indent=0), True
    yield from ((string, False) for string in strings)


def _members(text: str, start: int, end: int) -> Excerpt:
    """Return the JSON members within a span. A key is never quoted without its value and its enclosing keys."""
    start, end = text.rfind("\n", 0, start) + 1, f"{text}\n".index("\n", end)
    enclosing: list[str] = []
    for line in text[:start].split("\n"):
        if line.startswith(("}", "]")):
            enclosing.pop()
        elif line.endswith(("{", "[")):
            enclosing.append(line[:-1])
    return Excerpt(one_line(text[start:end]).removesuffix(","), one_line(" ".join(enclosing)))


def _sentences(text: str, start: int, end: int) -> Excerpt | None:
    offset = max(start - _REACH, 0)
    text = text[offset : end + _REACH]
    found = spans(text)
    held = [number for number, (a, b) in enumerate(found) if a < end - offset and b > start - offset]
    if not held:
        return None
    first, last = held[0], held[-1]
    if last + 1 < len(found) and _takes_back(text[slice(*found[last + 1])]):
        last += 1
    start, end = found[first][0], found[last][1]
    while first > 0 and (_may_run_on(text, found[first - 1], found[first]) or _is_in_quotation(text, found[first][0])):
        first -= 1
    while last + 1 < len(found) and _may_run_on(text, found[last], found[last + 1]):
        last += 1
    if last + 1 < len(found) and _is_afterthought(text[found[last][1] : found[last + 1][1]]):
        last += 1
    before = f"{_heading(text[: found[first][0]], text[found[first][0] :])} {text[found[first][0] : start]}"
    return Excerpt(one_line(text[start:end]), one_line(before), one_line(text[end : found[last][1]]))


def _takes_back(sentence: str) -> bool:
    """Whether a sentence only casts doubt on the one before it, as in "It is SN-1. At least I think so"."""
    hedge = qualifiers(sentence).get("doubt")
    return hedge is not None and set(words(sentence)) <= {*words(hedge), *_AFTERTHOUGHT}


def _is_afterthought(following: str) -> bool:
    is_short = len(following.split()) <= _AFTERTHOUGHT_WORDS and len(following) <= _AFTERTHOUGHT_CHARACTERS
    return is_short and not re.search(r"[\n\d]", following) and not _COURTESY.match(following.strip())


def _may_run_on(text: str, earlier: Span, later: Span) -> bool:
    """Whether the two may be one sentence, cut at a line's end or at an abbreviation that we do not know."""
    first, second = text[slice(*earlier)], text[slice(*later)]
    breaks = text.count("\n", earlier[1], later[0])
    if breaks == 0:
        return bool(_ABBREVIATION.search(first)) and not _ENGLISH.search(first)
    is_open = first[-1].isalpha() or first[-1] in ",\uff0c\u3001"
    return breaks == 1 and is_open and second[0].isalpha() and not second[0].isupper() and second.endswith(_STOPS)


def _is_in_quotation(text: str, at: int) -> bool:
    line = text.rfind("\n", 0, at) + 1
    return any(each.start() < at < each.end() for each in _QUOTATION.finditer(text, line))


def _heading(above: str, rest: str) -> str:
    """Return the line that introduces a sentence or its list, such as "None of this is true:"."""
    *lines, same_line = above.split("\n")
    is_item = bool(ITEM.match((same_line + rest).lstrip()))
    gap = " \u2026" if same_line.strip() else ""
    for line in filter(None, map(str.strip, reversed(lines))):
        if line.endswith(_COLONS) or (is_item and line.startswith("#")):
            return line + gap
        if not (is_item and ITEM.match(line)):
            break
        gap = " \u2026"
    return ""
