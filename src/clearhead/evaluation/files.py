"""The file of saved questions. It repeats words of the logs, so only its owner may read it."""

from __future__ import annotations

import json
from collections.abc import Sequence
from pathlib import Path

import msgspec

from clearhead.errors import SettingsError
from clearhead.inspector.document import write_private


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
