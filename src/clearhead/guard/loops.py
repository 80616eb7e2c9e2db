"""Detect loops: count the steps since a run last learned or changed anything, and spot a repeated call."""

from __future__ import annotations

import bisect
import enum
import itertools
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from clearhead.conversation import Conversation
from clearhead.guard.rounds import Attempt, asks_for_survey, key_of, recent
from clearhead.journal.events import Checkpoint
from clearhead.journal.rules import FENCED, POINTER
from clearhead.lazy import lazy
from clearhead.prompts import guard as wording
from clearhead.prompts.agent import REPEAT
from clearhead.prompts.fence import disarmed
from clearhead.text import clipped, compact_json
from clearhead.toolcalls import ToolCall, describe, signs
from clearhead.wire.message import Part

# Steps without progress. Good runs often have one or two in a row.
WARN_AFTER = 3
# This leaves the model five steps to act on the warning.
STOP_AFTER = 8
# In characters. Enough for the model to recognise its own call in a warning.
_CALL_WIDTH = 120
# Earlier attempts that a result is compared with. This bounds the work where calls are parallel.
_MOST_COMPARED = 100
# In the cache: the end of a round that was news, and the hash of the history up to there.
_LAST_NEWS = "last news"


class AttemptProgress(enum.IntEnum):
    """What an attempt brought. Of parallel calls, the best counts."""

    OWN_WORDS = 0
    """New words of the model's own."""
    NOTHING = 1
    EXCUSED = 2
    """A repeat that the model had reason to make."""
    WAITING = 3
    NEWS = 4


class Stall(NamedTuple):
    """The latest steps without progress."""

    steps: int = 0
    evidence: str = ""
    """Set if they call for a warning."""
    places: tuple[int, ...] = ()
    """Of the messages whose calls the evidence names."""
    waited: int = 0
    """How many of the latest steps in a row were waits that showed no change."""


def stall_to_report(conversation: Conversation) -> Stall:
    """Return the stall, or an empty one without looking if progress was too recent for a warning."""
    place, history = conversation.cache.get(_LAST_NEWS, (0, ""))
    if place and history in conversation.request.chain[place - 1 : place]:
        turns = [role for role, _ in itertools.groupby(message.role for message in conversation.messages[place:])]
        is_as_judged = not turns or turns[0] == "assistant"
        if is_as_judged and turns.count("assistant") < WARN_AFTER:
            return Stall()
    return stall(conversation)


def stall(conversation: Conversation) -> Stall:
    """Return the latest steps without progress. A step asks twice, and only a compaction can change the answer."""
    request, start, found = conversation.cache.get(Stall, (None, 0, Stall()))
    if request is not conversation.request or start != conversation.branch.start:
        found = _stall(conversation)
        conversation.cache[Stall] = conversation.request, conversation.branch.start, found
    assert isinstance(found, Stall)
    return found


def _stall(conversation: Conversation) -> Stall:
    latest = RecentRounds(conversation)
    idle: list[int] = []
    excused = waited = 0
    for number in reversed(range(len(latest.rounds))):
        progress = latest.progress(number)
        if progress is AttemptProgress.NEWS and latest.is_first_try(
            number
        ):  # which no later round or compaction can make stale
            stop = latest.rounds[number].stop
            conversation.cache[_LAST_NEWS] = stop, conversation.request.chain[stop - 1]
        if progress is AttemptProgress.NEWS or ((idle or excused) if progress is AttemptProgress.WAITING else waited):
            break
        waited += progress is AttemptProgress.WAITING
        excused += progress in (AttemptProgress.OWN_WORDS, AttemptProgress.EXCUSED)
        if progress is AttemptProgress.NOTHING:
            idle.append(number)
    # Such steps are no fault in themselves, but they must not draw out a loop that they are part of.
    steps = len(idle) + min(excused, len(idle))
    evidence = wording.no_news(steps, _how(latest, idle[::-1])) if len(idle) >= WARN_AFTER else ""
    return Stall(steps, evidence, tuple(latest.rounds[number].start for number in idle), waited)


