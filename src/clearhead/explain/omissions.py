"""Why a text is not in a packet, in words for a person, with the setting that would change it."""

from __future__ import annotations

from typing import Literal, NamedTuple

from clearhead import prompts
from clearhead.conversation import Conversation, Piece
from clearhead.journal import rules
from clearhead.journal.claims import Revision
from clearhead.journal.events import Edit, Rejection, Search
from clearhead.policies.builtin import Summary
from clearhead.shapers import SHAPERS
from clearhead.text import clipped

Outcome = Literal[
    "seen", "cut", "folded", "refused", "outranked", "held back", "removed", "later", "other fork", "never", "unknown"
]

_QUERY_WIDTH = 80
_BUDGET = "the setting budget (the most tokens in one request)"
_MEANINGS = {
    "cap": "the most tokens kept of one result",
    "tool_budget": "the room for the tools' definitions",
    "passages": "how many passages a search may show",
    "evidence": "the part of a request that is kept for files, results and retrieved passages",
    "state": "the part of a request that is kept for Clearhead's record of the work",
}
"""By the last part of a setting's name."""
_FILTER_SETTINGS: dict[rules.Filter | None, str] = {
    "domain": "retrieval.allow_domains or retrieval.deny_domains",
    "no url": "retrieval.allow_domains",
    "field": "retrieval.filters",
    "undated": "retrieval.undated",
    "date": "retrieval.after, retrieval.before or retrieval.max_age_days",
}
_QUOTED_IN_PART = {
    rules.FILE_IN_HAND: (
        "That record keeps the parts of the file that are most in use, as they stand after the agent's edits."
        " This text is in another part, or has been changed since."
    ),
    rules.RESULT_IN_HAND: "That record keeps the parts of the result that are most in use, and this is in another.",
    rules.ASKED: "That record keeps the passages of it that match the user's request, and this is in another.",
}


class OmissionReason(NamedTuple):
    """Why a text is not in a packet, and what the user could change."""

    outcome: Outcome
    rule: str
    story: str
    """What happened. It follows the words "At step 12, "."""
    setting: str = ""
    advice: str = ""


REMOVED = OmissionReason("removed", "the caller", "your program stopped sending it. Clearhead had no part in that.")
WITHDRAWN = OmissionReason("removed", "withdrawn", "Clearhead put the original text back in its place.")
UNQUOTED = OmissionReason(
    "cut",
    "excerpt",
    "a search found that passage, and only the part that matched best was quoted.",
    "retrieval.passages",
    "Shorter sections in the source are quoted whole, and retrieval.passages lets more of them through.",
)


def cut(conversation: Conversation, piece: Piece, edit: Edit) -> OmissionReason:
    """Explain a text that an edit left out of its message."""
    rule, tool = rules.base_rule(edit.rule), conversation.tool_of(piece)
    sizes = f"from {len(piece.part.text):,} to {len(edit.text):,} characters"
    shaper = "Clearhead" if rule in SHAPERS else f"the rule {rule!r}"
    if edit.action == "drop":
        story = "the reasoning was dropped: the provider refuses it once anything before it has changed."
        return OmissionReason("cut", edit.rule, story)
    if rule == rules.FENCED:
        story = "the result was marked as untrusted, which alters any text in it that poses as an instruction's label."
        setting = f"tools.{tool}.authority"
        return OmissionReason(
            "cut", rule, story, setting, f'Change the setting {setting} to "evidence" if you trust this tool.'
        )
    if piece.part.media:
        story = f"the {piece.part.media} was replaced by a placeholder, to fit the request."
        return OmissionReason("cut", rule, story, "budget", f"Raise {_BUDGET}, or max_bytes if you have lowered that.")
    if rules.is_to_fit_budget(edit.rule):
        story = f"{shaper} shortened it {sizes}, to fit the budget, and left this out."
        return OmissionReason("cut", edit.rule, story, "budget", f"Raise {_BUDGET}.{_recall(conversation)}")
    if edit.forced or len(edit.text) >= len(piece.part.text):
        return OmissionReason("cut", rule, f"{shaper} rewrote it, and left this out.")
    setting = f"tools.{tool}.cap" if tool else "cap"
    whole = f", or set tools.{tool}.shorten to false to keep this tool's results whole" if tool else ""
    story = f"{shaper} shortened it {sizes}, and left this out."
    if rule == rules.POINTER:
        story = "it only repeated the result before, so a note that says so was sent in its place."
    return OmissionReason("cut", rule, story, setting, f"Raise {_named(setting)}{whole}.{_recall(conversation)}")


def folded(conversation: Conversation, piece: Piece) -> OmissionReason:
    """Explain a text whose message was folded into a checkpoint."""
    checkpoint = conversation.branch.checkpoint
    assert checkpoint, "only a checkpoint folds"
    if checkpoint.method != rules.QUOTED:
        setting, kept = "policy", "That record is a summary, and does not repeat this word for word."
    elif reason := checkpoint.promoted.get(conversation.label(piece)):
        setting, kept = "shares.evidence", _QUOTED_IN_PART.get(reason, "That record quotes other parts of it.")
    elif piece.part.kind in ("result", "document"):
        setting = "shares.evidence"
        kept = "That record keeps passages of the files and results that are most in use, and this is not among them."
    elif conversation.is_users(piece):
        setting, kept = "shares.state", "That record does not keep these words of the user's."
    elif piece.part.kind in ("text", "call") and conversation.messages[piece.place].role == "assistant":
        setting, kept = "budget", "That record tells the agent's remarks and calls in short, and leaves this out."
    else:
        setting, kept = "budget", "That record does not quote this."
    return _at_checkpoint(conversation, "older messages, that one among them, with a shorter record", kept, setting)


