"""The two files that an evaluation saves. Both repeat words of the logs, so only their owner may read them."""

from __future__ import annotations

import codecs
import json
import os
import threading
from collections.abc import Sequence
from pathlib import Path

import msgspec
import platformdirs

from clearhead.errors import SettingsError
from clearhead.inspector.document import write_private
from clearhead.prices import Usage

_HEADER = b'{"clearhead_eval_replies":1}'


class Reply(msgspec.Struct, frozen=True):
    """A reply that has been paid for, with its secrets masked."""

    key: str
    """A hash of the endpoint, the model and the prompt."""
    text: str
    usage: Usage
    cut_at: int = 0
    """The limit on the reply's tokens, if it ran into that."""


def default_replies() -> Path:
    """Return the usual file of replies. It lies in the user's data folder, where no commit can pick it up."""
    return Path(platformdirs.user_data_dir("clearhead", False), "eval-replies.jsonl")


class Replies:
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


class Question(msgspec.Struct, frozen=True):
    kind: str
    question: str
    answer: str
    decoy: str
    """A false answer, by which the grader is checked."""
    quotes: list[str]
    """Words of the history that prove the answer."""


class Quiz(msgspec.Struct, frozen=True):
    """The questions about one step of one conversation."""

    conversation: str
    step: int
    questions: list[Question]


class _Quizzes(msgspec.Struct, kw_only=True):
    labels: str | None = None
    """A note for whoever reads the file."""
    moments: list[Quiz]


def load_questions(path: Path) -> list[Quiz]:
    """Return the saved questions, which the user may have edited. Raises `SettingsError`."""
    try:
        # Unlike msgspec, json takes the encodings that editors save in, and says on which line a fault is.
        quizzes = msgspec.convert(json.loads(path.read_bytes()), _Quizzes, strict=False).moments
    except OSError as error:
        raise SettingsError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        raise SettingsError(f"{path} is not {error.encoding} text at byte {error.start}: save it as UTF-8") from None
    except json.JSONDecodeError as error:
        raise SettingsError(
            f"{path}, line {error.lineno}, column {error.colno}: not valid JSON ({error.msg})"
        ) from None
    except (ValueError, RecursionError) as error:
        raise SettingsError(f"{path} is not a file of questions from --save-questions: {error}") from None
    if not (quizzes := [quiz for quiz in quizzes if quiz.questions]):
        raise SettingsError(f"{path} holds no question")
    return quizzes


def check_target(path: Path, replies: Path) -> None:
    """Raise `SettingsError` if questions cannot be saved here, or would replace anything but older questions."""
    if not path.parent.is_dir() or path.resolve() == replies.resolve():
        raise SettingsError(f"cannot save the questions as {path}: name a file of their own, in a folder that exists")
    if path.is_dir() or (path.exists() and path.stat().st_size):
        load_questions(path)


def save_questions(path: Path, quizzes: Sequence[Quiz], model: str) -> None:
    """Replace the file in one move, so that a kill leaves the old questions or the new."""
    saved = msgspec.to_builtins(_Quizzes(labels=f"model-labelled, by {model}", moments=list(quizzes)))
    write_private(path, json.dumps(saved, indent=2, ensure_ascii=False) + "\n")
