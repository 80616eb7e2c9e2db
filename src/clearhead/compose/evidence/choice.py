"""Choose the lines of folded results that the next steps are most likely to need."""

from __future__ import annotations

import heapq
import itertools
import math
import re
from collections import defaultdict

from clearhead import phrases
from clearhead.admit.shapers.logs import is_error, signature
from clearhead.beliefs.calls import has_failed, identity, is_record
from clearhead.compose.evidence.forecast import Forecast
from clearhead.compose.evidence.lines import bare, horizon, is_file, keys, lines_in
from clearhead.compose.evidence.outdated import Outdated
from clearhead.compose.evidence.quotes import LIKELY, Quotes
from clearhead.compose.evidence.readings import Reading, last_readings
from clearhead.compose.evidence.recollection import Recollection, recollect
from clearhead.compose.evidence.upkeep import Upkeep
from clearhead.compose.evidence.usage import ages
from clearhead.compose.section import Section, line_cost
from clearhead.conversation import Conversation, Piece
from clearhead.retrieval import history
from clearhead.retrieval.need import Need, requested

ASKED = "asked about"

_PATIENCE = 20
_ASKED_HITS, _GUESSES = 6, 3
_FAILURE_MESSAGES = 30
_FAILURE_SHARE = 0.05
_NAMED_SHARE, _FEW_MENTIONS = 0.1, 3
_CODE = re.compile(r"\b(?:[A-Z]{1,6}-?\d{2,12}|\d{5,12})\b")
_LATEST_SHARE, _LATEST_TURNS = 0.06, 3
_RECORDS_SHARE = 0.8
# Against the names in it. A name can be had from any line, but an edit fails without the very lines that it replaces.
_LINE_WORTH = 2


def evidence(conversation: Conversation, cut: int, allowance: int, in_view: str, upkeep: Upkeep) -> Section:
    """`in_view` is the rest of the checkpoint: nothing is quoted for a name that the model sees anyway."""
    allowance -= line_cost(phrases.EVIDENCE)
    if allowance <= 0:
        return Section()
    visible = history.visible(conversation, cut, in_view)
    asked = _what_was_asked(conversation, cut, allowance, visible)
    quotes = Quotes(conversation, allowance - (line_cost(asked.text) if asked.text else 0))
    visible = visible.replace("\\n", "\n") + "".join(f"\n{line.partition('|')[2]}" for line in asked.text.splitlines())
    quotes.covered |= keys(visible)
    shown = set(map(bare, visible.splitlines())) - {""}
    outdated = Outdated(conversation)
    readings = [reading for reading in last_readings(conversation, cut, outdated) if reading.line.code not in shown]
    _quote_the_open_failure(conversation, cut, quotes)
    _quote_what_the_user_named(conversation, readings, quotes)
    _quote_records(conversation, cut, quotes)
    _quote_the_latest_findings(conversation, readings, quotes, outdated)
    _quote_what_is_in_use(Forecast(conversation, readings), readings, quotes, upkeep)
    quotes.close_gaps(readings)
    rest = quotes.section()
    if not (places := rest.places | asked.places):
        return Section()
    text = "\n".join(filter(None, [phrases.EVIDENCE, rest.text, asked.text]))
    return Section(text, places, reasons=rest.reasons | dict.fromkeys(asked.refs, ASKED))


def _what_was_asked(conversation: Conversation, cut: int, allowance: int, visible: str) -> Recollection:
    """When the user has just asked something, what answers it comes first. The room is there, so a few guesses too."""
    request = conversation.request_before(len(conversation.messages))
    if not request or request[0].place < len(conversation.messages) - 1:
        return Recollection()
    need = Need(requested(conversation))
    hits = history.ranked(conversation, need, cut)
    best = history.best(hits, need, _ASKED_HITS, guesses=_GUESSES if need.is_question else 1)
    return recollect(conversation, best, cut, allowance, visible)


def _quote_the_open_failure(conversation: Conversation, cut: int, quotes: Quotes) -> None:
    """What is still broken: the errors of the latest call that failed, unless the same call has been made since."""
    later: set[str] = set()
    for piece in reversed(list(conversation.pieces(max(cut - _FAILURE_MESSAGES, 0)))):
        call = conversation.call_of(piece) if piece.part.kind == "result" else None
        if (
            call
            and identity(call.part) not in later
            and has_failed(piece.part)
            and history.is_original(conversation, piece)
        ):
            lines = lines_in(conversation, piece) if piece.place < cut else []
            errors = {signature(line.text)[:60]: order for order, line in enumerate(lines) if is_error(line.text)}
            floor = quotes.left - quotes.allowance * _FAILURE_SHARE
            for order in sorted(errors.values(), reverse=True):
                if quotes.left > floor:
                    quotes.add(Reading(piece, lines[order], order), "the open failure")
            return
        later |= {identity(call.part)} if call else set()


