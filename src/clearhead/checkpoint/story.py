"""What was said and called, in order. The user's words go in first, and the rest competes for the room left."""

from __future__ import annotations

import itertools
import math
import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from clearhead.checkpoint.section import Section
from clearhead.conversation import Conversation, Piece
from clearhead.lazy import lazy
from clearhead.prompts import checkpoint as prompts
from clearhead.retrieval.history import speaker
from clearhead.text import clipped, strings_in, without_colour, words
from clearhead.text.masking import masked
from clearhead.text.sentences import spans
from clearhead.text.tokens import line_cost
from clearhead.toolcalls import Effect, PlacedCall, describe, ending
from clearhead.toolcalls.files import Files
from clearhead.toolcalls.wording import is_quoted_whole
from clearhead.wire.harness import ASKS_FOR_A_SUMMARY, REMINDER, own_words

# What each kind of line is worth to someone who takes over, against a remark of the agent's.
_REPORT = 1.5  # it ends the agent's turn, and so sums up or promises something
_DELIBERATION = 0.6  # between two calls, the first paragraph has the finding, and the others think aloud
_ANNOUNCEMENT = 0.3  # "Now the tests:" says little that the next call does not
_CODE = 0.4  # the working set has it as it now stands
_SPECIFIC = 1.3  # a figure or a name cannot be guessed
_EDIT = 0.6  # the ledger lists the file anyway
_LOOK = 0.3  # without its result, it tells only where the agent has been
# Worth halves over this many of the agent's turns, down to a floor: an old finding may hold for ever.
_HALF_LIFE, _FLOOR = 20, 0.25
# A line that is worth less than an old edit only fills up a story that would be short.
_LEAST_WORTH = 0.35
# Under this is what many other lines say too.
_WORTHLESS = 0.05
# Counting each line's tokens is most of the work, so the search for lines that still fit ends early.
_MOST_MISFITS = 20
# A paragraph of more characters is split between sentences, or it would seldom fit.
_LONGEST_PARAGRAPH = 900
_A_WORD_OR_TWO = 16
_LONGEST_NOTICE = 300
_LONGEST_ANSWER = 4_000
_LABEL_TOKENS = 7
_SHORTEST_FOLDER = 16
_PARAGRAPH = re.compile(r"```.*?(?:```|\Z)|(?:(?!```).)+?(?=\n[ \t]*\n|```|\Z)", re.S)
_FIGURE_OR_NAME = re.compile(r"\d|`|\w[_/.]\w")
_QUESTION_MARK = re.compile("[?\uff1f\u061f\u037e]")


@dataclass(eq=False)
class Paragraph:
    """A paragraph of something that the agent said."""

    text: str

    @lazy
    def cost(self) -> int:
        return line_cost(self.text)

    @lazy
    def pairs(self) -> frozenset[int]:
        return frozenset(map(hash, itertools.pairwise(["", *words(self.text)])))


@dataclass(eq=False)
class Line:
    """A paragraph of the agent's, a call with its outcome, or a message of the user's."""

    position: tuple[int, int, int]
    """The place of its message, its part, and its paragraph."""
    worth: float = 0
    paragraph: Paragraph | None = None
    calls: list[PlacedCall] = field(default_factory=list)
    """One call, with those that it repeats."""
    text: str = ""
    sequel: PlacedCall | None = None
    """For a command that ran on after its call, the last look at it."""


