"""Rank the paragraphs of a conversation. Each message is analysed once, and a branch searches only its own."""

from __future__ import annotations

import heapq
import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from clearhead import prompts
from clearhead.conversation import Conversation, Piece
from clearhead.retrieval.embedding import CLOSE, Embedder, fused
from clearhead.retrieval.need import Need
from clearhead.retrieval.paragraphs import Paragraph, paragraphs
from clearhead.retrieval.refs import readable
from clearhead.text import as_json, strings_in, without_colour
from clearhead.text.scoring import rarity, saturated

_LONGEST_TEXT = 300_000
_HORIZON_CHARACTERS = 2_000_000
_PAIR_WEIGHT = 0.3
# Finding a paragraph's terms is most of the work, so it is done only for so many, chosen by their substrings.
# Questions are rarer than other requests, and take more hits.
_READ_FOR_A_QUESTION, _READ_FOR_A_TASK = 40, 16
MOST_EMBEDDED = 1_000
_LEAST_COVERAGE = 0.3
_SHARE_OF_THE_BEST = 0.5
_MOST_WITHOUT_A_QUESTION = _MOST_REMARKS = 2
_COMMON_SHARE = 0.15
_RARE_SHARE, _RARE_COUNT = 0.05, 4


class Hit(NamedTuple):
    piece: Piece
    paragraph: Paragraph
    score: float
    coverage: float
    """Of the need, by the terms that are not all over the conversation."""
    is_strong: bool


def ranked(conversation: Conversation, need: Need, cut: int, embedder: Embedder | None = None) -> list[Hit]:
    """The best paragraphs of what is shortened or stands before `cut`, by BM25 with a bonus for adjacent terms."""
    if not need.terms:
        return []
    distinct = {each.text: (piece, each) for piece in searched(conversation, cut) for each in read(piece)}
    pool = list(distinct.values())
    average = sum(map(len, distinct)) / max(len(pool), 1)
    letters = [each.letters for _, each in pool]
    possible = {term: [n for n, text in enumerate(letters) if term in text] for term in need.terms}
    most = _READ_FOR_A_QUESTION if need.is_question else _READ_FOR_A_TASK
    candidates = _most_promising(possible, letters, average, most)
    scores, held = [0.0] * len(pool), {n: set[str]() for n in candidates}
    weights, rare, common = {}, set(), set()
    for term, numbers in possible.items():
        tried = [n for n in numbers if n in held]
        holders = [n for n in tried if term in pool[n][1].counts]
        # Those that were not read are taken to hold it as often as those that were.
        count = len(holders) + (len(numbers) - len(tried)) * (len(holders) + 1) / (len(tried) + 1)
        weights[term] = rarity(count, len(pool))
        if count <= max(min(_RARE_COUNT, len(pool) / 4), _RARE_SHARE * len(pool), 1):
            rare.add(term)
        elif count > _COMMON_SHARE * len(pool):
            common.add(term)
        for n in holders:
            scores[n] += weights[term] * saturated(pool[n][1].counts[term], len(pool[n][1].text) / average)
            held[n].add(term)
    for pair in itertools.pairwise(need.terms):
        holders = [n for n in candidates if held[n].issuperset(pair) and pair in itertools.pairwise(pool[n][1].terms)]
        for n in holders:
            scores[n] += _PAIR_WEIGHT * rarity(len(holders), len(pool)) * saturated(1, len(pool[n][1].text) / average)

    order = sorted((n for n in candidates if scores[n]), key=lambda n: (-scores[n], -n))
    coverage = {n: need.coverage(held[n] - common, weights) for n in order}
    strong = {n for n in order if held[n] & rare and coverage[n] >= _LEAST_COVERAGE}
    if embedder:
        spoken = [n for n, (piece, _) in enumerate(pool) if piece.part.kind == "text"][-MOST_EMBEDDED:]
        tried = list(dict.fromkeys(order + spoken))
        cosines = dict(zip(tried, embedder.cosines(need.text, [pool[n][1].text for n in tried]), strict=True))
        close = sorted((n for n in tried if cosines[n] >= CLOSE), key=lambda n: -cosines[n])
        order, strong = fused([order, close])[:most], strong.union(close)
        for number in close:
            scores[number] = max(scores[number], max(scores) * cosines[number] / cosines[close[0]])
    return [Hit(*pool[n], scores[n], coverage.get(n, 0), n in strong) for n in order]


