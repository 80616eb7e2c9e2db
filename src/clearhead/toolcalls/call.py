"""A call together with its result, and the calls of a conversation."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from clearhead import phrases
from clearhead.conversation import Conversation, Piece
from clearhead.lazy import lazy
from clearhead.settings import ToolKind
from clearhead.text import compact_json
from clearhead.toolcalls import shapes
from clearhead.toolcalls.action import Action, Change, Effect, Touch
from clearhead.toolcalls.results import Outcome, Result, Stretch, outcome_of, stretches_in, unwrapped
from clearhead.wire.message import Part
from clearhead.wire.plain import sorted_json

# Beside one of the subjects, these arguments have no bearing on what the call does.
_REMARKS = ("description", "explanation", "justification", "reason", "reasoning", "thought", "instruction", "timeout")
_SUBJECTS = frozenset(("command", "cmd", "code", "path", "file_path", "filePath", "query", "pattern", "url"))


class ToolCall:
    """One reading of a call, for every part that needs one. It knows nothing of the call's place in a history."""

    def __init__(
        self, call: Part, results: Sequence[Part] = (), declared: ToolKind | None = None, read_only: bool | None = None
    ) -> None:
        self.part, self.results, self.grounds = as_called(call), tuple(results), (declared, read_only)
        self.name = self.part.name

    @lazy
    def action(self) -> Action:
        return shapes.action_of(self.name, self.part.arguments, *self.grounds)

    @lazy
    def result(self) -> Result:
        return unwrapped("\n".join(part.text for part in self.results if part.text), bool(self.action.command))

    @lazy
    def outcome(self) -> Outcome:
        return (
            outcome_of(self.action, self.result, any(each.failed for each in self.results))
            if self.results
            else "pending"
        )

    @property
    def went_wrong(self) -> bool:
        return self.outcome in ("failed", "denied")

    @property
    def only_looks(self) -> bool:
        return self.action.kind in ("read", "search", "instructions")

    @lazy
    def surely_changes(self) -> bool:
        """Whether it is known to have changed something, and not only able to."""
        action = self.action
        if action.effect is Effect.OUTSIDE and not self.went_wrong:
            return bool(action.command) or shapes.says_it_changes(self.name)
        return bool(self.changes)

    @lazy
    def changes(self) -> tuple[Change, ...]:
        """What it did to files. A command may write and then fail, where an editing tool that fails wrote nothing."""
        changes = self.action.changes
        if not changes or self.outcome == "succeeded":
            return changes
        if self.outcome == "denied" or (self.went_wrong and not self.action.command):
            return ()
        has_run_on = self.outcome == "failed" and self.action.kind == "run"
        return changes if has_run_on else tuple(Touch(each.path, is_certain=False) for each in changes)

    @lazy
    def stretches(self) -> list[Stretch]:
        """What the result shows of the file that was read or edited."""
        action = self.action
        shows_a_file = action.view or (action.kind == "edit" and not action.command)
        return stretches_in(self.result.output, action.view) if shows_a_file and self.outcome == "succeeded" else []

    @lazy
    def arguments(self) -> dict[str, Any]:
        """Without the model's remarks."""
        return without_remarks(self.part.arguments)

    @lazy
    def identity(self) -> str:
        """The same for a call that is made again."""
        return self.name + sorted_json(self.arguments)


class Made:
    """A call at its place in a history."""

    def __init__(self, conversation: Conversation, piece: Piece, results: Sequence[Piece]) -> None:
        self.piece, self.results = piece, results
        self.call = reading(conversation, piece.part, [each.part for each in results])
        self.result = next((each for each in results if each.part.text), results[0] if results else None)
        """The first that says anything."""
        self.is_untrusted = any(conversation.authority(each) == "untrusted" for each in results)
        self.ref = conversation.label(self.result) if self.result else f"e{conversation.ref(piece.place)}"

    @property
    def places(self) -> set[int]:
        return {self.piece.place, *(each.place for each in self.results)}


def calls_in(conversation: Conversation, start: int = 0, stop: int | None = None) -> list[Made]:
    """The calls of the caller's tools between two places, in order, with the results that had come by then."""
    found: dict[tuple[int, int], tuple[Piece, list[Piece]]] = {}
    for piece in conversation.pieces(start, stop):
        if piece.part.kind == "call":
            found[piece[:2]] = piece, []
        elif (piece.part.kind == "result" or piece.part.call_id) and (call := conversation.call_of(piece)):
            found.setdefault(call[:2], (call, []))[1].append(piece)
    return [Made(conversation, *pair) for pair in found.values() if pair[0].part.name not in phrases.OWN_TOOLS]


def call_behind(conversation: Conversation, result: Piece) -> ToolCall | None:
    call = conversation.call_of(result) if result.part.kind == "result" else None
    return reading(conversation, call.part, [result.part]) if call else None


def reading(conversation: Conversation, call: Part, results: Sequence[Part] = ()) -> ToolCall:
    """Read a call under the conversation's settings. The reading is kept with the part, so it is made once."""
    name, envelope = (
        str(call.arguments.get("name")) if call.name == phrases.CALL else call.name,
        conversation.branch.envelope,
    )
    grounds = envelope.kind_of(name) if envelope else None, conversation.request.read_only.get(name)
    holder = (results[0] if results else call).worked_out
    known: ToolCall | None = holder.get(ToolCall)
    if known is None or (known.grounds, known.results, known.part) != (grounds, tuple(results), as_called(call)):
        known = holder[ToolCall] = ToolCall(call, results, *grounds)
    return known


def as_called(call: Part) -> Part:
    """The caller's tool, also where the model called it through ours."""
    if call.name != phrases.CALL:
        return call
    inner = call.arguments.get("arguments", {})
    return replace(
        call, name=str(call.arguments.get("name")), text=inner if isinstance(inner, str) else compact_json(inner)
    )


def without_remarks(arguments: Mapping[str, Any]) -> dict[str, Any]:
    remarks = _REMARKS if arguments.keys() & _SUBJECTS else ()
    return {key: value for key, value in arguments.items() if key not in remarks}
