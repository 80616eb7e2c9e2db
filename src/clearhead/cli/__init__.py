"""The `clearhead` command. Each subcommand has a file of its own."""

from __future__ import annotations

import sys

import typer

from clearhead.cli import replay, show
from clearhead.cli.terminal import complain
from clearhead.errors import ClearheadError

app = typer.Typer(
    help="Send an LLM agent the smallest context that is enough for its next decision.",
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command()(replay.replay)
app.command()(show.show)


def main() -> None:
    try:
        sys.exit(app(sys.argv[1:] or ["--help"], "clearhead", standalone_mode=False))
    except ClearheadError as error:
        complain("error", str(error))
        sys.exit(1)
    except typer.TyperException as error:
        complain("error", error.format_message())
        sys.exit(2)
