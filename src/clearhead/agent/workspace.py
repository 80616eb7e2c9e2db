"""Tools that read, search and edit the files of one folder, and run commands in it."""

from __future__ import annotations

import codecs
import contextlib
import fnmatch
import os
import re
import shutil
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, Annotated, NamedTuple

import regex
from msgspec import Meta

from clearhead.agent.tools import Tool, ToolFailed, tool
from clearhead.errors import SettingsError
from clearhead.prompts import agent as prompts
from clearhead.retrieval.recall import around
from clearhead.text import clipped
from clearhead.text.masking import masked

_MOST_LINES = 400
_MOST_MATCHES = 50
_MOST_ENTRIES = 100
_LINE_WIDTH = 2_000
_MATCH_WIDTH = 200
_LONGEST_PATTERN = 1_000
_SEARCH_SECONDS = 20
_MOST_GLOBS = 64
_BRACES = regex.compile(r"\{([^{},]*,[^{}]*)\}")
_HUGE_REPEAT = regex.compile(r"\{\d{4}|\}\)*\{")
_NOT_SOURCE = ("node_modules", "__pycache__", "site-packages")
_HIDDEN_SOURCE = (".github", ".ci", ".config")

Positive = Annotated[int, Meta(ge=1)]


class Workspace:
    """The tools `read`, `grep`, `list`, `edit` and `shell`, for one folder. They keep their output small.

    The file tools stay inside `folder`. The shell does not, and never sees the variables named in `hide`.
    """

    def __init__(self, folder: str | os.PathLike[str] = ".", hide: Sequence[str] = ()) -> None:
        self._root = Path(os.path.realpath(Path(folder).expanduser()))
        if not self._root.is_dir():
            raise SettingsError(f"the workspace {os.fspath(folder)!r} is not a folder")
        self._shell, self._editing = Shell(self._root, hide), threading.Lock()
        self.tools: list[Tool] = [
            tool(self._read, name="read", description=prompts.READ, read_only=True),
            tool(self._grep, name="grep", description=prompts.GREP, read_only=True),
            tool(self._list, name="list", description=prompts.LIST, read_only=True),
            tool(self._edit, name="edit", description=prompts.EDIT, ask=True),
            tool(self._run, name="shell", description=prompts.SHELL, ask=True),
        ]

    def close(self) -> None:
        """End any command that a subagent is still running."""
        self._shell.close()

    def _read(self, path: str, start: Positive = 1, lines: Positive = 100) -> str:
        with self._at(path) as file:
            every = _shown_lines(file, path)
        if not every:
            return prompts.EMPTY_FILE
        if start > len(every):
            raise ToolFailed(f"{path} {prompts.past_the_end(len(every))}")
        wanted = every[start - 1 : start - 1 + min(lines, _MOST_LINES)]
        shown = [f"{number}\t{clipped(line, _LINE_WIDTH)}" for number, line in enumerate(wanted, start)]
        following = start + len(shown)
        if following <= len(every):
            shown.append(prompts.more_lines(following, len(every)))
        return "\n".join(shown)

    def _grep(self, pattern: str, path: str = ".", glob: str = "*") -> str:
        if len(pattern) > _LONGEST_PATTERN or _HUGE_REPEAT.search(pattern):  # compiling has no timeout
            raise ToolFailed(prompts.SLOW_PATTERN)
        try:
            wanted = regex.compile(pattern)
        except regex.error as error:
            raise ToolFailed(prompts.bad_pattern(str(error))) from None
        deadline = time.monotonic() + _SEARCH_SECONDS
        shown: list[str] = []
        total = 0
        skipped = 0
        with self._at(path) as top:
            top.stat()
            for name, file in self._walk(top, glob):
                try:
                    for number, line in enumerate(_shown_lines(file, name), 1):
                        if found := wanted.search(line, timeout=max(deadline - time.monotonic(), 0.001)):
                            total += 1
                            if total <= _MOST_MATCHES:
                                at = len(line[: found.start()].lstrip())
                                shown.append(f"{name}:{number}:{around(line.strip(), at, _MATCH_WIDTH)}")
                except TimeoutError:
                    raise ToolFailed(prompts.SLOW_PATTERN) from None
                except (ToolFailed, OSError) as error:
                    skipped += not isinstance(error, NotText)
                if time.monotonic() > deadline:
                    raise ToolFailed(prompts.SLOW_PATTERN)
        if total > len(shown):
            shown.append(prompts.more_matches(total - len(shown)))
        if not total:
            shown.append(prompts.NO_MATCH)
        if skipped:
            shown.append(prompts.unsearched(skipped))
        return "\n".join(shown)

    def _list(self, path: str = ".", start: Positive = 1) -> str:
        with self._at(path) as folder, os.scandir(folder) as found:
            names = sorted(f"{each.name}/" if each.is_dir(follow_symlinks=False) else each.name for each in found)
        shown, following = names[start - 1 : start - 1 + _MOST_ENTRIES], start + _MOST_ENTRIES
        if following <= len(names):
            shown.append(prompts.more_entries(len(names) - following + 1, following))
        return "\n".join(shown) if names else prompts.EMPTY_FOLDER

    def _edit(self, path: str, old: str, new: str) -> str:
        with self._editing, self._at(path) as file:
            if not old and not file.exists():
                data = new.encode()
                file.parent.mkdir(parents=True, exist_ok=True)
                file.write_bytes(data)
                return prompts.created(path)
            content = _load(file, path)
            if not old and content.text:
                raise ToolFailed(f"{path} {prompts.EXISTS}")
            old, new = (each.replace("\r\n", "\n") for each in (old, new))
            places = list(regex.finditer(r"\r?\n".join(map(regex.escape, old.split("\n"))), content.text))
            if len(places) != 1:
                raise ToolFailed(f"{path} {prompts.not_once(len(places))}")
            before, after = content.text[: places[0].start()], content.text[places[0].end() :]
            if content.text.count("\r\n") * 2 > content.text.count("\n"):
                new = new.replace("\n", "\r\n")
            _replace_file(file, content._replace(text=before + new + after))
            return prompts.edited(path, before.count("\n") + 1)

    def _run(self, command: str, timeout: Annotated[int, Meta(ge=1, le=3600)] = 120) -> str:
        return self._shell.run(command, timeout)

    @contextlib.contextmanager
    def _at(self, path: str) -> Iterator[Path]:
        """The real place of a path, with every link followed. Errors name it as the model did."""
        try:
            if (place := self._inside(self._root / path)) is None:
                raise ToolFailed(f"{path} {prompts.OUTSIDE}")
            yield place
        except (OSError, ValueError) as error:
            raise ToolFailed(f"{path}: {getattr(error, 'strerror', None) or error}") from None

    def _inside(self, path: Path) -> Path | None:
        """Return a path's real place if that is in the workspace.

        It is resolved twice, since `realpath` gives up at a loop of links and takes the rest of the path as written.
        """
        real = Path(os.path.realpath(path))
        return real if real.is_relative_to(self._root) and real == Path(os.path.realpath(real)) else None

    def _walk(self, top: Path, glob: str) -> Iterator[tuple[str, Path]]:
        """Yield the name and real path of each file that a glob matches.

        Hidden folders and installed packages are searched only if they are the path itself.
        """
        globs = _alternatives(glob.removeprefix("./").replace("**/", "*") or "*")
        for folder, folders, names in os.walk(top) if top.is_dir() else [(str(top.parent), [], [top.name])]:
            folders[:] = sorted(
                each for each in folders if each in _HIDDEN_SOURCE or not (each[0] == "." or each in _NOT_SOURCE)
            )
            for file in (Path(folder, each) for each in sorted(names)):
                name = file.relative_to(self._root).as_posix()
                forms = (file.name, name, file.relative_to(top).as_posix())
                is_wanted = any(fnmatch.fnmatch(form, glob) for glob in globs for form in forms)
                if is_wanted and (real := self._inside(file)):
                    yield name, real


