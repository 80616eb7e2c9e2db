"""The sections that serve the newest turn: what answers a request that has just come, and results not yet read."""

from __future__ import annotations

from clearhead import prompts
from clearhead.checkpoint.section import Section
from clearhead.conversation import Conversation
from clearhead.journal.rules import ASKED
from clearhead.prompts import checkpoint
from clearhead.retrieval import history
from clearhead.retrieval.history import quote_hits
from clearhead.retrieval.search_request import SearchRequest, requested
from clearhead.settings import CONVERSATION, Retrieval
from clearhead.shaping import Shaping
from clearhead.text import tokens
from clearhead.text.masking import masked
from clearhead.text.tokens import line_cost
from clearhead.toolcalls import call_behind, describe

_ASKED_HITS, _GUESSES = 6, 3


def what_was_asked(conversation: Conversation, cut: int, retrieval: Retrieval, allowance: int, in_view: str) -> Section:
    """Return the section with what answers a request that has just come. A few guesses are worth their room."""
    request = conversation.request_before(len(conversation.messages))
    if not request or request[0].place < len(conversation.messages) - 1 or not retrieval.allows(CONVERSATION):
        return Section()
    need = SearchRequest(requested(conversation))
    best = history.best_hits(
        history.ranked(conversation, need, cut), need, _ASKED_HITS, _GUESSES if need.is_question else 1
    )
    visible = history.visible_text(conversation, cut, in_view)
    found = quote_hits(conversation, best, cut, allowance - line_cost(checkpoint.ASKED), visible)
    text = f"{checkpoint.ASKED}\n{found.text}" if found.text else ""
    return Section(text, found.places, reasons=dict.fromkeys(found.refs, ASKED))


def unread_results(conversation: Conversation, shaping: Shaping, start: int, cut: int, allowance: int) -> Section:
    """Return the section with the results from place `start` on, which are folded before the model has read them."""
    results = [piece for piece in conversation.pieces(start, cut) if piece.part.kind == "result"]
    lines, left = [checkpoint.NEWEST], allowance - line_cost(checkpoint.NEWEST)
    places, warnings = set[int](), list[str]()
    for waiting, piece in enumerate(sorted(results, key=lambda piece: len(piece.part.text))):
        call = call_behind(conversation, piece)
        title = prompts.quoted_from(conversation.label(piece), describe(call) if call else prompts.ORIGINS["result"])
        cap, text = left // (len(results) - waiting) - line_cost(title), conversation.shown_text(piece)
        if not tokens.fits(_quoted(text), cap) and shaping.may_shorten(conversation, piece):
            text, _, faults = shaping.shorten(conversation, piece, conversation.meter.scale(cap * 3 // 4))
            warnings += faults
        if tokens.fits(_quoted(text), cap) or not shaping.may_shorten(conversation, piece):
            lines += [title, _quoted(text)]
            left -= line_cost(title) + line_cost(_quoted(text))
            places |= {piece.place, (conversation.call_of(piece) or piece).place}
    return Section("\n".join(lines) if places else "", places, warnings)


def _quoted(text: str) -> str:
    return "\n".join(map(prompts.quote, masked(text).splitlines()))
