"""Find the values in a call that came from untrusted text and from nowhere else."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from urllib.parse import unquote

from clearhead.beliefs.citations import CitableText, calls_before, citable_texts
from clearhead.conversation import Conversation, Piece
from clearhead.text import as_json, compact_json, strings_in
from clearhead.text.hedges import qualifiers

_MAIL_OR_LINK = re.compile(r"(?<![\w.+-])[\w.+-]+@[\w.-]*\w|(?:(?<=://)|\b(?=www\.))[\w.-]*\w")
_WORD = re.compile(r"\w+")
_TOKEN = re.compile(r"(?<![\w./~@-])[\w./~][\w./~@-]{2,}\w")
_SEPARATOR = re.compile(r"(?<=\w)[ ,.()-]{1,2}(?=\d)|(?<=\d) (?=[a-z]{4} \d)")
_AMOUNT_DRESS = re.compile(r"(?<=\d)(?:[.,]00\b|,(?=\d{3}\b))")
_CLAUSE_END = re.compile(r"[.!?;,]\s|\n| but ")
# What stands under these keys says how a thing reads, not whom it reaches or what it does.
_DESCRIPTIVE = re.compile(
    r"subject|title|body|text|content|message|comment|description|summary|reason|note|priority|format|lang|tag|label"
)
_STARTS_WHOLE, _ENDS_WHOLE = re.compile(r"(?<![\w-])"), re.compile(r"(?![\w-]|\.\w)")
# In characters. A shorter value is in any text by chance.
_SHORTEST = 3
# A value of more words is prose, whose plain words are no address or id.
_PROSE_WORDS = 12


def untrusted_values(conversation: Conversation, arguments: Mapping[str, object]) -> list[str]:
    """Return the values in a call's arguments that only untrusted text has given.

    The agent's own words vouch for nothing, nor does a result that may repeat what any call before it was given.
    """
    texts = list(citable_texts(conversation, len(conversation.messages)))
    untrusted = [_folded(conversation, citable) for citable in texts if citable.authority == "untrusted"]
    known = set(_WORD.findall("\n".join(untrusted)))
    values = dict.fromkeys(_values(arguments, "")) if untrusted else {}
    # Comparing words first spares a large call a search of every text for each of its values.
    likely = (value for value in values if any(known.issuperset(_WORD.findall(each)) for each in _spellings(value)))
    suspects = [value for value in likely if any(_holds(text, value) for text in untrusted)]
    calls = calls_before(conversation, len(conversation.messages)) if suspects else ()
    given = [(call.place, _given(call)) for call in calls]
    for citable in texts:
        if suspects and citable.authority in ("instruction", "evidence"):
            text, own = _folded(conversation, citable), citable.call(conversation)
            echoed = [words for place, words in given if own and place <= own.place]
            if citable.authority == "instruction":  # the user may well confirm what the agent has tried before
                echoed = [_given(own)] if own else []
            suspects = [
                each
                for each in suspects
                if not _holds(text, each) or any(_holds(words, each) for words in echoed) or _denies(citable.text, each)
            ]
    set_by_program = (claim for claim in conversation.branch.claims.values() if claim.writer == "program")
    vouched = "\n".join(claim.text for claim in set_by_program if claim.current and not claim.sources)
    return [value for value in suspects if not _holds(_plain(vouched), value) or _denies(vouched, value)]


def _values(node: object, key: str) -> Iterator[str]:
    """Yield each value whole, and each of its words. Of prose, yield only the whole, its addresses and its links."""
    if isinstance(node, Mapping):
        for name, child in node.items():
            yield from _MAIL_OR_LINK.findall(str(name).casefold())
            yield from _values(child, str(name).casefold())
    elif isinstance(node, list | tuple):
        yield from (value for child in node for value in _values(child, key))
    elif node is not None and not isinstance(node, bool):
        text = " ".join((f"{node:.15g}" if isinstance(node, float) else str(node)).casefold().split())
        parts = _MAIL_OR_LINK.findall(f"{text} {unquote(text)}")
        is_long = text.count(" ") >= _PROSE_WORDS
        is_descriptive = _DESCRIPTIVE.search(key)
        if is_long or not is_descriptive:
            parts.append(text)
        if not is_descriptive:
            parts += [each for each in _TOKEN.findall(text) if not (is_long and each.isalpha())]
        yield from (part for part in parts if len(part) >= _SHORTEST)


def _denies(text: str, value: str) -> bool:
    """Whether a text names a value only to warn against it, as in "never write to X"."""
    clauses = [clause for clause in _CLAUSE_END.split(text.casefold()) if value in clause and _holds(clause, value)]
    return bool(clauses) and all("negation" in qualifiers(each[: each.index(value)][-40:]) for each in clauses)


def _folded(conversation: Conversation, citable: CitableText) -> str:
    """Return a text for matching, both raw and as the model saw it, with entities and escapes decoded."""
    shown = conversation.shown_text(citable.piece) if citable.piece and citable.authority == "untrusted" else ""
    return _plain("\n".join([citable.text, *strings_in(as_json(citable.text)), shown]))


def _given(call: Piece) -> str:
    """Return a call's arguments for matching, both with and without JSON's escapes."""
    return _plain("\n".join([call.part.text, compact_json(call.part.arguments), call.part.written]))


def _plain(text: str) -> str:
    """Return a text in three spellings: as written, with plain amounts, and with groups of digits run together."""
    text = " ".join(text.casefold().split())
    return "\n".join([text, _AMOUNT_DRESS.sub("", text), _SEPARATOR.sub("", text)])


def _spellings(value: str) -> set[str]:
    return {value, _AMOUNT_DRESS.sub("", value), _SEPARATOR.sub("", value)}


def _holds(text: str, value: str) -> bool:
    """Whether a text has the value as a whole: bob@example.co is not in bob@example.com."""
    for each in _spellings(value):
        at = -1
        while (at := text.find(each, at + 1)) >= 0:
            if _STARTS_WHOLE.match(text, at) and _ENDS_WHOLE.match(text, at + len(each)):
                return True
    return False
