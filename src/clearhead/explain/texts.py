"""Each thing that a model may read, with where it came from."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from clearhead.conversation import Conversation, Piece
from clearhead.journal.claims import Claim
from clearhead.journal.events import Edit, Note, Passage
from clearhead.prompts.checkpoint import EVIDENCE_OPENINGS
from clearhead.text import compact_json
from clearhead.wire.message import Part

CANDIDATE = "candidate"
_TOOLS, _PROMPT, _LEAD, _CHECKPOINT, _HISTORY = range(5)
_SPEAKERS = {
    "user": "the user's message",
    "tool": "the user's message",
    "assistant": "the model's own words",
    "system": "a system message",
}
_KINDS = {"thinking": "the model's reasoning", "document": "an attached document", "other": "an item of the provider's"}
_NOTES = {"state": "a note of changed beliefs", "evidence": "a note of retrieved evidence", "guard": "a guard's note"}


class Text(NamedTuple):
    text: str
    origin: str
    """In words, such as "the output of bash"."""
    kind: str
    layer: str = ""
    order: tuple[int, ...] = ()
    """Its place in a packet. Among equals, the earlier text comes first."""
    is_sent: bool = True
    """Whether it is in the packet of the step at which it comes."""
    ref: str = ""
    name: str = ""
    """Of a tool, or of a source."""
    call: str = ""
    """The id of the call that it makes or answers."""
    is_untrusted: bool = False
    rule: str = ""
    original: int | None = None
    """With `rule`: the number of the text that it stands in for."""


def control_texts(conversation: Conversation) -> Iterator[Text]:
    request = conversation.request
    for tool in [*(tool for _, _, tool in request.schemas), *conversation.own_tools]:
        name = request.wire.tool_name(tool)
        origin = f"the definition of the tool {name or tool.get('type')}"
        origin += ", which the provider shows only once it is loaded" if request.wire.is_deferred(tool) else ""
        is_sent = name not in conversation.branch.held_back
        yield Text(request.wire.tool_text(tool), origin, "tool", "control", (_TOOLS,), is_sent, name=name)
    for key in filter(request.get, request.wire.prompt_keys):
        value = request.get(key)
        origin = "the system prompt" if key == request.wire.system_key else f"the request's {key}"
        for number, block in enumerate(value if isinstance(value, list) else [value]):
            text = block.get("text", block) if isinstance(block, dict) else block
            text = text if isinstance(text, str) else compact_json(text)
            yield Text(text, origin, "system", "control", (_PROMPT, number))
    for number, part in enumerate(part for message in request.lead for part in message.parts):
        yield Text(_content(part), "the system prompt", "system", "control", (_LEAD, number))


def text_of_piece(conversation: Conversation, piece: Piece) -> Text:
    part, role = piece.part, conversation.messages[piece.place].role
    name = conversation.tool_of(piece) if part.kind == "result" else part.name
    if part.kind == "result":
        origin = f"the output of {name or 'a tool'}"
    elif part.kind == "call":
        origin = f"the model's call of {name}"
    else:
        origin = f"a {part.media}" if part.media else _KINDS.get(part.kind) or _SPEAKERS[role]
    return Text(
        _content(part),
        origin,
        part.kind if part.kind != "text" else "user" if role == "tool" else role,
        "history",
        (_HISTORY, piece.place, piece.number),
        ref=conversation.label(piece),
        name=name,
        call=part.call_id,
        is_untrusted=conversation.authority(piece) == "untrusted",
    )


def edited_text(whole: Text, edit: Edit, original: int) -> Text:
    if edit.action == "drop":
        return whole._replace(text="", rule=edit.rule, original=original)
    call = "" if edit.action == "detach" else whole.call
    return whole._replace(text=edit.text, call=call, rule=edit.rule, original=original)


def checkpoint_texts(conversation: Conversation, places: Mapping[int, int]) -> Iterator[Text]:
    """Its sections, and what is still sent of the folded messages."""
    checkpoint, wire, messages = conversation.branch.checkpoint, conversation.request.wire, conversation.messages
    assert checkpoint
    origin, order = f"checkpoint {checkpoint.number}", (_CHECKPOINT,)
    for piece in conversation.pieces(0, checkpoint.opening):
        yield text_of_piece(conversation, piece)._replace(layer="state", order=order)
    if checkpoint.opening:
        yield Text(checkpoint.reply, "the model's first sentence", "assistant", "state", order)
    for ref in checkpoint.pins:
        pin = wire.pin(messages[places[ref]])
        for part in wire.parse(pin.raw).parts if pin else ():
            yield Text(_content(part), f"a message kept beside {origin}", "system", "state", order, ref=f"e{ref}")
    for section in checkpoint.sections:
        layer = "evidence" if section.startswith(EVIDENCE_OPENINGS) else "state"
        yield Text(section, origin, "checkpoint", layer, order)
    for ref, number in checkpoint.attachments:
        piece = Piece(places[ref], number, messages[places[ref]].parts[number])
        yield text_of_piece(conversation, piece)._replace(layer="state", order=order)


def text_of_note(note: Note, place: int) -> Text:
    layer = "evidence" if note.kind == "evidence" else "state"
    return Text(note.text, _NOTES[note.kind], "note", layer, (_HISTORY, place, note.part, 1), name=note.kind)


def text_of_passage(passage: Passage) -> Text:
    origin, is_untrusted = f"a passage from {passage.source}", passage.authority == "untrusted"
    return Text(passage.text, origin, "passage", is_sent=False, ref=passage.ref, is_untrusted=is_untrusted)


def text_of_claim(claim: Claim) -> Text:
    return Text(claim.text, f"a belief that the {claim.writer} wrote", "claim", is_sent=False)


def text_of_candidate(source: str, candidate: str) -> Text:
    """The journal keeps only the name of what a search did not show."""
    return Text(candidate, f'"{candidate}", from {source or "a source"}', CANDIDATE, is_sent=False, name=source)


def _content(part: Part) -> str:
    return "" if part.media else part.text
