"""Quote the lines of folded results that the next steps are most likely to need, each under its source."""

from __future__ import annotations

import heapq
import re
from collections import defaultdict
from typing import NamedTuple

from clearhead import phrases
from clearhead.admit.shapers.logs import is_error, signature
from clearhead.beliefs.calls import has_failed, is_record
from clearhead.compose.forecast import Forecast, Reading
from clearhead.compose.lines import bare, horizon, keys, lines_in
from clearhead.compose.recollection import Recollection, recollect, safe, title
from clearhead.compose.section import Section, line_cost
from clearhead.conversation import Conversation, Piece
from clearhead.retrieval import history
from clearhead.retrieval.need import Need, requested

ASKED = "asked about"

_TITLE_TOKENS = 5
_CHARACTERS_PER_TOKEN = 3.5
_PATIENCE = 20
_ASKED_HITS, _GUESSES = 6, 3
_FAILURE_MESSAGES = 30
_FAILURE_SHARE = 0.05
_NAMED_SHARE, _FEW_MENTIONS = 0.1, 3
_CODE = re.compile(r"\b(?:[A-Z]{1,6}-?\d{2,12}|\d{5,12})\b")
_RECORDS_SHARE = 0.8
# Quoting stops where a whole share of lines like the next one would be used less often than this.
_LEAST_USES = 0.2


class _Group(NamedTuple):
    """One result, or one string within it."""

    place: int
    number: int
    pointer: str


def evidence(conversation: Conversation, cut: int, allowance: int, in_view: str) -> Section:
    """`in_view` is the rest of the checkpoint: nothing is quoted for a name that the model sees anyway."""
    allowance -= line_cost(phrases.EVIDENCE)
    if allowance <= 0:
        return Section()
    visible = history.visible(conversation, cut, in_view)
    asked = _what_was_asked(conversation, cut, allowance, visible)
    quotes = _Quotes(conversation, allowance - (line_cost(asked.text) if asked.text else 0))
    visible = visible.replace("\\n", "\n") + "".join(f"\n{line.partition('|')[2]}" for line in asked.text.splitlines())
    quotes.covered |= keys(visible)
    shown = set(map(bare, visible.splitlines())) - {""}
    readings = [
        reading for reading in last_readings(conversation, cut) if reading.lines[reading.order].code not in shown
    ]
    _quote_the_open_failure(conversation, cut, quotes)
    _quote_what_the_user_named(conversation, readings, quotes)
    _quote_records(conversation, cut, quotes)
    _quote_what_is_in_use(Forecast(conversation), readings, quotes)
    rest = quotes.section()
    if not (places := rest.places | asked.places):
        return Section()
    text = "\n".join(filter(None, [phrases.EVIDENCE, rest.text, asked.text]))
    return Section(text, places, reasons=rest.reasons | dict.fromkeys(asked.refs, ASKED))


def last_readings(conversation: Conversation, cut: int) -> list[Reading]:
    """Each distinct line of the folded results, where it stood last. A failure is stale once its call has run again."""
    outputs = [
        piece for piece in conversation.pieces(horizon(conversation)) if piece.part.kind in ("result", "document")
    ]
    calls = [made.part if (made := conversation.call_of(piece)) else None for piece in outputs]
    last_run = {(call.name, call.text): piece.place for piece, call in zip(outputs, calls, strict=True) if call}
    latest: dict[str, Reading] = {}
    for piece, call in zip(outputs, calls, strict=True):
        is_stale = call and last_run[call.name, call.text] > piece.place and has_failed(piece.part)
        if piece.place < cut and not is_stale and history.is_original(conversation, piece):
            lines = lines_in(conversation, piece)
            for order, line in enumerate(lines):
                latest[line.code or line.text] = Reading(piece, lines, order)
    return list(latest.values())


class _Quotes:
    def __init__(self, conversation: Conversation, allowance: int) -> None:
        self.allowance = self.left = allowance
        self.covered: set[str] = set()
        self._conversation = conversation
        self._reasons: dict[str, str] = {}
        self._groups: defaultdict[_Group, dict[int, tuple[int, str]]] = defaultdict(dict)

    def guess_cost(self, reading: Reading) -> float:
        is_open = _group(reading) in self._groups
        return (
            len(reading.lines[reading.order].text.strip()) / _CHARACTERS_PER_TOKEN + 4 + _TITLE_TOKENS * (not is_open)
        )

    def add(self, reading: Reading, reason: str, whole: bool = False) -> bool:
        line, group = reading.lines[reading.order], _group(reading)
        if reading.order in self._groups.get(group, {}):
            return True
        text = safe(self._conversation, reading.piece, line.whole if whole else line.text)
        cost = line_cost(phrases.quote(text, line.number)) + (
            0 if group in self._groups else line_cost(self._title(group))
        )
        if cost > self.left:
            return False
        self.left -= cost
        self._groups[group][reading.order] = line.number, text
        self.covered |= line.names
        self._reasons.setdefault(self._conversation.label(reading.piece), reason)
        return True

    def section(self) -> Section:
        text, places = [], set()
        for group, lines in sorted(self._groups.items()):
            text.append(self._title(group))
            numbers = {number for number, _ in lines.values()}
            for _, (number, line) in sorted(lines.items()):
                text.append(phrases.quote(line, None if number - 1 in numbers else number))
            call = self._conversation.call_of(self._piece(group))
            places |= {group.place, call.place if call else group.place}
        return Section("\n".join(text), places, reasons=self._reasons)

    def _piece(self, group: _Group) -> Piece:
        return Piece(group.place, group.number, self._conversation.messages[group.place].parts[group.number])

    def _title(self, group: _Group) -> str:
        return title(self._conversation, self._piece(group), group.pointer)


