"""The checks that a claim passes, whoever writes it. A claim that fails one is kept for less, and the reason given."""

from __future__ import annotations

import re
from typing import NamedTuple

import msgspec

from clearhead import phrases as common
from clearhead.beliefs import calls, support
from clearhead.beliefs.outcomes import outcome
from clearhead.beliefs.witnesses import Witness, witnesses
from clearhead.conversation import Conversation
from clearhead.journal.claims import Citation, Claim, Kind, Progress, Status, Writer
from clearhead.language import values
from clearhead.phrases import beliefs as phrases
from clearhead.text import as_json, mend, words
from clearhead.wire.plain import digest

LONGEST_TEXT = 800
INSTRUCTIONS = ("objective", "constraint")
_CODE = re.compile(r"(?=.{0,40}\d)[\w#-]{1,40}")
_MAY_VERIFY = ("instruction", "evidence")
_UNPROVABLE: dict[Kind, Status] = {"question": "unknown", "assumption": "inferred", "next": "inferred"}


class Refused(Exception):
    """Nothing was recorded. Says why, in words for the writer."""


class Proposal(msgspec.Struct, frozen=True):
    """A claim as its writer gives it."""

    kind: Kind = "fact"
    text: str = ""
    quote: str = ""
    ref: str = ""
    about: str = ""
    progress: Progress | None = None
    replaces: str = ""
    remember: str = ""
    """A reason to keep it in long-term memory."""


class _Found(NamedTuple):
    witness: Witness | None
    sentence: str = ""
    problem: str = ""

    @property
    def sources(self) -> tuple[Citation, ...]:
        return (self.witness.citation(mend(self.sentence)),) if self.witness else ()


def claim_id(kind: Kind, text: str, about: str = "") -> str:
    return f"c{digest([kind, about, text.casefold()])[:6]}"


def checked(conversation: Conversation, proposal: Proposal, writer: Writer, stop: int) -> tuple[Claim, str]:
    """The claim as it may be held, and the reason for its status. Only the first `stop` messages can be cited."""
    kind, text, about = proposal.kind, _line(proposal.text or proposal.quote), _line(proposal.about).casefold()
    if not text or max(len(text), len(proposal.quote), len(about)) > LONGEST_TEXT:
        raise Refused(phrases.bad_length(LONGEST_TEXT))
    found = _find(conversation, proposal.quote or text, proposal.ref.strip(), stop, bool(proposal.quote))
    problem, progress = found.problem, None
    if kind in INSTRUCTIONS:
        is_theirs = found.sentence and found.witness and found.witness.authority == "instruction"
        if is_theirs and found.sentence[0] != ">" and (" " in found.sentence or not found.sentence.isascii()):
            text = mend(found.sentence)
        elif writer != "program" or (found.witness and found.witness.authority == "untrusted"):
            kind, problem = "assumption", phrases.only_the_user_sets(kind)
        else:
            problem = phrases.SET_BY_PROGRAM
    elif kind == "action":
        progress, problem = _outcome(conversation, found, text, proposal.progress or "proposed")
    elif not problem and found.witness:
        text, subject = text if proposal.text else mend(found.sentence), _subject(conversation, found.witness)
        strays = values.split(about)[0] - values.split(f"{found.sentence} {subject}")[0]
        problem = support.doubt(text, found.sentence, subject) or (
            phrases.not_in_sentence(sorted(strays)) if strays else ""
        )

    status = _UNPROVABLE.get(kind) or ("inferred" if problem else "verified")
    claim = Claim(
        claim_id(kind, text, about), kind, text, status, writer, conversation.now, found.sources, about, progress
    )
    if proposal.kind in _UNPROVABLE:
        return claim, phrases.needs_no_proof(kind)
    return claim, problem or phrases.borne_out(claim.sources[0].ref)


def _line(text: str) -> str:
    return " ".join(mend(text).split())


def _find(conversation: Conversation, quote: str, ref: str, stop: int, is_quoted: bool) -> _Found:
    """The best source that holds the quote: one that instructs, else one that may verify, else any."""
    best, named = None, None
    for witness in witnesses(conversation, stop, ref):
        named = named or witness
        if sentence := witness.sentences(quote):
            found = _judged(conversation, witness, sentence)
            if witness.authority == "instruction" and not found.problem:
                return found
            if best is None or _rank(found) < _rank(best):
                best = found
    if best and (is_quoted or ref or (best.witness and best.witness.authority != "metadata")):
        return best
    if ref and named is None:
        return _Found(None, problem=phrases.no_such_source(ref[:40]))
    return _Found(named if ref else None, problem=phrases.not_found(ref) if is_quoted else phrases.NO_QUOTE)


def _rank(found: _Found) -> tuple[bool, bool]:
    """Untrusted text comes before the agent's repeating of it, so that a claim shows where its words are from."""
    return bool(found.problem), found.witness is None or found.witness.authority != "untrusted"


def _judged(conversation: Conversation, witness: Witness, sentence: str) -> _Found:
    if len(sentence) > LONGEST_TEXT:
        return _Found(witness, problem=phrases.TOO_LONG_TO_QUOTE)
    if witness.authority not in _MAY_VERIFY:
        return _Found(witness, sentence, phrases.may_not_verify(witness.ref, witness.author, witness.authority))
    call = witness.call(conversation)
    if call and sentence in _line(call.part.written):
        return _Found(witness, sentence, phrases.is_an_echo(witness.ref))
    return _Found(witness, sentence)


def _subject(conversation: Conversation, witness: Witness) -> str:
    """What a result is about: its tool, and if it is of one thing, the codes in its call and at the top of it."""
    call = witness.call(conversation)
    if call is None:
        return ""
    record = as_json(witness.text)
    members = list(record.values()) if isinstance(record, dict) else record or []
    holds_several = any(isinstance(each, list) for each in [record, *members])
    named = [] if holds_several else [*call.part.arguments.values(), *members]
    return " ".join([call.part.name, *(str(each) for each in named if isinstance(each, str) and _CODE.fullmatch(each))])


def _outcome(conversation: Conversation, found: _Found, text: str, progress: Progress) -> tuple[Progress, str]:
    """An action is done, or has failed, only by the word of a result that is about it."""
    witness, piece = found.witness, found.witness.piece if found.witness else None
    call = witness.call(conversation) if witness else None
    if progress == "proposed":
        return progress, phrases.ONLY_PROPOSED
    if not (witness and piece and call) or conversation.tool_of(piece) in common.OWN_TOOLS:
        return "proposed", phrases.NO_RESULT
    if found.problem not in ("", phrases.NO_QUOTE):
        return "proposed", found.problem
    shown, word = outcome(call.part, piece.part, found.sentence or piece.part.text[:LONGEST_TEXT])
    if shown == "proposed" or witness.authority not in _MAY_VERIFY:
        return "proposed", phrases.not_shown_done(word) if word else phrases.NO_RESULT
    verb = next(iter(words(text)), "")
    is_its_call = support.shares_a_term(verb, calls.subject(call.part)) or (
        calls.reaches_outside(call.part) and support.shares_a_term(text, call.part.name)
    )
    if not is_its_call and support.doubt(text, found.sentence, _subject(conversation, witness)):
        return "proposed", phrases.not_about_it(witness.ref)
    return ("failed", "") if shown == "failed" else (progress, "" if progress == "done" else phrases.NO_FAILURE)
