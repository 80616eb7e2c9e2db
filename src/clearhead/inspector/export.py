"""Save the page as one file."""

from __future__ import annotations

import base64
import gzip
import json
from collections.abc import Iterable
from pathlib import Path

from clearhead.errors import SettingsError, StoreError
from clearhead.inspector.document import render
from clearhead.inspector.recording import Recording, listing
from clearhead.journal.journal import CHILD
from clearhead.journal.store import Store

_LEVEL = 6


def write(store: Store, names: Iterable[str], path: Path) -> None:
    """Write these conversations, in this order, and their subagents. `path#c=NAME&s=STEP` opens one step."""
    stored = {each["name"]: each for each in listing(store)}
    chosen = dict.fromkeys(names)
    if missing := [name for name in chosen if name not in stored]:
        raise StoreError(f"the store has no conversation {missing[0]!r}")
    families = tuple(name + CHILD for name in chosen)
    chosen |= dict.fromkeys(name for name in stored if name.startswith(families))
    conversations, packed = [], []
    for name in chosen:
        data = Recording(store, name).refresh().data()
        conversations.append(stored[name] | {"summary": data["summary"]})
        packed.append(base64.b64encode(gzip.compress(json.dumps(data).encode(), _LEVEL, mtime=0)).decode())
    try:
        path.write_text(render(conversations, packed).html, "utf-8")
    except OSError as error:
        raise SettingsError(f"cannot write {path}: {error.strerror}") from None