def _alternatives(glob: str) -> list[str]:
    """Expand a glob's braces: `*.{txt,py}` is `*.txt` and `*.py`."""
    done, waiting = list[str](), [glob]
    while waiting:
        if braces := _BRACES.search(each := waiting.pop()):
            waiting += [each[: braces.start()] + one.strip() + each[braces.end() :] for one in braces[1].split(",")]
        else:
            done.append(each)
        if len(each) > _LONGEST_PATTERN or len(done) + len(waiting) > _MOST_GLOBS:
            raise ToolFailed(prompts.LONG_GLOB)
    return done


# Text files. Their encoding, byte order mark and line ends stay as they were saved.

LARGEST_FILE = 10_000_000
# Other files are shown exactly, or the model would copy the marker into the code that it moves.
_FOR_SECRETS = re.compile(
    r"""(?:/\.env[^/]*|\.(?:env|pem|key|tfvars|tfstate)|/id_(?:rsa|dsa|ecdsa|ed25519)[^/]*|/\.git/config|/\.?kube/?config
        |/\.(?:netrc|npmrc|pypirc|git-credentials|dev\.vars|mcp\.json)|/\.docker/config\.json
        |[/._-](?:secrets?|credentials|service[_-]?account)(?:\.(?:json|ya?ml|toml|ini))?)$""",
    re.I | re.X,
)
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
    codecs.BOM_UTF8: "utf-8",
}


