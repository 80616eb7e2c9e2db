"""`clearhead why`."""

from __future__ import annotations

import dataclasses
from typing import Annotated

import typer

from clearhead.cli.common import (
    OTHER_STORES,
    ConversationArgument,
    ForkOption,
    JsonOption,
    StepOption,
    StoreOption,
    existing_store,
    say,
    say_json,
)
from clearhead.cli.show import find_step
from clearhead.journal.events import Step
from clearhead.journal.store import Store


def why(
    text: Annotated[str, typer.Argument(help="A few words, a name or a number.")],
    conversation: ConversationArgument = None,
    step: StepOption = None,
    fork: ForkOption = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Say whether the model saw some text at a step, and if not, what kept it out."""
    from clearhead.explain import why as explain

    with existing_store(store) as opened:
        found, _ = find_step(opened, conversation, step, fork)
        answer = explain.why(opened, _leaf(opened, found), text, found.number, with_forks=True)
        there = _arguments_for(opened, answer.fork)
    if as_json:
        say_json({"conversation": found.conversation, "seen": answer.seen, **dataclasses.asdict(answer)})
    else:
        say(f"{answer}\n\nConversation: {found.conversation}")
        if there:
            say(f"To ask about that fork, give {there}.")
        if answer.outcome == "never" and not (conversation or store):
            say(f"That is the latest in the default store. {OTHER_STORES}")


def _arguments_for(store: Store, key: str) -> str:
    """Return the options that choose the step with this key, or nothing if there is none."""
    if (step := store.step(key)) is None:
        return ""
    return f"--step {step.number} --fork {store.numbered(step.conversation, step.number).index(step) + 1}"


def _leaf(store: Store, step: Step) -> Step:
    while child := store.newest_child(step.conversation, step.key):
        step = child
    return step
