"""What the coming decision needs to know: the newest request, the next action and the open questions."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence

from clearhead.conversation import Conversation
from clearhead.lazy import lazy
from clearhead.text import clipped, mend, names, word_set
from clearhead.text.sentences import spans
from clearhead.text.terms import query_terms
from clearhead.text.turns import QUESTION_MARKS
from clearhead.wire.harness import own_words

# In characters. A longer request has so many terms that it would match anything.
_LONGEST = 600
# Its questions are looked for only this far from each end, since the middle is mostly pasted.
_SCANNED = 10_000
# Of each kind. Older ones would blur the search.
_MOST_CLAIMS = 3
_WORD = re.compile(r"(?<![\w./-])\w+(?![\w/-]|\.\w)")
_GREETING = re.compile(r"\b(?:good|nice|great) (?:day|morning|afternoon|evening|night|weekend)\b|\btake care\b", re.I)
_POINTING_BACK = re.compile(r"\b(?:that|this|it)\b", re.I)
_ASKING = re.compile(r"^(?:what|who|where|which|why|how)\b|\b(?:remind|tell) me\b|\bi forg[eo]t\b", re.I)
# These name the conversation, put the two sides in the past, or ask about the user's own things.
_LOOKING_BACK = re.compile(
    r"\b(?:remind me|(?:you|i) (?:remember|recall)|i forg[eo]t|(?:previous|earlier|last) (?:chat|conversation)"
    r"|(?:did|had|was|were) (?:i|we)|(?:did|were) you (?:say|tell|suggest|recommend|mention)|have (?:i|we)"
    r"|(?:i|we|you) (?:said|told|mentioned|discussed|talked|suggested|recommended))\b",
    re.I,
)
_ABOUT_US = re.compile(r"\b(?:my|our|(?:do|am) i|(?:did|were) you|(?:made|gave|got|told) me)\b", re.I)
# "My" and "remind me" in some other languages.
_ABOUT_US_ABROAD = re.compile(
    r"\b(?:mein(?:e[mnrs]?)?|erinnere? mich|mon|mes|rappelle-moi|mis|recuérdame|meus?|minhas?|mio|mia|ricordami"
    r"|mój|moj(?:[aeą]|ego|ej|emu|ch|[ei]m|ich)|przypomnij|mea|mele|amintește-mi|мо[йяёеию]|моего|моей|напомни)\b"
    r"|我的|私の",
    re.I,
)
_SEEKING_ADVICE = re.compile(r"\b(?:should|shall|can|could|would|will|how do i|how to|best way|what do i do)\b", re.I)
_FIRST_PERSON, _SECOND_PERSON = re.compile(r"\b(?:i|my|me)\b", re.I), re.compile(r"\byour?\b", re.I)
_ASKING_TO_RECALL = re.compile(
    r"\b(?:can|could|would) you\b|\bdo you (?:remember|recall|know)\b|\b(?:tell|told|remind|give) (?:you|me)\b", re.I
)
# Words of asking and of courtesy, and the commonest of some other languages. They say nothing of what is wanted.
_FILLER = word_set(
    """again ago ahead anything back bye cheers continue cool earlier fine go going good got great hello hey hi know
    maybe mention mentioned might much must next nice ok okay really recall remember remind right said say something
    sorry still sure tell thank thanks thing think those told too very well whom whose yeah yes
    briefly explain less more repeat shorter today
    ale czy dla dziękuję gdzie jak jaka jaki jakie jest kiedy mam mi moja moje mój na nie od się tak że
    când ce cu cum de din este la mea meu mulțumesc nu pe pentru să și un unde
    como con cuál del el en es gracias las los para por que qué una
    das dem den der ein eine für ich ist mein meine mit nicht und wie
    dans des du est et je le les mon pas pour quel quelle une"""
)


class SearchRequest:
    """What a search is for: its text and terms, and what kind of question it is."""

    def __init__(self, parts: Sequence[str]) -> None:
        self.text = mend(" ".join(" ".join(parts).split()))
        self.keywords = _WORD.sub(
            lambda word: "" if word[0].lower() in _FILLER else word[0], _GREETING.sub("", self.text)
        )
        self.terms = query_terms(self.keywords)
        self._parts = parts

    @property
    def is_question(self) -> bool:
        return any(mark in self.text for mark in QUESTION_MARKS) or bool(_ASKING.search(self.text))

    @property
    def wants_an_answer(self) -> bool:
        """Whether it is a question with a subject of its own, and not one about the last reply."""
        has_subject = any(map(str.isalpha, self.terms)) and not _POINTING_BACK.search(self.text)
        return self.is_question and (len(self.terms) > 1 or has_subject)

    @property
    def is_bare(self) -> bool:
        """Whether it is one question, and nothing else."""
        return self.is_question and len(spans(self.text)) == 1

    @property
    def looks_back(self) -> bool:
        """Whether its wording says that it asks about what was said before."""
        is_ours = _ABOUT_US.search(self.text) or _ABOUT_US_ABROAD.search(self.text)
        is_about_us = self.is_bare and is_ours and not _SEEKING_ADVICE.search(self.text)
        return self.is_question and bool(is_about_us or _LOOKING_BACK.search(self.text))

    @lazy
    def subject(self) -> str:
        """The role of the side that it asks about, if it says "I" or "you" but not both."""
        text = _ASKING_TO_RECALL.sub("", self.text)
        is_first, is_second = (bool(each.search(text)) for each in (_FIRST_PERSON, _SECOND_PERSON))
        return "" if is_first == is_second else "user" if is_first else "assistant"

    @lazy
    def identifiers(self) -> set[str]:
        """The terms of the names from code that it holds."""
        return {term for name in names(self.text) for term in query_terms(name)[:1]}

    def coverage(self, held: Collection[str], weights: Mapping[str, float] | None = None) -> float:
        """Return the largest share of any one sentence's terms that is held, since a request may ask several things."""
        weights = weights or dict.fromkeys(self.terms, 1.0)
        shares = (
            sum(weights[term] for term in sentence if term in held) / sum(weights[term] for term in sentence)
            for sentence in self._sentences
        )
        return max(shares, default=0)

    @lazy
    def _sentences(self) -> list[list[str]]:
        """The terms of each sentence that asks for something, which a remark such as "Perfect." does not."""
        texts = [part[start:end] for part in self._parts for start, end in spans(part)]
        found = [(text, [term for term in query_terms(text) if term in self.terms]) for text in texts]
        asking = [each for text, each in found if len(each) > 1 or (each and text.endswith(QUESTION_MARKS))]
        return [*asking, self.terms] if self.terms else []


