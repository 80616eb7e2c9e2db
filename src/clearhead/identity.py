"""Tell which stored steps a request goes on from, where no id names its conversation or its client drops old turns.

Equal messages prove nothing, since many users open alike and an app may write the first reply itself. Two things do:
an id that a provider made for one reply, and a request in which all else that the model reads is the same.
"""

from __future__ import annotations

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from clearhead.journal import asides
from clearhead.journal.asides import PendingEvents
from clearhead.journal.branch import Branch
from clearhead.journal.claims import Update
from clearhead.journal.events import Brief, Passage, Spend, Step
from clearhead.journal.journal import Frame, Journal, Start
from clearhead.journal.store import FoundAside, Records
from clearhead.lazy import lazy
from clearhead.wire.message import Message
from clearhead.wire.plain import digest
from clearhead.wire.request import Request

# The shortest random ids are Ollama's, with eight letters and digits.
_RUN = re.compile(r"[A-Za-z0-9]{8,}")
_WORD = re.compile(r"[A-Za-z]?[a-z]*")
_FEWEST_DISTINCT = 4

# Many conversations begin with the same few turns. Later, another's usage would be that of the very same text.
_OPENING_REPLIES = 3
# From each end of a history. The first ones may be an app's examples, which we never saw a provider give.
_REPLIES_LOOKED_UP = 3
_SYSTEM = "system"

STEPS_TO_BE_SURE = 4
"""So many replies, each given through us and each the same word for word, are no coincidence and no app's script."""
_STEPS_TO_SHARE_A_NAME = 2
_TAIL = 3
_ENDS_LOOKED_UP = 64
_MOST_RIVALS = 4
# A client that asks again, or edits its last turn, leaves about this many messages behind.
_MOST_REWOUND = 12


def ids_in(reply: Iterable[Message]) -> list[str]:
    """Return hashes of the random ids and signatures in a reply. A counted id such as `call_0` is none."""
    found: list[object] = []
    for message in reply:
        found += [part.call_id.replace(part.name, "") for part in message.parts if part.kind == "call"]
        found += message.wire.ids(message.raw)
    return [digest(each) for each in found if isinstance(each, str) and _is_random(each)]


def print_of(reply: Sequence[Message]) -> str:
    """Return a hash of a reply that survives a client's echo of it: of its calls' ids, or else of its words."""
    parts = [part for message in reply for part in message.parts]
    return digest(sorted({part.call_id for part in parts if part.kind == "call" and not part.server}) or words(reply))


def words(reply: Sequence[Message]) -> str:
    """Return a reply's text without any spaces, which clients trim and join in their own ways."""
    return "".join("".join(part.text.split()) for message in reply for part in message.parts if part.kind == "text")


def count_replies(messages: Sequence[Message]) -> int:
    """Count the assistant's turns. In some formats one reply is several messages."""
    roles = ["", *(message.role for message in messages)]
    return sum(role == "assistant" != before for before, role in itertools.pairwise(roles))


def _is_random(id: str) -> bool:
    runs = (match[0] for match in _RUN.finditer(id))
    return any(len(set(run)) >= _FEWEST_DISTINCT and not _WORD.fullmatch(run) for run in runs)


def receipts(reply: Sequence[Message], step: Step) -> Records:
    """Return the records that tie a reply's ids to the step that it answered."""
    return [(_id_anchor(id), {"step": step.key}) for id in ids_in(reply)]


