"""Narrow tools for one folder, which keep their output small."""

from __future__ import annotations

import contextlib
import fnmatch
import os
import threading
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated

import regex
from msgspec import Meta

from clearhead.agent.tools import Tool, ToolFailed, tool
from clearhead.agent.workspace import files
from clearhead.agent.workspace.shell import Shell
from clearhead.errors import SettingsError
from clearhead.prompts import agent as prompts
from clearhead.retrieval.search import around
from clearhead.text import clipped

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
    """The file tools stay inside `folder`; the shell does not. It never sees the variables named in `hide`."""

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
            every = files._shown_lines(file, path)
        if not every:
            return prompts.EMPTY_FILE
        if start > len(every):
            raise ToolFailed(f"{path} {prompts.past_the_end(len(every))}")
        wanted = every[start - 1 : start - 1 + min(lines, _MOST_LINES)]
        shown = [f"{number}\t{clipped(line, _LINE_WIDTH)}" for number, line in enumerate(wanted, start)]
        following = start + len(shown)
        return "\n".join(shown + [prompts.more_lines(following, len(every))] * (following <= len(every)))

    def _grep(self, pattern: str, path: str = ".", glob: str = "*") -> str:
        if len(pattern) > _LONGEST_PATTERN or _HUGE_REPEAT.search(pattern):  # compiling has no timeout
            raise ToolFailed(prompts.SLOW_PATTERN)
        try:
            wanted = regex.compile(pattern)
        except regex.error as error:
            raise ToolFailed(prompts.bad_pattern(str(error))) from None
        deadline, shown, total, skipped = time.monotonic() + _SEARCH_SECONDS, list[str](), 0, 0
        with self._at(path) as top:
            top.stat()
            for name, file in self._walk(top, glob):
                try:
                    for number, line in enumerate(files._shown_lines(file, name), 1):
                        if found := wanted.search(line, timeout=max(deadline - time.monotonic(), 0.001)):
                            total += 1
                            if total <= _MOST_MATCHES:
                                at = len(line[: found.start()].lstrip())
                                shown.append(f"{name}:{number}:{around(line.strip(), at, _MATCH_WIDTH)}")
                except TimeoutError:
                    raise ToolFailed(prompts.SLOW_PATTERN) from None
                except (ToolFailed, OSError) as error:
                    skipped += not isinstance(error, files.NotText)
                if time.monotonic() > deadline:
                    raise ToolFailed(prompts.SLOW_PATTERN)
        more = [prompts.more_matches(total - len(shown))] * (total > len(shown))
        return "\n".join([*(shown or [prompts.NO_MATCH]), *more, *[prompts.unsearched(skipped)] * bool(skipped)])

    def _list(self, path: str = ".", start: Positive = 1) -> str:
        with self._at(path) as folder, os.scandir(folder) as found:
            names = sorted(each.name + "/" * each.is_dir(follow_symlinks=False) for each in found)
        shown, following = names[start - 1 : start - 1 + _MOST_ENTRIES], start + _MOST_ENTRIES
        more = [prompts.more_entries(len(names) - following + 1, following)] * (following <= len(names))
        return "\n".join(shown + more) if names else prompts.EMPTY_FOLDER

    def _edit(self, path: str, old: str, new: str) -> str:
        with self._editing, self._at(path) as file:
            if not old and not file.exists():
                data = new.encode()
                file.parent.mkdir(parents=True, exist_ok=True)
                file.write_bytes(data)
                return prompts.created(path)
            content = files._load(file, path)
            if not old and content.text:
                raise ToolFailed(f"{path} {prompts.EXISTS}")
            old, new = (each.replace("\r\n", "\n") for each in (old, new))
            places = list(regex.finditer(r"\r?\n".join(map(regex.escape, old.split("\n"))), content.text))
            if len(places) != 1:
                raise ToolFailed(f"{path} {prompts.not_once(len(places))}")
            before, after = content.text[: places[0].start()], content.text[places[0].end() :]
            if content.text.count("\r\n") * 2 > content.text.count("\n"):
                new = new.replace("\n", "\r\n")
            files._replace_file(file, content._replace(text=before + new + after))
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
        """Twice, since `realpath` gives up at a loop of links and takes the rest of the path as written."""
        real = Path(os.path.realpath(path))
        return real if real.is_relative_to(self._root) and real == Path(os.path.realpath(real)) else None

    def _walk(self, top: Path, glob: str) -> Iterator[tuple[str, Path]]:
        """Hidden folders and installed packages are searched only if they are the path itself."""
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
    """`*.{txt,py}` is `*.txt` and `*.py`."""
    done, waiting = list[str](), [glob]
    while waiting:
        if braces := _BRACES.search(each := waiting.pop()):
            waiting += [each[: braces.start()] + one.strip() + each[braces.end() :] for one in braces[1].split(",")]
        else:
            done.append(each)
        if len(each) > _LONGEST_PATTERN or len(done) + len(waiting) > _MOST_GLOBS:
            raise ToolFailed(prompts.LONG_GLOB)
    return done
