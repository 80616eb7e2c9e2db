"""Run a command, within limits on its time and its output. This is no sandbox."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Sequence
from pathlib import Path
from typing import IO

from clearhead.prompts import agent as prompts

_KEPT_BYTES = 200_000
_MOST_BYTES = 50_000_000
_POLL_SECONDS = 0.05


class Shell:
    def __init__(self, folder: Path, hidden: Sequence[str]) -> None:
        self._folder, self._hidden = folder, hidden
        self._running: set[subprocess.Popen[bytes]] = set()
        self._lock = threading.Lock()

    def run(self, command: str, seconds: float) -> str:
        """Output goes to a file, since a job left in the background would hold a pipe open."""
        variables = {name: value for name, value in os.environ.items() if name not in self._hidden}
        with tempfile.TemporaryFile() as output:
            with self._lock:
                process = subprocess.Popen(
                    command,
                    shell=True,
                    cwd=self._folder,
                    env=variables,
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=subprocess.STDOUT,
                    start_new_session=True,
                )
                self._running.add(process)
            try:
                why = _wait(process, output, seconds)
            finally:
                _end(process)
                with self._lock:
                    self._running.discard(process)
            lines = [_ends(output).rstrip(), why and prompts.killed(why), prompts.exit_code(process.returncode)]
        return "\n".join(filter(None, lines))

    def close(self) -> None:
        with self._lock:
            for process in self._running:
                _end(process)


def _wait(process: subprocess.Popen[bytes], output: IO[bytes], seconds: float) -> str:
    """Why it must be killed, if it must."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(_POLL_SECONDS)
            return ""
        if os.fstat(output.fileno()).st_size > _MOST_BYTES:
            return prompts.too_much_output(_MOST_BYTES)
    return prompts.too_slow(seconds)


def _end(process: subprocess.Popen[bytes]) -> None:
    if process.poll() is None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL) if os.name == "posix" else process.kill()
        process.wait()


def _ends(output: IO[bytes]) -> str:
    size = os.fstat(output.fileno()).st_size
    output.seek(0)
    if size <= _KEPT_BYTES:
        return output.read(size).decode(errors="replace")
    head = output.read(_KEPT_BYTES // 2).decode(errors="replace")
    output.seek(size - _KEPT_BYTES // 2)
    tail = output.read(_KEPT_BYTES // 2).decode(errors="replace")
    return f"{head}\n{prompts.bytes_dropped(size - _KEPT_BYTES)}\n{tail}"
