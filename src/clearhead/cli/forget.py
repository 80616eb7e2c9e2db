"""`clearhead forget`."""

from __future__ import annotations

import dataclasses
from typing import Annotated

import typer

from clearhead.cli.common import JsonOption, StoreOption, existing_store, option, say, say_json
from clearhead.journal.names import listed, prefix_of
from clearhead.prompts import counted

_ALWAYS_PRINTED = ("conversations", "memories")


def forget(
    id: Annotated[str | None, typer.Argument(help="A conversation's id; with --namespace, a memory's.")] = None,
    namespace: Annotated[str | None, option("NAME", "A customer's or a project's.")] = None,
    tenant: Annotated[str | None, option("NAME", "Whose conversation or namespace it is.")] = None,
    everything: Annotated[bool, typer.Option("--all", help="Erase all of the namespace, or of the tenant.")] = False,
    memories: Annotated[bool, typer.Option("--memories", help="Forget only the namespace's memories.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="List what would go, and remove nothing.")] = False,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Remove a conversation, a memory, a customer or a tenant, with all that was drawn from them. There is no undo."""
    from clearhead.beliefs import forgetting

    is_clear = [id is not None, everything, memories].count(True) == 1 and "" not in (id, namespace, tenant)
    if not is_clear or (everything and not (namespace or tenant)) or (memories and not namespace):
        raise typer.BadParameter(
            "give a conversation's id; or --all with --namespace or --tenant;"
            " or --namespace with a memory's id or --memories"
        )
    with existing_store(store) as opened:
        if namespace and not everything:
            erased = forgetting.forget_memories(opened, prefix_of(tenant) + namespace, id, dry_run)
        else:
            erased = forgetting.forget(opened, id, namespace=namespace, tenant=tenant, dry_run=dry_run)
    if as_json:
        say_json({key: each for key, each in dataclasses.asdict(erased).items() if each or key in _ALWAYS_PRINTED})
        return
    remembered = "1 memory" if len(erased.memories) == 1 else f"{len(erased.memories):,} memories"
    verb = "Would forget" if dry_run else "Forgot"
    say(f"{verb} {counted(len(erased.conversations), 'conversation')} and {remembered}.")
    for name in [*erased.conversations, *erased.memories] if dry_run else ():
        say(f"  {name}")
    if erased.shown_in:
        say(f"What was remembered was also shown in {listed(erased.shown_in)}. Forget those to remove the copies.")
    if erased.undecided:
        say(f"Version 0.1 did not record whose these are, so they were left: {listed(erased.undecided)}.")
