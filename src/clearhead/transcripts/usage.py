"""Read the usage that an agent's log gives for its own calls. Undone turns and summaries count: they were paid for."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

from clearhead.prices import LoggedCall, Usage
from clearhead.transcripts.transcript import Record, seconds
from clearhead.wire.formats import usage_of
from clearhead.wire.plain import Json

Found = Iterator[tuple[Hashable, LoggedCall]]
"""Calls, each with a key that is the same wherever the log repeats it."""


def logged_calls(format: str, records: Sequence[Record], model: str) -> list[LoggedCall]:
    """Return the calls of a log in the named format. `model` stands in where a record names none."""
    found: dict[Hashable, LoggedCall] = {}
    state: Json = {"model": model}
    for number, (_, row) in enumerate(records if format in _READERS else ()):
        # Usage is an extra, so a record that has it in another form only leaves that out.
        with contextlib.suppress(KeyError, TypeError, AttributeError, ValueError, OverflowError):
            for key, call in _READERS[format](row, state):
                if sum(call.usage) and min(*call.usage, call.written, call.written_for_an_hour) >= 0:
                    found[key or number] = call._replace(model=str(call.model or state["model"]))
    return list(found.values())


def _call(time: float | None, model: Any, cached: Any, plain: Any, written: Any, output: Any) -> LoggedCall:
    usage = Usage(int(cached or 0), int(plain or 0) + int(written or 0), int(output or 0))
    return LoggedCall(time, model, usage, int(written or 0))


def _claude_code(row: Json, state: Json) -> Found:
    message = row["message"]
    usage = message["usage"]
    keys = "cache_read_input_tokens", "input_tokens", "cache_creation_input_tokens", "output_tokens"
    call = _call(seconds(row.get("timestamp")), message.get("model"), *map(usage.get, keys))
    for_an_hour = int((usage.get("cache_creation") or {}).get("ephemeral_1h_input_tokens") or 0)
    yield message.get("id"), call._replace(written_for_an_hour=min(for_an_hour, call.written))


def _pi(row: Json, state: Json) -> Found:
    message = row.get("message", row)  # a compaction has its usage beside its summary
    counts = map(message["usage"].get, ("cacheRead", "input", "cacheWrite", "output"))
    yield None, _call(seconds(row.get("timestamp")), message.get("model"), *counts)


def _codex(row: Json, state: Json) -> Found:
    payload = row["payload"]
    if row["type"] == "session_meta" and "first" not in state:  # a subagent and a fork begin with their parent's rows
        base = payload.get("history_base") or {}
        state["first"] = payload.get("subagent_history_start_ordinal") or base.get("end_ordinal_exclusive") or 0
    elif row["type"] == "turn_context":
        state["model"] = payload["model"]
    elif payload.get("type") == "token_count" and row.get("ordinal", 0) >= state.get("first", 0):
        last, total = payload["info"]["last_token_usage"], payload["info"].get("total_token_usage")
        cached, time = last.get("cached_input_tokens") or 0, seconds(row.get("timestamp"))
        yield total and str(total), _call(time, "", cached, last["input_tokens"] - cached, 0, last["output_tokens"])


def _gemini_cli(row: Json, state: Json) -> Found:
    for message in row.get("messages") or [row]:
        if tokens := message.get("tokens"):
            cached, read = tokens.get("cached") or 0, tokens["input"] + (tokens.get("tool") or 0)
            output, time = tokens["output"] + (tokens.get("thoughts") or 0), seconds(message.get("timestamp"))
            yield message["id"], _call(time, message.get("model"), cached, read - cached, 0, output)


def _opencode(row: Json, state: Json) -> Found:
    for message in row.get("messages") or [row]:
        info = message["info"]
        # Early releases kept all the steps of a turn in one message, which has the usage of only the last.
        steps = [part for part in message["parts"] if part["type"] == "step-finish"] or [info]
        for number, tokens in enumerate(each["tokens"] for each in steps if each.get("tokens")):
            cache, output = tokens.get("cache") or {}, tokens["output"] + (tokens.get("reasoning") or 0)
            counts = cache.get("read"), tokens["input"], cache.get("write"), output
            yield (info["id"], number), _call(info["time"]["created"] / 1000, info.get("modelID"), *counts)


def _mini_swe_agent(row: Json, state: Json) -> Found:
    for number, message in enumerate(row["messages"]):
        response = (message.get("extra") or {}).get("response")
        if isinstance(response, dict) and (usage := usage_of(response)):
            written = min(int(response["usage"].get("cache_creation_input_tokens") or 0), usage.new)
            yield ("messages", number), LoggedCall(None, "", usage, written)


def _atif(row: Json, state: Json) -> Found:
    for number, step in enumerate(row.get("trajectory", row)["steps"]):
        if (metrics := step.get("metrics") or {}).get("prompt_tokens"):
            cached = metrics.get("cached_tokens") or 0
            counts = cached, metrics["prompt_tokens"] - cached, 0, metrics.get("completion_tokens")
            yield ("steps", number), _call(seconds(step.get("timestamp")), step.get("model_name"), *counts)


_READERS: dict[str, Callable[[Json, Json], Found]] = {
    "Claude Code": _claude_code,
    "pi": _pi,
    "Codex": _codex,
    "Gemini CLI": _gemini_cli,
    "opencode": _opencode,
    "mini-swe-agent": _mini_swe_agent,
    "ATIF": _atif,
}
