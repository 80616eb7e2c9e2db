"""Give a chat's room to a question about its past, and quote the turns that best answer it."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator
from typing import NamedTuple

from clearhead import budget as budgets
from clearhead.conversation import Conversation
from clearhead.policies import traits
from clearhead.prompts import checkpoint as prompts
from clearhead.prompts import retrieval as words
from clearhead.retrieval import history
from clearhead.retrieval.dialogue import Dialogue, RankedParagraph, Turn
from clearhead.retrieval.history import Quotes, block, is_from_harness, speaker
from clearhead.retrieval.search_request import SearchRequest, requested
from clearhead.settings import CONVERSATION, Settings
from clearhead.text import boundary, tokens
from clearhead.text.masking import masked
from clearhead.text.paragraphs import Paragraph
from clearhead.text.sentences import spans
from clearhead.text.terms import terms
from clearhead.text.tokens import line_cost
from clearhead.text.turns import closing_question, label_of
from clearhead.toolcalls.outdated import outdated_in

# In a larger room, what a checkpoint leaves free is enough for any question.
_SMALL_ROOM = 12_000
# The turns that must be in view: a share of the room, up to about sixty turns of talk. Later ones seldom answer.
_FOR_THE_BEST, _MOST_FOR_THE_BEST = 0.55, 3_000
# This holds fifty rules. Where more sentences of a chat sound like rules, few of the further ones are.
_MOST_FOR_RULES = 1_200
# Chat resembles itself all the time. So if a question does not say that it looks back, one place must hold this much of
# it, the last reply less than that, and it claims only this part of the usual room.
_LEAST_COVERAGE, _IN_DOUBT = 0.4, 0.5

# In characters. A bare turn means little without the one before, and a short one without a question there.
_BARE, _SHORT = 30, 200
# In characters. The end of the turn before only has to make the reply understood.
_LONGEST_LEAD = 200
# Estimates of the tokens that a turn's ref, and its speaker's name, add to its text.
_REF_TOKENS, _FRAMING = 4, 6
# After this many paragraphs that did not fit, the room is taken to be full.
_MOST_MISFITS = 20
# Under this is little but turns that share a common word with a better one. They only fill room that is free anyway.
_SHARE_OF_THE_BEST = 0.15


class Question(NamedTuple):
    """A question about a chat's past, with the room that its answer may take."""

    dialogue: Dialogue
    for_the_best: int
    """The tokens that its best matches may claim, even at the price of a compaction."""
    takes_the_room: bool = False
    """Whether a checkpoint leaves it all the free room."""
    for_rules: int | None = None
    """The tokens that it leaves to the user's rules, which keep their share in any case. None for no limit."""


def question_in(conversation: Conversation, cut: int, settings: Settings) -> Question | None:
    """Return the user's request, if it is a question in a chat, and what stands before `cut` may well answer it.

    Its answer may cost a compaction, and so the provider's cache. A history that is seen for the first time has no
    cache to lose, and there any match will do.
    """
    if not traits(settings).tracks_the_work or not settings.retrieval.allows(CONVERSATION) or not cut:
        return None
    search_request, is_first_seen = SearchRequest(requested(conversation)), not conversation.branch.steps
    may_look_back = search_request.wants_an_answer and (
        search_request.looks_back or search_request.is_bare or is_first_seen
    )
    if not may_look_back or not history.is_mostly_talk(conversation):
        return None
    place, meter = conversation.request_before(len(conversation.messages))[0].place, conversation.meter
    dialogue = Dialogue(conversation, search_request, min(cut, place))
    room = budgets.plan(conversation, settings).room.tokens
    best = min(int(room * _FOR_THE_BEST), _MOST_FOR_THE_BEST)
    is_about_a_speaker = search_request.is_bare and bool(dialogue.named)
    if not (is_about_a_speaker or search_request.looks_back or (is_first_seen and dialogue.coverage)):
        reply = {term for piece in conversation.pieces(max(place - 1, 0), place) for term in terms(piece.part.text)}
        is_likely = search_request.coverage(reply) < _LEAST_COVERAGE <= dialogue.coverage
        return Question(dialogue, meter.unscale(best * _IN_DOUBT)) if is_likely else None
    left = meter.unscale(max(room - best - conversation.size_from(cut).tokens, 0))
    # Among people who go by their names, few sentences that sound like rules are meant for a model.
    for_rules = 0 if is_about_a_speaker else min(left, _MOST_FOR_RULES) if search_request.looks_back else None
    is_new = place >= max(len(conversation.messages) - 1, cut)
    return Question(dialogue, meter.unscale(best), is_new and room <= _SMALL_ROOM, for_rules)


def open_question(conversation: Conversation, cut: int, settings: Settings) -> Question | None:
    """Return the question to which a checkpoint leaves its free room, if there is one."""
    if not any(map(conversation.is_users, conversation.pieces(len(conversation.messages) - 1))):
        return None
    question = question_in(conversation, cut, settings)
    return question if question and question.takes_the_room else None


def transcript(conversation: Conversation, ranking: list[RankedParagraph], allowance: int, visible: str) -> Quotes:
    """Return the best paragraphs that are not in `visible`, within `allowance` tokens.

    A reply comes with what it answers.
    """
    draft = _Draft(conversation, visible)
    steps = []
    misfits = 0
    for turn, paragraph, _ in ranking:
        if draft.has(turn, paragraph):
            continue
        steps.append(draft.add(turn, paragraph))
        if draft.tokens > allowance:
            draft.undo(steps.pop())
            if (misfits := misfits + 1) >= _MOST_MISFITS:
                break
    while steps and not tokens.fits(draft.text(), allowance):  # lines were counted one by one
        draft.undo(steps.pop())
    pieces = [turn.piece for turn in draft.turns()]
    return Quotes(draft.text(), {each.place for each in pieces}, list(map(conversation.label, pieces)))


