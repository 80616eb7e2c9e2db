"""Read a file as text, and text as JSON or JSON Lines."""

from __future__ import annotations

import codecs
import contextlib
import io
import json
import re
import sys
from pathlib import Path

from clearhead.errors import TranscriptError
from clearhead.prompts import counted
from clearhead.transcripts.transcript import Record
from clearhead.wire.plain import MAX_DEPTH

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

MAX_BYTES = 500_000_000
_SQLITE, _ZSTD = b"SQLite format 3\x00", b"\x28\xb5\x2f\xfd"
_BLANK = "\x00\ufeff \t"
_GAP = re.compile(f"[{_BLANK}]*")
_UNDECODED = re.compile("[\udc80-\udcff]")
_EXPORTING = re.compile(r"\AExporting session: [\w-]+")
"""opencode prints this before an export, with or without a line break."""
_MOST_LISTED = 5
"""A warning names this many broken lines, so that it fits a line itself."""


class _NotJson(TranscriptError):
    pass


def is_database(path: Path) -> bool:
    """Return whether a file is SQLite's. A pipe is left unread, and `text_of` reports a file that will not open."""
    with contextlib.suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return file.read(len(_SQLITE)) == _SQLITE
    return False


def text_of(path: Path) -> str:
    """Return a file's text, with `\\n` for each line break. Bytes that are no text become lone surrogates."""
    try:
        with path.open("rb") as file:
            data = b"" if (too_large := path.stat().st_size > MAX_BYTES) else file.read(MAX_BYTES + 1)
        if data.startswith(_ZSTD):  # Codex can compress its old sessions
            data = zstd.ZstdFile(io.BytesIO(data)).read(MAX_BYTES + 1)
        if too_large or len(data) > MAX_BYTES:
            raise TranscriptError(f"the file is past the limit of {MAX_BYTES // 1_000_000} MB")
        # Incremental, because a log that is still being written may end inside a character.
        text = codecs.getincrementaldecoder(json.detect_encoding(data))("surrogateescape").decode(data)
    except OSError as error:
        raise TranscriptError(error.strerror or str(error)) from None
    except (zstd.ZstdError, EOFError) as error:
        raise TranscriptError(f"the compressed file is damaged ({error})") from None
    except UnicodeDecodeError as error:
        raise TranscriptError(f"byte {error.start}: not {error.encoding} text") from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


def check_decoded(text: str, first_line: int = 1) -> None:
    """Raise an error if a part of the text was in another encoding."""
    if found := _UNDECODED.search(text):
        line = first_line + text.count("\n", 0, found.start())
        raise TranscriptError(f"line {line}: not utf-8 text; unpack the file, or save it as UTF-8")


def records_in(text: str, warnings: list[str]) -> list[Record]:
    """Return the JSON values in a text. An array is read as the lines that it would make.

    A broken line of JSON Lines is left out, with a warning.
    """
    text = _EXPORTING.sub("", text)
    lines = [(number, line) for number, line in enumerate(text.split("\n"), 1) if line.strip(_BLANK)]
    if not lines:
        raise TranscriptError("the file is empty")
    is_object = [line.lstrip("\ufeff").startswith("{") and line.rstrip(_BLANK).endswith("}") for _, line in lines]
    is_array = lines[0][1].lstrip().startswith("[")
    if len(lines) == 1 or is_array or not (is_object[0] or sum(is_object) * 2 > len(lines)):
        check_decoded(text)
        document = _values(text, None)[0]
        if isinstance(document, list) and document:
            return [Record(f"item {number}", value) for number, value in enumerate(document, 1)]
        return [Record("", document)]
    records, broken = list[Record](), dict[int, _NotJson]()
    for number, line in lines:
        try:
            records += [Record(f"line {number}", value) for value in _values(line, number)]
            check_decoded(line, number)
        except _NotJson as error:
            broken[number] = error
    if not records:
        raise next(iter(broken.values()))
    warnings += [f"{error}, so the line was left out" for error in list(broken.values())[:_MOST_LISTED]]
    if len(broken) > _MOST_LISTED:
        warnings.append(f"left out {counted(len(broken) - _MOST_LISTED, 'more broken line')}")
    return records


def _values(text: str, line: int | None) -> list[object]:
    """Parse a document, or a line. Two writers at once can leave several values on a line."""
    place = f"line {line}: " if line else ""
    try:
        if not line:
            return [json.loads(text)]
        values, at = [], 0
        while (gap := _GAP.match(text, at)) and gap.end() < len(text):
            value, at = json.JSONDecoder().raw_decode(text, gap.end())
            values.append(value)
        if len(values) > 1 and not all(isinstance(value, dict) for value in values):
            raise json.JSONDecodeError("Extra data", text, 0)
        return values
    except json.JSONDecodeError as error:
        fault = re.sub(r"( starting)? at$", "", error.msg)
        raise _NotJson(f"line {line or error.lineno}, column {error.colno}: not valid JSON ({fault})") from None
    except RecursionError:
        raise TranscriptError(f"{place}the nesting is past the limit of {MAX_DEPTH} levels") from None
    except ValueError as error:
        raise TranscriptError(f"{place}{error}") from None
