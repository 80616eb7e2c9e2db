"""The arguments and flags that several commands take."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any

import typer


def option(metavar: str, help: str, *names: str, **bounds: Any) -> Any:
    return typer.Option(*names, metavar=metavar, help=help, **bounds)


ConversationArgument = Annotated[str | None, typer.Argument(help="Its id. [default: the latest]")]
StepOption = Annotated[int | None, option("N", "The step. [default: the last]")]
ForkOption = Annotated[int | None, option("N", "Which try of the step. [default: the last]")]
BudgetOption = Annotated[int | None, option("TOKENS", "Input tokens a request may hold.")]
SummariserOption = Annotated[str | None, option("same|none", "Whether the agent's own model writes briefs.")]
UserResultsOption = Annotated[bool, typer.Option("--user-results", help="Tool output comes as user messages.")]
KeyOption = Annotated[str | None, option("NAME", "The variable that holds the API key.")]
ReplyOption = Annotated[int | None, option("TOKENS", "The model's longest reply.", min=1)]
PortOption = Annotated[int, option("N", "0 takes any free port.", min=0, max=65535)]
HtmlOption = Annotated[Path | None, option("FILE", "Write the inspector as one HTML file.")]
StoreOption = Annotated[
    str | None, option("FILE|URL", "A SQLite file or a PostgreSQL URL. [default: in your data folder]")
]
RetainOption = Annotated[float | None, option("DAYS", "Forget conversations idle this long.")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]
