"""Write what the sources gave for a model: the best passages, or why there are none."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field

from clearhead import prompts
from clearhead.conversation import Conversation
from clearhead.journal.events import Cause, Outcome, Passage, Rejection, Search
from clearhead.journal.rules import IN_VIEW, NO_ROOM, OUTRANKED, WEAK
from clearhead.prompts import fence
from clearhead.prompts import retrieval as words
from clearhead.retrieval.disagreement import disagree
from clearhead.retrieval.library import Answers
from clearhead.retrieval.matches import Match, matches
from clearhead.retrieval.need import Need
from clearhead.retrieval.paragraphs import LONGEST
from clearhead.retrieval.policy import Refusal, RetrievalPolicy
from clearhead.retrieval.refs import origin
from clearhead.settings import MEMORY
from clearhead.text import clipped, tokens
from clearhead.wire.plain import digest

_REF_DIGITS = 6
_NARROW = 200
_MOST_RIVALS = 2
_TRUST = {"untrusted": 0, "metadata": 1, "evidence": 2, "instruction": 2}


@dataclass
class Findings:
    text: str = ""
    outcome: Outcome = "empty"
    passages: list[Passage] = field(default_factory=list)
    rejected: list[Rejection] = field(default_factory=list)

    def logged(self, cause: Cause, policy: RetrievalPolicy, answers: Answers, refs: list[str]) -> Search:
        """`refs` are of the conversation's own texts that were shown too."""
        shown = (*(passage.ref for passage in self.passages), *refs)
        outcome = "found" if refs and self.outcome == "empty" else self.outcome
        rejected = tuple(self.rejected)
        return Search(
            cause, policy.query.text, policy.sources, policy.logged(), outcome, shown, rejected, answers.failures
        )


def findings(
    conversation: Conversation,
    need: Need,
    policy: RetrievalPolicy,
    answers: Answers,
    visible: str,
    allowance: int,
    asked: bool,
) -> Findings:
    """Unasked, an empty result is worth a remark only after a question, and never for memory."""
    found = matches(answers.candidates, need, policy)
    for each in found:
        # A memory that this conversation made, as "subject: text" or plain, stands in its state already.
        if each.candidate.source == MEMORY and not asked and _is_said(each.excerpt, visible):
            each.refusal = Refusal(IN_VIEW)
    writer = _Writer(conversation, need, policy, found, visible)
    remarks = list(map(words.failed, answers.failures))
    stale = [each.refusal.reason for each in found if each.is_strong and each.refusal and each.refusal.is_stale]
    searched = [name for name in answers.candidates if asked or name != MEMORY]
    result = Findings(outcome="found" if writer.best else "stale" if stale else "empty")
    if not any(asked or each.candidate.source != MEMORY for each in writer.best):
        if stale:
            remarks.append(words.stale(stale[0]))
        elif searched and not writer.best and (asked or need.wants_an_answer):
            remarks.append(words.empty(searched))
    if asked and (seen := [writer.passages[each].ref for each in writer.best if writer.is_in_view(each)]):
        remarks.append(words.in_view(seen))

    shown: list[Match] = []
    for chosen, lines, is_conflict in writer.drafts():
        if tokens.fits(text := "\n".join(lines + remarks), allowance):
            shown, result.text = chosen, text
            result.outcome = "conflict" if is_conflict else result.outcome
            break
    result.passages = [writer.passages[each] for each in shown]
    result.rejected = [each.rejection(writer.reason(each)) for each in found if each not in shown]
    return result


