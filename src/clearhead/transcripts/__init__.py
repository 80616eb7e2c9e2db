"""Readers for other agents' logs. To add a format, write its function and list it here."""

from __future__ import annotations

from pathlib import Path

from clearhead.errors import TranscriptError
from clearhead.transcripts import atif, claude_code, files, pi, requests, swe_agents
from clearhead.transcripts.transcript import Transcript

READERS = (
    pi.pi,
    claude_code.claude_code,
    swe_agents.mini_swe_agent,
    swe_agents.swe_agent,
    atif.atif,
    requests.requests,
)


def read(path: Path) -> Transcript:
    warnings: list[str] = []
    records = files.read_records(path, warnings)
    for reader in READERS:
        if transcript := reader(records):
            transcript.warnings += warnings
            return transcript
    raise TranscriptError(
        "unknown format: expected requests or messages, or a log of Claude Code, pi, SWE-agent, mini-swe-agent "
        "or Terminal-Bench"
    )
