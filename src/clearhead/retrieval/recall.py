"""Answer `context_recall` in bounded pages. A wrong argument gets an answer that the model can act on."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping

from clearhead import phrases, tokens
from clearhead.conversation import Conversation
from clearhead.phrases import Source
from clearhead.retrieval.refs import NoSuchText, Text, resolve, searchable, text_of
from clearhead.retrieval.search import search
from clearhead.text import boundary, lines_of

_LINES = re.compile(r"(\d{1,9})(?:\s*([-:\u2013]|\.\.)\s*(\d{1,9})?)?")
_LONGEST_TOKEN = 12
_ARGUMENTS = ("ref", "query", "lines", "offset")


def recall(conversation: Conversation, arguments: Mapping[str, object], cap: int) -> str:
    ref, query, lines, offset = (_given(arguments.get(key)) for key in _ARGUMENTS)
    try:
        if unknown := [key for key in arguments if key not in _ARGUMENTS]:
            raise NoSuchText(f"{str(unknown[0])[:40]!r} is not one of {', '.join(_ARGUMENTS)}")
        if offset and not re.fullmatch(r"[0-9]{1,12}", offset):
            raise NoSuchText("offset must be a whole number")
        if query:
            texts = searchable(resolve(conversation, ref)) if ref else _all_texts(conversation)
            where = {"query": query[:200]}
            return _page("", search(texts, query), Source(ref, True), where, int(offset or 0), cap)
        if not ref:
            return phrases.RECALL_USAGE
        text = resolve(conversation, ref)
        if text.media and not offset:
            return phrases.media_recalled(text.ref, str(text.media))
        return _lines(text, lines, int(offset or 0), cap)
    except NoSuchText as error:
        return phrases.cannot_recall(str(error))


def _given(value: object) -> str:
    return "" if value is None else "-".join(map(str, value)) if isinstance(value, list) else str(value).strip()


def _all_texts(conversation: Conversation) -> Iterator[Text]:
    """All but earlier recalls, which would only find themselves."""
    for piece in conversation.pieces():
        if piece.part.kind in ("text", "call", "result", "document", "other"):
            text = text_of(conversation, piece)
            if not text.author.endswith(phrases.RECALL):
                yield from searchable(text)


def _lines(text: Text, wanted: str, offset: int, cap: int) -> str:
    source = Source(text.ref, True)
    if not wanted:
        return _page(text.ref, text.text, source, {}, offset, cap)
    lines, match = lines_of(text.text), _LINES.fullmatch(wanted)
    if not match:
        raise NoSuchText("lines must look like 81-120")
    first = max(int(match[1]), 1)
    last = min(int(match[3]) if match[3] else len(lines) if match[2] else first, len(lines))
    if first > last:
        raise NoSuchText(f"{text.ref} has {phrases.counted(len(lines), 'line')}, and none in {wanted}")
    where = {"lines": phrases.span(first, last)}
    return _page(
        f"{text.ref}, lines {where['lines']} of {len(lines):,}",
        "\n".join(lines[first - 1 : last]),
        source,
        where,
        offset,
        cap,
    )


def _page(title: str, text: str, source: Source, where: Mapping[str, str], offset: int, cap: int) -> str:
    """A title line, the exact text, and if there is more, a last line with the call that goes on from there."""
    if offset and offset >= len(text):
        raise NoSuchText(f"the text ends at offset {len(text)}")
    head = [phrases.page_header(title, offset)] if title else []
    end = min(len(text), offset + cap * _LONGEST_TOKEN)
    while True:
        page = [*head, text[offset:end]]
        if end < len(text):
            page.append(phrases.page_rest(source, phrases.counted(len(text) - end, "character"), **where, offset=end))
        size = tokens.count(shown := "\n".join(page))
        if size <= cap or end - offset <= _LONGEST_TOKEN:
            return shown
        target = offset + max(_LONGEST_TOKEN, int((end - offset) * 0.97 * cap / size))
        line_end = text.rfind("\n", (offset + target) // 2, target) + 1
        end = line_end or max(boundary(text, target), offset + 1)
