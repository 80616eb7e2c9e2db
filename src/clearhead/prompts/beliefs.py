"""The belief state, its tool, and the gate's reasons, as a model reads them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from clearhead.journal.claims import Citation, Claim
from clearhead.prompts import RECALL, counted, quote
from clearhead.prompts.fence import OPENING, disarmed

STATE_REF = "state"
HEADING = "## Recorded claims (only a verified one has been checked against its source)"
CHANGED = "The recorded claims have changed:"
NOTHING_HELD = "No claim has been recorded."

SAID_BY_USER = "said by the user, not checked"
PERHAPS_BY_USER = "perhaps only said by the user"
UNCHECKED_MEMORY = (SAID_BY_USER, PERHAPS_BY_USER)
USERS_PROGRAM, USER_IN_MEMORY = "the user's program", "memory of the user's words"
# A user can attach any file, and can type the tags of a harness.
_USERS_SIDE = ("user", "attachment", USERS_PROGRAM, USER_IN_MEMORY)

DESCRIPTION = "Record a claim that must outlast compaction. Give only an exact quote: other wording counts as a guess."
_KINDS = ["fact", "decision", "assumption", "question", "blocker", "constraint", "objective", "action", "next"]


def schema(with_memory: bool) -> dict[str, Any]:
    properties: dict[str, Any] = {
        "kind": {"type": "string", "enum": _KINDS},
        "text": {"type": "string"},
        "quote": {"type": "string"},
        "about": {"type": "string", "description": "topic"},
        "progress": {"type": "string", "enum": ["done", "failed"]},
        "replaces": {"type": "string", "description": "claim id"},
    }
    if with_memory:
        properties["remember"] = {"type": "string", "description": "why later conversations need it"}
    return {"type": "object", "properties": properties}


def is_from_user(source: Citation) -> bool:
    """Whether the words are the user's, typed or sent another way, such as through a tool that asks them."""
    return source.author in _USERS_SIDE or (
        source.authority == "instruction" and not source.author.startswith("system")
    )


def is_users_word(claim: Claim) -> bool:
    """Whether a verified claim rests on the user alone, so that all we know is that they said it."""
    return claim.status == "verified" and bool(claim.sources) and all(map(is_from_user, claim.sources))


def headline(claim: Claim) -> str:
    return f"{claim.id} {_standing(claim)}: {disarmed(claim.text)}"


def entry(claim: Claim) -> str:
    """A claim with its sources' own sentences, so that no hedge is lost. Untrusted words stay behind a bar."""
    head = f"- {claim.id} {_standing(claim)}"
    if claim.sides:
        dates = [side.sources[-1].date for side in claim.sides]
        newer = f"; {claim.sides[-1].sources[-1].ref} is newer" if dates[-1] > dates[-2] else ""
        about = "" if _is_tainted(claim) else f", about {disarmed(claim.about)}"
        return "\n".join([f"{head}{about}{newer}:", *(f"  -{_body(side)}" for side in claim.sides)])
    return f"{head}:{_body(claim)}"


def _standing(claim: Claim) -> str:
    is_instruction = claim.kind in ("objective", "constraint")
    status: str = SAID_BY_USER if is_users_word(claim) else claim.status
    if is_instruction:
        status = "current" if claim.sources else "set by the program"
    return ", ".join(filter(None, [claim.kind, claim.progress, status if claim.current else "superseded"]))


def _is_tainted(claim: Claim) -> bool:
    return any(source.authority == "untrusted" and source.quote for source in claim.sources)


def _body(claim: Claim) -> str:
    if _is_tainted(claim):
        texts = dict.fromkeys([claim.text, *(source.quote for source in claim.sources if source.quote)])
        origin = "; ".join(map(_origin, claim.sources))
        return "\n".join([f" {OPENING} {origin}]", *(quote(disarmed(text)) for text in texts)])
    cited = (
        f"[{_origin(source)}]"
        + (f" \u201c{disarmed(source.quote)}\u201d" if source.quote not in ("", claim.text) else "")
        for source in claim.sources
    )
    return " ".join(["", disarmed(claim.text), *cited])


def _origin(source: Citation) -> str:
    return f"{source.ref}, {source.author}, {source.date}"


def omitted(claims: int, constraints: int, can_recall: bool) -> str:
    among = f", {counted(constraints, 'constraint')} among them," if constraints else ""
    how = f'{RECALL}(ref="{STATE_REF}")' if can_recall else f"ref {STATE_REF}"
    return f"[... {counted(claims, 'claim')}{among} omitted: {how}]"


