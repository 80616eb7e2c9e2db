"""Start the private proxy, run the agent until it ends, and say what was saved."""

from __future__ import annotations

import asyncio
import contextlib
import logging
import os
import secrets
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from clearhead.errors import SettingsError
from clearhead.launch import TENANT, aider, claude, codex, gemini, opencode
from clearhead.launch.command import Command
from clearhead.prompts import counted
from clearhead.proxy.access import Access, Options
from clearhead.proxy.metrics import Metrics
from clearhead.proxy.server import serving
from clearhead.relay.pool import Pool


class Agent(NamedTuple):
    install: str
    set_up: Callable[[Command], None]
    reroute: Callable[[str, dict[str, str]], str] = Options.reroute


AGENTS = {
    "claude": Agent("npm install -g @anthropic-ai/claude-code", claude.set_up, claude.reroute),
    "codex": Agent("npm install -g @openai/codex", codex.set_up, codex.reroute),
    "opencode": Agent("npm install -g opencode-ai", opencode.set_up),
    "gemini": Agent("npm install -g @google/gemini-cli", gemini.set_up),
    "aider": Agent("uv tool install --python 3.12 aider-chat", aider.set_up),
}
"""By the name of the program."""
# The agent has gone, and nobody waits for the replies that are still on their way.
_DRAIN_SECONDS = 1
_MOST_WARNINGS = 5
_KILLED = 128


class Outcome(NamedTuple):
    code: int
    """The agent's exit code. After a signal it is 128 more than the signal's number, as in a shell."""
    warnings: list[str]
    savings: str
    """One line. It is empty if no request to a model was answered."""


def program_of(name: str) -> str:
    """Return the path of an agent's program, or raise `SettingsError`."""
    if name not in AGENTS:
        raise SettingsError(f"cannot launch {name!r}: choose {', '.join(AGENTS)}, or use clearhead serve")
    if path := shutil.which(name):
        return path
    raise SettingsError(f"{name} is not on your PATH: install it with {AGENTS[name].install}")


async def run(name: str, arguments: list[str], pool: Pool) -> Outcome:
    """Run an agent behind a proxy of its own. Nothing is printed meanwhile: the terminal is the agent's."""
    agent = AGENTS[name]
    token = secrets.token_hex(16)
    metrics = Metrics()
    options = Options(None, port=0, access=Access(token, TENANT), drain=_DRAIN_SECONDS, reroute=agent.reroute)
    has_budget = bool(pool.settings.budget) and not pool.observes
    with _held_warnings() as warnings, tempfile.TemporaryDirectory(prefix="clearhead-") as folder:
        async with serving(pool, options, metrics) as url:
            command = Command(arguments, dict(os.environ), url, token, Path(folder), has_budget)
            agent.set_up(command)
            code = await _finished([program_of(name), *command.arguments], command.variables)
    return Outcome(code if code >= 0 else _KILLED - code, [*warnings][-_MOST_WARNINGS:], _savings(metrics, pool))


async def _finished(words: list[str], variables: dict[str, str]) -> int:
    """Run a program in our terminal and process group, pass signals on to it, and return its exit code."""
    try:
        process = subprocess.Popen(words, env=variables)
    except OSError as error:
        raise SettingsError(f"cannot start {words[0]}: {error.strerror}") from None

    def pass_on(number: int, _: object) -> None:
        # The terminal sends a key's signal to the agent too, and a second Ctrl-C would make it quit.
        if signal.Signals(number).name in ("SIGTERM", "SIGHUP") or not _has_the_keyboard():
            process.send_signal(number)

    names = [name for name in ("SIGINT", "SIGQUIT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]
    for name in names:
        signal.signal(getattr(signal, name), pass_on)
    return await asyncio.to_thread(process.wait)


def _has_the_keyboard() -> bool:
    """Return whether our process group is in the foreground of a terminal."""
    try:
        with Path("/dev/tty").open("rb", 0) as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return os.name == "nt"


@contextlib.contextmanager
def _held_warnings() -> Iterator[dict[str, None]]:
    """Collect what would be logged, each message once."""
    held: dict[str, None] = {}

    class Holder(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            held[record.getMessage() + (f": {record.exc_info[1]!r}" if record.exc_info else "")] = None

    logging.root.addHandler(holder := Holder(logging.WARNING))
    logging.captureWarnings(True)
    try:
        yield held
    finally:
        logging.captureWarnings(False)
        logging.root.removeHandler(holder)


def _savings(metrics: Metrics, pool: Pool) -> str:
    if not metrics.has_compared:
        return ""
    original, sent = metrics.costs()
    line = f"Clearhead {'would have sent' if pool.observes else 'sent'} {sent.tokens:,} input tokens"
    line += f" in place of {original.tokens:,} over {counted(metrics.steps, 'step')}"
    return line + (f", about ${sent.dollars:,.2f} in place of ${original.dollars:,.2f}." if original.dollars else ".")
