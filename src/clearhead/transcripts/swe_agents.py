"""Trajectories of SWE-agent and mini-swe-agent: chat messages, with the agent's own notes mixed in."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any

from clearhead.transcripts.transcript import Entry, Record, Transcript, from_history, located
from clearhead.wire.formats import FORMATS
from clearhead.wire.plain import Json

_SENT = ("role", "content", "tool_calls", "tool_call_id", "reasoning_content")


def mini_swe_agent(records: Sequence[Record]) -> Transcript | None:
    """Read a mini-swe-agent trajectory. Returns None for any other format."""
    document = records[0].value
    if not (isinstance(document, dict) and str(document.get("trajectory_format")).startswith("mini-swe-agent")):
        return None
    return _read("mini-swe-agent", document, "messages", _find(document, "info", "config", "model", "model_name"))


def swe_agent(records: Sequence[Record]) -> Transcript | None:
    """Read a SWE-agent trajectory. Returns None for any other format."""
    document = records[0].value
    if not (isinstance(document, dict) and {"trajectory", "history"} <= document.keys()):
        return None
    with located("replay_config"):
        config = document.get("replay_config")
        model = _find(json.loads(config) if isinstance(config, str) else config, "agent", "model", "name")
    return _read("SWE-agent", document, "history", model)


def _read(name: str, document: Json, key: str, model: object) -> Transcript:
    entries = []
    with located(""):
        messages = list(document[key])
    for number, recorded in enumerate(messages):
        with located(place := f"{key}[{number}]"):
            message = {key: recorded[key] for key in _SENT if recorded.get(key) is not None}
            if recorded.get("tool_call_ids"):
                message["tool_call_id"] = recorded["tool_call_ids"][0]
            if message["role"] != "exit":
                entries.append(Entry(message, place))
    transcript = from_history(name, FORMATS["chat"], {"model": model}, entries)
    transcript.user_results = not any("tool_calls" in entry.message for entry in entries)
    return transcript


def _find(node: Any, *path: str) -> object:
    for key in path:
        node = node.get(key) if isinstance(node, dict) else None
    return node
