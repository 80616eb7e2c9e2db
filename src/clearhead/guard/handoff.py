"""Where the work stands, for whoever takes it over."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from clearhead.beliefs.state import claims_of
from clearhead.conversation import Conversation
from clearhead.guard.limits import Spent, spent
from clearhead.guard.rounds import is_nudge
from clearhead.journal.claims import Claim, Update
from clearhead.prompts import guard as wording
from clearhead.prompts.beliefs import entry, is_users_word
from clearhead.prompts.fence import disarmed
from clearhead.text import mend
from clearhead.text.masking import masked
from clearhead.toolcalls import Effect, calls_in, describe

# In each section, so that a person can read the whole handoff.
_MOST_ENTRIES = 10


def write(conversation: Conversation, why: str, resume: str = wording.GO_ON, used: Spent | None = None) -> str:
    """Return the handoff, with its secrets masked.

    `used` is for a step that is still being decided; otherwise it is what the run has spent so far.
    """
    claims = claims_of(conversation)
    current = [claim for claim in claims if claim.current and claim.writer != "brief"]
    beliefs = [claim for claim in current if claim.kind in ("fact", "decision", "assumption") and not claim.sides]
    unsettled = [claim for claim in current if claim.kind in ("question", "blocker", "next") or claim.sides]
    actions = [claim for claim in current if claim.kind == "action" and not claim.sides]
    undone = [claim for claim in actions if claim.progress == "proposed"]
    verified = [claim for claim in beliefs if claim.status == "verified" and not is_users_word(claim)]
    sections = {
        wording.OBJECTIVE: [_objective(claims)],
        wording.RULES: [_plain(claim) for claim in current if claim.kind == "constraint"],
        wording.VERIFIED: _latest([entry(claim) for claim in verified]) or [wording.NOTHING_VERIFIED],
        wording.UNVERIFIED: _latest([entry(claim) for claim in beliefs if claim not in verified]),
        wording.NOTES: _from_briefs(conversation),
        wording.CHANGES: _latest(_changes(conversation)),
        wording.TRIED: _latest(_tried([claim for claim in actions if claim.progress != "proposed"]))
        or [wording.NOTHING_TRIED],
        wording.OPEN: [wording.NOT_FINISHED, *_latest([entry(claim) for claim in (*undone, *unsettled)])],
        wording.USED: [wording.used(*(used or spent(conversation)))],
        wording.RESUME: [resume],
    }
    body = (f"## {title}\n" + "\n".join(lines) for title, lines in sections.items() if lines)
    return masked(mend("\n\n".join([wording.stopped(why), *body])))


def _objective(claims: Sequence[Claim]) -> str:
    """Return the task: the latest request that is more than a plea to continue."""
    objectives = [claim for claim in claims if claim.kind == "objective"]
    best = max(reversed(objectives), key=lambda claim: (not is_nudge(claim.text), claim.current), default=None)
    return disarmed(best.text) if best else wording.NO_OBJECTIVE


def _from_briefs(conversation: Conversation) -> list[str]:
    """Return the last brief's claims, and how they differ from those of the brief before."""
    updates = [each for each in conversation.branch.of(Update) if each.writer == "brief"]
    changes = {change: list[str]() for change in ("confirmed", "added", "superseded")}
    for revision in updates[-1].revisions if updates else ():
        changes[revision.change].append(entry(revision.claim))
    new, gone = changes["added"], _latest(changes["superseded"])
    if new and len(updates) > 1:
        new = [wording.NEW_NOTES, *new]
    if gone:
        gone = [wording.DROPPED_NOTES, *gone]
    return changes["confirmed"] + new + gone


def _changes(conversation: Conversation) -> list[str]:
    """Return a line for each call that may have changed something, in the order in which they were last made."""
    made = (each.call for each in reversed(calls_in(conversation)) if each.result)
    done = (call for call in made if call.changes or (call.action.effect >= Effect.UNKNOWN and not call.went_wrong))
    return list(dict.fromkeys(f"- {disarmed(describe(call))}" for call in done))[::-1]


def _tried(actions: Sequence[Claim]) -> list[str]:
    times = Counter(claim.text for claim in reversed(actions))
    last = {claim.text: claim for claim in actions}
    return [_plain(last[text]) + wording.times(number) for text, number in reversed(times.items())]


def _plain(claim: Claim) -> str:
    """Return a claim's line.

    One that follows from the events holds no untrusted text, and needs no word on its standing.
    """
    if claim.writer != "events":
        return entry(claim)
    return f"- {disarmed(claim.text)} [{', '.join(source.ref for source in claim.sources)}]"


def _latest(lines: list[str]) -> list[str]:
    earlier = len(lines) - _MOST_ENTRIES
    return [wording.earlier(earlier), *lines[earlier:]] if earlier > 0 else lines
