"""A call together with its result, and the calls of a conversation."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from clearhead import prompts
from clearhead.conversation import Conversation, Piece
from clearhead.lazy import lazy
from clearhead.settings import ToolKind
from clearhead.text import compact_json, word_set
from clearhead.toolcalls import shapes, views
from clearhead.toolcalls.action import Action, Change, Effect, Touch
from clearhead.toolcalls.results import Outcome, Result, outcome_of, unwrapped
from clearhead.toolcalls.views import ShownFile, ShownLines
from clearhead.wire.message import Part
from clearhead.wire.plain import sorted_json

# These have no bearing on what a command, an edit or a lookup does. To a business tool, a reason may well matter.
_REMARKS = word_set(
    """description explanation justification reason reasoning thought instruction timeout timeout_ms yield_time_ms
    max_output_tokens wait_for_previous"""
)
_SUBJECTS = frozenset(
    ("command", "cmd", "code", "path", "file_path", "filePath", "query", "pattern", "url", "session_id", "cell_id")
)
_PATCH_FAILED = re.compile(r"verification failed|Failed to find (?:expected|context)|patch failed|Hunk #\d+ FAILED")
_AMENDED = re.compile(r"(?:[Uu]ser|confirmation step) modified (?:the `|your proposed)")


class ToolCall:
    """A call with its results: what it asked for, and how it ended. It knows nothing of its place in a history."""

    def __init__(
        self, call: Part, results: Sequence[Part] = (), declared: ToolKind | None = None, read_only: bool | None = None
    ) -> None:
        self.part = as_called(call)
        self.results = tuple(results)
        self.grounds = (declared, read_only)
        self.name = self.part.name

    @lazy
    def action(self) -> Action:
        return shapes.action_of(self.name, self.part.arguments, *self.grounds)

    @lazy
    def result(self) -> Result:
        return unwrapped("\n".join(part.text for part in self.results if part.text), bool(self.action.command))

    @lazy
    def outcome(self) -> Outcome:
        if not self.results or shapes.is_answered_later(self.name):
            return "pending"
        is_flagged = any(each.failed for each in self.results)
        return outcome_of(self.action, self.result, is_flagged, shapes.words_of(self.name))

    @property
    def went_wrong(self) -> bool:
        """Whether it failed or was denied."""
        return self.outcome in ("failed", "denied")

    @property
    def only_looks(self) -> bool:
        """Whether it only reads or searches."""
        return self.action.kind in ("read", "search", "instructions")

    @property
    def shows_files(self) -> bool:
        """Whether it was made to read files, perhaps after an edit."""
        steps = self.action.steps or [self.action]
        return all(each.effect in (Effect.NONE, Effect.FILES) for each in steps) and any(each.paths for each in steps)

    @property
    def programs(self) -> frozenset[str]:
        """The names of the programs that a command runs, or else the words of the tool's name."""
        return self.action.programs or frozenset(shapes.words_of(self.name))

    @property
    def polls(self) -> str:
        """The session whose output it only waits for, as `Result.session` names it."""
        given = self.part.arguments if self.action.effect is Effect.ROUTINE else {}
        return next((f"{each} {given[f'{each}_id']}" for each in ("session", "cell") if f"{each}_id" in given), "")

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
        if not changes or self.outcome == "denied" or (self.went_wrong and not self.action.command):
            return ()
        if self.outcome == "succeeded":
            is_amended = not self.action.command and _AMENDED.search(self.result.output)
            return tuple(Touch(each.path) for each in changes) if is_amended else changes
        has_run_on = self.results and self.action.kind == "run" and not _PATCH_FAILED.search(self.result.output)
        return changes if has_run_on else tuple(Touch(each.path, is_certain=False) for each in changes)

    def shares_a_changed_file(self, other: ToolCall) -> bool:
        """Whether both calls changed a file of the same name. A change to the whole folder, `.`, covers any file."""
        ours, theirs = ({posixpath.basename(each.path) for each in call.changes} for call in (self, other))
        return bool(ours and theirs and (ours & theirs or "." in ours | theirs))

    @lazy
    def seen(self) -> list[ShownFile]:
        """What the result shows of each file that was read or edited."""
        action = self.action
        if self.outcome != "succeeded" and not (action.steps and self.result.parts):
            return []
        if action.kind == "edit" and not action.command and len(self.changes) == 1:
            excerpt = views.numbered(self.result.output)
            return [ShownFile(self.changes[0].path, excerpt, False)] if excerpt else []
        return list(views.files_seen(action, self.result))

    @lazy
    def stretches(self) -> list[ShownLines]:
        """The lines of files that the result consists of. There are none if it holds other output too."""
        if self.action.steps and len(self.seen) < sum(each.prints is None for each in self.action.steps):
            return []
        return [stretch for each in self.seen for stretch in each.stretches]

    @lazy
    def arguments(self) -> dict[str, Any]:
        """The arguments without the model's remarks, such as a description."""
        given = dict(self.part.arguments)
        if _REMARKS.isdisjoint(given) or _SUBJECTS.isdisjoint(given):
            return given
        is_business = not given.keys() & {"command", "cmd"} and self.action.effect is Effect.OUTSIDE
        return given if is_business else {key: value for key, value in given.items() if key not in _REMARKS}

    @lazy
    def identity(self) -> str:
        """A key that is the same for a call that is made again."""
        return self.name + sorted_json(self.arguments)


