"""Rank every paragraph of a chat for a question, by BM25 over the paragraph and the turns around it.

People seldom repeat a subject that has just been named. So the turn that answers often shares no word with the
question, while the one before it does. Who spoke, and on what date, count too.
"""

from __future__ import annotations

import heapq
import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from clearhead.conversation import Conversation, Piece
from clearhead.lazy import lazy
from clearhead.retrieval import history
from clearhead.retrieval.embedding import CLOSE, Embedder
from clearhead.retrieval.search_request import SearchRequest
from clearhead.text import scoring
from clearhead.text.paragraphs import Paragraph
from clearhead.text.terms import forms_of, terms
from clearhead.text.turns import QUESTION_MARKS, date_words, label_of, without_time

# What a term is worth to a turn, by how many turns later that comes than the one with the term.
_NEARBY = {-4: 0.15, -3: 0.2, -2: 0.35, -1: 0.4, 0: 0.5, 1: 0.45, 2: 0.45, 3: 0.2, 4: 0.2}
_ANSWERING = 0.9  # to the next turn, if the one with the term asks something
_BESIDE_THE_BEST = 0.6  # of its score, whoever spoke: the best match is read with the turns on either side
_FEW_PARAGRAPHS = 3  # in a longer turn, they share what it gets from nearby
# Words that begin alike are mostly one word in an inflected language, and kin in English: "mentor", "mentorship".
_KIN = 0.5
_KIN_LETTERS = 5
_LEAST_KIN_LETTERS = 3
# The rare words of the best few paragraphs stand in for the words that the question might have used.
_FEEDBACK = 0.15
_FEEDBACK_PARAGRAPHS = 5
_FEEDBACK_TERMS = 12
# A fact about someone is mostly in their own words. The second is for one whom the question names in passing.
_OTHER_SPEAKER, _ALSO_NAMED = 0.45, 0.7
# Beside an assistant that writes this many times as much as the user, a match in its text is more often chance.
_VERBOSE, _CHANCE = 3, 0.7
_ONLY_ASKS = 0.6  # a turn that is only a question answers none
# A turn says more with rare words, and with "I" or "my". That orders what matches weakly or not at all, so it weighs
# about as much as a common term.
_SAYS_MORE = 1.5
_FEW_WORDS = 5
_OFTEN = 2
# A label such as "Note:" begins a few turns, and a speaker's name many.
_LEAST_TURNS_OF_A_NAME = 4
_ROLES = ("user", "assistant", "tool")
_OF_ONESELF = re.compile(r"\b(?:i|my|we|our)\b", re.I)
_NAME = re.compile(r"\b[^\W\d_]{2,}")
_ADDRESSED = re.compile(r"(?:, |^\W*\w+ )([A-Z][a-z]+)[!,.?]")
# Between friends, one turn in this many at least calls the other by name.
_TURNS_TO_A_NAME = 50
# In letters: "Mel" may be Melanie, and a name may take a short ending, as in an inflected language.
_SHORTEST_NICKNAME, _LONGEST_ENDING = 3, 3
# In characters. A longer paragraph does more than ask.
_LONGEST_QUESTION = 200


@dataclass(eq=False)
class Turn:
    """What one message says, or one output."""

    piece: Piece
    speaker: str
    """A name, else a role. An output has none."""
    date: str
    paragraphs: list[Paragraph]
    before: Turn | None = None
    """The spoken turn before."""
    numbers: range = range(0)
    """Of its paragraphs, among those of all turns."""

    @lazy
    def day(self) -> str:
        return without_time(self.date)


class RankedParagraph(NamedTuple):
    """A paragraph of a chat with its score for a question."""

    turn: Turn
    paragraph: Paragraph
    score: float


