"""`clearhead run`."""

from __future__ import annotations

import contextlib
import json
import os
import secrets
import shlex
import signal
import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from clearhead.cli.common import (
    INTERRUPTED,
    BudgetOption,
    JsonOption,
    KeyOption,
    ReplyOption,
    StoreOption,
    SummariserOption,
    command_line,
    complain,
    existing_store,
    key_in,
    opened_store,
    option,
    say,
    say_json,
)
from clearhead.errors import StoreError
from clearhead.integrations import require
from clearhead.journal.store import Store
from clearhead.prompts import agent as prompts
from clearhead.prompts import counted
from clearhead.settings import Limits
from clearhead.text.masking import MARKER, masked
from clearhead.wire.credentials import address_without_credentials
from clearhead.wire.formats import DEFAULT, FORMATS

if TYPE_CHECKING:
    from clearhead.agent import Agent, Progress, Result, Usage

_STOPPED = 3
_OPTIONS = "run options"
# The options that may hold a credential, with their flags.
_ADDRESSES = {"mcp": "each --mcp", "base_url": "--base-url"}
_LIMITS = ("steps", "tokens", "dollars", "seconds")


def run(
    task: Annotated[str | None, typer.Argument(help="What to do. With --resume, a further message.")] = None,
    base_url: Annotated[str | None, option("URL", "The endpoint, as https://api.openai.com/v1.")] = None,
    model: Annotated[str | None, option("NAME", "The model.")] = None,
    wire: Annotated[str | None, option("FORMAT", f"{', '.join(FORMATS)}. [default: {DEFAULT.name}]")] = None,
    key_variable: KeyOption = None,
    workspace: Annotated[Path | None, option("FOLDER", "Where the tools work. [default: here]")] = None,
    tools: Annotated[str | None, option("NAMES", "Some of read,grep,list,edit,shell,delegate.")] = None,
    mcp: Annotated[list[str] | None, option("COMMAND|URL", "An MCP server. May be given several times.")] = None,
    yes: Annotated[bool, typer.Option("--yes", help="Edit and run commands without asking.")] = False,
    resume: Annotated[str | None, option("ID", "Go on with a run, with the options that it had.")] = None,
    steps: Annotated[int | None, option("N", "Stop after this many steps. [default: 100]", "--max-steps")] = None,
    tokens: Annotated[int | None, option("N", "Or tokens. [default: 3,000,000]", "--max-tokens")] = None,
    dollars: Annotated[float | None, option("USD", "Or dollars. [default: 5, if priced]", "--max-dollars")] = None,
    seconds: Annotated[float | None, option("N", "Or seconds since the run began.", "--max-seconds")] = None,
    budget: BudgetOption = None,
    summariser: SummariserOption = None,
    reply_tokens: ReplyOption = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Run a small agent in a folder. It ends with an answer, or with a handoff and the exit code 3."""
    if not task and not resume:
        raise typer.BadParameter("give a task, or --resume with a run's id")
    changed: dict[str, Any] = {"base_url": base_url, "model": model, "wire": wire, "key_variable": key_variable}
    changed |= {"workspace": workspace and str(workspace.absolute()), "tools": tools, "mcp": mcp or None}
    changed |= {"steps": steps, "tokens": tokens, "dollars": dollars, "seconds": seconds}
    changed |= {"budget": budget, "summariser": summariser, "reply_tokens": reply_tokens}
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with existing_store(store) if resume else opened_store(store) as opened:
        id = resume or f"run-{secrets.token_hex(4)}"
        options = _saved(opened, id, changed) if resume else {"workspace": str(Path.cwd())}
        options |= {key: value for key, value in changed.items() if value is not None}
        again = command_line("run", "--resume", id, store=store)
        with contextlib.ExitStack() as stack:
            agent = _agent(options, opened, yes, stack)
            opened.set_aside(id, _OPTIONS, _without_secrets(options), time.time())
            complain("run", id)
            began = time.monotonic()
            try:
                result = agent.run(task, id=id) if task else agent.resume(id)
            except KeyboardInterrupt:
                _show(_interrupted(opened, id, time.monotonic() - began), again, as_json)
                raise typer.Exit(INTERRUPTED) from None
    _show(result, again, as_json)
    raise typer.Exit(_STOPPED if result.handoff else 0)


def _interrupted(store: Store, id: str, seconds: float) -> Result:
    from clearhead.agent.results import Result, total_usage
    from clearhead.context import Context
    from clearhead.hosting import handoff_of, spends_of

    context = Context(id=id, store=store)
    return Result(
        id, "", None, handoff_of(context, "the run was interrupted"), total_usage(spends_of(context), seconds), []
    )


def _show(result: Result, again: str, as_json: bool) -> None:
    if as_json:
        usage = result.usage._asdict() | {"tokens": result.usage.tokens}
        say_json({"id": result.id, "answer": result.output, "handoff": result.handoff or None, "usage": usage})
    else:
        say(result.handoff or result.text)
    complain("used", f"{counted(result.usage.calls, 'model call')}, {used(result.usage, Limits())}")
    if result.handoff:
        complain("to go on", f"{again} [MESSAGE] [--max-steps N ...]")


def _server(given: str) -> object:
    """Turn an `--mcp` value into a server. A command gets only the few variables that the MCP library passes on."""
    if given.startswith(("http://", "https://")):
        return given
    require("mcp")
    from mcp import StdioServerParameters

    try:
        command, *arguments = shlex.split(given)
    except ValueError:
        raise typer.BadParameter("--mcp takes a command or a URL") from None
    return StdioServerParameters(command=command, args=arguments)


def _without_secrets(options: dict[str, Any]) -> dict[str, Any]:
    servers = [address_without_credentials(each) for each in options.get("mcp", ())]
    return options | {"mcp": servers, "base_url": masked(options["base_url"])}


def _saved(store: Store, id: str, changed: dict[str, Any]) -> dict[str, Any]:
    """Return the options that a run had. Its key is dropped if the endpoint has changed."""
    if not (saved := store.asides(id, [_OPTIONS])):
        raise StoreError(f"the store has no run {id!r}: clearhead show --list gives the ids")
    options = saved[-1][1]
    for key, flag in _ADDRESSES.items():
        if not changed[key] and MARKER in str(options.get(key)):
            raise typer.BadParameter(f"give {flag} again, since its secret was not stored: it was {options[key]!r}")
    if changed["base_url"] and masked(changed["base_url"]) != options["base_url"]:
        options.pop("key_variable", None)
    return options


def _agent(options: dict[str, Any], store: Store, yes: bool, stack: contextlib.ExitStack) -> Agent:
    from clearhead.agent import Agent, Workspace

    if not (options.get("base_url") and options.get("model")):
        raise typer.BadParameter("give --base-url and --model: no endpoint is taken from the environment")
    variable = options.get("key_variable")
    key = key_in(variable)
    workspace = stack.enter_context(contextlib.closing(Workspace(options["workspace"], [variable] if variable else [])))
    names = [*(each.name for each in workspace.tools), "delegate"]
    chosen = [name.strip() for name in options.get("tools", ",".join(names)).split(",") if name.strip()]
    if unknown := [name for name in chosen if name not in names]:
        raise typer.BadParameter(f"--tools has no {unknown[0]!r}: choose from {','.join(names)}")
    watcher = Watcher(yes)
    agent = Agent(
        options["model"],
        options["base_url"],
        api_key=key,
        tools=[each for each in workspace.tools if each.name in chosen],
        delegate="delegate" in chosen,
        mcp=list(map(_server, options.get("mcp", ()))),
        instructions=f"{prompts.INSTRUCTIONS} {prompts.IN_WORKSPACE}",
        approve=watcher.approve,
        watch=watcher.watch,
        store=store,
        limits={key: options[key] for key in _LIMITS if key in options},
        **{key: options[key] for key in ("wire", "budget", "summariser", "reply_tokens") if key in options},
    )
    watcher.limits = agent.limits
    return agent


# What it shows and asks while it works. All of it goes to standard error.


class Watcher:
    """Prints a run's progress, and asks the user to approve its calls."""

    def __init__(self, yes: bool) -> None:
        self._yes, self.limits = yes, Limits()

    def watch(self, progress: Progress) -> None:
        packet, who = progress.packet, f"{progress.subagent} " if progress.subagent else ""
        if packet is None or progress.usage is None:
            complain(who + progress.kind, progress.text)
            return
        limits = Limits() if progress.subagent else self.limits
        context = f"context {packet.tokens:,}/{packet.budget:,}" + (" (compacted)" if packet.compaction else "")
        complain(f"{who}step {packet.step}{_of(limits.steps)}", f"{context}; used {used(progress.usage, limits)}")

    def approve(self, name: str, arguments: dict[str, Any], warning: str) -> bool:
        """Ask on the terminal whether a call may be made. --yes does not answer a warning.

        The arguments are shown whole, since all of them will be used.
        """
        if self._yes and not warning:
            return True
        if not sys.stdin.isatty():
            complain("note", f"there is no terminal to ask on{'' if warning else '; --yes allows edits and commands'}")
            return False
        for key, value in arguments.items():
            for line in (value if isinstance(value, str) else json.dumps(value)).split("\n"):
                complain(f"  {key}", line)
        if warning:
            complain("warning", warning)
        print(f"Allow {name}? [y/N] ", end="", file=sys.stderr, flush=True)
        # Unbuffered, since Python cannot exit while a subagent's thread holds the buffer's lock.
        return os.read(sys.stdin.fileno(), 1024).strip().lower() in (b"y", b"yes")


def used(usage: Usage, limits: Limits) -> str:
    """Word what a run has used, beside its limits."""
    amounts = [f"{usage.tokens:,}{_of(limits.tokens)} tokens"]
    amounts += [f"${usage.dollars:.4f}{_of(limits.dollars)}"] if usage.dollars else []
    return ", ".join([*amounts, f"{usage.seconds:.0f}{_of(limits.seconds)} s"])


def _of(limit: float | None) -> str:
    return "" if limit is None else f"/{limit:,.12g}"
