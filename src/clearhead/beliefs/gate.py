"""The checks that a claim passes, whoever writes it. A claim that fails one is kept for less, and the reason given."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import NamedTuple

import msgspec

from clearhead import prompts as common
from clearhead.beliefs import support
from clearhead.beliefs.citations import CitableText, Excerpt, citable_texts, excerpt
from clearhead.conversation import Conversation
from clearhead.journal.claims import Citation, Claim, Kind, Progress, Status, Writer
from clearhead.prompts import beliefs as prompts
from clearhead.text import as_json, mend, strings_in, values, words
from clearhead.text.hedges import qualifiers
from clearhead.toolcalls import Effect, read_call, subject
from clearhead.wire.message import Part
from clearhead.wire.plain import digest, plain

# In characters. A claim is a sentence or two, and every checkpoint may have to repeat it.
LONGEST_TEXT = 800
INSTRUCTIONS = ("objective", "constraint")
_CODE = re.compile(r"(?=.{0,40}\d)[\w#-]{1,40}")
# Any action may be described with these, whatever its tool is called.
_PLAIN_VERBS = "send sent make made run ran issue create write wrote call"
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
    citable: CitableText | None
    excerpt: Excerpt = Excerpt("")
    problem: str = ""

    @property
    def sources(self) -> tuple[Citation, ...]:
        return (self.citable.citation(mend(self.excerpt.whole)),) if self.citable else ()


def claim_id(kind: Kind, text: str, about: str = "") -> str:
    """Return a claim's id, which is the same whenever the same thing is claimed."""
    return f"c{digest([kind, about, text.casefold()])[:6]}"


def checked(conversation: Conversation, proposal: Proposal, writer: Writer, stop: int) -> tuple[Claim, str]:
    """Return the claim as it may be held, and the reason for its status.

    Only the first `stop` messages can be cited.
    """
    kind = proposal.kind
    text = _line(proposal.text or proposal.quote)
    about = _line(proposal.about).casefold()
    if not text or max(len(text), len(proposal.quote), len(about)) > LONGEST_TEXT:
        raise Refused(prompts.bad_length(LONGEST_TEXT))
    found = _find(conversation, proposal.quote or text, proposal.ref.strip(), stop, bool(proposal.quote))
    problem = found.problem
    progress = None
    given = text
    if kind in INSTRUCTIONS:
        said = found.excerpt._replace(after="").whole
        is_theirs = said and found.citable and found.citable.authority == "instruction"
        if is_theirs and found.excerpt.sentence[0] != ">" and (" " in said or not said.isascii()):
            text = given = mend(said)
        elif writer != "program" or (found.citable and found.citable.authority == "untrusted"):
            kind, problem = "assumption", prompts.only_the_user_sets(kind)
        else:
            problem = prompts.SET_BY_PROGRAM
    elif kind == "action":
        text, progress, problem = _action(conversation, found, text, proposal.progress or "proposed")
    elif not problem and found.citable:
        text = given = text if proposal.text else mend(found.excerpt.whole)
        if kind not in _UNPROVABLE:
            topic = _subject(conversation, found.citable)
            strays = values.split(about)[0] - values.split(" ".join([found.excerpt.whole, *topic]))[0]
            held, problem = support.judged(text, found.excerpt, topic)
            problem = problem or (prompts.not_in_sentence(sorted(strays)) if strays else "")
            text = text if problem else mend(held)

    status = _UNPROVABLE.get(kind) or ("inferred" if problem else "verified")
    claim = Claim(
        claim_id(kind, text, about), kind, text, status, writer, conversation.now, found.sources, about, progress
    )
    if proposal.kind in _UNPROVABLE:
        return claim, prompts.needs_no_proof(kind)
    if problem:
        return claim, problem
    ref = claim.sources[0].ref
    return claim, prompts.borne_out(ref) if text == given else prompts.held_whole(ref, text)


def _line(text: str) -> str:
    return " ".join(mend(text).split())


