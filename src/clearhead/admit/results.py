"""Hold each tool result to its cap."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from clearhead import prompts
from clearhead.conversation import Conversation, Piece
from clearhead.prompts import fence
from clearhead.settings import WORKING_ALLOWANCE, Settings
from clearhead.shapers import Shaped, shape
from clearhead.shapers.output import Output, Shaper
from clearhead.shapers.plain import head_and_tail
from clearhead.shapers.source import is_source
from clearhead.text import mend, tokens
from clearhead.toolcalls import call_behind

FENCED = "fenced"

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


@dataclass(frozen=True)
class Shaping:
    settings: Settings
    shapers: Sequence[Shaper]

    def admit(self, conversation: Conversation, first: int, room: int) -> None:
        """Shape the results from place `first` on, newest first. Those that must be folded anyway are left."""
        used = 0
        for place in reversed(range(max(first, conversation.branch.start), len(conversation.messages))):
            for piece in conversation.pieces(place, place + 1):
                if piece.part.kind == "result" and piece.number not in conversation.edits(place):
                    self._admit(conversation, piece, room)
            used += conversation.meter.messages([conversation.shown(place)]).tokens
            if used > room and conversation.messages[place].role == "assistant":
                return

    def may_shorten(self, conversation: Conversation, piece: Piece) -> bool:
        return self.settings.policy != "full" and self.settings.for_tool(conversation.tool_of(piece)).shorten

    def shorten(self, conversation: Conversation, piece: Piece, cap: int) -> Shaped:
        """`cap` is in the model's tokens."""
        output = self._output(conversation, piece)
        if not _is_fenced(conversation, piece):
            return self._within_frame(conversation, piece, output, cap)
        aim = cap - _FENCE_TOKENS
        for _ in range(_FENCE_TRIES):
            text, rule = self._shape(conversation, output, max(aim, 1))
            text = fence.fenced(text, output.source.ref, output.tool or prompts.ORIGINS["result"], shaped=True)
            if (size := conversation.meter.scale(tokens.count(text))) <= cap:
                break
            aim = int(aim * 0.95 * cap / size)
        return Shaped(text, rule)

    def _admit(self, conversation: Conversation, piece: Piece, room: int) -> None:
        text, meter, tool = piece.part.text, conversation.meter, conversation.tool_of(piece)
        rules = self.settings.for_tool(tool)
        least = rules.cap or min(self.cap(room), int(room * _CROWDED_CAP_SHARE))
        is_small = len(text) <= _COUNTED_AT_ONCE and meter.scale(piece.part.tokens) <= least
        if not is_small and self.may_shorten(conversation, piece) and tool not in prompts.OWN_TOOLS:
            cap = rules.cap or self._cap(conversation, piece, self._output(conversation, piece), room)
            if not tokens.fits(text, meter.unscale(cap)):
                conversation.edit(piece, "replace", *self.shorten(conversation, piece, cap))
                return
        if _is_fenced(conversation, piece) and tool not in prompts.OWN_TOOLS:
            origin = tool or prompts.ORIGINS["result"]
            conversation.edit(piece, "replace", fence.fenced(text, conversation.label(piece), origin), FENCED)
        elif mend(text) != text:
            conversation.edit(piece, "replace", text, "lone surrogate")

    def cap(self, room: int) -> int:
        room = room if self.settings.budget else min(room, WORKING_ALLOWANCE)
        return self.settings.cap or max(_SMALLEST_DEFAULT_CAP, int(room * _DEFAULT_CAP_SHARE))

    def flood_cap(self, room: int) -> int:
        """For a result that is many times too large, and for a page that is recalled from one."""
        return self.settings.cap or max(_SMALLEST_FLOOD_CAP, self.cap(room))

    def _cap(self, conversation: Conversation, piece: Piece, output: Output, room: int) -> int:
        """In a small budget, a result may take the room that is free, but forces a compaction only for a third."""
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

    def _within_frame(self, conversation: Conversation, piece: Piece, output: Output, cap: int) -> Shaped:
        """Keep a harness's own lines: how a command stands, and a folder's rules, which it sends only once."""
        call, meter = call_behind(conversation, piece), conversation.meter
        status, reminders = (call.result.status, "\n".join(call.result.reminders)) if call else ("", "")
        if not (status or reminders) or not tokens.fits(status + reminders, meter.unscale(cap // 2)):
            return self._shape(conversation, output, cap)
        if reminders and (at := output.text.rfind(reminders)) > 0:
            output = replace(output, text=output.text[:at].rstrip("\n"))
        text, rule = self._shape(conversation, output, cap - meter.scale(tokens.count(f"{status}\n{reminders}") + 2))
        text = text if status in text else f"{status}\n{text}"
        return Shaped(mend(f"{text}\n\n{reminders}" if reminders else text), rule)

    def _shape(self, conversation: Conversation, output: Output, cap: int) -> Shaped:
        output = replace(output, cap=conversation.meter.unscale(cap))
        marker = output.source.omitted(prompts.FULL_OUTPUT)
        theirs = replace(output, cap=output.cap - tokens.count(marker) - 1)
        for shaper in self.shapers:
            name = getattr(shaper, "__name__", type(shaper).__name__)
            try:
                text = shaper(theirs)
                if text is not None and not tokens.fits(text, theirs.cap):
                    raise ValueError(f"its text is above the cap of {theirs.cap:,} tokens")
            except Exception as error:  # a fault in one shaper must not stop the user's agent
                conversation.warnings.append(f"the shaper {name} was passed over for {output.source.ref}: {error!r}")
            else:
                if text is not None:
                    return Shaped(f"{text}\n{marker}", name)
        try:
            return shape(output)
        except Exception as error:  # the result stays in the history, and would fail every later step too
            conversation.warnings.append(f"{output.source.ref} could not be shaped, so its ends are sent: {error!r}")
            return Shaped(mend(head_and_tail(output)), "text")


def _is_fenced(conversation: Conversation, piece: Piece) -> bool:
    return conversation.authority(piece) == "untrusted"


def _free(conversation: Conversation, result: Piece, room: int) -> int:
    """The room that the messages up to a result's call leave for it."""
    checkpoint, meter = conversation.branch.checkpoint, conversation.meter
    free = room - _FRAMING - (meter.scale(tokens.count("\n\n".join(checkpoint.sections))) if checkpoint else 0)
    free -= meter.messages(conversation.messages[: checkpoint.opening]).tokens if checkpoint else 0
    for place in reversed(range(conversation.branch.start, result.place)):
        message = conversation.shown(place)
        if free <= 0 or not all(tokens.fits(part.text, free) for part in message.parts):
            return 0
        free -= meter.messages([message]).tokens
    return free
