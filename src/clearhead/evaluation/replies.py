"""Keep the model's replies, so that none is paid for twice. They repeat words of the conversations that they are about.

So those about a stored conversation are kept with it, and go when it is forgotten. Others are kept in a private file.
"""

from __future__ import annotations

import codecs
import contextlib
import os
import threading
from collections.abc import Iterator
from pathlib import Path

import msgspec
import platformdirs

from clearhead.errors import SettingsError, StoreError
from clearhead.journal.events import Step
from clearhead.journal.store import Store
from clearhead.lazy import lazy
from clearhead.prices import Usage

_HEADER = b'{"clearhead_eval_replies":1}'
_ANCHOR = "eval reply"


class Reply(msgspec.Struct, frozen=True):
    """A reply that has been paid for, with its secrets masked."""

    key: str
    """A hash of the endpoint, the model and the prompt."""
    text: str
    usage: Usage
    cut_at: int = 0
    """The limit on the reply's tokens, if it ran into that."""


def default_file() -> Path:
    """Return the usual file of replies. It lies in the user's data folder, where no commit can pick it up."""
    return Path(platformdirs.user_data_dir("clearhead", False), "eval-replies.jsonl")


class ReplyFile:
    """A file of replies, one a line, to which several threads and runs may add. Each is saved before it is used."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.saved: dict[str, Reply] = {}
        self._writing = threading.Lock()
        try:
            if path.exists() and not path.is_file():
                raise SettingsError(f"{path} is not a file: name one with --replies")
            data = path.read_bytes() if path.exists() else b""
        except OSError as error:
            raise SettingsError(f"cannot read {path}: {error.strerror}") from None
        lines = data.removeprefix(codecs.BOM_UTF8).strip().splitlines()
        if lines and lines[0].strip() != _HEADER:
            raise SettingsError(f"{path} is not a file of replies from clearhead eval: name another with --replies")
        for line in lines[1:]:
            try:
                reply = msgspec.json.decode(line, type=Reply)
            except ValueError:  # a kill tore this line
                continue
            self.saved[reply.key] = reply

    def check(self) -> None:
        """Raise `SettingsError` unless a reply could be saved."""
        self._append(b"")

    def add(self, reply: Reply) -> None:
        self._append(msgspec.json.encode(reply) + b"\n")
        self.saved[reply.key] = reply

    def _append(self, data: bytes) -> None:
        try:
            self.path.parent.mkdir(0o700, parents=True, exist_ok=True)
            self.path.touch(0o600)
            self.path.chmod(0o600)
            with self._writing, self.path.open("a+b") as file:
                if file.tell() == 0:
                    data = _HEADER + b"\n" + data
                else:
                    file.seek(-1, os.SEEK_END)
                    if file.read(1) != b"\n":
                        data = b"\n" + data
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
        except OSError as error:
            raise SettingsError(f"cannot write {self.path}: {error.strerror}") from None


class StoredReplies:
    """The replies about a stored conversation, as its asides. `tip` is the last step of the history that is tested."""

    def __init__(self, store: Store, tip: Step) -> None:
        self._store = store
        self._tip = tip

    @lazy
    def saved(self) -> dict[str, Reply]:
        with _as_settings_error():
            found = self._store.asides(self._tip.conversation, [_ANCHOR])
            replies = msgspec.convert([record for _, record in found], list[Reply])
        return {reply.key: reply for reply in replies}

    def check(self) -> None:
        """Raise `SettingsError` unless a reply could be saved."""
        with _as_settings_error():
            self._store.check()

    def add(self, reply: Reply) -> None:
        """Save a reply, unless its conversation has been forgotten meanwhile."""
        tip = self._tip
        # With the step's key and time, it lasts as long as the step's branch does, and makes nothing last longer.
        record = msgspec.to_builtins(reply) | {"step": tip.key}
        with _as_settings_error():
            self._store.set_aside(tip.conversation, _ANCHOR, record, tip.time, requires=tip.key)
        self.saved[reply.key] = reply


Replies = ReplyFile | StoredReplies


@contextlib.contextmanager
def _as_settings_error() -> Iterator[None]:
    """Make a fault of the store end the run. A `StoreError` would skip one conversation, and pay for the next."""
    try:
        yield
    except (StoreError, msgspec.ValidationError) as error:
        raise SettingsError(f"cannot keep the replies in the store ({error}): name a file with --replies") from None
