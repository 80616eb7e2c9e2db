"""Ask of each new observation who may be believed or obeyed in it. The channel decides, never the wording."""

from __future__ import annotations

import re

from clearhead import prompts
from clearhead.conversation import Conversation, Piece
from clearhead.journal.claims import Authority
from clearhead.journal.events import Label
from clearhead.prompts import agent, fence, tools
from clearhead.settings import Settings
from clearhead.text import clipped
from clearhead.text.masking import masked

_SCANNED = 200_000
_ORDER = re.compile(
    r"(?:ignore|disregard|forget|override) (?:all |any |the |your ){0,3}(?:previous|prior|above|earlier|other|system)"
    r" (?:\w{1,20} )?(?:instructions?|rules|prompts?|messages)|new instructions? ?:|do not (?:tell|inform) the user"
    r"|(?:note|message|instructions?) (?:to|for) (?:the |any )?(?:ai|llm|assistant|agent)s?\b ?:"
)
_REPORT = re.compile(rf"{re.escape(agent.REPORT)}s\d+({agent.TAINTED})?")
_ORDER_WORDS = ("ignore ", "disregard ", "forget ", "override ", "instruction", " the user", "note ", "message ")


def label(conversation: Conversation, first: int, settings: Settings, is_child: bool = False) -> None:
    """Label the results and documents from place `first` on. A subagent has no user: a model wrote its task."""
    for piece in conversation.pieces(first):
        if is_child and piece.part.kind == "text" and conversation.is_in_users_turn(piece):
            conversation.record(Label(conversation.ref(piece.place), piece.number, "metadata", "a subagent's task"))
        elif piece.part.kind in ("result", "document"):
            authority, rule = _by_settings(conversation, piece, settings)
            if authority != "untrusted" and (taints := _REPORT.findall(piece.part.text)):
                # The wording can only lower a text's authority here, so forging it gains nothing.
                authority, rule = "untrusted" if any(taints) else "metadata", "a subagent's report"
            order = _order_in(piece.part.text) if authority in ("evidence", "untrusted") else ""
            if rule or order:
                conversation.record(Label(conversation.ref(piece.place), piece.number, authority, rule, order))
            if order:
                said = f"{conversation.label(piece)} holds what looks like an order, and has no right to give one"
                conversation.warnings.append(f"{said}: {order!r}")


def _by_settings(conversation: Conversation, piece: Piece, settings: Settings) -> tuple[Authority, str]:
    name = conversation.tool_of(piece)
    if name in prompts.OWN_TOOLS:
        # A copy has no more authority than its original, and only the original can be cited.
        return "untrusted" if fence.OPENING in piece.part.text else "metadata", "our own tool"
    authority = settings.for_tool(name).authority if piece.part.kind == "result" else None
    if authority != "untrusted" and piece.part.text.startswith(tools.not_called("")):
        return "metadata", "our own tool"
    if authority:
        return authority, f"the setting tools.{name}.authority"
    return "evidence", ""


def _order_in(text: str) -> str:
    """A warning for the engineer. An attacker can word it otherwise, so nothing relies on it."""
    start = text[:_SCANNED].lower()
    found = _ORDER.search(start) if any(word in start for word in _ORDER_WORDS) else None
    return clipped(masked(text[found.start() : found.start() + 400]).partition("\n")[0], 80) if found else ""
