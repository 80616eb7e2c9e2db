"""Decide what a request without an id may take from the stored steps that its messages match.

They may be another user's. What follows from the matching messages alone is safe to take. Passages, claims that cite
the system prompt, reported usage and all that draws on other messages are taken only by the step's sure owner.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from clearhead.admit import identity
from clearhead.journal import asides
from clearhead.journal.asides import Aside
from clearhead.journal.branch import Branch
from clearhead.journal.claims import Update
from clearhead.journal.events import Brief, Passage, Spend, Step
from clearhead.journal.journal import Frame, Journal, Start
from clearhead.journal.store import Records
from clearhead.lazy import lazy
from clearhead.wire.message import Message
from clearhead.wire.request import Request

# Many conversations begin with the same few turns. Later, another's usage would be that of the very same text.
_OPENING_REPLIES = 3
# From each end of a history. The first ones may be an app's examples, which we never saw a provider give.
_REPLIES_LOOKED_UP = 3
_SYSTEM = "system"


def receipts(reply: Sequence[Message], step: Step) -> Records:
    """Asides that tie a reply's ids to the step that it answered."""
    return [(_anchor(id), {"step": step.key}) for id in identity.ids_in(reply)]


@dataclass
class Claimant:
    """A request, and what it can show to be its own in one stored conversation."""

    journal: Journal
    request: Request
    name: str
    frame: Frame

    @lazy
    def answered(self) -> dict[int, str]:
        """By a reply's place, the key of the step that we saw it answer. An id that came twice proves nothing."""
        messages = self.request.messages
        places = range(len(messages))
        ends = (itertools.islice(_with_ids(messages, order), _REPLIES_LOOKED_UP) for order in (places, places[::-1]))
        wanted = {_anchor(id): place for place, ids in itertools.chain(*ends) for id in ids}
        steps: dict[str, set[str]] = {}
        for anchor, record in self.journal.store.asides(self.name, list(wanted)) if wanted else ():
            steps.setdefault(anchor, set()).add(record["step"])
        return {wanted[anchor]: keys.pop() for anchor, keys in steps.items() if len(keys) == 1}

    def is_alike(self, step: Step) -> bool:
        """Whether the model read nothing at that step that it could not read for this request too."""
        return self.frame.has_prompt_of(step) and self.frame.has_sources_of(step)

    def holds_an_id_of(self, branch: Branch) -> bool:
        if not self.answered:
            return False
        digests = {self.request.messages[place].digest for place in self.answered}
        return any(arrival.digest in digests for arrival in branch.arrivals)

    def start(self, slid_from: Branch | None, is_sure_of_it: bool) -> Start:
        """`slid_from` is the branch whose oldest messages the request has dropped, if it has."""
        found, is_sure = self._own(self.journal.continued(self.name, self.request.chain, self.frame))
        branch = found if is_sure else self._safe_part(found)
        waiting = asides.read(self.journal.store, self.name, [branch.tip])
        if not is_sure:
            waiting = [self._without_doubtful(aside, branch.tip) for aside in waiting]
        waiting = [aside for aside in waiting if aside.call] + self._usage(branch, waiting, is_sure)
        passed_over = found if branch is not found else None
        left = slid_from or passed_over or self.journal.left_behind(self.name, branch)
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
        """The branch to go on from, and whether all that it holds is surely for this request's user."""
        if found.tip is None or self.is_alike(found.tip):
            return found, found.tip is not None
        if min(self.answered, default=found.tip.length) < found.tip.length:
            return found, True
        step = self.journal.store.step(self.answered[max(self.answered)]) if self.answered else None
        if step and self.request.chain[step.length - 1 : step.length] == [step.head]:
            return self.journal.branch(step), True
        return found, False

    def _safe_part(self, found: Branch) -> Branch:
        """All of it, its first step, or nothing."""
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
        """Or a brief, whose writer has read the system prompt."""
        if branch.awaited or branch.of(Brief):
            return True
        claims = (revision.claim for update in branch.of(Update) for revision in update.revisions)
        refs = {source.ref for claim in claims for source in claim.sources}
        shares_sources = branch.tip and self.frame.has_sources_of(branch.tip)
        return _SYSTEM in refs or not (shares_sources or refs.isdisjoint(branch.passages))

    def _is_opening(self, branch: Branch) -> bool:
        return identity.count_replies(self.request.messages[: len(branch.arrivals)]) < _OPENING_REPLIES

    def _without_doubtful(self, aside: Aside, after: Step | None) -> Aside:
        """The model's claims are made again from its calls, against this request's own system prompt."""
        kept = (Spend, Passage) if after and self.frame.has_sources_of(after) else (Spend,)
        return Aside(tuple(each for each in aside.events if isinstance(each, kept)), aside.call, aside.reply)

    def _usage(self, branch: Branch, waiting: list[Aside], is_sure: bool) -> list[Aside]:
        """The usage that was reported for the reply which this request holds. Without it, our estimate counts."""
        reports = [aside for aside in waiting if not aside.call and aside.events]
        if not (reports and branch.tip):
            return []
        later = self.request.messages[branch.tip.length :]
        reply = identity.print_of(list(itertools.takewhile(lambda message: message.role == "assistant", later)))
        own = [aside for aside in reports if aside.reply in (reply, "")]
        if not self._is_opening(branch):
            return (own or reports)[-1:]
        return own[-1:] if is_sure or self.frame.has_prompt_of(branch.tip) else []

    def _stripped(self, left: Branch) -> Branch:
        """A branch that may be another's, with only the decisions that were made from messages in this request."""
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
        if messages[place].role == "assistant" and (ids := identity.ids_in([messages[place]])):
            yield place, ids


def _anchor(id: str) -> str:
    return f"id:{id}"