class Story:
    """The lines that a checkpoint may tell of the conversation, and those chosen so far."""

    def __init__(self, conversation: Conversation, cut: int, calls: list[PlacedCall], files: Files) -> None:
        self._conversation = conversation
        self._cut = cut
        self._files = files
        self._folder = _common_folder(files, calls)
        self._first_reply = next((at for at, each in enumerate(conversation.messages) if each.role == "assistant"), 0)
        self._remarks = {place: lines for place in range(cut) if (lines := self._paragraphs_at(place))}
        self._calls = list(_lines_of(calls))
        self.chosen: dict[Line, int] = {}
        """With their tokens."""

    @property
    def tokens(self) -> int:
        return sum(self.chosen.values())

    def answered_by(self, piece: Piece, most: int, is_bare: bool) -> list[Line]:
        """Return what a message of the user's replies to, from the end of the agent's turn, within `most` tokens.

        For a bare reply, such as "the third one", that is all of a turn that asks or lists something. For another it is
        only the question, if there is one.
        """
        messages, place = self._conversation.messages, piece.place - 1
        while place >= 0 and messages[place].role in ("user", "system") and place > piece.place - 3:
            place -= 1
        lines, kept = self._remarks.get(place, []), list[Line]()
        asking = [number for number, line in enumerate(lines) if _QUESTION_MARK.search(_text(line))]
        if not is_bare:
            lines = lines[asking[-1] :] if asking and asking[-1] >= len(lines) - 2 else []
        elif not asking and len(piece.part.text) > _A_WORD_OR_TWO and "\n" not in "\n".join(map(_text, lines)):
            return []
        for line in reversed(lines):
            if (most := most - self.cost(line)) < 0:
                break
            kept.append(line)
        if lines and not kept:
            text = _text(lines[-1])
            last = text[spans(text)[-2:][0][0] :]
            kept = [Line(lines[-1].position, paragraph=Paragraph(f"{prompts.GAP} {last[-_LONGEST_NOTICE:]}"))]
        return kept

    def cost(self, line: Line) -> int:
        if line.paragraph:
            return line.paragraph.cost + _LABEL_TOKENS
        line.text = line.text or self._call_text(line)
        return line_cost(line.text) + 1

    def add(self, lines: Iterable[Line], allowance: float = float("inf")) -> None:
        """Choose these lines in turn, as far as they fit."""
        misfits = 0
        for line in lines:
            if line not in self.chosen:
                if (cost := self.cost(line)) <= allowance:
                    self.chosen[line], allowance = cost, allowance - cost
                elif (misfits := misfits + 1) >= _MOST_MISFITS:
                    return

    def answers(self) -> list[Line]:
        """Return what the user said through a tool, newest first: answers and refusals."""
        return [line for line in reversed(self._calls) if _is_answer(line.calls[-1])]

    def latest_notice(self) -> list[Line]:
        """Return the last message in the user's role, whole, if a harness wrote all of it.

        The model may be answering that.
        """
        conversation, messages = self._conversation, self._conversation.messages
        place = next((place for place in reversed(range(len(messages))) if messages[place].role == "user"), self._cut)
        pieces = list(conversation.pieces(place, min(place + 1, self._cut)))
        if any(map(conversation.is_users, pieces)):
            return []
        return [
            Line(
                (*each[:2], 0),
                text=prompts.said(conversation.label(each), prompts.PROGRAM, prompts.indented(masked(each.part.text))),
            )
            for each in pieces
            if each.part.kind == "text"
            and any(not found.is_standing and found.tag != REMINDER for found in own_words(each.part.text).inserted)
        ]

    def effects(self) -> list[Line]:
        """Return the calls that must not be made again unawares. The latest of each tool or program come first."""
        turns, ranked = Counter[str](), []
        for line in reversed(self._calls):
            action = line.calls[-1].call.action
            if action.effect >= Effect.UNKNOWN:
                turns[name := _program(line.calls[-1])] += 1
                is_certain = action.effect is Effect.OUTSIDE
                if is_certain or (turns[name] == 1 and not self._is_own_script(line.calls[-1])):
                    ranked.append((turns[name], not is_certain, line))
        return [line for *_, line in sorted(ranked, key=lambda each: each[:2])]

    def effects_left_out(self) -> list[tuple[str, list[str]]]:
        """Return the calls with effects that were not chosen, by tool or program, the surest changes first."""
        groups: defaultdict[tuple[bool, str], list[str]] = defaultdict(list)
        for line in self._calls:
            last = line.calls[-1]
            if line not in self.chosen and last.call.action.effect >= Effect.UNKNOWN:
                groups[last.call.action.effect is Effect.UNKNOWN, _program(last)] += [each.ref for each in line.calls]
        return [(masked(key[1]), refs) for key, refs in sorted(groups.items(), key=lambda pair: pair[0][0])]

    def others(self, in_view: str) -> tuple[list[Line], list[Line]]:
        """Return the remaining lines, best first, in two lists: those that are worth their tokens, and the rest."""
        distinct = {_text(line): line for lines in self._remarks.values() for line in lines}
        distinct = {text: line for text, line in distinct.items() if f"|{text}\n" not in in_view}
        uses = Counter(
            itertools.chain.from_iterable(line.paragraph.pairs for line in distinct.values() if line.paragraph)
        )
        worths: dict[Line, float] = {}
        for line in distinct.values():
            # `fsum` gives the same sum in whatever order a process keeps the set.
            pairs = line.paragraph.pairs if line.paragraph else ()
            worths[line] = line.worth * math.fsum(1 / uses[pair] for pair in pairs) / max(len(pairs), 1)
        turns = Counter[str]()
        for line in reversed(self._calls):
            turns[name := _program(line.calls[-1])] += 1
            worths[line] = line.worth * (0.5 + 0.5 / turns[name])
        worths |= {line: line.worth for line in self._notices()}
        roles = (message.role == "assistant" for message in reversed(self._conversation.messages[: self._cut]))
        ages = list(itertools.accumulate(roles))[::-1]
        for line in worths:
            worths[line] *= _FLOOR + (1 - _FLOOR) * 0.5 ** (ages[line.position[0]] / _HALF_LIFE)
        ranked = sorted(
            (line for line in worths if worths[line] > _WORTHLESS), key=lambda line: (-worths[line], -line.position[0])
        )
        worthy = sum(worths[line] > _LEAST_WORTH for line in ranked)
        return ranked[:worthy], ranked[worthy:]

    def shows_whole(self) -> set[PlacedCall]:
        """Return the calls whose whole result is in the story."""
        return {made for line in self.chosen for made in line.calls if is_quoted_whole(made) or _is_answer(made)}

    def section(self, heading: str, start: int, stop: int, closing: str = "") -> Section:
        """Return the chosen lines of the messages between two places."""
        chosen = {line.position: line for line in sorted(self.chosen, key=lambda line: len(_text(line)))}
        lines = [chosen[position] for position in sorted(chosen) if start <= position[0] < stop]
        texts = []
        places = set[int]()
        last = start - 1
        was_users = False
        for (place, _), group in itertools.groupby(lines, lambda line: line.position[:2]):
            first, *rest = group
            between = self._conversation.messages[last + 1 : place]
            is_users = not first.paragraph and not first.calls
            if not (is_users and was_users) and any(each.role == "assistant" for each in between):
                texts.append(prompts.GAP)
            texts.append(self._remark([first, *rest]) if first.paragraph else first.text)
            places |= {place, *(each for made in filter(None, [*first.calls, first.sequel]) for each in made.places)}
            last, was_users = place, is_users
        if self._folder and any(self._folder in line.calls[-1].call.part.text for line in lines if line.calls):
            texts.insert(0, prompts.relative_to(self._folder))
        if closing:
            texts.append(closing)
        return Section("\n".join([heading, *texts]), places) if texts else Section()

    def _remark(self, lines: list[Line]) -> str:
        place = lines[0].position[0]
        texts = []
        following = 0
        for line in lines:
            if line.position[2] > following:
                texts.append(prompts.GAP)
            texts.append(_text(line))
            following = line.position[2] + 1
        if following < len(self._remarks[place]):
            texts.append(prompts.GAP)
        return prompts.said(
            f"e{self._conversation.ref(place)}",
            speaker(self._conversation.messages[place], prompts.YOU),
            "\n ".join(texts),
        )

    def _paragraphs_at(self, place: int) -> list[Line]:
        messages = self._conversation.messages
        part = next((each for each in messages[place].parts if each.kind == "text"), None)
        if messages[place].role != "assistant" or part is None:
            return []
        if Paragraph not in part.worked_out:
            part.worked_out[Paragraph] = list(_paragraphs(messages[place].remarks))
        if place and messages[place - 1].remarks == ASKS_FOR_A_SUMMARY and place == self._first_reply:
            return []  # it is among the instructions
        following = next((each.role for each in messages[place + 1 : place + 5] if each.role != "system"), "")
        is_report = not messages[place].calls and following == "user"
        weight = _REPORT if is_report else 1
        return [
            Line((place, -1, number), worth * weight * (1 if is_report or not number else _DELIBERATION), paragraph)
            for number, (paragraph, worth) in enumerate(part.worked_out[Paragraph])
        ]

    def _call_text(self, line: Line) -> str:
        made = line.calls[-1]
        call = made.call
        if call.action.kind == "question" and _is_answer(made):
            question = masked(clipped(_asked(made), _LONGEST_ANSWER))
            answer = prompts.block(masked(clipped(call.result.output.strip(), _LONGEST_ANSWER)))
            return prompts.answered(made.ref, call.name, question, "" if call.outcome == "pending" else answer)
        described = describe(call, self._folder)
        is_a_look = not call.action.effect and call.outcome != "denied"  # a refusal holds whatever happens to the file
        is_outdated = is_a_look and is_quoted_whole(made) and self._files.changed_since(made, call.result.output)
        times = 1 if call.action.kind in ("edit", "write") else len(line.calls)
        ended = prompts.later(line.sequel.ref, ending(line.sequel)) if line.sequel else ending(made)
        return prompts.called(made.ref, described, ended, times, is_outdated)

    def _notices(self) -> Iterator[Line]:
        """Yield what a harness told of in passing, such as an interruption or a finished job."""
        conversation, latest = self._conversation, {}
        for piece in conversation.pieces(0, self._cut):
            if conversation.is_in_users_turn(piece):
                own = own_words(piece.part.text)
                if text := " ".join(
                    each.text for each in own.inserted if not each.is_standing and each.tag != REMINDER
                ):
                    latest[text] = piece, bool(own.text.strip())
        for text, (piece, is_beside_words) in latest.items():
            shown = clipped(" ".join(masked(without_colour(text[:_LONGEST_ANSWER])).split()), _LONGEST_NOTICE)
            said = prompts.said(conversation.label(piece), prompts.PROGRAM, prompts.indented(shown))
            yield Line(
                (piece.place, -1 if is_beside_words else piece.number, 0),
                _LOOK if is_beside_words else _EDIT,
                text=said,
            )

    def _is_own_script(self, made: PlacedCall) -> bool:
        """Whether it runs a file that the agent wrote, which the ledger and the working set show."""
        program = made.call.action.program
        return any(file.changed_by for file in self._files.named(program.partition(" ")[2] or program))