def _group(reading: Reading) -> _Group:
    return _Group(reading.piece.place, reading.piece.number, reading.lines[reading.order].pointer)


def _what_was_asked(conversation: Conversation, cut: int, allowance: int, visible: str) -> Recollection:
    """When the user has just asked something, what answers it comes first. The room is there, so a few guesses too."""
    request = conversation.request_before(len(conversation.messages))
    if not request or request[0].place < len(conversation.messages) - 1:
        return Recollection()
    need = Need(requested(conversation))
    hits = history.ranked(conversation, need, cut)
    best = history.best(hits, need, _ASKED_HITS, guesses=_GUESSES if need.is_question else 1)
    return recollect(conversation, best, cut, allowance, visible)


def _quote_the_open_failure(conversation: Conversation, cut: int, quotes: _Quotes) -> None:
    """What is still broken: the errors of the latest call that failed, unless the same call has been made since."""
    later: set[str] = set()
    for piece in reversed(list(conversation.pieces(max(cut - _FAILURE_MESSAGES, 0)))):
        call = conversation.call_of(piece) if piece.part.kind == "result" else None
        if call and call.part.text not in later and has_failed(piece.part) and history.is_original(conversation, piece):
            lines = lines_in(conversation, piece) if piece.place < cut else []
            errors = {signature(line.text)[:60]: order for order, line in enumerate(lines) if is_error(line.text)}
            floor = quotes.left - quotes.allowance * _FAILURE_SHARE
            for order in sorted(errors.values(), reverse=True):
                if quotes.left > floor:
                    quotes.add(Reading(piece, lines, order), "the open failure")
            return
        later |= {call.part.text} if call else set()


def _quote_what_the_user_named(conversation: Conversation, readings: list[Reading], quotes: _Quotes) -> None:
    """What was said only once or twice of an order or a ticket in the request may be needed, though nothing used it."""
    request = conversation.request_before(len(conversation.messages))
    theirs = [*conversation.pieces(0, 1), *request]
    codes = {code for piece in theirs for line in lines_in(conversation, piece) for code in _CODE.findall(line.whole)}
    mentions = defaultdict(list)
    for reading in readings if codes else ():
        for code in codes.intersection(_CODE.findall(reading.lines[reading.order].text)):
            mentions[code].append(reading)
    floor = quotes.left - quotes.allowance * _NAMED_SHARE
    for _, found in sorted(mentions.items(), key=lambda pair: (len(pair[1]), pair[0])):
        for reading in found if len(found) <= _FEW_MENTIONS else ():
            if quotes.left > floor:
                quotes.add(reading, "it names a code of the user's", whole=True)


def _quote_records(conversation: Conversation, cut: int, quotes: _Quotes) -> None:
    """An API's record, such as an order, is of use only whole. Those that were talked about come first."""
    records: dict[tuple[str, str], tuple[bool, int, Piece]] = {}
    pieces = list(conversation.pieces(horizon(conversation)))
    spoken = (line for piece in pieces if piece.part.kind == "text" for line in lines_in(conversation, piece))
    discussed = {name for line in spoken for name in line.names}
    for piece in pieces:
        if (
            piece.place < cut
            and piece.part.kind == "result"
            and is_record(piece.part)
            and history.is_original(conversation, piece)
            and (call := conversation.call_of(piece))
        ):
            named = bool(keys(call.part.written) & discussed)
            records[call.part.name, call.part.text] = named, piece.place, piece
    floor = quotes.left - quotes.allowance * _RECORDS_SHARE
    for *_, piece in sorted(records.values(), key=lambda record: record[:2], reverse=True):
        lines = lines_in(conversation, piece)
        if quotes.left - piece.part.tokens - 2 * len(lines) >= floor:
            for order in range(len(lines)):
                quotes.add(Reading(piece, lines, order), "a record", whole=True)


def _quote_what_is_in_use(forecast: Forecast, readings: list[Reading], quotes: _Quotes) -> None:
    """Greedily, by expected use for each token. A name counts once, so a line's worth can fall as others are taken."""
    chances = [forecast.line(reading) for reading in readings]

    def worth(number: int) -> float:
        reading = readings[number]
        names = reading.lines[reading.order].names - quotes.covered
        return (chances[number] + sum(map(forecast.name, sorted(names)))) / quotes.guess_cost(reading)

    queue = [(-worth(number), -number) for number in range(len(readings))]
    heapq.heapify(queue)
    patience = _PATIENCE
    while queue and patience:
        number = -heapq.heappop(queue)[1]
        now = worth(number)
        if queue and -now > queue[0][0]:
            heapq.heappush(queue, (-now, -number))
        elif now * quotes.allowance < _LEAST_USES:
            return
        else:
            patience -= not quotes.add(readings[number], "likely to be used")
