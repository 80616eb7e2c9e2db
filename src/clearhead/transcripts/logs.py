"""Find agents' logs: in the folders where they keep them, or among the files and folders that the user names."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from clearhead.errors import TranscriptError
from clearhead.transcripts import files, opencode

# For each agent: the variable that moves its folder, the folder under the home folder, and where its logs lie in it.
_AGENTS = {
    "Claude Code": ("CLAUDE_CONFIG_DIR", ".claude", ["projects/**/*.jsonl"]),
    "Codex": ("CODEX_HOME", ".codex", ["sessions/**/rollout-*", "archived_sessions/**/rollout-*"]),
    "Gemini CLI": ("GEMINI_CLI_HOME", "", [".gemini/tmp/*/chats/**/*.json*"]),
    "opencode": ("XDG_DATA_HOME", ".local/share", ["opencode/opencode.db", "opencode/storage/session/*/*.json"]),
    "pi": ("PI_CODING_AGENT_DIR", ".pi/agent", ["sessions/*/*.jsonl"]),
}
_ENDINGS = (".json", ".jsonl", ".jsonl.zst", ".traj", "opencode.db", ".llm.history")
_BESIDE_A_LOG = ".meta.json"
"""Claude Code writes one for each subagent."""


class Skipped(NamedTuple):
    """A file or a conversation that could not be read, and why."""

    name: str
    reason: str


class Log(NamedTuple):
    """One recorded conversation."""

    path: Path
    size: int
    """In bytes."""
    written: float
    """When its file was last written."""
    session: str | None = None
    """Which one, in a database of many."""

    @property
    def name(self) -> str:
        return f"{self.path} --session {self.session}" if self.session else str(self.path)


def places() -> str:
    """Return the folders that `local` looks in, for a message."""
    return ", ".join(f"{agent} in {_home_of(variable, usual)}" for agent, (variable, usual, _) in _AGENTS.items())


def local() -> list[Path]:
    """Return the logs of the agents on this machine."""
    return [
        path
        for variable, usual, patterns in _AGENTS.values()
        for pattern in patterns
        for path in sorted(_home_of(variable, usual).glob(pattern))
    ]


def find(paths: Sequence[Path], since: float = 0) -> tuple[list[Log], list[Skipped]]:
    """Return the logs among files and folders, each once, but none that was last written before a time."""
    found, skipped = dict[Path, list[Log]](), list[Skipped]()
    for path in _files(paths, skipped):
        try:
            status = path.stat()
            if files.is_database(path):
                sessions = opencode.sessions(path, since).items()
                found.setdefault(
                    path.resolve(), [Log(path, size, status.st_mtime, session) for session, size in sessions]
                )
            elif status.st_mtime >= since:
                found.setdefault(path.resolve(), [Log(path, status.st_size, status.st_mtime)])
        except OSError as error:
            skipped.append(Skipped(str(path), error.strerror or str(error)))
        except TranscriptError as error:
            skipped.append(Skipped(str(path), str(error)))
    # opencode keeps its old files when it moves their sessions to its database.
    moved = {log.session for logs in found.values() for log in logs}
    return [log for logs in found.values() for log in logs if log.path.stem not in moved], skipped


def _home_of(variable: str, usual: str) -> Path:
    return Path(os.environ.get(variable) or Path.home() / usual).expanduser()


def _files(paths: Iterable[Path], skipped: list[Skipped]) -> Iterator[Path]:
    def note(error: OSError) -> None:
        skipped.append(Skipped(str(error.filename), error.strerror or str(error)))

    for path in paths:
        if not os.path.isdir(path):  # noqa: PTH112 (pathlib raises where it may not look)
            yield path
            continue
        inside = (Path(folder, name) for folder, _, names in os.walk(path, onerror=note) for name in names)
        yield from sorted(file for file in inside if _looks_like_a_log(file.name))


def _looks_like_a_log(name: str) -> bool:
    return name.endswith(_ENDINGS) and not name.endswith(_BESIDE_A_LOG)
