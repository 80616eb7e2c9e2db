"""Decide whether the user's request is a question to which a chat's room should go."""

from __future__ import annotations

from typing import NamedTuple

from clearhead.compose import budget, squeeze
from clearhead.conversation import Conversation
from clearhead.retrieval import history
from clearhead.retrieval.dialogue import Dialogue
from clearhead.retrieval.need import Need, requested
from clearhead.settings import Settings
from clearhead.settings.retrieval import CONVERSATION
from clearhead.text.terms import terms

# In a larger room, what a checkpoint leaves free is enough for any question.
_SMALL_ROOM = 12_000
# The turns that must be in view: a share of the room, up to about sixty turns of talk. Later ones seldom answer.
_FOR_THE_BEST, _MOST_FOR_THE_BEST = 0.55, 3_000
# This holds fifty rules. Where more sentences of a chat sound like rules, few of the further ones are.
_MOST_FOR_RULES = 1_200
# Chat resembles itself all the time. So if a question does not say that it looks back, one place must hold this much of
# it, the last reply less than that, and it claims only this part of the usual room.
_LEAST_COVERAGE, _IN_DOUBT = 0.4, 0.5


class Question(NamedTuple):
    dialogue: Dialogue
    for_the_best: int
    """The tokens that its best matches may claim, even at the price of a compaction."""
    takes_the_room: bool = False
    """Whether a checkpoint leaves it all the free room."""
    for_rules: int | None = None
    """The tokens that it leaves to the user's rules, which keep their share in any case. None for no limit."""


def question_in(conversation: Conversation, cut: int, settings: Settings) -> Question | None:
    """The user's request, if it is a question in a chat, and what stands before `cut` may well answer it.

    Its answer may cost a compaction, and so the provider's cache. A history that is seen for the first time has no
    cache to lose, and there any match will do.
    """
    if settings.policy != "belief" or not settings.retrieval.allows(CONVERSATION) or not cut:
        return None
    need, is_first_seen = Need(requested(conversation)), not conversation.branch.steps
    may_look_back = need.wants_an_answer and (need.looks_back or need.is_bare or is_first_seen)
    if not may_look_back or not history.is_mostly_talk(conversation):
        return None
    place, meter = conversation.request_before(len(conversation.messages))[0].place, conversation.meter
    dialogue, room = Dialogue(conversation, need, min(cut, place)), budget.plan(conversation, settings).room.tokens
    best = min(int(room * _FOR_THE_BEST), _MOST_FOR_THE_BEST)
    is_about_a_speaker = need.is_bare and bool(dialogue.named)
    if not (is_about_a_speaker or need.looks_back or (is_first_seen and dialogue.coverage)):
        reply = {term for piece in conversation.pieces(max(place - 1, 0), place) for term in terms(piece.part.text)}
        is_likely = need.coverage(reply) < _LEAST_COVERAGE <= dialogue.coverage
        return Question(dialogue, meter.unscale(best * _IN_DOUBT)) if is_likely else None
    left = meter.unscale(max(room - best - squeeze.size_from(conversation, cut).tokens, 0))
    # Among people who go by their names, few sentences that sound like rules are meant for a model.
    for_rules = 0 if is_about_a_speaker else min(left, _MOST_FOR_RULES) if need.looks_back else None
    is_new = place >= max(len(conversation.messages) - 1, cut)
    return Question(dialogue, meter.unscale(best), is_new and room <= _SMALL_ROOM, for_rules)


def open_question(conversation: Conversation, cut: int, settings: Settings) -> Question | None:
    """The question to which a checkpoint leaves its free room, if there is one."""
    if not any(map(conversation.is_users, conversation.pieces(len(conversation.messages) - 1))):
        return None
    question = question_in(conversation, cut, settings)
    return question if question and question.takes_the_room else None