class PlacedCall:
    """A call at its place in a history."""

    def __init__(self, conversation: Conversation, piece: Piece, results: Sequence[Piece]) -> None:
        self.piece, self.results = piece, results
        self.call = read_call(conversation, piece.part, [each.part for each in results])
        self.result = next((each for each in results if each.part.text), results[0] if results else None)
        """The first that says anything."""
        self.is_untrusted = any(conversation.authority(each) == "untrusted" for each in results)
        self.ref = conversation.label(self.result) if self.result else f"e{conversation.ref(piece.place)}"

    @property
    def places(self) -> set[int]:
        """The places of the messages that hold the call and its results."""
        return {self.piece.place, *(each.place for each in self.results)}


def calls_in(conversation: Conversation, start: int = 0, stop: int | None = None) -> list[PlacedCall]:
    """Return the calls of the caller's tools between two places, with the results that had come by then."""
    found: dict[tuple[int, int], tuple[Piece, list[Piece]]] = {}
    for piece in conversation.pieces(start, stop):
        if piece.part.kind == "call":
            found[piece[:2]] = piece, []
        elif (piece.part.kind == "result" or piece.part.call_id) and (call := conversation.call_of(piece)):
            found.setdefault(call[:2], (call, []))[1].append(piece)
    return [PlacedCall(conversation, *pair) for pair in found.values() if pair[0].part.name not in prompts.OWN_TOOLS]


def call_behind(conversation: Conversation, result: Piece) -> ToolCall | None:
    """Return the call that a result answers, or None if the part is no result."""
    call = conversation.call_of(result) if result.part.kind == "result" else None
    return read_call(conversation, call.part, [result.part]) if call else None


def read_call(conversation: Conversation, call: Part, results: Sequence[Part] = ()) -> ToolCall:
    """Read a call under the conversation's settings. The reading is kept with the part, so it is made once."""
    call, envelope = as_called(call), conversation.branch.envelope
    grounds = envelope.kind_of(call.name) if envelope else None, conversation.request.read_only.get(call.name)
    holder = (results[0] if results else call).worked_out
    known: ToolCall | None = holder.get(ToolCall)
    if known is None or (known.grounds, known.results, known.part) != (grounds, tuple(results), call):
        # With copies of the parts: a cycle would keep a dropped history until the next full collection.
        known = holder[ToolCall] = ToolCall(replace(call), [replace(each) for each in results], *grounds)
    return known


def as_called(call: Part) -> Part:
    """Return the call of the caller's tool, even if made through ours or from a script that does nothing else."""
    if call.name not in (prompts.CALL, shapes.SCRIPT):
        return call
    if as_called not in call.worked_out:
        name, given = str(call.arguments.get("name")), call.arguments.get("arguments", {})
        if call.name == shapes.SCRIPT:
            script = shapes.read_script(str(call.arguments.get("input", "")))
            name, given = script.calls[0] if script.is_one_call else (call.name, call.text)
        call.worked_out[as_called] = replace(
            call, name=name, text=given if isinstance(given, str) else compact_json(given)
        )
    inner: Part = call.worked_out[as_called]
    return inner