class RecentRounds:
    """The recent rounds, each judged against those before it."""

    def __init__(self, conversation: Conversation) -> None:
        self._conversation = conversation
        self.rounds = recent(conversation)

    @lazy
    def _all(self) -> list[tuple[int, Attempt]]:
        return [(number, attempt) for number, each in enumerate(self.rounds) for attempt in each.attempts]

    @lazy
    def _jobs(self) -> list[tuple[int, Attempt]]:
        return [each for each in self._all if each[1].starts_job]

    @lazy
    def _changes(self) -> list[tuple[int, Attempt]]:
        """The attempts that changed something in a way that is new."""
        return [each for each in self._all if each[1].changes and not self.same_call(*each)]

    def _undoes(self, number: int, attempt: Attempt) -> bool:
        """Whether a change is made again after a new one to the same file, as when a failed edit is reverted."""
        before = self.same_call(number, attempt) if attempt.changes else []
        since = (other for at, other in self._changes if before and before[-1][0] < at < number)
        return any(attempt.call.shares_a_changed_file(other.call) for other in since)

    def progress(self, number: int) -> AttemptProgress:
        """Return what a round brought: the best of its attempts."""
        this = self.rounds[number]
        if not this.attempts:
            is_repeat = any(not each.attempts and each.reply_key == this.reply_key for each in self.rounds[:number])
            return AttemptProgress.NOTHING if is_repeat else AttemptProgress.OWN_WORDS
        best = AttemptProgress.OWN_WORDS
        for attempt in this.attempts:
            if (best := max(best, self._progress(number, attempt))) is AttemptProgress.NEWS:
                break
        return best

    def same_call(self, number: int, attempt: Attempt) -> list[tuple[int, Attempt]]:
        """Return the earlier attempts with the same call, each with its round's number."""
        key, rounds = attempt.key, enumerate(self.rounds[:number])
        return [(at, other) for at, each in rounds if key in each.by_key for other in each.by_key[key]]

    def is_first_try(self, number: int) -> bool:
        """Whether none of a round's calls was made before."""
        return not any(self.same_call(number, attempt) for attempt in self.rounds[number].attempts)

    def is_waiting(self, number: int, attempt: Attempt) -> bool:
        """Whether an attempt waits for a job.

        A job that the agent has started may be watched in a log that never says that it is running.
        """
        if attempt.waits:
            return True
        has_job = any(at < number and other.key != attempt.key for at, other in self._jobs)
        return has_job and signs.watches(attempt.call) and not attempt.failed and not signs.has_ended(attempt.text)

    def is_shortened(self, attempt: Attempt) -> bool:
        """Whether the model saw less than the whole result."""
        edits = (self._conversation.edits(piece.place).get(piece.number) for piece in attempt.results)
        return any(edit and edit.rule not in (FENCED, POINTER) for edit in edits)

    def _progress(self, number: int, attempt: Attempt) -> AttemptProgress:
        before = self.same_call(number, attempt)
        if before and attempt.text == REPEAT:
            return AttemptProgress.NOTHING
        if attempt.call.action.kind == "plan":
            return AttemptProgress.NOTHING if before else AttemptProgress.OWN_WORDS
        seen = [each for each in before if each[1].text == attempt.text or each[1].outcome == attempt.outcome]
        seen = [each for each in seen if each[1].media == attempt.media]
        if not seen and (not before or attempt.failed):
            seen = self._seen_elsewhere(number, attempt)
            seen = [] if seen and attempt.changes else seen
        if not seen or attempt.drains or (not before and self._rules_out(number, attempt, seen)):
            return AttemptProgress.NEWS
        if self.is_waiting(number, attempt):
            return AttemptProgress.WAITING
        return AttemptProgress.EXCUSED if self._is_excused(number, attempt, seen) else AttemptProgress.NOTHING

    def _seen_elsewhere(self, number: int, attempt: Attempt) -> list[tuple[int, Attempt]]:
        """Return the earlier attempts that had already shown what a different call now shows."""
        stop = bisect.bisect_left(self._all, number, key=lambda each: each[0])
        earlier = [each for each in self._all[max(stop - _MOST_COMPARED, 0) : stop] if each[1].media == attempt.media]
        if attempt.failed:
            return [each for each in earlier if each[1].failed and each[1].error == attempt.error]
        same = [each for each in earlier if each[1].text == attempt.text]
        if len(attempt.text) > signs.SHORT:
            return same or (self._covering(attempt, earlier) if attempt.looks else [])
        if not attempt.looks:
            return []
        if signs.found_nothing(attempt.text) and not attempt.media:
            return [each for each in earlier if each[1].looks and signs.found_nothing(each[1].text)]
        return [each for each in same if attempt.files and each[1].files == attempt.files]

    def _rules_out(self, number: int, attempt: Attempt, seen: Sequence[tuple[int, Attempt]]) -> bool:
        """Whether a "not found" is news: it is if there was reason to ask, and not if it was one more guess."""
        if not signs.is_negative(attempt.text):
            return False
        if not (subjects := attempt.subjects.difference(*(other.subjects for _, other in seen))):
            return False
        if signs.checks(attempt.call):
            return True
        named = re.compile(rf"(?<!\w)(?:{'|'.join(map(re.escape, subjects))})(?!\w)")
        for piece in self._conversation.pieces(0, self.rounds[number].start):
            is_users, text = self._conversation.is_users(piece), piece.part.text
            if is_users and asks_for_survey(text):
                return True
            if is_users or piece.part.kind in ("result", "document"):
                text = text.lower()
                if any(each in text for each in subjects) and named.search(text):
                    return True
        return False

    def _covering(self, attempt: Attempt, earlier: list[tuple[int, Attempt]]) -> list[tuple[int, Attempt]]:
        """Return the attempts that between them hold every line of this result, and are still in view, whole."""
        if len(attempt.text) > sum(len(other.text) for _, other in earlier):
            return []
        unseen, found = attempt.lines, []
        for at, other in earlier:
            is_in_view = other.results[0].place >= self._conversation.branch.start and not self.is_shortened(other)
            if is_in_view and not unseen.isdisjoint(other.lines):
                unseen -= other.lines
                found.append((at, other))
        return [] if unseen else found

    def _is_excused(self, number: int, attempt: Attempt, seen: Sequence[tuple[int, Attempt]]) -> bool:
        """Whether it undoes a new change, or is the first look after a change or at what we shortened or folded."""
        last, earlier = seen[-1]
        if attempt.changes:
            return self._undoes(number, attempt)
        if any(last <= at < number and other is not earlier for at, other in self._changes):
            return True
        # Only the very next step, or a cycle with two edits in it would be excused for a second lap.
        if last < number - 1 and any(self._undoes(number - 1, each) for each in self.rounds[number - 1].attempts):
            return True
        if len(seen) > 1:
            return False
        return self.is_shortened(earlier) or earlier.results[0].place < self._start_at(self.rounds[number].start)

    def _start_at(self, place: int) -> int:
        """Return where the view began when the model wrote the message at this place."""
        conversation = self._conversation
        for event in reversed(conversation.branch.log) if conversation.branch.checkpoint else ():
            if isinstance(event, Checkpoint) and event.newest < conversation.ref(place):
                return event.start
        return 0


