"""Gemini CLI's sessions: JSON Lines, the single document that came before, and a chat that was saved or shared."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from clearhead.transcripts.transcript import (
    Entry,
    History,
    Record,
    Transcript,
    any_has,
    from_history,
    located,
    objects,
    seconds,
)
from clearhead.wire.formats import FORMATS
from clearhead.wire.plain import Json

_NAME = "Gemini CLI"
_WIRE = FORMATS["gemini"]
# What Gemini CLI itself sends where it has lost a call's signature, or its result.
_UNSIGNED = {"thoughtSignature": "skip_thought_signature_validator"}
_LOST = {"error": "The tool execution result was lost due to context management truncation."}
_SUMMARY = "<state_snapshot>"
_ONLY_SHOWN = ("info", "warning", "error")


def gemini_cli(records: Sequence[Record]) -> Transcript | None:
    """Read a Gemini CLI session. Returns None for any other format."""
    first = records[0].value
    if any_has(records[:1], "history") and isinstance(first["history"], list):
        saved = [Record(f"history[{number}]", value) for number, value in enumerate(first["history"])]
        if any_has(saved, "role", "parts"):
            return from_history(_NAME, _WIRE, {}, [Entry(value, place) for place, value in objects(saved)], to_end=True)
    if not (any_has(records, "sessionId", "projectHash") or any_has(records, "$set")):
        return None
    changes = _changes(objects(records))
    session = _Session(changes)
    for place, change in changes:
        with located(place):
            session.read(change, place)
    return session.history.transcript(_NAME)


def _changes(records: Sequence[Record]) -> list[Record]:
    """Return the messages and the edits to them. A reply is logged again as its calls run, and only the last counts."""
    changes, newest = list[Record](), dict[str, int]()
    for place, value in records:
        with located(place):
            listed = enumerate(value.get("messages") or [])
            for record in objects([Record(f"messages[{n}]", each) for n, each in listed] or [Record(place, value)]):
                if "id" not in record.value:
                    changes.append(record)
                elif (id := record.value["id"]) in newest:
                    changes[newest[id]] = record
                else:
                    newest = {id: len(changes)} if _is_reply(record.value) else newest
                    changes.append(record)
    return changes


def _is_reply(message: Json) -> bool:
    """Return whether the model wrote a message just now. Gemini CLI also logs copies, and turns that it makes up."""
    return message.get("type") == "gemini" and bool(message.get("model") or isinstance(message.get("content"), str))


class _Session:
    """Keeps the messages as Gemini CLI does, change by change."""

    def __init__(self, changes: Sequence[Record]) -> None:
        self.history = History(_WIRE, {})
        self._messages: dict[str, Record] = {}
        self._is_edited = False
        self._summaries = set[str]()
        self._answered = set[str]()
        """The calls whose results are in a user's message. Early releases keep them only beside the call."""
        for place, change in changes:
            with located(place):
                if change.get("type") == "user":
                    self._answered |= {_response_id(part) for part in _parts(change["content"])} - {""}

    def read(self, change: Json, place: str) -> None:
        if "$rewindTo" in change:
            ids = list(self._messages)
            self._keep(ids[: ids.index(change["$rewindTo"])] if change["$rewindTo"] in ids else [])
        elif patch := change.get("$patch"):
            for update in [patch, *patch.get("updates", [])]:
                self._update(update)
            order = [id for id in patch.get("orderIds", []) if id in self._messages]
            moved, removed = set(order), set(patch.get("removeIds", []))
            self._keep([id for id in [*(id for id in self._messages if id not in moved), *order] if id not in removed])
        elif "messages" in change.get("$set", {}):
            self._keep([])
            for message in change["$set"]["messages"]:
                self._put(message, place)
        elif "id" in change:
            self._add(change, place)

    def _add(self, message: Json, place: str) -> None:
        is_new = message["id"] not in self._messages
        self._is_edited |= not is_new
        if is_new and _is_reply(message):
            if self._is_edited:
                opening = (
                    part for _, each in list(self._messages.values())[:2] for part in _parts(each.get("content"))
                )
                summaries = {part["text"] for part in opening if _SUMMARY in part.get("text", "")}
                self.history.cut(is_compaction=bool(summaries - self._summaries))
                self._is_edited, self._summaries = False, summaries
                for record in self._messages.values():
                    self._send(record, is_copy=True)
            self.history.body = self.history.body | {"model": message.get("model")}
        self._put(message, place)
        if not self._is_edited:
            self._send(Record(place, message), is_copy=not _is_reply(message))

    def _put(self, message: Json, place: str) -> None:
        self._messages[message["id"]] = Record(place, message)

    def _keep(self, ids: Sequence[str]) -> None:
        self._messages, self._is_edited = {id: self._messages[id] for id in ids}, True

    def _update(self, update: Json) -> None:
        if record := self._messages.get(update.get("id", "")):
            results = {call["id"]: call for call in update.get("toolCalls", [])}
            calls = [call | results.get(call["id"], {}) for call in record.value.get("toolCalls") or []]
            self._put(record.value | update | {"toolCalls": calls}, record.place)

    def _send(self, record: Record, *, is_copy: bool) -> None:
        place, message = record
        with located(place):
            if message["type"] in ("user", "gemini"):
                for role, parts, timestamp in self._turns(message):
                    self.history.join(Entry({"role": role, "parts": parts}, place, seconds(timestamp)), is_copy=is_copy)
            elif message["type"] not in _ONLY_SHOWN:
                self.history.skip(message["type"], place)

    def _turns(self, message: Json) -> Iterator[tuple[str, list[Json], object]]:
        """Yield the role, parts and time of what is sent for a message. Thoughts are only for display."""
        parts, timestamp = _parts(message.get("content")), message.get("timestamp")
        if message["type"] == "user":
            yield "user", parts, timestamp
            return
        calls = message.get("toolCalls") or []
        if not any("functionCall" in part for part in parts):
            parts += [{"functionCall": {key: call[key] for key in ("id", "name", "args")}} for call in calls]
        if (first := next((n for n, part in enumerate(parts) if "functionCall" in part), None)) is not None:
            parts[first] = _UNSIGNED | parts[first]
        yield "model", parts, timestamp
        for call in calls:
            if call["id"] not in self._answered:
                yield "user", _result(call), call.get("timestamp", timestamp)


def _parts(content: Any) -> list[Json]:
    parts = (
        {"text": each} if isinstance(each, str) else each
        for each in (content if isinstance(content, list) else [content])
    )
    return [part for part in parts if part and not part.get("thought") and part != {"text": ""}]


def _response_id(part: Json) -> str:
    return str(part.get("functionResponse", {}).get("id") or "")


def _result(call: Json) -> list[Json]:
    """Return the parts that answer a call. Some releases log those of the whole turn beside each of its calls."""
    parts = [part for part in _parts(call.get("result")) if _response_id(part) in ("", call["id"])]
    if any("functionResponse" in part for part in parts):
        return parts
    return [{"functionResponse": {"id": call["id"], "name": call["name"], "response": _LOST}}]