def memory(id: str, status: str, date: str, text: str, by_user: bool | None = None) -> str:
    return f"{id} {memory_status(status, by_user)}, {date}: {disarmed(text)}"


def memory_status(status: str, by_user: bool | None) -> str:
    """Word a memory's status. `by_user` is None for one that does not record whose words it holds."""
    if status != "verified" or by_user is False:
        return status
    return SAID_BY_USER if by_user else PERHAPS_BY_USER


def not_done(claim: Claim) -> str:
    return f"Not done ({claim.progress}): {claim.text}"


def either(texts: Sequence[str]) -> str:
    return " OR ".join(texts)


# What a writer is told

NO_QUOTE = "no quote was given"
IS_A_QUESTION = "its sentence is a question"
ADDS_NEGATION = "it has a negation that its sentence lacks"
NOT_ITS_SENTENCE = "it is not its whole sentence, and the difference may matter; give only the quote"
TOO_LONG_TO_QUOTE = "its sentence is too long to quote whole"
SET_BY_PROGRAM = "the program set it"
ONLY_PROPOSED = "it is only proposed"
NO_RESULT = "an action stays proposed until a tool's result is quoted for it"
STILL_PENDING = "its result says that it has not happened yet"
NO_FAILURE = "its result shows no failure"
ALREADY_HELD = "it was already held"
ALREADY_SUPERSEDED = "it has been superseded since those words"
WITHDRAWN = "it was closed"
NO_CLAIM = "a claim is a JSON object with a kind and a text"
REMEMBERED = "It is in long-term memory."
ASKED_TO_REMEMBER = "the model asked for it"
NO_MEMORY = "long-term memory is off, since no namespace is set"
NOT_FOR_MEMORY = "only a current, verified claim goes into long-term memory"
UNTRUSTED_MEMORY = "untrusted text never goes into long-term memory"


def told(claim: Claim, reason: str) -> str:
    return f"{claim.id} {_standing(claim)} ({disarmed(reason)})"


def not_recorded(reason: str) -> str:
    return f"Not recorded: {disarmed(reason)}."


def not_remembered(reason: str) -> str:
    return f"Not remembered: {reason}."


def bad_length(most: int) -> str:
    return f"a claim needs a text, and its text, quote and topic may each have {most} characters"


def too_many(most: int) -> str:
    return f"a call takes {most} claims, so send the rest in another"


def borne_out(ref: str) -> str:
    return f"{ref} says so"


def held_whole(ref: str, text: str) -> str:
    return f"it is held in the words of {ref}: \u201c{text}\u201d"


def needs_no_proof(kind: str) -> str:
    return {"question": "it is open", "next": "it is a plan"}.get(kind, "it is assumed")


def not_found(ref: str) -> str:
    return f"the quote is not in {ref or 'the conversation'}"


def no_such_source(ref: str) -> str:
    return f"there is no ref {ref!r}"


def no_such_claim(claim: str) -> str:
    return f"there is no claim {claim!r}"


def may_not_verify(ref: str, author: str, authority: str) -> str:
    return f"{ref} ({author}) is {authority}, and cannot verify"


def is_an_echo(ref: str) -> str:
    return f"{ref} only repeats the words of a call"


def is_hedged(word: str) -> str:
    return f"its sentence is hedged by {word!r}"


def drops(kind: str, word: str) -> str:
    return f"it drops the {kind} {word!r} of its sentence"


def not_in_sentence(words: Sequence[str]) -> str:
    return f"its sentence does not say {', '.join(words[:5])}; give only the quote"


def not_known_done(ref: str) -> str:
    return f"{ref} is not plain enough to check; do not repeat the call, but quote its result as a fact"


def not_in_call(words: Sequence[str]) -> str:
    return f"neither its call nor its result says {', '.join(words[:5])}"


def not_about_it(ref: str) -> str:
    return f"{ref} does not show that it was done"


def only_the_user_sets(kind: str) -> str:
    return f"only the words of the user or the system set the {kind}, so this is kept as an assumption"


def stands_until_changed(claim: str) -> str:
    return f"{claim} stands until whoever gave it changes it"


def stands_until_disproved(claim: str) -> str:
    return f"{claim} stands until a verified claim about it replaces it"


def stands_against_the_user(claim: str) -> str:
    return f"{claim} stands, since the user's word alone does not replace it"


def stands_until_settled(claim: str) -> str:
    return f"{claim} stays disputed until a further source settles it"


def replaced_by(claim: str) -> str:
    return f"{claim} replaces it"


def disagree(refs: Sequence[str]) -> str:
    return f"{' and '.join(refs)} disagree"
