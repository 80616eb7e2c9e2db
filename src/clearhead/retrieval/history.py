"""Search a conversation's own history: rank its paragraphs, and quote the best under their source or speaker."""

from __future__ import annotations

import heapq
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from clearhead import prompts
from clearhead.conversation import Conversation, Piece
from clearhead.journal.events import Rejection
from clearhead.journal.rules import IN_VIEW, NO_ROOM
from clearhead.prompts import fence
from clearhead.prompts import retrieval as words
from clearhead.retrieval.embedding import CLOSE, Embedder, fused
from clearhead.retrieval.refs import readable
from clearhead.retrieval.search_request import SearchRequest
from clearhead.settings import CONVERSATION
from clearhead.text import as_json, clipped, strings_in, without_colour
from clearhead.text.masking import masked
from clearhead.text.paragraphs import Paragraph, paragraphs
from clearhead.text.scoring import rarity, saturated
from clearhead.text.sentences import spans
from clearhead.text.tokens import line_cost
from clearhead.toolcalls import call_behind, subject
from clearhead.toolcalls.outdated import Outdated, outdated_in
from clearhead.wire.harness import own_words
from clearhead.wire.message import Message

# In characters: of one text, and of all outputs together. They bound the cost of a search.
_LONGEST_TEXT = 300_000
_HORIZON_CHARACTERS = 2_000_000
# Two terms that stand together as in the request add this much of a term's worth.
_PAIR_WEIGHT = 0.3
# Finding a paragraph's terms is most of the work, so it is done only for so many, chosen by their substrings.
# Questions are rarer than other requests, and take more hits.
_READ_FOR_A_QUESTION, _READ_FOR_A_TASK = 40, 16
# Embedding is slow, so only the newest paragraphs of talk are searched by meaning.
MOST_EMBEDDED = 1_000
# A hit is strong if it has a rare term and this share of the request's weight.
_LEAST_COVERAGE = 0.3
# Beside a hit of twice its score, a paragraph is more likely to distract than to help.
_SHARE_OF_THE_BEST = 0.5
_MOST_WITHOUT_A_QUESTION = _MOST_REMARKS = 2
# A term in more of the paragraphs tells little. One in so small a share, or so few, is rare.
_COMMON_SHARE = 0.15
_RARE_SHARE, _RARE_COUNT = 0.05, 4

# In characters. Of a longer neighbouring turn, only the nearest sentence is quoted.
_LONGEST_NEIGHBOUR = 300
# A shorter line, such as a heading, is repeated with its paragraph though it stands somewhere in view.
_LONG_LINE = 40

_Quote = tuple[Piece, Paragraph]


class Hit(NamedTuple):
    """A paragraph of the conversation that matches a search."""

    piece: Piece
    paragraph: Paragraph
    score: float
    coverage: float
    """Of the request, by the terms that are not all over the conversation."""
    is_strong: bool


def ranked(
    conversation: Conversation, search_request: SearchRequest, cut: int, embedder: Embedder | None = None
) -> list[Hit]:
    """Return the best paragraphs that are shortened or stand before `cut`, by BM25 with a bonus for adjacent terms."""
    if not search_request.terms:
        return []
    distinct = {
        each.text: (piece, each) for piece in searched_parts(conversation, cut) for each in paragraphs_of(piece)
    }
    pool = list(distinct.values())
    average = sum(map(len, distinct)) / max(len(pool), 1)
    letters = [each.letters for _, each in pool]
    possible = {term: [n for n, text in enumerate(letters) if term in text] for term in search_request.terms}
    most = _READ_FOR_A_QUESTION if search_request.is_question else _READ_FOR_A_TASK
    candidates = _most_promising(possible, letters, average, most)
    scores, held = [0.0] * len(pool), {n: set[str]() for n in candidates}
    weights = {}
    rare, common = set(), set()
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
    for pair in itertools.pairwise(search_request.terms):
        holders = [n for n in candidates if held[n].issuperset(pair) and pair in itertools.pairwise(pool[n][1].terms)]
        for n in holders:
            scores[n] += _PAIR_WEIGHT * rarity(len(holders), len(pool)) * saturated(1, len(pool[n][1].text) / average)

    order = sorted((n for n in candidates if scores[n]), key=lambda n: (-scores[n], -n))
    coverage = {n: search_request.coverage(held[n] - common, weights) for n in order}
    strong = {n for n in order if held[n] & rare and coverage[n] >= _LEAST_COVERAGE}
    if embedder:
        spoken = [n for n, (piece, _) in enumerate(pool) if piece.part.kind == "text"][-MOST_EMBEDDED:]
        tried = list(dict.fromkeys(order + spoken))
        cosines = dict(zip(tried, embedder.cosines(search_request.text, [pool[n][1].text for n in tried]), strict=True))
        close = sorted((n for n in tried if cosines[n] >= CLOSE), key=lambda n: -cosines[n])
        order, strong = fused([order, close])[:most], strong.union(close)
        for number in close:
            scores[number] = max(scores[number], max(scores) * cosines[number] / cosines[close[0]])
    return [Hit(*pool[n], scores[n], coverage.get(n, 0), n in strong) for n in order]


