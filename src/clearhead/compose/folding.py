"""Run the policy for a checkpoint. Whatever goes wrong in it, the messages can still be quoted."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from clearhead import prompts
from clearhead.admit.results import Shaping
from clearhead.beliefs import writing
from clearhead.beliefs.gate import Refused
from clearhead.conversation import Conversation, Piece
from clearhead.errors import BudgetError
from clearhead.journal.events import Spend
from clearhead.policies.fold import Fold, Folded, Policy, fell_back
from clearhead.policies.summariser import Summariser
from clearhead.prompts import beliefs, summaries
from clearhead.retrieval.refs import text_of
from clearhead.text import tokens

# The bars and the heading need some of the room, and so may a second try at fitting the packet.
_OFFERED = 0.75
_LEAST_ALLOWANCE = 50


class Written(NamedTuple):
    """What the policy has made of the messages up to the one with the ref `read_to`."""

    text: str = ""
    read_to: int = 0
    section: str = ""
    """The text as it is sent; empty where the messages are to be quoted instead."""


@dataclass
class Folding:
    """For one step. The policy runs once for a cut, however many drafts are tried, and its cost is always logged."""

    conversation: Conversation
    policy: Policy
    summariser: Summariser
    shaping: Shaping
    await_brief: Callable[[], None]
    """Call it before messages are folded. With a separate summariser, it puts that one's brief on the branch."""
    _written: dict[int, Written] = field(default_factory=dict)

    def write(self, draft: Conversation, cut: int, room: int, allowance: int) -> Written:
        if cut not in self._written:
            self._written[cut] = self._run(cut, room, int(allowance * _OFFERED))
        draft.branch.claims = self.conversation.branch.claims.copy()
        written = self._written[cut]
        if not tokens.fits(written.section, max(allowance, 0)):
            draft.warnings.append(self._fallback(f"its text is above the {allowance:,} tokens that are free"))
            return written._replace(section="")
        return written

    def _run(self, cut: int, room: int, allowance: int) -> Written:
        conversation, last = self.conversation, self.conversation.branch.checkpoint
        before = Written(last.carried, last.read_to) if last else Written()
        start = conversation.places().get(before.read_to, -1) + 1
        fold = Fold(
            before.text,
            max(allowance, _LEAST_ALLOWANCE),
            self.summariser.window,
            self._ask,
            lambda claim: self._believe(claim, cut),
            lambda: readable(conversation, self.shaping, room, start, cut),
        )
        try:
            text = self.policy.fold(fold)
            if not (text is None or (isinstance(text, str) and text.strip())):
                raise ValueError(f"it returned {text!r:.40} in place of a text")
        except BudgetError:
            raise
        except Exception as error:  # a fault in a summariser must not stop the user's agent
            conversation.warnings.append(self._fallback(str(error) or type(error).__name__))
            return before
        if text is None:
            return Written("", conversation.ref(cut - 1))
        is_tainted = any(conversation.authority(piece) == "untrusted" for piece in conversation.pieces(0, cut))
        return Written(text, conversation.ref(cut - 1), summaries.section(text, is_tainted))

    def _fallback(self, cause: str) -> str:
        return fell_back(self.policy.name) + cause[:200]

    def _ask(self, instructions: str, text: str, most: int) -> str:
        started = time.monotonic()
        reply = self.summariser.ask(instructions, text, most)
        conversation, seconds = self.conversation, round(time.monotonic() - started, 3)
        model, step = self.summariser.settings.model or conversation.request.model, len(conversation.branch.steps) + 1
        conversation.record(Spend("summariser", step, model, *reply.usage, seconds))
        if reply.fault:
            raise ValueError(f"the summariser's reply was not used: {reply.fault}")
        return reply.text

    def _believe(self, claim: Mapping[str, object], cut: int) -> str:
        try:
            revision = writing.write(self.conversation, writing.proposal_of(claim), "summariser", cut)[0]
        except Refused as refusal:
            return beliefs.not_recorded(str(refusal))
        return beliefs.told(revision.claim, revision.reason)


def readable(conversation: Conversation, shaping: Shaping, room: int, start: int, stop: int) -> list[Folded]:
    """The messages between two places for a summariser to read, with large results as they were shaped."""

    def folded(piece: Piece) -> Folded:
        text, cap = piece.part.text, shaping.cap(room)
        is_large = piece.part.kind == "result" and shaping.may_shorten(conversation, piece)
        if is_large and not tokens.fits(text, conversation.meter.unscale(cap)):
            was_shaped = piece.number in conversation.edits(piece.place)
            text = conversation.shown_text(piece) if was_shaped else shaping.shorten(conversation, piece, cap).text
        author = text_of(conversation, piece).author
        return Folded(conversation.label(piece), author, conversation.authority(piece), text)

    return [folded(each) for each in conversation.pieces(start, stop) if _is_readable(each)]


def _is_readable(piece: Piece) -> bool:
    return piece.part.kind not in ("media", "thinking") and bool(piece.part.text) and piece.part.name != prompts.UPDATE
