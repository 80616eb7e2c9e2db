"""The recent history as rounds: what the model did in one turn, and what came back."""

from __future__ import annotations

import re
from typing import Any
from weakref import WeakKeyDictionary

from msgspec import Struct

from clearhead import prompts
from clearhead.conversation import Conversation, Piece
from clearhead.lazy import lazy
from clearhead.text import file_names
from clearhead.toolcalls import ToolCall, read_call, signs
from clearhead.turns import end_of_input
from clearhead.wire.harness import own_words
from clearhead.wire.message import Part
from clearhead.wire.plain import sorted_json

# In rounds. It bounds the work of a step, and so the length of a cycle that can be seen.
WINDOW = 48
# In characters. A shorter word is in any text by chance.
_SHORTEST_SUBJECT = 3
_UNFENCED_COMMAND = re.compile(r"^(?:Action:|<(?!think|thought)\w|\{)", re.M)
_TOKEN = re.compile(r"(?<![\w./-])[\w./-]*\w")
_SURVEY = re.compile(r"\b(?:audit|which of|check (?:each|every|all|these|whether))\b", re.I)
_NUDGE = re.compile(
    r"(?:(?:please|pls|ok(?:ay)?|yes|y|sure|now|just|and|then|continue|proceed|resume|retry|next|again"
    r"|go(?: on| ahead)?|keep (?:going|trying|working|at it)|carry on|try again|do it|working"
    r"|(?:with|on) (?:the|your) (?:task|work)|(?:from )?where you left off"
    r"|weiter|continuez|contin[uú]a|dalej|kontynuuj|продолжай|继续|続けて|계속)\b ?)*"
)
# In characters. A longer message says more than to go on.
_LONGEST_NUDGE = 80


class Attempt(Struct, frozen=True, eq=False, dict=True):
    """One call, with all that answered it. The hashes are this process's own, and are never stored."""

    call: ToolCall
    results: tuple[Piece, ...]

    @lazy
    def key(self) -> int:
        """The same for a call that is made again."""
        return key_of(self.call)

    @lazy
    def text(self) -> str:
        """The result without what a harness put around it, which has a new id or time in it at each call."""
        return self.call.result.output

    @lazy
    def media(self) -> int:
        """A hash of the result's images and files, or zero if it has none."""
        encoded = tuple(piece.part.media.encoded for piece in self.results if piece.part.media)
        return hash(encoded) if encoded else 0

    @lazy
    def outcome(self) -> tuple[int, int]:
        """The same for results that differ only in noise, such as times and throwaway ids."""
        text = self.text.replace(self.results[0].part.call_id or "\0", "")
        values = signs.significant_values(text, is_of_an_action=not self.looks)
        values, marks = () if values and self.failed else values, signs.marks_of_progress(text, self.failed)
        return hash((signs.fingerprint(text), self.call.result.exit_code, values, marks)), self.media

    @lazy
    def drains(self) -> bool:
        return signs.drains(self.call, self.text) and not self.failed

    @lazy
    def subjects(self) -> frozenset[str]:
        """What the call asks about: its values, whole and word by word."""
        if len(self.call.part.text) > signs.SHORT:
            return frozenset()
        values = [str(each) for each in essential_arguments(self.call).values() if not isinstance(each, bool)]
        found = [*values, *_TOKEN.findall(" ".join(values))]
        return frozenset(each.lower() for each in found if len(each) >= _SHORTEST_SUBJECT)

    @lazy
    def error(self) -> tuple[int, int]:
        """The outcome, less the words of the call that a short error only echoes."""
        if len(self.text) > signs.SHORT or len(self.call.part.text) > signs.SHORT:
            return self.outcome
        asked = set(_TOKEN.findall(self.call.part.written))
        text = _TOKEN.sub(lambda word: "" if word[0] in asked else word[0], self.text)
        return hash((signs.fingerprint(text), signs.marks_of_progress(text, failed=True))), self.media

    @lazy
    def lines(self) -> frozenset[str]:
        return frozenset(map(str.strip, self.text.splitlines()))

    @lazy
    def files(self) -> frozenset[str]:
        return frozenset(name.removeprefix("./") for name in file_names(self.call.part.written[: signs.SHORT]))

    @lazy
    def failed(self) -> bool:
        return self.call.went_wrong or signs.reads_as_error(self.call, self.text)

    @lazy
    def looks(self) -> bool:
        return self.call.only_looks

    @lazy
    def changes(self) -> bool:
        """Whether it is known to have changed something."""
        return self.call.surely_changes and (bool(self.call.action.command) or not self.failed)

    @lazy
    def waits(self) -> bool:
        return self.call.name not in prompts.OWN_TOOLS and signs.waits(self.call, self.text, self.failed)

    @lazy
    def starts_job(self) -> bool:
        return signs.starts_job(self.call, self.text)