class NotText(ToolFailed):
    """A file is binary, or in no encoding that we read."""


class TextFile(NamedTuple):
    """A file's text, with what is needed to save it in the same encoding."""

    text: str
    """With its own line ends."""
    mark: bytes = b""
    encoding: str = "utf-8"

    @property
    def lines(self) -> list[str]:
        return self.text.replace("\r\n", "\n").removesuffix("\n").split("\n") if self.text else []


def _load(file: Path, name: str) -> TextFile:
    if file.stat().st_size > LARGEST_FILE:
        raise ToolFailed(f"{name} {prompts.too_large(LARGEST_FILE)}")
    data = file.read_bytes() if file.is_file() else b"\0"  # reading a pipe would never end
    mark = next((each for each in _MARKS if data.startswith(each)), b"")
    for encoding in [_MARKS[mark]] if mark else ["utf-8", "cp1252", "latin-1"]:
        try:
            text = data[len(mark) :].decode(encoding)
        except UnicodeDecodeError:
            continue
        if "\0" not in text:
            return TextFile(text, mark, encoding)
    raise NotText(f"{name} {prompts.NOT_TEXT}")


def _shown_lines(file: Path, name: str) -> list[str]:
    """Return a file's lines for the model. Reading needs no approval, so a file made for secrets has them masked."""
    content = _load(file, name)
    is_for_secrets = any(_FOR_SECRETS.search(f"/{each}") for each in (file.as_posix(), name))
    return (TextFile(masked(content.text)) if is_for_secrets else content).lines


def _replace_file(file: Path, content: TextFile) -> None:
    """Save a file by a rename, so that a crash leaves it whole, and another hard link to it is not written through."""
    data = content.mark + content.text.encode(content.encoding)
    file.open("ab").close()  # a rename would ignore that the file is read-only
    handle, name = tempfile.mkstemp(dir=file.parent, prefix=".clearhead-")
    try:
        with os.fdopen(handle, "wb") as temporary:
            temporary.write(data)
        shutil.copymode(file, name)
        Path(name).replace(file)
    finally:
        Path(name).unlink(missing_ok=True)


# Commands, within limits on time and output. This is no sandbox.

_KEPT_BYTES = 200_000
_MOST_BYTES = 50_000_000
_POLL_SECONDS = 0.05


class Shell:
    """Runs commands in one folder, and can end those that are still running."""

    def __init__(self, folder: Path, hidden: Sequence[str]) -> None:
        self._folder, self._hidden = folder, hidden
        self._running: set[subprocess.Popen[bytes]] = set()
        self._lock = threading.Lock()

    def run(self, command: str, seconds: float) -> str:
        """Run a command, and return its output and exit code.

        Output goes to a file, since a job left in the background would hold a pipe open.
        """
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
    """Wait for a process to end. Returns why it must be killed, or an empty string."""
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
    """Return a command's output, or the start and end of a long one."""
    size = os.fstat(output.fileno()).st_size
    output.seek(0)
    if size <= _KEPT_BYTES:
        return output.read(size).decode(errors="replace")
    head = output.read(_KEPT_BYTES // 2).decode(errors="replace")
    output.seek(size - _KEPT_BYTES // 2)
    tail = output.read(_KEPT_BYTES // 2).decode(errors="replace")
    return f"{head}\n{prompts.bytes_dropped(size - _KEPT_BYTES)}\n{tail}"
