"""The conversations to test: agents' logs, or what a store holds."""

from __future__ import annotations

import functools
import os
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from clearhead import transcripts
from clearhead.conversation import Conversation
from clearhead.errors import StoreError
from clearhead.evaluation.replies import StoredReplies
from clearhead.journal.events import Step
from clearhead.journal.journal import Journal
from clearhead.journal.store import Store
from clearhead.text import mend
from clearhead.text.masking import masked
from clearhead.transcripts.logs import Log, Skipped, find, local
from clearhead.transcripts.transcript import Entry, Transcript, from_history


class Source(NamedTuple):
    """A conversation that can be read again and again. Saved questions know it by its name."""

    name: str
    read: Callable[[], Transcript]
    replies: StoredReplies | None = None
    """Where the replies about it are kept, if not in the run's file."""


def logs(paths: Sequence[Path], ours: Sequence[Path]) -> tuple[list[Source], list[Skipped]]:
    """Return the logs among files and folders, without `ours`, and what could not be opened."""
    found, skipped = find(paths)
    own = {path.resolve() for path in ours}
    return _named([log for log in found if log.path.resolve() not in own]), skipped


def local_logs() -> tuple[list[Source], list[Skipped]]:
    """Return the logs of the agents on this machine, the newest file first, and what could not be opened."""
    found, skipped = find(local())
    return _named(sorted(found, key=lambda log: log.written, reverse=True)), skipped


def stored(store: Store, tips: Sequence[Step], keeps_replies: bool) -> list[Source]:
    """Return the conversations that end in these steps, as their callers sent them."""
    sources = []
    for tip in tips:
        replies = StoredReplies(store, tip) if keeps_replies else None
        sources.append(Source(masked(tip.conversation), functools.partial(_restored, store, tip), replies))
    return sources


def _named(found: Sequence[Log]) -> list[Source]:
    """Name each log by its file, and by its folders too where that would not be unique."""
    short_names = [log._replace(path=Path(log.path.name)).name for log in found]
    uses = Counter(short_names)
    sources = []
    for log, short in zip(found, short_names, strict=True):
        name = short if uses[short] == 1 else log.name.replace(os.sep, "/")
        sources.append(Source(masked(mend(name)), functools.partial(transcripts.read, log.path, log.session)))
    return sources


def _restored(store: Store, tip: Step) -> Transcript:
    if store.step(tip.key) is None:
        raise StoreError("it has been forgotten")
    conversation = Conversation.restore(Journal(store), tip)
    wire, body = conversation.request.wire, conversation.request.as_body()
    entries = [Entry(message, f"message {number}") for number, message in enumerate(body.pop(wire.history_key), 1)]
    transcript = from_history("a stored conversation", wire, body, entries, to_end=True)
    transcript.user_results = bool(conversation.branch.envelope and conversation.branch.envelope.user_results)
    return transcript
