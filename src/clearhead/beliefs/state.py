"""The whole belief state, from what was written and what follows from the events, and its text for a model."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from clearhead.beliefs.citations import day
from clearhead.beliefs.gate import LONGEST_TEXT, claim_id
from clearhead.conversation import Conversation, Piece
from clearhead.journal.claims import Citation, Claim, Kind, Progress
from clearhead.prompts import RecallAddress, counted, page_rest
from clearhead.prompts import beliefs as prompts
from clearhead.retrieval.refs import text_of
from clearhead.text import clipped, tokens, words
from clearhead.text.masking import masked
from clearhead.text.rules import rules_in
from clearhead.toolcalls import calls_in, describe, ending
from clearhead.wire.harness import own_words

_ASSENT = frozenset(words("yes ok okay sure fine good great thanks thank continue go ahead proceed tak da dalej"))
_PROGRESS: dict[str, Progress] = {"succeeded": "done", "failed": "failed", "denied": "failed"}
# In characters. Enough to tell a request from a mere "yes".
_LOOKED_AT = 200

_ORDER = ("constraint", "objective", "next", "blocker", "question", "decision", "fact", "assumption", "action")
# Kept for the line that says how many claims were left out.
_MARKER_TOKENS = 28


def claims_of(conversation: Conversation) -> list[Claim]:
    """Return all claims, even superseded ones. A written claim replaces one from the events that says the same."""
    found = {claim.id: claim for claim in (*_instructions(conversation), *_actions(conversation))}
    return list((found | conversation.branch.claims).values())


def _instructions(conversation: Conversation) -> Iterator[Claim]:
    """Yield the user's requests and rules as claims. The objective is the latest request that is more than a "yes"."""
    said = [
        (piece, own_words(piece.part.text).text.strip())
        for piece in filter(conversation.is_users, conversation.pieces())
    ]
    requests = [pair for pair in said if not _ASSENT.issuperset(words(pair[1][:_LOOKED_AT]))] or said[-1:]
    for piece, text in requests:
        yield _from(
            conversation, piece, "objective", clipped(masked(text), LONGEST_TEXT), current=piece is requests[-1][0]
        )
    for piece, text in said:
        yield from (_from(conversation, piece, "constraint", " ".join(rule.split())) for rule in rules_in(text))


def _from(conversation: Conversation, piece: Piece, kind: Kind, text: str, current: bool = True) -> Claim:
    time, source = conversation.time(piece.place), _citation(conversation, piece, text)
    return Claim(claim_id(kind, text), kind, text, "verified", "events", time, (source,), current=current)


def _actions(conversation: Conversation) -> Iterator[Claim]:
    """Yield a claim for each tool call, which quotes its result.

    One of unknown outcome is neither done nor verified.
    """
    for made in calls_in(conversation):
        call = made.piece
        text = describe(made.call)
        shown_by = made.result or made.piece
        if made.result:
            text += f" -> {ending(made)}"
        progress = _PROGRESS.get(made.call.outcome, "proposed")
        is_shown = conversation.authority(shown_by) in ("instruction", "evidence") and made.call.outcome != "unknown"
        yield Claim(
            claim_id("action", text, conversation.label(call)),
            "action",
            text,
            "verified" if is_shown else "inferred",
            "events",
            conversation.time(shown_by.place),
            (_citation(conversation, shown_by, ""),),
            progress=progress,
        )


def _citation(conversation: Conversation, piece: Piece, quote: str) -> Citation:
    author, time = text_of(conversation, piece).author, conversation.time(piece.place)
    return Citation(conversation.label(piece), author, conversation.authority(piece), quote, day(time))


class RenderedClaims(NamedTuple):
    """Claims as text for a model, with a warning if a constraint did not fit."""

    text: str
    refs: tuple[int, ...]
    """Of the messages that it quotes."""
    warnings: list[str]


def claims_to_show(conversation: Conversation, with_briefs: bool = False) -> list[Claim]:
    """Return the current claims, and the lifted rules, since the user's words that gave those are still quoted.

    A checkpoint shows a brief itself, and so leaves out the claims that were made of it.
    """
    claims = (each for each in conversation.branch.claims.values() if with_briefs or each.writer != "brief")
    return [claim for claim in claims if claim.current or (claim.kind == "constraint" and claim.sources)]


def render_claims(
    conversation: Conversation, claims: Iterable[Claim], heading: str, allowance: int, for_rules: int
) -> RenderedClaims:
    """Return the claims as text under a heading.

    Constraints may take `for_rules` tokens. The others get what they leave of `allowance`, most needed first.
    """
    claims = list(claims)
    used = tokens.count(heading) + _MARKER_TOKENS
    kept = {}
    rules_lost = 0
    for claim in sorted(claims, key=_priority):
        is_rule = claim.kind == "constraint" and claim.current
        cost = tokens.count(entry := prompts.entry(claim)) + 1
        if used + cost <= (for_rules if is_rule else allowance) and (is_rule or not rules_lost):
            kept[claim.id], used = entry, used + cost
        else:
            rules_lost += is_rule
    shown = sorted((claim for claim in claims if claim.id in kept), key=lambda claim: _ORDER.index(claim.kind))
    lines = [heading, *(kept[claim.id] for claim in shown)]
    if len(shown) < len(claims):
        lines.append(prompts.omitted(len(claims) - len(shown), rules_lost, conversation.can_recall))
    cited = (source.message for claim in shown for source in claim.sources)
    warnings = []
    if rules_lost:
        warnings.append(f"{counted(rules_lost, 'constraint')} did not fit: raise the budget or shares.state")
    return RenderedClaims(
        "\n".join(lines) if claims else "", tuple({ref for ref in cited if ref is not None}), warnings
    )


def page_of_claims(conversation: Conversation, offset: object, cap: int) -> str:
    """Return a page of whole claims for `context_recall`, most needed first. The offset counts claims."""
    claims = sorted(claims_to_show(conversation, with_briefs=True), key=_priority)
    first = int(str(offset)[:9]) if str(offset).isdecimal() else 0
    lines = list[str]()
    used = _MARKER_TOKENS
    for number, claim in enumerate(claims[first:], first):
        if (used := used + tokens.count(entry := prompts.entry(claim)) + 1) > cap and lines:
            rest = page_rest(
                RecallAddress(prompts.STATE_REF, True), counted(len(claims) - number, "claim"), offset=number
            )
            return "\n".join([*lines, rest])
        lines.append(entry)
    return "\n".join(lines) or prompts.NOTHING_HELD


def _priority(claim: Claim) -> tuple[bool, int, bool, float]:
    """Return a sort key: unsettled before settled, a verified fact before a guess, and then the newer first."""
    is_unsettled = claim.status == "disputed" or claim.progress in ("proposed", "failed")
    rank = _ORDER.index("question" if is_unsettled else claim.kind)
    return not claim.current, rank, claim.status != "verified", -claim.time
