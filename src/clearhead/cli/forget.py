"""`clearhead forget`."""

from __future__ import annotations

import time
from typing import Annotated

import typer

from clearhead.cli import names
from clearhead.cli.options import JsonOption, StoreOption, option
from clearhead.cli.terminal import existing_store, say, say_json
from clearhead.errors import StoreError
from clearhead.phrases import counted


def forget(
    id: Annotated[str | None, typer.Argument(help="A conversation's id; with --namespace, a memory's.")] = None,
    namespace: Annotated[str | None, option("NAME", "Forget from long-term memory.")] = None,
    everything: Annotated[bool, typer.Option("--all", help="Forget every memory of the namespace.")] = False,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Remove a conversation, with its subagents and the memories made in it, or remove a memory. There is no undo."""
    from clearhead.beliefs import forgetting
    from clearhead.beliefs.memory import Memory

    if (id is None) != everything or (everything and namespace is None):
        raise typer.BadParameter("give a conversation's id, or --namespace with either a memory's id or --all")
    with existing_store(store) as opened:
        if namespace is None:
            try:
                conversations, memories = forgetting.forget(opened, str(id))
            except StoreError:  # only now, since a conversation that has expired may have left memories
                names.check_whole(str(id), opened.last_written())
                raise
        else:
            names.check_whole(namespace, names.namespaces(opened))
            memory = Memory(opened.shelf, namespace, time.time)
            conversations, memories = [], [id] if id else [each.id for each in memory]
            memory.delete(*memories)
    if as_json:
        say_json({"conversations": conversations, "memories": memories})
    else:
        remembered = "1 memory" if len(memories) == 1 else f"{len(memories):,} memories"
        say(f"Forgot {counted(len(conversations), 'conversation')} and {remembered}.")