class Dialogue:
    """The turns of a chat before `cut`, scored for one question."""

    def __init__(self, conversation: Conversation, search_request: SearchRequest, cut: int) -> None:
        self._conversation, self._need = conversation, search_request
        self._turns = list(_turns(conversation, cut))
        self._spoken = [turn for turn in self._turns if turn.speaker]
        self._pool = [(turn, each) for turn in self._turns for each in turn.paragraphs]
        self._average = sum(len(each.text) for _, each in self._pool) / max(len(self._pool), 1)

    @lazy
    def named(self) -> dict[str, str]:
        """The speakers that the question names, by the word that names them. The one that it names first is first."""
        said = Counter(turn.speaker for turn in self._spoken)
        names = {name: name for name, count in said.items() if count >= _LEAST_TURNS_OF_A_NAME and name not in _ROLES}
        names = self._addressed() | names
        text = self._need.text
        return {
            word: speaker
            for word in _NAME.findall(text)
            for name, speaker in names.items()
            # Any first word has a capital, and "What" is no form of a name.
            if (word == name if text.startswith(word) else _is_form_of(word, name.partition(" ")[0]))
        }

    @lazy
    def coverage(self) -> float:
        """The largest share of the request's weight that one paragraph and its neighbours hold."""
        return max(self._scores, default=0) / (sum(map(self._weight, self._matches.values())) or 1)

    def ranked(self, embedder: Embedder | None = None) -> list[RankedParagraph]:
        """Return all paragraphs, best first. Among equals the newer is first, since it may update the older."""
        worths = [self._worth(turn, each) for turn, each in self._pool]
        scores = [score * worth for score, worth in zip(self._scores, worths, strict=True)]
        more = self._spread(self._feedback(scores))
        meant = self._by_meaning(embedder, max(scores, default=0) or 1) if embedder else {}
        dated = self._by_date()
        for number, (turn, each) in enumerate(self._pool):
            match = self._scores[number] + _FEEDBACK * more[number] + meant.get(number, 0)
            scores[number] = (match + dated.get(turn.date, 0) + _SAYS_MORE * self._says(each)) * worths[number]
        if self.coverage:
            best = scores.index(max(scores))
            for number in self._beside(best):
                scores[number] = max(scores[number], scores[best] * _BESIDE_THE_BEST)
        return [
            RankedParagraph(*self._pool[n], scores[n])
            for n in sorted(range(len(scores)), key=lambda n: (-scores[n], -n))
        ]

    def _beside(self, number: int) -> list[int]:
        """Return the end of the turn before a paragraph's, and the start of the turn after."""
        if (at := self._order.get(self._pool[number][0])) is None:
            return []
        before, after = self._spoken[max(at - 1, 0) : at], self._spoken[at + 1 : at + 2]
        return [turn.numbers[-1] for turn in before] + [turn.numbers[0] for turn in after]

    @lazy
    def _holders(self) -> dict[str, list[int]]:
        holders = defaultdict(list)
        for number, (_, each) in enumerate(self._pool):
            for term in each.counts:
                holders[term].append(number)
        return dict(holders)

    @lazy
    def _matches(self) -> dict[str, dict[int, float]]:
        """For each term of the question, what it gives to the paragraphs that hold it or its kin."""
        names, found = {term for word in self.named for term in terms(word)}, {}
        for term in (each for each in self._need.terms if each not in names):
            is_a_word = len(term) >= _LEAST_KIN_LETTERS and not term[-1].isdigit()
            kin = [each for each in self._holders if is_a_word and _are_kin(term, each)]
            exact = self._bm25(forms_of(term))
            found[term] = exact | {n: max(_KIN * score, exact.get(n, 0)) for n, score in self._bm25(kin).items()}
        return found

    @lazy
    def _scores(self) -> list[float]:
        return self._spread(list(self._matches.values()))

    def _weight(self, holders: dict[int, float]) -> float:
        return scoring.rarity(len(holders), len(self._pool))

    def _bm25(self, alike: Sequence[str]) -> dict[int, float]:
        counts = Counter[int]()
        for term in alike:
            counts.update({n: self._pool[n][1].counts[term] for n in self._holders.get(term, ())})
        weight = scoring.rarity(len(counts), len(self._pool))
        return {
            n: weight * scoring.saturated(count, len(self._pool[n][1].text) / self._average)
            for n, count in counts.items()
        }

    def _spread(self, matches: list[dict[int, float]]) -> list[float]:
        """Return each paragraph's score. A term counts once: where it stands, or for less where it stands nearby."""
        spoken, order = self._spoken, self._order
        scores = [0.0] * len(self._pool)
        for own in matches:
            lent = defaultdict[int, float](float)
            for number, score in own.items():
                turn, each = self._pool[number]
                for distance, share in _NEARBY.items() if turn.speaker else ():
                    if 0 <= (at := order[turn] + distance) < len(spoken) and spoken[at].day == turn.day:
                        asks = distance == 1 and any(mark in each.text for mark in QUESTION_MARKS)
                        lent[at] = max(lent[at], score * (_ANSWERING if asks else share))
            given = {
                number: score * min(_FEW_PARAGRAPHS / len(spoken[at].numbers), 1)
                for at, score in lent.items()
                for number in spoken[at].numbers
            }
            for number in given.keys() | own.keys():
                scores[number] += max(given.get(number, 0), own.get(number, 0))
        return scores

    @lazy
    def _order(self) -> dict[Turn, int]:
        return {turn: at for at, turn in enumerate(self._spoken)}

    def _feedback(self, scores: list[float]) -> list[dict[int, float]]:
        weights = defaultdict[str, float](float)
        for number in heapq.nlargest(_FEEDBACK_PARAGRAPHS, range(len(scores)), key=scores.__getitem__):
            for term in self._pool[number][1].counts:
                if term not in self._matches and len(self._holders[term]) > 1 and scores[number]:
                    weights[term] += scores[number] * self._rarities[term]
        return [self._bm25([term]) for term in heapq.nlargest(_FEEDBACK_TERMS, weights, key=weights.__getitem__)]

    def _by_meaning(self, embedder: Embedder, best: float) -> dict[int, float]:
        tried = [n for n, (turn, _) in enumerate(self._pool) if turn.speaker][-history.MOST_EMBEDDED :]
        cosines = embedder.cosines(self._need.text, [self._pool[n][1].text for n in tried])
        return {n: best * each / max(cosines) for n, each in zip(tried, cosines, strict=True) if each >= CLOSE}

    def _by_date(self) -> dict[str, float]:
        """Return a score for each date. Its words count like terms of each turn of that date."""
        asked, turns = date_words(self._need.text), Counter(turn.date for turn, _ in self._pool)
        shared = {date: asked & date_words(date) for date in turns}
        holders = Counter[str]()
        for date, found in shared.items():
            holders.update(dict.fromkeys(found, turns[date]))
        return {
            date: math.fsum(scoring.rarity(holders[word], len(self._pool)) for word in found)
            for date, found in shared.items()
        }

    @lazy
    def _rarities(self) -> dict[str, float]:
        return {term: scoring.rarity(len(holders), len(self._pool)) for term, holders in self._holders.items()}

    def _says(self, paragraph: Paragraph) -> float:
        """Return how much a paragraph tells: up to 1 for its share of rare words, and 1 for speaking of oneself."""
        rare = sum(self._rarities[term] for term in paragraph.counts) / scoring.rarity(1, len(self._pool))
        own = min(len(_OF_ONESELF.findall(paragraph.text)), _OFTEN) / _OFTEN
        return rare / (paragraph.counts.total() + _FEW_WORDS) + own

    def _worth(self, turn: Turn, paragraph: Paragraph) -> float:
        """Return a factor for a paragraph's score, by who said it and by whether it only asks."""
        text = paragraph.text
        only_asks = len(text) <= _LONGEST_QUESTION and text.endswith(QUESTION_MARKS) and not re.search(r"[.!] ", text)
        role = self._conversation.messages[turn.piece.place].role
        if self.named:
            worth = 1 if turn.speaker == next(iter(self.named.values())) or not turn.speaker else _OTHER_SPEAKER
            if turn.speaker in self.named.values():
                worth = max(worth, _ALSO_NAMED)
        elif subject := self._need.subject:
            worth = 1 if role == subject or not turn.speaker else _OTHER_SPEAKER
        else:
            worth = 1
        is_chance = role == "assistant" and self._is_verbose and self._need.subject != role
        return worth * (_ONLY_ASKS if only_asks else 1) * (_CHANCE if is_chance else 1)

    @lazy
    def _is_verbose(self) -> bool:
        sizes = Counter[str]()
        for turn in self._spoken:
            sizes[self._conversation.messages[turn.piece.place].role] += len(turn.piece.part.text)
        return sizes["assistant"] > _VERBOSE * sizes["user"]

    def _addressed(self) -> dict[str, str]:
        """Return the names by which one side keeps calling the other, as in "Thanks, Anna!", with whom they mean."""
        calls = Counter(
            (name, turn.before.speaker)
            for turn in self._spoken
            if turn.before and turn.before.speaker != turn.speaker
            for name in _ADDRESSED.findall(turn.paragraphs[0].text[:_LONGEST_QUESTION])
        )
        least = max(_LEAST_TURNS_OF_A_NAME, len(self._spoken) / _TURNS_TO_A_NAME)
        return {name: speaker for (name, speaker), count in reversed(calls.most_common()) if count >= least}


