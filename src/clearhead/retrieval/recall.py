"""Answer `context_recall` in bounded pages. A wrong argument gets an answer that the model can act on."""

from __future__ import annotations

import heapq
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from clearhead import prompts
from clearhead.conversation import Conversation
from clearhead.journal.events import Event
from clearhead.prompts import RecallAddress, fence, retrieval
from clearhead.prompts.retrieval import NO_ROOM, untrusted
from clearhead.retrieval import history
from clearhead.retrieval.findings import findings
from clearhead.retrieval.refs import NoSuchText, Text, resolve, searchable, text_of
from clearhead.retrieval.search_request import SearchRequest
from clearhead.retrieval.sources import SourceSet
from clearhead.settings import CONVERSATION
from clearhead.text import boundary, clipped, lines_of, scoring, tokens, without_colour
from clearhead.text.terms import folded, query_terms

_LINES = re.compile(r"(\d{1,9})(?:\s*([-:\u2013]|\.\.)\s*(\d{1,9})?)?")
# In characters. It gives a first guess at a page's end, so that a huge text is never counted whole.
_LONGEST_TOKEN = 12
_ARGUMENTS = ("ref", "query", "lines", "offset")
_NARROWING = ("source", "after", "where")
# In characters, terms and lines. They bound the work that one query can cause.
_LONGEST_QUERY = 600

_MOST_TERMS = 20
_MOST_HITS = 200
# In characters. Of a longer line, only the part around the match is shown.
_WIDTH = 300
# The line that says how to get the next page repeats the query, and must leave room for hits.
_LONGEST_ECHOED_QUERY = 200


def recall(
    conversation: Conversation, arguments: Mapping[str, object], cap: int, source_set: SourceSet | None = None
) -> tuple[str, list[Event]]:
    """Return the result of `context_recall`, and the events of any search of the sources.

    Without `source_set`, a query searches the conversation alone.
    """
    known = _ARGUMENTS + (_NARROWING if source_set and source_set.names else ())
    if "path" in arguments and not arguments.get("ref"):  # as other tools call it
        arguments = {"ref" if key == "path" else key: value for key, value in arguments.items() if key != "ref"}
    ref, query, lines, offset = (_given(arguments.get(key)) for key in _ARGUMENTS)
    if "/" in ref and isinstance(written := arguments["ref"], str):
        ref = written.lstrip()  # a key in JSON may end in a space
    try:
        if unknown := [key for key in arguments if key not in known]:
            raise NoSuchText(retrieval.unknown_argument(str(unknown[0]), known))
        if offset and not re.fullmatch(r"[0-9]{1,12}", offset):
            raise NoSuchText(retrieval.BAD_OFFSET)
        if query and source_set and not ref:
            narrowing = [_given(arguments.get(key)) for key in _NARROWING]
            return _search(conversation, source_set, query, narrowing, int(offset or 0), cap)
        if query:
            texts = searchable(resolve(conversation, ref)) if ref else _all_texts(conversation)
            return hits_page(find_lines(texts, query), ref, query, int(offset or 0), cap)[0], []
        if not ref:
            return prompts.RECALL_USAGE, []
        text = resolve(conversation, ref)
        if text.media and not offset:
            return prompts.media_recalled(text.ref, str(text.media)), []
        return _lines(text, lines, int(offset or 0), cap), []
    except NoSuchText as error:
        return prompts.cannot_recall(str(error)), []


