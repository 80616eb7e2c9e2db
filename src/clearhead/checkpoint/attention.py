"""Find the passages of files and results that still hold, and how likely the next steps are to need each.

Each call pays one unit of attention, spread over the text that it showed or wrote. Each recent message pays some, over
the passages that hold its words. Attention fades with age.
"""

from __future__ import annotations

import itertools
import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from clearhead.checkpoint.passages import Excerpt, Output, Passage, cut_up, passages_for, read_needs
from clearhead.conversation import Conversation, Piece
from clearhead.prompts.checkpoint import GAP
from clearhead.retrieval.refs import readable
from clearhead.text import clipped, compact_json, lines_of, page
from clearhead.text.masking import masked
from clearhead.toolcalls import Effect, PlacedCall
from clearhead.toolcalls.action import Replace, Write
from clearhead.toolcalls.files import SHORTEST_DISTINCTIVE, File, Files
from clearhead.toolcalls.results import unwrapped
from clearhead.toolcalls.wording import is_quoted_whole
from clearhead.wire.message import Part

# Attention halves over this many of the agent's turns, and then fades ever more slowly.
_HALF_LIFE = 8
# In units of attention.
_HEAD = 0.3  # the top of a file in hand: new code needs its imports
_OUTPUT = 0.25  # an output has mostly been acted on by the next step, where a file is read in order to be changed
_REPORT = 3.0  # a subagent's report or an API's record stands for work that would have to be done again
_MESSAGE = 2.0  # it says what the agent is thinking of now, where a call says what it was
_NEEDED = 10.0  # the agent itself has said that it needs this
# What was read in the last few turns has not been acted on yet.
_JUST_READ, _FRESH = 5.0, _HALF_LIFE / (_HALF_LIFE + 5)
# For text that may be out of date, that the story may hold anyway, or that is a script written to be run once.
_SECOND_BEST = 0.5
# In characters. Attention is spread at least this thinly, or any one-line result would outrank every function.
_SMALLEST = 600
# In characters. More of a longer file is needed, so its attention grows with the root of its size over this.
_USUAL_READ = 2_000
# In lines: most functions are shorter than the first, and most errors with their trace than the second.
_LONGEST_OF_A_FILE, _LONGEST_OF_AN_OUTPUT = 40, 12
_HEAD_LINES = 15
# These bound the work of a compaction. What is older or longer can still be recalled.
_HORIZON = 200_000
_LONGEST_OUTPUT = 16_000
_LONGEST_LINE = 1_200
_LONGEST_RECORD = 4_000
_LONGEST_MESSAGE = 2_000
_TURNS_HEARD = _USES_OF_A_FILE = 20
# A call's changes are read once for each of its files. With more than these, it pays each file as a whole.
_MOST_CHANGES = 200
_SHAPED_RUNS = ("tests", "log")
_SHORTEST_WORD = 4
_NOT_IN_WORDS = {code: " " for code in range(128) if not chr(code).isalnum() and chr(code) != "_"}
_TROUBLE = re.compile(r"error|exception|fail|fatal|panic|warning", re.I)
_ID_KEY = re.compile(r"(?:^|_)id$|[a-z]Id$")


def fading_by_place(conversation: Conversation) -> list[float]:
    """Return, for each message, the share of its attention that is left after the turns since."""
    roles = (message.role == "assistant" for message in reversed(conversation.messages))
    return [_HALF_LIFE / (_HALF_LIFE + age) for age in itertools.accumulate(roles)][::-1]


def just_read(conversation: Conversation, calls: list[PlacedCall]) -> int:
    """Return the tokens of the files that the last few turns have read. They are what led to the step in progress."""
    fading = fading_by_place(conversation)
    fresh = (made for made in calls if fading[made.piece.place] >= _FRESH and made.call.action.view and made.result)
    return sum(made.result.part.tokens for made in fresh if made.result)


def passages_of(
    conversation: Conversation,
    cut: int,
    calls: list[PlacedCall],
    later: list[PlacedCall],
    files: Files,
    told: set[PlacedCall],
) -> list[Passage]:
    """Return the candidate passages: of files, the last used first, and then of outputs, oldest first.

    `later` are the calls after the cut, and `told` those whose whole result the story has.
    """
    fading = fading_by_place(conversation)
    brief = conversation.branch.brief
    needs = read_needs(brief.needs, files, calls) if brief else []
    found = list(_of_files(files, [file for need in needs for file in need.files], later, fading))
    named = {made for need in needs for made in need.results}
    found += _of_outputs(conversation, cut, [*calls, *later], told, named, fading)
    for piece in conversation.pieces(0, cut):
        if piece.part.kind == "document":
            found += (its := cut_up(Output(_lines(piece.part.text), piece), _LONGEST_OF_AN_OUTPUT))
            _pay(_REPORT * fading[piece.place], its)
    _hear(conversation, found, fading)
    for rank, need in enumerate(needs):
        _pay(_NEEDED * _HALF_LIFE / (_HALF_LIFE + rank), passages_for(need, found))
    return found


