"""Terminal-Bench runs, in the Agent Trajectory Interchange Format or close to it."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence

from clearhead.transcripts.transcript import Entry, Record, Transcript, from_history, located, seconds
from clearhead.wire.formats import FORMATS
from clearhead.wire.plain import Json, string


def atif(records: Sequence[Record]) -> Transcript | None:
    """Read an ATIF trajectory. Returns None for any other format."""
    document = records[0].value
    run = document.get("trajectory", document) if isinstance(document, dict) else None
    if not (isinstance(run, dict) and "schema_version" in run and isinstance(run.get("steps"), list)):
        return None
    entries = []
    for number, step in enumerate(run["steps"]):
        with located(place := f"steps[{number}]"):
            entries += [Entry(message, place, seconds(step.get("timestamp"))) for message in _messages(step, number)]
    with located("agent"):
        agent = run.get("agent", {})
        body, tools = {"model": agent.get("model_name")}, agent.get("tool_definitions")
    transcript = from_history("ATIF", FORMATS["chat"], body | ({"tools": tools} if tools else {}), entries)
    transcript.user_results = not any("tool_calls" in entry.message for entry in entries) and any(
        step.get("observation") for step in run["steps"]
    )
    return transcript


def _messages(step: Json, number: int) -> Iterator[Json]:
    if step["source"] != "agent":
        yield {"role": step["source"], "content": step["message"]}
        return
    calls = {
        call.get("tool_call_id") or f"call_{number}_{n}": call for n, call in enumerate(step.get("tool_calls") or [])
    }
    message = {"role": "assistant", "content": step.get("message") or None}
    yield message | ({"tool_calls": [_call(call_id, call) for call_id, call in calls.items()]} if calls else {})

    # A result that names no call answers the one at its own place, or else the last.
    ids = list(calls) or [""]
    outputs: dict[str, list[str]] = {call_id: [] for call_id in ids}
    for n, result in enumerate((step.get("observation") or {}).get("results") or []):
        named = result.get("source_call_id")
        outputs[named if named in calls else ids[min(n, len(ids) - 1)]].append(string(result.get("content")))
    for call_id, texts in outputs.items():
        if calls:
            yield {"role": "tool", "tool_call_id": call_id, "content": "\n".join(texts)}
        elif texts:
            yield {"role": "user", "content": "\n".join(texts)}


def _call(call_id: str, call: Json) -> Json:
    name, arguments = call.get("function_name") or call["tool_name"], json.dumps(call["arguments"], ensure_ascii=False)
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}
