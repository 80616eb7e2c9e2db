"""Decide how each tool result is sent: whole, shortened to its cap, as a pointer to a repeat, or squeezed to fit."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from clearhead import prompts
from clearhead.conversation import Conversation, Decision, Piece, Warn
from clearhead.journal import rules
from clearhead.journal.events import Edit, Restore
from clearhead.journal.rules import FENCED, POINTER
from clearhead.policies import traits
from clearhead.prompts import fence
from clearhead.prompts.guard import same_result
from clearhead.settings import WORKING_ALLOWANCE, Settings
from clearhead.shapers import shape
from clearhead.shapers.json import fair_share
from clearhead.shapers.output import Output, Shaper
from clearhead.shapers.plain import head_and_tail
from clearhead.shapers.source import is_source
from clearhead.text import mend, tokens
from clearhead.toolcalls import call_behind
from clearhead.turns import requested
from clearhead.wire.meter import Size

_SOURCE_FACTOR = 3
# A flood has this many characters for each token of the cap: about ten times too many.
_FLOOD_CHARACTERS = 40
_SMALLEST_FLOOD_CAP = 1_500
_SMALLEST_DEFAULT_CAP = 800
_DEFAULT_CAP_SHARE = 0.07
_CROWDED_CAP_SHARE = 1 / 3
# A skill, a plan or the user's answer is of use only whole, but must leave room for the work.
_INSTRUCTING, _INSTRUCTIONS_CAP_SHARE = ("instructions", "plan", "question"), 0.6
_COUNTED_AT_ONCE = 20_000
_FRAMING = 30
_FENCE_TOKENS = 40
_FENCE_TRIES = 4

# A pointer makes the model look back, which a saving of a few tokens does not pay for.
_SMALLEST_RESULT = 60

_Key = tuple[str, str, str]

_MARKER_TOKENS = 45
_RESULTS_SHARE = 0.1


class Shortened(NamedTuple):
    """A result's shortened text, and the shaper that made it."""

    text: str
    rule: str
    warnings: Sequence[str] = ()
    """About the shapers that failed on the way."""


