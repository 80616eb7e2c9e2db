"""The names of the rules that decide what a model sees, as the journal stores them.

People read these strings, and so does code, which must use the names and predicates here. Stores hold them, so a
change to one needs a migration.
"""

from __future__ import annotations

from typing import Literal

from clearhead.prompts.guard import NEW_DIRECTION

# Why a part of a message was edited (`Edit.rule`). A result that a shaper shortened has that shaper's name.

FENCED = "fenced"
POINTER = "same as the result before"
LONE_SURROGATE = "lone surrogate"
STALE_THINKING = "stale thinking"
LATE_RESULT = "late result"
PLACEHOLDER = "placeholder"
_TO_FIT = ", to fit the budget"


def to_fit_budget(shaper: str) -> str:
    """Return the rule for a result that a shaper shortened because the whole packet did not fit."""
    return shaper + _TO_FIT


def is_to_fit_budget(rule: str) -> bool:
    """Whether an edit was made only because the whole packet did not fit."""
    return rule.endswith(_TO_FIT)


def base_rule(rule: str) -> str:
    """Return an edit's rule without what `to_fit_budget` adds."""
    return rule.removesuffix(_TO_FIT)


# Why a step was compacted (`Sent.compaction`), and how (`Checkpoint.method`, unless a policy wrote the text)

OVER_BUDGET = "over the budget"
CACHE_EXPIRED = "the cache had expired"
TOO_MUCH_MEDIA = "too many bytes or pictures"
QUOTED = "quote/1"
_CHECKPOINT = "checkpoint"


def folded_by(number: int, method: str) -> str:
    """Return the rule under which `Packet.left_out` lists the messages that a checkpoint folds."""
    return f"{_CHECKPOINT} {number} ({method})"


def is_shortening(rule: str) -> bool:
    """Whether an entry of `Packet.left_out` is a shortened part, and not folded messages or dropped reasoning."""
    return not rule.startswith((_CHECKPOINT, STALE_THINKING))


NO_BRIEF = "no brief was written, so the checkpoint only quotes: "
"""How the warning begins when a brief fails. Its cause follows."""


def fell_back(policy: str) -> str:
    """Return how the warning begins when a policy fails. Its cause follows."""
    return f"the policy {policy} failed, so the checkpoint only quotes: "


def failure_of(policy: str, warning: str) -> str:
    """Return the cause that a warning gives for a policy's failure, or an empty string if it is about another thing."""
    return warning.removeprefix(fell_back(policy)) if warning.startswith(fell_back(policy)) else ""


# Why a checkpoint quotes from a message (`Checkpoint.promoted`). Those of version 0.1 give other reasons.

FILE_IN_HAND = "a file in hand"
RESULT_IN_HAND = "a result in hand"
ASKED = "asked about"

# Why a search did not show a candidate (`Rejection.reason`)

IN_VIEW = "already in view"
NO_ROOM = "no room"
OUTRANKED = "outranked"
WEAK = "a weak match"

# These come from the retrieval policy.
NO_URL = "untrusted, and has no url"
NO_HOST = "its url has no clear host"
UNDATED = "undated"
_DOMAIN, _FIELD, _DATED = "the domain ", "its ", "dated "

Filter = Literal["domain", "no url", "field", "undated", "date"]
_FILTERS: dict[str, Filter] = {
    _DOMAIN: "domain",
    NO_HOST: "domain",
    NO_URL: "no url",
    _FIELD: "field",
    UNDATED: "undated",
    _DATED: "date",
}


def domain_refused(host: str) -> str:
    return f"{_DOMAIN}{host} is not allowed"


def field_refused(key: str, value: str) -> str:
    return f"{_FIELD}{key} is {value or 'not given'}"


def date_refused(date: object, side: Literal["before", "after"], limit: object) -> str:
    return f"{_DATED}{date}, and nothing {side} {limit} counts"


def filter_behind(reason: str) -> Filter | None:
    """Return which of the user's filters refused a candidate. None if it was the document itself, as by an expiry."""
    return next((name for start, name in _FILTERS.items() if reason.startswith(start)), None)


def is_loop_handoff(handoff: str) -> bool:
    """Whether a stored handoff was written for a loop, and not for a limit."""
    return handoff.endswith(NEW_DIRECTION)
