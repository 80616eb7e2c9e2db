"""Readers for other agents' logs. To add a format, write its function and list it here."""

from __future__ import annotations

import codecs
import json
import re
from pathlib import Path

from clearhead.errors import TranscriptError
from clearhead.transcripts import atif, claude_code, pi, requests, swe_agents
from clearhead.transcripts.transcript import Record, Transcript
from clearhead.wire.plain import MAX_DEPTH

READERS = (
    pi.pi,
    claude_code.claude_code,
    swe_agents.mini_swe_agent,
    swe_agents.swe_agent,
    atif.atif,
    requests.requests,
)


def read(path: Path) -> Transcript:
    """Read a log in any format that one of `READERS` knows."""
    warnings: list[str] = []
    records = read_records(path, warnings)
    for reader in READERS:
        if transcript := reader(records):
            transcript.warnings += warnings
            return transcript
    raise TranscriptError(
        "unknown format: expected requests or messages, or a log of Claude Code, pi, SWE-agent, mini-swe-agent "
        "or Terminal-Bench"
    )


# A file of JSON or JSON Lines. An array is read as the lines that it would make.

MAX_BYTES = 500_000_000


class _NotJson(TranscriptError):
    pass


def read_records(path: Path, warnings: list[str]) -> list[Record]:
    """Return a file's JSON values. A half-written last line is left out, with a warning."""
    text = _text(path).replace("\r\n", "\n").replace("\r", "\n")
    lines = [(number, line) for number, line in enumerate(text.split("\n"), 1) if line.strip("\x00\ufeff \t")]
    if not lines:
        raise TranscriptError("the file is empty")
    first = lines[0][1].strip()
    if len(lines) == 1 or not (first.startswith("{") and first.endswith("}")):
        if isinstance(document := _loads(text, None), list) and document:
            return [Record(f"item {number}", value) for number, value in enumerate(document, 1)]
        return [Record("", document)]
    records: list[Record] = []
    for number, line in lines:
        try:
            records.append(Record(f"line {number}", _loads(line.lstrip("\ufeff"), number)))
        except _NotJson:
            if number != lines[-1][0]:
                raise
            warnings.append(f"line {number} is half-written, and was left out")
    return records


def _loads(text: str, line: int | None) -> object:
    place = f"line {line}: " if line else ""
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        fault = re.sub(r"( starting)? at$", "", error.msg)
        raise _NotJson(f"line {line or error.lineno}, column {error.colno}: not valid JSON ({fault})") from None
    except RecursionError:
        raise TranscriptError(f"{place}the nesting is past the limit of {MAX_DEPTH} levels") from None
    except ValueError as error:
        raise TranscriptError(f"{place}{error}") from None


def _text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = b"" if (too_large := path.stat().st_size > MAX_BYTES) else file.read(MAX_BYTES + 1)
        if too_large or len(data) > MAX_BYTES:
            raise TranscriptError(f"the file is past the limit of {MAX_BYTES // 1_000_000} MB")
        # Incremental, because a log that is still being written may end inside a character.
        return codecs.getincrementaldecoder(json.detect_encoding(data))().decode(data)
    except OSError as error:
        raise TranscriptError(error.strerror or str(error)) from None
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise TranscriptError(f"line {line}: not {error.encoding} text; a transcript is uncompressed JSON") from None
