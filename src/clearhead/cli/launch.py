"""`clearhead launch`."""

from __future__ import annotations

import contextlib
from typing import Annotated

import typer

from clearhead.cli.common import (
    BudgetOption,
    ObserveOption,
    RetainOption,
    StoreOption,
    SummariserOption,
    WindowOption,
    command_line,
    complain,
    store_path,
)
from clearhead.launch import TENANT


def launch(
    agent: Annotated[str, typer.Argument(metavar="claude|codex|opencode|gemini|aider", help="The agent to run.")],
    arguments: Annotated[list[str] | None, typer.Argument(metavar="[-- ARGS]", help="The agent's own.")] = None,
    observe: ObserveOption = False,
    budget: BudgetOption = None,
    summariser: SummariserOption = None,
    window: WindowOption = None,
    store: StoreOption = None,
    retain: RetainOption = None,
) -> None:
    """Run a coding agent with Clearhead between it and its provider."""
    import asyncio

    from clearhead.launch import run
    from clearhead.relay.pool import Pool

    run.program_of(agent)
    chosen = {"budget": budget, "window": window, "retain": retain, "summariser": summariser, "tenant": TENANT}
    pool = Pool(store_path(store), chosen, observe)
    with contextlib.closing(pool.store):
        outcome = asyncio.run(run.run(agent, arguments or [], pool))
    with contextlib.suppress(OSError):  # the terminal may have been closed
        for warning in outcome.warnings:
            complain("warning", warning)
        if outcome.savings:
            typer.echo(f"{outcome.savings} See each step: {command_line('ui', store=store)}", err=True)
        else:
            complain("warning", f"Clearhead managed no request. If {agent} did call a model, it went another way")
    raise typer.Exit(outcome.code)
