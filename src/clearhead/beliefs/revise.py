"""Set a checked claim beside those already held: it adds, confirms, disputes or supersedes."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping

from msgspec.structs import replace

from clearhead.beliefs import gate, support
from clearhead.beliefs.gate import INSTRUCTIONS, Proposal, Refused
from clearhead.beliefs.revoking import revokes
from clearhead.beliefs.state import claims_of
from clearhead.conversation import Conversation
from clearhead.journal.claims import Claim, Revision, Update, Writer
from clearhead.prompts import beliefs as prompts

_STATEMENTS = ("fact", "decision", "assumption")
_MOST_OPEN = 20


def revisions(conversation: Conversation, proposal: Proposal, writer: Writer, stop: int) -> list[Revision]:
    """What a proposal changes, its own claim first. Raises `Refused`."""
    held, target = conversation.branch.claims, None
    if proposal.replaces:
        everything = held if proposal.replaces in held else {claim.id: claim for claim in claims_of(conversation)}
        if (target := everything.get(proposal.replaces)) is None:
            raise Refused(prompts.no_such_claim(proposal.replaces[:40]))
        if not (proposal.text or proposal.quote):
            if bar := _bar(conversation, target, None, writer):
                raise Refused(bar)
            return [Revision(replace(target, current=False, time=conversation.now), "superseded", prompts.WITHDRAWN)]

    claim, reason = gate.checked(conversation, proposal, writer, stop)
    if claim.id in held and _may_differ(held[claim.id], claim):
        claim = replace(claim, id=gate.claim_id(claim.kind, claim.sources[-1].quote, claim.id))
    if target and (bar := _bar(conversation, target, claim, writer)):
        if any(support.agree(side.text, claim.text) for side in target.sides):
            return [Revision(target, "confirmed", bar)]
        return [Revision(claim, "added", f"{reason}; {bar}")] if claim.id not in held else _again(held, claim, bar)
    if target and target.id == claim.id:
        return [Revision(claim, "confirmed", reason)]
    rival = target or _rival(held.values(), claim)
    if rival is None or rival.id == claim.id:
        return _again(held, claim, reason) if claim.id in held else [Revision(claim, "added", reason)]
    is_beside = target is None and claim.kind in _STATEMENTS
    if is_beside and _cannot_compare(rival, claim):
        return _again(held, claim, reason) if claim.id in held else [Revision(claim, "added", reason)]
    if is_beside and (settled := _agreed(rival, claim, reason) or _disputed(rival, claim)):
        return [settled]
    if bar := _bar(conversation, rival, claim, writer):
        if claim.id in held and not held[claim.id].current:
            return [Revision(held[claim.id], "superseded", prompts.ALREADY_SUPERSEDED)]
        return [Revision(claim, "added", f"{reason}; {bar}")]
    superseded = Revision(replace(rival, current=False), "superseded", prompts.replaced_by(claim.id))
    return [Revision(claim, "added", reason), superseded]


def update(conversation: Conversation, changes: Iterable[Revision], writer: Writer, call: str = "") -> Update:
    """The event for some revisions, with what they leave open and what comes next."""
    changes = tuple(changes)
    claims = conversation.branch.claims | {revision.claim.id: revision.claim for revision in changes}
    current = [claim for claim in claims.values() if claim.current]
    still_open = tuple(_open(current))[-_MOST_OPEN:]
    following = [claim.text for claim in current if claim.kind == "next"]
    return Update(writer, conversation.now, changes, still_open, following[-1] if following else "", call)


def _open(claims: Iterable[Claim]) -> Iterator[str]:
    for claim in claims:
        if claim.kind in ("question", "blocker") or claim.status == "disputed" or claim.progress == "proposed":
            yield prompts.headline(claim)


def _again(held: Mapping[str, Claim], claim: Claim, reason: str) -> list[Revision]:
    """Saying a thing again never lowers it, and never settles a dispute."""
    known = held[claim.id]
    is_weaker = claim.status != "verified" or (prompts.is_users_word(claim) and not prompts.is_users_word(known))
    if known.current and (known.status == "disputed" or (known.status == "verified" and is_weaker)):
        return [Revision(known, "confirmed", prompts.ALREADY_HELD)]
    if (
        not known.current
        and known.kind in INSTRUCTIONS
        and claim.writer != "program"
        and claim.sources == known.sources
    ):
        return [Revision(known, "superseded", prompts.ALREADY_SUPERSEDED)]
    if known.current and known.writer == "program" and claim.status != "verified":
        claim = replace(claim, writer="program")
    sources = claim.sources or known.sources
    return [Revision(replace(claim, sources=sources), "confirmed" if known.current else "added", reason)]


def _rival(held: Iterable[Claim], claim: Claim) -> Claim | None:
    """The claim that holds the same place: there is one objective, one next action, and one view of each thing."""
    current = [each for each in held if each.current]
    if claim.kind in ("objective", "next"):
        rivals = [each for each in current if each.kind == claim.kind]
    elif claim.about and claim.kind in (*_STATEMENTS, "action"):
        kinds = _STATEMENTS if claim.kind in _STATEMENTS else (claim.kind,)
        rivals = [each for each in current if each.about == claim.about and each.kind in kinds]
    else:
        return None
    return max(reversed(rivals), key=lambda each: each.status in ("verified", "disputed"), default=None)


def _may_differ(known: Claim, claim: Claim) -> bool:
    """Whether a guess cites a new sentence, which may deny a verified claim whose words the guess repeats."""
    quotes = {source.quote for source in claim.sources} - {"", *(source.quote for source in known.sources)}
    return known.status == "verified" and claim.status == "inferred" and bool(quotes)


def _cannot_compare(rival: Claim, claim: Claim) -> bool:
    """Whether the two neither plainly agree nor plainly differ. Both are then held, each with its sentence."""
    if support.agree(rival.text, claim.text):
        return _may_differ(rival, claim)
    return rival.status == claim.status == "verified" and support.may_agree(rival.text, claim.text)


def _agreed(rival: Claim, claim: Claim, reason: str) -> Revision | None:
    if not any(support.agree(side.text, claim.text) for side in rival.sides or [rival]):
        return None
    if rival.status == "disputed" or (rival.status == "verified" and claim.status != "verified"):
        return Revision(rival, "confirmed", prompts.ALREADY_HELD)
    sources = (*rival.sources, *claim.sources) if rival.status == claim.status else claim.sources
    return Revision(replace(claim, id=rival.id, sources=tuple(dict.fromkeys(sources))[-3:]), "confirmed", reason)


def _disputed(rival: Claim, claim: Claim) -> Revision | None:
    """Only sources of like standing can dispute: a web page does not unsettle what the user said."""
    if not _standing(claim) or _standing(claim) != _standing(rival) or claim.sources == rival.sources:
        return None
    is_users = all(map(prompts.is_from_user, rival.sources)) and claim.sources[-1].author == "user"
    if is_users and (claim.status == "verified" or rival.status == "inferred"):
        return None  # the user's later word replaces their earlier one
    sides = tuple(sorted([*(rival.sides or [rival]), claim], key=lambda side: side.sources[-1].date))
    text, sources = prompts.either([side.text for side in sides]), tuple(side.sources[-1] for side in sides)
    dispute = replace(claim, id=rival.id, kind="fact", text=text, status="disputed", sources=sources, sides=sides)
    return Revision(dispute, "disputed", prompts.disagree([source.ref for source in sources]))


def _standing(claim: Claim) -> str:
    authorities = {source.authority for source in claim.sources if source.quote}
    return "trusted" if authorities & {"instruction", "evidence"} else "untrusted" if "untrusted" in authorities else ""


def _bar(conversation: Conversation, old: Claim, new: Claim | None, writer: Writer) -> str:
    """Why a claim may not be superseded, if it may not. The program speaks for the system, and may."""
    if writer == "program" and not (new and _standing(new) == "untrusted"):
        return ""
    if old.kind in INSTRUCTIONS:
        is_later = new and new.status == "verified" and _rank(conversation, new) > _rank(conversation, old)
        is_meant = new and (old.kind == "objective" or revokes(new.sources[-1].quote, old.text)) if is_later else False
        return "" if is_meant else prompts.stands_until_changed(old.id)
    if new and _standing(old) == "trusted" and -1 < _rank(conversation, new) < _rank(conversation, old) < float("inf"):
        return prompts.stands_until_changed(old.id)
    if old.status == "disputed" and new and set(new.sources) <= set(old.sources):
        return prompts.stands_until_settled(old.id)
    is_firm = old.writer == "program" if old.kind == "blocker" else old.status in ("verified", "disputed")
    if not is_firm:
        return ""
    if not (new and new.status == "verified" and _is_on_topic(old, new)):
        return prompts.stands_until_disproved(old.id)
    is_theirs = old.sources and all(map(prompts.is_from_user, old.sources))
    is_theirs_to_change = is_theirs or old.kind == new.kind == "decision"
    return prompts.stands_against_the_user(old.id) if prompts.is_users_word(new) and not is_theirs_to_change else ""


def _is_on_topic(old: Claim, new: Claim) -> bool:
    return bool(old.about and old.about == new.about) or support.shares_a_topic(old.text, new.text)


def _rank(conversation: Conversation, claim: Claim) -> float:
    """The system and its program outrank the user, and the user's later words their earlier ones."""
    source = claim.sources[-1] if claim.sources else None
    if source is None or source.authority != "instruction":
        return float("inf") if claim.writer == "program" else -1
    return float("inf") if source.message is None else conversation.places().get(source.message, -1)
