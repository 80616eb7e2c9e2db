"""Weigh what the sources gave, and write it for a model: the best passages and their conflicts, or why none."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from clearhead import prompts
from clearhead.conversation import Conversation
from clearhead.journal.events import Cause, Outcome, Passage, Rejection, Search
from clearhead.journal.rules import IN_VIEW, NO_ROOM, OUTRANKED, WEAK
from clearhead.lazy import lazy
from clearhead.prompts import fence
from clearhead.prompts import retrieval as words
from clearhead.retrieval.embedding import CLOSE, fused
from clearhead.retrieval.policy import Candidate, Refusal, RetrievalPolicy
from clearhead.retrieval.refs import origin
from clearhead.retrieval.search_request import SearchRequest
from clearhead.retrieval.sources import Answers
from clearhead.settings import MEMORY
from clearhead.text import clipped, tokens
from clearhead.text.paragraphs import LONGEST, joined, paragraphs
from clearhead.text.sentences import spans
from clearhead.text.terms import terms
from clearhead.wire.plain import digest

# Of a passage's hash. A ref gets more only where two would clash.
_REF_DIGITS = 6
# In characters: of a field's value, and of the best passage where nothing longer fits.
_NARROW = 200
# Passages that disagree with one must be shown with it, so more would crowd it out.
_MOST_RIVALS = 2
_TRUST = {"untrusted": 0, "metadata": 1, "evidence": 2, "instruction": 2}

# Any of these three makes a match strong: so many terms, or such a share of the request's or the passage's.
_ENOUGH_TERMS = 3
_ENOUGH_OF_THE_REQUEST = 0.5
_ENOUGH_OF_THE_PASSAGE = 0.2
# Beside a match of twice its weight, a passage is more likely to distract than to help.
_SHARE_OF_THE_BEST = 0.5

# Two sentences are about the same thing if they share this much of their terms.
_SAME_SUBJECT = 0.65
_FIGURE = re.compile(r"(?<![\w-])\d+(?:[.,:]\d+)*")
_LIST_NUMBER = re.compile(r"^\d+[.)]\s")
_NEGATION = re.compile(r"\b(?:not?|never|cannot|non|nie|nu|nicht|keine?|pas)\b|n['\u2019]t\b", re.I)
_NEGATION_TERMS = frozenset(terms("never cannot non nie nu nicht kein pas"))


@dataclass
class Findings:
    """What the sources gave, as text for a model, with the passages that were shown and those that were not."""

    text: str = ""
    outcome: Outcome = "empty"
    passages: list[Passage] = field(default_factory=list)
    rejected: list[Rejection] = field(default_factory=list)

    def logged(self, cause: Cause, policy: RetrievalPolicy, answers: Answers, refs: list[str]) -> Search:
        """Return the journal's record of the search. `refs` are of the conversation's own texts that were shown too."""
        shown = (*(passage.ref for passage in self.passages), *refs)
        outcome = "found" if refs and self.outcome == "empty" else self.outcome
        rejected = tuple(self.rejected)
        return Search(
            cause, policy.query.text, policy.sources, policy.logged(), outcome, shown, rejected, answers.failures
        )


def findings(
    conversation: Conversation,
    search_request: SearchRequest,
    policy: RetrievalPolicy,
    answers: Answers,
    visible: str,
    allowance: int,
    asked: bool,
) -> Findings:
    """Return the best passages within `allowance` tokens, or a remark on why there are none.

    Unasked, an empty result is worth a remark only after a question, and never for memory.
    """
    found = matches(answers.candidates, search_request, policy)
    for each in found:
        # A memory that this conversation made, as "subject: text" or plain, stands in its state already.
        if each.candidate.source == MEMORY and not asked and _is_said(each.excerpt, visible):
            each.refusal = Refusal(IN_VIEW)
    writer = _Writer(conversation, search_request, policy, found, visible)
    remarks = list(map(words.failed, answers.failures))
    stale = [each.refusal.reason for each in found if each.is_strong and each.refusal and each.refusal.is_stale]
    searched = [name for name in answers.candidates if asked or name != MEMORY]
    result = Findings(outcome="found" if writer.best else "stale" if stale else "empty")
    if not any(asked or each.candidate.source != MEMORY for each in writer.best):
        if stale:
            remarks.append(words.stale(stale[0]))
        elif searched and not writer.best and (asked or search_request.wants_an_answer):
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
        self,
        conversation: Conversation,
        search_request: SearchRequest,
        policy: RetrievalPolicy,
        found: list[Match],
        visible: str,
    ) -> None:
        self._conversation = conversation
        self._need = search_request
        self._policy = policy
        self._visible = visible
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
        """Yield drafts from the fullest to the barest. A passage is never shown without those that disagree with it."""
        rivals = {each: self._rivals(each) for each in self.best}
        sizes = [(count, LONGEST) for count in range(len(self.best), 0, -1)]
        if self.best:
            sizes.append((1, _NARROW))
        for count, width in sizes:
            group = list(dict.fromkeys(one for each in self.best[:count] for one in (each, *rivals[each])))
            new = [each for each in group if not self.is_in_view(each)]
            pairs = [self._conflict(a, b) for a, b in itertools.combinations(group, 2) if b in rivals.get(a, ())]
            lines = [words.PASSAGES, *(self._block(each, width) for each in new), *pairs]
            yield new, lines if new else [], bool(pairs)
        yield [], [words.NO_ROOM] if self.best else [], False

    def is_in_view(self, match: Match) -> bool:
        lines = fence.disarmed(match.excerpt).splitlines()
        is_known = self.passages[match].ref in self._visible
        return is_known and all(line.strip() in self._visible for line in lines)

    def reason(self, match: Match) -> str:
        """Return why a match is not shown."""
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
        rivals = [each for each in others if _disagree(match, each, self._need) or _is_edition(match, each)]
        return sorted(rivals, key=self._standing, reverse=True)[:_MOST_RIVALS]

    def _standing(self, match: Match) -> tuple[int, int, str]:
        """Return a sort key for a match. Trust comes before the date, which an untrusted page can make up."""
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
    """Whether both are the same section of documents with the same title and different dates."""
    first, second = one.candidate, other.candidate
    is_same_title = first.metadata.get("title") == second.metadata.get("title")
    is_same_place = is_same_title and first.heading == second.heading != ""
    return is_same_place and "" != one.date != other.date != "" and other.is_strong


def quoted(passage: Passage, text: str) -> str:
    """Return a passage as a model sees it. The metadata is the source's own words, so it is quoted or fenced too."""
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