def best_of(ranking: list[RankedParagraph], most: int) -> list[RankedParagraph]:
    """Return the first `most` tokens of a ranking, as far as they match at all well."""
    good = itertools.takewhile(lambda each: each.score >= _SHARE_OF_THE_BEST * ranking[0].score, ranking)
    sizes = itertools.accumulate(tokens.count(each.paragraph.text) + _FRAMING for each in good)
    return ranking[: sum(1 for _ in itertools.takewhile(lambda size: size <= most, sizes))]


class _Quote(NamedTuple):
    parts: dict[Paragraph, str]
    """Of each paragraph all, or the end that the next turn answers."""
    text: str
    tokens: int


_Step = dict[Turn, _Quote | None]


class _Draft:
    """The quoted turns so far. Each addition can be undone if it does not fit."""

    def __init__(self, conversation: Conversation, visible: str) -> None:
        self._conversation, self._visible = conversation, visible
        self._quotes: dict[Turn, _Quote] = {}
        self._outdated = outdated_in(conversation)
        self._date_cost = functools.cache(lambda date: line_cost(words.dated(date)))

    @property
    def tokens(self) -> int:
        quoted = self._quotes
        dates = {turn.date for turn in quoted} - {turn.date for turn in quoted if turn.date in quoted[turn].text}
        refs = _REF_TOKENS * sum(turn.before not in quoted for turn in quoted)
        return sum(each.tokens for each in quoted.values()) + refs + sum(map(self._date_cost, filter(None, dates)))

    def has(self, turn: Turn, paragraph: Paragraph) -> bool:
        """Whether a paragraph is quoted or in view already.

        A reply is in view only if what it answers is too. A bare one such as "yes" may be said many times.
        """
        is_quoted = any(paragraph.text in each.parts.values() for each in self._quotes.values())
        if is_quoted and len(paragraph.text) > _BARE:
            return True
        return self._shows(paragraph.text) and self._shows(_lead(turn, paragraph))

    def add(self, turn: Turn, paragraph: Paragraph) -> _Step:
        """Quote a paragraph with what it answers, and return what `undo` needs."""
        step = {turn: self._quotes.get(turn)}
        self._quote(turn, paragraph, paragraph.text)
        if (before := turn.before) and (lead := _lead(turn, paragraph)):
            step[before] = quote = self._quotes.get(before)
            if not quote or before.paragraphs[-1] not in quote.parts:
                self._quote(before, before.paragraphs[-1], lead)
        return step

    def undo(self, step: _Step) -> None:
        for turn, quote in step.items():
            if quote:
                self._quotes[turn] = quote
            else:
                del self._quotes[turn]

    def turns(self) -> list[Turn]:
        return sorted(self._quotes, key=lambda turn: turn.piece[:2])

    def text(self) -> str:
        """Return the quoted turns in order. One that follows straight on the one above it needs no ref."""
        lines, turns = [], self.turns()
        for last, turn in zip([None, *turns], turns, strict=False):
            text = self._quotes[turn].text
            if turn.date and turn.date not in text and not (last and last.date == turn.date):
                lines.append(words.dated(masked(turn.date)))
            follows = last and last.speaker and last.piece.place + 1 == turn.piece.place
            lines.append(
                text if follows or not turn.speaker else words.turn(self._conversation.label(turn.piece), text)
            )
        return "\n".join(lines)

    def _shows(self, text: str) -> bool:
        return all(line.strip() in self._visible for line in text.split("\n"))

    def _quote(self, turn: Turn, paragraph: Paragraph, text: str) -> None:
        conversation, piece = self._conversation, turn.piece
        parts = (self._quotes[turn].parts if turn in self._quotes else {}) | {paragraph: text}
        if turn.speaker:
            message = conversation.messages[piece.place]
            who = speaker(message, prompts.YOU if message.role == "assistant" else prompts.USER)
            who = prompts.PROGRAM if any(is_from_harness(conversation, piece, each) for each in parts) else who
            text = words.spoken(who, prompts.indented(masked("\n".join(_with_gaps(turn, parts)))))
        else:
            chosen = (each for each in turn.paragraphs if each in parts)
            text = "\n".join(block(conversation, piece, each, "", self._outdated) for each in chosen)
        self._quotes[turn] = _Quote(parts, text, tokens.count(f"{text}\n"))


def _lead(turn: Turn, paragraph: Paragraph) -> str:
    """Return the end of the turn before, where this one cannot be understood without it."""
    if not (before := turn.before) or paragraph is not turn.paragraphs[0]:
        return ""
    text, said = turn.piece.part.text, masked(before.paragraphs[-1].text)
    label = label_of(text)
    if (length := len(text) - label.end) > _SHORT or before.speaker == turn.speaker or before.day != turn.day:
        return ""
    lead = closing_question(said) or (said[spans(said)[-1][0] :] if length <= _BARE and said.strip() else "")
    if len(lead) > _LONGEST_LEAD:
        lead = lead[boundary(lead, len(lead) - _LONGEST_LEAD) :].split(" ", 1)[-1]
    return lead


def _with_gaps(turn: Turn, parts: dict[Paragraph, str]) -> Iterator[str]:
    gap = ""
    for each in turn.paragraphs:
        if parts.get(each) != each.text:
            gap = f"{prompts.GAP} "
        if each in parts:
            yield gap + parts[each]
            gap = ""
    if gap:
        yield prompts.GAP
