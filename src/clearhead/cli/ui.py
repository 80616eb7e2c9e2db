"""`clearhead ui`."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import urlencode

from clearhead.cli.common import (
    ConversationArgument,
    HtmlOption,
    PortOption,
    StoreOption,
    existing_store,
    opened_store,
    say,
    store_path,
)
from clearhead.cli.show import find_step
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

    from clearhead.inspector.document import export

    check_target(html, Path(store_path(store)))
    # The page may well be opened before the first agent has run.
    is_named = store or conversation or html
    with existing_store(store) if is_named else opened_store(store) as opened:
        name = find_step(opened, conversation, None, None)[0].conversation if conversation or html else ""
        if html:
            export(opened, [name], html)
            say(f"Wrote {name} to {html}")
        else:
            with contextlib.suppress(KeyboardInterrupt):
                asyncio.run(_serve(opened, port, name))


def check_target(html: Path | None, *inputs: Path) -> None:
    """Raise `SettingsError` if `--html` names a file that the command reads."""
    if html and html.resolve() in [each.expanduser().resolve() for each in inputs]:
        raise SettingsError(f"--html would overwrite {html}, which this command reads: name another file")


async def _serve(store: Store, port: int, name: str) -> None:
    import asyncio

    from clearhead.inspector.server import serving

    async with serving(store, port) as url:
        address = url + (f"#{urlencode({'c': name})}" if name else "")
        say(f"The inspector is at {address} (Ctrl-C ends it)")
        with _in_a_browser(address) if _has_a_browser() else contextlib.nullcontext():
            await asyncio.Event().wait()


def _has_a_browser() -> bool:
    """Whether one was named, or a person sits at a desktop. Elsewhere a text browser would take over the terminal."""
    has_desktop = sys.platform in ("darwin", "win32") or any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY")))
    return bool(os.environ.get("BROWSER")) or (has_desktop and sys.stdout.isatty())


@contextlib.contextmanager
def _in_a_browser(address: str) -> Iterator[None]:
    """Open an address by way of a private file that leads there, since anyone can read a browser's arguments."""
    import html
    import tempfile
    import threading
    import webbrowser

    with tempfile.TemporaryDirectory(prefix="clearhead-") as folder:
        (file := Path(folder, "inspector.html")).touch(0o600)
        file.write_text(f'<meta http-equiv="refresh" content="0; url={html.escape(address)}">', "utf-8")
        threading.Thread(target=webbrowser.open, args=[file.as_uri()], daemon=True).start()  # some wait for their end
        yield