def _quote_what_the_user_named(conversation: Conversation, readings: list[Reading], quotes: Quotes) -> None:
    """What was said only once or twice of an order or a ticket in the request may be needed, though nothing used it."""
    request = conversation.request_before(len(conversation.messages))
    theirs = [*conversation.pieces(0, 1), *request]
    codes = {code for piece in theirs for line in lines_in(conversation, piece) for code in _CODE.findall(line.whole)}
    mentions = defaultdict(list)
    for reading in readings if codes else ():
        for code in codes.intersection(_CODE.findall(reading.line.text)):
            mentions[code].append(reading)
    floor = quotes.left - quotes.allowance * _NAMED_SHARE
    for _, found in sorted(mentions.items(), key=lambda pair: (len(pair[1]), pair[0])):
        for reading in found if len(found) <= _FEW_MENTIONS else ():
            if quotes.left > floor:
                quotes.add(reading, "it names a code of the user's", whole=True)


def _quote_records(conversation: Conversation, cut: int, quotes: Quotes) -> None:
    """An API's record, such as an order, is of use only whole. Those that were talked about come first."""
    records: dict[str, tuple[bool, int, Piece]] = {}
    pieces = list(conversation.pieces(horizon(conversation)))
    spoken = (line for piece in pieces if piece.part.kind == "text" for line in lines_in(conversation, piece))
    discussed = {name for line in spoken for name in line.names}
    for piece in pieces:
        if (
            piece.place < cut
            and piece.part.kind == "result"
            and is_record(piece.part)
            and not is_file(conversation, piece)
            and history.is_original(conversation, piece)
            and (call := conversation.call_of(piece))
        ):
            named = bool(keys(call.part.written) & discussed)
            records[identity(call.part)] = named, piece.place, piece
    floor = quotes.left - quotes.allowance * _RECORDS_SHARE
    for *_, piece in sorted(records.values(), key=lambda record: record[:2], reverse=True):
        lines = lines_in(conversation, piece)
        if quotes.left - piece.part.tokens - 2 * len(lines) >= floor:
            for order in range(len(lines)):
                quotes.add(Reading(piece, lines[order], order), "a record", whole=True)


def _quote_the_latest_findings(
    conversation: Conversation, readings: list[Reading], quotes: Quotes, outdated: Outdated
) -> None:
    """What the last few calls printed is what the agent is thinking about, though it will hardly copy any of it."""
    floor, age = quotes.left - quotes.allowance * _LATEST_SHARE, ages(conversation)
    recent = itertools.takewhile(lambda reading: age[reading.piece.place] <= _LATEST_TURNS, readings)
    for piece in {reading.piece[:2]: reading.piece for reading in recent}.values():
        distinct = {line.text: Reading(piece, line, order) for order, line in enumerate(lines_in(conversation, piece))}
        lines = [] if outdated.ran_again(piece) else list(distinct.values())
        fits = quotes.left - sum(each.line.size for each in lines) >= floor
        if fits and len(lines) > 1 and not is_file(conversation, piece):  # one line stands beside its call
            for reading in lines:
                quotes.add(reading, "one of the latest results")


def _quote_what_is_in_use(forecast: Forecast, readings: list[Reading], quotes: Quotes, upkeep: Upkeep) -> None:
    """Greedily, by expected use for each token. A name counts once, so a line's worth can fall as others are taken."""
    chances = forecast.lines()
    of_names = forecast.names()

    def worth(number: int) -> float:
        reading = readings[number]
        names = reading.line.names - quotes.covered
        return (_LINE_WORTH * chances[number] + math.fsum(of_names.get(name, 0) for name in names)) / quotes.guess_cost(
            reading
        )

    queue = [(-worth(number), number) for number in range(len(readings))]
    heapq.heapify(queue)
    patience = _PATIENCE
    while queue and patience:
        number = heapq.heappop(queue)[1]
        now = worth(number)
        if queue and -now > queue[0][0]:
            heapq.heappush(queue, (-now, number))
        elif now < upkeep.least_uses(quotes.allowance - quotes.left):
            return
        else:
            patience -= not quotes.add(readings[number], LIKELY)
