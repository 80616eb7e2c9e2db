"""What the commands share: their flags, their store, and printing that keeps a transcript's text as text."""

from __future__ import annotations

import contextlib
import json
import os
import re
import shlex
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated, Any

import platformdirs
import typer

from clearhead import settings
from clearhead.errors import SettingsError, StoreError
from clearhead.journal.journal import open_store, without_password
from clearhead.journal.store import Store

# Arguments and flags


def option(metavar: str, help: str, *names: str, **bounds: Any) -> Any:
    return typer.Option(*names, metavar=metavar, help=help, **bounds)


ConversationArgument = Annotated[str | None, typer.Argument(help="Its id. [default: the latest]")]
StepOption = Annotated[int | None, option("N", "The step. [default: the last]")]
ForkOption = Annotated[int | None, option("N", "Which try of the step. [default: the last]")]
BudgetOption = Annotated[int | None, option("TOKENS", "Input tokens a request may hold.")]
SummariserOption = Annotated[str | None, option("same|none", "Whether the agent's own model writes briefs.")]
UserResultsOption = Annotated[bool, typer.Option("--user-results", help="Tool output comes as user messages.")]
WindowOption = Annotated[int | None, option("TOKENS", "The model's window.")]
ObserveOption = Annotated[bool, typer.Option("--observe", help="Change nothing; report what would be saved.")]
KeyOption = Annotated[str | None, option("NAME", "The variable that holds the API key.")]
ReplyOption = Annotated[int | None, option("TOKENS", "The model's longest reply.", min=1)]
PortOption = Annotated[int, option("N", "0 takes any free port.", min=0, max=65535)]
HtmlOption = Annotated[Path | None, option("FILE", "Write the inspector as one HTML file.")]
StoreOption = Annotated[
    str | None, option("FILE|URL", "A SQLite file or a PostgreSQL URL. [default: in your data folder]")
]
RetainOption = Annotated[float | None, option("DAYS", "Forget conversations idle this long.")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]


# The store and the terminal

INTERRUPTED = 130
"""The exit code after Ctrl-C."""
OTHER_STORES = 'For your own agent, give wrap or Context store="FILE", and this command --store FILE.'

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def store_path(given: str | None) -> str:
    """Return the store that a command uses: the flag, else the setting, else a file in the user's data folder."""
    return settings.load(store=given).store or str(Path(platformdirs.user_data_dir("clearhead", False), "journal.db"))


def opened_store(given: str | None) -> contextlib.closing[Store]:
    """Open a command's store, creating it if need be."""
    return contextlib.closing(open_store(store_path(given)))


def existing_store(given: str | None) -> contextlib.closing[Store]:
    """Open a command's store, or raise `StoreError` if there is none."""
    path = store_path(given)
    if "://" not in path and not Path(path).expanduser().exists():
        raise StoreError(f"there is no store at {path}: clearhead replay, serve and run make one. {OTHER_STORES}")
    return opened_store(path)


def command_line(*words: str, store: str | None) -> str:
    """Return a command for the user to type next."""
    return shlex.join(["clearhead", *words, *(["--store", without_password(store)] if store else [])])


def key_in(variable: str | None) -> str:
    """Return the API key in the variable that the user named."""
    key = os.environ.get(variable, "").strip() if variable else ""
    if variable and not key:
        raise SettingsError(
            "the variable that --key-variable names is not set: export it, and give its name, not the key"
        )
    return key


def say(text: str = "") -> None:
    """Print to standard output, with control characters spelled out."""
    typer.echo(_printable(text, sys.stdout.encoding))


def say_json(value: object) -> None:
    typer.echo(json.dumps(value, indent=2))


def complain(level: str, message: str) -> None:
    """Print one line to standard error, with its secrets masked."""
    from clearhead.text.masking import masked

    typer.echo(_printable(f"{level}: {masked(message)}".replace("\n", " "), sys.stderr.encoding), err=True)


@contextlib.contextmanager
def progress_bar(title: str) -> Iterator[Callable[[float], None]]:
    """Show a bar while the block runs, if standard error is a terminal. Give the function the share that is done."""
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeElapsedColumn

    console = Console(stderr=True)
    columns = title, BarColumn(), TaskProgressColumn(), TimeElapsedColumn()
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as progress:
        task = progress.add_task("", total=1)
        yield lambda share: progress.update(task, completed=share)


def _printable(text: str, encoding: str) -> str:
    """Spell out control characters, so that none can move the cursor or rewrite the screen."""
    escaped = _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))
    return escaped.encode(encoding, "backslashreplace").decode(encoding)
