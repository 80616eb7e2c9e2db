"""Quote the paragraphs that a search of the conversation found, each under its source or speaker."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from clearhead import prompts
from clearhead.conversation import Conversation, Piece
from clearhead.journal.events import Rejection
from clearhead.journal.rules import IN_VIEW, NO_ROOM
from clearhead.prompts import fence
from clearhead.prompts import retrieval as words
from clearhead.retrieval import history
from clearhead.retrieval.history import Hit
from clearhead.retrieval.need import Need
from clearhead.retrieval.paragraphs import Paragraph
from clearhead.settings import CONVERSATION
from clearhead.text import clipped
from clearhead.text.masking import masked
from clearhead.text.sentences import spans
from clearhead.text.tokens import line_cost
from clearhead.toolcalls import call_behind, calls_in, subject
from clearhead.toolcalls.files import Outdated
from clearhead.wire.harness import own_words
from clearhead.wire.message import Message

_LONGEST_NEIGHBOUR = 300
# A shorter line, such as a heading, is repeated with its paragraph though it stands somewhere in view.
_LONG_LINE = 40

_Quote = tuple[Piece, Paragraph]


@dataclass
class Recollection:
    text: str = ""
    places: set[int] = field(default_factory=set)
    refs: list[str] = field(default_factory=list)
    rejected: list[Rejection] = field(default_factory=list)


def recollect(conversation: Conversation, hits: Sequence[Hit], cut: int, allowance: int, visible: str) -> Recollection:
    """The best remark comes with the turns around it. If it is in view, only the answer to it is worth sending."""
    if not hits:
        return Recollection()
    result, outdated = Recollection(), outdated_in(conversation)
    blocks: dict[tuple[int, int, Paragraph], str] = {}
    for hit in hits:
        reason = IN_VIEW
        around = list(_neighbours(conversation, hit.piece, cut)) if hit is hits[0] else []
        if not block(conversation, hit.piece, hit.paragraph, visible, outdated):
            is_question = Need([hit.paragraph.text]).is_question
            around = [each for each in around if is_question and each[0].place > hit.piece.place]
        for quotes in ([hit[:2], *around], [hit[:2]]):
            new = {(*piece[:2], each): block(conversation, piece, each, visible, outdated) for piece, each in quotes}
            new = {key: text for key, text in new.items() if text and key not in blocks}
            if (cost := sum(map(line_cost, new.values()))) <= allowance:
                blocks, allowance, reason = blocks | new, allowance - cost, "" if new else reason
                break
            reason = NO_ROOM
        if reason:
            result.rejected.append(rejection(conversation, hit, reason))
    order = sorted(blocks, key=lambda key: (key[0], key[1], key[2].pointer, key[2].line))
    pieces = [Piece(place, number, conversation.messages[place].parts[number]) for place, number, _ in order]
    result.text = "\n".join(blocks[key] for key in order)
    result.places = {piece.place for piece in pieces}
    result.refs = list(dict.fromkeys(map(conversation.label, pieces)))
    return result


def outdated_in(conversation: Conversation) -> Callable[[], Outdated]:
    """It goes through every change to a file, so it is worked out only once a result is to be quoted."""
    return functools.cache(lambda: Outdated(calls_in(conversation)))


def is_programs(conversation: Conversation, piece: Piece, paragraph: Paragraph) -> bool:
    """Whether a harness put this in the user's turn."""
    is_assistants = conversation.messages[piece.place].role == "assistant"
    return not is_assistants and paragraph.text not in own_words(piece.part.text).text


def rejection(conversation: Conversation, hit: Hit, reason: str) -> Rejection:
    line = f" line {hit.paragraph.line}" if hit.paragraph.line else ""
    return Rejection(CONVERSATION, conversation.label(hit.piece) + hit.paragraph.pointer + line, reason)


def origin(conversation: Conversation, piece: Piece) -> str:
    call = call_behind(conversation, piece)
    return subject(call) if call else prompts.ORIGINS[piece.part.kind]


def title(conversation: Conversation, piece: Piece, pointer: str, name: str = "") -> str:
    name = name or origin(conversation, piece)
    text = prompts.quoted_from(conversation.label(piece) + safe(conversation, piece, " ".join(pointer.split())), name)
    return words.untrusted(text) if conversation.authority(piece) == "untrusted" else text


def safe(conversation: Conversation, piece: Piece, text: str) -> str:
    return fence.disarmed(text) if conversation.authority(piece) == "untrusted" else text


def block(
    conversation: Conversation, piece: Piece, paragraph: Paragraph, visible: str, outdated: Callable[[], Outdated]
) -> str:
    """Empty if the model sees it anyway."""
    lines = safe(conversation, piece, masked(paragraph.text)).split("\n")
    is_seen = [line.strip() in visible for line in lines]
    is_spoken = piece.part.kind == "text"
    if all(is_seen) and (len(paragraph.text) >= _LONG_LINE or not is_spoken or _is_shown(conversation, piece, visible)):
        return ""
    name = _speaker(conversation, piece, paragraph) if is_spoken else origin(conversation, piece)
    if piece.part.kind == "result" and outdated().covers(piece, paragraph.text):
        name += prompts.OUTDATED  # it is still quoted, since a question may be about the past
    quoted = [title(conversation, piece, paragraph.pointer, name)]
    follows = False
    for offset, (line, seen) in enumerate(zip(lines, is_seen, strict=True)):
        if is_kept := not seen or len(line) < _LONG_LINE:
            number = None if follows or not paragraph.line else paragraph.line + offset
            quoted.append(prompts.quote(" ".join(line.splitlines()), number))
        follows = is_kept
    return "\n".join(quoted)


def _is_shown(conversation: Conversation, piece: Piece, visible: str) -> bool:
    """A short reply such as "yes" stands in many places, so only its ref tells that this one is in view."""
    label = conversation.label(piece)
    return f"[{label}]" in visible or f"\n{label} from " in visible


def _speaker(conversation: Conversation, piece: Piece, paragraph: Paragraph) -> str:
    message = conversation.messages[piece.place]
    if is_programs(conversation, piece, paragraph):
        return words.PROGRAM
    speaker, name = words.ASSISTANT if message.role == "assistant" else words.USER, message.wire.speaker(message.raw)
    return words.named(speaker, clipped(" ".join(name.split()), _LONG_LINE)) if isinstance(name, str) else speaker


def _neighbours(conversation: Conversation, piece: Piece, cut: int) -> Iterator[_Quote]:
    """The end of the turn before, and the start of the turn after."""
    for place, end in ((piece.place - 1, -1), (piece.place + 1, 0)) if piece.part.kind == "text" else ():
        if 0 <= place < cut and conversation.messages[place].role != "system":
            spoken = [each for each in conversation.pieces(place, place + 1) if each.part.kind == "text"]
            if spoken and (paragraphs := history.read(spoken[end])):
                text = paragraphs[end].text
                if len(text) > _LONGEST_NEIGHBOUR:
                    text = text[slice(*spans(text)[end])]
                yield spoken[end], replace(paragraphs[end], text=text)


def speaker(message: Message, role: str) -> str:
    """With the name that the message gives, as in a chat among several people."""
    name = message.wire.speaker(message.raw)
    return words.named(role, clipped(" ".join(name.split()), _LONG_LINE)) if isinstance(name, str) else role