def _how(latest: RecentRounds, idle: list[int]) -> str:
    """Return how the steps without progress repeated themselves, in words for the model."""
    made = [(number, attempt) for number in idle for attempt in latest.rounds[number].attempts]
    calls = list(dict.fromkeys(disarmed(clipped(describe(attempt.call), _CALL_WIDTH)) for _, attempt in made))
    if not made:
        return wording.SAME_REPLY
    if all(latest.same_call(*each) for each in made):
        return wording.cycle(calls)
    if all(attempt.failed for _, attempt in made):
        return wording.same_error(calls)
    return (wording.same_changes if any(attempt.changes for _, attempt in made) else wording.same_findings)(calls)


def is_repeat(conversation: Conversation, name: str, arguments: Mapping[str, Any]) -> bool:
    """Whether the last round made this call, its result is in view, and nothing can have changed it since.

    A call that does more than read may be flaky, so it must first have given the same result twice in a row.
    """
    latest = RecentRounds(conversation)
    if not latest.rounds or latest.rounds[-1].said:
        return False
    key = key_of(ToolCall(Part("call", compact_json(arguments), name=name)))
    number, attempts = len(latest.rounds) - 1, latest.rounds[-1].attempts
    last = next((attempt for attempt in attempts if attempt.key == key), None)
    if last is None or last.results[0].place < conversation.branch.start or latest.is_waiting(number, last):
        return False
    if last.drains:
        return False
    if any(not other.looks and other.key != key for other in attempts) or (last.failed and signs.may_pass(last.text)):
        return False
    if last.looks and not signs.watches(last.call) and not last.media and not latest.is_shortened(last):
        return True
    return any(at == number - 1 and other.outcome == last.outcome for at, other in latest.same_call(number, last))