def best_hits(hits: Sequence[Hit], search_request: SearchRequest, most: int, guesses: int = 0) -> list[Hit]:
    """Return the strong hits that come near the best. The first `guesses` need not be strong.

    A task may call for an old output, but only a question for an old remark: chat resembles itself all the time.
    """
    hits = [hit for hit in hits if search_request.is_question or hit.piece.part.kind != "text"]
    least = _SHARE_OF_THE_BEST * max((hit.score for hit in hits), default=0)
    chosen = [
        hit
        for rank, hit in enumerate(hits)
        if hit.score >= least and (hit.is_strong or (rank < guesses and hit.coverage))
    ]
    surplus = [hit for hit in chosen if hit.piece.part.kind == "text"][_MOST_REMARKS:]
    chosen = [hit for hit in chosen if hit not in surplus]
    return chosen[: most if search_request.is_question else min(most, _MOST_WITHOUT_A_QUESTION)]


def visible_text(conversation: Conversation, cut: int, checkpoint: str | None = None) -> str:
    """Return all that the model sees, but for the tools. `checkpoint` stands in for one that is still being written."""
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


def paragraphs_of(piece: Piece) -> list[Paragraph]:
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
    """Whether a part is no result of our own tools. Such a copy would lend what it holds another author."""
    return piece.part.kind != "result" or conversation.tool_of(piece) not in prompts.OWN_TOOLS


def _most_promising(possible: dict[str, list[int]], texts: list[str], average: float, most: int) -> list[int]:
    """Return the best paragraphs, if each term were wherever its letters are."""
    rough = defaultdict[int, float](float)
    for numbers in possible.values():
        weight = rarity(len(numbers), len(texts))
        for number in numbers:
            rough[number] += weight
    best = heapq.nlargest(most, ((each * saturated(1, len(texts[n]) / average), n) for n, each in rough.items()))
    return [number for _, number in best]


def _opening(conversation: Conversation) -> int:
    """Return how many first messages are still sent whole, though they stand before the cut."""
    return conversation.branch.checkpoint.opening if conversation.branch.checkpoint else 0


def searched_parts(conversation: Conversation, cut: int) -> Sequence[Piece]:
    """Return all that was said, and the newest outputs, so that the cost of a search does not grow for ever."""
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
                yield Paragraph(pointer, line if is_numbered else 0, paragraph)


@dataclass
class Quotes:
    """Quotes from the conversation, with their messages' places and refs, and the hits that were left out."""

    text: str = ""
    places: set[int] = field(default_factory=set)
    refs: list[str] = field(default_factory=list)
    rejected: list[Rejection] = field(default_factory=list)


def quote_hits(conversation: Conversation, hits: Sequence[Hit], cut: int, allowance: int, visible: str) -> Quotes:
    """Quote the hits within `allowance` tokens.

    The best remark comes with the turns around it. If it is in view, only the answer to it is worth sending.
    """
    if not hits:
        return Quotes()
    result, outdated = Quotes(), outdated_in(conversation)
    blocks: dict[tuple[int, int, Paragraph], str] = {}
    for hit in hits:
        reason = IN_VIEW
        around = list(_neighbours(conversation, hit.piece, cut)) if hit is hits[0] else []
        if not block(conversation, hit.piece, hit.paragraph, visible, outdated):
            is_question = SearchRequest([hit.paragraph.text]).is_question
            around = [each for each in around if is_question and each[0].place > hit.piece.place]
        for quotes in ([hit[:2], *around], [hit[:2]]):
            new = {(*piece[:2], each): block(conversation, piece, each, visible, outdated) for piece, each in quotes}
            new = {key: text for key, text in new.items() if text and key not in blocks}
            if (cost := sum(map(line_cost, new.values()))) <= allowance:
                blocks |= new
                allowance -= cost
                if new:
                    reason = ""
                break
            reason = NO_ROOM
        if reason:
            result.rejected.append(rejection(conversation, hit, reason))
    order = sorted(blocks, key=lambda key: (key[0], key[1], key[2].pointer, key[2].line))
    pieces = [Piece(place, number, conversation.messages[place].parts[number]) for place, number, _ in order]
    result.text = "\n".join(blocks[key] for key in order)
    result.places = {piece.place for piece in pieces}
    result.refs = list(dict.fromkeys(map(conversation.label, pieces)))
    return result