class _Writer:
    def __init__(
        self, conversation: Conversation, need: Need, policy: RetrievalPolicy, found: list[Match], visible: str
    ) -> None:
        self._conversation, self._need, self._policy, self._visible = conversation, need, policy, visible
        admitted = [each for each in found if not each.refusal]
        # Of the same words in several documents, the most authoritative or newest copy stands for all.
        copies: dict[str, Match] = {}
        for each in sorted(admitted, key=self._standing, reverse=True):
            copies.setdefault(each.candidate.text, each)
        self._distinct = list(dict.fromkeys(copies[each.candidate.text] for each in admitted))
        self._copies = set(admitted) - set(self._distinct)
        self.best = [each for each in self._distinct if each.is_strong][: policy.query.limit]
        self.passages: dict[Match, Passage] = {}
        for each in self._distinct:
            self.passages[each] = self._passage(each)

    def drafts(self) -> Iterator[tuple[list[Match], list[str], bool]]:
        """From the fullest to the barest. A passage is never shown without those that disagree with it."""
        rivals = {each: self._rivals(each) for each in self.best}
        sizes = [(count, LONGEST) for count in range(len(self.best), 0, -1)] + [(1, _NARROW)] * bool(self.best)
        for count, width in sizes:
            group = list(dict.fromkeys(one for each in self.best[:count] for one in (each, *rivals[each])))
            new = [each for each in group if not self.is_in_view(each)]
            pairs = [self._conflict(a, b) for a, b in itertools.combinations(group, 2) if b in rivals.get(a, ())]
            lines = [words.PASSAGES, *(self._block(each, width) for each in new), *pairs]
            yield new, lines if new else [], bool(pairs)
        yield [], [words.NO_ROOM] * bool(self.best), False

    def is_in_view(self, match: Match) -> bool:
        lines = fence.disarmed(match.excerpt).splitlines()
        is_known = self.passages[match].ref in self._visible
        return is_known and all(line.strip() in self._visible for line in lines)

    def reason(self, match: Match) -> str:
        """Why it is not shown."""
        if match.refusal:
            return match.refusal.reason
        if match in self._copies:
            return "a copy of another"
        if self.is_in_view(match):
            return IN_VIEW
        return NO_ROOM if match in self.best else OUTRANKED if match.is_strong else WEAK

    def _rivals(self, match: Match) -> list[Match]:
        others = (
            each
            for each in self._distinct
            if 2 * each.weight >= match.weight and each.candidate[:2] != match.candidate[:2]
        )
        # The Pro plan is no rival to the Basic plan, for one who asked about that.
        others = (each for each in others if match.topic <= each.held and each.topic <= match.held)
        rivals = [
            each for each in others if disagree(match.excerpt, each.excerpt, self._need) or _is_edition(match, each)
        ]
        return sorted(rivals, key=self._standing, reverse=True)[:_MOST_RIVALS]

    def _standing(self, match: Match) -> tuple[int, int, str]:
        """Trust comes before the date, which an untrusted page can simply make up."""
        source = match.candidate.source
        return _TRUST[match.candidate.authority], self._policy.settings.for_source(source).rank, match.date

    def _conflict(self, *pair: Match) -> str:
        first, second = sorted(pair, key=self._standing, reverse=True)
        lead = words.NEWER if first.date > second.date > "" else ""
        if self._standing(first)[:2] > self._standing(second)[:2]:
            lead = words.MORE_AUTHORITATIVE
        return words.disagreement(
            (self.passages[first].ref, first.date), (self.passages[second].ref, second.date), lead
        )

    def _passage(self, match: Match) -> Passage:
        source, document, heading, text, metadata, authority, _ = match.candidate
        keys = ("kind", "status") if source == MEMORY else map(str.lower, self._policy.settings.show)
        shown = {"document": document} if match.candidate.heading or "url" not in metadata else {}
        shown |= {"section": heading} if heading else {}
        shown |= {key: clipped(", ".join(metadata[key]), _NARROW) for key in keys if key in metadata}
        key = digest([source, authority, text, match.date, shown])
        taken = self._conversation.branch.passages | {each.ref: each for each in self.passages.values()}
        options = (
            Passage(f"p{key[:digits]}", source, authority, text, match.date, shown)
            for digits in range(_REF_DIGITS, len(key) + 1)
        )
        return next(each for each in options if taken.get(each.ref, each) == each)

    def _block(self, match: Match, width: int) -> str:
        passage, excerpt = self.passages[match], clipped(match.excerpt, width)
        block = quoted(passage, excerpt)
        if (left := len(passage.text.strip()) - len(excerpt)) > 0:
            block += "\n" + prompts.RecallAddress(passage.ref, self._conversation.can_recall).characters(left)
        return block


def _is_said(memory: str, visible: str) -> bool:
    subject, _, text = memory.partition(": ")
    return memory in visible or (bool(text) and subject in visible and text in visible)


def _is_edition(one: Match, other: Match) -> bool:
    """The same section of documents with the same title and different dates, in other words."""
    first, second = one.candidate, other.candidate
    is_same_title = first.metadata.get("title") == second.metadata.get("title")
    is_same_place = is_same_title and first.heading == second.heading != ""
    return is_same_place and "" != one.date != other.date != "" and other.is_strong


def quoted(passage: Passage, text: str) -> str:
    """The metadata is the source's own words, so it stands behind the bar too."""
    hidden = ("document", "status") if passage.source == MEMORY else ()
    section = passage.metadata.get("section", "")
    fields = [
        f"{key}: {' '.join(value.split())}"
        for key, value in passage.metadata.items()
        if key not in hidden and not (key == "title" and section.startswith(value))
    ]
    body = "\n".join(filter(None, [f"({'; '.join(fields)})" if fields else "", text]))
    if passage.authority == "untrusted":
        return fence.fenced(body, passage.ref, origin(passage))
    lines = map(prompts.quote, fence.disarmed(body).splitlines())
    return "\n".join([prompts.quoted_from(passage.ref, origin(passage)), *lines])