def _search(
    conversation: Conversation, source_set: SourceSet, query: str, narrowing: list[str], offset: int, cap: int
) -> tuple[str, list[Event]]:
    """Answer a query. Passages come first, on the first page. The later pages hold only lines of the conversation."""
    search_request = SearchRequest([query[:_LONGEST_QUERY]])
    policy = source_set.policy(search_request, conversation.now).narrowed(*narrowing)
    if not policy.sources:
        raise NoSuchText(retrieval.NO_SOURCES)
    hits = find_lines(_all_texts(conversation), query) if CONVERSATION in policy.sources else None
    if hits and offset:
        return hits_page(hits, "", query, offset, cap)[0], []
    answers = source_set.ask(search_request, policy)
    visible = history.visible_text(conversation, conversation.branch.start)
    found = findings(conversation, search_request, policy, answers, visible, cap * 2 // 3 if hits else cap, asked=True)
    page, refs = "", list[str]()
    if hits and (hits.total or not found.text):
        # Beside passages, the conversation's loose matches are worth few tokens.
        left = cap // 4 if found.text else cap
        page, refs = hits_page(hits, "", query, 0, left)
    text = "\n".join(filter(None, [found.text, page])) or NO_ROOM
    return text, [*found.passages, found.logged("model", policy, answers, refs)]


def _given(value: object) -> str:
    return "" if value is None else "-".join(map(str, value)) if isinstance(value, list) else str(value).strip()


def _all_texts(conversation: Conversation) -> Iterator[Text]:
    """Yield every text of the conversation but the use of our own tools, which would only find itself."""
    yield from (resolve(conversation, ref) for ref in conversation.branch.briefs())
    for piece in conversation.pieces():
        is_ours = piece.part.name in prompts.OWN_TOOLS or not history.is_original(conversation, piece)
        if piece.part.kind in ("text", "call", "result", "document", "other") and not is_ours:
            yield from searchable(text_of(conversation, piece))


def _lines(text: Text, wanted: str, offset: int, cap: int) -> str:
    title = text.ref if text.ref.startswith("e") and not text.file else f"{text.ref} from {text.author}"
    if not wanted:
        return _page(title, text, {}, offset, cap)
    lines, match = lines_of(text.text), _LINES.fullmatch(wanted)
    if text.file and text.text != "\n".join(text.file.known[0].lines):
        return _page(title, text, {}, offset, cap)  # its stretches are numbered, and a line's place says nothing
    if not match:
        raise NoSuchText(retrieval.BAD_LINES)
    first = max(int(match[1]), 1)
    last = min(int(match[3]) if match[3] else len(lines) if match[2] else first, len(lines))
    if first > last:
        raise NoSuchText(retrieval.no_lines(text.ref, len(lines), wanted))
    where = {"lines": prompts.span(first, last)}
    title += f", lines {where['lines']} of {len(lines):,}"
    return _page(title, text._replace(text="\n".join(lines[first - 1 : last])), where, offset, cap)


def _page(title: str, whole: Text, where: Mapping[str, str], offset: int, cap: int) -> str:
    """Return a title line, the exact text, and if there is more, a last line with the call that goes on from there."""
    text, source = whole.text, RecallAddress(whole.ref, True)
    if offset and offset >= len(text):
        raise NoSuchText(retrieval.past_the_text(len(text)))
    end = min(len(text), offset + cap * _LONGEST_TOKEN)
    while True:
        body = (
            fence.fenced(text[offset:end], whole.ref.partition("/")[0], whole.author)
            if whole.is_untrusted
            else text[offset:end]
        )
        page = [prompts.page_header(title, offset), body]
        if end < len(text):
            page.append(prompts.page_rest(source, prompts.counted(len(text) - end, "character"), **where, offset=end))
        size = tokens.count(shown := "\n".join(page))
        if size <= cap or end - offset <= _LONGEST_TOKEN:
            return shown
        target = offset + max(_LONGEST_TOKEN, int((end - offset) * 0.97 * cap / size))
        line_end = text.rfind("\n", (offset + target) // 2, target) + 1
        end = line_end or max(boundary(text, target), offset + 1)


class Hits(NamedTuple):
    """The lines that match a query: how many, and the best of them."""

    total: int
    best: list[tuple[Text, int, str]]
    """Each with its line's number, and the part of the line around the match."""


def find_lines(texts: Iterable[Text], query: str) -> Hits:
    """Return the lines with the whole query, or else those with its rarer words.

    Among equals, the newest come first.
    """
    phrase = folded(query).strip()
    terms = list(dict.fromkeys([phrase, *query_terms(query)]))[:_MOST_TERMS]
    matches: dict[str, tuple[Text, int, list[str]]] = {}
    for text in texts:
        lowered = folded(text.text)
        if present := [term for term in terms if term in lowered]:
            for number, (line, plain) in enumerate(zip(lines_of(text.text), lowered.split("\n"), strict=False), 1):
                if found := [term for term in present if term in plain]:
                    matches.pop(line, None)
                    matches[line] = text, number, found
    matches = {line: match for line, match in matches.items() if phrase in match[2]} or matches
    frequency = Counter(term for _, _, found in matches.values() for term in found)

    def score(entry: tuple[int, str]) -> tuple[float, int]:
        found = matches[entry[1]][2]
        return sum(scoring.idf(frequency[term], len(matches)) for term in found), entry[0]

    best = []
    for _, line in heapq.nlargest(_MOST_HITS, enumerate(matches), key=score):
        text, number, found = matches[line]
        shown = around(line, folded(line).find(min(found, key=frequency.__getitem__)), _WIDTH)
        best.append((text, number, " ".join(without_colour(shown).splitlines())))
    return Hits(len(matches), best)


def hits_page(hits: Hits, ref: str, query: str, offset: int, cap: int) -> tuple[str, list[str]]:
    """Return a page of hits from number `offset` on, and their refs.

    Hits are whole, so none begins in untrusted text.
    """
    if offset and offset >= len(hits.best):
        raise NoSuchText(retrieval.past_the_hits(len(hits.best)))

    def rest(start: int) -> str:
        left = prompts.counted(len(hits.best) - start, "line")
        return prompts.page_rest(
            prompts.RecallAddress(ref, True), left, query=query[:_LONGEST_ECHOED_QUERY], offset=start
        )

    page, refs = [prompts.hits_header(hits.total)], list[str]()
    left = cap - tokens.count(f"{page[0]}\n{rest(_MOST_HITS)}")
    for text, number, line in hits.best[offset:]:
        hit = prompts.hit(text.ref, text.author, number, line)
        if text.is_untrusted:
            hit = untrusted(" ".join(fence.disarmed(hit).splitlines()))
        if (left := left - tokens.count(hit) - 1) < 0 and refs:
            page.append(rest(offset + len(refs)))
            break
        page.append(hit)
        refs.append(text.ref)
    return "\n".join(page), list(dict.fromkeys(refs))


def around(line: str, at: int, width: int) -> str:
    """Return the part of a long line that holds the match at `at`."""
    start = boundary(line, at - width // 3) if len(line) > width else 0
    return ("…" if start else "") + clipped(line[start:], width)
