"""The `clearhead` command. Each subcommand has a file or a folder of its own."""

from __future__ import annotations

import sys
from typing import Annotated

import typer

from clearhead.cli import bench, eval, forget, launch, mcp, prune, replay, report, run, serve, show, ui, why
from clearhead.cli.common import complain, say
from clearhead.errors import ClearheadError

app = typer.Typer(
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command(short_help="See what Clearhead would do to a recorded run.")(replay.replay)
app.command(short_help="Add up the saving and the risk, in logs or in a store.")(report.report)
app.command(
    short_help="Run Claude Code, Codex, opencode, Gemini CLI or Aider under it.",
    context_settings={"ignore_unknown_options": True},
)(launch.launch)
app.command(short_help="Run the proxy, for an agent in any language.")(serve.serve)
app.command(short_help="Run a small agent in a folder.")(run.run)
app.command(short_help="Serve recall, beliefs and memory to an MCP client.")(mcp.mcp)
app.command(short_help="Print what was sent to the model at one step.")(show.show)
app.command(short_help="Say whether the model saw a text, and if not, why.")(why.why)
app.command(short_help="Show every step on a local page.")(ui.ui)
app.command(short_help="Erase a conversation, a memory, a customer or a tenant.")(forget.forget)
app.command(short_help="Forget the conversations that have been idle too long.")(prune.prune)
app.command("eval", short_help="Test with your own model what the packets lose.")(eval.evaluate)
app.command(short_help="Compare the policies on scenarios.")(bench.bench)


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
        complain("error", error.format_message().removeprefix("Invalid value: "))
        sys.exit(2)
