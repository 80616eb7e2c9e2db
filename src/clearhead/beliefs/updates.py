"""Turn a proposed claim into an update, which adds to, confirms, disputes or supersedes the claims already held.

The program proposes through `Beliefs`, and the model through `context_update`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import get_args

import msgspec
from msgspec.structs import replace

from clearhead import prompts as common
from clearhead.beliefs import gate, support
from clearhead.beliefs.gate import INSTRUCTIONS, Proposal, Refused
from clearhead.beliefs.memory import Memory, promote, retract
from clearhead.beliefs.state import claims_of
from clearhead.beliefs.support import revokes
from clearhead.conversation import Conversation, Decision
from clearhead.errors import RequestError
from clearhead.intake import call_key
from clearhead.journal.claims import Claim, Kind, Progress, Revision, Update, Writer
from clearhead.journal.events import Event
from clearhead.prompts import beliefs as prompts
from clearhead.prompts.tools import CUT_OFF
from clearhead.text import mend

Session = Callable[[bool], AbstractContextManager[tuple[Conversation, str, Callable[[Update], None]]]]
"""Gives the conversation as it now stands, its name, and a function that journals an update, if one is announced."""

_KINDS = f"; the kinds are {', '.join(get_args(Kind))}"
# In one call. Each is looked for in the whole history.
_MOST_CLAIMS = 50

_STATEMENTS = ("fact", "decision", "assumption")
# Every update stores what is still open, so only the newest are listed.
_MOST_OPEN = 20


class Beliefs:
    """The program's view of the belief state. Iterate over it for the current claims."""

    def __init__(self, session: Session, memory: Memory | None) -> None:
        self._session, self._memory = session, memory

    def __iter__(self) -> Iterator[Claim]:
        with self._session(False) as (conversation, _, _):
            return iter([claim for claim in claims_of(conversation) if claim.current])

    def __getitem__(self, id: str) -> Claim:
        """Return a claim by its id, even a superseded one."""
        with self._session(False) as (conversation, _, _):
            if (claim := next((each for each in claims_of(conversation) if each.id == id), None)) is None:
                raise RequestError(prompts.no_such_claim(id))
            return claim

    def __len__(self) -> int:
        return sum(1 for _ in self)

    @property
    def updates(self) -> list[Update]:
        """Every change to the state, oldest first."""
        with self._session(False) as (conversation, _, _):
            return conversation.branch.of(Update)

    def add(
        self,
        kind: Kind,
        text: str = "",
        *,
        quote: str = "",
        ref: str = "",
        about: str = "",
        progress: Progress | None = None,
        replaces: str = "",
    ) -> Revision:
        """Add a claim. Return how it is held, and why. Only messages that have been through `prepare` can be quoted."""
        return self._write(
            kind=kind, text=text, quote=quote, ref=ref, about=about, progress=progress, replaces=replaces
        )

    def close(self, id: str) -> Revision:
        """Mark a question answered, a blocker cleared, or any other claim superseded."""
        return self._write(replaces=id)

    def remember(self, id: str, reason: str) -> None:
        """Promote a claim to long-term memory."""
        claim = self[id]
        with self._session(True) as (conversation, name, record):
            try:
                revision = Revision(claim, "remembered", reason)
                record(remember(conversation, self._memory, revision, "program", name))
            except Refused as refusal:
                raise RequestError(f"cannot remember {id}: {refusal}") from None

    def _write(self, **fields: object) -> Revision:
        with self._session(True) as (conversation, name, record):
            try:
                proposal = proposal_of(fields)
                update = write(conversation, proposal, "program", len(conversation.messages))
            except Refused as refusal:
                hint = "" if fields.get("kind", "fact") in get_args(Kind) else _KINDS
                raise RequestError(f"bad claim: {refusal}{hint}") from None
            withdraw_memories(self._memory, update.revisions, name)
            record(update)
            return update.revisions[0]


def write(conversation: Conversation, proposal: Proposal, writer: Writer, stop: int, call: str = "") -> Update:
    """Return the update that a proposal makes. Only the first `stop` messages can be cited. Raises `Refused`."""
    return update_of(conversation, revisions_for(conversation, proposal, writer, stop), writer, call)


def remember(
    conversation: Conversation, memory: Memory | None, revision: Revision, writer: Writer, name: str
) -> Update:
    """Promote a revision's claim to long-term memory, and return the update that records it. Raises `Refused`."""
    claim = revision.claim
    if claim.progress in ("proposed", "failed"):  # a memory has no progress, and would read as a deed
        claim = msgspec.structs.replace(claim, text=prompts.not_done(claim))
    promote(memory, claim, writer, revision.reason, name)
    return update_of(conversation, [revision], writer)


def withdraw_memories(memory: Memory | None, revisions: Sequence[Revision], name: str) -> None:
    """Delete this conversation's memories of the claims that these revisions supersede or dispute."""
    retract(memory, {each.claim.id for each in revisions if each.change in ("superseded", "disputed")}, name)


