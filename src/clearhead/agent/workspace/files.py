"""Read and write a text file as it was saved: its encoding, byte order mark and line ends stay as they are."""

from __future__ import annotations

import codecs
import os
import re
import shutil
import tempfile
from pathlib import Path
from typing import NamedTuple

from clearhead.agent.tools import ToolFailed
from clearhead.prompts import agent as prompts
from clearhead.text.masking import masked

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
    pass


class TextFile(NamedTuple):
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
    """The lines that the model gets without anyone being asked. A file that is made for secrets has them masked."""
    content = _load(file, name)
    is_for_secrets = any(_FOR_SECRETS.search(f"/{each}") for each in (file.as_posix(), name))
    return (TextFile(masked(content.text)) if is_for_secrets else content).lines


def _replace_file(file: Path, content: TextFile) -> None:
    """By a rename, so that a crash leaves it whole, and another hard link to it is not written through."""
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
