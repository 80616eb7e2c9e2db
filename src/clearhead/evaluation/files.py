"""The two files that an evaluation saves. Both repeat words of the logs, so only their owner may read them."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Sequence
from pathlib import Path

import msgspec

from clearhead.errors import SettingsError
from clearhead.prices import Usage

_HEADER = b'{"clearhead_eval_replies":1}\n'


class Reply(msgspec.Struct, frozen=True):
    """A reply that has been paid for, with its secrets masked."""

    key: str
    """A hash of the endpoint, the model and the prompt."""
    text: str
    usage: Usage
    cut_at: int = 0
    """The limit on the reply's tokens, if it ran into that."""


class Replies:
    """A file of replies, one a line. Each is on the disk before the next call is made."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self.saved: dict[str, Reply] = {}
        try:
            data = path.read_bytes() if path.exists() else b""
        except OSError as error:
            raise SettingsError(f"cannot read {path}: {error.strerror}") from None
        if data and not data.startswith(_HEADER):
            raise SettingsError(f"{path} is not a file of replies from clearhead eval: name another with --replies")
        for line in data.splitlines()[1:]:
            try:
                reply = msgspec.json.decode(line, type=Reply)
            except ValueError:  # a kill tore this line
                continue
            self.saved[reply.key] = reply
        self._start = _HEADER if not data else b"" if data.endswith(b"\n") else b"\n"

    def check(self) -> None:
        """Raise `SettingsError` unless a reply could be saved."""
        self._append(b"")

    def add(self, reply: Reply) -> None:
        self._append(msgspec.json.encode(reply) + b"\n")
        self.saved[reply.key] = reply

    def _append(self, data: bytes) -> None:
        try:
            self._path.touch(0o600)
            self._path.chmod(0o600)
            with self._path.open("ab") as file:
                file.write(self._start + data)
                file.flush()
                os.fsync(file.fileno())
        except OSError as error:
            raise SettingsError(f"cannot write {self._path}: {error.strerror}") from None
        self._start = b""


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


class _Quizzes(msgspec.Struct):
    labels: str
    moments: list[Quiz]


def load_questions(path: Path) -> list[Quiz]:
    try:
        quizzes = msgspec.json.decode(path.read_bytes(), type=_Quizzes).moments
    except OSError as error:
        raise SettingsError(f"cannot read {path}: {error.strerror}") from None
    except ValueError as error:
        raise SettingsError(f"{path} is not a file of questions from --save-questions: {error}") from None
    if not (quizzes := [quiz for quiz in quizzes if quiz.questions]):
        raise SettingsError(f"{path} holds no question")
    return quizzes


def save_questions(path: Path, quizzes: Sequence[Quiz], model: str) -> None:
    """Replace the file in one move, so that a kill leaves the old questions or the new."""
    data = msgspec.json.format(msgspec.json.encode(_Quizzes(f"model-labelled, by {model}", list(quizzes))))
    try:
        with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as file:  # it has the mode 600
            file.write(data + b"\n")
        Path(file.name).replace(path)
    except OSError as error:
        raise SettingsError(f"cannot write {path}: {error.strerror}") from None
