"""The conversations to test: agents' logs, or what a store holds."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from clearhead import transcripts
from clearhead.conversation import Conversation
from clearhead.journal.events import Step
from clearhead.journal.journal import Journal
from clearhead.journal.store import Store
from clearhead.text import mend
from clearhead.text.masking import masked
from clearhead.transcripts.transcript import Entry, Transcript, from_history

_LOG_SUFFIXES = (".json", ".jsonl", ".traj")


class Source(NamedTuple):
    """A conversation that can be read again and again. Saved questions know it by its name."""

    name: str
    read: Callable[[], Transcript]


def logs(paths: Sequence[Path], ours: Sequence[Path]) -> list[Source]:
    """Return these files and the logs in these folders, without `ours`. A file's name is used if it is unique."""
    found = [file for path in paths for file in (_logs_in(path) if path.is_dir() else [path])]
    skipped = {path.resolve() for path in ours}
    files = [file for real, file in {file.resolve(): file for file in found}.items() if real not in skipped]
    uses = Counter(file.name for file in files)
    names = (file.name if uses[file.name] == 1 else file.as_posix() for file in files)
    return [
        Source(masked(mend(name)), functools.partial(transcripts.read, file))
        for name, file in zip(names, files, strict=True)
    ]


def stored(store: Store, tips: Sequence[Step]) -> list[Source]:
    """Return the conversations that end in these steps, as their callers sent them."""
    return [Source(masked(tip.conversation), functools.partial(_restored, store, tip)) for tip in tips]


def _logs_in(folder: Path) -> list[Path]:
    return sorted(file for file in folder.rglob("*") if file.suffix in _LOG_SUFFIXES and file.is_file())


def _restored(store: Store, tip: Step) -> Transcript:
    conversation = Conversation.restore(Journal(store), tip)
    wire, body = conversation.request.wire, conversation.request.as_body()
    entries = [Entry(message, f"message {number}") for number, message in enumerate(body.pop(wire.history_key), 1)]
    transcript = from_history("a stored conversation", wire, body, entries, to_end=True)
    transcript.user_results = bool(conversation.branch.envelope and conversation.branch.envelope.user_results)
    return transcript