def _text(line: Line) -> str:
    return line.paragraph.text if line.paragraph else line.text


def _is_answer(made: PlacedCall) -> bool:
    call = made.call
    is_answered = call.action.kind == "question" and call.outcome in ("succeeded", "pending") and made.result
    return not made.is_untrusted and (bool(is_answered) or call.outcome == "denied")


def _asked(made: PlacedCall) -> str:
    """Return a question tool's questions, one on each line with its options."""
    arguments, answer = made.call.arguments, made.call.result.output
    questions = arguments["questions"] if isinstance(arguments.get("questions"), list) else [arguments]
    lines, is_short = [], len(made.call.part.written) <= _LONGEST_ANSWER // 4
    for each in questions:
        fields = dict(each) if isinstance(each, dict) else {"question": each}
        options = fields.pop("options") if isinstance(fields.get("options"), list) else []
        texts = (list(strings_in(option)) for option in options)
        offered = [": ".join(text if is_short or text[0] in answer else text[:1]) for text in texts if text]
        asked = [value for key, value in fields.items() if key not in ("header", "type")]
        lines.append(" / ".join([*strings_in(asked), *offered]))
    return "\n".join(lines)


def _program(made: PlacedCall) -> str:
    return made.call.action.program or made.call.name


def _paragraphs(remarks: str) -> Iterator[tuple[Paragraph, float]]:
    """Yield a remark's paragraphs with their worth. A heading stays with what it introduces."""
    lead = ""
    found = [text for each in _PARAGRAPH.findall(masked(remarks)) if (text := each.strip())]
    for number, text in enumerate(found, 1):
        is_lead = "\n" not in text and (text.rstrip("*").endswith((":", "\uff1a")) or text.startswith("#"))
        is_code = text.startswith("```")
        if (
            is_lead
            and number < len(found)
            and not (found[number].startswith("```") and len(found[number]) > _LONGEST_NOTICE)
        ):
            lead += f"{text}\n"
            continue
        for piece in [text] if is_code else _pieces(text):
            is_announcement = is_lead and not lead and len(spans(piece)) == 1
            worth = _CODE if is_code and not lead else _ANNOUNCEMENT if is_announcement else 1
            yield Paragraph(prompts.indented(lead + piece)), worth * (_SPECIFIC if _FIGURE_OR_NAME.search(piece) else 1)
            lead = ""