def _turns(conversation: Conversation, cut: int) -> Iterator[Turn]:
    """Yield the turns to search. A date holds until the next, whether a turn or a system message gives it."""
    searched = {piece[:2] for piece in history.searched_parts(conversation, cut)}
    date = ""
    last = None
    count = 0
    for piece in conversation.pieces():
        message, speaker = conversation.messages[piece.place], ""
        if piece.part.kind == "text" and conversation.authority(piece) != "untrusted":
            label, name = label_of(piece.part.text, message.role == "system"), message.wire.speaker(message.raw)
            date = label.date or date
            speaker = (name.strip() if isinstance(name, str) else label.speaker).title() or message.role
        if piece[:2] in searched and (paragraphs := history.paragraphs_of(piece)):
            turn = Turn(piece, speaker, date, paragraphs, last if speaker else None)
            turn.numbers = range(count, count := count + len(paragraphs))
            last = turn if speaker else last
            yield turn


def _are_kin(term: str, other: str) -> bool:
    """Whether two terms begin alike, or the one is part of a compound, as in German."""
    return other.startswith(term[:_KIN_LETTERS]) or (len(term) >= _KIN_LETTERS and term in other)


def _is_form_of(word: str, name: str) -> bool:
    """Whether a word is the name, its first letters, or the name with another ending. Case matters."""
    if word == name or len(word) < _SHORTEST_NICKNAME:
        return word == name
    stem = name[: max(len(name) - 1, _SHORTEST_NICKNAME)]
    return name.startswith(word) or (word.startswith(stem) and len(word) <= len(name) + _LONGEST_ENDING)