def _pay(attention: float, among: Sequence[Passage], grows: bool = False) -> None:
    size = sum(len(each.text) for each in among) + _SMALLEST
    share = attention / (math.sqrt(size * _USUAL_READ) if grows else size)
    for each in among:
        each.attention += share


def _of_files(files: Files, named: list[File], later: list[PlacedCall], fading: list[float]) -> Iterator[Passage]:
    uses: defaultdict[File, list[PlacedCall]] = defaultdict(list)
    for made in later:
        for path in dict.fromkeys([*made.call.action.paths, *(each.path for each in made.call.action.changes)]):
            if file := files.same(path):
                uses[file].append(made)
    left = _HORIZON
    for file in dict.fromkeys([*named, *uses, *files]):
        if left > 0 and all(each.call.action.kind != "instructions" for each in file.calls):
            found = _of_file(file, [*file.calls, *uses[file]], fading)
            left -= sum(len(each.text) for each in found)
            yield from found


def _of_file(file: File, uses: list[PlacedCall], fading: list[float]) -> list[Passage]:
    latest, found = fading[uses[-1].piece.place], list[Passage]()
    weight = _SECOND_BEST * latest if file.was_run and len(file.calls) == len(file.changed_by) else 1
    for known in file.in_order():
        excerpt = Excerpt(masked("\n".join(known.lines)[:_HORIZON]).split("\n"), file, known)
        found += (its := cut_up(excerpt, _LONGEST_OF_A_FILE, weight * (_SECOND_BEST if known.doubt else 1)))
        _pay(_HEAD * latest, [each for each in its if known.first == 1 and each.lines.start < _HEAD_LINES])
    holders: dict[str, Passage | None] = {}
    for each in found:
        for line in map(str.strip, each.of.lines[each.lines.start : each.lines.stop]):
            holders[line] = None if line in holders or len(line) < SHORTEST_DISTINCTIVE else each
    for made in uses[-_USES_OF_A_FILE:]:
        if len(made.call.action.changes) > _MOST_CHANGES:
            _pay(fading[made.piece.place], found, grows=True)
            continue
        touched = dict.fromkeys(filter(None, map(holders.get, map(str.strip, _lines_used(made)))))
        written = (each.new for each in made.call.action.changes if isinstance(each, Replace) and not touched)
        touched |= {each: None for text in written for each in found if text in each.text}
        is_fresh = not made.call.action.changes and fading[made.piece.place] >= _FRESH
        _pay(fading[made.piece.place] * (_JUST_READ if is_fresh else 1), list(touched) or found, grows=True)
        if made.call.action.changes:  # the rest of the file is likelier to be edited too
            _pay(fading[made.piece.place], found, grows=True)
    return found


def _lines_used(made: PlacedCall) -> Iterable[str]:
    """Return the lines of a file that a call wrote, replaced or showed."""
    if not made.call.action.changes:
        return itertools.chain.from_iterable(stretch.lines for stretch in made.call.stretches)
    texts = (
        f"{each.old}\n{each.new}" if isinstance(each, Replace) else each.text if isinstance(each, Write) else ""
        for each in made.call.action.changes
    )
    return "\n".join(texts).split("\n")


def _of_outputs(
    conversation: Conversation,
    cut: int,
    calls: list[PlacedCall],
    told: set[PlacedCall],
    named: set[PlacedCall],
    fading: list[float],
) -> Iterator[Passage]:
    """Yield the passages of outputs. Of a repeated call, or several records of one thing, only the latest counts."""
    found: list[list[Passage]] = []
    superseded = set[object]()
    changed = dict[str, str]()
    left = _HORIZON
    for made in reversed(calls):
        call, piece = made.call, made.result
        keys = {call.identity, *(() if call.went_wrong else _entity(call.result.record))}
        is_elsewhere = made in told or call.stretches or call.action.kind not in ("read", "search", "run", "delegation")
        is_in_reach = left > 0 or made in named
        if piece and piece.place < cut and superseded.isdisjoint(keys) and not is_elsewhere and is_in_reach:
            changed_by = next(filter(None, map(changed.get, _ids(call.arguments))), "")
            found.append(_of_output(made, piece, _as_shown(conversation, made, piece), changed_by, fading[piece.place]))
            left -= min(len(call.result.output), _LONGEST_OUTPUT)
        if piece and (call.action.command or not call.went_wrong):
            superseded |= keys
        if call.action.effect is Effect.OUTSIDE and not call.went_wrong:
            changed |= dict.fromkeys(_ids(call.arguments), made.ref)
    return itertools.chain.from_iterable(reversed(found))