@dataclass
class Claimant:
    """A request, and what it can show to be its own in one stored conversation."""

    journal: Journal
    request: Request
    name: str
    frame: Frame

    @lazy
    def answered(self) -> dict[int, str]:
        """The key of the step that each reply answered, by the reply's place. An id that came twice proves nothing."""
        messages = self.request.messages
        places = range(len(messages))
        ends = (itertools.islice(_with_ids(messages, order), _REPLIES_LOOKED_UP) for order in (places, places[::-1]))
        wanted = {_id_anchor(id): place for place, ids in itertools.chain(*ends) for id in ids}
        steps: dict[str, set[str]] = {}
        for anchor, record in self.journal.store.asides(self.name, list(wanted)) if wanted else ():
            steps.setdefault(anchor, set()).add(record["step"])
        return {wanted[anchor]: keys.pop() for anchor, keys in steps.items() if len(keys) == 1}

    def is_alike(self, step: Step) -> bool:
        """Whether the model read nothing at that step that it could not read for this request too."""
        return self.frame.has_prompt_of(step) and self.frame.has_sources_of(step)

    def holds_an_id_of(self, branch: Branch) -> bool:
        """Whether the request holds a random id that was made for a reply on this branch."""
        if not self.answered:
            return False
        digests = {self.request.messages[place].digest for place in self.answered}
        return any(arrival.digest in digests for arrival in branch.arrivals)

    def start(self, slid_from: Branch | None, is_sure_of_it: bool) -> Start:
        """Return what the new step may go on from. `slid_from` is the branch whose oldest messages were dropped."""
        found, is_sure = self._own(self.journal.continued(self.name, self.request.chain, self.frame))
        branch = found if is_sure else self._safe_part(found)
        waiting = asides.read(self.journal.store, self.name, [branch.tip])
        if not is_sure:
            waiting = [self._without_doubtful(aside, branch.tip) for aside in waiting]
        waiting = [aside for aside in waiting if aside.call] + self._usage(branch, waiting, is_sure)
        passed_over = found if branch is not found else None
        left = slid_from or passed_over or self.journal.abandoned_after(self.name, branch)
        if left and not (is_sure_of_it or self.holds_an_id_of(left)):
            left = self._stripped(left)
        start = Start(self.name, self.frame, branch, left, waiting)
        # The limits must hold although the run's last step is on another branch.
        if (counted := slid_from if is_sure_of_it else passed_over) is None or counted.tip is None:
            return start
        is_past_opening = is_sure_of_it or not self._is_opening(counted)
        if not (is_past_opening or self.frame.has_prompt_of(counted.tip)):
            return start
        reported = self._usage(counted, asides.read(self.journal.store, self.name, [counted.tip]), is_sure_of_it)
        waiting = [aside for aside in waiting if aside.call] + reported
        return start._replace(waiting=waiting, counted=counted, is_past_opening=is_past_opening)

    def _own(self, found: Branch) -> tuple[Branch, bool]:
        """Return the branch to go on from, and whether all that it holds is surely for this request's user."""
        if found.tip is None or self.is_alike(found.tip):
            return found, found.tip is not None
        if min(self.answered, default=found.tip.length) < found.tip.length:
            return found, True
        step = self.journal.store.step(self.answered[max(self.answered)]) if self.answered else None
        if step and self.request.chain[step.length - 1 : step.length] == [step.head]:
            return self.journal.branch(step), True
        return found, False

    def _safe_part(self, found: Branch) -> Branch:
        """Return what may be taken of a branch that may be another's: all of it, its first step, or nothing."""
        if found.tip is None or self._is_safe(found):
            return found
        if self.frame.sources and len(found.steps) > 1 and self._is_safe(first := self.journal.branch(found.steps[0])):
            return first
        return Branch()

    def _is_safe(self, branch: Branch) -> bool:
        assert branch.tip
        if not self.frame.sources or (branch.passages and not self.frame.has_sources_of(branch.tip)):
            return False
        return not (self._has_private_claims(branch) or (branch.of(Spend) and self._is_opening(branch)))

    def _has_private_claims(self, branch: Branch) -> bool:
        """Whether a branch has claims that may rest on its system prompt, or a brief, whose writer has read that."""
        if branch.awaited or branch.of(Brief):
            return True
        claims = (revision.claim for update in branch.of(Update) for revision in update.revisions)
        refs = {source.ref for claim in claims for source in claim.sources}
        shares_sources = branch.tip and self.frame.has_sources_of(branch.tip)
        return _SYSTEM in refs or not (shares_sources or refs.isdisjoint(branch.passages))

    def _is_opening(self, branch: Branch) -> bool:
        return count_replies(self.request.messages[: len(branch.arrivals)]) < _OPENING_REPLIES

    def _without_doubtful(self, aside: PendingEvents, after: Step | None) -> PendingEvents:
        """Drop the events that may be another's. The model's claims are made again from its calls."""
        kept = (Spend, Passage) if after and self.frame.has_sources_of(after) else (Spend,)
        return PendingEvents(tuple(each for each in aside.events if isinstance(each, kept)), aside.call, aside.reply)

    def _usage(self, branch: Branch, waiting: list[PendingEvents], is_sure: bool) -> list[PendingEvents]:
        """Return the usage that was reported for the reply which this request holds.

        Without it, our estimate counts.
        """
        reports = [aside for aside in waiting if not aside.call and aside.events]
        if not (reports and branch.tip):
            return []
        later = self.request.messages[branch.tip.length :]
        reply = print_of(list(itertools.takewhile(lambda message: message.role == "assistant", later)))
        own = [aside for aside in reports if aside.reply in (reply, "")]
        if not self._is_opening(branch):
            return (own or reports)[-1:]
        return own[-1:] if is_sure or self.frame.has_prompt_of(branch.tip) else []

    def _stripped(self, left: Branch) -> Branch:
        """Return a branch that may be another's, with only the decisions made from messages in this request."""
        held = {message.digest for message in self.request.messages}
        refs = {each.ref for each in itertools.takewhile(lambda arrival: arrival.digest in held, left.arrivals)}
        is_carried = left.checkpoint and left.checkpoint.newest in refs and not self._has_private_claims(left)
        checkpoint = left.checkpoint if is_carried else None
        edits = {ref: each for ref, each in left.edits.items() if ref in refs}
        is_whole = (checkpoint, edits, {}) == (left.checkpoint, left.edits, left.notes) and self.frame.sources
        # An entry with no note in it still shows that the model saw more, so that its thinking is dropped as stale.
        return replace(left, checkpoint=checkpoint, edits=edits, notes={} if is_whole else {0: ()}, claims={}, log=[])