class Round(Struct, frozen=True, eq=False, dict=True):
    """One turn of the model, with the results or the user's words that answered it."""

    start: int
    stop: int
    """The places of its first message, and after its last."""
    attempts: tuple[Attempt, ...]
    reply: str
    """What the model wrote, where it made no call."""
    said: str
    """What the user wrote in answer."""

    @lazy
    def by_key(self) -> dict[int, list[Attempt]]:
        found: dict[int, list[Attempt]] = {}
        for attempt in self.attempts:
            found.setdefault(attempt.key, []).append(attempt)
        return found

    @lazy
    def reply_key(self) -> int:
        return signs.fingerprint(self.reply.lower())

    @lazy
    def said_key(self) -> int:
        return signs.fingerprint(self.said.lower())

    @lazy
    def instructs(self) -> bool:
        """Whether the user said more than to go on."""
        return not is_nudge(self.said)


def recent(conversation: Conversation) -> list[Round]:
    """Return the rounds since the user last said something new, oldest first, and at most `WINDOW` of them."""
    rounds = _window(conversation)
    heard: set[int] = set()
    first = 0
    for number, each in enumerate(rounds):
        if each.said and each.instructs and each.said_key not in heard:
            heard.add(each.said_key)
            first = number + 1
    return rounds[first:]


def _window(conversation: Conversation) -> list[Round]:
    """Return the latest `WINDOW` rounds. Only those that are not in the cache are read."""
    messages, chain = conversation.messages, conversation.request.chain
    stop = end_of_input(conversation)
    rounds: list[Round] = []
    new: list[Round] = []
    # By a round's last message: the hash of the history up to it, and the window that ends in that round.
    windows = conversation.cache.setdefault(Round, WeakKeyDictionary())
    while stop and len(new) < WINDOW:
        if (known := windows.get(messages[stop - 1])) and known[0] == chain[stop - 1]:
            rounds = known[1]
            break
        new.append(_read(conversation, stop))
        stop = new[-1].start
    for read in reversed(new):
        rounds = [*rounds[1 - WINDOW :], read]
        if len(rounds) == WINDOW or not rounds[0].start:
            windows[messages[read.stop - 1]] = chain[read.stop - 1], rounds
    return rounds


def key_of(call: ToolCall) -> int:
    """Return a hash that is the same for a call that is made again."""
    return hash((call.name, sorted_json(essential_arguments(call))))


def essential_arguments(call: ToolCall) -> dict[str, Any]:
    """Return a call's arguments without remarks and shell comments."""
    arguments = call.arguments.copy()
    for key in ("command", "cmd"):
        if isinstance(command := arguments.get(key), str):
            arguments[key] = signs.bare(command)
    return arguments


def _read(conversation: Conversation, stop: int) -> Round:
    messages, answer = conversation.messages, stop
    while answer and messages[answer - 1].role != "assistant":
        answer -= 1
    start = answer
    while start and messages[start - 1].role == "assistant":
        start -= 1
    turn = [piece.part for piece in conversation.pieces(start, answer) if piece.part.kind != "thinking"]
    reply = "\n".join(part.text for part in turn)
    calls = {part.call_id: part for part in turn if part.kind == "call"}
    answers: dict[str, list[Piece]] = {}
    said, latest = [], None
    for piece in conversation.pieces(answer, stop):
        part = piece.part
        is_answer = part.kind == "result" and not part.call_id and not _call_of(conversation, piece, reply).text
        if conversation.is_users(piece) or (is_answer and part.text and is_nudge(part.text)):
            said.append(own_words(part.text).text.strip())
        elif part.kind == "result" or part.call_id in calls:
            answers.setdefault(latest := part.call_id, []).append(piece)
        elif part.media and latest is not None:
            answers[latest].append(piece)
    attempts = tuple(
        Attempt(
            read_call(
                conversation,
                calls.get(id) or _call_of(conversation, pieces[0], reply),
                [each.part for each in pieces if not each.part.media],
            ),
            tuple(pieces),
        )
        for id, pieces in answers.items()
    )
    return Round(start, stop, attempts, "" if attempts else reply, "\n".join(said))


def _call_of(conversation: Conversation, result: Piece, reply: str) -> Part:
    """Return the call of a result that came late, or that answers a command in the model's text."""
    if call := conversation.call_of(result):
        return call.part
    command = _UNFENCED_COMMAND.search(reply)
    return Part("call", reply[command.start() :] if command else "", name="command")


def asks_for_survey(said: str) -> bool:
    """Whether the user asks for many things to be checked, so that each "no" is an answer."""
    return bool(_SURVEY.search(signs.edges_of(said)))


def is_nudge(said: str) -> bool:
    """Whether a user's message only tells the agent to go on."""
    return len(said) <= _LONGEST_NUDGE and bool(_NUDGE.fullmatch(" ".join(re.findall(r"\w+", said.lower()))))
