"""`clearhead ui`."""

from __future__ import annotations

import contextlib
from pathlib import Path
from urllib.parse import urlencode

from clearhead.cli.options import ConversationArgument, HtmlOption, PortOption, StoreOption
from clearhead.cli.show import find_step
from clearhead.cli.terminal import existing_store, opened_store, say, store_path
from clearhead.errors import SettingsError
from clearhead.journal.store import Store


def ui(
    conversation: ConversationArgument = None,
    port: PortOption = 8788,
    html: HtmlOption = None,
    store: StoreOption = None,
) -> None:
    """Serve a local page that shows what the model saw at each step, live while an agent runs."""
    import asyncio

    from clearhead.inspector import export

    check_target(html, Path(store_path(store)))
    # The page may well be opened before the first agent has run.
    is_named = store or conversation or html
    with existing_store(store) if is_named else opened_store(store) as opened:
        name = find_step(opened, conversation, None, None)[0].conversation if conversation or html else ""
        if html:
            export.write(opened, [name], html)
            say(f"Wrote {name} to {html}")
        else:
            with contextlib.suppress(KeyboardInterrupt):
                asyncio.run(_serve(opened, port, name))


def check_target(html: Path | None, *inputs: Path) -> None:
    if html and html.resolve() in [each.expanduser().resolve() for each in inputs]:
        raise SettingsError(f"--html would overwrite {html}, which this command reads: name another file")


async def _serve(store: Store, port: int, name: str) -> None:
    import asyncio

    from clearhead.inspector.server import serving

    async with serving(store, port) as url:
        say(f"The inspector is at {url}/{'#' + urlencode({'c': name}) if name else ''} (Ctrl-C ends it)")
        await asyncio.Event().wait()