def _with_ids(messages: Sequence[Message], places: range) -> Iterator[tuple[int, list[str]]]:
    for place in places:
        if messages[place].role == "assistant" and (ids := ids_in([messages[place]])):
            yield place, ids


def _id_anchor(id: str) -> str:
    return f"id:{id}"


class Slide(NamedTuple):
    """How a request's messages lie in a stored branch: its first `kept`, then the rest after `dropped` others."""

    name: str
    branch: Branch | None = None
    kept: int = 0
    dropped: int = 0
    is_sure: bool = False

    @property
    def may_put_back(self) -> bool:
        """Whether the request may be taken as if it still held the dropped messages.

        They must be folded, so that the packet does not grow by them. And the client must have dropped messages
        there before, since a single removal may be a redaction.
        """
        if not (self.branch and self.is_sure and self.kept + self.dropped <= self.branch.start):
            return False
        first = enumerate(self.branch.arrivals[self.kept : self.kept + 2], self.kept + 1)
        return any(arrival.ref != number for number, arrival in first)


def filed(request: Request, scope: str, key: str) -> Records:
    """Return the aside by which a step is found again. `scope` stands for the tenant, the namespace and the id."""
    end = len(request.messages)
    return [(_end_anchor(request, scope, end), {"step": key, "head": request.chain[-1]})] if end >= _TAIL else []


def find_slide(journal: Journal, request: Request, name: str, frame: Frame, scope: str, is_named: bool) -> Slide | None:
    """Find the stored branch of a client that drops its oldest turns. Return None for any other request."""
    messages = request.messages
    if len(messages) <= _TAIL or request.is_server_held:
        return None
    known = journal.reach(name, request.chain, frame)
    if count_replies(messages[known:]) <= 1:
        return None
    ends = range(max(known + 1, _TAIL, len(messages) - _ENDS_LOOKED_UP), len(messages) + 1)
    anchors = {_end_anchor(request, scope, end): end for end in ends}
    by_end: defaultdict[int, list[FoundAside]] = defaultdict(list)
    for found in journal.store.find(list(anchors), _MOST_RIVALS):
        by_end[anchors[found.anchor]].insert(0, found)
    steps = Counter(each for rows in by_end.values() for each in {found.conversation for found in rows})
    latest = [(end, found) for end in sorted(by_end, reverse=True) for found in by_end[end]]
    for end, found in latest[:_MOST_RIVALS]:
        if found.record["head"] == request.chain[end - 1] and len(by_end[end]) == 1:
            return Slide(found.conversation)
        if (slide := _aligned(journal, request, found, end)) and slide.branch and slide.branch.tip:
            claimant = Claimant(journal, request, slide.name, frame)
            if is_named or claimant.holds_an_id_of(slide.branch):
                return slide._replace(is_sure=True)
            if steps[slide.name] >= _STEPS_TO_SHARE_A_NAME:
                is_sure = steps[slide.name] >= STEPS_TO_BE_SURE and claimant.is_alike(slide.branch.tip)
                return slide._replace(is_sure=is_sure and not _has_rival(journal, request, slide.branch, by_end))
    return next((Slide(each) for each, count in steps.most_common(1) if count >= _STEPS_TO_SHARE_A_NAME), None)


def _aligned(journal: Journal, request: Request, found: FoundAside, end: int) -> Slide | None:
    """Return the slide if the request's first `end` messages are those of a step, less some of its oldest."""
    if (step := journal.store.step(found.record["step"])) is None or step.length <= end:
        return None
    branch, dropped = journal.branch(step), step.length - end
    ours, theirs = [each.digest for each in request.messages[:end]], [each.digest for each in branch.arrivals]
    for kept in (1, 0):
        if ours == theirs[:kept] + theirs[kept + dropped :]:
            return Slide(found.conversation, branch, kept, dropped)
    return None


def _has_rival(journal: Journal, request: Request, branch: Branch, by_end: dict[int, list[FoundAside]]) -> bool:
    """Whether the same messages also follow on from another past, or the conversation has long gone on from them."""
    assert branch.tip
    ahead = journal.abandoned_after(branch.tip.conversation, branch)
    if ahead and len(ahead.arrivals) > branch.tip.length + _MOST_REWOUND:
        return True
    for end, rows in by_end.items():
        pasts = {found.record["head"]: found for found in rows}
        if 2 * end > len(request.messages) and len(pasts) > 1:
            own = request.chain[end - 1]
            fitting = [head for head, found in pasts.items() if head == own or _aligned(journal, request, found, end)]
            if len(fitting) > 1 or len(rows) == _MOST_RIVALS:
                return True
    return False


def _end_anchor(request: Request, scope: str, end: int) -> str:
    return f"tail:{digest([scope, *(message.digest for message in request.messages[end - _TAIL : end])])}"