@dataclass(frozen=True)
class Shaping:
    """One context's caps and shapers."""

    settings: Settings
    shapers: Sequence[Shaper]

    def cap_results(self, conversation: Conversation, first: int, room: int) -> list[Decision]:
        """Shape the results from place `first` on, newest first. Those that must be folded anyway are left."""
        shaped, used = conversation, 0
        for place in reversed(range(max(first, conversation.branch.start), len(conversation.messages))):
            for piece in conversation.pieces(place, place + 1):
                if piece.part.kind == "result" and piece.number not in conversation.edits(place):
                    shaped = shaped.plus(self._capped(shaped, piece, room))
            used += conversation.meter.messages([shaped.shown(place)]).tokens
            if used > room and conversation.messages[place].role == "assistant":
                break
        return shaped.since(conversation)

    def may_shorten(self, conversation: Conversation, piece: Piece) -> bool:
        """Whether the settings allow a result to be shortened."""
        return traits(self.settings).leaves_out and self.settings.for_tool(conversation.tool_of(piece)).shorten

    def shorten(self, conversation: Conversation, piece: Piece, cap: int) -> Shortened:
        """Shorten a result to `cap` of the model's tokens, with its fence if it is untrusted."""
        output = self._output(conversation, piece)
        if not _is_fenced(conversation, piece):
            return self._within_frame(conversation, piece, output, cap)
        aim = cap - _FENCE_TOKENS
        for _ in range(_FENCE_TRIES):
            text, rule, warnings = self._shape(conversation, output, max(aim, 1))
            text = fence.fenced(text, output.source.ref, output.tool or prompts.ORIGINS["result"], shaped=True)
            if (size := conversation.meter.scale(tokens.count(text))) <= cap:
                break
            aim = int(aim * 0.95 * cap / size)
        return Shortened(text, rule, warnings)

    def _capped(self, conversation: Conversation, piece: Piece, room: int) -> Sequence[Decision]:
        text = piece.part.text
        meter = conversation.meter
        tool = conversation.tool_of(piece)
        chosen = self.settings.for_tool(tool)
        least = chosen.cap or min(self.cap(room), int(room * _CROWDED_CAP_SHARE))
        is_small = len(text) <= _COUNTED_AT_ONCE and meter.scale(piece.part.tokens) <= least
        if not is_small and self.may_shorten(conversation, piece) and tool not in prompts.OWN_TOOLS:
            cap = chosen.cap or self._cap(conversation, piece, self._output(conversation, piece), room)
            if not tokens.fits(text, meter.unscale(cap)):
                text, rule, warnings = self.shorten(conversation, piece, cap)
                return [*map(Warn, warnings), *conversation.edit_for(piece, "replace", text, rule)]
        if _is_fenced(conversation, piece) and tool not in prompts.OWN_TOOLS:
            origin = tool or prompts.ORIGINS["result"]
            fenced = fence.fenced(text, conversation.label(piece), origin)
            return conversation.edit_for(piece, "replace", fenced, FENCED)
        return conversation.edit_for(piece, "replace", text, rules.LONE_SURROGATE) if mend(text) != text else []

    def cap(self, room: int) -> int:
        """Return the usual cap for a result, in tokens."""
        room = room if self.settings.budget else min(room, WORKING_ALLOWANCE)
        return self.settings.cap or max(_SMALLEST_DEFAULT_CAP, int(room * _DEFAULT_CAP_SHARE))

    def flood_cap(self, room: int) -> int:
        """Return the cap for a result that is many times too large, and for a page that is recalled from one."""
        return self.settings.cap or max(_SMALLEST_FLOOD_CAP, self.cap(room))

    def _cap(self, conversation: Conversation, piece: Piece, output: Output, room: int) -> int:
        """Return one result's cap.

        In a small budget it may take the free room, but forces a compaction only for a third.
        """
        cap, call = self.cap(room), call_behind(conversation, piece)
        if call and call.action.kind in _INSTRUCTING and not _is_fenced(conversation, piece):
            return max(cap, int(room * _INSTRUCTIONS_CAP_SHARE))
        if is_source(output):
            cap *= _SOURCE_FACTOR
        elif len(output.text) > _FLOOD_CHARACTERS * cap:
            cap = self.flood_cap(room)
        crowded = int(room * _CROWDED_CAP_SHARE)
        if cap <= crowded or self.settings.cap or len(output.text) <= crowded:
            return cap
        return min(cap, max(crowded, _free(conversation, piece, room)))

    def _output(self, conversation: Conversation, piece: Piece) -> Output:
        output = Output(piece.part.text, 0, conversation.source(piece))
        asked, call = conversation.call_of(piece), call_behind(conversation, piece)
        question = "\n".join(said.part.text for said in conversation.request_before(piece.place + 1))
        if asked is None or call is None:
            return replace(output, question=question)
        return replace(
            output,
            tool=call.name,
            arguments=call.part.arguments,
            question=question,
            intent=conversation.messages[asked.place].remarks,
            fields=self.settings.for_tool(call.name).fields,
            is_file=call.shows_files,
            programs=call.programs,
        )

    def _within_frame(self, conversation: Conversation, piece: Piece, output: Output, cap: int) -> Shortened:
        """Keep a harness's own lines: how a command stands, and a folder's rules, which it sends only once."""
        call, meter = call_behind(conversation, piece), conversation.meter
        status, reminders = (call.result.status, "\n".join(call.result.reminders)) if call else ("", "")
        if not (status or reminders) or not tokens.fits(status + reminders, meter.unscale(cap // 2)):
            return self._shape(conversation, output, cap)
        if reminders and (at := output.text.rfind(reminders)) > 0:
            output = replace(output, text=output.text[:at].rstrip("\n"))
        cap -= meter.scale(tokens.count(f"{status}\n{reminders}") + 2)
        text, rule, warnings = self._shape(conversation, output, cap)
        text = text if status in text else f"{status}\n{text}"
        return Shortened(mend(f"{text}\n\n{reminders}" if reminders else text), rule, warnings)

    def _shape(self, conversation: Conversation, output: Output, cap: int) -> Shortened:
        output = replace(output, cap=conversation.meter.unscale(cap))
        marker = output.source.omitted(prompts.FULL_OUTPUT)
        theirs = replace(output, cap=output.cap - tokens.count(marker) - 1)
        warnings = []
        for shaper in self.shapers:
            name = getattr(shaper, "__name__", type(shaper).__name__)
            try:
                text = shaper(theirs)
                if text is not None and not tokens.fits(text, theirs.cap):
                    raise ValueError(f"its text is above the cap of {theirs.cap:,} tokens")
            except Exception as error:  # a fault in one shaper must not stop the user's agent
                warnings.append(f"the shaper {name} was passed over for {output.source.ref}: {error!r}")
            else:
                if text is not None:
                    return Shortened(f"{text}\n{marker}", name, warnings)
        try:
            return Shortened(*shape(output), warnings)
        except Exception as error:  # the result stays in the history, and would fail every later step too
            warnings.append(f"{output.source.ref} could not be shaped, so its ends are sent: {error!r}")
            return Shortened(mend(head_and_tail(output)), "text", warnings)


def _is_fenced(conversation: Conversation, piece: Piece) -> bool:
    return conversation.authority(piece) == "untrusted"


def _free(conversation: Conversation, result: Piece, room: int) -> int:
    """Return the room that the messages up to a result's call leave for it."""
    checkpoint, meter = conversation.branch.checkpoint, conversation.meter
    free = room - _FRAMING - (meter.scale(tokens.count("\n\n".join(checkpoint.sections))) if checkpoint else 0)
    free -= meter.messages(conversation.messages[: checkpoint.opening]).tokens if checkpoint else 0
    for place in reversed(range(conversation.branch.start, result.place)):
        message = conversation.shown(place)
        if free <= 0 or not all(tokens.fits(part.text, free) for part in message.parts):
            return 0
        free -= meter.messages([message]).tokens
    return free


def replace_repeats(conversation: Conversation, shaping: Shaping, first: int, start: int) -> list[Decision]:
    """Send a result that only repeats the one before as a pointer to it, for as long as that one is in view.

    Pointers are made or withdrawn from place `first` on, for a view that will begin at place `start`.
    """
    given = conversation
    messages, first = conversation.messages, max(first, conversation.branch.start)
    before: dict[_Key, Piece] = {}
    current: dict[_Key, Piece] = {}
    turn = _turn_before(conversation, _turn_before(conversation, first + 1))
    for place in range(turn, len(messages)):
        if messages[place].role == "assistant" and place > turn and messages[place - 1].role != "assistant":
            before, current = current, {}
            turn = place
        for piece in conversation.pieces(place, place + 1):
            if piece.part.kind != "result":
                continue
            call = conversation.call_of(piece)
            key = (call.part.name, call.part.text, piece.part.text) if call and call.place >= turn else None
            if place >= first:
                earlier = before.get(key) if key else None
                conversation = conversation.plus(_pointer(conversation, shaping, piece, earlier))
            if key and place >= start and _is_plain(conversation, piece):
                current.setdefault(key, piece)
    return conversation.since(given)


def _pointer(conversation: Conversation, shaping: Shaping, piece: Piece, earlier: Piece | None) -> Sequence[Decision]:
    edit = conversation.edits(piece.place).get(piece.number)
    if edit and edit.rule != POINTER:
        return []
    if earlier and _may_replace(conversation, shaping, piece):
        theirs = conversation.edits(earlier.place).get(earlier.number)
        text = theirs.text if theirs and theirs.rule == POINTER else same_result(conversation.label(earlier))
        return conversation.edit_for(piece, "replace", text, POINTER)
    return [Restore(edit.ref, edit.part)] if edit else []


def _may_replace(conversation: Conversation, shaping: Shaping, piece: Piece) -> bool:
    return (
        bool(piece.part.path)
        and not tokens.fits(piece.part.text, _SMALLEST_RESULT)
        and shaping.may_shorten(conversation, piece)
        and conversation.tool_of(piece) not in prompts.OWN_TOOLS
        and conversation.authority(piece) != "instruction"
        and _is_plain(conversation, piece)
    )


def _is_plain(conversation: Conversation, piece: Piece) -> bool:
    """Whether a result can stand for its repeat. Not beside a picture, or if it was cut only to fit the budget."""
    edit = conversation.edits(piece.place).get(piece.number)
    return not (edit and edit.forced) and not conversation.messages[piece.place].has_media


def _turn_before(conversation: Conversation, stop: int) -> int:
    """Return where the assistant's last turn before place `stop` begins."""
    messages, place = conversation.messages, min(stop, len(conversation.messages))
    while place and messages[place - 1].role != "assistant":
        place -= 1
    while place and messages[place - 1].role == "assistant":
        place -= 1
    return place


def fixed_tokens(conversation: Conversation, shaping: Shaping, start: int) -> int:
    """Return the tokens from a place on that no shaping can save."""
    return conversation.size_from(start).tokens - sum(_results(conversation, shaping, start).values())


def smallest_size(conversation: Conversation, shaping: Shaping, start: int, room: int) -> Size:
    """Return the smallest size at which the messages from a place on are still worth sending."""
    sizes = _results(conversation, shaping, start).values()
    each = max(conversation.meter.scale(_MARKER_TOKENS), int(room * _RESULTS_SHARE) // max(len(sizes), 1))
    saved = sum(max(size - each, 0) for size in sizes)
    return conversation.size_from(start).minus(Size(saved, saved))


def shorten_results(conversation: Conversation, shaping: Shaping, start: int, allowance: int) -> Iterator[Decision]:
    """Share what is left of the allowance fairly between the results."""
    sizes = _results(conversation, shaping, start)
    cap = fair_share(list(sizes.values()), allowance - fixed_tokens(conversation, shaping, start))
    for (place, number), size in sizes.items():
        if size > cap:
            piece = Piece(place, number, conversation.messages[place].parts[number])
            text, rule, warnings = shaping.shorten(conversation, piece, cap)
            yield from map(Warn, warnings)
            if piece.part.kind == "document":
                text = f"{prompts.ATTACHED}\n{text}"
                yield Warn(f"the document {conversation.label(piece)} does not fit and was shortened")
            yield from conversation.edit_for(piece, "replace", text, rules.to_fit_budget(rule), forced=True)


def placeholders(conversation: Conversation, start: int, stop: int) -> Iterator[tuple[Piece, list[Edit]]]:
    """Yield each picture or file with the edit that turns it into a placeholder, oldest first.

    Those of the current request are never replaced, since a model cannot recall them.
    """
    current = {piece[:2] for piece in requested(conversation, 1)}
    for piece in conversation.pieces(start, stop):
        if (
            piece.part.media
            and piece.part.path
            and piece[:2] not in current
            and piece.number not in conversation.edits(piece.place)
        ):
            placeholder = conversation.source(piece).omitted(str(piece.part.media))
            yield piece, conversation.edit_for(piece, "replace", placeholder, rules.PLACEHOLDER, forced=True)


def _results(conversation: Conversation, shaping: Shaping, start: int) -> dict[tuple[int, int], int]:
    """Return the tokens of each text that may be shortened. The request's own documents must be recallable for that."""
    whole = () if conversation.can_recall else {piece[:2] for piece in requested(conversation, 1)}
    return {
        (piece.place, piece.number): conversation.meter.scale(tokens.count(conversation.shown_text(piece)))
        for piece in conversation.pieces(start)
        if piece.part.kind in ("result", "document") and shaping.may_shorten(conversation, piece)
        if piece[:2] not in whole
    }
