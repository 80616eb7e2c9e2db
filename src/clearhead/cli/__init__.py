"""The `clearhead` command. Each subcommand has a file or a folder of its own."""

from __future__ import annotations

import sys
from typing import Annotated

import typer

from clearhead.cli import bench, forget, mcp, replay, run, serve, show, ui, why
from clearhead.cli.terminal import complain, say
from clearhead.errors import ClearheadError

app = typer.Typer(
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command()(replay.replay)
app.command()(serve.serve)
app.command()(run.run)
app.command()(mcp.mcp)
app.command()(show.show)
app.command()(why.why)
app.command()(ui.ui)
app.command()(forget.forget)
app.command()(bench.bench)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib import metadata

        say(f"clearhead {metadata.version('clearhead')}")
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Send an LLM agent the smallest context that is enough for its next decision."""


def main() -> None:
    try:
        sys.exit(app(sys.argv[1:] or ["--help"], "clearhead", standalone_mode=False))
    except ClearheadError as error:
        complain("error", str(error))
        sys.exit(1)
    except typer.TyperException as error:
        complain("error", error.format_message())
        sys.exit(2)