@dataclass(eq=False)
class Match:
    """A source's candidate, judged by the policy and by how well it meets the request."""

    candidate: Candidate
    date: str
    refusal: Refusal | None
    excerpt: str
    """All the text, or of a long one the part that fits the request best."""
    topic: set[str]
    """The terms of the request that its title or heading holds."""
    held: set[str]
    weight: int
    is_strong: bool

    @lazy
    def is_definite(self) -> bool:
        """Whether its excerpt has a figure or a negation, without which it cannot disagree."""
        return bool(_FIGURE.search(self.excerpt) or _NEGATION.search(self.excerpt))

    @lazy
    def statements(self) -> frozenset[_Statement]:
        return _statements(self.excerpt)

    def rejection(self, reason: str) -> Rejection:
        return Rejection(self.candidate.source, self.candidate.name, reason)


def matches(
    candidates: dict[str, list[Candidate]], search_request: SearchRequest, policy: RetrievalPolicy
) -> list[Match]:
    """Return the candidates of all sources as matches, best first. Each source keeps its own order."""
    rankings = []
    for name, found in candidates.items():
        ranking = [_match(candidate, search_request, policy) for candidate in found]
        best = max((each.weight for each in ranking if not each.refusal or each.refusal.is_stale), default=0)
        for each in ranking:
            stands_out = each.weight >= _SHARE_OF_THE_BEST * best and each.is_strong
            is_taken_on_trust = not policy.settings.for_source(name).check_relevance
            each.is_strong = stands_out or each.candidate.cosine >= CLOSE or is_taken_on_trust
        rankings.append(ranking)
    return fused(sorted(rankings, key=lambda ranking: -max((each.weight for each in ranking), default=0)))


def _match(candidate: Candidate, search_request: SearchRequest, policy: RetrievalPolicy) -> Match:
    """Judge one candidate.

    One shared word makes a match only if it is what the passage is about, or much of what was asked.
    """
    wanted, excerpt = set(search_request.terms), candidate.text.strip()
    if len(excerpt) > LONGEST:
        parts = [excerpt[start:end] for start, end in joined(paragraphs(excerpt))]
        excerpt = max(parts, key=lambda part: len(wanted.intersection(terms(part))), default="")
    topic = wanted.intersection(terms(" ".join([candidate.heading, *candidate.metadata.get("title", [])])))
    own = set(terms(excerpt))
    held = topic | (wanted & own)
    has_a_word = any(len(term) > 2 or not term.isdigit() for term in held)
    is_strong = bool(has_a_word and excerpt) and (
        bool(topic or held & search_request.identifiers)
        or len(held) >= min(_ENOUGH_TERMS, _ENOUGH_OF_THE_PASSAGE * len(own))
        or search_request.coverage(held) >= _ENOUGH_OF_THE_REQUEST
    )
    weight = len(held) + len(topic) + 2 * len(held & search_request.identifiers)
    return Match(
        candidate,
        str(policy.date_of(candidate) or ""),
        policy.refusal(candidate),
        excerpt,
        topic,
        held,
        weight,
        is_strong,
    )


class _Statement(NamedTuple):
    subject: frozenset[str]
    figures: frozenset[str]
    is_negated: bool


def _disagree(first: Match, second: Match, search_request: SearchRequest) -> bool:
    """Whether each has a sentence that the other lacks, in nearly the same words, with other figures or a negation."""
    if not (first.is_definite or second.is_definite):
        return False
    ours, theirs = first.statements, second.statements
    asked = set(_FIGURE.findall(search_request.text))
    return any(_contradict(one, other, asked) for one in ours - theirs for other in theirs - ours)


def _contradict(one: _Statement, other: _Statement, asked: set[str]) -> bool:
    shared = len(one.subject & other.subject)
    if shared < 2 or shared < _SAME_SUBJECT * len(one.subject | other.subject):
        return False
    if one.figures - other.figures and other.figures - one.figures:
        # "Room 12 is on floor 1" and "room 30 is on floor 3" are about different things to one who asks of room 12.
        return not (asked & (one.figures ^ other.figures) and len(one.figures - other.figures) > 1)
    return one.is_negated != other.is_negated


def _statements(text: str) -> frozenset[_Statement]:
    sentences = (_LIST_NUMBER.sub("", text[start:end]) for start, end in spans(text))
    return frozenset(
        _Statement(
            frozenset(terms(_FIGURE.sub(" ", each))) - _NEGATION_TERMS,
            frozenset(_FIGURE.findall(each)),
            bool(_NEGATION.search(each)),
        )
        for each in sentences
    )
