"""The written claims as text for a model, within an allowance."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from clearhead.conversation import Conversation
from clearhead.journal.claims import Claim
from clearhead.prompts import RecallAddress, counted, page_rest
from clearhead.prompts import beliefs as prompts
from clearhead.text import tokens

_ORDER = ("constraint", "objective", "next", "blocker", "question", "decision", "fact", "assumption", "action")
_MARKER_TOKENS = 28


class Told(NamedTuple):
    text: str
    refs: tuple[int, ...]
    """Of the messages that it quotes."""
    warnings: list[str]


def worth_telling(conversation: Conversation, with_briefs: bool = False) -> list[Claim]:
    """The current claims, and rules that no longer hold, since the user's words that gave them are still quoted.

    A checkpoint shows a brief itself, and so leaves out the claims that were made of it.
    """
    claims = (each for each in conversation.branch.claims.values() if with_briefs or each.writer != "brief")
    return [claim for claim in claims if claim.current or (claim.kind == "constraint" and claim.sources)]


def tell(conversation: Conversation, claims: Iterable[Claim], heading: str, allowance: int, for_rules: int) -> Told:
    """Constraints may take `for_rules` tokens. The others get what they leave of `allowance`, most needed first."""
    claims = list(claims)
    used, kept, rules_lost = tokens.count(heading) + _MARKER_TOKENS, {}, 0
    for claim in sorted(claims, key=_need):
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
    warnings = [f"{counted(rules_lost, 'constraint')} did not fit: raise the budget or shares.state"] * bool(rules_lost)
    return Told("\n".join(lines) if claims else "", tuple({ref for ref in cited if ref is not None}), warnings)


def page(conversation: Conversation, offset: object, cap: int) -> str:
    """Whole claims, most needed first. The offset counts claims."""
    claims = sorted(worth_telling(conversation, with_briefs=True), key=_need)
    first, lines, used = int(str(offset)[:9]) if str(offset).isdecimal() else 0, list[str](), _MARKER_TOKENS
    for number, claim in enumerate(claims[first:], first):
        if (used := used + tokens.count(entry := prompts.entry(claim)) + 1) > cap and lines:
            rest = page_rest(
                RecallAddress(prompts.STATE_REF, True), counted(len(claims) - number, "claim"), offset=number
            )
            return "\n".join([*lines, rest])
        lines.append(entry)
    return "\n".join(lines) or prompts.NOTHING_HELD


def _need(claim: Claim) -> tuple[bool, int, bool, float]:
    """What is unsettled comes before what is settled, a verified fact before a guess, and then the newer."""
    is_unsettled = claim.status == "disputed" or claim.progress in ("proposed", "failed")
    rank = _ORDER.index("question" if is_unsettled else claim.kind)
    return not claim.current, rank, claim.status != "verified", -claim.time