def is_from_harness(conversation: Conversation, piece: Piece, paragraph: Paragraph) -> bool:
    """Whether a harness put this in the user's turn."""
    is_assistants = conversation.messages[piece.place].role == "assistant"
    return not is_assistants and paragraph.text not in own_words(piece.part.text).text


def rejection(conversation: Conversation, hit: Hit, reason: str) -> Rejection:
    """Return the journal's record of a hit that is not shown."""
    line = f" line {hit.paragraph.line}" if hit.paragraph.line else ""
    return Rejection(CONVERSATION, conversation.label(hit.piece) + hit.paragraph.pointer + line, reason)


def origin(conversation: Conversation, piece: Piece) -> str:
    """Return a short name for where a part came from, such as its call."""
    call = call_behind(conversation, piece)
    return subject(call) if call else prompts.ORIGINS[piece.part.kind]


def title(conversation: Conversation, piece: Piece, pointer: str, name: str = "") -> str:
    """Return the line above a quote, with its ref and origin."""
    name = name or origin(conversation, piece)
    text = prompts.quoted_from(conversation.label(piece) + safe(conversation, piece, " ".join(pointer.split())), name)
    return words.untrusted(text) if conversation.authority(piece) == "untrusted" else text


def safe(conversation: Conversation, piece: Piece, text: str) -> str:
    """Return the text, made harmless if its part is untrusted."""
    return fence.disarmed(text) if conversation.authority(piece) == "untrusted" else text


def block(
    conversation: Conversation, piece: Piece, paragraph: Paragraph, visible: str, outdated: Callable[[], Outdated]
) -> str:
    """Return a paragraph quoted under its title, or "" if the model sees it anyway."""
    lines = safe(conversation, piece, masked(paragraph.text)).split("\n")
    is_seen = [line.strip() in visible for line in lines]
    is_spoken = piece.part.kind == "text"
    if all(is_seen) and (len(paragraph.text) >= _LONG_LINE or not is_spoken or _is_shown(conversation, piece, visible)):
        return ""
    name = _speaker(conversation, piece, paragraph) if is_spoken else origin(conversation, piece)
    if piece.part.kind == "result" and outdated().covers(piece, paragraph.text):
        name += prompts.OUTDATED  # it is still quoted, since a question may be about the past
    quoted = [title(conversation, piece, paragraph.pointer, name)]
    follows = False
    for offset, (line, seen) in enumerate(zip(lines, is_seen, strict=True)):
        if is_kept := not seen or len(line) < _LONG_LINE:
            number = None if follows or not paragraph.line else paragraph.line + offset
            quoted.append(prompts.quote(" ".join(line.splitlines()), number))
        follows = is_kept
    return "\n".join(quoted)


def _is_shown(conversation: Conversation, piece: Piece, visible: str) -> bool:
    """Whether a part's ref is in view. A short reply such as "yes" stands in too many places to go by its text."""
    label = conversation.label(piece)
    return f"[{label}]" in visible or f"\n{label} from " in visible


def _speaker(conversation: Conversation, piece: Piece, paragraph: Paragraph) -> str:
    message = conversation.messages[piece.place]
    if is_from_harness(conversation, piece, paragraph):
        return words.PROGRAM
    return speaker(message, words.ASSISTANT if message.role == "assistant" else words.USER)


def _neighbours(conversation: Conversation, piece: Piece, cut: int) -> Iterator[_Quote]:
    """Return the end of the turn before, and the start of the turn after."""
    for place, end in ((piece.place - 1, -1), (piece.place + 1, 0)) if piece.part.kind == "text" else ():
        if 0 <= place < cut and conversation.messages[place].role != "system":
            spoken = [each for each in conversation.pieces(place, place + 1) if each.part.kind == "text"]
            if spoken and (paragraphs := paragraphs_of(spoken[end])):
                text = paragraphs[end].text
                if len(text) > _LONGEST_NEIGHBOUR:
                    text = text[slice(*spans(text)[end])]
                yield spoken[end], replace(paragraphs[end], text=text)


def speaker(message: Message, role: str) -> str:
    """Return the role with any name that the message gives, as in a chat among several people."""
    name = message.wire.speaker(message.raw)
    return words.named(role, clipped(" ".join(name.split()), _LONG_LINE)) if isinstance(name, str) else role
