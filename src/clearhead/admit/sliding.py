"""Recognise a client that sends only its last turns, perhaps after its first message.

Its history starts elsewhere at every step, so each step is also filed under its last few messages.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from typing import NamedTuple

from clearhead.admit import identity
from clearhead.admit.ownership import Claimant
from clearhead.journal.branch import Branch
from clearhead.journal.journal import Frame, Journal
from clearhead.journal.store import Found, Records
from clearhead.wire.plain import digest
from clearhead.wire.request import Request

STEPS_TO_BE_SURE = 4
"""So many replies, each given through us and each the same word for word, are no coincidence and no app's script."""
_STEPS_TO_SHARE_A_NAME = 2
_TAIL = 3
_ENDS_LOOKED_UP = 64
_MOST_RIVALS = 4
# A client that asks again, or edits its last turn, leaves about this many messages behind.
_MOST_REWOUND = 12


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
    """The aside by which a step is found again. `scope` stands for the tenant, the namespace and the id."""
    end = len(request.messages)
    return [(_anchor(request, scope, end), {"step": key, "head": request.chain[-1]})] if end >= _TAIL else []


def find(journal: Journal, request: Request, name: str, frame: Frame, scope: str, is_named: bool) -> Slide | None:
    """None for a request that goes on in the usual way under `name`, or that nothing stored is like."""
    messages = request.messages
    if len(messages) <= _TAIL or request.is_server_held:
        return None
    known = journal.reach(name, request.chain, frame)
    if identity.count_replies(messages[known:]) <= 1:
        return None
    ends = range(max(known + 1, _TAIL, len(messages) - _ENDS_LOOKED_UP), len(messages) + 1)
    anchors = {_anchor(request, scope, end): end for end in ends}
    by_end: defaultdict[int, list[Found]] = defaultdict(list)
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


def _aligned(journal: Journal, request: Request, found: Found, end: int) -> Slide | None:
    """If the request's first `end` messages are those of the step, less some of its oldest."""
    if (step := journal.store.step(found.record["step"])) is None or step.length <= end:
        return None
    branch, dropped = journal.branch(step), step.length - end
    ours, theirs = [each.digest for each in request.messages[:end]], [each.digest for each in branch.arrivals]
    for kept in (1, 0):
        if ours == theirs[:kept] + theirs[kept + dropped :]:
            return Slide(found.conversation, branch, kept, dropped)
    return None


def _has_rival(journal: Journal, request: Request, branch: Branch, by_end: dict[int, list[Found]]) -> bool:
    """Whether the same messages also follow on from another past, or the conversation has long gone on from them."""
    assert branch.tip
    ahead = journal.left_behind(branch.tip.conversation, branch)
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


def _anchor(request: Request, scope: str, end: int) -> str:
    return f"tail:{digest([scope, *(message.digest for message in request.messages[end - _TAIL : end])])}"