def replaced(conversation: Conversation, origin: str, layer: str) -> OmissionReason:
    """Explain a text of Clearhead's own, in the last checkpoint or a note, that a new checkpoint replaced."""
    checkpoint = conversation.branch.checkpoint
    setting = f"shares.{layer}" if checkpoint and checkpoint.method == rules.QUOTED else "policy"
    return _at_checkpoint(
        conversation, f"{origin} with a new record of the work", "That record does not repeat this.", setting
    )


def held_back(tool: str) -> OmissionReason:
    """Explain a tool that was not declared."""
    story = f"the tool was held back, since the tools do not all fit. The model can find it with {prompts.TOOLS}."
    setting = f"tools.{tool}.pinned"
    return OmissionReason(
        "held back",
        "tool budget",
        story,
        setting,
        f"Change the setting {setting} to true, so that it is always sent, or raise {_named('tool_budget')}.",
    )


def rejected(search: Search, rejection: Rejection) -> OmissionReason:
    """Explain a candidate that a search found and did not show."""
    reason, found = rejection.reason, f'a search for "{clipped(" ".join(search.query.split()), _QUERY_WIDTH)}" found it'
    if reason == rules.OUTRANKED:
        story = f"{found}, but other passages matched better."
        return OmissionReason(
            "outranked", reason, story, "retrieval.passages", f"Raise {_named('retrieval.passages')}."
        )
    if reason == rules.NO_ROOM:
        story = f"{found}, but there was no room left for it."
        return OmissionReason(
            "outranked", reason, story, "shares.evidence", f"Raise {_named('shares.evidence')}, or {_BUDGET}."
        )
    if reason == rules.WEAK:
        setting = f"retrieval.sources.{rejection.source}.check_relevance"
        return OmissionReason(
            "outranked",
            reason,
            f"{found}, but it matched too weakly.",
            setting,
            f"Change the setting {setting} to false, to let weak matches through.",
        )
    setting = _FILTER_SETTINGS.get(rules.filter_behind(reason), "")
    advice = (
        f"Change the setting {setting}." if setting else "Only a change to the document itself would let it through."
    )
    return OmissionReason(
        "refused", reason, f"{found}, but your rules for searches refused it: {reason}.", setting, advice
    )


def unsearched(source: str) -> OmissionReason:
    """Explain a passage that no search had found."""
    story = f"no search of {source} had yet ranked it among its candidates."
    return OmissionReason(
        "outranked", "not retrieved", story, "", "Searches use the words of the request: try the passage's own."
    )


def claim_not_sent(revision: Revision) -> OmissionReason:
    """Explain a claim that has ended, or found no room."""
    if not revision.claim.current:
        return OmissionReason("removed", "superseded", f"that belief ended: {revision.reason.rstrip('.')}.")
    story = "Clearhead noted it, but had no room for it in the request."
    return OmissionReason(
        "outranked", rules.NO_ROOM, story, "shares.state", f"Raise {_named('shares.state')}, or {_BUDGET}."
    )


def _at_checkpoint(conversation: Conversation, what: str, kept: str, setting: str) -> OmissionReason:
    checkpoint = conversation.branch.checkpoint
    name = f"checkpoint {checkpoint.number if checkpoint else 0}"
    if failure := _failed_summary(conversation):
        setting, kept = "summariser", f"{kept} It was to be a summary, but the summariser failed: {failure}."
    advice = {
        "budget": "what is recorded as a belief stays in view",
        "summariser": "see to the setting summariser, since a summary might have kept it",
        "policy": 'with the setting policy at "belief", Clearhead quotes instead of summarising',
    }.get(setting) or f"raising {_named(setting)} lets the record hold more"
    advice = f"To keep it in view for longer, raise {_BUDGET}. Also, {advice}.{_recall(conversation)}"
    story = f"Clearhead replaced {what}, called {name}{_cause(conversation)}. {kept}"
    return OmissionReason("folded", name, story, setting, advice)


def _named(setting: str) -> str:
    return f"the setting {setting} ({_MEANINGS[setting.rpartition('.')[2]]})"


def _cause(conversation: Conversation) -> str:
    sent = conversation.branch.sent
    return f" (reason: {sent.compaction})" if sent and sent.compaction else ""


def _failed_summary(conversation: Conversation) -> str:
    sent = conversation.branch.sent
    return next(filter(None, (rules.failure_of(Summary.name, each) for each in (sent.warnings if sent else ()))), "")


def _recall(conversation: Conversation) -> str:
    if conversation.can_recall:
        return f" The model could also have fetched it with its tool {prompts.RECALL}."
    # Our tools are declared only beside the caller's.
    return " With the setting own_tools on, the model could fetch it itself." if conversation.request.schemas else ""
