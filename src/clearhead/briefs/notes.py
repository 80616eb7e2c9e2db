"""Read what a model wrote as a brief: check it against the journal, and make claims of it."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from clearhead.beliefs import gate, support, updates
from clearhead.beliefs.citations import day
from clearhead.conversation import Conversation
from clearhead.journal.claims import Citation, Claim, Kind, Revision, Update
from clearhead.prompts import briefs as prompts
from clearhead.text import clipped, strings_in
from clearhead.toolcalls import Effect, PlacedCall, calls_in

DONE, NEEDED = "done", "needed"
# The first of these that a heading holds tells what stands under it. Models vary the headings that they are given.
_HEADINGS = {
    NEEDED: "needed|needs?$|fetch|retriev",
    "objective": "objective|goal|task",
    "decision": "decision|decided",
    "assumption": "assum|unchecked|unverified",
    "question": "open|question",
    "blocker": "block",
    "next": "next|to.?do|remaining",
    DONE: "done|completed|progress",
    "fact": "found|finding|fact",
}
_KINDS: dict[str, Kind] = {
    "objective": "objective",
    "decision": "decision",
    "question": "question",
    "blocker": "blocker",
    "next": "next",
    "fact": "fact",
}
_HEADING = re.compile(r"#{1,6} +([^:]{1,60}):?(.*)|\*\*([^*:]{1,40}):?\*\*:?(.*)|([A-Z][A-Za-z ]{2,30}):(.*)")
_BULLET = re.compile(r"\A\s*(?:[-*\u2022]|\d{1,2}[.)])\s+")
_QUOTED = re.compile(r"`([^`\n]{1,300})`")
# A name in code, or a number too long to be a count or a line that the writer worked out.
_EXACT = re.compile(r"\b(?:[A-Za-z]\w{0,80}(?:_|[a-z][A-Z]|\d)\w{1,80}|\d{5,40}|\d{1,12}\.\d\d)\b")
_ADMITS = re.compile(r"\b(?:fail|denied|refused|rejected|declined)", re.I)
_REF = re.compile(r"[eb]\d+")
# A shorter quote is in too many places to tell a claim's source.
_SHORTEST_QUOTE = 12
# Well beyond a good brief. They bound the work on one that runs on, and the length of a remark.
_MOST_CLAIMS = 80
_MOST_NEEDS = 16
_LONGEST_NEED = 200
_MOST_MARKED = 3


class Entry(NamedTuple):
    """One line of a brief."""

    section: str
    line: str
    text: str
    """Without its bullet or heading."""


def entries(notes: str) -> Iterator[Entry]:
    """Yield each line of a brief, with the section that it stands in."""
    section, is_code = "", False
    for line in filter(str.strip, notes.splitlines()):
        text = _BULLET.sub("", line)
        is_fence = line.lstrip().startswith("```")
        is_code ^= is_fence
        if not is_code and (match := _HEADING.fullmatch(line.strip())):
            title, rest = (each for each in match.groups() if each is not None)
            known = next((name for name, words in _HEADINGS.items() if re.search(rf"\b(?:{words})", title, re.I)), "")
            if known or line.startswith("#"):
                section, text = known or (section if line.startswith("###") else ""), rest
        yield Entry(section, line, "" if is_code or is_fence else text.strip())


def needs(found: list[Entry]) -> tuple[str, ...]:
    """Return what the writer wants fetched."""
    return tuple(each.text[:_LONGEST_NEED] for each in found if each.section == NEEDED and each.text)[:_MOST_NEEDS]


def marked(conversation: Conversation, found: list[Entry]) -> list[Entry]:
    """Return the entries without the needs, and with a remark on each line that the journal does not bear out."""
    request = conversation.request
    texts = [part.written for message in (*request.lead, *conversation.messages) for part in message.parts]
    texts += strings_in([field.value for field in request.fields.values()])
    held = "\n".join([*texts, *(each.text for each in conversation.branch.passages.values())]).casefold()
    latest = {made.call.action.program or made.call.name: made for made in calls_in(conversation)}
    failed = {name: made for name, made in latest.items() if made.call.went_wrong and made.call.action.effect}

    def remarks(entry: Entry) -> Iterator[str]:
        if entry.section in (DONE, "fact"):  # a plan may well name what is yet to be written
            exact = (each for each in _EXACT.findall(entry.text) if not _REF.fullmatch(each))
            if unseen := [each for each in dict.fromkeys(exact) if each.casefold().removesuffix("s") not in held]:
                yield prompts.never_seen(unseen[:_MOST_MARKED])
        for name, made in failed.items() if entry.section == DONE else ():
            if _is_about(entry.text, name, made) and not _ADMITS.search(entry.text):
                yield prompts.went_wrong(name, made.ref, made.call.outcome)

    kept = ((each, "".join(remarks(each))) for each in found if each.section != NEEDED)
    return [Entry(each.section, each.line + remark, each.text + remark) for each, remark in kept]


def _is_about(text: str, name: str, made: PlacedCall) -> bool:
    """Whether a line of a brief is about a call.

    A deed is seldom told in its call's words, so for one with outside effects, a shared word is enough.
    """
    is_deed = made.call.action.effect is Effect.OUTSIDE
    return (" " in name and name in text) or (is_deed and support.shares_a_term(text, name.rpartition(" ")[2]))


def update(conversation: Conversation, found: list[Entry], is_tainted: bool) -> Update:
    """Return the brief's claims as the gate holds them. The last brief's claims that it leaves out are superseded."""
    held, revisions = conversation.branch.claims, dict[str, Revision]()
    ref, today = f"b{len(conversation.branch.briefs()) + 1}", day(conversation.now)
    for entry in [each for each in found if each.text and each.section != DONE][:_MOST_CLAIMS]:
        text = clipped(entry.text, gate.LONGEST_TEXT - 1)
        if text.strip(" .()").casefold() in ("none", "nothing", "n/a", ""):
            continue
        quote = max(_QUOTED.findall(text), key=len, default="")
        proposal = gate.Proposal(_kind(entry), text, quote if len(quote) >= _SHORTEST_QUOTE else "")
        claim, reason = gate.checked(conversation, proposal, "brief", len(conversation.messages))
        if claim.kind != proposal.kind or claim.kind == "objective":
            claim, reason = _own_objective(claim, text), prompts.OWN_OBJECTIVE
        if claim.status != "verified":  # its wording is the writer's, and may be that of untrusted text
            tainted_text = claim.text if is_tainted else ""
            own = Citation(ref, prompts.AUTHOR, "untrusted" if is_tainted else "metadata", tainted_text, today)
            claim = replace(claim, sources=(*claim.sources, own))
        is_held = claim.id in held and held[claim.id].current
        revisions[claim.id] = Revision(claim, "confirmed" if is_held else "added", reason)
    gone = [each for each in held.values() if each.writer == "brief" and each.current and each.id not in revisions]
    superseded = (Revision(replace(each, current=False), "superseded", prompts.LEFT_OUT) for each in gone)
    return updates.update_of(conversation, [*revisions.values(), *superseded], "brief")


def _kind(entry: Entry) -> Kind:
    is_blocker = entry.section == "question" and entry.text.casefold().startswith("block")
    return "blocker" if is_blocker else _KINDS.get(entry.section, "assumption")


def _own_objective(claim: Claim, text: str) -> Claim:
    """Return the writer's view of the objective as an assumption, since only the user sets the objective."""
    about = "the objective"
    id = gate.claim_id("assumption", text, about)
    return replace(claim, id=id, kind="assumption", text=text, status="inferred", about=about)