def _pieces(text: str) -> Iterator[str]:
    start = 0
    for begin, end in spans(text) if len(text) > _LONGEST_PARAGRAPH else ():
        if end - start > _LONGEST_PARAGRAPH and begin > start:
            yield text[start:begin].rstrip()
            start = begin
    yield text[start:]


def _lines_of(calls: list[PlacedCall]) -> Iterator[Line]:
    """Yield a line for each call. Repeats with the same result stand once, and so do edits in a row."""
    groups: dict[tuple[object, ...], list[PlacedCall]] = {}
    key: tuple[object, ...] = (None,)
    sequels = _sequels(calls)
    polls = {each for its in sequels.values() for each in its}
    for number, made in enumerate(calls):
        call = made.call
        if made in polls or (call.action.kind == "plan" and not call.went_wrong):
            continue
        if call.action.kind != "edit" or call.action.command or call.went_wrong:
            key = call.identity, call.result.output, call.outcome, call.result.session
        elif key[0] != (paths := frozenset(each.path for each in call.action.changes)) or not paths:
            key = paths, number
        groups[key] = groups.pop(key, [])
        groups[key].append(made)
    for group in groups.values():
        made = group[-1]
        action = made.call.action
        is_look = not action.effect and not made.call.went_wrong and not is_quoted_whole(made)
        worth = _LOOK if is_look else _EDIT if action.kind in ("edit", "write") or not action.effect else 1
        yield Line((*made.piece[:2], 0), worth, calls=group, sequel=sequels.get(made, [None])[-1])


def _sequels(calls: list[PlacedCall]) -> dict[PlacedCall, list[PlacedCall]]:
    """Return, for each command that was still running when its call returned, the calls that waited for it."""
    started, sequels = dict[str, PlacedCall](), dict[PlacedCall, list[PlacedCall]]()
    for made in calls:
        call = made.call
        if call.polls in started and (call.result.session or call.result.exit_code is not None or not call.went_wrong):
            sequels.setdefault(started[call.polls], []).append(made)
        elif call.result.session and call.action.command:
            started[call.result.session] = made
    return sequels


def _common_folder(files: Files, calls: list[PlacedCall]) -> str:
    """Return the folder to name only once: where the agent runs its commands, or where most of its paths begin."""
    folders = Counter(made.call.action.folder for made in calls if made.call.action.folder.startswith("/"))
    paths = [file.path for file in files if file.path.startswith("/")]
    for path in paths if max(folders.values(), default=0) < 2 else ():
        while len(path := posixpath.dirname(path)) >= _SHORTEST_FOLDER and path.count("/") < 20:
            folders[path] += 1
    most = max(folders.values(), default=0)
    return max((folder for folder, count in folders.items() if count >= max(0.8 * most, 2)), key=len, default="")
