"""`clearhead prune`."""

from __future__ import annotations

import time
from typing import Annotated

import typer

from clearhead import settings
from clearhead.cli.common import JsonOption, RetainOption, StoreOption, existing_store, say, say_json
from clearhead.journal import retention
from clearhead.prompts import counted


def prune(
    retain: RetainOption = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Count what would go, and remove nothing.")] = False,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Forget the conversations that have been idle for longer than the retention. Memories stay. There is no undo."""
    if (days := settings.load(retain=retain).retain) is None:
        raise typer.BadParameter("give --retain with a number of days, or set retain in clearhead.toml")
    before = time.time() - days * retention.DAY
    with existing_store(store) as opened:
        count = retention.prune(opened, before, dry_run)
    if as_json:
        say_json({"conversations": count})
    else:
        verb = "Would forget" if dry_run else "Forgot"
        say(f"{verb} {counted(count, 'conversation')} that had been idle for more than {days:g} days.")