def best(hits: Sequence[Hit], need: Need, most: int, guesses: int = 0) -> list[Hit]:
    """The strong ones that come near the best. The first `guesses` need not be strong.

    A task may call for an old output, but only a question for an old remark: chat resembles itself all the time.
    """
    hits = [hit for hit in hits if need.is_question or hit.piece.part.kind != "text"]
    least = _SHARE_OF_THE_BEST * max((hit.score for hit in hits), default=0)
    chosen = [
        hit
        for rank, hit in enumerate(hits)
        if hit.score >= least and (hit.is_strong or (rank < guesses and hit.coverage))
    ]
    surplus = [hit for hit in chosen if hit.piece.part.kind == "text"][_MOST_REMARKS:]
    chosen = [hit for hit in chosen if hit not in surplus]
    return chosen[: most if need.is_question else min(most, _MOST_WITHOUT_A_QUESTION)]


def visible(conversation: Conversation, cut: int, checkpoint: str | None = None) -> str:
    """All that the model sees, but for the tools. `checkpoint` stands in for one that is still being written."""
    if checkpoint is None:
        last = conversation.branch.checkpoint
        opening = (piece.part.text for piece in conversation.pieces(0, _opening(conversation)))
        checkpoint = "\n".join([*opening, last.reply, *last.sections] if last else ())
    tail = (
        part.written for place in range(cut, len(conversation.messages)) for part in conversation.shown(place).parts
    )
    request = conversation.request
    prompt = strings_in([field.value for field in request.prompts])
    texts = [*prompt, *(part.text for message in request.lead for part in message.parts), checkpoint, *tail]
    return "\n".join(texts + [each for text in texts for each in strings_in(as_json(text))])


def read(piece: Piece) -> list[Paragraph]:
    """Return a part's paragraphs, which are found only once."""
    if Paragraph not in (known := piece.part.worked_out):
        known[Paragraph] = list(_paragraphs(piece))
    found: list[Paragraph] = known[Paragraph]
    return found


def is_mostly_talk(conversation: Conversation) -> bool:
    """Whether what the two sides have said outweighs the calls and their results."""
    parts = [part for message in conversation.messages for part in message.parts]
    work = sum(len(part.text) for part in parts if part.kind in ("call", "result", "document"))
    return sum(len(part.text) for part in parts if part.kind == "text") > work


def is_original(conversation: Conversation, piece: Piece) -> bool:
    """A result of our own tools is a copy, and would lend what it holds another author."""
    return piece.part.kind != "result" or conversation.tool_of(piece) not in prompts.OWN_TOOLS


def _most_promising(possible: dict[str, list[int]], texts: list[str], average: float, most: int) -> list[int]:
    """The best paragraphs, if each term were wherever its letters are."""
    rough = defaultdict[int, float](float)
    for numbers in possible.values():
        weight = rarity(len(numbers), len(texts))
        for number in numbers:
            rough[number] += weight
    best = heapq.nlargest(most, ((each * saturated(1, len(texts[n]) / average), n) for n, each in rough.items()))
    return [number for _, number in best]


def _opening(conversation: Conversation) -> int:
    """How many first messages are still sent whole, though they stand before the cut."""
    return conversation.branch.checkpoint.opening if conversation.branch.checkpoint else 0


def searched(conversation: Conversation, cut: int) -> Sequence[Piece]:
    """All that was said, and the newest outputs, so that the cost of a search does not grow for ever."""
    chosen, left = [], _HORIZON_CHARACTERS
    request = conversation.request_before(len(conversation.messages))
    asked = {piece[:2] for piece in request}
    # A result that came after the request was shortened with that request in mind.
    stop = max(cut, request[0].place if request else 0)
    for piece in reversed(list(conversation.pieces(_opening(conversation), stop))):
        if piece[:2] in asked or (piece.place >= cut and piece.number not in conversation.edits(piece.place)):
            continue
        if piece.part.kind == "text" and conversation.messages[piece.place].role != "system":
            chosen.append(piece)
        elif piece.part.kind in ("result", "document") and left > 0 and is_original(conversation, piece):
            chosen.append(piece)
            left -= min(len(piece.part.text), _LONGEST_TEXT)
    return chosen[::-1]


def _paragraphs(piece: Piece) -> Iterator[Paragraph]:
    whole = piece.part.text
    for pointer, text, is_numbered in [("", whole, False)] if piece.part.kind == "text" else readable(whole):
        line, counted = 1, 0
        for start, end in paragraphs(text[:_LONGEST_TEXT], by_lines=piece.part.kind != "text"):
            line, counted = line + text.count("\n", counted, start), start
            paragraph = without_colour(text[start:end]).rstrip()
            if paragraph:
                yield Paragraph(pointer, line * is_numbered, paragraph)