def answer(
    conversation: Conversation, arguments: Mapping[str, object], memory: Memory | None, name: str
) -> tuple[str, list[Event]]:
    """Return the result of `context_update`, which says how each claim is held and why, and its updates."""
    first = len(conversation.events)
    lines, call = [], call_key(common.UPDATE, arguments)
    for given in _listed(arguments):
        try:
            proposal = proposal_of(given)
            update = write(conversation, proposal, "model", len(conversation.messages), call)
            conversation, revisions = conversation.plus([update]), update.revisions
            lines += [prompts.told(revision.claim, revision.reason) for revision in revisions]
            withdraw_memories(memory, revisions, name)
        except Refused as refusal:
            lines.append(prompts.not_recorded(str(refusal)))
            continue
        try:
            if proposal.remember:
                promotion = Revision(revisions[0].claim, "remembered", proposal.remember)
                conversation = conversation.plus([remember(conversation, memory, promotion, "model", name)])
                lines.append(prompts.REMEMBERED)
        except Refused as refusal:
            lines.append(prompts.not_remembered(str(refusal)))
    if isinstance(claims := arguments.get("claims"), list) and len(claims) > _MOST_CLAIMS:
        lines.append(prompts.not_recorded(prompts.too_many(_MOST_CLAIMS)))
    return "\n".join(lines) or prompts.not_recorded(prompts.NO_CLAIM), conversation.events[first:]


def replay_calls(conversation: Conversation) -> list[Decision]:
    """Return the updates that the new messages' own calls ask for and this branch lacks, as after a fork."""
    new, updated = conversation.pieces(conversation.first_new), conversation
    calls = [each for each in new if each.part.kind == "call" and each.part.name == common.UPDATE]
    made = {update.call for update in conversation.branch.of(Update)} if calls else set()
    results = (each.part for each in conversation.pieces(conversation.first_new) if each.part.kind == "result")
    not_run = {part.call_id for part in results if part.text == CUT_OFF} if calls else set()
    for piece in calls:
        if (call := call_key(common.UPDATE, piece.part.arguments)) not in made and piece.part.call_id not in not_run:
            for given in _listed(piece.part.arguments):
                try:
                    updated = updated.plus([write(updated, proposal_of(given), "model", piece.place, call)])
                except Refused:  # the model was told so when it called
                    continue
    return updated.since(conversation)


def proposal_of(given: object) -> Proposal:
    """Return the proposal in a call's arguments, or raise `Refused`.

    Models write `null` for what they leave out, and `status` for `progress`.
    """
    if not isinstance(given, Mapping):
        raise Refused(prompts.NO_CLAIM)
    fields = {mend(key): _mended(value) for key, value in given.items() if value not in (None, "", False)}
    if fields.get("status") in ("done", "failed"):
        fields.setdefault("progress", fields["status"])
    if fields.get("remember") is True:
        fields["remember"] = prompts.ASKED_TO_REMEMBER
    try:
        return msgspec.convert(fields, Proposal)
    except msgspec.ValidationError as error:
        raise Refused(str(error).replace("`", "").replace("$.", "")[:200]) from None


def _mended(value: object) -> object:
    return mend(value) if isinstance(value, str) else value


def _listed(arguments: Mapping[str, object]) -> Sequence[object]:
    """Return the claims of a call: its arguments themselves, or the list under `claims`."""
    claims = arguments.get("claims")
    return claims[:_MOST_CLAIMS] if isinstance(claims, list) else [arguments]


def revisions_for(conversation: Conversation, proposal: Proposal, writer: Writer, stop: int) -> list[Revision]:
    """Return what a proposal changes, its own claim first. Raises `Refused`."""
    held, target = conversation.branch.claims, None
    if proposal.replaces:
        everything = held if proposal.replaces in held else {claim.id: claim for claim in claims_of(conversation)}
        if (target := everything.get(proposal.replaces)) is None:
            raise Refused(prompts.no_such_claim(proposal.replaces[:40]))
        if not (proposal.text or proposal.quote):
            if why_it_stands := _why_it_stands(conversation, target, None, writer):
                raise Refused(why_it_stands)
            return [Revision(replace(target, current=False, time=conversation.now), "superseded", prompts.WITHDRAWN)]

    claim, reason = gate.checked(conversation, proposal, writer, stop)
    if claim.id in held and _may_differ(held[claim.id], claim):
        claim = replace(claim, id=gate.claim_id(claim.kind, claim.sources[-1].quote, claim.id))
    if target and (why_it_stands := _why_it_stands(conversation, target, claim, writer)):
        if any(support.agree(side.text, claim.text) for side in target.sides):
            return [Revision(target, "confirmed", why_it_stands)]
        return (
            [Revision(claim, "added", f"{reason}; {why_it_stands}")]
            if claim.id not in held
            else _again(held, claim, why_it_stands)
        )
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
    if why_it_stands := _why_it_stands(conversation, rival, claim, writer):
        if claim.id in held and not held[claim.id].current:
            return [Revision(held[claim.id], "superseded", prompts.ALREADY_SUPERSEDED)]
        return [Revision(claim, "added", f"{reason}; {why_it_stands}")]
    superseded = Revision(replace(rival, current=False), "superseded", prompts.replaced_by(claim.id))
    return [Revision(claim, "added", reason), superseded]


def update_of(conversation: Conversation, changes: Iterable[Revision], writer: Writer, call: str = "") -> Update:
    """Return the event for some revisions, with what they leave open and what comes next."""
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
    """Return the revision for a claim that is made again. That never lowers it, and never settles a dispute."""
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
    """Return the claim that holds the same place.

    There is one objective, one next action, and one view of each thing.
    """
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
    """Return the revision that marks two claims as disputed, or None if they cannot dispute.

    Only sources of like standing can dispute: a web page does not unsettle what the user said.
    """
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


def _why_it_stands(conversation: Conversation, old: Claim, new: Claim | None, writer: Writer) -> str:
    """Return why a claim may not be superseded, or "" if it may. The program speaks for the system, and may."""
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
    """Return the rank of a claim's author. System and program outrank the user, and later words earlier ones."""
    source = claim.sources[-1] if claim.sources else None
    if source is None or source.authority != "instruction":
        return float("inf") if claim.writer == "program" else -1
    return float("inf") if source.message is None else conversation.places().get(source.message, -1)