def _find(conversation: Conversation, quote: str, ref: str, stop: int, is_quoted: bool) -> _Found:
    """Return the best source that holds the quote: one that instructs, else one that may verify, else any."""
    best, named = None, None
    for citable in citable_texts(conversation, stop, ref):
        named = named or citable
        if place := excerpt(citable.text, quote):
            found = _judged(conversation, citable, place)
            if citable.authority == "instruction" and not found.problem:
                return found
            if best is None or _rank(found) < _rank(best):
                best = found
    if best and (is_quoted or ref or (best.citable and best.citable.authority != "metadata")):
        return best
    if ref and named is None:
        return _Found(None, problem=prompts.no_such_source(ref[:40]))
    return _Found(named if ref else None, problem=prompts.not_found(ref) if is_quoted else prompts.NO_QUOTE)


def _rank(found: _Found) -> tuple[bool, bool]:
    """Return a sort key that puts the best source first.

    Untrusted text comes before the agent's repeating of it, so that a claim shows where its words are from.
    """
    return bool(found.problem), found.citable is None or found.citable.authority != "untrusted"


def _judged(conversation: Conversation, citable: CitableText, place: Excerpt) -> _Found:
    if len(place.whole) > LONGEST_TEXT:
        return _Found(citable, problem=prompts.TOO_LONG_TO_QUOTE)
    if citable.authority not in _MAY_VERIFY:
        return _Found(citable, place, prompts.may_not_verify(citable.ref, citable.author, citable.authority))
    if citable.repeats_a_call(conversation, place.sentence):
        return _Found(citable, place, prompts.is_an_echo(citable.ref))
    return _Found(citable, place)


def _subject(conversation: Conversation, citable: CitableText) -> support.Subject:
    """Return what a result is about.

    Its tool, and if it is of one thing, the one code in its call or else at its top.
    """
    call = citable.call(conversation)
    if call is None:
        return support.Subject()
    record = as_json(citable.text)
    members = list(record.values()) if isinstance(record, dict) else record or []
    holds_several = any(isinstance(each, list) for each in [record, *members])
    codes = _codes(call.part.arguments.values()) or _codes(members)
    return support.Subject(call.part.name, codes.pop() if len(codes) == 1 and not holds_several else "")


def _codes(given: Iterable[object]) -> set[str]:
    return {each for each in given if isinstance(each, str) and _CODE.fullmatch(each)}


def _action(conversation: Conversation, found: _Found, text: str, progress: Progress) -> tuple[str, Progress, str]:
    """Return an action's text, its progress and any doubt. Only a result about it can show it done or failed."""
    citable, piece = found.citable, found.citable.piece if found.citable else None
    call, quoted = citable.call(conversation) if citable else None, found.excerpt.whole
    if progress == "proposed":
        return text, progress, prompts.ONLY_PROPOSED
    if not (citable and piece and call) or conversation.tool_of(piece) in common.OWN_TOOLS:
        return text, "proposed", prompts.NO_RESULT
    if found.problem not in ("", prompts.NO_QUOTE):
        return text, "proposed", found.problem
    read = read_call(conversation, call.part, [piece.part])
    if citable.authority not in _MAY_VERIFY:
        return text, "proposed", prompts.NO_RESULT
    if read.outcome == "pending":
        return text, "proposed", prompts.STILL_PENDING
    verb = next(iter(words(text)), "")
    is_its_call = support.shares_a_term(verb, subject(read)) or (
        read.action.effect is Effect.OUTSIDE and support.shares_a_term(text, call.part.name)
    )
    held, doubt = support.judged(text, found.excerpt, _subject(conversation, citable))
    if doubt and not is_its_call:
        return text, "proposed", prompts.not_about_it(citable.ref)
    if doubt and (unsaid := _unsaid(conversation, text, call.part, piece.part)):
        return text, "proposed", prompts.not_in_call(unsaid)
    if read.went_wrong:
        return mend(held), "failed", ""
    if progress == "failed":
        return text, progress, prompts.NO_FAILURE
    if support.reports_success(call.part, piece.part, quoted) or (not doubt and support.states_a_deed(quoted)):
        return mend(held), "done", ""
    return text, "proposed", prompts.not_known_done(citable.ref)


def _unsaid(conversation: Conversation, text: str, call: Part, result: Part) -> list[str]:
    """Return the words of an action that are in neither its call, its tool's description nor its result."""
    tools = [plain(tool) for name, _, tool in conversation.request.schemas if name == call.name]
    known = [call.name, call.text, result.text[:LONGEST_TEXT], *strings_in(tools), _PLAIN_VERBS]
    return [*qualifiers(text).values(), *support.lacking(text, "\n".join(known))]
