"""Readers for other agents' logs. To add a format, write its function and list it here."""

from __future__ import annotations

from pathlib import Path

from clearhead.errors import TranscriptError
from clearhead.transcripts import aider, atif, claude_code, codex, files, gemini_cli, opencode, pi, requests, swe_agents
from clearhead.transcripts.transcript import Record, Transcript
from clearhead.transcripts.usage import logged_calls

READERS = (
    pi.pi,
    claude_code.claude_code,
    codex.codex,
    gemini_cli.gemini_cli,
    opencode.opencode,
    swe_agents.mini_swe_agent,
    swe_agents.swe_agent,
    atif.atif,
    requests.requests,
)


def read(path: Path, session: str | None = None) -> Transcript:
    """Read a log in any format that we know. `session` chooses among those in opencode's database."""
    if files.is_database(path):
        return opencode.from_database(path, session)
    if session is not None:
        raise TranscriptError("--session chooses among the sessions in opencode's database, and this is no database")
    text, warnings = files.text_of(path), list[str]()
    transcript = aider.aider(text) or _from_records(path, files.records_in(text, warnings), warnings)
    transcript.warnings += warnings
    return transcript


def _from_records(path: Path, records: list[Record], warnings: list[str]) -> Transcript:
    # These two agents may keep a part of a session in other files.
    records = opencode.with_messages(path, codex.with_start(path, records, warnings), warnings)
    for reader in READERS:
        if transcript := reader(records):
            transcript.logged = logged_calls(transcript.format, records, transcript.model or "")
            return transcript
    raise TranscriptError(
        "unknown format: expected requests or messages, or a session of Claude Code, Codex, Gemini CLI, opencode, "
        "Aider, pi, SWE-agent, mini-swe-agent or Terminal-Bench"
    )