def _as_shown(conversation: Conversation, made: PlacedCall, piece: Piece) -> str:
    """Return a run's output as it was shaped, which kept what decides, and any other output as it came."""
    edit = conversation.edits(piece.place).get(piece.number)
    is_shaped = edit and edit.rule in _SHAPED_RUNS and made.call.action.effect and not made.is_untrusted
    return (unwrapped(edit.text, is_shell=True).output if edit and is_shaped else made.call.result.output).strip("\n")


def _of_output(made: PlacedCall, piece: Piece, output: str, changed_by: str, fade: float) -> list[Passage]:
    action, record = made.call.action, made.call.result.record
    if record is not None and len(whole := compact_json(record) if "\n" in output else output) <= _LONGEST_RECORD:
        found = cut_up(Output([masked(whole)], piece, made, "", changed_by), 1)
        _pay(_REPORT * fade, found, grows=True)
        return found
    is_run = bool(action.effect and action.command)
    weight = _SECOND_BEST if is_quoted_whole(made) else 1
    views = readable(output) if record is not None or page.is_page(output) else [("", output, True)]
    parts = (Output(_lines(text), piece, made, pointer, changed_by) for pointer, text, _ in views)
    found = [each for part in parts for each in cut_up(part, _LONGEST_OF_AN_OUTPUT, weight)]
    attention = fade * (_REPORT if action.kind == "delegation" else 1 if action.paths else _OUTPUT)
    _pay(attention, found)
    if is_run:  # what it has to say is in its errors, or else at its end
        _pay(
            _REPORT * fade**2 if made.call.went_wrong else attention,
            [each for each in found if _TROUBLE.search(each.text)] or found[-1:],
        )
    return found


def _lines(text: str) -> list[str]:
    if len(text) > _LONGEST_OUTPUT:
        head, tail = text[: _LONGEST_OUTPUT // 2], text[-_LONGEST_OUTPUT // 2 :]
        text = "\n".join([head.rpartition("\n")[0] or head, GAP, tail.partition("\n")[2]])
    return [clipped(line, _LONGEST_LINE) for line in lines_of(masked(text))]


def _ids(arguments: dict[str, object]) -> list[str]:
    return [str(value) for key, value in arguments.items() if _ID_KEY.search(key)]


def _entity(record: object) -> list[object]:
    """Return what a record describes: its first id, with its keys, since two kinds of record may share an id."""
    if not isinstance(record, dict):
        return []
    return [(id, frozenset(record)) for id in _ids(record)[:1]]


def _hear(conversation: Conversation, found: list[Passage], fading: list[float]) -> None:
    """Pay attention to the passages that hold the words of the request and of the agent's last turns."""
    messages = conversation.messages
    turns = (place for place in reversed(range(len(messages))) if messages[place].role == "assistant")
    asked = _heard([(1.0, [piece.part for piece in conversation.request_before(len(messages))])])
    said = _heard((fading[place], messages[place].parts) for place in itertools.islice(turns, _TURNS_HEARD))
    holders, words = defaultdict[str, list[Passage]](list), frozenset(asked) | frozenset(said)
    for each in found:
        for word in words.intersection(_words(each.text)):
            holders[word].append(each)
    for word, attention in said.items():
        _pay(attention, holders[word])
    for word, attention in asked.items():
        if len(holders[word]) == 1:  # the one place that speaks of something which the user has named
            holders[word][0].weight, attention = 1, attention * _REPORT
        _pay(attention, holders[word])


def _heard(messages: Iterable[tuple[float, Sequence[Part]]]) -> dict[str, float]:
    heard = defaultdict[str, float](float)
    for fade, parts in messages:
        text = "\n".join(part.written[:_LONGEST_MESSAGE] for part in parts if part.kind != "thinking")
        text = " ".join(each.rpartition("/")[2] for each in text.split())  # a folder's name is in every listing
        used = [word for word in dict.fromkeys(_words(text)) if len(word) >= _SHORTEST_WORD]
        for word in used:
            heard[word] += _MESSAGE * fade / len(used)
    return heard


def _words(text: str) -> list[str]:
    return text.translate(_NOT_IN_WORDS).split()
