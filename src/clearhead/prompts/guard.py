"""What the guard tells a model. It names the model's own calls, and never quotes a result."""

from __future__ import annotations

from collections.abc import Sequence

from clearhead.prompts import counted

_MOST_NAMED = 4


def same_result(ref: str) -> str:
    return f"[Same call, same output: identical to the earlier result above ({ref}).]"


SAME_REPLY = "the same reply came again, with no call"


def cycle(calls: Sequence[str]) -> str:
    return f"repeating {'this call' if len(calls) == 1 else 'these calls'} gave the same results: {_listed(calls)}"


def same_error(calls: Sequence[str]) -> str:
    return f"these calls met the same error again: {_listed(calls)}"


def same_findings(calls: Sequence[str]) -> str:
    return f"these calls found only what was already known: {_listed(calls)}"


def same_changes(calls: Sequence[str]) -> str:
    return f"these calls only repeated earlier changes and findings: {_listed(calls)}"


def no_news(steps: int, how: str) -> str:
    return f"the last {steps} steps brought nothing new; {how}"


def change_plan(evidence: str) -> str:
    return (
        f"No progress: {evidence}. More of the same will not help. "
        "Say what you have ruled out and follow a different plan, or tell the user what blocks you."
    )


def long_wait(steps: int) -> str:
    return f"The last {steps} checks showed no change. Wait longer between checks, or make sure that the job is alive."


# The handoff: for a person, and for the parent of a subagent

OBJECTIVE = "Objective"
RULES = "Rules"
VERIFIED = "Verified"
UNVERIFIED = "Not verified"
NOTES = "The agent's own notes, from its last brief"
NEW_NOTES, DROPPED_NOTES = "New since the brief before:", "Left out since the brief before:"
CHANGES = "Calls that may have changed something"
TRIED = "Tried"
OPEN = "Open"
USED = "Used"
RESUME = "To resume"
NO_OBJECTIVE = "The request is not in this history."
NOTHING_VERIFIED = "Nothing was recorded as verified."
NOTHING_TRIED = "No call was made."
NOT_FINISHED = "The objective is not known to be met."
RAISE_LIMIT = "Raise or remove that limit, and send the same request again with the same id and store."
NEW_DIRECTION = 'Send a message with new information or a different approach. "Continue" alone changes nothing.'
GO_ON = "Send the history again with the same id and store, adding any new instruction as a message."


def stopped(why: str) -> str:
    return f"Stopped: {why}" + ("" if why.endswith(".") else ".")


def used(steps: int, tokens: int, dollars: float | None, seconds: float) -> str:
    money = [] if dollars is None else [f"${dollars:,.4f}"]
    return ", ".join([counted(steps, "step"), counted(tokens, "token"), *money, counted(round(seconds), "second")])


def times(number: int) -> str:
    return f" ({number:,} times)" if number > 1 else ""


def earlier(number: int) -> str:
    return f"... {number:,} earlier left out"


def _listed(calls: Sequence[str]) -> str:
    more = [f"{len(calls) - _MOST_NAMED} more"] if len(calls) > _MOST_NAMED else []
    return "; ".join([*calls[:_MOST_NAMED], *more])
