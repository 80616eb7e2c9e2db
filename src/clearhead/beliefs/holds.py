"""Find the values in a call that came from untrusted text and from nowhere else."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping

from clearhead.beliefs.witnesses import Witness, witnesses
from clearhead.conversation import Conversation
from clearhead.text import as_json, strings_in

_ADDRESS = re.compile(r"(?<![\w.+-])[\w.+-]+@[\w.-]*\w|(?<![\w.-])(?:[a-z0-9-]+\.)+[a-z]{2,}\b(?:/[^\s\"'<>]*\w)?")
_CODE = re.compile(r"(?<![\w./~-])(?=[\w.~-]*[\d/_])[\w./~-]{3,}\w")
_SEPARATOR = re.compile(r"(?<=\w)[ ,.()-]{1,2}(?=\d)|(?<=\d)[ -](?=\w)")
_SHORTEST = 3
_PROSE_WORDS = 12
_MOST_VALUES = 200


def untrusted_values(conversation: Conversation, arguments: Mapping[str, object]) -> list[str]:
    """The agent's own words vouch for nothing, and nor does a result that repeats what its call gave it."""
    heard = list(witnesses(conversation, len(conversation.messages)))
    untrusted = [_folded(conversation, witness) for witness in heard if witness.authority == "untrusted"]
    values = list(dict.fromkeys(_values(arguments)))[:_MOST_VALUES] if untrusted else []
    suspects = [value for value in values if any(_holds(text, value) for text in untrusted)]
    for witness in heard:
        if suspects and witness.authority in ("instruction", "evidence"):
            call = (
                conversation.call_of(witness.piece) if witness.piece and witness.piece.part.kind == "result" else None
            )
            text, given = _folded(conversation, witness), _plain(call.part.text if call else "")
            suspects = [value for value in suspects if not _holds(text, value) or _holds(given, value)]
    set_by_program = (claim for claim in conversation.branch.claims.values() if claim.writer == "program")
    vouched = _plain(" ".join(claim.text for claim in set_by_program if claim.current and not claim.sources))
    return [value for value in suspects if not _holds(vouched, value)]


def _values(node: object) -> Iterator[str]:
    """Each value whole, and the addresses in it. In a command, as against prose, its codes and paths too."""
    if isinstance(node, Mapping | list | tuple):
        for child in node.values() if isinstance(node, Mapping) else node:
            yield from _values(child)
    elif node is not None and not isinstance(node, bool):
        text = " ".join((f"{node:.15g}" if isinstance(node, float) else str(node)).casefold().split())
        parts = [text, *_ADDRESS.findall(text), *(_CODE.findall(text) if text.count(" ") < _PROSE_WORDS else ())]
        yield from (part for part in parts if len(part) >= _SHORTEST)


def _folded(conversation: Conversation, witness: Witness) -> str:
    """Also as it was shown, since a page's entities and a document's escapes are decoded for the model."""
    shown = conversation.shown_text(witness.piece) if witness.piece and witness.authority == "untrusted" else ""
    return _plain("\n".join([witness.text, *strings_in(as_json(witness.text)), shown]))


def _plain(text: str) -> str:
    """Twice: as written, and with grouped figures run together, as in an account's or a telephone's number."""
    text = " ".join(text.casefold().split())
    return f"{text}\n{_SEPARATOR.sub('', text)}"


def _holds(text: str, value: str) -> bool:
    """As a whole: bob@example.co is not in bob@example.com."""
    spellings = (each for each in {value, _SEPARATOR.sub("", value)} if each in text)
    return any(re.search(rf"(?<![\w-]){re.escape(each)}(?![\w-]|\.\w)", text) for each in spellings)