def requested(conversation: Conversation) -> list[str]:
    """Return the user's latest words. Of a long message, its questions, else its two ends."""
    pieces = conversation.request_before(len(conversation.messages))
    text = "\n".join(own_words(piece.part.text).text for piece in pieces).strip()
    if len(text) <= _LONGEST:
        return [text]
    text = f"{text[:_SCANNED]}\n{text[_SCANNED:][-_SCANNED:]}"
    sentences = [clipped(text[start:end], _LONGEST // 3) for start, end in spans(text)]
    return [each for each in sentences if each.endswith(QUESTION_MARKS)][-3:] or sentences[:2] + sentences[2:][-1:]


def mentioned(conversation: Conversation, first_new: int) -> list[str]:
    """Return the names in the agent's newest remarks: its next action, where it records none."""
    pieces = [each for each in conversation.pieces(first_new) if conversation.messages[each.place].role == "assistant"]
    said = "\n".join(piece.part.text for piece in pieces if piece.part.kind == "text")
    return list(dict.fromkeys(names(said[-_LONGEST:])))


def pending(conversation: Conversation) -> list[str]:
    """Return the next action, and the newest of the open questions."""
    claims = [claim for claim in conversation.branch.claims.values() if claim.current]
    chosen = [each for kind in ("next", "question") for each in [c for c in claims if c.kind == kind][-_MOST_CLAIMS:]]
    return [clipped(claim.text, _LONGEST // 3) for claim in chosen]
